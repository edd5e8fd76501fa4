//! Checks the caller's tensors against the model, and decides how much of their shapes a prepared graph may rely on.

use std::collections::HashMap;

use crate::error::{Error, Result};
use crate::graph::{Dim, Fact, Symbol};
use crate::tensor::{DType, Tensor};

/// A fed tensor as a prepared graph knows it.
#[derive(PartialEq)]
pub(super) struct Feed {
    pub(super) name: String,
    pub(super) fact: Fact,
}

/// An optional input may be given just the value that it is to hold.
pub(super) fn wanted(expected: &Fact, tensor: &Tensor) -> Fact {
    let is_bare = expected.dtype == DType::Optional && tensor.dtype() != DType::Optional;
    if is_bare { expected.item() } else { expected.clone() }
}

pub(crate) fn check(name: &str, expected: &Fact, tensor: &Tensor) -> Result<()> {
    let (expected, given) = (wanted(expected, tensor), Fact::form_of(tensor));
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
        let dims = (0..).zip(tensor.shape()).map(|(axis, &size)| match expected.dim(axis) {
            _ if size == 0 => Dim::Known(0),
            Dim::Known(_) => size.into(),
            Dim::Unknown => self.fresh(None),
            named => {
                let fresh = self.fresh(Some(named.to_string().into()));
                self.named.entry((named, size)).or_insert(fresh).clone()
            }
        });
        Fact::new(tensor.dtype(), dims)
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
