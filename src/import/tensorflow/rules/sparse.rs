//! Sparse tensors as arrangements of elements: making them dense, reshaping, cutting and joining them.

use crate::builder::Value;
use crate::error::{Result, ensure};
use crate::import::common::not_negative;
use crate::import::node::Node;
use crate::import::rule::{Rule, Values, rule, rule_many};
use crate::limits;
use crate::ops::{FillEmptyRows, Reducer, SparseReshape, Update};
use crate::tensor::DType;

pub(super) const RULES: &[Rule] = &[
    rule(&["SparseToDense"], to_dense),
    rule_many(&["SparseReshape"], reshape),
    rule_many(&["SparseReorder"], |node| Ok(Sparse::read(node, 0)?.ordered()?.outputs())),
    rule_many(&["SparseFillEmptyRows"], fill_empty_rows),
    rule_many(&["RaggedFillEmptyRows"], fill_empty_ragged_rows),
    rule_many(&["SparseSlice"], |node| Ok(Sparse::read(node, 0)?.slice(node.input(3)?, node.input(4)?).outputs())),
    rule_many(&["SparseSplit"], split),
    rule_many(&["SparseConcat"], concat),
];

#[derive(Clone, Copy)]
pub(super) struct Sparse<'a> {
    /// A row of coordinates for each value.
    pub(super) indices: Value<'a>,
    pub(super) values: Value<'a>,
    pub(super) shape: Value<'a>,
}

impl<'a> Sparse<'a> {
    pub(super) fn new(indices: Value<'a>, values: Value<'a>, shape: Value<'a>) -> Result<Self> {
        indices.fact().dims_of_rank(2, "the indices")?;
        values.fact().dims_of_rank(1, "the values")?;
        shape.fact().dims_of_rank(1, "the shape")?;
        let fits = indices.shape().equal(values.shape().concat_with(shape.shape()));
        indices.builder().require(fits, "the indices must have a row for each value and a column for each axis");
        Ok(Self { indices, values, shape })
    }

    /// The tensor in three inputs from this one on.
    pub(super) fn read(node: Node<'a>, first: usize) -> Result<Self> {
        Self::new(node.input(first)?, node.input(first + 1)?, node.input(first + 2)?)
    }

