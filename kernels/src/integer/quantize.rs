//! Between floats and bytes, with one scale and zero point.

use std::sync::Mutex;

use super::convert::Convert;
use super::{flip, number};
use crate::Team;
use crate::simd::{Simd, dispatch};

/// The work for one value, in the units of [`Team::tasks_for`].
const COST: usize = 6;

/// A byte `q` stands for `(q - zero_point) * scale`.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Quantization {
    /// The distance between neighbouring values.
    pub scale: f32,
    /// The bits of the byte that stands for zero.
    pub zero_point: u8,
    /// Whether the bytes are `i8`.
    pub signed: bool,
}

impl Quantization {
    /// The unsigned one that just spans these values and zero. NaNs are left out.
    pub fn spanning(team: &Team, values: &[f32]) -> Self {
        let chunk = team.chunk_len(values.len(), 2);
        let range = Mutex::new([0.0f32; 2]);
        team.for_each(values.len().div_ceil(chunk), |index| {
            let values = &values[index * chunk..values.len().min((index + 1) * chunk)];
            let [least, most] = dispatch!(team, extremes(values));
            let mut range = range.lock().expect("no task panics");
            *range = [range[0].min(least), range[1].max(most)];
        });
        let [least, most] = range.into_inner().expect("no task panics");
        let scale = if least == most { 1.0 } else { (most - least) / 255.0 };
        Self { scale, zero_point: (-least / scale).round_ties_even() as u8, signed: false }
    }
}

/// How values that have been divided by a scale become bytes.
#[derive(Clone, Copy)]
pub(super) struct Rounding {
    least: f32,
    most: f32,
    zero_point: u8,
}

impl Rounding {
    /// For values that are first clamped to these limits. NaN becomes the least byte that they allow.
    pub fn within(quantization: Quantization, limits: [f32; 2]) -> Self {
        let full = Self::new(quantization);
        let [least, most] = limits.map(|limit| (limit / quantization.scale).max(full.least).min(full.most));
        Self { least, most, ..full }
    }

    fn new(Quantization { zero_point, signed, .. }: Quantization) -> Self {
        let below = f32::from(zero_point ^ flip(signed));
        Self { least: -below, most: 255.0 - below, zero_point }
    }

    /// # Safety
    /// `min(count, 2 * LANES)` bytes must be writable.
    #[inline(always)]
    pub unsafe fn write<V: Convert>(&self, [low, high]: [V; 2], to: *mut u8, count: usize) {
        let least = V::splat(self.least);
        let most = V::splat(self.most);
        // SAFETY: the caller's promise.
        unsafe {
            V::write_bytes_up_to([low.max(least).min(most), high.max(least).min(most)], self.zero_point, to, count)
        }
    }
}

/// Writes the nearest byte for each value to `out`, which must be as long. Halves go to even, and NaN to the least.
pub fn quantize(team: &Team, quantization: Quantization, values: &[f32], out: &mut [u8]) {
    assert_eq!(values.len(), out.len());
    let chunk = team.chunk_len(out.len(), COST);
    team.for_chunks(out, chunk, |index, out| dispatch!(team, to_bytes(quantization, &values[index * chunk..], out)));
}

/// Writes what each byte stands for to `out`, which must be as long.
pub fn dequantize(team: &Team, quantization: Quantization, bytes: &[u8], out: &mut [f32]) {
    assert_eq!(bytes.len(), out.len());
    let chunk = team.chunk_len(out.len(), COST);
    team.for_chunks(out, chunk, |index, out| dispatch!(team, to_floats(quantization, &bytes[index * chunk..], out)));
}

#[inline(always)]
fn extremes<V: Simd>(values: &[f32]) -> [f32; 2] {
    let mut least = [V::zero(); 4];
    let mut most = [V::zero(); 4];
    let groups = values.chunks_exact(4 * V::LANES);
    for rest in groups.remainder().chunks(V::LANES) {
        least[0] = V::load_partial(rest).min(least[0]);
        most[0] = V::load_partial(rest).max(most[0]);
    }
    for group in groups {
        for index in 0..4 {
            let value = V::load(&group[index * V::LANES..]);
            least[index] = value.min(least[index]);
            most[index] = value.max(most[index]);
        }
    }
    let least = least[0].min(least[1]).min(least[2].min(least[3]));
    [-(V::zero() - least).largest(), most[0].max(most[1]).max(most[2].max(most[3])).largest()]
}

#[inline(always)]
fn to_bytes<V: Convert>(quantization: Quantization, values: &[f32], out: &mut [u8]) {
    let rounding = Rounding::new(quantization);
    let scale = V::splat(quantization.scale);
    for (out, values) in out.chunks_mut(2 * V::LANES).zip(values.chunks(2 * V::LANES)) {
        let low = V::load_partial(values);
        let high = V::load_partial(&values[values.len().min(V::LANES)..]);
        // SAFETY: no more is written than the chunk has.
        unsafe { rounding.write([low / scale, high / scale], out.as_mut_ptr(), out.len()) };
    }
}

#[inline(always)]
fn to_floats<V: Convert>(quantization: Quantization, bytes: &[u8], out: &mut [f32]) {
    let zero = V::splat(number(quantization.zero_point, quantization.signed));
    let scale = V::splat(quantization.scale);
    for (out, bytes) in out.chunks_mut(2 * V::LANES).zip(bytes.chunks(2 * V::LANES)) {
        // SAFETY: no more is read than the chunk has.
        let [low, high] = unsafe { V::read_bytes_up_to(bytes.as_ptr(), quantization.signed, bytes.len()) };
        ((low - zero) * scale).store_partial(out);
        if let Some(rest) = out.get_mut(V::LANES..) {
            ((high - zero) * scale).store_partial(rest);
        }
    }
}
