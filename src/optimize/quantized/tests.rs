use crate::builder::Quantization;
use crate::builder::Value;
use crate::ops::{Padding, Pool, Pooling, Window};
use crate::optimize::tests::{remaining, weights};
use crate::tensor::DType;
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
        let names = remaining(shape, |x| (weights(x, &[21]) + product(x, scale_shape) + x).activate(Activation::Gelu));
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
    let names = remaining(&[2, 5, 6, 4], |x| layer(layer(x.channels_first(2))).channels_last(2));
    assert_eq!(names, ["Quantize", "IntegerLayer", "IntegerLayer"]);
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

/// As a file has it between two operators. Scales that are powers of two make every order of the arithmetic exact.
fn rounded(x: Value, scale: f64, dtype: DType) -> Value {
    let zero_point = x.builder().scalar(dtype, if dtype == DType::U8 { 121.0 } else { -9.0 });
    let quantization = Quantization { scale: x.alike(scale), zero_point };
    x.quantize(quantization).unwrap().dequantize(quantization).unwrap()
}

/// Weights with a scale for each slice along the first axis.
fn dequantized_weights<'b>(x: Value<'b>, shape: &[usize]) -> Value<'b> {
    let scale = weights(x, &shape[..1]).less(0.0).select(x.alike(1.0 / 256.0), 1.0 / 512.0).with_rank(shape.len());
    byte_weights(x, shape).dequantize(Quantization { scale, zero_point: x.builder().zero(DType::I8) }).unwrap()
}

/// A convolution of images whose channels come first.
fn dequantized_conv<'b>(x: Value<'b>, filter: [usize; 4], groups: usize) -> Value<'b> {
    let bias = byte_weights(x, &filter[..1]).cast(DType::F32) * (1.0 / 128.0);
    let filter = dequantized_weights(x, &filter).transpose(&[2, 3, 1, 0]);
    (x.channels_last(2).conv(filter, Window::dense(2, Padding::SameUpper), groups) + bias).channels_first(2)
}

#[test]
fn a_network_between_dequantize_and_quantize_stays_in_bytes() {
    for dtype in [DType::U8, DType::I8] {
        let names = remaining(&[2, 6, 5, 8], |x| {
            let step = 1.0 / 32.0;
            let x = rounded(x.channels_first(2), step / 2.0, dtype);
            let wide = rounded(dequantized_conv(x, [72, 8, 3, 3], 1).activate(Activation::Relu), step, dtype);
            let wide = rounded(dequantized_conv(wide, [72, 1, 3, 3], 72), step, dtype);
            let wide = rounded(wide * rounded(wide.sigmoid(), 1.0 / 128.0, dtype), step, dtype);
            let narrow = rounded(dequantized_conv(wide, [8, 36, 1, 1], 2), step, dtype);
            let sum = rounded((narrow + x).activate(Activation::Relu), step, dtype);
            let joined = rounded(x.builder().concat(&[sum, narrow], 1), step, dtype);
            let window = Window::dense(2, Padding::none(2));
            let pool = Pool { kind: Pooling::Max, size: vec![6, 5], window, ceil_mode: false };
            let pooled = rounded(joined.channels_last(2).apply(pool).squeeze(&[1, 2]), step, dtype);
            pooled.matmul_transposed(dequantized_weights(x, &[3, 16]), false, true)
        });
        let layer = "IntegerLayer";
        assert_eq!(
            names,
            ["Quantize", layer, layer, "ByteTable", layer, "QuantizedBinary", "Concat", "Pool", "Squeeze", layer]
        );
    }
}

#[test]
fn weights_stay_floats_for_a_float_input_or_with_scales_along_the_sum() {
    assert_eq!(remaining(&[3, 5], |x| x.matmul(dequantized_weights(x, &[5, 4]))), ["DenseLayer"]);
    let names = remaining(&[3, 5], |x| rounded(x, 1.0 / 64.0, DType::U8).matmul(dequantized_weights(x, &[5, 4])));
    assert_eq!(names, ["Quantize", "Dequantize", "DenseLayer"]);
}

#[test]
fn quantised_sums_and_products_broadcast_in_any_way() {
    for shape in [&[9][..], &[2, 1, 1, 9], &[3, 4, 9], &[3, 1, 9], &[4, 1], &[5, 1, 1, 1, 1]] {
        for multiplies in [false, true] {
            remaining(&[2, 3, 4, 9], |x| {
                let [x, other] = [x, weights(x, shape)].map(|x| rounded(x, 1.0 / 64.0, DType::I8));
                rounded(if multiplies { x * other } else { other + x }, 1.0 / 32.0, DType::U8)
            });
        }
    }
}
