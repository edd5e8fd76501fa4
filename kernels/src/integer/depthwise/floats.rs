//! The method for any filter: one tap in a step, in floats, whose sums are exact at this size.
//!
//! A converted line has its pixels sorted by their phase in the stride, and zeros for the padding.

use super::Job;
use super::ring::{Line, Method, convolve};
use crate::conv::geometry::Axis;
use crate::integer::conv::IntegerImage;
use crate::integer::convert::Convert;
use crate::integer::number;

#[inline(always)]
pub(super) fn convolve_floats<V: Convert>(job: &Job<'_>) {
    // SAFETY: weights without instructions for bytes are floats.
    unsafe { convolve::<Floats<V>>(job) }
}

#[derive(Clone, Copy)]
#[repr(transparent)]
struct Floats<V>(V);

impl<V: Convert> Method for Floats<V> {
    type Floats = V;
    const LANES: usize = V::LANES;
    const HAS_INTEGER_SUMS: bool = false;

    #[inline(always)]
    fn steps(x: Axis) -> usize {
        x.taps
    }

    #[inline(always)]
    fn line_shape(x: Axis, outputs: usize) -> [usize; 2] {
        [x.stride, outputs + (x.taps - 1) * x.dilation / x.stride]
    }

    #[inline(always)]
    fn place(x: Axis, phase_len: usize, tap: usize) -> usize {
        let phase = tap * x.dilation % x.stride;
        phase * phase_len + tap * x.dilation / x.stride
    }

    #[inline(always)]
    unsafe fn convert_line(job: &Job<'_>, line: usize, first_column: usize, channel: usize, to: Line<Self>) {
        let x = job.geometry.x;
        let IntegerImage { bytes, shape: [.., channels], signed, zero_point } = job.image;
        let bytes = &bytes[line * x.input * channels..];
        // Reading the next pixel's channels is harmless, since their sums are not written.
        let is_roomy = bytes.len() >= x.input * channels + 2 * V::LANES;
        let count = if is_roomy { 2 * V::LANES } else { channels - channel };
        let zero = V::splat(number(zero_point, signed));
        let Line { start, phase_len } = to;
        for phase in 0..x.stride {
            let mut across = x.position(first_column, 0).wrapping_add(phase);
            for index in 0..phase_len {
                let mut pixel = [Self(V::zero()); 2];
                // SAFETY: the caller's promise, and `count` bytes of a pixel of the line lie in the slice.
                unsafe {
                    if across < x.input {
                        let [low, high] =
                            V::read_bytes_up_to(bytes.as_ptr().add(across * channels + channel), signed, count);
                        pixel = [Self(low - zero), Self(high - zero)];
                    }
                    start.add(phase * phase_len + index).write(pixel);
                }
                across = across.wrapping_add(x.stride);
            }
        }
    }

    #[inline(always)]
    fn padding(_: &Job<'_>) -> Option<Self> {
        None
    }

    #[inline(always)]
    fn start(offsets: Self, excess: Self) -> Self {
        Self(offsets.0.integers_to_floats() - excess.0)
    }

    #[inline(always)]
    fn multiply_add(self, inputs: Self, weights: Self) -> Self {
        Self(inputs.0.mul_add(weights.0, self.0))
    }
}
