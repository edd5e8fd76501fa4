//! Tells a model's format by its content.

use std::path::Path;

use bytes::Bytes;
use prost::encoding::WireType;

use super::onnx::OnnxModel;
use super::tensorflow::{Choices, Encoding};
use super::{Source, wire, wrong_file};
use crate::error::{Error, ErrorKind, Result, ensure};

/// `path` is the file that the bytes come from, if there is one.
pub(crate) fn decode(
    bytes: Bytes,
    path: Option<&Path>,
    allow_newer_opset: bool,
    choices: &Choices,
) -> Result<Box<dyn Source>> {
    decode_model(bytes.clone(), path, allow_newer_opset, choices).map_err(|error| match error.kind() {
        ErrorKind::Invalid => wrong_file::of_file(&bytes, path).unwrap_or(error),
        _ => error,
    })
}

fn decode_model(
    bytes: Bytes,
    path: Option<&Path>,
    allow_newer_opset: bool,
    choices: &Choices,
) -> Result<Box<dyn Source>> {
    ensure!(!bytes.is_empty(), "the file is empty");
    if let Some(encoding) = Encoding::of(&bytes) {
        return encoding.decode(bytes, path, choices);
    }
    match OnnxModel::decode(bytes.clone(), path, allow_newer_opset) {
        Ok(_) if *choices != Choices::default() => {
            Err(Error::input("it is an ONNX model, which has no signatures, tags or checkpoint"))
        }
        Ok(model) => Ok(Box::new(model)),
        Err(error) if looks_like_onnx(&bytes) => Err(error),
        Err(_) => Encoding::GRAPH.decode(bytes, path, choices).map_err(|error| match error.kind() {
            ErrorKind::Invalid => Error::invalid("it is neither a TensorFlow graph nor an ONNX model"),
            _ => error,
        }),
    }
}

/// Whether a file that is none of TensorFlow's has an ONNX model's IR version or its graph.
fn looks_like_onnx(bytes: &[u8]) -> bool {
    wire::has_field(bytes, 1, WireType::Varint) || wire::has_field(bytes, 7, WireType::LengthDelimited)
}

/// The error for a message that does not decode.
pub(super) fn damaged(what: &str, bytes: &[u8], error: prost::DecodeError) -> Error {
    let cause = match least_length(bytes) {
        Some(least) => format!("truncated: it has {} bytes, and needs at least {least}", bytes.len()),
        None => format!("truncated or damaged ({error})"),
    };
    Error::invalid(format_args!("it starts like {what}, but is {cause}")).with_hint("download or copy it again")
}

/// Where the message's last field says that it ends, if that is past the end.
fn least_length(bytes: &[u8]) -> Option<u64> {
    let cut_short = wire::fields(bytes).find(|field| field.missing > 0)?;
    cut_short.missing.checked_add(bytes.len() as u64)
}
