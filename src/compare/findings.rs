//! What a comparison finds, as data.

use std::fmt;

use serde::Serialize;

use super::cause::Cause;
use super::node::NodeReport;
use super::ranking::TopK;
use super::reference::Verdict;
use crate::import::{FileNode, Outline};

/// How many times the rounding of one node an error may grow to over a whole graph.
const BUILT_UP: f64 = 50.0;

/// What a [comparison](super::Comparison) has found. It displays as a few lines, and serialises as `defrost compare --json`.
#[derive(Serialize)]
pub struct Findings {
    pub(crate) passed: usize,
    pub(crate) failed: usize,
    /// The inner tensors that differ and make no output fail. They count as neither of the above.
    pub(crate) harmless: usize,
    /// In graph order.
    pub(crate) tensors: Vec<Check>,
    pub(crate) first_divergence: Option<Divergence>,
    /// Sentences about how the comparison went.
    pub(crate) notes: Vec<String>,
    #[serde(skip)]
    #[cfg_attr(not(feature = "cli"), expect(dead_code, reason = "only the command reads it"))]
    pub(crate) outline: Outline,
}

/// The verdict on one tensor, and where it stands in the graph.
#[derive(Serialize)]
pub struct Check {
    #[serde(flatten)]
    pub(crate) comparison: Verdict,
    pub(crate) node: String,
    pub(crate) operator: String,
    /// Whether it is an output, or was named by the caller. Others are compared only to find where these go wrong.
    pub(crate) requested: bool,
    pub(crate) harmless: bool,
    /// How the other model's tensor was brought into this one's layout.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(crate) aligned_by: Option<Cause>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(crate) cause: Option<Cause>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(crate) top_k: Option<TopK>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(crate) float64: Option<Truth>,
    /// The index of its node in the outline.
    #[serde(skip)]
    pub(crate) position: usize,
    /// The overall error that rounding alone may give a tensor of its type.
    #[serde(skip)]
    pub(super) noise: f64,
}

/// How far each side lies from the result in double precision, as overall errors.
#[derive(Serialize)]
pub(crate) struct Truth {
    pub(crate) defrost_error: f64,
    pub(crate) reference_error: f64,
    pub(crate) nearer: Side,
}

#[derive(Clone, Copy, PartialEq, Serialize)]
#[serde(rename_all = "snake_case")]
pub(crate) enum Side {
    Defrost,
    Reference,
    Neither,
}

/// The node at which the numbers part.
#[derive(Serialize)]
pub struct Divergence {
    #[serde(flatten)]
    pub(crate) node: NodeReport,
    /// The tensor that differs: the node's output, or a weight that it reads.
    pub(crate) tensor: String,
    /// For a constant, the first node that applies it to data.
    pub(crate) read_by: Option<NodeName>,
    /// How many nodes without a reference lie between it and the last tensors that match.
    pub(crate) unchecked_before: usize,
    /// How many earlier tensors fail, but so slightly that rounding could explain it.
    pub(crate) rounded_before: usize,
    /// An earlier node that passes, but at which the error leaps.
    pub(crate) suspect: Option<NodeName>,
    pub(crate) input_cause: Option<InputCause>,
    #[serde(skip)]
    #[cfg_attr(not(feature = "cli"), expect(dead_code, reason = "only the HTML report reads it"))]
    pub(crate) position: usize,
    /// The index of the tensor's check.
    #[serde(skip)]
    pub(crate) check: usize,
}

#[derive(Serialize)]
pub(crate) struct NodeName {
    pub(super) node: String,
    pub(super) operator: String,
}

/// A change to an input after which the tensor matches.
#[derive(Serialize)]
pub(crate) struct InputCause {
    pub(super) input: String,
    #[serde(flatten)]
    pub(super) cause: Cause,
}

impl Findings {
    /// The number of tensors that match.
    pub fn passed(&self) -> usize {
        self.passed
    }

    /// The number of tensors that differ, other than inner ones that make no output fail.
    pub fn failed(&self) -> usize {
        self.failed
    }

    /// The verdict on each tensor, in the order of the graph.
    pub fn tensors(&self) -> &[Check] {
        &self.tensors
    }

    /// The first node whose result differs although its inputs match.
    pub fn first_divergence(&self) -> Option<&Divergence> {
        self.first_divergence.as_ref()
    }

    pub(crate) fn tally(&self) -> String {
        let harmless = if self.harmless > 0 { format!(", {} harmless", self.harmless) } else { String::new() };
        format!("{} passed, {} failed{harmless}", self.passed, self.failed)
    }
}

impl Check {
    /// The tensor's name. An item of a container has its number after a slash.
    pub fn name(&self) -> &str {
        &self.comparison.name
    }

    /// Whether the tensor matches its reference.
    pub fn passed(&self) -> bool {
        self.comparison.passed
    }

