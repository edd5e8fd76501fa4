//! Marks that change no value, and tell a gradient where to go. The optimiser removes them.

use std::sync::Arc;

use crate::error::Result;
use crate::graph::{Context, Fact, Facts, Handling, Op, Tensors, one};
use crate::tensor::Tensor;

/// Gives its first input.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) enum GradientMark {
    /// A value that a gradient is taken by. Nothing is known of its contents, so nothing is folded into constants.
    Watch,
    Stop,
    /// A gradient that is bound for any of its inputs is an error with this message.
    Refuse(Arc<str>),
}

impl Op for GradientMark {
    fn infer(&self, inputs: &[Fact]) -> Result<Facts> {
        one(inputs[0].clone())
    }

    fn eval(&self, _: &mut Context, inputs: &mut [Tensor]) -> Result<Tensors> {
        one(inputs[0].take())
    }

    fn handling(&self) -> Handling {
        Handling::Unchecked
    }

    fn takes_unknown_types(&self) -> bool {
        true
    }
}
