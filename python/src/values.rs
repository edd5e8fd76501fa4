//! Between tensors and NumPy's arrays. All other values take the longer way through `defrost._values`.

use defrost::{DType, Tensor, embedding};
use pyo3::exceptions::PyTypeError;
use pyo3::intern;
use pyo3::prelude::*;
use pyo3::pybacked::PyBackedBytes;
use pyo3::sync::PyOnceLock;
use pyo3::types::{PyByteArray, PyBytes, PyDict, PyList, PyTuple};

use crate::{detached, exception};

/// Up to this size, a copy of an output is quicker than sharing it.
const COPIED_BYTES: usize = 16 << 10;

const NUMPY_TYPES: [DType; 14] = {
    use DType::*;
    [F32, I64, I32, U8, Bool, F64, F16, I8, I16, U16, U32, U64, C64, C128]
};
const OTHER_TYPES: [DType; 17] = {
    use DType::*;
    [
        String, Sequence, Optional, Map, BF16, I4, U4, I2, U2, F8E4M3FN, F8E4M3FNUZ, F8E5M2, F8E5M2FNUZ, F8E8M0,
        F6E2M3, F6E3M2, F4E2M1,
    ]
};

struct NumPy {
    ndarray: Py<PyAny>,
    tobytes: Py<PyAny>,
    asarray: Py<PyAny>,
    dtypes: Vec<(DType, Py<PyAny>)>,
}

fn numpy(py: Python<'_>) -> PyResult<&NumPy> {
    static NUMPY: PyOnceLock<NumPy> = PyOnceLock::new();
    NUMPY.get_or_try_init(py, || {
        let numpy = py.import("numpy")?;
        let dtype = |&dtype: &DType| Ok((dtype, numpy.call_method1("dtype", (dtype.to_string(),))?.unbind()));
        Ok(NumPy {
            ndarray: numpy.getattr("ndarray")?.unbind(),
            tobytes: numpy.getattr("ndarray")?.getattr("tobytes")?.unbind(),
            asarray: numpy.getattr("asarray")?.unbind(),
            dtypes: NUMPY_TYPES.iter().map(dtype).collect::<PyResult<_>>()?,
        })
    })
}

pub(crate) fn to_feeds(model: &defrost::Model, values: &Bound<PyDict>) -> PyResult<Vec<(String, Tensor)>> {
    let feed = |(name, value): (Bound<PyAny>, Bound<PyAny>)| {
        let name: String = name.extract()?;
        let tensor = plain_array(&value)?.map_or_else(|| other_value(model, &name, &value), Ok)?;
        Ok((name, tensor))
    };
    values.iter().map(feed).collect()
}

/// The array is copied: with the GIL released, or once a variable holds it, its owner could change it under us.
fn plain_array(value: &Bound<PyAny>) -> PyResult<Option<Tensor>> {
    let (py, numpy) = (value.py(), numpy(value.py())?);
    if !value.get_type().is(&numpy.ndarray) {
        return Ok(None);
    }
    let own = value.getattr(intern!(py, "dtype"))?;
    let Some(&(dtype, _)) = numpy.dtypes.iter().find(|(_, dtype)| own.is(dtype)) else { return Ok(None) };
    // Reading it as a tuple is several times as quick as reading it as any sequence.
    let shape = value.getattr(intern!(py, "shape"))?.cast_into::<PyTuple>()?;
    let shape: Vec<usize> = shape.iter_borrowed().map(|size| size.extract()).collect::<PyResult<_>>()?;
    let bytes = PyBackedBytes::from(numpy.tobytes.bind(py).call1((value,))?.cast_into::<PyBytes>()?);
    embedding::tensor_over(dtype, &shape, bytes).map(Some).map_err(|error| exception(py, &error))
}

fn other_value(model: &defrost::Model, name: &str, value: &Bound<PyAny>) -> PyResult<Tensor> {
    let py = value.py();
    let types: Vec<String> =
        detached(py, || embedding::feed_types(model, name))?.iter().map(DType::to_string).collect();
    unpack(&py.import("defrost._values")?.call_method1("pack", (name, value, types))?)
}

/// Reads a `defrost._values.Packed`.
fn unpack(packed: &Bound<PyAny>) -> PyResult<Tensor> {
    let (name, shape, contents): (String, Vec<usize>, Bound<PyAny>) = packed.extract()?;
    let dtype = NUMPY_TYPES.into_iter().chain(OTHER_TYPES).find(|dtype| dtype.to_string() == name);
    let tensor = match dtype.ok_or_else(|| PyTypeError::new_err(format!("a tensor can't hold {name}")))? {
        DType::String => Tensor::from_strings(&shape, contents.extract::<Vec<Vec<u8>>>()?),
        dtype @ (DType::Sequence | DType::Optional | DType::Map) => {
            Ok(embedding::container(dtype, contents.try_iter()?.map(|item| unpack(&item?)).collect::<PyResult<_>>()?))
        }
        dtype => embedding::tensor_over(dtype, &shape, contents.extract::<PyBackedBytes>()?),
    };
    tensor.map_err(|error| exception(packed.py(), &error))
}

pub(crate) fn to_python(py: Python<'_>, tensor: Tensor) -> PyResult<Bound<'_, PyAny>> {
    let (numpy, dtype, shape) = (numpy(py)?, tensor.dtype(), PyTuple::new(py, tensor.shape())?);
    if let Some((_, own)) = numpy.dtypes.iter().find(|(own, _)| *own == dtype) {
        return numpy.ndarray.bind(py).call1((shape, own, buffer(py, tensor)?));
    }
    let contents = match (tensor.items(), tensor.as_strings()) {
        (Ok(items), _) => {
            PyList::new(py, items.iter().map(|item| to_python(py, item.clone())).collect::<PyResult<Vec<_>>>()?)?
                .into_any()
        }
        (_, Ok(strings)) => PyList::new(py, strings.map(|string| PyBytes::new(py, string)))?.into_any(),
        _ => buffer(py, tensor.clone())?,
    };
    py.import("defrost._values")?.call_method1("unpack", (dtype.to_string(), shape, contents))
}

/// A writable buffer with the tensor's bytes.
fn buffer(py: Python<'_>, mut tensor: Tensor) -> PyResult<Bound<'_, PyAny>> {
    if embedding::bytes(&tensor).len() <= COPIED_BYTES {
        return Ok(PyByteArray::new(py, embedding::bytes(&tensor)).into_any());
    }
    let bytes = embedding::own_bytes(&mut tensor);
    let (address, len) = (bytes.as_mut_ptr().expose_provenance(), bytes.len());
    numpy(py)?.asarray.bind(py).call1((Memory { address, len, _owner: tensor },))
}

/// Memory that is lent to NumPy, which keeps this object for as long as an array uses it. The tensor is its only owner,
/// and is never read again, so NumPy may write to it.
#[pyclass(frozen, module = "defrost._native")]
struct Memory {
    address: usize,
    len: usize,
    _owner: Tensor,
}

#[pymethods]
impl Memory {
    #[getter(__array_interface__)]
    fn array_interface<'py>(&self, py: Python<'py>) -> PyResult<Bound<'py, PyDict>> {
        let interface = PyDict::new(py);
        interface.set_item(intern!(py, "version"), 3)?;
        interface.set_item(intern!(py, "typestr"), intern!(py, "|u1"))?;
        interface.set_item(intern!(py, "shape"), (self.len,))?;
        interface.set_item(intern!(py, "data"), (self.address, false))?;
        Ok(interface)
    }
}
