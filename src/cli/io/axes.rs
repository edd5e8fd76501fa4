//! Fits data that has few axes of its own into a model's shape, and joins and splits batches.

use anyhow::{Result, ensure};

use crate::graph::Dim;
use crate::tensor::{DType, Tensor, checked_len};

/// The shape that `dims` admit and that differs from `sizes` only in axes of size 1. Later axes are filled first.
pub(super) fn with_unit_axes(sizes: &[usize], dims: &[Dim]) -> Option<Vec<usize>> {
    let sizes: Vec<usize> = sizes.iter().copied().filter(|&size| size != 1).collect();
    place(&sizes, dims)
}

fn place(sizes: &[usize], dims: &[Dim]) -> Option<Vec<usize>> {
    let Some((dim, earlier)) = dims.split_last() else { return sizes.is_empty().then(Vec::new) };
    let ending_in = |size: usize, rest: &[usize]| {
        let shape = dim.size().is_none_or(|own| own == size).then(|| place(rest, earlier))??;
        Some([shape, vec![size]].concat())
    };
    sizes.split_last().and_then(|(&size, rest)| ending_in(size, rest)).or_else(|| ending_in(1, sizes))
}

/// The shape that `dims` admit and that has `len` elements. The last open size takes the rest, and other open ones are 1.
pub(super) fn holding(len: usize, dims: &[Dim]) -> Option<Vec<usize>> {
    let mut shape: Vec<usize> = dims.iter().map(|dim| dim.size().unwrap_or(1)).collect();
    let fixed = shape.iter().try_fold(1usize, |product, &size| product.checked_mul(size))?;
    match dims.iter().rposition(|dim| dim.size().is_none()) {
        Some(open) if len.checked_rem(fixed) == Some(0) => shape[open] = len / fixed,
        _ if len == fixed => {}
        _ => return None,
    }
    Some(shape)
}

/// Joins tensors of one type and shape along their first axis.
pub(crate) fn joined(parts: &[&Tensor]) -> Result<Tensor> {
    let dtype = parts[0].dtype();
    let mut shape = parts[0].shape().to_vec();
    ensure!(parts.iter().all(|part| part.dtype() == dtype && part.shape() == shape), "the parts differ in shape");
    shape[0] *= parts.len();
    checked_len(dtype, &shape)?;
    if dtype == DType::String {
        let strings = parts.iter().flat_map(|part| part.strings()).flatten().cloned();
        return Ok(Tensor::from_shared_strings(&shape, strings.collect())?);
    }
    let bytes: Vec<&[u8]> = parts.iter().map(|part| part.bytes()).collect();
    Ok(Tensor::from_bytes(dtype, &shape, bytes.concat().into())?)
}

/// The length of the first axis, or of a sequence.
pub(crate) fn row_count(tensor: &Tensor) -> Option<usize> {
    match tensor.items() {
        Ok(items) => (tensor.dtype() == DType::Sequence).then_some(items.len()),
        Err(_) => tensor.shape().first().copied(),
    }
}

/// One of the [`row_count`] parts of a tensor.
pub(crate) fn row(tensor: &Tensor, index: usize) -> Result<Tensor> {
    if let Ok(items) = tensor.items() {
        return Ok(items[index].clone());
    }
    let shape = &tensor.shape()[1..];
    Ok(tensor.window(index * shape.iter().product::<usize>(), shape)?)
}
