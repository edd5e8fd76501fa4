//! The right operand, as signed bytes in panels of two vectors' width.
//!
//! A step is four rows of a panel, interleaved so that each lane holds one column's four weights. With VNNI a panel is
//! one run of steps. Without it, sums have 16 bits, and the weights decide how the panel is cut so that none is lost:
//!
//! - A step in which a pair of weights could saturate the byte product becomes two, with one weight of each pair.
//! - A run ends before the magnitudes of any sum's weights exceed 255. Its sums start from `-128 * Σ weights`, so they
//!   end as `Σ (value - 128) * weight`, which fits in 16 bits whatever the values, and are then widened.
//!
//! Weights of 7 bits, and many of 8, allow runs of several steps, which also saves most of the widening.
//!
//! Where the runs would be too short, the matrix is *wide*: its weights have 16 bits, and are multiplied by Winograd's
//! inner product. `(a₀ + w₁)(a₁ + w₀)` is `a₀w₀ + a₁w₁` plus a term of the row and a term of the column, which are taken
//! off beforehand. A step then needs one multiplication, and leaves the rest to additions, of which a core does more.

use std::fmt;

use super::IntegerMatrix;
use super::dot::{Dot, Instructions, WithDot};
use crate::{Team, tuning};

/// The rows of weights in a step.
pub(super) const STEP: usize = 4;
/// The columns of the widest panel.
pub(super) const MAX_WIDTH: usize = 32;
/// What 16-bit sums take from each value of the left operand.
pub(super) const CENTRE: i16 = 128;
/// The most that two weights of one sign may add up to: 255 times it fits in 16 bits.
const PAIR_LIMIT: i16 = 128;
/// The most that the magnitudes of a sum's weights may add up to: [`CENTRE`] times it fits in 16 bits.
const RUN_LIMIT: i16 = 255;
/// The columns in a [`Line`].
const LINE_WIDTH: usize = 16;

/// The right operand of [`integer_gemm`](super::integer_gemm), rearranged once for one [`Level`](crate::Level).
pub struct PackedIntegers {
    pub(super) instructions: Instructions,
    pub(super) shape: [usize; 2],
    pub(super) panels: Vec<Panel>,
    pub(super) has_zero_points: bool,
    pub(super) is_wide: bool,
}

#[derive(Clone, Default)]
pub(super) struct Panel {
    /// For each run, what its sums start from, and then its steps. A wide panel has no runs, but begins in the same way,
    /// and each of its steps has the second weights of all pairs and then the first ones.
    pub lines: Box<[Line]>,
    pub runs: Box<[Run]>,
    pub column_sums: [i32; MAX_WIDTH],
    pub zero_points: [i32; MAX_WIDTH],
    pub has_zero_points: bool,
}

/// Sixteen columns of a step: two pairs of bytes, or two 16-bit sums, for each.
#[derive(Clone, Copy)]
#[repr(align(64))]
pub(super) struct Line([[u8; 2]; 2 * LINE_WIDTH]);

/// Steps that multiply consecutive groups of four values of the left operand. It has at least one.
#[derive(Clone, Copy)]
pub(super) struct Run {
    pub first: u32,
    pub end: u32,
}

impl PackedIntegers {
    /// Packs `weights` of shape `[k, n]`, whose zero points go by column.
    pub fn new(team: &Team, weights: IntegerMatrix<'_>) -> Self {
        Self::for_instructions(team, Instructions::of(team), weights)
    }

    pub(super) fn for_instructions(team: &Team, instructions: Instructions, weights: IntegerMatrix<'_>) -> Self {
        weights.check(1);
        assert!(u32::try_from(weights.shape[0].div_ceil(STEP)).is_ok(), "the matrix has too many rows");
        let (panels, is_wide) = instructions.select(Pack { team, weights });
        let has_zero_points = panels.iter().any(|panel| panel.has_zero_points);
        Self { instructions, shape: weights.shape, panels, has_zero_points, is_wide }
    }

    /// About the memory that [`Self::new`] takes for this shape, if the weights are so large that they need 16 bits.
    pub fn bytes_for(team: &Team, shape: [usize; 2]) -> usize {
        size_of::<Self>() + Instructions::of(team).select(PanelBytes { shape })
    }

    /// `[k, n]`
    pub fn shape(&self) -> [usize; 2] {
        self.shape
    }
}

impl fmt::Debug for PackedIntegers {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.debug_tuple("PackedIntegers").field(&self.shape).finish()
    }
}

struct PanelBytes {
    shape: [usize; 2],
}

impl WithDot for PanelBytes {
    type Output = usize;

    fn run<D: Dot>(self) -> usize {
        let [depth, columns] = self.shape;
        let width = 2 * D::LANES;
        let steps = 1 + depth.div_ceil(STEP) * if D::PAIRS { 2 } else { 1 };
        columns.div_ceil(width) * (size_of::<Panel>() + steps * width * STEP)
    }
}

