//! Aligned buffers for packed weights and scratch space.

use std::alloc::{Layout, alloc, dealloc, handle_alloc_error};
#[cfg(target_arch = "x86_64")]
use std::arch::x86_64::{_MM_HINT_T0, _MM_HINT_T1, _mm_prefetch};
use std::cell::RefCell;
use std::mem::MaybeUninit;
use std::ptr::NonNull;

pub(crate) const CACHE_LINE: usize = 64;
/// The `f32` values in a cache line.
pub(crate) const LINE: usize = CACHE_LINE / size_of::<f32>();
const HUGE_PAGE: usize = 2 << 20;
/// Larger scratch space is freed after use, or one odd call would hold it for the thread's life. Tests reuse none,
/// so that a memory checker sees each request's own bounds.
const MAX_SPARE: usize = if cfg!(test) { 1 } else { 64 << 20 };

/// Uninitialised `f32` values that start on a cache line.
pub(crate) struct Buffer {
    start: NonNull<f32>,
    layout: Layout,
}

// SAFETY: the buffer owns plain numbers, and hands out only raw pointers.
unsafe impl Send for Buffer {}
// SAFETY: as above.
unsafe impl Sync for Buffer {}

impl Buffer {
    pub fn new(len: usize) -> Self {
        let size = product([len.max(1), size_of::<f32>()]);
        let layout = Layout::from_size_align(size, if size >= HUGE_PAGE { HUGE_PAGE } else { CACHE_LINE });
        let layout = layout.expect("a buffer's size overflows");
        // SAFETY: the size is not zero.
        let start = NonNull::new(unsafe { alloc(layout) }).unwrap_or_else(|| handle_alloc_error(layout));
        // SAFETY: the memory is ours, and the type allows it to be uninitialised.
        avoid_page_faults(unsafe { std::slice::from_raw_parts_mut(start.as_ptr().cast::<MaybeUninit<u8>>(), size) });
        Self { start: start.cast(), layout }
    }

    pub fn len(&self) -> usize {
        self.layout.size() / size_of::<f32>()
    }

    pub fn at(&self, offset: usize) -> *mut f32 {
        self.start.as_ptr().wrapping_add(offset)
    }
}

impl Drop for Buffer {
    fn drop(&mut self) {
        // SAFETY: allocated in `new` with this layout.
        unsafe { dealloc(self.start.as_ptr().cast(), self.layout) }
    }
}

/// Says that fresh memory is about to be written in full, so that the system need not map it fault by fault.
pub fn avoid_page_faults<T>(memory: &mut [T]) {
    #[cfg(target_os = "linux")]
    {
        const PAGE: usize = 4096;
        let start = memory.as_mut_ptr().cast::<u8>();
        let size = size_of_val(memory);
        let advise = |unit: usize, advice| {
            let skipped = start.align_offset(unit).min(size);
            let len = (size - skipped) / unit * unit;
            if len >= 8 * PAGE {
                // SAFETY: the range is inside the slice, and neither advice changes contents. Failure only costs time.
                unsafe { libc::madvise(start.add(skipped).cast(), len, advice) };
            }
        };
        advise(HUGE_PAGE, libc::MADV_HUGEPAGE);
        advise(PAGE, libc::MADV_POPULATE_WRITE);
    }
    #[cfg(not(target_os = "linux"))]
    let _ = memory;
}

thread_local! {
    static SPARE: RefCell<Vec<Buffer>> = const { RefCell::new(Vec::new()) };
}

/// Uninitialised space that returns to its thread's stack when dropped, so that a steady run allocates nothing.
pub(crate) struct Scratch(Option<Buffer>);

impl Scratch {
    pub fn new(len: usize) -> Self {
        let spare = SPARE.with_borrow_mut(Vec::pop).filter(|buffer| buffer.len() >= len);
        Self(Some(spare.unwrap_or_else(|| Buffer::new(len))))
    }

    pub fn at(&self, offset: usize) -> *mut f32 {
        self.0.as_ref().map_or(std::ptr::null_mut(), |buffer| buffer.at(offset))
    }

    /// The space as a slice of `len` copies of a value. Panics if they don't fit.
    pub fn filled<T: Copy>(&mut self, len: usize, value: T) -> &mut [T] {
        let size = self.0.as_ref().map_or(0, |buffer| buffer.layout.size());
        assert!(product([len, size_of::<T>()]) <= size && align_of::<T>() <= CACHE_LINE);
        // SAFETY: the space is large enough, aligned, borrowed for as long as the slice, and initialised first.
        unsafe {
            std::slice::from_raw_parts_mut(self.at(0).cast(), len).fill(MaybeUninit::new(value));
            std::slice::from_raw_parts_mut(self.at(0).cast(), len)
        }
    }
}

impl Drop for Scratch {
    fn drop(&mut self) {
        SPARE.with_borrow_mut(|spare| spare.extend(self.0.take().filter(|buffer| buffer.layout.size() <= MAX_SPARE)));
    }
}

/// The product of sizes. Panics on overflow, which would defeat the checks that memory safety rests on.
#[inline]
pub(crate) fn product<const N: usize>(sizes: [usize; N]) -> usize {
    if sizes.contains(&0) {
        return 0;
    }
    sizes.into_iter().try_fold(1, usize::checked_mul).expect("a size overflows")
}

/// The length that a slice needs to hold an array of this shape and these strides, saturating.
#[inline]
pub(crate) fn span<const N: usize>(shape: [usize; N], strides: [usize; N]) -> usize {
    if shape.contains(&0) {
        return 0;
    }
    shape
        .into_iter()
        .zip(strides)
        .fold(1, |span, (size, stride)| span.saturating_add((size - 1).saturating_mul(stride)))
}

/// Asks for the start of some values to be brought into cache, where the processor can't foresee that they come next.
#[inline]
pub fn prefetch_start<T>(values: &[T]) {
    const MOST_BYTES: usize = 4096;
    for offset in (0..size_of_val(values).min(MOST_BYTES)).step_by(CACHE_LINE) {
        prefetch(values.as_ptr().cast::<u8>().wrapping_add(offset));
    }
}

/// Asks for the line at an address, valid or not, to be brought into the second-level cache.
#[inline(always)]
pub(crate) fn prefetch<T>(_address: *const T) {
    #[cfg(target_arch = "x86_64")]
    // SAFETY: a prefetch never faults.
    unsafe {
        _mm_prefetch::<_MM_HINT_T1>(_address.cast())
    };
}

/// Like [`prefetch`], into the nearest cache.
#[inline(always)]
pub(crate) fn prefetch_near<T>(_address: *const T) {
    #[cfg(target_arch = "x86_64")]
    // SAFETY: a prefetch never faults.
    unsafe {
        _mm_prefetch::<_MM_HINT_T0>(_address.cast())
    };
}
