//! Tensors as JSON. Numbers that it lacks are the strings `NaN`, `Infinity` and `-Infinity`.

use std::borrow::{Borrow, Cow};

use anyhow::{Context, Result, bail};
use encoding_rs::{Encoding, UTF_8};
use serde::ser::{Error as _, Serialize, SerializeSeq, Serializer};
use serde_json::{Value, json};

use crate::tensor::{DType, Tensor};

/// An empty tensor takes no memory, however many empty arrays it is written as.
const MOST_EMPTY_ROWS: usize = 10_000_000;

/// The text of a JSON file. No encoding is guessed, since a wrong guess would change its strings.
pub(super) fn file_text(bytes: &[u8]) -> Result<Cow<'_, str>> {
    let (encoding, mark_len) = Encoding::for_bom(bytes).unwrap_or((UTF_8, 0));
    let text = encoding.decode_without_bom_handling_and_without_replacement(&bytes[mark_len..]);
    text.with_context(|| format!("it is not valid {}; save it as UTF-8", encoding.name()))
}

/// An object of tensors.
pub(crate) struct Named<'a>(pub(crate) &'a [(&'a str, &'a Tensor)]);

impl Serialize for Named<'_> {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_map(self.0.iter().map(|&(name, tensor)| (name, Nested(tensor))))
    }
}

/// A tensor or a sequence as nested arrays, a map as an object, and an optional as its value or null.
pub(crate) struct Nested<T>(pub(crate) T);

impl<T: Borrow<Tensor>> Serialize for Nested<T> {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        let tensor: &Tensor = self.0.borrow();
        match (tensor.dtype(), tensor.items(), tensor.shape()) {
            (DType::Map, Ok([keys, values]), _) => {
                let entry = |index| Ok((key(keys, index)?, element(values, index)?));
                serializer
                    .collect_map((0..keys.len()).map(entry).collect::<Result<Vec<_>>>().map_err(S::Error::custom)?)
            }
            (DType::Optional, Ok(value), _) => value.first().map(Nested).serialize(serializer),
            (_, Ok(items), _) => serializer.collect_seq(items.iter().map(Nested)),
            (_, _, []) => element(tensor, 0).map_err(S::Error::custom)?.serialize(serializer),
            (_, _, shape) if tensor.is_empty() && empty_rows(shape) > MOST_EMPTY_ROWS => {
                Err(S::Error::custom(format_args!("{tensor:?} has over {MOST_EMPTY_ROWS} empty rows to write")))
            }
            (_, _, [count, row @ ..]) => {
                let mut rows = serializer.serialize_seq(None)?;
                for start in (0..*count).map(|number| number * (tensor.len() / count)) {
                    rows.serialize_element(&Nested(tensor.window(start, row).map_err(S::Error::custom)?))?;
                }
                rows.end()
            }
        }
    }
}

fn empty_rows(shape: &[usize]) -> usize {
    shape.iter().take_while(|&&size| size > 0).fold(1, |rows, &size| rows.saturating_mul(size))
}

/// A map's key as an object has it.
pub(crate) fn key(keys: &Tensor, index: usize) -> Result<String> {
    Ok(match element(keys, index)? {
        Value::String(text) => text,
        number => number.to_string(),
    })
}

/// One element of a tensor that is not a container. A complex number is a pair.
fn element(tensor: &Tensor, index: usize) -> Result<Value> {
    let (dtype, scalar) = (tensor.dtype(), tensor.window(index, &[])?);
    Ok(match dtype {
        DType::String => match str::from_utf8(&scalar.strings()?[0]) {
            Ok(text) => text.into(),
            Err(_) => bail!(
                "JSON can't hold the string {:.40}, which is not UTF-8; an .npz file can",
                element_text(tensor, index)?
            ),
        },
        DType::Bool => scalar.truth()?.into(),
        DType::U64 => scalar.values::<u64>()[0].into(),
        DType::F64 => number(scalar.float()?),
        _ if dtype.unpacked().is_integer() => scalar.cast(DType::I64)?.int()?.into(),
        _ if dtype.is_complex() => {
            let parts = scalar.reinterpreted(dtype.real_part(), &[2])?;
            json!([element(&parts, 0)?, element(&parts, 1)?])
        }
        _ => number(shortened(scalar.float()? as f32)?),
    })
}

/// Gives 0.1 and not 0.10000000149011612, unless a reader that goes through `f64` would then get another value back.
fn shortened(value: f32) -> Result<f64> {
    let short: f64 = value.to_string().parse()?;
    Ok(if short as f32 == value { short } else { value.into() })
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
    let text = element(tensor, index)?.to_string();
    Ok(if tensor.dtype() == DType::String { text } else { text.replace('"', "") })
}

#[test]
fn an_empty_tensor_keeps_its_rows() {
    let text = |shape: &[usize]| serde_json::to_string(&Nested(Tensor::zeros(DType::F32, shape).unwrap()));
    assert_eq!([text(&[2, 0, 3]).unwrap(), text(&[0, 2]).unwrap()], ["[[],[]]", "[]"]);
    assert!(text(&[1 << 40, 0]).unwrap_err().to_string().contains("empty rows"));
}
