//! Activation functions that kernels don't have.

use super::Value;
use crate::ops::Unary;

impl Value<'_> {
    /// `x`, but `alpha * (exp(x) - 1)` where it is negative.
    pub(crate) fn elu(self, alpha: f64) -> Self {
        let below = self.expm1_below_zero();
        self.less(0.0).select(if alpha == 1.0 { below } else { below * alpha }, self)
    }

    /// For a result that is used only where `x` is negative. Elsewhere it may overflow, but its gradient does not.
    pub(crate) fn expm1_below_zero(self) -> Self {
        self.apply(Unary::Expm1).with_gradient_from(&[self], |_, x| Ok(x[0].min(0.0).exp()))
    }

    pub(crate) fn softsign(self) -> Self {
        self / (self.abs() + 1.0)
    }
}
