//! Reductions over groups of rows, and counting.

use super::ragged::checked_splits;
use crate::builder::Value;
use crate::error::Result;
use crate::graph::Fact;
use crate::import::common::not_negative;
use crate::import::node::Node;
use crate::import::rule::{Rule, rule};
use crate::ops::{Reducer, Unary, Update};
use crate::tensor::DType;

pub(super) const RULES: &[Rule] = &[
    rule(&["SegmentSum"], |node| sorted(node, Update::Add)),
    rule(&["SegmentProd"], |node| sorted(node, Update::Mul)),
    rule(&["SegmentMax"], |node| sorted(node, Update::Max)),
    rule(&["SegmentMin"], |node| sorted(node, Update::Min)),
    rule(&["SegmentMean"], sorted_mean),
    rule(&["UnsortedSegmentSum", "SegmentSumV2"], |node| unsorted(node, Update::Add)),
    rule(&["UnsortedSegmentProd", "SegmentProdV2"], |node| unsorted(node, Update::Mul)),
    rule(&["UnsortedSegmentMax", "SegmentMaxV2"], |node| unsorted(node, Update::Max)),
    rule(&["UnsortedSegmentMin", "SegmentMinV2"], |node| unsorted(node, Update::Min)),
    rule(&["SparseSegmentSum", "SparseSegmentSumWithNumSegments"], |node| of_picked_rows(node, |sums, _| sums)),
    rule(&["SparseSegmentMean", "SparseSegmentMeanWithNumSegments"], |node| {
        of_picked_rows(node, |sums, sizes| sums / sizes)
    }),
    rule(&["SparseSegmentSqrtN", "SparseSegmentSqrtNWithNumSegments"], |node| {
        of_picked_rows(node, |sums, sizes| sums / sizes.sqrt())
    }),
    rule(&["Bincount", "DenseBincount"], dense_bincount),
    rule(&["RaggedBincount"], ragged_bincount),
    rule(&["SparseBincount"], sparse_bincount),
    rule(&["HistogramFixedWidth"], histogram),
];

/// The value that changes no other: for the extremes, an infinity or the end of an integer type's range.
pub(super) fn identity(x: Value, update: Update) -> Value {
    let reducer = match update {
        Update::Add | Update::Replace => Reducer::Sum,
        Update::Mul => Reducer::Product,
        Update::Max => Reducer::Max,
        Update::Min => Reducer::Min,
    };
    x.builder().zeros(x.dtype(), [0]).reduce_all(reducer)
}

fn ascending_ids(ids: Value) -> Result<Value> {
    ids.fact().dims_of_rank(1, "the segment ids")?;
    let is_ascending = ids.slice(0, 0, -1).less_equal(ids.slice(0, 1, i64::MAX));
    ids.builder().require(is_ascending, "the segment ids must not decrease");
    Ok(not_negative(ids))
}

/// The size of each segment, shaped to broadcast with the results for them.
fn sizes<'a>(ids: Value<'a>, results: Value<'a>) -> Value<'a> {
    let ones = ids.builder().int(1).broadcast((results.shape().size(0) - 1).flatten());
    ids.tally(results.size(0)).reshape(results.size(0).concat_with(ones))
}

/// The extreme of a segment with no rows is 0.
fn sorted(node: Node, update: Update) -> Result<Value> {
    let x = node.input(0)?;
    let ids = ascending_ids(node.input(1)?)?;
    let results = x.combine_segments(ids, ids.extent(), update, identity(x, update));
    Ok(if matches!(update, Update::Max | Update::Min) {
        sizes(ids, results).greater(0).select(results, 0)
    } else {
        results
    })
}

fn sorted_mean(node: Node) -> Result<Value> {
    let sums = sorted(node, Update::Add)?;
    Ok(sums / sizes(node.input(1)?, sums).max(1).cast(sums.dtype()))
}

/// Rows with a negative id go to a spare segment that is dropped.
fn unsorted(node: Node, update: Update) -> Result<Value> {
    let [x, ids, count] = node.inputs()?;
    let ids = ids.cast(DType::I64);
    let count = count.cast(DType::I64).as_scalar();
    node.builder().require(count.greater_equal(0), "the number of segments is negative");
    node.builder().require(ids.less(count), "a segment id is not below the number of segments");
    let largest = match x.dtype() {
        DType::F16 => Some(half::f16::MAX.to_f64()),
        DType::BF16 => Some(half::bf16::MAX.to_f64()),
        DType::F32 => Some(f32::MAX.into()),
        DType::F64 => Some(f64::MAX),
        _ => None,
    };
    let start = largest.map_or(identity(x, update), |largest| identity(x, update).clamp(-largest, largest));
    Ok(x.combine_segments(ids.less(0).select(count, ids), count + 1, update, start).slice(0, 0, count))
}

