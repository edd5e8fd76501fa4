//! Follows the values of a graph through its rewrites, so that they can be checked without being fetched.

#[cfg(feature = "compare")]
use std::collections::{HashMap, HashSet};

#[cfg(feature = "compare")]
use crate::graph::Graph;
use crate::graph::{Node, Wire};
use crate::ops::Transpose;

/// What the sweeps have learnt of each wire. Wires keep their numbers and their values from sweep to sweep.
#[derive(Default)]
pub(crate) struct Lineage {
    replacements: Vec<(Wire, Wire)>,
    transpositions: Vec<(Wire, (Wire, Transpose))>,
}

/// Where a graph computes a value.
#[cfg(feature = "compare")]
#[derive(Clone)]
pub(crate) struct Tap {
    pub(crate) wire: Wire,
    /// What turns the wire's layout into the value's, if they differ.
    pub(crate) layout: Option<Transpose>,
}

impl Lineage {
    pub(super) fn note_replacement(&mut self, old: Wire, new: Wire) {
        self.replacements.push((old, new));
    }

    pub(super) fn note_node(&mut self, node: &Node) {
        if let Some(transpose) = node.op::<Transpose>() {
            self.transpositions.push((node.outputs[0], (node.inputs[0], transpose.clone())));
        }
    }

    /// Finds wires of the original graph in the optimised one. A value inside a fused operator is not there.
    #[cfg(feature = "compare")]
    pub(crate) fn find(self, optimized: &Graph, wires: &[Wire]) -> Vec<Option<Tap>> {
        let made = optimized.body.nodes.iter().flat_map(|node| &node.outputs);
        let alive: HashSet<&Wire> = made.chain(&optimized.inputs).collect();
        let replacements: HashMap<_, _> = self.replacements.into_iter().collect();
        let transpositions: HashMap<_, _> = self.transpositions.into_iter().collect();
        let step = |tap: &Tap| match replacements.get(&tap.wire) {
            Some(&wire) => Some(Tap { wire, layout: tap.layout.clone() }),
            None => {
                let (wire, inner) = transpositions.get(&tap.wire)?;
                let layout = tap.layout.as_ref().map_or_else(|| inner.clone(), |outer| outer.after(inner));
                Some(Tap { wire: *wire, layout: Some(layout) })
            }
        };
        let follow = |&wire: &Wire| {
            let trail = std::iter::successors(Some(Tap { wire, layout: None }), step);
            trail.take(optimized.facts.len()).find(|tap| alive.contains(&tap.wire))
        };
        wires.iter().map(follow).collect()
    }
}
