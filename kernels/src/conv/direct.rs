//! Convolution as a matrix product whose left operand is a table of pointers into the image.

use std::ops::Range;

use super::Groups;
use super::geometry::{Geometry, Pixels};
use crate::epilogue::Target;
use crate::gemm::block::{Rows, multiply_block};
use crate::gemm::multiply;
use crate::gemm::pack::{Packing, Panels};
use crate::gemm::split::{Split, blocks, part};
use crate::memory::{Buffer, Scratch, product, span};
use crate::simd::{Simd, dispatch};
use crate::tuning;
use crate::{Matrix, Team};

/// A `[taps × inputs, outputs]` matrix for each group.
pub(super) struct Direct {
    buffer: Buffer,
    pub packing: Packing,
    pub groups: usize,
    /// The input channels of one group.
    pub inputs: usize,
}

impl Direct {
    /// # Safety
    /// The groups must be readable.
    pub unsafe fn new(team: &Team, groups: &Groups<'_>) -> Self {
        let source = groups.first;
        let packing = Packing::new(team.level(), product([source.taps[0], source.taps[1], source.run]), groups.outputs);
        let buffer = Buffer::new(product([groups.count, packing.len()]));
        for group in 0..if packing.len() == 0 { 0 } else { groups.count } {
            // SAFETY: the caller's promise; the buffer has a packing's space for each group.
            unsafe { packing.fill(team, groups.source(group), groups.scale(group), buffer.at(group * packing.len())) };
        }
        Self { buffer, packing, groups: groups.count, inputs: source.run }
    }

    pub fn panels(&self, group: usize) -> Panels {
        self.packing.panels(self.buffer.at(group * self.packing.len()))
    }

    /// The `[depth, width]` weights of the first group's panel that starts at a column.
    pub fn panel(&self, column: usize) -> &[f32] {
        let len = self.packing.depth * self.packing.width_at(column);
        assert!(self.packing.column_stride.is_none() && column.is_multiple_of(self.packing.width()));
        // SAFETY: the weights lie in panels, this column starts one, and packing has written all of it.
        unsafe { std::slice::from_raw_parts(self.buffer.at(column * self.packing.depth), len) }
    }

    /// # Safety
    /// As for [`PackedConv::convolve`](super::PackedConv::convolve).
    pub unsafe fn run(&self, team: &Team, input: Pixels, geometry: &Geometry, target: Target) {
        let pixels = geometry.output_pixels();
        if self.groups == 1 && geometry.y.is_identity() && geometry.x.is_identity() {
            // SAFETY: the caller's promise.
            return unsafe { self.run_pointwise(team, input, pixels, None, target) };
        }
        let all_groups = Packing { depth: self.packing.depth.saturating_mul(self.groups), ..self.packing };
        let split = Split::new(team, pixels, all_groups);
        team.for_each(split.tasks(), |task| {
            let (pixels, columns) = split.task(task);
            // SAFETY: the caller's promise; tasks have disjoint parts of the output.
            unsafe { self.run_part(team, input, geometry, pixels.clone(), columns, target.at(pixels.start, 0)) }
        });
    }

    /// Runs a 1×1 filter of one group on some pixels, whose channels are first multiplied by `scale`.
    ///
    /// # Safety
    /// The input and the target must have that many pixels, and the scale a value for each input channel.
    pub unsafe fn run_pointwise(
        &self,
        team: &Team,
        input: Pixels,
        pixels: usize,
        scale: Option<&[f32]>,
        target: Target,
    ) {
        let shape = [pixels, self.inputs];
        let strides = [input.stride, 1];
        // SAFETY: the caller's promise. The gaps between pixels lie in the same slice or scratch space.
        unsafe {
            let values = std::slice::from_raw_parts(input.start, span(shape, strides));
            multiply(team, Matrix::strided(values, shape, strides), scale, self.panels(0), target);
        }
    }

    /// Computes the listed output pixels of a filter of one group.
    ///
    /// # Safety
    /// As for [`run`](Self::run); the pixels must be the geometry's, and none may come twice.
    pub unsafe fn run_pixels(&self, team: &Team, input: Pixels, geometry: &Geometry, pixels: &[usize], target: Target) {
        if pixels.is_empty() {
            return;
        }
        let columns = self.packing.columns;
        let taps = geometry.y.taps * geometry.x.taps;
        let zeros = vec![0.0; self.inputs];
        let tasks = team.tasks_for(pixels.len() * self.packing.len()).min(team.threads());
        team.for_each(tasks, |task| {
            let sums = Scratch::new(tuning::SCATTERED_ROWS * columns);
            for block in pixels[part(pixels.len(), tasks, task)].chunks(tuning::SCATTERED_ROWS) {
                let mut table = Vec::with_capacity(taps * block.len());
                for tap in 0..taps {
                    let under = |&pixel: &usize| geometry.input_pixel(pixel, tap);
                    table.extend(block.iter().map(|pixel| under(pixel).map_or(zeros.as_ptr(), |at| input.at(at))));
                }
                let rows = Rows { table: table.as_ptr(), count: block.len(), taps, run: self.inputs, offset: 0 };
                // SAFETY: the table points to pixels of the input or to zeros, the scratch space holds the block's sums,
                // and tasks have disjoint pixels of the target.
                unsafe {
                    multiply_block(team, rows, self.panels(0), 0..columns, Target::plain(sums.at(0), columns), false);
                    dispatch!(team, finish_scattered(sums.at(0), block, columns, target));
                }
            }
        });
    }

