//! Each graph is tried with an open and with a fixed batch size. What is proven is also held against runs.

use super::{Effects, Proof, prove};
use crate::builder::{Builder, Recurrence, Value};
use crate::exec::Initialise;
use crate::graph::{Dim, Fact, Graph, Symbol};
use crate::ops::{QuantizeDynamically, Reducer, Running, Scan, Stream, Tile, Variable, VariableId};
use crate::tensor::{DType, Tensor};
use crate::testing::{assert_close, onnx, random, run};
use crate::weights::Id;

/// A function of `[batch, 4, 4]`. With the fixed size, each axis could be taken for the batch's.
type Function = for<'b> fn(&'b Builder, Value<'b>) -> Value<'b>;
const COUNT: usize = 4;

fn counts() -> [Dim; 2] {
    [Dim::symbol(Symbol::Input { id: 0, name: None }), COUNT.into()]
}

fn analyse(function: Function, count: &Dim) -> (Graph, Proof) {
    let builder = Builder::new();
    let x = builder.input(Fact::new(DType::F32, [count.clone(), 4.into(), 4.into()]));
    let graph = builder.finish(&[function(&builder, x)]).unwrap();
    let proof = prove(&graph, &graph.inputs, count, &["y".to_owned()]);
    (graph, proof)
}

fn item(batch: &Tensor, index: usize) -> Tensor {
    let shape = [&[1], &batch.shape()[1..]].concat();
    batch.window(index * shape.iter().product::<usize>(), &shape).unwrap()
}

fn weights<'b, const N: usize>(builder: &'b Builder, shape: [usize; N]) -> Value<'b> {
    builder.constant(random(shape, 7))
}

fn attention<'b>(builder: &'b Builder, x: Value<'b>) -> Value<'b> {
    let heads = x.reshape(builder.vector(&[x.size(0), builder.ints(&[4, 2, 2])])).transpose(&[0, 2, 1, 3]);
    let merged = heads.reshape(builder.vector(&[x.size(0) * 2, builder.ints(&[4, 2])]));
    let scores = merged.matmul_transposed(merged, false, true) + weights(builder, [1, 4, 4]);
    scores.softmax(-1).matmul(merged).reshape([-1, 2, 4, 2]).transpose(&[0, 2, 1, 3]).reshape(x.shape())
}

/// Gives the states of all steps, with the axis of time first.
fn recurrence<'b>(builder: &'b Builder, x: Value<'b>, mix: fn(Value<'b>) -> Value<'b>) -> Value<'b> {
    let first = builder.zeros(DType::F32, builder.vector(&[x.size(0), builder.int(4)]));
    let sequences = [x.transpose(&[1, 0, 2])];
    let pass =
        Recurrence { sequences: &sequences, first: &[first], outputs_like: &[first], lengths: None, reverse: true };
    let (_, outputs) = builder
        .recur(pass, |state, step| {
            let next = (mix(state[0]).matmul(weights(builder, [4, 4])) + step[0]).tanh();
            Ok(vec![next, next])
        })
        .unwrap();
    outputs[0]
}

