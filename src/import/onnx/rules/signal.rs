//! Fourier transforms, windows and mel filters. A signal's last axis holds a real number, or the parts of a complex one.

use crate::builder::Value;
use crate::error::{Result, bail, ensure};
use crate::graph::Fact;
use crate::import::node::Node;
use crate::import::rule::{Rule, rule};
use crate::ops::signal::Transform;
use crate::ops::{Bitcast, Unary};
use crate::tensor::DType;

pub(super) const RULES: &[Rule] = &[
    rule(&["DFT"], dft),
    rule(&["STFT"], stft),
    rule(&["HannWindow"], |node| window(node, &[0.5, 0.5])),
    rule(&["HammingWindow"], hamming_window),
    rule(&["BlackmanWindow"], |node| window(node, &[0.42, 0.5, 0.08])),
    rule(&["MelWeightMatrix"], mel_weight_matrix),
];

fn dft(node: Node) -> Result<Value> {
    let x = node.input(0)?;
    node.declare_resized(x);
    let axis = x.axis(node.attr_or_known("axis", 2)?.unwrap_or(if node.version() < 20 { 1 } else { -2 }))?;
    ensure!(axis + 1 < x.rank()?, "the last axis holds the parts of numbers, so it can't be transformed");
    let transform = match (node.attr_or("inverse", false)?, node.attr_or("onesided", false)?) {
        (false, false) => Transform::Forward,
        (false, true) => Transform::FromReal,
        (true, false) => Transform::Inverse,
        (true, true) => Transform::ToReal,
    };
    let size = x.size(axis as i64);
    let whole = if transform == Transform::ToReal { (size - 1) * 2 } else { size };
    Ok(fourier(x.widened(), transform, axis as i64, node.optional(1).map_or(whole, Value::as_scalar))?.cast(x.dtype()))
}

fn stft(node: Node) -> Result<Value> {
    let [signal, step] = node.inputs()?;
    node.declare(Fact::of_rank(signal.dtype(), 4));
    // PyTorch leaves out the last axis of a real signal.
    let x = if signal.rank()? == 2 { signal.unsqueeze(&[2]) } else { signal };
    x.fact().dims_of_rank(3, "the signal")?;
    ensure!(x.dtype().is_float(), "a signal can't be {}", x.dtype());
    let window = node.optional(2);
    let length =
        node.optional(3).map(Value::as_scalar).or(window.map(|window| window.size(0))).unwrap_or_else(|| x.size(1));
    // Rounding the windowed frames would now and then make a bin of a steady signal exactly 0, and so its phase NaN.
    let mut frames = x.cast(DType::F64).frames(1, length, step.as_scalar());
    if let Some(window) = window {
        frames = frames * window.cast(DType::F64).reshape(node.builder().vector(&[length, node.builder().int(1)]));
    }
    let transform = if node.attr_or("onesided", true)? { Transform::FromReal } else { Transform::Forward };
    Ok(fourier(frames, transform, 2, length)?.cast(x.dtype()))
}

fn fourier<'a>(x: Value<'a>, transform: Transform, axis: i64, length: Value<'a>) -> Result<Value<'a>> {
    let real = x.dtype();
    let length = length.cast(DType::I64);
    ensure!(real.is_float(), "a signal can't be {real}");
    let complex = if real == DType::F64 { DType::C128 } else { DType::C64 };
    let y = match (x.known_size(-1)?, transform) {
        (1, Transform::FromReal) => x.squeeze(&[-1]).fourier(transform, axis, length),
        (1, _) => x.squeeze(&[-1]).cast(complex).fourier(transform, axis, length),
        (2, Transform::FromReal) => {
            x.apply(Bitcast(complex)).fourier(Transform::Forward, axis, length).slice(axis, 0, length / 2 + 1)
        }
        (2, _) => x.apply(Bitcast(complex)).fourier(transform, axis, length),
        (parts, _) => bail!("the last axis must have size 1 or 2, but it has size {parts}"),
    };
    Ok(if transform == Transform::ToReal { y.unsqueeze(&[-1]) } else { y.apply(Bitcast(real)) })
}

fn window<'a>(node: Node<'a>, coefficients: &[f64]) -> Result<Value<'a>> {
    let size = node.input(0)?.as_scalar();
    let period = if node.attr_or("periodic", true)? { size } else { size - 1 };
    Ok(node.builder().cosine_window(size, period, coefficients).cast(node.attr_or("output_datatype", DType::F32)?))
}

fn hamming_window(node: Node) -> Result<Value> {
    match node.version() {
        ..29 => window(node, &[25.0 / 46.0, 21.0 / 46.0]),
        _ => window(node, &[node.attr_or("alpha", 0.54)?, node.attr_or("beta", 0.46)?]),
    }
}

/// Triangles whose corners are evenly spaced on the mel scale, and rounded down to whole frequency bins.
fn mel_weight_matrix(node: Node) -> Result<Value> {
    let builder = node.builder();
    let [bands, length, rate, low, high] = node.inputs()?.map(Value::as_scalar);
    let float = |value| Value::cast(value, DType::F64);
    let [low, high] = [low, high].map(|hertz| (float(hertz) / 700.0).apply(Unary::Log1p));
    let mels = float(builder.iota(bands + 2)) * ((high - low) / float(bands + 2)) + low;
    let corners = (mels.apply(Unary::Expm1) * 700.0 * float(length + 1) / float(rate)).apply(Unary::Floor);
    let count = length / 2 + 1;
    let is_inside = corners.greater_equal(0.0) & corners.less_equal(float(count));
    builder.require(is_inside, "the edges must lie between 0 and half the sample rate");

    let left = corners.slice(0, 0, -2);
    let peak = corners.slice(0, 1, -1);
    let right = corners.slice(0, 2, i64::MAX);
    let bins = float(builder.iota(count)).unsqueeze(&[1]);
    let slopes = bins.less(peak).select((bins - left) / (peak - left), (right - bins) / (right - peak));
    Ok((!bins.equal(peak)).select(slopes.max(0.0), 1.0).cast(node.attr_or("output_datatype", DType::F32)?))
}
