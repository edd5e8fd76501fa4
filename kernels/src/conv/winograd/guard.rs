//! Finds the tiles that Winograd's method would get wrong.
//!
//! The method mixes all inputs of a tile, so each output has a rounding error in proportion to the whole tile. That is
//! harmless only if the output's own window is about as large as the others. Size is measured as energy: the sum of the
//! squared inputs, each times the gain of its channel.

use crate::Team;
use crate::conv::direct::Direct;
use crate::conv::geometry::{Axis, Geometry, Pixels};
use crate::simd::{Simd, dispatch};

/// A window may have this many times less energy than the mean of its tile.
const ENERGY_RATIO: f32 = 8.0;
/// One pixel may have this share of a window's energy. An outlier may lie in all windows of a tile.
const LARGEST_SHARE: f32 = 0.995;
/// Below this, squares underflow, and the energy no longer tells small inputs from zeros.
const LEAST_ENERGY: f32 = 1e-30;
/// Stands for an energy that says nothing about a window. Only zeros have less.
const DOUBTFUL: f32 = f32::MIN_POSITIVE;
/// Together, these three bounds keep the transforms from overflowing.
const MOST_ENERGY: f32 = 1e24;
const MOST_WEIGHT: f32 = 1e10;
const LEAST_GAIN: f32 = 1e-9;
/// A channel whose weights are this much smaller than another's has died in training, and its zeros mean nothing.
const DEAD: f32 = 1e-5;

/// How strongly a filter responds to each input channel, as a share of its strongest response.
pub(in crate::conv) struct Gains(Vec<f32>);

impl Gains {
    /// Gives `None` for a filter whose outputs the energy of a window does not describe. That is one with huge weights,
    /// or one in which an output ignores a tap or a channel that others read, as in masked and block-diagonal filters.
    pub fn of(filter: &Direct) -> Option<Self> {
        let mut gains = vec![0.0; filter.inputs];
        // For each input channel, the largest weight of any output that ignores the channel.
        let mut ignored_by = vec![0.0f32; filter.inputs];
        let mut ignores_a_tap = 0.0f32;
        let mut largest = 0.0f32;
        for column in (0..filter.packing.columns).step_by(filter.packing.width()) {
            let peaks = Peaks::of(filter, column)?;
            let width = peaks.by_output.len();
            for (channel, own_peaks) in peaks.by_channel.chunks_exact(width).enumerate() {
                for (&own_peak, &peak) in own_peaks.iter().zip(&peaks.by_output) {
                    if own_peak == 0.0 {
                        ignored_by[channel] = ignored_by[channel].max(peak);
                    } else {
                        gains[channel] += own_peak / peak;
                    }
                }
            }
            for own_peaks in peaks.by_tap.chunks_exact(width) {
                for (&own_peak, &peak) in own_peaks.iter().zip(&peaks.by_output) {
                    largest = largest.max(peak);
                    if own_peak == 0.0 {
                        ignores_a_tap = ignores_a_tap.max(peak);
                    }
                }
            }
        }

        let strongest = gains.iter().copied().fold(f32::MIN_POSITIVE, f32::max);
        for gain in &mut gains {
            *gain = (*gain / strongest).max(LEAST_GAIN);
        }
        let is_alive = |peak: f32| peak > DEAD * largest;
        let ignores_a_channel = gains.iter().zip(&ignored_by).any(|(&gain, &peak)| gain > DEAD && is_alive(peak));
        (!ignores_a_channel && !is_alive(ignores_a_tap)).then_some(Self(gains))
    }
}

/// The largest magnitudes of the weights of one panel of outputs.
struct Peaks {
    /// `[input channels, outputs]`, over all taps.
    by_channel: Vec<f32>,
    /// `[taps, outputs]`, over all input channels.
    by_tap: Vec<f32>,
    by_output: Vec<f32>,
}

impl Peaks {
    /// Gives `None` if a weight is huge or NaN.
    fn of(filter: &Direct, column: usize) -> Option<Self> {
        let width = filter.packing.width_at(column);
        let weights = filter.panel(column);
        let mut by_channel = vec![0.0; filter.inputs * width];
        let mut by_tap = vec![0.0; weights.len() / filter.inputs];
        let mut by_output = vec![0.0; width];
        let mut are_modest = true;
        for (tap, tap_peaks) in weights.chunks_exact(by_channel.len()).zip(by_tap.chunks_exact_mut(width)) {
            are_modest &= tap.iter().fold(true, |all, weight| all & (weight.abs() <= MOST_WEIGHT));
            raise(&mut by_channel, tap);
            for row in tap.chunks_exact(width) {
                raise(tap_peaks, row);
            }
            raise(&mut by_output, tap_peaks);
        }
        are_modest.then_some(Self { by_channel, by_tap, by_output })
    }
}

