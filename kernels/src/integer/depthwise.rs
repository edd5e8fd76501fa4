//! Depthwise convolutions of bytes, in floats: the sums are small enough to be exact, and any weights are as fast.
//!
//! Two vectors of channels are done at a time. Each line of the input is converted once, into a ring of lines that
//! stays in the nearest cache. There its pixels are sorted by their phase in the stride, so that one tap of neighbouring
//! outputs reads neighbouring pixels whatever the stride, and the padding is zeros.

use std::ops::Range;

use super::conv::IntegerImage;
use super::convert::Convert;
use super::output::{Sink, Strip, Sums};
use super::pack::MAX_WIDTH;
use super::{IntegerMatrix, number};
use crate::conv::geometry::Geometry;
use crate::gemm::split::{blocks, part, whole_rounds};
use crate::memory::Scratch;
use crate::simd::{dispatch, unrolled};
use crate::{ConvOptions, Team, tuning};

/// The neighbouring outputs whose sums are in registers together.
const SPAN: usize = 7;
/// A sum of this many products of 9-bit integers is exact in `f32`, and leaves as much room for an offset.
const MAX_TAPS: usize = 128;
/// These bound the ring.
const MAX_EXTENT: usize = 128;
const MAX_STRIDE: usize = 8;

pub(super) struct Depthwise {
    /// For each [`MAX_WIDTH`] channels, each tap's weights less their zero points.
    weights: Vec<Weights>,
}

#[derive(Clone, Copy)]
#[repr(align(64))]
struct Weights([f32; MAX_WIDTH]);

impl Depthwise {
    pub fn takes([depth, outputs]: [usize; 2], taps: [usize; 2], options: ConvOptions) -> bool {
        let is_depthwise = depth == taps[0] * taps[1] && outputs == options.groups && outputs > 1;
        let fits = |axis: usize| {
            options.strides[axis] <= MAX_STRIDE && (taps[axis] - 1).saturating_mul(options.dilations[axis]) < MAX_EXTENT
        };
        is_depthwise && fits(0) && fits(1) && depth <= MAX_TAPS
    }

    pub fn bytes_for([taps, channels]: [usize; 2]) -> usize {
        channels.div_ceil(MAX_WIDTH) * taps * size_of::<Weights>()
    }

    pub fn new(filter: IntegerMatrix<'_>) -> Self {
        let [taps, channels] = filter.shape;
        let mut weights = vec![Weights([0.0; MAX_WIDTH]); channels.div_ceil(MAX_WIDTH) * taps];
        for (tap, row) in filter.bytes.chunks_exact(channels).enumerate() {
            for (channel, &byte) in row.iter().enumerate() {
                let weight = number(byte, filter.signed) - number(filter.zero_point(channel), filter.signed);
                weights[channel / MAX_WIDTH * taps + tap].0[channel % MAX_WIDTH] = weight;
            }
        }
        Self { weights }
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
            let job = Job { weights: &self.weights, image, geometry, sink };
            // SAFETY: `PackedIntegerConv::run` has checked the shapes, and no other task has these lines' channels.
            unsafe { dispatch!(team, convolve(&job, lines, channels)) }
        });
    }
}

struct Job<'a> {
    weights: &'a [Weights],
    image: IntegerImage<'a>,
    geometry: Geometry,
    sink: Sink<'a>,
}

/// The converted lines of some columns and channels.
struct Ring<V> {
    pixels: *mut [V; 2],
    /// A power of two, and no fewer than a window covers.
    lines: usize,
    /// The pixels of a line in each phase of the stride.
    phase_len: usize,
    /// Which line of the batch each place holds.
    held: [usize; MAX_EXTENT],
    /// Where in a line the first output finds each tap.
    tap_places: [usize; MAX_TAPS],
}

/// # Safety
/// The lines, numbered across the batch, and the channels must exist, and no other thread may write their outputs.
#[inline(always)]
unsafe fn convolve<V: Convert>(job: &Job<'_>, lines: Range<usize>, channels: Range<usize>) {
    let Geometry { y, x, .. } = job.geometry;
    let width = 2 * V::LANES;
    let most_columns = x.output.min(tuning::DEPTHWISE_COLUMNS).next_multiple_of(SPAN);
    let ring_lines = ((y.taps - 1) * y.dilation + 1).next_power_of_two();
    let phase_len = most_columns + (x.taps - 1) * x.dilation / x.stride;
    let scratch = Scratch::new(ring_lines * x.stride * phase_len * width);
    let mut ring = Ring::<V> {
        pixels: scratch.at(0).cast(),
        lines: ring_lines,
        phase_len,
        held: [0; MAX_EXTENT],
        tap_places: [0; MAX_TAPS],
    };
    for (tap, place) in ring.tap_places[..x.taps].iter_mut().enumerate() {
        *place = tap * x.dilation % x.stride * phase_len + tap * x.dilation / x.stride;
    }
    // The input of a band of lines is read once for each few channels, so it should stay in the second cache.
    let line_bytes = most_columns * x.stride * y.stride * job.image.shape[3];
    let band_lines = (tuning::INTEGER_BLOCK_BYTES / line_bytes).max(tuning::DEPTHWISE_TASK_LINES);
    for band in blocks(lines, band_lines) {
        for first in (0..x.output).step_by(most_columns) {
            let columns = first..x.output.min(first + most_columns);
            for channel in channels.clone().step_by(width) {
                let strip = job.sink.strip::<V>(channel, width.min(channels.end - channel));
                ring.held[..ring_lines].fill(usize::MAX);
                // SAFETY: the caller's promise, and the scratch space has room for the ring.
                unsafe { convolve_band(job, &mut ring, band.clone(), columns.clone(), channel, &strip) };
            }
        }
    }
}

