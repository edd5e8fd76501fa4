//! Every rule against finite differences, to the second order; and the conventions that differences can't show.

mod conventions;
mod table;

use std::sync::Arc;

use defrost_kernels::Team;

use super::late::now_or_later;
use super::{Values, gradients};
use crate::builder::{Builder, Value};
use crate::error::Result;
use crate::graph::{Block, Fact, Graph};
use crate::ops::{Bitcast, Reducer, Unary};
use crate::tensor::{DType, Tensor};
use crate::testing::optimize;
use crate::testing::{random, run, tensor};

type Function = Arc<dyn for<'b> Fn(&[Value<'b>]) -> Result<Value<'b>> + Send + Sync>;

/// A function of `float64` tensors, and where to try it.
#[derive(Clone)]
struct Row {
    name: String,
    shapes: Vec<Vec<usize>>,
    range: [f64; 2],
    function: Function,
}

fn row(
    name: impl ToString,
    shapes: &[&[usize]],
    function: impl for<'b> Fn(&[Value<'b>]) -> Result<Value<'b>> + Send + Sync + 'static,
) -> Row {
    let shapes = shapes.iter().map(|shape| shape.to_vec()).collect();
    Row { name: name.to_string(), shapes, range: [-1.0, 1.0], function: Arc::new(function) }
}

impl Row {
    fn between(self, low: f64, high: f64) -> Self {
        Self { range: [low, high], ..self }
    }

    /// The same function of complex tensors, whose parts lie along a last axis.
    fn complex(&self) -> Self {
        let function = self.function.clone();
        let shapes = self.shapes.iter().map(|shape| [shape, &[2][..]].concat()).collect();
        let on_parts =
            row("", &[], move |x| function(&x.iter().map(|x| x.apply(Bitcast(DType::C128))).collect::<Values>()));
        Self { name: format!("complex {}", self.name), shapes, range: self.range, ..on_parts }
    }

    fn and_complex(self) -> [Self; 2] {
        [self.complex(), self]
    }

    fn points(&self, seed: u64) -> Vec<Tensor> {
        let [low, high] = self.range;
        let draw = |(number, shape): (u64, &Vec<usize>)| {
            let values = random(shape, 10 * seed + number).floats().unwrap();
            tensor(shape, values.iter().map(|value| low + (high - low) * (value + 1.0) / 2.0).collect::<Vec<_>>())
        };
        (0..).zip(&self.shapes).map(draw).collect()
    }

    /// Gives a number that depends on the function, or for the second order on its gradients; then its own gradients.
    fn graph(&self, order: usize, known: fn(&Tensor) -> Fact) -> Result<Graph> {
        let builder = Builder::new();
        let function = self.function.clone();
        let x: Values = self.points(0).iter().map(|point| builder.input(known(point))).collect();
        let mut parts = now_or_later(&builder, &x, vec![Fact::any(DType::F64)], move |_, x| {
            Ok(vec![function(x)?.apply(Bitcast(DType::F64))])
        })?;
        let mut total = builder.zero(DType::F64);
        for _ in 0..order {
            total = parts.iter().fold(builder.zero(DType::F64), |sum, &part| sum + scramble(part));
            parts = gradients(total, None, &x)?;
        }
        builder.finish(&[&[total], &parts[..]].concat())
    }

    /// The first order is also checked with open sizes and the optimiser, and with open ranks.
    fn check(&self, order: usize) -> Result<(), String> {
        const STEP: f64 = 1e-6;
        let text = |error: crate::Error| error.to_string();
        let x = self.points(0);
        let directions = self.points(1);
        let exact = self.graph(order, Fact::form_of).map_err(text)?;
        let mut results = vec![run(&exact, &x, 1).map_err(text)?];
        if order == 1 {
            let open =
                self.graph(1, |x| Fact::of_rank(x.dtype(), x.rank())).and_then(|graph| optimize(graph, &Team::new(1)));
            for graph in [open, self.graph(1, |x| Fact::any(x.dtype()))] {
                results.push(graph.and_then(|graph| run(&graph, &x, 1)).map_err(text)?);
            }
        }
        let value = without_gradients(exact);
        for (input, direction) in directions.iter().map(|direction| direction.floats().unwrap()).enumerate() {
            let moved = |by: f64| {
                let (mut x, start) = (x.clone(), x[input].floats().unwrap());
                x[input] = tensor(
                    &self.shapes[input],
                    start.iter().zip(&direction).map(|(x, d)| x + by * d).collect::<Vec<_>>(),
                );
                run(&value, &x, 1).unwrap()[0].float().unwrap()
            };
            let expected = (moved(STEP) - moved(-STEP)) / (2.0 * STEP);
            for (way, gradient) in results.iter().map(|outputs| &outputs[1 + input]).enumerate() {
                let slope: f64 = gradient.floats().unwrap().iter().zip(&direction).map(|(slope, d)| slope * d).sum();
                let agrees =
                    gradient.shape() == self.shapes[input] && (slope - expected).abs() < 1e-5 * (1.0 + expected.abs());
                agrees
                    .then_some(())
                    .ok_or(format!("input {input}, way {way}: {gradient:?} has the slope {slope}, not {expected}"))?;
            }
        }
        Ok(())
    }
}

/// Cuts a graph off after its first result.
fn without_gradients(mut graph: Graph) -> Graph {
    let Block { nodes, results } = &mut graph.body;
    results.truncate(1);
    nodes.truncate(1 + nodes.iter().position(|node| node.outputs.contains(&results[0])).unwrap());
    graph
}

/// One number that depends on each element in another way, and on none linearly.
fn scramble(x: Value) -> Value {
    let x = x.flatten();
    (x + x.builder().iota(x.size(0)).cast(DType::F64)).apply(Unary::Sin).reduce_all(Reducer::Sum)
}

#[test]
fn first_and_second_gradients_agree_with_finite_differences() {
    let check = |row: &Row, order| row.check(order).err().map(|fault| format!("{}, order {order}: {fault}", row.name));
    let faults: Vec<String> = table::rows().iter().filter_map(|row| check(row, 1).or_else(|| check(row, 2))).collect();
    assert!(faults.is_empty(), "{}", faults.join("\n"));
}
