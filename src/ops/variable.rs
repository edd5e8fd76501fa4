//! Variables, which keep their values in a session's state.

use std::fmt;
use std::sync::Arc;

use foldhash::HashMap;

use crate::error::{Error, Result, ensure};
use crate::graph::{Context, Effect, Fact, Facts, Handling, Op, Tensors, exactly, one};
use crate::tensor::{DType, Tensor};

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(crate) struct VariableId {
    /// Tells apart the models that one graph has imported, whose variables may have the same names.
    pub(crate) model: u64,
    pub(crate) name: Arc<str>,
}

/// A `fact` holds for every value of the variable.
#[derive(Clone, Debug, PartialEq)]
pub(crate) enum Variable {
    /// Gives the latest value that was written, or else the `first`.
    Read { id: VariableId, fact: Fact, first: Option<Tensor> },
    /// Takes the new value, and has no outputs.
    Write { id: VariableId, fact: Fact },
    /// Whether a value has been written.
    IsSet(VariableId),
}

/// How much of a variable changes.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Mutability {
    Constant,
    Values,
    ValuesAndShape,
}

/// What a graph takes for granted about a variable. Most are never assigned, and so are packed like any other weights.
pub(crate) struct Assumption {
    pub(crate) id: VariableId,
    /// What the graph's own nodes change.
    pub(crate) own: Mutability,
    /// What the graph allows for: its own changes, and those of the session that it was built for.
    pub(crate) allowed: Mutability,
}

/// A session's variables. Those that still have their values from the checkpoint are not here.
#[derive(Default)]
pub(crate) struct Variables {
    values: HashMap<VariableId, Tensor>,
    /// What runs have changed. Initialisers don't count.
    mutabilities: HashMap<VariableId, Mutability>,
    /// Goes up whenever one of the mutabilities does.
    pub(crate) revision: usize,
}

impl Variables {
    pub(crate) fn mutability(&self, id: &VariableId) -> Mutability {
        self.mutabilities.get(id).copied().unwrap_or(Mutability::Constant)
    }

    /// Whether a graph that was built for these variables now would assume just the same.
    pub(crate) fn agree_with(&self, assumptions: &[Assumption]) -> bool {
        assumptions.iter().all(|assumption| assumption.own.max(self.mutability(&assumption.id)) == assumption.allowed)
    }

    /// Takes all values out, for sessions to share.
    pub(crate) fn take_all(&mut self) -> Vec<(VariableId, Tensor)> {
        self.values.drain().collect()
    }

    /// Sets the variable, unless it has a value.
    pub(crate) fn initialise(&mut self, id: &VariableId, value: &Tensor) {
        self.values.entry(id.clone()).or_insert_with(|| value.clone());
    }

    /// Gives the value before.
    fn write(&mut self, id: &VariableId, value: Tensor, mutability: Mutability) -> Option<Tensor> {
        if self.mutability(id) < mutability {
            self.mutabilities.insert(id.clone(), mutability);
            self.revision += 1;
        }
        self.values.insert(id.clone(), value)
    }
}

pub(crate) fn no_value(id: &VariableId) -> Error {
    Error::input(format_args!("the variable `{id}` has no value"))
        .with_hint("pass the checkpoint that holds it (LoadOptions::checkpoint), or feed the tensor")
}

impl Op for Variable {
    fn infer(&self, inputs: &[Fact]) -> Result<Facts> {
        match self {
            Self::Read { fact, .. } => one(fact.clone()),
            Self::IsSet(_) => one(Fact::scalar(DType::Bool)),
            Self::Write { id, fact } => {
                let [value] = exactly(inputs)?;
                ensure!(fact.admits(value), "the variable `{id}` is {fact}, so it can't be set to {value}");
                Ok(Facts::new())
            }
        }
    }

    fn eval(&self, cx: &mut Context, inputs: &mut [Tensor]) -> Result<Tensors> {
        let latest = |id| cx.state.session.with(|variables: &mut Variables| variables.values.get(id).cloned());
        match self {
            Self::Read { id, fact, first } => {
                let value = latest(id).or_else(|| first.clone()).ok_or_else(|| no_value(id))?;
                ensure!(
                    fact.admits(&Fact::form_of(&value)),
                    "the variable `{id}` should be {fact}, but it is {value:?}"
                );
                one(value)
            }
            Self::IsSet(id) => one(Tensor::scalar(latest(id).is_some())),
            Self::Write { id, fact } => {
                let mutability = if fact.dims.is_some() { Mutability::Values } else { Mutability::ValuesAndShape };
                let value = inputs[0].take();
                let earlier = cx.state.session.with(|variables: &mut Variables| variables.write(id, value, mutability));
                if let Some(earlier) = earlier {
                    cx.recycle(earlier);
                }
                Ok(Tensors::new())
            }
        }
    }

    fn handling(&self) -> Handling {
        Handling::Exact
    }

    fn effect(&self) -> Effect {
        match self {
            Self::Read { .. } | Self::IsSet(_) => Effect::ReadsState,
            Self::Write { .. } => Effect::ChangesState,
        }
    }

    fn takes_unknown_types(&self) -> bool {
        true
    }
}

impl fmt::Display for VariableId {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str(&self.name)
    }
}
