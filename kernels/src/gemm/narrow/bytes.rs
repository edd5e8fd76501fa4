//! Products of 4-bit weights with inputs that are rounded to bytes, summed as integers within each group of rows.

use std::ops::Range;

use super::layout::{Codes, Format, NarrowPanels, VECTORS, prefetch_after};
use crate::Team;
use crate::epilogue::Target;
use crate::gemm::matrix::Matrix;
use crate::gemm::split::part;
use crate::integer::dot::{Dot, Instructions, WithDot};
use crate::memory::{Scratch, product};
use crate::simd::{Arithmetic, MAX_LANES, ROUNDER, Simd, dispatch, opaque};

/// The inputs that share a scale. Their products with 4-bit codes add up to less than 16 bits can hold.
const GROUP: usize = 32;
/// The lines of a panel that meet one group.
const LINES: usize = GROUP / 8;
/// The rows that share each reading of the weights.
const TILE_ROWS: usize = 4;
/// The bytes of rounded rows that stay in cache while the panels go by.
const RESIDENT_BYTES: usize = 128 << 10;

/// [`GROUP`] consecutive inputs, as bytes times a scale.
#[derive(Clone, Copy)]
#[repr(C)]
struct Group {
    /// For each line, the bytes that meet the codes in lower halves of bytes, and those that meet the upper ones.
    words: [[i32; 2]; LINES],
    scale: f32,
    /// The sum of the rounded values, negated: what a zero point of one adds to a product.
    negated_sum: f32,
}

/// The left operand, row by row.
pub(super) struct RoundedRows {
    groups: Scratch,
    groups_in_row: usize,
}

/// The weights' codes, if they allow rounding and the team has the instructions that make it pay.
pub(super) fn suitable_codes(team: &Team, b: &NarrowPanels) -> Option<Codes> {
    let Format::Codes(codes) = b.format else { return None };
    // The panels are laid out for the vectors of floats, and so those of bytes must be as wide.
    let has_instructions = Instructions::of(team).lanes() == team.level().lanes();
    (codes.may_round_inputs && codes.bits == 4 && codes.block.is_multiple_of(GROUP) && has_instructions)
        .then_some(codes)
}

impl RoundedRows {
    /// # Safety
    /// The rows of `a` must be contiguous.
    pub(super) unsafe fn new(team: &Team, a: Matrix<'_>) -> Self {
        let [rows, depth] = a.shape();
        let groups_in_row = depth.div_ceil(GROUP);
        let groups = Scratch::new(product([rows, groups_in_row, size_of::<Group>() / size_of::<f32>()]));
        let rounded = Self { groups, groups_in_row };
        let tasks = team.tasks_for(product([rows, depth, 16])).min(rows);
        team.for_each(tasks, |task| {
            for row in part(rows, tasks, task) {
                // SAFETY: the row is inside `a`, and has its own part of the scratch space.
                unsafe { dispatch!(team, round_row(a.at(row, 0), depth, rounded.row(row))) };
            }
        });
        rounded
    }

    #[inline(always)]
    fn row(&self, row: usize) -> *mut Group {
        self.groups.at(0).cast::<Group>().wrapping_add(row * self.groups_in_row)
    }
}

/// # Safety
/// `depth` values must be readable, and their groups writable.
#[inline(always)]
unsafe fn round_row<V: Simd>(from: *const f32, depth: usize, to: *mut Group) {
    // SAFETY: the caller's promise.
    unsafe {
        for index in 0..depth / GROUP {
            to.add(index).write(round_group::<V>(&from.cast::<[f32; GROUP]>().add(index).read_unaligned()));
        }
        let rest = depth % GROUP;
        if rest > 0 {
            let mut padded = [0.0; GROUP];
            from.add(depth - rest).cast::<u8>().copy_to(padded.as_mut_ptr().cast(), rest * size_of::<f32>());
            to.add(depth / GROUP).write(round_group::<V>(&padded));
        }
    }
}

#[inline(always)]
fn round_group<V: Simd>(values: &[f32; GROUP]) -> Group {
    let mut largest = V::zero();
    // Zero, unless a value is NaN or infinite.
    let mut poison = V::zero();
    for vector in values.chunks_exact(V::LANES) {
        largest = largest.max(V::load(vector).abs());
        poison = V::load(vector).mul_add(V::zero(), poison);
    }
    // The floor keeps the reciprocal finite.
    let scale = (largest.largest() / 127.0).max(f32::MIN_POSITIVE);
    let mut shifted = [0.0; GROUP];
    let mut sum = V::zero();
    for (vector, to) in values.chunks_exact(V::LANES).zip(shifted.chunks_exact_mut(V::LANES)) {
        let rounded = V::load(vector).mul_add(V::splat(1.0 / scale), V::splat(ROUNDER));
        sum = sum + (rounded - V::splat(ROUNDER));
        rounded.store(to);
    }
    let mut words = [[0; 2]; LINES];
    for (line, words) in words.iter_mut().enumerate() {
        for (half, word) in words.iter_mut().enumerate() {
            let byte = |place: usize| shifted[8 * line + 2 * place + half].to_bits() as u8;
            *word = i32::from_le_bytes([byte(0), byte(1), byte(2), byte(3)]);
        }
    }
    Group { words, scale: if poison.any_nan() { f32::NAN } else { scale }, negated_sum: -sum.sum() * scale }
}

