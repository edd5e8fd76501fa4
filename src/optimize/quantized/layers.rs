//! Makes layers of integer products with constant weights, and takes in the steps that make floats or bytes of the sums.
//!
//! On the way to floats nothing is reassociated: where those are quantised dynamically, a change of rounding would move
//! the scale of all.

use super::{USUAL_SCALES, quantized};
use crate::builder::Value;
use crate::ops::fused::{Arithmetic, Epilogue, Geometry, Layer, Sums};
use crate::ops::{Binary, Cast, IntegerConv, IntegerMatMul};
use crate::optimize::layers::open_layer;
use crate::optimize::term::Term;
use crate::tensor::{DType, Tensor};

pub(super) fn integer_layer(term: Term) -> Option<Value> {
    let (geometry, rank) = match term.op::<IntegerConv>() {
        Some(IntegerConv(conv)) => (Geometry::Conv(conv.clone()), conv.window.axes() + 2),
        None => term.op::<IntegerMatMul>().map(|_| (Geometry::Dense { transposed: false }, 2))?,
    };
    let [x, weights, zero_point, zero_points] = [0, 1, 2, 3].map(|index| term.input(index));
    let weights = weights.weights().filter(|weights| weights.shape().len() == rank && weights.len() > 0)?;
    if zero_point.rank() != Some(0) || x.rank().is_none() {
        return None;
    }
    let arithmetic = Arithmetic::Integer { zero_points: zero_points.constant()?, sums: Sums::Kept };
    Some(term.builder().apply(Layer::new(geometry, arithmetic, weights), &[x.value(), zero_point.value()]))
}

/// Matches the sums of an integer layer that nothing else reads.
fn layer_of_sums(term: Term) -> Option<Layer> {
    let layer = term.sole()?.op::<Layer>()?;
    matches!(layer.arithmetic, Arithmetic::Integer { sums: Sums::Kept, .. }).then(|| layer.clone())
}

/// Takes in the cast of the sums to floats, and an integer bias before it.
pub(super) fn to_floats(term: Term) -> Option<Value> {
    term.f32()?.op::<Cast>()?;
    let input = term.input(0).sole()?;
    let with_offsets = input.either(Binary::Add).find_map(|[x, offsets]| {
        let offsets = offsets.per_channel::<i32>(x, layer_of_sums(x)?.channels())?;
        Some((x, Some(Tensor::vector(&offsets))))
    });
    let (x, offsets) = with_offsets.unwrap_or((input, None));
    let mut layer = layer_of_sums(x)?;
    if let Arithmetic::Integer { sums, .. } = &mut layer.arithmetic {
        *sums = Sums::Scaled { offsets };
    }
    let mut inputs = x.input_values();
    inputs.push(term.builder().scalar(DType::F32, 1.0));
    Some(term.builder().apply(layer, &inputs))
}

/// The factor is a constant, one number from the run, or the product of the two.
pub(super) fn scale(term: Term) -> Option<Value> {
    term.either(Binary::Mul).find_map(|[x, factor]| {
        let mut layer = open_layer(x).filter(|layer| !layer.is_float() && layer.epilogue == Epilogue::default())?;
        let one = Some(x.input(2)).filter(|whole| whole.number() == Some(1.0))?;
        let is_single = |number: Term| number.fact().len().is(1) && number.rank() <= x.rank();
        let mut splits = factor.either(Binary::Mul).chain([[one, factor]]).filter(|&[whole, _]| is_single(whole));
        let split = splits.find_map(|[whole, each]| Some((whole, each.per_channel::<f32>(x, layer.channels())?)));
        let whole = match split {
            Some((whole, each)) => {
                layer.epilogue.scale = Some(Tensor::vector(&each));
                whole
            }
            None if is_single(factor) => factor,
            None => return None,
        };
        Some(term.builder().apply(layer, &[x.input(0), x.input(1), whole].map(Term::value)))
    })
}

pub(super) fn requantize(term: Term) -> Option<Value> {
    let (x, quantization) = quantized(term)?;
    let layer = x.sole()?.op::<Layer>().filter(|layer| !layer.is_float() && !layer.epilogue.has_residual)?;
    layer.epilogue.activation.limits()?;
    // The kernel would clamp a NaN, which the plain steps keep.
    let is_usual = |scale: &f32| scale.abs() <= *USUAL_SCALES.end();
    let has_usual_scales = layer.epilogue.scale.iter().flat_map(Tensor::values).all(is_usual);
    if !has_usual_scales || !is_usual(&(x.input(2).number()? as f32)) {
        return None;
    }
    let mut layer = layer.clone();
    layer.epilogue.quantization = Some(quantization);
    Some(term.builder().apply(layer, &x.input_values()))
}
