//! The layout of a product's right operand.

use std::ops::Range;

use super::matrix::Matrix;
use super::split::part;
use crate::memory::product;
use crate::simd::{MAX_LANES, Simd, dispatch};
use crate::tuning::{MAX_BLOCK_ROWS, resident_values};
use crate::{Level, Team};

/// The vectors across a panel. With six rows, their sums fill three quarters of the registers.
pub(crate) const fn panel_vectors(level: Level) -> usize {
    if level.lanes() == 16 || cfg!(target_arch = "aarch64") { 4 } else { 2 }
}

/// How a `[depth, columns]` matrix is laid out.
///
/// Usually in panels: each holds a few vectors' worth of columns, row by row. The last may be narrower, and is padded
/// with zeros to whole vectors. Columns too few to fill a vector are stored one by one instead, for dot products.
#[derive(Clone, Copy)]
pub(crate) struct Packing {
    pub level: Level,
    pub depth: usize,
    pub columns: usize,
    /// The distance between columns, if they are stored one by one.
    pub column_stride: Option<usize>,
}

/// A packed matrix.
#[derive(Clone, Copy)]
pub(crate) struct Panels {
    pub start: *const f32,
    pub packing: Packing,
    /// See [`gemm`](super::gemm).
    pub backwards: bool,
}

// SAFETY: the values are only read.
unsafe impl Sync for Panels {}

impl Panels {
    /// A matrix whose columns are contiguous, as it lies.
    pub fn of_columns(level: Level, matrix: Matrix<'_>) -> Self {
        let [depth, columns] = matrix.shape();
        Packing { level, depth, columns, column_stride: Some(matrix.strides()[1]) }.panels(matrix.at(0, 0))
    }
}

/// Unpacked weights, at any alignment. Their depth index runs over the taps of a filter, and `run` values of each.
#[derive(Clone, Copy)]
pub(crate) struct Source {
    pub start: *const f32,
    pub taps: [usize; 2],
    /// Negative for a mirrored filter.
    pub tap_strides: [isize; 2],
    pub run: usize,
    /// Along a run, and between columns.
    pub strides: [usize; 2],
}

// SAFETY: the values are only read.
unsafe impl Sync for Source {}

impl Source {
    pub fn of(matrix: Matrix<'_>) -> Self {
        let start = matrix.at(0, 0);
        let run = matrix.shape()[0];
        Self { start, taps: [1, 1], tap_strides: [0, 0], run, strides: matrix.strides() }
    }

    pub fn at(&self, row: usize, column: usize) -> *const f32 {
        let tap = row / self.run;
        let along = row % self.run;
        let [y, x] = [tap / self.taps[1], tap % self.taps[1]].map(|index| index as isize);
        let tap = self.start.wrapping_offset(y * self.tap_strides[0] + x * self.tap_strides[1]);
        tap.wrapping_add(along * self.strides[0] + column * self.strides[1])
    }
}

impl Packing {
    pub fn new(level: Level, depth: usize, columns: usize) -> Self {
        let narrow = columns <= level.lanes() / 2 && depth >= 2 * level.lanes() * columns;
        Self { level, depth, columns, column_stride: narrow.then_some(depth) }
    }

    /// The columns in a full panel.
    #[inline]
    pub fn width(&self) -> usize {
        panel_vectors(self.level) * self.level.lanes()
    }

    /// The stored width of the panel that starts at a column.
    #[inline]
    pub fn width_at(&self, column: usize) -> usize {
        (self.columns - column).min(self.width()).next_multiple_of(self.level.lanes())
    }

    /// The number of values stored.
    pub fn len(&self) -> usize {
        let lanes = if self.column_stride.is_some() { 1 } else { self.level.lanes() };
        product([self.depth, self.columns.div_ceil(lanes), lanes])
    }

    pub fn panels(self, start: *const f32) -> Panels {
        Panels { start, packing: self, backwards: false }
    }

    /// How many rows of the left operand, of `row_len` distinct values each, stay in the second-level cache together.
    #[inline]
    pub fn block_rows(&self, row_len: usize) -> usize {
        let budget = resident_values();
        if row_len <= budget / MAX_BLOCK_ROWS { MAX_BLOCK_ROWS } else { (budget / row_len).max(66) / 6 * 6 }
    }

    /// Packs a matrix, multiplying each column by its scale.
    ///
    /// # Safety
    /// The source and the scale must have this shape, `to` must hold [`len`](Self::len) values, and the team must be
    /// of this level.
    pub unsafe fn fill(self, team: &Team, source: Source, scale: Option<&[f32]>, to: *mut f32) {
        if self.len() == 0 {
            return;
        }
        let panels = self.columns.div_ceil(self.width());
        let packed = self.panels(to);
        let tasks = team.tasks_for(self.len().saturating_mul(8)).min(panels).min(team.threads());
        team.for_each(tasks, |task| {
            let panels = part(panels, tasks, task);
            let packed = &packed;
            let columns = panels.start * self.width()..self.columns.min(panels.end * self.width());
            // SAFETY: the caller's promise; tasks have disjoint panels.
            unsafe { dispatch!(team, fill_columns(*packed, &source, scale, columns)) }
        });
    }
}

