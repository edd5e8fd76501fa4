//! What becomes of a tensor in NumPy's files.

use bytes::Bytes;

use crate::error::Result;
use crate::tensor::{DType, Tensor};

/// The type in which NumPy's files hold this one: itself, or a wider one if NumPy lacks it.
pub(crate) fn stored_dtype(dtype: DType) -> DType {
    if dtype.is_narrow_integer() {
        dtype.unpacked()
    } else if dtype == DType::BF16 || dtype.is_narrow_float() {
        DType::F32
    } else {
        dtype
    }
}

/// The tensor as it would come back from a file: widened, and with no NULs at the ends of its strings.
pub(crate) fn as_stored(tensor: &Tensor) -> Result<Tensor> {
    match tensor.strings() {
        Ok(strings) => Tensor::from_shared_strings(tensor.shape(), strings.iter().cloned().map(unpadded).collect()),
        Err(_) => tensor.cast(stored_dtype(tensor.dtype())),
    }
}

pub(crate) fn unpadded(mut string: Bytes) -> Bytes {
    string.truncate(string.iter().rposition(|&byte| byte != 0).map_or(0, |last| last + 1));
    string
}
