//! Finds the first node that yields NaN or an infinity.

use std::collections::HashSet;

use serde::Serialize;

use super::findings::NodeName;
use super::node::NodeReport;
use super::pairs::Pairs;
use super::runner::{Runner, Version};
use crate::error::Result;
use crate::graph::{Op, Origin};
use crate::import::Role;
use crate::tensor::{DType, Tensor};

#[derive(Serialize)]
pub(crate) struct NonFinite {
    #[serde(flatten)]
    pub(crate) node: NodeReport,
    pub(crate) tensor: String,
    #[serde(flatten)]
    pub(crate) counts: Counts,
    /// If the node is a loop, a branch or a call, the first node inside it that yields one.
    pub(crate) inside: Option<NodeName>,
    /// If the node yields only infinities, which a mask may do on purpose, the first node that yields NaN.
    pub(crate) first_nan: Option<NodeName>,
    /// Whether the graph as imported yields none.
    pub(crate) only_optimized: bool,
    pub(crate) outputs_are_finite: bool,
}

#[derive(Clone, Copy, Default, Serialize)]
pub(crate) struct Counts {
    pub(crate) values: usize,
    pub(crate) nans: usize,
    pub(crate) infinities: usize,
}

impl Counts {
    fn of(tensors: &[Tensor]) -> Result<Self> {
        tensors.iter().try_fold(Self::default(), |mut counts, tensor| counts.add(tensor).map(|()| counts))
    }

    fn add(&mut self, tensor: &Tensor) -> Result<()> {
        let dtype = tensor.dtype();
        if dtype.is_float() || dtype.is_complex() {
            let wide = tensor.cast(if dtype.is_complex() { DType::C128 } else { DType::F64 })?;
            let values: &[f64] = bytemuck::cast_slice(wide.aligned_bytes());
            self.values += values.len();
            self.nans += values.iter().filter(|value| value.is_nan()).count();
            self.infinities += values.iter().filter(|value| value.is_infinite()).count();
        }
        tensor.items().unwrap_or_default().iter().try_for_each(|item| self.add(item))
    }

    fn are_finite(self) -> bool {
        self.nans + self.infinities == 0
    }
}

impl Runner<'_> {
    /// Looks at each tensor on the way to the outputs. An infinite constant, such as a bound, is no finding.
    pub(crate) fn first_non_finite(self, outputs: &[String]) -> Result<Option<NonFinite>> {
        let Pairs { outline, mut targets, .. } = Pairs::new(self, outputs, |_, _| true)?;
        let is_constant = outline.constant_nodes();
        let is_stored = |index: usize| {
            let node = &outline.nodes[index];
            node.role == Role::Stored
                || (is_constant[index] && matches!(&*node.operator, "Identity" | "ReadVariableOp"))
        };
        targets.retain(|target| target.request.is_some() || !is_stored(target.position));
        let names: Vec<String> = targets.iter().map(|target| target.name.clone()).collect();
        let marks: Vec<bool> = targets.iter().map(|target| target.request.is_some()).collect();
        let outer: HashSet<&str> = outline.nodes.iter().map(|node| node.name.as_str()).collect();

        let optimized = self.options.optimize.then_some(Version::OptimizedFor(&marks));
        for version in [Version::Imported].into_iter().chain(optimized) {
            let mut inside = None;
            let mut watch = |origin: &Origin, _: &dyn Op, results: &[Tensor], _| {
                // A loop's lists would be counted again in each round.
                let is_looked_at =
                    !outer.contains(&*origin.name) && !results.iter().any(|result| result.dtype().is_container());
                if inside.is_none() && is_looked_at && !Counts::of(results)?.are_finite() {
                    inside = Some(NodeName { node: origin.name.to_string(), operator: origin.operator.to_string() });
                }
                Ok(())
            };
            let tensors = self.tap(&names, version, None, Some(&mut watch))?;
            let counts = tensors.iter().map(|tensor| Counts::of(tensor.as_slice())).collect::<Result<Vec<_>, _>>()?;
            let Some(first) = counts.iter().position(|counts| !counts.are_finite()) else { continue };
            let node = |target: usize| &outline.nodes[targets[target].position];
            let first_nan = counts.iter().position(|counts| counts.nans > 0).filter(|&target| target != first);
            return Ok(Some(NonFinite {
                node: NodeReport::new(node(first), self, |_| None),
                tensor: names[first].clone(),
                counts: counts[first],
                inside: inside.filter(|_| node(first).has_body),
                first_nan: first_nan.map(|target| node(target).into()),
                only_optimized: matches!(version, Version::OptimizedFor(_)),
                outputs_are_finite: counts
                    .iter()
                    .zip(&marks)
                    .all(|(counts, is_output)| !is_output || counts.are_finite()),
            }));
        }
        Ok(None)
    }
}
