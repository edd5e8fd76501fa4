//! Where a caller posts tasks and borrowed workers claim them.
//!
//! A worker reads the posted job only while it holds a claim that it has not yet reported, and the caller returns only
//! when every claim is reported. So the caller never waits for a worker that is asleep or late.

use std::any::Any;
use std::cell::UnsafeCell;
use std::panic::{AssertUnwindSafe, catch_unwind, resume_unwind};
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use std::sync::atomic::{AtomicBool, AtomicU64, AtomicUsize};
use std::sync::{Arc, Mutex, PoisonError};
use std::time::Instant;

use super::pool;
use crate::fork;
use crate::subnormal::Mode;
use crate::tuning;

type Task<'a> = &'a (dyn Fn(usize) + Sync);

/// Keeps a value on cache lines of its own.
#[derive(Default)]
#[repr(align(128))]
struct Padded<T>(T);

/// One thread's share of the job. Seat 0 is the caller's.
#[derive(Default)]
struct Seat {
    /// The unclaimed tasks: the first in the low half, the end in the high half.
    range: AtomicU64,
    /// The fork generation in which a worker took the seat, or 0. A worker of an earlier generation is gone.
    taken_in: AtomicUsize,
}

impl Seat {
    /// The owner claims from the front and others from the back, so that each keeps to neighbouring memory.
    fn claim(&self, as_owner: bool) -> Option<usize> {
        let split = |range: u64| (range as u32, (range >> 32) as u32);
        let shrink = |range| {
            let (first, end) = split(range);
            (first < end).then(|| if as_owner { range + 1 } else { range - (1 << 32) })
        };
        let (first, end) = split(self.range.fetch_update(Acquire, Relaxed, shrink).ok()?);
        Some(if as_owner { first } else { end - 1 } as usize)
    }
}

pub(super) struct Board {
    seats: Box<[Padded<Seat>]>,
    busy: Padded<AtomicBool>,
    /// With the caller's floating-point mode, so that it does not matter which thread runs a task.
    job: UnsafeCell<Option<(Task<'static>, Mode)>>,
    jobs_posted: AtomicUsize,
    unreported: Padded<AtomicUsize>,
    panic: Mutex<Option<Box<dyn Any + Send>>>,
}

// SAFETY: `job` is written only by the holder of `busy` while no task is open, and read only under a claim.
unsafe impl Sync for Board {}

impl Board {
    pub fn new(threads: usize) -> Arc<Self> {
        Arc::new(Self {
            seats: (0..threads).map(|_| Padded::default()).collect(),
            busy: Padded::default(),
            job: UnsafeCell::new(None),
            jobs_posted: AtomicUsize::new(0),
            unreported: Padded::default(),
            panic: Mutex::new(None),
        })
    }

    /// Runs all tasks, or none and returns false if the board can't take them.
    pub fn run(self: &Arc<Self>, tasks: usize, task: Task<'_>) -> bool {
        if u32::try_from(tasks).is_err() || self.busy.0.swap(true, Acquire) {
            return false;
        }
        let seats = &self.seats[..tasks.min(self.seats.len())];
        let generation = fork::generation();
        for (index, Padded(seat)) in seats.iter().enumerate().skip(1) {
            if seat.taken_in.load(Relaxed) != generation {
                seat.taken_in.store(generation, Relaxed);
                let board = Arc::clone(self);
                pool::spawn(seats.len() - 1, move || board.serve(index));
            }
        }
        // SAFETY: we hold `busy`, and no task is open. The borrow outlives its use: nothing below unwinds or returns
        // until every task is reported.
        unsafe { *self.job.get() = Some((std::mem::transmute::<Task<'_>, Task<'static>>(task), Mode::current())) };
        self.unreported.0.store(tasks, Relaxed);
        let boundary = |index: usize| (tasks as u64 * index as u64).div_ceil(seats.len() as u64);
        for (index, Padded(seat)) in seats.iter().enumerate() {
            seat.range.store(boundary(index) | boundary(index + 1) << 32, Release);
        }
        self.jobs_posted.fetch_add(1, Release);

        self.work(0);
        while !spin_until(|| self.unreported.0.load(Acquire) == 0) {}
        // SAFETY: we hold `busy`, and no task is open.
        unsafe { *self.job.get() = None };
        let panic = self.panic.lock().unwrap_or_else(PoisonError::into_inner).take();
        self.busy.0.store(false, Release);
        if let Some(payload) = panic {
            resume_unwind(payload);
        }
        true
    }

    /// Runs the tasks of one seat, and then what is left of the others'.
    fn work(&self, seat: usize) {
        let mut claims = 0;
        for other in (seat..self.seats.len()).chain(0..seat) {
            while let Some(index) = self.seats[other].0.claim(other == seat) {
                claims += 1;
                // SAFETY: the claim synchronised with the posting, and the job stays posted until it is reported.
                let job = unsafe { *self.job.get() };
                let run = |(task, mode): (Task<'_>, Mode)| {
                    let _mode = mode.enter();
                    task(index);
                };
                if let Err(payload) = catch_unwind(AssertUnwindSafe(|| job.map(run))) {
                    let earlier = self.panic.lock().unwrap_or_else(PoisonError::into_inner).replace(payload);
                    // Dropping a payload could panic again, with tasks still open.
                    std::mem::forget(earlier);
                }
            }
        }
        if claims > 0 {
            self.unreported.0.fetch_sub(claims, Release);
        }
    }

    /// A borrowed worker's life: one job after another, until none comes in time.
    fn serve(&self, seat: usize) {
        loop {
            let seen = self.jobs_posted.load(Acquire);
            self.work(seat);
            let idle_since = Instant::now();
            while !spin_until(|| self.jobs_posted.load(Relaxed) != seen) {
                if idle_since.elapsed() > tuning::WORKER_PATIENCE {
                    self.seats[seat].0.taken_in.store(0, Relaxed);
                    return;
                }
            }
        }
    }
}

/// Polls for a few microseconds. If the condition still fails, offers the core to other threads and returns false.
fn spin_until(condition: impl Fn() -> bool) -> bool {
    for _ in 0..tuning::WORKER_SPINS {
        if condition() {
            return true;
        }
        std::hint::spin_loop();
    }
    std::thread::yield_now();
    false
}
