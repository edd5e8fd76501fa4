//! Takes a product with constant weights out of a backward loop that only collects its results, as one large product.
//!
//! This mirrors `hoist`: it is what the gradient of a recurrent layer by its inputs needs.

use std::collections::{HashMap, HashSet};
use std::sync::Arc;

use super::Target;
use super::constants::{Constants, emit};
use super::weights::are_finite;
use crate::builder::Builder;
use crate::graph::{Action, Block, Graph, Loop, Node, Wire};
use crate::ops::MatMul;
use crate::ops::gradient::GradientList;
use crate::tensor::DType;
use crate::weights::Constant;

pub(super) fn sink(mut graph: Graph, target: Target) -> Graph {
    let body = std::mem::take(&mut graph.body);
    let builder = Builder::resume(graph);
    let uses = count_uses(&body);
    let constants = Constants::of(&body);
    // A slice that the loop leaves out stays zero only if the weights are finite.
    let finite_matrix = |wire| {
        constants.get(builder.value(wire)).filter(|weights| weights.shape().len() == 2 && are_finite(weights, target))
    };
    let is_stack = |node: &Node| node.op() == Some(&GradientList::Stack(DType::F32));
    let only_stacked: HashSet<Wire> = body
        .nodes
        .iter()
        .filter(|node| is_stack(node))
        .map(|node| node.inputs[0])
        .filter(|list| uses[list] == 1)
        .collect();
    let is_empty_list =
        |node: &&Node| matches!(&node.action, Action::Const(list) if list.items().is_ok_and(<[_]>::is_empty));
    let empty: HashSet<Wire> = body.nodes.iter().filter(is_empty_list).map(|node| node.outputs[0]).collect();
    let mut owed = HashMap::new();
    let mut nodes = Vec::with_capacity(body.nodes.len());
    for mut node in body.nodes {
        if let Action::Loop(repeat) = &mut node.action {
            for (at, (first, last)) in node.inputs.iter().zip(&node.outputs).enumerate() {
                let is_collected = only_stacked.contains(last) && empty.contains(first);
                if is_collected && let Some(product) = leave_out_product(repeat, at, finite_matrix) {
                    owed.insert(*last, product);
                }
            }
        } else if let Some((product, weights)) = node.inputs.first().and_then(|list| owed.remove(list)) {
            multiply_stack(&builder, &mut node, product, weights);
            nodes.extend(builder.take_nodes());
        }
        nodes.push(node);
    }
    builder.into_graph(Block { nodes, results: body.results })
}

fn count_uses(block: &Block) -> HashMap<Wire, usize> {
    let mut uses = HashMap::new();
    for &wire in block.nodes.iter().flat_map(|node| &node.inputs).chain(&block.results) {
        *uses.entry(wire).or_default() += 1;
    }
    uses
}

/// If all that the loop does with a part of its state is to deposit products in it, deposits their left operands.
fn leave_out_product(
    repeat: &mut Loop,
    at: usize,
    weights_of: impl Fn(Wire) -> Option<Constant>,
) -> Option<(MatMul, Constant)> {
    let gradients = repeat.state[at];
    let result = repeat.body.results[at];
    let uses = count_uses(&repeat.body);
    let is_private =
        uses.get(&gradients) == Some(&1) && uses[&result] == 1 && !count_uses(&repeat.test).contains_key(&gradients);
    let producer = |wire: Wire| repeat.body.nodes.iter().position(|node| node.outputs[..] == [wire]);
    let deposit = producer(result).filter(|_| is_private)?;
    let nodes = &repeat.body.nodes;
    let (Some(GradientList::Deposit), &[into, _, item]) = (nodes[deposit].op(), &nodes[deposit].inputs[..]) else {
        return None;
    };
    let source = &nodes[producer(item).filter(|_| into == gradients)?];
    let product = *source.op::<MatMul>().filter(|product| !product.transpose_a)?;
    let weights = weights_of(source.inputs[1])?;
    repeat.body.nodes[deposit].inputs[2] = source.inputs[0];
    Some((product, weights))
}

/// Makes a node that stacks products into the product of the stacked operands.
fn multiply_stack(builder: &Builder, node: &mut Node, product: MatMul, weights: Constant) {
    builder.set_origin(node.origin.clone());
    let depth = weights.shape()[usize::from(product.transpose_b)] as i64;
    let shape = builder.value(node.inputs[1]).slice(0, 0, -1).concat_with(depth);
    let operands = builder.apply(GradientList::Stack(DType::F32), &[builder.value(node.inputs[0]), shape]);
    node.action = Action::Op(Arc::new(product));
    node.inputs = [operands.wire(), emit(builder, weights).wire()].into();
}
