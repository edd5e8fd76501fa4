//! Locks that a forked child never finds held by a thread that it doesn't have.

use std::sync::{Arc, Mutex, OnceLock, PoisonError};
use std::thread::Thread;
use std::time::Duration;

use defrost_kernels::fork;

use crate::error::Result;
use crate::limits;

/// How often a waiting thread looks whether its run has been cancelled or is overdue.
const CHECK_INTERVAL: Duration = Duration::from_millis(10);

/// A mutex for short work. A fork waits until no thread holds it.
#[derive(Default)]
pub(crate) struct Lock<T>(Mutex<T>);

impl<T> Lock<T> {
    pub(crate) const fn new(value: T) -> Self {
        Self(Mutex::new(value))
    }

    /// `work` must not call [`limits::check`], which may wait for Python's lock while the forking thread holds that.
    pub(crate) fn with<R>(&self, work: impl FnOnce(&mut T) -> R) -> R {
        let _no_fork = fork::hold_off();
        work(&mut self.0.lock().unwrap_or_else(PoisonError::into_inner))
    }
}

/// A lock for long work, such as a whole run. Waiting for it can be cancelled, and a forked child finds it free.
#[derive(Clone, Default)]
pub(crate) struct Turn(Arc<Lock<Queue>>);

#[derive(Default)]
struct Queue {
    /// The [generation](fork::generation) of the process whose thread has the turn.
    holder: Option<usize>,
    waiters: Vec<Thread>,
}

/// Gives the turn up when it is dropped.
pub(crate) struct HeldTurn(Turn);

impl Turn {
    pub(crate) fn take(&self) -> Result<HeldTurn> {
        while !self.0.with(Queue::take_or_join) {
            std::thread::park_timeout(CHECK_INTERVAL);
            limits::check()?;
        }
        Ok(HeldTurn(self.clone()))
    }
}

impl Queue {
    /// Tells whether this thread got the turn. If not, it will be woken when the turn is free.
    fn take_or_join(&mut self) -> bool {
        let process = Some(fork::generation());
        if self.holder != process {
            self.holder = process;
            return true;
        }
        let thread = std::thread::current();
        if self.waiters.iter().all(|waiter| waiter.id() != thread.id()) {
            self.waiters.push(thread);
        }
        false
    }
}

impl Drop for HeldTurn {
    fn drop(&mut self) {
        let Self(Turn(queue)) = self;
        for waiter in queue.with(std::mem::take).waiters {
            waiter.unpark();
        }
    }
}

/// A value that takes long to make. Threads that want it together make it once, and a failure is not remembered.
pub(crate) struct Once<T> {
    value: OnceLock<T>,
    making: Turn,
}

impl<T> Default for Once<T> {
    fn default() -> Self {
        Self { value: OnceLock::new(), making: Turn::default() }
    }
}

impl<T> Once<T> {
    pub(crate) fn get(&self) -> Option<&T> {
        self.value.get()
    }

    pub(crate) fn get_or_make(&self, make: impl FnOnce() -> Result<T>) -> Result<&T> {
        if let Some(value) = self.get() {
            return Ok(value);
        }
        let _turn = self.making.take()?;
        if let Some(value) = self.get() {
            return Ok(value);
        }
        let value = make()?;
        Ok(fork::get_or_init(&self.value, || value))
    }
}

/// Like [`std::sync::LazyLock`]. Threads that come together may each make the value, and the first one's is kept.
pub(crate) struct Lazy<T> {
    value: OnceLock<T>,
    make: fn() -> T,
}

impl<T> Lazy<T> {
    pub(crate) const fn new(make: fn() -> T) -> Self {
        Self { value: OnceLock::new(), make }
    }
}

impl<T> std::ops::Deref for Lazy<T> {
    type Target = T;

    fn deref(&self) -> &T {
        fork::get_or_init(&self.value, self.make)
    }
}

#[cfg(test)]
mod tests {
    use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

    use super::*;
    use crate::error::{Error, ErrorKind};
    use crate::limits::{Scope, Watch};

    #[test]
    fn a_value_is_made_once_but_again_after_a_failure() {
        let once = Once::default();
        assert!(once.get_or_make(|| Err(Error::invalid("not yet"))).is_err());
        let calls = AtomicUsize::new(0);
        std::thread::scope(|scope| {
            for _ in 0..8 {
                scope.spawn(|| once.get_or_make(|| Ok(calls.fetch_add(1, Relaxed))).unwrap());
            }
        });
        assert_eq!(calls.into_inner(), 1);
    }

    #[test]
    fn waiting_for_a_turn_ends_at_the_timeout() {
        let turn = Turn::default();
        let held = turn.take().unwrap();
        let mut watch = Watch::default();
        watch.timeout = Some(Duration::from_millis(1));
        let _scope = Scope::current().watched(&watch).enter();
        assert_eq!(turn.take().err().map(|error| error.kind()), Some(ErrorKind::TimedOut));
        drop(held);
        assert!(turn.take().is_ok());
    }
}
