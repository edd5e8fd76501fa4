//! The microkernel, and what becomes of its sums.

use std::hint::black_box;

use super::Scaling;
use super::dot::Dot;
use super::pack::{CENTRE, MAX_WIDTH, Panel, STEP};
use crate::Activation;
use crate::activation::{Block, activate_block};
use crate::epilogue::Target;
use crate::simd::{Simd, unrolled};

/// The most rows in a tile.
pub(super) const MAX_ROWS: usize = 6;

/// A few rows times one panel. Rows are a panel's width apart.
#[repr(align(64))]
pub(super) struct Tile([i32; MAX_ROWS * MAX_WIDTH]);

/// What the zero points need to know of a row of the left operand, taken as unsigned.
#[derive(Clone, Copy, Default)]
pub(super) struct RowTerms {
    pub zero_point: i32,
    /// The sum of the values, less the zero point for each.
    pub sum: i32,
}

/// What a panel's columns are multiplied by and given, padded to the widest panel.
pub(super) struct ColumnTerms {
    count: usize,
    offsets: Option<[i32; MAX_WIDTH]>,
    /// `None` if the sums stay integers.
    scales: Option<[f32; MAX_WIDTH]>,
    biases: [f32; MAX_WIDTH],
}

impl ColumnTerms {
    /// # Safety
    /// The target's bias, if any, must have `count` values.
    #[inline(always)]
    pub unsafe fn new(scaling: Option<Scaling<'_>>, first: usize, count: usize, target: Target) -> Self {
        let mut terms = Self { count, offsets: None, scales: None, biases: [-0.0; MAX_WIDTH] };
        let Some(scaling) = scaling else { return terms };
        let scales = terms.scales.insert([scaling.whole; MAX_WIDTH]);
        if let Some(columns) = scaling.columns {
            scales.iter_mut().zip(&columns[first..]).for_each(|(scale, own)| *scale *= own);
        }
        if let Some(offsets) = scaling.offsets {
            terms.offsets.insert([0; MAX_WIDTH])[..count].copy_from_slice(&offsets[first..][..count]);
        }
        if !target.bias.is_null() {
            // SAFETY: the caller's promise.
            terms.biases[..count].copy_from_slice(unsafe { std::slice::from_raw_parts(target.bias, count) });
        }
        terms
    }

    /// Finishes a tile's floats and writes them. Without scales, its bits are written as they are.
    ///
    /// # Safety
    /// The tile's rows must be dense and whole vectors, and the target must have them for `count` columns.
    #[inline(always)]
    unsafe fn write<V: Simd>(&self, tile: Block, target: Target) {
        let count = self.count;
        let is_activated = target.activation != Activation::Identity;
        // SAFETY: the caller's promise; no access to the target passes `count`.
        unsafe {
            for row in 0..tile.rows {
                let values = tile.to.add(row * tile.stride);
                let target = target.at(row, 0);
                for column in (0..tile.columns).step_by(V::LANES).take_while(|&column| column < count) {
                    let mut value = V::read(values.add(column));
                    if let Some(scales) = &self.scales {
                        // Not fused: the next layer's quantisation would magnify any difference from the plain steps.
                        value = value * V::load(&scales[column..]) + V::load(&self.biases[column..]);
                    }
                    if !target.residual.is_null() {
                        value = value + V::read_up_to(target.residual.add(column), count - column);
                    }
                    value.write_up_to(if is_activated { values } else { target.out }.add(column), count - column);
                }
            }
            if !is_activated {
                return;
            }
            activate_block::<V>(target.activation, Block::row(tile.from, tile.to, tile.rows * tile.stride));
            for row in 0..tile.rows {
                for column in (0..tile.columns).step_by(V::LANES).take_while(|&column| column < count) {
                    let to = target.out.add(row * target.stride + column);
                    V::read(tile.from.add(row * tile.stride + column)).write_up_to(to, count - column);
                }
            }
        }
    }
}

impl Tile {
    pub fn new() -> Self {
        Self([0; MAX_ROWS * MAX_WIDTH])
    }

    /// Sets the first `1..=MAX_ROWS` rows to the products of unsigned bytes and a panel.
    ///
    /// # Safety
    /// The panel must be packed for `D`, and each row must have a readable byte for each of its steps' weights.
    #[inline(always)]
    pub unsafe fn multiply<D: Dot>(&mut self, rows: usize, values: *const u8, stride: usize, panel: &Panel) {
        // SAFETY: the caller's promise.
        unsafe {
            match rows {
                1 => self.multiply_rows::<D, 1>(values, stride, panel),
                2 => self.multiply_rows::<D, 2>(values, stride, panel),
                3 => self.multiply_rows::<D, 3>(values, stride, panel),
                4 => self.multiply_rows::<D, 4>(values, stride, panel),
                5 => self.multiply_rows::<D, 5>(values, stride, panel),
                _ => self.multiply_rows::<D, 6>(values, stride, panel),
            }
        }
    }

    #[inline(always)]
    unsafe fn multiply_rows<D: Dot, const ROWS: usize>(&mut self, values: *const u8, stride: usize, panel: &Panel) {
        let totals = self.0.as_mut_ptr().cast::<[D; 2]>();
        // Seeing the stride, the compiler would work out each row's address from the last in every step.
        let rows: [*const i32; ROWS] = black_box(std::array::from_fn(|row| values.wrapping_add(row * stride).cast()));
        D::outlined(
            #[inline(always)]
            // SAFETY: the caller's promise. The tile and the lines are aligned, and each run has a line for its start
            // and for each step. The totals are volatile to keep them in memory, since the sums need every register.
            move || unsafe {
                totals.write_bytes(0, ROWS);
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
                                sums[row] =
                                    [sums[row][0].multiply_add(values, left), sums[row][1].multiply_add(values, right)];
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

    /// Takes the zero points into account, applies the scales and the epilogue if there are any, and writes the rows.
    ///
    /// # Safety
    /// The target must have as many rows and columns as the terms.
    #[inline(always)]
    pub unsafe fn finish<D: Dot>(&mut self, rows: &[RowTerms], panel: &Panel, columns: &ColumnTerms, target: Target) {
        let width = 2 * D::LANES;
        let totals = self.0.as_mut_ptr();
        // SAFETY: the tile and the terms have room for the widest panel; the rest is the caller's promise.
        unsafe {
            for (index, row) in rows.iter().enumerate() {
                let shift = D::splat(if D::PAIRS { i32::from(CENTRE) } else { 0 } - row.zero_point);
                for column in [0, D::LANES] {
                    let total = totals.add(index * width + column).cast::<D>();
                    let mut sums = (*total).plus_product(shift, read(&panel.column_sums, column));
                    if panel.has_zero_points {
                        sums = sums.plus_product(D::splat(row.sum.wrapping_neg()), read(&panel.zero_points, column));
                    }
                    if let Some(offsets) = &columns.offsets {
                        sums = sums.plus_product(D::splat(1), read(offsets, column));
                    }
                    *total = if columns.scales.is_some() { sums.to_floats() } else { sums };
                }
            }
            let values =
                Block { from: totals.cast(), to: totals.cast(), rows: rows.len(), columns: width, stride: width };
            columns.write::<D::Floats>(values, target);
        }
    }
}

/// # Safety
/// A whole vector must lie between the column and the end.
#[inline(always)]
unsafe fn read<D: Dot>(values: &[i32; MAX_WIDTH], column: usize) -> D {
    // SAFETY: the caller's promise.
    unsafe { values.as_ptr().add(column).cast::<D>().read_unaligned() }
}
