//! Operators that read or write elements by their indices, or find such indices.

use super::shape::ints_operand;
use crate::builder::Value;
use crate::error::{Result, ensure};
use crate::graph::Fact;
use crate::import::node::Node;
use crate::import::rule::{Rule, Values, rule, rule_many};
use crate::ops::{Binary, Gather, GatherElements, GatherNd, Indexing, NonZero, Scatter, Update};
use crate::tensor::DType;

pub(super) const RULES: &[Rule] = &[
    rule(&["Gather"], |node| node.emit(Gather { axis: node.attr_or("axis", 0)?, batch_axes: 0 })),
    rule(&["GatherElements"], |node| node.emit(GatherElements { axis: node.attr_or("axis", 0)? })),
    rule(&["GatherND"], |node| node.emit(GatherNd { batch_axes: node.attr_or("batch_dims", 0)? })),
    rule(&["Scatter", "ScatterElements"], |node| scatter(node, Indexing::Elements(node.attr_or("axis", 0)?))),
    rule(&["ScatterND"], |node| scatter(node, Indexing::Coordinates)),
    rule(&["TensorScatter"], tensor_scatter),
    rule(&["Compress"], compress),
    rule(&["NonZero"], non_zero),
    rule_many(&["TopK"], top_k),
    rule_many(&["Unique"], unique),
];

fn scatter(node: Node, indexing: Indexing) -> Result<Value> {
    let reductions = [
        ("none", Some(Update::Replace)),
        ("add", Some(Update::Add)),
        ("mul", Some(Update::Mul)),
        ("max", Some(Update::Max)),
        ("min", Some(Update::Min)),
        ("mean", None),
    ];
    match node.choice("reduction", &reductions)? {
        Some(update) => node.emit(Scatter { indexing, update }),
        None => scatter_mean(node, indexing),
    }
}

/// The old value counts as one of those averaged, and integers round down.
fn scatter_mean(node: Node, indexing: Indexing) -> Result<Value> {
    let [x, indices, updates] = node.inputs()?;
    let dtype = x.dtype();
    let builder = node.builder();
    ensure!(dtype.is_real() && updates.dtype() == dtype, "there is no mean of {dtype} and {}", updates.dtype());
    let add = |x, updates| builder.apply(Scatter { indexing, update: Update::Add }, &[x, indices, updates]);
    let wide = match dtype {
        DType::U64 => DType::U64,
        _ if dtype.is_integer() => DType::I64,
        _ => DType::F64,
    };
    let x = x.cast(wide);
    let updates = updates.cast(wide);
    let one = builder.scalar(wide, 1.0);
    let counts = add(one.broadcast(x.shape()), one.broadcast(updates.shape()));
    // Each value is divided before it is added, since the sum may not fit the type.
    let shares = match indexing {
        Indexing::Elements(axis) => counts.gather_elements(indices, axis),
        Indexing::Coordinates => counts.gather_nd(indices),
    };
    let total = |divide| add(x.binary(divide, counts), updates.binary(divide, shares));
    let mean = match wide {
        DType::F64 => total(Binary::Div),
        _ => total(Binary::FloorDiv) + total(Binary::FloorMod) / counts,
    };
    Ok(mean.cast(dtype))
}

/// Writes each batch entry's new steps into a cache, from that entry's own position on.
fn tensor_scatter(node: Node) -> Result<Value> {
    let [cache, update] = node.inputs()?;
    let builder = node.builder();
    node.declare(cache.fact().form());
    let axis = cache.axis(node.attr_or("axis", -2)?)? as i64;
    ensure!(axis > 0, "the axis of the steps can't be the batch axis");
    let along = |at: i64, numbers| Value::unsqueeze(numbers, &(0..=axis).filter(|&own| own != at).collect::<Vec<_>>());
    let mut coordinates: Values = (0..=axis).map(|at| along(at, builder.iota(update.size(at)))).collect();
    let steps = &mut coordinates[axis as usize];
    if let Some(first) = node.optional(2) {
        *steps = *steps + along(0, first);
    }
    if node.choice("mode", &[("linear", false), ("circular", true)])? {
        *steps = steps.binary(Binary::FloorMod, cache.size(axis));
    }
    builder.require(steps.greater_equal(0), "a write index is negative");
    let grid = update.shape().slice(0, 0, axis + 1);
    let indices = builder.stack(&coordinates.iter().map(|part| part.broadcast(grid)).collect::<Vec<_>>(), -1);
    Ok(cache.scatter_nd(indices, update, Update::Replace))
}

fn compress(node: Node) -> Result<Value> {
    let [x, condition] = node.inputs()?;
    condition.fact().dims_of_rank(1, "the condition")?;
    let picks = condition.positions();
    Ok(node.attr_optional("axis")?.map_or_else(|| x.flatten().gather(picks, 0), |axis| x.gather(picks, axis)))
}

fn non_zero(node: Node) -> Result<Value> {
    let x = node.input(0)?;
    let mask = if x.dtype() == DType::String { !x.equal(node.builder().zero(x.dtype())) } else { x.cast(DType::Bool) };
    Ok(mask.apply(NonZero).transpose(&[1, 0]))
}

fn top_k(node: Node) -> Result<Values> {
    let x = node.input(0)?;
    let axis = node.attr_or("axis", -1)?;
    node.declare(Fact::any(x.dtype()));
    node.declare(Fact::any(DType::I64));
    // Sorted results are right whether or not they are asked for.
    node.ignore("sorted");
    let count = ints_operand(node, "k", 1)?;
    let largest = node.attr_or("largest", true)?;
    Ok(x.top_k_along(axis, count, largest).into())
}

fn unique(node: Node) -> Result<Values> {
    let x = node.input(0)?;
    let sorted = node.attr_or("sorted", true)?;
    let (x, axis) = node.attr_optional("axis")?.map_or_else(|| (x.flatten(), 0), |axis| (x, axis));
    Ok(x.unique(axis, sorted)?.into())
}
