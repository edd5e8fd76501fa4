//! Kernels that work on each row of a matrix as a whole: softmax, normalisation and extremes.

use crate::simd::{Arithmetic, Several, Simd, dispatch, math};
use crate::tuning;
use crate::{Activation, Team, activate_in_place};

/// A row is nearly flat if its standard deviation is under this share of its mean.
const NEARLY_FLAT: f32 = 1.0 / 16.0;

/// Writes the softmax of each row of `len` values. A row with a NaN or without a finite maximum becomes NaN.
pub fn softmax(team: &Team, input: &[f32], len: usize, out: &mut [f32]) {
    for_rows(team, input, len, out, 24, &|input, out| {
        if len <= tuning::SHORT_ROW {
            return softmax_short_rows(&Team::with_level(1, team.level()), input, len, out);
        }
        dispatch!(team, softmax_rows(input, len, out));
    });
}

/// How [`normalize`] treats a row.
#[derive(Clone, Copy, Debug)]
pub struct Normalization<'a> {
    /// Whether the mean is subtracted first. Without that, rows are divided by their root mean square.
    pub subtract_mean: bool,
    /// Added to the variance.
    pub epsilon: f32,
    /// A factor and then a term for each column.
    pub affine: Option<[&'a [f32]; 2]>,
}

/// Brings each row of `len` values to variance 1.
pub fn normalize(team: &Team, input: &[f32], len: usize, how: Normalization<'_>, out: &mut [f32]) {
    assert!(how.affine.iter().flatten().all(|values| values.len() == len), "the scale or bias has the wrong length");
    for_rows(team, input, len, out, 10, &|input, out| dispatch!(team, normalize_rows(input, len, how, out)));
}

/// The largest or the smallest value of a row, on this thread. `None` if one is not finite, or the row is short.
pub fn extreme(team: &Team, row: &[f32], largest: bool) -> Option<f32> {
    dispatch!(team, extreme_of(row, if largest { 0.0 } else { -0.0 }))
}

/// The largest value after a change of sign by the bit of `sign`, with the change undone.
#[inline(always)]
fn extreme_of<V: Simd>(row: &[f32], sign: f32) -> Option<f32> {
    // The last group overlaps the one before.
    let last = Several::<V>::load(&row[row.len().checked_sub(4 * V::LANES)?..]);
    let mut largest = last.xor(Several::splat(sign));
    let mut zeros = last * Several::zero();
    for values in row.chunks_exact(4 * V::LANES) {
        let values = Several::load(values);
        largest = largest.max(values.xor(Several::splat(sign)));
        zeros = values.mul_add(Several::zero(), zeros);
    }
    let Several([a, b, c, d]) = largest;
    let Several([e, f, g, h]) = zeros;
    let largest = a.max(b).max(c.max(d)).largest();
    (!((e + f) + (g + h)).any_nan()).then_some(f32::from_bits(largest.to_bits() ^ sign.to_bits()))
}

type RowTask<'a> = &'a (dyn Fn(&[f32], &mut [f32]) + Sync);

fn for_rows(team: &Team, input: &[f32], len: usize, out: &mut [f32], cost: usize, task: RowTask<'_>) {
    assert!(input.len() == out.len() && out.len().is_multiple_of(len), "the rows have the wrong length");
    if !out.is_empty() {
        let chunk = (out.len() / len).div_ceil(team.tasks_for(out.len() * cost)) * len;
        team.for_chunks(out, chunk, |index, out| task(&input[index * chunk..][..out.len()], out));
    }
}

/// The first `count` lanes of a vector, with `fill` in the others.
#[inline(always)]
fn first_lanes<V: Simd>(vector: V, count: usize, fill: V) -> V {
    const LANE_NUMBERS: [f32; 16] = [0., 1., 2., 3., 4., 5., 6., 7., 8., 9., 10., 11., 12., 13., 14., 15.];
    V::select(V::load(&LANE_NUMBERS).lt(V::splat(count as f32)), vector, fill)
}

#[inline(always)]
fn softmax_rows<V: Simd>(input: &[f32], len: usize, out: &mut [f32]) {
    for (row, out) in input.chunks_exact(len).zip(out.chunks_exact_mut(len)) {
        let largest = rewrite_row::<V>(
            out,
            #[inline(always)]
            |at, _| V::load_partial(&row[at..]),
        );
        let share = exponentials::<V>(out, largest).recip();
        for value in out {
            *value *= share;
        }
    }
}

