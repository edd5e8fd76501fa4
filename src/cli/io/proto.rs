//! Files that hold one protocol buffer of a value.

use anyhow::{Result, bail};
use bytes::Bytes;

use crate::error::Error;
use crate::graph::Fact;
use crate::import::{onnx, tensorflow};
use crate::tensor::Tensor;

/// Decodes one of ONNX's values, and gives its name too. Only the expected type tells which message the file holds.
pub(crate) fn decode_onnx(bytes: Bytes, expected: &Fact) -> Result<(String, Tensor)> {
    Ok(onnx::decode_value(bytes, expected.dtype)?)
}

/// Decodes a value of either format. No message is valid in both, since their second fields differ in kind.
pub(super) fn decode(bytes: Bytes, expected: &Fact) -> Result<(String, Tensor)> {
    decode_onnx(bytes.clone(), expected).or_else(|as_onnx| match tensorflow::decode_tensor(bytes) {
        Ok(tensor) => Ok((String::new(), tensor)),
        Err(as_tensorflow) => {
            tracing::info!("not ONNX's message ({as_onnx}), nor TensorFlow's ({as_tensorflow})");
            bail!(
                Error::input("it is no array, archive, picture, WAV file or TensorProto, and its name does not end in .csv or .json")
                    .with_hint("NAME=@FILE takes a file's bytes as they are")
            )
        }
    })
}
