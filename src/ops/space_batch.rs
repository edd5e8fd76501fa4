//! Moving blocks of space into the batch and back. TensorFlow writes a dilated convolution with this pair, so it is
//! kept whole for the optimiser to recognise.

use super::{Pad, Transpose};
use crate::error::{Result, ensure};
use crate::graph::{Context, Dim, Dims, Fact, Facts, Handling, Op, Tensors, exactly, one};
use crate::tensor::Tensor;

/// Inputs: a tensor, and amounts `[axes, 2]` to pad the axes after its first with. The field is the size of a block.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct SpaceToBatch(pub(crate) Vec<usize>);

/// The inverse of [`SpaceToBatch`]. Its amounts are cropped.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct BatchToSpace(pub(crate) Vec<usize>);

impl Op for SpaceToBatch {
    fn infer(&self, inputs: &[Fact]) -> Result<Facts> {
        let Some((mut dims, amounts)) = check(&self.0, inputs)? else { return one(inputs[0].form()) };
        for (axis, (&block, amounts)) in (1..).zip(self.0.iter().zip(amounts.chunks(2))) {
            dims[0] = &dims[0] * block;
            dims[axis] = divide(&(&dims[axis] + &amounts[0] + &amounts[1]), block)?;
        }
        one(Fact::new(inputs[0].dtype, dims))
    }

    fn eval(&self, cx: &mut Context, inputs: &mut [Tensor]) -> Result<Tensors> {
        let shape = cx.output_shape(0)?;
        let axes = self.0.len();
        let x = pad(cx, inputs[0].take(), &inputs[1], 1)?;
        let space = shape[1..].iter().zip(&self.0).flat_map(|(&blocks, &block)| [blocks, block]);
        let split: Vec<usize> = [x.shape()[0]].into_iter().chain(space).chain([rest(&shape, axes)]).collect();
        one(cx.apply(&blocks_first(axes), [x.reshaped(&split)?])?.reshaped(&shape)?)
    }

    fn handling(&self) -> Handling {
        Handling::Movement(|input| input == 0)
    }
}

impl Op for BatchToSpace {
    fn infer(&self, inputs: &[Fact]) -> Result<Facts> {
        let Some((mut dims, amounts)) = check(&self.0, inputs)? else { return one(inputs[0].form()) };
        for (axis, (&block, amounts)) in (1..).zip(self.0.iter().zip(amounts.chunks(2))) {
            dims[0] = divide(&dims[0], block)?;
            dims[axis] = &dims[axis] * block - &amounts[0] - &amounts[1];
            ensure!(dims[axis].known().is_none_or(|size| size >= 0), "axis {axis} is cropped by more than its size");
        }
        one(Fact::new(inputs[0].dtype, dims))
    }

    fn eval(&self, cx: &mut Context, inputs: &mut [Tensor]) -> Result<Tensors> {
        let x = inputs[0].take();
        let mut shape = cx.output_shape(0)?;
        let axes = self.0.len();
        let split = [&self.0[..], &shape[..1], &x.shape()[1..=axes], &[rest(&shape, axes)]].concat();
        (1..).zip(&self.0).for_each(|(axis, block)| shape[axis] = x.shape()[axis] * block);
        let whole = cx.apply(&blocks_first(axes).inverse(), [x.reshaped(&split)?])?.reshaped(&shape)?;
        cx.recycle(x);
        one(pad(cx, whole, &inputs[1], -1)?)
    }

    fn handling(&self) -> Handling {
        Handling::Movement(|input| input == 0)
    }
}

/// The sizes of the input, if it has a known rank, and the amounts.
fn check(block: &[usize], inputs: &[Fact]) -> Result<Option<(Dims, Dims)>> {
    let [x, amounts] = exactly(inputs)?;
    let axes = block.len();
    ensure!(!block.contains(&0), "the block {block:?} is empty");
    ensure!(
        Fact::new(amounts.dtype, [axes, 2]).admits(amounts),
        "the amounts must be [{axes}, 2], but they are {amounts}"
    );
    ensure!(x.rank().is_none_or(|rank| rank > axes), "{x} has too few axes for the block {block:?}");
    let amounts = amounts.elements()?.unwrap_or_else(|| Dims::from_elem(Dim::Unknown, 2 * axes));
    ensure!(amounts.iter().all(|amount| amount.known().is_none_or(|amount| amount >= 0)), "an amount is negative");
    Ok(x.dims.clone().map(|dims| (dims, amounts)))
}

fn divide(size: &Dim, block: usize) -> Result<Dim> {
    ensure!(size.size().is_none_or(|size| size.is_multiple_of(block)), "the block size {block} does not divide {size}");
    Ok(size.div_floor(block as i64))
}

/// The number of elements after the spatial axes.
fn rest(shape: &[usize], axes: usize) -> usize {
    shape[axes + 1..].iter().product()
}

/// Takes `[batch, (blocks, block).., rest]` to `[block.., batch, blocks.., rest]`.
fn blocks_first(axes: usize) -> Transpose {
    Transpose((1..=axes).map(|axis| 2 * axis).chain([0]).chain((0..=axes).map(|axis| 2 * axis + 1)).collect())
}

fn pad(cx: &mut Context, x: Tensor, pairs: &Tensor, sign: i64) -> Result<Tensor> {
    let mut amounts = vec![0; 2 * x.rank()];
    for (axis, pair) in (1..).zip(pairs.ints()?.chunks(2)) {
        amounts[axis] = sign * pair[0];
        amounts[x.rank() + axis] = sign * pair[1];
    }
    let zero = Tensor::zeros(x.dtype(), &[])?;
    cx.apply(&Pad::Constant, [x, Tensor::vector(&amounts), zero])
}
