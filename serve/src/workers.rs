//! One thread for each core, which take the requests' work in the order of its arrival.
//!
//! A worker goes straight from one task to the next, so no core waits for the network's threads to be scheduled.

use std::cell::RefCell;
use std::collections::VecDeque;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::{Arc, Condvar, Mutex, Weak};
use std::time::{Duration, Instant};
use std::{io, thread};

use tokio::sync::oneshot;
use tonic::Status;

use crate::error::Result;

/// A run that has all cores keeps others waiting for no longer than this. After that they share the cores with it.
const LONGEST_MONOPOLY: Duration = Duration::from_millis(200);

thread_local! {
    /// The interest in this worker's task.
    static CURRENT: RefCell<Option<Weak<Interest>>> = const { RefCell::new(None) };
}

/// Whoever waits for a task holds this. A task that nobody waits for is dropped, or stopped.
pub(crate) struct Interest;

/// How many cores a task can use.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Width {
    One,
    /// All if the server is otherwise idle, for the quickest answer. Else one, since that wastes the least.
    AllIfIdle,
}

pub(crate) struct Workers {
    count: usize,
    queue: Mutex<Queue>,
    has_work: Condvar,
}

#[derive(Default)]
struct Queue {
    tasks: VecDeque<Task>,
    busy: usize,
    monopoly_end: Option<Instant>,
}

struct Task {
    width: Width,
    interest: Weak<Interest>,
    /// It is told its number of cores.
    work: Box<dyn FnOnce(usize) + Send>,
}

/// Whether nobody waits any more for what this thread is doing.
pub(crate) fn is_abandoned() -> bool {
    CURRENT.with_borrow(|interest| interest.as_ref().is_some_and(|interest| interest.strong_count() == 0))
}

impl Workers {
    pub(crate) fn start(count: usize) -> io::Result<Arc<Self>> {
        let workers = Arc::new(Self { count, queue: Mutex::default(), has_work: Condvar::new() });
        for _ in 0..count {
            let own = workers.clone();
            thread::Builder::new().name("worker".to_owned()).spawn(move || own.serve())?;
        }
        Ok(workers)
    }

    /// Waits for the work's turn and its result. Dropping the future abandons it.
    pub(crate) async fn run<T: Send + 'static>(
        &self,
        width: Width,
        work: impl FnOnce(usize) -> Result<T> + Send + 'static,
    ) -> Result<T> {
        let interest = Arc::new(Interest);
        let (answer, answered) = oneshot::channel();
        self.submit(width, Arc::downgrade(&interest), move |cores| drop(answer.send(work(cores))));
        answered.await.map_err(|_| Status::internal("the server has failed; its log says where"))?
    }

    pub(crate) fn submit(&self, width: Width, interest: Weak<Interest>, work: impl FnOnce(usize) + Send + 'static) {
        let mut queue = self.queue.lock().unwrap();
        // An abandoned task has given up its place in the server, so it must not keep its tensors.
        queue.tasks.retain(|task| task.interest.strong_count() > 0);
        queue.tasks.push_back(Task { width, interest, work: Box::new(work) });
        drop(queue);
        self.has_work.notify_one();
    }

    fn serve(&self) {
        loop {
            let (task, cores) = self.next_task();
            CURRENT.set(Some(task.interest));
            if !is_abandoned() {
                // The panic has been logged, and whoever waits sees that no answer comes.
                let _ = catch_unwind(AssertUnwindSafe(|| (task.work)(cores)));
            }
            let mut queue = self.queue.lock().unwrap();
            queue.busy -= 1;
            if cores > 1 {
                queue.monopoly_end = None;
            }
        }
    }

    fn next_task(&self) -> (Task, usize) {
        let mut queue = self.queue.lock().unwrap();
        loop {
            let rest = queue.monopoly_end.and_then(|end| end.checked_duration_since(Instant::now()));
            if let Some(rest) = rest.filter(|_| !queue.tasks.is_empty()) {
                queue = self.has_work.wait_timeout(queue, rest).unwrap().0;
            } else if let Some(task) = queue.tasks.pop_front() {
                let is_alone = queue.busy == 0 && queue.tasks.is_empty();
                let cores = if is_alone && task.width == Width::AllIfIdle { self.count } else { 1 };
                queue.busy += 1;
                if cores > 1 {
                    queue.monopoly_end = Some(Instant::now() + LONGEST_MONOPOLY);
                } else if !queue.tasks.is_empty() {
                    // The others may have slept through a monopoly.
                    self.has_work.notify_one();
                }
                return (task, cores);
            } else {
                queue = self.has_work.wait(queue).unwrap();
            }
        }
    }
}
