//! Decides what a backward block keeps of the forward one, which is as little as it can.

use std::collections::{HashMap, HashSet};

use super::Values;
use crate::builder::{Builder, Value};
use crate::error::Result;
use crate::graph::{Action, Block, Node, Wire};
use crate::ops::gradient::GradientList;
use crate::ops::{List, ShapeOf};
use crate::tensor::Tensor;

/// Where a backward block finds the values of the forward one.
pub(super) struct Recall<'a, 'b> {
    pub(super) builder: &'b Builder,
    /// That of the forward loop; `None` for a branch.
    pub(super) state: Option<&'a [Wire]>,
    pub(super) tape: Value<'b>,
    pub(super) row: Value<'b>,
}

impl<'b> Recall<'_, 'b> {
    /// Frees the backward block of the forward one's wires, and gives those that it expects on the tape.
    pub(super) fn connect(&self, forward: &mut Block, backward: &mut Block) -> Result<Values<'b>> {
        let builder = self.builder;
        let state = self.state.unwrap_or_default();
        let copies = self.invariant_nodes(forward);
        let fresh = |&wire: &Wire| (wire, builder.add_wire(builder.value(wire).fact()));
        let renamed = copies.iter().flat_map(|node| &node.outputs).map(fresh).collect();
        backward.nodes.splice(..0, copies);
        rename(backward, &renamed);
        tidy(builder, backward);
        measure_early(&mut forward.nodes, state, backward);

        let mut inner = defined_by(&forward.nodes, state);
        let read = backward.nodes.iter().flat_map(|node| &node.inputs).chain(&backward.results);
        let recorded: Values = read.filter(|wire| inner.remove(wire)).map(|&wire| builder.value(wire)).collect();
        if !recorded.is_empty() {
            let facts: Vec<_> = recorded.iter().map(|value| value.fact()).collect();
            let head =
                builder.block(&mut || builder.emit(GradientList::Read(facts.clone()), &[self.tape, self.row]))?;
            rename(backward, &recorded.iter().map(|value| value.wire()).zip(head.results).collect());
            backward.nodes.splice(..0, head.nodes);
        }
        Ok(recorded)
    }

    /// The nodes that are better built again than recorded: weights must stay constants in order to be packed.
    fn invariant_nodes(&self, forward: &Block) -> Vec<Node> {
        let inner = defined_by(&forward.nodes, self.state.unwrap_or_default());
        let mut invariant = HashSet::new();
        let mut nodes = Vec::new();
        for node in &forward.nodes {
            let is_outer_constant = |wire: &Wire| {
                !inner.contains(wire) && (self.state.is_some() || self.builder.value(*wire).fact().value().is_some())
            };
            let has_fixed_inputs = node.inputs.iter().all(|wire| invariant.contains(wire) || is_outer_constant(wire));
            let is_plain = node.action.blocks().next().is_none() && !node.action.has_effects();
            if is_plain && (has_fixed_inputs || known_integers(self.builder, node).is_some()) {
                invariant.extend(node.outputs.iter().copied());
                nodes.push(node.clone());
            }
        }
        nodes
    }
}

fn defined_by(nodes: &[Node], state: &[Wire]) -> HashSet<Wire> {
    nodes.iter().flat_map(|node| &node.outputs).chain(state).copied().collect()
}

/// The output of a node that gives known sizes or indices. Known floats may still have a gradient.
fn known_integers(builder: &Builder, node: &Node) -> Option<Tensor> {
    let &[output] = &node.outputs[..] else { return None };
    let value = builder.value(output).fact().value()?.clone();
    (!value.dtype().has_gradient() && !node.action.has_effects()).then_some(value)
}

/// Makes constants of known shapes, and drops what no result needs.
pub(super) fn tidy(builder: &Builder, block: &mut Block) {
    let mut needed: HashSet<Wire> = block.results.iter().copied().collect();
    block.nodes.reverse();
    block.nodes.retain_mut(|node| {
        if let Some(value) = known_integers(builder, node) {
            node.action = Action::Const(value);
            node.inputs.clear();
        }
        let stays = node.outputs.iter().any(|wire| needed.contains(wire)) || node.action.has_effects();
        needed.extend(node.inputs.iter().filter(|_| stays));
        stays
    });
    block.nodes.reverse();
}

/// Takes the shapes and lengths of forward values as soon as these are made. The values themselves then need not be
/// kept, and a list can still be changed in place.
pub(super) fn measure_early(forward: &mut Vec<Node>, state: &[Wire], backward: &mut Block) {
    let mut measures = HashMap::new();
    extract_measures(backward, &defined_by(forward, state), &mut measures);
    let mut after =
        |wires: &[Wire]| wires.iter().filter_map(|wire| measures.remove(wire)).flatten().collect::<Vec<Node>>();
    for node in std::mem::replace(forward, after(state)) {
        let measures = after(&node.outputs);
        forward.push(node);
        forward.extend(measures);
    }
}

fn extract_measures(block: &mut Block, measured: &HashSet<Wire>, measures: &mut HashMap<Wire, Vec<Node>>) {
    let is_measure = |node: &mut Node| {
        (node.op::<ShapeOf>().is_some() || node.op() == Some(&List::Len)) && measured.contains(&node.inputs[0])
    };
    for node in block.nodes.extract_if(.., is_measure) {
        measures.entry(node.inputs[0]).or_default().push(node);
    }
    for node in &mut block.nodes {
        node.action.blocks_mut().for_each(|inner| extract_measures(inner, measured, measures));
        refresh_captures(node);
    }
}

pub(super) fn refresh_captures(node: &mut Node) {
    node.inputs.truncate(node.operands().len());
    node.inputs.extend(node.action.captures());
}

fn rename(block: &mut Block, names: &HashMap<Wire, Wire>) {
    let change = |wire: &mut Wire| *wire = names.get(wire).copied().unwrap_or(*wire);
    for node in &mut block.nodes {
        node.inputs.iter_mut().chain(&mut node.outputs).for_each(change);
        node.action.blocks_mut().for_each(|inner| rename(inner, names));
    }
    block.results.iter_mut().for_each(change);
}
