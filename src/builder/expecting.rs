//! Checks of operands' shapes, where broadcasting would hide a misfit. What is open is checked in the run.

use super::Value;
use crate::error::{Result, ensure};
use crate::graph::{Dim, Dims, Fact, show};
use crate::ops::RequireSameShape;

impl Value<'_> {
    /// Insists on these sizes. The run can check only those that are numbers.
    pub(crate) fn expect_dims(self, what: &str, dims: &[Dim]) -> Result<Self> {
        let fact = self.fact();
        let message = || format!("{what} must have the shape {}", show(dims));
        ensure!(fact.admits(&Fact::new(fact.dtype, dims)), "{}, but is {fact}", message());
        for (axis, size) in (0..).zip(dims).filter_map(|(axis, dim)| Some((axis, dim.known()?))) {
            if !fact.dim(axis).is(size) {
                self.builder().require(self.of_rank(dims.len()).size(axis).equal(size), &message());
            }
        }
        Ok(self)
    }

    /// Insists on a vector with a value for each place along an axis of `whole`.
    pub(crate) fn expect_along(self, what: &str, whole: Self, axis: i64) -> Result<Self> {
        self.require_same_size(what, 0, whole, axis);
        self.expect_dims(what, &[whole.fact().dim(axis)])
    }

    /// Completes [`Self::expect_dims`] for a size that is open: the run compares it with that along an axis of `whole`.
    pub(crate) fn require_same_size(self, what: &str, own_axis: i64, whole: Self, axis: i64) {
        let size = whole.fact().dim(axis);
        if size.known().is_none() && (size == Dim::Unknown || size != self.fact().dim(own_axis)) {
            let message = format!("axis {own_axis} of {what} must be as long as axis {axis} of the input");
            self.builder().require(self.size(own_axis).equal(whole.size(axis)), &message);
        }
    }

    /// Insists that the value broadcasts to a shape without making it larger.
    pub(crate) fn expect_within(self, what: &str, shape: Self) -> Result<Self> {
        let fact = self.fact();
        let outer = shape.fact().elements()?;
        let all = |fits: fn(&Dim, &Dim) -> bool| {
            let fit = |(own, outer): (&Dims, &Dims)| {
                own.len() <= outer.len() && own.iter().rev().zip(outer.iter().rev()).all(|(a, b)| a.is(1) || fits(a, b))
            };
            fact.dims.as_ref().zip(outer.as_ref()).map(fit)
        };
        let may_fit = all(|a, b| a.unify(b).is_some()) != Some(false);
        ensure!(may_fit, "{what}, {fact}, does not broadcast to {}", show(&outer.unwrap_or_default()));
        // Only a size of 1 can grow.
        if all(|a, b| a == b || b.is_at_least(2)) != Some(true) && fact.rank() != Some(0) {
            let own = self.shape();
            let message = format!("{what} would make the result larger");
            let first = shape.size(0) - own.size(0);
            self.builder().require(first.greater_equal(0), &message);
            self.builder().require(own.equal(1) | own.equal(shape.slice(0, first, i64::MAX)), &message);
        }
        Ok(self)
    }

    /// For operands that must not broadcast.
    pub(crate) fn require_same_shape(self, other: Self, what: &str) -> Result<()> {
        self.require_same_shapes(&[other], what)
    }

    /// One node checks them all, however many they are.
    pub(crate) fn require_same_shapes(self, others: &[Self], what: &str) -> Result<()> {
        let ours = self.fact();
        let message = format!("{what} must have the same shape");
        let mut doubtful = vec![self];
        for &other in others {
            let theirs = other.fact();
            ensure!(ours.admits(&theirs.retyped(ours.dtype)), "{message}, but they are {ours} and {theirs}");
            if ours.dims.is_none() || ours.dims != theirs.dims {
                doubtful.push(other);
            }
        }
        if doubtful.len() > 1 {
            self.builder().emit(RequireSameShape(message.into()), &doubtful)?;
        }
        Ok(())
    }
}
