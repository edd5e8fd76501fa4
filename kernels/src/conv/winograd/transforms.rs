//! The transforms of whole tiles and filters, compiled for each level and scheme.

use super::points::Points;
use super::{DEPTH, STRIP_VECTORS, weights_len};
use crate::epilogue::{Target, limit};
use crate::memory::prefetch;
use crate::simd::Simd;

/// Marks an output of a tile that lies outside the image.
pub(super) const CLIPPED: usize = usize::MAX;

/// Where the values of each point lie.
#[derive(Clone, Copy)]
pub(super) struct ByPoint {
    pub start: *mut f32,
    pub stride: usize,
}

// SAFETY: it only holds a raw pointer, and whoever writes through it argues that the parts are disjoint.
unsafe impl Sync for ByPoint {}

impl ByPoint {
    #[inline(always)]
    pub fn at(self, point: usize, offset: usize) -> Self {
        Self { start: self.start.wrapping_add(point * self.stride + offset), ..self }
    }
}

/// A strip of packed weights, for some input channels.
#[derive(Clone, Copy)]
pub(super) struct Weights {
    pub start: *const f32,
    pub tap_stride: usize,
    pub channel_stride: usize,
    pub channels: usize,
    /// The distance to the second vector: zero if there is none, so that the first stands in.
    pub second: usize,
}

/// A way to convolve a line, or a square, of outputs at once.
#[derive(Clone, Copy)]
pub(super) struct Scheme {
    pub points: usize,
    pub taps: usize,
    pub square: bool,
    /// Takes each tile's pixels, of so many channels, to `[channels / DEPTH, points, tiles, DEPTH]`.
    pub input: unsafe fn(&[*const f32], usize, ByPoint),
    /// Takes weights to one row of points: `[POINTS, DEPTH, strip]`.
    pub filter: unsafe fn(&Weights, usize, *mut f32),
    /// Takes `[points, tiles, strip]` sums to each tile's pixels, for some columns.
    pub output: unsafe fn(ByPoint, &[usize], usize, &Target),
}

/// The schemes for a filter of `taps`, or of `taps` by `taps`.
#[inline(always)]
pub(super) fn schemes<V: Simd>(taps: usize, square: bool) -> [Option<Scheme>; 2] {
    match (taps, square) {
        (3, true) => [Some(scheme::<V, 6, 3, true>()), Some(scheme::<V, 8, 3, true>())],
        (5, true) => [Some(scheme::<V, 8, 5, true>()), None],
        (2, false) => [Some(scheme::<V, 6, 2, false>()), None],
        (3, false) => [Some(scheme::<V, 6, 3, false>()), Some(scheme::<V, 8, 3, false>())],
        (5, false) => [Some(scheme::<V, 8, 5, false>()), Some(scheme::<V, 10, 5, false>())],
        (7, false) => [Some(scheme::<V, 10, 7, false>()), None],
        _ => [None, None],
    }
}

fn scheme<V: Simd, const POINTS: usize, const TAPS: usize, const SQUARE: bool>() -> Scheme {
    Scheme {
        points: POINTS,
        taps: TAPS,
        square: SQUARE,
        input: input::<V, POINTS, SQUARE>,
        filter: filter::<V, POINTS, TAPS, SQUARE>,
        output: output::<V, POINTS, TAPS, SQUARE>,
    }
}

unsafe fn input<V: Simd, const POINTS: usize, const SQUARE: bool>(pixels: &[*const f32], channels: usize, to: ByPoint) {
    let rows = if SQUARE { POINTS } else { 1 };
    V::outlined(
        #[inline(always)]
        move || {
            for (tile, pixels) in pixels.chunks_exact(rows * POINTS).enumerate() {
                // SAFETY: the caller's promise, for one tile.
                unsafe { input_tile::<V, POINTS, SQUARE>(pixels, channels, to.at(0, tile * DEPTH)) };
            }
        },
    );
}

#[inline(always)]
unsafe fn input_tile<V: Simd, const POINTS: usize, const SQUARE: bool>(
    pixels: &[*const f32],
    channels: usize,
    to: ByPoint,
) {
    let rows = if SQUARE { POINTS } else { 1 };
    let mut columns = [[V::zero(); POINTS]; POINTS];
    for channel in (0..channels).step_by(V::LANES) {
        let to = to.at(channel / DEPTH * rows * POINTS, channel % DEPTH);
        for (row, pixels) in pixels.chunks_exact(POINTS).enumerate() {
            let mut values = [V::zero(); POINTS];
            for (value, pixel) in values.iter_mut().zip(pixels) {
                // SAFETY: the caller vouches for the pixels' channels.
                *value = unsafe { V::read_up_to(pixel.add(channel), channels - channel) };
            }
            for (column, value) in Points::input(values).into_iter().enumerate() {
                if SQUARE {
                    columns[column][row] = value;
                } else {
                    // SAFETY: the caller vouches for whole blocks of depth at each point.
                    unsafe { value.write(to.at(column, 0).start) };
                }
            }
        }
        for (column, &values) in columns.iter().enumerate().take(if SQUARE { POINTS } else { 0 }) {
            for (row, value) in Points::input(values).into_iter().enumerate() {
                // SAFETY: as above.
                unsafe { value.write(to.at(row * POINTS + column, 0).start) };
            }
        }
    }
}

