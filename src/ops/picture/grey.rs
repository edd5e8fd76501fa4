//! Grey from colours as libpng mixes it for TensorFlow: in linear light, if the file states its gamma.

use std::io::Cursor;

use crate::tensor::DType;

/// PNG states a gamma in units of 1 / 100,000.
const UNIT: f64 = 100_000.0;
const SRGB_GAMMA: f64 = 45_455.0;
/// The CRC-32 of each of the published ICC profiles that libpng takes for sRGB. It ignores all other profiles.
const SRGB_PROFILES: [u32; 7] =
    [0x3b87_72b9, 0x427e_bb21, 0x306f_d8ae, 0xbbef_7812, 0x5d51_29ce, 0x182e_a552, 0xf29e_526d];
/// The weights of red, green and blue in ITU-R BT.601, in units of 2⁻¹⁵.
const WEIGHTS: [u32; 3] = [9797, 19234, 3737];

/// libpng's tables between stored values and linear light. Their rounding shows in the result, most of all in dark colours.
pub(super) struct LinearLight {
    /// How many low bits of a sample the tables leave out.
    shift: u32,
    to_linear: Vec<u16>,
    from_linear: Vec<u16>,
    /// What becomes of a pixel whose three colours are equal.
    already_grey: Vec<u16>,
}

impl LinearLight {
    /// The tables for a PNG file that is decoded to `dtype`, unless its colours are mixed as they are stored.
    pub(super) fn of_png(file: &[u8], dtype: DType) -> Option<Self> {
        let reader = png::Decoder::new(Cursor::new(file)).read_info().ok()?;
        let info = reader.info();
        let gamma = stated_gamma(info)?;
        let display_gamma = reciprocal(gamma);
        if !is_significant(gamma) && !is_significant(display_gamma) {
            return None;
        }
        let is_deep = info.bit_depth == png::BitDepth::Sixteen;
        let is_narrowed = is_deep && dtype == DType::U8;
        let shift = if is_deep { unused_bits(info, is_narrowed) } else { 0 };
        let greatest = if is_deep { u16::MAX } else { 255 };
        let table = |gamma| power_table(gamma, greatest, shift);
        Some(Self {
            shift,
            to_linear: table(display_gamma),
            from_linear: table(reciprocal(display_gamma)),
            already_grey: if is_narrowed { nearest_byte_table(shift) } else { table(UNIT) },
        })
    }

    pub(super) fn grey(&self, colours: [u16; 3]) -> u16 {
        let look_up = |table: &[u16], value: u16| table[usize::from(value >> self.shift)];
        if colours == [colours[0]; 3] {
            return look_up(&self.already_grey, colours[0]);
        }
        let mut sum = 1 << 14;
        for (colour, weight) in colours.into_iter().zip(WEIGHTS) {
            sum += weight * u32::from(look_up(&self.to_linear, colour));
        }
        look_up(&self.from_linear, (sum >> 15) as u16)
    }
}

fn stated_gamma(info: &png::Info) -> Option<f64> {
    let has_srgb_profile = info.icc_profile.as_ref().is_some_and(|icc| SRGB_PROFILES.contains(&crc32fast::hash(icc)));
    if info.srgb.is_some() || has_srgb_profile {
        return Some(SRGB_GAMMA);
    }
    let gamma = info.gama_chunk?.into_scaled();
    (16..=625_000_000).contains(&gamma).then_some(gamma.into())
}

fn reciprocal(gamma: f64) -> f64 {
    (UNIT * UNIT / gamma).round()
}

/// libpng takes a gamma within 5% of 1 for 1.
fn is_significant(gamma: f64) -> bool {
    (gamma - UNIT).abs() > 0.05 * UNIT
}

/// The low bits of a 16-bit sample that the file calls insignificant. For a result of 8 bits, libpng keeps at most 11.
fn unused_bits(info: &png::Info, is_narrowed: bool) -> u32 {
    let significant = info.sbit.as_ref().and_then(|bits| bits.iter().take(3).max().copied()).unwrap_or(16);
    let least = if is_narrowed { 5 } else { 0 };
    16u32.saturating_sub(significant.into()).clamp(least, 8)
}

/// Each value from 0 to `greatest`, less its low bits, raised to the power of `gamma`.
fn power_table(gamma: f64, greatest: u16, shift: u32) -> Vec<u16> {
    let exponent = if is_significant(gamma) { gamma / UNIT } else { 1.0 };
    let last = greatest >> shift;
    let entry = |index: u16| (f64::from(greatest) * (f64::from(index) / f64::from(last)).powf(exponent)).round() as u16;
    (0..=last).map(entry).collect()
}

/// Each 16-bit value, less its low bits, rounded to one whose two bytes are equal.
fn nearest_byte_table(shift: u32) -> Vec<u16> {
    let last = u32::from(u16::MAX >> shift);
    let mut table = Vec::new();
    for byte in 0..255 {
        let halfway_to_next = u32::from(byte) * 257 + 128;
        let end = (halfway_to_next * last + 32_768) / 65_535 + 1;
        table.resize(end as usize, byte * 257);
    }
    table.resize(last as usize + 1, u16::MAX);
    table
}
