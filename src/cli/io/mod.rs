//! Tensors from and to files.

mod archive;
pub(crate) mod axes;
pub(crate) mod case;
pub(crate) mod example;
mod formats;
pub(crate) mod given;
pub(crate) mod identity;
pub(crate) mod json;
pub(crate) mod literal;
pub(crate) mod npy;
mod npy_header;
pub(crate) mod npz;
pub(crate) mod picture;
pub(crate) mod proto;
pub(crate) mod random;
mod raw;
pub(crate) mod replace;
mod safetensors;
pub(crate) mod save;
mod sound;
pub(crate) mod table;
mod text;
pub(crate) mod tfrecord;
pub(crate) mod top;

use std::path::Path;

use anyhow::{Context, Result};
use bytes::Bytes;

pub(crate) use self::formats::Formats;
use crate::error::Error;

/// Reads a whole file and decodes it. Errors name the file.
pub(crate) fn read<T>(path: &Path, decode: impl FnOnce(Bytes) -> Result<T>) -> Result<T> {
    let contents = std::fs::read(path).map_err(anyhow::Error::from);
    contents.and_then(|contents| decode(contents.into())).with_context(|| path.display().to_string())
}

/// What follows the last dot of a file's name, in lower case.
pub(crate) fn ending(path: &Path) -> String {
    path.extension().unwrap_or_default().to_string_lossy().to_lowercase()
}

/// Gives an error the hint of the one that it stands for, if that has any.
pub(crate) fn with_hint_of(error: Error, cause: &anyhow::Error) -> Error {
    match cause.downcast_ref::<Error>().and_then(Error::hint) {
        Some(hint) => error.with_hint(hint),
        None => error,
    }
}
