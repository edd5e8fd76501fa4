//! The threads that share a kernel's work.

mod board;
mod pool;

use std::fmt;
use std::sync::{Arc, OnceLock};

use crate::processor::Features;
use crate::{Level, fork, tuning};
use board::Board;

/// More threads than this only slow down the search for work.
const MAX_THREADS: usize = 256;

/// A thread count and an instruction set for kernels to use.
///
/// The calling thread always works. The others are borrowed from the process's pool at the first parallel call, wait briefly
/// for the next one, and then return to the pool. Creating a team costs nothing.
pub struct Team {
    threads: usize,
    level: Level,
    features: Features,
    min_task_work: usize,
    board: OnceLock<Arc<Board>>,
}

impl Team {
    /// A team of up to `threads` threads, the caller included, at the [detected](Level::detect) level.
    pub fn new(threads: usize) -> Self {
        Self::with_level(threads, Level::detect())
    }

    /// A team at the given level, or at the machine's best if that is lower.
    pub fn with_level(threads: usize, level: Level) -> Self {
        let level = if level < Level::Avx2 { level } else { level.min(Level::hardware()) };
        Self {
            threads: threads.clamp(1, MAX_THREADS),
            level,
            features: Features::detect(level),
            min_task_work: tuning::MIN_TASK_WORK,
            board: OnceLock::new(),
        }
    }

    /// A team that shares even the smallest work, so that small tests reach the code that splits it.
    #[cfg(test)]
    pub(crate) fn eager(threads: usize, level: Level) -> Self {
        Self { min_task_work: 1, ..Self::with_level(threads, level) }
    }

    /// The most threads that work at once.
    #[inline]
    pub fn threads(&self) -> usize {
        self.threads
    }

    /// The instruction set, which is always one that the processor has.
    #[inline]
    pub fn level(&self) -> Level {
        self.level
    }

    /// What the processor has besides.
    #[inline]
    pub(crate) fn features(&self) -> Features {
        self.features
    }

    /// How many tasks some work is best split into: one, if it is too small to share.
    ///
    /// The unit of work is one multiply-add of a matrix product. Copying an `f32` costs about 4, and `exp` about 16.
    #[inline]
    pub fn tasks_for(&self, work: usize) -> usize {
        if self.threads == 1 || work < 2 * self.min_task_work {
            return 1;
        }
        let tasks = (work / self.min_task_work).min(self.threads * tuning::TASKS_PER_THREAD);
        if tasks > self.threads { tasks - tasks % self.threads } else { tasks }
    }

    /// A chunk length for `len` values that take `cost` units of [work](Self::tasks_for) each: a multiple of 16.
    #[inline]
    pub fn chunk_len(&self, len: usize, cost: usize) -> usize {
        let tasks = self.tasks_for(len.saturating_mul(cost));
        if tasks == 1 { len } else { len.div_ceil(tasks) }.max(1).next_multiple_of(16)
    }

    /// Calls `task` once with each index below `tasks`, and returns when all calls have.
    ///
    /// Each thread starts on its own contiguous share of the indices. A call made while the team is busy, from a task
    /// or from another thread, runs on its caller alone. A panic in a task resumes here.
    #[inline]
    pub fn for_each(&self, tasks: usize, task: impl Fn(usize) + Sync) {
        if tasks == 1 { task(0) } else { self.share(tasks, &task) }
    }

    /// Calls `task` with the index and the contents of each chunk of `out`. The last chunk may be shorter.
    ///
    /// Panics if `chunk_len` is zero and `out` is not empty.
    #[inline]
    pub fn for_chunks<T: Send>(&self, out: &mut [T], chunk_len: usize, task: impl Fn(usize, &mut [T]) + Sync) {
        match out.len() {
            0 => return,
            len if len <= chunk_len => return task(0, out),
            _ => {}
        }
        let len = out.len();
        let out = Disjoint::new(out);
        self.for_each(len.div_ceil(chunk_len), |index| {
            let start = index * chunk_len;
            // SAFETY: each index comes once, so the chunks are disjoint parts of the borrowed slice.
            task(index, unsafe { std::slice::from_raw_parts_mut(out.at(start), chunk_len.min(len - start)) });
        });
    }

    fn share(&self, tasks: usize, task: &(dyn Fn(usize) + Sync)) {
        let board = || fork::get_or_init(&self.board, || Board::new(self.threads));
        let shared = self.threads > 1 && tasks > 1 && board().run(tasks, task);
        if !shared {
            (0..tasks).for_each(task);
        }
    }
}

impl fmt::Debug for Team {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.debug_struct("Team").field("threads", &self.threads).field("level", &self.level).finish()
    }
}

/// The start of an output whose parts are written by different tasks.
pub(crate) struct Disjoint<T>(*mut T);

// SAFETY: it only hands out raw pointers, and whoever writes through them argues that the parts are disjoint.
unsafe impl<T: Send> Sync for Disjoint<T> {}

impl<T> Disjoint<T> {
    pub fn new(out: &mut [T]) -> Self {
        Self(out.as_mut_ptr())
    }

    pub fn from_raw(start: *mut T) -> Self {
        Self(start)
    }

    pub fn at(&self, offset: usize) -> *mut T {
        self.0.wrapping_add(offset)
    }
}

#[cfg(test)]
mod tests {
    use std::panic::{AssertUnwindSafe, catch_unwind};
    use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

    use super::*;

    #[test]
    fn every_chunk_is_visited_once() {
        let team = Team::new(3);
        for len in (0..200).cycle().take(5000) {
            let mut out = vec![0; len];
            team.for_chunks(&mut out, 7, |index, chunk| chunk.iter_mut().for_each(|value| *value += index + 1));
            assert!(out.iter().enumerate().all(|(position, &value)| value == position / 7 + 1));
        }
    }

    #[test]
    fn nested_and_concurrent_calls_complete() {
        let team = Team::new(3);
        let calls = AtomicUsize::new(0);
        std::thread::scope(|scope| {
            for _ in 0..3 {
                scope.spawn(|| team.for_each(50, |_| team.for_each(20, |_| _ = calls.fetch_add(1, Relaxed))));
            }
        });
        assert_eq!(calls.into_inner(), 3000);
    }

    #[test]
    fn a_panic_reaches_the_caller_and_leaves_the_team_usable() {
        let team = Team::new(2);
        for culprit in 0..8 {
            assert!(catch_unwind(AssertUnwindSafe(|| team.for_each(8, |index| assert_ne!(index, culprit)))).is_err());
            team.for_each(8, |_| ());
        }
    }
}
