//! The walk over a task's outputs, which both methods share.

use std::mem::MaybeUninit;
use std::ops::Range;

use super::{Job, MAX_EXTENT, MAX_TAPS, Weights};
use crate::conv::geometry::{Axis, Geometry};
use crate::gemm::split::blocks;
use crate::integer::convert::Convert;
use crate::integer::output::{Strip, Sums};
use crate::integer::pack::MAX_WIDTH;
use crate::memory::Scratch;
use crate::simd::unrolled;
use crate::tuning;

/// The neighbouring outputs whose sums are in registers together.
const SPAN: usize = 7;

/// A vector with a four-byte lane for each channel: of inputs, weights or sums.
pub(super) trait Method: Copy {
    type Floats: Convert;
    const LANES: usize;
    /// Whether sums are `i32`, and not floats that hold whole numbers.
    const HAS_INTEGER_SUMS: bool;

    /// The multiplications for a line of the filter.
    fn steps(x: Axis) -> usize;
    /// The phases of the stride that a converted line holds, and the length of each for this many outputs.
    fn line_shape(x: Axis, outputs: usize) -> [usize; 2];
    /// Where in such a line the first output finds a step's inputs.
    fn place(x: Axis, phase_len: usize, step: usize) -> usize;

    /// Converts a line of the batch, for the outputs from `first_column` on.
    ///
    /// # Safety
    /// The line and the channel must exist, and there must be room for the converted line.
    unsafe fn convert_line(job: &Job<'_>, line: usize, first_column: usize, channel: usize, to: Line<Self>);

    /// The converted zero point, if its products are not zero.
    fn padding(job: &Job<'_>) -> Option<Self>;
    /// The sums that an `i32` offset for each lane, less `excess`, stands for.
    fn start(offsets: Self, excess: Self) -> Self;
    fn multiply_add(self, inputs: Self, weights: Self) -> Self;
}

/// A place in the ring.
#[derive(Clone, Copy)]
pub(super) struct Line<M> {
    pub start: *mut [M; 2],
    pub phase_len: usize,
}

/// The converted lines of some columns and channels.
struct Ring<M> {
    first: Line<M>,
    line_len: usize,
    /// A power of two, and no fewer than a window covers.
    lines: usize,
    /// Which line of the batch each place holds.
    held: [usize; MAX_EXTENT],
    /// See [`Method::place`].
    places: [usize; MAX_TAPS],
}

/// One multiplication of a line of outputs.
#[derive(Clone, Copy)]
struct Step<M> {
    inputs: *const [M; 2],
    weights: *const [M; 2],
}

/// # Safety
/// The job's weights must be packed for the method.
#[inline(always)]
pub(super) unsafe fn convolve<M: Method>(job: &Job<'_>) {
    let Geometry { y, x, .. } = job.geometry;
    let width = 2 * M::LANES;
    let most_columns = x.output.min(tuning::DEPTHWISE_COLUMNS).next_multiple_of(SPAN);
    let lines = ((y.taps - 1) * y.dilation + 1).next_power_of_two();
    let [phases, phase_len] = M::line_shape(x, most_columns);
    let line_len = phases * phase_len;
    let scratch = Scratch::new(lines * line_len * width);
    let first = Line { start: scratch.at(0).cast(), phase_len };
    let mut ring = Ring::<M> { first, line_len, lines, held: [0; MAX_EXTENT], places: [0; MAX_TAPS] };
    for (step, place) in ring.places[..M::steps(x)].iter_mut().enumerate() {
        *place = M::place(x, phase_len, step);
    }
    // The input of a band of lines is read once for each few channels, so it should stay in the second cache.
    let line_bytes = most_columns * x.stride * y.stride * job.image.shape[3];
    let band_lines = (tuning::INTEGER_BLOCK_BYTES / line_bytes).max(tuning::DEPTHWISE_TASK_LINES);
    for band in blocks(job.lines.clone(), band_lines) {
        for first in (0..x.output).step_by(most_columns) {
            let columns = first..x.output.min(first + most_columns);
            for channel in job.channels.clone().step_by(width) {
                let strip = job.sink.strip::<M::Floats>(channel, width.min(job.channels.end - channel));
                ring.held[..lines].fill(usize::MAX);
                // SAFETY: the caller's promise, the outputs are the job's, and the scratch space has room for the ring.
                unsafe { convolve_band(job, &mut ring, band.clone(), columns.clone(), channel, &strip) };
            }
        }
    }
}

#[inline(always)]
unsafe fn convolve_band<M: Method>(
    job: &Job<'_>,
    ring: &mut Ring<M>,
    band: Range<usize>,
    columns: Range<usize>,
    channel: usize,
    strip: &Strip,
) {
    let Geometry { y, x, .. } = job.geometry;
    let line_steps = M::steps(x);
    let weights = &job.weights[channel / MAX_WIDTH * y.taps * line_steps..][..y.taps * line_steps];
    let own_weights = |step: &Weights| step.0[channel % MAX_WIDTH..].as_ptr().cast::<[M; 2]>();
    let padding = M::padding(job);
    // SAFETY: the weights and the offsets are aligned, and padded to the widest pair of vectors. Any bits are a vector.
    let start = unsafe {
        let mut excess = std::mem::zeroed::<[M; 2]>();
        if let Some(padding) = padding {
            for step in weights {
                excess = multiply_add(excess, [padding; 2], *own_weights(step));
            }
        }
        let offsets = *strip.offsets.as_ptr().cast::<[M; 2]>();
        [M::start(offsets[0], excess[0]), M::start(offsets[1], excess[1])]
    };
    let mut item = band.start / y.output;
    let mut line = band.start % y.output;
    let mut steps = [MaybeUninit::<Step<M>>::uninit(); MAX_TAPS];
    for number in band {
        let mut start = start;
        let mut count = 0;
        for (tap, weights) in weights.chunks_exact(line_steps).enumerate() {
            let down = y.position(line, tap);
            if down >= y.input {
                if let Some(padding) = padding {
                    for step in weights {
                        // SAFETY: as above.
                        start = multiply_add(start, [padding; 2], unsafe { *own_weights(step) });
                    }
                }
                continue;
            }
            let source = item * y.input + down;
            let place = source & (ring.lines - 1);
            let inputs = ring.first.start.wrapping_add(place * ring.line_len);
            if ring.held[place] != source {
                ring.held[place] = source;
                // SAFETY: the line exists, and the place is one of the ring's.
                unsafe { M::convert_line(job, source, columns.start, channel, Line { start: inputs, ..ring.first }) };
            }
            for (step, &place) in weights.iter().zip(&ring.places) {
                steps[count].write(Step { inputs: inputs.wrapping_add(place), weights: own_weights(step) });
                count += 1;
            }
        }
        for done in (0..columns.len()).step_by(SPAN) {
            // SAFETY: `count` steps have been written. A line has inputs for whole spans, the weights and the ring are
            // aligned for vectors, and the outputs are the caller's.
            unsafe {
                let mut sums = [start; SPAN];
                for step in &steps[..count] {
                    let step = step.assume_init();
                    let weights = *step.weights;
                    let inputs = step.inputs.add(done);
                    unrolled(
                        SPAN,
                        #[inline(always)]
                        |index| sums[index] = multiply_add(sums[index], *inputs.add(index), weights),
                    );
                }
                let first_row = number * x.output + columns.start + done;
                let rows = SPAN.min(columns.len() - done);
                let width = 2 * M::LANES;
                if rows == SPAN && strip.takes_registers(width) {
                    strip.write_registers::<M::Floats, _, SPAN>(sums, M::HAS_INTEGER_SUMS, first_row);
                    continue;
                }
                let mut tile = sums;
                let sums = Sums { start: tile.as_mut_ptr().cast(), rows, width, are_integers: M::HAS_INTEGER_SUMS };
                strip.write::<M::Floats>(sums, first_row);
            }
        }
        line += 1;
        if line == y.output {
            line = 0;
            item += 1;
        }
    }
}

#[inline(always)]
fn multiply_add<M: Method>(sums: [M; 2], inputs: [M; 2], weights: [M; 2]) -> [M; 2] {
    [sums[0].multiply_add(inputs[0], weights[0]), sums[1].multiply_add(inputs[1], weights[1])]
}
