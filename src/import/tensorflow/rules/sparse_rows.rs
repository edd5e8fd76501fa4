//! The rows of sparse tensors as sets, as sequences, and as values to count.

use super::ragged::checked_splits;
use super::segment::weights_or_ones;
use super::sparse::Sparse;
use crate::builder::Value;
use crate::error::Result;
use crate::import::common::not_negative;
use crate::import::node::Node;
use crate::import::rule::{Rule, Values, rule, rule_many};
use crate::ops::{EditDistance, Reducer};
use crate::tensor::DType;

pub(super) const RULES: &[Rule] = &[
    rule(&["SetSize"], set_size),
    rule_many(&["DenseToDenseSetOperation"], |node| {
        set_operation(node, all_of(node.input(0)?), all_of(node.input(1)?))
    }),
    rule_many(&["DenseToSparseSetOperation"], |node| set_operation(node, all_of(node.input(0)?), sets(node, 1)?)),
    rule_many(&["SparseToSparseSetOperation"], |node| set_operation(node, sets(node, 0)?, sets(node, 3)?)),
    rule(&["EditDistance"], edit_distance),
    rule_many(&["DenseCountSparseOutput"], count_dense),
    rule_many(&["RaggedCountSparseOutput"], count_ragged),
    rule_many(&["SparseCountSparseOutput"], |node| count_rows(node, Sparse::read(node, 0)?)),
];

fn all_of(dense: Value) -> Sparse {
    Sparse {
        indices: dense.builder().iota(dense.count()).unravel(dense.shape()),
        values: dense.flatten(),
        shape: dense.shape(),
    }
}

/// Each set is a row along the last axis. Gives the results of `Value::unique` for the pairs of a set and a value.
fn members<'a>(sets: Value<'a>, values: Value<'a>) -> Result<[Value<'a>; 4]> {
    sets.builder().stack(&[sets, values.unique(0, true)?[2]], 1).unique(0, true)
}

fn set_numbers(sparse: Sparse) -> Value {
    let is_inside = sparse.indices.greater_equal(0) & sparse.indices.less(sparse.shape);
    is_inside.builder().require(is_inside, "an index is out of range");
    sparse.indices.slice(1, 0, -1).ravel(sparse.shape.slice(0, 0, -1))
}

fn sets(node: Node, first: usize) -> Result<Sparse> {
    Sparse::read(node, first)?.validated(node)
}

fn set_size(node: Node) -> Result<Value> {
    let sparse = sets(node, 0)?;
    let shape = sparse.shape.slice(0, 0, -1);
    let [distinct, ..] = members(set_numbers(sparse), sparse.values)?;
    Ok(distinct.gather(0, 1).tally(shape.reduce_all(Reducer::Product)).reshape(shape).cast(DType::I32))
}

fn set_operation<'a>(node: Node<'a>, a: Sparse<'a>, b: Sparse<'a>) -> Result<Values<'a>> {
    type Test = for<'b> fn(Value<'b>, Value<'b>) -> Value<'b>;
    let tests: [(&str, Test); 4] =
        [("union", |a, b| a | b), ("intersection", |a, b| a & b), ("a-b", |a, b| a & !b), ("b-a", |a, b| b & !a)];
    // Dense sets have no indices to check.
    node.ignore("validate_indices");
    let builder = node.builder();
    let shape = a.shape.slice(0, 0, -1);
    let cut = a.values.size(0);
    builder.require(shape.equal(b.shape.slice(0, 0, -1)), "the shapes differ before their last axis");
    let sets = set_numbers(a).concat_with(set_numbers(b));
    let values = builder.concat(&[a.values, b.values], 0);
    let [_, firsts, groups, _] = members(sets, values)?;
    let [in_a, in_b] =
        [groups.slice(0, 0, cut), groups.slice(0, cut, i64::MAX)].map(|own| own.tally(firsts.size(0)).greater(0));
    let kept = firsts.gather(node.required_choice("set_operation", &tests)?(in_a, in_b).positions(), 0);
    let columns = sets.gather(kept, 0).places_in_runs();
    let indices = builder.concat(&[sets.gather(kept, 0).unravel(shape), columns.unsqueeze(&[1])], 1);
    Ok(vec![indices, values.gather(kept, 0), shape.concat_with(columns.extent())])
}

/// Each sequence is a row along the last axis.
fn edit_distance(node: Node) -> Result<Value> {
    let guess = Sparse::read(node, 0)?.ordered()?;
    let truth = Sparse::read(node, 3)?.ordered()?;
    let builder = node.builder();
    let shape = guess.shape.max(truth.shape);
    let rows = builder.iota(shape.slice(0, 0, -1).reduce_all(Reducer::Product));
    let [ours, theirs] = [guess, truth].map(|sparse| set_numbers(Sparse { shape, ..sparse }));
    let [start, end] = [false, true].map(|after| theirs.search_sorted(rows, after) + ours.size(0));
    let bounds = builder.stack(&[ours.search_sorted(rows, false), ours.search_sorted(rows, true), start, end], 1);
    let symbols = builder.concat(&[guess.values, truth.values], 0).unique(0, true)?[2];
    let mut distances = builder.apply(EditDistance, &[symbols, bounds]).cast(DType::F32);
    if node.attr_or("normalize", true)? {
        distances = distances.equal(0).select(distances, distances / (end - start).cast(DType::F32));
    }
    Ok(distances.reshape(shape.slice(0, 0, -1)))
}

fn count_dense(node: Node) -> Result<Values> {
    count_rows(node, all_of(node.input(0)?))
}

fn count_ragged(node: Node) -> Result<Values> {
    let [splits, values] = node.inputs()?;
    let coordinates = checked_splits(splits, values.size(0)).rows_and_columns();
    count_rows(node, Sparse::new(node.builder().stack(&coordinates, 1), values, (splits.size(0) - 1).concat_with([0]))?)
}

/// How often each value occurs in each row, or the sum of its weights there. The weights are the last input, and count
/// as ones if they are empty.
fn count_rows<'a>(node: Node<'a>, Sparse { indices, values, shape }: Sparse<'a>) -> Result<Values<'a>> {
    node.ignore("output_type");
    let builder = node.builder();
    let weights = node.input(node.all_inputs()?.len() - 1)?;
    let least = node.attr_or("minlength", -1)?;
    let most = node.attr_or("maxlength", -1)?;
    let values = not_negative(values).cast(DType::I64);
    let kept = values.less(if most < 0 { i64::MAX } else { most }).positions();
    let cells = builder.concat(&[indices.slice(1, 0, -1), values.unsqueeze(&[1])], 1);
    let [cells, _, groups, _] = cells.gather(kept, 0).unique(0, true)?;
    let counts = weights_or_ones(weights, values).gather(kept, 0).sum_segments(groups, cells.size(0));
    let counts = if node.attr("binary_output")? { counts.alike(1).broadcast(counts.shape()) } else { counts };
    let width = if most < 0 { values.extent().max(least) } else { builder.int(most) };
    Ok(vec![cells, counts, shape.slice(0, 0, -1).concat_with(width)])
}
