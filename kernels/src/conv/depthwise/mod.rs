//! Convolution of each channel with a filter of its own. Vectors run across the channels.

mod line;

use std::ops::Range;

use super::Groups;
use super::geometry::{Geometry, Pixels};
use crate::Team;
use crate::epilogue::Target;
use crate::gemm::split::part;
use crate::memory::{Buffer, Scratch, product};
use crate::simd::dispatch;
use line::{Line, SPAN, convolve_line, vector_start};

pub(super) struct Depthwise {
    /// `[vectors, taps, lanes]`, and then a pixel of zeros. The last vector overlaps the one before if need be, so that
    /// only a filter with fewer channels than lanes has a partial one.
    weights: Buffer,
    taps: usize,
    lanes: usize,
    /// The output channels.
    pub channels: usize,
    /// The output channels for each input channel.
    pub multiplier: usize,
}

/// The lines of one image. Line `y` is stored at `y % period`, so that a fused block can keep just a few.
#[derive(Clone, Copy)]
pub(super) struct Lines {
    pub pixels: Pixels,
    pub period: usize,
}

impl Depthwise {
    /// # Safety
    /// The groups must be readable, and have one input each.
    pub unsafe fn new(team: &Team, groups: &Groups<'_>) -> Self {
        let taps = product(groups.first.taps);
        let channels = groups.count * groups.outputs;
        let lanes = team.level().lanes();
        let weights = Buffer::new(product([channels.div_ceil(lanes), lanes, taps.saturating_add(1)]));
        let offset =
            |channel| channel / groups.outputs * groups.stride + channel % groups.outputs * groups.first.strides[1];
        let slots = (0..channels)
            .step_by(lanes)
            .flat_map(|first| (0..lanes).map(move |lane| vector_start(first, channels, lanes) + lane));
        // A lane past the last channel repeats it, and is never stored.
        let slots = slots.map(|channel| channel.min(channels - 1));
        let slots: Vec<_> =
            slots.map(|channel| (offset(channel), groups.scale.map_or(1.0, |scale| scale[channel]))).collect();
        // SAFETY: the caller's promise; the buffer has a value for each slot at each tap, and one more.
        unsafe {
            for tap in 0..if channels == 0 { 0 } else { taps } {
                let from = groups.first.at(tap, 0);
                for (vector, slots) in slots.chunks(lanes).enumerate() {
                    for (lane, &(offset, scale)) in slots.iter().enumerate() {
                        *weights.at((vector * taps + tap) * lanes + lane) = from.add(offset).read_unaligned() * scale;
                    }
                }
            }
            weights.at(slots.len() * taps).write_bytes(0, slots.len());
        }
        Self { weights, taps, lanes, channels, multiplier: groups.outputs }
    }

    pub fn is_finite(&self) -> bool {
        let len = self.channels.next_multiple_of(self.lanes) * self.taps;
        // SAFETY: `new` has written this many values.
        let weights = unsafe { std::slice::from_raw_parts(self.weights.at(0), len) };
        weights.iter().fold(true, |all, weight| all & weight.is_finite())
    }

    /// # Safety
    /// As for [`PackedConv::convolve`](super::PackedConv::convolve).
    pub unsafe fn run(&self, team: &Team, mut input: Pixels, geometry: &Geometry, target: Target) {
        let Geometry { batch, y, x } = *geometry;
        // SAFETY: the caller's promise.
        let repeated = (self.multiplier > 1).then(|| unsafe { self.repeat_channels(input, batch * y.input * x.input) });
        if let Some(repeated) = &repeated {
            input = Pixels { start: repeated.at(0), stride: self.channels };
        }
        let work = geometry.output_pixels().saturating_mul(self.channels * (2 * self.taps + target.activation.cost()));
        // Too few lines, as in one dimension, are cut across.
        let tasks = team.tasks_for(work);
        let lines = batch * y.output;
        let (line_parts, column_parts) = if lines >= team.threads() { (tasks.min(lines), 1) } else { (1, tasks) };
        let stretch = SPAN * x.dilation.min(x.output);
        team.for_each(line_parts * column_parts, |task| {
            // Only between spans, since an output's place in its span decides the order of its sum.
            let spans = part(x.output.div_ceil(stretch), column_parts, task % column_parts);
            let columns = spans.start * stretch..x.output.min(spans.end * stretch);
            for line in part(lines, line_parts, task / column_parts) {
                let pixels = Pixels { start: input.at(line / y.output * y.input * x.input), ..input };
                let input = Lines { pixels, period: y.input };
                let target = target.at(line * x.output, 0);
                // SAFETY: the caller's promise; tasks have disjoint pixels.
                unsafe {
                    self.run_line(team, input, geometry, line % y.output, [columns.clone(), 0..self.channels], target)
                };
            }
        });
    }

    /// A copy of the input with each channel once for each of its outputs.
    unsafe fn repeat_channels(&self, input: Pixels, pixels: usize) -> Scratch {
        let repeated = Scratch::new(product([pixels, self.channels]));
        let inputs = self.channels / self.multiplier;
        for pixel in 0..pixels {
            for channel in 0..inputs {
                let to = repeated.at((pixel * inputs + channel) * self.multiplier);
                for copy in 0..self.multiplier {
                    // SAFETY: the caller vouches for the input, and the scratch space has every output channel.
                    unsafe { *to.add(copy) = *input.at(pixel).add(channel) };
                }
            }
        }
        repeated
    }

    /// Computes some columns and channels of one output line, into a target that starts at the line's first pixel.
    ///
    /// # Safety
    /// The lines that this one needs must be readable, with a channel for each output, and the target must hold it.
    /// The channels must start a vector, and be all of them or at least one vector's worth.
    pub unsafe fn run_line(
        &self,
        team: &Team,
        input: Lines,
        geometry: &Geometry,
        row: usize,
        [columns, channels]: [Range<usize>; 2],
        target: Target,
    ) {
        let line = Line {
            weights: self.weights.at(channels.start * self.taps),
            zeros: self.weights.at(self.channels.next_multiple_of(self.lanes) * self.taps),
            channels: channels.len(),
            input: Lines {
                pixels: Pixels { start: input.pixels.start.wrapping_add(channels.start), ..input.pixels },
                ..input
            },
            y: geometry.y,
            x: geometry.x,
            row,
            target: target.at(0, channels.start),
        };
        // SAFETY: the caller's promise.
        unsafe { dispatch!(team, convolve_line(&line, columns)) }
    }
}
