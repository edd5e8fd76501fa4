//! A tensor of a graph, and the operators on it that work along axes.

use std::fmt;

use super::{Axes, Graph, Padding, Scan, SequenceAxes};
use crate::builder::{Search, Value};
use crate::error::{Error, Result};
use crate::graph::{Fact, Shape, TensorType};
use crate::ops::{Pool, Pooling, Reduce, Reducer, Reshape, Unsqueeze};
use crate::tensor::DType;

/// A tensor of a [`Graph`]. It displays as its type and shape.
///
/// Each operator gives a `Result`, and so do `+`, `-`, `*`, `/`, `&`, `|` and `!`. The right side is any [`Operand`](super::Operand),
/// and the left may be a `Result` or an `f64` if the right is a tensor: `(a * b + c)?`, `(1.0 - x)?`.
///
/// Integers wrap, and divide towards zero. A negative axis counts from the end.
#[derive(Clone, Copy)]
pub struct Expr<'g> {
    pub(super) graph: &'g Graph,
    pub(super) tensor: usize,
}

impl Expr<'_> {
    /// The type of the elements.
    pub fn dtype(self) -> DType {
        self.fact().dtype
    }

    /// The shape, as far as it is known before a run.
    pub fn shape(self) -> Shape {
        TensorType::of(&self.fact()).shape
    }
}

/// Reductions and scans.
impl Expr<'_> {
    /// The sum.
    pub fn sum(self, axes: impl Into<Axes>) -> Result<Self> {
        self.reduce("sum", Reducer::Sum, axes.into())
    }

    /// The mean.
    pub fn mean(self, axes: impl Into<Axes>) -> Result<Self> {
        self.reduce("mean", Reducer::Mean, axes.into())
    }

    /// The largest value, or NaN if there is one. For booleans, whether any is true.
    pub fn max(self, axes: impl Into<Axes>) -> Result<Self> {
        self.reduce("max", Reducer::Max, axes.into())
    }

    /// The smallest value, or NaN if there is one. For booleans, whether all are true.
    pub fn min(self, axes: impl Into<Axes>) -> Result<Self> {
        self.reduce("min", Reducer::Min, axes.into())
    }

    /// The running sums along one axis, or as one row-major scan over several.
    pub fn cumsum(self, axes: impl Into<Axes>, scan: Scan) -> Result<Self> {
        let axes = axes.into();
        self.map("cumsum", move |x| scan.apply(x, &axes))
    }

    /// The `int64` position of the largest value, counted in row-major order within the axes. The first of equal values
    /// wins, and NaN beats every number. It is an error if there are no values.
    pub fn argmax(self, axes: impl Into<Axes>) -> Result<Self> {
        self.search("argmax", Search::Max, axes.into())
    }

    /// Like [`Self::argmax`], for the smallest value.
    pub fn argmin(self, axes: impl Into<Axes>) -> Result<Self> {
        self.search("argmin", Search::Min, axes.into())
    }

    /// Like [`Self::argmax`], by absolute value or by a complex number's magnitude.
    pub fn argmax_abs(self, axes: impl Into<Axes>) -> Result<Self> {
        self.search("argmax_abs", Search::AbsMax, axes.into())
    }

    /// Like [`Self::argmin`], by absolute value or by a complex number's magnitude.
    pub fn argmin_abs(self, axes: impl Into<Axes>) -> Result<Self> {
        self.search("argmin_abs", Search::AbsMin, axes.into())
    }

    /// The row-major position within the axes at which this condition first holds, or -1:
    /// `x.greater(0.5)?.first_index(-1)`.
    pub fn first_index(self, axes: impl Into<Axes>) -> Result<Self> {
        self.search("first_index", Search::First, axes.into())
    }

    /// Like [`Self::first_index`], for the last position.
    pub fn last_index(self, axes: impl Into<Axes>) -> Result<Self> {
        self.search("last_index", Search::Last, axes.into())
    }

    /// The `count` largest values along the last axis, from the largest down, and their `int64` indices.
    pub fn top_k(self, count: usize) -> Result<[Self; 2]> {
        let count = i64::try_from(count).unwrap_or(i64::MAX);
        let both = self.graph.add("top_k", &[self], move |_, x| Ok(<[_; 2]>::from(x[0].top_k(count, true)).into()))?;
        Ok([both[0], both[1]])
    }
}

