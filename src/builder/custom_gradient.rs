//! The means by which a composite brings a gradient of its own.

use std::fmt;
use std::sync::Arc;

use super::{Builder, Value};
use crate::error::Result;
use crate::graph::{Action, Context, Fact, Facts, Handling, Op, Tensors, equal_by_identity};
use crate::ops::gradient::GradientMark;
use crate::tensor::Tensor;

/// Builds a stand-in for a value from that value and from the inputs that its gradient goes to.
type StandIn = dyn for<'b> Fn(Value<'b>, &[Value<'b>]) -> Result<Value<'b>> + Send + Sync;

/// Gives its first input, but has the gradient of a stand-in that is made of the others. That is built only if a
/// gradient arrives, so it costs other runs nothing.
pub(crate) struct CustomGradient(pub(crate) Box<StandIn>);

equal_by_identity!(CustomGradient);

impl Op for CustomGradient {
    fn infer(&self, inputs: &[Fact]) -> Result<Facts> {
        GradientMark::Stop.infer(inputs)
    }

    fn eval(&self, cx: &mut Context, inputs: &mut [Tensor]) -> Result<Tensors> {
        GradientMark::Stop.eval(cx, inputs)
    }

    fn handling(&self) -> Handling {
        Handling::Unchecked
    }
}

impl fmt::Debug for CustomGradient {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str("CustomGradient")
    }
}

impl Builder {
    /// The extreme of the inputs, whose gradient goes in full to each input that equals it.
    pub(crate) fn shared_at_ties<'b>(&'b self, extreme: Value<'b>, inputs: &[Value<'b>]) -> Value<'b> {
        extreme.with_gradient_from(inputs, |extreme, inputs| {
            Ok(inputs.iter().fold(extreme.alike(0.0), |sum, &x| sum + x.equal(extreme).select(x, 0.0)))
        })
    }
}

impl<'b> Value<'b> {
    /// A new value to take a gradient by. Use it in place of this one, of which it hides the contents.
    pub(crate) fn watched(self) -> Self {
        let inputs = [self.wire()][..].into();
        self.builder().add_node(Action::Op(Arc::new(GradientMark::Watch)), inputs, [self.fact().form()])[0]
    }

    pub(crate) fn stop_gradient(self) -> Self {
        self.marked(GradientMark::Stop, &[])
    }

    /// Makes it an error to take a gradient through this value, or from it to the `sources`.
    pub(crate) fn refuse_gradient(self, sources: &[Self], reason: &str) -> Self {
        self.marked(GradientMark::Refuse(reason.into()), sources)
    }

    /// This value, whose gradient goes straight to another of the same type and shape.
    pub(crate) fn with_gradient_of(self, other: Self) -> Self {
        self.with_gradient_from(&[other], |_, other| Ok(other[0]))
    }

    /// This value, with the gradient of the one of the same type and shape that `stand_in` makes of it and the inputs.
    pub(crate) fn with_gradient_from(
        self,
        inputs: &[Self],
        stand_in: impl for<'a> Fn(Value<'a>, &[Value<'a>]) -> Result<Value<'a>> + Send + Sync + 'static,
    ) -> Self {
        self.marked(CustomGradient(Box::new(stand_in)), inputs)
    }

    fn marked(self, mark: impl Op, others: &[Self]) -> Self {
        if self.dtype().has_gradient() { self.builder().apply(mark, &[&[self], others].concat()) } else { self }
    }
}
