//! Turns a product or a convolution of dequantised bytes into one of the bytes, whose sums are then scaled.

use super::{USUAL_SCALES, dequantized};
use crate::builder::Value;
use crate::ops::{Conv, Dequantize, IntegerConv, IntegerMatMul, MatMul, Transpose};
use crate::optimize::constants::emit;
use crate::optimize::term::Term;
use crate::tensor::{DType, Tensor};
use crate::weights::Constant;

/// A sum of this many products of 9-bit integers fits in 32 bits.
const MOST_TERMS: usize = 1 << 15;

pub(super) fn integer_product(term: Term) -> Option<Value> {
    let conv = term.op::<Conv>().filter(|conv| (1..=2).contains(&conv.window.axes()));
    let product = term.op::<MatMul>().filter(|product| !product.transpose_a);
    if conv.is_none() && product.is_none() {
        return None;
    }
    let (x, ours) = dequantized(term.input(0))?;
    let mut weights = Codes::of(&term.input(1).weights()?, term)?;
    if product.is_some_and(|product| product.transpose_b) {
        weights = weights.transposed(&[1, 0])?;
    }
    let shape = weights.codes.known_shape().ok()?;
    let (&channels, summed) = shape.split_last()?;
    let is_by_output = weights.axis.is_none_or(|axis| axis == summed.len());
    let has_usual_scales = weights.scales.values::<f32>().iter().all(|scale| scale.abs() <= *USUAL_SCALES.end());
    let fits = channels > 0 && (1..=MOST_TERMS).contains(&summed.iter().product());
    if !is_by_output || !has_usual_scales || !fits || (product.is_some() && (shape.len() != 2 || x.rank().is_none())) {
        return None;
    }
    let builder = term.builder();
    let zero_points = builder.constant(weights.zero_points).flatten();
    let inputs = [x.value(), weights.codes, term.input(0).input(2).value(), zero_points];
    let sums = match conv {
        Some(conv) => builder.apply(IntegerConv(conv.clone()), &inputs),
        None => builder.apply(IntegerMatMul, &inputs),
    };
    let scales: Vec<f32> = weights.scales.values::<f32>().iter().map(|scale| scale * ours.scale).collect();
    Some(sums.cast(DType::F32) * builder.constant(Tensor::vector(&scales)))
}

/// The bytes that constant weights are made of.
struct Codes<'e> {
    codes: Value<'e>,
    scales: Tensor,
    zero_points: Tensor,
    /// The one axis along which those two vary, if any.
    axis: Option<usize>,
}

impl<'e> Codes<'e> {
    fn of(weights: &Constant, term: Term<'e>) -> Option<Self> {
        let (op, inputs) = weights.recipe()?;
        if let Some(Transpose(order)) = op.downcast() {
            return Self::of(&inputs[0], term)?.transposed(order);
        }
        op.downcast::<Dequantize>()?;
        let [codes, scales, zero_points] = inputs else { return None };
        let rank = Some(codes.shape().len()).filter(|_| codes.shape() == weights.shape())?;
        let mut axis = None;
        for part in [scales, zero_points] {
            let first = rank - part.shape().len();
            for (own, _) in (first..).zip(part.shape()).filter(|&(_, &size)| size != 1) {
                if *axis.get_or_insert(own) != own {
                    return None;
                }
            }
        }
        let team = term.target().team;
        Some(Self {
            codes: emit(term.builder(), codes.clone()),
            scales: scales.value(team).ok()?.cast(DType::F32).ok()?,
            zero_points: zero_points.value(team).ok()?,
            axis,
        })
    }

    fn transposed(self, order: &[usize]) -> Option<Self> {
        self.codes.rank().ok().filter(|&rank| rank == order.len())?;
        let axis = self.axis.and_then(|axis| order.iter().position(|&source| source == axis));
        Some(Self { codes: self.codes.transpose(order), axis, ..self })
    }
}
