//! Arithmetic, reductions and set operations on sparse tensors.

use super::ragged::checked_splits;
use super::segment::{identity, weights_or_ones};
use super::sparse::Sparse;
use crate::builder::Value;
use crate::error::Result;
use crate::import::common::not_negative;
use crate::import::node::Node;
use crate::import::rule::{Rule, Values, rule, rule_many};
use crate::ops::{Binary, EditDistance, Reducer, Update};
use crate::tensor::DType;

pub(super) const RULES: &[Rule] = &[
    rule(&["SparseTensorDenseAdd"], add_to_dense),
    rule(&["SparseTensorDenseMatMul"], times_dense),
    rule(&["SparseDenseCwiseAdd"], |node| with_dense(node, Binary::Add)),
    rule(&["SparseDenseCwiseMul"], |node| with_dense(node, Binary::Mul)),
    rule(&["SparseDenseCwiseDiv"], |node| with_dense(node, Binary::Div)),
    rule_many(&["SparseAdd"], add),
    rule_many(&["SparseSparseMaximum"], |node| Ok(combine(node, Binary::Max)?.0.outputs())),
    rule_many(&["SparseSparseMinimum"], |node| Ok(combine(node, Binary::Min)?.0.outputs())),
    rule(&["SparseReduceSum"], |node| reduce_to_dense(node, Update::Add)),
    rule(&["SparseReduceMax"], |node| reduce_to_dense(node, Update::Max)),
    rule_many(&["SparseReduceSumSparse"], |node| Ok(reduce(node, Update::Add)?.outputs())),
    rule_many(&["SparseReduceMaxSparse"], |node| Ok(reduce(node, Update::Max)?.outputs())),
    rule(&["SparseSoftmax"], softmax),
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

fn add_to_dense(node: Node) -> Result<Value> {
    let (sparse, dense) = (Sparse::read(node, 0)?, node.input(3)?);
    node.builder().require(sparse.shape.cast(DType::I64).equal(dense.shape()), "the shapes differ");
    Ok(sparse.write_to(dense, Update::Add))
}

fn times_dense(node: Node) -> Result<Value> {
    let (Sparse { indices, values, shape }, dense) = (Sparse::read(node, 0)?, node.input(3)?);
    dense.fact().dims_of_rank(2, "the dense factor")?;
    let (outer, values) = if node.attr_or("adjoint_a", false)? { (1, values.conjugate()) } else { (0, values) };
    let dense = if node.attr_or("adjoint_b", false)? { dense.transpose(&[1, 0]).conjugate() } else { dense };
    node.builder().require(shape.gather(1 - outer, 0).equal(dense.size(0)), "the inner sizes of the factors differ");
    let terms =
        dense.gather(not_negative(indices).gather(1 - outer, 1), 0).widened() * values.widened().unsqueeze(&[1]);
    Ok(terms.sum_segments(indices.gather(outer, 1), shape.gather(outer, 0)).cast(dense.dtype()))
}

/// The dense operand broadcasts to the sparse one, without being repeated in memory.
fn with_dense(node: Node, op: Binary) -> Result<Value> {
    let (sparse, dense, builder) = (Sparse::read(node, 0)?, node.input(3)?, node.builder());
    let ones = builder.int(1).broadcast((sparse.shape.size(0) - dense.shape().size(0)).flatten());
    let shape = ones.concat_with(dense.shape());
    builder
        .require(shape.equal(1) | shape.equal(sparse.shape), "the dense operand doesn't broadcast to the sparse one");
    let indices = (!shape.equal(1)).select(not_negative(sparse.indices), 0);
    Ok(sparse.values.binary(op, dense.reshape(shape).gather_nd(indices)))
}

/// Combines two tensors wherever either has a value. Also gives the number that have one at each such place.
fn combine(node: Node<'_>, op: Binary) -> Result<(Sparse<'_>, Value<'_>)> {
    let (a, b) = (Sparse::read(node, 0)?, Sparse::read(node, 3)?);
    node.builder().require(a.shape.equal(b.shape), "the shapes differ");
    let [indices, _, places, counts] = node.builder().concat(&[a.indices, b.indices], 0).unique(0, true)?;
    let (cut, count) = (a.values.size(0), indices.size(0));
    let left = a.values.sum_segments(places.slice(0, 0, cut), count);
    let right = b.values.sum_segments(places.slice(0, cut, i64::MAX), count);
    Ok((Sparse { indices, values: left.binary(op, right), shape: a.shape }, counts))
}

/// A sum of two values is dropped if its magnitude is below the threshold.
fn add(node: Node) -> Result<Values> {
    let (sum, counts) = combine(node, Binary::Add)?;
    Ok(sum.keep((counts.equal(1) | sum.values.abs().greater_equal(node.input(6)?)).positions()).outputs())
}

/// Only the values that are present take part.
fn reduce(node: Node, update: Update) -> Result<Sparse> {
    let (Sparse { indices, values, shape }, builder) = (Sparse::read(node, 0)?, node.builder());
    let (rank, axes) = (shape.size(0), node.input(3)?.flatten());
    let is_kept = builder.iota(rank).gather(axes, 0).tally(rank).equal(0);
    let (indices, shape) = match node.attr_or("keep_dims", false)? {
        true => (is_kept.select(indices, 0), is_kept.select(shape, 1)),
        false => (indices.gather(is_kept.positions(), 1), shape.gather(is_kept.positions(), 0)),
    };
    let [indices, _, groups, _] = indices.unique(0, true)?;
    Ok(Sparse {
        indices,
        values: values.combine_segments(groups, indices.size(0), update, identity(values, update)),
        shape,
    })
}

fn reduce_to_dense(node: Node, update: Update) -> Result<Value> {
    let reduced = reduce(node, update)?;
    Ok(reduced.write_to(node.builder().zeros(reduced.values.dtype(), reduced.shape), Update::Replace))
}

/// The results are in row-major order, whatever the order of the input.
fn softmax(node: Node) -> Result<Value> {
    let Sparse { indices, values, .. } = Sparse::read(node, 0)?.ordered()?;
    let [rows, _, groups, _] = indices.slice(1, 0, -1).unique(0, true)?;
    let highest = values.combine_segments(groups, rows.size(0), Update::Max, identity(values, Update::Max));
    let powers = (values - highest.gather(groups, 0)).exp();
    Ok(powers / powers.sum_segments(groups, rows.size(0)).gather(groups, 0))
}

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
    let (shape, [distinct, ..]) = (sparse.shape.slice(0, 0, -1), members(set_numbers(sparse), sparse.values)?);
    Ok(distinct.gather(0, 1).tally(shape.reduce_all(Reducer::Product)).reshape(shape).cast(DType::I32))
}