/// Shapes, and moving elements.
impl Expr<'_> {
    /// The same elements in another shape. A size of 0 keeps that axis's size, and one of -1 is the rest.
    pub fn reshape(self, sizes: &[i64]) -> Result<Self> {
        let sizes = sizes.to_vec();
        self.map("reshape", move |x| {
            Ok(x.builder().apply(Reshape { zero_copies: true }, &[x, x.builder().ints(&sizes)]))
        })
    }

    /// Axis `i` of the result is axis `order[i]` of this tensor.
    pub fn transpose(self, order: &[usize]) -> Result<Self> {
        let order = order.to_vec();
        self.map("transpose", move |x| Ok(x.transpose(&order)))
    }

    /// Removes an axis of size 1.
    pub fn squeeze(self, axis: i64) -> Result<Self> {
        self.map("squeeze", move |x| Ok(x.squeeze(&[axis])))
    }

    /// Inserts an axis of size 1, at this place in the result.
    pub fn unsqueeze(self, axis: i64) -> Result<Self> {
        self.map("unsqueeze", move |x| Ok(x.apply(Unsqueeze(vec![axis]))))
    }

    /// Python's `[start:end]` along an axis: a negative bound counts from the end, and one out of range is clamped.
    pub fn slice(self, axis: i64, start: i64, end: i64) -> Result<Self> {
        self.map("slice", move |x| Ok(x.slice(axis, start, end)))
    }

    /// The slices along an axis that integer `indices` name; their axes take its place.
    pub fn gather(self, indices: Self, axis: i64) -> Result<Self> {
        self.zip("gather", indices, move |x, indices| x.gather(indices, axis))
    }

    /// The tensors that [`Graph::stack`] would join into this one. The size of the axis must be known.
    pub fn unstack(self, axis: i64) -> Result<Vec<Self>> {
        let size = self.graph.value(self.tensor).known_size(axis).map_err(|error| match error.pending() {
            Some(_) => Error::invalid(format_args!("the size of axis {axis} of {self} must be known")),
            None => error,
        });
        let count = size.map_err(|error| error.at("unstack"))?;
        self.graph.add("unstack", &[self], move |_, x| x[0].unstack(axis, count))
    }

    /// Reverses the first `lengths[i]` steps of sequence `i` of a batch, and leaves its other steps in place.
    pub fn reverse_sequence(self, lengths: Self, axes: SequenceAxes) -> Result<Self> {
        self.zip("reverse_sequence", lengths, move |x, lengths| axes.reverse(x, lengths))
    }
}

/// The layers of networks. Images are `[batch, space.., channels]`, with a spatial axis for each stride.
impl Expr<'_> {
    /// NumPy's `matmul`: the product of matrices, of batches of them that broadcast, or with a vector.
    pub fn matmul(self, other: Self) -> Result<Self> {
        self.zip("matmul", other, |a, b| a.matmul(b))
    }

    /// The convolution with a filter `[taps.., inputs, outputs]`, which is not mirrored.
    pub fn conv(self, filter: Self, strides: &[usize], padding: Padding) -> Result<Self> {
        let window = padding.window(strides).map_err(|error| error.at("conv"))?;
        self.zip("conv", filter, move |x, filter| x.conv(filter, window.clone(), 1))
    }

    /// The largest value of each window of this size.
    pub fn max_pool(self, size: &[usize], strides: &[usize], padding: Padding) -> Result<Self> {
        self.pool("max_pool", Pooling::Max, size, strides, padding)
    }

    /// The mean of each window of this size, in which padding does not count.
    pub fn average_pool(self, size: &[usize], strides: &[usize], padding: Padding) -> Result<Self> {
        self.pool("average_pool", Pooling::Average { counts_padding: false }, size, strides, padding)
    }

    /// `exp(x) / sum(exp(x))` along an axis.
    pub fn softmax(self, axis: i64) -> Result<Self> {
        self.map("softmax", move |x| Ok(x.softmax(axis)))
    }

    /// The logarithm of [`Self::softmax`], without its underflow.
    pub fn log_softmax(self, axis: i64) -> Result<Self> {
        self.map("log_softmax", move |x| Ok(x.log_softmax(axis)))
    }

    /// `(x - mean) / sqrt(variance + epsilon)` along an axis: layer normalisation, without its scale and offset.
    pub fn normalize(self, axis: i64, epsilon: f64) -> Result<Self> {
        self.map("normalize", move |x| Ok(x.normalize(&[axis], epsilon)))
    }
}

impl Expr<'_> {
    pub(super) fn fact(self) -> Fact {
        self.graph.value(self.tensor).fact()
    }

    pub(super) fn map(
        self,
        operator: &str,
        build: impl for<'b> Fn(Value<'b>) -> Result<Value<'b>> + Send + Sync + 'static,
    ) -> Result<Self> {
        Ok(self.graph.add(operator, &[self], move |_, inputs| Ok(vec![build(inputs[0])?]))?[0])
    }

    pub(super) fn zip(
        self,
        operator: &str,
        other: Self,
        build: impl for<'b> Fn(Value<'b>, Value<'b>) -> Value<'b> + Send + Sync + 'static,
    ) -> Result<Self> {
        Ok(self.graph.add(operator, &[self, other], move |_, inputs| Ok(vec![build(inputs[0], inputs[1])]))?[0])
    }

    fn reduce(self, operator: &str, reducer: Reducer, axes: Axes) -> Result<Self> {
        let reduce = Reduce { reducer, axes: axes.list, keep_axes: axes.keep };
        self.map(operator, move |x| Ok(x.apply(reduce.clone())))
    }

    fn search(self, operator: &str, search: Search, axes: Axes) -> Result<Self> {
        self.map(operator, move |x| axes.search(x, search))
    }

    fn pool(self, operator: &str, kind: Pooling, size: &[usize], strides: &[usize], padding: Padding) -> Result<Self> {
        let window = padding.window(strides).map_err(|error| error.at(operator))?;
        let pool = Pool { kind, size: size.to_vec(), window, ceil_mode: false };
        self.map(operator, move |x| Ok(x.apply(pool.clone())))
    }
}

impl fmt::Display for Expr<'_> {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        self.fact().fmt(f)
    }
}

impl fmt::Debug for Expr<'_> {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        write!(f, "Expr({self})")
    }
}
