//! Tells a model's format by its content.

use std::path::{Component, Path};

use bytes::Bytes;

use super::{Decoded, Settings, onnx, tensorflow, wire, wrong_file};
use crate::error::{Error, ErrorKind, Result, ensure};

struct Format {
    recognises: fn(&[u8]) -> bool,
    decode: fn(Bytes, Option<&Path>, &Settings) -> Result<Decoded>,
}

/// A file goes to the first format that recognises it.
const FORMATS: &[Format] = &[
    Format { recognises: tensorflow::recognises, decode: tensorflow::decode },
    Format { recognises: onnx::recognises, decode: onnx::decode },
];

/// `path` is the file that the bytes come from, if there is one.
pub(crate) fn decode(bytes: Bytes, path: Option<&Path>, settings: &Settings) -> Result<Decoded> {
    decode_model(bytes.clone(), path, settings).map_err(|error| match error.kind() {
        ErrorKind::Invalid => wrong_file::of_file(&bytes, path).unwrap_or(error),
        _ => error,
    })
}

fn decode_model(bytes: Bytes, path: Option<&Path>, settings: &Settings) -> Result<Decoded> {
    ensure!(!bytes.is_empty(), "the file is empty");
    match FORMATS.iter().find(|format| (format.recognises)(&bytes)) {
        Some(format) => (format.decode)(bytes, path, settings),
        None => Err(Error::invalid("it is neither a TensorFlow graph nor an ONNX model")),
    }
}

/// The error for a message that does not decode.
pub(super) fn damaged(what: &str, bytes: &[u8], error: prost::DecodeError) -> Error {
    let cause = match least_length(bytes) {
        Some(least) => format!("truncated: it has {} bytes, and needs at least {least}", bytes.len()),
        None => format!("truncated or damaged ({error})"),
    };
    Error::invalid(format_args!("it starts like {what}, but is {cause}")).with_hint("download or copy it again")
}

/// Whether a path that a model names is relative and has no `..`. A link on the way may still lead out of the folder.
pub(super) fn only_goes_down(path: &str) -> bool {
    Path::new(path).components().all(|part| matches!(part, Component::Normal(_) | Component::CurDir))
}

/// Where the message's last field says that it ends, if that is past the end.
fn least_length(bytes: &[u8]) -> Option<u64> {
    let cut_short = wire::fields(bytes).find(|field| field.missing > 0)?;
    cut_short.missing.checked_add(bytes.len() as u64)
}
