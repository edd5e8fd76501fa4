//! Refuses a graph whose known shapes are sure to pass the limits, before any memory is taken for them.

use crate::error::Result;
use crate::graph::{Action, Fact, Graph, Node};
use crate::limits;
use crate::tensor::checked_len;

/// Checks the nodes outside of branches and loops, which every run reaches.
pub(crate) fn check_sizes(graph: &Graph) -> Result<()> {
    check(graph, graph.body.nodes.iter().collect())
}

/// Checks only the nodes that depend on no input. The optimiser computes these, but may fuse the others away.
pub(crate) fn check_constant_sizes(graph: &Graph) -> Result<()> {
    let mut is_constant = vec![false; graph.facts.len()];
    let mut foldable = Vec::new();
    for node in &graph.body.nodes {
        let is_foldable = node.inputs.iter().all(|wire| is_constant[wire.0] || graph.fact(*wire).value().is_some());
        for wire in &node.outputs {
            is_constant[wire.0] = is_foldable;
        }
        if is_foldable {
            foldable.push(node);
        }
    }
    check(graph, foldable)
}

fn check(graph: &Graph, nodes: Vec<&Node>) -> Result<()> {
    let mut last_use = vec![0; graph.facts.len()];
    for (position, node) in nodes.iter().enumerate() {
        for wire in node.outputs.iter().chain(&node.inputs) {
            last_use[wire.0] = position;
        }
    }
    for wire in &graph.body.results {
        last_use[wire.0] = nodes.len();
    }
    let mut live = 0usize;
    let mut freed = vec![0usize; nodes.len() + 1];
    for (position, node) in nodes.iter().enumerate().filter(|(_, node)| !matches!(node.action, Action::Const(_))) {
        let at_node = |error: crate::Error| error.at_node(&node.origin);
        let input_bytes = |&wire| bytes(graph.fact(wire)).ok().flatten().unwrap_or(usize::MAX);
        let largest_input = node.inputs.iter().map(input_bytes).max().unwrap_or(0);
        for &wire in &node.outputs {
            // A result that is no larger than an input may be a view of it.
            if let Some(size) = bytes(graph.fact(wire)).map_err(at_node)?.filter(|&size| size > largest_input) {
                live = live.saturating_add(size);
                freed[last_use[wire.0]] = freed[last_use[wire.0]].saturating_add(size);
            }
        }
        limits::check_memory(live).map_err(at_node)?;
        live -= freed[position];
    }
    Ok(())
}

/// The size of a tensor of numbers whose shape is known.
fn bytes(fact: &Fact) -> Result<Option<usize>> {
    let Some(shape) = fact.shape() else { return Ok(None) };
    let len = checked_len(fact.dtype, &shape)?;
    Ok(fact.dtype.width().map(|width| len * width))
}
