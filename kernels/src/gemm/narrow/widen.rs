//! Products in `f32`, with narrow weights that are widened on the way.

use std::ops::Range;

use super::layout::{NarrowPanels, VECTORS};
use crate::Team;
use crate::epilogue::Target;
use crate::gemm::matrix::Matrix;
use crate::gemm::pack::Packing;
use crate::gemm::product::multiply_part;
use crate::gemm::split::blocks;
use crate::memory::{Scratch, product};
use crate::simd::{MAX_LANES, Simd, dispatch};
use crate::tuning::resident_values;

/// Computes a few rows for some panels.
///
/// # Safety
/// As for [`multiply`](super::multiply); the rows and the panels must lie inside the product.
pub(super) unsafe fn in_registers(
    team: &Team,
    a: Matrix<'_>,
    rows: Range<usize>,
    b: &NarrowPanels,
    panels: Range<usize>,
    target: Target,
) {
    for panel in panels {
        // A second pair of rows finds the panel in cache.
        for pair in blocks(rows.clone(), 2) {
            let target = target.at(pair.start, panel * b.width());
            let first = a.at(pair.start, 0);
            // SAFETY: the caller's promise.
            unsafe {
                if pair.len() == 1 {
                    dispatch!(team, multiply_rows([first], b, panel, target));
                } else {
                    dispatch!(team, multiply_rows([first, a.at(pair.start + 1, 0)], b, panel, target));
                }
            }
        }
    }
}

/// # Safety
/// The rows must be as deep as the panel, and the target must have them for the panel's columns.
#[inline(always)]
unsafe fn multiply_rows<V: Simd>(rows: impl Rows, b: &NarrowPanels, panel: usize, target: Target) {
    let rows = rows.as_ref();
    let mut sums = [[V::zero(); VECTORS]; 2];
    // SAFETY: the caller's promise.
    unsafe {
        b.for_each_row(
            panel,
            #[inline(always)]
            |depth, weights: [V; VECTORS]| {
                for (sums, row) in sums.iter_mut().zip(rows) {
                    let value = V::splat(row.add(depth).read_unaligned());
                    for (sum, weight) in sums.iter_mut().zip(weights) {
                        *sum = value.mul_add(weight, *sum);
                    }
                }
            },
        );
        for (row, sums) in sums.iter().take(rows.len()).enumerate() {
            let mut stored = [0.0; VECTORS * MAX_LANES];
            for (vector, sum) in sums.iter().enumerate() {
                sum.store(&mut stored[vector * V::LANES..]);
            }
            target.at(row, 0).finish_row::<V>(stored.as_ptr(), b.width().min(b.columns - panel * b.width()));
        }
    }
}

/// An array of one or two pointers to rows. Its length is part of its type, so that the sums stay in registers.
trait Rows: AsRef<[*const f32]> {}

impl<const N: usize> Rows for [*const f32; N] {}

/// Computes many rows for some panels.
///
/// # Safety
/// As for [`multiply`](super::multiply); the rows and the panels must lie inside the product.
pub(super) unsafe fn by_slabs(
    team: &Team,
    a: Matrix<'_>,
    rows: Range<usize>,
    b: &NarrowPanels,
    panels: Range<usize>,
    target: Target,
) {
    // A slab shares the cache with the rows and with the narrow weights that it is made from.
    let most_panels = (resident_values() / 2 / (b.depth * b.width()).max(1)).max(1);
    let scratch = Scratch::new(product([most_panels.min(panels.len()), b.width(), b.depth]));
    for slab in blocks(panels, most_panels) {
        let columns = slab.start * b.width()..b.columns.min(slab.end * b.width());
        let packing = Packing { level: b.level, depth: b.depth, columns: columns.len(), column_stride: None };
        // SAFETY: the caller's promise; the scratch space holds the slab as floats.
        unsafe {
            dispatch!(team, widen(b, slab, packing, scratch.at(0)));
            let target = target.at(0, columns.start);
            multiply_part(team, a, None, rows.clone(), packing.panels(scratch.at(0)), 0..columns.len(), target);
        }
    }
}

/// Writes some panels in the layout of float weights.
///
/// # Safety
/// The panels must exist, the packing must have their columns, and `to` must hold it.
#[inline(always)]
unsafe fn widen<V: Simd>(b: &NarrowPanels, panels: Range<usize>, packing: Packing, to: *mut f32) {
    // The vectors beyond the last column go here.
    let mut spare = [0.0; MAX_LANES];
    for (index, panel) in panels.enumerate() {
        // Where each vector of the panel's first row goes, and how far from there that of the next row.
        let mut places = [(spare.as_mut_ptr(), 0); VECTORS];
        for (vector, place) in places.iter_mut().enumerate() {
            let column = index * b.width() + vector * V::LANES;
            if column < packing.columns {
                let first = column - column % packing.width();
                *place = (to.wrapping_add(first * b.depth + column - first), packing.width_at(first));
            }
        }
        // SAFETY: the caller's promise.
        unsafe {
            b.for_each_row(
                panel,
                #[inline(always)]
                |row, values: [V; VECTORS]| {
                    for (value, (start, stride)) in values.into_iter().zip(places) {
                        value.write(start.add(row * stride));
                    }
                },
            );
        }
    }
}
