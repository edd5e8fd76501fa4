//! Arithmetic on rows, element by element, on one thread.

use crate::Team;
use crate::simd::{Simd, dispatch};

/// A function of two values.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Operation {
    /// `a + b`
    Add,
    /// `a - b`
    Sub,
    /// `a * b`
    Mul,
    /// `a / b`
    Div,
    /// The larger, or NaN if either is.
    Max,
    /// The smaller, or NaN if either is.
    Min,
    /// `a`, times `b` where `a` is negative.
    Leak,
}

/// A function of one value that the processor computes exactly.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Function {
    /// The absolute value.
    Abs,
    /// The square root.
    Sqrt,
    /// The largest whole number that is no larger.
    Floor,
    /// The nearest whole number, and of two the even one.
    Round,
}

/// An operand of [`combine`] or [`map`].
#[derive(Clone, Copy, Debug)]
pub enum Side<'a> {
    /// At least as many values as the output has.
    Row(&'a [f32]),
    /// One value for all.
    Single(f32),
    /// What the output holds before.
    Output,
}

/// Writes `op(a, b)` to `out`.
pub fn combine(team: &Team, op: Operation, a: Side<'_>, b: Side<'_>, out: &mut [f32]) {
    let len = out.len();
    let to = out.as_mut_ptr();
    let spread = [a, b].map(|side| [if let Side::Single(value) = side { value } else { 0.0 }; crate::simd::MAX_LANES]);
    let cursor = |side, spread: &[f32]| match side {
        Side::Row(values) => Cursor { start: values[..len].as_ptr(), step: 1 },
        Side::Single(_) => Cursor { start: spread.as_ptr(), step: 0 },
        Side::Output => Cursor { start: to, step: 1 },
    };
    let a = cursor(a, &spread[0]);
    let b = cursor(b, &spread[1]);
    // SAFETY: each cursor that moves has `len` values, and each that doesn't has a vector's.
    unsafe { dispatch!(team, combine_row(op, a, b, to, len)) }
}

/// Writes `function(x)` to `out`.
pub fn map(team: &Team, function: Function, x: Side<'_>, out: &mut [f32]) {
    dispatch!(team, map_row(function, x, out));
}

/// Plain loops, which the compiler vectorises for the level that they are inlined into.
#[inline(always)]
fn map_row<V: Simd>(function: Function, x: Side<'_>, out: &mut [f32]) {
    #[inline(always)]
    fn each(x: Side<'_>, out: &mut [f32], function: impl Fn(f32) -> f32) {
        match x {
            Side::Row(values) => {
                for (&value, out) in values[..out.len()].iter().zip(out) {
                    *out = function(value);
                }
            }
            Side::Single(value) => out.fill(function(value)),
            Side::Output => {
                for value in out {
                    *value = function(*value);
                }
            }
        }
    }
    V::outlined(
        #[inline(always)]
        move || match function {
            Function::Abs => each(x, out, f32::abs),
            Function::Sqrt => each(x, out, f32::sqrt),
            Function::Floor => each(x, out, f32::floor),
            Function::Round => each(x, out, f32::round_ties_even),
        },
    );
}

#[derive(Clone, Copy)]
struct Cursor {
    start: *const f32,
    step: usize,
}

