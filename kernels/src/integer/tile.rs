//! The microkernel, and the terms that the zero points add to its sums.

use std::mem::MaybeUninit;
use std::ops::Range;

use super::dot::Dot;
use super::output::{Strip, Sums};
use super::pack::{CENTRE, Line, MAX_WIDTH, Panel, STEP};
use super::wide::{Widened, multiply_wide_rows};
use crate::memory::prefetch;
use crate::simd::{opaque, unrolled};

/// The most rows in a tile.
pub(super) const MAX_ROWS: usize = 6;
/// The same for wide weights, which take more registers.
const MAX_WIDE_ROWS: usize = 4;

/// The sums of a few rows times one panel. Rows are a panel's width apart.
#[repr(C, align(64))]
struct Tile([i32; MAX_ROWS * MAX_WIDTH]);

/// What the zero points need to know of a row of the left operand, taken as unsigned.
#[derive(Clone, Copy, Default)]
pub(super) struct RowTerms {
    /// The zero point that all sums start with, less this row's.
    pub shift: i32,
    /// The sum of the values, less the row's zero point for each.
    pub sum: i32,
}

/// A panel, and where its results go.
pub(super) struct Columns<'a, D> {
    panel: &'a Panel,
    strip: &'a Strip,
    /// What the sums of each row start from.
    start: [D; 2],
    /// The weights that come next, which each tile asks for a share of.
    upcoming: &'a [Line],
}

impl<'a, D: Dot> Columns<'a, D> {
    /// For rows with this unsigned zero point.
    #[inline(always)]
    pub fn new(panel: &'a Panel, strip: &'a Strip, zero_point: u8, upcoming: &'a [Line]) -> Self {
        let is_centred = (D::PAIRS && !panel.runs.is_empty()) || D::PREFERS_SIGNED;
        let centre = if is_centred { i32::from(CENTRE) } else { 0 };
        let shift = D::splat(centre - i32::from(zero_point));
        let offsets = read::<D>(&strip.offsets);
        let sums = read::<D>(&panel.column_sums);
        let start = [offsets[0].plus_product(shift, sums[0]), offsets[1].plus_product(shift, sums[1])];
        Self { panel, strip, start, upcoming }
    }
}

/// Some rows of the left operand, as the microkernel reads them.
#[derive(Clone, Copy)]
pub(super) struct Block<'a> {
    /// The number of the first one in the output.
    pub first: usize,
    pub count: usize,
    pub values: *const u8,
    pub stride: usize,
    /// One for each row, or none if the sums need no correction.
    pub terms: &'a [RowTerms],
    /// The rows as wide weights need them.
    pub widened: Option<Widened>,
}

/// Multiplies a block by a panel, and writes the results.
///
/// # Safety
/// The panel must be packed for `D`, and each row must have a readable byte for each of its steps' weights. The output
/// must have the rows, and no other thread may use their part of the strip.
#[inline(always)]
pub(super) unsafe fn multiply_panel<D: Dot>(block: &Block, columns: &Columns<D>) {
    // The tiles are as nearly equal as they can be.
    let is_wide = D::PAIRS && block.widened.is_some();
    let tiles = block.count.div_ceil(if is_wide { MAX_WIDE_ROWS } else { MAX_ROWS });
    let height = block.count.div_ceil(tiles);
    let tall_rows = (block.count - tiles * (height - 1)) * height;
    let (sooner, later) = columns.upcoming.split_at(columns.upcoming.len() * tall_rows / block.count);
    for (height, rows, upcoming) in [(height, 0..tall_rows, sooner), (height - 1, tall_rows..block.count, later)] {
        // SAFETY: the caller's promise, and the rows are whole tiles.
        unsafe {
            match height {
                _ if rows.is_empty() => {}
                1 if D::PAIRS && is_wide => multiply_tiles::<D, 1, true>(block, rows, columns, upcoming),
                2 if D::PAIRS && is_wide => multiply_tiles::<D, 2, true>(block, rows, columns, upcoming),
                3 if D::PAIRS && is_wide => multiply_tiles::<D, 3, true>(block, rows, columns, upcoming),
                4 if D::PAIRS && is_wide => multiply_tiles::<D, 4, true>(block, rows, columns, upcoming),
                1 => multiply_tiles::<D, 1, false>(block, rows, columns, upcoming),
                2 => multiply_tiles::<D, 2, false>(block, rows, columns, upcoming),
                3 => multiply_tiles::<D, 3, false>(block, rows, columns, upcoming),
                4 => multiply_tiles::<D, 4, false>(block, rows, columns, upcoming),
                5 => multiply_tiles::<D, 5, false>(block, rows, columns, upcoming),
                _ => multiply_tiles::<D, 6, false>(block, rows, columns, upcoming),
            }
        }
    }
}

