//! One thread's product of a block of rows: the loops that keep the operands in cache.
//!
//! The packed weights are walked once, in the order of their addresses, a slab at a time. Each slab meets every row
//! while the next one is prefetched, because in a real network weights come from main memory.

use std::ops::Range;
use std::ptr::null;

use super::dot::dot_products;
use super::pack::{Panels, panel_vectors};
use super::split::blocks;
use super::strip::{MAX_ROWS, Strip, steps_per_prefetch};
use crate::Team;
use crate::epilogue::Target;
use crate::memory::LINE;
use crate::simd::{Simd, dispatch};
use crate::tuning::{self, resident_values};

/// A left operand. Each row is `taps` runs of `run` values, which start `offset` values after their pointers.
#[derive(Clone, Copy)]
pub(crate) struct Rows {
    /// `[taps, count]` pointers, to values that may be unaligned.
    pub table: *const *const f32,
    pub count: usize,
    pub taps: usize,
    pub run: usize,
    pub offset: usize,
}

/// Writes some columns of `a × b` to a target that starts at column 0. `again` says that the same columns come next.
///
/// # Safety
/// The rows must be readable and no deeper than the panels, which must be packed for the team's level. The columns must
/// start a panel, and end one or the matrix. The target must hold them for every row.
#[inline]
pub(crate) unsafe fn multiply_block(
    team: &Team,
    a: Rows,
    b: Panels,
    columns: Range<usize>,
    target: Target,
    again: bool,
) {
    // SAFETY: the caller's promise.
    unsafe {
        match b.packing.column_stride {
            Some(stride) => dispatch!(team, dot_products(a, b.start, stride, columns, target)),
            None => dispatch!(team, multiply_slabs(a, b, columns, target, again)),
        }
    }
}

/// Some taps, and the same part of the run of each.
struct Depths {
    taps: Range<usize>,
    run: Range<usize>,
}

#[inline(always)]
unsafe fn multiply_slabs<V: Simd>(a: Rows, b: Panels, columns: Range<usize>, target: Target, again: bool) {
    let depth = b.packing.depth;
    let width = panel_vectors(V::LEVEL) * V::LANES;
    let whole = Depths { taps: 0..a.taps, run: 0..a.run };
    if a.count <= MAX_ROWS {
        // SAFETY: the caller's promise.
        return unsafe { multiply_slab::<V>(a, b, columns, whole, target, None) };
    }
    // What the depths of a slab's panels add up to.
    let slab_depth = resident_values() / width;
    let slab_width = (slab_depth / depth.max(1)).max(1) * width;
    for first in columns.clone().step_by(slab_width) {
        let slab = first..columns.end.min(first + slab_width);
        for taps in blocks(0..a.taps, (slab_depth / a.run.max(1)).max(1)) {
            // An empty run still has its epilogue.
            for run in blocks(0..a.run.max(1), slab_depth) {
                let run = run.start..run.end.min(a.run);
                let depth_done = (taps.end - 1) * a.run + run.end;
                let next = if depth_done < depth {
                    Some(first * depth + depth_done * b.packing.width_at(first))
                } else if again && slab.end == columns.end {
                    Some(columns.start * depth)
                } else {
                    (slab.end < b.packing.columns).then_some(slab.end * depth)
                };
                let next = next.map(|offset| b.start.wrapping_add(offset));
                let depths = Depths { taps: taps.clone(), run };
                // SAFETY: the caller's promise, for a part of the columns and the depth.
                unsafe { multiply_slab::<V>(a, b, slab.clone(), depths, target, next) };
            }
        }
    }
}

/// Adds one slab's products to the sums so far, which wait in the output, and prefetches as much from `next`.
#[inline(always)]
unsafe fn multiply_slab<V: Simd>(
    a: Rows,
    b: Panels,
    columns: Range<usize>,
    Depths { taps, run }: Depths,
    target: Target,
    next: Option<*const f32>,
) {
    let first_depth = taps.start * a.run + run.start;
    let is_last = taps.end == a.taps && run.end == a.run;
    let bytes_per_step = panel_vectors(V::LEVEL) * V::LANES * size_of::<f32>();
    let weights =
        b.start.wrapping_add(columns.start * b.packing.depth + first_depth * b.packing.width_at(columns.start));
    let mut ahead = next.unwrap_or(weights).cast();
    let tiles = a.count.div_ceil(MAX_ROWS);
    let prefetch_step =
        if next.is_some() { (bytes_per_step * steps_per_prefetch(V::LEVEL)).div_ceil(tiles).min(64) } else { 0 };
    // The first slab meets the rows while they are still far away, unless they are so few that they were just made.
    let panels = columns.len().div_ceil(panel_vectors(V::LEVEL) * V::LANES).max(1);
    let are_far = a.taps == 1 && columns.start == 0 && 2 * a.count * a.run >= resident_values();
    let row_lines = if are_far { (MAX_ROWS * a.run).div_ceil(LINE * panels) } else { 0 };
    // Where a row of tiles is little work, one call does several.
    let strip_work = taps.len() * run.len() * columns.len().div_ceil(V::LANES);
    let most_strips = if row_lines == 0 && strip_work < tuning::LIGHT_STRIP {
        (tuning::GROUP_VALUES / (MAX_ROWS * columns.len()).max(1)).max(1)
    } else {
        1
    };
    let mut first_row = 0;
    let mut strips_left = tiles;
    while strips_left > 0 {
        // The strips are as nearly equal as they can be, and the taller ones come first.
        let rows_left = a.count - first_row;
        let height = rows_left.div_ceil(strips_left);
        let count = (rows_left - strips_left * (height - 1)).min(most_strips);
        let rows = first_row..first_row + count * height;
        first_row = rows.end;
        strips_left -= count;
        // SAFETY: the table has that many rows.
        let later_rows = unsafe { *a.table.add(rows.end.min(a.count - 1)) };
        let target = target.at(rows.start, columns.start);
        let strip = Strip {
            table: a.table.wrapping_add(taps.start * a.count + rows.start),
            table_stride: a.count,
            count,
            taps: taps.len(),
            run: run.len(),
            offset: a.offset + run.start,
            weights,
            depth: b.packing.depth,
            resumes: first_depth > 0,
            bias: if is_last { target.bias } else { null() },
            residual: if is_last { target.residual } else { null() },
            residual_stride: target.residual_stride,
            limits: if is_last { target.limits() } else { None },
            out: target.out,
            stride: target.stride,
            prefetch_step,
            later_rows,
            backwards: b.backwards,
            row_lines: if rows.end < a.count { row_lines.min(tuning::MAX_ROW_LINES) } else { 0 },
        };
        // SAFETY: the caller's promise, for a part of the rows.
        unsafe {
            strip.multiply::<V>(height, columns.len(), &mut ahead);
            if is_last {
                target.activate_rest::<V>(rows.len(), columns.len());
            }
        }
    }
}
