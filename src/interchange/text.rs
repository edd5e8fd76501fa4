//! Single elements as JSON and as text. Numbers that JSON lacks are the strings `NaN`, `Infinity` and `-Infinity`.

use std::io::Cursor;

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use serde_json::{Value, json};

use crate::error::{Error, Result};
use crate::tensor::{DType, Tensor};

/// The only key of an object that stands for a string whose bytes are no text.
pub(crate) const BASE64_KEY: &str = "b64";

/// A map's key as an object has it.
pub(crate) fn key(keys: &Tensor, index: usize) -> Result<String> {
    Ok(match element(keys, index)? {
        Value::String(text) => text,
        number => number.to_string(),
    })
}

/// One element of a tensor that is not a container. A complex number is a pair.
pub(crate) fn element(tensor: &Tensor, index: usize) -> Result<Value> {
    let dtype = tensor.dtype();
    if dtype == DType::F32 {
        return Ok(number(shortened(tensor.values()[index])));
    }
    let scalar = tensor.window(index, &[])?;
    Ok(match dtype {
        DType::String => match str::from_utf8(&scalar.strings()?[0]) {
            Ok(text) => text.into(),
            Err(_) => json!({ BASE64_KEY: STANDARD.encode(&scalar.strings()?[0]) }),
        },
        DType::Bool => scalar.truth()?.into(),
        DType::U64 => scalar.values::<u64>()[0].into(),
        DType::F64 => number(scalar.float()?),
        _ if dtype.unpacked().is_integer() => scalar.cast(DType::I64)?.int()?.into(),
        _ if dtype.is_complex() => {
            let parts = scalar.reinterpreted(dtype.real_part(), &[2])?;
            json!([element(&parts, 0)?, element(&parts, 1)?])
        }
        _ => number(shortened(scalar.float()? as f32)),
    })
}

/// Gives 0.1 and not 0.10000000149011612, unless a reader that goes through `f64` would then get another value back.
fn shortened(value: f32) -> f64 {
    let mut digits = Cursor::new([0; 32]);
    let short = serde_json::to_writer(&mut digits, &value)
        .ok()
        .and_then(|()| str::from_utf8(&digits.get_ref()[..digits.position() as usize]).ok()?.parse::<f64>().ok());
    short.filter(|&short| short as f32 == value).unwrap_or(value.into())
}

fn number(value: f64) -> Value {
    match value {
        f64::INFINITY => "Infinity".into(),
        f64::NEG_INFINITY => "-Infinity".into(),
        _ if value.is_nan() => "NaN".into(),
        _ => value.into(),
    }
}

/// An element as people read it: only real strings are in quotes. Bytes that are no text are spelt as in Python.
pub(crate) fn element_text(tensor: &Tensor, index: usize) -> Result<String> {
    if tensor.dtype() == DType::String {
        let string = &tensor.strings()?[index];
        if str::from_utf8(string).is_err() {
            return Ok(format!("b\"{}\"", string.escape_ascii()));
        }
    }
    Ok(match element(tensor, index)? {
        Value::Number(number) => serde_json::to_string(&number).map_err(Error::invalid)?,
        string if tensor.dtype() == DType::String => string.to_string(),
        other => other.to_string().replace('"', ""),
    })
}
