//! Arithmetic that becomes an activation, a normalisation, attention or one formula.

use defrost_kernels::Activation;

use super::{product, remaining, weights};
use crate::builder::Value;
use crate::ops::{Binary, Normalize, Reducer, Softmax, Unary};
use crate::tensor::Tensor;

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
        assert_eq!(remaining(&[3, 9], spelling), ["Unary"]);
    }
}

#[test]
fn clamps_merge_even_across_transposes() {
    for [low, high] in [[0.1, 0.5], [-2.0, 0.2], [0.7, 0.9], [-0.9, -0.8]] {
        let names = remaining(&[2, 3, 4, 5], |x| x.channels_first(2).clamp(0.0, 0.3).clamp(low, high).channels_last(2));
        assert_eq!(names, ["Unary"]);
    }
}

#[test]
fn a_bound_of_zero_keeps_its_sign() {
    assert_eq!(remaining(&[3, 9], |x| x / x.max(-0.0)), ["Pointwise"]);
}

#[test]
fn near_misses_are_not_activations() {
    let spellings: [fn(Value) -> Value; 3] =
        [|x| (x * 2.0).max(x), |x| x * (x * 1.7).sigmoid(), |x| x * (x.activate(Activation::Erf) + 1.0) * 0.5];
    for spelling in spellings {
        assert_eq!(remaining(&[3, 9], spelling), ["Pointwise"]);
    }
    // Of two bounds that cross, the later one wins.
    remaining(&[3, 9], |x| x.min(-0.5).max(0.5));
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
    // With an infinite scale, the second spelling is NaN where a layer norm is not.
    remaining(&[3, 9], |x| {
        let factor = moments(x).1.apply(Unary::Rsqrt) * f64::INFINITY;
        x * factor + (weights(x, &[9]) - moments(x).0 * factor)
    });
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
fn a_decoder_s_attention_is_one_step_after_its_rotation() {
    for interleaved in [false, true] {
        let names = remaining(&[2, 5, 16], |x| {
            let angles = [weights(x, &[1, 5, 2]), weights(x, &[2, 5, 2]).slice(0, 0, 1)];
            let queries = x.split_heads(4).unwrap().rotate_pairs(angles, interleaved).unwrap();
            let keys = x.reshape([-1, 2, 10, 4]).repeat_heads_like(queries);
            let weights =
                (product(queries * 0.5, keys.transpose(&[0, 1, 3, 2]) * 0.5) + weights(x, &[5, 10])).softmax(-1);
            product(weights.apply(Unary::IsNan).select(weights.alike(0.0), weights), keys).merge_heads()
        });
        assert_eq!(names.iter().filter(|name| *name != "Reshape").collect::<Vec<_>>(), ["Rotary", "Attention"]);
    }
}

#[test]
fn a_root_mean_square_norm_is_one_step() {
    let names = remaining(&[3, 9], |x| {
        weights(x, &[9]) * (x * (x.alike(1.0) / (x.pow(2.0).reduce(Reducer::Mean, &[-1], true) + 1e-5).sqrt()))
    });
    assert_eq!(names, ["LayerNorm"]);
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
                let a = values[values.len() - 1 - rng.usize(..2)];
                let b = values[rng.usize(..values.len())];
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
fn an_instance_norm_is_done_where_it_lies() {
    let normalize = Normalize { axes: vec![1, 2], epsilon: 1e-3, subtract_mean: true };
    let names = remaining(&[3, 4, 5, 6], |x| (x.apply(normalize.clone()) * weights(x, &[6])).apply(Unary::Floor));
    assert!(names.iter().all(|name| name == "Reduce" || name == "Pointwise"), "{names:?}");
}
