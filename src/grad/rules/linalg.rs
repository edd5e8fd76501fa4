//! Linear algebra. Where a function reads one triangle of a symmetric matrix, the gradient is laid out as TensorFlow's.

use super::movement::pad_axes;
use super::{Backward, BackwardStep, Rule, rule};
use crate::builder::Value;
use crate::error::{Error, Result};
use crate::ops::{Linalg, Reducer};
use crate::tensor::DType;

pub(super) const RULES: &[Rule] = &[rule::<Linalg>];

impl Backward for Linalg {
    fn backward(&self, step: &BackwardStep) -> Result<()> {
        let [a, y, dy] = step.main();
        a.rank()?;
        let gradient = match *self {
            Self::Solve | Self::SolveTriangular { .. } | Self::SolveTridiagonal => return through_solver(*self, step),
            Self::Determinant => (dy * y.conjugate()).unsqueeze(&[-2, -1]) * adjoint(a.apply(Self::Inverse)),
            Self::LogDeterminant => {
                let size = step.gradient(1).real();
                let turn = (y.conjugate() * dy).imaginary();
                let factor = if a.dtype().is_complex() { size.with_imaginary(turn) } else { size };
                factor.unsqueeze(&[-2, -1]) * adjoint(a.apply(Self::Inverse))
            }
            Self::Inverse => -adjoint(y).matmul(dy).matmul(adjoint(y)),
            Self::Cholesky => {
                let inner = solve_triangular(adjoint(y), halved_lower(adjoint(y).matmul(dy)), false);
                let half = solve_triangular(adjoint(y), adjoint(inner), false) * 0.5;
                half + adjoint(half)
            }
            Self::Lu => through_lu(y, step.outputs[1], dy),
            Self::Qr { full } => through_qr(step, full)?,
            Self::Svd { full } => through_svd(step, full)?,
            Self::HermitianEigen => {
                let vectors = step.outputs[1];
                let turn =
                    step.gradients[1].map(|dv| inverse_gaps(y.real()).cast(a.dtype()) * adjoint(vectors).matmul(dv));
                let whole = vectors
                    .matmul(turn.into_iter().fold(diagonal(dy), |sum, turn| sum + turn))
                    .matmul(adjoint(vectors));
                halved_lower(whole + adjoint(whole))
            }
            Self::Eigen => through_eigen(step).cast(a.dtype()),
            // The function of [[A', G], [0, A']] has the gradient in its corner.
            Self::SquareRoot | Self::Logarithm => {
                let builder = step.builder;
                let size = a.size(-1);
                let rows = [[adjoint(a), dy], [builder.zeros(a.dtype(), a.shape()), adjoint(a)]]
                    .map(|row| builder.concat(&row, -1));
                builder.concat(&rows, -2).apply(*self).slice(-2, 0, size).slice(-1, size, i64::MAX)
            }
        };
        step.give(0, || gradient);
        Ok(())
    }
}

fn adjoint(x: Value) -> Value {
    x.move_axis(-1, -2).conjugate()
}

/// For each element of the matrices, the diagonal that it is on. Those above the main one are positive.
fn offsets(x: Value) -> Value {
    x.builder().iota(x.size(-1)) - x.builder().iota(x.size(-2)).unsqueeze(&[1])
}

fn band(x: Value, lowest: i64, highest: i64) -> Value {
    (offsets(x).greater_equal(lowest) & offsets(x).less_equal(highest)).select(x, 0.0)
}

fn halved_lower(x: Value) -> Value {
    band(x, i64::MIN, -1) + band(x, 0, 0) * 0.5
}

fn diagonal(values: Value) -> Value {
    let row = values.unsqueeze(&[-2]);
    band(row.broadcast(values.unsqueeze(&[-1]).shape()), 0, 0)
}

/// `1 / x`, but 0 where `x` is.
fn reciprocal(x: Value) -> Value {
    let is_zero = x.equal(0.0);
    is_zero.select(x.alike(0.0), x.alike(1.0) / is_zero.select(x.alike(1.0), x))
}

/// `1 / (values[j] - values[i])` in row `i` and column `j`.
fn inverse_gaps(values: Value) -> Value {
    reciprocal(values.unsqueeze(&[-2]) - values.unsqueeze(&[-1]))
}

fn solve_triangular<'b>(a: Value<'b>, b: Value<'b>, lower: bool) -> Value<'b> {
    a.builder().apply(Linalg::SolveTriangular { lower }, &[a, b])
}

/// `x` times the inverse of the adjoint of an upper triangle.
fn over_adjoint<'b>(x: Value<'b>, upper: Value<'b>) -> Value<'b> {
    adjoint(solve_triangular(upper, adjoint(x), false))
}

