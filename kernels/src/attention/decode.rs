//! Attention for a few queries, which is bound by memory.
//!
//! The keys are cut into chunks at fixed places, so that threads can share even one head and the result does not depend
//! on their number. Each chunk is read once for all query heads of its group, and gives a softmax of its own. A second
//! step merges those.

use std::ops::Range;

use super::{Attention, finish_scores, hull, intersection};
use crate::Team;
use crate::gemm::split::{blocks, part};
use crate::memory::{CACHE_LINE, Scratch, prefetch, product};
use crate::rows::exponentials;
use crate::simd::{MAX_LANES, Simd, dispatch};
use crate::team::Disjoint;

/// The keys in a chunk. They and their values stay in the nearest cache for all heads of a group.
const CHUNK: usize = 64;
/// The query heads that meet a key at once, with four vectors of sums each.
const MOST_HEADS: usize = 3;
/// A chunk's result for one query is its largest score, its total weight, and then the weighted sum of its values.
const FIGURES: usize = 2;

/// A type in which keys and values are stored.
pub(super) trait Stored: Copy + Default + Sync {
    /// # Safety
    /// `V::LANES` values must be readable.
    unsafe fn read<V: Simd>(from: *const Self) -> V;

    /// Reads `min(count, V::LANES)` values, then zeros.
    ///
    /// # Safety
    /// That many values must be readable.
    #[inline(always)]
    unsafe fn read_up_to<V: Simd>(from: *const Self, count: usize) -> V {
        let mut padded = [Self::default(); MAX_LANES];
        // SAFETY: the caller's promise, and the array holds a vector.
        unsafe {
            if count >= V::LANES {
                return Self::read(from);
            }
            from.copy_to_nonoverlapping(padded.as_mut_ptr(), count);
            Self::read(padded.as_ptr())
        }
    }
}

impl Stored for f32 {
    #[inline(always)]
    unsafe fn read<V: Simd>(from: *const Self) -> V {
        // SAFETY: the caller's promise.
        unsafe { V::read(from) }
    }

    #[inline(always)]
    unsafe fn read_up_to<V: Simd>(from: *const Self, count: usize) -> V {
        // SAFETY: the caller's promise.
        unsafe { V::read_up_to(from, count) }
    }
}

impl Stored for u16 {
    #[inline(always)]
    unsafe fn read<V: Simd>(from: *const Self) -> V {
        // SAFETY: the caller's promise.
        unsafe { V::read_f16(from) }
    }
}

/// How the work is cut into units, each of which is one chunk for one group of heads.
struct Grid {
    /// The query heads that share their keys and their values.
    group_len: usize,
    groups: usize,
    /// The chunks that any query sees.
    chunks: Range<usize>,
    /// Whether the heads of one position lie side by side, so that units go through the groups first.
    is_time_major: bool,
}

#[derive(Clone, Copy)]
struct Unit {
    sample: usize,
    first_head: usize,
    chunk: usize,
}

impl Grid {
    fn new<T>(attention: &Attention<T>) -> Self {
        let [batch, heads, queries, _] = attention.queries.shape;
        let [_, key_heads, ..] = attention.keys.shape;
        let groups = if key_heads == attention.values.shape[1] { key_heads } else { heads };
        let seen = hull((0..batch * queries).map(|at| attention.keys_of(at / queries, at % queries)));
        let is_time_major = attention.keys.strides[1] < attention.keys.strides[2];
        Self { group_len: heads / groups, groups, chunks: seen.start / CHUNK..seen.end.div_ceil(CHUNK), is_time_major }
    }

    #[inline(always)]
    fn unit(&self, index: usize) -> Unit {
        let chunks = self.chunks.len();
        let (group, chunk) = if self.is_time_major {
            (index % self.groups, index / self.groups % chunks)
        } else {
            (index / chunks % self.groups, index % chunks)
        };
        let sample = index / (chunks * self.groups);
        Unit { sample, first_head: group * self.group_len, chunk: self.chunks.start + chunk }
    }
}

pub(super) fn run<T: Stored>(attention: &Attention<T>, team: &Team, out: &mut [f32]) {
    let [batch, heads, queries, depth] = attention.queries.shape;
    let width = attention.values.shape[3];
    let grid = Grid::new(attention);
    let units = batch * grid.groups * grid.chunks.len();
    if units == 0 {
        return out.fill(0.0);
    }
    // `[batch, queries, heads, chunks, FIGURES + width]`
    let row_len = product([grid.chunks.len(), FIGURES + width]);
    let len = product([out.len() / width, row_len]);
    let scratch = Scratch::new(len);
    let partials = Disjoint::from_raw(scratch.at(0));
    // Reading a value from memory takes as long as several products.
    let work = product([units, CHUNK, depth + width]).saturating_mul(grid.group_len * queries + 6);
    let tasks = team.tasks_for(work).min(units);
    team.for_each(tasks, |task| {
        // SAFETY: the space has that layout, and each unit has its own parts of it.
        unsafe { dispatch!(team, attend_units(attention, &grid, part(units, tasks, task), partials.at(0))) }
    });
    // SAFETY: the units have written all of it.
    let partials = unsafe { std::slice::from_raw_parts(scratch.at(0), len) };
    let rows_at_once = (out.len() / width).div_ceil(team.tasks_for(len.saturating_mul(8)));
    team.for_chunks(out, rows_at_once * width, |index, out| {
        for (row, out) in (index * rows_at_once..).zip(out.chunks_exact_mut(width)) {
            let is_defined = dispatch!(team, merge(&partials[row * row_len..][..row_len], out));
            if !is_defined {
                let place = [row / heads / queries, row % heads, row / heads % queries];
                dispatch!(team, write_undefined(attention, place, out));
            }
        }
    });
}

