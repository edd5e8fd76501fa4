//! The safetensors archive of named arrays.

use std::io::Write;

use anyhow::{Context, Result};
use bytes::Bytes;
use safetensors::tensor::{Dtype, SafeTensors, TensorView};

use super::archive;
use crate::model::Model;
use crate::tensor::{DType, Tensor};

const TYPES: [(DType, Dtype); 19] = [
    (DType::Bool, Dtype::BOOL),
    (DType::I8, Dtype::I8),
    (DType::I16, Dtype::I16),
    (DType::I32, Dtype::I32),
    (DType::I64, Dtype::I64),
    (DType::U8, Dtype::U8),
    (DType::U16, Dtype::U16),
    (DType::U32, Dtype::U32),
    (DType::U64, Dtype::U64),
    (DType::F16, Dtype::F16),
    (DType::BF16, Dtype::BF16),
    (DType::F32, Dtype::F32),
    (DType::F64, Dtype::F64),
    (DType::C64, Dtype::C64),
    (DType::F8E4M3FN, Dtype::F8_E4M3),
    (DType::F8E4M3FNUZ, Dtype::F8_E4M3FNUZ),
    (DType::F8E5M2, Dtype::F8_E5M2),
    (DType::F8E5M2FNUZ, Dtype::F8_E5M2FNUZ),
    (DType::F8E8M0, Dtype::F8_E8M0),
];

pub(super) fn read(bytes: &Bytes, model: &Model) -> Result<Vec<(String, Tensor)>> {
    let file = SafeTensors::deserialize(bytes).context("it is not a safetensors file, or is truncated")?;
    let mut views = file.tensors();
    views.sort_by(|(a, _), (b, _)| a.cmp(b));
    let read_array = |(name, view): (String, TensorView)| {
        let known = TYPES.iter().find(|(_, stored)| *stored == view.dtype());
        let (dtype, _) = known.with_context(|| format!("the type {} of `{name}` is not supported", view.dtype()))?;
        Ok((name, Tensor::from_bytes(*dtype, view.shape(), bytes.slice_ref(view.data()))?))
    };
    archive::gather_sequences(views.into_iter().map(read_array).collect::<Result<_>>()?, model)
}

pub(super) fn write<'a>(
    mut writer: impl Write,
    tensors: impl IntoIterator<Item = (&'a str, &'a Tensor)>,
) -> Result<()> {
    let arrays = archive::arrays(tensors)?;
    let mut views = Vec::new();
    for (name, tensor) in &arrays {
        let known = TYPES.iter().find(|(dtype, _)| *dtype == tensor.dtype());
        let (_, stored) = known.with_context(|| format!("`{name}` is {}, which safetensors lacks", tensor.dtype()))?;
        views.push((name, TensorView::new(*stored, tensor.shape().to_vec(), tensor.bytes())?));
    }
    Ok(writer.write_all(&safetensors::serialize(views, None)?)?)
}
