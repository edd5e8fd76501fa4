//! Errors, and the wall that keeps panics from C.

use std::ffi::{CString, c_char};
use std::fmt::Display;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::ptr;

use crate::pointers::{c_string, free};

/// The class of an error. Later versions may add more.
pub type ErrorKind = i32;
/// No error.
pub const DEFROST_OK: ErrorKind = 0;
/// A file could not be read.
pub const DEFROST_ERROR_IO: ErrorKind = 1;
/// The model is damaged, or one of its nodes can't work on the values that reach it.
pub const DEFROST_ERROR_INVALID: ErrorKind = 2;
/// The model needs something that defrost does not have.
pub const DEFROST_ERROR_UNSUPPORTED: ErrorKind = 3;
/// An argument is wrong: NULL, or a name, a type or a shape that does not fit.
pub const DEFROST_ERROR_INPUT: ErrorKind = 4;
/// A limit on memory or size was passed.
pub const DEFROST_ERROR_LIMIT: ErrorKind = 5;
/// The run took longer than its session's timeout.
pub const DEFROST_ERROR_TIMED_OUT: ErrorKind = 6;
/// The run was stopped through its session's cancellation.
pub const DEFROST_ERROR_CANCELLED: ErrorKind = 7;
/// A fault of the library. Free the session that it has happened in.
pub const DEFROST_ERROR_INTERNAL: ErrorKind = 8;

/// Why a call has failed.
#[derive(Clone)]
pub struct Error {
    kind: ErrorKind,
    message: CString,
}

pub(crate) type Result<T> = std::result::Result<T, Error>;

impl Error {
    pub(crate) fn new(kind: ErrorKind, message: impl Display) -> Self {
        Self { kind, message: c_string(&message.to_string()) }
    }

    pub(crate) fn input(message: impl Display) -> Self {
        Self::new(DEFROST_ERROR_INPUT, message)
    }
}

impl From<defrost::Error> for Error {
    fn from(error: defrost::Error) -> Self {
        let kind = match error.kind() {
            defrost::ErrorKind::Io => DEFROST_ERROR_IO,
            defrost::ErrorKind::Invalid => DEFROST_ERROR_INVALID,
            defrost::ErrorKind::Unsupported => DEFROST_ERROR_UNSUPPORTED,
            defrost::ErrorKind::Input => DEFROST_ERROR_INPUT,
            defrost::ErrorKind::Limit => DEFROST_ERROR_LIMIT,
            defrost::ErrorKind::TimedOut => DEFROST_ERROR_TIMED_OUT,
            defrost::ErrorKind::Cancelled => DEFROST_ERROR_CANCELLED,
            _ => DEFROST_ERROR_INTERNAL,
        };
        match error.hint() {
            Some(hint) => Self::new(kind, format_args!("{error} (hint: {hint})")),
            None => Self::new(kind, error),
        }
    }
}

/// Does a function's work, and gives what that function returns to C.
pub(crate) fn guarded(work: impl FnOnce() -> Result<()>) -> *mut Error {
    let outcome = catch_unwind(AssertUnwindSafe(work)).unwrap_or_else(|panic| {
        let cause =
            panic.downcast_ref::<String>().map(String::as_str).or_else(|| panic.downcast_ref::<&str>().copied());
        Err(Error::new(DEFROST_ERROR_INTERNAL, format_args!("a fault in defrost: {}", cause.unwrap_or("a panic"))))
    });
    outcome.map_or_else(|error| Box::into_raw(error.into()), |()| ptr::null_mut())
}

/// The error's class. That of NULL is DEFROST_OK.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn defrost_error_kind(error: *const Error) -> ErrorKind {
    // SAFETY: the caller gives null or a live handle.
    unsafe { error.as_ref() }.map_or(DEFROST_OK, |error| error.kind)
}

/// Names the file, the node and the cause. That of NULL is empty.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn defrost_error_message(error: *const Error) -> *const c_char {
    // SAFETY: the caller gives null or a live handle.
    unsafe { error.as_ref() }.map_or(c"".as_ptr(), |error| error.message.as_ptr())
}

#[unsafe(no_mangle)]
pub unsafe extern "C" fn defrost_error_free(error: *mut Error) {
    // SAFETY: the caller gives up a handle of this type, or null.
    unsafe { free(error) }
}
