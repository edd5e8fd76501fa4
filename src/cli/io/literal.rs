//! Reads JSON as a value of a wanted type. Numbers stay text until that type is known, so each is rounded just once.

use std::collections::BTreeMap;
use std::str::FromStr;

use anyhow::{Context, Result, bail, ensure};
use base64::Engine;
use base64::engine::general_purpose::{STANDARD_PAD_INDIFFERENT, URL_SAFE_PAD_INDIFFERENT};
use serde_json::Value;
use serde_json::value::RawValue;

use super::Formats;
use super::example::Schema;
use crate::graph::Fact;
use crate::interchange::convert::checked_cast;
use crate::interchange::text::BASE64_KEY;
use crate::tensor::{DType, Tensor, checked_len};

pub(crate) fn decode(json: &RawValue, wanted: &Fact) -> Result<Tensor> {
    match wanted.dtype {
        DType::Optional if json.get() == "null" => Ok(Tensor::container(DType::Optional, Vec::new())),
        DType::Optional => Ok(Tensor::container(DType::Optional, vec![decode(json, &wanted.item())?])),
        DType::Sequence => {
            let items = items(json).context("a sequence is written as an array")?;
            Ok(Tensor::sequence(items.iter().map(|item| decode(item, &wanted.item())).collect::<Result<_>>()?))
        }
        DType::Map => map(json),
        DType::Unknown => bail!("the model does not tell the tensor's type, so it must come from an .npy file"),
        dtype if dtype.is_complex() => {
            let parts = array(json, dtype.real_part())?;
            let [shape @ .., 2] = parts.shape() else { bail!("a complex number is written as [real, imaginary]") };
            Ok(parts.reinterpreted(dtype, shape)?)
        }
        dtype => array(json, dtype),
    }
}

/// Reads strings that are records. An object among them stands for the record with those features.
pub(super) fn decode_records(json: &RawValue, schema: &Schema, formats: &Formats) -> Result<Tensor> {
    let (shape, elements) = flatten(json, DType::String)?;
    let first_keys = elements.first().and_then(|first| entries(first)).into_iter().flat_map(BTreeMap::into_keys);
    let unknown: Vec<String> = first_keys.filter(|key| key != BASE64_KEY && !schema.has(key)).collect();
    if !unknown.is_empty() {
        formats.note(format_args!("the model parses no features of these names: {}", unknown.join(", ")));
    }
    let record = |element: &&RawValue| match string(element.get()) {
        Some(serialized) if !schema.has(BASE64_KEY) || element.get().starts_with('"') => Ok(serialized.into()),
        _ => schema.encode_object(element),
    };
    Ok(Tensor::from_shared_strings(&shape, elements.iter().map(record).collect::<Result<_>>()?)?)
}

/// What an array holds.
pub(super) fn items(json: &RawValue) -> Option<Vec<&RawValue>> {
    serde_json::from_str(json.get()).ok()
}

/// What an object holds.
pub(super) fn entries(json: &RawValue) -> Option<BTreeMap<String, &RawValue>> {
    serde_json::from_str(json.get()).ok()
}

/// Keys are int64 if all are numerals. Values are strings, or else float32.
fn map(json: &RawValue) -> Result<Tensor> {
    let entries = entries(json).context("a map is written as an object")?;
    // `007` is no numeral: as a number it could not be told from `7`.
    let numeral = |key: &String| key.parse::<i64>().ok().filter(|number| number.to_string() == *key);
    let keys = match entries.keys().map(numeral).collect::<Option<Vec<i64>>>() {
        Some(numbers) => Tensor::vector(&numbers),
        None => Tensor::from_strings(&[entries.len()], entries.keys().cloned())?,
    };
    let values: Vec<&str> = entries.values().map(|value| value.get()).collect();
    let dtype = if values.iter().any(|value| value.starts_with('"')) { DType::String } else { DType::F32 };
    for value in &values {
        let is_rounded = value.parse::<i128>().is_ok_and(|integer| integer as f32 as i128 != integer);
        ensure!(!is_rounded, "the integer {value} does not fit float32, the type of a map's numbers");
    }
    Ok(Tensor::container(DType::Map, vec![keys, vector(&values, dtype)?]))
}

fn array(json: &RawValue, dtype: DType) -> Result<Tensor> {
    let (shape, elements) = flatten(json, dtype)?;
    let texts: Vec<&str> = elements.into_iter().map(RawValue::get).collect();
    Ok(vector(&texts, dtype)?.reshaped(&shape)?)
}