unsafe fn filter<V: Simd, const POINTS: usize, const TAPS: usize, const SQUARE: bool>(
    weights: &Weights,
    row: usize,
    to: *mut f32,
) {
    V::outlined(
        #[inline(always)]
        move || {
            // SAFETY: the caller vouches for the weights of every tap, and for the space.
            unsafe {
                if SQUARE && 0 < row && row < POINTS - 1 {
                    filter_row::<V, POINTS, TAPS>(*weights, TAPS, Points::<POINTS>::inner_point(row), to);
                } else {
                    // At zero and at infinity, a polynomial is its first and its last coefficient.
                    let start = weights.start.add(if row == 0 { 0 } else { (TAPS - 1) * TAPS * weights.tap_stride });
                    filter_row::<V, POINTS, TAPS>(Weights { start, ..*weights }, 1, 0.0, to);
                }
            }
        },
    );
}

/// Evaluates the columns of a filter of `rows` rows at one point, and the resulting row at every point.
#[inline(always)]
unsafe fn filter_row<V: Simd, const POINTS: usize, const TAPS: usize>(
    weights: Weights,
    rows: usize,
    point: f32,
    to: *mut f32,
) {
    let width = STRIP_VECTORS * V::LANES;
    for channel in 0..weights.channels {
        let mut values = [[V::zero(); POINTS]; STRIP_VECTORS];
        // SAFETY: the caller's promise.
        unsafe {
            for (vector, values) in values.iter_mut().enumerate() {
                let from = weights.start.add(channel * weights.channel_stride + vector * weights.second);
                let mut taps = [V::zero(); TAPS];
                for (column, tap) in taps.iter_mut().enumerate() {
                    *tap = V::read(from.add(((rows - 1) * TAPS + column) * weights.tap_stride));
                    for row in (0..rows - 1).rev() {
                        *tap =
                            tap.mul_add(V::splat(point), V::read(from.add((row * TAPS + column) * weights.tap_stride)));
                    }
                }
                *values = Points::<POINTS>::filter(taps);
            }
            // Stores are faster when those to one cache line follow each other.
            for column in 0..POINTS {
                for (vector, values) in values.iter().enumerate() {
                    values[column].write(to.add(column * weights_len(width) + channel * width + vector * V::LANES));
                }
            }
        }
    }
}

unsafe fn output<V: Simd, const POINTS: usize, const TAPS: usize, const SQUARE: bool>(
    sums: ByPoint,
    pixels: &[usize],
    columns: usize,
    target: &Target,
) {
    let tile_len = (POINTS - TAPS + 1).pow(if SQUARE { 2 } else { 1 });
    V::outlined(
        #[inline(always)]
        move || {
            let target = *target;
            let limits = target.limits();
            for (tile, own) in pixels.chunks_exact(tile_len).enumerate() {
                // The pixels lie too far apart for the processor to foresee them.
                for &pixel in pixels.iter().skip(tile * tile_len + 32).take(tile_len) {
                    for line in (0..STRIP_VECTORS * V::LANES).step_by(16) {
                        prefetch(target.out.wrapping_add(pixel.wrapping_mul(target.stride)).wrapping_add(line));
                    }
                }
                for channel in (0..columns).step_by(V::LANES) {
                    let sums = sums.at(0, tile * STRIP_VECTORS * V::LANES + channel);
                    let target = target.at(0, channel);
                    // SAFETY: the caller's promise, for one tile.
                    unsafe { output_tile::<V, POINTS, TAPS, SQUARE>(sums, own, columns - channel, &target, limits) };
                }
            }
        },
    )
}

/// Writes a vector to each pixel that isn't clipped.
#[inline(always)]
unsafe fn output_tile<V: Simd, const POINTS: usize, const TAPS: usize, const SQUARE: bool>(
    sums: ByPoint,
    pixels: &[usize],
    lanes: usize,
    target: &Target,
    limits: Option<(f32, f32)>,
) {
    let outputs = POINTS - TAPS + 1;
    let mut rows = [[V::zero(); POINTS]; POINTS];
    // SAFETY: the caller vouches for the sums of each point, and for the target's pixels and lanes.
    unsafe {
        for column in 0..POINTS {
            let mut values = [V::zero(); POINTS];
            for (row, value) in values.iter_mut().enumerate().take(if SQUARE { POINTS } else { 1 }) {
                *value = V::read(sums.at(row * POINTS + column, 0).start);
            }
            if SQUARE {
                values = Points::output::<V, TAPS>(values);
            }
            for (row, value) in rows.iter_mut().zip(values).take(if SQUARE { outputs } else { 1 }) {
                row[column] = value;
            }
        }
        let bias = if target.bias.is_null() { V::zero() } else { V::read_up_to(target.bias, lanes) };
        for row in 0..if SQUARE { outputs } else { 1 } {
            let values = &mut Points::output::<V, TAPS>(rows[row])[..outputs];
            let pixels = &pixels[row * outputs..][..outputs];
            for value in &mut *values {
                *value = *value + bias;
            }
            if lanes >= V::LANES && pixels[outputs - 1] != CLIPPED {
                finish_line(values, pixels, V::LANES, false, target, limits);
            } else {
                finish_line(values, pixels, lanes, true, target, limits);
            }
        }
    }
}

#[inline(always)]
unsafe fn finish_line<V: Simd>(
    values: &mut [V],
    pixels: &[usize],
    lanes: usize,
    clips: bool,
    target: &Target,
    limits: Option<(f32, f32)>,
) {
    // SAFETY: the caller vouches for the target's pixels and lanes.
    unsafe {
        if !target.residual.is_null() {
            for (value, &pixel) in values.iter_mut().zip(pixels) {
                if !clips || pixel != CLIPPED {
                    *value = *value + V::read_up_to(target.residual.add(pixel * target.residual_stride), lanes);
                }
            }
        }
        limit(values, limits);
        for (value, &pixel) in values.iter().zip(pixels) {
            if !clips || pixel != CLIPPED {
                value.write_up_to(target.out.add(pixel * target.stride), lanes);
            }
        }
    }
}
