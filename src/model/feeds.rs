//! Checks the caller's tensors against the model, and decides how much of their shapes a prepared graph may rely on.

use foldhash::HashMap;

use crate::error::{Error, Result};
use crate::graph::{Dim, Dims, Fact, Symbol};
use crate::import::Input;
use crate::tensor::{DType, Tensor};

/// A fed tensor as a prepared graph knows it.
#[derive(Clone, PartialEq)]
pub(super) struct Feed {
    pub(super) name: String,
    pub(super) fact: Fact,
}

/// The feeds of a run that gives the required inputs, with equal sizes where their names are, and none of them 0.
pub(super) fn of_declared(mut inputs: Vec<Input>) -> Vec<Feed> {
    inputs.retain(|input| !input.has_default);
    inputs.sort_unstable_by(|a, b| a.name.cmp(&b.name));
    let mut symbols = Symbols::default();
    let feed = |Input { name, fact, .. }| {
        let fact = match fact.rank() {
            _ if fact.dtype.is_container() => Fact::container(fact.dtype, &Fact::any(fact.item().dtype)),
            Some(rank) => {
                let sizes: Vec<usize> = (0..rank as i64).map(|axis| fact.dim(axis).size().unwrap_or(1)).collect();
                Fact::new(fact.dtype, symbols.for_sizes(&fact, &sizes))
            }
            None => fact,
        };
        Feed { name, fact }
    };
    inputs.into_iter().map(feed).collect()
}

/// An optional input may be given just the value that it is to hold.
pub(super) fn wanted(expected: &Fact, tensor: &Tensor) -> Fact {
    let is_bare = expected.dtype == DType::Optional && tensor.dtype() != DType::Optional;
    if is_bare { expected.item() } else { expected.clone() }
}

pub(crate) fn check(name: &str, expected: &Fact, tensor: &Tensor) -> Result<()> {
    let expected = wanted(expected, tensor);
    let given = Fact::form_of(tensor);
    if expected.admits(&given) {
        return Ok(());
    }
    let error = Error::input(format_args!("input `{name}` wants {expected}, but is given {given}"));
    let shape = tensor.shape();
    let would_fit = |shape: Vec<usize>| expected.admits(&Fact::new(tensor.dtype(), shape));
    Err(match shape {
        [batch, channels, space @ ..] if would_fit([&[*batch], space, &[*channels]].concat()) => {
            error.with_hint("the channels seem to come first; this model takes them last")
        }
        [batch, space @ .., channels] if would_fit([&[*batch, *channels], space].concat()) => {
            error.with_hint("the channels seem to come last; this model takes them first")
        }
        _ if would_fit([&[1], shape].concat()) => error.with_hint("the batch axis seems to be missing"),
        _ => error,
    })
}

/// Gives the sizes that a model leaves open their symbols.
///
/// Sizes with one name share a symbol only if they really are equal: exporters give one name to sizes that differ.
#[derive(Default)]
pub(super) struct Symbols {
    named: HashMap<(Dim, usize), Dim>,
    count: usize,
}

impl Symbols {
    pub(super) fn generalize(&mut self, expected: &Fact, tensor: &Tensor) -> Fact {
        if tensor.dtype().is_container() {
            let is_declared = expected.item().dtype != DType::Unknown;
            return if is_declared {
                Fact::container(tensor.dtype(), &Fact::any(expected.item().dtype))
            } else {
                Fact::form_of(tensor)
            };
        }
        Fact::new(tensor.dtype(), self.for_sizes(expected, tensor.shape()))
    }

    pub(super) fn for_sizes(&mut self, expected: &Fact, sizes: &[usize]) -> Dims {
        let dim = |(axis, &size): (i64, &usize)| match expected.dim(axis) {
            _ if size == 0 => Dim::Known(0),
            Dim::Known(_) => size.into(),
            Dim::Unknown => self.fresh(None),
            named => {
                let key = (named, size);
                if !self.named.contains_key(&key) {
                    let fresh = self.fresh(Some(key.0.to_string().into()));
                    self.named.insert(key.clone(), fresh);
                }
                self.named[&key].clone()
            }
        };
        (0..).zip(sizes).map(dim).collect()
    }

    /// The fact with a symbol for each size that has neither a value nor a name.
    pub(super) fn open(&mut self, declared: &Fact) -> Fact {
        let mut fact = declared.clone();
        fact.dims.iter_mut().flatten().filter(|dim| **dim == Dim::Unknown).for_each(|dim| *dim = self.fresh(None));
        fact
    }

    fn fresh(&mut self, name: Option<std::sync::Arc<str>>) -> Dim {
        self.count += 1;
        Dim::symbol(Symbol::Input { id: self.count, name })
    }
}
