//! Element-wise operators from bytes to bytes.

use super::convert::Convert;
use super::quantize::Rounding;
use super::{Quantization, number};
use crate::Team;
use crate::simd::{Arithmetic, dispatch};

/// The work for one value, in the units of [`Team::tasks_for`].
const COST: usize = 6;

/// The byte nearest to `clamp(left + right)` or `clamp(left * right)`, where the left operand is bytes.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct ByteArithmetic {
    /// Whether the operands are multiplied, and not added.
    pub multiplies: bool,
    /// That of the left operand.
    pub left: Quantization,
    /// The least and the greatest value, which may be infinite.
    pub limits: [f32; 2],
    /// That of the result. Its scale must be positive, and is divided into the other factors beforehand.
    pub result: Quantization,
}

/// The right operand of [`ByteArithmetic`].
#[derive(Clone, Copy, Debug)]
pub enum RightOperand<'a> {
    /// One for each byte on the left.
    Bytes(&'a [u8], Quantization),
    /// Rows of this length, each of which meets an equal share of the rows on the left.
    Floats(&'a [f32], usize),
}

impl ByteArithmetic {
    /// Writes the results to `out`, which must be as long as `left`.
    pub fn run(&self, team: &Team, left: &[u8], right: RightOperand<'_>, out: &mut [u8]) {
        assert_eq!(left.len(), out.len());
        if out.is_empty() {
            return;
        }
        let chunk = team.chunk_len(out.len(), COST);
        match right {
            RightOperand::Bytes(right, quantization) => {
                assert_eq!(right.len(), out.len());
                team.for_chunks(out, chunk, |index, out| {
                    dispatch!(
                        team,
                        with_bytes(self, &left[index * chunk..], &right[index * chunk..], quantization, out)
                    )
                });
            }
            RightOperand::Floats(right, row_len) => {
                assert!(right.len().is_multiple_of(row_len) && out.len().is_multiple_of(right.len()));
                let repeats = out.len() / right.len();
                let rows = chunk.div_ceil(row_len);
                team.for_chunks(out, rows * row_len, |index, out| {
                    dispatch!(team, with_floats(self, left, right, [repeats, row_len], index * rows, out))
                });
            }
        }
    }
}

#[inline(always)]
fn with_bytes<V: Convert>(op: &ByteArithmetic, left: &[u8], right: &[u8], theirs: Quantization, out: &mut [u8]) {
    let ours = op.left;
    let len = out.len();
    assert!(left.len() >= len && right.len() >= len);
    let rounding = Rounding::within(op.result, op.limits);
    let multiplies = op.multiplies;
    let our_zero = V::splat(number(ours.zero_point, ours.signed));
    let their_zero = V::splat(number(theirs.zero_point, theirs.signed));
    let our_scale = V::splat(ours.scale / op.result.scale);
    let their_scale = V::splat(if multiplies { theirs.scale } else { theirs.scale / op.result.scale });
    for at in (0..len).step_by(2 * V::LANES) {
        // SAFETY: no access passes `len`, which all three slices have.
        unsafe {
            let mut values = V::read_bytes_up_to(left.as_ptr().add(at), ours.signed, len - at);
            let others = V::read_bytes_up_to(right.as_ptr().add(at), theirs.signed, len - at);
            for (value, other) in values.iter_mut().zip(others) {
                *value = combine(multiplies, *value - our_zero, our_scale, (other - their_zero) * their_scale);
            }
            rounding.write(values, out.as_mut_ptr().add(at), len - at);
        }
    }
}

/// `out` holds whole rows from `first_row` on.
#[inline(always)]
fn with_floats<V: Convert>(
    op: &ByteArithmetic,
    left: &[u8],
    right: &[f32],
    [repeats, len]: [usize; 2],
    first_row: usize,
    out: &mut [u8],
) {
    let ours = op.left;
    let rounding = Rounding::within(op.result, op.limits);
    let multiplies = op.multiplies;
    let our_zero = V::splat(number(ours.zero_point, ours.signed));
    let our_scale = V::splat(ours.scale / op.result.scale);
    let their_scale = V::splat(if multiplies { 1.0 } else { op.result.scale.recip() });
    for (row, out) in (first_row..).zip(out.chunks_exact_mut(len)) {
        let left = &left[row * len..][..len];
        let right = &right[row / repeats * len..][..len];
        for at in (0..len).step_by(2 * V::LANES) {
            let others = [V::load_partial(&right[at..]), V::load_partial(&right[len.min(at + V::LANES)..])];
            // SAFETY: no access passes `len`, which both rows have.
            unsafe {
                let mut values = V::read_bytes_up_to(left.as_ptr().add(at), ours.signed, len - at);
                for (value, other) in values.iter_mut().zip(others) {
                    *value = combine(multiplies, *value - our_zero, our_scale, other * their_scale);
                }
                rounding.write(values, out.as_mut_ptr().add(at), len - at);
            }
        }
    }
}

#[inline(always)]
fn combine<V: Arithmetic>(multiplies: bool, value: V, scale: V, other: V) -> V {
    if multiplies { value * scale * other } else { value.mul_add(scale, other) }
}
