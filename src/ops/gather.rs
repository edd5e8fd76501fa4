//! Picking elements by their indices. A negative index counts from the end, and one out of range is an error.

use super::strided::{COPY_COST, Walk, around, strides_of};
use crate::error::{Error, Result, ensure};
use crate::graph::{Context, Dim, Fact, Facts, Handling, Op, Tensors, exactly, one, resolve_axis};
use crate::limits;
use crate::tensor::{Tensor, dispatch};

pub(super) fn resolve_index(index: i64, size: usize) -> Result<usize> {
    usize::try_from(if index < 0 { index + size as i64 } else { index })
        .ok()
        .filter(|&index| index < size)
        .ok_or_else(|| Error::invalid(format_args!("index {index} is out of range for an axis of size {size}")))
}

/// Like [`resolve_index`] for all, in loops that are vectorised.
fn resolve_indices(indices: &Tensor, size: usize) -> Result<Vec<usize>> {
    let indices = indices.ints()?;
    let resolved = |index: i64| (if index < 0 { index + size as i64 } else { index }) as usize;
    if indices.iter().fold(true, |all, &index| all & (resolved(index) < size)) {
        return Ok(indices.into_iter().map(resolved).collect());
    }
    indices.into_iter().map(|index| resolve_index(index, size)).collect()
}

pub(super) fn check_indices(indices: &Fact) -> Result<()> {
    ensure!(indices.dtype.is_integer(), "indices must be integers, but they are {}", indices.dtype);
    Ok(())
}

fn check_batch(x: &[Dim], indices: &[Dim], batch_axes: usize) -> Result<()> {
    let agree = x.iter().zip(indices).take(batch_axes).all(|(a, b)| a.unify(b).is_some());
    let exist = batch_axes <= x.len().min(indices.len());
    ensure!(agree && exist, "the first {batch_axes} axes of the input and of the indices must be the same");
    Ok(())
}

/// Fills the output with blocks of `len` elements of `x`. `starts(first)` gives their positions from that block on.
fn copy_blocks<I>(cx: &mut Context, x: &Tensor, len: usize, starts: impl Fn(usize) -> I + Sync) -> Result<Tensors>
where
    I: Iterator<Item = usize>,
{
    let mut out = cx.output(0)?;
    let blocks = cx.team.chunk_len(out.len(), COPY_COST).div_ceil(len);
    dispatch!(Width, x.dtype(), T => {
        let values = x.values::<T>();
        cx.team.for_chunks(out.values_mut::<T>(), blocks * len, |chunk, out| match len {
            1 => out.iter_mut().zip(starts(chunk * blocks)).for_each(|(out, start)| *out = values[start]),
            // The indices of a sparse matrix are too short for a call to copy each.
            2 => {
                for (out, start) in out.chunks_exact_mut(2).zip(starts(chunk * blocks)) {
                    out.copy_from_slice(&values[start..][..2]);
                }
            }
            _ => {
                let blocks = out.chunks_mut(len).zip(starts(chunk * blocks));
                blocks.for_each(|(out, start)| out.copy_from_slice(&values[start..][..len]));
            }
        })
    });
    one(out)
}

/// Fills the output with the same elements of each row of `size`.
fn pick_columns(cx: &mut Context, x: &Tensor, size: usize, indices: &[usize]) -> Result<Tensors> {
    let mut out = cx.output(0)?;
    let rows = cx.team.chunk_len(out.len(), 2 * COPY_COST).div_ceil(indices.len());
    dispatch!(Width, x.dtype(), T => {
        let values = x.values::<T>();
        cx.team.for_chunks(out.values_mut::<T>(), rows * indices.len(), |chunk, out| {
            for (out, row) in out.chunks_mut(indices.len()).zip(values[chunk * rows * size..].chunks(size)) {
                out.iter_mut().zip(indices).for_each(|(out, &index)| *out = row[index]);
            }
        })
    });
    one(out)
}

/// Inputs: a tensor, and indices into one of its axes, whose place in the shape they take.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Gather {
    pub(crate) axis: i64,
    /// The leading axes that the tensor and the indices share.
    pub(crate) batch_axes: usize,
}

impl Op for Gather {
    fn infer(&self, inputs: &[Fact]) -> Result<Facts> {
        let [x, indices] = exactly(inputs)?;
        check_indices(indices)?;
        let Some((dims, picks)) = x.dims.as_ref().zip(indices.dims.as_ref()) else { return one(Fact::any(x.dtype)) };
        let axis = resolve_axis(self.axis, dims.len())?;
        check_batch(&dims[..axis], picks, self.batch_axes)?;
        one(Fact::new(x.dtype, dims[..axis].iter().chain(&picks[self.batch_axes..]).chain(&dims[axis + 1..])))
    }

    fn eval(&self, cx: &mut Context, inputs: &mut [Tensor]) -> Result<Tensors> {
        let x = &inputs[0];
        let (outer, size, inner) = around(x.shape(), resolve_axis(self.axis, x.rank())?);
        let indices = resolve_indices(&inputs[1], size)?;
        if let (1, [index]) = (outer, &indices[..]) {
            return one(x.window(index * inner, &cx.output_shape(0)?)?);
        }
        if inner == 1 && self.batch_axes == 0 && outer > 1 {
            return pick_columns(cx, x, size, &indices);
        }
        if outer == 1 {
            return copy_blocks(cx, x, inner, |first| indices[first..].iter().map(|index| index * inner));
        }
        let batches: usize = x.shape()[..self.batch_axes].iter().product();
        let count = indices.len() / batches;
        let rows_per_batch = outer / batches;
        let row = |row: usize| {
            indices[row / rows_per_batch * count..][..count].iter().map(move |index| (row * size + index) * inner)
        };
        copy_blocks(cx, x, inner, |first| (first / count..outer).flat_map(row).skip(first % count))
    }

