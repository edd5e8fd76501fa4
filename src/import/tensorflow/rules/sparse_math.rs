//! Arithmetic and reductions on sparse tensors.

use super::segment::identity;
use super::sparse::Sparse;
use crate::builder::Value;
use crate::error::Result;
use crate::import::common::not_negative;
use crate::import::node::Node;
use crate::import::rule::{Rule, Values, rule, rule_many};
use crate::ops::{Binary, Update};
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
];

fn add_to_dense(node: Node) -> Result<Value> {
    let sparse = Sparse::read(node, 0)?;
    let dense = node.input(3)?;
    node.builder().require(sparse.shape.cast(DType::I64).equal(dense.shape()), "the shapes differ");
    Ok(sparse.write_to(dense, Update::Add))
}

fn times_dense(node: Node) -> Result<Value> {
    let Sparse { indices, values, shape } = Sparse::read(node, 0)?;
    let dense = node.input(3)?;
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
    let sparse = Sparse::read(node, 0)?;
    let dense = node.input(3)?;
    let builder = node.builder();
    let ones = builder.int(1).broadcast((sparse.shape.size(0) - dense.shape().size(0)).flatten());
    let shape = ones.concat_with(dense.shape());
    builder
        .require(shape.equal(1) | shape.equal(sparse.shape), "the dense operand doesn't broadcast to the sparse one");
    let indices = (!shape.equal(1)).select(not_negative(sparse.indices), 0);
    Ok(sparse.values.binary(op, dense.reshape(shape).gather_nd(indices)))
}

/// Combines two tensors wherever either has a value. Also gives the number that have one at each such place.
fn combine(node: Node<'_>, op: Binary) -> Result<(Sparse<'_>, Value<'_>)> {
    let a = Sparse::read(node, 0)?;
    let b = Sparse::read(node, 3)?;
    node.builder().require(a.shape.equal(b.shape), "the shapes differ");
    let [indices, _, places, counts] = node.builder().concat(&[a.indices, b.indices], 0).unique(0, true)?;
    let cut = a.values.size(0);
    let count = indices.size(0);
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
    let Sparse { indices, values, shape } = Sparse::read(node, 0)?;
    let builder = node.builder();
    let rank = shape.size(0);
    let axes = node.input(3)?.flatten();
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
