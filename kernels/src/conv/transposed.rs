//! Transposed convolution, as one ordinary convolution for each phase of the stride.
//!
//! Input `i` and tap `t` meet at position `i * stride + t * dilation`. The positions with one remainder by the stride
//! see only every few taps, in mirrored order, and that is a convolution of stride 1 with no wasted products.

use super::geometry::{Axis, Geometry, Pixels};
use super::{ConvOptions, Filter, Image, PackedConv};
use crate::epilogue::Target;
use crate::gemm::pack::Source;
use crate::gemm::split::part;
use crate::memory::{Scratch, product};
use crate::simd::{Simd, dispatch};
use crate::{Epilogue, Team};

/// A transposed convolution's weights, rearranged once for one [`Level`](crate::Level).
///
/// Along each axis, input `i` times tap `t` is added to output `i * stride + t * dilation - crop`.
#[derive(Debug)]
pub struct PackedConvTranspose {
    phases: Vec<([Phase; 2], PackedConv)>,
    strides: [usize; 2],
}

/// The taps along one axis that reach the same positions.
#[derive(Clone, Copy, Debug)]
struct Phase {
    taps: usize,
    last_tap: usize,
    tap_step: usize,
    /// The position that the last tap gives input 0.
    reach: i128,
    dilation: usize,
}

impl Phase {
    fn all(taps: usize, stride: usize, dilation: usize) -> impl Iterator<Item = Self> + Clone {
        let mut divisor = stride;
        let mut rest = dilation;
        while rest != 0 {
            (divisor, rest) = (rest, divisor % rest);
        }
        let tap_step = stride / divisor;
        (0..taps.min(tap_step)).map(move |first| {
            let taps = (taps - first).div_ceil(tap_step);
            let last_tap = first + (taps - 1) * tap_step;
            Self { taps, last_tap, tap_step, reach: last_tap as i128 * dilation as i128, dilation: dilation / divisor }
        })
    }

    /// The first output of this phase, and the windows of the convolution that gives its outputs.
    fn place(&self, input: usize, output: usize, stride: usize, crop: isize) -> (usize, Axis) {
        let start = self.reach - crop as i128;
        let first = start.rem_euclid(stride as i128) as usize;
        let before = start.div_euclid(stride as i128) as isize;
        let output = output.saturating_sub(first).div_ceil(stride);
        (first, Axis { input, output, taps: self.taps, stride: 1, dilation: self.dilation, before })
    }
}

impl PackedConvTranspose {
    /// Packs a filter of shape `[height, width, inputs, outputs / groups]`.
    pub fn new(team: &Team, filter: Filter<'_>, options: ConvOptions) -> Self {
        let [_, _, inputs, outputs] = filter.shape;
        options.check(inputs);
        let whole = filter.source(inputs / options.groups);
        let [rows, columns] =
            [0, 1].map(|axis| Phase::all(whole.taps[axis], options.strides[axis], options.dilations[axis]));
        let pack = |phase @ [y, x]: [Phase; 2]| {
            let last = y.last_tap as isize * whole.tap_strides[0] + x.last_tap as isize * whole.tap_strides[1];
            let tap_strides = [0, 1].map(|axis| (phase[axis].tap_step as isize).wrapping_mul(-whole.tap_strides[axis]));
            let source =
                Source { start: whole.start.wrapping_offset(last), taps: [y.taps, x.taps], tap_strides, ..whole };
            let options = ConvOptions { strides: [1, 1], dilations: [y.dilation, x.dilation], ..options };
            // SAFETY: these are some of the checked filter's taps, and its groups follow each other along the inputs.
            (phase, unsafe {
                PackedConv::pack(team, source, outputs, whole.run * whole.strides[0], filter.scale, options)
            })
        };
        Self {
            phases: rows.flat_map(|y| columns.clone().map(move |x| [y, x])).map(pack).collect(),
            strides: options.strides,
        }
    }