    fn handling(&self) -> Handling {
        Handling::Movement(|input| input == 0)
    }
}

/// Inputs: a tensor, and indices whose last axis holds coordinates along the tensor's first axes.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct GatherNd {
    /// The leading axes that the tensor and the indices share.
    pub(crate) batch_axes: usize,
}

impl Op for GatherNd {
    fn infer(&self, inputs: &[Fact]) -> Result<Facts> {
        let [x, indices] = exactly(inputs)?;
        check_indices(indices)?;
        ensure!(indices.rank() != Some(0), "the indices must have an axis for their coordinates");
        let known = (x.dims.as_ref(), indices.dims.as_ref(), indices.dim(-1).size());
        let (Some(dims), Some(picks), Some(depth)) = known else { return one(Fact::any(x.dtype)) };
        let picks = &picks[..picks.len() - 1];
        check_batch(dims, picks, self.batch_axes)?;
        ensure!(self.batch_axes + depth <= dims.len(), "{depth} coordinates are too many for {x}");
        one(Fact::new(x.dtype, picks.iter().chain(&dims[self.batch_axes + depth..])))
    }

    fn eval(&self, cx: &mut Context, inputs: &mut [Tensor]) -> Result<Tensors> {
        let (starts, len) = block_starts(inputs[0].shape(), &inputs[1], self.batch_axes)?;
        copy_blocks(cx, &inputs[0], len, |first| starts[first..].iter().copied())
    }

    fn handling(&self) -> Handling {
        Handling::Movement(|input| input == 0)
    }
}

/// Where the block for each tuple of coordinates starts in a tensor of this shape, and how long the blocks are.
pub(super) fn block_starts(shape: &[usize], indices: &Tensor, batch_axes: usize) -> Result<(Vec<usize>, usize)> {
    let picks = &indices.shape()[..indices.rank() - 1];
    let depth = indices.shape()[indices.rank() - 1];
    let _scratch = limits::scratch::<usize>(picks.iter().product())?;
    let (sizes, block) = shape[batch_axes..].split_at(depth);
    let len: usize = block.iter().product();
    let per_batch: usize = picks[batch_axes..].iter().product();
    if let ([size], 0) = (sizes, batch_axes) {
        return Ok((resolve_indices(indices, *size)?.into_iter().map(|index| index * len).collect(), len));
    }
    let coordinates = indices.ints()?;
    let start = |number: usize| -> Result<usize> {
        let mut tuple = coordinates[number * depth..][..depth].iter().zip(sizes);
        let step = |at: usize, (&index, &size)| resolve_index(index, size).map(|index| at * size + index);
        Ok(tuple.try_fold(number / per_batch, step)? * len)
    };
    Ok(((0..picks.iter().product()).map(start).collect::<Result<_>>()?, len))
}

/// Inputs: a tensor, and indices of the same rank, each of which replaces its own coordinate along `axis`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct GatherElements {
    pub(crate) axis: i64,
}

impl Op for GatherElements {
    fn infer(&self, inputs: &[Fact]) -> Result<Facts> {
        let [x, indices] = exactly(inputs)?;
        check_element_indices(x, indices, self.axis)?;
        one(indices.retyped(x.dtype))
    }

    fn eval(&self, cx: &mut Context, inputs: &mut [Tensor]) -> Result<Tensors> {
        let positions = element_positions(inputs[0].shape(), &inputs[1], self.axis)?;
        copy_blocks(cx, &inputs[0], 1, |first| positions[first..].iter().copied())
    }

    fn handling(&self) -> Handling {
        Handling::Movement(|input| input == 0)
    }
}

pub(super) fn check_element_indices(x: &Fact, indices: &Fact, axis: i64) -> Result<()> {
    check_indices(indices)?;
    let Some(dims) = &x.dims else { return Ok(()) };
    let axis = resolve_axis(axis, dims.len())?;
    let picks = indices.dims_of_rank(dims.len(), "the indices")?;
    let exceeds = |at: usize| at != axis && (&picks[at] - &dims[at]).is_at_least(1);
    ensure!(!(0..dims.len()).any(exceeds), "the indices, {indices}, reach beyond {x}");
    Ok(())
}

/// The position in a tensor of this shape that each index stands for.
pub(super) fn element_positions(shape: &[usize], indices: &Tensor, axis: i64) -> Result<Vec<usize>> {
    let axis = resolve_axis(axis, shape.len())?;
    let mut strides = strides_of(shape);
    let stride = std::mem::take(&mut strides[axis]) as usize;
    let others = Walk::new(0, indices.shape().iter().copied().zip(strides));
    let position = |(number, index)| Ok(others.position(number) + resolve_index(index, shape[axis])? * stride);
    indices.ints()?.into_iter().enumerate().map(position).collect()
}
