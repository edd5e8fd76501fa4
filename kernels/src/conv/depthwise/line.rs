//! The kernels for one line of a depthwise convolution.

use std::mem::MaybeUninit;
use std::ops::Range;

use super::Lines;
use crate::conv::geometry::Axis;
use crate::epilogue::{Target, limit};
use crate::simd::{Simd, opaque, unrolled};
use crate::tuning::GROUP_VALUES;

/// The neighbouring outputs that share their loads.
pub(super) const SPAN: usize = 7;
/// The tallest filter that the sliding kernel takes.
const MAX_HEIGHT: usize = 16;

/// Where a vector of channels really starts: the last one ends with the channels.
#[inline(always)]
pub(super) fn vector_start(first: usize, channels: usize, lanes: usize) -> usize {
    first.min(channels.saturating_sub(lanes))
}

/// Whether a partial vector is read and written nearly as fast as a whole one.
const fn has_masks<V: Simd>() -> bool {
    V::LANES == 16
}

/// One output line, for some channels. The pointers are to the first of those.
pub(super) struct Line {
    pub weights: *const f32,
    pub zeros: *const f32,
    pub channels: usize,
    pub input: Lines,
    pub y: Axis,
    pub x: Axis,
    pub row: usize,
    pub target: Target,
}

/// # Safety
/// As for [`Depthwise::run_line`](super::Depthwise::run_line).
#[inline(always)]
pub(super) unsafe fn convolve_line<V: Simd>(line: &Line, columns: Range<usize>) {
    let spans_fill = line.x.dilation == 1 || (line.x.stride == 1 && line.x.dilation <= line.x.output / 3);
    let slides = spans_fill && line.y.taps <= MAX_HEIGHT && (line.channels >= V::LANES || has_masks::<V>());
    // SAFETY: the caller's promise.
    unsafe {
        match (slides, line.x.taps, line.x.stride) {
            (true, 3, 1) => line.slide::<V, 3, 1, 9>(columns),
            (true, 3, 2) => line.slide::<V, 3, 2, 15>(columns),
            (true, 5, 1) => line.slide::<V, 5, 1, 11>(columns),
            (true, 5, 2) => line.slide::<V, 5, 2, 17>(columns),
            (true, 7, 1) => line.slide::<V, 7, 1, 13>(columns),
            _ => line.gather::<V>(columns),
        }
    }
}

impl Line {
    /// The line of the input under a row of the filter, unless that is padding.
    #[inline(always)]
    fn input_line(&self, tap: usize) -> Option<*const f32> {
        let y = self.y.position(self.row, tap);
        let period = self.input.period;
        (y < self.y.input).then(|| self.input.pixels.at(if y < period { y } else { y % period } * self.x.input))
    }

    /// Any filter, one pixel at a time.
    #[inline(always)]
    unsafe fn gather<V: Simd>(&self, columns: Range<usize>) {
        let channels = self.channels;
        for column in columns {
            let target = self.target.at(column, 0);
            let mut channel = 0;
            // SAFETY: the caller's promise; each call stays inside the channels.
            unsafe {
                while channel + 4 * V::LANES <= channels {
                    self.gather_vectors::<V, 4>(column, channel, V::LANES, target.out);
                    channel += 4 * V::LANES;
                }
                while channel < channels {
                    self.gather_vectors::<V, 1>(column, channel, channels, target.out);
                    channel += V::LANES;
                }
                target.finish_row::<V>(target.out, channels);
            }
        }
    }