fn of_picked_rows<'a>(node: Node<'a>, scale: fn(Value<'a>, Value<'a>) -> Value<'a>) -> Result<Value<'a>> {
    node.ignore("sparse_gradient");
    let [x, indices, ids] = node.inputs()?;
    let count = node.optional(3).unwrap_or_else(|| ids.extent());
    let sums = x.gather(not_negative(indices), 0).widened().sum_segments(ascending_ids(ids)?, count);
    Ok(scale(sums, sizes(ids, sums).max(1).cast(sums.dtype())).cast(x.dtype()))
}

/// A vector with a weight for each value: the given ones, or 1 if there are none.
pub(super) fn weights_or_ones<'a>(weights: Value<'a>, values: Value<'a>) -> Value<'a> {
    let builder = weights.builder();
    let given = weights.count();
    let count = values.count();
    builder.require(given.equal(0) | given.equal(count), "there must be a weight for each value");
    builder.concat(&[weights.flatten(), weights.alike(1).broadcast((count - given).flatten())], 0)
}

/// Counts the values in each of `row_count` rows. The number of bins and the weights are the last two
/// inputs; values past the last bin are dropped.
fn bincount<'a>(node: Node<'a>, values: Value<'a>, rows: Value<'a>, row_count: Value<'a>) -> Result<Value<'a>> {
    let builder = node.builder();
    let inputs = node.all_inputs()?;
    let bins = inputs[inputs.len() - 2].cast(DType::I64).as_scalar();
    let weights = inputs[inputs.len() - 1];
    let values = not_negative(values).cast(DType::I64);
    let is_binary = node.attr_or("binary_output", false)?;
    builder.require(bins.greater_equal(0), "the number of bins is negative");
    let places = (rows * (bins + 1) + values.min(bins)).flatten();
    let (weights, update) = match is_binary {
        true => (weights.alike(1).broadcast(places.shape()), Update::Replace),
        false => (weights_or_ones(weights, values), Update::Add),
    };
    let counts = weights.combine_segments(places, row_count * (bins + 1), update, weights.alike(0));
    Ok(counts.reshape(row_count.concat_with(bins + 1)).slice(1, 0, bins))
}

fn dense_bincount(node: Node) -> Result<Value> {
    let [values, _, weights] = node.inputs()?;
    let builder = node.builder();
    node.declare(Fact::any(weights.dtype()));
    if node.operator() == "Bincount" || values.rank()? < 2 {
        return Ok(bincount(node, values, builder.int(0), builder.int(1))?.squeeze(&[0]));
    }
    values.fact().dims_of_rank(2, "the values")?;
    bincount(node, values, builder.iota(values.size(0)).unsqueeze(&[1]), values.size(0))
}

fn ragged_bincount(node: Node) -> Result<Value> {
    let [splits, values] = node.inputs()?;
    bincount(node, values, checked_splits(splits, values.size(0)).rows_and_columns()[0], splits.size(0) - 1)
}

fn sparse_bincount(node: Node) -> Result<Value> {
    let [indices, values, shape, _, weights] = node.inputs()?;
    let builder = node.builder();
    node.declare(Fact::any(weights.dtype()));
    if shape.known_size(0)? == 1 {
        return Ok(bincount(node, values, builder.int(0), builder.int(1))?.squeeze(&[0]));
    }
    bincount(node, values, not_negative(indices.gather(0, 1)), shape.gather(0, 0))
}

/// Values outside the range count for the bin at that end.
fn histogram(node: Node) -> Result<Value> {
    let [values, range, bins] = node.inputs()?;
    let builder = node.builder();
    range.expect_dims("the range", &[2.into()])?;
    let low = range.gather(0, 0);
    let high = range.gather(1, 0);
    builder.require(low.less(high) & bins.greater(0), "the range and the number of bins must be positive");
    builder.require(!values.cast(DType::F64).apply(Unary::IsNan), "a value is NaN");
    let count = bins.cast(DType::F64);
    let step = high.cast(DType::F64) / count - low.cast(DType::F64) / count;
    let places = ((values.max(low).cast(DType::F64) - low.cast(DType::F64)) / step).min(count - 1.0);
    Ok(places.cast(DType::I64).tally(bins).cast(node.attr_or("dtype", DType::I32)?))
}
