//! Networks of float operators between Dequantize and Quantize.

use defrost_kernels::Activation;

use super::arithmetic::activation;
use super::draw::{Draw, Pattern};
use super::layers::{taps, window};
use crate::builder::{Quantization, Value};
use crate::error::Result;
use crate::ops::{Binary, Pad, Parts, Pool, Pooling};
use crate::tensor::DType;

pub(super) const PATTERNS: &[Pattern] = &[layer, arithmetic, movement];

fn quantization<'b>(draw: &Draw<'b>) -> Quantization<'b> {
    let (dtype, zero_point) = draw.pick(&[(DType::U8, 0.0), (DType::U8, 121.0), (DType::I8, 0.0), (DType::I8, -77.0)]);
    let scale = draw.pick(&[0.0137, 0.0137, 0.0291, 0.173]);
    Quantization { scale: draw.builder.scalar(DType::F32, scale), zero_point: draw.builder.scalar(dtype, zero_point) }
}

fn rounded<'b>(draw: &Draw<'b>, x: Value<'b>) -> Result<Value<'b>> {
    let quantization = quantization(draw);
    draw.inner(draw.inner(x)?.quantize(quantization)?.dequantize(quantization)?)
}

/// Weights whose scales are one for all, or go along an axis, which is mostly that of the outputs.
fn weights<'b>(draw: &Draw<'b>, shape: &[usize], outputs: usize) -> Result<Value<'b>> {
    let dtype = draw.pick(&[DType::I8, DType::U8]);
    let bytes = |shape: &[usize]| (draw.weights(shape) * 80.0).cast(dtype);
    let mut each = vec![1; shape.len()];
    let axis = if draw.one_in(6) { draw.number(0..=shape.len() - 1) } else { outputs };
    each[axis] = shape[axis];
    let part = || draw.pick(&[vec![], each.clone()]);
    bytes(shape).dequantize(Quantization { scale: draw.weights(&part()) * 0.003, zero_point: bytes(&part()) })
}

fn maybe_activated<'b>(draw: &Draw<'b>, x: Value<'b>) -> Value<'b> {
    draw.pick(&[x, x, x.activate(Activation::Relu), x.clamp(-0.7, 1.1), x.activate(activation(draw))])
}

fn layer<'b>(draw: &Draw<'b>) -> Result<Value<'b>> {
    let (x, shape) = draw.value(2..=4);
    let x = rounded(draw, x)?;
    let depth = shape[shape.len() - 1];
    let mut width = draw.width();
    let y = if shape.len() == 2 || draw.one_in(4) {
        let transposed = draw.one_in(2);
        let weights = if transposed { weights(draw, &[width, depth], 0)? } else { weights(draw, &[depth, width], 1)? };
        x.matmul_transposed(weights, false, transposed)
    } else {
        let axes = shape.len() - 2;
        let groups = draw.pick(&[1, 1, 2, depth.max(1)]);
        if groups > 1 {
            width = groups * draw.pick(&[1, 1, 3]);
        }
        let filter = weights(draw, &[vec![width, depth / groups], taps(draw, axes)].concat(), 0)?;
        let order: Vec<usize> = (2..axes + 2).chain([1, 0]).collect();
        x.conv(filter.transpose(&order), window(draw, axes), groups)
    };
    let y = draw.pick(&[y, y + draw.weights(&[width])]);
    let y = if draw.one_in(5) { y + draw.operand(&draw.shape(y)?) } else { y };
    rounded(draw, maybe_activated(draw, y))
}

fn arithmetic<'b>(draw: &Draw<'b>) -> Result<Value<'b>> {
    let (x, shape) = draw.value(1..=4);
    let x = rounded(draw, x)?;
    let other = match draw.number(0..=3) {
        0 => rounded(draw, x.activate(activation(draw)))?,
        1 => draw.operand(&shape),
        _ => rounded(draw, draw.operand(&shape))?,
    };
    let op = draw.pick(&[Binary::Add, Binary::Add, Binary::Mul, Binary::Sub]);
    rounded(draw, maybe_activated(draw, draw.pick(&[x.binary(op, other), other.binary(op, x)])))
}

fn movement<'b>(draw: &Draw<'b>) -> Result<Value<'b>> {
    let (x, shape) = draw.value(3..=4);
    let x = rounded(draw, x)?;
    let rank = shape.len();
    let y = match draw.number(0..=5) {
        0 => x.transpose(&draw.order(rank)),
        1 => draw.builder.concat(&[x, rounded(draw, draw.input(&shape))?, x.tanh()], draw.axis(rank)),
        2 => x.split(draw.axis(rank), Parts::Equal(2))?[1].slice(-1, 1, i64::MAX),
        3 => {
            let amounts: Vec<i64> = (0..2 * rank).map(|_| draw.number(0..=1) as i64).collect();
            draw.builder.apply(Pad::Constant, &[x, draw.builder.ints(&amounts), x.alike(draw.pick(&[0.0, 0.0, 1.0]))])
        }
        _ => {
            let window = window(draw, rank - 2);
            x.apply(Pool { kind: Pooling::Max, size: taps(draw, rank - 2), window, ceil_mode: draw.one_in(3) })
        }
    };
    if draw.one_in(3) { Ok(y) } else { rounded(draw, y) }
}
