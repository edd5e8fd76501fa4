//! Makes layers of integer products with constant weights, and takes the steps that make floats of their sums in.
//!
//! Nothing is reassociated here: where a result is quantised again, a change of rounding would become a whole step.

use defrost_kernels::{Activation, IntegerMatrix, PackedIntegers};

use super::editor::Rule;
use super::term::Term;
use crate::builder::Value;
use crate::graph::Graph;
use crate::limits;
use crate::ops::fused::IntegerLayer;
use crate::ops::{Binary, Cast, Dequantize, Gather, IntegerMatMul};
use crate::tensor::DType;

pub(super) const RULES: &[Rule] = &[
    Rule::One(layer),
    Rule::One(floats),
    Rule::One(scale),
    Rule::One(bias),
    Rule::One(residual),
    Rule::One(activation),
];

/// These must see a table before it is folded into floats.
pub(super) const TABLE_RULES: &[Rule] = &[Rule::One(gather_first)];

/// The number of a layer's inputs when it gives sums, and when it gives floats with no residual.
const SUMS: usize = 2;
const FLOATS: usize = 3;

pub(super) fn may_have_tables(graph: &Graph) -> bool {
    graph.body.nodes.iter().any(|node| node.op::<Dequantize>().is_some())
}

/// A quantised table stays small, and only the rows that are looked up become floats.
fn gather_first(term: Term) -> Option<Value> {
    let table = term.op::<Gather>().map(|_| term.input(0))?;
    table.op::<Dequantize>().and_then(|_| table.input(0).constant())?;
    table.redo_on(term.redo_on(table.input(0).value())?)
}

fn layer(term: Term) -> Option<Value> {
    term.op::<IntegerMatMul>().filter(|_| term.input(2).rank() == Some(0) && term.input(0).rank().is_some())?;
    let (weights, zero_points) = (term.input(1).constant()?, term.input(3).constant()?);
    let (shape, signed) = (weights.shape().try_into().ok()?, weights.dtype() == DType::I8);
    let matrix = IntegerMatrix { bytes: weights.bytes(), shape, signed, zero_points: zero_points.bytes() };
    limits::keep(weights.len()).ok()?;
    let layer = (!weights.is_empty()).then(|| IntegerLayer::new(PackedIntegers::new(term.team(), matrix)))?;
    Some(term.builder().apply(layer, &[term.input(0).value(), term.input(2).value()]))
}

/// The layer that made a wire, if it has this many inputs and more can be appended to it.
fn open_layer(term: Term, inputs: usize) -> Option<IntegerLayer> {
    let layer = term.sole()?.op::<IntegerLayer>()?;
    (term.inputs().count() == inputs && layer.activation == Activation::Identity).then(|| layer.clone())
}

fn floats(term: Term) -> Option<Value> {
    let sums = term.f32()?.op::<Cast>().map(|_| term.input(0))?.sole()?;
    let with_offsets = sums.either(Binary::Add).find_map(|[x, offsets]| {
        let layer = open_layer(x, SUMS)?;
        Some((x, IntegerLayer { offsets: Some(offsets.per_channel::<i32>(x, layer.channels())?.into()), ..layer }))
    });
    let (x, layer) = with_offsets.or_else(|| Some((sums, open_layer(sums, SUMS)?)))?;
    Some(term.builder().apply(layer, &[x.input_values(), vec![term.builder().scalar(DType::F32, 1.0)]].concat()))
}

/// The factor is a constant, one number from the run, or the product of the two.
fn scale(term: Term) -> Option<Value> {
    term.either(Binary::Mul).find_map(|[x, factor]| {
        let is_unscaled = |layer: &IntegerLayer| x.input(2).number() == Some(1.0) && layer.scales.is_none();
        let layer = open_layer(x, FLOATS).filter(|layer| is_unscaled(layer) && layer.bias.is_none())?;
        let is_single = |number: &Term| number.fact().len().is(1) && number.rank() <= x.rank();
        let mut parts = factor.either(Binary::Mul).chain([[x.input(2), factor]]).filter(|[whole, _]| is_single(whole));
        let split =
            parts.find_map(|[whole, each]| Some((whole, Some(each.per_channel::<f32>(x, layer.channels())?.into()))));
        let (whole, scales) = split.or_else(|| is_single(&factor).then_some((factor, None)))?;
        Some(term.builder().apply(IntegerLayer { scales, ..layer }, &[x.input(0), x.input(1), whole].map(Term::value)))
    })
}

fn bias(term: Term) -> Option<Value> {
    term.either(Binary::Add).find_map(|[x, bias]| {
        let layer = open_layer(x, FLOATS).filter(|layer| layer.bias.is_none())?;
        let bias = Some(bias.per_channel::<f32>(x, layer.channels())?.into());
        Some(term.builder().apply(IntegerLayer { bias, ..layer }, &x.input_values()))
    })
}

