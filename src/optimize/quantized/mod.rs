//! Keeps a quantised network in integers, whether its file has integer operators or float ones between Dequantize and
//! Quantize. A result may then differ by one step at each Quantize.

mod elementwise;
mod layers;
mod movement;
mod products;
#[cfg(test)]
mod tests;

use std::ops::RangeInclusive;

use defrost_kernels::Quantization;

pub(super) use self::movement::TABLE_RULES;
use super::editor::Rule;
use super::term::Term;
use crate::ops::{Dequantize, Quantize};
use crate::tensor::DType;

/// These must come before the rules that make layers of floats.
pub(super) const RULES: &[Rule] = &[
    Rule::One(movement::dequantize_later),
    Rule::Many(movement::dequantize_after_split),
    Rule::One(movement::quantize_before_concat),
    Rule::One(products::integer_product),
    Rule::One(layers::integer_layer),
    Rule::One(layers::to_floats),
    Rule::One(layers::scale),
    Rule::One(layers::requantize),
    Rule::One(elementwise::table),
    Rule::One(elementwise::binary),
];

/// Products and quotients of a few scales in this range neither overflow nor underflow, in whichever order.
const USUAL_SCALES: RangeInclusive<f32> = 1e-12..=1e12;

/// Matches floats that are made of bytes by one constant scale and zero point, and gives the bytes.
fn dequantized(term: Term) -> Option<(Term, Quantization)> {
    term.f32()?.op::<Dequantize>()?;
    Some((term.input(0), quantization(term)?))
}

/// Matches bytes that are made of floats by one constant scale and zero point, and gives the floats.
fn quantized(term: Term) -> Option<(Term, Quantization)> {
    term.op::<Quantize>()?;
    Some((term.input(0), quantization(term)?))
}

fn quantization(term: Term) -> Option<Quantization> {
    let single = |index| term.input(index).known().filter(|tensor| tensor.rank() == 0);
    let scale = Some(single(1)?.float().ok()? as f32).filter(|scale| USUAL_SCALES.contains(scale))?;
    let zero_point = single(2)?;
    Some(Quantization { scale, zero_point: zero_point.bytes()[0], signed: zero_point.dtype() == DType::I8 })
}
