//! Whether the items of a batch may run together.

use super::Model;
use super::feeds::{Feed, Symbols};
use crate::batching::{Effects, Proof, has_one_entry_an_item, prove};
use crate::error::Result;
use crate::graph::{Dim, Fact, Graph, Shape, Symbol, TensorType};

/// What a model's graph proves of the items along the first axis of its inputs. See [`Model::batching`].
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Batching {
    /// Why the items must run one by one. If it is `None`, they may run together: row `i` of each output is what item
    /// `i` gives in any other batch, up to rounding.
    pub obstacle: Option<String>,
    /// The batch size of a model that takes no other.
    pub fixed_size: Option<usize>,
    /// For each output, whether its first axis has one entry for each item, in a run on one item or on the fixed number.
    /// An axis that has this size only for some values, such as a count of detections, doesn't qualify.
    pub has_batch_axis: Vec<bool>,
    /// Whether a run may change variables or tables. If so, each item needs a session of its own.
    pub changes_state: bool,
    /// Whether a run may draw random numbers. If so, each item needs [a seed](crate::Session::reseed) of its own.
    pub is_random: bool,
}

impl Model {
    /// Finds out from the graph, without a run, whether items may be joined along the first axis of the inputs
    /// `batched`, and their results be split along the first axis of `outputs`. The inputs `shared` are fed too, with
    /// one value for all items. With no `outputs`, they are the model's own.
    ///
    /// Each input comes with what is known of its shape beyond what the model declares, which may be
    /// [nothing](Shape::UNKNOWN). The answer holds for all inputs of such shapes that are not empty.
    ///
    /// ```
    /// use defrost::{Model, Shape};
    ///
    /// let model = Model::load("testdata/digits/tensorflow/model.pb")?;
    /// assert_eq!(model.batching(&[("image", Shape::UNKNOWN)], &[], &[])?.obstacle, None);
    /// # Ok::<(), defrost::Error>(())
    /// ```
    pub fn batching(&self, batched: &[(&str, Shape)], shared: &[(&str, Shape)], outputs: &[&str]) -> Result<Batching> {
        let _scope = self.scope().enter();
        self.find_batching(batched, shared, outputs).map_err(|error| self.locate(error))
    }

    fn find_batching(&self, batched: &[(&str, Shape)], shared: &[(&str, Shape)], outputs: &[&str]) -> Result<Batching> {
        let mut fetches: Vec<String> = outputs.iter().map(ToString::to_string).collect();
        if fetches.is_empty() {
            fetches = self.source().outputs();
        }
        let mut feeds = Vec::new();
        for (name, shape) in batched.iter().chain(shared) {
            feeds.push(Feed { name: name.to_string(), fact: narrowed(self.expected(name)?, shape) });
        }
        let fixed_size = fixed_size(&feeds[..batched.len()]);
        // The number 0 is one that `Symbols` gives to no other size without a name.
        let count = fixed_size.map_or_else(|| Dim::symbol(Symbol::Input { id: 0, name: None }), Dim::from);
        let import = |count: &Dim| self.import(&with_first_size(&feeds, batched.len(), count), &fetches);

        let graph = import(&count)?;
        let Effects { changes_state, is_random, .. } = Effects::of(&graph);
        let Proof { obstacle, mut has_batch_axis } = match misfit(&feeds[..batched.len()], fixed_size) {
            Some(misfit) => Proof { obstacle: Some(misfit), has_batch_axis: have_one_entry_an_item(&graph, &count) },
            None => prove(&graph, &graph.inputs[..batched.len()], &count, &fetches),
        };
        // The items will run one by one, and inference can tell more of a batch of one than of any batch.
        if fixed_size.is_none()
            && has_batch_axis.contains(&false)
            && let Ok(single) = import(&Dim::Known(1))
        {
            for (has_axis, has_one_entry) in has_batch_axis.iter_mut().zip(have_one_entry_an_item(&single, &1.into())) {
                *has_axis |= has_one_entry;
            }
        }
        Ok(Batching { obstacle, fixed_size, has_batch_axis, changes_state, is_random })
    }
}

fn have_one_entry_an_item(graph: &Graph, count: &Dim) -> Vec<bool> {
    graph.body.results.iter().map(|&wire| has_one_entry_an_item(graph.fact(wire), count)).collect()
}

/// The declared fact, with the numbers that the caller adds. It loses the names of its sizes, since exporters give one
/// name to sizes that differ.
fn narrowed(declared: Fact, shape: &Shape) -> Fact {
    if declared.dtype.is_container() {
        return declared;
    }
    let given = TensorType::new(declared.dtype, shape.clone()).fact();
    let Some(rank) = declared.rank().or(given.rank()) else { return declared };
    let size = |axis: i64| Dim::from(declared.dim(axis).known().or(given.dim(axis).known()));
    Fact::new(declared.dtype, (0..rank as i64).map(size))
}

/// The size of the first axis, if some inputs fix it and none at another size. An input that fixes it at 1 beside one
/// that leaves it open may be meant to broadcast, but a run on one item has size 1 for both.
fn fixed_size(items: &[Feed]) -> Option<usize> {
    let size = items.iter().find_map(|feed| feed.fact.dim(0).size())?;
    let agrees = |feed: &Feed| match feed.fact.dim(0).size() {
        Some(own) => own == size,
        None => size == 1,
    };
    (size > 0 && items.iter().all(agrees)).then_some(size)
}

/// Why the inputs can't hold several items, if they can't.
fn misfit(items: &[Feed], fixed_size: Option<usize>) -> Option<String> {
    if fixed_size == Some(1) {
        return Some("the model takes one item at a time".to_owned());
    }
    let lacks_axis =
        |feed: &&Feed| feed.fact.rank().is_none_or(|rank| rank == 0) || feed.fact.dim(0).size() != fixed_size;
    items.iter().find(lacks_axis).map(|feed| format!("the input `{}` is not known to have a batch axis", feed.name))
}

/// The feeds with `count` for an open first size among the first `batched`, and a symbol for each other open size.
fn with_first_size(feeds: &[Feed], batched: usize, count: &Dim) -> Vec<Feed> {
    let mut symbols = Symbols::default();
    let mut sized = Vec::new();
    for (index, feed) in feeds.iter().enumerate() {
        let mut fact = feed.fact.clone();
        if index < batched
            && let Some(first @ Dim::Unknown) = fact.dims.as_mut().and_then(|dims| dims.first_mut())
        {
            *first = count.clone();
        }
        sized.push(Feed { name: feed.name.clone(), fact: symbols.open(&fact) });
    }
    sized
}
