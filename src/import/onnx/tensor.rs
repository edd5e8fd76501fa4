//! Decodes tensors, dense and sparse.

use bytes::Bytes;

use super::external::ExternalFiles;
use super::proto::{SparseTensorProto, TensorProto};
use super::types::dtype;
use crate::error::{Error, Result, bail, ensure};
use crate::import::attributes::fixed_shape;
use crate::tensor::{DType, Tensor, checked_len, wrong_type};

pub(super) fn tensor(proto: &TensorProto, files: &ExternalFiles) -> Result<Tensor> {
    let dtype = dtype(proto.data_type)?;
    let shape = fixed_shape(Some(proto.dims.clone()))?;
    if proto.data_location != 0 {
        return from_raw(dtype, &shape, external_bytes(proto, files)?);
    }
    let low_bytes = || proto.int32_data.iter().map(|&word| word as u8);
    let listed = match (dtype, &proto.raw_data) {
        (DType::String, _) => return Tensor::from_shared_strings(&shape, proto.string_data.clone()),
        (_, Some(raw)) if !raw.is_empty() => return from_raw(dtype, &shape, raw.clone()),
        (DType::F32 | DType::C64, _) => Tensor::vector(&proto.float_data),
        (DType::F64 | DType::C128, _) => Tensor::vector(&proto.double_data),
        (DType::I64, _) => Tensor::vector(&proto.int64_data),
        (DType::U32 | DType::U64, _) => Tensor::vector(&proto.uint64_data).cast(dtype)?,
        (DType::F16 | DType::BF16, _) => Tensor::vector(&proto.int32_data).cast(DType::U16)?,
        (DType::F6E2M3 | DType::F6E3M2, _) => {
            Tensor::vector(&low_bytes().map(|code| dtype.stored(code)).collect::<Vec<_>>())
        }
        _ if dtype != dtype.unpacked() => return from_raw(dtype, &shape, low_bytes().collect()),
        _ => Tensor::vector(&proto.int32_data).cast(dtype)?,
    };
    listed.reinterpreted(dtype, &shape)
}

pub(super) fn external_bytes(proto: &TensorProto, files: &ExternalFiles) -> Result<Bytes> {
    let shape = fixed_shape(Some(proto.dims.clone()))?;
    files.read(&proto.external_data, raw_size(dtype(proto.data_type)?, &shape)?)
}

fn raw_size(dtype: DType, shape: &[usize]) -> Result<usize> {
    Ok((checked_len(dtype, shape)? * dtype.bits().ok_or_else(|| wrong_type(dtype))?).div_ceil(8))
}

/// Elements of under 8 bits follow each other without gaps, from the low bits of the first byte on.
fn from_raw(dtype: DType, shape: &[usize], raw: Bytes) -> Result<Tensor> {
    let Some(bits @ ..8) = dtype.bits() else { return Tensor::from_bytes(dtype, shape, raw) };
    let wanted = raw_size(dtype, shape)?;
    ensure!(raw.len() == wanted, "{dtype} {shape:?} takes {wanted} bytes, but there are {}", raw.len());
    let stored: [u8; 256] = std::array::from_fn(|code| dtype.stored(code as u8));
    let mut tensor = Tensor::zeros(dtype, shape)?;
    for (element, at) in tensor.bytes_mut().iter_mut().zip((0..).step_by(bits)) {
        let pair = u16::from_le_bytes([raw[at / 8], raw.get(at / 8 + 1).copied().unwrap_or(0)]);
        *element = stored[usize::from((pair >> (at % 8)) as u8)];
    }
    Ok(tensor)
}

/// The dense tensor that a sparse one stands for.
pub(super) fn sparse_tensor(proto: &SparseTensorProto, files: &ExternalFiles) -> Result<Tensor> {
    let Some(values) = &proto.values else { bail!("a sparse tensor has no values") };
    let values = tensor(values, files)?;
    let shape = fixed_shape(Some(proto.dims.clone()))?;
    let mut dense = Tensor::zeros(values.dtype(), &shape)?;
    let Some(indices) = proto.indices.as_ref().filter(|_| !values.is_empty()) else { return Ok(dense) };
    let indices = tensor(indices, files)?;
    // An index is either a position among all elements, or one coordinate for each axis.
    let sizes = if indices.rank() == 1 { vec![dense.len()] } else { shape.clone() };
    let fits = !sizes.is_empty() && indices.len() == values.len() * sizes.len();
    ensure!(fits, "a sparse tensor of shape {shape:?} has the indices {indices:?} for the values {values:?}");
    let step = |at: usize, (&index, &size): (&i64, &usize)| match usize::try_from(index) {
        Ok(index) if index < size => Ok(at * size + index),
        _ => Err(Error::invalid(format_args!("index {index} is out of range in a sparse tensor of shape {shape:?}"))),
    };
    let position = |coordinates: &[i64]| coordinates.iter().zip(&sizes).try_fold(0, step);
    let positions: Vec<usize> = indices.ints()?.chunks(sizes.len()).map(position).collect::<Result<_>>()?;
    let Some(width) = values.dtype().width() else {
        let mut strings = dense.strings()?.to_vec();
        positions.iter().zip(values.strings()?).for_each(|(&at, string)| strings[at] = string.clone());
        return Tensor::from_shared_strings(&shape, strings);
    };
    for (at, value) in positions.iter().zip(values.bytes().chunks(width)) {
        dense.bytes_mut()[at * width..][..width].copy_from_slice(value);
    }
    Ok(dense)
}
