//! Tells a model's format by its content.

use std::path::Path;

use bytes::Bytes;
use prost::encoding::{WireType, decode_varint};

use super::onnx::OnnxModel;
use super::tensorflow::{Choices, Encoding};
use super::{Source, wrong_file};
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
    // Writers put fields in the order of their numbers, and ONNX's field 1 is its IR version, a number.
    const NUMBER_IN_FIELD_1: u8 = 1 << 3;
    ensure!(!bytes.is_empty(), "the file is empty");
    if let Some(encoding) = Encoding::of(&bytes) {
        return encoding.decode(bytes, path, choices);
    }
    match OnnxModel::decode(bytes.clone(), path, allow_newer_opset) {
        Ok(_) if *choices != Choices::default() => {
            Err(Error::input("it is an ONNX model, which has no signatures, tags or checkpoint"))
        }
        Ok(model) => Ok(Box::new(model)),
        Err(error) if bytes[0] == NUMBER_IN_FIELD_1 => Err(error),
        Err(_) => Encoding::GRAPH.decode(bytes, path, choices).map_err(|error| match error.kind() {
            ErrorKind::Invalid => Error::invalid("it is neither a TensorFlow graph nor an ONNX model"),
            _ => error,
        }),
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

/// Where the message's last field says that it ends, if that is past the end.
fn least_length(bytes: &[u8]) -> Option<u64> {
    let mut rest = bytes;
    loop {
        let (key, number) = (decode_varint(&mut rest).ok()?, decode_varint(&mut rest).ok()?);
        match WireType::try_from(key & 7).ok()? {
            WireType::Varint => {}
            WireType::LengthDelimited if number <= rest.len() as u64 => rest = &rest[number as usize..],
            WireType::LengthDelimited => return number.checked_add((bytes.len() - rest.len()) as u64),
            _ => return None,
        }
    }
}
