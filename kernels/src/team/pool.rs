//! The process's worker threads, which all teams borrow from.

use std::collections::VecDeque;
use std::sync::{Condvar, Mutex, MutexGuard, PoisonError};

use crate::fork;

type Job = Box<dyn FnOnce() + Send>;

/// A forked child leaves its parent's pool alone, since a worker may have held that pool's lock.
static CURRENT: Mutex<Option<&'static Pool>> = Mutex::new(None);

struct Pool {
    generation: usize,
    cores: usize,
    queue: Mutex<Queue>,
    has_jobs: Condvar,
}

#[derive(Default)]
struct Queue {
    jobs: VecDeque<Job>,
    workers: usize,
    sleepers: usize,
}

/// Has a worker run the job. If all are busy, the pool grows: up to a worker for each core, or up to `wanted` workers.
///
/// If the system starts no thread, the job may never run.
pub(super) fn spawn(wanted: usize, job: impl FnOnce() + Send + 'static) {
    let pool = Pool::current();
    let mut queue = pool.lock();
    queue.jobs.push_back(Box::new(job));
    if queue.jobs.len() > queue.sleepers && queue.workers < wanted.max(pool.cores) {
        let worker = std::thread::Builder::new().name("defrost".into()).spawn(move || pool.serve());
        queue.workers += usize::from(worker.is_ok());
    }
    drop(queue);
    pool.has_jobs.notify_one();
}

impl Pool {
    fn current() -> &'static Self {
        let _guard = fork::hold_off();
        let generation = fork::generation();
        let mut current = CURRENT.lock().unwrap_or_else(PoisonError::into_inner);
        current.take_if(|pool| pool.generation != generation);
        current.get_or_insert_with(|| {
            let cores = std::thread::available_parallelism().map_or(1, usize::from);
            Box::leak(Box::new(Self { generation, cores, queue: Mutex::default(), has_jobs: Condvar::new() }))
        })
    }

    fn lock(&self) -> MutexGuard<'_, Queue> {
        self.queue.lock().unwrap_or_else(PoisonError::into_inner)
    }

    fn serve(&self) {
        let mut queue = self.lock();
        loop {
            if let Some(job) = queue.jobs.pop_front() {
                drop(queue);
                job();
                queue = self.lock();
            } else {
                queue.sleepers += 1;
                queue = self.has_jobs.wait(queue).unwrap_or_else(PoisonError::into_inner);
                queue.sleepers -= 1;
            }
        }
    }
}