fn through_solver(solver: Linalg, step: &BackwardStep) -> Result<()> {
    let builder = step.builder;
    let [a, y, dy] = step.main();
    // Each element along the axis takes the place of the one `by` before it.
    let shifted = |x, axis, by: i64| builder.or_void(pad_axes(x, &[(axis, [builder.int(-by), builder.int(by)])]));
    let db = match solver {
        Linalg::SolveTriangular { lower } => solve_triangular(adjoint(a), dy, !lower),
        Linalg::SolveTridiagonal => {
            let bands = [(2, 1), (1, 0), (0, -1)].map(|(row, by)| shifted(a.slice(-2, row, row + 1), -1, by));
            builder.apply(solver, &[builder.concat(&bands, -2).conjugate(), dy])
        }
        _ => builder.apply(solver, &[adjoint(a), dy]),
    };
    step.give(1, || db);
    step.give(0, || match solver {
        Linalg::SolveTriangular { lower: true } => band(-db.matmul(adjoint(y)), i64::MIN, 0),
        Linalg::SolveTriangular { lower: false } => band(-db.matmul(adjoint(y)), 0, i64::MAX),
        Linalg::SolveTridiagonal => {
            let bands = [1, 0, -1].map(|by| (db * shifted(y.conjugate(), -2, by)).reduce(Reducer::Sum, &[-1], false));
            -builder.stack(&bands, -2)
        }
        _ => -db.matmul(adjoint(y)),
    });
    Ok(())
}

fn through_lu<'b>(factors: Value<'b>, order: Value<'b>, dy: Value<'b>) -> Value<'b> {
    let lower = offsets(factors).equal(0).select(factors.alike(1.0), band(factors, i64::MIN, -1));
    let upper = band(factors, 0, i64::MAX);
    let inner = band(adjoint(lower).matmul(band(dy, i64::MIN, -1)), i64::MIN, -1)
        + band(band(dy, 0, i64::MAX).matmul(adjoint(upper)), 0, i64::MAX);
    let permuted = over_adjoint(solve_triangular(adjoint(lower), inner, false), upper);
    let undo = order.unsqueeze(&[-2]).equal(factors.builder().iota(factors.size(-1)).unsqueeze(&[1]));
    undo.cast(factors.dtype()).matmul(permuted)
}

/// The leading columns of full factors. The others are any that complete the basis, so they can't have a gradient.
fn leading<'b>(x: Value<'b>, count: usize) -> Value<'b> {
    x.slice(-1, 0, count as i64)
}

fn undetermined() -> Error {
    Error::unsupported("the extra vectors of full matrices are not unique, so they have no gradient")
}

fn through_qr<'b>(step: &BackwardStep<'b>, full: bool) -> Result<Value<'b>> {
    let [a, q, dq] = step.main();
    let rows = a.known_size(-2)?;
    let columns = a.known_size(-1)?;
    if full && rows > columns && step.gradients[0].is_some() {
        return Err(undetermined());
    }
    let size = rows.min(columns);
    let [r, dr] = [step.outputs[1], step.gradient(1)].map(|x| x.slice(-2, 0, size as i64));
    // Columns past the square part are just multiplied by Q.
    let [rest, rest_gradient] = [a, dr].map(|x| x.slice(-1, size as i64, i64::MAX));
    let q = leading(q, size);
    let dq = leading(dq, size) + rest.matmul(adjoint(rest_gradient));
    let r = leading(r, size);
    let dr = leading(dr, size);
    let lower = halved_lower(r.matmul(adjoint(dr)) - adjoint(dq).matmul(q));
    let square = over_adjoint(dq + q.matmul(lower + adjoint(lower)), r);
    Ok(step.builder.concat(&[square, q.matmul(rest_gradient)], -1))
}

fn through_svd<'b>(step: &BackwardStep<'b>, full: bool) -> Result<Value<'b>> {
    let [a, values, gradient] = step.main();
    let rows = a.known_size(-2)?;
    let columns = a.known_size(-1)?;
    let size = rows.min(columns);
    let [u, v] = [1, 2].map(|side| leading(step.outputs[side], size));
    let mut whole = (u * gradient.real().cast(a.dtype()).unsqueeze(&[-2])).matmul(adjoint(v));
    let gaps = inverse_gaps(values.real().square()).cast(a.dtype());
    let row = values.unsqueeze(&[-2]);
    for (side, own, other, len) in [(1, u, v, rows), (2, v, u, columns)] {
        let Some(given) = step.gradients[side] else { continue };
        let along = adjoint(own).matmul(leading(given, size));
        let over_values = reciprocal(row);
        let skew = along - adjoint(along);
        let mut part = own.matmul(gaps * skew * row);
        if side == 2 && a.dtype().is_complex() {
            part = part + own.matmul(band(skew, 0, 0) * over_values * 0.5);
        }
        if len > size {
            part = part + (leading(given, size) - own.matmul(along)) * over_values;
        }
        if full && len > size {
            (len == size + 1).then_some(()).ok_or_else(undetermined)?;
            let [extra, extra_gradient] = [step.outputs[side], given].map(|x| x.slice(-1, size as i64, i64::MAX));
            part = part - extra.matmul(adjoint(extra_gradient)).matmul(own) * over_values;
        }
        whole = whole + if side == 1 { part.matmul(adjoint(other)) } else { other.matmul(adjoint(part)) };
    }
    Ok(whole)
}

fn through_eigen<'b>(step: &BackwardStep<'b>) -> Value<'b> {
    let [_, values, gradient] = step.main();
    let vectors = step.outputs[1];
    let (dtype, mut inner): (DType, _) = (values.dtype(), diagonal(gradient));
    if let Some(given) = step.gradients[1] {
        // The vectors keep their length of 1.
        let along = adjoint(vectors).matmul(given);
        let stretch = adjoint(vectors).matmul(vectors).matmul(band(along, 0, 0).real().cast(dtype));
        inner = inner + inverse_gaps(values).conjugate() * (along - stretch);
    }
    step.builder.apply(Linalg::Solve, &[adjoint(vectors), inner.matmul(adjoint(vectors))])
}
