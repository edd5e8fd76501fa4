//! The walk over a model's nodes: pruning them to those that the fetches need, and keeping their tensors' values.

use std::hash::Hash;

use foldhash::{HashMap, HashSet};

use crate::builder::Value;
use crate::error::{Error, Result};

#[derive(Clone, Copy, PartialEq)]
enum Visit {
    Not,
    Begun,
    Done,
}

/// The `roots` and all that they depend on among `count` nodes, each after its dependencies.
///
/// `cycle` makes the error for a node that depends on itself.
pub(crate) fn needed_in_order(
    count: usize,
    roots: impl IntoIterator<Item = usize>,
    mut dependencies: impl FnMut(usize) -> Result<Vec<usize>>,
    cycle: impl Fn(usize) -> Error,
) -> Result<Vec<usize>> {
    let mut visits = vec![Visit::Not; count];
    let mut order = Vec::new();
    // An explicit stack, since a graph may be far deeper than the thread's.
    let mut path = vec![(None, roots.into_iter().collect::<Vec<_>>().into_iter())];
    while let Some((node, pending)) = path.last_mut() {
        match pending.next().map(|next| (next, visits[next])) {
            Some((_, Visit::Done)) => {}
            Some((next, Visit::Begun)) => return Err(cycle(next)),
            Some((next, Visit::Not)) => {
                visits[next] = Visit::Begun;
                path.push((Some(next), dependencies(next)?.into_iter()));
            }
            None => {
                if let Some(node) = *node {
                    visits[node] = Visit::Done;
                    order.push(node);
                }
                path.pop();
            }
        }
    }
    Ok(order)
}

pub(crate) fn cycle_error() -> Error {
    Error::invalid("it depends on its own output: the graph has a cycle")
}

/// The values of the tensors that a walk has reached, by their keys.
pub(crate) struct Scope<'b, K> {
    /// `None` for an optional input that has been left out.
    values: HashMap<K, Option<Value<'b>>>,
    watched: HashSet<K>,
}

impl<'b, K: Copy + Eq + Hash> Scope<'b, K> {
    /// An empty scope, in which these tensors will be [watched](Value::watched).
    pub(crate) fn watching(watched: impl IntoIterator<Item = K>) -> Self {
        Self { values: HashMap::default(), watched: watched.into_iter().collect() }
    }

    /// Gives a tensor its value, unless it has one. So a feed takes the place of what a node computes.
    pub(crate) fn define(&mut self, key: K, value: impl Into<Option<Value<'b>>>) {
        let is_watched = self.watched.contains(&key);
        self.values
            .entry(key)
            .or_insert_with(|| value.into().map(|value| if is_watched { value.watched() } else { value }));
    }

    pub(crate) fn has(&self, key: K) -> bool {
        self.values.contains_key(&key)
    }

    pub(crate) fn get(&self, key: K) -> Option<Value<'b>> {
        self.values.get(&key).copied().flatten()
    }
}
