//! Decompositions with unitary factors, by Householder's reflections and Jacobi's rotations.
//!
//! The signs of such factors are a matter of convention. These methods, in this order of steps, give TensorFlow's for
//! every QR decomposition and for the singular vectors of small real matrices.

use std::cmp::Ordering;

use super::matrix::{Matrix, Rotation, Scalar};

/// Jacobi's methods converge quadratically, and need about ten sweeps.
const MOST_SWEEPS: usize = 100;

/// The matrix `I - weight v v*`, where `v` is zero before `first`.
struct Reflection<T> {
    first: usize,
    vector: Vec<T>,
    weight: T,
}

impl<T: Scalar> Reflection<T> {
    /// Clears a column below the diagonal.
    fn clearing(a: &Matrix<T>, step: usize) -> Self {
        let head = a[(step, step)];
        let tail = length_below(a, step + 1, step);
        if tail == 0.0 && head.im() == 0.0 {
            return Self { first: step, vector: Vec::new(), weight: T::ZERO };
        }
        let image: T = (head.abs().hypot(tail) * if head.re() >= 0.0 { -1.0 } else { 1.0 }).into();
        let vector = (step..a.rows).map(|row| if row == step { T::ONE } else { a[(row, step)] / (head - image) });
        Self { first: step, vector: vector.collect(), weight: ((image - head) / image).conj() }
    }

    fn apply(&self, a: &mut Matrix<T>, weight: T) {
        let mut sums = vec![T::ZERO; a.columns];
        for (row, v) in (self.first..).zip(&self.vector) {
            sums.iter_mut().enumerate().for_each(|(column, sum)| *sum = *sum + v.conj() * a[(row, column)]);
        }
        for (row, &v) in (self.first..).zip(&self.vector) {
            sums.iter().enumerate().for_each(|(column, &sum)| a[(row, column)] = a[(row, column)] - weight * v * sum);
        }
    }
}

fn length_below<T: Scalar>(a: &Matrix<T>, first: usize, column: usize) -> f64 {
    (first..a.rows).fold(0.0, |length, row| a[(row, column)].abs().hypot(length))
}

/// Leaves R in the upper triangle of `a`, and gives the first columns of Q. With `swaps`, the longest column goes first
/// in each step, there as in `a`.
pub(super) fn qr<T: Scalar>(a: &mut Matrix<T>, q_columns: usize, mut swaps: Option<&mut Matrix<T>>) -> Matrix<T> {
    let mut reflections = Vec::new();
    for step in 0..a.rows.min(a.columns) {
        if let Some(swaps) = &mut swaps {
            let lengths = (step..a.columns).rev().map(|column| (length_below(a, step, column), column));
            let longest = lengths.max_by(|a, b| a.0.total_cmp(&b.0)).map_or(step, |(_, column)| column);
            a.swap_columns(step, longest);
            swaps.swap_columns(step, longest);
        }
        let reflection = Reflection::clearing(a, step);
        reflection.apply(a, reflection.weight);
        reflections.push(reflection);
    }
    let mut q = Matrix::identity(a.rows, q_columns);
    reflections.iter().rev().for_each(|reflection| reflection.apply(&mut q, reflection.weight.conj()));
    q
}

/// Calls `annul` for each pair of elements off the diagonal that still matters, until none does.
fn sweep<T: Scalar>(a: &mut Matrix<T>, mut annul: impl FnMut(&mut Matrix<T>, usize, usize)) {
    for _ in 0..MOST_SWEEPS {
        let negligible = 2.0 * f64::EPSILON * a.largest();
        let mut is_done = true;
        for (p, q) in (1..a.rows).flat_map(|p| (0..p).map(move |q| (p, q))) {
            if a[(p, q)].abs().max(a[(q, p)].abs()) > negligible {
                annul(a, p, q);
                is_done = false;
            }
        }
        if is_done {
            break;
        }
    }
}

/// Sorts by selection, and moves the columns of the matrices along.
fn sort_with_columns<T: Scalar>(values: &mut [f64], descending: bool, matrices: &mut [&mut Matrix<T>]) {
    for place in 0..values.len() {
        let goes_first = |a: f64, b: f64| if descending { a > b } else { a < b };
        let next =
            (place..values.len()).fold(place, |best, at| if goes_first(values[at], values[best]) { at } else { best });
        values.swap(place, next);
        matrices.iter_mut().for_each(|matrix| matrix.swap_columns(place, next));
    }
}

