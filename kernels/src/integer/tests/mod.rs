mod conv;
mod elementwise;

use fastrand::Rng;

use super::dot::Instructions;
use super::*;
use crate::activation::tests::{ALL, reference};
use crate::testing::{assert_close, random_values, teams};
use crate::{Epilogue, Level};

struct Operand {
    bytes: Vec<u8>,
    shape: [usize; 2],
    signed: bool,
    zero_points: Vec<u8>,
}

impl Operand {
    /// Bytes within some distance of the middle of their range, or at its ends, where sums overflow soonest.
    fn new(rng: &mut Rng, shape: [usize; 2], zero_point_axis: usize) -> Self {
        let signed = rng.bool();
        let spread = [3, 16, 32, 64, 65, 128][rng.usize(..6)];
        let ends: &[i32] = [&[][..], &[], &[-1], &[1], &[-1, 1], &[0, 0, -1, 1]][rng.usize(..6)];
        // A few large ones leave the runs long enough to be used, and make some steps saturate.
        let outliers = [0, 0, 2][rng.usize(..3)];
        let mut byte = || {
            if rng.u8(..) < outliers {
                return [0x7f, 0x80][rng.usize(..2)] ^ if signed { 0 } else { 0x80 };
            }
            let offset: i32 = rng.choice(ends).map_or_else(|| rng.i32(-spread..=spread), |end| end * spread);
            offset.min(127) as u8 ^ if signed { 0 } else { 0x80 }
        };
        let bytes = (0..product(shape)).map(|_| byte()).collect();
        let zero_points = match rng.usize(..3) {
            0 => vec![0],
            1 => vec![rng.u8(..)],
            _ => (0..shape[zero_point_axis]).map(|_| rng.u8(..)).collect(),
        };
        Self { bytes, shape, signed, zero_points }
    }

    fn matrix(&self) -> IntegerMatrix<'_> {
        IntegerMatrix { bytes: &self.bytes, shape: self.shape, signed: self.signed, zero_points: &self.zero_points }
    }

    fn centred(&self, place: [usize; 2], zero_point_axis: usize) -> i32 {
        let number = |byte: u8| if self.signed { i32::from(byte as i8) } else { i32::from(byte) };
        number(self.bytes[place[0] * self.shape[1] + place[1]])
            - number(self.matrix().zero_point(place[zero_point_axis]))
    }

    fn times(&self, other: &Self) -> Vec<i32> {
        let term = |i, j, k| self.centred([i, k], 0) * other.centred([k, j], 1);
        let entry = |i, j| (0..self.shape[1]).fold(0i32, |sum, k| sum.wrapping_add(term(i, j, k)));
        (0..self.shape[0]).flat_map(|i| (0..other.shape[1]).map(move |j| entry(i, j))).collect()
    }
}

fn random_operands(rng: &mut Rng) -> (Operand, Operand) {
    let limits = [[3, 70, 100], [20, 40, 70], [450, 20, 20], [14, 900, 40], [4, 4, 4]];
    let [m, k, n] = limits[rng.usize(..limits.len())].map(|limit| rng.usize(..=limit));
    (Operand::new(rng, [m, k], 0), Operand::new(rng, [k, n], 1))
}

/// Every team with its own instructions, and with those of its level that the processor's best would hide.
fn setups() -> Vec<(Team, Instructions)> {
    #[allow(unreachable_patterns, reason = "which levels are left depends on the target")]
    let other = |team: Team| match team.level() {
        Level::Portable => Some((team, Instructions::EmulatedArm)),
        #[cfg(target_arch = "aarch64")]
        Level::Neon => Some((team, Instructions::Neon)),
        Level::Emulated512 => Some((team, Instructions::Emulated512 { pairs: false })),
        #[cfg(target_arch = "x86_64")]
        Level::Avx2 => Some((team, Instructions::Avx2)),
        #[cfg(target_arch = "x86_64")]
        Level::Avx512 => Some((team, Instructions::Avx512)),
        _ => None,
    };
    let own = |team: Team| {
        let instructions = Instructions::of(&team);
        (team, instructions)
    };
    teams().into_iter().map(own).chain(teams().into_iter().filter_map(other)).collect()
}

fn random_quantization(rng: &mut Rng) -> Quantization {
    Quantization { scale: 0.01 + rng.f32(), zero_point: rng.u8(..), signed: rng.bool() }
}

fn random_limits(rng: &mut Rng) -> [f32; 2] {
    [[f32::NEG_INFINITY, f32::INFINITY], [0.0, f32::INFINITY], [-1.3, 6.0], [2.0, 1.0]][rng.usize(..4)]
}

/// Asserts that each byte is the nearest to its clamped value. A value that all but ties may go either way.
#[track_caller]
fn assert_nearest(bytes: &[u8], values: &[f64], limits: [f32; 2], result: Quantization, case: impl std::fmt::Debug) {
    assert_eq!(bytes.len(), values.len());
    let least = if result.signed { -128.0 } else { 0.0 };
    for (index, (&byte, value)) in bytes.iter().zip(values).enumerate() {
        let steps = value.max(limits[0].into()).min(limits[1].into()) / f64::from(result.scale);
        let wanted = (steps + f64::from(number(result.zero_point, result.signed))).clamp(least, least + 255.0);
        let got = f64::from(number(byte, result.signed));
        assert!((got - wanted).abs() <= 0.501, "{got} is not nearest to {wanted} at {index} in {case:?}");
    }
}

