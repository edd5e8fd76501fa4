//! The operator trait.

use std::any::Any;
use std::fmt::Debug;

use smallvec::SmallVec;

use super::{Context, Dim, Fact};
use crate::error::{Error, Result};
use crate::tensor::Tensor;

pub(crate) type Facts = SmallVec<[Fact; 1]>;
pub(crate) type Tensors = SmallVec<[Tensor; 1]>;

/// A primitive operation. Its `Debug` text is its name and its attributes, and should be short.
pub(crate) trait Op: Any + Debug + Send + Sync {
    /// The shape rule: checks the inputs, and says what follows for the outputs.
    ///
    /// It is called while the graph is built, with whatever is known then (the types always are), and again before each
    /// evaluation, with the inputs' exact shapes and values.
    fn infer(&self, inputs: &[Fact]) -> Result<Facts>;

    /// Computes the outputs, usually into [`Context::output`]. It may rely on all that `infer` checked, and is skipped
    /// if `infer` shows that all outputs are empty.
    ///
    /// An input that the run needs no more is not shared: after [`Tensor::take`] it can be changed in place.
    fn eval(&self, cx: &mut Context, inputs: &mut [Tensor]) -> Result<Tensors>;

    fn handling(&self) -> Handling {
        Handling::Arithmetic
    }

    /// The work of a matrix product or a convolution, by its definition. No other operator counts any.
    fn multiply_adds(&self, _inputs: &[Fact], _outputs: &[Fact]) -> Option<Dim> {
        None
    }

    /// Whether the operator reads or changes the run state, or is there in order to fail. No pass folds, merges, drops
    /// or reorders such operators.
    fn has_effects(&self) -> bool {
        false
    }

    /// Whether `infer` checks nothing but types and shapes. Where a plan knows those, it need not be called again.
    fn checks_only_shapes(&self) -> bool {
        false
    }

    /// Whether `infer` copes with inputs whose type only a run will show. Otherwise it never sees any.
    fn takes_unknown_types(&self) -> bool {
        false
    }
}

/// What is done for an operator around its evaluation.
#[derive(Clone, Copy)]
pub(crate) enum Handling {
    /// Floats shorter than `f32` arrive as `f32`, and results are rounded back to the types that `infer` gave.
    Arithmetic,
    /// The output's elements are copies of elements of the inputs whose numbers pass this test. `eval` need only move
    /// packed data; strings, and sizes that are still formulas, go through it as numbered stand-ins.
    Movement(fn(usize) -> bool),
    /// Inputs arrive as they are.
    Exact,
    /// Inputs arrive as they are and `infer` is not called first, so `eval` checks them and sizes its outputs.
    Unchecked,
}

impl dyn Op {
    pub(crate) fn downcast<T: Op>(&self) -> Option<&T> {
        (self as &dyn Any).downcast_ref()
    }
}

/// The result of a shape rule or an evaluation with a single output.
pub(crate) fn one<T>(output: T) -> Result<SmallVec<[T; 1]>> {
    Ok(SmallVec::from_buf([output]))
}

/// The inputs of an operator that takes a fixed number.
pub(crate) fn exactly<T, const N: usize>(inputs: &[T]) -> Result<&[T; N]> {
    inputs.try_into().map_err(|_| Error::invalid(format_args!("expected {N} inputs, but found {}", inputs.len())))
}
