//! The Schur form, and what follows from it: eigenvectors, and the square root and logarithm of a matrix.

use num_complex::Complex64;

use super::matrix::{Matrix, Rotation};
use crate::error::{Result, ensure};
use crate::limits;

type Square = Matrix<Complex64>;

/// Shifted QR steps take about three for each eigenvalue.
const MOST_STEPS: usize = 100;

/// A matrix as `basis triangle basis*`.
pub(super) struct Schur {
    basis: Square,
    triangle: Square,
}

impl Schur {
    pub(super) fn new(a: Square) -> Result<Self> {
        ensure!(!a.largest().is_nan(), "the matrix holds values that are not finite");
        let size = a.rows;
        let negligible = f64::EPSILON * a.largest();
        let mut form = Self { basis: Matrix::identity(size, size), triangle: a };
        for (column, row) in (0..size).flat_map(|column| (column + 2..size).map(move |row| (column, row))) {
            form.rotate(column + 1, row, form.triangle[(column + 1, column)], form.triangle[(row, column)]);
        }
        for last in (1..size).rev() {
            for step in 1.. {
                let first = (1..=last).rfind(|&row| form.triangle[(row, row - 1)].norm() <= negligible).unwrap_or(0);
                if first == last {
                    break;
                }
                ensure!(step < MOST_STEPS, "the eigenvalues don't converge");
                limits::check()?;
                form.chase(first, last, step % 10 == 0);
            }
        }
        Ok(Self { triangle: form.triangle.upper(size), ..form })
    }

    fn rotate(&mut self, p: usize, q: usize, a: Complex64, b: Complex64) {
        if b != Complex64::ZERO {
            let rotation = Rotation::onto_first(a, b);
            self.triangle.rotate_rows(p, q, rotation);
            self.triangle.rotate_columns(p, q, rotation);
            self.basis.rotate_columns(p, q, rotation);
        }
    }

    /// One QR step on a block, with Wilkinson's shift, or with an odd one to break a cycle.
    fn chase(&mut self, first: usize, last: usize, is_stuck: bool) {
        let t = &self.triangle;
        let corner = t[(last, last)];
        let below = t[(last, last - 1)];
        let half_gap = (t[(last - 1, last - 1)] - corner) / 2.0;
        let root = (half_gap * half_gap + t[(last - 1, last)] * below).sqrt();
        let nearer =
            if (half_gap + root).norm() < (half_gap - root).norm() { half_gap + root } else { half_gap - root };
        let shift = corner + if is_stuck { Complex64::new(0.6, 0.7) * below.norm() } else { nearer };
        self.rotate(first, first + 1, t[(first, first)] - shift, t[(first + 1, first)]);
        for row in first + 1..last {
            self.rotate(row, row + 1, self.triangle[(row, row - 1)], self.triangle[(row + 1, row - 1)]);
        }
    }

    /// The eigenvalues by rising magnitude, and their vectors with length 1.
    pub(super) fn eigen(&self) -> [Square; 2] {
        let t = &self.triangle;
        let size = self.triangle.rows;
        let mut vectors = Square::identity(size, size);
        let least_gap = f64::EPSILON * t.largest().max(f64::MIN_POSITIVE.sqrt());
        for (column, row) in (0..size).flat_map(|column| (0..column).rev().map(move |row| (column, row))) {
            let sum: Complex64 = (row + 1..=column).map(|at| t[(row, at)] * vectors[(at, column)]).sum();
            let gap = t[(column, column)] - t[(row, row)];
            vectors[(row, column)] = sum / if gap == Complex64::ZERO { least_gap.into() } else { gap };
        }
        let mut vectors = self.basis.times(&vectors);
        for column in 0..size {
            let length = (0..size).fold(0.0, |length, row| vectors[(row, column)].norm().hypot(length));
            vectors.scale_column(column, length.recip().into());
        }
        let mut order: Vec<usize> = (0..size).collect();
        order.sort_by(|&a, &b| t[(a, a)].norm().total_cmp(&t[(b, b)].norm()));
        let values = Matrix::row_vector(order.iter().map(|&index| t[(index, index)]));
        [values, Matrix::from_fn(size, size, |row, column| vectors[(row, order[column])])]
    }

    pub(super) fn square_root(&self) -> Square {
        self.restore(&triangular_root(&self.triangle))
    }

    /// Takes roots until the matrix is near the identity, where the logarithm's series converges fast.
    pub(super) fn logarithm(&self) -> Square {
        let size = self.triangle.rows;
        let excess =
            |t: &Square| Matrix::from_fn(size, size, |row, column| t[(row, column)] - f64::from(row == column));
        let mut root = self.triangle.clone();
        let mut factor = 1.0;
        while excess(&root).largest() * size as f64 > 0.25 && factor < 1e18 {
            root = triangular_root(&root);
            factor *= 2.0;
        }
        let x = excess(&root);
        let mut series = Square::identity(size, size).scaled(0.0);
        for order in (1..=24).rev() {
            let weight = f64::from(order).recip();
            series = x.times(&Matrix::from_fn(size, size, |row, column| {
                weight * f64::from(row == column) - series[(row, column)]
            }));
        }
        self.restore(&series.scaled(factor))
    }

    fn restore(&self, triangle: &Square) -> Square {
        self.basis.times(triangle).times(&self.basis.adjoint())
    }
}

fn triangular_root(t: &Square) -> Square {
    let mut root = t.clone();
    for column in 0..t.rows {
        root[(column, column)] = t[(column, column)].sqrt();
        for row in (0..column).rev() {
            let sum: Complex64 = (row + 1..column).map(|at| root[(row, at)] * root[(at, column)]).sum();
            root[(row, column)] = (t[(row, column)] - sum) / (root[(row, row)] + root[(column, column)]);
        }
    }
    root
}
