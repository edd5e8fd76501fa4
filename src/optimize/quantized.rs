//! Makes layers of integer products with constant weights, and takes the steps that make floats of their sums in.
//!
//! Nothing is reassociated here: where a result is quantised again, a change of rounding would become a whole step.

use super::editor::Rule;
use super::layers::open_layer;
use super::term::Term;
use crate::builder::Value;
use crate::ops::fused::{Arithmetic, Epilogue, Geometry, Layer, Sums};
use crate::ops::{Binary, Cast, Dequantize, Gather, IntegerMatMul};
use crate::tensor::{DType, Tensor};

pub(super) const RULES: &[Rule] = &[Rule::One(integer_layer), Rule::One(to_floats), Rule::One(scale)];

/// These must see a table before it is folded into floats.
pub(super) const TABLE_RULES: &[Rule] = &[Rule::One(gather_first)];

/// A quantised table stays small, and only the rows that are looked up become floats.
fn gather_first(term: Term) -> Option<Value> {
    term.op::<Gather>()?;
    let table = term.input(0).weights()?;
    let (op, [codes, scale, zero_point]) = table.recipe()? else { return None };
    op.downcast::<Dequantize>()?;
    let [codes, scale, zero_point] =
        [codes, scale, zero_point].map(|part| super::constants::emit(term.builder(), part.clone()));
    Some(term.builder().apply(Dequantize, &[term.redo_on(codes)?, scale, zero_point]))
}

fn integer_layer(term: Term) -> Option<Value> {
    term.op::<IntegerMatMul>()?;
    let [x, weights, zero_point, zero_points] = [0, 1, 2, 3].map(|index| term.input(index));
    let weights = weights.weights().filter(|weights| weights.shape().len() == 2 && weights.len() > 0)?;
    if zero_point.rank() != Some(0) || x.rank().is_none() {
        return None;
    }
    let arithmetic = Arithmetic::Integer { zero_points: zero_points.constant()?, sums: Sums::Kept };
    let layer = Layer::new(Geometry::Dense { transposed: false }, arithmetic, weights);
    Some(term.builder().apply(layer, &[x.value(), zero_point.value()]))
}

/// Matches the sums of an integer layer that nothing else reads.
fn layer_of_sums(term: Term) -> Option<Layer> {
    let layer = term.sole()?.op::<Layer>()?;
    matches!(layer.arithmetic, Arithmetic::Integer { sums: Sums::Kept, .. }).then(|| layer.clone())
}

/// Takes in the cast of the sums to floats, and an integer bias before it.
fn to_floats(term: Term) -> Option<Value> {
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
fn scale(term: Term) -> Option<Value> {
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

#[cfg(test)]
mod tests {
    use super::super::tests::{remaining, weights};
    use super::*;
    use crate::builder::Quantization;
    use crate::ops::{Padding, Window};
    use crate::testing::tensor;
    use defrost_kernels::Activation;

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
            let filter = byte_weights(x, &[3, 3, 4, 4]);
            let window = Window::dense(2, Padding::SameUpper);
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
