use fastrand::Rng;

use crate::testing::{RandomEpilogue, random_values, teams};
use crate::{Blocks, Encoding, Matrix, NarrowMatrix, PackedMatrix, gemm};

/// Narrow weights, and the values that they stand for, row by row.
struct Weights {
    bytes: Vec<u8>,
    strides: [usize; 2],
    scales: Vec<f32>,
    zero_points: Vec<f32>,
    values: Vec<f64>,
}

impl Weights {
    fn of_halves(rng: &mut Rng, [depth, columns]: [usize; 2], is_bfloat: bool) -> Self {
        let strides = if rng.bool() { [columns, 1] } else { [1, depth] };
        let mut bytes = vec![0; 2 * depth * columns];
        let mut values = Vec::new();
        for index in 0..depth * columns {
            // A sign and 7 bits of fraction, which both types have.
            let sign = rng.u16(..2);
            let fraction = rng.u16(..128);
            let halvings = rng.u16(1..5);
            let bits = if is_bfloat { (127 - halvings) << 7 | fraction } else { (15 - halvings) << 10 | fraction << 3 };
            let place = index / columns * strides[0] + index % columns * strides[1];
            bytes[2 * place..][..2].copy_from_slice(&(sign << 15 | bits).to_le_bytes());
            values.push((1.0 - 2.0 * f64::from(sign)) * (1.0 + f64::from(fraction) / 128.0) / f64::from(1 << halvings));
        }
        Self { bytes, strides, scales: Vec::new(), zero_points: Vec::new(), values }
    }

    fn of_codes(rng: &mut Rng, [depth, columns]: [usize; 2], form: &Blocks) -> Self {
        let strides = if form.is_packed || rng.bool() { [1, depth] } else { [columns, 1] };
        let least = if form.signed { -(1 << (form.bits - 1)) } else { 0 };
        let codes = least..least + (1 << form.bits);
        let count = depth.div_ceil(form.len) * columns;
        let scales: Vec<f32> = random_values(rng, count).iter().map(|scale| scale / (1 << form.bits) as f32).collect();
        let zero_point_count = if rng.bool() { 1 } else { count };
        let zero_points: Vec<f32> = (0..zero_point_count).map(|_| rng.i32(codes.clone()) as f32).collect();
        let mut bytes = vec![0; depth * columns];
        let mut values = Vec::new();
        for index in 0..depth * columns {
            let code = rng.i32(codes.clone());
            let place = index / columns * strides[0] + index % columns * strides[1];
            if form.is_packed {
                bytes[place / 2] |= (code as u8) << (place % 2 * 4);
            } else {
                bytes[place] = code as u8;
            }
            let block = index / columns / form.len * columns + index % columns;
            values.push(f64::from((code as f32 - zero_points[block % zero_points.len()]) * scales[block]));
        }
        Self { bytes, strides, scales, zero_points, values }
    }

    fn check(&self, rng: &mut Rng, a: &[f32], shape @ [rows, depth, columns]: [usize; 3], encoding: Encoding) {
        let term =
            |row: usize, at: usize, column: usize| f64::from(a[row * depth + at]) * self.values[at * columns + column];
        let sum = |index: usize| (0..depth).map(|at| term(index / columns, at, index % columns)).sum();
        let sums: Vec<f64> = (0..rows * columns).map(sum).collect();
        let unaligned = [&[0], &self.bytes[..]].concat();
        let matrix = NarrowMatrix { bytes: &unaligned[1..], shape: [depth, columns], strides: self.strides, encoding };
        RandomEpilogue::new(rng, [rows, columns]).check(&teams(), &sums, 1e-4, shape, |team, epilogue, out, stride| {
            let packed = PackedMatrix::narrow(team, matrix);
            gemm(team, 0, Matrix::dense(a, [rows, depth]), &packed, epilogue, out, stride);
        });
    }
}

fn random_shape(rng: &mut Rng) -> [usize; 3] {
    let limits = [[4, 200, 150], [14, 100, 140], [330, 40, 20], [7, 1200, 70]];
    limits[rng.usize(..limits.len())].map(|limit| rng.usize(1..=limit))
}

#[test]
fn products_with_short_floats_match_the_plain_product() {
    let mut rng = Rng::with_seed(1);
    for _ in 0..60 {
        let shape @ [rows, depth, columns] = random_shape(&mut rng);
        let is_bfloat = rng.bool();
        let a = random_values(&mut rng, rows * depth);
        let weights = Weights::of_halves(&mut rng, [depth, columns], is_bfloat);
        weights.check(&mut rng, &a, shape, if is_bfloat { Encoding::Bf16 } else { Encoding::F16 });
    }
}

#[test]
fn products_with_blocks_match_the_plain_product() {
    let mut rng = Rng::with_seed(2);
    for _ in 0..200 {
        let [rows, depth, columns] = random_shape(&mut rng);
        let depth = depth.next_multiple_of(8);
        let (bits, is_packed, signed) =
            [(4, true, false), (4, false, true), (4, false, false), (8, false, rng.bool())][rng.usize(..4)];
        let len = [8, 16, 32, 32, 64, 128][rng.usize(..6)];
        let form = Blocks {
            bits,
            is_packed,
            signed,
            len,
            scales: &[],
            zero_points: &[],
            strides: [columns, 1],
            may_round_inputs: rng.bool(),
        };
        // Each 32 values hold a largest one and multiples of a 127th of it, so that rounding them to bytes loses nothing.
        let mut a = Vec::new();
        for index in 0..rows * depth {
            let steps = if index % depth % 32 == 3 { -127 } else { rng.i32(-127..=127) };
            a.push(steps as f32 / (128 << (index % depth / 32 % 3)) as f32);
        }
        let weights = Weights::of_codes(&mut rng, [depth, columns], &form);
        let blocks = Blocks { scales: &weights.scales, zero_points: &weights.zero_points, ..form };
        weights.check(&mut rng, &a, [rows, depth, columns], Encoding::Blocks(blocks));
    }
}

#[test]
fn an_input_that_is_not_finite_spoils_its_own_row_and_no_other() {
    let form = Blocks {
        bits: 4,
        is_packed: true,
        signed: false,
        len: 32,
        scales: &[1.0],
        zero_points: &[8.0],
        strides: [1, 1],
        may_round_inputs: true,
    };
    let matrix =
        NarrowMatrix { bytes: &[0x99; 16], shape: [32, 1], strides: [1, 32], encoding: Encoding::Blocks(form) };
    let mut a = [0.0; 4 * 32];
    a[5] = f32::NAN;
    a[32 + 9] = f32::INFINITY;
    a[3 * 32] = 127.0;
    for team in teams() {
        let mut out = [7.0; 4];
        gemm(
            &team,
            0,
            Matrix::dense(&a, [4, 32]),
            &PackedMatrix::narrow(&team, matrix),
            Default::default(),
            &mut out,
            1,
        );
        assert!(out[0].is_nan() && !out[1].is_finite() && out[2..] == [0.0, 127.0], "{team:?}: {out:?}");
    }
}