/// # Safety
/// As for [`Packing::fill`]; the columns must start a panel.
#[inline(always)]
unsafe fn fill_columns<V: Simd>(packed: Panels, source: &Source, scale: Option<&[f32]>, columns: Range<usize>) {
    let packing = packed.packing;
    let to = packed.start.cast_mut();
    // Few enough rows at a time for the processor to follow them all across a row-major source.
    let (rows_at_once, columns_at_once) =
        if source.strides[1] == 1 { (16, columns.len()) } else { (512, packing.width()) };
    for first in columns.clone().step_by(columns_at_once) {
        let mut row = 0;
        while row < packing.depth {
            let rows = rows_at_once.min(source.run - row % source.run);
            let from = source.at(row, 0);
            for column in (first..columns.end.min(first + columns_at_once)).step_by(packing.width()) {
                let count = packing.width().min(columns.end - column);
                let scale = scale.map(|scale| &scale[column..column + count]);
                // SAFETY: these rows and columns are inside the source, and their place inside the packed matrix.
                unsafe {
                    let from = from.add(column * source.strides[1]);
                    if packing.column_stride.is_some() {
                        fill_narrow(from, source.strides, [rows, count], scale, to.add(row), packing.depth);
                    } else {
                        let to = to.add(column * packing.depth + row * packing.width_at(column));
                        fill_panel::<V>(from, source.strides, [rows, count], scale, to);
                    }
                }
            }
            row += rows;
        }
    }
}

/// # Safety
/// The shape must be readable at `from`, and its transpose writable at `to`.
unsafe fn fill_narrow(
    from: *const f32,
    strides: [usize; 2],
    [rows, columns]: [usize; 2],
    scale: Option<&[f32]>,
    to: *mut f32,
    stride: usize,
) {
    for column in 0..columns {
        let scale = scale.map_or(1.0, |scale| scale[column]);
        for row in 0..rows {
            // SAFETY: the caller's promise.
            unsafe {
                *to.add(column * stride + row) =
                    from.add(row * strides[0] + column * strides[1]).read_unaligned() * scale
            };
        }
    }
}

/// # Safety
/// The shape must be readable at `from`, and writable at `to` with its rows padded to whole vectors.
#[inline(always)]
unsafe fn fill_panel<V: Simd>(
    mut from: *const f32,
    strides: [usize; 2],
    [rows, columns]: [usize; 2],
    scale: Option<&[f32]>,
    to: *mut f32,
) {
    let width = columns.next_multiple_of(V::LANES);
    let mut stride = strides[0];
    // SAFETY: the caller's promise.
    unsafe {
        if strides[1] != 1 {
            copy::<V>(from, strides, [rows, columns], to, width);
            if scale.is_none() && width == columns {
                return;
            }
            from = to;
            stride = width;
        }
        for column in (0..columns).step_by(V::LANES) {
            let factor = if let Some(scale) = scale { V::load_partial(&scale[column..]) } else { V::splat(1.0) };
            for row in 0..rows {
                let value = V::read_up_to(from.add(row * stride + column), columns - column);
                (value * factor).write(to.add(row * width + column));
            }
        }
    }
}

/// Copies a matrix with any strides to one with contiguous rows.
///
/// # Safety
/// The shape must be readable at `from` and writable at `to`.
#[inline(always)]
pub(super) unsafe fn copy<V: Simd>(
    from: *const f32,
    strides: [usize; 2],
    [rows, columns]: [usize; 2],
    to: *mut f32,
    stride: usize,
) {
    let whole = |size: usize| if strides[0] == 1 { size - size % V::LANES } else { 0 };
    // SAFETY: the caller's promise; the squares lie inside the shape.
    unsafe {
        for column in (0..whole(columns)).step_by(V::LANES) {
            for row in (0..whole(rows)).step_by(V::LANES) {
                let mut square = [V::zero(); MAX_LANES];
                for (lane, vector) in square[..V::LANES].iter_mut().enumerate() {
                    *vector = V::read(from.add((column + lane) * strides[1] + row));
                }
                V::transpose(&mut square);
                for (lane, vector) in square[..V::LANES].iter().enumerate() {
                    vector.write(to.add((row + lane) * stride + column));
                }
            }
        }
        for row in 0..rows {
            for column in if row < whole(rows) { whole(columns) } else { 0 }..columns {
                *to.add(row * stride + column) = from.add(row * strides[0] + column * strides[1]).read_unaligned();
            }
        }
    }
}