#[test]
fn ordinary_models_are_proven_and_give_each_item_its_own_result() {
    let functions: &[(&str, Function)] = &[
        ("dense", |b, x| (x.reshape([-1, 16]).matmul(weights(b, [16, 3])) + weights(b, [3])).softmax(1)),
        ("norm", |_, x| x.normalize(&[-1], 1e-3).reduce(Reducer::Mean, &[1], false)),
        ("attention", attention),
        ("causal attention", |b, x| {
            let attention = onnx("Attention", 23).attr("q_num_heads", 2).attr("kv_num_heads", 2).attr("is_causal", 1);
            attention.import(b, &[x, x, x, weights(b, [4, 4])]).unwrap()[0]
        }),
        ("a longer cache", |b, x| x.unsqueeze(&[1]).extend_cache(x.unsqueeze(&[1]), b.int(3), b.int(7))),
        ("time first", |_, x| x.transpose(&[1, 0, 2]).reshape([-1, 4]).softmax(1).reshape([4, -1, 4]).move_axis(1, 0)),
        ("batch last", |b, x| weights(b, [3, 16]).matmul(x.reshape([-1, 16]).transpose(&[1, 0])).transpose(&[1, 0])),
        ("embedding", |b, x| weights(b, [2, 5]).gather(x.greater(0.0).cast(DType::I64), 0)),
        ("class token", |b, x| {
            let token = weights(b, [1, 1, 4]).broadcast(b.vector(&[x.size(0), b.ints(&[1, 1])]));
            b.concat(&[token, x], 1)
        }),
        ("tiled", |b, x| x + b.apply(Tile, &[weights(b, [1, 4, 4]), b.vector(&[x.size(0), b.ints(&[1, 1])])])),
        ("whole slice", |_, x| x.slice(0, 0, x.size(0)).reverse(&[1]).pad([0, 1, 0, 0, 0, 2])),
        ("length as a value", |_, x| x / x.size(1).cast(DType::F32)),
        ("recurrence", |b, x| recurrence(b, x, |state| state).transpose(&[1, 0, 2])),
        ("check of each item", |b, x| {
            b.require(x.less(5.0).all(), "too large");
            x
        }),
    ];
    let batch = random([COUNT, 4, 4], 1);
    for &(name, function) in functions {
        for count in counts() {
            let (graph, proof) = analyse(function, &count);
            assert_eq!((proof.obstacle, proof.has_batch_axis), (None, vec![true]), "{name}, {count:?}");
            let together = run(&graph, std::slice::from_ref(&batch), 1).unwrap();
            for index in 0..COUNT {
                let copies = count.size().unwrap_or(1);
                let bytes = item(&batch, index).bytes().repeat(copies);
                let alone = run(&graph, &[Tensor::from_bytes(DType::F32, &[copies, 4, 4], bytes.into()).unwrap()], 1);
                assert_close(&item(&together[0], index), &item(&alone.unwrap()[0], 0));
            }
        }
    }
}

#[test]
fn nothing_that_crosses_the_batch_is_proven() {
    let functions: &[(&str, Function)] = &[
        ("mean", |_, x| x - x.reduce(Reducer::Mean, &[0], true)),
        ("maximum of all", |_, x| x / x.reduce_all(Reducer::Max)),
        ("softmax", |_, x| x.softmax(0)),
        ("norm", |_, x| x.normalize(&[0, 1], 1e-3)),
        ("running sum", |_, x| x.apply(Scan { kind: Running::Sum, axis: -3, exclusive: false, reverse: false })),
        ("reverse", |_, x| x.reverse(&[0])),
        ("first item", |_, x| x + x.gather(0, 0)),
        ("first slice", |_, x| x + x.slice(0, 0, 1)),
        ("shift", |_, x| x.pad([1, 0, 0, -1, 0, 0])),
        ("rotation", |b, x| b.concat(&[x.slice(0, 1, i64::MAX), x.slice(0, 0, 1)], 0)),
        ("lookup in the batch", |_, x| x.gather(x.greater(0.0).cast(DType::I64).gather(0, 1).gather(0, 1), 0)),
        ("similarities", |_, x| x.reshape([-1, 16]).matmul_transposed(x.reshape([-1, 16]), false, true)),
        ("transposed", |_, x| x.transpose(&[1, 0, 2])),
        ("reshape for a transpose", |_, x| x.transpose(&[1, 0, 2]).reshape(x.shape())),
        ("softmax over merged axes", |_, x| x.reshape([-1, 4]).softmax(0).reshape(x.shape())),
        ("two orders", |_, x| (x.reshape([-1, 4]) + x.transpose(&[1, 0, 2]).reshape([-1, 4])).reshape(x.shape())),
        ("several rows an item", |_, x| x.reshape([-1, 4])),
        ("place in the batch", |b, x| x + b.iota(x.size(0)).cast(DType::F32).unsqueeze(&[1, 2])),
        ("weights for each place", |b, x| x * weights(b, [COUNT, 1, 1])),
        ("dynamic quantisation", |b, x| b.emit(QuantizeDynamically, &[x]).unwrap()[0]),
        ("recurrence", |b, x| recurrence(b, x, |state| state.softmax(0)).transpose(&[1, 0, 2])),
        ("recurrence with time first", |b, x| recurrence(b, x, |state| state)),
        ("branch", |b, x| b.branch(x.less(0.9).all(), |holds| Ok(vec![if holds { x } else { -x }])).unwrap()[0]),
        ("rounds", |b, x| b.repeat(&[x], |y| Ok(y[0].less(9.0).all()), |y| Ok(vec![y[0] + 1.0])).unwrap()[0]),
        ("check of any item", |b, x| {
            b.require(x.less(0.0).reduce_all(Reducer::Max), "none is negative");
            x
        }),
    ];
    for &(name, function) in functions {
        for count in counts() {
            assert!(analyse(function, &count).1.obstacle.is_some(), "{name}, {count:?}");
        }
    }
}