/// Rows that would leave most of a vector empty go through `exp` together.
fn softmax_short_rows(team: &Team, input: &[f32], len: usize, out: &mut [f32]) {
    let piece = 256 * len;
    for (input, out) in input.chunks(piece).zip(out.chunks_mut(piece)) {
        for (row, out) in input.chunks_exact(len).zip(out.chunks_exact_mut(len)) {
            let largest = row.iter().fold(row[0], |largest, &value| if value > largest { value } else { largest });
            for (out, value) in out.iter_mut().zip(row) {
                *out = value - largest;
            }
        }
        activate_in_place(team, Activation::Exp, out);
        for row in out.chunks_exact_mut(len) {
            let share = row.iter().sum::<f32>().recip();
            for value in row.iter_mut() {
                *value *= share;
            }
        }
    }
}

/// Replaces each vector of a row by `change(position, vector)`, and gives the largest value.
#[inline(always)]
pub(crate) fn rewrite_row<V: Simd>(row: &mut [f32], change: impl Fn(usize, V) -> V) -> f32 {
    let lowest = V::splat(f32::NEG_INFINITY);
    let whole = row.len() - row.len() % (2 * V::LANES);
    let mut largest = [lowest; 2];
    for (pair, values) in row[..whole].chunks_exact_mut(2 * V::LANES).enumerate() {
        for (half, values) in values.chunks_exact_mut(V::LANES).enumerate() {
            let changed = change((2 * pair + half) * V::LANES, V::load(values));
            changed.store(values);
            largest[half] = largest[half].max(changed);
        }
    }
    for (index, values) in row[whole..].chunks_mut(V::LANES).enumerate() {
        let changed = change(whole + index * V::LANES, V::load_partial(values));
        changed.store_partial(values);
        largest[0] = largest[0].max(first_lanes(changed, values.len(), lowest));
    }
    largest[0].max(largest[1]).largest()
}

/// Replaces each value by `exp(value - largest)`, and gives their sum.
#[inline(always)]
pub(crate) fn exponentials<V: Simd>(row: &mut [f32], largest: f32) -> f32 {
    let (whole, tail) = row.split_at_mut(row.len() - row.len() % (4 * V::LANES));
    let largest = V::splat(largest);
    let mut total = V::zero();
    for values in whole.chunks_exact_mut(4 * V::LANES) {
        let weights @ Several([a, b, c, d]) = math::exp_below_one(Several::load(values) - Several([largest; 4]));
        weights.store(values);
        total = total + ((a + b) + (c + d));
    }
    for values in tail.chunks_mut(V::LANES) {
        let weights = math::exp_below_one(V::load_partial(values) - largest);
        weights.store_partial(values);
        total = total + first_lanes(weights, values.len(), V::zero());
    }
    total.sum()
}

/// The mean of `term(value - centre)`. Long rows are summed in blocks, which keeps the rounding error small.
#[inline(always)]
fn mean_about<V: Simd>(row: &[f32], centre: f32, term: impl Fn(V) -> V) -> f32 {
    let centre = V::splat(centre);
    let mut total = 0f64;
    for block in row.chunks(256 * V::LANES) {
        let mut sums = [V::zero(); 4];
        let mut groups = block.chunks_exact(sums.len() * V::LANES);
        for group in &mut groups {
            for (index, sum) in sums.iter_mut().enumerate() {
                *sum = *sum + term(V::load(&group[index * V::LANES..]) - centre);
            }
        }
        for values in groups.remainder().chunks(V::LANES) {
            sums[0] = sums[0] + term(first_lanes(V::load_partial(values), values.len(), centre) - centre);
        }
        total += f64::from(((sums[0] + sums[1]) + (sums[2] + sums[3])).sum());
    }
    (total / row.len() as f64) as f32
}

#[inline(always)]
fn unchanged<V: Simd>(value: V) -> V {
    value
}

#[inline(always)]
fn square<V: Simd>(value: V) -> V {
    value * value
}

/// The mean of a row, or 0 if it is not to be subtracted, and the variance about that.
#[inline(always)]
fn moments<V: Simd>(row: &[f32], subtract_mean: bool) -> (f32, f32) {
    let mean = if subtract_mean { mean_about(row, 0.0, unchanged::<V>) } else { 0.0 };
    let variance = mean_about(row, mean, square::<V>);
    // The squares of a huge constant row's rounding errors can overflow.
    if !subtract_mean || (variance.is_finite() && variance.sqrt() >= NEARLY_FLAT * mean.abs()) {
        return (mean, variance);
    }
    // The rounding error of the mean would pass for the row's spread. One correction makes a constant row's exact.
    let mean = mean + mean_about(row, mean, unchanged::<V>);
    (mean, mean_about(row, mean, square::<V>))
}

#[inline(always)]
fn normalize_rows<V: Simd>(input: &[f32], len: usize, how: Normalization<'_>, out: &mut [f32]) {
    for (row, out) in input.chunks_exact(len).zip(out.chunks_exact_mut(len)) {
        let (mean, variance) = moments::<V>(row, how.subtract_mean);
        let mean = V::splat(mean);
        let deviation = V::splat((variance + how.epsilon).sqrt());
        for start in (0..len).step_by(V::LANES) {
            let mut value = (V::load_partial(&row[start..]) - mean) / deviation;
            if let Some([scale, bias]) = how.affine {
                value = value.mul_add(V::load_partial(&scale[start..]), V::load_partial(&bias[start..]));
            }
            value.store_partial(&mut out[start..]);
        }
    }
}

