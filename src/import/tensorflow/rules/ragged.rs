//! Ragged tensors: flat values, and for each ragged axis the splits that divide them into rows.

use crate::builder::Value;
use crate::error::{Result, bail, ensure};
use crate::graph::Fact;
use crate::import::common::not_negative;
use crate::import::node::Node;
use crate::import::rule::{Rule, Values, rule, rule_many};
use crate::ops::{Binary, Reducer, Unary, Update};
use crate::tensor::DType;

pub(super) const RULES: &[Rule] = &[
    rule_many(&["RaggedRange"], range),
    rule_many(&["RaggedGather"], gather),
    rule(&["RaggedTensorToTensor"], to_dense),
    rule_many(&["RaggedTensorToSparse"], to_sparse),
];

/// The splits as `int64`, if they divide no more than `count` values.
pub(super) fn checked_splits<'a>(splits: Value<'a>, count: Value<'a>) -> Value<'a> {
    let splits = splits.cast(DType::I64);
    let are_valid = splits.gather(0, 0).equal(0)
        & splits.row_lengths().greater_equal(0).all()
        & splits.gather(-1, 0).less_equal(count);
    splits.builder().require(are_valid, "row splits must rise from 0 to the number of values");
    splits
}

/// Checks the splits of each axis, outermost first, and gives them and the values that follow them.
fn nested<'a>(inputs: &[Value<'a>]) -> Result<(Values<'a>, Value<'a>)> {
    let [splits @ .., values] = inputs else { bail!("the values are missing") };
    ensure!(!splits.is_empty(), "the row splits are missing");
    let counts = splits[1..].iter().map(|inner| inner.size(0) - 1).chain([values.size(0)]);
    Ok((splits.iter().zip(counts).map(|(&splits, count)| checked_splits(splits, count)).collect(), *values))
}

fn range(node: Node) -> Result<Values> {
    let [starts, limits, steps] = node.inputs()?;
    node.builder().require(!steps.equal(0), "the step of a range is 0");
    let lengths = match starts.dtype().is_integer() {
        true => -(starts.cast(DType::I64) - limits.cast(DType::I64)).binary(Binary::FloorDiv, steps.cast(DType::I64)),
        false => ((limits - starts) / steps).apply(Unary::Ceil).cast(DType::I64),
    };
    let lengths = lengths.max(0).flatten();
    let splits = lengths.row_splits();
    let [rows, columns] = splits.rows_and_columns();
    let [starts, steps] = [starts, steps].map(|each| each.broadcast(lengths.shape()).gather(rows, 0));
    Ok(vec![splits.cast(node.attr_or("Tsplits", DType::I64)?), starts + steps * columns.cast(steps.dtype())])
}

fn gather(node: Node) -> Result<Values> {
    let builder = node.builder();
    let inputs = node.all_inputs()?;
    let [parameters @ .., indices] = &inputs[..] else { bail!("the indices are missing") };
    let (levels, values) = nested(parameters)?;
    let dtype = inputs[0].dtype();
    node.ignore("PARAMS_RAGGED_RANK|OUTPUT_RAGGED_RANK");
    let mut outputs = Vec::new();
    let mut row_count = builder.int(1);
    for axis in 1..indices.rank()? as i64 {
        row_count = row_count * indices.size(axis - 1);
        outputs.push((builder.iota(row_count + 1) * indices.size(axis)).cast(dtype));
    }
    let mut picks = not_negative(*indices).flatten();
    for (level, splits) in levels.into_iter().enumerate() {
        let picked = splits.row_lengths().gather(picks, 0).row_splits();
        let [rows, columns] = picked.rows_and_columns();
        picks = splits.gather(picks.gather(rows, 0), 0) + columns;
        if level > 0 || indices.rank()? > 0 {
            outputs.push(picked.cast(dtype));
        }
    }
    outputs.push(values.gather(picks, 0));
    Ok(outputs)
}

