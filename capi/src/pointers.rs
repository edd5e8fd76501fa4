//! C's pointers as Rust's references. Each function checks for null, and relies on the header's rules for the rest.

use std::ffi::{CStr, CString, c_char};
use std::mem::MaybeUninit;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::{ptr, slice};

use crate::error::{Error, Result};

fn null(name: &str) -> Error {
    Error::input(format_args!("`{name}` is NULL"))
}

/// # Safety
/// The pointer is null, or valid for `'a`.
pub(crate) unsafe fn reference<'a, T>(pointer: *const T, name: &str) -> Result<&'a T> {
    // SAFETY: as this function demands.
    unsafe { pointer.as_ref() }.ok_or_else(|| null(name))
}

/// # Safety
/// The pointer is null, or valid for `count` items and for `'a`.
pub(crate) unsafe fn array<'a, T>(pointer: *const T, count: usize, name: &str) -> Result<&'a [T]> {
    if count == 0 {
        return Ok(&[]);
    }
    check_array(pointer, count, name)?;
    // SAFETY: it is not null, its size fits, and the rest is as this function demands.
    Ok(unsafe { slice::from_raw_parts(pointer, count) })
}

fn check_array<T>(pointer: *const T, count: usize, name: &str) -> Result<()> {
    if pointer.is_null() {
        return Err(null(name));
    }
    if count > isize::MAX as usize / size_of::<T>() {
        return Err(Error::input(format_args!("`{name}` can't have {count} items")));
    }
    Ok(())
}

/// # Safety
/// The pointer is null, or a string that ends in a NUL and is valid for `'a`.
pub(crate) unsafe fn bytes<'a>(pointer: *const c_char, name: &str) -> Result<&'a [u8]> {
    if pointer.is_null() {
        return Err(null(name));
    }
    // SAFETY: it is not null, and the rest is as this function demands.
    Ok(unsafe { CStr::from_ptr(pointer) }.to_bytes())
}

/// # Safety
/// As for [`bytes`].
pub(crate) unsafe fn text<'a>(pointer: *const c_char, name: &str) -> Result<&'a str> {
    // SAFETY: as this function demands.
    str::from_utf8(unsafe { bytes(pointer, name) }?).map_err(|_| Error::input(format_args!("`{name}` is not UTF-8")))
}

/// Places for results, which hold `empty` from now on, so that they do if the call fails.
///
/// # Safety
/// The pointer is null, or valid for writing `count` items for `'a`. They need not be initialised.
pub(crate) unsafe fn results<'a, T: Copy>(pointer: *mut T, count: usize, empty: T, name: &str) -> Result<&'a mut [T]> {
    if count == 0 {
        return Ok(&mut []);
    }
    check_array(pointer, count, name)?;
    // SAFETY: it is not null, its size fits, and all items are written before they are taken as initialised.
    unsafe {
        slice::from_raw_parts_mut(pointer.cast::<MaybeUninit<T>>(), count).fill(MaybeUninit::new(empty));
        Ok(slice::from_raw_parts_mut(pointer, count))
    }
}

/// # Safety
/// As for [`results`], with one item.
pub(crate) unsafe fn result<'a, T: Copy>(pointer: *mut T, empty: T, name: &str) -> Result<&'a mut T> {
    // SAFETY: as this function demands.
    Ok(&mut unsafe { results(pointer, 1, empty, name) }?[0])
}

/// Makes a handle, and puts it, or null, where the caller wants it.
///
/// # Safety
/// As for [`result`].
pub(crate) unsafe fn create<T>(place: *mut *mut T, name: &str, make: impl FnOnce() -> Result<T>) -> Result<()> {
    // SAFETY: as this function demands.
    let place = unsafe { result(place, ptr::null_mut(), name) }?;
    *place = Box::into_raw(Box::new(make()?));
    Ok(())
}

/// # Safety
/// The pointer is null, or comes from a `Box<T>` and is not used again.
pub(crate) unsafe fn free<T>(handle: *mut T) {
    if !handle.is_null() {
        // SAFETY: as this function demands.
        let owned = unsafe { Box::from_raw(handle) };
        // Freeing has no way to report a fault.
        let _ = catch_unwind(AssertUnwindSafe(|| drop(owned)));
    }
}

/// A NUL in the text is spelt out, so that C sees all of it.
pub(crate) fn c_string(text: &str) -> CString {
    CString::new(text.replace('\0', "\\0")).unwrap_or_default()
}
