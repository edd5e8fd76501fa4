//! The loop around all element-wise operators: it broadcasts, and hands equally long slices to a small kernel.

use bytemuck::{Pod, cast_slice, cast_slice_mut};
use smallvec::SmallVec;

use super::strided::Walk;
use crate::error::Result;
use crate::graph::{Context, Fact, Tensors, broadcast_dims, one};
use crate::tensor::{DType, Tensor};

/// The elements that a kernel gets at a time: few enough for all operands to stay in the first-level cache.
const PIECE_BYTES: usize = 4096;
/// A broadcast operand whose rows are this long is read where it lies, row by row.
const LONG_ROW: usize = 128;

/// Fills the last slice from as many elements of each of the others.
pub(crate) type Kernel<'a> = Box<dyn Fn(&[&[u8]], &mut [u8]) + Sync + 'a>;

pub(crate) fn unary_kernel<'a, A: Pod, R: Pod>(f: impl Fn(A) -> R + Sync + 'a) -> Kernel<'a> {
    Box::new(move |inputs, out| {
        cast_slice_mut(out).iter_mut().zip(cast_slice(inputs[0])).for_each(|(out, &a)| *out = f(a));
    })
}

pub(crate) fn binary_kernel<'a, A: Pod, B: Pod, R: Pod>(f: impl Fn(A, B) -> R + Sync + 'a) -> Kernel<'a> {
    Box::new(move |inputs, out| {
        let operands = cast_slice(inputs[0]).iter().zip(cast_slice(inputs[1]));
        cast_slice_mut(out).iter_mut().zip(operands).for_each(|(out, (&a, &b))| *out = f(a, b));
    })
}

pub(crate) fn ternary_kernel<'a, A: Pod, B: Pod, R: Pod>(f: impl Fn(A, B, B) -> R + Sync + 'a) -> Kernel<'a> {
    Box::new(move |inputs, out| {
        let operands = cast_slice(inputs[0]).iter().zip(cast_slice(inputs[1])).zip(cast_slice(inputs[2]));
        cast_slice_mut(out).iter_mut().zip(operands).for_each(|(out, ((&a, &b), &c))| *out = f(a, b, c));
    })
}

/// The shape rule of element-wise operators.
pub(crate) fn broadcast_fact(dtype: DType, inputs: &[Fact]) -> Result<Fact> {
    let shapes: Option<SmallVec<[_; 3]>> = inputs.iter().map(|fact| fact.dims.as_deref()).collect();
    Ok(Fact::with_dims(dtype, shapes.map(broadcast_dims).transpose()?))
}

/// Computes an element-wise operator's output. `cost` is per element, in the units of `Team::tasks_for`.
pub(crate) fn map(cx: &mut Context, inputs: &[Tensor], cost: usize, kernel: &Kernel) -> Result<Tensors> {
    let mut out = cx.output(0)?;
    let operands: SmallVec<[BroadcastInput; 3]> = inputs.iter().map(|input| BroadcastInput::new(input, &out)).collect();
    let width = out.dtype().width().unwrap_or(1);
    let piece = PIECE_BYTES / operands.iter().map(|operand| operand.width).fold(width, usize::max);
    let chunk = cx.team.chunk_len(out.len(), cost);
    cx.team.for_chunks(out.bytes_mut(), chunk * width, |index, out| {
        if operands.iter().all(|operand| operand.walk.is_none()) {
            let first = index * chunk;
            let count = out.len() / width;
            kernel(&operands.iter().map(|operand| operand.run(first, count)).collect::<SmallVec<[_; 3]>>(), out);
        } else {
            map_pieces(&operands, kernel, index * chunk, piece, width, out);
        }
    });
    one(out)
}

fn map_pieces(
    operands: &[BroadcastInput],
    kernel: &Kernel,
    mut first: usize,
    piece: usize,
    width: usize,
    mut out: &mut [u8],
) {
    let mut scratch = [[0u128; PIECE_BYTES / 16]; 3];
    assert!(operands.len() <= scratch.len(), "element-wise operators have at most three inputs");
    // A single value is spread over its scratch space once.
    let longest = piece.min(out.len() / width);
    for (operand, scratch) in operands.iter().zip(&mut scratch).filter(|(operand, _)| operand.is_single()) {
        operand.spread(0, longest, scratch);
    }
    while !out.is_empty() {
        let count = operands.iter().fold(piece.min(out.len() / width), |count, operand| operand.limit(first, count));
        let slices = operands.iter().zip(&mut scratch).map(|(operand, scratch)| operand.piece(first, count, scratch));
        let (done, rest) = out.split_at_mut(count * width);
        kernel(&slices.collect::<SmallVec<[_; 3]>>(), done);
        out = rest;
        first += count;
    }
}

struct BroadcastInput<'a> {
    bytes: &'a [u8],
    width: usize,
    /// `None` if the operand has as many elements as the output.
    walk: Option<Walk>,
}

impl<'a> BroadcastInput<'a> {
    fn new(input: &'a Tensor, out: &Tensor) -> Self {
        let walk = (input.len() != out.len()).then(|| Walk::broadcast(input.shape(), out.shape()));
        Self { bytes: input.aligned_bytes(), width: input.dtype().width().unwrap_or(1), walk }
    }

    fn is_single(&self) -> bool {
        self.bytes.len() == self.width
    }

    /// Shortens a piece so that it ends with one of this operand's long rows.
    fn limit(&self, first: usize, count: usize) -> usize {
        match self.walk.as_ref().and_then(Walk::row_length) {
            Some(row) if row >= LONG_ROW => count.min(row - first % row),
            _ => count,
        }
    }

    fn run(&self, start: usize, count: usize) -> &'a [u8] {
        &self.bytes[start * self.width..][..count * self.width]
    }

    fn spread(&self, first: usize, count: usize, scratch: &mut [u128]) {
        if let Some(walk) = &self.walk {
            walk.read(self.width, self.bytes, first, &mut cast_slice_mut(scratch)[..count * self.width]);
        }
    }

    fn piece(&self, first: usize, count: usize, scratch: &'a mut [u128]) -> &'a [u8] {
        if let Some(start) = self.walk.as_ref().map_or(Some(first), |walk| walk.run_at(first, count)) {
            return self.run(start, count);
        }
        if !self.is_single() {
            self.spread(first, count, scratch);
        }
        &cast_slice(scratch)[..count * self.width]
    }
}
