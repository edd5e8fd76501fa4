//! The JSON of answers. Like TensorFlow Serving's, it may have `NaN` and `Infinity`, which JSON itself lacks.

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use defrost::half::{bf16, f16};
use defrost::{DType, Element, Tensor};
use serde_json::json;
use tonic::Status;

use super::predict::Layout;
use crate::error::{Result, about, invalid, of_library};
use crate::proto::{ClassificationResult, RegressionResult};

/// The strings of an output whose name ends so are always written as base64.
const BINARY_ENDING: &str = "_bytes";

/// Writes the element with this index.
type WriteElement<'a> = Box<dyn Fn(&mut Vec<u8>, usize) + 'a>;

/// An output as nested arrays. A sequence is a vector of its items.
struct Nested<'a> {
    shape: Vec<usize>,
    element: WriteElement<'a>,
}

pub(crate) fn predictions(layout: Layout, names: &[String], outputs: &[Tensor]) -> Result<Vec<u8>> {
    let mut nested = Vec::new();
    for (name, output) in names.iter().zip(outputs) {
        nested.push((name, Nested::of(output, name.ends_with(BINARY_ENDING)).map_err(about(name))?));
    }
    // A single output goes without its name.
    let write_outputs = |json: &mut Vec<u8>, axis: usize, row: usize| match &nested[..] {
        [(_, only)] => only.write(json, axis, row),
        _ => list(json, *b"{}", &nested, |json, (name, output)| {
            string(json, name.as_bytes(), false);
            json.push(b':');
            output.write(json, axis, row);
        }),
    };
    if layout == Layout::Columns {
        return Ok(object("outputs", |json| write_outputs(json, 0, 0)));
    }
    let rows = nested.first().and_then(|(_, output)| output.shape.first());
    if let Some((name, odd)) = nested.iter().find(|(_, output)| rows.is_none() || output.shape.first() != rows) {
        let advice = "so there are no rows: send `inputs` in place of `instances`";
        return Err(invalid(format_args!("the outputs share no batch axis (`{name}` is {:?}), {advice}", odd.shape)));
    }
    let rows = 0..rows.copied().unwrap_or(0);
    Ok(object("predictions", |json| list(json, *b"[]", rows, |json, row| write_outputs(json, 1, row))))
}

pub(super) fn classifications(result: &ClassificationResult) -> Vec<u8> {
    object("results", |json| {
        list(json, *b"[]", &result.classifications, |json, row| {
            list(json, *b"[]", &row.classes, |json, class| {
                json.push(b'[');
                string(json, &class.label, false);
                json.push(b',');
                single(json, class.score);
                json.push(b']');
            });
        });
    })
}

pub(super) fn regressions(result: &RegressionResult) -> Vec<u8> {
    object("results", |json| list(json, *b"[]", &result.regressions, |json, row| single(json, row.value)))
}

impl<'a> Nested<'a> {
    fn of(tensor: &'a Tensor, is_binary: bool) -> Result<Self> {
        let element: WriteElement = match tensor.dtype() {
            DType::F32 => elements(tensor, single)?,
            DType::F64 => elements(tensor, double)?,
            DType::F16 => elements(tensor, |json, x: f16| single(json, x.into()))?,
            DType::BF16 => elements(tensor, |json, x: bf16| single(json, x.into()))?,
            DType::Bool => elements(tensor, plain::<bool>)?,
            DType::I8 => elements(tensor, plain::<i8>)?,
            DType::I16 => elements(tensor, plain::<i16>)?,
            DType::I32 => elements(tensor, plain::<i32>)?,
            DType::I64 => elements(tensor, plain::<i64>)?,
            DType::U8 => elements(tensor, plain::<u8>)?,
            DType::U16 => elements(tensor, plain::<u16>)?,
            DType::U32 => elements(tensor, plain::<u32>)?,
            DType::U64 => elements(tensor, plain::<u64>)?,
            DType::String => {
                let strings: Vec<&[u8]> = tensor.as_strings().map_err(of_library)?.collect();
                Box::new(move |json, index| string(json, strings[index], is_binary))
            }
            DType::Sequence | DType::Optional | DType::Map => return Self::of_container(tensor, is_binary),
            other => return Err(Status::unimplemented(format!("JSON can't hold an output of {other}"))),
        };
        Ok(Self { shape: tensor.shape().to_vec(), element })
    }

