//! Quantisation as expressions. An integer `q` stands for `(q - zero point) * scale`.

use super::Value;
use crate::error::{Result, bail, ensure};
use crate::ops::{
    Binary, Conv, Dequantize, IntegerConv, IntegerMatMul, Patches, Quantize, QuantizeDynamically, Unary, Window,
    quantized_range,
};
use crate::tensor::{DType, Tensor};

/// Both parts broadcast to the values that they describe. The zero point has the values' type.
#[derive(Clone, Copy)]
pub(crate) struct Quantization<'b> {
    pub(crate) scale: Value<'b>,
    pub(crate) zero_point: Value<'b>,
}

impl<'b> Quantization<'b> {
    /// The same change to both parts.
    pub(crate) fn map(self, change: impl Fn(Value<'b>) -> Result<Value<'b>>) -> Result<Self> {
        Ok(Self { scale: change(self.scale)?, zero_point: change(self.zero_point)? })
    }

    fn fits_kernels(self) -> bool {
        let is_single = |part: Value| part.fact().rank() == Some(0);
        matches!(self.zero_point.dtype(), DType::U8 | DType::I8) && is_single(self.scale) && is_single(self.zero_point)
    }
}

impl<'b> Value<'b> {
    /// The nearest quantised values, saturating. Halves go to even.
    pub(crate) fn quantize(self, quantization: Quantization<'b>) -> Result<Self> {
        let x = self.cast(DType::F32);
        let scale = quantization.scale.cast(DType::F32);
        if quantization.fits_kernels() {
            return Ok(self.builder().apply(Quantize, &[x, scale, quantization.zero_point]));
        }
        (x / scale).quantize_steps(quantization.zero_point)
    }

    /// Like [`Self::quantize`], for values that have been divided by the scale.
    pub(crate) fn quantize_steps(self, zero_point: Self) -> Result<Self> {
        let steps = self.cast(DType::F32);
        let dtype = zero_point.dtype();
        let unscaled = Quantization { scale: steps.alike(1.0), zero_point };
        if unscaled.fits_kernels() {
            return steps.quantize(unscaled);
        }
        let (least, greatest) = quantized_range(dtype)?;
        if dtype.is_float() {
            return Ok(steps.offset_by(zero_point).clamp(least, greatest).cast(dtype));
        }
        // As in the kernel, NaN becomes the least value.
        let levels = steps.apply(Unary::Round).offset_by(zero_point);
        Ok(levels.greater_equal(least).select(levels, least).min(greatest).cast(dtype))
    }

    /// The `float32` sum with a zero point. If that is 0, the sign of -0.0 is kept.
    pub(crate) fn offset_by(self, zero_point: Self) -> Self {
        self.cast(DType::F32) - (self.builder().zero(DType::F32) - zero_point.cast(DType::F32))
    }

    /// What these values stand for, as `float32`.
    pub(crate) fn dequantize(self, quantization: Quantization<'b>) -> Result<Self> {
        let dtype = self.dtype();
        let scale = quantization.scale.cast(DType::F32);
        let zero_point = quantization.zero_point;
        ensure!(zero_point.dtype() == dtype, "{} can't have a zero point of type {}", self.fact(), zero_point.dtype());
        if matches!(dtype, DType::U8 | DType::I8) {
            return Ok(self.builder().apply(Dequantize, &[self, scale, zero_point]));
        }
        Ok((self.cast(DType::F32) - zero_point.cast(DType::F32)) * scale)
    }

    /// As `uint8` values that just span these and zero.
    pub(crate) fn quantize_dynamically(self) -> Result<(Self, Quantization<'b>)> {
        let outputs = self.builder().emit(QuantizeDynamically, &[self])?;
        Ok((outputs[0], Quantization { scale: outputs[1], zero_point: outputs[2] }))
    }

    /// [`Self::matmul`] of 8-bit values less their zero points, as exact `int32`.
    pub(crate) fn integer_matmul(self, other: Self, zero_points: [Self; 2]) -> Result<Self> {
        Ok(match (self.rank()?, other.rank()?) {
            (_, 1) => self.integer_matmul(other.unsqueeze(&[1]), zero_points)?.squeeze(&[-1]),
            (1, _) => self.unsqueeze(&[0]).integer_matmul(other, zero_points)?.squeeze(&[-2]),
            _ => self.builder().apply(IntegerMatMul, &[self, other, zero_points[0], zero_points[1]]),
        })
    }

