//! Depthwise convolutions of bytes.
//!
//! Two vectors of channels are done at a time. Each line of the input is converted once, into a ring of lines that
//! stays in the nearest cache. There one tap of neighbouring outputs reads neighbouring vectors, whatever the stride.

mod bytes;
mod floats;
mod ring;

use std::ops::Range;

use super::conv::IntegerImage;
use super::dot::Instructions;
use super::output::Sink;
use super::pack::MAX_WIDTH;
use super::{IntegerMatrix, number};
use crate::conv::geometry::Geometry;
use crate::gemm::split::{part, whole_rounds};
use crate::simd::dispatch;
use crate::{ConvOptions, Team, tuning};
use floats::convolve_floats;

/// A sum of this many products of 9-bit integers is exact in `f32`, and leaves as much room for an offset.
const MAX_TAPS: usize = 128;
/// These bound the ring.
const MAX_EXTENT: usize = 128;
const MAX_STRIDE: usize = 8;

pub(super) struct Depthwise {
    /// For each [`MAX_WIDTH`] channels, the weights of each step, less their zero points.
    weights: Vec<Weights>,
    /// The instructions for products of bytes, or none if the weights are floats.
    dot: Option<Instructions>,
}

/// A lane for each channel, which holds a float or four bytes.
#[derive(Clone, Copy)]
#[repr(align(64))]
struct Weights([u32; MAX_WIDTH]);

impl Depthwise {
    pub fn takes([depth, outputs]: [usize; 2], taps: [usize; 2], options: ConvOptions) -> bool {
        let is_depthwise = depth == taps[0] * taps[1] && outputs == options.groups && outputs > 1;
        let fits = |axis: usize| {
            options.strides[axis] <= MAX_STRIDE && (taps[axis] - 1).saturating_mul(options.dilations[axis]) < MAX_EXTENT
        };
        is_depthwise && fits(0) && fits(1) && depth <= MAX_TAPS
    }

    /// The most memory that the weights take.
    pub fn bytes_for([taps, channels]: [usize; 2]) -> usize {
        channels.div_ceil(MAX_WIDTH) * taps * size_of::<Weights>()
    }

    pub fn new(instructions: Instructions, filter: IntegerMatrix<'_>, taps: [usize; 2], options: ConvOptions) -> Self {
        let channels = filter.shape[1];
        let weight = |tap: usize, channel: usize| {
            let byte = filter.bytes[tap * channels + channel];
            number(byte, filter.signed) - number(filter.zero_point(channel), filter.signed)
        };
        let are_bytes =
            || (0..filter.bytes.len()).all(|at| (-128.0..128.0).contains(&weight(at / channels, at % channels)));
        if bytes::takes(instructions, options) && are_bytes() {
            let lane = |step, channel| bytes::lane(taps[1], step, |tap| weight(tap, channel) as i8);
            Self { weights: pack(taps[0] * bytes::steps(taps[1]), channels, lane), dot: Some(instructions) }
        } else {
            Self { weights: pack(filter.shape[0], channels, |tap, channel| weight(tap, channel).to_bits()), dot: None }
        }
    }

    pub fn run(&self, team: &Team, image: IntegerImage<'_>, geometry: Geometry, sink: Sink<'_>) {
        let Geometry { batch, y, x } = geometry;
        let channels = image.shape[3];
        if geometry.output_pixels() == 0 {
            return;
        }
        let lines = batch * y.output;
        let parts = channels.div_ceil(MAX_WIDTH);
        let tasks = team.tasks_for((geometry.output_pixels() * channels).saturating_mul(y.taps * x.taps + 8));
        // Each task converts the lines at its edges again, so short images are cut by channels.
        let cuts_lines = lines >= tuning::DEPTHWISE_TASK_LINES * team.threads() || parts < team.threads();
        let most_tasks =
            if cuts_lines { (lines / tuning::DEPTHWISE_TASK_LINES).max(team.threads()).min(lines) } else { parts };
        let tasks = whole_rounds(team, tasks.min(most_tasks));
        team.for_each(tasks, |task| {
            let lines = if cuts_lines { part(lines, tasks, task) } else { 0..lines };
            let parts = if cuts_lines { 0..parts } else { part(parts, tasks, task) };
            let channels = parts.start * MAX_WIDTH..channels.min(parts.end * MAX_WIDTH);
            let job = Job { weights: &self.weights, image, geometry, sink, lines, channels };
            match self.dot {
                Some(instructions) => instructions.select(&job),
                None => dispatch!(team, convolve_floats(&job)),
            }
        });
    }
}

/// Lays out what `lane` gives for each step and channel.
fn pack(steps: usize, channels: usize, lane: impl Fn(usize, usize) -> u32) -> Vec<Weights> {
    let mut weights = vec![Weights([0; MAX_WIDTH]); channels.div_ceil(MAX_WIDTH) * steps];
    for step in 0..steps {
        for channel in 0..channels {
            weights[channel / MAX_WIDTH * steps + step].0[channel % MAX_WIDTH] = lane(step, channel);
        }
    }
    weights
}

/// One task's share. `PackedIntegerConv::run` has checked the shapes, and no other task has these lines' channels.
struct Job<'a> {
    weights: &'a [Weights],
    image: IntegerImage<'a>,
    geometry: Geometry,
    sink: Sink<'a>,
    /// Those of the output, numbered across the batch.
    lines: Range<usize>,
    channels: Range<usize>,
}
