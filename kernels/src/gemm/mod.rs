//! Matrix products.
//!
//! The right operand is [packed](pack) into panels of a few vectors' width. The left one is read where it lies,
//! through a table of row pointers, which lets convolutions use the same code. Every result is summed in the order of
//! its depth index, so neither tiling nor threads change it.

pub(crate) mod block;
mod dot;
mod matrix;
pub(crate) mod pack;
pub(crate) mod split;
mod strip;
#[cfg(test)]
mod tests;

use std::mem::MaybeUninit;
use std::ops::Range;

use crate::epilogue::Target;
use crate::memory::{Buffer, Scratch, product};
use crate::simd::{Simd, dispatch};
use crate::tuning::MAX_BLOCK_ROWS;
use crate::{Epilogue, Team};
use block::{Rows, multiply_block};
pub use matrix::{Matrix, bytes_of};
use pack::{Packing, Panels, Source};
use split::{Split, blocks, part};

/// The right operand of [`gemm`], rearranged once for one [`Level`](crate::Level).
pub struct PackedMatrix {
    buffer: Buffer,
    packing: Packing,
}

impl PackedMatrix {
    /// Packs `weights` of shape `[k, n]`, multiplying each column by its entry of `scale`.
    pub fn new(team: &Team, weights: Matrix<'_>, scale: Option<&[f32]>) -> Self {
        let [depth, columns] = weights.shape();
        assert!(scale.is_none_or(|scale| scale.len() == columns), "the scale has the wrong length");
        let packing = Packing::new(team.level(), depth, columns);
        let buffer = Buffer::new(packing.len());
        // SAFETY: the matrix has checked its extent, and the buffer has the packing's.
        unsafe { packing.fill(team, Source::of(weights), scale, buffer.at(0)) };
        Self { buffer, packing }
    }

    /// `[k, n]`
    pub fn shape(&self) -> [usize; 2] {
        [self.packing.depth, self.packing.columns]
    }
}

impl std::fmt::Debug for PackedMatrix {
    fn fmt(&self, formatter: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        formatter.debug_tuple("PackedMatrix").field(&self.shape()).finish()
    }
}

/// Writes `epilogue(a × b)` to `out`, whose rows start `out_stride` values apart. The gaps are left alone.
///
/// `b` must have been packed by a team of the same level. `turn` counts its uses, and does not change the result: a row
/// or two read the weights backwards in odd turns, and so start with what the turn before left in cache.
///
/// ```
/// use defrost_kernels::{Activation, Epilogue, Matrix, PackedMatrix, Team, gemm};
///
/// let team = Team::new(1);
/// let weights = PackedMatrix::new(&team, Matrix::dense(&[1.0, 2.0, 3.0, -4.0], [2, 2]), None);
/// let epilogue = Epilogue { bias: Some(&[0.5, 0.5]), residual: None, activation: Activation::Relu };
/// let mut out = [0.0; 2];
/// gemm(&team, 0, Matrix::dense(&[1.0, 1.0], [1, 2]), &weights, epilogue, &mut out, 2);
/// assert_eq!(out, [4.5, 0.0]);
/// ```
pub fn gemm(
    team: &Team,
    turn: usize,
    a: Matrix<'_>,
    b: &PackedMatrix,
    epilogue: Epilogue<'_>,
    out: &mut [f32],
    out_stride: usize,
) {
    let [rows, depth] = a.shape();
    let [b_depth, columns] = b.shape();
    assert!(depth == b_depth && team.level() == b.packing.level, "the operands don't match");
    let target = Target::new(out, out_stride, [rows, columns], epilogue);
    let panels = Panels { backwards: turn % 2 == 1, ..b.packing.panels(b.buffer.at(0)) };
    // SAFETY: the shapes and the level were checked above.
    unsafe { multiply(team, a, None, panels, target) }
}

/// Writes `batch` products of run-time operands to `out`, as a dense `[batch, m, n]` array.
///
/// `operands(i)` gives the `[m, k]` and `[k, n]` matrices of product `i`, so any broadcasting is the caller's choice.
pub fn matmul<'a>(
    team: &Team,
    batch: usize,
    operands: &(dyn Fn(usize) -> (Matrix<'a>, Matrix<'a>) + Sync),
    out: &mut [f32],
) {
    if out.is_empty() {
        return;
    }
    assert!(batch > 0, "the output has the wrong length");
    let (a, b) = operands(0);
    let [rows, depth] = a.shape();
    let [_, columns] = b.shape();
    assert_eq!(out.len(), product([batch, rows, columns]), "the output has the wrong length");
    let tasks = if batch < team.threads() { 1 } else { team.tasks_for(out.len().saturating_mul(depth + 8)).min(batch) };
    let target = Target::new(out, columns, [batch * rows, columns], Epilogue::default());
    team.for_each(tasks, |task| {
        let alone = Team::with_level(1, team.level());
        for index in part(batch, tasks, task) {
            let (a, b) = operands(index);
            assert!(a.shape() == [rows, depth] && b.shape() == [depth, columns], "the operands don't match");
            // SAFETY: the shapes were checked, and each product has its own rows of the output.
            unsafe { multiply_unpacked(if tasks == 1 { team } else { &alone }, a, b, target.at(index * rows, 0)) }
        }
    });
}

