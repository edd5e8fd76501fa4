//! Takes the product of each step's input with constant weights out of a recurrent loop, as one large product.

use std::collections::HashMap;
use std::sync::Arc;

use super::constants::{Constants, emit};
use super::editor::Rule;
use super::term::Term;
use crate::builder::{Builder, Value};
use crate::graph::{Action, Block, Graph, Node, Wire};
use crate::ops::{Concat, List, MatMul};
use crate::tensor::DType;

pub(super) const RULES: &[Rule] = &[Rule::One(part_product)];

/// Some cells join a step's input and their state, to multiply both at once. Apart, the first product can leave.
fn part_product(term: Term) -> Option<Value> {
    let product = *term.op::<MatMul>().filter(|&&product| product == MatMul::default())?;
    let joined = term.input(0).f32()?;
    joined.op::<Concat>().filter(|concat| [1, -1].contains(&concat.axis) && joined.rank() == Some(2))?;
    let [input, state] = joined.inputs().collect::<Vec<_>>().try_into().ok()?;
    let List::Get { .. } = input.op()? else { return None };
    let weights = term.input(1).constant()?;
    let &[depth, columns] = weights.shape() else { return None };
    let own = input.fact().dim(1).size().filter(|_| input.fact().dim(0) == state.fact().dim(0))?;
    let part = |x, start: usize, rows: usize| {
        let weights = term.builder().constant(weights.window(start * columns, &[rows, columns]).ok()?);
        Some(term.builder().apply(product, &[x, weights]))
    };
    Some(part(input.value(), 0, own)? + part(state.value(), own, depth.checked_sub(own)?)?)
}

pub(super) fn hoist(mut graph: Graph) -> Graph {
    let body = std::mem::take(&mut graph.body);
    let builder = Builder::resume(graph);
    let constants = Constants::of(&body);
    // The tensor whose slices each list holds.
    let mut sources = HashMap::new();
    let mut nodes = Vec::with_capacity(body.nodes.len());
    for mut node in body.nodes {
        if node.op() == Some(&List::Unstack { axis: 0 }) {
            sources.insert(node.outputs[0], node.inputs[0]);
        }
        if let Action::Loop(repeat) = &mut node.action {
            hoist_from(&builder, &constants, &sources, &mut repeat.body);
            nodes.extend(builder.take_nodes());
        }
        nodes.push(node);
    }
    builder.into_graph(Block { nodes, results: body.results })
}

fn hoist_from(builder: &Builder, constants: &Constants, sources: &HashMap<Wire, Wire>, body: &mut Block) {
    // The tensor and the index that each step's input comes from.
    let mut steps = HashMap::new();
    for node in &mut body.nodes {
        if let (Some(&List::Get { wraps, .. }), Some(&source)) =
            (node.op(), node.inputs.first().and_then(|list| sources.get(list)))
        {
            steps.insert(node.outputs[0], (source, node.inputs[1], wraps));
        }
        if let Some(&step) = node.inputs.first().and_then(|input| steps.get(input)) {
            builder.tentatively(|| look_up_product(builder, constants, node, step));
        }
    }
}

/// Builds the products of all steps, and makes the node pick its own.
fn look_up_product(
    builder: &Builder,
    constants: &Constants,
    node: &mut Node,
    (source, index, wraps): (Wire, Wire, bool),
) -> Option<()> {
    let product = *node.op::<MatMul>().filter(|product| !product.transpose_a)?;
    let x = builder.value(source);
    let weights = constants.get(builder.value(node.inputs[1]))?;
    // A loop may run no step at all, so only what can't fail may be done ahead of it.
    let depth = *weights.shape().get(usize::from(product.transpose_b)).filter(|_| weights.shape().len() == 2)?;
    let is_sequence_of_rows = x.dtype() == DType::F32 && x.fact().rank()? >= 3 && x.fact().dim(-1).size()? == depth;
    if !is_sequence_of_rows {
        return None;
    }
    builder.set_origin(node.origin.clone());
    let list = builder.apply(product, &[x, emit(builder, weights)]).apply(List::Unstack { axis: 0 });
    node.action = Action::Op(Arc::new(List::Get { item: list.fact().item(), wraps }));
    node.inputs = [list.wire(), index, builder.int(-1).wire()][..].into();
    Some(())
}
