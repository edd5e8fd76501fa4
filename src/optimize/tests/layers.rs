//! Products with constant weights, and what they take in.

use defrost_kernels::Activation;

use super::{conv, product, remaining, same, weights};
use crate::builder::Value;
use crate::ops::{BatchToSpace, Conv, List, MatMul, Padding, Pool, Pooling, Reducer, SpaceToBatch, Unary, Window};
use crate::testing::tensor;

fn relu(x: Value) -> Value {
    x.activate(Activation::Relu)
}

fn max_pool(x: Value) -> Value {
    let window = Window::dense(2, Padding::none(2));
    x.apply(Pool { kind: Pooling::Max, size: vec![3, 3], window, ceil_mode: false })
}

const BORDER: [i64; 8] = [0, 1, 1, 0, 0, 1, 1, 0];

#[test]
fn padding_batch_norm_residual_and_activation_join_their_convolution() {
    let names = remaining(&[2, 7, 6, 5], |x| {
        let y = conv(x.pad(BORDER), [3, 3, 5, 5], 1, Padding::none(2));
        relu((y - weights(x, &[5])) * weights(x, &[1, 1, 1, 5]) + 0.5 + x)
    });
    assert_eq!(names, ["ConvLayer"]);
}

#[test]
fn a_scale_after_a_residual_stays_outside() {
    assert_eq!(remaining(&[2, 5], |x| (product(x, weights(x, &[5, 5])) + x) * 3.0), ["DenseLayer", "Pointwise"]);
}

#[test]
fn a_residual_may_turn_out_to_broadcast() {
    remaining(&[4, 5], |x| relu(product(x.slice(0, 0, 1), weights(x, &[5, 5])) + x));
    remaining(&[4, 5], |x| relu(product(x, weights(x, &[5, 5])) + x.slice(0, 0, 1)));
}

#[test]
fn a_value_with_two_uses_is_computed_once() {
    let names = remaining(&[3, 4], |x| {
        let y = product(x, weights(x, &[4, 4]));
        relu(y + 1.0) - y
    });
    assert_eq!(names, ["DenseLayer", "Pointwise"]);
}

#[test]
fn zeros_join_a_max_pool_only_after_a_relu() {
    assert_eq!(remaining(&[1, 5, 5, 3], |x| max_pool(relu(x).pad(BORDER))), ["Unary", "Pool"]);
    assert_eq!(remaining(&[1, 5, 5, 3], |x| max_pool(x.pad(BORDER))), ["Pad", "Pool"]);
}

#[test]
fn mobile_blocks_run_as_one() {
    fn wide(x: Value) -> Value {
        relu(same(relu(same(x, [1, 1, 4, 12], 1)), [3, 3, 1, 12], 12))
    }
    assert_eq!(remaining(&[2, 6, 7, 4], |x| same(wide(x), [1, 1, 12, 4], 1) + x), ["DepthwiseBlock"]);
    let excited = remaining(&[2, 6, 7, 4], |x| {
        let y = wide(x);
        same(y * y.reduce(Reducer::Mean, &[1, 2], true).sigmoid(), [1, 1, 12, 4], 1)
    });
    assert_eq!(excited, ["DepthwiseBlock", "Unsqueeze", "Unary", "GatedConvLayer"]);
}

#[test]
fn the_input_product_leaves_a_recurrent_loop() {
    let names = remaining(&[4, 2, 3], |x| {
        let builder = x.builder();
        let steps = x.apply(List::Unstack { axis: 0 });
        let get = List::Get { item: steps.fact().item(), wraps: false };
        let last = builder.repeat(
            &[builder.int(0), weights(x, &[2, 5])],
            |state| Ok(state[0].less(x.size(0))),
            |state| {
                let input = builder.apply(get.clone(), &[steps, state[0], builder.int(-1)]);
                Ok(vec![state[0] + 1, (product(input, weights(x, &[3, 5])) + state[1]).apply(Unary::Sin)])
            },
        );
        last.unwrap()[1]
    });
    assert_eq!(names, ["DenseLayer", "List", "Block"]);
}

