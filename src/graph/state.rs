//! What lasts from one run to the next.

use std::any::{Any, TypeId};
use std::sync::Arc;

use foldhash::HashMap;

use crate::error::Result;
use crate::sync::{HeldTurn, Lock, Turn};
use crate::tensor::Arena;

/// A session's variables, tables and random streams. Runs on any number of threads may share them.
#[derive(Default)]
pub(crate) struct SessionState {
    stores: Lock<Stores>,
    /// Runs that change the state take turns, so that none loses the updates of another.
    changing: Turn,
}

/// All that one thread's runs work with: the session's state, and memory and caches that never change a result.
#[derive(Default)]
pub(crate) struct RunState {
    pub(crate) session: Arc<SessionState>,
    pub(crate) arena: Arena,
    /// Counts runs and the iterations of loops. GEMV calls alternate their direction through the weights by it, so that
    /// the last panels read are still in cache.
    pub(crate) round: usize,
    caches: Stores,
    turn: Option<HeldTurn>,
}

/// At most one value of each type. A family of operators has a type for what it keeps.
#[derive(Default)]
struct Stores(HashMap<TypeId, Box<dyn Any + Send + Sync>>);

impl Stores {
    fn get<T: Any + Default + Send + Sync>(&mut self) -> &mut T {
        let store = self.0.entry(TypeId::of::<T>()).or_insert_with(|| Box::new(T::default()));
        store.downcast_mut().expect("stores are keyed by their type")
    }
}

impl SessionState {
    /// Works on the session's value of type `T`, under a [`Lock`].
    pub(crate) fn with<T: Any + Default + Send + Sync, R>(&self, work: impl FnOnce(&mut T) -> R) -> R {
        self.stores.with(|stores| work(stores.get()))
    }
}

impl RunState {
    pub(crate) fn of(session: Arc<SessionState>) -> Self {
        Self { session, arena: Arena::default(), round: 0, caches: Stores::default(), turn: None }
    }

    /// This thread's value of type `T`.
    pub(crate) fn cache<T: Any + Default + Send + Sync>(&mut self) -> &mut T {
        self.caches.get()
    }

    /// Waits until no other run may change the session's state. None may until [`Self::end_run`].
    pub(crate) fn take_turn(&mut self) -> Result<()> {
        if self.turn.is_none() {
            self.turn = Some(self.session.changing.take()?);
        }
        Ok(())
    }

    pub(crate) fn end_run(&mut self) {
        self.turn = None;
        self.round = self.round.wrapping_add(1);
        self.arena.end_run();
    }
}
