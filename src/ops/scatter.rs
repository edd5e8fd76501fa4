//! Writing updates into a tensor by their indices, in the order of the indices.

use super::gather::{GatherNd, block_starts, check_element_indices, element_positions};
use crate::error::{Result, ensure};
use crate::graph::{Context, Fact, Facts, Handling, Op, Tensors, exactly, one};
use crate::tensor::{Number, Real, Tensor, dispatch};

/// Inputs: a tensor, indices, and updates shaped as what gathering at these indices would give.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Scatter {
    pub(crate) indexing: Indexing,
    pub(crate) update: Update,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Indexing {
    /// As in `GatherNd`.
    Coordinates,
    /// As in `GatherElements`, along this axis.
    Elements(i64),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Update {
    Replace,
    Add,
    Mul,
    Max,
    Min,
}

impl Op for Scatter {
    fn infer(&self, inputs: &[Fact]) -> Result<Facts> {
        let [x, indices, updates] = exactly(inputs)?;
        let wanted = match self.indexing {
            Indexing::Coordinates => GatherNd { batch_axes: 0 }.infer(&inputs[..2])?.swap_remove(0),
            Indexing::Elements(axis) => check_element_indices(x, indices, axis).map(|()| indices.retyped(x.dtype))?,
        };
        ensure!(wanted.admits(updates), "the updates must be {wanted}, but they are {updates}");
        one(x.form())
    }

    fn eval(&self, _: &mut Context, inputs: &mut [Tensor]) -> Result<Tensors> {
        let mut out = inputs[0].take();
        let indices = &inputs[1];
        let updates = &inputs[2];
        if updates.is_empty() {
            return one(out);
        }
        let (starts, len) = match self.indexing {
            Indexing::Coordinates => block_starts(out.shape(), indices, 0)?,
            Indexing::Elements(axis) => (element_positions(out.shape(), indices, axis)?, 1),
        };
        let dtype = out.dtype();
        let blocks = Blocks { starts, len, updates };
        match self.update {
            Update::Replace => dispatch!(Width, dtype, T => blocks.write(&mut out, |_, new: T| new)),
            Update::Add => dispatch!(Number, dtype, T => blocks.write(&mut out, T::plus)),
            Update::Mul => dispatch!(Number, dtype, T => blocks.write(&mut out, T::times)),
            Update::Max => dispatch!(Real, dtype, T => blocks.write(&mut out, T::larger)),
            Update::Min => dispatch!(Real, dtype, T => blocks.write(&mut out, T::smaller)),
        }
        // Adding booleans is `or`, and must leave them 0 or 1.
        one(out.reinterpreted(dtype, out.shape())?)
    }

    fn handling(&self) -> Handling {
        match self.update {
            Update::Replace => Handling::Movement(|input| input != 1),
            _ => Handling::Arithmetic,
        }
    }
}

struct Blocks<'a> {
    starts: Vec<usize>,
    len: usize,
    updates: &'a Tensor,
}

impl Blocks<'_> {
    fn write<T: bytemuck::Pod>(&self, out: &mut Tensor, combine: impl Fn(T, T) -> T) {
        let out = out.values_mut();
        for (&start, block) in self.starts.iter().zip(self.updates.values().chunks(self.len)) {
            out[start..].iter_mut().zip(block).for_each(|(old, &new)| *old = combine(*old, new));
        }
    }
}
