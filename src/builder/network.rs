//! The layers of neural networks as expressions. Images are channels last.

use super::Value;
use crate::error::Result;
use crate::ops::{Binary, Conv, MatMul, Normalize, Padding, Pool, Pooling, Reducer, Softmax, Unary, Window};
use crate::tensor::DType;

impl Value<'_> {
    /// NumPy's `matmul`: a vector counts as a row on the left, and as a column on the right. It needs both ranks.
    pub(crate) fn matmul(self, other: Self) -> Self {
        let product = || -> Result<Self> {
            Ok(match (self.rank()?, other.rank()?) {
                (_, 1) => self.matmul(other.unsqueeze(&[1])).squeeze(&[-1]),
                (1, _) => self.unsqueeze(&[0]).matmul(other).squeeze(&[-2]),
                _ => self.matmul_transposed(other, false, false),
            })
        };
        self.builder().or_void(product())
    }

    /// The product of matrices or batches of them, either of which may be transposed first.
    pub(crate) fn matmul_transposed(self, other: Self, transpose_a: bool, transpose_b: bool) -> Self {
        self.builder().apply(MatMul { transpose_a, transpose_b }, &[self, other])
    }

    /// The filter is `[taps.., inputs / groups, outputs]`.
    pub(crate) fn conv(self, filter: Self, window: Window, groups: usize) -> Self {
        self.builder().apply(Conv { window, groups }, &[self, filter])
    }

    /// For images of these spatial sizes, those of their convolution with this filter.
    pub(crate) fn window_counts(self, filter: Self, window: &Window) -> Self {
        let count = |axis: usize| {
            let size = self.gather(axis as i64, 0).cast(DType::I64);
            let room = match &window.padding {
                Padding::Explicit(amounts) => {
                    size + (amounts[axis].0 + amounts[axis].1) as i64
                        - (filter.size(axis as i64) - 1) * window.dilations[axis] as i64
                }
                _ => size,
            };
            (room - 1).binary(Binary::FloorDiv, window.strides[axis] as i64) + 1
        };
        self.builder().vector(&(0..window.axes()).map(count).collect::<Vec<_>>())
    }

    pub(crate) fn softmax(self, axis: i64) -> Self {
        self.apply(Softmax { axis, log: false })
    }

    pub(crate) fn log_softmax(self, axis: i64) -> Self {
        self.apply(Softmax { axis, log: true })
    }

    /// To a mean of 0 and a variance of 1 over some axes.
    pub(crate) fn normalize(self, axes: &[i64], epsilon: f64) -> Self {
        self.apply(Normalize { axes: axes.to_vec(), epsilon, subtract_mean: true })
    }

    /// To a root mean square of 1 over some axes.
    pub(crate) fn rms_normalize(self, axes: &[i64], epsilon: f64) -> Self {
        self.apply(Normalize { axes: axes.to_vec(), epsilon, subtract_mean: false })
    }

    /// Batch normalisation with given statistics, whose parameters broadcast. The mean goes first, since it may be large.
    pub(crate) fn batch_norm(self, [scale, offset, mean, variance]: [Self; 4], epsilon: f64) -> Self {
        let x = self.widened();
        let [scale, offset, mean, variance] = [scale, offset, mean, variance].map(|part| part.cast(x.dtype()));
        let factor = scale * (variance + epsilon).apply(Unary::Rsqrt);
        ((x - mean) * factor + offset).cast(self.dtype())
    }

    /// The mean and the variance over some axes, which are kept with size 1.
    pub(crate) fn moments(self, axes: &[i64]) -> [Self; 2] {
        let mean = self.reduce(Reducer::Mean, axes, true);
        [mean, (self - mean).square().reduce(Reducer::Mean, axes, true)]
    }

    /// Divides by `(bias + alpha * squares) ^ beta`, with the squares summed over `size` neighbours along axis 1.
    pub(crate) fn local_response_norm(self, size: usize, bias: f64, alpha: f64, beta: f64) -> Result<Self> {
        // Axis 1 is the pool's space, and all that follows it are the pool's channels.
        let x = self.widened();
        let window = Window::dense(1, Padding::SameUpper);
        let pool = Pool { kind: Pooling::Sum, size: vec![size], window, ceil_mode: false };
        let base = x.square().merge_axes(2, self.rank()? as i64).apply(pool).reshape(x.shape()) * alpha + bias;
        let factor = match beta {
            0.5 => base.apply(Unary::Rsqrt),
            0.75 => (base * base.sqrt()).apply(Unary::Rsqrt),
            _ => base.pow(-beta),
        };
        Ok((x * factor).cast(self.dtype()))
    }

    /// From `[batch, channels, space..]` to `[batch, space.., channels]`.
    pub(crate) fn channels_last(self, spatial_axes: usize) -> Self {
        self.transpose(&[0].into_iter().chain(2..spatial_axes + 2).chain([1]).collect::<Vec<_>>())
    }

    /// From `[batch, space.., channels]` to `[batch, channels, space..]`.
    pub(crate) fn channels_first(self, spatial_axes: usize) -> Self {
        self.transpose(&[0, spatial_axes + 1].into_iter().chain(1..=spatial_axes).collect::<Vec<_>>())
    }
}
