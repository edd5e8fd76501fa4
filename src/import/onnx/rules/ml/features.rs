//! Scaling, encoding and rearranging features.

use bytes::Bytes;

use super::{class_labels, list, required_list, rows};
use crate::builder::Value;
use crate::error::{Result, ensure};
use crate::graph::stand_ins;
use crate::import::common::not_negative;
use crate::import::node::Node;
use crate::ops::ml::{MapValues, ZipMap};
use crate::ops::text::{FormatNumbers, ParseNumbers};
use crate::ops::{Position, Reducer, Unary};
use crate::tensor::{DType, Tensor};

pub(super) fn array_feature_extractor(node: Node) -> Result<Value> {
    Ok(rows(node)?.gather(not_negative(node.input(1)?).flatten(), -1))
}

pub(super) fn binarizer(node: Node) -> Result<Value> {
    let x = node.input(0)?;
    Ok(x.fractional().greater(node.attr_or("threshold", 0.0)?).cast(x.dtype()))
}

pub(super) fn scaler(node: Node) -> Result<Value> {
    let x = node.input(0)?.single_or_double();
    let per_feature =
        |name: &str| list(node, name)?.map(|values| x.alike(values).expect_within(name, x.shape())).transpose();
    let centred = per_feature("offset")?.map_or(x, |offset| x - offset);
    Ok(per_feature("scale")?.map_or(centred, |scale| centred * scale).cast(DType::F32))
}

pub(super) fn normalizer(node: Node) -> Result<Value> {
    let x = node.input(0)?.cast(DType::F32);
    let norm = match node.choice("norm", &[("MAX", None), ("L1", Some(1)), ("L2", Some(2))])? {
        None => x.reduce(Reducer::Max, &[-1], true),
        Some(1) => x.abs().reduce(Reducer::Sum, &[-1], true),
        Some(_) => x.square().reduce(Reducer::Sum, &[-1], true).sqrt(),
    };
    Ok(x / (!norm.equal(0.0)).select(norm, 1.0))
}

pub(super) fn imputer(node: Node) -> Result<Value> {
    let x = node.input(0)?;
    let float = node.attr_or("replaced_value_float", 0.0f64)?;
    let integer = node.attr_or("replaced_value_int64", 0i64)?;
    let is_missing = match x.dtype().is_float() {
        true if float.is_nan() => x.apply(Unary::IsNan),
        true => x.equal(float),
        false => x.equal(integer),
    };
    let imputed = x.alike(required_list(node, "imputed_value_floats|imputed_value_int64s")?);
    Ok(is_missing.select(imputed.expect_within("the imputed values", x.shape())?, x))
}

pub(super) fn feature_vectorizer(node: Node) -> Result<Value> {
    let builder = node.builder();
    let inputs = node.all_inputs()?;
    let widths = node.attr::<Vec<i64>>("inputdimensions")?;
    ensure!(widths.len() == inputs.len(), "`inputdimensions` must have an entry for each input");
    let mut parts = Vec::new();
    for (x, width) in inputs.into_iter().zip(widths) {
        let shape = if x.rank()? == 1 {
            [builder.int(1), x.size(0)]
        } else {
            [x.size(0), x.shape().slice(0, 1, i64::MAX).reduce_all(Reducer::Product)]
        };
        let padding = builder.vector(&[builder.ints(&[0, 0, 0]), builder.int(width) - shape[1]]);
        parts.push(x.cast(DType::F32).reshape(builder.vector(&shape)).pad(padding));
    }
    Ok(builder.concat(&parts, 1))
}

pub(super) fn one_hot_encoder(node: Node) -> Result<Value> {
    let x = node.input(0)?;
    let categories = required_list(node, "cats_strings|cats_int64s")?;
    let x = if x.dtype().is_real() { x.cast(DType::I64) } else { x };
    let positions = x.apply(Position::among(&categories)?);
    let count = categories.len() as i64;
    if !node.attr_or("zeros", true)? {
        node.builder().require(positions.less(count), "a value is none of the categories");
    }
    Ok(positions.one_hot(node.builder().int(count), -1)?.cast(DType::F32))
}

/// Replaces each key by its value, and anything else by the default for the values' type.
fn translate<'a>(node: Node<'a>, keys: &Tensor, values: Tensor) -> Result<Value<'a>> {
    ensure!(keys.len() == values.len(), "there are {} keys, but {} values", keys.len(), values.len());
    node.ignore("default_string|default_float|default_int64");
    let default = match (list(node, "default_tensor")?, values.dtype()) {
        (Some(default), _) => default.reshaped(&[1])?,
        (None, DType::String) => Tensor::from_strings(&[1], [node.attr_or("default_string", Bytes::from("_Unused"))?])?,
        (None, dtype) if dtype.is_float() => Tensor::vector(&[node.attr_or("default_float", -0.0f32)?]).cast(dtype)?,
        (None, dtype) => Tensor::vector(&[node.attr_or("default_int64", -1i64)?]).cast(dtype)?,
    };
    let table = node.builder().concat(&[node.constant(values), node.constant(default)], 0);
    Ok(table.gather(node.input(0)?.apply(Position::among(keys)?), 0))
}

/// The input's type decides which way it goes.
fn translate_either_way(node: Node, strings: Tensor, numbers: Tensor) -> Result<Value> {
    match node.input(0)?.dtype() {
        DType::String => translate(node, &strings, numbers),
        _ => translate(node, &numbers, strings),
    }
}

pub(super) fn category_mapper(node: Node) -> Result<Value> {
    translate_either_way(node, required_list(node, "cats_strings")?, required_list(node, "cats_int64s")?)
}

pub(super) fn label_encoder(node: Node) -> Result<Value> {
    if let Some(classes) = list(node, "classes_strings")? {
        let numbers = stand_ins(0, classes.shape())?;
        return translate_either_way(node, classes, numbers);
    }
    let keys = required_list(node, "keys_tensor|keys_strings|keys_int64s|keys_floats")?;
    let keys = if keys.dtype().is_real() { keys.cast(node.input(0)?.dtype())? } else { keys };
    translate(node, &keys, required_list(node, "values_tensor|values_strings|values_int64s|values_floats")?)
}

pub(super) fn dict_vectorizer(node: Node) -> Result<Value> {
    let keys = Position::among(&required_list(node, "string_vocabulary|int64_vocabulary")?)?;
    Ok(node.emit(MapValues::Of(keys, Bytes::new()))?.unsqueeze(&[0]))
}

pub(super) fn cast_map(node: Node) -> Result<Value> {
    let dtype =
        node.choice("cast_to", &[("TO_FLOAT", DType::F32), ("TO_STRING", DType::String), ("TO_INT64", DType::I64)])?;
    let count = node.attr_or("max_map", 1)?;
    let values = node.emit(match node.choice("map_form", &[("DENSE", false), ("SPARSE", true)])? {
        true => MapValues::Of(Position::among(&stand_ins(0, &[count])?)?, "0".into()),
        false => MapValues::Sorted,
    })?;
    let cast = match (values.dtype(), dtype) {
        (DType::String, DType::String) => values,
        (DType::String, _) => values.apply(ParseNumbers(dtype)),
        (_, DType::String) => values.apply(FormatNumbers::DEFAULT),
        _ => values.cast(dtype),
    };
    Ok(cast.unsqueeze(&[0]))
}

pub(super) fn zip_map(node: Node) -> Result<Value> {
    Ok(node.builder().apply(ZipMap, &[node.constant(class_labels(node)?), rows(node)?]))
}
