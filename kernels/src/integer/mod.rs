//! Products of 8-bit matrices, exact at every level. Sums wrap at 32 bits.
//!
//! The left operand is taken as unsigned and the right one as signed, by moving their zero points. The bytes are
//! multiplied as they are, and the zero points come in afterwards, through the sums of rows and of columns.

pub(crate) mod dot;
mod pack;
mod quantize;
#[cfg(test)]
mod tests;
mod tile;

use std::ops::Range;

use crate::epilogue::Target;
use crate::gemm::split::{blocks, part, whole_rounds};
use crate::memory::{Scratch, prefetch, product};
use crate::tuning;
use crate::{Epilogue, Team};
use dot::{Dot, WithDot};
pub use pack::PackedIntegers;
use pack::{Panel, STEP};
pub use quantize::{Quantization, dequantize, quantize};
use tile::{ColumnTerms, MAX_ROWS, RowTerms, Tile};

const MAX_BLOCK_ROWS: usize = 32 * MAX_ROWS;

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
        if self.signed == signed { 0 } else { 0x80 }
    }
}

/// Turns each sum into the float `(sum + offset) * (whole * column)`.
#[derive(Clone, Copy, Debug)]
pub struct Scaling<'a> {
    /// A number to add to each column's sums.
    pub offsets: Option<&'a [i32]>,
    /// The factor of all sums.
    pub whole: f32,
    /// A factor for each column.
    pub columns: Option<&'a [f32]>,
}

/// Writes `a × b` to `out`, which is dense.
///
/// ```
/// use defrost_kernels::{IntegerMatrix, PackedIntegers, Team, integer_gemm};
///
/// let team = Team::new(1);
/// let weights = IntegerMatrix { bytes: &[127, 127], shape: [2, 1], signed: true, zero_points: &[0] };
/// let values = IntegerMatrix { bytes: &[255, 255], shape: [1, 2], signed: false, zero_points: &[1] };
/// let mut out = [0];
/// integer_gemm(&team, values, &PackedIntegers::new(&team, weights), &mut out);
/// assert_eq!(out, [2 * 254 * 127]);
/// ```
pub fn integer_gemm(team: &Team, a: IntegerMatrix<'_>, b: &PackedIntegers, out: &mut [i32]) {
    // SAFETY: the types have one layout and no invalid values, and without a scaling the bits are only copied.
    let out = unsafe { std::slice::from_raw_parts_mut(out.as_mut_ptr().cast(), out.len()) };
    multiply(team, a, b, None, Epilogue::default(), out);
}

/// Writes `epilogue(scaling(a × b))` to `out`, which is dense.
pub fn scaled_integer_gemm(
    team: &Team,
    a: IntegerMatrix<'_>,
    b: &PackedIntegers,
    scaling: Scaling<'_>,
    epilogue: Epilogue<'_>,
    out: &mut [f32],
) {
    let lengths = [scaling.offsets.map(<[i32]>::len), scaling.columns.map(<[f32]>::len)];
    assert!(lengths.into_iter().flatten().all(|len| len == b.shape[1]), "the scaling has the wrong length");
    multiply(team, a, b, Some(scaling), epilogue, out);
}

fn multiply(
    team: &Team,
    a: IntegerMatrix<'_>,
    b: &PackedIntegers,
    scaling: Option<Scaling<'_>>,
    epilogue: Epilogue<'_>,
    out: &mut [f32],
) {
    a.check(0);
    let [rows, depth] = a.shape;
    let columns = b.shape[1];
    let panels = b.panels.len();
    assert!(depth == b.shape[0] && out.len() == product([rows, columns]), "the operands don't match");
    if out.is_empty() {
        return;
    }
    let tasks = team.tasks_for((rows + 2).saturating_mul(depth / 2 + 16).saturating_mul(columns.max(16)));
    let target = Target::new(out, columns, [rows, columns], epilogue);
    // Every task reads all of the operand that isn't cut, so cut the larger one.
    let cuts_rows = rows >= columns || panels < team.threads();
    let tasks = whole_rounds(team, tasks.min(if cuts_rows { rows.div_ceil(MAX_ROWS) } else { panels }));
    team.for_each(tasks, |task| {
        let (rows, panels) =
            if cuts_rows { (part(rows, tasks, task), 0..panels) } else { (0..rows, part(panels, tasks, task)) };
        b.instructions.select(Part { a, b, scaling, target, rows, panels });
    });
}