/// It is a function of its own so that its loops get all the registers.
#[inline(never)]
unsafe fn multiply_tiles<D: Dot, const ROWS: usize, const WIDE: bool>(
    block: &Block,
    rows: Range<usize>,
    columns: &Columns<D>,
    upcoming: &[Line],
) {
    D::outlined(
        #[inline(always)]
        move || {
            let mut tile = MaybeUninit::<Tile>::uninit();
            let totals = tile.as_mut_ptr().cast::<[D; 2]>();
            let share = (upcoming.len() * ROWS).div_ceil(rows.len());
            let mut shares = upcoming.chunks(share.max(1));
            let pace = (share * size_of::<Line>()).div_ceil((block.stride / STEP).max(1));
            // Shorter tiles are too rare to be worth the code.
            let is_direct = ROWS + 1 >= if WIDE { MAX_WIDE_ROWS } else { MAX_ROWS }
                && block.terms.is_empty()
                && columns.strip.takes_registers(2 * D::LANES);
            let mut row = rows.start;
            while row < rows.end {
                // An empty share still has a mapped address, since asking for any other would walk the page tables.
                let upcoming = shares.next().unwrap_or(&columns.panel.lines[..0]);
                // The steps of 16-bit sums have no time to spare, so their whole share is asked for here.
                if D::PAIRS {
                    upcoming.iter().for_each(|line| prefetch(line));
                }
                // SAFETY: see `multiply_panel`. The tile is aligned, and has room for its rows of the widest panel.
                unsafe {
                    let sums = if WIDE {
                        let Some(widened) = &block.widened else { return };
                        multiply_wide_rows::<D, ROWS>(widened, row, columns.panel, &columns.start)
                    } else if D::PAIRS {
                        multiply_runs::<D, ROWS>(row_starts(block, row), columns, totals)
                    } else {
                        multiply_one_run::<D, ROWS>(row_starts(block, row), columns, upcoming, pace)
                    };
                    if is_direct {
                        columns.strip.write_registers::<D::Floats, _, ROWS>(sums, true, block.first + row);
                    } else {
                        unrolled(
                            ROWS,
                            #[inline(always)]
                            |row| totals.add(row).write(sums[row]),
                        );
                        finish(std::slice::from_raw_parts_mut(totals, ROWS), block, row, columns);
                    }
                }
                row += ROWS;
            }
        },
    );
}

#[inline(always)]
fn row_starts<const ROWS: usize>(block: &Block, first: usize) -> [*const i32; ROWS] {
    let Block { values, stride, .. } = *block;
    // Seeing the stride, the compiler would work out each row's address from the last in every step.
    std::array::from_fn(|row| values.with_addr(opaque(values.addr() + (first + row) * stride)).cast())
}

#[inline(always)]
unsafe fn add_step<D: Dot, const ROWS: usize>(
    sums: &mut [[D; 2]; ROWS],
    rows: [*const i32; ROWS],
    step: usize,
    [left, right]: [D; 2],
) {
    unrolled(
        ROWS,
        #[inline(always)]
        |row| {
            // SAFETY: see `multiply_panel`.
            let values = D::splat(unsafe { rows[row].byte_add(step * STEP).read_unaligned() });
            sums[row][0] = sums[row][0].multiply_add_preferred(values, left);
            sums[row][1] = sums[row][1].multiply_add_preferred(values, right);
        },
    );
}

