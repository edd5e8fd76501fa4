//! Random inputs that a model is likely to accept.

use anyhow::{Result, bail};
use defrost_kernels::Team;
use fastrand::Rng;

use crate::graph::fold;
use crate::ops::picture::{EncodeImage, JpegSettings};
use crate::tensor::{DType, Tensor, checked_len};

/// Floats lie in [0, 1) and bytes take any value. Other integers may be indices, so they are 0 or 1. A mask is all
/// ones, since a row of zeros may mean a division by zero. So is dropout's `keep_prob`, and a lone flag, such as
/// `training`, is false.
pub(crate) fn tensor(name: &str, dtype: DType, shape: &[usize], rng: &mut Rng) -> Result<Tensor> {
    let len = checked_len(dtype, shape)?;
    let is_ones = ["mask", "keep_prob"].iter().any(|word| name.to_lowercase().contains(word));
    let mut bytes = |least: u8, most: u8| -> Result<Tensor> {
        let mut tensor = Tensor::zeros(DType::U8, shape)?;
        tensor.bytes_mut().fill_with(|| rng.u8(least..=most));
        Ok(tensor.cast(dtype)?)
    };
    match dtype {
        _ if is_ones && (dtype.is_real() || dtype == DType::Bool) => bytes(1, 1),
        DType::Bool => bytes(0, u8::from(len > 1)),
        DType::U8 | DType::I8 => bytes(0, u8::MAX),
        _ if dtype.unpacked().is_integer() => bytes(0, 1),
        DType::String => {
            let word = |_| (0..8).map(|_| rng.u8(b'a'..=b'z')).collect::<Vec<_>>();
            Ok(Tensor::from_strings(shape, (0..len).map(word))?)
        }
        _ if dtype.is_number() => {
            let mut tensor = Tensor::zeros(if dtype.is_complex() { DType::C64 } else { DType::F32 }, shape)?;
            tensor.bytes_mut().as_chunks_mut().0.fill_with(|| rng.f32().to_le_bytes());
            Ok(tensor.cast(dtype)?)
        }
        _ => bail!("there are no random values of the type {dtype}"),
    }
}

/// JPEG files of noise.
pub(crate) fn pictures(shape: &[usize], rng: &mut Rng) -> Result<Tensor> {
    const PIXELS: [usize; 3] = [64, 64, 3];
    const QUALITY: i32 = 90;
    let encoder = EncodeImage::Jpeg(JpegSettings { density: (0, 1, 1), ..JpegSettings::default() });
    let mut files = Vec::new();
    for _ in 0..checked_len(DType::String, shape)? {
        let inputs = vec![tensor("", DType::U8, &PIXELS, rng)?, Tensor::scalar(QUALITY)];
        files.extend_from_slice(fold(&encoder, inputs, &Team::new(1))?[0].strings()?);
    }
    Ok(Tensor::from_shared_strings(shape, files)?)
}
