//! Sampling and rearranging images, whose channels come last.

use super::{Builder, IntoValue, Value};
use crate::ops::{Interpolate, Unary};
use crate::tensor::{DType, Real, dispatch};

/// How the pixels of a block and their channels are ordered along the depth.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum BlockOrder {
    /// Pixel by pixel.
    ChannelsInside,
    /// Channel by channel.
    ChannelsOutside,
}

impl Builder {
    /// Broadcasts coordinates to one shape, and joins them along a new last axis.
    pub(crate) fn points<'b>(&'b self, coordinates: &[Value<'b>]) -> Value<'b> {
        let full = |own: &Value<'b>| coordinates.iter().fold(*own, |own, other| own.broadcast(other.shape()));
        self.stack(&coordinates.iter().map(full).collect::<Vec<_>>(), -1)
    }

    /// All points `[lengths.., axes]` whose coordinate along each axis is one from that axis's vector.
    pub(crate) fn lattice<'b>(&'b self, lines: &[Value<'b>]) -> Value<'b> {
        self.points(
            &lines.iter().enumerate().map(|(axis, line)| line.with_rank(lines.len() - axis)).collect::<Vec<_>>(),
        )
    }
}

impl<'b> Value<'b> {
    /// As `float32` if that holds every value of the type, and else as `float64`.
    pub(crate) fn as_float(self) -> Self {
        let is_short = self.dtype() == DType::F32 || self.dtype().width().is_none_or(|width| width <= 2);
        self.cast(if is_short { DType::F32 } else { DType::F64 })
    }

    /// Floats as the nearest values of another type.
    pub(crate) fn rounded_to(self, dtype: DType) -> Self {
        let range = || Ok(dispatch!(Real, dtype, T => (T::LOWEST.to_f64(), T::HIGHEST.to_f64())));
        match range() {
            Ok((low, high)) if dtype.is_integer() => self.apply(Unary::Round).clamp(low, high).cast(dtype),
            _ => self.cast(dtype),
        }
    }

    /// Samples each image at its own set of points.
    pub(crate) fn sample_each(self, points: Self, sample: Interpolate, fill: impl IntoValue<'b>) -> Self {
        self.builder().apply(sample, &[self, points, self.builder().iota(self.size(0)), self.alike(fill)])
    }

    pub(crate) fn space_to_depth(self, block: usize, order: BlockOrder) -> Self {
        let builder = self.builder();
        let block = self.builder().int(block as i64);
        let [batch, height, width, channels] = [0, 1, 2, 3].map(|axis| self.size(axis));
        let blocks = self.reshape(builder.vector(&[batch, height / block, block, width / block, block, channels]));
        let order = if order == BlockOrder::ChannelsInside { [0, 1, 3, 2, 4, 5] } else { [0, 1, 3, 5, 2, 4] };
        blocks.transpose(&order).merge_axes(3, 6)
    }

    pub(crate) fn depth_to_space(self, block: usize, order: BlockOrder) -> Self {
        let block = self.builder().int(block as i64);
        let channels = self.size(3) / (block * block);
        let blocks = match order {
            BlockOrder::ChannelsInside => self.split_axis(3, &[block, block, channels]).transpose(&[0, 1, 3, 2, 4, 5]),
            BlockOrder::ChannelsOutside => self.split_axis(3, &[channels, block, block]).transpose(&[0, 1, 4, 2, 5, 3]),
        };
        blocks.reshape(self.builder().vector(&[self.size(0), self.size(1) * block, self.size(2) * block, channels]))
    }
}