/// Rows of keys or values, the first of which may be anywhere.
#[derive(Clone, Copy)]
struct Rows<T> {
    start: *const T,
    stride: usize,
    len: usize,
}

impl<T: Copy> Rows<T> {
    #[inline(always)]
    fn of(heads: &super::Heads<T>, sample: usize, head: usize, row: usize) -> Self {
        let [sample_stride, head_stride, stride, _] = heads.strides;
        let start = heads.values.as_ptr().wrapping_add(sample * sample_stride + head * head_stride + row * stride);
        Self { start, stride, len: heads.shape[3] }
    }

    #[inline(always)]
    fn at(self, row: usize, column: usize) -> *const T {
        self.start.wrapping_add(row * self.stride + column)
    }

    #[inline(always)]
    fn prefetch(self, row: usize, columns: Range<usize>) {
        let mut column = columns.start;
        while column < columns.end {
            prefetch(self.at(row, column));
            column += CACHE_LINE / size_of::<T>();
        }
    }
}

/// # Safety
/// `partials` must have the layout that [`run`] gives it, and no other thread may have these units.
#[inline(always)]
unsafe fn attend_units<V: Simd>(
    attention: &Attention<impl Stored>,
    grid: &Grid,
    units: Range<usize>,
    partials: *mut f32,
) {
    let [_, heads, queries, _] = attention.queries.shape;
    let partial_len = FIGURES + attention.values.shape[3];
    let head_stride = grid.chunks.len() * partial_len;
    for index in units {
        let Unit { sample, first_head, chunk } = grid.unit(index);
        let next = grid.unit(index + 1);
        let later = Rows::of(&attention.keys, next.sample, attention.serving(next.first_head)[0], next.chunk * CHUNK);
        for query in 0..queries {
            let keys = intersection(&attention.keys_of(sample, query), &(chunk * CHUNK..(chunk + 1) * CHUNK));
            for some in blocks(first_head..first_head + grid.group_len, MOST_HEADS) {
                let row = (sample * queries + query) * heads + some.start;
                let out = partials.wrapping_add(row * head_stride + (chunk - grid.chunks.start) * partial_len);
                let tile = Tile { attention, sample, first_head: some.start, query, keys: keys.clone(), later };
                // SAFETY: the keys are within bounds, and the partial results of these heads are this unit's.
                unsafe {
                    match some.len() {
                        1 => tile.attend::<V, 1>(out, head_stride),
                        2 => tile.attend::<V, 2>(out, head_stride),
                        _ => tile.attend::<V, MOST_HEADS>(out, head_stride),
                    }
                }
            }
        }
    }
}

/// One query of a few heads of a group, and the keys of a chunk that it sees.
struct Tile<'a, T> {
    attention: &'a Attention<'a, T>,
    sample: usize,
    first_head: usize,
    query: usize,
    keys: Range<usize>,
    /// The keys of the next unit, to prefetch.
    later: Rows<T>,
}

