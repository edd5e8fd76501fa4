//! Fourier transforms and audio.

use super::math::as_stated;
use crate::builder::Value;
use crate::error::{Result, ensure};
use crate::import::common::check_distinct;
use crate::import::node::Node;
use crate::import::rule::{Rule, Values, rule, rule_many};
use crate::ops::Bitcast;
use crate::ops::signal::Transform::{self, Forward, FromReal, Inverse, ToReal};
use crate::ops::signal::{DecodeWav, Mfcc};
use crate::tensor::DType;

pub(super) const RULES: &[Rule] = &[
    rule(&["FFT", "BatchFFT"], |node| on_last_axes(node, Forward, 1)),
    rule(&["FFT2D", "BatchFFT2D"], |node| on_last_axes(node, Forward, 2)),
    rule(&["FFT3D", "BatchFFT3D"], |node| on_last_axes(node, Forward, 3)),
    rule(&["FFTND"], |node| on_given_axes(node, Forward)),
    rule(&["IFFT", "BatchIFFT"], |node| on_last_axes(node, Inverse, 1)),
    rule(&["IFFT2D", "BatchIFFT2D"], |node| on_last_axes(node, Inverse, 2)),
    rule(&["IFFT3D", "BatchIFFT3D"], |node| on_last_axes(node, Inverse, 3)),
    rule(&["IFFTND"], |node| on_given_axes(node, Inverse)),
    rule(&["RFFT"], |node| on_last_axes(node, FromReal, 1)),
    rule(&["RFFT2D"], |node| on_last_axes(node, FromReal, 2)),
    rule(&["RFFT3D"], |node| on_last_axes(node, FromReal, 3)),
    rule(&["RFFTND"], |node| on_given_axes(node, FromReal)),
    rule(&["IRFFT"], |node| on_last_axes(node, ToReal, 1)),
    rule(&["IRFFT2D"], |node| on_last_axes(node, ToReal, 2)),
    rule(&["IRFFT3D"], |node| on_last_axes(node, ToReal, 3)),
    rule(&["IRFFTND"], |node| on_given_axes(node, ToReal)),
    rule(&["AudioSpectrogram"], audio_spectrogram),
    rule(&["Mfcc"], mfcc),
    rule_many(&["DecodeWav"], decode_wav),
];

fn on_last_axes(node: Node, transform: Transform, count: i64) -> Result<Value> {
    fourier(node, transform, &(-count..0).collect::<Vec<_>>())
}

fn on_given_axes(node: Node, transform: Transform) -> Result<Value> {
    let x = node.input(0)?;
    if matches!(transform, Forward | Inverse) {
        node.declare_resized(x);
    }
    let axes: Vec<i64> = node.known(2)?;
    check_distinct(&axes, x.rank()?)?;
    ensure!(!axes.is_empty(), "there is no axis to transform");
    fourier(node, transform, &axes)
}

/// Only the last of the axes has a real side.
fn fourier<'a>(node: Node<'a>, transform: Transform, axes: &[i64]) -> Result<Value<'a>> {
    let x = node.input(0)?;
    let lengths = match node.optional(1) {
        Some(lengths) => lengths.unstack(0, axes.len())?,
        None => axes.iter().map(|&axis| x.size(axis)).collect(),
    };
    let last = axes.len() - 1;
    let along = |x: Value<'a>, transform, index: usize| x.fourier(transform, axes[index], lengths[index]);
    let y = match transform {
        Forward | FromReal => (0..last).fold(along(x, transform, last), |x, index| along(x, Forward, index)),
        Inverse | ToReal => along((0..last).fold(x, |x, index| along(x, Inverse, index)), transform, last),
    };
    as_stated(node, if transform == ToReal { "Treal" } else { "Tcomplex" }, y)
}

/// TensorFlow works in double precision here, which shows in the logarithms of faint frequencies.
fn audio_spectrogram(node: Node) -> Result<Value> {
    let builder = node.builder();
    let size = node.attr::<usize>("window_size")?;
    let stride = node.attr("stride")?;
    ensure!(size >= 2, "a window must have two samples or more");
    let length = size.next_power_of_two() as i64;
    let size = builder.int(size as i64);
    let frames = node.input(0)?.cast(DType::F64).transpose(&[1, 0]).frames(1, size, builder.int(stride));
    let spectrum = (frames * builder.cosine_window(size, size, &[0.5, 0.5])).fourier(FromReal, 2, length);
    let squares = spectrum.apply(Bitcast(DType::F64)).square();
    let power = (squares.gather(0, 3) + squares.gather(1, 3)).cast(DType::F32);
    Ok(if node.attr_or("magnitude_squared", false)? { power } else { power.sqrt() })
}

fn mfcc(node: Node) -> Result<Value> {
    node.emit(Mfcc {
        low_hertz: node.attr_or("lower_frequency_limit", 20.0)?,
        high_hertz: node.attr_or("upper_frequency_limit", 4000.0)?,
        bands: node.attr_or("filterbank_channel_count", 40)?,
        coefficients: node.attr_or("dct_coefficient_count", 13)?,
    })
}

fn decode_wav(node: Node) -> Result<Values> {
    let desired = |name| node.attr_count(name, -1);
    let decode = DecodeWav { channels: desired("desired_channels")?, samples: desired("desired_samples")? };
    node.builder().emit(decode, &node.all_inputs()?)
}
