//! Running sums and products along an axis.

use defrost_kernels::prefetch_start;

use super::strided::{COPY_COST, around};
use crate::error::{Result, ensure};
use crate::graph::{Context, Fact, Facts, Op, Tensors, exactly, one, resolve_axis};
use crate::tensor::{Number, Real, Tensor, dispatch};

/// The rows that are scanned side by side, since each step of one must wait for the step before.
const ROWS: usize = 4;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Scan {
    pub(crate) kind: Running,
    pub(crate) axis: i64,
    /// Whether each result leaves its own element out.
    pub(crate) exclusive: bool,
    pub(crate) reverse: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Running {
    Sum,
    Product,
    LogSumExp,
}

impl Op for Scan {
    fn infer(&self, inputs: &[Fact]) -> Result<Facts> {
        let [x] = exactly(inputs)?;
        let accepted = if self.kind == Running::LogSumExp { x.dtype.is_float() } else { x.dtype.is_number() };
        ensure!(accepted, "a running {:?} is not defined for {}", self.kind, x.dtype);
        x.rank().map(|rank| resolve_axis(self.axis, rank)).transpose()?;
        one(x.form())
    }

    fn eval(&self, cx: &mut Context, inputs: &mut [Tensor]) -> Result<Tensors> {
        let x = &inputs[0];
        match self.kind {
            Running::Sum => dispatch!(Number, x.dtype(), T => self.run(cx, x, T::ZERO, T::plus)),
            Running::Product => dispatch!(Number, x.dtype(), T => self.run(cx, x, T::ONE, T::times)),
            Running::LogSumExp => dispatch!(Float, x.dtype(), T => self.run(cx, x, T::LOWEST, log_add_exp)),
        }
    }
}

impl Scan {
    fn run<T: Number>(
        self,
        cx: &mut Context,
        x: &Tensor,
        start: T,
        combine: impl Fn(T, T) -> T + Sync,
    ) -> Result<Tensors> {
        let (_, len, inner) = around(x.shape(), resolve_axis(self.axis, x.rank())?);
        let mut out = cx.output(0)?;
        let slab = len * inner;
        let chunk = cx.team.chunk_len(x.len(), 2 * COPY_COST).next_multiple_of(slab);
        let x = x.values::<T>();
        cx.team.for_chunks(out.values_mut(), chunk, |index, out| {
            let x = &x[index * chunk..][..out.len()];
            if inner > 1 {
                let slabs = x.chunks(slab).zip(out.chunks_mut(slab));
                return slabs.for_each(|(x, out)| self.scan_columns(x, out, inner, start, &combine));
            }
            let mut later = x.chunks(ROWS * len).skip(1);
            for (x, out) in x.chunks(ROWS * len).zip(out.chunks_mut(ROWS * len)) {
                prefetch_start(later.next().unwrap_or_default());
                if x.len() == ROWS * len {
                    self.scan_rows::<T, ROWS>(x, out, start, &combine);
                } else {
                    let rows = x.chunks(len).zip(out.chunks_mut(len));
                    rows.for_each(|(x, out)| self.scan_rows::<T, 1>(x, out, start, &combine));
                }
            }
        });
        one(out)
    }

    fn scan_rows<T: Copy, const N: usize>(self, x: &[T], out: &mut [T], start: T, combine: impl Fn(T, T) -> T) {
        let len = x.len() / N;
        let mut x = x.chunks_exact(len);
        let mut out = out.chunks_exact_mut(len);
        let mut rows: [_; N] = std::array::from_fn(|_| {
            let (x, out) = x.next().zip(out.next()).expect("there are N rows");
            (&x[..len], &mut out[..len], start)
        });
        for step in 0..len {
            let at = if self.reverse { len - 1 - step } else { step };
            for (x, out, total) in &mut rows {
                let before = std::mem::replace(total, combine(*total, x[at]));
                out[at] = if self.exclusive { before } else { *total };
            }
        }
    }

    fn scan_columns<T: Copy>(self, x: &[T], out: &mut [T], width: usize, start: T, combine: impl Fn(T, T) -> T) {
        let mut rows = out.chunks_mut(width).zip(x.chunks(width));
        // A reverse scan reads each row forwards but takes the rows backwards, which the hardware does not prefetch.
        let mut later = x.rchunks(width).skip(if self.reverse { ROWS } else { usize::MAX });
        let mut previous: Option<(&[T], &[T])> = None;
        while let Some((out, own)) = if self.reverse { rows.next_back() } else { rows.next() } {
            prefetch_start(later.next().unwrap_or_default());
            match previous {
                None if self.exclusive => out.fill(start),
                None => out.copy_from_slice(own),
                Some((totals, earlier)) => {
                    let terms = totals.iter().zip(if self.exclusive { earlier } else { own });
                    out.iter_mut().zip(terms).for_each(|(out, (&total, &value))| *out = combine(total, value));
                }
            }
            previous = Some((out, own));
        }
    }
}

pub(super) fn log_add_exp<T: Real>(a: T, b: T) -> T {
    let high = a.larger(b).to_f64();
    let low = a.smaller(b).to_f64();
    T::from_f64(if high.is_infinite() { high } else { high + (low - high).exp().ln_1p() })
}
