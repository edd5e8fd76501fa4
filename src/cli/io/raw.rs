//! A file's bytes as they are: one string, or packed little-endian values.

use anyhow::{Result, bail, ensure};
use bytes::Bytes;

use crate::error::Error;
use crate::graph::{Dim, Fact};
use crate::tensor::{DType, Tensor, checked_len};

/// One dynamic size is computed from the file's length.
pub(super) fn decode(bytes: Bytes, wanted: &Fact) -> Result<Tensor> {
    if wanted.dtype == DType::String {
        return Ok(Tensor::from_shared_strings(&vec![1; wanted.rank().unwrap_or(0)], vec![bytes])?);
    }
    let Some(width) = wanted.dtype.width() else { bail!("raw bytes can't stand for this type") };
    let sizes: Option<Vec<_>> = wanted.dims.as_ref().map(|dims| dims.iter().map(Dim::size).collect());
    let Some(sizes) = sizes.filter(|sizes| sizes.iter().filter(|size| size.is_none()).count() <= 1) else {
        bail!(Error::input("its shape can't be computed from its length").with_hint("add --shape NAME=SIZE,SIZE,..."));
    };
    let shape_with = |open| sizes.iter().map(|size| size.unwrap_or(open)).collect::<Vec<_>>();
    let step = (checked_len(wanted.dtype, &shape_with(1))? * width).max(1);
    let len = bytes.len();
    ensure!(!sizes.contains(&None) || len.is_multiple_of(step), "its {len} bytes are not a multiple of {step}");
    Ok(Tensor::from_bytes(wanted.dtype, &shape_with(len / step), bytes)?)
}