    pub(super) fn outputs(self) -> Values<'a> {
        vec![self.indices, self.values, self.shape]
    }

    pub(super) fn keep(self, positions: Value<'a>) -> Self {
        Self { indices: self.indices.gather(positions, 0), values: self.values.gather(positions, 0), ..self }
    }

    /// Checks the order of the indices, unless the node says not to.
    pub(super) fn validated(self, node: Node) -> Result<Self> {
        if node.attr_or("validate_indices", true)? {
            let places = self.indices.ravel(self.shape);
            let do_ascend = places.slice(0, 0, -1).less(places.slice(0, 1, i64::MAX));
            places.builder().require(do_ascend, "an index is repeated or out of order");
        }
        Ok(self)
    }

    /// In row-major order.
    pub(super) fn ordered(self) -> Result<Self> {
        Ok(self.keep(self.indices.unique(0, true)?[2].sort_order()))
    }

    pub(super) fn write_to(self, dense: Value<'a>, update: Update) -> Value<'a> {
        dense.scatter_nd(not_negative(self.indices), self.values, update)
    }

    fn slice(self, start: Value<'a>, size: Value<'a>) -> Self {
        let indices = self.indices - start;
        let is_inside = (indices.greater_equal(0) & indices.less(size)).reduce(Reducer::Min, &[1], false);
        Self { indices, shape: size.min(self.shape - start).max(0), ..self }.keep(is_inside.positions())
    }

    /// 1 for this axis, and 0 for the others.
    fn unit(self, axis: Value<'a>) -> Value<'a> {
        let axes = axis.builder().iota(self.shape.size(0));
        axes.equal(axes.gather(axis.as_scalar(), 0)).cast(DType::I64)
    }
}

/// Indices with fewer than two axes are those of a vector, and one value may stand for all.
fn to_dense(node: Node) -> Result<Value> {
    let [indices, shape, values, fill] = node.inputs()?;
    let indices = indices.cast(DType::I64);
    let shape = shape.cast(DType::I64);
    let count = indices.shape().concat_with([1]).gather(0, 0);
    let sparse =
        Sparse::new(indices.reshape(count.concat_with(shape.size(0))), values.broadcast(count.flatten()), shape)?;
    Ok(sparse.validated(node)?.write_to(fill.as_scalar().broadcast(shape), Update::Replace))
}

fn reshape(node: Node) -> Result<Values> {
    let [indices, old, asked] = node.inputs()?;
    let outputs = node.builder().emit(SparseReshape, &[indices, old, asked])?;
    let new = outputs[1];
    // A first size that can't be -1 is taken as it is, so that inference can follow the batch size through.
    let sizes = asked.fact().elements()?.unwrap_or_default();
    let new = match sizes.first() {
        Some(rows) if rows.is_at_least(0) => asked.slice(0, 0, 1).concat_with(new.slice(0, 1, i64::MAX)),
        _ => new,
    };
    Ok(vec![outputs[0], new])
}

/// Gives the indices, the values, which rows were empty, and where the old values went.
fn with_rows_filled<'a>(sparse: Sparse<'a>, fill: Value<'a>) -> Result<Values<'a>> {
    let builder = fill.builder();
    let mut outputs = builder.emit(FillEmptyRows, &[sparse.indices, sparse.shape])?;
    outputs[1] = builder.concat(&[sparse.values, fill.as_scalar().flatten()], 0).gather(outputs[1], 0);
    Ok(outputs)
}

fn fill_empty_rows(node: Node) -> Result<Values> {
    with_rows_filled(Sparse::read(node, 0)?, node.input(3)?)
}

fn fill_empty_ragged_rows(node: Node) -> Result<Values> {
    let [rows, values, count, fill] = node.inputs()?;
    let mut outputs = with_rows_filled(Sparse::new(rows.unsqueeze(&[1]), values, count.flatten())?, fill)?;
    outputs[0] = outputs[0].squeeze(&[1]);
    Ok(outputs)
}

/// All the indices, then all the values, then all the shapes. The first parts are the larger ones.
fn split(node: Node) -> Result<Values> {
    let sparse = Sparse::read(node, 1)?;
    let count = node.attr::<i64>("num_split")?;
    ensure!((1..=limits::NODE_OUTPUTS as i64).contains(&count), "the number of parts can't be {count}");
    let unit = sparse.unit(node.input(0)?);
    let whole = (sparse.shape * unit).reduce_all(Reducer::Sum);
    node.builder().require(whole.greater_equal(count), "there are more parts than the axis is long");
    let start = |part: i64| whole / count * part + (whole - whole / count * count).min(part);
    let part = |part| sparse.slice(unit * start(part), sparse.shape + unit * (start(part + 1) - start(part) - whole));
    let parts: Vec<Values> = (0..count).map(part).map(Sparse::outputs).collect();
    Ok((0..3).flat_map(|output| parts.iter().map(move |part| part[output])).collect())
}

fn concat(node: Node) -> Result<Values> {
    let builder = node.builder();
    let inputs = node.all_inputs()?;
    let count = inputs.len() / 3;
    ensure!(count > 0 && inputs.len() % 3 == 0, "there must be indices, values and a shape for each tensor");
    let part = |at: usize| Sparse::new(inputs[at], inputs[count + at], inputs[2 * count + at]);
    let unit = part(0)?.unit(builder.int(node.attr("concat_dim")?));
    let mut shape = part(0)?.shape * (-unit + 1);
    let mut indices = Vec::new();
    for part in (0..count).map(part) {
        let part = part?;
        builder.require(part.shape.equal(shape) | unit.equal(1), "the shapes differ on another axis");
        indices.push(part.indices + shape * unit);
        shape = shape + part.shape * unit;
    }
    let values = builder.concat(&inputs[count..2 * count], 0);
    Ok(Sparse { indices: builder.concat(&indices, 0), values, shape }.ordered()?.outputs())
}
