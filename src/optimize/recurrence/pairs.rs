//! Makes one node of recurrent cells that don't depend on each other, so that each can have a thread.

use std::collections::HashSet;
use std::sync::Arc;

use crate::graph::{Action, Node, Wire};
use crate::ops::fused::Recurrent;

/// It bounds how often a node is looked at again.
const MOST_CELLS: usize = 4;

pub(super) fn run_side_by_side(nodes: Vec<Node>) -> Vec<Node> {
    let mut placed = Vec::with_capacity(nodes.len());
    let mut latest = None;
    for node in nodes {
        if node.op::<Recurrent>().is_none() {
            placed.push(node);
            continue;
        }
        match latest.and_then(|latest| Some((latest, followers(&placed[latest..], &node)?))) {
            Some((earlier, must_follow)) => {
                let between = placed.split_off(earlier).into_iter().zip(must_follow);
                let (mut after, before): (Vec<_>, Vec<_>) = between.partition(|&(_, must_follow)| must_follow);
                placed.extend(before.into_iter().map(|(node, _)| node));
                latest = Some(placed.len());
                absorb(&mut after[0].0, node);
                placed.extend(after.into_iter().map(|(node, _)| node));
            }
            None => {
                latest = Some(placed.len());
                placed.push(node);
            }
        }
    }
    placed
}

/// Marks the first node, and those that must stay after it. `None` if `later` can't join the first.
fn followers(nodes: &[Node], later: &Node) -> Option<Vec<bool>> {
    nodes[0].op::<Recurrent>().filter(|earlier| earlier.0.len() < MOST_CELLS)?;
    let mut delayed = HashSet::<Wire>::new();
    let mut delays_effects = false;
    let must_follow = |(index, node): (usize, &Node)| {
        let has_effects = node.action.has_effects();
        let must_follow =
            index == 0 || (has_effects && delays_effects) || node.inputs.iter().any(|wire| delayed.contains(wire));
        if must_follow {
            delayed.extend(&node.outputs);
            delays_effects |= has_effects;
        }
        must_follow
    };
    let marks = nodes.iter().enumerate().map(must_follow).collect();
    (!later.inputs.iter().any(|wire| delayed.contains(wire))).then_some(marks)
}

fn absorb(node: &mut Node, other: Node) {
    let cells = [&*node, &other].into_iter().filter_map(Node::op::<Recurrent>).flat_map(|own| own.0.iter().cloned());
    node.action = Action::Op(Arc::new(Recurrent(cells.collect())));
    node.inputs.extend(other.inputs);
    node.outputs.extend(other.outputs);
}
