//! Tensors: the caller's memory as an input, strings, and results.

use std::ffi::{c_char, c_void};
use std::sync::Arc;
use std::{ptr, slice};

use defrost::DType;

use crate::error::{DEFROST_ERROR_UNSUPPORTED, Error, Result, guarded};
use crate::pointers::{array, bytes, create, free, reference, result};

/// The type of a tensor's elements. The numbers are ONNX's.
pub type Dtype = i32;
/// Any type that this API has no tensors of, such as a sequence, or one that is not known before the run.
pub const DEFROST_OTHER: Dtype = 0;
pub const DEFROST_FLOAT32: Dtype = 1;
pub const DEFROST_UINT8: Dtype = 2;
pub const DEFROST_INT8: Dtype = 3;
pub const DEFROST_UINT16: Dtype = 4;
pub const DEFROST_INT16: Dtype = 5;
pub const DEFROST_INT32: Dtype = 6;
pub const DEFROST_INT64: Dtype = 7;
/// Byte strings of any length.
pub const DEFROST_STRING: Dtype = 8;
/// One byte, which is 0 or 1.
pub const DEFROST_BOOL: Dtype = 9;
pub const DEFROST_FLOAT16: Dtype = 10;
pub const DEFROST_FLOAT64: Dtype = 11;
pub const DEFROST_UINT32: Dtype = 12;
pub const DEFROST_UINT64: Dtype = 13;
pub const DEFROST_COMPLEX64: Dtype = 14;
pub const DEFROST_COMPLEX128: Dtype = 15;
pub const DEFROST_BFLOAT16: Dtype = 16;

const DTYPES: [(Dtype, DType); 16] = [
    (DEFROST_FLOAT32, DType::F32),
    (DEFROST_UINT8, DType::U8),
    (DEFROST_INT8, DType::I8),
    (DEFROST_UINT16, DType::U16),
    (DEFROST_INT16, DType::I16),
    (DEFROST_INT32, DType::I32),
    (DEFROST_INT64, DType::I64),
    (DEFROST_STRING, DType::String),
    (DEFROST_BOOL, DType::Bool),
    (DEFROST_FLOAT16, DType::F16),
    (DEFROST_FLOAT64, DType::F64),
    (DEFROST_UINT32, DType::U32),
    (DEFROST_UINT64, DType::U64),
    (DEFROST_COMPLEX64, DType::C64),
    (DEFROST_COMPLEX128, DType::C128),
    (DEFROST_BFLOAT16, DType::BF16),
];

pub(crate) fn code_of(dtype: DType) -> Dtype {
    DTYPES.iter().find(|row| row.1 == dtype).map_or(DEFROST_OTHER, |row| row.0)
}

fn dtype_of(code: Dtype) -> Result<DType> {
    let row = DTYPES.iter().find(|row| row.0 == code);
    row.map(|row| row.1).ok_or_else(|| Error::input(format_args!("{code} is no type of a tensor")))
}

/// An array of numbers or strings, in row-major order.
pub struct Tensor {
    dtype: DType,
    shape: Vec<i64>,
    contents: Contents,
}

enum Contents {
    /// The caller may write to it between runs, so no reference to it is kept.
    Borrowed(Memory),
    Numbers(defrost::Tensor),
    /// With a copy of each string that ends in a NUL.
    Strings(defrost::Tensor, Vec<Vec<u8>>),
}

#[derive(Clone, Copy)]
struct Memory {
    start: *const u8,
    size: usize,
}

/// The caller's memory during one call. The count of `users` tells whether a tensor still refers to it.
struct Loan {
    memory: Memory,
    _users: Arc<()>,
}

// SAFETY: the memory is only read, and the header forbids writing to it during a run.
unsafe impl Send for Loan {}

impl AsRef<[u8]> for Loan {
    fn as_ref(&self) -> &[u8] {
        // SAFETY: it was a slice when the handle was made, and the header has the caller keep it valid until the handle
        // is freed. No loan outlives the call that was given the handle.
        unsafe { slice::from_raw_parts(self.memory.start, self.memory.size) }
    }
}

impl Tensor {
    /// The tensor for a run. Until it is dropped, it counts among the `users` of the caller's memory.
    pub(crate) fn lend(&self, users: &Arc<()>) -> Result<defrost::Tensor> {
        match &self.contents {
            &Contents::Borrowed(memory) => {
                let loan = Loan { memory, _users: users.clone() };
                Ok(defrost::Tensor::over_bytes(self.dtype, &sizes(&self.shape)?, loan)?)
            }
            Contents::Numbers(tensor) | Contents::Strings(tensor, _) => Ok(tensor.clone()),
        }
    }

    /// Takes over a result, or copies it if it may lie in the caller's memory.
    pub(crate) fn own(tensor: defrost::Tensor, may_be_lent: bool) -> Result<Self> {
        let dtype = tensor.dtype();
        let shape = tensor.shape().iter().map(|&size| size as i64).collect();
        let contents = match code_of(dtype) {
            DEFROST_OTHER => {
                return Err(Error::new(DEFROST_ERROR_UNSUPPORTED, format_args!("the C API can't give out a {dtype}")));
            }
            DEFROST_STRING => {
                let terminated = tensor.as_strings()?.map(|string| [string, b"\0"].concat()).collect();
                Contents::Strings(tensor, terminated)
            }
            _ if may_be_lent => {
                Contents::Numbers(defrost::Tensor::over_bytes(dtype, tensor.shape(), tensor.as_bytes()?.to_vec())?)
            }
            _ => Contents::Numbers(tensor),
        };
        Ok(Self { dtype, shape, contents })
    }
}

fn sizes(shape: &[i64]) -> Result<Vec<usize>> {
    let size = |&size| {
        usize::try_from(size).map_err(|_| Error::input(format_args!("the shape {shape:?} has a negative size")))
    };
    shape.iter().map(size).collect()
}

