//! A product with packed float weights, shared among threads and cut into blocks of rows.

use std::mem::MaybeUninit;
use std::ops::Range;

use super::block::{Rows, multiply_block};
use super::matrix::Matrix;
use super::pack::{self, Panels};
use super::split::{Split, blocks};
use crate::Team;
use crate::epilogue::Target;
use crate::memory::{Scratch, product};
use crate::simd::{Simd, dispatch};
use crate::tuning::MAX_BLOCK_ROWS;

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
pub(crate) unsafe fn multiply_part(
    team: &Team,
    a: Matrix<'_>,
    scale: Option<&[f32]>,
    rows: Range<usize>,
    b: Panels,
    columns: Range<usize>,
    target: Target,
) {
    let depth = a.shape()[1];
    let block_rows = b.packing.block_rows(depth);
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
