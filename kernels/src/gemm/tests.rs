use fastrand::Rng;

use super::*;
use crate::testing::{RandomEpilogue, assert_close, random_values, teams};

/// A matrix with random values, in a random one of several layouts.
struct Operand {
    values: Vec<f32>,
    shape: [usize; 2],
    strides: [usize; 2],
}

impl Operand {
    fn new(rng: &mut Rng, shape @ [rows, columns]: [usize; 2]) -> Self {
        let layouts = [[columns, 1], [columns + 3, 1], [1, rows], [1, rows + 1], [2 * columns, 2], [0, 1]];
        let strides = layouts[rng.usize(..layouts.len())];
        Self { values: random_values(rng, crate::memory::span(shape, strides)), shape, strides }
    }

    fn matrix(&self) -> Matrix<'_> {
        Matrix::strided(&self.values, self.shape, self.strides)
    }

    fn times(&self, other: &Self) -> Vec<f64> {
        let at = |m: &Self, i: usize, j: usize| f64::from(m.values[i * m.strides[0] + j * m.strides[1]]);
        let entry = |i, j| (0..self.shape[1]).map(|k| at(self, i, k) * at(other, k, j)).sum();
        (0..self.shape[0]).flat_map(|i| (0..other.shape[1]).map(move |j| entry(i, j))).collect()
    }
}

fn random_shape(rng: &mut Rng) -> [usize; 3] {
    let limits = [[3, 70, 300], [20, 40, 140], [600, 20, 20], [15, 2600, 40], [30, 200, 6], [4, 4, 4]];
    limits[rng.usize(..limits.len())].map(|limit| rng.usize(..=limit))
}

#[test]
fn gemm_matches_the_plain_product_at_any_thread_count() {
    let mut rng = Rng::with_seed(1);
    let teams = teams();
    for _ in 0..400 {
        let shape @ [m, k, n] = random_shape(&mut rng);
        let a = Operand::new(&mut rng, [m, k]);
        let b = Operand::new(&mut rng, [k, n]);
        let scale = rng.bool().then(|| random_values(&mut rng, n));
        let mut sums = a.times(&b);
        sums.iter_mut().zip(scale.iter().flatten().cycle()).for_each(|(sum, &scale)| *sum *= f64::from(scale));
        let unaligned = [&[0], bytes_of(&b.values)].concat();
        let b = Matrix::from_bytes(&unaligned[1..], b.shape, b.strides);
        RandomEpilogue::new(&mut rng, [m, n]).check(&teams, &sums, 1e-4, shape, |team, epilogue, out, stride| {
            gemm(
                team,
                k + team.threads() / 2,
                a.matrix(),
                &PackedMatrix::new(team, b, scale.as_deref()),
                epilogue,
                out,
                stride,
            );
        });
    }
}

#[test]
fn matmul_matches_the_plain_product() {
    let mut rng = Rng::with_seed(2);
    let teams = teams();
    for _ in 0..300 {
        let shape @ [m, k, n] = random_shape(&mut rng);
        let batch = rng.usize(..5);
        let pairs: Vec<_> =
            (0..batch).map(|_| (Operand::new(&mut rng, [m, k]), Operand::new(&mut rng, [k, n]))).collect();
        let expected: Vec<f32> = pairs.iter().flat_map(|(a, b)| a.times(b)).map(|sum| sum as f32).collect();
        for team in &teams {
            let mut out = vec![f32::NAN; expected.len()];
            matmul(team, batch, &|index| (pairs[index].0.matrix(), pairs[index].1.matrix()), &mut out);
            assert_close(&out, &expected, 1e-5, 1e-4, (team, shape));
        }
    }
}

#[test]
#[should_panic(expected = "too few values")]
fn a_matrix_whose_extent_overflows_is_refused() {
    Matrix::strided(&[0.0; 4], [3, 2], [1 << (usize::BITS - 1), 1]);
}
