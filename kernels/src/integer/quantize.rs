//! Between floats and bytes, with one scale and zero point.

use std::sync::Mutex;

use crate::Team;
use crate::simd::{Simd, dispatch};

/// Adding this to a small float rounds it to the nearest integer, halves to even, and leaves that in the low bits.
const ROUNDER: f32 = (3 << 22) as f32;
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

    /// The zero point's distance from the least byte, and the bit whose inversion gives any byte's.
    fn unsigned(self) -> (u8, u8) {
        let flip = if self.signed { 0x80 } else { 0 };
        (self.zero_point ^ flip, flip)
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
            (least[index], most[index]) = (value.min(least[index]), value.max(most[index]));
        }
    }
    let least = least[0].min(least[1]).min(least[2].min(least[3]));
    [-(V::zero() - least).largest(), most[0].max(most[1]).max(most[2].max(most[3])).largest()]
}

#[inline(always)]
fn to_bytes<V: Simd>(quantization: Quantization, values: &[f32], out: &mut [u8]) {
    let (below, _) = quantization.unsigned();
    let least = V::splat(-f32::from(below));
    let most = V::splat(f32::from(255 - below));
    let mut rounded = [0.0; 256];
    for (out, values) in out.chunks_mut(rounded.len()).zip(values.chunks(rounded.len())) {
        for (rounded, values) in rounded.chunks_exact_mut(V::LANES).zip(values.chunks(V::LANES)) {
            let steps = V::load_partial(values) / V::splat(quantization.scale);
            (steps.max(least).min(most) + V::splat(ROUNDER)).store(rounded);
        }
        for (out, rounded) in out.iter_mut().zip(&rounded) {
            *out = (rounded.to_bits() as u8).wrapping_add(quantization.zero_point);
        }
    }
}

#[inline(always)]
fn to_floats<V: Simd>(quantization: Quantization, bytes: &[u8], out: &mut [f32]) {
    let (below, flip) = quantization.unsigned();
    V::outlined(
        #[inline(always)]
        move || {
            for (out, byte) in out.iter_mut().zip(bytes) {
                *out = (f32::from(byte ^ flip) - f32::from(below)) * quantization.scale;
            }
        },
    );
}
