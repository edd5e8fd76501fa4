//! Keeps the library usable in the child of a `fork`.
//!
//! A child has only the thread that forked. Locks that other threads held stay held, and the pool's workers are gone.
//! So a short critical section holds forks off, and anything longer notes the [generation] in which it began.

use std::cell::Cell;
use std::marker::PhantomData;
use std::sync::OnceLock;
use std::sync::atomic::Ordering::{Relaxed, SeqCst};
use std::sync::atomic::{AtomicBool, AtomicUsize};

static GENERATION: AtomicUsize = AtomicUsize::new(1);
static IS_FORKING: AtomicBool = AtomicBool::new(false);
/// How many threads hold forks off.
static HOLDERS: AtomicUsize = AtomicUsize::new(0);

thread_local! {
    /// How many guards this thread has.
    static DEPTH: Cell<usize> = const { Cell::new(0) };
}

/// A number that is never 0, and that is larger in a forked child than in its parent.
pub fn generation() -> usize {
    register_handlers();
    GENERATION.load(Relaxed)
}

/// Makes a fork by another thread wait until this is dropped.
#[must_use]
pub struct Guard(PhantomData<*const ()>);

/// Starts a critical section. It must not wait for anything that a forking thread may hold, such as Python's lock.
pub fn hold_off() -> Guard {
    register_handlers();
    if DEPTH.replace(DEPTH.get() + 1) == 0 {
        HOLDERS.fetch_add(1, SeqCst);
        while IS_FORKING.load(SeqCst) {
            HOLDERS.fetch_sub(1, SeqCst);
            std::thread::yield_now();
            HOLDERS.fetch_add(1, SeqCst);
        }
    }
    Guard(PhantomData)
}

impl Drop for Guard {
    fn drop(&mut self) {
        if DEPTH.replace(DEPTH.get() - 1) == 1 {
            HOLDERS.fetch_sub(1, SeqCst);
        }
    }
}

/// Like [`OnceLock::get_or_init`], but no fork finds the cell locked. Threads that come together may each make a value.
pub fn get_or_init<T>(cell: &OnceLock<T>, make: impl FnOnce() -> T) -> &T {
    cell.get().unwrap_or_else(|| {
        let value = make();
        let _guard = hold_off();
        cell.get_or_init(|| value)
    })
}

#[cfg(unix)]
#[inline]
fn register_handlers() {
    static ARE_REGISTERED: AtomicBool = AtomicBool::new(false);

    extern "C" fn before() {
        while IS_FORKING.swap(true, SeqCst) {
            std::thread::yield_now();
        }
        while HOLDERS.load(SeqCst) > 0 {
            std::thread::yield_now();
        }
    }

    extern "C" fn in_parent() {
        IS_FORKING.store(false, SeqCst);
    }

    extern "C" fn in_child() {
        GENERATION.fetch_add(1, Relaxed);
        // A thread that was about to back off may have been counted.
        HOLDERS.store(0, SeqCst);
        IS_FORKING.store(false, SeqCst);
    }

    if !ARE_REGISTERED.load(Relaxed) && !ARE_REGISTERED.swap(true, Relaxed) {
        // SAFETY: the handlers only use atomics and yield, which is allowed on both sides of a fork.
        unsafe { libc::pthread_atfork(Some(before), Some(in_parent), Some(in_child)) };
    }
}

#[cfg(not(unix))]
fn register_handlers() {}

#[cfg(all(test, unix))]
mod tests {
    use std::sync::Mutex;
    use std::time::{Duration, Instant};

    use super::*;
    use crate::Team;

    /// Whether the team runs two tasks at the same time, within a generous wait.
    fn works_side_by_side(team: &Team) -> bool {
        let started = AtomicUsize::new(0);
        let deadline = Instant::now() + Duration::from_secs(60);
        team.for_each(2, |_| {
            started.fetch_add(1, SeqCst);
            while started.load(SeqCst) < 2 && Instant::now() < deadline {
                std::thread::yield_now();
            }
        });
        Instant::now() < deadline
    }

    #[test]
    fn a_child_has_workers_of_its_own_and_finds_no_guarded_lock_held() {
        let team = Team::new(2);
        let lock = Mutex::new(());
        let is_over = AtomicBool::new(false);
        let are_well = std::thread::scope(|scope| {
            scope.spawn(|| {
                while !is_over.load(SeqCst) {
                    let _guard = hold_off();
                    let _locked = lock.lock();
                    std::thread::yield_now();
                }
            });
            let are_well = (0..5).all(|_| {
                team.for_each(2, |_| ());
                let mut status = 0;
                // SAFETY: the child uses only what this module makes safe, and ends without running the parent's code.
                unsafe {
                    match libc::fork() {
                        0 => libc::_exit(i32::from(lock.try_lock().is_err() || !works_side_by_side(&team))),
                        child => libc::waitpid(child, &mut status, 0) == child && status == 0,
                    }
                }
            });
            is_over.store(true, SeqCst);
            are_well
        });
        assert!(are_well);
    }
}
