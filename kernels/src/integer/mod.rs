//! Kernels for quantised networks. Products and convolutions of bytes are exact at every level. Sums wrap at 32 bits.
//!
//! The left operand is taken as unsigned and the right one as signed, by moving their zero points. The bytes are
//! multiplied as they are, and the zero points come in afterwards, through the sums of rows and of columns.

mod conv;
mod convert;
mod depthwise;
pub(crate) mod dot;
mod elementwise;
mod output;
mod pack;
mod pool;
mod product;
mod quantize;
mod rows;
mod table;
#[cfg(test)]
mod tests;
mod tile;
mod wide;

use crate::Team;
use crate::memory::product;
pub use conv::{IntegerImage, PackedIntegerConv};
pub use elementwise::{ByteArithmetic, RightOperand};
use output::Sink;
pub use output::{IntegerOutput, Requantization, Scaling};
pub use pack::PackedIntegers;
pub use pool::max_pool_bytes;
pub use quantize::{Quantization, dequantize, quantize};
use rows::Rows;
pub use table::look_up;

/// A dense row-major matrix of `u8` or `i8`, which stand for their difference from a zero point.
#[derive(Clone, Copy, Debug)]
pub struct IntegerMatrix<'a> {
    /// The elements' bits.
    pub bytes: &'a [u8],
    /// Rows and columns.
    pub shape: [usize; 2],
    /// Whether the elements and the zero points are `i8`.
    pub signed: bool,
    /// One for all elements, or one for each row of a left operand or each column of a right one.
    pub zero_points: &'a [u8],
}

impl IntegerMatrix<'_> {
    fn check(&self, zero_point_axis: usize) {
        assert_eq!(self.bytes.len(), product(self.shape), "the matrix has the wrong length");
        let count = self.zero_points.len();
        assert!(count == 1 || count == self.shape[zero_point_axis], "the zero points have the wrong length");
    }

    fn zero_point(&self, index: usize) -> u8 {
        self.zero_points[index.min(self.zero_points.len() - 1)]
    }

    /// The bit whose inversion, in elements and zero points alike, makes them signed or unsigned.
    fn flip_to(&self, signed: bool) -> u8 {
        flip(self.signed != signed)
    }
}

/// The bit whose inversion changes a byte's sign, if that is wanted.
#[inline(always)]
fn flip(is_wanted: bool) -> u8 {
    if is_wanted { 0x80 } else { 0 }
}

#[inline(always)]
fn number(byte: u8, signed: bool) -> f32 {
    if signed { f32::from(byte as i8) } else { f32::from(byte) }
}

/// Writes `a × b` to the output.
///
/// ```
/// use defrost_kernels::{IntegerMatrix, IntegerOutput, PackedIntegers, Team, integer_gemm};
///
/// let team = Team::new(1);
/// let weights = IntegerMatrix { bytes: &[127, 127], shape: [2, 1], signed: true, zero_points: &[0] };
/// let values = IntegerMatrix { bytes: &[255, 255], shape: [1, 2], signed: false, zero_points: &[1] };
/// let mut out = [0];
/// integer_gemm(&team, values, &PackedIntegers::new(&team, weights), IntegerOutput::Sums(&mut out));
/// assert_eq!(out, [2 * 254 * 127]);
/// ```
pub fn integer_gemm(team: &Team, a: IntegerMatrix<'_>, b: &PackedIntegers, output: IntegerOutput<'_>) {
    a.check(0);
    assert_eq!(a.shape[1], b.shape[0], "the operands don't match");
    product::multiply(team, Rows::Matrix(a), std::slice::from_ref(b), Sink::new(output, [a.shape[0], b.shape[1]]));
}