/// Raises each peak to the magnitude of its value.
#[inline(always)]
fn raise(peaks: &mut [f32], values: &[f32]) {
    for (peak, value) in peaks.iter_mut().zip(values) {
        *peak = if value.abs() > *peak { value.abs() } else { *peak };
    }
}

/// The energy of the window of each output pixel of a batch. That of a window which one pixel dominates is doubtful.
pub(super) struct Energies(Vec<f32>);

impl Energies {
    /// # Safety
    /// The input must have the geometry's pixels, and a channel for each gain.
    pub unsafe fn of(team: &Team, input: Pixels, geometry: &Geometry, Gains(gains): &Gains) -> Self {
        let Geometry { batch, y, x } = *geometry;
        let mut pixels = vec![0.0; batch * y.input * x.input];
        let chunk_len = team.chunk_len(pixels.len(), 4 * gains.len() + 64);
        team.for_chunks(&mut pixels, chunk_len, |chunk, energies| {
            let input = &input;
            let first = Pixels { start: input.at(chunk * chunk_len), ..*input };
            // SAFETY: the caller's promise, for the pixels of this chunk.
            unsafe { dispatch!(team, pixel_energies(first, gains, energies)) }
        });

        let mut windows = vec![0.0; geometry.output_pixels()];
        let mut peaks = vec![0.0; x.output];
        for (line, sums) in windows.chunks_exact_mut(x.output).enumerate() {
            let image = line / y.output;
            peaks.fill(0.0);
            for tap in 0..y.taps {
                let row = y.position(line % y.output, tap);
                if row < y.input {
                    add_windows(&pixels[(image * y.input + row) * x.input..][..x.input], x, sums, &mut peaks);
                }
            }
            for (sum, &peak) in sums.iter_mut().zip(&peaks) {
                *sum = if peak > LARGEST_SHARE * *sum { DOUBTFUL } else { *sum };
            }
        }
        Self(windows)
    }

    /// Whether the windows of a tile's output pixels are finite and alike in size, or hold only zeros. Entries that are
    /// no pixels don't count.
    pub fn are_even(&self, tile: &[usize]) -> bool {
        let mut total = 0.0;
        let mut least = f32::INFINITY;
        for &energy in tile.iter().filter_map(|&pixel| self.0.get(pixel)) {
            total += energy;
            least = if energy < least { energy } else { least };
        }
        let are_in_range = total <= MOST_ENERGY && least >= LEAST_ENERGY;
        total == 0.0 || (are_in_range && least * ENERGY_RATIO * tile.len() as f32 >= total)
    }
}

/// # Safety
/// There must be a pixel for each energy, with a channel for each gain.
#[inline(always)]
unsafe fn pixel_energies<V: Simd>(pixels: Pixels, gains: &[f32], energies: &mut [f32]) {
    for (pixel, energy) in energies.iter_mut().enumerate() {
        let mut sum = V::zero();
        for (vector, gains) in gains.chunks(V::LANES).enumerate() {
            // SAFETY: the caller's promise.
            let values = unsafe { V::read_up_to(pixels.at(pixel).add(vector * V::LANES), gains.len()) };
            let weighted = values * V::load_partial(gains);
            sum = weighted.mul_add(weighted, sum);
        }
        *energy = sum.sum();
        // SAFETY: the caller's promise.
        if *energy == 0.0 && !unsafe { are_zeros::<V>(pixels.at(pixel), gains.len()) } {
            *energy = DOUBTFUL;
        }
    }
}

/// Tells zeros from small values whose squares underflow.
///
/// # Safety
/// `count` values must be readable.
#[inline(always)]
unsafe fn are_zeros<V: Simd>(values: *const f32, count: usize) -> bool {
    let mut sum = V::zero();
    for start in (0..count).step_by(V::LANES) {
        // SAFETY: the caller's promise.
        sum = sum + unsafe { V::read_up_to(values.add(start), count - start) }.abs();
    }
    sum.sum() == 0.0
}

/// Takes the values of a line that lie under each window into that window's sum and peak.
fn add_windows(line: &[f32], x: Axis, sums: &mut [f32], peaks: &mut [f32]) {
    for tap in 0..x.taps {
        let outputs = Axis { before: x.before - (tap * x.dilation) as isize, taps: 1, ..x }.inside();
        if outputs.is_empty() {
            continue;
        }
        let values = &line[x.position(outputs.start, tap)..];
        let windows = sums[outputs.clone()].iter_mut().zip(&mut peaks[outputs]);
        let add = |((sum, peak), &value): ((&mut f32, &mut f32), &f32)| {
            *sum += value;
            *peak = if value > *peak { value } else { *peak };
        };
        // Only a loop without a step is vectorised.
        if x.stride == 1 {
            windows.zip(values).for_each(add);
        } else {
            windows.zip(values.iter().step_by(x.stride)).for_each(add);
        }
    }
}
