//! Attention for many queries. Each block of scores is made and used while it is in cache, and covers only the keys
//! that one of its queries sees.

use std::ops::Range;

use super::{Attention, Heads, finish_scores, hull};
use crate::epilogue::Target;
use crate::gemm::multiply;
use crate::gemm::pack::{Packing, Source};
use crate::gemm::split::part;
use crate::memory::{Scratch, product};
use crate::rows::exponentials;
use crate::simd::{Simd, dispatch};
use crate::team::Disjoint;
use crate::{Matrix, Team};

/// The queries whose scores are held at a time: whole tiles at every level.
const QUERY_BLOCK: usize = 48;
/// The scores that fit the nearest cache with room to spare.
const NEAR_SCORES: usize = 2048;
/// A key whose term in the mask is at most `HIDING` has a weight of exactly zero beside one whose term is over `SHOWING`,
/// as long as the scale, the queries and the keys are under `MODERATE`.
const HIDING: f32 = -1e38;
const SHOWING: f32 = -1e36;
const MODERATE: f32 = 1e8;

pub(super) fn run(attention: &Attention, team: &Team, out: &mut [f32]) {
    let [batch, heads, queries, depth] = attention.queries.shape;
    let [_, _, keys, width] = attention.values.shape;
    let blocks = queries.div_ceil(QUERY_BLOCK);
    let units = batch * heads * blocks;
    let tasks = team.tasks_for((out.len() / width).saturating_mul(keys).saturating_mul(depth + width + 24)).min(units);
    let out = Disjoint::new(out);
    team.for_each(tasks, |task| {
        let alone = Team::with_level(1, team.level());
        let mut packed = PackedHead::new(&alone, [keys, depth, width]);
        let scores = Scratch::new(product([QUERY_BLOCK, keys]));
        for unit in part(units, tasks, task) {
            let sample = unit / blocks / heads;
            let head = unit / blocks % heads;
            let top = unit % blocks * QUERY_BLOCK;
            packed.fill(attention, &alone, sample, head);
            let mut block = Block::new(attention, sample, head, top..queries.min(top + QUERY_BLOCK));
            block.skip_masked_keys(&mut packed);
            let target = Target::plain(out.at(((sample * queries + top) * heads + head) * width), heads * width);
            // SAFETY: the scratch space holds a block's scores, and each unit has its own rows and columns of the output.
            unsafe { block.attend(&alone, &packed, scores.at(0), target) };
        }
    });
}

fn matrix<'a>(heads: &Heads<'a>, sample: usize, head: usize, rows: Range<usize>) -> Matrix<'a> {
    let [_, _, row_stride, column_stride] = heads.strides;
    let values = heads.starting_at(sample, head, rows.start);
    Matrix::strided(values, [rows.len(), heads.shape[3]], [row_stride, column_stride])
}

fn are_moderate(values: &[f32]) -> bool {
    // Without an early exit, the loop is vectorised.
    values.iter().fold(true, |all, value| all & (value.abs() < MODERATE))
}

/// The keys and the values of one head, up to the last that a query of the sample sees.
struct PackedHead {
    /// The sample, and the heads of its keys and its values.
    source: Option<(usize, [usize; 2])>,
    packings: [Packing; 2],
    spaces: [Scratch; 2],
    is_moderate: Option<bool>,
}

impl PackedHead {
    fn new(team: &Team, [keys, depth, width]: [usize; 3]) -> Self {
        let lanes = team.level().lanes();
        let lens = [product([depth, keys.next_multiple_of(lanes)]), product([keys, width.next_multiple_of(lanes)])];
        let packings = [Packing::new(team.level(), 0, 0); 2];
        Self { source: None, packings, spaces: lens.map(Scratch::new), is_moderate: None }
    }

    fn fill(&mut self, attention: &Attention, team: &Team, sample: usize, head: usize) {
        let serving = attention.serving(head);
        if self.source.replace((sample, serving)) == Some((sample, serving)) {
            return;
        }
        let count = hull((0..attention.queries.shape[2]).map(|query| attention.keys_of(sample, query))).end;
        let keys = matrix(&attention.keys, sample, serving[0], 0..count).transposed();
        let values = matrix(&attention.values, sample, serving[1], 0..count);
        for (index, operand) in [keys, values].into_iter().enumerate() {
            let [depth, columns] = operand.shape();
            self.packings[index] = Packing::new(team.level(), depth, columns);
            // SAFETY: the packing has the matrix's shape, and the space holds all keys with their rows padded.
            unsafe { self.packings[index].fill(team, Source::of(operand), None, self.spaces[index].at(0)) };
        }
        self.is_moderate = None;
    }

    fn count(&self) -> usize {
        self.packings[0].columns
    }

    fn is_moderate(&mut self) -> bool {
        let mut parts = self.spaces.iter().zip(&self.packings);
        *self.is_moderate.get_or_insert_with(|| {
            // SAFETY: packing has written that many values.
            parts
                .all(|(space, packing)| are_moderate(unsafe { std::slice::from_raw_parts(space.at(0), packing.len()) }))
        })
    }
}

/// Some queries of one head.
struct Block<'a> {
    attention: &'a Attention<'a>,
    sample: usize,
    head: usize,
    queries: Range<usize>,
    /// The keys that each query sees.
    visible: [Range<usize>; QUERY_BLOCK],
}

impl<'a> Block<'a> {
    fn new(attention: &'a Attention<'a>, sample: usize, head: usize, queries: Range<usize>) -> Self {
        let mut visible = [const { 0..0 }; QUERY_BLOCK];
        for (keys, query) in visible.iter_mut().zip(queries.clone()) {
            *keys = attention.keys_of(sample, query);
        }
        Self { attention, sample, head, queries, visible }
    }