/// The number of outermost rows, and for each ragged axis the row and the column of each of its items.
fn partitions(node: Node<'_>) -> Result<(Value<'_>, Vec<[Value<'_>; 2]>)> {
    node.ignore("num_row_partition_tensors");
    let kinds = node.attr::<Vec<String>>("row_partition_types")?;
    let inputs = node.all_inputs()?;
    let tensors = inputs.get(3..).unwrap_or_default();
    ensure!(!kinds.is_empty() && kinds.len() == tensors.len(), "there must be a tensor for each partition");
    let mut count = inputs[1].size(0);
    let mut levels = Vec::new();
    for (level, (kind, tensor)) in kinds.iter().zip(tensors).enumerate().rev() {
        let tensor = tensor.cast(DType::I64);
        match (kind.as_str(), level) {
            ("FIRST_DIM_SIZE", 0) => count = tensor.as_scalar(),
            ("ROW_SPLITS", _) => {
                levels.push(checked_splits(tensor, count).rows_and_columns());
                count = tensor.size(0) - 1;
            }
            ("VALUE_ROWIDS", 1..) => {
                levels.push([not_negative(tensor), tensor.places_in_runs()]);
                count = node.builder().int(i64::MAX);
            }
            _ => bail!("partition {level} can't be of the kind {kind:?}"),
        }
    }
    levels.reverse();
    Ok((count, levels))
}

/// A size of -1, or a shape with no axes, asks for as much as is needed. What does not fit goes to a spare row.
fn to_dense(node: Node) -> Result<Value> {
    let [shape, values, fill] = node.inputs()?;
    let builder = node.builder();
    node.declare(Fact::any(values.dtype()));
    let (row_count, levels) = partitions(node)?;
    let has_shape = shape.rank()? > 0;
    let size = |axis: usize, needed| {
        let asked = if has_shape { shape.cast(DType::I64).gather(axis as i64, 0) } else { builder.int(-1) };
        asked.less(0).select(needed, asked)
    };
    let mut sizes = vec![size(0, row_count)];
    let mut places = builder.iota(row_count);
    let mut fits = places.less(sizes[0]);
    for [rows, columns] in levels {
        let width = size(sizes.len(), columns.extent());
        places = places.gather(rows, 0) * width + columns;
        fits = fits.gather(rows, 0) & columns.less(width);
        sizes.push(width);
    }
    let total = builder.vector(&sizes).reduce_all(Reducer::Product);
    let item = values.shape().slice(0, 1, i64::MAX);
    if has_shape {
        let asked = shape.cast(DType::I64).slice(0, sizes.len() as i64, i64::MAX);
        builder.require(asked.size(0).equal(item.size(0)), "the shape must have a size for each axis");
        builder.require(asked.less(0) | asked.equal(item), "the shape differs from that of the values");
    }
    let dense = values.slice(0, 0, places.size(0)).combine_segments(
        fits.select(places, total),
        total + 1,
        Update::Replace,
        fill,
    );
    Ok(dense.slice(0, 0, total).reshape(builder.vector(&sizes).concat_with(item)))
}

fn to_sparse(node: Node) -> Result<Values> {
    node.ignore("RAGGED_RANK");
    let builder = node.builder();
    let (levels, values) = nested(&node.all_inputs()?)?;
    let mut sizes = vec![levels[0].size(0) - 1];
    let mut outer = builder.iota(sizes[0]).unsqueeze(&[1]);
    for splits in levels {
        let [rows, columns] = splits.rows_and_columns();
        outer = builder.concat(&[outer.gather(rows, 0), columns.unsqueeze(&[1])], 1);
        sizes.push(columns.extent());
    }
    let inner = builder.iota(values.count()).unravel(values.shape());
    let indices = builder.concat(&[outer.gather(inner.gather(0, 1), 0), inner.slice(1, 1, i64::MAX)], 1);
    Ok(vec![indices, values.flatten(), builder.vector(&sizes).concat_with(values.shape().slice(0, 1, i64::MAX))])
}