impl<T: Stored> Tile<'_, T> {
    /// # Safety
    /// The keys must exist, and a partial result must be writable at `out` for each head, `stride` apart.
    #[inline(always)]
    unsafe fn attend<V: Simd, const HEADS: usize>(&self, out: *mut f32, stride: usize) {
        let Self { attention, sample, first_head, query, .. } = *self;
        let [key_head, value_head] = attention.serving(first_head);
        let keys = Rows::of(&attention.keys, sample, key_head, self.keys.start);
        let values = Rows::of(&attention.values, sample, value_head, self.keys.start);
        let count = self.keys.len();
        let mut weights = [[0.0; CHUNK]; HEADS];
        // SAFETY: the caller's promise.
        unsafe {
            self.score::<V, HEADS>(keys, values, &mut weights);
            for (head, weights) in weights.iter_mut().enumerate() {
                let weights = &mut weights[..count];
                let mask = if count > 0 {
                    attention.mask_row(sample, first_head + head, query, self.keys.clone())
                } else {
                    None
                };
                let largest = finish_scores::<V>(weights, attention.scale, mask);
                // A chunk may be hidden while others are not. Its weights are then zero, and not NaN.
                let total = exponentials::<V>(weights, if largest == f32::NEG_INFINITY { 0.0 } else { largest });
                out.add(head * stride).cast::<[f32; FIGURES]>().write([largest, total]);
            }
            let mut column = 0;
            while column + 4 * V::LANES <= values.len {
                self.mix::<V, HEADS, 4>(&weights, values, column, V::LANES, out.add(FIGURES), stride);
                column += 4 * V::LANES;
            }
            while column < values.len {
                self.mix::<V, HEADS, 1>(&weights, values, column, values.len - column, out.add(FIGURES), stride);
                column += V::LANES;
            }
        }
    }

    /// Writes the products of the queries with the keys, two keys at a time, and prefetches the values.
    #[inline(always)]
    unsafe fn score<V: Simd, const HEADS: usize>(
        &self,
        keys: Rows<T>,
        values: Rows<T>,
        out: &mut [[f32; CHUNK]; HEADS],
    ) {
        let mut queries = [std::ptr::null(); HEADS];
        for (head, query) in queries.iter_mut().enumerate() {
            *query = self.attention.queries.row(self.sample, self.first_head + head, self.query).as_ptr();
        }
        let count = self.keys.len();
        let whole = keys.len - keys.len % V::LANES;
        for first in (0..count).step_by(2) {
            let pair = [first, (first + 1).min(count - 1)];
            values.prefetch(pair[0], 0..values.len);
            values.prefetch(pair[1], 0..values.len);
            let mut sums = [[V::zero(); 2]; HEADS];
            let mut add = {
                #[inline(always)]
                |column: usize, lanes: usize| {
                    // SAFETY: the caller vouches for the keys, and no more is read than a row has.
                    unsafe {
                        let one: V = T::read_up_to(keys.at(pair[0], column), lanes);
                        let other: V = T::read_up_to(keys.at(pair[1], column), lanes);
                        for head in 0..HEADS {
                            let query = V::read_up_to(queries[head].add(column), lanes);
                            sums[head] = [query.mul_add(one, sums[head][0]), query.mul_add(other, sums[head][1])];
                        }
                    }
                }
            };
            let mut column = 0;
            while column < whole {
                add(column, V::LANES);
                column += V::LANES;
            }
            if whole < keys.len {
                add(whole, keys.len - whole);
            }
            for head in 0..HEADS {
                out[head][pair[0]] = sums[head][0].sum();
                out[head][pair[1]] = sums[head][1].sum();
            }
        }
    }

    /// Writes some vectors of the weighted sums of the values, of up to `lanes` values each, and prefetches later keys.
    #[inline(always)]
    unsafe fn mix<V: Simd, const HEADS: usize, const VECTORS: usize>(
        &self,
        weights: &[[f32; CHUNK]; HEADS],
        values: Rows<T>,
        column: usize,
        lanes: usize,
        out: *mut f32,
        stride: usize,
    ) {
        let mut sums = [[V::zero(); VECTORS]; HEADS];
        // SAFETY: the caller vouches for the values and the output, and the columns lie within a row.
        unsafe {
            for key in 0..self.keys.len().min(CHUNK) {
                self.later.prefetch(key, column..column + VECTORS * V::LANES);
                for vector in 0..VECTORS {
                    let value: V = T::read_up_to(values.at(key, column + vector * V::LANES), lanes);
                    for (sums, weights) in sums.iter_mut().zip(weights) {
                        sums[vector] = V::splat(weights[key]).mul_add(value, sums[vector]);
                    }
                }
            }
            for (head, sums) in sums.iter().enumerate() {
                for (vector, sum) in sums.iter().enumerate() {
                    sum.write_up_to(out.add(head * stride + column + vector * V::LANES), lanes);
                }
            }
        }
    }
}

/// Joins a query's partial results. Tells whether its softmax has a value.
#[inline(always)]
fn merge<V: Simd>(partials: &[f32], out: &mut [f32]) -> bool {
    let partials = partials.chunks_exact(FIGURES + out.len());
    let largest = partials.clone().fold(f32::NEG_INFINITY, |largest, partial| largest.max(partial[0]));
    let mut total = 0.0;
    out.fill(0.0);
    for partial in partials {
        let factor = (partial[0] - largest).exp();
        total += factor * partial[1];
        for (sums, terms) in out.chunks_mut(V::LANES).zip(partial[FIGURES..].chunks(V::LANES)) {
            V::load_partial(terms).mul_add(V::splat(factor), V::load_partial(sums)).store_partial(sums);
        }
    }
    let share = total.recip();
    for sum in out {
        *sum *= share;
    }
    !total.is_nan()
}

/// Writes the result of a query that sees no keys, or whose softmax is NaN.
#[inline(always)]
fn write_undefined<V: Simd>(attention: &Attention<impl Stored>, [sample, head, query]: [usize; 3], out: &mut [f32]) {
    let keys = attention.keys_of(sample, query);
    if !keys.is_empty() && !attention.is_zeroed(sample, head, query) {
        return out.fill(f32::NAN);
    }
    // A weight of zero still makes NaN of a value that is not finite.
    out.fill(0.0);
    for key in keys {
        let values = attention.values.row(sample, attention.serving(head)[1], key);
        for (sums, values) in out.chunks_mut(V::LANES).zip(values.chunks(V::LANES)) {
            // SAFETY: no more is read than the slice has.
            let values: V = unsafe { Stored::read_up_to(values.as_ptr(), values.len()) };
            values.mul_add(V::zero(), V::load_partial(sums)).store_partial(sums);
        }
    }
}