    /// The `float32` product of what two 8-bit operands stand for.
    pub(crate) fn quantized_matmul(self, other: Self, [ours, theirs]: [Quantization<'b>; 2]) -> Result<Self> {
        let sums = self.integer_matmul(other, [ours.zero_point, theirs.zero_point])?;
        Ok(sums.cast(DType::F32) * (ours.scale.cast(DType::F32) * theirs.scale.cast(DType::F32)))
    }

    /// [`Self::conv`] of 8-bit values less their zero points, as exact `int32`. The filter's may go by output.
    pub(crate) fn integer_conv(
        self,
        filter: Self,
        zero_points: [Self; 2],
        window: Window,
        groups: usize,
    ) -> Result<Self> {
        let builder = self.builder();
        if (1..=2).contains(&window.axes()) {
            let inputs = [self, filter, zero_points[0], zero_points[1]];
            return Ok(builder.apply(IntegerConv(Conv { window, groups }), &inputs));
        }
        let shape = filter.known_shape()?;
        let [taps @ .., inputs, outputs] = &shape[..] else { bail!("{} is not a filter", filter.fact()) };
        ensure!(
            groups > 0 && outputs.is_multiple_of(groups),
            "{groups} groups don't divide the filter's {outputs} outputs"
        );
        let tap_count: usize = taps.iter().product();
        ensure!(zero_points[0].fact().rank() == Some(0), "the input must have a single zero point");
        let axes = taps.len() as i64;
        let patches = Patches { window, size: taps.to_vec() };
        let rows = builder.apply(patches, &[self, zero_points[0]]).merge_axes(axes + 1, axes + 3);
        let [taps, inputs, outputs, groups] = [tap_count, *inputs, *outputs, groups].map(|size| size as i64);
        if groups == 1 {
            return rows.integer_matmul(filter.reshape([taps * inputs, outputs]), zero_points);
        }
        let parts = [taps, groups, inputs].map(|size| builder.int(size));
        let by_group = rows.merge_axes(0, axes + 1).split_axis(1, &parts).transpose(&[2, 0, 1, 3]).merge_axes(2, 4);
        let weights = filter.reshape([taps * inputs, groups, outputs / groups]).transpose(&[1, 0, 2]);
        let filter_zero_points = zero_points[1].broadcast([outputs]).reshape([groups, 1, outputs / groups]);
        let sums = by_group.integer_matmul(weights, [zero_points[0], filter_zero_points])?;
        Ok(sums.transpose(&[1, 0, 2]).reshape(builder.vector(&[rows.shape().slice(0, 0, -1), builder.int(outputs)])))
    }

    /// Repeats each entry along an axis for a block of the `size` that is covered. The last block may be short.
    pub(crate) fn spread_blocks(self, axis: i64, block: usize, size: Self) -> Self {
        let builder = self.builder();
        let block = block as i64;
        builder.require(self.size(axis).equal((size + (block - 1)) / block), "there must be one scale for each block");
        self.gather(builder.iota(size) / block, axis)
    }

    /// Each `uint8` along the last axis as codes of 1, 2, 4 or 8 bits, the lowest first.
    pub(crate) fn unpack_codes(self, bits: usize) -> Result<Self> {
        ensure!(self.dtype() == DType::U8, "packed values must be uint8, but they are {}", self.fact());
        ensure!(matches!(bits, 1 | 2 | 4 | 8), "codes of {bits} bits don't divide a byte");
        if bits == 8 {
            return Ok(self);
        }
        let shifts: Vec<u8> = (0..8).step_by(bits).collect();
        let codes = self.unsqueeze(&[-1]).binary(Binary::ShiftRight, Tensor::vector(&shifts)) & ((1i64 << bits) - 1);
        Ok(codes.reshape(self.builder().vector(&[self.shape().slice(0, 0, -1), self.size(-1) * shifts.len() as i64])))
    }
}
