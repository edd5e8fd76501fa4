//! Each rewrite must happen where it should, must not where it would be wrong, and must keep the plain result.

use defrost_kernels::{Activation, Team};

use super::optimize;
use crate::builder::{Builder, Value};
use crate::graph::{Action, Dim, Fact, Graph, Symbol};
use crate::ops::{
    BatchToSpace, Binary, Conv, Coordinates, Interpolation, List, MatMul, Normalize, Padding, Parts, Pool, Pooling,
    Reducer, Resize, Softmax, SpaceToBatch, Target, Unary, Window,
};
use crate::tensor::{DType, Tensor};
use crate::testing::{assert_close, random, run};

/// Checks the optimised graph against the plain one, with known and with open sizes, on ordinary values and on NaN and
/// infinity. Gives the names of the operators that remain when sizes are known.
pub(super) fn remaining(shape: &[usize], build: impl Fn(Value) -> Value) -> Vec<String> {
    let mut special = random(shape, 2);
    special.values_mut()[..2].copy_from_slice(&[f32::INFINITY, 0.0]);
    *special.values_mut().last_mut().unwrap() = f32::NAN;
    let open = |(id, &size)| if id == 0 { Dim::symbol(Symbol::Input { id, name: None }) } else { Dim::from(size) };
    let mut names = Vec::new();
    for fact in
        [Fact::new(DType::F32, shape.iter().enumerate().map(open)), Fact::new(DType::F32, shape.iter().copied())]
    {
        let graph = || {
            let builder = Builder::new();
            builder.finish(&[build(builder.input(fact.clone()))]).unwrap()
        };
        let (plain, optimized) = (graph(), optimize(graph(), &Team::new(1)).unwrap());
        for input in [random(shape, 1), special.clone()] {
            let result = |graph: &Graph, threads| run(graph, std::slice::from_ref(&input), threads).unwrap().remove(0);
            assert_close(&result(&optimized, 3), &result(&plain, 1));
        }
        let name = |action: &Action| match action {
            Action::Const(_) => None,
            Action::Op(op) => format!("{op:?}").split(['(', ' ']).next().map(str::to_owned),
            Action::If(_) | Action::Loop(_) => Some("Block".to_owned()),
        };
        names = optimized.body.nodes.iter().filter_map(|node| name(&node.action)).collect();
    }
    names
}

pub(super) fn weights<'b>(x: Value<'b>, shape: &[usize]) -> Value<'b> {
    x.builder().constant(random(shape, shape.iter().sum::<usize>() as u64))
}

fn conv<'b>(x: Value<'b>, filter: [usize; 4], groups: usize, padding: Padding) -> Value<'b> {
    x.builder().apply(Conv { window: Window::dense(2, padding), groups }, &[x, weights(x, &filter)])
}

fn same<'b>(x: Value<'b>, filter: [usize; 4], groups: usize) -> Value<'b> {
    conv(x, filter, groups, Padding::SameUpper)
}

fn product<'b>(a: Value<'b>, b: Value<'b>) -> Value<'b> {
    a.builder().apply(MatMul::default(), &[a, b])
}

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
    assert_eq!(remaining(&[1, 5, 5, 3], |x| max_pool(relu(x).pad(BORDER))), ["Activate", "Pool"]);
    assert_eq!(remaining(&[1, 5, 5, 3], |x| max_pool(x.pad(BORDER))), ["Constant", "Pool"]);
}

#[test]
fn transposes_between_convolutions_cancel() {
    fn channels_first<'b>(x: Value<'b>, filter: [usize; 4]) -> Value<'b> {
        same(x.transpose(&[0, 2, 3, 1]), filter, 1).transpose(&[0, 3, 1, 2])
    }
    let names = remaining(&[2, 3, 5, 4], |x| {
        let y = channels_first(x, [3, 3, 3, 6]) * weights(x, &[6, 1, 1]);
        let halves = y.pad([0, 0, 1, 0, 0, 0, 0, 2]).split(1, Parts::Equal(2)).unwrap();
        let y = x.builder().concat(&[halves[1].slice(1, 0, 2), halves[0].apply(Softmax { axis: 1, log: false })], -3);
        channels_first(y, [1, 1, 5, 2]).reduce(Reducer::Max, &[2, 3], false)
    });
    assert_eq!(names.iter().filter(|name| *name == "Transpose").count(), 1);
}

