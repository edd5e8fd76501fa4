//! Reading elements by their indices.

use crate::builder::Value;
use crate::error::Result;
use crate::graph::Fact;
use crate::import::common::not_negative;
use crate::import::node::Node;
use crate::import::rule::{Rule, rule};
use crate::ops::{Gather, Reducer};
use crate::tensor::DType;

pub(super) const RULES: &[Rule] = &[
    rule(&["Gather"], gather),
    rule(&["GatherV2"], gather_on_axis),
    rule(&["GatherNd"], gather_nd),
    rule(&["UnravelIndex"], unravel_index),
];

fn gather(node: Node) -> Result<Value> {
    node.ignore("validate_indices");
    node.inputs().map(|[x, indices]| x.gather(not_negative(indices), 0))
}

fn gather_on_axis(node: Node) -> Result<Value> {
    let [x, indices] = node.inputs()?;
    node.declare(Fact::any(x.dtype()));
    let batch_axes = match node.attr_or::<i64>("batch_dims", 0)? {
        count @ ..0 => indices.axis(count)?,
        count => count as usize,
    };
    Ok(node.builder().apply(Gather { axis: node.known(2)?, batch_axes }, &[x, not_negative(indices)]))
}

fn gather_nd(node: Node) -> Result<Value> {
    let [x, indices] = node.inputs()?;

    if !ignores_bad_indices(node)? {
        return Ok(x.gather_nd(not_negative(indices)));
    }
    node.declare(Fact::any(x.dtype()));
    let is_inside = lies_within(indices, x);
    let picked = x.gather_nd(is_inside.unsqueeze(&[-1]).select(indices, 0));
    Ok(is_inside.with_rank(picked.rank()?).select(picked, node.builder().zero(x.dtype())))
}

pub(super) fn ignores_bad_indices(node: Node) -> Result<bool> {
    node.choice("bad_indices_policy", &[("", false), ("DEFAULT", false), ("ERROR", false), ("IGNORE", true)])
}

/// For each tuple of coordinates on the last axis, whether it lies within `x`.
pub(super) fn lies_within<'a>(indices: Value<'a>, x: Value<'a>) -> Value<'a> {
    let (indices, sizes) = (indices.cast(DType::I64), x.shape().slice(0, 0, indices.size(-1)));
    (indices.greater_equal(0) & indices.less(sizes)).reduce(Reducer::Min, &[-1], false)
}

fn unravel_index(node: Node) -> Result<Value> {
    let [numbers, shape] = node.inputs()?;
    let wide = not_negative(numbers).cast(DType::I64);
    let shape = shape.cast(DType::I64);
    let is_inside = shape.greater(0).all() & wide.less(shape.reduce_all(Reducer::Product));
    node.builder().require(is_inside, "an index lies outside the shape");
    let coordinates = wide.flatten().unravel(shape).transpose(&[1, 0]);
    Ok(coordinates.reshape(shape.shape().concat_with(numbers.shape())).cast(numbers.dtype()))
}
