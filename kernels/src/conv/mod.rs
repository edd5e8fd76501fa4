//! Convolutions of images whose channels come last. A 1-D convolution is one of height 1.

mod block;
mod depthwise;
mod direct;
mod gathered;
pub(crate) mod geometry;
#[cfg(test)]
mod tests;
mod transposed;
mod winograd;

use std::sync::OnceLock;

use crate::epilogue::Target;
use crate::gemm::pack::Source;
use crate::memory::product;
use crate::subnormal::Mode;
use crate::{Epilogue, Level, PackedMatrix, Team, fork};
pub use block::{DepthwiseBlock, Stage};
use depthwise::Depthwise;
use direct::Direct;
use geometry::{Axis, Geometry, Pixels};
pub use geometry::{ConvOptions, Filter, Image, Padding};
pub use transposed::{OutputWindow, PackedConvTranspose};
use winograd::{Gains, Winograd};

/// A convolution's weights, rearranged once for one [`Level`]. It runs on any input size and padding.
///
/// A depthwise convolution is one with a group for each input channel, and a filter `[height, width, 1, outputs]`.
///
/// ```
/// use defrost_kernels::{ConvOptions, Epilogue, Filter, Image, PackedConv, Team, bytes_of};
///
/// let team = Team::new(1);
/// let conv = PackedConv::new(&team, Filter::hwio(bytes_of(&[1.0, 10.0]), [1, 2, 1, 1]), ConvOptions::default());
/// let (image, padding) = (Image::dense(&[1.0, 2.0, 3.0], [1, 1, 3, 1]), [[0, 0], [0, 1]]);
/// assert_eq!(conv.output_shape(image.shape(), padding), [1, 1, 3, 1]);
/// let mut out = [0.0; 3];
/// conv.run(&team, image, padding, Epilogue::default(), &mut out, 1);
/// assert_eq!(out, [21.0, 32.0, 3.0]);
/// ```
pub struct PackedConv {
    level: Level,
    taps: [usize; 2],
    options: ConvOptions,
    inputs: usize,
    outputs: usize,
    weights: Weights,
    /// Measured when Winograd's method is first considered; `None` if the filter doesn't suit that method.
    gains: OnceLock<Option<Gains>>,
}

enum Weights {
    Direct(Direct),
    Depthwise(Depthwise),
}

impl PackedConv {
    /// Packs a filter of shape `[height, width, inputs / groups, outputs]`.
    pub fn new(team: &Team, filter: Filter<'_>, options: ConvOptions) -> Self {
        let [_, _, inputs, outputs] = filter.shape;
        options.check(outputs);
        let source = filter.source(inputs);
        let outputs = outputs / options.groups;
        // SAFETY: `source` checked the filter, whose groups follow each other along the outputs.
        unsafe { Self::pack(team, source, outputs, outputs * source.strides[1], filter.scale, options) }
    }

    /// The most memory that [`Self::new`] takes for this shape. Padding can make it many times that of the weights.
    pub fn bytes_for(team: &Team, [height, width, inputs, outputs]: [usize; 4], groups: usize) -> usize {
        let taps = product([height, width]);
        let direct = groups * PackedMatrix::bytes_for(team, [taps * inputs, outputs / groups]);
        let depthwise = outputs.next_multiple_of(team.level().lanes()) * (taps + 1) * size_of::<f32>();
        if inputs == 1 && groups > 1 { direct.max(depthwise) } else { direct }
    }

    /// # Safety
    /// The source must be readable for `group_outputs` columns, at each group's multiple of `group_stride`.
    unsafe fn pack(
        team: &Team,
        source: Source,
        group_outputs: usize,
        group_stride: usize,
        scale: Option<&[f32]>,
        options: ConvOptions,
    ) -> Self {
        let [inputs, outputs] = [source.run, group_outputs].map(|size| product([size, options.groups]));
        assert!(scale.is_none_or(|scale| scale.len() == outputs), "the scale has the wrong length");
        let groups =
            Groups { first: source, count: options.groups, outputs: group_outputs, stride: group_stride, scale };
        // SAFETY: the caller's promise.
        let weights = unsafe {
            let depthwise = (source.run == 1 && options.groups > 1).then(|| Depthwise::new(team, &groups));
            // The depthwise kernel skips some products with the padding. Those are zero only for finite weights.
            match depthwise.filter(Depthwise::is_finite) {
                Some(depthwise) => Weights::Depthwise(depthwise),
                None => Weights::Direct(Direct::new(team, &groups)),
            }
        };
        Self { level: team.level(), taps: source.taps, options, inputs, outputs, weights, gains: OnceLock::new() }
    }

    /// The `[batch, height, width, channels]` of the result. An axis that no window fits is empty.
    pub fn output_shape(&self, input: [usize; 4], padding: Padding) -> [usize; 4] {
        let Geometry { batch, y, x } = self.geometry(input, padding);
        [batch, y.output, x.output, self.outputs]
    }