/// The microkernel for 32-bit sums. Each step asks for `pace` more bytes of the upcoming weights: asked for at once,
/// they would stall it.
#[inline(always)]
unsafe fn multiply_one_run<D: Dot, const ROWS: usize>(
    rows: [*const i32; ROWS],
    columns: &Columns<D>,
    upcoming: &[Line],
    pace: usize,
) -> [[D; 2]; ROWS] {
    let weights = columns.panel.lines.as_ptr().cast::<[D; 2]>();
    let steps = columns.panel.runs.first().map_or(0, |run| run.end as usize);
    let mut upcoming = upcoming.as_ptr();
    let mut sums = [columns.start; ROWS];
    for step in 0..steps {
        prefetch(upcoming);
        upcoming = upcoming.wrapping_byte_add(pace);
        // SAFETY: see `multiply_panel`. The lines are aligned, and the steps follow the run's start, which is zero.
        unsafe { add_step(&mut sums, rows, step, *weights.add(1 + step)) };
    }
    sums
}

/// The microkernel for 16-bit sums. `totals` is aligned scratch space for as many rows.
#[inline(always)]
unsafe fn multiply_runs<D: Dot, const ROWS: usize>(
    rows: [*const i32; ROWS],
    columns: &Columns<D>,
    totals: *mut [D; 2],
) -> [[D; 2]; ROWS] {
    let Columns { panel, start, .. } = *columns;
    // SAFETY: see `multiply_panel`. The lines are aligned, and each run has a line for its start and for each step.
    // The totals are volatile to keep them in memory, since the sums need every register.
    unsafe {
        let has_totals = panel.runs.len() > 1;
        if has_totals {
            for index in 0..2 * ROWS {
                totals.cast::<D>().add(index).write_volatile(start[index % 2]);
            }
        }
        let mut sums = [[D::splat(0); 2]; ROWS];
        let mut weights = panel.lines.as_ptr().cast::<[D; 2]>();
        let mut runs = &panel.runs[..];
        while let [run, later @ ..] = runs {
            sums = [*weights; ROWS];
            let mut step = run.first as usize;
            loop {
                weights = weights.add(1);
                add_step(&mut sums, rows, step, *weights);
                step += 1;
                if step == run.end as usize {
                    break;
                }
            }
            if later.is_empty() {
                break;
            }
            runs = later;
            weights = weights.add(1);
            for (index, sum) in sums.as_flattened().iter().enumerate() {
                let total = totals.cast::<D>().add(index);
                total.write_volatile(sum.add_to(total.read_volatile()));
            }
        }
        let (earlier, step) = if has_totals { (totals.cast_const(), 1) } else { (&raw const columns.start, 0) };
        for (row, sums) in sums.iter_mut().enumerate() {
            let [left, right] = *earlier.add(row * step);
            *sums = [sums[0].add_to(left), sums[1].add_to(right)];
        }
        sums
    }
}

/// Takes the zero points of the panel, and those that differ from row to row, into account, and writes the results of
/// the block's rows from `first` on. Tiles of all heights share this code.
#[inline(never)]
unsafe fn finish<D: Dot>(totals: &mut [[D; 2]], block: &Block, first: usize, columns: &Columns<D>) {
    D::outlined(
        #[inline(always)]
        move || {
            let column_sums = read::<D>(&columns.panel.column_sums);
            let zero_points = read::<D>(&columns.panel.zero_points);
            for (totals, row) in totals.iter_mut().zip(block.terms.get(first..).unwrap_or_default()) {
                for half in 0..2 {
                    let shifted = totals[half].plus_product(D::splat(row.shift), column_sums[half]);
                    totals[half] = shifted.plus_product(D::splat(row.sum.wrapping_neg()), zero_points[half]);
                }
            }
            let sums =
                Sums { start: totals.as_mut_ptr().cast(), rows: totals.len(), width: 2 * D::LANES, are_integers: true };
            // SAFETY: see `multiply_panel`.
            unsafe { columns.strip.write::<D::Floats>(sums, block.first + first) };
        },
    );
}

/// The values for a panel's columns.
#[inline(always)]
fn read<D: Dot>(values: &[i32; MAX_WIDTH]) -> [D; 2] {
    // SAFETY: no panel is wider than the array, and any bits are a vector.
    unsafe { values.as_ptr().cast::<[D; 2]>().read_unaligned() }
}
