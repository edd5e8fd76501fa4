//! `libdefrost`. `include/defrost.h` is made from these comments, and states the rules for pointers that every unsafe
//! function here relies on.

mod error;
mod model;
mod pointers;
mod session;
mod tensor;

use std::ffi::c_char;

/// The library's version, such as `0.2.0`.
#[unsafe(no_mangle)]
pub extern "C" fn defrost_version() -> *const c_char {
    concat!(env!("CARGO_PKG_VERSION"), "\0").as_ptr().cast()
}
