//! Graphs of 16-bit floats, and weights in blocks.

use defrost_kernels::{Activation, Team};

use super::{product, remaining, weights};
use crate::builder::{Builder, Value};
use crate::graph::{Action, Fact, Graph, Origin};
use crate::ops::{DequantizeBlockwise, Unary};
use crate::tensor::{DType, Tensor};
use crate::testing::{optimize, random, run};

/// The operators that remain of a graph with one input of 16 bits, whose result must stay within a few roundings.
fn remaining_of(dtype: DType, shape: &[usize], build: impl Fn(Value) -> Value) -> Vec<&'static str> {
    let graph = || {
        let builder = Builder::new();
        builder.finish(&[build(builder.input(Fact::new(dtype, shape.iter().copied())))]).unwrap()
    };
    let input = [random(shape, 1).cast(dtype).unwrap()];
    let optimized = optimize(graph(), &Team::new(1)).unwrap();
    let [fast, plain] = [&optimized, &graph()].map(|graph| run(graph, &input, 2).unwrap().remove(0));
    assert_eq!(fast.dtype(), plain.dtype());
    let [fast, plain] = [fast, plain].map(|result| result.cast(DType::F32).unwrap());
    let largest = plain.values::<f32>().iter().fold(0.0f32, |largest, value| largest.max(value.abs()));
    let bound = largest * if dtype == DType::F16 { 0.004 } else { 0.03 };
    assert!(fast.values::<f32>().iter().zip(plain.values::<f32>()).all(|(a, b)| (a - b).abs() <= bound));
    names(&optimized)
}

fn names(graph: &Graph) -> Vec<&'static str> {
    let ops = graph.body.nodes.iter().filter(|node| !matches!(node.action, Action::Const(_)));
    ops.map(|node| node.any_op().unwrap().name()).collect()
}

fn narrow<'b>(x: Value<'b>, shape: &[usize]) -> Value<'b> {
    x.builder().constant(random(shape, 5).cast(x.dtype()).unwrap())
}

#[test]
fn a_graph_of_16_bit_floats_is_fused_like_one_of_float32() {
    for dtype in [DType::F16, DType::BF16] {
        let ops = remaining_of(dtype, &[3, 64], |x| {
            let hidden = product(x, narrow(x, &[64, 96])) + narrow(x, &[96]);
            let gelu = hidden * ((hidden / std::f64::consts::SQRT_2).activate(Activation::Erf) + 1.0) * 0.5;
            product(gelu, narrow(x, &[64, 96]).transpose(&[1, 0])) + x
        });
        assert_eq!(ops, ["Cast", "DenseLayer", "DenseLayer", "Cast"]);
    }
}

#[test]
fn data_that_is_only_moved_stays_narrow() {
    let ops = remaining_of(DType::F16, &[3, 8], |x| x.builder().concat(&[x, x.transpose(&[1, 0]).reshape([3, 8])], 0));
    assert!(!ops.contains(&"Cast"), "{ops:?}");
}

#[test]
fn steps_and_comparisons_see_rounded_values() {
    // In `float32`, the sum lies just below 1.
    fn nearly_one(x: Value) -> Value {
        x * 0.0 + 1.0 - 0.0001
    }
    remaining_of(DType::F16, &[4], |x| nearly_one(x).apply(Unary::Floor));
    remaining_of(DType::F16, &[4], |x| nearly_one(x).equal(1.0).cast(DType::F16));
    remaining_of(DType::F16, &[4], |x| nearly_one(x).cast(DType::I32).cast(DType::F16));
}

#[test]
fn a_models_cast_there_and_back_still_rounds() {
    let ops = remaining(&[4, 8], |x| {
        x.builder().set_origin(Origin::new("round", "Cast"));
        let rounded = x.cast(DType::BF16);
        x.builder().set_origin(Origin::new("widen", "Cast"));
        rounded.cast(DType::F32)
    });
    assert_eq!(ops, ["Cast", "Cast"]);
}

/// A `[rows, 64]` matrix in blocks of 16 along the given axis.
fn blocks(x: Value, rows: usize, axis: usize, dtype: DType) -> Value {
    let builder = x.builder();
    let mut shape = [rows, 64];
    let codes =
        builder.constant(Tensor::vector(&(0..rows as i32 * 64).map(|index| index * 7 % 15 - 7).collect::<Vec<_>>()));
    let codes = codes.cast(dtype).reshape(shape.map(|size| size as i64));
    let decode = DequantizeBlockwise { axis, len: shape[axis], block: 16, is_packed: false, may_round_inputs: false };
    shape[axis] = shape[axis].div_ceil(16);
    let zero_points = (weights(x, &shape) * 3.0).apply(Unary::Round);
    builder.apply(decode, &[codes, weights(x, &shape) * 0.01, zero_points])
}

#[test]
fn a_product_with_blocks_is_one_layer_along_either_axis() {
    for dtype in [DType::I4, DType::I8, DType::U8] {
        for axis in [0, 1] {
            assert_eq!(remaining(&[5, 72], |x| product(x, blocks(x, 72, axis, dtype))), ["DenseLayer"]);
            assert_eq!(
                remaining(&[5, 64], |x| product(x, blocks(x, 72, axis, dtype).transpose(&[1, 0]))),
                ["DenseLayer"]
            );
        }
    }
}

#[test]
fn only_the_rows_of_a_table_that_are_looked_up_are_widened() {
    fn picks(x: Value) -> Value {
        x.greater_equal(0.0).cast(DType::I64) * 7i64 - 2i64
    }
    let ops = remaining(&[2, 3], |x| blocks(x, 72, 1, DType::I4).gather(picks(x), 0));
    assert!(ops.iter().any(|op| op == "DequantizeBlockwise"), "{ops:?}");
    let ops = remaining(&[2, 3], |x| weights(x, &[72, 64]).cast(DType::F16).cast(DType::F32).gather(picks(x), 0));
    assert_eq!(ops[ops.len() - 2..], ["Gather", "Cast"]);
}
