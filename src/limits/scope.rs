//! The limits that are in force on a thread.

use std::cell::RefCell;
use std::marker::PhantomData;
use std::sync::Arc;

use super::{Budget, Limits, Watch};
use crate::error::Result;

thread_local! {
    static SCOPE: RefCell<Scope> = const { RefCell::new(Scope { budget: None, watch: None }) };
}

/// A model's budget, and the watch on its run. Outside any scope the default limits hold, and memory is not counted.
///
/// A thread that evaluates operators for another one must enter that one's [`Self::current`] scope.
#[derive(Clone)]
pub(crate) struct Scope {
    budget: Option<Arc<Budget>>,
    watch: Option<Watch>,
}

/// Brings back the scope before when it is dropped.
#[must_use]
pub(crate) struct Entered(Scope, PhantomData<*const ()>);

impl Scope {
    pub(crate) fn current() -> Self {
        SCOPE.with_borrow(Self::clone)
    }

    /// For work on a model, which may be part of a run that has begun.
    pub(crate) fn of(budget: &Arc<Budget>) -> Self {
        Self { budget: Some(budget.clone()), watch: SCOPE.with_borrow(|scope| scope.watch.clone()) }
    }

    /// Starts the clock of a run.
    pub(crate) fn watched(self, watch: &Watch) -> Self {
        Self { watch: watch.start().or(self.watch), ..self }
    }

    pub(crate) fn enter(self) -> Entered {
        Entered(SCOPE.replace(self), PhantomData)
    }

    /// Stays in force on this thread outside of any other scope.
    #[cfg(feature = "cli")]
    pub(crate) fn settle(self) {
        SCOPE.set(self);
    }
}

impl Drop for Entered {
    fn drop(&mut self) {
        SCOPE.with_borrow_mut(|scope| std::mem::swap(scope, &mut self.0));
    }
}

pub(super) fn with_budget<T>(read: impl FnOnce(&Arc<Budget>) -> T) -> Option<T> {
    // Tensors may be made while a thread's own values are being destroyed.
    SCOPE.try_with(|scope| scope.borrow().budget.as_ref().map(read)).ok().flatten()
}

#[inline]
pub(crate) fn current() -> Limits {
    with_budget(|budget| budget.limits).unwrap_or(Limits::DEFAULT)
}

/// Fails if the work on this thread must stop: it is cancelled, out of time, or over its memory.
#[inline]
pub(crate) fn check() -> Result<()> {
    SCOPE.with_borrow(|scope| {
        scope.watch.as_ref().map_or(Ok(()), Watch::check)?;
        scope.budget.as_ref().map_or(Ok(()), |budget| budget.afford(0))
    })
}
