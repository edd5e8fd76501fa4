//! Each rewrite must happen where it should, must not where it would be wrong, and must keep the plain result.

mod formulas;
mod layers;
mod layout;
mod narrow;

use defrost_kernels::Team;

use crate::builder::{Builder, Value};
use crate::graph::{Action, Dim, Fact, Graph, Symbol};
use crate::ops::{Conv, MatMul, Padding, Window};
use crate::tensor::DType;
use crate::testing::optimize;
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
        let plain = graph();
        let optimized = optimize(graph(), &Team::new(1)).unwrap();
        for input in [random(shape, 1), special.clone()] {
            let result = |graph: &Graph, threads| run(graph, std::slice::from_ref(&input), threads).unwrap().remove(0);
            assert_close(&result(&optimized, 3), &result(&plain, 1));
        }
        let name = |action: &Action| match action {
            Action::Const(_) => None,
            Action::Op(op) => Some(op.name().to_owned()),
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