    /// Leaves out the keys that the mask hides at either end of each row, where that can't change the result.
    fn skip_masked_keys(&mut self, packed: &mut PackedHead) {
        let Self { attention, sample, head, .. } = *self;
        if attention.queries.strides[3] != 1 || attention.scale.abs() >= MODERATE {
            return;
        }
        for (keys, query) in self.visible.iter_mut().zip(self.queries.clone()) {
            let Some(terms) = attention.mask_row(sample, head, query, keys.clone()) else { return };
            let before = terms.iter().take_while(|&&term| term <= HIDING).count();
            let after = terms[before..].iter().rev().take_while(|&&term| term <= HIDING).count();
            if before + after > 0
                && terms.get(before).is_some_and(|&term| term > SHOWING)
                && packed.is_moderate()
                && are_moderate(attention.queries.row(sample, head, query))
            {
                *keys = keys.start + before..keys.end - after;
            }
        }
    }

    /// # Safety
    /// `scores` must have room for a row of all packed keys for each query, and the target for a row of results.
    unsafe fn attend(&self, team: &Team, packed: &PackedHead, scores: *mut f32, target: Target) {
        let rows = self.queries.len();
        let [key_packing, value_packing] = packed.packings;
        let seen = hull(self.visible.iter().cloned());
        assert!(seen.end <= packed.count(), "the visible keys have changed");
        if seen.is_empty() {
            for row in 0..rows {
                // SAFETY: the caller's promise.
                unsafe { target.at(row, 0).out.write_bytes(0, value_packing.columns) };
            }
            return;
        }
        let panel = key_packing.width();
        let scored = seen.start / panel * panel..seen.end.next_multiple_of(panel).min(packed.count());
        let queries = matrix(&self.attention.queries, self.sample, self.head, self.queries.clone());
        let keys = Packing { columns: scored.len(), ..key_packing };
        let keys = keys.panels(packed.spaces[0].at(scored.start * key_packing.depth));
        // SAFETY: the scored keys are whole panels, and the product writes all the scores that are then read.
        let scores = unsafe {
            multiply(team, queries, None, keys, Target::plain(scores, scored.len()));
            std::slice::from_raw_parts_mut(scores, rows * scored.len())
        };
        let totals = dispatch!(team, weigh(self, scores, &scored));
        let weights = Matrix::strided(&scores[seen.start - scored.start..], [rows, seen.len()], [scored.len(), 1]);
        // The rows of the last panel may be shorter than the others', so the first seen one lies elsewhere in it.
        let width = value_packing.columns;
        let whole = width - width % value_packing.width();
        for columns in [0..whole, whole..width].into_iter().filter(|columns| !columns.is_empty()) {
            let row_len = if value_packing.column_stride.is_some() { 1 } else { value_packing.width_at(columns.start) };
            let start = packed.spaces[1].at(columns.start * value_packing.depth + seen.start * row_len);
            let values = Packing { columns: columns.len(), ..value_packing }.panels(start);
            // SAFETY: a product reads as many rows of each panel as its left operand has columns: those of the seen keys.
            unsafe { multiply(team, weights, None, values, target.at(0, columns.start)) };
        }
        // SAFETY: the products have written each query's results.
        unsafe { dispatch!(team, divide_rows(target, width, &totals[..rows])) };
    }
}

/// Turns the products with the `scored` keys into weights that don't add up to 1 yet, and gives each query's total.
#[inline(always)]
fn weigh<V: Simd>(block: &Block, scores: &mut [f32], scored: &Range<usize>) -> [f32; QUERY_BLOCK] {
    let Block { attention, sample, head, .. } = *block;
    let len = scored.len();
    let mut figures = [0.0; QUERY_BLOCK];
    // A few rows at a time: no row then waits for its own maximum, and all stay in the nearest cache.
    let group = (NEAR_SCORES / len).clamp(1, QUERY_BLOCK);
    for (index, scores) in scores.chunks_mut(group * len).enumerate() {
        for (row, scores) in (index * group..).zip(scores.chunks_exact_mut(len)) {
            let keys = block.visible[row].clone();
            if !keys.is_empty() {
                let mask = attention.mask_row(sample, head, block.queries.start + row, keys.clone());
                let own = &mut scores[keys.start - scored.start..keys.end - scored.start];
                figures[row] = finish_scores::<V>(own, attention.scale, mask);
            }
        }
        for (row, scores) in (index * group..).zip(scores.chunks_exact_mut(len)) {
            let keys = &block.visible[row];
            if !keys.is_empty() {
                let own = keys.start - scored.start..keys.end - scored.start;
                figures[row] = exponentials::<V>(&mut scores[own.clone()], figures[row]);
                if own.len() < len {
                    scores[..own.start].fill(0.0);
                    scores[own.end..].fill(0.0);
                }
            }
            if keys.is_empty()
                || (figures[row].is_nan() && attention.is_zeroed(sample, head, block.queries.start + row))
            {
                scores.fill(0.0);
                figures[row] = 1.0;
            }
        }
    }
    figures
}

/// Divides each query's results by its total. That is cheaper than dividing its weights, of which there are more.
///
/// # Safety
/// The target must have a written row of `width` values for each total.
#[inline(always)]
unsafe fn divide_rows<V: Simd>(target: Target, width: usize, totals: &[f32]) {
    for (row, total) in totals.iter().enumerate() {
        let share = V::splat(total.recip());
        let row = target.at(row, 0).out;
        for column in (0..width).step_by(V::LANES) {
            // SAFETY: the caller's promise.
            unsafe {
                (V::read_up_to(row.add(column), width - column) * share).write_up_to(row.add(column), width - column)
            };
        }
    }
}
