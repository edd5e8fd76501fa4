//! Finds common subexpressions: nodes that repeat an earlier one of their block.

use std::hash::BuildHasher;
use std::sync::Arc;

use foldhash::{HashMap, HashMapExt};

use crate::graph::{Action, Content, Dim, Fact, Node, Wire};
use crate::tensor::{DType, Shape};

/// Larger constants are not compared.
const CONSTANT_BYTES: usize = 64;
/// How many nodes with the same inputs are compared with a new one.
const CANDIDATES: usize = 8;

pub(super) struct Duplicates {
    constants: HashMap<(DType, Shape, Vec<u8>), Wire>,
    /// Small integer tensors by their formulas, whichever tensors' shapes they were computed from.
    sizes: HashMap<(DType, Shape, Arc<[Dim]>), Wire>,
    /// By the hash of a node's inputs, the latest entry of `seen` that has it.
    latest: HashMap<u64, usize>,
    /// Each node's output, and the entry before it with the same hash.
    seen: Vec<(Wire, Option<usize>)>,
}

impl Duplicates {
    pub(super) fn with_capacity(nodes: usize) -> Self {
        Self {
            constants: HashMap::new(),
            sizes: HashMap::new(),
            latest: HashMap::with_capacity(nodes),
            seen: Vec::with_capacity(nodes),
        }
    }

    /// An earlier wire that holds the same sizes as this node's output and is still there. If there is none, this one is noted.
    pub(super) fn same_sizes(&mut self, output: Wire, fact: &Fact, exists: impl Fn(Wire) -> bool) -> Option<Wire> {
        let Content::Sizes(sizes) = &fact.content else { return None };
        if sizes.contains(&Dim::Unknown) {
            return None;
        }
        let earlier = self.sizes.entry((fact.dtype, fact.shape()?, sizes.clone())).or_insert(output);
        if !exists(*earlier) {
            *earlier = output;
        }
        Some(*earlier).filter(|&earlier| earlier != output)
    }

    /// The output of an earlier node that computes the same and is still there. If there is none, this node is noted.
    pub(super) fn twin_of<'a>(&mut self, node: &Node, producer: impl Fn(Wire) -> Option<&'a Node>) -> Option<Wire> {
        let &[output] = &node.outputs[..] else { return None };
        match &node.action {
            Action::Const(tensor) if tensor.dtype().width().is_some() && tensor.bytes().len() <= CONSTANT_BYTES => {
                let key = (tensor.dtype(), tensor.shape().into(), tensor.bytes().to_vec());
                let earlier = self.constants.entry(key).or_insert(output);
                if producer(*earlier).is_none() {
                    *earlier = output;
                }
                Some(*earlier).filter(|&earlier| earlier != output)
            }
            Action::Op(op) if !op.has_effects() => {
                let hash = self.latest.hasher().hash_one(&node.inputs);
                let entries = std::iter::successors(self.latest.get(&hash).copied(), |&entry| self.seen[entry].1);
                let is_twin = |other: &Node| other.inputs == node.inputs && other.any_op() == Some(op.as_ref());
                let mut earlier = entries.take(CANDIDATES).map(|entry| self.seen[entry].0);
                let twin = earlier.find(|&wire| producer(wire).is_some_and(is_twin));
                if twin.is_none() {
                    self.seen.push((output, self.latest.insert(hash, self.seen.len())));
                }
                twin
            }
            _ => None,
        }
    }
}
