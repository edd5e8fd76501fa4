//! The microkernel, and the terms that the zero points add to its sums.

use std::hint::black_box;

use super::dot::Dot;
use super::output::{Strip, Sums};
use super::pack::{CENTRE, MAX_WIDTH, Panel, STEP};
use crate::simd::unrolled;

/// The most rows in a tile.
pub(super) const MAX_ROWS: usize = 6;

/// A few rows times one panel. Rows are a panel's width apart.
#[repr(align(64))]
pub(super) struct Tile([i32; MAX_ROWS * MAX_WIDTH]);

/// What the zero points need to know of a row of the left operand, taken as unsigned.
#[derive(Clone, Copy, Default)]
pub(super) struct RowTerms {
    /// The zero point that all sums start with, less this row's.
    pub shift: i32,
    /// The sum of the values, less the row's zero point for each.
    pub sum: i32,
}

/// What a panel's sums start from, for rows with this unsigned zero point.
#[inline(always)]
pub(super) fn starting_sums<D: Dot>(panel: &Panel, strip: &Strip, zero_point: u8) -> [D; 2] {
    let centre = if D::PAIRS || D::PREFERS_SIGNED { i32::from(CENTRE) } else { 0 };
    let shift = D::splat(centre - i32::from(zero_point));
    let offsets = read::<D>(&strip.offsets);
    let column_sums = read::<D>(&panel.column_sums);
    [offsets[0].plus_product(shift, column_sums[0]), offsets[1].plus_product(shift, column_sums[1])]
}

impl Tile {
    pub fn new() -> Self {
        Self([0; MAX_ROWS * MAX_WIDTH])
    }

    /// Sets the first `1..=MAX_ROWS` rows to `start` plus the products of bytes and a panel.
    ///
    /// # Safety
    /// The panel must be packed for `D`, and each row must have a readable byte for each of its steps' weights.
    #[inline(always)]
    pub unsafe fn multiply<D: Dot>(
        &mut self,
        rows: usize,
        values: *const u8,
        stride: usize,
        panel: &Panel,
        start: &[D; 2],
    ) {
        // SAFETY: the caller's promise.
        unsafe {
            match rows {
                1 => self.multiply_rows::<D, 1>(values, stride, panel, start),
                2 => self.multiply_rows::<D, 2>(values, stride, panel, start),
                3 => self.multiply_rows::<D, 3>(values, stride, panel, start),
                4 => self.multiply_rows::<D, 4>(values, stride, panel, start),
                5 => self.multiply_rows::<D, 5>(values, stride, panel, start),
                _ => self.multiply_rows::<D, 6>(values, stride, panel, start),
            }
        }
    }

    #[inline(always)]
    unsafe fn multiply_rows<D: Dot, const ROWS: usize>(
        &mut self,
        values: *const u8,
        stride: usize,
        panel: &Panel,
        start: &[D; 2],
    ) {
        let totals = self.0.as_mut_ptr().cast::<[D; 2]>();
        // Seeing the stride, the compiler would work out each row's address from the last in every step.
        let rows: [*const i32; ROWS] = black_box(std::array::from_fn(|row| values.wrapping_add(row * stride).cast()));
        D::outlined(
            #[inline(always)]
            // SAFETY: the caller's promise. The tile and the lines are aligned, and each run has a line for its start
            // and for each step. The totals are volatile to keep them in memory, since the sums need every register.
            move || unsafe {
                totals.cast::<[[D; 2]; ROWS]>().write([*start; ROWS]);
                let mut weights = panel.lines.as_ptr().cast::<[D; 2]>();
                for run in &panel.runs {
                    let mut sums = [*weights; ROWS];
                    let mut step = run.first as usize;
                    loop {
                        weights = weights.add(1);
                        let [left, right] = *weights;
                        unrolled(
                            ROWS,
                            #[inline(always)]
                            |row| {
                                let values = D::splat(rows[row].byte_add(step * STEP).read_unaligned());
                                sums[row][0] = sums[row][0].multiply_add_preferred(values, left);
                                sums[row][1] = sums[row][1].multiply_add_preferred(values, right);
                            },
                        );
                        step += 1;
                        if step == run.end as usize {
                            break;
                        }
                    }
                    weights = weights.add(1);
                    for (index, sum) in sums.as_flattened().iter().enumerate() {
                        let total = totals.cast::<D>().add(index);
                        total.write_volatile(sum.add_to(total.read_volatile()));
                    }
                }
            },
        );
    }

    /// Takes the zero points of the panel, and those that differ from row to row, into account.
    #[inline(always)]
    pub fn correct<D: Dot>(&mut self, rows: &[RowTerms], panel: &Panel) {
        let column_sums = read::<D>(&panel.column_sums);
        let zero_points = read::<D>(&panel.zero_points);
        // SAFETY: the tile is aligned, and has room for its rows of the widest panel. Any bits are a vector.
        let totals = unsafe { &mut *self.0.as_mut_ptr().cast::<[[D; 2]; MAX_ROWS]>() };
        for (totals, row) in totals.iter_mut().zip(rows) {
            for half in 0..2 {
                let shifted = totals[half].plus_product(D::splat(row.shift), column_sums[half]);
                totals[half] = shifted.plus_product(D::splat(row.sum.wrapping_neg()), zero_points[half]);
            }
        }
    }

    #[inline(always)]
    pub fn sums<D: Dot>(&mut self, rows: usize) -> Sums {
        Sums { start: self.0.as_mut_ptr().cast(), rows, width: 2 * D::LANES, are_integers: true }
    }
}

/// The values for a panel's columns.
#[inline(always)]
fn read<D: Dot>(values: &[i32; MAX_WIDTH]) -> [D; 2] {
    // SAFETY: no panel is wider than the array, and any bits are a vector.
    unsafe { values.as_ptr().cast::<[D; 2]>().read_unaligned() }
}