#[test]
fn the_batch_size_is_no_value_unless_it_is_fixed() {
    let functions: &[Function] = &[
        |_, x| x / x.size(0).cast(DType::F32),
        |_, x| x / x.count().cast(DType::F32),
        |_, x| x.slice(1, 0, x.size(0)),
        |b, x| b.branch(x.size(0).equal(1), |holds| Ok(vec![if holds { x } else { -x }])).unwrap()[0],
    ];
    for (index, &function) in functions.iter().enumerate() {
        let [open, fixed] = counts().map(|count| analyse(function, &count).1.obstacle);
        assert!(open.is_some() && fixed.is_none(), "{index}: {open:?}, {fixed:?}");
    }
}

#[test]
fn a_first_axis_is_the_batch_s_only_if_it_always_is() {
    let cases: &[(Function, bool)] = &[
        (|_, x| x - x.reduce(Reducer::Mean, &[0], false), true),
        (|_, x| x.softmax(0), true),
        (|_, x| x.reduce(Reducer::Sum, &[0], false), false),
        (|_, x| x.transpose(&[1, 0, 2]), false),
        (|b, x| onnx("Compress", 11).import(b, &[x, x.greater(0.0).flatten()]).unwrap()[0], false),
    ];
    for (index, &(function, expected)) in cases.iter().enumerate() {
        for count in counts() {
            assert_eq!(analyse(function, &count).1.has_batch_axis, [expected], "{index}, {count:?}");
        }
    }
}

#[test]
fn draws_and_writes_are_obstacles_but_initialisers_are_not() {
    fn write<'b>(builder: &'b Builder, name: &str) -> Vec<Value<'b>> {
        let variable =
            Variable::Write { id: VariableId { model: 0, name: name.into() }, fact: Fact::scalar(DType::I64) };
        builder.emit(variable, &[builder.int(1)]).unwrap()
    }
    let draws: Function = |b, x| {
        b.int(1).apply(Stream { node: "noise".into(), seeds: [0, 0] });
        x
    };
    let writes: Function = |b, x| {
        write(b, "count");
        x
    };
    let initialises: Function = |b, x| {
        let apart = Builder::new();
        write(&apart, "count");
        b.emit(Initialise::new(Id::of(0), &apart.finish(&[]).unwrap(), Default::default()), &[]).unwrap();
        x
    };
    for (function, is_random, changes_state) in
        [(draws, true, false), (writes, false, true), (initialises, false, false)]
    {
        let (graph, proof) = analyse(function, &counts()[0]);
        let effects = Effects::of(&graph);
        assert_eq!((effects.is_random, effects.changes_state), (is_random, changes_state));
        assert_eq!(proof.obstacle.is_some(), is_random || changes_state);
    }
}
