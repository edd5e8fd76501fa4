//! The method for VNNI: four taps in a step.
//!
//! In a converted line, a channel's lane holds its unsigned bytes of four neighbouring pixels, the last one lowest. The
//! steps end with the filter's last tap, so the first may have fewer taps. The padding is the zero point.

use super::Job;
use super::ring::{Line, Method, convolve};
use crate::ConvOptions;
use crate::conv::geometry::Axis;
use crate::integer::conv::IntegerImage;
use crate::integer::convert::copy_few;
use crate::integer::dot::{Dot, Instructions, WithDot};
use crate::integer::flip;
use crate::integer::pack::{MAX_WIDTH, STEP};

pub(super) fn takes(instructions: Instructions, options: ConvOptions) -> bool {
    instructions.is_vnni() && options.dilations[1] == 1 && options.strides[1] <= 2
}

/// The steps for a line of a filter of this width.
#[inline(always)]
pub(super) fn steps(width: usize) -> usize {
    width.div_ceil(STEP)
}

/// One channel's weights for a step. Steps and taps are numbered through the whole filter.
pub(super) fn lane(width: usize, step: usize, weight: impl Fn(usize) -> i8) -> u32 {
    let line = step / steps(width);
    let later_steps = steps(width) - 1 - step % steps(width);
    let last_tap = width - 1 - STEP * later_steps;
    let byte = |back: usize| last_tap.checked_sub(back).map_or(0, |tap| weight(line * width + tap) as u8);
    u32::from_le_bytes(std::array::from_fn(byte))
}

impl WithDot for &Job<'_> {
    type Output = ();

    fn run<D: Dot>(self) {
        // This also spares the code for the other instructions.
        assert!(!D::PAIRS && !D::PREFERS_SIGNED, "these instructions are not VNNI");
        D::outlined(
            #[inline(always)]
            // SAFETY: weights with instructions for bytes are packed by `lane`.
            || unsafe { convolve::<Bytes<D>>(self) },
        );
    }
}

#[derive(Clone, Copy)]
#[repr(transparent)]
struct Bytes<D>(D);

impl<D: Dot> Method for Bytes<D> {
    type Floats = D::Floats;
    const LANES: usize = D::LANES;
    const HAS_INTEGER_SUMS: bool = true;

    #[inline(always)]
    fn steps(x: Axis) -> usize {
        steps(x.taps)
    }

    #[inline(always)]
    fn line_shape(x: Axis, outputs: usize) -> [usize; 2] {
        // Steps are a multiple of the stride apart, so all of them read one phase.
        [1, outputs + (steps(x.taps) - 1) * STEP / x.stride]
    }

    #[inline(always)]
    fn place(x: Axis, _: usize, step: usize) -> usize {
        step * STEP / x.stride
    }

    #[inline(always)]
    unsafe fn convert_line(job: &Job<'_>, line: usize, first_column: usize, channel: usize, to: Line<Self>) {
        let x = job.geometry.x;
        let IntegerImage { bytes, shape: [.., channels], signed, zero_point } = job.image;
        let padding = [zero_point; MAX_WIDTH];
        let mut pixels = Pixels::<D> {
            bytes: bytes.get(line * x.input * channels + channel..).unwrap_or_default(),
            padding: &padding,
            width: x.input,
            channels,
            across: x.position(first_column, 0),
            flip: D::splat(flip(signed).into()),
            lanes: [D::splat(0); 2],
        };
        let first_taps = x.taps - STEP * (steps(x.taps) - 1);
        for _ in 0..first_taps {
            pixels.take();
        }
        for index in 0..to.phase_len {
            // SAFETY: the caller's promise.
            unsafe { to.start.add(index).write(pixels.lanes.map(Self)) };
            pixels.take();
            if x.stride == 2 {
                pixels.take();
            }
        }
    }

    #[inline(always)]
    fn padding(job: &Job<'_>) -> Option<Self> {
        let zero_point = job.image.zero_point ^ flip(job.image.signed);
        Some(Self(D::splat(i32::from_le_bytes([zero_point; STEP]))))
    }

    #[inline(always)]
    fn start(offsets: Self, excess: Self) -> Self {
        Self(offsets.0.plus_product(D::splat(-1), excess.0))
    }

    #[inline(always)]
    fn multiply_add(self, inputs: Self, weights: Self) -> Self {
        Self(self.0.multiply_add(inputs.0, weights.0))
    }
}

/// Moves along a line, and keeps the last four pixels.
struct Pixels<'a, D> {
    /// From the first pixel's first wanted channel to the end of the batch.
    bytes: &'a [u8],
    padding: &'a [u8; MAX_WIDTH],
    width: usize,
    channels: usize,
    /// The next pixel. Those before the line wrap around.
    across: usize,
    flip: D,
    lanes: [D; 2],
}

impl<D: Dot> Pixels<'_, D> {
    #[inline(always)]
    fn take(&mut self) {
        let mut last_bytes;
        let mut from = self.padding.as_ptr();
        // SAFETY: a pixel of the line starts within the slice. Two vectors of bytes are read from it only if it has them;
        // those of the next pixel are harmless, since their sums are not written. The arrays have as many.
        unsafe {
            if self.across < self.width {
                let offset = self.across * self.channels;
                from = self.bytes.as_ptr().add(offset);
                if self.bytes.len() - offset < 2 * D::LANES {
                    last_bytes = [0; MAX_WIDTH];
                    copy_few(from, last_bytes.as_mut_ptr(), self.bytes.len() - offset);
                    from = last_bytes.as_ptr();
                }
            }
            self.lanes = [self.lanes[0].push(from, self.flip), self.lanes[1].push(from.add(D::LANES), self.flip)];
        }
        self.across = self.across.wrapping_add(1);
    }
}
