//! Products with weights that stay narrow in memory: 16-bit floats, and integers of 4 or 8 bits in blocks.
//!
//! A few rows are bound by memory, so their kernels widen each weight in a register. For more rows, a slab of weights
//! at a time is widened into scratch space, where the float microkernel meets it. Both give what float weights of the
//! same values would. Only [`bytes`] rounds anything, and only if the weights' owner allows it.

mod bytes;
mod layout;
mod pack;
#[cfg(test)]
mod tests;
mod widen;

use std::ops::Range;

pub(super) use self::layout::NarrowPanels;
pub use self::pack::{Blocks, Encoding, NarrowMatrix};
use super::matrix::Matrix;
use super::split::{part, whole_rounds};
use crate::Team;
use crate::epilogue::Target;

/// Up to this many rows, weights are widened in registers.
const FEW_ROWS: usize = 4;
/// A task that has rows of its own widens all weights again, which this many rows hide.
const ROWS_PER_TASK: usize = 96;

/// Shares a product among the team.
///
/// # Safety
/// The shapes of the operands and the target must agree, and the panels be packed for the team's level. The rows of `a`
/// must be contiguous.
pub(super) unsafe fn multiply(team: &Team, a: Matrix<'_>, b: &NarrowPanels, target: Target) {
    let rows = a.shape()[0];
    if rows == 0 || b.columns == 0 {
        return;
    }
    // SAFETY: the caller's promise; tasks have disjoint parts of the output.
    unsafe {
        if let Some(codes) = bytes::suitable_codes(team, b) {
            let a = &bytes::RoundedRows::new(team, a);
            for_each_part(team, rows, b, &|rows, panels| {
                bytes::Part { a, b, codes, rows, panels, target }.multiply(team);
            });
        } else if rows <= FEW_ROWS {
            for_each_part(team, rows, b, &|rows, panels| widen::in_registers(team, a, rows, b, panels, target));
        } else {
            for_each_part(team, rows, b, &|rows, panels| widen::by_slabs(team, a, rows, b, panels, target));
        }
    }
}

/// Calls `task` with the rows and the panels of each part of a product.
fn for_each_part(team: &Team, rows: usize, b: &NarrowPanels, task: &(dyn Fn(Range<usize>, Range<usize>) + Sync)) {
    let panels = b.count();
    // Reading a weight takes as long as using it a few times.
    let tasks = team.tasks_for((rows + 2).saturating_mul(b.depth).saturating_mul(b.columns));
    let row_tasks = tasks.min(rows / ROWS_PER_TASK);
    let has_few_panels = panels < 2 * team.threads() && rows >= 2 * FEW_ROWS * team.threads();
    if has_few_panels || (rows >= b.columns && row_tasks >= team.threads()) {
        let tasks = whole_rounds(team, row_tasks.max(tasks.min(team.threads())));
        team.for_each(tasks, |index| task(part(rows, tasks, index), 0..panels));
    } else {
        let tasks = whole_rounds(team, tasks.min(panels));
        team.for_each(tasks, |index| task(0..rows, part(panels, tasks, index)));
    }
}
