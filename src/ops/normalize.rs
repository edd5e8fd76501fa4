//! Softmax and normalisation, which rescale each set of values by figures of its own.

use defrost_kernels::{Normalization, Team, normalize, softmax};

use super::Transpose;
use crate::error::{Result, ensure};
use crate::graph::{Context, Fact, Facts, Op, Tensors, exactly, mark_axes, one};
use crate::tensor::{DType, Real, Tensor, dispatch};

/// The cost of one element, in the units of `Team::tasks_for`.
const ROW_COST: usize = 32;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Softmax {
    pub(crate) axis: i64,
    /// Whether the result is the logarithm.
    pub(crate) log: bool,
}

impl Op for Softmax {
    fn infer(&self, inputs: &[Fact]) -> Result<Facts> {
        infer_rows(inputs, &[self.axis])
    }

    fn eval(&self, cx: &mut Context, inputs: &mut [Tensor]) -> Result<Tensors> {
        let x = inputs[0].take();
        if x.dtype() == DType::F32 && !self.log {
            return map_rows(cx, x, &[self.axis], &|team, x, len, out| {
                softmax(team, x.values(), len, out.values_mut())
            });
        }
        dispatch!(Float, x.dtype(), T => map_rows(cx, x, &[self.axis], &each_row::<T>(&|row| self.plain(row))))
    }
}

impl Softmax {
    fn plain<T: Real>(self, row: &mut [T]) {
        let top = row.iter().copied().fold(T::LOWEST, T::larger).to_f64();
        // The top value's 1 is kept apart, or it would swallow the tiny terms that a confident loss consists of.
        let peak = row.iter().position(|value| value.to_f64() - top == 0.0);
        let others = row.iter().enumerate().filter(|(index, _)| Some(*index) != peak);
        let rest: f64 = others.map(|(_, value)| (value.to_f64() - top).exp()).sum();
        let total = 1.0 + rest;
        let log_total = rest.ln_1p();
        for value in row {
            let shifted = value.to_f64() - top;
            *value = T::from_f64(if self.log { shifted - log_total } else { shifted.exp() / total });
        }
    }
}

/// `(x - mean) / sqrt(variance + epsilon)` over some axes. A scale and a bias are operators that follow.
#[derive(Clone, Debug, PartialEq)]
pub(crate) struct Normalize {
    pub(crate) axes: Vec<i64>,
    pub(crate) epsilon: f64,
    /// Otherwise the mean is taken to be 0, which divides by the root mean square.
    pub(crate) subtract_mean: bool,
}

impl Op for Normalize {
    fn infer(&self, inputs: &[Fact]) -> Result<Facts> {
        infer_rows(inputs, &self.axes)
    }

    fn eval(&self, cx: &mut Context, inputs: &mut [Tensor]) -> Result<Tensors> {
        let x = inputs[0].take();
        if x.dtype() == DType::F32 {
            let how = Normalization { subtract_mean: self.subtract_mean, epsilon: self.epsilon as f32, affine: None };
            return map_rows(cx, x, &self.axes, &|team, x, len, out| {
                normalize(team, x.values(), len, how, out.values_mut())
            });
        }
        map_rows(cx, x, &self.axes, &each_row::<f64>(&|row| self.plain(row)))
    }
}

impl Normalize {
    fn plain<T: Real>(&self, row: &mut [T]) {
        let count = row.len() as f64;
        let mean_about = |centre: f64| centre + row.iter().map(|value| value.to_f64() - centre).sum::<f64>() / count;
        // The second pass corrects the rounding of the first, which would pass for the spread of a constant row.
        let mean = if self.subtract_mean { mean_about(mean_about(0.0)) } else { 0.0 };
        let variance = row.iter().map(|value| (value.to_f64() - mean).powi(2)).sum::<f64>() / count;
        let deviation = (variance + self.epsilon).sqrt();
        row.iter_mut().for_each(|value| *value = T::from_f64((value.to_f64() - mean) / deviation));
    }
}

fn infer_rows(inputs: &[Fact], axes: &[i64]) -> Result<Facts> {
    let [x] = exactly(inputs)?;
    ensure!(x.dtype.is_float(), "expected floats, but found {x}");
    x.rank().map(|rank| mark_axes(axes, rank)).transpose()?;
    one(x.form())
}

/// Fills an output from the rows of an input, which have the given length.
type RowKernel<'a> = &'a dyn Fn(&Team, &Tensor, usize, &mut Tensor);

fn each_row<T: Real>(change: &(dyn Fn(&mut [T]) + Sync)) -> impl Fn(&Team, &Tensor, usize, &mut Tensor) {
    move |team, x, len, out| {
        out.bytes_mut().copy_from_slice(x.bytes());
        let chunk = team.chunk_len(x.len(), ROW_COST).next_multiple_of(len);
        team.for_chunks(out.values_mut(), chunk, |_, rows| rows.chunks_mut(len).for_each(change));
    }
}

/// Treats each set of values that differ only along `axes` as one row.
fn map_rows(cx: &mut Context, x: Tensor, axes: &[i64], kernel: RowKernel) -> Result<Tensors> {
    let marks = mark_axes(axes, x.rank())?;
    let len: usize = x.shape().iter().zip(&marks).filter_map(|(size, &marked)| marked.then_some(size)).product();
    let mut order: Vec<usize> = (0..x.rank()).collect();
    order.sort_by_key(|&axis| marks[axis]);
    let to_rows = Transpose(order);
    let rows = cx.apply(&to_rows, [x])?;
    let mut out = cx.buffer(rows.dtype(), rows.shape())?;
    kernel(cx.team, &rows, len, &mut out);
    cx.recycle(rows);
    one(cx.apply(&to_rows.inverse(), [out])?)
}
