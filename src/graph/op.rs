//! The operator trait.

use std::any::Any;
use std::fmt::Debug;

use smallvec::SmallVec;

use super::{Context, Dim, Fact};
use crate::error::{Error, Result};
use crate::tensor::Tensor;

pub(crate) type Facts = SmallVec<[Fact; 1]>;
pub(crate) type Tensors = SmallVec<[Tensor; 1]>;

/// A primitive operation. It describes itself here, so that no pass needs a list of operators.
///
/// Its `Debug` text shows its attributes, and should be short. It must implement `PartialEq`: the optimiser merges equal
/// operators that have the same inputs.
pub(crate) trait Op: SameOp + Debug + Send + Sync {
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

    /// The name under which a profile lists the operator. By default that of its type.
    #[cfg_attr(not(any(feature = "cli", test)), expect(dead_code, reason = "only the command profiles"))]
    fn name(&self) -> &'static str {
        let path = std::any::type_name::<Self>();
        path.rsplit("::").next().unwrap_or(path)
    }

    /// What is done for the operator around its evaluation.
    fn handling(&self) -> Handling {
        Handling::Arithmetic
    }

    /// What the operator does besides computing its outputs.
    fn effect(&self) -> Effect {
        Effect::None
    }

    /// Whether the inputs broadcast, and each element of the one output follows from the inputs' elements at its place.
    fn is_element_wise(&self) -> bool {
        false
    }

    /// Whether the one output is the first input in another shape, over the same memory.
    fn is_view(&self) -> bool {
        false
    }

    /// Whether small inputs give small outputs, although `infer` can't tell their sizes.
    fn has_bounded_outputs(&self) -> bool {
        false
    }

    /// The work of a matrix product or a convolution, by its definition. No other operator counts any.
    fn multiply_adds(&self, _inputs: &[Fact], _outputs: &[Fact]) -> Option<Dim> {
        None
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

/// What an operator does besides computing its outputs. No pass folds, merges, drops or reorders one that has an effect.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Effect {
    None,
    /// It is there in order to fail if its inputs are wrong.
    Check,
    /// It reads the session's variables or tables, or gives them their first values.
    ReadsState,
    /// It changes them.
    ChangesState,
    /// It moves one of the session's random streams on.
    DrawsRandom,
    /// It is built only during the run, and may do any of these.
    Unknown,
}

/// Equality between operators whose types may differ. Each type with `PartialEq` has it.
pub(crate) trait SameOp: Any {
    fn is_same_as(&self, other: &dyn Op) -> bool;
}

impl<T: Any + PartialEq> SameOp for T {
    fn is_same_as(&self, other: &dyn Op) -> bool {
        (other as &dyn Any).downcast_ref() == Some(self)
    }
}

/// Implements `PartialEq` for operators whose contents can't be compared, such as closures. Each equals only itself.
macro_rules! equal_by_identity {
    ($op:ty) => {
        impl PartialEq for $op {
            fn eq(&self, other: &Self) -> bool {
                std::ptr::eq(self, other)
            }
        }
    };
}
pub(crate) use equal_by_identity;

impl dyn Op {
    pub(crate) fn downcast<T: Op>(&self) -> Option<&T> {
        (self as &dyn Any).downcast_ref()
    }

    pub(crate) fn has_effects(&self) -> bool {
        self.effect() != Effect::None
    }
}

impl PartialEq for dyn Op {
    fn eq(&self, other: &Self) -> bool {
        self.is_same_as(other)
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