/// # Safety
/// The shapes of the operands and the target must agree.
unsafe fn multiply_unpacked<'a>(team: &Team, mut a: Matrix<'a>, mut b: Matrix<'a>, mut target: Target) {
    // A single column is also a single row, and as such it needs no transposed copy of `a`.
    if b.shape()[1] == 1 && a.strides()[1] != 1 {
        (a, b) = (b.transposed(), a.transposed());
        target.stride = b.shape()[1];
    }
    let [depth, columns] = b.shape();
    // SAFETY: the caller's promise; the scratch space has the packing's size.
    unsafe {
        // Packing doesn't pay for a few rows, if the columns can be read where they are.
        if a.shape()[0] <= 4 && b.strides()[0] == 1 && depth >= 2 * team.level().lanes() {
            return multiply(team, a, None, Panels::of_columns(team.level(), b), target);
        }
        let packing = Packing::new(team.level(), depth, columns);
        let packed = Scratch::new(packing.len());
        packing.fill(team, Source::of(b), None, packed.at(0));
        multiply(team, a, None, packing.panels(packed.at(0)), target);
    }
}

/// Shares a product among the team. `scale` multiplies the columns of `a`.
///
/// # Safety
/// The shapes of the operands, the scale and the target must agree, and the panels be packed for the team's level.
#[inline]
pub(crate) unsafe fn multiply(team: &Team, a: Matrix<'_>, scale: Option<&[f32]>, b: Panels, target: Target) {
    if a.shape()[0] == 0 || b.packing.columns == 0 {
        return;
    }
    let split = Split::new(team, a.shape()[0], b.packing);
    team.for_each(split.tasks(), |task| {
        let (rows, columns) = split.task(task);
        // SAFETY: the caller's promise; tasks have disjoint parts of the output.
        unsafe { multiply_part(team, a, scale, rows, b, columns, target) }
    });
}

/// Computes some rows and columns on this thread.
///
/// # Safety
/// As for [`multiply`]; the ranges must lie inside the product, and the columns start a panel.
unsafe fn multiply_part(
    team: &Team,
    a: Matrix<'_>,
    scale: Option<&[f32]>,
    rows: Range<usize>,
    b: Panels,
    columns: Range<usize>,
    target: Target,
) {
    let depth = a.shape()[1];
    let block_rows = b.packing.block_rows(a.shape()[1]);
    let needs_copy = scale.is_some() || (a.strides()[1] != 1 && depth > 1);
    let copy = needs_copy.then(|| Scratch::new(product([block_rows.min(rows.len()), depth])));
    let mut table = [MaybeUninit::uninit(); MAX_BLOCK_ROWS];
    for block in blocks(rows.clone(), block_rows) {
        let mut first = a.at(block.start, 0);
        let mut stride = a.strides()[0];
        if let Some(copy) = &copy {
            // SAFETY: the rows are inside `a`, and the scratch space holds a block.
            unsafe { dispatch!(team, copy_rows(a, block.clone(), scale, copy.at(0))) };
            first = copy.at(0);
            stride = depth;
        }
        for (row, entry) in table[..block.len()].iter_mut().enumerate() {
            entry.write(first.wrapping_add(row * stride));
        }
        let a = Rows { table: table.as_ptr().cast(), count: block.len(), taps: 1, run: depth, offset: 0 };
        // SAFETY: the table points to rows of `depth` values; the rest is the caller's promise.
        unsafe { multiply_block(team, a, b, columns.clone(), target.at(block.start, 0), block.end < rows.end) };
    }
}

/// Makes a dense copy of some rows, times a scale for each column.
///
/// # Safety
/// The rows must be inside `a`, and fit `to`.
#[inline(always)]
unsafe fn copy_rows<V: Simd>(a: Matrix<'_>, rows: Range<usize>, scale: Option<&[f32]>, to: *mut f32) {
    let depth = a.shape()[1];
    // SAFETY: the caller's promise.
    unsafe {
        let mut from = a.at(rows.start, 0);
        let mut stride = a.strides()[0];
        if a.strides()[1] != 1 || scale.is_none() {
            pack::copy::<V>(from, a.strides(), [rows.len(), depth], to, depth);
            from = to;
            stride = depth;
        }
        let Some(scale) = scale else { return };
        for row in 0..rows.len() {
            for (index, scale) in scale[..depth].chunks(V::LANES).enumerate() {
                let value = V::read_up_to(from.add(row * stride + index * V::LANES), scale.len());
                (value * V::load_partial(scale)).write_up_to(to.add(row * depth + index * V::LANES), scale.len());
            }
        }
    }
}
