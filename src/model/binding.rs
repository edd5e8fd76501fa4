//! Ties the tensors of a run to the prepared graph that takes them.

use std::sync::Arc;

use foldhash::HashMap;
use smallvec::SmallVec;

use super::Model;
use super::feeds::{self, Feed, Symbols};
use super::prepared::Prepared;
use crate::error::Result;
use crate::graph::{Fact, SessionState};
use crate::import::names::given_twice;
use crate::ops::Variables;
use crate::tensor::{DType, Shape, Tensor};

/// Named tensors, in the caller's order.
pub(super) type Inputs<'a> = SmallVec<[(&'a str, Tensor); 4]>;

/// The inputs and the outputs of a session's latest run, and the graph that was prepared for them.
pub(super) struct Binding {
    /// In the caller's order.
    inputs: Vec<BoundInput>,
    /// For each input of the graph, its position in that order.
    positions: Vec<usize>,
    pub(super) fetches: Arc<[String]>,
    pub(super) prepared: Arc<Prepared>,
    /// The [revision](Variables::revision) of the session's variables for which the graph is known to be right.
    revision: usize,
}

struct BoundInput {
    name: String,
    dtype: DType,
    shape: Shape,
}

/// What the model wants of each tensor that a session has been fed. Finding that out can take an import.
#[derive(Default)]
pub(super) struct Expectations(HashMap<String, Fact>);

impl Expectations {
    /// Checks the inputs. Gives them as a graph is prepared for them, each with its position in the caller's order.
    pub(super) fn feeds(&mut self, model: &Model, inputs: &Inputs) -> Result<(Vec<Feed>, Vec<usize>)> {
        let mut positions: Vec<usize> = (0..inputs.len()).collect();
        positions.sort_unstable_by_key(|&position| inputs[position].0);
        if let Some(pair) = positions.windows(2).find(|pair| inputs[pair[0]].0 == inputs[pair[1]].0) {
            return Err(given_twice(inputs[pair[0]].0));
        }
        for (name, tensor) in inputs {
            if !self.0.contains_key(*name) {
                self.0.insert(name.to_string(), model.expected(name)?);
            }
            feeds::check(name, &self.0[*name], tensor)?;
        }
        let mut symbols = Symbols::default();
        let mut feeds = Vec::with_capacity(inputs.len());
        for (name, tensor) in positions.iter().map(|&position| &inputs[position]) {
            let fact = symbols.generalize(&feeds::wanted(&self.0[*name], tensor), tensor);
            feeds.push(Feed { name: name.to_string(), fact });
        }
        Ok((feeds, positions))
    }
}

impl Binding {
    /// `revision` is that of the session's variables from before the graph was chosen.
    pub(super) fn new(
        inputs: &Inputs,
        positions: Vec<usize>,
        fetches: Arc<[String]>,
        prepared: Arc<Prepared>,
        revision: usize,
    ) -> Self {
        let bind = |(name, tensor): &(&str, Tensor)| BoundInput {
            name: name.to_string(),
            dtype: tensor.dtype(),
            shape: tensor.shape().into(),
        };
        Self { inputs: inputs.iter().map(bind).collect(), positions, fetches, prepared, revision }
    }

    /// Whether these inputs have the names, the types and the shapes of the bound ones.
    pub(super) fn takes(&self, inputs: &Inputs) -> bool {
        let is_same = |(bound, (name, tensor)): (&BoundInput, &(&str, Tensor))| {
            bound.name == *name
                && bound.dtype == tensor.dtype()
                && bound.shape[..] == *tensor.shape()
                && !bound.dtype.is_container()
        };
        self.inputs.len() == inputs.len() && self.inputs.iter().zip(inputs).all(is_same)
    }

    /// Whether no variable has begun to change since the graph was chosen.
    pub(super) fn is_current(&self, session: &SessionState) -> bool {
        self.prepared.assumptions.is_empty() || revision_of(session) == self.revision
    }

    /// Moves the tensors out, in the order of the graph's inputs.
    pub(super) fn arrange(&self, inputs: &mut Inputs) -> impl Iterator<Item = Tensor> {
        self.positions.iter().map(|&position| inputs[position].1.take())
    }
}

pub(super) fn revision_of(session: &SessionState) -> usize {
    session.with(|variables: &mut Variables| variables.revision)
}
