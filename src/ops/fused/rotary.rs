//! Rotary position embedding.

use crate::error::Result;
use crate::graph::{Context, Fact, Facts, Op, Tensors, exactly, one};
use crate::ops::broadcast::broadcast_fact;
use crate::ops::strided::{COPY_COST, Walk};
use crate::tensor::{DType, Tensor};

/// Inputs: `x`, cosines and sines, which broadcast along all axes but the last, whose size is even.
///
/// Gives `x * cosines + turned * sines`, where `turned` has `(-b, a)` for each pair `(a, b)` of `x`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Rotary {
    /// Whether a pair is two neighbours, and not an element from each half of the last axis.
    pub(crate) interleaved: bool,
}

impl Op for Rotary {
    fn infer(&self, inputs: &[Fact]) -> Result<Facts> {
        one(broadcast_fact(DType::F32, inputs)?)
    }

    fn eval(&self, cx: &mut Context, inputs: &mut [Tensor]) -> Result<Tensors> {
        let inputs: &[Tensor; 3] = exactly(inputs)?;
        let mut out = cx.output(0)?;
        let (&size, rows) = out.shape().split_last().expect("the rule has matched an axis");
        let walks = inputs.each_ref().map(|input| Walk::broadcast(&input.shape()[..input.rank() - 1], rows));
        let values = inputs.each_ref().map(Tensor::values::<f32>);
        let rows_at_once = cx.team.chunk_len(out.len(), 2 * COPY_COST).div_ceil(size);
        cx.team.for_chunks(out.values_mut(), rows_at_once * size, |index, out| {
            for (row, out) in (index * rows_at_once..).zip(out.chunks_exact_mut(size)) {
                let operands = [0, 1, 2].map(|input| &values[input][walks[input].position(row) * size..][..size]);
                if self.interleaved { turn_neighbours(operands, out) } else { turn_halves(operands, out) }
            }
        });
        one(out)
    }

    fn checks_only_shapes(&self) -> bool {
        true
    }
}

fn turn_halves(operands: [&[f32]; 3], out: &mut [f32]) {
    let half = out.len() / 2;
    let [x, cos, sin] = operands.map(|row| [&row[..half], &row[half..][..half]]);
    let (first, second) = out.split_at_mut(half);
    for (at, (first, second)) in first.iter_mut().zip(second).enumerate() {
        *first = x[0][at] * cos[0][at] - x[1][at] * sin[0][at];
        *second = x[1][at] * cos[1][at] + x[0][at] * sin[1][at];
    }
}

fn turn_neighbours(operands: [&[f32]; 3], out: &mut [f32]) {
    let [x, cos, sin] = operands.map(|row| row.as_chunks::<2>().0);
    for (((out, x), cos), sin) in out.as_chunks_mut::<2>().0.iter_mut().zip(x).zip(cos).zip(sin) {
        *out = [x[0] * cos[0] - x[1] * sin[0], x[1] * cos[1] + x[0] * sin[1]];
    }
}
