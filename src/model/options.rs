//! How a session runs its model.

use std::sync::Arc;
use std::time::Duration;

use super::carried::Carry;
use crate::limits::{Cancellation, Watch};

/// The settings of a [`Session`](crate::Session).
#[derive(Clone, Debug)]
#[must_use]
pub struct Options {
    pub(crate) outputs: Vec<String>,
    pub(crate) carried: Arc<[Carry]>,
    pub(crate) threads: Option<usize>,
    pub(crate) optimize: bool,
    pub(crate) seed: u64,
    pub(crate) watch: Watch,
}

impl Default for Options {
    fn default() -> Self {
        Self {
            outputs: Vec::new(),
            carried: Arc::default(),
            threads: None,
            optimize: true,
            seed: 0,
            watch: Watch::default(),
        }
    }
}

impl Options {
    /// The tensors to compute, which may be inner ones. With none, the model's own outputs.
    pub fn outputs(self, names: impl IntoIterator<Item = impl Into<String>>) -> Self {
        Self { outputs: names.into_iter().map(Into::into).collect(), ..self }
    }

    /// Pairs of an output and an input. The session keeps each such output, and feeds it to that input in the next run:
    /// a language model's `present` to its `past`, or the state of a streaming model. A KV cache then grows in place.
    ///
    /// A run gives a carried output only if it is asked for by name. A value that is fed replaces the carried one. With
    /// neither, the input is zeros: each named size is that of a fed input's axis with the same name, or else 0.
    ///
    /// A run that fails leaves the carried values as they were. They count towards the [limit](crate::Limits::memory) on memory.
    pub fn carry(self, pairs: impl IntoIterator<Item = (impl Into<String>, impl Into<String>)>) -> Self {
        let pairs = pairs.into_iter().map(|(output, input)| Carry { output: output.into(), input: input.into() });
        Self { carried: pairs.collect(), ..self }
    }

    /// The most threads that one run uses. By default, and for 0, one for each core. Results don't depend on it.
    pub fn threads(self, count: usize) -> Self {
        Self { threads: (count > 0).then_some(count), ..self }
    }

    /// Whether to rewrite the graph for speed, which may change rounding and nothing else. On by default.
    pub fn optimize(self, optimize: bool) -> Self {
        Self { optimize, ..self }
    }

    /// The seed of the model's random operators. By default 0.
    pub fn seed(self, seed: u64) -> Self {
        Self { seed, ..self }
    }

    /// The longest that each run may take. By default there is no limit.
    ///
    /// That includes preparing the graph. If that needs longer, first run a session with a longer timeout and the same
    /// inputs and outputs.
    ///
    /// A run that is overdue stops before its next operator, with [`ErrorKind::TimedOut`](crate::ErrorKind::TimedOut).
    /// The session stays usable, and its variables keep what the run has written to them.
    pub fn timeout(mut self, timeout: Duration) -> Self {
        self.watch.timeout = Some(timeout);
        self
    }

    /// A token through which another thread can stop the session's runs, as a [timeout](Self::timeout) would.
    pub fn cancellation(mut self, token: Cancellation) -> Self {
        self.watch.cancellation = Some(token);
        self
    }
}

/// The default number of threads.
pub(crate) fn cores() -> usize {
    std::thread::available_parallelism().map_or(1, usize::from)
}
