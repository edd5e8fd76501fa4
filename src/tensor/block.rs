//! Heap memory for tensors of numbers, which can come from a `Vec` and go back to one without a copy.
#![expect(unsafe_code, reason = "an allocation that changes its element type")]

use std::alloc::{Layout, alloc_zeroed, dealloc, handle_alloc_error};
use std::mem::ManuallyDrop;
use std::ops::Range;
use std::ptr::NonNull;
use std::sync::Weak;
use std::sync::atomic::{AtomicUsize, Ordering};

use defrost_kernels::avoid_page_faults;

use super::arena::Returns;
use super::{DType, Element};
use crate::error::{Error, Result};
use crate::limits::{Charge, Size};

const CACHE_LINE: usize = 64;
/// The system hands out zeroed memory without writing to it only up to this alignment. No element type has as much.
const SYSTEM_ALIGNMENT: usize = 16;

/// No length equals this, so nothing can be appended to a block that has it as its claim.
const FIXED: usize = usize::MAX;

pub(super) fn out_of_memory(bytes: usize) -> Error {
    Error::limit(format_args!("out of memory: the system refused {}", Size(bytes)))
}

/// How a block's memory is allocated.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Placement {
    /// The values start on a cache line, unless they fill only one or two. Kernels are fastest on such blocks.
    CacheLine,
    /// As for a `Vec` whose elements have this alignment.
    Vector(usize),
}

impl Placement {
    pub(super) fn vector_of(dtype: DType) -> Self {
        Self::Vector(dtype.real_part().width().unwrap_or(1))
    }
}

pub(super) struct Block {
    /// Dangling if the layout's size is 0, and else allocated with that layout by the global allocator.
    allocation: NonNull<u8>,
    layout: Layout,
    /// How many bytes of the allocation come before the values.
    start: usize,
    /// The bytes of the values, which are initialised. Only [`Self::append`] raises it.
    len: AtomicUsize,
    /// The length with the bytes that are being appended, or [`FIXED`].
    claimed: AtomicUsize,
    pub(super) charge: Charge,
    /// Where the allocation goes when the block is dropped, if that place is still there.
    pub(super) home: Weak<Returns>,
}

// SAFETY: a block is the only owner of plain bytes, like a `Vec<u8>`.
unsafe impl Send for Block {}
// SAFETY: through a shared reference, only bytes are written that one thread has claimed and none can read yet.
unsafe impl Sync for Block {}

impl Block {
    pub(super) fn try_zeroed(bytes: usize, placement: Placement) -> Result<Self> {
        let charge = Charge::request(bytes)?;
        let block = defrost_kernels::fallibly(|| Self::zeroed(bytes, placement, charge));
        block.ok_or_else(|| out_of_memory(bytes))
    }

    pub(super) fn copy_of(bytes: &[u8]) -> Self {
        let block = Self::zeroed(bytes.len(), Placement::CacheLine, Charge::taken(bytes.len()));
        let mut block = block.unwrap_or_else(|| handle_alloc_error(Layout::for_value(bytes)));
        block.bytes_mut().copy_from_slice(bytes);
        block
    }

    fn zeroed(bytes: usize, placement: Placement, charge: Charge) -> Option<Self> {
        let (alignment, slack) = match placement {
            Placement::CacheLine if bytes > 2 * CACHE_LINE => (SYSTEM_ALIGNMENT, CACHE_LINE),
            Placement::CacheLine => (SYSTEM_ALIGNMENT, 0),
            Placement::Vector(alignment) => (alignment, 0),
        };
        let layout = Layout::from_size_align((bytes + slack).max(alignment), alignment).ok()?;
        // SAFETY: the layout's size is not zero.
        let allocation = NonNull::new(unsafe { alloc_zeroed(layout) })?;
        let start = if slack > 0 { allocation.addr().get().wrapping_neg() % CACHE_LINE } else { 0 };
        Some(Self::new(allocation, layout, start..start + bytes, charge))
    }

    fn new(allocation: NonNull<u8>, layout: Layout, values: Range<usize>, charge: Charge) -> Self {
        let len = values.len().into();
        Self { allocation, layout, start: values.start, len, claimed: FIXED.into(), charge, home: Weak::new() }
    }