    /// The largest absolute error among the finite values. `None` if the types or the shapes differ.
    pub fn max_abs_error(&self) -> Option<f64> {
        Some(self.comparison.differences.as_ref()?.max_abs_error)
    }

    #[cfg(feature = "cli")]
    pub(crate) fn mark(&self) -> &'static str {
        match (self.comparison.passed, self.harmless) {
            (true, _) => "ok",
            (_, true) => "diff",
            _ => "FAIL",
        }
    }

    pub(crate) fn has_failed(&self) -> bool {
        !self.comparison.passed && !self.harmless
    }

    /// Whether its errors are small against its largest values, if not against each value.
    pub(super) fn is_within_rounding(&self) -> bool {
        let found = self.comparison.differences.as_ref();
        found.is_some_and(|found| found.tolerance.is_some() && found.peak_error <= self.noise)
    }

    /// Whether rounding that has built up could explain it.
    pub(super) fn is_slight(&self) -> bool {
        let found = self.comparison.differences.as_ref();
        found.is_some_and(|found| found.tolerance.is_some() && found.peak_error.is_finite())
            && self.overall_error().is_some_and(|error| error <= BUILT_UP * self.noise)
    }

    /// The length of the difference over that of the reference. `None` if the tensors can't be subtracted.
    pub fn overall_error(&self) -> Option<f64> {
        self.comparison.differences.as_ref()?.overall_error
    }

    /// What was recognised, in phrases.
    pub(crate) fn remarks(&self) -> Vec<String> {
        let cause = self.cause.iter().map(|cause| format!("equal to the reference after {cause}"));
        let aligned = self.aligned_by.iter().map(|change| format!("the reference is taken after {change}"));
        let measures = self.top_k.iter().map(TopK::to_string).chain(self.float64.iter().map(Truth::to_string));
        cause.chain(aligned).chain(measures).collect()
    }
}

impl Divergence {
    /// The node's name in the model's file.
    pub fn node(&self) -> &str {
        &self.node.node
    }

    /// The node's operator.
    pub fn operator(&self) -> &str {
        &self.node.operator
    }

    /// The tensor that differs: the node's output, or a weight that it reads.
    pub fn tensor(&self) -> &str {
        &self.tensor
    }

    /// What else is known of the fault, in sentences.
    pub(crate) fn remarks(&self) -> Vec<String> {
        let read_by = self.read_by.iter().map(|node| format!("it is a constant, which {node} applies"));
        let input_cause = self
            .input_cause
            .iter()
            .map(|InputCause { input, cause }| format!("it matches if the input `{input}` is fed after {cause}"));
        let suspect = self.suspect.iter().map(|node| format!("the error first leaps at {node}, within the tolerance"));
        let unchecked = match self.unchecked_before {
            _ if self.input_cause.is_some() => None,
            0 => None,
            1 => Some("1 node before it has no reference, and may be at fault instead".to_owned()),
            count => Some(format!("{count} nodes before it have no reference, and may be at fault instead")),
        };
        let rounded = (self.rounded_before > 0)
            .then(|| format!("the failures before it ({}) are slight, and may be rounding", self.rounded_before));
        read_by.chain(input_cause).chain(suspect).chain(unchecked).chain(rounded).collect()
    }
}

impl fmt::Display for Findings {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        if let Some(first) = &self.first_divergence {
            let check = &self.tensors[first.check];
            writeln!(f, "first diverging node: `{}` ({})", first.node(), first.operator())?;
            writeln!(f, "  {}: {}", check.name(), check.comparison)?;
            for remark in check.remarks().into_iter().chain(first.remarks()) {
                writeln!(f, "  {remark}")?;
            }
        }
        for note in &self.notes {
            writeln!(f, "{note}")?;
        }
        f.write_str(&self.tally())
    }
}

impl fmt::Debug for Findings {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.debug_struct("Findings").field("passed", &self.passed).field("failed", &self.failed).finish_non_exhaustive()
    }
}

impl fmt::Debug for Check {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.debug_struct("Check").field("name", &self.name()).field("passed", &self.passed()).finish_non_exhaustive()
    }
}

impl fmt::Debug for Divergence {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.debug_struct("Divergence").field("node", &self.node()).field("tensor", &self.tensor).finish_non_exhaustive()
    }
}

impl From<&FileNode> for NodeName {
    fn from(node: &FileNode) -> Self {
        Self { node: node.name.clone(), operator: node.operator.clone() }
    }
}

impl fmt::Display for NodeName {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        write!(f, "`{}` ({})", self.node, self.operator)
    }
}

impl fmt::Display for Truth {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        let nearer = match self.nearer {
            Side::Defrost => "defrost is nearer",
            Side::Reference => "the reference is nearer",
            Side::Neither => "both are as near",
        };
        let ours = self.defrost_error;
        let theirs = self.reference_error;
        write!(f, "{nearer} to float64: defrost is off by {ours:.2e}, the reference by {theirs:.2e}")
    }
}
