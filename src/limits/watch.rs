//! What ends a run early: its time limit, or a request from another thread.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::time::{Duration, Instant};

use crate::error::{Error, ErrorKind, Result};

/// Stops the runs of the sessions whose [`Options`](crate::Options::cancellation) hold it, from any thread.
///
/// Clones are the same token. A run stops before its next operator, with [`ErrorKind::Cancelled`].
#[derive(Clone, Debug, Default)]
pub struct Cancellation {
    is_set: Arc<AtomicBool>,
    poll: Option<fn() -> bool>,
}

impl Cancellation {
    /// A token that is not cancelled.
    pub fn new() -> Self {
        Self::default()
    }

    /// Stops the runs in progress, and all later ones until [`Self::reset`].
    pub fn cancel(&self) {
        self.is_set.store(true, Relaxed);
    }

    /// Lets the sessions run again.
    pub fn reset(&self) {
        self.is_set.store(false, Relaxed);
    }

    /// Whether runs are being stopped.
    pub fn is_cancelled(&self) -> bool {
        self.is_set.load(Relaxed) || self.poll.is_some_and(|poll| poll())
    }

    /// A token that is also cancelled whenever `poll` says so. Runs call it before each operator, so it must be quick.
    pub fn polling(poll: fn() -> bool) -> Self {
        Self { poll: Some(poll), ..Self::default() }
    }
}

#[derive(Clone, Debug, Default)]
pub(crate) struct Watch {
    pub(crate) timeout: Option<Duration>,
    pub(crate) cancellation: Option<Cancellation>,
    deadline: Option<Instant>,
}

impl Watch {
    /// The watch of a run that starts now, if anything can stop it.
    pub(super) fn start(&self) -> Option<Self> {
        let deadline = self.timeout.and_then(|timeout| Instant::now().checked_add(timeout));
        (deadline.is_some() || self.cancellation.is_some()).then(|| Self { deadline, ..self.clone() })
    }

    pub(super) fn check(&self) -> Result<()> {
        if self.cancellation.as_ref().is_some_and(Cancellation::is_cancelled) {
            return Err(Error::new(ErrorKind::Cancelled, "the run was cancelled"));
        }
        match self.deadline.zip(self.timeout) {
            Some((deadline, timeout)) if Instant::now() >= deadline => Err(Self::timed_out(timeout)),
            _ => Ok(()),
        }
    }

    pub(crate) fn timed_out(timeout: Duration) -> Error {
        Error::new(ErrorKind::TimedOut, format_args!("the run was stopped at its time limit of {timeout:?}"))
    }
}
