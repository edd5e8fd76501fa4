//! Writing elements by their indices, and dealing rows out and back.

use super::gather::{ignores_bad_indices, lies_within};
use crate::builder::Value;
use crate::error::{Result, ensure};
use crate::graph::Fact;
use crate::import::common::not_negative;
use crate::import::node::Node;
use crate::import::rule::{Rule, Values, rule, rule_many};
use crate::limits;
use crate::ops::{Binary, Update};
use crate::tensor::DType;

pub(super) const RULES: &[Rule] = &[
    rule(&["ScatterNd"], scatter_into_zeros),
    rule(&["TensorScatterUpdate"], |node| scatter(node, node.inputs()?, Update::Replace)),
    rule(&["TensorScatterAdd", "ScatterNdNonAliasingAdd"], |node| scatter(node, node.inputs()?, Update::Add)),
    rule(&["TensorScatterSub"], |node| scatter(node, negated(node)?, Update::Add)),
    rule(&["TensorScatterMax"], |node| scatter(node, node.inputs()?, Update::Max)),
    rule(&["TensorScatterMin"], |node| scatter(node, node.inputs()?, Update::Min)),
    rule(&["InplaceUpdate"], |node| Ok(update_rows(node.inputs()?, Update::Replace))),
    rule(&["InplaceAdd"], |node| Ok(update_rows(node.inputs()?, Update::Add))),
    rule(&["InplaceSub"], |node| Ok(update_rows(negated(node)?, Update::Add))),
    rule(&["OneHot"], one_hot),
    rule(&["InvertPermutation"], invert_permutation),
    rule_many(&["DynamicPartition"], partition),
    rule(&["DynamicStitch", "ParallelDynamicStitch"], stitch),
];

fn negated(node: Node<'_>) -> Result<[Value<'_>; 3]> {
    node.inputs().map(|[x, indices, updates]| [x, indices, -updates])
}

fn scatter_into_zeros(node: Node) -> Result<Value> {
    let [indices, updates, shape] = node.inputs()?;
    let update = if updates.dtype() == DType::Bool { Update::Max } else { Update::Add };
    let update = if updates.dtype() == DType::String { Update::Replace } else { update };
    scatter(node, [node.builder().zeros(updates.dtype(), shape), indices, updates], update)
}

/// Indices with one axis are each a single coordinate.
fn scatter<'a>(node: Node<'a>, [x, mut indices, mut updates]: [Value<'a>; 3], update: Update) -> Result<Value<'a>> {
    node.declare(x.fact().form());
    if indices.rank()? == 1 {
        indices = indices.unsqueeze(&[1]);
    }
    if ignores_bad_indices(node)? {
        let is_inside = lies_within(indices, x);
        [indices, updates] = [indices, updates].map(|data| rows_of(data, is_inside).gather(is_inside.positions(), 0));
    }
    Ok(x.scatter_nd(not_negative(indices), updates, update))
}

/// `data` with one axis in place of those that it shares with `labels`.
fn rows_of<'a>(data: Value<'a>, labels: Value<'a>) -> Value<'a> {
    let shared = data.shape().slice(0, 0, labels.shape().size(0));
    data.builder().require(shared.equal(labels.shape()), "the shape of the data must start with that of its indices");
    data.reshape(labels.count().concat_with(labels.item_shape(data)))
}

fn update_rows<'a>([x, indices, rows]: [Value<'a>; 3], update: Update) -> Value<'a> {
    x.scatter_rows(indices.cast(DType::I64).binary(Binary::FloorMod, x.size(0).max(1)), rows, update)
}

fn one_hot(node: Node) -> Result<Value> {
    let [indices, depth, on, off] = node.inputs()?;
    node.declare(Fact::any(on.dtype()));
    Ok(indices.one_hot(depth, node.attr_or("axis", -1)?)?.select(on.as_scalar(), off.as_scalar()))
}

fn invert_permutation(node: Node) -> Result<Value> {
    let x = node.input(0)?;
    x.fact().dims_of_rank(1, "a permutation")?;
    node.builder().require(not_negative(x).tally(x.size(0)).equal(1), "an index is repeated");
    Ok(x.cast(DType::I64).inverse_order().cast(x.dtype()))
}

fn partition(node: Node) -> Result<Values> {
    let [data, labels] = node.inputs()?;
    let count = node.attr::<usize>("num_partitions")?;
    ensure!(count <= limits::NODE_OUTPUTS, "{count} parts are over the limit of {}", limits::NODE_OUTPUTS);
    node.builder().require(not_negative(labels).less(count as i64), "an index is not below the number of parts");
    let rows = rows_of(data, labels);
    Ok((0..count as i64).map(|part| rows.gather(labels.equal(part).positions(), 0)).collect())
}

fn stitch(node: Node) -> Result<Value> {
    let builder = node.builder();
    let inputs = node.all_inputs()?;
    ensure!(!inputs.is_empty() && inputs.len() % 2 == 0, "there must be indices for each tensor");
    let (indices, data) = inputs.split_at(inputs.len() / 2);
    let rows: Values = data.iter().zip(indices).map(|(&data, &indices)| rows_of(data, indices)).collect();
    let indices = not_negative(builder.vector(indices));
    let rows = builder.concat(&rows, 0);
    Ok(rows.combine_segments(indices, indices.extent(), Update::Replace, builder.zero(rows.dtype())))
}