#[test]
fn activations_are_recognised_however_they_are_spelt() {
    let spellings: [fn(Value) -> Value; 8] = [
        |x| x * x.sigmoid(),
        |x| x.max(0.0).min(6.0),
        |x| (x * 0.1).max(x),
        |x| x * (x + 3.0).clamp(0.0, 6.0) / 6.0,
        |x| x * ((x + 3.0).clamp(0.0, 6.0) * (1.0 / 6.0)),
        |x| x * ((x / 2f64.sqrt()).activate(Activation::Erf) + 1.0) * 0.5,
        |x| x * 0.5 * (-x * 0.5f64.sqrt()).apply(Unary::Erfc),
        |x| x * 0.5 * (((x + x.pow(3.0) * 0.044715) * 0.797_884_56).tanh() + 1.0),
    ];
    for spelling in spellings {
        assert_eq!(remaining(&[3, 9], spelling), ["Activate"]);
    }
}

#[test]
fn clamps_merge_even_across_transposes() {
    for [low, high] in [[0.1, 0.5], [-2.0, 0.2], [0.7, 0.9], [-0.9, -0.8]] {
        let names = remaining(&[2, 3, 4, 5], |x| x.channels_first(2).clamp(0.0, 0.3).clamp(low, high).channels_last(2));
        assert_eq!(names, ["Activate"]);
    }
}

#[test]
fn near_misses_are_not_activations() {
    let spellings: [fn(Value) -> Value; 3] =
        [|x| (x * 2.0).max(x), |x| x * (x * 1.7).sigmoid(), |x| x * (x.activate(Activation::Erf) + 1.0) * 0.5];
    for spelling in spellings {
        assert_eq!(remaining(&[3, 9], spelling), ["Pointwise"]);
    }
}

#[test]
fn layer_norms_are_recognised_however_they_are_spelt() {
    fn moments(x: Value) -> (Value, Value) {
        let mean = x.reduce(Reducer::Mean, &[-1], true);
        (mean, (x - mean).pow(2.0).reduce(Reducer::Mean, &[1], true) + 1e-3)
    }
    let spellings: [fn(Value) -> Value; 2] = [
        |x| (x - moments(x).0) / moments(x).1.sqrt() * weights(x, &[9]) + weights(x, &[1, 9]),
        |x| {
            let factor = moments(x).1.apply(Unary::Rsqrt) * weights(x, &[9]);
            x * factor + (weights(x, &[1, 9]) - moments(x).0 * factor)
        },
    ];
    for spelling in spellings {
        assert_eq!(remaining(&[3, 9], spelling), ["LayerNorm"]);
    }
}

#[test]
fn attention_needs_no_transposes_and_no_shape_arithmetic() {
    for mask in [&[1, 1, 1, 5][..], &[5, 5], &[3, 5, 1]] {
        let names = remaining(&[2, 5, 6], |x| {
            let builder = x.builder();
            let heads = x.reshape(builder.vector(&[x.size(0), x.size(1), builder.ints(&[3, 2])]));
            let scores =
                product(heads.transpose(&[0, 2, 1, 3]), heads.transpose(&[0, 2, 3, 1])) / 1.5 + weights(x, mask);
            let mixed = product(scores.apply(Softmax { axis: -1, log: false }), heads.transpose(&[0, 2, 1, 3]));
            mixed.transpose(&[0, 2, 1, 3]).reshape(x.shape())
        });
        assert_eq!(names, ["Reshape", "Attention", "Reshape"]);
    }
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
    assert_eq!(excited, ["DepthwiseBlock", "Unsqueeze", "Activate", "GatedConvLayer"]);
}