/// The shape of nested arrays, and their elements.
fn flatten(json: &RawValue, dtype: DType) -> Result<(Vec<usize>, Vec<&RawValue>)> {
    let mut shape = Vec::new();
    let mut level = vec![json];
    while level.first().is_some_and(|first| first.get().starts_with('[')) {
        let mut below = Vec::new();
        let mut size = None;
        for row in level {
            let row = items(row).filter(|row| *size.get_or_insert(row.len()) == row.len());
            below.extend(row.context("its rows differ in length")?);
        }
        shape.extend(size);
        // Each level reads the text again, so the limit on axes must hold before the next.
        checked_len(dtype, &shape)?;
        level = below;
    }
    Ok((shape, level))
}

/// For numbers that have been parsed already.
pub(super) fn elements(values: &[Value], dtype: DType) -> Result<Tensor> {
    for value in values {
        let may_be_rounded = value.is_f64() && value.as_f64().is_some_and(|number| number.abs() >= 1e15);
        ensure!(!may_be_rounded || dtype.is_float(), "{value} is not an integer");
    }
    let texts: Vec<String> = values.iter().map(ToString::to_string).collect();
    vector(&texts.iter().map(String::as_str).collect::<Vec<_>>(), dtype)
}

/// Each text is one JSON value.
fn vector(texts: &[&str], dtype: DType) -> Result<Tensor> {
    match dtype {
        DType::String => {
            let strings = each(texts, r#"a string or {"b64": BASE64}"#, string)?;
            Ok(Tensor::from_strings(&[texts.len()], strings)?)
        }
        DType::Bool => Ok(Tensor::vector(&each(texts, "true or false", |text| text.parse::<bool>().ok())?)),
        DType::U64 => Ok(Tensor::vector(&each(texts, "a uint64", integer::<u64>)?)),
        DType::F32 => Ok(Tensor::vector(&floats::<f32>(texts, dtype)?)),
        _ if dtype.unpacked().is_integer() => {
            Ok(checked_cast(&Tensor::vector(&each(texts, "an integer", integer::<i64>)?), dtype)?)
        }
        _ if dtype.is_float() => Ok(checked_cast(&Tensor::vector(&floats::<f64>(texts, dtype)?), dtype)?),
        _ => bail!("{dtype} has no literals"),
    }
}

/// Text, or any bytes as TensorFlow Serving writes them. It takes both alphabets of base64, with or without padding.
fn string(text: &str) -> Option<Vec<u8>> {
    if text.starts_with('"') {
        return serde_json::from_str::<String>(text).ok().map(String::into_bytes);
    }
    let object: BTreeMap<String, String> = serde_json::from_str(text).ok()?;
    let encoded = object.get(BASE64_KEY).filter(|_| object.len() == 1)?;
    [STANDARD_PAD_INDIFFERENT, URL_SAFE_PAD_INDIFFERENT].iter().find_map(|engine| engine.decode(encoded).ok())
}

fn each<T>(texts: &[&str], kind: &str, read: impl Fn(&str) -> Option<T>) -> Result<Vec<T>> {
    texts.iter().map(|text| read(text).with_context(|| format!("{text:.40} is not {kind}"))).collect()
}

/// An integer, which may be written as `2.0` or `1e3`.
fn integer<T: TryFrom<i128>>(text: &str) -> Option<T> {
    let (mantissa, exponent) = text.split_once(['e', 'E']).unwrap_or((text, "0"));
    let (whole, fraction) = mantissa.split_once('.').unwrap_or((mantissa, ""));
    let fraction = fraction.trim_end_matches('0');
    let digits: i128 =
        if fraction.is_empty() { whole.parse().ok()? } else { [whole, fraction].concat().parse().ok()? };
    let shift = i64::from(exponent.parse::<i32>().ok()?) - fraction.len() as i64;
    let power = 10i128.checked_pow(shift.unsigned_abs().try_into().ok()?)?;
    if shift >= 0 {
        digits.checked_mul(power)?.try_into().ok()
    } else if digits % power == 0 {
        (digits / power).try_into().ok()
    } else {
        None
    }
}

/// NaN and the infinities are written as strings, and nothing else is.
fn floats<T: FromStr + Into<f64> + Copy>(texts: &[&str], dtype: DType) -> Result<Vec<T>> {
    let mut numbers = Vec::with_capacity(texts.len());
    for text in texts {
        let is_string = text.starts_with('"');
        let number = text.trim_matches('"').parse::<T>().ok();
        let is_finite = number.is_some_and(|number| number.into().is_finite());
        let is_word = !text.contains(|character: char| character.is_ascii_digit());
        let number = number.filter(|_| is_word || !is_string).with_context(|| format!("{text:.40} is not a number"))?;
        ensure!(is_finite || is_word, "the value {text:.40} does not fit {dtype}");
        numbers.push(number);
    }
    Ok(numbers)
}
