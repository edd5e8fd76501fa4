//! Scaled dot-product attention, with each block of scores made and used while it is in cache.

use crate::epilogue::Target;
use crate::gemm::multiply;
use crate::gemm::pack::{Packing, Source};
use crate::gemm::split::part;
use crate::memory::{Scratch, product};
use crate::rows::{exponentials, rewrite_row};
use crate::simd::{Simd, dispatch};
use crate::team::Disjoint;
use crate::{Matrix, Team};

/// The queries whose scores are held at a time: whole tiles at every level.
const QUERY_BLOCK: usize = 48;
/// The scores that fit the nearest cache with room to spare.
const NEAR_SCORES: usize = 2048;

/// The operands of one head.
#[derive(Clone, Copy, Debug)]
pub struct Head<'a> {
    /// `[queries, depth]`
    pub queries: Matrix<'a>,
    /// `[depth, keys]`
    pub keys: Matrix<'a>,
    /// `[keys, width]`
    pub values: Matrix<'a>,
    /// Terms for the scaled scores: a value for each key, and the stride from one query's to the next, which may be 0.
    pub mask: Option<(&'a [f32], usize)>,
}

/// Writes `softmax(scale * queries × keys + mask) × values` for each head, as `[batch, queries, heads, width]`.
///
/// `head(sample, index)` gives the operands, whose shapes must be the same for all.
pub fn attention<'a>(
    team: &Team,
    [batch, heads]: [usize; 2],
    head: &(dyn Fn(usize, usize) -> Head<'a> + Sync),
    scale: f32,
    out: &mut [f32],
) {
    if out.is_empty() {
        return;
    }
    let first = head(0, 0);
    let [queries, depth] = first.queries.shape();
    let [keys, width] = first.values.shape();
    assert_eq!(out.len(), product([batch, queries, heads, width]), "the output has the wrong length");
    if keys == 0 {
        return out.fill(0.0);
    }
    let blocks = queries.div_ceil(QUERY_BLOCK);
    let units = batch * heads * blocks;
    let tasks = team.tasks_for((out.len() / width).saturating_mul(keys).saturating_mul(depth + width + 24)).min(units);
    let out = Disjoint::new(out);
    team.for_each(tasks, |task| {
        let alone = Team::with_level(1, team.level());
        let packings = [Packing::new(team.level(), depth, keys), Packing::new(team.level(), keys, width)];
        let packed = packings.map(|packing| Scratch::new(packing.len()));
        let scores = Scratch::new(product([QUERY_BLOCK, keys]));
        let units = part(units, tasks, task);
        for unit in units.clone() {
            let sample = unit / blocks / heads;
            let index = unit / blocks % heads;
            let top = unit % blocks * QUERY_BLOCK;
            let head = head(sample, index);
            let rows = QUERY_BLOCK.min(queries - top);
            let shapes = [head.queries, head.keys, head.values].map(|matrix| matrix.shape());
            assert_eq!(shapes, [[queries, depth], [depth, keys], [keys, width]], "the operands don't match");
            // SAFETY: the shapes were checked, the scratch spaces have the sizes of what is written to them, the scores
            // are written before they are read, and each unit has its own rows and columns of the output.
            unsafe {
                if top == 0 || unit == units.start {
                    packings[0].fill(&alone, Source::of(head.keys), None, packed[0].at(0));
                    packings[1].fill(&alone, Source::of(head.values), None, packed[1].at(0));
                }
                let block = head.queries.rows(top..top + rows);
                multiply(&alone, block, None, packings[0].panels(packed[0].at(0)), Target::plain(scores.at(0), keys));
                let scores = std::slice::from_raw_parts_mut(scores.at(0), rows * keys);
                let mask = head.mask.map(|(mask, stride)| (&mask[top * stride..], stride));
                let totals = dispatch!(team, weigh(scores, keys, scale, mask));
                let target = Target::plain(out.at(((sample * queries + top) * heads + index) * width), heads * width);
                let values = packings[1].panels(packed[1].at(0));
                multiply(&alone, Matrix::dense(scores, [rows, keys]), None, values, target);
                dispatch!(team, divide_rows(target, width, &totals[..rows]));
            }
        }
    });
}

/// Turns scores into weights that don't add up to 1 yet, and gives each query's total.
#[inline(always)]
fn weigh<V: Simd>(scores: &mut [f32], keys: usize, scale: f32, mask: Option<(&[f32], usize)>) -> [f32; QUERY_BLOCK] {
    let mut figures = [0.0; QUERY_BLOCK];
    let scale = V::splat(scale);
    // A few rows at a time: no row then waits for its own maximum, and all stay in the nearest cache.
    let group = (NEAR_SCORES / keys).clamp(1, QUERY_BLOCK);
    for (index, (scores, figures)) in scores.chunks_mut(group * keys).zip(figures.chunks_mut(group)).enumerate() {
        for (query, (row, largest)) in (index * group..).zip(scores.chunks_exact_mut(keys).zip(&mut *figures)) {
            *largest = match mask.map(|(mask, stride)| &mask[query * stride..][..keys]) {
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
            };
        }
        for (row, figure) in scores.chunks_exact_mut(keys).zip(figures) {
            *figure = exponentials::<V>(row, *figure);
        }
    }
    figures
}

/// A query has fewer results than weights, so it is they that are divided.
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

#[cfg(test)]
mod tests {
    use super::*;
    use crate::rows::tests::plain_softmax;
    use crate::testing::{assert_close, random_values, teams};

    #[test]
    fn attention_matches_its_three_steps() {
        let mut rng = fastrand::Rng::with_seed(5);
        for _ in 0..20 {
            let [heads, queries, keys, depth, width] = [4, 60, 40, 20, 20].map(|most| rng.usize(1..most));
            let [q, k, v, mask] = [queries * depth, keys * depth, keys * width, queries * keys]
                .map(|len| random_values(&mut rng, heads * len));
            let mask_stride = [None, Some(0), Some(keys)][rng.usize(..3)];
            let mut expected = Vec::new();
            for (query, head) in (0..queries).flat_map(|query| (0..heads).map(move |head| (query, head))) {
                let score = |key: usize| {
                    let terms = (0..depth)
                        .map(|at| q[(head * queries + query) * depth + at] * k[(head * keys + key) * depth + at]);
                    terms.sum::<f32>() * 0.5 + mask_stride.map_or(0.0, |stride| mask[query * stride + key])
                };
                let weights = plain_softmax(&(0..keys).map(score).collect::<Vec<_>>());
                let mix =
                    |at: usize| (0..keys).map(|key| weights[key] * v[(head * keys + key) * width + at]).sum::<f32>();
                expected.extend((0..width).map(mix));
            }
            let head = |_, head: usize| Head {
                queries: Matrix::dense(&q[head * queries * depth..], [queries, depth]),
                keys: Matrix::dense(&k[head * keys * depth..], [keys, depth]).transposed(),
                values: Matrix::dense(&v[head * keys * width..], [keys, width]),
                mask: mask_stride.map(|stride| (&mask[..], stride)),
            };
            for team in teams() {
                let mut out = vec![7.0; expected.len()];
                attention(&team, [1, heads], &head, 0.5, &mut out);
                assert_close(&out, &expected, 1e-4, 1e-5, (&team, heads, queries, keys, depth, width));
            }
        }
    }
}