#[cfg(test)]
pub(crate) mod tests {
    use super::*;
    use crate::testing::{assert_close, random_values, teams};

    pub(crate) fn plain_softmax(row: &[f32]) -> Vec<f32> {
        let largest = row.iter().copied().fold(f32::NEG_INFINITY, f32::max);
        let total: f32 = row.iter().map(|value| (value - largest).exp()).sum();
        row.iter().map(|value| (value - largest).exp() / total).collect()
    }

    #[test]
    fn softmax_matches_the_formula_also_on_special_values() {
        let mut rng = fastrand::Rng::with_seed(1);
        for len in (1..40).chain([129]) {
            let mut input: Vec<f32> = random_values(&mut rng, 6 * len).iter().map(|value| value * 30.0).collect();
            input[..len].fill(f32::NEG_INFINITY);
            for (row, special) in [(1, f32::NAN), (2, f32::INFINITY), (3, f32::NEG_INFINITY)] {
                input[row * len + rng.usize(..len)] = special;
            }
            let expected: Vec<f32> = input.chunks(len).flat_map(plain_softmax).collect();
            for team in teams() {
                let mut out = vec![7.0; input.len()];
                softmax(&team, &input, len, &mut out);
                assert_close(&out, &expected, 1e-5, 1e-30, (&team, len));
            }
        }
    }

    #[test]
    fn extremes_are_found_anywhere_and_decline_what_is_not_finite() {
        let mut rng = fastrand::Rng::with_seed(4);
        for (team, len) in teams().iter().flat_map(|team| (64..140).map(move |len| (team, len))) {
            let mut row = random_values(&mut rng, len);
            assert_eq!(extreme(team, &row, true), row.iter().copied().reduce(f32::max));
            assert_eq!(extreme(team, &row, false), row.iter().copied().reduce(f32::min));
            row[rng.usize(..len)] = if rng.bool() { f32::NAN } else { f32::NEG_INFINITY };
            assert_eq!([extreme(team, &row, true), extreme(team, &row[..3], true)], [None; 2]);
        }
    }

    #[test]
    fn a_constant_row_is_normalised_to_zeros_and_whole_quotients_stay_whole() {
        let how = Normalization { subtract_mean: true, epsilon: 1e-12, affine: None };
        for team in teams() {
            for len in [1, 3, 41, 768, 70_001] {
                for value in [0.1, -25.3, 1e6 + 0.5, 3e30] {
                    let mut out = vec![7.0; len];
                    normalize(&team, &vec![value; len], len, how, &mut out);
                    assert!(out.iter().all(|&result| result == 0.0), "{len} times {value} on {team:?}");
                }
            }
            let mut out = [7.0; 2];
            normalize(&team, &[-41.0, 41.0], 2, how, &mut out);
            assert_eq!(out, [-1.0, 1.0]);
        }
    }

    #[test]
    fn an_infinite_root_mean_square_makes_the_finite_values_zero() {
        let how = Normalization { subtract_mean: false, epsilon: 1e-6, affine: None };
        let mut out = [7.0; 3];
        normalize(&Team::new(1), &[1.0, f32::INFINITY, -2.0], 3, how, &mut out);
        assert!(out[0] == 0.0 && out[1].is_nan() && out[2] == 0.0, "{out:?}");
    }

    #[test]
    fn normalization_matches_the_formula() {
        let mut rng = fastrand::Rng::with_seed(2);
        for len in (1..70).chain([384, 5001]) {
            let [input, scale, bias] = [3 * len, len, len].map(|len| random_values(&mut rng, len));
            let affine = rng.bool().then_some([&scale[..], &bias[..]]);
            let how = Normalization { subtract_mean: rng.bool(), epsilon: 1e-3, affine };
            let mut expected = Vec::new();
            for row in input.chunks(len) {
                let mean = if how.subtract_mean { row.iter().sum::<f32>() / len as f32 } else { 0.0 };
                let variance = row.iter().map(|value| (value - mean).powi(2)).sum::<f32>() / len as f32;
                let plain = row.iter().map(|value| (value - mean) / (variance + 1e-3).sqrt()).enumerate();
                expected.extend(plain.map(|(at, value)| affine.map_or(value, |_| value * scale[at] + bias[at])));
            }
            for team in teams() {
                let mut out = vec![7.0; input.len()];
                normalize(&team, &input, len, how, &mut out);
                assert_close(&out, &expected, 1e-4, 1e-5, (&team, len));
            }
        }
    }
}
