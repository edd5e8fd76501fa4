//! Dividing a product among tasks, blocks and tiles.

use std::ops::Range;

use super::pack::Packing;
use super::strip::MAX_ROWS;
use crate::Team;

/// One of `parts` nearly equal parts of `0..len`.
#[inline]
pub(crate) fn part(len: usize, parts: usize, index: usize) -> Range<usize> {
    if parts == 1 {
        return 0..len;
    }
    let boundary = |index: usize| len / parts * index + len % parts * index / parts;
    boundary(index)..boundary(index + 1)
}

/// Cuts a range into as few nearly equal blocks as leave none longer than `most`.
#[inline]
pub(crate) fn blocks(range: Range<usize>, most: usize) -> impl Iterator<Item = Range<usize>> + Clone {
    let len = range.len();
    let (count, short, longer) = if len <= most {
        (len.min(1), len, 0)
    } else {
        let count = len.div_ceil(most);
        (count, len / count, len % count)
    };
    let boundary = move |index: usize| range.start + index * short + index.min(longer);
    (0..count).map(move |index| boundary(index)..boundary(index + 1))
}

/// A grid of tasks over the rows and panels of a product.
pub(crate) struct Split {
    rows: usize,
    packing: Packing,
    row_parts: usize,
    column_parts: usize,
}

impl Split {
    #[inline]
    pub fn new(team: &Team, rows: usize, packing: Packing) -> Self {
        // Reading a weight takes as long as using it a few times, and writing a result as long as a few products.
        let work = (rows + 2).saturating_mul(packing.depth + 8).saturating_mul(packing.columns.max(8));
        let tasks = team.tasks_for(work);
        if tasks == 1 {
            return Self { rows, packing, row_parts: 1, column_parts: 1 };
        }
        let tiles = rows.div_ceil(MAX_ROWS);
        let panels = packing.columns.div_ceil(packing.width());
        // Every task reads all of the operand that isn't cut, so cut the larger one. Cutting rows also leaves each
        // thread with what it wrote in the layer before, and helps when a few panels can't be shared evenly.
        let uneven = 9 * packing.columns < 8 * panels.next_multiple_of(team.threads()) * packing.width();
        let (row_parts, column_parts) =
            if rows >= packing.columns || (uneven && (tiles >= 2 * team.threads() || panels < team.threads())) {
                let row_parts = tasks.min((tiles / 4).max(team.threads())).min(tiles);
                (whole_rounds(team, row_parts), (team.threads().min(tasks) / row_parts).clamp(1, panels))
            } else {
                (1, whole_rounds(team, tasks.min(panels)))
            };
        Self { rows, packing, row_parts, column_parts }
    }

    #[inline]
    pub fn tasks(&self) -> usize {
        self.row_parts * self.column_parts
    }

    /// A task's rows and columns.
    #[inline]
    pub fn task(&self, index: usize) -> (Range<usize>, Range<usize>) {
        let width = self.packing.width();
        let columns = self.packing.columns;
        if self.tasks() == 1 {
            return (0..self.rows, 0..columns);
        }
        let panels = part(columns.div_ceil(width), self.column_parts, index % self.column_parts);
        (
            part(self.rows, self.row_parts, index / self.column_parts),
            panels.start * width..columns.min(panels.end * width),
        )
    }
}

/// Rounds a number of tasks down so that every thread gets as many.
pub(crate) fn whole_rounds(team: &Team, tasks: usize) -> usize {
    if tasks > team.threads() { tasks - tasks % team.threads() } else { tasks }
}
