//! Proves from an imported graph that the items of a batch are independent.
//!
//! The proof compares a run on a batch with the runs on each of its items. Every wire gets a [`Form`], which says how
//! its value in the former follows from its values in the latter. An operator for which no rule gives a form counts as
//! mixing the items, so a missing rule costs speed and never gives a wrong result.
//!
//! A model with a fixed batch size has no run on one item. There the same rules show that each item's result is one
//! function of that item, wherever it stands in the batch.

mod axes;
mod effects;
mod form;
mod lists;
mod rules;
mod shaping;
mod sizes;
#[cfg(test)]
mod tests;
mod walk;

pub(crate) use self::effects::Effects;
use self::form::{Form, Rows};
use self::walk::Walk;
use crate::graph::{Dim, Fact, Graph, Wire};
use crate::tensor::DType;

/// What is proven of a graph whose inputs hold a batch.
pub(crate) struct Proof {
    /// Why the items may not run together, unless they may.
    pub(crate) obstacle: Option<String>,
    /// For each result, whether its first axis has one entry for each item.
    pub(crate) has_batch_axis: Vec<bool>,
}

/// The inputs `batched` have a first axis of size `count`, which is a symbol or a number above 1. `names` are those of
/// the results.
pub(crate) fn prove(graph: &Graph, batched: &[Wire], count: &Dim, names: &[String]) -> Proof {
    let mut walk = Walk::new(graph, count);
    for &wire in batched {
        walk.set_input(wire, Form::Rows(Rows::first()));
    }
    walk.block(&graph.body);

    let mut obstacle = Effects::of(graph).obstacle.or(walk.obstacle.clone());
    let mut has_batch_axis = Vec::new();
    for (&wire, name) in graph.body.results.iter().zip(names) {
        let role = walk.role(wire);
        let fact = graph.fact(wire);
        let is_by_item = role.form == Form::Rows(Rows::first()) || role.form == Form::Entries;
        if let Some(origin) = &role.mixed_at {
            obstacle.get_or_insert_with(|| format!("{origin} may mix the items of a batch"));
        } else if !is_by_item {
            obstacle.get_or_insert_with(|| format!("the first axis of `{name}` is not that of the batch"));
        }
        let is_proven = is_by_item && role.mixed_at.is_none();
        has_batch_axis.push(match count {
            // Another axis may have this size by chance.
            Dim::Known(_) => is_proven || (is_by_item && first_size(fact) == *count),
            _ => is_proven || has_one_entry_an_item(fact, count),
        });
    }
    Proof { obstacle, has_batch_axis }
}

/// Whether a value's first axis has size 1 in every run in which `count` is 1.
pub(crate) fn has_one_entry_an_item(fact: &Fact, count: &Dim) -> bool {
    let size = first_size(fact);
    size == *count || size.is(1)
}

/// The size of a tensor's first axis, or the length of a sequence.
fn first_size(fact: &Fact) -> Dim {
    if fact.dtype == DType::Sequence { fact.item_count() } else { fact.dim(0) }
}
