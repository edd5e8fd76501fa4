//! From a WAV file to the tensor that a model wants.

use anyhow::{Context, Result, bail, ensure};

use super::Formats;
use crate::error::Error;
use crate::graph::{Dim, Fact};
use crate::interchange::convert::checked_cast;
use crate::ops::signal::Sound;
use crate::tensor::{DType, Tensor};

/// A longer axis holds samples.
const MOST_CHANNELS: usize = 8;

pub(super) fn is_wav(bytes: &[u8]) -> bool {
    matches!(bytes.get(..4), Some(b"RIFF" | b"RF64" | b"BW64")) && bytes.get(8..12) == Some(b"WAVE")
}

pub(super) fn decode(bytes: &[u8], origin: &str, wanted: &Fact, formats: &Formats) -> Result<Tensor> {
    let dtype = if wanted.dtype == DType::Unknown { DType::F32 } else { wanted.dtype };
    ensure!(dtype.is_float() || dtype == DType::I16, "a sound can stand only for floats or int16");
    let mut sound = Sound::read(bytes)?;
    let rate = sound.rate;
    if let Some(asked) = formats.sample_rate.filter(|&asked| asked as usize != rate) {
        bail!(Error::input(format_args!("it has {rate} Hz, not {asked}")).with_hint("resample it first"));
    }

    let sizes: Vec<_> = wanted.dims.as_ref().map_or(vec![None; 2], |dims| dims.iter().map(Dim::size).collect());
    let time = sizes.iter().rposition(|size| size.is_some_and(|size| size > MOST_CHANNELS));
    let time = time.or_else(|| sizes.iter().rposition(Option::is_none)).context("no axis can hold its samples")?;
    let held = sound.len();
    let length = sizes[time].unwrap_or(held);
    if held > length {
        bail!(Error::input(format_args!("it has {held} samples, and only {length} fit")).with_hint("cut it first"));
    }
    let channel_axis = sizes.iter().rposition(|size| size.is_some_and(|size| (2..=MOST_CHANNELS).contains(&size)));
    let channels = channel_axis.and_then(|axis| sizes[axis]).unwrap_or(1);
    let is_mixed = channels != sound.channels;
    if is_mixed {
        ensure!(channels == 1, "it has {} channels, not {channels}", sound.channels);
        sound = mixed(&sound);
    }

    let mut shape = vec![1; sizes.len()];
    shape[time] = length;
    if let Some(axis) = channel_axis {
        shape[axis] = channels;
    }
    let mut tensor = Tensor::zeros(DType::F64, &shape)?;
    let values = tensor.values_mut::<f64>();
    let are_channels_first = channel_axis.is_some_and(|axis| axis < time);
    for (index, &sample) in sound.samples.iter().enumerate() {
        let place = if are_channels_first { index % channels * length + index / channels } else { index };
        values[place] = if dtype == DType::I16 { as_16_bits(sample) } else { sample };
    }
    let tensor = checked_cast(&tensor, dtype)?;
    formats.note(format_args!(
        "{origin}, {held} samples at {rate} Hz, is read as {tensor:?}{}{}",
        if is_mixed { ", with its channels mixed" } else { "" },
        if held < length { ", with silence at the end" } else { "" },
    ));
    Ok(tensor)
}

/// The mean of the channels.
fn mixed(sound: &Sound) -> Sound {
    let mean = |moment: &[f64]| moment.iter().sum::<f64>() / sound.channels as f64;
    let samples = sound.samples.chunks_exact(sound.channels).map(mean).collect();
    Sound { samples, channels: 1, rate: sound.rate }
}

/// A sample of 1 becomes the largest value. A louder one stays out of range, so that it is refused and not clipped.
fn as_16_bits(sample: f64) -> f64 {
    let scaled = (sample * 32768.0).round();
    if scaled == 32768.0 { 32767.0 } else { scaled }
}
