//! The microkernel: a few rows times a run of panels, with each tile's sums in registers.

use std::ops::Range;

use super::pack::panel_vectors;
use crate::Level;
use crate::epilogue::limit;
use crate::memory::{LINE, prefetch, prefetch_near};
use crate::simd::{Simd, opaque};
use crate::tuning;

/// The most rows in a tile.
pub(crate) const MAX_ROWS: usize = 6;

/// The steps along the depth for each prefetch of later weights: enough to keep up from two or four tiles on.
pub(super) const fn steps_per_prefetch(level: Level) -> usize {
    if level.lanes() == 16 { 1 } else { 2 }
}

/// The operands of one or more rows of tiles. Null stands for an absent `bias` or `residual`.
pub(super) struct Strip {
    /// For each tap, a pointer for each row of the left operand. Its run starts `offset` values later.
    pub table: *const *const f32,
    pub table_stride: usize,
    /// How many rows of tiles there are.
    pub count: usize,
    pub taps: usize,
    pub run: usize,
    pub offset: usize,
    /// The first panel, at the first depth.
    pub weights: *const f32,
    /// The whole depth of a panel.
    pub depth: usize,
    /// Whether the output holds the sums over an earlier part of the depth.
    pub resumes: bool,
    /// Added to the finished sums. As their start, a large bias would round away each small product.
    pub bias: *const f32,
    pub residual: *const f32,
    pub residual_stride: usize,
    pub limits: Option<(f32, f32)>,
    pub out: *mut f32,
    pub stride: usize,
    /// The bytes from one prefetch to the next.
    pub prefetch_step: usize,
    /// Where the next strip's rows start, and how many lines from there on each tile prefetches.
    pub later_rows: *const f32,
    pub row_lines: usize,
    /// Whether one or two rows take the panels from the last to the first.
    pub backwards: bool,
}

impl Strip {
    /// Computes `1..=MAX_ROWS` rows in each row of tiles, prefetching from `ahead` on.
    ///
    /// # Safety
    /// Every pointer must be valid for that many rows and columns, and the columns must end a panel or the matrix.
    #[inline(always)]
    pub unsafe fn multiply<V: Simd>(&self, rows: usize, columns: usize, ahead: &mut *const u8) {
        // SAFETY: the caller's promise.
        unsafe {
            match rows {
                // Few rows take several panels at once, to have enough independent sums.
                1 => self.panels::<V, 1>(self.wide_tiles::<V, 1, 8>(columns, ahead)..columns, ahead),
                2 => self.panels::<V, 2>(self.wide_tiles::<V, 2, 4>(columns, ahead)..columns, ahead),
                3 => self.panels::<V, 3>(0..columns, ahead),
                4 => self.panels::<V, 4>(0..columns, ahead),
                5 => self.panels::<V, 5>(0..columns, ahead),
                _ => self.panels::<V, 6>(0..columns, ahead),
            }
        }
    }

    /// Computes as many whole tiles as fit, and returns their columns.
    #[inline(always)]
    unsafe fn wide_tiles<V: Simd, const ROWS: usize, const VECTORS: usize>(
        &self,
        columns: usize,
        ahead: &mut *const u8,
    ) -> usize {
        let width = VECTORS * V::LANES;
        let count = columns / width;
        for tile in (0..count).map(|tile| if self.backwards { count - 1 - tile } else { tile }) {
            // SAFETY: the caller's promise.
            unsafe { self.tiles::<V, ROWS, VECTORS>(tile * width..(tile + 1) * width, ahead) };
        }
        count * width
    }

    #[inline(always)]
    unsafe fn panels<V: Simd, const ROWS: usize>(&self, columns: Range<usize>, ahead: &mut *const u8) {
        let last_vectors = columns.len().div_ceil(V::LANES) % panel_vectors(V::LEVEL);
        let split = columns.end.min(columns.end.next_multiple_of(V::LANES) - last_vectors * V::LANES);
        let full = columns.start..split;
        let last = split..columns.end;
        // SAFETY: the caller's promise; each call has the width of its panels.
        unsafe {
            if const { panel_vectors(V::LEVEL) == 4 } {
                self.tiles::<V, ROWS, 4>(full, ahead);
                match last_vectors {
                    3 => self.tiles::<V, ROWS, 3>(last, ahead),
                    2 => self.tiles::<V, ROWS, 2>(last, ahead),
                    _ => self.tiles::<V, ROWS, 1>(last, ahead),
                }
            } else {
                self.tiles::<V, ROWS, 2>(full, ahead);
                self.tiles::<V, ROWS, 1>(last, ahead);
            }
        }
    }

    /// Computes tiles of one shape. Only the very last vector may be partial.
    #[inline(always)]
    unsafe fn tiles<V: Simd, const ROWS: usize, const VECTORS: usize>(
        &self,
        columns: Range<usize>,
        ahead: &mut *const u8,
    ) {
        if columns.is_empty() {
            return;
        }
        V::outlined(
            #[inline(always)]
            move || {
                for first_row in (0..self.count * ROWS).step_by(ROWS) {
                    let mut column = columns.start;
                    // SAFETY: the caller's promise.
                    unsafe {
                        while column + VECTORS * V::LANES <= columns.end {
                            self.tile::<V, ROWS, VECTORS>(first_row, column, V::LANES, ahead);
                            column += VECTORS * V::LANES;
                        }
                        if const { VECTORS <= panel_vectors(V::LEVEL) } && column < columns.end {
                            self.tile::<V, ROWS, VECTORS>(first_row, column, columns.end % V::LANES, ahead);
                        }
                    }
                }
            },
        );
    }