    /// The most memory that [`Self::new`] takes for this shape.
    pub fn bytes_for(team: &Team, [height, width, inputs, outputs]: [usize; 4], options: ConvOptions) -> usize {
        let ConvOptions { strides, dilations, groups, .. } = options;
        let mut bytes = 0;
        for y in Phase::all(height, strides[0], dilations[0]) {
            for x in Phase::all(width, strides[1], dilations[1]) {
                bytes += size_of::<([Phase; 2], PackedConv)>();
                bytes += PackedConv::bytes_for(team, [y.taps, x.taps, inputs / groups, outputs * groups], groups);
            }
        }
        bytes
    }

    /// Writes a window of the result to `out`, whose pixels start `out_stride` values apart.
    ///
    /// Outputs that no input reaches, which a negative crop or a large size makes, get the epilogue of zero.
    pub fn run(
        &self,
        team: &Team,
        input: Image<'_>,
        OutputWindow { crop, size }: OutputWindow,
        epilogue: Epilogue<'_>,
        out: &mut [f32],
        out_stride: usize,
    ) {
        let [batch, height, width, inputs] = input.shape();
        let first = &self.phases[0].1;
        first.check(team, inputs);
        let pixels = product([batch, size[0], size[1]]);
        let channels = first.outputs;
        let target = Target::new(out, out_stride, [pixels, channels], epilogue);
        if pixels == 0 || channels == 0 {
            return;
        }
        let covered = Some(self.phases.len()) == self.strides[0].checked_mul(self.strides[1]);
        if !covered {
            let tasks = team.tasks_for(pixels * channels * 4);
            team.for_each(tasks, |task| {
                let pixels = part(pixels, tasks, task);
                // SAFETY: the target has been checked, and tasks have disjoint pixels.
                unsafe { dispatch!(team, finish_pixels(None, pixels.len(), channels, target.at(pixels.start, 0))) }
            });
        }
        for ([y, x], conv) in &self.phases {
            let (top, y) = y.place(height, size[0], self.strides[0], crop[0]);
            let (left, x) = x.place(width, size[1], self.strides[1], crop[1]);
            if y.output == 0 || x.output == 0 {
                continue;
            }
            let line_target = |line: usize| {
                let first = target
                    .at((line / y.output * size[0] + top + line % y.output * self.strides[0]) * size[1] + left, 0);
                first.every(self.strides[1].min(size[1]))
            };
            // SAFETY: the image and the target have been checked, and `place` keeps the phase inside the output.
            unsafe { run_phase(team, conv, input.pixels(), &Geometry { batch, y, x }, &line_target) };
        }
    }
}

/// The part of a transposed convolution's full result to compute. Pairs are `[vertical, horizontal]`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct OutputWindow {
    /// Where it starts.
    pub crop: [isize; 2],
    /// How large it is.
    pub size: [usize; 2],
}

/// Runs a convolution whose output lines lie wherever `line_target` says.
unsafe fn run_phase(
    team: &Team,
    conv: &PackedConv,
    input: Pixels,
    geometry: &Geometry,
    line_target: &(dyn Fn(usize) -> Target + Sync),
) {
    let lines = geometry.batch * geometry.y.output;
    let width = geometry.x.output;
    let channels = conv.outputs;
    if lines == 1 {
        // SAFETY: the caller's promise.
        return unsafe { conv.convolve(team, input, geometry, line_target(0)) };
    }
    let sums = Scratch::new(lines * width * channels);
    // SAFETY: the caller's promise; the scratch space holds the phase.
    unsafe { conv.convolve(team, input, geometry, Target::plain(sums.at(0), channels)) };
    let tasks = team.tasks_for(lines * width * channels * 8).min(lines);
    team.for_each(tasks, |task| {
        for line in part(lines, tasks, task) {
            let sums = Some(sums.at(line * width * channels).cast_const());
            // SAFETY: the caller's promise; tasks have disjoint lines.
            unsafe { dispatch!(team, finish_pixels(sums, width, channels, line_target(line))) }
        }
    });
}

/// Writes pixels from their dense sums, or from zeros.
#[inline(always)]
unsafe fn finish_pixels<V: Simd>(sums: Option<*const f32>, pixels: usize, channels: usize, target: Target) {
    for pixel in 0..pixels {
        let sums = sums.map_or(std::ptr::null(), |sums| sums.wrapping_add(pixel * channels));
        // SAFETY: the caller vouches for that many pixels.
        unsafe { target.at(pixel, 0).finish_row::<V>(sums, channels) };
    }
}
