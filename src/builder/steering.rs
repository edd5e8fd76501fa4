//! The means by which a composite brings a gradient of its own.

use std::sync::Arc;

use super::{Builder, Value};
use crate::graph::Action;
use crate::ops::gradient::Steer;

impl Builder {
    /// The extreme of the inputs, whose gradient goes in full to each input that equals it.
    pub(crate) fn shared_at_ties<'b>(&'b self, extreme: Value<'b>, inputs: &[Value<'b>]) -> Value<'b> {
        extreme.steer(Steer::Ties, inputs)
    }
}

impl Value<'_> {
    /// A new value to take a gradient by. Use it in place of this one, of which it hides the contents.
    pub(crate) fn watched(self) -> Self {
        let inputs = [self.wire()][..].into();
        self.builder().add_node(Action::Op(Arc::new(Steer::Watch)), inputs, [self.fact().form()])[0]
    }

    pub(crate) fn stop_gradient(self) -> Self {
        self.steer(Steer::Stop, &[])
    }

    pub(crate) fn refuse_gradient(self, reason: &str) -> Self {
        self.steer(Steer::Refuse(reason.into()), &[])
    }

    /// This value, with the gradient of another of the same type and shape.
    pub(crate) fn with_gradient_of(self, other: Self) -> Self {
        self.steer(Steer::Divert, &[other])
    }

    fn steer(self, steer: Steer, others: &[Self]) -> Self {
        if self.dtype().has_gradient() { self.builder().apply(steer, &[&[self], others].concat()) } else { self }
    }
}
