//! Ties the tensors of a run to the prepared graph that takes them.

use std::sync::Arc;

use foldhash::HashMap;
use smallvec::SmallVec;

use super::Model;
use super::feeds::{self, Feed, Symbols};
use super::prepared::{Prepared, Request};
use crate::error::Result;
use crate::graph::{Dim, Fact, SessionState, Symbol};
use crate::import::names::given_twice;
use crate::ops::Variables;
use crate::tensor::{DType, Tensor};

/// Named tensors, in the caller's order.
pub(super) type Inputs<'a> = SmallVec<[(&'a str, Tensor); 4]>;

/// The inputs and the outputs of a session's latest run, and the graph that was prepared for them.
pub(super) struct Binding {
    /// In the caller's order.
    inputs: Vec<BoundInput>,
    /// For each input of the graph, its position in that order.
    positions: Vec<usize>,
    /// How many open sizes there are.
    symbols: usize,
    /// Those that have one name and differ. If they become equal, a graph that knows so is chosen, as in a new session.
    namesakes: Vec<[usize; 2]>,
    pub(super) fetches: Arc<[String]>,
    pub(super) prepared: Arc<Prepared>,
    /// The [revision](Variables::revision) of the session's variables for which the graph is known to be right.
    revision: usize,
}

struct BoundInput {
    name: String,
    dtype: DType,
    axes: SmallVec<[Axis; 4]>,
}

/// What the graph relies on about the size of an input's axis.
#[derive(Clone, Copy)]
enum Axis {
    Fixed(usize),
    /// It is not 0, and equals the other sizes with this number.
    Open(usize),
}

/// What the model wants of each tensor that a session has been fed. Finding that out can take an import.
#[derive(Default)]
pub(super) struct Expectations(HashMap<String, Fact>);

impl Expectations {
    pub(super) fn of(&mut self, model: &Model, name: &str) -> Result<&Fact> {
        if !self.0.contains_key(name) {
            self.0.insert(name.to_owned(), model.expected(name)?);
        }
        Ok(&self.0[name])
    }

    /// Checks the inputs. Gives them as a graph is prepared for them, each with its position in the caller's order.
    pub(super) fn feeds(&mut self, model: &Model, inputs: &Inputs) -> Result<(Vec<Feed>, Vec<usize>)> {
        let mut positions: Vec<usize> = (0..inputs.len()).collect();
        positions.sort_unstable_by_key(|&position| inputs[position].0);
        if let Some(pair) = positions.windows(2).find(|pair| inputs[pair[0]].0 == inputs[pair[1]].0) {
            return Err(given_twice(inputs[pair[0]].0));
        }
        for (name, tensor) in inputs {
            feeds::check(name, self.of(model, name)?, tensor)?;
        }
        let mut symbols = Symbols::default();
        let mut feeds = Vec::with_capacity(inputs.len());
        for (name, tensor) in positions.iter().map(|&position| &inputs[position]) {
            let fact = symbols.generalize(&feeds::wanted(&self.0[*name], tensor), tensor);
            feeds.push(Feed { name: name.to_string(), fact });
        }
        Ok((feeds, positions))
    }

    /// What [`Self::feeds`] will give once the inputs are no longer empty. It must have checked these ones.
    pub(super) fn feeds_once_filled(&self, inputs: &Inputs, positions: &[usize]) -> Vec<Feed> {
        let axes = |(name, tensor): &(&str, Tensor)| -> Vec<(Dim, usize)> {
            (0..).zip(tensor.shape()).map(|(axis, &size)| (self.0[*name].dim(axis), size)).collect()
        };
        let filled: Vec<(Dim, usize)> = inputs.iter().flat_map(axes).filter(|&(_, size)| size > 0).collect();
        let later_size = |(dim, size): (Dim, usize)| match dim {
            Dim::Formula(_) | Dim::Unknown if size == 0 => {
                filled.iter().find(|(other, _)| *other == dim).map_or(1, |found| found.1)
            }
            _ => size,
        };
        let mut symbols = Symbols::default();
        let mut feeds = Vec::with_capacity(inputs.len());
        for input @ (name, tensor) in positions.iter().map(|&position| &inputs[position]) {
            let sizes: Vec<usize> = axes(input).into_iter().map(later_size).collect();
            let fact = Fact::new(tensor.dtype(), symbols.for_sizes(&self.0[*name], &sizes));
            feeds.push(Feed { name: name.to_string(), fact });
        }
        feeds
    }
}

impl Binding {
    /// `revision` is that of the session's variables from before the graph was chosen.
    pub(super) fn new(request: Request, positions: Vec<usize>, prepared: Arc<Prepared>, revision: usize) -> Self {
        let mut names = Vec::new();
        let mut axis = |dim: &Dim| match dim.symbols()[..] {
            [Symbol::Input { id, name }] => {
                names.resize(names.len().max(id + 1), None);
                names[*id].clone_from(name);
                Axis::Open(*id)
            }
            _ => Axis::Fixed(dim.size().unwrap_or(usize::MAX)),
        };
        let mut inputs = Vec::with_capacity(positions.len());
        for (Feed { name, fact }, position) in request.feeds.into_iter().zip(&positions) {
            let axes = fact.dims.iter().flatten().map(&mut axis).collect();
            inputs.push((position, BoundInput { name, dtype: fact.dtype, axes }));
        }
        inputs.sort_unstable_by_key(|&(position, _)| position);
        let inputs = inputs.into_iter().map(|(_, input)| input).collect();
        let mut namesakes = Vec::new();
        for (later, name) in names.iter().enumerate().filter(|(_, name)| name.is_some()) {
            namesakes.extend((0..later).filter(|&earlier| names[earlier] == *name).map(|earlier| [earlier, later]));
        }
        Self { inputs, positions, symbols: names.len(), namesakes, fetches: request.fetches, prepared, revision }
    }

    /// Whether these inputs would get the bound graph. They may have other sizes than the latest ones.
    pub(super) fn takes(&self, inputs: &Inputs) -> bool {
        let mut sizes = SmallVec::<[usize; 8]>::from_elem(0, self.symbols);
        let mut has_size = |(axis, &size): (&Axis, &usize)| match *axis {
            Axis::Fixed(own) => size == own,
            Axis::Open(symbol) => size > 0 && [0, size].contains(&std::mem::replace(&mut sizes[symbol], size)),
        };
        let fits = |(bound, (name, tensor)): (&BoundInput, &(&str, Tensor))| {
            bound.name == *name
                && bound.dtype == tensor.dtype()
                && !bound.dtype.is_container()
                && bound.axes.len() == tensor.rank()
                && bound.axes.iter().zip(tensor.shape()).all(&mut has_size)
        };
        self.inputs.len() == inputs.len()
            && self.inputs.iter().zip(inputs).all(fits)
            && self.namesakes.iter().all(|&[one, other]| sizes[one] != sizes[other])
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
