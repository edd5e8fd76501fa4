//! Shapes, and moving elements about, as expressions. Sizes and indices are `int64`.

use super::{Builder, IntoValue, Value};
use crate::error::{Error, Result, ensure};
use crate::graph::common_dtype;
use crate::limits;
use crate::ops::{
    Broadcast, Concat, Gather, GatherElements, GatherNd, Indexing, Pad, Parts, Range, Reducer, Reshape, Scatter,
    ShapeOf, Slice, Split, Squeeze, TopK, Transpose, Unique, Unsqueeze, Update,
};
use crate::tensor::{DType, Tensor};

impl Builder {
    pub(crate) fn concat<'b>(&'b self, parts: &[Value<'b>], axis: i64) -> Value<'b> {
        self.apply(Concat { axis }, parts)
    }

    /// Joins tensors of one shape along a new axis.
    pub(crate) fn stack<'b>(&'b self, parts: &[Value<'b>], axis: i64) -> Value<'b> {
        let facts: Vec<_> = parts.iter().map(|part| part.fact()).collect();
        let misfit = common_dtype(&facts, 0).err().or_else(|| {
            let (index, other) = facts.iter().enumerate().find(|(_, fact)| !fact.admits(&facts[0]))?;
            Some(Error::invalid(format_args!("input {index} is {other}, but input 0 is {}", facts[0])))
        });
        match misfit {
            Some(error) => self.fail(error),
            None => self.concat(&parts.iter().map(|part| part.unsqueeze(&[axis])).collect::<Vec<_>>(), axis),
        }
    }

    /// One `int64` vector from integer scalars and vectors, such as a shape from sizes.
    pub(crate) fn vector<'b>(&'b self, parts: &[Value<'b>]) -> Value<'b> {
        self.concat(&parts.iter().map(|part| part.cast(DType::I64).flatten()).collect::<Vec<_>>(), 0)
    }

    /// The `int64` numbers from 0 up to `limit`.
    pub(crate) fn iota<'b>(&'b self, limit: impl IntoValue<'b>) -> Value<'b> {
        self.apply(Range, &[self.int(0), limit.into_value(self, DType::I64).cast(DType::I64), self.int(1)])
    }

    /// For each element of a matrix of this size, how far it lies above the main diagonal.
    pub(crate) fn diagonals<'b>(&'b self, [rows, columns]: [Value<'b>; 2]) -> Value<'b> {
        self.iota(columns) - self.iota(rows).unsqueeze(&[1])
    }

    /// A zero, `false` or empty string with no axes.
    pub(crate) fn zero(&self, dtype: DType) -> Value<'_> {
        self.or_void(Tensor::zeros(dtype, &[]).map(|zero| self.constant(zero)))
    }

    pub(crate) fn zeros<'b>(&'b self, dtype: DType, shape: impl IntoValue<'b>) -> Value<'b> {
        self.zero(dtype).broadcast(shape)
    }
}

impl<'b> Value<'b> {
    fn index(self, operand: impl IntoValue<'b>) -> Self {
        operand.into_value(self.builder(), DType::I64)
    }

    pub(crate) fn shape(self) -> Self {
        self.apply(ShapeOf)
    }

    /// The size of one axis.
    pub(crate) fn size(self, axis: i64) -> Self {
        self.shape().gather(axis, 0)
    }

    /// The sizes of the last two axes.
    pub(crate) fn matrix_size(self) -> [Self; 2] {
        [self.size(-2), self.size(-1)]
    }

    /// The number of elements.
    pub(crate) fn count(self) -> Self {
        self.shape().reduce_all(Reducer::Product)
    }

    /// One size of the shape may be -1.
    pub(crate) fn reshape(self, shape: impl IntoValue<'b>) -> Self {
        self.builder().apply(Reshape { zero_copies: false }, &[self, self.index(shape)])
    }

    pub(crate) fn flatten(self) -> Self {
        if self.fact().rank() == Some(1) { self } else { self.reshape([-1]) }
    }

    /// These sizes or indices and then more, as one `int64` vector.
    pub(crate) fn concat_with(self, more: impl IntoValue<'b>) -> Self {
        self.builder().vector(&[self, self.index(more)])
    }

    /// The one element of a tensor, with no axes.
    pub(crate) fn as_scalar(self) -> Self {
        if self.fact().rank() == Some(0) { self } else { self.reshape([]) }
    }

    /// Tells inference the shape that a tensor has, if it could not work that out.
    pub(crate) fn pinned_to(self, shape: Self) -> Self {
        let dims = self.fact().dims;
        if dims.is_some() && dims == shape.fact().elements().ok().flatten() { self } else { self.reshape(shape) }
    }

    /// Appends axes of size 1, so that the tensor broadcasts along another's first axes. It needs the rank.
    pub(crate) fn with_rank(self, rank: usize) -> Self {
        let new_axes = self.rank().map(|own| (own as i64..rank as i64).collect::<Vec<_>>());
        self.builder().or_void(new_axes.map(|axes| self.unsqueeze(&axes)))
    }

    /// Puts axes of size 1 in front, up to this rank. It needs the rank.
    pub(crate) fn with_leading_axes(self, rank: usize) -> Self {
        let new_axes = self.rank().map(|own| (0..rank as i64 - own as i64).collect::<Vec<_>>());
        self.builder().or_void(new_axes.map(|axes| self.unsqueeze(&axes)))
    }

    /// Insists that the tensor has this rank, and tells inference so.
    pub(crate) fn of_rank(self, rank: usize) -> Self {
        self.transpose(&(0..rank).collect::<Vec<_>>())
    }

    /// Makes one axis of those from `start` up to `end`. If there are none, it has size 1.
    pub(crate) fn merge_axes(self, start: i64, end: i64) -> Self {
        if end == start + 1 {
            return self;
        }
        let [before, merged, after] =
            [(0, start), (start, end), (end, i64::MAX)].map(|(from, to)| self.shape().slice(0, from, to));
        self.reshape(self.builder().vector(&[before, merged.reduce_all(Reducer::Product), after]))
    }

    /// Replaces an axis, counted from the first, by axes of these sizes.
    pub(crate) fn split_axis(self, axis: i64, sizes: &[Self]) -> Self {
        let before = self.shape().slice(0, 0, axis);
        let after = self.shape().slice(0, axis + 1, i64::MAX);
        self.reshape(self.builder().vector(&[&[before], sizes, &[after]].concat()))
    }

    pub(crate) fn squeeze(self, axes: &[i64]) -> Self {
        if axes.is_empty() { self } else { self.apply(Squeeze(axes.to_vec())) }
    }

    pub(crate) fn unsqueeze(self, axes: &[i64]) -> Self {
        if axes.is_empty() { self } else { self.apply(Unsqueeze(axes.to_vec())) }
    }

    pub(crate) fn transpose(self, order: &[usize]) -> Self {
        let changes_nothing = order.iter().copied().eq(0..order.len()) && self.fact().rank() == Some(order.len());
        if changes_nothing { self } else { self.apply(Transpose(order.to_vec())) }
    }

    /// Moves one axis to another place, and keeps the order of the others. It needs the rank.
    pub(crate) fn move_axis(self, from: i64, to: i64) -> Self {
        let moved = || {
            let mut order: Vec<usize> = (0..self.rank()?).collect();
            let axis = order.remove(self.axis(from)?);
            order.insert(self.axis(to)?, axis);
            Ok(self.transpose(&order))
        };
        self.builder().or_void(moved())
    }

    /// Repeats the tensor to the shape that it broadcasts to with `shape`.
    pub(crate) fn broadcast(self, shape: impl IntoValue<'b>) -> Self {
        self.builder().apply(Broadcast, &[self, self.index(shape)])
    }

    /// Python's `[start:end]` on one axis.
    pub(crate) fn slice(self, axis: i64, start: impl IntoValue<'b>, end: impl IntoValue<'b>) -> Self {
        let slice = Slice { axes: vec![axis], steps: vec![1] };
        self.builder().apply(slice, &[self, self.index(start), self.index(end)])
    }

    pub(crate) fn reverse(self, axes: &[i64]) -> Self {
        let builder = self.builder();
        let count = axes.len();
        let slice = Slice { axes: axes.to_vec(), steps: vec![-1; count] };
        builder.apply(slice, &[self, builder.ints(&vec![i64::MAX; count]), builder.ints(&vec![i64::MIN; count])])
    }

    pub(crate) fn gather(self, indices: impl IntoValue<'b>, axis: i64) -> Self {
        self.builder().apply(Gather { axis, batch_axes: 0 }, &[self, self.index(indices)])
    }

    pub(crate) fn gather_elements(self, indices: Self, axis: i64) -> Self {
        self.builder().apply(GatherElements { axis }, &[self, indices])
    }

    /// Reads at the coordinates on the last axis of `indices`.
    pub(crate) fn gather_nd(self, indices: Self) -> Self {
        self.builder().apply(GatherNd { batch_axes: 0 }, &[self, indices])
    }

    /// Writes to the places that [`Self::gather_nd`] would read.
    pub(crate) fn scatter_nd(self, indices: Self, updates: Self, update: Update) -> Self {
        self.builder().apply(Scatter { indexing: Indexing::Coordinates, update }, &[self, indices, updates])
    }

    /// Writes to the places that `gather` on axis 0 would read.
    pub(crate) fn scatter_rows(self, indices: Self, updates: Self, update: Update) -> Self {
        self.scatter_nd(indices.unsqueeze(&[-1]), updates, update)
    }

    /// Pads with zeros by the amounts before each axis, followed by those after each.
    pub(crate) fn pad(self, amounts: impl IntoValue<'b>) -> Self {
        self.builder().apply(Pad::Constant, &[self, self.index(amounts), self.builder().zero(self.dtype())])
    }

    pub(crate) fn split(self, axis: i64, parts: Parts) -> Result<Vec<Self>> {
        if let Parts::Equal(count) | Parts::Uneven(count) = parts {
            ensure!(count <= limits::NODE_OUTPUTS, "{count} parts are over the limit of {}", limits::NODE_OUTPUTS);
        }
        self.builder().emit(Split { axis, parts }, &[self])
    }

    /// Splits by sizes that only the run knows.
    pub(crate) fn split_by(self, axis: i64, sizes: &[Self]) -> Vec<Self> {
        let builder = self.builder();
        let mut start = builder.int(0);
        let mut parts = Vec::new();
        for &size in sizes {
            builder.require(size.greater_equal(0), "the size of a part is negative");
            let end = start + size;
            parts.push(self.slice(axis, start, end));
            start = end;
        }
        builder.require(start.equal(self.size(axis)), "the sizes of the parts don't add up to that of the axis");
        parts
    }

    /// The `count` tensors that `stack` would join into this one.
    pub(crate) fn unstack(self, axis: i64, count: usize) -> Result<Vec<Self>> {
        let size = self.fact().dim(axis);
        ensure!(size.unify(&count.into()).is_some(), "axis {axis} has size {size}, so it can't give {count} tensors");
        if count == 0 {
            return Ok(Vec::new());
        }
        Ok(self.split(axis, Parts::Equal(count))?.into_iter().map(|part| part.squeeze(&[axis])).collect())
    }

    /// The distinct slices along an axis, followed by the three results of [`Unique`].
    pub(crate) fn unique(self, axis: i64, sorted: bool) -> Result<[Self; 4]> {
        let found = self.builder().emit(Unique { axis, sorted }, &[self])?;
        Ok([self.gather(found[0], axis), found[0], found[1], found[2]])
    }

    /// Adds an axis of `depth` flags, which are true at these indices. An index out of range sets none.
    pub(crate) fn one_hot(self, depth: Self, axis: i64) -> Result<Self> {
        let builder = self.builder();
        builder.require(depth.greater_equal(0), "the depth is negative");
        let indices = self.cast(DType::I64).unsqueeze(&[axis]);
        let classes = builder.iota(depth);
        Ok(indices.equal(if axis == -1 { classes } else { classes.with_rank(indices.rank()? - indices.axis(axis)?) }))
    }

    /// Like [`Self::top_k`], along any axis.
    pub(crate) fn top_k_along(self, axis: i64, count: Self, largest: bool) -> [Self; 2] {
        let moved = |x: Self, from, to| if axis == -1 { x } else { x.move_axis(from, to) };
        <[Self; 2]>::from(moved(self, axis, -1).top_k(count, largest)).map(|x| moved(x, -1, axis))
    }

    /// The `count` most extreme values along the last axis, in order, and their indices.
    pub(crate) fn top_k(self, count: impl IntoValue<'b>, largest: bool) -> (Self, Self) {
        let indices = self.builder().apply(TopK { largest }, &[self, self.index(count)]);
        (self.gather_elements(indices, -1), indices)
    }
}