/// # Safety
/// The cursors and the output must be good for `len` values.
#[inline(always)]
unsafe fn combine_row<V: Simd>(op: Operation, a: Cursor, b: Cursor, to: *mut f32, len: usize) {
    macro_rules! row {
        (|$a:ident, $b:ident| $result:expr) => {{
            let mut left = a.start;
            let mut right = b.start;
            let mut at = 0;
            // SAFETY: the caller's promise, and `at` stays below `len`.
            unsafe {
                while at + 4 * V::LANES <= len {
                    for _ in 0..4 {
                        let $a = V::read(left);
                        let $b = V::read(right);
                        $result.write(to.add(at));
                        left = left.add(a.step * V::LANES);
                        right = right.add(b.step * V::LANES);
                        at += V::LANES;
                    }
                }
                while at + V::LANES <= len {
                    let $a = V::read(left);
                    let $b = V::read(right);
                    $result.write(to.add(at));
                    left = left.add(a.step * V::LANES);
                    right = right.add(b.step * V::LANES);
                    at += V::LANES;
                }
                if at < len {
                    let $a = V::read_partial(left, len - at);
                    let $b = V::read_partial(right, len - at);
                    $result.write_partial(to.add(at), len - at);
                }
            }
        }};
    }
    match op {
        Operation::Add => row!(|a, b| a + b),
        Operation::Sub => row!(|a, b| a - b),
        Operation::Mul => row!(|a, b| a * b),
        Operation::Div => row!(|a, b| a / b),
        Operation::Max => row!(|a, b| V::select(a.eq(a), a.max(b), a)),
        Operation::Min => row!(|a, b| V::select(a.eq(a), a.min(b), a)),
        Operation::Leak => row!(|a, b| V::select(a.lt(V::zero()), a * b, a)),
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::testing::{assert_close, random_values, teams};

    type Formula = fn(f32, f32) -> f32;

    #[test]
    fn functions_are_exact() {
        let values = [-2.5, -0.25, 0.5, 1.5, 4.0, 9e9, f32::INFINITY, f32::NAN].repeat(9);
        let table = [
            (Function::Abs, [2.5, 0.25, 0.5, 1.5, 4.0, 9e9, f32::INFINITY, f32::NAN]),
            (
                Function::Sqrt,
                [f32::NAN, f32::NAN, 0.5f32.sqrt(), 1.5f32.sqrt(), 2.0, 9e9f32.sqrt(), f32::INFINITY, f32::NAN],
            ),
            (Function::Floor, [-3.0, -1.0, 0.0, 1.0, 4.0, 9e9, f32::INFINITY, f32::NAN]),
            (Function::Round, [-2.0, 0.0, 0.0, 2.0, 4.0, 9e9, f32::INFINITY, f32::NAN]),
        ];
        for (team, (function, expected)) in teams().iter().flat_map(|team| table.map(|row| (team, row))) {
            for x in [Side::Row(&values), Side::Output] {
                let mut out = values[..69].to_vec();
                map(team, function, x, &mut out);
                assert_close(&out, &expected.repeat(9)[..69], 0.0, 0.0, (team, function));
            }
        }
    }

    #[test]
    fn every_pairing_of_sides_matches_the_formula() {
        let table: [(Operation, Formula); 7] = [
            (Operation::Add, |a, b| a + b),
            (Operation::Sub, |a, b| a - b),
            (Operation::Mul, |a, b| a * b),
            (Operation::Div, |a, b| a / b),
            (Operation::Max, |a, b| if a > b || a.is_nan() { a } else { b }),
            (Operation::Min, |a, b| if a < b || a.is_nan() { a } else { b }),
            (Operation::Leak, |a, b| if a < 0.0 { a * b } else { a }),
        ];
        let mut rng = fastrand::Rng::with_seed(6);
        for (op, formula) in table.repeat(20) {
            let len = rng.usize(1..150);
            let [mut row, mut before] = [len, len].map(|len| random_values(&mut rng, len));
            row[rng.usize(..len)] = f32::NAN;
            before[rng.usize(..len)] = f32::NAN;
            let [a, b] = [(); 2].map(|()| [Side::Row(&row), Side::Single(0.25), Side::Output][rng.usize(..3)]);
            let read = |side, at: usize| match side {
                Side::Row(values) => values[at],
                Side::Single(value) => value,
                Side::Output => before[at],
            };
            let expected: Vec<f32> = (0..len).map(|at| formula(read(a, at), read(b, at))).collect();
            for team in teams() {
                let mut out = before.clone();
                combine(&team, op, a, b, &mut out);
                assert_close(&out, &expected, 0.0, 0.0, (&team, op));
            }
        }
    }
}