    fn of_container(tensor: &'a Tensor, is_binary: bool) -> Result<Self> {
        let is_map = tensor.dtype() == DType::Map;
        let items = tensor.items().map_err(of_library)?;
        let has_text_keys = is_map && items[0].dtype() == DType::String;
        let mut items: Vec<Self> =
            items.iter().map(|item| Self::of(item, is_binary && !is_map)).collect::<Result<_>>()?;
        if tensor.dtype() == DType::Optional {
            let null = || Self { shape: Vec::new(), element: Box::new(|json, _| json.extend(b"null")) };
            return Ok(items.pop().unwrap_or_else(null));
        }
        if !is_map {
            let shape = vec![items.len()];
            return Ok(Self { shape, element: Box::new(move |json, index| items[index].write(json, 0, 0)) });
        }
        let write_map = move |json: &mut Vec<u8>, _| {
            let quote: &[u8] = if has_text_keys { b"" } else { b"\"" };
            let [keys, values] = &items[..] else { return };
            list(json, *b"{}", 0..keys.shape[0], |json, index| {
                json.extend(quote);
                keys.write(json, 1, index);
                json.extend(quote);
                json.push(b':');
                values.write(json, 1, index);
            });
        };
        Ok(Self { shape: Vec::new(), element: Box::new(write_map) })
    }

    /// Writes the axes from `axis` on. `index` counts the parts of that shape.
    fn write(&self, json: &mut Vec<u8>, axis: usize, index: usize) {
        match self.shape.get(axis) {
            Some(&size) => list(json, *b"[]", 0..size, |json, inner| self.write(json, axis + 1, index * size + inner)),
            None => (self.element)(json, index),
        }
    }
}

fn elements<'a, T: Element + Copy>(
    tensor: &'a Tensor,
    write: impl Fn(&mut Vec<u8>, T) + 'a,
) -> Result<WriteElement<'a>> {
    let values = tensor.as_slice::<T>().map_err(of_library)?;
    Ok(Box::new(move |json, index| write(json, values[index])))
}

fn object(key: &str, value: impl FnOnce(&mut Vec<u8>)) -> Vec<u8> {
    let mut json = format!("{{\"{key}\":").into_bytes();
    value(&mut json);
    json.push(b'}');
    json
}

fn list<T>(json: &mut Vec<u8>, brackets: [u8; 2], items: impl IntoIterator<Item = T>, write: impl Fn(&mut Vec<u8>, T)) {
    json.push(brackets[0]);
    for (position, item) in items.into_iter().enumerate() {
        if position > 0 {
            json.push(b',');
        }
        write(json, item);
    }
    json.push(brackets[1]);
}

fn plain<T: serde::Serialize>(json: &mut Vec<u8>, value: T) {
    serde_json::to_writer(json, &value).expect("a vector takes any bytes");
}

fn single(json: &mut Vec<u8>, value: f32) {
    if value.is_finite() { plain(json, value) } else { double(json, value.into()) }
}

fn double(json: &mut Vec<u8>, value: f64) {
    match value {
        f64::INFINITY => json.extend(b"Infinity"),
        f64::NEG_INFINITY => json.extend(b"-Infinity"),
        _ if value.is_nan() => json.extend(b"NaN"),
        _ => plain(json, value),
    }
}

fn string(json: &mut Vec<u8>, bytes: &[u8], is_binary: bool) {
    match str::from_utf8(bytes) {
        Ok(text) if !is_binary => plain(json, text),
        _ => plain(json, json!({ "b64": STANDARD.encode(bytes) })),
    }
}
