//! Finds the wires that a gradient flows through: those that depend on a source, and that a target depends on.

use std::collections::HashSet;

use super::rules::passes;
use crate::builder::Builder;
use crate::graph::{Action, Node, Wire};

pub(super) struct Relevance(HashSet<Wire>);

/// For each wire, those that it leads to.
type Edges = Vec<Vec<Wire>>;

impl Relevance {
    pub(super) fn find(
        builder: &Builder,
        nodes: &[Node],
        sources: impl Iterator<Item = Wire>,
        targets: impl Iterator<Item = Wire>,
    ) -> Self {
        let mut pairs = Vec::new();
        list_edges(nodes, &mut pairs);
        let mut onwards = vec![Vec::new(); builder.wire_count()];
        let mut back = vec![Vec::new(); builder.wire_count()];
        for (from, to) in pairs {
            onwards[from.0].push(to);
            back[to.0].push(from);
        }
        let dependents = reach(&onwards, sources, |wire| builder.value(wire).dtype().has_gradient());
        Self(reach(&back, targets, |wire| dependents.contains(&wire)))
    }

    pub(super) fn has(&self, wire: Wire) -> bool {
        self.0.contains(&wire)
    }
}

fn list_edges(nodes: &[Node], pairs: &mut Vec<(Wire, Wire)>) {
    let paired = |from: &[Wire], to: &[Wire]| from.iter().copied().zip(to.iter().copied()).collect::<Vec<_>>();
    for node in nodes {
        match &node.action {
            Action::Const(_) => {}
            Action::Op(op) => {
                for (_, &input) in node.inputs.iter().enumerate().filter(|(at, _)| passes(op.as_ref(), *at)) {
                    pairs.extend(node.outputs.iter().map(|&output| (input, output)));
                }
            }
            Action::If(choice) => {
                for arm in [&choice.then, &choice.otherwise] {
                    list_edges(&arm.nodes, pairs);
                    pairs.extend(paired(&arm.results, &node.outputs));
                }
            }
            Action::Loop(repeat) => {
                list_edges(&repeat.body.nodes, pairs);
                pairs.extend(paired(node.operands(), &repeat.state));
                pairs.extend(paired(&repeat.body.results, &repeat.state));
                pairs.extend(paired(&repeat.state, &node.outputs));
            }
        }
    }
}

fn reach(edges: &Edges, starts: impl Iterator<Item = Wire>, admits: impl Fn(Wire) -> bool) -> HashSet<Wire> {
    let mut reached = HashSet::new();
    let mut pending = starts.collect::<Vec<_>>();
    while let Some(wire) = pending.pop() {
        if admits(wire) && reached.insert(wire) {
            pending.extend(&edges[wire.0]);
        }
    }
    reached
}