struct Pack<'a> {
    team: &'a Team,
    weights: IntegerMatrix<'a>,
}

impl WithDot for Pack<'_> {
    /// The panels, and whether they are wide.
    type Output = (Vec<Panel>, bool);

    fn run<D: Dot>(self) -> Self::Output {
        let [depth, columns] = self.weights.shape;
        let mut panels = vec![Panel::default(); columns.div_ceil(2 * D::LANES)];
        let count = panels.len();
        // The first panel stands for all.
        self.fill::<D>(0, &mut panels[..count.min(1)], false);
        let is_wide = D::PAIRS && panels.first().is_some_and(|first| first.is_better_wide::<D>(depth, count));
        let done = if is_wide { 0 } else { count.min(1) };
        let chunk = count.div_ceil(self.team.tasks_for(8 * depth * columns));
        self.team.for_chunks(&mut panels[done..], chunk, |index, panels| {
            self.fill::<D>(done + index * chunk, panels, is_wide)
        });
        (panels, is_wide)
    }
}

impl Pack<'_> {
    #[inline(never)]
    fn fill<D: Dot>(&self, first: usize, panels: &mut [Panel], is_wide: bool) {
        let width = 2 * D::LANES;
        let form = match (D::PAIRS, is_wide) {
            (false, _) => Form::OneRun,
            (true, false) => Form::Runs,
            (true, true) => Form::Wide,
        };
        D::outlined(
            #[inline(always)]
            || {
                let mut lines = Vec::new();
                let mut runs = Vec::new();
                for (number, panel) in (first..).zip(panels) {
                    *panel = match width {
                        LINE_WIDTH => pack_panel::<1>(self.weights, number * width, form, &mut lines, &mut runs),
                        _ => pack_panel::<2>(self.weights, number * width, form, &mut lines, &mut runs),
                    };
                }
            },
        );
    }
}

#[derive(Clone, Copy, PartialEq)]
enum Form {
    OneRun,
    Runs,
    Wide,
}

impl Panel {
    /// Whether a matrix of so many panels like this one is multiplied faster if it is wide.
    fn is_better_wide<D: Dot>(&self, depth: usize, panels: usize) -> bool {
        let steps = self.lines.len() / (2 * D::LANES / LINE_WIDTH) - self.runs.len();
        let in_runs = steps as f32 + tuning::RUN_COST * self.runs.len().saturating_sub(1) as f32;
        in_runs > depth.div_ceil(STEP) as f32 * (tuning::WIDE_STEP_COST + tuning::WIDENING_COST / panels as f32)
    }
}

/// The first and the second weights of all pairs of a step.
type Step<const LINES: usize> = [Sums<LINES>; 2];
/// A number for each pair of a step.
type Sums<const LINES: usize> = [[i16; 2 * LINE_WIDTH]; LINES];

#[inline(always)]
fn pack_panel<const LINES: usize>(
    weights: IntegerMatrix<'_>,
    first_column: usize,
    form: Form,
    lines: &mut Vec<Line>,
    runs: &mut Vec<Run>,
) -> Panel {
    lines.clear();
    runs.clear();
    let nothing = [[0; 2 * LINE_WIDTH]; LINES];
    let pairs = form == Form::Runs;
    let mut pair_products = [[0i32; 2 * LINE_WIDTH]; LINES];
    if form == Form::Wide {
        lines.extend(nothing.map(Line::of));
    }
    let mut cutter = Cutter { lines, runs, pairs, head: 0, sums: nothing, magnitudes: nothing };
    let mut pair_sums = [[0i32; 2 * LINE_WIDTH]; LINES];
    for index in 0..weights.shape[0].div_ceil(STEP) {
        let [firsts, seconds] = read_step::<LINES>(weights, index * STEP, first_column);
        let mut largest = 0;
        for line in 0..LINES {
            for pair in 0..2 * LINE_WIDTH {
                let sum = firsts[line][pair].wrapping_add(seconds[line][pair]);
                pair_sums[line][pair] = pair_sums[line][pair].wrapping_add(sum.into());
                largest = sum.wrapping_abs().max(largest);
            }
        }
        if form == Form::Wide {
            let products = combine(firsts, seconds, i16::wrapping_mul);
            for (sum, &product) in pair_products.as_flattened_mut().iter_mut().zip(products.as_flattened()) {
                *sum = sum.wrapping_add(product.into());
            }
            cutter.lines.extend(seconds.map(Line::of));
            cutter.lines.extend(firsts.map(Line::of));
        } else if pairs && largest > PAIR_LIMIT {
            // Only weights of one sign can saturate, and only their sum can be past the limit.
            cutter.push(index as u32, [firsts, nothing]);
            cutter.push(index as u32, [nothing, seconds]);
        } else {
            cutter.push(index as u32, [firsts, seconds]);
        }
    }
    cutter.close_run();
    if form == Form::Wide {
        for (line, products) in lines.iter_mut().zip(pair_products) {
            for (lane, pair) in line.0.chunks_exact_mut(2).zip(products.chunks_exact(2)) {
                lane.as_flattened_mut().copy_from_slice(&pair[0].wrapping_add(pair[1]).wrapping_neg().to_le_bytes());
            }
        }
    }
    let mut panel = Panel { lines: lines[..].into(), runs: runs[..].into(), ..Panel::default() };
    let columns = (first_column..weights.shape[1]).zip(pair_sums.as_flattened().chunks_exact(2));
    for (place, (column, sums)) in columns.enumerate() {
        panel.column_sums[place] = sums[0].wrapping_add(sums[1]);
        panel.zero_points[place] = ((weights.zero_point(column) ^ weights.flip_to(true)) as i8).into();
    }
    Panel { has_zero_points: panel.zero_points != [0; MAX_WIDTH], ..panel }
}