    #[inline(always)]
    unsafe fn gather_vectors<V: Simd, const VECTORS: usize>(
        &self,
        column: usize,
        first: usize,
        lanes: usize,
        out: *mut f32,
    ) {
        let taps = self.y.taps * self.x.taps;
        let channel = vector_start(first, self.channels, V::LANES);
        let mut sums = [V::zero(); VECTORS];
        // SAFETY: the caller vouches for the channels, and only pixels inside the input are read.
        unsafe {
            for tap_y in 0..self.y.taps {
                let Some(line) = self.input_line(tap_y) else { continue };
                for tap_x in 0..self.x.taps {
                    let x = self.x.position(column, tap_x);
                    if x < self.x.input {
                        let input = line.add(x * self.input.pixels.stride + channel);
                        let weights = self.weights.add(first * taps + (tap_y * self.x.taps + tap_x) * V::LANES);
                        for (vector, sum) in sums.iter_mut().enumerate() {
                            let weight = V::read(weights.add(vector * taps * V::LANES));
                            *sum = V::read_up_to(input.add(vector * V::LANES), lanes).mul_add(weight, *sum);
                        }
                    }
                }
            }
            for (vector, sum) in sums.iter().enumerate() {
                sum.write_up_to(out.add(channel + vector * V::LANES), lanes);
            }
        }
    }

    /// A filter of known width and stride, [`SPAN`] outputs at a time, which lie as far apart as its taps and reach
    /// over `REACH` pixels.
    #[inline(always)]
    unsafe fn slide<V: Simd, const TAPS: usize, const STRIDE: usize, const REACH: usize>(&self, columns: Range<usize>) {
        const { assert!(REACH == (SPAN - 1) * STRIDE + TAPS) };
        // The rows that lie on the input are neighbours.
        let mut lines = [self.zeros; MAX_HEIGHT];
        let mut count = 0;
        let mut first_tap = 0;
        for tap in 0..self.y.taps {
            if let Some(line) = self.input_line(tap) {
                lines[count] = line;
                first_tap = tap - count;
                count += 1;
            }
        }
        let step = self.x.dilation;
        let mut table = [MaybeUninit::<[*const f32; REACH]>::uninit(); MAX_HEIGHT];
        // Away from the edges, one table serves every span, shifted.
        let mut shiftable_from = None;
        let most_spans = if step == 1 { (GROUP_VALUES / (SPAN * self.channels)).max(1) } else { 1 };
        let mut stretch = columns.start;
        while stretch < columns.end {
            let mut spans = 1;
            for column in stretch..columns.end.min(stretch + step) {
                let first = self.x.position(column, 0);
                let inside = first < self.x.input && (REACH - 1) * step < self.x.input - first;
                if !inside || shiftable_from.is_none() {
                    for (row, &line) in table.iter_mut().zip(&lines[..count]) {
                        row.write(self.pixels_from(line, first));
                    }
                    shiftable_from = inside.then_some(first);
                }
                let shift = shiftable_from.map_or(0, |from| (first - from) * self.input.pixels.stride);
                let outputs =
                    if column + SPAN * step <= columns.end { SPAN } else { (columns.end - column).div_ceil(step) };
                if inside && most_spans > 1 {
                    let later_inside = (self.x.input - first - REACH) / (SPAN * STRIDE);
                    spans = ((columns.end - column) / SPAN).clamp(1, most_spans.min(1 + later_inside));
                }
                let target = self.target.at(column, 0).every(step);
                // SAFETY: the caller's promise; that many rows have been written, with pixels of the input or zeros.
                unsafe {
                    let rows = std::slice::from_raw_parts(table.as_ptr().cast(), count);
                    let work = Spans { rows, shift, first_tap, outputs, count: spans };
                    if const { has_masks::<V>() } && self.channels < V::LANES {
                        self.spans::<V, TAPS, STRIDE, REACH, true>(work, &target);
                    } else {
                        self.spans::<V, TAPS, STRIDE, REACH, false>(work, &target);
                    }
                    target.activate_rest::<V>(spans * outputs, self.channels);
                }
            }
            stretch += spans * SPAN * step;
        }
    }

    /// Pixels of a line, as far apart as the taps.
    #[inline(always)]
    fn pixels_from<const REACH: usize>(&self, line: *const f32, first: usize) -> [*const f32; REACH] {
        let mut pixels = [self.zeros; REACH];
        for (index, pixel) in pixels.iter_mut().enumerate() {
            let x = first.wrapping_add(index * self.x.dilation);
            if x < self.x.input {
                *pixel = line.wrapping_add(x * self.input.pixels.stride);
            }
        }
        pixels
    }

