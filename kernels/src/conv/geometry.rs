//! Filters, images, and where a window lies on them.

use std::ops::Range;

use crate::gemm::pack::Source;
use crate::memory::{product, span};

/// The zeros around an image: `[[top, bottom], [left, right]]`.
pub type Padding = [[usize; 2]; 2];

/// The weights of a convolution, as they lie in a file.
#[derive(Clone, Copy, Debug)]
pub struct Filter<'a> {
    /// Little-endian `f32` values, at any alignment. [`bytes_of`](crate::bytes_of) makes them from a slice.
    pub bytes: &'a [u8],
    /// `[height, width, inputs, outputs]`. With groups, `inputs` counts those of one group for a convolution, and
    /// `outputs` those of one group for a transposed convolution.
    pub shape: [usize; 4],
    /// The values between neighbours along each axis of `shape`, so that any layout can be read without a copy.
    pub strides: [usize; 4],
    /// A factor for each output channel, such as a folded batch normalisation.
    pub scale: Option<&'a [f32]>,
}

impl<'a> Filter<'a> {
    /// A dense filter in the order of its shape, with no scale.
    pub fn hwio(bytes: &'a [u8], shape @ [_, width, inputs, outputs]: [usize; 4]) -> Self {
        Self {
            bytes,
            shape,
            strides: [product([width, inputs, outputs]), product([inputs, outputs]), outputs, 1],
            scale: None,
        }
    }

    /// The first group's weights, after a check of the filter's extent.
    pub(super) fn source(&self, inputs_per_group: usize) -> Source {
        assert!(span(self.shape, self.strides) <= self.bytes.len() / size_of::<f32>(), "the filter has too few values");
        assert!(self.shape[0] > 0 && self.shape[1] > 0, "the filter has no taps");
        let strides = [0, 1, 2, 3].map(|axis| if self.shape[axis] > 1 { self.strides[axis] } else { 1 });
        Source {
            start: self.bytes.as_ptr().cast(),
            taps: [self.shape[0], self.shape[1]],
            tap_strides: [strides[0] as isize, strides[1] as isize],
            run: inputs_per_group,
            strides: [strides[2], strides[3]],
        }
    }
}

/// How a filter moves. Pairs are `[vertical, horizontal]`, and nothing may be zero. The default is all ones, and the
/// direct method.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct ConvOptions {
    /// The step from one window to the next.
    pub strides: [usize; 2],
    /// The step from one tap to the next.
    pub dilations: [usize; 2],
    /// The number of independent parts that the channels form.
    pub groups: usize,
    /// Whether Winograd's method may be used. Its sums are never exact, not even those of whole numbers.
    pub allows_winograd: bool,
}

impl Default for ConvOptions {
    fn default() -> Self {
        Self { strides: [1, 1], dilations: [1, 1], groups: 1, allows_winograd: false }
    }
}

impl ConvOptions {
    pub(crate) fn check(&self, grouped_channels: usize) {
        assert!(!self.strides.contains(&0) && !self.dilations.contains(&0), "a stride or dilation is zero");
        assert!(
            self.groups > 0 && grouped_channels.is_multiple_of(self.groups),
            "the groups don't divide the channels"
        );
    }
}

/// A borrowed batch of images, channels last.
#[derive(Clone, Copy, Debug)]
pub struct Image<'a> {
    values: &'a [f32],
    shape: [usize; 4],
    pixel_stride: usize,
}

impl<'a> Image<'a> {
    /// Images of shape `[batch, height, width, channels]`. Panics if there are too few values.
    pub fn dense(values: &'a [f32], shape: [usize; 4]) -> Self {
        Self::strided(values, shape, shape[3])
    }

    /// Images whose pixels start `pixel_stride` values apart: some of the channels of wider ones.
    pub fn strided(
        values: &'a [f32],
        shape @ [batch, height, width, channels]: [usize; 4],
        pixel_stride: usize,
    ) -> Self {
        let len = span([product([batch, height, width]), channels], [pixel_stride, 1]);
        assert!(pixel_stride >= channels && len <= values.len(), "the image has too few values");
        Self { values, shape, pixel_stride }
    }

    /// `[batch, height, width, channels]`
    pub fn shape(&self) -> [usize; 4] {
        self.shape
    }

    pub(super) fn pixels(&self) -> Pixels {
        Pixels { start: self.values.as_ptr(), stride: self.pixel_stride }
    }
}

/// The pixels of an input, numbered across the batch.
#[derive(Clone, Copy)]
pub(super) struct Pixels {
    pub start: *const f32,
    pub stride: usize,
}

// SAFETY: the values are only read.
unsafe impl Sync for Pixels {}

impl Pixels {
    #[inline(always)]
    pub fn at(&self, pixel: usize) -> *const f32 {
        self.start.wrapping_add(pixel.wrapping_mul(self.stride))
    }
}

/// The windows along one axis.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Axis {
    pub input: usize,
    pub output: usize,
    pub taps: usize,
    pub stride: usize,
    pub dilation: usize,
    /// How far before the input the first window starts.
    pub before: isize,
}

impl Axis {
    /// Where a tap of a window lies. Positions before the input wrap around, so one comparison finds the padding.
    #[inline(always)]
    pub fn position(&self, output: usize, tap: usize) -> usize {
        output
            .wrapping_mul(self.stride)
            .wrapping_add(tap.wrapping_mul(self.dilation))
            .wrapping_sub(self.before as usize)
    }

    /// The outputs whose windows lie wholly on the input.
    pub fn inside(&self) -> Range<usize> {
        let room =
            self.input.saturating_add_signed(self.before).saturating_sub((self.taps - 1).saturating_mul(self.dilation));
        (self.before.max(0) as usize).div_ceil(self.stride)..room.div_ceil(self.stride).min(self.output)
    }

    /// Whether each window is just the input at the same position.
    pub fn is_identity(&self) -> bool {
        self.taps == 1 && self.before == 0 && self.input == self.output && (self.stride == 1 || self.input == 1)
    }
}

/// The windows of one call.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Geometry {
    pub batch: usize,
    pub y: Axis,
    pub x: Axis,
}

impl Geometry {
    pub fn output_pixels(&self) -> usize {
        product([self.batch, self.y.output, self.x.output])
    }

    /// The input pixel under a tap of an output pixel's window, unless that is padding. Taps count row by row.
    pub fn input_pixel(&self, output: usize, tap: usize) -> Option<usize> {
        let Self { y, x, .. } = self;
        let line = output / x.output;
        let row = y.position(line % y.output, tap / x.taps);
        let column = x.position(output % x.output, tap % x.taps);
        (row < y.input && column < x.input).then(|| (line / y.output * y.input + row) * x.input + column)
    }
}
