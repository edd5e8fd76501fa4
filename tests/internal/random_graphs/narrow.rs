//! Weights of fewer than 32 bits, and arithmetic on 16-bit floats.

use super::arithmetic::tail;
use super::draw::{Draw, Pattern};
use crate::builder::Value;
use crate::error::Result;
use crate::ops::{DequantizeBlockwise, Unary};
use crate::tensor::DType;

pub(super) const PATTERNS: &[Pattern] = &[short_weights, short_arithmetic, blocks];

fn short_type(draw: &Draw) -> DType {
    draw.pick(&[DType::F16, DType::BF16])
}

/// Values of -1, 0 and 1, which lose nothing in 16 bits or as bytes, and neither do short sums of their products.
fn ternary(x: Value) -> Value {
    x.apply(Unary::Round).clamp(-1.0, 1.0)
}

/// Rows of this many ternary values.
fn ternary_rows<'b>(draw: &Draw<'b>, depth: usize) -> Value<'b> {
    let (x, shape) = draw.value(2..=3);
    ternary(x.matmul(draw.weights(&[shape[shape.len() - 1], depth])))
}

fn short_weights<'b>(draw: &Draw<'b>) -> Result<Value<'b>> {
    let (x, shape) = draw.value(2..=4);
    let depth = shape[shape.len() - 1];
    // Small constants are folded at once.
    let width = draw.pick(&[draw.width(), 150]);
    let stored = |shape: [usize; 2]| (draw.weights(&shape) * 0.25).cast(short_type(draw));
    let weights = if draw.one_in(2) { stored([depth, width]) } else { stored([width, depth]).transpose(&[1, 0]) };
    tail(draw, x.matmul(weights.cast(DType::F32)))
}

fn short_arithmetic<'b>(draw: &Draw<'b>) -> Result<Value<'b>> {
    let dtype = short_type(draw);
    let depth = draw.width();
    let width = draw.width();
    let constant = |shape: &[usize]| ternary(draw.weights(shape)).cast(dtype);
    let x = ternary_rows(draw, depth).cast(dtype);
    let y = x.matmul(constant(&[depth, width])) + constant(&[width]);
    let joined = draw.builder.concat(&[y, draw.pick(&[x, y * 0.5])], -1);
    let y = draw.pick(&[y.max(0.0), y.move_axis(-1, 0) * 0.5, joined, (y * 0.5).apply(Unary::Floor)]);
    tail(draw, y.cast(DType::F32))
}

fn blocks<'b>(draw: &Draw<'b>) -> Result<Value<'b>> {
    let depth = draw.pick(&[20, 24, 64, 72]);
    let width = draw.width();
    let block = draw.pick(&[6, 16, 32, 32]);
    let axis = draw.number(0..=1);
    let is_packed = axis == 1 && draw.one_in(2);
    let dtype = if is_packed { DType::U8 } else { draw.pick(&[DType::I4, DType::U4, DType::I8, DType::U8]) };
    let along = |size: usize| if axis == 0 { [size, width] } else { [width, size] };
    let codes = (draw.weights(&along(if is_packed { depth / 2 } else { depth })) * 100.0).cast(DType::I32).cast(dtype);
    let scales = draw.weights(&along(depth.div_ceil(block))) * 0.01;
    let own = draw.weights(&along(depth.div_ceil(block))) * 4.0;
    let zero_points = draw.pick(&[scales.alike(8.0), own.apply(Unary::Round), own]);
    let decode = DequantizeBlockwise { axis, len: depth, block, is_packed, may_round_inputs: draw.one_in(2) };
    let weights = draw.builder.apply(decode, &[codes, scales, zero_points]);
    let x = ternary_rows(draw, depth);
    if draw.one_in(5) {
        return tail(draw, weights.gather(x.slice(-1, 0, 2).less(0.0).cast(DType::I64) * -1i64, 0));
    }
    tail(draw, x.matmul(if axis == 0 { weights } else { weights.transpose(&[1, 0]) }))
}
