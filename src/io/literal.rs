//! Reads JSON as a value of a wanted type.

use anyhow::{Context, Result, bail, ensure};
use serde_json::Value;

use super::convert::checked_cast;
use crate::graph::Fact;
use crate::tensor::{DType, Tensor};

pub(crate) fn decode(value: &Value, wanted: &Fact) -> Result<Tensor> {
    match (wanted.dtype, value) {
        (DType::Optional, Value::Null) => Ok(Tensor::container(DType::Optional, Vec::new())),
        (DType::Optional, _) => Ok(Tensor::container(DType::Optional, vec![decode(value, &wanted.item())?])),
        (DType::Sequence, Value::Array(items)) => {
            Ok(Tensor::sequence(items.iter().map(|item| decode(item, &wanted.item())).collect::<Result<_>>()?))
        }
        (DType::Sequence, _) => bail!("a sequence is written as an array"),
        (DType::Map, _) => map(value),
        (DType::Unknown, _) => bail!("the model does not tell the tensor's type, so it must come from an .npy file"),
        (dtype, _) if dtype.is_complex() => {
            let parts = array(value, dtype.real_part())?;
            let [shape @ .., 2] = parts.shape() else { bail!("a complex number is written as [real, imaginary]") };
            Ok(parts.reinterpreted(dtype, shape)?)
        }
        (dtype, _) => array(value, dtype),
    }
}

/// Keys are int64 if all are numerals, and values float32 unless they are strings.
fn map(value: &Value) -> Result<Tensor> {
    let entries = value.as_object().context("a map is written as an object")?;
    let keys = match entries.keys().map(|key| key.parse()).collect::<Result<Vec<i64>, _>>() {
        Ok(numbers) => Tensor::vector(&numbers),
        Err(_) => Tensor::from_strings(&[entries.len()], entries.keys().cloned())?,
    };
    let dtype = if entries.values().any(Value::is_string) { DType::String } else { DType::F32 };
    let values = elements(&entries.values().collect::<Vec<_>>(), dtype)?;
    Ok(Tensor::container(DType::Map, vec![keys, values]))
}

fn array(value: &Value, dtype: DType) -> Result<Tensor> {
    let (mut shape, mut level) = (Vec::new(), vec![value]);
    while let Some(Value::Array(first)) = level.first().copied() {
        shape.push(first.len());
        let rows: Option<Vec<_>> =
            level.iter().map(|row| row.as_array().filter(|row| row.len() == first.len())).collect();
        level = rows.context("its rows differ in length")?.into_iter().flatten().collect();
    }
    Ok(elements(&level, dtype)?.reshaped(&shape)?)
}

pub(super) fn elements(values: &[&Value], dtype: DType) -> Result<Tensor> {
    match dtype {
        DType::String => Ok(Tensor::from_strings(&[values.len()], each(values, "a string", Value::as_str)?)?),
        DType::Bool => Ok(Tensor::vector(&each(values, "true or false", Value::as_bool)?)),
        DType::U64 => Ok(Tensor::vector(&each(values, "a uint64", |value| {
            value.as_u64().or(whole(value).and_then(|whole| whole.try_into().ok()))
        })?)),
        _ if dtype.unpacked().is_integer() => checked_cast(&Tensor::vector(&each(values, "an integer", whole)?), dtype),
        _ => {
            ensure!(dtype.is_float(), "{dtype} has no literals");
            checked_cast(&Tensor::vector(&each(values, "a number", float)?), dtype)
        }
    }
}

fn each<'a, T>(values: &[&'a Value], kind: &str, read: impl Fn(&'a Value) -> Option<T>) -> Result<Vec<T>> {
    values.iter().map(|value| read(value).with_context(|| format!("{:.40} is not {kind}", value.to_string()))).collect()
}

/// An integer, which may be written as `2.0` or `1e3`.
fn whole(value: &Value) -> Option<i64> {
    let is_exact = |number: &f64| number.fract() == 0.0 && number.abs() < 1e15;
    value.as_i64().or_else(|| value.as_f64().filter(is_exact).map(|number| number as i64))
}

fn float(value: &Value) -> Option<f64> {
    value.as_f64().or_else(|| value.as_str()?.parse().ok().filter(|number: &f64| !number.is_finite()))
}