/// Reads a step's weights as signed numbers, with zeros beyond the matrix.
#[inline(always)]
fn read_step<const LINES: usize>(weights: IntegerMatrix<'_>, first_row: usize, first_column: usize) -> Step<LINES> {
    let [depth, columns] = weights.shape;
    let flip = weights.flip_to(true);
    let mut step = [[[0; 2 * LINE_WIDTH]; LINES]; 2];
    for line in 0..LINES {
        let mut rows = [[flip; LINE_WIDTH]; STEP];
        for (row, to) in (first_row..depth).zip(&mut rows) {
            let from = &weights.bytes[row * columns..][columns.min(first_column + line * LINE_WIDTH)..columns];
            match from.first_chunk() {
                Some(whole) => *to = *whole,
                None => to[..from.len()].copy_from_slice(from),
            }
        }
        for (member, step) in step.iter_mut().enumerate() {
            for (pair, weight) in step[line].iter_mut().enumerate() {
                *weight = ((rows[pair % 2 * 2 + member][pair / 2] ^ flip) as i8).into();
            }
        }
    }
    step
}

/// Groups a panel's steps into runs.
struct Cutter<'a, const LINES: usize> {
    lines: &'a mut Vec<Line>,
    runs: &'a mut Vec<Run>,
    pairs: bool,
    /// Where the open run's starting sums go.
    head: usize,
    sums: Sums<LINES>,
    magnitudes: Sums<LINES>,
}

impl<const LINES: usize> Cutter<'_, LINES> {
    #[inline(always)]
    fn push(&mut self, index: u32, [firsts, seconds]: Step<LINES>) {
        let own = combine(firsts, seconds, |a, b| a.wrapping_abs().wrapping_add(b.wrapping_abs()));
        let magnitudes = combine(self.magnitudes, own, i16::wrapping_add);
        let fits = !self.pairs || magnitudes.as_flattened().iter().fold(0, |a, &b| b.max(a)) <= RUN_LIMIT;
        match self.runs.last_mut() {
            Some(run) if fits && run.end == index => {
                run.end = index + 1;
                self.magnitudes = magnitudes;
            }
            _ => {
                self.close_run();
                self.runs.push(Run { first: index, end: index + 1 });
                self.head = self.lines.len();
                self.sums = [[0; 2 * LINE_WIDTH]; LINES];
                self.magnitudes = own;
                self.lines.extend([Line([[0; 2]; 2 * LINE_WIDTH]); LINES]);
            }
        }
        self.sums = combine(self.sums, combine(firsts, seconds, i16::wrapping_add), i16::wrapping_add);
        self.lines.extend(combine(firsts, seconds, |first, second| first & 255 | second << 8).map(Line::of));
    }

    #[inline(always)]
    fn close_run(&mut self) {
        if self.pairs && !self.runs.is_empty() {
            let starts = combine(self.sums, self.sums, |sum, _| sum.wrapping_mul(-CENTRE));
            self.lines[self.head..][..LINES].copy_from_slice(&starts.map(Line::of));
        }
    }
}

impl Line {
    #[inline(always)]
    fn of(pairs: [i16; 2 * LINE_WIDTH]) -> Self {
        let mut line = Self([[0; 2]; 2 * LINE_WIDTH]);
        for (bytes, pair) in line.0.iter_mut().zip(pairs) {
            *bytes = pair.to_le_bytes();
        }
        line
    }
}

#[inline(always)]
fn combine<const LINES: usize>(mut a: Sums<LINES>, b: Sums<LINES>, function: impl Fn(i16, i16) -> i16) -> Sums<LINES> {
    for (a, &b) in a.as_flattened_mut().iter_mut().zip(b.as_flattened()) {
        *a = function(*a, b);
    }
    a
}
