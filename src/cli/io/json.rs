//! Tensors as JSON.

use std::borrow::{Borrow, Cow};

use anyhow::{Context, Result};
use encoding_rs::{Encoding, UTF_8};
use serde::ser::{Error as _, Serialize, SerializeSeq, Serializer};
use serde_json::value::RawValue;

use crate::interchange::text::{element, key};
use crate::tensor::{DType, Tensor};

pub(crate) const LINES_ENDINGS: [&str; 2] = ["jsonl", "ndjson"];
/// An empty tensor takes no memory, however many empty arrays it is written as.
const MOST_EMPTY_ROWS: usize = 10_000_000;

/// The text of a JSON file. No encoding is guessed, since a wrong guess would change its strings.
pub(super) fn file_text(bytes: &[u8]) -> Result<Cow<'_, str>> {
    let (encoding, mark_len) = Encoding::for_bom(bytes).unwrap_or((UTF_8, 0));
    let text = encoding.decode_without_bom_handling_and_without_replacement(&bytes[mark_len..]);
    text.with_context(|| format!("it is not valid {}; save it as UTF-8", encoding.name()))
}

/// The lines of a JSON Lines file as one array.
pub(super) fn lines(bytes: &[u8]) -> Result<Box<RawValue>> {
    let text = file_text(bytes)?;
    let filled = text.lines().zip(1..).filter(|(line, _)| !line.trim().is_empty());
    let values = filled
        .map(|(line, number)| super::text::parse_json::<Box<RawValue>>(line).with_context(|| format!("line {number}")));
    Ok(serde_json::value::to_raw_value(&values.collect::<Result<Vec<_>>>()?)?)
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

#[test]
fn an_empty_tensor_keeps_its_rows() {
    let text = |shape: &[usize]| serde_json::to_string(&Nested(Tensor::zeros(DType::F32, shape).unwrap()));
    assert_eq!([text(&[2, 0, 3]).unwrap(), text(&[0, 2]).unwrap()], ["[[],[]]", "[]"]);
    assert!(text(&[1 << 40, 0]).unwrap_err().to_string().contains("empty rows"));
}