    /// A copy of the bytes that [can grow](Self::append) by `room` more.
    pub(super) fn growing_copy_of(bytes: &[u8], room: usize) -> Result<Self> {
        let mut block = Self::try_zeroed(bytes.len() + room, Placement::CacheLine)?;
        block.len = bytes.len().into();
        block.claimed = bytes.len().into();
        avoid_page_faults(block.bytes_mut());
        block.bytes_mut().copy_from_slice(bytes);
        Ok(block)
    }

    /// Whether [`Self::append`] would take this many bytes now.
    pub(super) fn has_room(&self, end: usize, more: usize) -> bool {
        self.claimed.load(Ordering::Relaxed) == end && more <= self.layout.size() - self.start - end
    }

    /// Adds bytes to the values, if those end at `end` and there is room. Tells whether it did.
    ///
    /// The earlier values stay as they are, so tensors that share them notice nothing.
    pub(super) fn append(&self, end: usize, parts: &[&[u8]]) -> bool {
        let more = parts.iter().map(|part| part.len()).sum();
        if end != self.bytes().len()
            || !self.has_room(end, more)
            || self.claimed.compare_exchange(end, end + more, Ordering::Relaxed, Ordering::Relaxed).is_err()
        {
            return false;
        }
        let mut place = self.start + end;
        for part in parts {
            // SAFETY: the bytes lie in the allocation, this thread has claimed them, and no slice reaches them yet.
            unsafe { self.allocation.as_ptr().add(place).copy_from_nonoverlapping(part.as_ptr(), part.len()) };
            place += part.len();
        }
        self.len.fetch_add(more, Ordering::Release);
        true
    }

    pub(super) fn can_grow(&self) -> bool {
        self.claimed.load(Ordering::Relaxed) != FIXED
    }

    /// Takes the vector's allocation over. It counts towards no limit.
    pub(super) fn from_vec<T: Element>(values: Vec<T>) -> Self {
        let mut values = ManuallyDrop::new(values);
        let layout = Layout::array::<T>(values.capacity()).expect("a vector's capacity has a layout");
        let allocation = NonNull::new(values.as_mut_ptr().cast()).expect("a vector's pointer is never null");
        Self::new(allocation, layout, 0..size_of_val(values.as_slice()), Charge::default())
    }

    /// A vector of the values in this range of the bytes, if one can take the allocation over.
    pub(super) fn into_vec<T: Element>(mut self, range: Range<usize>) -> Result<Vec<T>, Self> {
        let has_vector_layout = self.placement() == Placement::Vector(align_of::<T>())
            && self.layout.size().is_multiple_of(size_of::<T>())
            && self.start == 0;
        if !has_vector_layout || bytemuck::checked::try_cast_slice::<u8, T>(&self.bytes()[range.clone()]).is_err() {
            return Err(self);
        }
        if range.start > 0 {
            self.bytes_mut().copy_within(range.clone(), 0);
        }
        let len = range.len() / size_of::<T>();
        let capacity = self.layout.size() / size_of::<T>();
        // The vector frees the allocation from now on.
        self.layout = Layout::new::<()>();
        // SAFETY: the allocation has the layout of `capacity` elements, and its first `len` are valid values of `T`.
        Ok(unsafe { Vec::from_raw_parts(self.allocation.as_ptr().cast(), len, capacity) })
    }

    pub(super) fn placement(&self) -> Placement {
        match self.layout.align() {
            SYSTEM_ALIGNMENT => Placement::CacheLine,
            alignment => Placement::Vector(alignment),
        }
    }

    #[inline]
    pub(super) fn bytes(&self) -> &[u8] {
        // SAFETY: the values lie in the allocation and are initialised.
        unsafe {
            std::slice::from_raw_parts(self.allocation.as_ptr().add(self.start), self.len.load(Ordering::Acquire))
        }
    }

    #[inline]
    pub(super) fn bytes_mut(&mut self) -> &mut [u8] {
        // SAFETY: as above, and the block is borrowed exclusively.
        unsafe { std::slice::from_raw_parts_mut(self.allocation.as_ptr().add(self.start), *self.len.get_mut()) }
    }
}

impl Drop for Block {
    fn drop(&mut self) {
        if self.layout.size() == 0 {
            return;
        }
        if let Some(home) = self.home.upgrade() {
            let values = self.start..self.start + *self.len.get_mut();
            home.receive(Self::new(self.allocation, self.layout, values, Charge::default()));
        } else {
            // SAFETY: see the field.
            unsafe { dealloc(self.allocation.as_ptr(), self.layout) }
        }
    }
}