#[test]
fn products_are_exact_with_all_instructions() {
    let mut rng = Rng::with_seed(1);
    let setups = setups();
    let mut wide = 0;
    for _ in 0..500 {
        let (a, b) = random_operands(&mut rng);
        let expected = a.times(&b);
        for (team, instructions) in &setups {
            let mut out = vec![7; expected.len()];
            let packed = PackedIntegers::for_instructions(team, *instructions, b.matrix());
            wide += usize::from(packed.is_wide && *instructions == Instructions::Emulated512 { pairs: true });
            integer_gemm(team, a.matrix(), &packed, IntegerOutput::Sums(&mut out));
            assert!(out == expected, "{team:?} with {instructions:?} on {:?} and {:?}", a.shape, b.shape);
        }
    }
    let is_emulated = setups.iter().any(|(team, _)| team.level() == Level::Emulated512);
    assert!(!is_emulated || (100..900).contains(&wide), "{wide} of 1000 matrices were wide");
}

#[test]
fn sums_wrap_at_32_bits() {
    let operand = |shape| Operand { bytes: vec![255; 70_000], shape, signed: false, zero_points: vec![0] };
    let a = operand([1, 70_000]);
    let b = operand([70_000, 1]);
    for (team, instructions) in setups() {
        let mut out = [0];
        integer_gemm(
            &team,
            a.matrix(),
            &PackedIntegers::for_instructions(&team, instructions, b.matrix()),
            IntegerOutput::Sums(&mut out),
        );
        assert_eq!(out, [(255 * 255 * 70_000i64) as i32]);
    }
}

#[test]
fn scaled_products_match_the_separate_steps() {
    let mut rng = Rng::with_seed(2);
    let setups = setups();
    for _ in 0..150 {
        let (a, b) = random_operands(&mut rng);
        let sums = a.times(&b);
        let n = b.shape[1];
        let activation = ALL[rng.usize(..7)];
        let offsets: Option<Vec<i32>> = rng.bool().then(|| (0..n).map(|_| rng.i32(-9999..9999)).collect());
        let [columns, bias, residual] = [n, n, sums.len()].map(|len| rng.bool().then(|| random_values(&mut rng, len)));
        let at = |values: &Option<Vec<f32>>, index: usize, or| values.as_ref().map_or(or, |values| values[index]);
        let finish = |(index, sum): (usize, &i32)| {
            let sum = sum + offsets.as_ref().map_or(0, |offsets| offsets[index % n]);
            let scaled = sum as f32 * (1e-4 * at(&columns, index % n, 1.0));
            reference(activation, (scaled + at(&bias, index % n, 0.0) + at(&residual, index, 0.0)).into()) as f32
        };
        let expected: Vec<f32> = sums.iter().enumerate().map(finish).collect();
        let scaling = Scaling { offsets: offsets.as_deref(), whole: 1e-4, columns: columns.as_deref() };
        let epilogue = Epilogue { bias: bias.as_deref(), residual: residual.as_deref(), activation, steps: None };
        for (team, instructions) in &setups {
            let mut out = vec![7.0; sums.len()];
            let b = PackedIntegers::for_instructions(team, *instructions, b.matrix());
            integer_gemm(team, a.matrix(), &b, IntegerOutput::Floats(scaling, epilogue, &mut out));
            assert_close(&out, &expected, 1e-6, 1e-30, (team, instructions, activation));
        }
    }
}

#[test]
fn quantisation_rounds_to_even_saturates_and_is_undone() {
    let mut rng = Rng::with_seed(3);
    for team in teams().iter().cycle().take(200) {
        let quantization =
            Quantization { scale: [0.25, 0.013][rng.usize(..2)], zero_point: rng.u8(..), signed: rng.bool() };
        let number = |byte: u8| number(byte, quantization.signed);
        let least = number(if quantization.signed { 0x80 } else { 0 });
        let zero = number(quantization.zero_point);
        let mut values: Vec<f32> = (0..rng.usize(..700)).map(|_| rng.i32(-600..600) as f32 / 8.0).collect();
        values.extend([f32::NAN, f32::INFINITY, f32::NEG_INFINITY, 1e30]);
        let mut bytes = vec![7; values.len()];
        let mut restored = vec![7.0; values.len()];
        quantize(team, quantization, &values, &mut bytes);
        dequantize(team, quantization, &bytes, &mut restored);
        for ((value, &byte), restored) in values.iter().zip(&bytes).zip(restored) {
            let expected = ((value / quantization.scale).round_ties_even() + zero).max(least).min(least + 255.0);
            assert_eq!((number(byte), restored), (expected, (expected - zero) * quantization.scale), "{value}");
        }
    }
}

#[test]
fn the_spanning_quantisation_covers_the_values_and_zero() {
    let table = [([-51.0, 204.0], 1.0, 51), ([3.0, 510.0], 2.0, 0), ([-510.0, f32::NAN], 2.0, 255), ([0.0; 2], 1.0, 0)];
    for team in teams() {
        for ((extremes, scale, zero_point), len) in table.into_iter().cycle().zip((2..300).step_by(7)) {
            let mut values = vec![extremes[0] / 2.0; len];
            (values[len / 3], values[len - 1]) = extremes.into();
            assert_eq!(Quantization::spanning(&team, &values), Quantization { scale, zero_point, signed: false });
        }
    }
}
