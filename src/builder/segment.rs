//! Groups of elements, and arithmetic on indices: the stuff of sparse and ragged tensors. Indices are `int64`.

use super::Value;
use crate::ops::{Binary, NonZero, Reducer, Running, Scan, SearchSorted, TopK, Update};
use crate::tensor::DType;

impl Value<'_> {
    /// The numbers of the true elements.
    pub(crate) fn positions(self) -> Self {
        self.flatten().apply(NonZero).squeeze(&[1])
    }

    /// The indices that sort a vector, with equal elements in their old order.
    pub(crate) fn sort_order(self) -> Self {
        self.builder().apply(TopK { largest: false }, &[self, self.size(0)])
    }

    /// The permutation that undoes this one.
    pub(crate) fn inverse_order(self) -> Self {
        self.scatter_rows(self, self.builder().iota(self.size(0)), Update::Replace)
    }

    /// For each of `values`, the number of this ascending vector's elements that are below it, or also equal to it.
    pub(crate) fn search_sorted(self, values: Self, after_equals: bool) -> Self {
        let operands = [self, values.flatten()].map(|vector| vector.unsqueeze(&[0]));
        self.builder().apply(SearchSorted { after_equals }, &operands).reshape(values.shape())
    }

    /// The shape of what one of these indices stands for in `data`, whose shape starts with that of the indices.
    pub(crate) fn item_shape(self, data: Self) -> Self {
        data.shape().slice(0, self.shape().size(0), i64::MAX)
    }

    /// Combines the items that have the same id into that one of `count` rows, each of which begins as `start`.
    pub(crate) fn combine_segments(self, ids: Self, count: Self, update: Update, start: Self) -> Self {
        start.broadcast(self.builder().vector(&[count, ids.item_shape(self)])).scatter_rows(ids, self, update)
    }

    pub(crate) fn sum_segments(self, ids: Self, count: Self) -> Self {
        self.combine_segments(ids, count, Update::Add, self.alike(0))
    }

    /// How often each number below `count` occurs.
    pub(crate) fn tally(self, count: Self) -> Self {
        self.builder().int(1).broadcast(self.shape()).sum_segments(self, count)
    }

    /// One more than the greatest of these indices, and 0 if there are none.
    pub(crate) fn extent(self) -> Self {
        self.cast(DType::I64).reduce_all(Reducer::Max).max(-1) + 1
    }

    /// Where rows of these lengths start, and where the last one ends.
    pub(crate) fn row_splits(self) -> Self {
        self.pad([1, 0]).apply(Scan { kind: Running::Sum, axis: 0, exclusive: false, reverse: false })
    }

    /// The lengths of the rows that these row splits divide.
    pub(crate) fn row_lengths(self) -> Self {
        self.slice(0, 1, i64::MAX) - self.slice(0, 0, -1)
    }

    /// The row and the column of each value that these row splits divide.
    pub(crate) fn rows_and_columns(self) -> [Self; 2] {
        let numbers = self.builder().iota(self.gather(-1, 0));
        let rows = self.slice(0, 1, i64::MAX).search_sorted(numbers, true);
        [rows, numbers - self.gather(rows, 0)]
    }

    /// Each element's place among its equals, in an ascending vector.
    pub(crate) fn places_in_runs(self) -> Self {
        self.builder().iota(self.size(0)) - self.search_sorted(self, false)
    }

    /// The row-major numbers of the coordinates on the last axis.
    pub(crate) fn ravel(self, shape: Self) -> Self {
        (self * shape.strides()).reduce(Reducer::Sum, &[-1], false)
    }

    /// The coordinates, on a new last axis, of these row-major numbers.
    pub(crate) fn unravel(self, shape: Self) -> Self {
        (self.unsqueeze(&[-1]) / shape.strides().max(1)).binary(Binary::Rem, shape.max(1))
    }

    fn strides(self) -> Self {
        self.apply(Scan { kind: Running::Product, axis: 0, exclusive: true, reverse: true })
    }
}