#[inline(always)]
unsafe fn convolve_band<V: Convert>(
    job: &Job<'_>,
    ring: &mut Ring<V>,
    band: Range<usize>,
    columns: Range<usize>,
    channel: usize,
    strip: &Strip,
) {
    let Geometry { y, x, .. } = job.geometry;
    let weights = &job.weights[channel / MAX_WIDTH * y.taps * x.taps..][..y.taps * x.taps];
    let offsets = strip.offsets.as_ptr().cast::<f32>();
    // SAFETY: the offsets are padded to the widest pair of vectors.
    let start = unsafe { [V::read(offsets).integers_to_floats(), V::read(offsets.add(V::LANES)).integers_to_floats()] };
    let mut item = band.start / y.output;
    let mut line = band.start % y.output;
    let mut taps = [std::mem::MaybeUninit::<Tap<V>>::uninit(); MAX_TAPS];
    for number in band {
        let mut count = 0;
        for (tap, weights) in weights.chunks_exact(x.taps).enumerate() {
            let down = y.position(line, tap);
            if down >= y.input {
                continue;
            }
            let source = item * y.input + down;
            let place = source & (ring.lines - 1);
            let pixels = ring.pixels.wrapping_add(place * x.stride * ring.phase_len);
            if ring.held[place] != source {
                ring.held[place] = source;
                // SAFETY: the line exists, and the place is one of the ring's.
                unsafe { convert_line(job, source, columns.start, channel, pixels, ring.phase_len) };
            }
            for (weights, &place) in weights.iter().zip(&ring.tap_places) {
                let weights = weights.0[channel % MAX_WIDTH..].as_ptr().cast();
                taps[count].write(Tap { pixels: pixels.wrapping_add(place), weights });
                count += 1;
            }
        }
        for done in (0..columns.len()).step_by(SPAN) {
            // SAFETY: `count` taps have been written. A line has pixels for whole spans, the weights and the ring are
            // aligned for vectors, and the outputs are the caller's.
            unsafe {
                let mut sums = [start; SPAN];
                for tap in &taps[..count] {
                    let tap = tap.assume_init();
                    let [left, right] = *tap.weights;
                    let pixels = tap.pixels.add(done);
                    unrolled(
                        SPAN,
                        #[inline(always)]
                        |index| {
                            let values = *pixels.add(index);
                            sums[index] =
                                [values[0].mul_add(left, sums[index][0]), values[1].mul_add(right, sums[index][1])];
                        },
                    );
                }
                let first_row = number * x.output + columns.start + done;
                let rows = SPAN.min(columns.len() - done);
                if rows == SPAN && strip.takes_registers(2 * V::LANES) {
                    strip.write_registers::<V, _, SPAN>(sums, false, first_row);
                    continue;
                }
                let mut tile = sums;
                let sums = Sums { start: tile.as_mut_ptr().cast(), rows, width: 2 * V::LANES, are_integers: false };
                strip.write::<V>(sums, first_row);
            }
        }
        line += 1;
        if line == y.output {
            line = 0;
            item += 1;
        }
    }
}

/// One tap of a line of outputs.
#[derive(Clone, Copy)]
struct Tap<V> {
    pixels: *const [V; 2],
    weights: *const [V; 2],
}

/// Fills a place of the ring from a line of the batch, for the outputs from `first_column` on.
///
/// # Safety
/// There must be room for `phase_len` pixels in each phase.
#[inline(always)]
unsafe fn convert_line<V: Convert>(
    job: &Job<'_>,
    line: usize,
    first_column: usize,
    channel: usize,
    to: *mut [V; 2],
    phase_len: usize,
) {
    let x = job.geometry.x;
    let IntegerImage { bytes, shape: [.., channels], signed, zero_point } = job.image;
    let bytes = &bytes[line * x.input * channels..];
    // Reading the next pixel's channels is harmless, since their sums are not written.
    let is_roomy = bytes.len() >= x.input * channels + 2 * V::LANES;
    let count = if is_roomy { 2 * V::LANES } else { channels - channel };
    let zero = V::splat(number(zero_point, signed));
    for phase in 0..x.stride {
        let mut across = x.position(first_column, 0).wrapping_add(phase);
        for index in 0..phase_len {
            let mut pixel = [V::zero(); 2];
            // SAFETY: the caller's promise, and `count` bytes of a pixel of the line lie in the slice.
            unsafe {
                if across < x.input {
                    let [low, high] =
                        V::read_bytes_up_to(bytes.as_ptr().add(across * channels + channel), signed, count);
                    pixel = [low - zero, high - zero];
                }
                to.add(phase * phase_len + index).write(pixel);
            }
            across = across.wrapping_add(x.stride);
        }
    }
}
