//! Adding to, or cropping, the borders of a tensor.

use super::strided::COPY_COST;
use crate::error::{Result, ensure};
use crate::graph::{Context, Dim, Fact, Facts, Handling, Op, Tensors, exactly, one};
use crate::tensor::{Tensor, dispatch};

/// Inputs: a tensor; the amounts before each axis and then those after each, which crop if negative; and a fill value.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Pad {
    Constant,
    /// Repeats the value at the border.
    Edge,
    /// Mirrors about the value at the border.
    Reflect,
    /// Mirrors, and repeats the value at the border.
    Symmetric,
    /// Goes on from the other side.
    Wrap,
}

impl Op for Pad {
    fn infer(&self, inputs: &[Fact]) -> Result<Facts> {
        let [x, amounts, fill] = exactly(inputs)?;
        let is_one_value = fill.dtype == x.dtype && fill.len().unify(&Dim::Known(1)).is_some();
        ensure!(is_one_value, "the fill value must be one {}, but it is {fill}", x.dtype);
        let Some(amounts) = amounts.elements()? else { return one(Fact::of_rank(x.dtype, x.rank())) };
        let rank = x.rank().unwrap_or(amounts.len() / 2);
        ensure!(
            amounts.len() == 2 * rank,
            "{x} needs {} amounts of padding, but there are {}",
            2 * rank,
            amounts.len()
        );
        let mut dims = x.dims_of_rank(rank, "the input")?;
        for (axis, dim) in dims.iter_mut().enumerate() {
            let before = &amounts[axis];
            let after = &amounts[rank + axis];
            let cropped = |amount: &Dim| Dim::from(amount.known().map(|amount| amount.min(0)));
            let kept = (&*dim + cropped(before) + cropped(after)).known();
            *dim = &*dim + before + after;
            ensure!(dim.known().is_none_or(|size| size >= 0), "axis {axis} of {x} is cropped by more than its size");
            let has_source = *self == Self::Constant || dim.is(0) || kept.is_none_or(|kept| kept > 0);
            ensure!(has_source, "axis {axis} of {x} has no values to pad with");
        }
        one(Fact::new(x.dtype, dims))
    }

    fn eval(&self, cx: &mut Context, inputs: &mut [Tensor]) -> Result<Tensors> {
        let x = &inputs[0];
        let amounts = inputs[1].ints()?;
        let Some(last) =
            amounts.iter().enumerate().filter(|(_, amount)| **amount != 0).map(|(at, _)| at % x.rank()).max()
        else {
            return one(x.clone());
        };
        let mut out = cx.output(0)?;
        let axis = |at: usize| Axis { mode: *self, size: x.shape()[at], before: amounts[at], padded: out.shape()[at] };
        let outer: Vec<Axis> = (0..last).map(axis).collect();
        let row = axis(last);
        let inner: usize = x.shape()[last + 1..].iter().product();
        let row_len = row.padded * inner;
        let rows = cx.team.chunk_len(out.len(), COPY_COST).div_ceil(row_len);
        dispatch!(Width, x.dtype(), T => {
            let values = x.values::<T>();
            let fill = inputs[2].values::<T>()[0];
            cx.team.for_chunks(out.values_mut(), rows * row_len, |chunk, out| {
                for (number, out) in (chunk * rows..).zip(out.chunks_mut(row_len)) {
                    match source_row(&outer, number) {
                        Some(at) => row.pad(&values[at * row.size * inner..][..row.size * inner], inner, fill, out),
                        None => out.fill(fill),
                    }
                }
            })
        });
        one(out)
    }

    fn handling(&self) -> Handling {
        Handling::Movement(|input| input != 1)
    }
}

struct Axis {
    mode: Pad,
    size: usize,
    before: i64,
    padded: usize,
}

impl Axis {
    /// The input's indices that cropping leaves.
    fn kept(&self) -> std::ops::Range<i64> {
        let clamp = |index: i64| index.clamp(0, self.size as i64);
        clamp(self.before.saturating_neg())..clamp((self.padded as i64).saturating_sub(self.before))
    }

    /// The input's index for an index of the result; `None` for the fill value.
    fn source(&self, index: usize) -> Option<usize> {
        let kept = self.kept();
        let offset = (index as i64).saturating_sub(self.before) - kept.start;
        let size = kept.end - kept.start;
        let mirror =
            |period: i64, shift: i64| offset.rem_euclid(period).min(period - shift - offset.rem_euclid(period));
        let offset = match self.mode {
            _ if (0..size).contains(&offset) => offset,
            Pad::Constant => return None,
            Pad::Edge => offset.clamp(0, size - 1),
            Pad::Reflect => mirror((2 * size - 2).max(1), 0),
            Pad::Symmetric => mirror(2 * size, 1),
            Pad::Wrap => offset.rem_euclid(size),
        };
        Some((kept.start + offset) as usize)
    }

    /// Pads a row whose cells are `inner` elements long.
    fn pad<T: Copy>(&self, row: &[T], inner: usize, fill: T, out: &mut [T]) {
        let kept = self.kept();
        let middle = &row[kept.start as usize * inner..kept.end as usize * inner];
        let start = self.before.clamp(0, self.padded as i64) as usize;
        out[start * inner..][..middle.len()].copy_from_slice(middle);
        for index in (0..start).chain(start + middle.len() / inner..self.padded) {
            let cell = &mut out[index * inner..][..inner];
            match self.source(index) {
                Some(at) => cell.copy_from_slice(&row[at * inner..][..inner]),
                None => cell.fill(fill),
            }
        }
    }
}

fn source_row(axes: &[Axis], mut number: usize) -> Option<usize> {
    let mut row = 0;
    let mut stride = 1;
    for axis in axes.iter().rev() {
        row += axis.source(number % axis.padded)? * stride;
        number /= axis.padded;
        stride *= axis.size;
    }
    Some(row)
}