fn residual(term: Term) -> Option<Value> {
    term.either(Binary::Add).find_map(|[x, other]| {
        let layer = open_layer(x, FLOATS).filter(|_| x.may_be_shaped_like(other))?;
        Some(term.builder().apply(layer, &[x.input_values(), vec![other.value()]].concat()))
    })
}

fn activation(term: Term) -> Option<Value> {
    let (x, activation) = term.activation()?;
    let layer = open_layer(x, FLOATS).or_else(|| open_layer(x, FLOATS + 1))?;
    Some(term.builder().apply(IntegerLayer { activation, ..layer }, &x.input_values()))
}

#[cfg(test)]
mod tests {
    use super::super::tests::{remaining, weights};
    use super::*;
    use crate::builder::Quantization;
    use crate::ops::{Padding, Window};
    use crate::testing::tensor;

    fn byte_weights<'b>(x: Value<'b>, shape: &[usize]) -> Value<'b> {
        (weights(x, shape) * 127.0).cast(DType::I8)
    }

    /// The dynamically quantised product of `x`, whose values are first made finite, with `[depth, 21]` weights.
    fn product<'b>(x: Value<'b>, scale_shape: &[usize]) -> Value<'b> {
        let (bytes, ours) = x.less(0.9).select(x, 1.0).quantize_dynamically().unwrap();
        let theirs = Quantization { scale: weights(x, scale_shape) * 0.01, zero_point: byte_weights(x, &[21]) };
        bytes.quantized_matmul(byte_weights(x, &[x.known_size(-1).unwrap(), 21]), [ours, theirs]).unwrap()
    }

    fn after_quantizing(names: Vec<String>) -> Vec<String> {
        names.into_iter().skip_while(|name| name != "QuantizeDynamically").skip(1).collect()
    }

    #[test]
    fn scales_bias_residual_and_activation_join_their_product() {
        for (shape, scale_shape) in [(&[2, 7, 21][..], &[21][..]), (&[13, 21], &[]), (&[1, 21], &[1, 21])] {
            let names =
                remaining(shape, |x| (weights(x, &[21]) + product(x, scale_shape) + x).activate(Activation::Gelu));
            assert_eq!(after_quantizing(names), ["IntegerLayer"]);
        }
    }

    #[test]
    fn steps_in_another_order_or_shape_keep_their_result() {
        remaining(&[3, 21], |x| (product(x, &[21]) + 1.0) * 3.0);
        remaining(&[3, 21], |x| product(x, &[21]) * weights(x, &[21]) + x + 1.0);
        remaining(&[3, 21], |x| product(x, &[21]).tanh() + x);
        remaining(&[3, 21], |x| product(x, &[3, 1]) + weights(x, &[2, 1, 21]));
        remaining(&[3, 21], |x| (product(x.slice(0, 0, 1), &[]) + x).tanh());
        remaining(&[3, 21], |x| (product(x, &[]) + x.slice(0, 0, 1)).tanh());
    }

    #[test]
    fn quantised_convolutions_take_their_integer_bias_and_stay_channels_last() {
        fn layer(x: Value) -> Value {
            let zero_point = x.builder().scalar(DType::U8, 120.0);
            let bytes = x.quantize(Quantization { scale: x.alike(0.01), zero_point }).unwrap().channels_last(2);
            let (filter, window) = (byte_weights(x, &[3, 3, 4, 4]), Window::dense(2, Padding::SameUpper));
            let sums = bytes.integer_conv(filter, [zero_point, byte_weights(x, &[])], window, 1).unwrap();
            ((sums + byte_weights(x, &[4]).cast(DType::I32)).cast(DType::F32) * 1e-5).channels_first(2)
        }
        let mut names = remaining(&[2, 5, 6, 4], |x| layer(layer(x.channels_first(2))).channels_last(2));
        names.retain(|name| name != "Reshape");
        assert_eq!(names, ["Quantize", "Patches", "IntegerLayer"].repeat(2));
    }

    #[test]
    fn a_table_is_looked_up_before_it_is_dequantised() {
        let names = remaining(&[3], |x| {
            let quantization = Quantization { scale: x.alike(0.5), zero_point: byte_weights(x, &[]) };
            let table = x.builder().constant(tensor([2, 3000], [[7i8; 3000], [-9; 3000]].as_flattened()));
            table.dequantize(quantization).unwrap().gather(x.less(0.0).cast(DType::I64), 0)
        });
        assert_eq!(names[names.len() - 2..], ["Gather", "Dequantize"]);
    }
}
