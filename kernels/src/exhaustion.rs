//! An allocator for programs that would rather report a lack of memory than abort.

use std::alloc::{GlobalAlloc, Layout, System};
use std::cell::Cell;

thread_local!(static IS_EXPECTED: Cell<bool> = const { Cell::new(false) });

/// The system's allocator. When that fails outside of [`fallibly`], it calls the function with the size that was
/// wanted. The function must end the process: if it returns or unwinds, the process aborts.
pub struct OnExhaustion(pub extern "C" fn(usize));

/// Runs code that answers a failed allocation itself.
pub fn fallibly<T>(allocate: impl FnOnce() -> T) -> T {
    let outer = IS_EXPECTED.replace(true);
    let result = allocate();
    IS_EXPECTED.set(outer);
    result
}

impl OnExhaustion {
    #[inline]
    fn checked(&self, memory: *mut u8, size: usize) -> *mut u8 {
        if memory.is_null() && !IS_EXPECTED.replace(true) {
            self.0(size);
        }
        memory
    }
}

// SAFETY: each call is passed on to the system's allocator as it is, and an `extern "C"` function can't unwind.
unsafe impl GlobalAlloc for OnExhaustion {
    #[inline]
    unsafe fn alloc(&self, layout: Layout) -> *mut u8 {
        // SAFETY: the caller's promises are the ones that `System` needs, here and below.
        self.checked(unsafe { System.alloc(layout) }, layout.size())
    }

    #[inline]
    unsafe fn alloc_zeroed(&self, layout: Layout) -> *mut u8 {
        // SAFETY: as above.
        self.checked(unsafe { System.alloc_zeroed(layout) }, layout.size())
    }

    #[inline]
    unsafe fn realloc(&self, memory: *mut u8, layout: Layout, size: usize) -> *mut u8 {
        // SAFETY: as above.
        self.checked(unsafe { System.realloc(memory, layout, size) }, size)
    }

    #[inline]
    unsafe fn dealloc(&self, memory: *mut u8, layout: Layout) {
        // SAFETY: as above.
        unsafe { System.dealloc(memory, layout) }
    }
}
