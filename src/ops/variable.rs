//! Variables, which keep their values in the run state.

use std::collections::HashMap;
use std::sync::Arc;

use crate::error::{Error, Result, ensure};
use crate::graph::{Context, Fact, Facts, Handling, Op, Tensors, exactly, one};
use crate::tensor::{DType, Tensor};

/// A `fact` holds for every value of the variable.
#[derive(Clone, Debug, PartialEq)]
pub(crate) enum Variable {
    /// Gives the latest value that was written, or else the `first`.
    Read { name: Arc<str>, fact: Fact, first: Option<Tensor> },
    /// Takes the new value, and has no outputs.
    Write { name: Arc<str>, fact: Fact },
    /// Whether a value has been written.
    IsSet(Arc<str>),
}

#[derive(Default)]
struct Written(HashMap<Arc<str>, Tensor>);

pub(crate) fn no_value(name: &str) -> Error {
    Error::input(format_args!("the variable `{name}` has no value"))
        .with_hint("pass the checkpoint that holds it (--checkpoint), or feed the tensor")
}

impl Variable {
    /// How the name begins of a variable that is written once a session has run the model's initialisers.
    pub(crate) const INITIALISED: &str = "initialised: ";

    pub(crate) fn asks_if_initialised(&self) -> bool {
        matches!(self, Self::IsSet(name) if name.starts_with(Self::INITIALISED))
    }
}

impl Op for Variable {
    fn infer(&self, inputs: &[Fact]) -> Result<Facts> {
        match self {
            Self::Read { fact, .. } => one(fact.clone()),
            Self::IsSet(_) => one(Fact::scalar(DType::Bool)),
            Self::Write { name, fact } => {
                let [value] = exactly(inputs)?;
                ensure!(fact.admits(value), "the variable `{name}` is {fact}, so it can't be set to {value}");
                Ok(Facts::new())
            }
        }
    }

    fn eval(&self, cx: &mut Context, inputs: &mut [Tensor]) -> Result<Tensors> {
        let Written(written) = cx.state.store();
        match self {
            Self::Read { name, fact, first } => {
                let value = written.get(name).or(first.as_ref()).ok_or_else(|| no_value(name))?;
                ensure!(
                    fact.admits(&Fact::form_of(value)),
                    "the variable `{name}` should be {fact}, but it is {value:?}"
                );
                one(value.clone())
            }
            Self::IsSet(name) => one(Tensor::scalar(written.contains_key(name))),
            Self::Write { name, .. } => {
                if let Some(earlier) = written.insert(name.clone(), inputs[0].take()) {
                    cx.recycle(earlier);
                }
                Ok(Tensors::new())
            }
        }
    }

    fn handling(&self) -> Handling {
        Handling::Exact
    }

    fn has_effects(&self) -> bool {
        true
    }

    fn takes_unknown_types(&self) -> bool {
        true
    }
}