/// Some rows and panels of a product, for one thread.
pub(super) struct Part<'a> {
    pub a: &'a RoundedRows,
    pub b: &'a NarrowPanels,
    pub codes: Codes,
    pub rows: Range<usize>,
    pub panels: Range<usize>,
    pub target: Target,
}

impl Part<'_> {
    /// # Safety
    /// As for [`multiply`](super::multiply). The rows and the panels must lie inside the product, and the codes come
    /// from [`suitable_codes`].
    pub(super) unsafe fn multiply(self, team: &Team) {
        Instructions::of(team).select(self);
    }

    /// Computes `ROWS` rows of a panel, `WIDE` vectors at a time.
    ///
    /// # Safety
    /// As for [`Self::multiply`].
    #[inline(always)]
    unsafe fn tile<D: Dot, const ROWS: usize, const WIDE: usize>(&self, first_row: usize, panel: usize) {
        let width = VECTORS * D::LANES;
        let header_bytes = self.codes.header_bytes(width);
        let group_bytes = LINES * width * size_of::<u32>();
        let mut totals = [[0.0; VECTORS * MAX_LANES]; ROWS];
        let mut at = self.b.start_of(panel).cast_const();
        let mut header = at;
        let mut groups_left_in_block = 0;
        // SAFETY: the caller's promise. A panel holds whole blocks, and so every group of a row.
        unsafe {
            for group in 0..self.a.groups_in_row {
                if groups_left_in_block == 0 {
                    groups_left_in_block = self.codes.block / GROUP;
                    header = at;
                    prefetch_after(at, header_bytes);
                    at = at.add(header_bytes);
                }
                prefetch_after(at, group_bytes);
                let inputs: [&Group; ROWS] = std::array::from_fn(|row| &*self.a.row(first_row + row).add(group));
                for first_vector in (0..VECTORS).step_by(WIDE) {
                    let sums = sum_group::<D, ROWS, WIDE>(inputs, at.cast::<D>().add(first_vector));
                    #[expect(clippy::needless_range_loop, reason = "it indexes each row's sums")]
                    for vector in 0..WIDE {
                        for lane in (0..D::LANES).step_by(D::Floats::LANES) {
                            let column = (first_vector + vector) * D::LANES + lane;
                            let (scale, zero_point) = self.codes.read_header::<D::Floats>(header, width, column);
                            for row in 0..ROWS {
                                let sum = sums[row][vector].add_to(D::splat(0)).to_floats();
                                let sum = D::Floats::read((&raw const sum).cast::<f32>().add(lane));
                                let offset = zero_point * D::Floats::splat(inputs[row].negated_sum);
                                let term = sum.mul_add(D::Floats::splat(inputs[row].scale), offset);
                                let total = totals[row].as_mut_ptr().add(column);
                                term.mul_add(scale, D::Floats::read(total)).write(total);
                            }
                        }
                    }
                }
                at = at.add(group_bytes);
                groups_left_in_block -= 1;
            }
            let columns = width.min(self.b.columns - panel * width);
            for (row, totals) in totals.iter().enumerate() {
                self.target.at(first_row + row, panel * width).finish_row::<D::Floats>(totals.as_ptr(), columns);
            }
        }
    }
}

impl WithDot for Part<'_> {
    type Output = ();

    fn run<D: Dot>(self) {
        assert_eq!(VECTORS * D::LANES, self.b.width());
        let row_bytes = (self.a.groups_in_row * size_of::<Group>()).max(1);
        let resident_rows = (RESIDENT_BYTES / row_bytes + 1).next_multiple_of(TILE_ROWS);
        for first in self.rows.clone().step_by(resident_rows) {
            let end = self.rows.end.min(first + resident_rows);
            let tiled_end = end - (end - first) % TILE_ROWS;
            for panel in self.panels.clone() {
                // SAFETY: only `multiply` runs this, whose caller vouches for the part.
                unsafe {
                    for row in (first..tiled_end).step_by(TILE_ROWS) {
                        D::outlined(
                            #[inline(always)]
                            || self.tile::<D, TILE_ROWS, 2>(row, panel),
                        );
                    }
                    for row in tiled_end..end {
                        D::outlined(
                            #[inline(always)]
                            || self.tile::<D, 1, VECTORS>(row, panel),
                        );
                    }
                }
            }
        }
    }
}

/// The sums of one group of each row with `WIDE` vectors of columns.
///
/// # Safety
/// `lines` must point to those vectors in the first of the group's lines.
#[inline(always)]
unsafe fn sum_group<D: Dot, const ROWS: usize, const WIDE: usize>(
    inputs: [&Group; ROWS],
    lines: *const D,
) -> [[D; WIDE]; ROWS] {
    let mut sums = [[D::splat(0); WIDE]; ROWS];
    // Unrolled, the loop is rearranged until the sums no longer fit the registers.
    for line in 0..opaque(LINES) {
        for half in 0..2 {
            let mut codes = [D::splat(0); WIDE];
            for (vector, codes) in codes.iter_mut().enumerate() {
                // SAFETY: the caller's promise.
                *codes = unsafe { lines.add(line * VECTORS + vector).read_unaligned() }.nibbles(half == 1);
            }
            for (sums, input) in sums.iter_mut().zip(inputs) {
                // SAFETY: there are `LINES` lines.
                let bytes = D::splat(unsafe { input.words.get_unchecked(line) }[half]);
                for (sum, codes) in sums.iter_mut().zip(codes) {
                    *sum = sum.multiply_add(codes, bytes);
                }
            }
        }
    }
    sums
}
