//! The gradient rules of the primitives, one family a file.

mod arithmetic;
mod convolution;
mod linalg;
mod lists;
mod movement;
mod network;
mod reduction;
mod sampling;
mod signal;
mod special;

use super::step::{Backward, Step};
use crate::deferred::Deferred;
use crate::error::{Error, Result};
use crate::graph::Op;
use crate::ops::gradient::{Ledger, Steer};
use crate::ops::ml::Forest;
use crate::ops::{Binary, Distribution, Range, ResizeBack, Sample, Special, Unary};

/// Gives `None` for any operator but its own.
type Rule = fn(&Step) -> Option<Result<()>>;

fn rule<T: Backward>(step: &Step) -> Option<Result<()>> {
    Some(step.op.downcast::<T>()?.backward(step))
}

const FAMILIES: &[&[Rule]] = &[
    arithmetic::RULES,
    convolution::RULES,
    linalg::RULES,
    lists::RULES,
    movement::RULES,
    network::RULES,
    reduction::RULES,
    sampling::RULES,
    signal::RULES,
    special::RULES,
    &[rule::<Deferred>, rule::<Steer>],
];

/// An operator that only moves elements about needs no rule of its own.
pub(super) fn apply(step: &Step) -> Result<()> {
    let by_rule = FAMILIES.iter().copied().flatten().find_map(|rule| rule(step));
    by_rule.unwrap_or_else(|| movement::by_places(step))
}

/// False if the gradient by this input is zero by definition. That by integers is, and needs no mention.
pub(super) fn passes(op: &dyn Op, input: usize) -> bool {
    let is_zero = matches!(op.downcast(), Some(Unary::Sign | Unary::Floor | Unary::Ceil | Unary::Round))
        || matches!(op.downcast(), Some(Binary::FloorDiv))
        || matches!((op.downcast(), input), (Some(Special::Polygamma), 0) | (Some(Special::NextAfter), 1))
        || matches!((op.downcast(), input), (Some(Steer::Stop), _) | (Some(Steer::Divert | Steer::Ties), 0))
        || matches!((op.downcast(), input), (Some(Range), 1))
        || matches!((op.downcast(), input), (Some(Ledger::Fill), 1))
        || matches!((op.downcast(), input), (Some(ResizeBack(_)), 1))
        || matches!(
            op.downcast(),
            Some(Sample { distribution: Distribution::Poisson | Distribution::Categorical, .. })
        )
        || op.downcast::<Forest>().is_some();
    !is_zero
}

impl Backward for Steer {
    fn backward(&self, step: &Step) -> Result<()> {
        let [_, y, dy] = step.main();
        match self {
            Self::Watch | Self::Stop => step.give(0, || dy),
            Self::Refuse(reason) => return Err(Error::unsupported(reason)),
            Self::Divert => step.give(1, || dy),
            Self::Ties => {
                (1..step.inputs.len()).for_each(|at| step.give_summed(at, || step.inputs[at].equal(y).select(dy, 0.0)));
            }
        }
        Ok(())
    }
}