/// One task's share of a product whose shapes have been checked. No other task writes its rows of its panels.
struct Part<'a> {
    a: IntegerMatrix<'a>,
    b: &'a PackedIntegers,
    scaling: Option<Scaling<'a>>,
    target: Target,
    rows: Range<usize>,
    panels: Range<usize>,
}

impl WithDot for Part<'_> {
    type Output = ();

    fn run<D: Dot>(self) {
        let stride = self.a.shape[1].next_multiple_of(STEP);
        let block_rows =
            (tuning::INTEGER_BLOCK_BYTES / stride.max(1)).clamp(MAX_ROWS, MAX_BLOCK_ROWS).min(self.rows.len());
        let needs_copy = self.a.signed || stride != self.a.shape[1];
        let copy = needs_copy.then(|| Scratch::new(product([block_rows, stride / STEP])));
        let mut terms = [RowTerms::default(); MAX_BLOCK_ROWS];
        D::outlined(
            #[inline(always)]
            || {
                for block in blocks(self.rows.clone(), block_rows) {
                    let terms = &mut terms[..block.len()];
                    let values = self.prepare(block.start, terms, copy.as_ref(), stride);
                    // SAFETY: the rows are whole steps long, in `a` or in the copy.
                    unsafe { self.multiply_block::<D>(block.start, terms, values, stride) };
                }
            },
        );
    }
}

impl Part<'_> {
    /// Fills the terms of the rows from `first` on, and gives those rows as unsigned bytes, `stride` apart.
    #[inline(always)]
    fn prepare(&self, first: usize, terms: &mut [RowTerms], copy: Option<&Scratch>, stride: usize) -> *const u8 {
        let depth = self.a.shape[1];
        let flip = self.a.flip_to(false);
        let bytes = &self.a.bytes[first * depth..];
        for (index, terms) in terms.iter_mut().enumerate() {
            let row = &bytes[index * depth..][..depth];
            let zero_point = i32::from(self.a.zero_point(first + index) ^ flip);
            *terms = RowTerms { zero_point, sum: 0 };
            if self.b.has_zero_points {
                let sum = row.iter().fold(0i32, |sum, &value| sum.wrapping_add((value ^ flip).into()));
                terms.sum = sum.wrapping_sub(zero_point.wrapping_mul(depth as i32));
            }
            let Some(copy) = copy else { continue };
            // SAFETY: the scratch space has `stride` bytes for each row of a block.
            unsafe {
                let to = copy.at(0).cast::<u8>().add(index * stride);
                row.iter().enumerate().for_each(|(place, value)| to.add(place).write(value ^ flip));
                to.add(depth).write_bytes(0, stride - depth);
            }
        }
        copy.map_or(bytes.as_ptr(), |copy| copy.at(0).cast())
    }

    /// # Safety
    /// There must be a row of values for each of the terms, with a byte for each weight of a panel's steps.
    #[inline(always)]
    unsafe fn multiply_block<D: Dot>(&self, first_row: usize, terms: &[RowTerms], values: *const u8, stride: usize) {
        let width = 2 * D::LANES;
        let mut tile = Tile::new();
        let tiles = terms.len().div_ceil(MAX_ROWS);
        for number in self.panels.clone() {
            let panel = &self.b.panels[number];
            let column = number * width;
            let target = self.target.at(first_row, column);
            // SAFETY: the caller's promise; the panel's columns and the block's rows lie inside the target.
            unsafe {
                let columns = ColumnTerms::new(self.scaling, column, width.min(self.b.shape[1] - column), target);
                for (index, rows) in blocks(0..terms.len(), MAX_ROWS).enumerate() {
                    if let Some(next) = self.b.panels.get(number + 1).filter(|_| tiles > 2) {
                        prefetch_share(next, tiles, index);
                    }
                    tile.multiply::<D>(rows.len(), values.add(rows.start * stride), stride, panel);
                    tile.finish::<D>(&terms[rows.clone()], panel, &columns, target.at(rows.start, 0));
                }
            }
        }
    }
}

#[inline(always)]
fn prefetch_share(panel: &Panel, shares: usize, index: usize) {
    let share = panel.lines.len().div_ceil(shares);
    panel.lines.iter().skip(index * share).take(share).for_each(|line| prefetch(line));
}
