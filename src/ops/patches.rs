//! What lies under each window: all its values, or where its greatest one is.

use super::strided::COPY_COST;
use super::{Pool, Pooling, Window};
use crate::error::{Result, ensure};
use crate::graph::{Context, Dim, Fact, Facts, Handling, Op, Tensors, exactly, one};
use crate::tensor::{DType, Real, Tensor, dispatch};

/// Inputs: images `[batch, space.., channels]` and the value of the padding. Gives `[batch, windows.., taps, channels]`.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct Patches {
    pub(crate) size: Vec<usize>,
    pub(crate) window: Window,
}

impl Op for Patches {
    fn infer(&self, inputs: &[Fact]) -> Result<Facts> {
        let [x, fill] = exactly(inputs)?;
        ensure!(fill.dtype == x.dtype && fill.len().is(1), "the fill value must be one {}, but it is {fill}", x.dtype);
        let mut dims = self.window.pooled_dims(x, &self.size, false)?;
        dims.insert(dims.len() - 1, self.size.iter().fold(Dim::Known(1), |taps, &size| taps * size));
        one(Fact::new(x.dtype, dims))
    }

    fn eval(&self, cx: &mut Context, inputs: &mut [Tensor]) -> Result<Tensors> {
        let x = &inputs[0];
        let mut out = cx.output(0)?;
        let placement = self.window.place(x.shape(), &self.size, out.shape());
        let fill = inputs[1].bytes().repeat(x.shape()[x.rank() - 1]);
        let pixel_len = fill.len();
        let patch_len = fill.len() * out.shape()[out.rank() - 2];
        let windows = cx.team.chunk_len(out.bytes().len(), COPY_COST).div_ceil(patch_len);
        cx.team.for_chunks(out.bytes_mut(), windows * patch_len, |chunk, out| {
            for (window, patch) in (chunk * windows..).zip(out.chunks_mut(patch_len)) {
                patch.chunks_mut(pixel_len).for_each(|tap| tap.copy_from_slice(&fill));
                placement.for_each_tap(window, &mut |tap, pixel| {
                    patch[tap * pixel_len..][..pixel_len].copy_from_slice(&x.bytes()[pixel * pixel_len..][..pixel_len]);
                });
            }
        });
        one(out)
    }

    fn handling(&self) -> Handling {
        Handling::Movement(|_| true)
    }
}

/// For each result of a maximum pool, the `int64` number within its image of the first pixel that has this value.
/// It is -1 for a window that lies wholly on the padding.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct PoolArgmax(pub(crate) Pool);

impl Op for PoolArgmax {
    fn infer(&self, inputs: &[Fact]) -> Result<Facts> {
        ensure!(self.0.kind == Pooling::Max, "only a maximum has a place");
        one(self.0.infer(inputs)?[0].retyped(DType::I64))
    }

    fn eval(&self, cx: &mut Context, inputs: &mut [Tensor]) -> Result<Tensors> {
        dispatch!(Real, inputs[0].dtype(), T => self.search::<T>(cx, &inputs[0]))
    }
}

impl PoolArgmax {
    fn search<T: Real>(&self, cx: &mut Context, x: &Tensor) -> Result<Tensors> {
        let mut out = cx.output(0)?;
        let placement = self.0.window.place(x.shape(), &self.0.size, out.shape());
        let channels = x.shape()[x.rank() - 1];
        let values = x.values::<T>();
        let pixels: usize = placement.0.iter().map(|span| span.input).product();
        let windows = cx.team.chunk_len(out.len(), 8 * COPY_COST).div_ceil(channels);
        cx.team.for_chunks(out.values_mut::<i64>(), windows * channels, |chunk, out| {
            let mut best = vec![T::ZERO; channels];
            out.fill(-1);
            for (window, places) in (chunk * windows..).zip(out.chunks_mut(channels)) {
                placement.for_each_tap(window, &mut |_, pixel| {
                    let own = (pixel % pixels) as i64;
                    for ((place, best), &value) in places.iter_mut().zip(&mut best).zip(&values[pixel * channels..]) {
                        if *place < 0 || value > *best || (value.is_nan() && !best.is_nan()) {
                            *place = own;
                            *best = value;
                        }
                    }
                });
            }
        });
        one(out)
    }
}
