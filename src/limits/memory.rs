//! Counts the memory of a model's tensors.

use std::fmt;
use std::ops::{Deref, DerefMut};
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

use bytes::Bytes;

use super::scope::with_budget;
use super::{Limits, machine, over};
use crate::error::Result;
use crate::sync::Lazy;

/// Smaller blocks are not counted. The graph's size bounds their number, and a list counts one for each item.
pub(crate) const UNCOUNTED: usize = 256;
/// Even a small container has this much, so a small model need not ask.
const ALWAYS_THERE: usize = 16 << 20;

/// The default limit.
static MACHINE_SHARE: Lazy<usize> = Lazy::new(|| match machine::memory() {
    Some(total) => usize::try_from(total / 4 * 3).unwrap_or(usize::MAX),
    None => usize::MAX,
});

/// A model's limits, and the memory that it has in use.
pub(crate) struct Budget {
    pub(super) limits: Limits,
    used: AtomicUsize,
}

impl Budget {
    pub(crate) fn new(limits: Limits) -> Arc<Self> {
        Arc::new(Self { limits, used: AtomicUsize::new(0) })
    }

    /// This thread's, or else a new one with the default limits.
    pub(crate) fn in_force() -> Arc<Self> {
        with_budget(Arc::clone).unwrap_or_else(|| Self::new(Limits::DEFAULT))
    }

    /// Fails unless this many bytes more would fit.
    #[inline]
    pub(super) fn afford(&self, bytes: usize) -> Result<()> {
        self.check_total(self.used.load(Relaxed).saturating_add(bytes))
    }

    #[inline]
    fn check_total(&self, total: usize) -> Result<()> {
        if total <= self.limits.memory.unwrap_or(ALWAYS_THERE) { Ok(()) } else { self.check_large_total(total) }
    }

    fn check_large_total(&self, total: usize) -> Result<()> {
        let limit = self.limits.memory.unwrap_or_else(|| *MACHINE_SHARE);
        if total <= limit {
            return Ok(());
        }
        let total = Size(total);
        let limit = Size(limit);
        Err(over("Limits::memory", format_args!("the tensors need {total} at once, and the limit is {limit}")))
    }
}

/// Fails unless this many bytes more would fit the budget in force.
pub(crate) fn afford(bytes: usize) -> Result<()> {
    with_budget(|budget| budget.afford(bytes)).unwrap_or(Ok(()))
}

/// Counts an operator's working memory outside tensors, `count` values of type `T`, until the charge is dropped.
pub(crate) fn scratch<T>(count: usize) -> Result<Charge> {
    room_for::<T>(count).map(|()| Charge::taken(count.saturating_mul(size_of::<T>())))
}

/// Like [`scratch`], but only checks: for a vector that is handed on, or is the last that its operator takes.
pub(crate) fn room_for<T>(count: usize) -> Result<()> {
    match count.saturating_mul(size_of::<T>()) {
        ..=UNCOUNTED => Ok(()),
        bytes => afford(bytes),
    }
}

/// Fails unless this many bytes in all would fit it.
pub(crate) fn check_memory(total: usize) -> Result<()> {
    with_budget(|budget| budget.check_total(total)).unwrap_or(Ok(()))
}

/// Bytes that count against the budget that was in force when they were taken, until this is dropped.
#[derive(Default)]
pub(crate) struct Charge {
    budget: Option<Arc<Budget>>,
    bytes: usize,
}

impl Charge {
    /// For memory that is about to be taken.
    pub(crate) fn request(bytes: usize) -> Result<Self> {
        let charge = Self::taken(bytes);
        charge.budget.as_ref().map_or(Ok(()), |budget| budget.afford(0)).map(|()| charge)
    }

    /// For memory that can't be refused any more. If it is too much, the run ends at its next step.
    pub(crate) fn taken(bytes: usize) -> Self {
        let budget = (bytes > UNCOUNTED).then(|| with_budget(Arc::clone)).flatten();
        budget.iter().for_each(|budget| _ = budget.used.fetch_add(bytes, Relaxed));
        Self { budget, bytes }
    }

    pub(crate) fn is_counted(&self) -> bool {
        self.budget.is_some()
    }

    pub(crate) fn covers(&self, bytes: usize) -> bool {
        bytes <= self.bytes.max(UNCOUNTED)
    }

    pub(crate) fn resize(&mut self, bytes: usize) {
        if bytes != self.bytes {
            *self = Self::default();
            *self = Self::taken(bytes);
        }
    }
}

impl Drop for Charge {
    fn drop(&mut self) {
        self.budget.iter().for_each(|budget| _ = budget.used.fetch_sub(self.bytes, Relaxed));
    }
}

/// A vector whose memory is counted.
pub(crate) struct Charged<T> {
    items: Vec<T>,
    /// The bytes that each item may own and that nothing else counts.
    overhead: usize,
    charge: Charge,
}

impl<T> Charged<T> {
    pub(crate) fn new(items: Vec<T>) -> Self {
        Self::with_overhead(items, 0)
    }

    pub(crate) fn with_overhead(items: Vec<T>, overhead: usize) -> Self {
        let mut charged = Self { items, overhead, charge: Charge::default() };
        charged.recount();
        charged
    }

    /// Counts it again after it may have grown.
    pub(crate) fn recount(&mut self) {
        self.charge.resize(self.items.capacity() * size_of::<T>() + self.items.len() * self.overhead);
    }
}

impl<T: Clone> Clone for Charged<T> {
    fn clone(&self) -> Self {
        Self::with_overhead(self.items.clone(), self.overhead)
    }
}

impl<T> Deref for Charged<T> {
    type Target = Vec<T>;

    fn deref(&self) -> &Vec<T> {
        &self.items
    }
}

impl<T> DerefMut for Charged<T> {
    fn deref_mut(&mut self) -> &mut Vec<T> {
        &mut self.items
    }
}

impl<T> AsRef<[T]> for Charged<T> {
    fn as_ref(&self) -> &[T] {
        &self.items
    }
}

impl From<Charged<u8>> for Bytes {
    fn from(bytes: Charged<u8>) -> Self {
        Self::from_owner(bytes)
    }
}

/// Displays a number of bytes in the unit that suits it.
pub(crate) struct Size(pub(crate) usize);

impl fmt::Display for Size {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        let power = self.0.max(1).ilog(1024);
        let unit = ["bytes", "KiB", "MiB", "GiB", "TiB", "PiB", "EiB"][power as usize];
        write!(f, "{} {unit}", (self.0 as f64 / 1024f64.powi(power as i32) * 100.0).round() / 100.0)
    }
}