#[test]
fn pixels_that_strided_convolutions_skip_are_not_computed() {
    fn skipping(x: Value, outputs: usize) -> Value {
        let window = Window { strides: vec![2, 3], ..Window::dense(2, Padding::SameUpper) };
        x.builder().apply(Conv { window, groups: 1 }, &[x, weights(x, &[1, 1, 4, outputs])])
    }
    for size in [6, 7, 8] {
        let names = remaining(&[2, size, size, 4], |x| {
            let y = relu(same(relu(same(x, [3, 2, 4, 5], 1)), [1, 1, 5, 4], 1) + x);
            x.builder().concat(&[skipping(y, 2), skipping(y, 3)], 3)
        });
        assert_eq!(names, ["ConvLayer", "Pool", "ConvLayer", "ConvLayer", "ConvLayer", "Concat"]);
    }
    assert_eq!(remaining(&[1, 5, 5, 4], |x| skipping(x, 2)), ["ConvLayer"]);
}

#[test]
fn a_convolution_between_moves_to_the_batch_and_back_is_dilated() {
    let names = |shape: &[usize], block: &[usize], amounts: [&[i64]; 2], inner: fn(Value) -> Value| {
        remaining(shape, |x| {
            let [padded, cropped] = amounts.map(|amounts| x.builder().ints(amounts).reshape([-1, 2]));
            let blocks = x.builder().apply(SpaceToBatch(block.to_vec()), &[x, padded]);
            x.builder().apply(BatchToSpace(block.to_vec()), &[inner(blocks), cropped])
        })
    };
    let valid: fn(Value) -> Value = |x| conv(x, [3, 2, 2, 4], 1, Padding::none(2));
    assert_eq!(names(&[2, 7, 6, 2], &[2, 3], [&[2, 3, 1, 2], &[0, 1, 0, 0]], valid), ["ConvLayer"]);
    assert_eq!(names(&[2, 7, 6, 2], &[2, 3], [&[0, 1, 0, 0], &[1, 1, 0, 2]], valid), ["Pad", "ConvLayer"]);
    let along_one: fn(Value) -> Value = |x| conv(x.unsqueeze(&[1]), [1, 3, 2, 4], 1, Padding::none(2)).squeeze(&[1]);
    let moves = |names: Vec<String>| names.iter().any(|name| name == "SpaceToBatch");
    assert!(!moves(names(&[2, 9, 2], &[3], [&[3, 3], &[0, 0]], along_one)));
    assert!(moves(names(&[2, 8, 6, 2], &[2, 3], [&[0; 4], &[0; 4]], |x| same(x, [3, 3, 2, 2], 1))));
}

#[test]
fn huge_weights_are_packed_in_parts() {
    for transpose_b in [false, true] {
        let names = remaining(&[2, 301], |x| {
            let weights = weights(x, &[301, 301]) * 0.1;
            x.builder().apply(MatMul { transpose_a: false, transpose_b }, &[x, weights])
        });
        assert_eq!(names.iter().filter(|name| *name == "DenseLayer").count(), 2);
    }
}

#[test]
fn scales_that_would_overflow_the_weights_stay_outside() {
    let names = remaining(&[2, 5], |x| product(x * 1e-30, weights(x, &[5, 5]) * 1e20) * 1e5 * 1e20 * 1e-15);
    assert_eq!(names, ["Pointwise", "DenseLayer", "Pointwise"]);
}

#[test]
fn after_weights_of_few_bits_only_a_first_bias_joins_the_layer() {
    fn count(x: Value) -> Value {
        product(x, x.builder().constant(tensor([5, 2], [1f32; 10])))
    }
    assert_eq!(remaining(&[2, 5], |x| relu(count(x) - 0.1)), ["DenseLayer"]);
    assert_eq!(remaining(&[2, 5], |x| count(x) / 41.0), ["DenseLayer", "Pointwise"]);
    assert_eq!(remaining(&[2, 5], |x| count(x) + 1.0 + 0.1), ["DenseLayer", "Pointwise"]);
}

#[test]
fn a_large_bias_merges_with_nothing() {
    assert_eq!(remaining(&[2, 5], |x| (product(x, weights(x, &[5, 5])) - 1e6) / 0.7), ["DenseLayer", "Pointwise"]);
    assert_eq!(remaining(&[2, 5], |x| (product(x, weights(x, &[5, 5])) - 10.0) / 0.7), ["DenseLayer"]);
}
