//! Cuts a product into tasks, blocks of rows and tiles.

use std::ops::Range;

use super::dot::{Dot, WithDot};
use super::flip;
use super::output::Sink;
use super::pack::{PackedIntegers, STEP};
use super::rows::{Rows, SLACK};
use super::tile::{Block, Columns, MAX_ROWS, RowTerms, multiply_panel};
use super::wide::Widened;
use crate::gemm::split::{part, whole_rounds};
use crate::memory::{Scratch, product};
use crate::{Team, tuning};

/// Multiplies the rows by each group's weights, whose results lie side by side. All shapes have been checked.
pub(super) fn multiply(team: &Team, a: Rows<'_>, groups: &[PackedIntegers], sink: Sink<'_>) {
    let rows = a.count();
    let [depth, columns] = groups[0].shape;
    let panels = groups[0].panels.len() * groups.len();
    if rows == 0 || panels == 0 {
        return;
    }
    let work = (rows + 2).saturating_mul(depth / 2 + 16).saturating_mul(columns.max(16).saturating_mul(groups.len()));
    let tasks = team.tasks_for(work);
    // Every task reads all of the operand that isn't cut, so cut the larger one.
    let cuts_rows = rows >= columns * groups.len() || panels < team.threads();
    let most_tasks = if cuts_rows {
        rows.div_ceil(MAX_ROWS)
    } else if a.is_matrix() {
        panels
    } else {
        // Each task gathers all the windows for itself.
        team.threads()
    };
    let tasks = whole_rounds(team, tasks.min(most_tasks));
    team.for_each(tasks, |task| {
        let (rows, panels) =
            if cuts_rows { (part(rows, tasks, task), 0..panels) } else { (0..rows, part(panels, tasks, task)) };
        groups[0].instructions.select(Part { a, groups, sink, rows, panels });
    });
}

/// One task's share of a product. No other task writes its rows of its panels, which are numbered across the groups.
struct Part<'a> {
    a: Rows<'a>,
    groups: &'a [PackedIntegers],
    sink: Sink<'a>,
    rows: Range<usize>,
    panels: Range<usize>,
}

impl WithDot for Part<'_> {
    type Output = ();

    fn run<D: Dot>(self) {
        let depth = self.groups[0].shape[0];
        let stride = depth.next_multiple_of(STEP);
        let fitting = (tuning::INTEGER_BLOCK_BYTES / stride.max(1)).clamp(MAX_ROWS, tuning::INTEGER_BLOCK_ROWS);
        let blocks = self.rows.len().div_ceil(fitting);
        let block_rows = self.rows.len().div_ceil(blocks).next_multiple_of(MAX_ROWS).min(self.rows.len());
        let in_place = self.a.in_place(D::PREFERS_SIGNED).filter(|_| stride == depth);
        let copy = in_place.is_none().then(|| Scratch::new(product([block_rows, stride / STEP]) + SLACK / STEP));
        let has_wide_group = D::PAIRS && self.groups.iter().any(|group| group.is_wide);
        let wide_copy = has_wide_group.then(|| Widened::scratch(block_rows, stride / STEP));
        let per_group = self.groups[0].panels.len();
        let mut terms = Vec::new();
        D::outlined(
            #[inline(always)]
            || {
                // All blocks but the last are whole tiles.
                for first in self.rows.clone().step_by(block_rows) {
                    let rows = first..self.rows.end.min(first + block_rows);
                    for group in self.panels.start / per_group..self.panels.end.div_ceil(per_group) {
                        let values = match &copy {
                            Some(copy) => {
                                let to = copy.at(0).cast();
                                // SAFETY: the scratch space has `stride` bytes for each row of a block, and the slack.
                                unsafe { self.a.copy(rows.clone(), group, D::PREFERS_SIGNED, to, stride) };
                                to.cast_const()
                            }
                            None => in_place.unwrap_or_default()[first * depth..].as_ptr(),
                        };
                        terms.clear();
                        if self.groups[group].has_zero_points || self.a.has_several_zero_points() {
                            for (index, row) in rows.clone().enumerate() {
                                // SAFETY: the rows have just been laid out.
                                let values = unsafe { std::slice::from_raw_parts(values.add(index * stride), depth) };
                                terms.push(self.row_terms(row, values, D::PREFERS_SIGNED));
                            }
                        }
                        let widened = match &wide_copy {
                            Some(scratch) if self.groups[group].is_wide => {
                                // SAFETY: the rows have been laid out, and the scratch space is for a block of them.
                                Some(unsafe { Widened::new(values, rows.len(), stride / STEP, scratch) })
                            }
                            _ => None,
                        };
                        let block = Block { first, count: rows.len(), values, stride, terms: &terms, widened };
                        let skipped = group * per_group;
                        let panels =
                            self.panels.start.saturating_sub(skipped)..per_group.min(self.panels.end - skipped);
                        // SAFETY: the rows are whole steps long, in place or in the copy.
                        unsafe { self.multiply_block::<D>(&block, group, panels) };
                    }
                }
            },
        );
    }
}

impl Part<'_> {
    #[inline(always)]
    fn row_terms(&self, row: usize, values: &[u8], are_signed: bool) -> RowTerms {
        let flip = flip(are_signed);
        let zero_point = i32::from(self.a.unsigned_zero_point(row));
        let mut sum = zero_point.wrapping_mul(values.len() as i32).wrapping_neg();
        for value in values {
            sum = sum.wrapping_add((value ^ flip).into());
        }
        RowTerms { shift: i32::from(self.a.unsigned_zero_point(0)) - zero_point, sum }
    }

    /// # Safety
    /// Each row of the block must have a byte for each weight of a panel's steps.
    #[inline(always)]
    unsafe fn multiply_block<D: Dot>(&self, block: &Block, group: usize, panels: Range<usize>) {
        let b = &self.groups[group];
        let width = 2 * D::LANES;
        for number in panels {
            let panel = &b.panels[number];
            let column = number * width;
            let strip = self.sink.strip::<D::Floats>(group * b.shape[1] + column, width.min(b.shape[1] - column));
            // With few rows, the weights are wanted as fast as memory gives them anyway.
            let next = b.panels.get(number + 1).filter(|_| block.count > 2 * MAX_ROWS);
            let upcoming = next.map_or(&[][..], |next| &next.lines);
            let columns = Columns::<D>::new(panel, &strip, self.a.unsigned_zero_point(0), upcoming);
            // SAFETY: the caller's promise; the panel's columns and the block's rows are this task's.
            unsafe { multiply_panel(block, &columns) };
        }
    }
}
