//! Small dense matrices of `f64` or its complex numbers, and the unitary steps that decompositions are made of.

use std::ops::{Index, IndexMut};

use num_complex::{Complex64, ComplexFloat};

use crate::tensor::Number;

pub(super) trait Scalar: ComplexFloat<Real = f64> + From<f64> + Number {
    /// The number over its magnitude; 1 for zero.
    fn phase(self) -> Self {
        if self == Self::ZERO { Self::ONE } else { self.scaled(self.abs().recip()) }
    }

    fn scaled(self, factor: f64) -> Self {
        self * factor.into()
    }
}

impl Scalar for f64 {}
impl Scalar for Complex64 {}

#[derive(Clone)]
pub(super) struct Matrix<T> {
    pub(super) rows: usize,
    pub(super) columns: usize,
    pub(super) values: Vec<T>,
}

impl<T> Index<(usize, usize)> for Matrix<T> {
    type Output = T;
    fn index(&self, (row, column): (usize, usize)) -> &T {
        &self.values[row * self.columns + column]
    }
}

impl<T> IndexMut<(usize, usize)> for Matrix<T> {
    fn index_mut(&mut self, (row, column): (usize, usize)) -> &mut T {
        &mut self.values[row * self.columns + column]
    }
}

impl<T: Scalar> Matrix<T> {
    pub(super) fn from_fn(rows: usize, columns: usize, element: impl Fn(usize, usize) -> T) -> Self {
        Self { rows, columns, values: (0..rows * columns).map(|at| element(at / columns, at % columns)).collect() }
    }

    pub(super) fn row_vector(values: impl IntoIterator<Item = T>) -> Self {
        let values: Vec<T> = values.into_iter().collect();
        Self { rows: 1, columns: values.len(), values }
    }

    pub(super) fn identity(rows: usize, columns: usize) -> Self {
        Self::from_fn(rows, columns, |row, column| if row == column { T::ONE } else { T::ZERO })
    }

    /// The first rows, with zeros below the diagonal.
    pub(super) fn upper(&self, rows: usize) -> Self {
        Self::from_fn(rows, self.columns, |row, column| if row <= column { self[(row, column)] } else { T::ZERO })
    }

    pub(super) fn adjoint(&self) -> Self {
        Self::from_fn(self.columns, self.rows, |row, column| self[(column, row)].conj())
    }

    pub(super) fn diagonal(&self) -> impl Iterator<Item = T> {
        (0..self.rows.min(self.columns)).map(|index| self[(index, index)])
    }

    /// The largest magnitude, or NaN if an element is not finite.
    pub(super) fn largest(&self) -> f64 {
        let is_finite = self.values.iter().all(|value| value.is_finite());
        if is_finite { self.values.iter().map(|value| value.abs()).fold(0.0, f64::max) } else { f64::NAN }
    }

    pub(super) fn scaled(mut self, factor: f64) -> Self {
        self.values.iter_mut().for_each(|value| *value = value.scaled(factor));
        self
    }

    pub(super) fn times(&self, other: &Self) -> Self {
        let term = |row, column, inner| self[(row, inner)] * other[(inner, column)];
        let dot = |row, column| (0..self.columns).fold(T::ZERO, |sum, inner| sum + term(row, column, inner));
        Self::from_fn(self.rows, other.columns, dot)
    }

    pub(super) fn swap_rows(&mut self, a: usize, b: usize) {
        (0..self.columns).for_each(|column| self.values.swap(a * self.columns + column, b * self.columns + column));
    }

    pub(super) fn swap_columns(&mut self, a: usize, b: usize) {
        self.values.chunks_mut(self.columns).for_each(|row| row.swap(a, b));
    }

    pub(super) fn update_row(&mut self, row: usize, change: impl Fn(T) -> T) {
        self.values[row * self.columns..][..self.columns].iter_mut().for_each(|value| *value = change(*value));
    }

    pub(super) fn scale_column(&mut self, column: usize, factor: T) {
        self.values.chunks_mut(self.columns).for_each(|row| row[column] = row[column] * factor);
    }

    /// Subtracts a multiple of one row from another, from a column on.
    pub(super) fn eliminate(&mut self, target: usize, source: usize, factor: T, first: usize) {
        let ranges = [target, source].map(|row| row * self.columns + first..(row + 1) * self.columns);
        let [target, source] = self.values.get_disjoint_mut(ranges).expect("the rows differ");
        target.iter_mut().zip(source).for_each(|(value, other)| *value = *value - factor * *other);
    }

    /// Multiplies by the rotation from the left.
    pub(super) fn rotate_rows(&mut self, p: usize, q: usize, Rotation { cos, sin }: Rotation<T>) {
        for column in 0..self.columns {
            let a = self[(p, column)];
            let b = self[(q, column)];
            self[(p, column)] = cos * a + sin * b;
            self[(q, column)] = cos.conj() * b - sin.conj() * a;
        }
    }

    /// Multiplies by the rotation's inverse from the right.
    pub(super) fn rotate_columns(&mut self, p: usize, q: usize, Rotation { cos, sin }: Rotation<T>) {
        for row in self.values.chunks_mut(self.columns) {
            (row[p], row[q]) = (cos.conj() * row[p] + sin.conj() * row[q], cos * row[q] - sin * row[p]);
        }
    }
}

/// The unitary matrix `[[cos, sin], [-sin*, cos*]]`.
#[derive(Clone, Copy)]
pub(super) struct Rotation<T> {
    cos: T,
    sin: T,
}

impl<T: Scalar> Rotation<T> {
    /// Turns the column `[a, b]` into `[its length, 0]`.
    pub(super) fn onto_first(a: T, b: T) -> Self {
        match a.abs().hypot(b.abs()) {
            ..f64::MIN_POSITIVE => Self { cos: T::ONE, sin: T::ZERO },
            length => Self { cos: a.conj().scaled(length.recip()), sin: b.conj().scaled(length.recip()) },
        }
    }

    /// The smallest rotation that, applied on both sides, makes the Hermitian `[[a, b], [b*, d]]` diagonal.
    pub(super) fn diagonalizing(a: f64, b: T, d: f64) -> Self {
        let ratio = (a - d) / (2.0 * b.abs());
        let tan = (ratio + if ratio > 0.0 { ratio.hypot(1.0) } else { -ratio.hypot(1.0) }).recip();
        Self::onto_first(T::ONE, if b == T::ZERO { b } else { b.phase().conj().scaled(tan) })
    }
}
