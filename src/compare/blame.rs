//! Works out from the verdicts on tensors which node is at fault.

use super::findings::{Check, NodeName};
use crate::import::{Outline, Role};

/// An error leaps at a node if it is this many times that of the node's inputs.
const LEAP: f64 = 30.0;
/// Cancellation seldom magnifies an error this much, so such a leap is a fault of its own.
const SHEER_LEAP: f64 = 1000.0;

/// The checks, laid over the graph.
pub(super) struct Evidence<'a> {
    outline: &'a Outline,
    checks: &'a [Check],
    by_node: Vec<Vec<&'a Check>>,
    is_constant: Vec<bool>,
}

impl<'a> Evidence<'a> {
    pub(super) fn new(outline: &'a Outline, checks: &'a [Check]) -> Self {
        let mut by_node = vec![Vec::new(); outline.nodes.len()];
        checks.iter().for_each(|check| by_node[check.position].push(check));
        Self { outline, checks, by_node, is_constant: outline.constant_nodes() }
    }

    /// For each node, whether a difference there can reach a requested tensor that fails. Two models may give one
    /// name to different things, which shows in the tensors after them agreeing again.
    pub(super) fn matters(&self) -> Vec<bool> {
        let failed = self.checks.iter().filter(|check| check.requested && !check.comparison.passed);
        self.ancestry(failed.map(|check| check.position), |node| !self.is_clean(node))
    }

    /// The index of the first check that fails, or else of the first that is harmless. If `skips_rounding`, one that
    /// is off by little against its largest values comes after all others, and a slight one after a
    /// sheer leap.
    pub(super) fn first_fault(&self, skips_rounding: bool) -> Option<usize> {
        let is_rounding = |check: &Check| skips_rounding && check.is_within_rounding();
        let readers = self.first_readers();
        let differing = self.checks.iter().enumerate().filter(|(_, check)| !check.comparison.passed);
        let rank = |check: &Check| (check.harmless, is_rounding(check), self.named_for(check.position, &readers));
        let (first, check) = differing.min_by_key(|(_, check)| rank(check))?;
        let is_doubtful = skips_rounding && check.is_slight();
        Some(is_doubtful.then(|| self.first_sheer_leap()).flatten().unwrap_or(first))
    }

    fn first_sheer_leap(&self) -> Option<usize> {
        let inherited = self.inherited_errors();
        self.checks.iter().position(|check| {
            let leaps = check.overall_error().is_some_and(|error| error > SHEER_LEAP * inherited[check.position]);
            check.has_failed() && !check.is_slight() && leaps
        })
    }

    /// For each node, the largest error of the nearest tensors before it that were compared.
    fn inherited_errors(&self) -> Vec<f64> {
        let mut inherited = Vec::new();
        let mut handed_on = Vec::<f64>::new();
        for (node, checks) in self.by_node.iter().enumerate() {
            let error = self.outline.sources(node).map(|source| handed_on[source]).fold(0.0, f64::max);
            inherited.push(error);
            handed_on.push(checks.iter().filter_map(|check| check.overall_error()).reduce(f64::max).unwrap_or(error));
        }
        inherited
    }

    /// The node to name for a tensor of this node.
    pub(super) fn culprit(&self, node: usize) -> usize {
        self.named_for(node, &self.first_readers())
    }

    /// The first node that applies a constant to data.
    pub(super) fn reader(&self, constant: usize) -> Option<NodeName> {
        let readers = self.first_readers();
        let mut trail = std::iter::successors(Some(constant), |&node| readers[node]);
        trail.find(|&node| !self.is_constant[node]).filter(|&node| node != constant).map(|node| self.name(node))
    }

    pub(super) fn unchecked_before(&self, culprit: usize) -> usize {
        let is_unchecked = |node: usize| self.by_node[node].is_empty();
        let before = self.ancestry(self.outline.sources(culprit), is_unchecked);
        let computes = |node: usize| self.outline.nodes[node].role == Role::Operator && !self.is_constant[node];
        (0..culprit).filter(|&node| before[node] && is_unchecked(node) && computes(node)).count()
    }

    /// The first node before the culprit whose error is far above both rounding and the error of its inputs.
    pub(super) fn suspect(&self, culprit: usize) -> Option<NodeName> {
        let before = self.ancestry(self.outline.sources(culprit), |_| true);
        let inherited = self.inherited_errors();
        let leaps = |check: &&Check| {
            let least = check.noise.max(LEAP * inherited[check.position]);
            before[check.position]
                && check.comparison.passed
                && check.overall_error().is_some_and(|error| error > least)
        };
        self.checks.iter().find(leaps).map(|check| self.name(check.position))
    }

    /// Whether no floats that were computed from the inputs are known to be right before this node.
    pub(super) fn may_blame_inputs(&self, culprit: usize) -> bool {
        let before = self.ancestry(self.outline.sources(culprit), |_| true);
        let vouches = |check: &Check| {
            let is_float = check.comparison.differences.as_ref().is_some_and(|found| found.tolerance.is_some());
            before[check.position] && !self.is_constant[check.position] && check.comparison.passed && is_float
        };
        !self.is_constant[culprit] && !self.checks.iter().any(vouches)
    }

    /// An ONNX initializer is no node, so its reader answers for it.
    fn named_for(&self, node: usize, readers: &[Option<usize>]) -> usize {
        readers[node].filter(|_| self.outline.nodes[node].is_initializer()).unwrap_or(node)
    }

    fn first_readers(&self) -> Vec<Option<usize>> {
        let mut readers = vec![None; self.by_node.len()];
        for node in (0..readers.len()).rev() {
            self.outline.sources(node).for_each(|source| readers[source] = Some(node));
        }
        readers
    }

    /// Marks the `roots`, and what they read through nodes that are `open`.
    fn ancestry(&self, roots: impl Iterator<Item = usize>, open: impl Fn(usize) -> bool) -> Vec<bool> {
        let mut marks = vec![false; self.by_node.len()];
        roots.for_each(|root| marks[root] = true);
        for node in (0..marks.len()).rev() {
            if marks[node] && open(node) {
                self.outline.sources(node).for_each(|source| marks[source] = true);
            }
        }
        marks
    }

    fn is_clean(&self, node: usize) -> bool {
        let is_clean = |check: &&Check| check.comparison.passed && check.overall_error().unwrap_or(0.0) <= check.noise;
        !self.by_node[node].is_empty() && self.by_node[node].iter().all(is_clean)
    }

    fn name(&self, node: usize) -> NodeName {
        NodeName::from(&self.outline.nodes[node])
    }
}
