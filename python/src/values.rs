//! Between tensors and NumPy's arrays. All other values take the longer way through `defrost._values`.

use defrost::half::f16;
use defrost::num_complex::{Complex32, Complex64};
use defrost::{DType, Element, Tensor};
use numpy::{PyArray, PyArrayDyn, PyArrayMethods, PyUntypedArray, PyUntypedArrayMethods};
use pyo3::exceptions::PyTypeError;
use pyo3::prelude::*;
use pyo3::pybacked::PyBackedBytes;
use pyo3::types::{PyByteArray, PyBytes, PyDict, PyList, PyTuple};

use crate::sharing::{SMALLEST_SHARED, borrow, lend};
use crate::{detached, exception};

/// The conversions for one of the types that NumPy has.
struct NumPyType {
    dtype: DType,
    /// `None` if the array is of another type.
    to_tensor: fn(&Bound<PyUntypedArray>) -> Option<defrost::Result<Tensor>>,
    to_array: for<'py> fn(Python<'py>, Tensor) -> PyResult<Bound<'py, PyAny>>,
}

const fn numpy_type<T: Element + numpy::Element>() -> NumPyType {
    NumPyType { dtype: T::DTYPE, to_tensor: to_tensor::<T>, to_array: to_array::<T> }
}

/// The commonest come first.
const NUMPY_TYPES: [NumPyType; 14] = [
    numpy_type::<f32>(),
    numpy_type::<i64>(),
    numpy_type::<i32>(),
    numpy_type::<u8>(),
    numpy_type::<f16>(),
    numpy_type::<bool>(),
    numpy_type::<f64>(),
    numpy_type::<i8>(),
    numpy_type::<i16>(),
    numpy_type::<u16>(),
    numpy_type::<u32>(),
    numpy_type::<u64>(),
    numpy_type::<Complex32>(),
    numpy_type::<Complex64>(),
];
const OTHER_TYPES: [DType; 17] = {
    use DType::*;
    [
        String, Sequence, Optional, Map, BF16, I4, U4, I2, U2, F8E4M3FN, F8E4M3FNUZ, F8E5M2, F8E5M2FNUZ, F8E8M0,
        F6E2M3, F6E3M2, F4E2M1,
    ]
};

/// Only floats are borrowed: if another thread changed an index between its check and its use, the run would panic.
fn to_tensor<T: Element + numpy::Element>(array: &Bound<PyUntypedArray>) -> Option<defrost::Result<Tensor>> {
    // NumPy's booleans may be any byte, and Rust's may not.
    if T::DTYPE == DType::Bool || !array.is_c_contiguous() {
        return None;
    }
    let array = array.cast::<PyArrayDyn<T>>().ok()?;
    if matches!(T::DTYPE, DType::F16 | DType::F32 | DType::F64) && array.len() * size_of::<T>() >= SMALLEST_SHARED {
        return borrow(array);
    }
    Some(Tensor::from_vec(array.shape(), array.to_vec().ok()?))
}

/// NumPy takes the tensor's memory over.
fn to_array<T: Element + numpy::Element>(py: Python<'_>, tensor: Tensor) -> PyResult<Bound<'_, PyAny>> {
    if tensor.as_bytes().is_ok_and(|bytes| bytes.len() >= SMALLEST_SHARED) {
        return lend::<T>(py, tensor);
    }
    let array = tensor.into_array::<T>().map_err(|error| exception(py, &error))?;
    Ok(PyArray::from_owned_array(py, array).into_any())
}

pub(crate) fn to_dict(py: Python<'_>, outputs: defrost::Outputs) -> PyResult<Bound<'_, PyDict>> {
    let results = PyDict::new(py);
    for (name, tensor) in outputs {
        results.set_item(name, to_python(py, tensor)?)?;
    }
    Ok(results)
}

pub(crate) fn to_feeds(model: &defrost::Model, values: &Bound<PyDict>) -> PyResult<Vec<(String, Tensor)>> {
    let mut feeds = Vec::with_capacity(values.len());
    for (name, value) in values {
        let name: String = name.extract()?;
        let tensor = match plain_array(&value) {
            Some(tensor) => tensor.map_err(|error| exception(values.py(), &error))?,
            None => other_value(model, &name, &value)?,
        };
        feeds.push((name, tensor));
    }
    Ok(feeds)
}

fn plain_array(value: &Bound<PyAny>) -> Option<defrost::Result<Tensor>> {
    let array = value.cast::<PyUntypedArray>().ok()?;
    NUMPY_TYPES.iter().find_map(|own| (own.to_tensor)(array))
}

fn other_value(model: &defrost::Model, name: &str, value: &Bound<PyAny>) -> PyResult<Tensor> {
    let py = value.py();
    // An array keeps its type, and asking for that of an inner tensor would take an import.
    let is_numeric =
        |array: &Bound<PyUntypedArray>| b"biufc".contains(&numpy::PyArrayDescrMethods::kind(&array.dtype()));
    let types = match value.cast::<PyUntypedArray>() {
        Ok(array) if is_numeric(array) => Vec::new(),
        _ => crate::model::types(&detached(py, || model.port(name))?),
    };
    unpack(&py.import("defrost._values")?.call_method1("pack", (name, value, types))?)
}

/// Reads a `defrost._values.Packed`.
fn unpack(packed: &Bound<PyAny>) -> PyResult<Tensor> {
    let (name, shape, contents): (String, Vec<usize>, Bound<PyAny>) = packed.extract()?;
    let dtype = NUMPY_TYPES.iter().map(|own| own.dtype).chain(OTHER_TYPES).find(|dtype| dtype.to_string() == name);
    let items = || contents.try_iter()?.map(|item| unpack(&item?)).collect::<PyResult<Vec<_>>>();
    let tensor = match dtype.ok_or_else(|| PyTypeError::new_err(format!("a tensor can't hold {name}")))? {
        DType::String => Tensor::from_strings(&shape, contents.extract::<Vec<Vec<u8>>>()?),
        DType::Sequence => Ok(Tensor::sequence(items()?)),
        DType::Optional => Ok(Tensor::optional(items()?.pop())),
        DType::Map => {
            let [keys, values] = items()?.try_into().map_err(|_| PyTypeError::new_err("a map has keys and values"))?;
            Tensor::map(keys, values)
        }
        dtype => Tensor::over_bytes(dtype, &shape, contents.extract::<PyBackedBytes>()?),
    };
    tensor.map_err(|error| exception(packed.py(), &error))
}

pub(crate) fn to_python(py: Python<'_>, tensor: Tensor) -> PyResult<Bound<'_, PyAny>> {
    let raise = |error| exception(py, &error);
    if let Some(own) = NUMPY_TYPES.iter().find(|own| own.dtype == tensor.dtype()) {
        return (own.to_array)(py, tensor);
    }
    let contents = if let Ok(items) = tensor.items() {
        let items: Vec<_> = items.iter().map(|item| to_python(py, item.clone())).collect::<PyResult<_>>()?;
        PyList::new(py, items)?.into_any()
    } else if let Ok(strings) = tensor.as_strings() {
        PyList::new(py, strings.map(|string| PyBytes::new(py, string)))?.into_any()
    } else {
        PyByteArray::new(py, tensor.as_bytes().map_err(raise)?).into_any()
    };
    let shape = PyTuple::new(py, tensor.shape())?;
    py.import("defrost._values")?.call_method1("unpack", (tensor.dtype().to_string(), shape, contents))
}
