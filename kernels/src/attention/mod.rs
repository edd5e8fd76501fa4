//! Scaled dot-product attention.
//!
//! Many queries go through matrix products, a [block](blocks) at a time. For [a few](decode), as when a model generates
//! a token, packing would not pay, and the keys and values are read where they lie.

mod blocks;
mod decode;
#[cfg(test)]
mod tests;

use std::ops::Range;

use crate::Team;
use crate::memory::{product, span};
use crate::rows::rewrite_row;
use crate::simd::Simd;
use crate::subnormal::Mode;

/// The most queries for which [`Attention::reads_in_place`] holds.
const FEW_QUERIES: usize = 4;

/// A borrowed array of `[batch, heads, rows, columns]` with any strides.
#[derive(Clone, Copy, Debug)]
pub struct Heads<'a, T = f32> {
    values: &'a [T],
    shape: [usize; 4],
    strides: [usize; 4],
}

impl<'a, T> Heads<'a, T> {
    /// Strides count values, and are 0 along an axis that broadcasts. Panics if there are too few values.
    pub fn new(values: &'a [T], shape: [usize; 4], mut strides: [usize; 4]) -> Self {
        assert!(span(shape, strides) <= values.len(), "the heads have too few values");
        if shape[3] == 1 {
            strides[3] = 1;
        }
        Self { values, shape, strides }
    }

    /// The values from the start of a row on.
    #[inline(always)]
    fn starting_at(&self, sample: usize, head: usize, row: usize) -> &'a [T] {
        &self.values[sample * self.strides[0] + head * self.strides[1] + row * self.strides[2]..]
    }

    /// A row, whose values must be consecutive.
    #[inline(always)]
    fn row(&self, sample: usize, head: usize, row: usize) -> &'a [T] {
        &self.starting_at(sample, head, row)[..self.shape[3]]
    }
}

/// Which queries get weights of zero where the softmax is NaN.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Zeroing {
    /// None do.
    Never,
    /// Those from which the mask hides all keys, with terms of minus infinity.
    Hidden,
    /// All do.
    Always,
}

/// `softmax(scale * queries × keysᵀ + mask) × values`. Keys and values are `f32`, or the bits of float16 as `u16`.
///
/// Keys and values may have fewer heads than the queries. Each of their heads then serves a run of query heads.
#[derive(Clone, Copy)]
pub struct Attention<'a, T = f32> {
    /// `[batch, heads, queries, depth]`
    pub queries: Heads<'a>,
    /// `[batch, a divisor of heads, keys, depth]`
    pub keys: Heads<'a, T>,
    /// `[batch, a divisor of heads, keys, width]`
    pub values: Heads<'a, T>,
    /// `[batch, heads, queries, keys]`, with consecutive values in each row.
    pub mask: Option<Heads<'a>>,
    /// The keys that a query of a sample attends to. If there are none, its result is zero.
    pub visible: &'a (dyn Fn(usize, usize) -> Range<usize> + Sync),
    /// The factor of the products.
    pub scale: f32,
    /// What becomes of a softmax that is NaN.
    pub zeroing: Zeroing,
}

impl Attention<'_> {
    /// Writes the result as `[batch, queries, heads, width]`. The depth must not be 0.
    pub fn run(&self, team: &Team, out: &mut [f32]) {
        if self.has_work(out) {
            let _mode = Mode::FLUSHING.enter();
            if self.reads_in_place() { decode::run(self, team, out) } else { blocks::run(self, team, out) }
        }
    }
}

impl Attention<'_, u16> {
    /// Like `run` for keys and values of `f32`. Panics unless [`Self::reads_in_place`] holds.
    pub fn run(&self, team: &Team, out: &mut [f32]) {
        assert!(self.reads_in_place(), "float16 can only be read in place");
        if self.has_work(out) {
            let _mode = Mode::FLUSHING.enter();
            decode::run(self, team, out);
        }
    }
}

impl<T> Attention<'_, T> {
    /// Whether the queries are few, and the values of each row are consecutive.
    pub fn reads_in_place(&self) -> bool {
        let column_strides = [self.queries.strides[3], self.keys.strides[3], self.values.strides[3]];
        self.queries.shape[2] <= FEW_QUERIES && column_strides == [1; 3]
    }

    /// Checks the shapes, and writes the result if it needs no arithmetic.
    fn has_work(&self, out: &mut [f32]) -> bool {
        let [batch, heads, queries, depth] = self.queries.shape;
        let [_, key_heads, keys, _] = self.keys.shape;
        let [_, value_heads, _, width] = self.values.shape;
        assert_eq!(out.len(), product([batch, queries, heads, width]), "the output has the wrong length");
        if out.is_empty() || keys == 0 {
            out.fill(0.0);
            return false;
        }
        let fits = depth > 0
            && self.keys.shape == [batch, key_heads, keys, depth]
            && self.values.shape == [batch, value_heads, keys, width]
            && heads.is_multiple_of(key_heads)
            && heads.is_multiple_of(value_heads)
            && self.mask.is_none_or(|mask| mask.shape == [batch, heads, queries, keys] && mask.strides[3] == 1);
        assert!(fits, "the operands don't match");
        true
    }

    /// The heads of the keys and of the values that serve a query head.
    #[inline(always)]
    fn serving(&self, head: usize) -> [usize; 2] {
        let heads = self.queries.shape[1];
        [head / (heads / self.keys.shape[1]), head / (heads / self.values.shape[1])]
    }

    /// The visible keys, within bounds.
    #[inline(always)]
    fn keys_of(&self, sample: usize, query: usize) -> Range<usize> {
        intersection(&(self.visible)(sample, query), &(0..self.keys.shape[2]))
    }

    #[inline(always)]
    fn mask_row(&self, sample: usize, head: usize, query: usize, keys: Range<usize>) -> Option<&[f32]> {
        self.mask.as_ref().map(|mask| &mask.row(sample, head, query)[keys])
    }

    /// Whether a query whose softmax is NaN gets weights of zero.
    fn is_zeroed(&self, sample: usize, head: usize, query: usize) -> bool {
        match self.zeroing {
            Zeroing::Never => false,
            Zeroing::Always => true,
            Zeroing::Hidden => self
                .mask_row(sample, head, query, self.keys_of(sample, query))
                .is_some_and(|terms| terms.iter().all(|&term| term == f32::NEG_INFINITY)),
        }
    }
}

/// The common part of two ranges. It lies within `bounds` even if it is empty.
#[inline(always)]
fn intersection(range: &Range<usize>, bounds: &Range<usize>) -> Range<usize> {
    let start = range.start.clamp(bounds.start, bounds.end);
    start..range.end.clamp(start, bounds.end)
}

/// The least range that holds all of these that are not empty.
fn hull(ranges: impl Iterator<Item = Range<usize>>) -> Range<usize> {
    let filled = ranges.filter(|range| !range.is_empty());
    filled.reduce(|a, b| a.start.min(b.start)..a.end.max(b.end)).unwrap_or(0..0)
}

/// Scales a query's products and adds its mask. Gives the largest score.
#[inline(always)]
fn finish_scores<V: Simd>(row: &mut [f32], scale: f32, mask: Option<&[f32]>) -> f32 {
    let scale = V::splat(scale);
    match mask {
        Some(terms) => rewrite_row::<V>(
            row,
            #[inline(always)]
            |at, scores| scores * scale + V::load_partial(&terms[at..]),
        ),
        None => rewrite_row::<V>(
            row,
            #[inline(always)]
            |_, scores| scores * scale,
        ),
    }
}
