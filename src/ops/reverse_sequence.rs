//! Reversing the start of each sequence in a batch.

use defrost_kernels::prefetch_start;

use super::strided::{COPY_COST, strides_of};
use crate::error::{Result, ensure};
use crate::graph::{Context, Fact, Facts, Handling, Op, Tensors, exactly, one, resolve_axis};
use crate::tensor::{Tensor, dispatch};

/// Shorter runs of elements are not worth prefetching.
const LONG_CELL: usize = 32;

/// Inputs: a tensor, and for each entry of the batch the number of steps to reverse. Later steps stay where they are.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct ReverseSequence {
    pub(crate) time_axis: i64,
    pub(crate) batch_axis: i64,
}

impl Op for ReverseSequence {
    fn infer(&self, inputs: &[Fact]) -> Result<Facts> {
        let [x, lengths] = exactly(inputs)?;
        ensure!(lengths.dtype.is_integer(), "the sequence lengths must be integers, but they are {}", lengths.dtype);
        let count = lengths.dims_of_rank(1, "the sequence lengths")?.swap_remove(0);
        if let Some(rank) = x.rank() {
            let (time, batch) = self.axes(rank)?;
            ensure!(time != batch, "axis {time} can't be both the sequence axis and the batch axis");
        }
        let steps = x.dim(self.time_axis);
        let batch = x.dim(self.batch_axis);
        ensure!(batch.unify(&count).is_some(), "there are {count} sequence lengths for a batch of {batch}");
        if let Some((lengths, steps)) = lengths.value().zip(steps.known()) {
            for (entry, length) in lengths.ints()?.into_iter().enumerate() {
                ensure!(length >= 0, "the length of sequence {entry} is negative: {length}");
                ensure!(
                    length <= steps,
                    "the length of sequence {entry} is {length}, past the end of its {steps} steps"
                );
            }
        }
        one(x.form())
    }

    fn eval(&self, cx: &mut Context, inputs: &mut [Tensor]) -> Result<Tensors> {
        let x = &inputs[0];
        let lengths = inputs[1].ints()?;
        let mut out = cx.output(0)?;
        let (time, batch) = self.axes(x.rank())?;
        let strides = strides_of(x.shape());
        let steps = x.shape()[time];
        let step_len = strides[time] as usize;
        let entry_len = strides[batch] as usize;
        let cell = step_len.min(entry_len);
        let source = |at: usize| {
            let step = at / step_len % steps;
            let length = lengths[at / entry_len % lengths.len()] as usize;
            if step < length { at - step * step_len + (length - 1 - step) * step_len } else { at }
        };
        let chunk = cx.team.chunk_len(x.len(), COPY_COST).next_multiple_of(cell);
        dispatch!(Width, x.dtype(), T => {
            let x = x.values::<T>();
            cx.team.for_chunks(out.values_mut(), chunk, |index, out| {
                for (at, out) in (index * chunk..).step_by(cell).zip(out.chunks_mut(cell)) {
                    if cell >= LONG_CELL && at + 2 * cell < x.len() {
                        prefetch_start(&x[source(at + 2 * cell)..][..cell]);
                    }
                    out.copy_from_slice(&x[source(at)..][..cell]);
                }
            })
        });
        one(out)
    }

    fn handling(&self) -> Handling {
        Handling::Movement(|input| input == 0)
    }
}

impl ReverseSequence {
    fn axes(self, rank: usize) -> Result<(usize, usize)> {
        Ok((resolve_axis(self.time_axis, rank)?, resolve_axis(self.batch_axis, rank)?))
    }
}