/// A value that the caller has got wrong is not the model's fault.
fn of_caller(error: defrost::Error) -> Error {
    if error.kind() == defrost::ErrorKind::Invalid { Error::input(error) } else { error.into() }
}

/// Makes a tensor of numbers over your memory, which is not copied. `size` is in bytes, and must fit the shape.
///
/// Keep the memory valid until the tensor is freed. Each run reads what it holds then, so you may change it between runs,
/// but not during one. The library never writes to it, and no result refers to it.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn defrost_tensor_over(
    dtype: Dtype,
    shape: *const i64,
    rank: usize,
    data: *const c_void,
    size: usize,
    tensor: *mut *mut Tensor,
) -> *mut Error {
    let make = || {
        // SAFETY: the caller keeps the header's rules for both pointers.
        let (shape, data) = unsafe { (array(shape, rank, "shape")?, array(data.cast::<u8>(), size, "data")?) };
        let dtype = dtype_of(dtype)?;
        if dtype == DType::String {
            return Err(Error::input("strings are made by defrost_tensor_from_strings"));
        }
        let memory = Memory { start: data.as_ptr(), size };
        defrost::Tensor::over_bytes(dtype, &sizes(shape)?, Loan { memory, _users: Arc::default() })
            .map_err(of_caller)?;
        Ok(Tensor { dtype, shape: shape.to_vec(), contents: Contents::Borrowed(memory) })
    };
    // SAFETY: the caller keeps the header's rules for the pointer.
    guarded(|| unsafe { create(tensor, "tensor", make) })
}

/// Makes a tensor of `count` strings, which are copied. If `lengths` is NULL, each ends at its first NUL.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn defrost_tensor_from_strings(
    shape: *const i64,
    rank: usize,
    strings: *const *const c_char,
    lengths: *const usize,
    count: usize,
    tensor: *mut *mut Tensor,
) -> *mut Error {
    // SAFETY: the caller keeps the header's rules for all pointers, and for those in `strings`.
    guarded(|| unsafe {
        create(tensor, "tensor", || {
            let shape = sizes(array(shape, rank, "shape")?)?;
            let lengths = (!lengths.is_null()).then(|| array(lengths, count, "lengths")).transpose()?;
            let mut values = Vec::new();
            for (index, &string) in array(strings, count, "strings")?.iter().enumerate() {
                values.push(match lengths {
                    Some(lengths) => array(string.cast::<u8>(), lengths[index], "strings[i]")?,
                    None => bytes(string, "strings[i]")?,
                });
            }
            Tensor::own(defrost::Tensor::from_strings(&shape, values).map_err(of_caller)?, false)
        })
    })
}

/// Gives a tensor's type, and the array of its sizes.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn defrost_tensor_type(
    tensor: *const Tensor,
    dtype: *mut Dtype,
    shape: *mut *const i64,
    rank: *mut usize,
) -> *mut Error {
    // SAFETY: the caller keeps the header's rules for all pointers.
    guarded(|| unsafe {
        let dtype = result(dtype, DEFROST_OTHER, "dtype")?;
        let shape = result(shape, ptr::null(), "shape")?;
        let rank = result(rank, 0, "rank")?;
        let tensor = reference(tensor, "tensor")?;
        (*dtype, *shape, *rank) = (code_of(tensor.dtype), tensor.shape.as_ptr(), tensor.shape.len());
        Ok(())
    })
}

/// Gives a tensor's numbers without a copy, and how many they are. Fails unless they are of type `dtype`.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn defrost_tensor_data(
    tensor: *const Tensor,
    dtype: Dtype,
    data: *mut *const c_void,
    count: *mut usize,
) -> *mut Error {
    guarded(|| {
        // SAFETY: the caller keeps the header's rules for all pointers.
        let (data, count, tensor) =
            unsafe { (result(data, ptr::null(), "data")?, result(count, 0, "count")?, reference(tensor, "tensor")?) };
        let wanted = dtype_of(dtype)?;
        if wanted != tensor.dtype {
            return Err(Error::input(format_args!("the tensor holds {}, not {wanted}", tensor.dtype)));
        }
        *data = match &tensor.contents {
            Contents::Borrowed(memory) => memory.start.cast(),
            Contents::Numbers(tensor) => tensor.as_bytes()?.as_ptr().cast(),
            Contents::Strings(..) => return Err(Error::input("strings are read by defrost_tensor_string")),
        };
        *count = sizes(&tensor.shape)?.into_iter().fold(1, usize::saturating_mul);
        Ok(())
    })
}

/// Gives the string at a row-major index. A NUL follows it, which `length` does not count.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn defrost_tensor_string(
    tensor: *const Tensor,
    index: usize,
    string: *mut *const c_char,
    length: *mut usize,
) -> *mut Error {
    guarded(|| {
        // SAFETY: the caller keeps the header's rules for all pointers.
        let (string, length, tensor) = unsafe {
            (result(string, ptr::null(), "string")?, result(length, 0, "length")?, reference(tensor, "tensor")?)
        };
        let Contents::Strings(_, strings) = &tensor.contents else {
            return Err(Error::input(format_args!("the tensor holds {}, not strings", tensor.dtype)));
        };
        let beyond = || Error::input(format_args!("there is no string {index} among {}", strings.len()));
        let found = strings.get(index).ok_or_else(beyond)?;
        *string = found.as_ptr().cast();
        *length = found.len() - 1;
        Ok(())
    })
}

#[unsafe(no_mangle)]
pub unsafe extern "C" fn defrost_tensor_free(tensor: *mut Tensor) {
    // SAFETY: the caller gives up a handle of this type, or null.
    unsafe { free(tensor) }
}
