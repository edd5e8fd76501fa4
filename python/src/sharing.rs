//! Large arrays cross between NumPy and the engine without a copy.
#![expect(unsafe_code, reason = "memory that two runtimes share")]

use defrost::ndarray::ArrayViewMutD;
use defrost::{Element, Tensor};
use numpy::{PyArray, PyArrayDyn, PyArrayMethods, PyUntypedArrayMethods};
use pyo3::prelude::*;

/// Smaller arrays are copied, which costs less than sharing them.
pub(crate) const SMALLEST_SHARED: usize = 16 << 10;

/// The memory of a NumPy array, which this keeps alive.
struct Borrowed {
    _array: Py<PyAny>,
    start: *const u8,
    len: usize,
}

// SAFETY: the pointer is only read through, and a `Py` may go to any thread.
unsafe impl Send for Borrowed {}

impl AsRef<[u8]> for Borrowed {
    fn as_ref(&self) -> &[u8] {
        // SAFETY: these are the bytes of a contiguous array, which NumPy neither frees nor moves while there is a
        // reference to it. The documentation tells callers not to write to an input during its run.
        unsafe { std::slice::from_raw_parts(self.start, self.len) }
    }
}

/// A tensor over the memory of an array, if that is contiguous and not empty.
///
/// Nothing aliases it after the run: a session copies what it keeps, and [`lend`] and `into_array` copy an output.
pub(crate) fn borrow<T: Element + numpy::Element>(array: &Bound<PyArrayDyn<T>>) -> Option<defrost::Result<Tensor>> {
    if !array.is_c_contiguous() || array.is_empty() {
        return None;
    }
    let start = array.data().cast_const().cast();
    let bytes = Borrowed { _array: array.clone().into_any().unbind(), start, len: array.len() * size_of::<T>() };
    Some(Tensor::over_bytes(T::DTYPE, array.shape(), bytes))
}

/// The base of an array. Once it is dropped, the session can use the memory for another output.
#[pyclass(frozen, module = "defrost._native")]
struct Memory {
    _tensor: Tensor,
}

/// An array over the memory of a tensor, which is copied first if anything else shares it.
pub(crate) fn lend<T: Element + numpy::Element>(py: Python<'_>, mut tensor: Tensor) -> PyResult<Bound<'_, PyAny>> {
    let shape = tensor.shape().to_vec();
    let start = tensor.as_mut_slice::<T>().map_err(|error| crate::exception(py, &error))?.as_mut_ptr();
    let base = Bound::new(py, Memory { _tensor: tensor })?.into_any();
    // SAFETY: the tensor is the only owner of these elements, which stay in place when it moves. The array keeps it alive,
    // and nothing reads it again.
    Ok(unsafe { PyArray::borrow_from_array(&ArrayViewMutD::from_shape_ptr(shape, start), base) }.into_any())
}