    #[inline(always)]
    unsafe fn spans<V: Simd, const TAPS: usize, const STRIDE: usize, const REACH: usize, const IS_PARTIAL: bool>(
        &self,
        Spans { rows, mut shift, first_tap, outputs, count }: Spans<'_, REACH>,
        target: &Target,
    ) {
        V::outlined(
            #[inline(always)]
            move || {
                let channels = self.channels;
                let lanes = if IS_PARTIAL { channels } else { V::LANES };
                let taps = self.y.taps * TAPS;
                let limits = target.limits();
                let mut target = *target;
                for _ in 0..count {
                    for first in (0..channels).step_by(V::LANES) {
                        let channel = vector_start(first, channels, V::LANES);
                        // SAFETY: the caller's promise; the vector's lanes lie inside the channels.
                        unsafe {
                            let weights = self.weights.add(first * taps + first_tap * TAPS * V::LANES);
                            let mut sums = [V::zero(); SPAN];
                            for (index, pixels) in rows.iter().enumerate() {
                                let weights = weights.add(index * TAPS * V::LANES);
                                slide_row::<V, TAPS, STRIDE>(
                                    &mut sums,
                                    pixels,
                                    opaque(shift + channel),
                                    lanes,
                                    weights,
                                );
                            }
                            finish_span(sums, outputs, channel, lanes, &target, limits);
                        }
                    }
                    shift += SPAN * STRIDE * self.input.pixels.stride;
                    target = target.at(SPAN, 0);
                }
            },
        );
    }
}

/// One span of up to [`SPAN`] outputs, or several whole ones in a row.
struct Spans<'a, const REACH: usize> {
    /// The first span's pixels, less `shift` values, under the filter's rows from `first_tap` on.
    rows: &'a [[*const f32; REACH]],
    shift: usize,
    first_tap: usize,
    outputs: usize,
    count: usize,
}

/// Adds one row of the filter to the sums, loading each pixel once.
#[inline(always)]
unsafe fn slide_row<V: Simd, const TAPS: usize, const STRIDE: usize>(
    sums: &mut [V; SPAN],
    pixels: &[*const f32],
    offset: usize,
    lanes: usize,
    weights: *const f32,
) {
    let mut taps = [V::zero(); TAPS];
    for (tap, weight) in taps.iter_mut().enumerate() {
        // SAFETY: the caller vouches for the row's weights.
        *weight = unsafe { V::read(weights.add(tap * V::LANES)) };
    }
    let per_round = pixels.len().div_ceil(TAPS);
    // A round takes every `TAPS`th pixel, so it adds to each sum once, and no addition waits for the one before.
    unrolled(
        TAPS * per_round,
        #[inline(always)]
        |index| {
            let x = index / per_round + index % per_round * TAPS;
            let Some(pixel) = pixels.get(x) else { return };
            // SAFETY: the caller vouches for the pixels.
            let value = unsafe { V::read_up_to(pixel.add(offset), lanes) };
            for (output, sum) in sums.iter_mut().enumerate() {
                if let Some(&weight) = taps.get(x.wrapping_sub(output * STRIDE)) {
                    *sum = value.mul_add(weight, *sum);
                }
            }
        },
    );
}

#[inline(always)]
unsafe fn finish_span<V: Simd>(
    mut sums: [V; SPAN],
    outputs: usize,
    channel: usize,
    lanes: usize,
    target: &Target,
    limits: Option<(f32, f32)>,
) {
    // SAFETY: the caller vouches for that many pixels of the target.
    unsafe {
        if !target.bias.is_null() {
            let bias = V::read_up_to(target.bias.add(channel), lanes);
            for sum in &mut sums {
                *sum = *sum + bias;
            }
        }
        if !target.residual.is_null() {
            for (output, sum) in sums.iter_mut().enumerate() {
                *sum = *sum
                    + V::read_up_to(
                        target.residual.add(output.min(outputs - 1) * target.residual_stride + channel),
                        lanes,
                    );
            }
        }
        limit(&mut sums, limits);
        let mut out = target.out.add(channel);
        for (output, sum) in sums.into_iter().enumerate() {
            if output < outputs {
                sum.write_up_to(out, lanes);
                out = out.wrapping_add(target.stride);
            }
        }
    }
}
