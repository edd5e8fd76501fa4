//! The graphs that a model keeps ready to run.

use std::sync::Arc;

use super::carried::Carry;
use super::feeds::Feed;
use crate::error::Result;
use crate::exec::Plan;
use crate::graph::SessionState;
use crate::ops::{Assumption, Variables};
use crate::sync::{Lock, Once};
use crate::weights::WeightStore;

/// How many graphs a model keeps. One serves all sizes of the inputs that the model leaves open, and all share their
/// weights.
const MOST_GRAPHS: usize = 16;

/// All that a prepared graph depends on, other than the session's variables.
#[derive(Clone, PartialEq)]
pub(super) struct Request {
    /// The index of the SavedModel's signature whose keys the names are.
    pub(super) signature: Option<usize>,
    /// Sorted by name.
    pub(super) feeds: Vec<Feed>,
    pub(super) fetches: Arc<[String]>,
    /// Their outputs are the graph's last results, after the fetches.
    pub(super) carried: Arc<[Carry]>,
    pub(super) optimize: bool,
}

/// The graph between given feeds and fetches, ready to run.
pub(super) struct Prepared {
    pub(super) plan: Plan,
    pub(super) assumptions: Vec<Assumption>,
    /// For each carried value, whether the graph takes and gives it with its positions first.
    pub(super) time_major: Vec<bool>,
    /// Whether a fed tensor may stay in the session: in a variable, a table, a deferred node or a carried list.
    pub(super) may_keep_inputs: bool,
    /// Whether the graph appends to an empty input, so that the next run will need one for a filled input.
    pub(super) starts_a_cache: bool,
}

impl Prepared {
    fn suits(&self, session: &SessionState) -> bool {
        self.assumptions.is_empty() || session.with(|variables: &mut Variables| variables.agree_with(&self.assumptions))
    }
}

/// The most recently used comes last. No lock is held while a graph is built, so runs of the others go on.
#[derive(Default)]
pub(super) struct PreparedGraphs(Lock<Vec<Arc<Entry>>>);

struct Entry {
    request: Request,
    prepared: Once<Arc<Prepared>>,
}

impl PreparedGraphs {
    /// The graph for this request and this session, which is built if there is none.
    pub(super) fn get_or_build(
        &self,
        request: &Request,
        session: &SessionState,
        weights: &WeightStore,
        build: impl Fn() -> Result<Prepared>,
    ) -> Result<Arc<Prepared>> {
        loop {
            let entry = self.find_or_add(request, session);
            let prepared = entry.prepared.get_or_make(|| build().map(Arc::new)).cloned();
            // The new graph has its weights by now, so none that it shares with a dropped graph is freed.
            if self.drop_failed_or_oldest(prepared.is_err().then_some(&entry)) {
                weights.release_unused();
            }
            // Another session's thread may have built it, or this session may have changed a variable meanwhile.
            if prepared.as_ref().map_or(true, |prepared| prepared.suits(session)) {
                return prepared;
            }
        }
    }

    fn find_or_add(&self, request: &Request, session: &SessionState) -> Arc<Entry> {
        let may_serve = |entry: &Arc<Entry>| {
            entry.request == *request && entry.prepared.get().is_none_or(|prepared| prepared.suits(session))
        };
        self.0.with(|entries| {
            let entry = match entries.iter().position(may_serve) {
                Some(index) => entries.remove(index),
                None => Arc::new(Entry { request: request.clone(), prepared: Once::default() }),
            };
            entries.push(entry.clone());
            entry
        })
    }

    /// Tells whether there was an entry to drop.
    fn drop_failed_or_oldest(&self, failed: Option<&Arc<Entry>>) -> bool {
        let dropped = self.0.with(|entries| {
            let index = match failed {
                Some(failed) => entries.iter().position(|entry| Arc::ptr_eq(entry, failed)),
                None => (entries.len() > MOST_GRAPHS).then_some(0),
            };
            index.map(|index| entries.remove(index))
        });
        dropped.is_some()
    }
}