/// The ascending eigenvalues, and the eigenvectors, of the Hermitian matrix with this lower triangle.
pub(super) fn hermitian_eigen<T: Scalar>(lower: &Matrix<T>) -> [Matrix<T>; 2] {
    let element = |row, column| match usize::cmp(&row, &column) {
        Ordering::Greater => lower[(row, column)],
        Ordering::Equal => lower[(row, column)].re().into(),
        Ordering::Less => lower[(column, row)].conj(),
    };
    let mut a = Matrix::from_fn(lower.rows, lower.rows, element);
    let mut vectors = Matrix::identity(lower.rows, lower.rows);
    if a.largest().is_nan() {
        return [Matrix::row_vector(a.diagonal()).scaled(f64::NAN), vectors.scaled(f64::NAN)];
    }
    sweep(&mut a, |a, p, q| {
        let rotation = Rotation::diagonalizing(a[(p, p)].re(), a[(p, q)], a[(q, q)].re());
        a.rotate_rows(p, q, rotation);
        a.rotate_columns(p, q, rotation);
        vectors.rotate_columns(p, q, rotation);
    });
    let mut values: Vec<f64> = a.diagonal().map(|value| value.re()).collect();
    sort_with_columns(&mut values, false, &mut [&mut vectors]);
    [Matrix::row_vector(values.into_iter().map(Into::into)), vectors]
}

/// The descending singular values, and the left and right vectors: all of them if `full`.
pub(super) fn singular<T: Scalar>(a: Matrix<T>, full: bool) -> [Matrix<T>; 3] {
    let size = a.rows.min(a.columns);
    let is_wide = a.rows < a.columns;
    // An element that is not finite makes all of the results NaN.
    let factor = if a.largest().is_finite() { 1.0 } else { f64::NAN };
    let mut tall = if is_wide { a.adjoint() } else { a };
    let mut v = Matrix::identity(size, size);
    let long = if full { tall.rows } else { size };
    let (mut u, mut square) =
        if tall.rows == size { (v.clone(), tall) } else { (qr(&mut tall, long, Some(&mut v)), tall.upper(size)) };
    if is_wide {
        (u, square, v) = (v, square.adjoint(), u);
    }
    sweep(&mut square, |a, p, q| {
        if [(p, p), (p, q), (q, p), (q, q)].iter().any(|&at| a[at].im() != 0.0) {
            make_real(a, p, q, &mut u, &mut v);
        }
        let trace = (a[(p, p)] + a[(q, q)]).re();
        let skew = (a[(q, p)] - a[(p, q)]).re();
        let sign = if skew == 0.0 { trace.signum() } else { skew.signum() };
        let symmetrizing = Rotation::onto_first((trace * sign).into(), skew.abs().into());
        a.rotate_rows(p, q, symmetrizing);
        u.rotate_columns(p, q, symmetrizing);
        let rotation = Rotation::diagonalizing(a[(p, p)].re(), a[(p, q)].re().into(), a[(q, q)].re());
        a.rotate_rows(p, q, rotation);
        [a, &mut u, &mut v].into_iter().for_each(|matrix| matrix.rotate_columns(p, q, rotation));
    });
    square.diagonal().enumerate().for_each(|(column, value)| u.scale_column(column, value.phase()));
    let mut values: Vec<f64> = square.diagonal().map(|value| value.abs()).collect();
    sort_with_columns(&mut values, true, &mut [&mut u, &mut v]);
    [Matrix::row_vector(values.into_iter().map(Into::into)), u, v].map(|part| part.scaled(factor))
}

/// Makes the four elements at two indices real, keeping `u a v*`.
fn make_real<T: Scalar>(a: &mut Matrix<T>, p: usize, q: usize, u: &mut Matrix<T>, v: &mut Matrix<T>) {
    let rotation = Rotation::onto_first(a[(p, p)], a[(q, p)]);
    a.rotate_rows(p, q, rotation);
    u.rotate_columns(p, q, rotation);
    let turn = a[(p, q)].phase().conj();
    a.scale_column(q, turn);
    v.scale_column(q, turn);
    let turn = a[(q, q)].phase();
    a.update_row(q, |value| value * turn.conj());
    u.scale_column(q, turn);
}
