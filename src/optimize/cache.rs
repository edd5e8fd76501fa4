//! Lays out a KV cache that a session carries from run to run, so that it can grow in place.
//!
//! A model appends along axis 2 of `[batch, heads, positions, size]`, which moves all heads but the first. The session
//! keeps such a cache with the positions first. The graph gets a transpose at that input and at that result, and rules
//! cancel the two across the step that appends. Attention reads either layout.

use std::sync::Arc;

use super::editor::Rule;
use super::term::Term;
use crate::builder::Value;
use crate::graph::{Action, Block, Fact, Graph, Node, Origin, Wire};
use crate::ops::{Concat, ExtendCache, Transpose};

/// From the model's order of the axes to the session's, and back.
pub(crate) const TO_TIME_MAJOR: [usize; 4] = [2, 0, 1, 3];
pub(crate) const FROM_TIME_MAJOR: [usize; 4] = [1, 2, 0, 3];

pub(super) const RULES: &[Rule] = &[Rule::One(append_time_major)];

fn append_time_major(term: Term) -> Option<Value> {
    let stored = appends(term.node()?).then(|| term.input(0))?;
    stored.op::<Transpose>().filter(|transpose| transpose.0 == FROM_TIME_MAJOR)?;
    let is_concat = term.op::<Concat>().is_some();
    let mut inputs = term.input_values();
    inputs[0] = stored.input(0).value();
    inputs[1] = inputs[1].transpose(&TO_TIME_MAJOR);
    let builder = term.builder();
    let longer = if is_concat {
        builder.concat(&inputs, 0)
    } else {
        builder.apply(ExtendCache { is_time_major: true }, &inputs)
    };
    Some(longer.transpose(&FROM_TIME_MAJOR))
}

/// Whether the node appends to its first input, if that is a cache in the model's layout.
fn appends(node: &Node) -> bool {
    matches!(node.op(), Some(ExtendCache { is_time_major: false }))
        || (matches!(node.op(), Some(Concat { axis: 2 | -2 })) && node.inputs.len() == 2)
}

/// Whether the graph appends to an input that is empty, as a decoder does in the first run of a sequence.
pub(crate) fn starts_a_cache(graph: &Graph) -> bool {
    fn any_node(block: &Block, test: &dyn Fn(&Node) -> bool) -> bool {
        block.nodes.iter().any(|node| test(node) || node.action.blocks().any(|inner| any_node(inner, test)))
    }
    let is_empty_input = |wire: Wire| graph.fact(wire).dim(2).is(0) && graph.inputs.contains(&wire);
    any_node(&graph.body, &|node| appends(node) && is_empty_input(node.inputs[0]))
}

/// Makes an input and a result time-major if they are a cache that the graph appends to, and tells whether they are.
pub(crate) fn make_time_major(graph: &mut Graph, input: usize, result: usize) -> bool {
    let Graph { facts, inputs, body, .. } = graph;
    let past = inputs[input];
    let have_four_axes = [past, body.results[result]].iter().all(|wire| facts[wire.0].rank() == Some(4));
    if !have_four_axes || !is_appended_to(body, past, body.results[result]) {
        return false;
    }
    inputs[input] = time_major_wire(facts, past);
    body.nodes.insert(0, transpose(FROM_TIME_MAJOR, inputs[input], past));
    transpose_result(body, facts, result);
    true
}

/// Whether `present` is `past` with more positions, in this block or in a branch of it.
fn is_appended_to(block: &Block, past: Wire, present: Wire) -> bool {
    let Some((index, output)) = producer(block, present) else { return false };
    let node = &block.nodes[index];
    match &node.action {
        Action::If(_) => node.action.blocks().any(|branch| is_appended_to(branch, past, branch.results[output])),
        _ => appends(node) && node.inputs[0] == past,
    }
}

/// The index of the node that makes a wire, and that of the wire among its outputs.
fn producer(block: &Block, wire: Wire) -> Option<(usize, usize)> {
    let output = |node: &Node| node.outputs.iter().position(|&own| own == wire);
    block.nodes.iter().enumerate().find_map(|(index, node)| Some((index, output(node)?)))
}

/// The transpose goes into the branches of an `If` where it can, since no rule looks into them from outside.
fn transpose_result(block: &mut Block, facts: &mut Vec<Fact>, result: usize) {
    let old = block.results[result];
    let new = time_major_wire(facts, old);
    block.results[result] = new;
    let has_other_uses = block.results.contains(&old) || block.nodes.iter().any(|node| node.inputs.contains(&old));
    match producer(block, old).map(|(index, output)| (&mut block.nodes[index], output)) {
        Some((node, output)) if matches!(node.action, Action::If(_)) && !has_other_uses => {
            node.outputs[output] = new;
            for branch in node.action.blocks_mut() {
                transpose_result(branch, facts, output);
            }
        }
        _ => block.nodes.push(transpose(TO_TIME_MAJOR, old, new)),
    }
}

fn time_major_wire(facts: &mut Vec<Fact>, wire: Wire) -> Wire {
    let fact = &facts[wire.0];
    facts.push(Fact::new(fact.dtype, TO_TIME_MAJOR.map(|axis| fact.dim(axis as i64))));
    Wire(facts.len() - 1)
}

fn transpose(order: [usize; 4], input: Wire, output: Wire) -> Node {
    Node {
        action: Action::Op(Arc::new(Transpose(order.into()))),
        inputs: [input][..].into(),
        outputs: [output][..].into(),
        origin: Origin::new("carried cache", "Transpose"),
    }
}