    /// Computes some pixels, and some of each group's channels, on this thread. The target starts at the first pixel.
    ///
    /// # Safety
    /// As for [`run`](Self::run); the columns must be whole panels.
    pub unsafe fn run_part(
        &self,
        team: &Team,
        input: Pixels,
        geometry: &Geometry,
        pixels: Range<usize>,
        columns: Range<usize>,
        target: Target,
    ) {
        let Geometry { y, x, .. } = geometry;
        let merged = self.inputs < tuning::SHORT_RUN && input.stride == self.inputs && x.dilation == 1;
        let taps_per_run = if merged { x.taps } else { 1 };
        let runs = product([y.taps, x.taps / taps_per_run]);
        let run = taps_per_run * self.inputs;
        let table_len = product([runs, 2]);
        let copies_len = if merged { self.packing.depth } else { 0 };
        let block_rows =
            self.packing.block_rows(self.inputs * self.groups * y.stride.min(y.taps) * x.stride.min(x.taps));
        let block_rows = block_rows.min(tuning::TABLE_BUDGET / (table_len + copies_len)).clamp(1, pixels.len().max(1));

        let zeros_len = run * self.groups;
        let scratch = Scratch::new(block_rows * (table_len + copies_len) + zeros_len);
        let table = Table {
            entries: scratch.at(0).cast(),
            copies: scratch.at(block_rows * table_len),
            zeros: scratch.at(block_rows * (table_len + copies_len)),
            taps_per_run,
            channels: self.inputs,
        };
        // SAFETY: the scratch space has the three parts of a table, at two values for a pointer. The table then points
        // to runs of the input or of itself, as deep together as the panels. The rest is the caller's promise.
        unsafe {
            table.zeros.write_bytes(0, zeros_len);
            for block in blocks(pixels.clone(), block_rows) {
                table.fill(input, geometry, block.clone());
                for group in 0..self.groups {
                    let rows =
                        Rows { table: table.entries, count: block.len(), taps: runs, run, offset: group * self.inputs };
                    let target = target.at(block.start - pixels.start, group * self.packing.columns);
                    let again = self.groups == 1 && block.end < pixels.end;
                    multiply_block(team, rows, self.panels(group), columns.clone(), target, again);
                }
            }
        }
    }
}

/// Writes the listed pixels from their dense sums.
///
/// # Safety
/// The sums must have a row for each pixel, and the target those pixels.
#[inline(always)]
unsafe fn finish_scattered<V: Simd>(sums: *const f32, pixels: &[usize], columns: usize, target: Target) {
    for (row, &pixel) in pixels.iter().enumerate() {
        // SAFETY: the caller's promise.
        unsafe { target.at(pixel, 0).finish_row::<V>(sums.add(row * columns), columns) };
    }
}

/// For each run of a window, a pointer for each output pixel of a block.
struct Table {
    entries: *mut *const f32,
    /// Space for runs that are partly padding.
    copies: *mut f32,
    /// A run that is all padding.
    zeros: *mut f32,
    taps_per_run: usize,
    channels: usize,
}

impl Table {
    /// # Safety
    /// The table must have space for these pixels, and the input the geometry's shape.
    unsafe fn fill(&self, input: Pixels, Geometry { y, x, .. }: &Geometry, mut pixels: Range<usize>) {
        let runs_across = x.taps / self.taps_per_run;
        let inside = x.inside();
        let block_len = pixels.len();
        let step = x.stride.wrapping_mul(input.stride);
        let mut entries = self.entries;
        let mut copy = self.copies;
        while !pixels.is_empty() {
            let line = pixels.start / x.output;
            let column = pixels.start % x.output;
            let image = line / y.output;
            let row = line % y.output;
            // Away from the edges, each pixel's runs lie one step after the last pixel's.
            let count = if inside.contains(&column) { pixels.len().min(inside.end - column) } else { 1 };
            for tap_y in 0..y.taps {
                let at_y = y.position(row, tap_y);
                let line = input.at((image * y.input).wrapping_add(at_y).wrapping_mul(x.input));
                for tap_x in 0..runs_across {
                    let at_x = x.position(column, tap_x);
                    // SAFETY: there is an entry, and space for a copy, for each run of each pixel.
                    unsafe {
                        let (first, step) = if at_y < y.input && at_x < x.input && self.taps_per_run <= x.input - at_x {
                            (line.wrapping_add(at_x * input.stride), step)
                        } else if at_y >= y.input || self.taps_per_run == 1 {
                            (self.zeros.cast_const(), 0)
                        } else {
                            self.copy_run(line, at_x, x.input, copy);
                            let end = copy.add(self.taps_per_run * self.channels);
                            (std::mem::replace(&mut copy, end).cast_const(), 0)
                        };
                        for pixel in 0..count {
                            *entries.add((tap_y * runs_across + tap_x) * block_len + pixel) =
                                first.wrapping_add(pixel * step);
                        }
                    }
                }
            }
            pixels.start += count;
            entries = entries.wrapping_add(count);
        }
    }

    /// Copies the run that starts at a position of a line `width` pixels long, with zeros for its padding.
    unsafe fn copy_run(&self, line: *const f32, first: usize, width: usize, to: *mut f32) {
        let skipped = if first < width { 0 } else { first.wrapping_neg().min(self.taps_per_run) };
        let start = first.wrapping_add(skipped);
        // SAFETY: the caller vouches for the line and for a run's space; only pixels below `width` are read.
        unsafe {
            to.write_bytes(0, self.taps_per_run * self.channels);
            if start < width {
                let len = (self.taps_per_run - skipped).min(width - start) * self.channels;
                to.add(skipped * self.channels).copy_from_nonoverlapping(line.add(start * self.channels), len);
            }
        }
    }
}
