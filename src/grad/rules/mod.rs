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

use super::step::{Backward, BackwardStep};
use crate::builder::CustomGradient;
use crate::deferred::Deferred;
use crate::error::{Error, Result};
use crate::graph::Op;
use crate::ops::gradient::{GradientList, GradientMark};
use crate::ops::ml::Forest;
use crate::ops::{Binary, Bins, Distribution, Range, RegionPool, RegionTaps, ResizeBack, Sample, Special, Unary};

/// Gives `None` for any operator but its own.
type Rule = fn(&BackwardStep) -> Option<Result<()>>;

fn rule<T: Backward>(step: &BackwardStep) -> Option<Result<()>> {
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
    &[rule::<Deferred>, rule::<GradientMark>, rule::<CustomGradient>],
];

/// An operator that only moves elements about needs no rule of its own.
pub(super) fn apply(step: &BackwardStep) -> Result<()> {
    let by_rule = FAMILIES.iter().copied().flatten().find_map(|rule| rule(step));
    by_rule.unwrap_or_else(|| movement::by_places(step))
}

/// False if the gradient by this input is zero by definition. That by integers is, and needs no mention.
pub(super) fn passes(op: &dyn Op, input: usize) -> bool {
    let is_zero = matches!(op.downcast(), Some(Unary::Sign | Unary::Floor | Unary::Ceil | Unary::Round))
        || matches!(op.downcast(), Some(Binary::FloorDiv))
        || matches!((op.downcast(), input), (Some(Special::Polygamma), 0) | (Some(Special::NextAfter), 1))
        || matches!(op.downcast(), Some(GradientMark::Stop))
        || matches!((op.downcast(), input), (Some(CustomGradient(_)), 0))
        || matches!((op.downcast(), input), (Some(Range), 1))
        || matches!((op.downcast(), input), (Some(GradientList::Fill), 1))
        || matches!((op.downcast(), input), (Some(ResizeBack(_)), 1))
        || matches!((op.downcast(), input), (Some(RegionPool { bins: Bins::MaxPixel, .. }), 1))
        || matches!((op.downcast(), input), (Some(RegionTaps(_)), 0))
        || matches!(
            op.downcast(),
            Some(Sample { distribution: Distribution::Poisson | Distribution::Categorical, .. })
        )
        || op.downcast::<Forest>().is_some();
    !is_zero
}

impl Backward for GradientMark {
    fn backward(&self, step: &BackwardStep) -> Result<()> {
        if let Self::Refuse(reason) = self {
            return Err(Error::unsupported(reason));
        }
        step.give(0, || step.gradient(0));
        Ok(())
    }
}

impl Backward for CustomGradient {
    fn backward(&self, step: &BackwardStep) -> Result<()> {
        step.through(|_, inputs| Ok(vec![(self.0)(inputs[0], &inputs[1..])?]))
    }
}
