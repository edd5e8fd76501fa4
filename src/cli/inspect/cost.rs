//! A model's size, and the work of one run.

use std::collections::HashSet;

use serde::Serialize;

use crate::graph::{Action, Block, Graph};
use crate::tensor::{DType, Tensor};

/// The stored numbers, less single ones and those of the types that shapes and indices have.
#[derive(Default, Serialize)]
pub(super) struct Parameters {
    count: usize,
    bytes: usize,
}

impl Parameters {
    pub(super) fn of(graph: &Graph) -> Self {
        let mut parameters = Self::default();
        let mut seen = HashSet::new();
        let mut blocks = vec![&graph.body];
        let is_weight = |tensor: &Tensor| {
            let is_other = matches!(tensor.dtype(), DType::I32 | DType::I64 | DType::Bool);
            tensor.len() > 1 && tensor.dtype().width().is_some() && !is_other
        };
        while let Some(block) = blocks.pop() {
            for node in &block.nodes {
                blocks.extend(node.action.blocks());
                if let Action::Const(tensor) = &node.action
                    && is_weight(tensor)
                    && seen.insert(tensor.bytes().as_ptr_range())
                {
                    parameters.count += tensor.len();
                    parameters.bytes += tensor.bytes().len();
                }
            }
        }
        parameters
    }

    pub(super) fn describe(&self) -> String {
        format!("{} ({}B)", rounded(self.count).trim_end(), rounded(self.bytes))
    }
}

/// The work of matrix products and convolutions. Of a branch, the dearer arm counts.
#[derive(Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord, Serialize)]
pub(super) struct MultiplyAdds {
    /// Outside of loops.
    count: usize,
    /// In one round of each loop.
    per_round: usize,
    /// The products that are left out, because their sizes depend on the data.
    uncounted: usize,
}

impl MultiplyAdds {
    pub(super) fn of(graph: &Graph, block: &Block) -> Self {
        let of_nodes = block.nodes.iter().map(|node| {
            let inner = node.action.blocks().map(|inner| Self::of(graph, inner));
            match (&node.action, node.multiply_adds(|wire| graph.fact(wire).form())) {
                (Action::Loop(_), _) => {
                    let round = inner.fold(Self::default(), Self::plus);
                    Self { count: 0, per_round: round.count.saturating_add(round.per_round), ..round }
                }
                (_, Some(work)) => {
                    Self { count: work.size().unwrap_or(0), per_round: 0, uncounted: work.size().is_none().into() }
                }
                (_, None) => inner.max().unwrap_or_default(),
            }
        });
        of_nodes.fold(Self::default(), Self::plus)
    }

    fn plus(self, other: Self) -> Self {
        Self {
            count: self.count.saturating_add(other.count),
            per_round: self.per_round.saturating_add(other.per_round),
            uncounted: self.uncounted + other.uncounted,
        }
    }

    pub(super) fn describe(&self) -> String {
        let mut text = rounded(self.count).trim_end().to_owned();
        if self.per_round > 0 {
            text += &format!(", and {} for a round of each loop", rounded(self.per_round).trim_end());
        }
        if self.uncounted > 0 {
            text += &format!(", and {} products of dynamic size", self.uncounted);
        }
        text
    }
}

/// `999 `, `1.0 k` or `25.6 M`: a unit may follow.
fn rounded(count: usize) -> String {
    let prefixes = [(1e12, "T"), (1e9, "G"), (1e6, "M"), (1e3, "k")];
    let fitting = prefixes.into_iter().find(|(unit, _)| count as f64 >= unit * 0.99995);
    fitting.map_or_else(|| format!("{count} "), |(unit, prefix)| format!("{:.1} {prefix}", count as f64 / unit))
}
