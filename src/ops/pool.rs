//! Maxima, sums and means over windows, channels last.

use defrost_kernels::Pooling::{Average, Max};
use defrost_kernels::{IntegerImage, Team, max_pool_bytes, pool};

use super::strided::COPY_COST;
use super::window::{Placement, Span, Window};
use crate::error::{Result, ensure};
use crate::graph::{Context, Fact, Facts, Op, Tensors, exactly, one};
use crate::tensor::{DType, Real, Tensor, dispatch};

/// The input is `[batch, space.., channels]`. Padding holds no values.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct Pool {
    pub(crate) kind: Pooling,
    /// The taps along each spatial axis.
    pub(crate) size: Vec<usize>,
    pub(crate) window: Window,
    /// Whether a last window may run over the end of the padded input.
    pub(crate) ceil_mode: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Pooling {
    /// NaN if any value is.
    Max,
    Sum,
    /// The sum over the number of taps on the input, or on the input and its padding.
    Average {
        counts_padding: bool,
    },
}

impl Op for Pool {
    fn infer(&self, inputs: &[Fact]) -> Result<Facts> {
        let [x] = exactly(inputs)?;
        ensure!(x.dtype.is_real(), "pooling is not defined for {}", x.dtype);
        let dims = self.window.pooled_dims(x, &self.size, self.ceil_mode)?;
        one(Fact::new(x.dtype, dims))
    }

    fn eval(&self, cx: &mut Context, inputs: &mut [Tensor]) -> Result<Tensors> {
        let x = &inputs[0];
        let mut out = cx.output(0)?;
        let placement = self.window.place(x.shape(), &self.size, out.shape());
        if self.on_kernel(cx.team, &placement, x, &mut out).is_some() {
            return one(out);
        }
        dispatch!(Real, x.dtype(), T => self.plain::<T>(cx.team, &placement, x, out.values_mut()));
        one(out)
    }
}

impl Pool {
    /// Pools of up to two axes, with no gaps in their windows and no window wholly on the padding.
    fn on_kernel(&self, team: &Team, placement: &Placement, x: &Tensor, out: &mut Tensor) -> Option<()> {
        let is_max_of_bytes = self.kind == Pooling::Max && matches!(x.dtype(), DType::U8 | DType::I8);
        if x.dtype() != DType::F32 && !is_max_of_bytes {
            return None;
        }
        let [y, across] = placement.widened().filter(|spans| spans.iter().all(|span| span.dilation == 1))?;
        let covered = |span: Span, window| {
            let taps = Some(span.taps_inside(window)).filter(|taps| !taps.is_empty())?;
            let count = match self.kind {
                Pooling::Average { counts_padding: true } => span.padded_taps(window),
                Pooling::Average { .. } => taps.len(),
                Pooling::Max | Pooling::Sum => 1,
            };
            let start = span.position(window, taps.start);
            Some(defrost_kernels::Span { inputs: start..start + taps.len(), count })
        };
        let windows = |span: Span| (0..span.output).map(|window| covered(span, window)).collect::<Option<Vec<_>>>();
        let how = if self.kind == Pooling::Max { Max } else { Average };
        let shape = [x.shape()[0], y.input, across.input, x.shape()[x.rank() - 1]];
        let windows = [&windows(y)?[..], &windows(across)?];
        if is_max_of_bytes {
            let image = IntegerImage { bytes: x.bytes(), shape, signed: x.dtype() == DType::I8, zero_point: 0 };
            max_pool_bytes(team, image, windows, out.bytes_mut());
        } else {
            pool(team, how, x.values(), shape, windows, out.values_mut());
        }
        Some(())
    }

    fn plain<T: Real>(&self, team: &Team, placement: &Placement, x: &Tensor, out: &mut [T]) {
        let channels = x.shape()[x.rank() - 1];
        let x = x.values::<T>();
        let cost = self.size.iter().fold(channels * COPY_COST, |cost, &taps| cost.saturating_mul(taps));
        let windows = team.chunk_len(out.len() / channels, cost);
        team.for_chunks(out, windows * channels, |chunk, out| {
            out.fill(if self.kind == Pooling::Max { T::LOWEST } else { T::ZERO });
            for (window, out) in (chunk * windows..).zip(out.chunks_mut(channels)) {
                placement.for_each_tap(window, &mut |_, pixel| {
                    let pairs = out.iter_mut().zip(&x[pixel * channels..]);
                    match self.kind {
                        Pooling::Max => pairs.for_each(|(out, &value)| *out = out.larger(value)),
                        _ => pairs.for_each(|(out, &value)| *out = out.plus(value)),
                    }
                });
                let count = match self.kind {
                    Pooling::Average { counts_padding: true } => placement.product(window, Span::padded_taps),
                    Pooling::Average { .. } => placement.product(window, |span, at| span.taps_inside(at).len()),
                    _ => continue,
                };
                out.iter_mut().for_each(|out| *out = T::from_f64(out.to_f64() / count.max(1.0)));
            }
        });
    }
}