    #[inline(always)]
    unsafe fn tile<V: Simd, const ROWS: usize, const VECTORS: usize>(
        &self,
        first_row: usize,
        column: usize,
        last_lanes: usize,
        ahead: &mut *const u8,
    ) {
        let lanes = |vector: usize| if vector + 1 == VECTORS { last_lanes } else { V::LANES };
        let stride = self.stride;
        let out = self.out.wrapping_add(first_row * stride + column);
        let mut sums = [[V::zero(); VECTORS]; ROWS];
        // SAFETY: the caller's promise; every access is to one of the tile's rows and columns.
        unsafe {
            if self.resumes {
                for (row, sums) in sums.iter_mut().enumerate() {
                    let from = out.add(row * stride);
                    for (vector, sum) in sums.iter_mut().enumerate() {
                        *sum = V::read_up_to(from.add(vector * V::LANES), lanes(vector));
                    }
                }
            }

            if ROWS > 2 && self.depth >= tuning::PREFETCHING_DEPTH {
                self.prefetch_around::<ROWS>(first_row, column, VECTORS * V::LANES);
            }
            self.accumulate(&mut sums, first_row, column, ahead);
            if !self.bias.is_null() {
                for vector in 0..VECTORS {
                    let bias = V::read_up_to(self.bias.add(column + vector * V::LANES), lanes(vector));
                    for sums in &mut sums {
                        sums[vector] = sums[vector] + bias;
                    }
                }
            }
            if !self.residual.is_null() {
                for (row, sums) in sums.iter_mut().enumerate() {
                    let from = self.residual.add((first_row + row) * self.residual_stride + column);
                    for (vector, sum) in sums.iter_mut().enumerate() {
                        *sum = *sum + V::read_up_to(from.add(vector * V::LANES), lanes(vector));
                    }
                }
            }
            limit(sums.as_flattened_mut(), self.limits);
            for (row, sums) in sums.iter().enumerate() {
                for (vector, sum) in sums.iter().enumerate() {
                    sum.write_up_to(out.add(row * stride + vector * V::LANES), lanes(vector));
                }
            }
        }
    }

    /// Asks for what a tile needs at its end, where a miss would hold up the next tile, and for part of the next rows.
    #[inline(always)]
    fn prefetch_around<const ROWS: usize>(&self, first_row: usize, column: usize, width: usize) {
        for (start, stride) in [(self.out.cast_const(), self.stride), (self.residual, self.residual_stride)] {
            for row in 0..if start.is_null() { 0 } else { ROWS } {
                for line in (0..width).step_by(LINE) {
                    prefetch_near(start.wrapping_add((first_row + row) * stride + column + line));
                }
            }
        }
        for line in 0..self.row_lines {
            prefetch(self.later_rows.wrapping_add((column / width * self.row_lines + line) * LINE));
        }
    }

    #[inline(always)]
    unsafe fn accumulate<V: Simd, const ROWS: usize, const VECTORS: usize>(
        &self,
        sums: &mut [[V; VECTORS]; ROWS],
        first_row: usize,
        column: usize,
        ahead: &mut *const u8,
    ) {
        let width = VECTORS.min(panel_vectors(V::LEVEL)) * V::LANES;
        let panel_len = self.depth * width;
        let prefetch_step = self.prefetch_step;
        let mut later = *ahead;
        // SAFETY: the caller's promise; `step` stays inside a run, and `weights` moves one row for each.
        unsafe {
            let mut weights = self.weights.add(column * self.depth);
            let mut table = self.table.add(first_row);
            let end = self.offset + self.run;
            for _ in 0..self.taps {
                let rows = table.cast::<[*const f32; ROWS]>().read();
                let mut step = self.offset;
                while step < end.saturating_sub(3) {
                    for unrolled in 0..4 {
                        if ROWS > 2 && unrolled % steps_per_prefetch(V::LEVEL) == 0 {
                            prefetch(later);
                            later = later.wrapping_add(prefetch_step);
                        }
                        multiply_add(sums, &rows, step + unrolled, weights.add(unrolled * width), panel_len);
                    }
                    step = opaque(step + 4);
                    weights = weights.add(4 * width);
                }
                while step < end {
                    multiply_add(sums, &rows, step, weights, panel_len);
                    step = opaque(step + 1);
                    weights = weights.add(width);
                }
                table = table.wrapping_add(self.table_stride);
            }
        }
        *ahead = later;
    }
}

/// Adds the outer product of one value of each row and one row of weights.
#[inline(always)]
unsafe fn multiply_add<V: Simd, const ROWS: usize, const VECTORS: usize>(
    sums: &mut [[V; VECTORS]; ROWS],
    rows: &[*const f32; ROWS],
    step: usize,
    weights: *const f32,
    panel_len: usize,
) {
    let across = panel_vectors(V::LEVEL);
    let mut factors = [V::zero(); VECTORS];
    // SAFETY: the caller vouches for the rows and the weights.
    unsafe {
        for (vector, factor) in factors.iter_mut().enumerate() {
            *factor = V::read(weights.add(vector / across * panel_len + vector % across * V::LANES));
        }
        for row in 0..ROWS {
            let value = V::splat(rows[row].add(step).read_unaligned());
            for vector in 0..VECTORS {
                sums[row][vector] = value.mul_add(factors[vector], sums[row][vector]);
            }
        }
    }
}