    /// Writes `epilogue(input ⋆ filter)` to `out`, whose pixels start `out_stride` values apart. The gaps are left
    /// alone, so that a concatenation of channels can be written in place.
    ///
    /// The team must be of the level that packed the filter.
    pub fn run(
        &self,
        team: &Team,
        input: Image<'_>,
        padding: Padding,
        epilogue: Epilogue<'_>,
        out: &mut [f32],
        out_stride: usize,
    ) {
        self.check(team, input.shape()[3]);
        let geometry = self.geometry(input.shape(), padding);
        let target = Target::new(out, out_stride, [geometry.output_pixels(), self.outputs], epilogue);
        // SAFETY: the image, the level and the target have been checked.
        unsafe { self.convolve(team, input.pixels(), &geometry, target) }
    }

    /// Like [`run`](Self::run) for a [pointwise](Self::is_pointwise) filter, on the input times `scales`, which has a
    /// value for each image and input channel. That is the last step of squeeze-and-excite.
    pub fn run_scaled(
        &self,
        team: &Team,
        input: Image<'_>,
        scales: &[f32],
        epilogue: Epilogue<'_>,
        out: &mut [f32],
        out_stride: usize,
    ) {
        let [batch, height, width, channels] = input.shape();
        self.check(team, channels);
        let (Weights::Direct(direct), true) = (&self.weights, self.is_pointwise()) else {
            panic!("the filter is not pointwise")
        };
        assert_eq!(scales.len(), product([batch, channels]), "the scales have the wrong length");
        let target = Target::new(out, out_stride, [product([batch, height, width]), self.outputs], epilogue);
        let _mode = Mode::FLUSHING.enter();
        for image in 0..batch {
            let pixels = height * width;
            let scales = &scales[image * channels..][..channels];
            let input = Pixels { start: input.pixels().at(image * pixels), ..input.pixels() };
            // SAFETY: the image, the level, the scales and the target have been checked.
            unsafe { direct.run_pointwise(team, input, pixels, Some(scales), target.at(image * pixels, 0)) };
        }
    }

    /// Whether the filter is 1×1, with stride 1 and one group.
    pub fn is_pointwise(&self) -> bool {
        self.taps == [1, 1] && self.options.strides == [1, 1] && self.options.groups == 1
    }

    /// Whether there are several channels, each is a group with one output, and all weights are finite.
    pub fn is_depthwise(&self) -> bool {
        matches!(&self.weights, Weights::Depthwise(depthwise) if depthwise.multiplier == 1)
    }

    fn check(&self, team: &Team, channels: usize) {
        assert!(channels == self.inputs && team.level() == self.level, "the input doesn't match the filter");
    }

    fn geometry(&self, [batch, height, width, _]: [usize; 4], padding: Padding) -> Geometry {
        let [y, x] = [(0, height), (1, width)].map(|(axis, input)| {
            let taps = self.taps[axis];
            let stride = self.options.strides[axis];
            let dilation = self.options.dilations[axis];
            let padded = input.saturating_add(padding[axis][0]).saturating_add(padding[axis][1]);
            assert!(isize::try_from(padded).is_ok(), "the padding overflows");
            let reach = (taps - 1).saturating_mul(dilation);
            let output = padded.saturating_sub(reach).div_ceil(stride);
            Axis { input, output, taps, stride, dilation, before: padding[axis][0] as isize }
        });
        Geometry { batch, y, x }
    }

    /// # Safety
    /// The input and the target must have the geometry's pixels and the filter's channels, the geometry the filter's
    /// taps, and the team its level.
    unsafe fn convolve(&self, team: &Team, input: Pixels, geometry: &Geometry, target: Target) {
        if geometry.output_pixels() == 0 || self.outputs == 0 {
            return;
        }
        let _mode = Mode::FLUSHING.enter();
        // SAFETY: the caller's promise.
        unsafe {
            match &self.weights {
                Weights::Direct(direct) => {
                    if self.options.allows_winograd
                        && let Some(winograd) = Winograd::choose(team, direct, geometry)
                        && let Some(gains) = fork::get_or_init(&self.gains, || Gains::of(direct))
                    {
                        winograd.run(team, input, gains, target);
                    } else {
                        direct.run(team, input, geometry, target);
                    }
                }
                Weights::Depthwise(depthwise) => depthwise.run(team, input, geometry, target),
            }
        }
    }
}

impl std::fmt::Debug for PackedConv {
    fn fmt(&self, formatter: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        let shape = [self.taps[0], self.taps[1], self.inputs, self.outputs];
        formatter.debug_tuple("PackedConv").field(&shape).field(&self.options).finish()
    }
}

/// The unpacked weights of every group.
struct Groups<'a> {
    first: Source,
    count: usize,
    /// The output channels of one group.
    outputs: usize,
    stride: usize,
    scale: Option<&'a [f32]>,
}

impl Groups<'_> {
    fn source(&self, group: usize) -> Source {
        Source { start: self.first.start.wrapping_add(group * self.stride), ..self.first }
    }

    fn scale(&self, group: usize) -> Option<&[f32]> {
        self.scale.map(|scale| &scale[group * self.outputs..][..self.outputs])
    }
}