#[test]
fn the_input_product_leaves_a_recurrent_loop() {
    let names = remaining(&[4, 2, 3], |x| {
        let (builder, steps) = (x.builder(), x.apply(List::Unstack { axis: 0 }));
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
    assert_eq!(names, ["DenseLayer", "Unstack", "Block"]);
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
fn random_formulas_keep_their_results() {
    const OPERATIONS: [Binary; 5] = [Binary::Add, Binary::Sub, Binary::Mul, Binary::Max, Binary::Min];
    for seed in 0..40 {
        let shape = [3, 1 + seed as usize * 7, 1 + seed as usize % 9];
        remaining(&shape, |x| {
            let mut rng = fastrand::Rng::with_seed(seed);
            let mut values = vec![x, weights(x, &[shape[2]]), weights(x, &[shape[1], 1]), x.alike(Tensor::scalar(0.3))];
            for _ in 0..12 {
                let (a, b) = (values[values.len() - 1 - rng.usize(..2)], values[rng.usize(..values.len())]);
                values.push(match rng.usize(..8) {
                    5 => (-a).tanh(),
                    6 => (a.abs() + 1.0).sqrt(),
                    7 => a.less(0.0).select(a * b, a),
                    index => a.binary(OPERATIONS[index], b),
                });
            }
            values[values.len() - 1] + x
        });
    }
}

#[test]
fn transposes_of_three_axes_settle() {
    let names = remaining(&[4, 4, 4], |x| x.transpose(&[0, 2, 1]) + x.tanh());
    assert_eq!(names, ["Transpose", "Pointwise"]);
    let names = remaining(&[4, 4, 4], |x| x.builder().concat(&[x.transpose(&[0, 2, 1]), x.tanh()], 1));
    assert_eq!(names, ["Transpose", "Activate", "Concat"]);
}

#[test]
fn a_shuffle_of_channels_stays_channels_last() {
    let names = remaining(&[2, 3, 4, 6], |x| {
        let grouped = x.transpose(&[0, 3, 1, 2]).reshape([-1, 2, 3, 3, 4]);
        grouped.transpose(&[0, 2, 1, 3, 4]).reshape([-1, 6, 3, 4]).transpose(&[0, 2, 3, 1])
    });
    assert_eq!(names, ["Gather"]);
}

#[test]
fn parts_are_reduced_before_they_are_joined() {
    let names = remaining(&[2, 3, 4], |x| x.builder().concat(&[x, x.tanh()], 2).reduce(Reducer::Sum, &[1], false));
    assert_eq!(names, ["Activate", "Reduce", "Reduce", "Concat"]);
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
    assert_eq!(names(&[2, 7, 6, 2], &[2, 3], [&[0, 1, 0, 0], &[1, 1, 0, 2]], valid), ["Constant", "ConvLayer"]);
    let along_one: fn(Value) -> Value = |x| conv(x.unsqueeze(&[1]), [1, 3, 2, 4], 1, Padding::none(2)).squeeze(&[1]);
    let moves = |names: Vec<String>| names.iter().any(|name| name == "SpaceToBatch");
    assert!(!moves(names(&[2, 9, 2], &[3], [&[3, 3], &[0, 0]], along_one)));
    assert!(moves(names(&[2, 8, 6, 2], &[2, 3], [&[0; 4], &[0; 4]], |x| same(x, [3, 3, 2, 2], 1))));
}

#[test]
fn transposes_cancel_across_a_resize() {
    let names = remaining(&[2, 3, 4, 5], |x| {
        let resize = Resize {
            axes: vec![3, 2],
            target: Target::Sizes,
            coordinates: Coordinates::HalfPixel,
            interpolation: Interpolation::Linear,
            antialias: false,
            excludes_outside: false,
        };
        x.builder().apply(resize, &[x.channels_first(2), x.builder().ints(&[7, 2])]).channels_last(2)
    });
    assert_eq!(names, ["Resize"]);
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
fn an_instance_norm_is_done_where_it_lies() {
    let normalize = Normalize { axes: vec![1, 2], epsilon: 1e-3, subtract_mean: true };
    let names = remaining(&[3, 4, 5, 6], |x| (x.apply(normalize.clone()) * weights(x, &[6])).apply(Unary::Floor));
    assert!(names.iter().all(|name| name == "Reduce" || name == "Pointwise"), "{names:?}");
}
