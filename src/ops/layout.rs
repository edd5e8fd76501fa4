//! Operators that reorder or repeat a tensor's elements.

use super::strided::{Walk, strides_of};
use crate::error::{Result, ensure};
use crate::graph::{Context, Dim, Dims, Fact, Facts, Handling, Op, Tensors, broadcast_dims, exactly, one, show};
use crate::tensor::Tensor;

/// Axis `i` of the result is axis `self.0[i]` of the input.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct Transpose(pub(crate) Vec<usize>);

impl Transpose {
    /// The transposition that undoes this one.
    pub(crate) fn inverse(&self) -> Self {
        let mut back: Vec<usize> = (0..self.0.len()).collect();
        back.sort_by_key(|&place| self.0[place]);
        Self(back)
    }

    /// The transposition that does `first`, and then this one.
    pub(crate) fn after(&self, first: &Self) -> Self {
        Self(self.0.iter().map(|&axis| first.0[axis]).collect())
    }
}

impl Op for Transpose {
    fn infer(&self, inputs: &[Fact]) -> Result<Facts> {
        let [x] = exactly(inputs)?;
        let dims = x.dims_of_rank(self.0.len(), "the input")?;
        ensure!((0..dims.len()).all(|axis| self.0.contains(&axis)), "{:?} is not a permutation of the axes", self.0);
        one(Fact::new(x.dtype, self.0.iter().map(|&axis| &dims[axis])))
    }

    fn eval(&self, cx: &mut Context, inputs: &mut [Tensor]) -> Result<Tensors> {
        let x = &inputs[0];
        let strides = strides_of(x.shape());
        Walk::new(0, self.0.iter().map(|&axis| (x.shape()[axis], strides[axis]))).output(cx, x)
    }

    fn handling(&self) -> Handling {
        Handling::Movement(|_| true)
    }

    fn checks_only_shapes(&self) -> bool {
        true
    }
}

/// The elements of a tensor that gives sizes or counts, none of which may be negative.
pub(super) fn counts(fact: &Fact, what: &str) -> Result<Option<Dims>> {
    let counts = fact.elements()?;
    if let Some(counts) = &counts {
        ensure!(counts.iter().filter_map(Dim::known).all(|count| count >= 0), "{what} {} are negative", show(counts));
    }
    Ok(counts)
}

/// Inputs: a tensor and a shape. The result has the shape that the two broadcast to.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Broadcast;

impl Op for Broadcast {
    fn infer(&self, inputs: &[Fact]) -> Result<Facts> {
        let [x, shape] = exactly(inputs)?;
        let shapes = x.dims.as_deref().zip(counts(shape, "the sizes")?);
        one(Fact::with_dims(x.dtype, shapes.map(|(own, asked)| broadcast_dims([own, &asked])).transpose()?))
    }

    fn eval(&self, cx: &mut Context, inputs: &mut [Tensor]) -> Result<Tensors> {
        let shape = cx.output_shape(0)?;
        Walk::broadcast(inputs[0].shape(), &shape).output(cx, &inputs[0])
    }

    fn handling(&self) -> Handling {
        Handling::Movement(|input| input == 0)
    }
}

/// Inputs: a tensor, and how often to repeat it along each axis.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Tile;

impl Op for Tile {
    fn infer(&self, inputs: &[Fact]) -> Result<Facts> {
        let [x, repeats] = exactly(inputs)?;
        let Some(repeats) = counts(repeats, "the repeats")? else { return one(Fact::of_rank(x.dtype, x.rank())) };
        let dims = x.dims_of_rank(repeats.len(), "the input")?;
        one(Fact::new(x.dtype, dims.iter().zip(&repeats).map(|(size, times)| size * times)))
    }

    fn eval(&self, cx: &mut Context, inputs: &mut [Tensor]) -> Result<Tensors> {
        let x = &inputs[0];
        let shape = cx.output_shape(0)?;
        let axes = x.shape().iter().zip(strides_of(x.shape())).zip(shape);
        Walk::new(0, axes.flat_map(|((&size, stride), tiled)| [(tiled / size, 0), (size, stride)])).output(cx, x)
    }

    fn handling(&self) -> Handling {
        Handling::Movement(|input| input == 0)
    }
}
