//! From a WAV file to the tensor that a model wants.

use anyhow::{Context, Result, bail, ensure};
use bytes::Bytes;
use ndarray::{ArrayView2, Axis, Ix2};

use super::convert::checked_cast;
use super::{Formats, evaluate};
use crate::error::Error;
use crate::graph::{Dim, Fact};
use crate::ops::signal::DecodeWav;
use crate::tensor::{DType, Tensor};

/// A longer axis holds samples.
const MOST_CHANNELS: usize = 8;

pub(super) fn is_wav(bytes: &[u8]) -> bool {
    bytes.starts_with(b"RIFF") && bytes.get(8..12) == Some(b"WAVE")
}

pub(super) fn decode(bytes: Bytes, origin: &str, wanted: &Fact, formats: &Formats) -> Result<Tensor> {
    let dtype = if wanted.dtype == DType::Unknown { DType::F32 } else { wanted.dtype };
    ensure!(dtype.is_float() || dtype == DType::I16, "a sound can stand only for floats or int16");
    let file = Tensor::from_shared_strings(&[], vec![bytes])?;
    let decoded = evaluate(&DecodeWav { channels: None, samples: None }, &mut [file])?;
    let (stored, rate) = (decoded[0].view::<f32>()?.into_dimensionality::<Ix2>()?, decoded[1].int()?);
    if let Some(asked) = formats.sample_rate.filter(|&asked| i64::from(asked) != rate) {
        bail!(Error::input(format_args!("it has {rate} Hz, not {asked}")).with_hint("resample it first"));
    }

    let sizes: Vec<_> = wanted.dims.as_ref().map_or(vec![None; 2], |dims| dims.iter().map(Dim::size).collect());
    let time = sizes.iter().rposition(|size| size.is_some_and(|size| size > MOST_CHANNELS));
    let time = time.or_else(|| sizes.iter().rposition(Option::is_none)).context("no axis can hold its samples")?;
    let (held, length) = (stored.nrows(), sizes[time].unwrap_or(stored.nrows()));
    if held > length {
        bail!(Error::input(format_args!("it has {held} samples, and only {length} fit")).with_hint("cut it first"));
    }
    let channel_axis = sizes.iter().rposition(|size| size.is_some_and(|size| (2..=MOST_CHANNELS).contains(&size)));
    let channels = channel_axis.and_then(|axis| sizes[axis]).unwrap_or(1);
    ensure!(channels == 1 || channels == stored.ncols(), "it has {} channels, not {channels}", stored.ncols());

    let mut shape = vec![1; sizes.len()];
    shape[time] = length;
    channel_axis.into_iter().for_each(|axis| shape[axis] = channels);
    let mut tensor = Tensor::zeros(DType::F32, &shape)?;
    let steps = if channel_axis.is_some_and(|axis| axis < time) { [1, length] } else { [channels, 1] };
    spread(stored, channels, steps, tensor.values_mut());
    if dtype == DType::I16 {
        tensor.values_mut::<f32>().iter_mut().for_each(|sample| *sample = (*sample * 32768.0).round().min(32767.0));
    }
    let tensor = checked_cast(&tensor, dtype)?;
    formats.note(format_args!(
        "{origin}, {held} samples at {rate} Hz, is read as {tensor:?}{}{}",
        if channels < stored.ncols() { ", with its channels mixed" } else { "" },
        if held < length { ", with silence at the end" } else { "" },
    ));
    Ok(tensor)
}

/// The steps are those from sample to sample and from channel to channel.
fn spread(stored: ArrayView2<f32>, channels: usize, steps: [usize; 2], out: &mut [f32]) {
    let mixed = stored.mean_axis(Axis(1)).filter(|_| channels == 1).map(|mixed| mixed.insert_axis(Axis(1)));
    for ((sample, channel), &value) in mixed.as_ref().map_or(stored.view(), |mixed| mixed.view()).indexed_iter() {
        out[sample * steps[0] + channel * steps[1]] = value;
    }
}