fn set_operation<'a>(node: Node<'a>, a: Sparse<'a>, b: Sparse<'a>) -> Result<Values<'a>> {
    type Test = for<'b> fn(Value<'b>, Value<'b>) -> Value<'b>;
    let tests: [(&str, Test); 4] =
        [("union", |a, b| a | b), ("intersection", |a, b| a & b), ("a-b", |a, b| a & !b), ("b-a", |a, b| b & !a)];
    // Dense sets have no indices to check.
    node.ignore("validate_indices");
    let (builder, shape, cut) = (node.builder(), a.shape.slice(0, 0, -1), a.values.size(0));
    builder.require(shape.equal(b.shape.slice(0, 0, -1)), "the shapes differ before their last axis");
    let (sets, values) = (set_numbers(a).concat_with(set_numbers(b)), builder.concat(&[a.values, b.values], 0));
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
    let (guess, truth, builder) =
        (Sparse::read(node, 0)?.ordered()?, Sparse::read(node, 3)?.ordered()?, node.builder());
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
    let (builder, weights) = (node.builder(), node.input(node.all_inputs()?.len() - 1)?);
    let (least, most) = (node.attr_or("minlength", -1)?, node.attr_or("maxlength", -1)?);
    let values = not_negative(values).cast(DType::I64);
    let kept = values.less(if most < 0 { i64::MAX } else { most }).positions();
    let cells = builder.concat(&[indices.slice(1, 0, -1), values.unsqueeze(&[1])], 1);
    let [cells, _, groups, _] = cells.gather(kept, 0).unique(0, true)?;
    let counts = weights_or_ones(weights, values).gather(kept, 0).sum_segments(groups, cells.size(0));
    let counts = if node.attr("binary_output")? { counts.alike(1).broadcast(counts.shape()) } else { counts };
    let width = if most < 0 { values.extent().max(least) } else { builder.int(most) };
    Ok(vec![cells, counts, shape.slice(0, 0, -1).concat_with(width)])
}
