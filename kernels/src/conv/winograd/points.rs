//! The three linear maps of Toom-Cook convolution, in one dimension.
//!
//! A filter of `TAPS` values and a stretch of `POINTS` inputs are taken to `POINTS` values each; their products map to
//! `POINTS - TAPS + 1` outputs. The points of evaluation are zero, pairs `±p`, and infinity, in that order. A pair
//! shares the even and the odd half of each sum.

use crate::simd::Simd;

const MAX_PAIRS: usize = 4;
type Polynomial = [f32; MAX_PAIRS + 1];

/// The positive points. Each set has the least growth of rounding errors on a grid of short binary fractions.
const fn pairs(points: usize) -> &'static [f64] {
    match points {
        6 => &[0.75, 1.375],
        8 => &[0.5, 1.0, 2.0],
        10 => &[0.4375, 0.8125, 1.25, 2.25],
        _ => panic!("no points of evaluation"),
    }
}

/// The coefficients of the product of `z - p²` over all pairs but one, and its value at some `z`.
const fn roots_except(pairs: &[f64], skipped: usize, z: f64) -> (Polynomial, f64) {
    let mut exact = [1.0, 0.0, 0.0, 0.0, 0.0];
    let mut value = 1.0;
    let mut pair = 0;
    while pair < pairs.len() {
        if pair != skipped {
            let root = pairs[pair] * pairs[pair];
            let mut power = MAX_PAIRS;
            while power > 0 {
                exact[power] = exact[power - 1] - root * exact[power];
                power -= 1;
            }
            exact[0] *= -root;
            value *= z - root;
        }
        pair += 1;
    }
    ([exact[0] as f32, exact[1] as f32, exact[2] as f32, exact[3] as f32, exact[4] as f32], value)
}

struct Constants {
    /// The input map of zero and infinity, and of each pair.
    ends: Polynomial,
    inner: [Polynomial; MAX_PAIRS],
    /// The powers of each point, for the filter.
    powers: [[f32; 9]; MAX_PAIRS],
    /// The same over the denominators of Lagrange's formula, for the output; and that of zero.
    weights: [[f32; 9]; MAX_PAIRS],
    zero_weight: f32,
}

impl Constants {
    const fn new(points: usize) -> Self {
        let pairs = pairs(points);
        let zeros = [[0.0; 9]; MAX_PAIRS];
        let (ends, at_zero) = roots_except(pairs, MAX_PAIRS, 0.0);
        let mut all =
            Self { ends, inner: [ends; MAX_PAIRS], powers: zeros, weights: zeros, zero_weight: (1.0 / at_zero) as f32 };
        let mut pair = 0;
        while pair < pairs.len() {
            let square = pairs[pair] * pairs[pair];
            let (inner, value) = roots_except(pairs, pair, square);
            all.inner[pair] = inner;
            let mut exponent = 0;
            let mut power = 1.0;
            while exponent < 9 {
                all.powers[pair][exponent] = power as f32;
                all.weights[pair][exponent] = (power / (2.0 * square * value)) as f32;
                exponent += 1;
                power *= pairs[pair];
            }
            pair += 1;
        }
        all
    }
}

/// The maps for one number of points.
pub(super) struct Points<const POINTS: usize>;

impl<const POINTS: usize> Points<POINTS> {
    const PAIRS: usize = POINTS / 2 - 1;
    const CONSTANTS: Constants = Constants::new(POINTS);

    /// Evaluates a stretch of input.
    #[inline(always)]
    pub fn input<V: Simd>(values: [V; POINTS]) -> [V; POINTS] {
        let Constants { ends, inner, powers, .. } = &Self::CONSTANTS;
        let mut out = values;
        out[0] = every_other(&values, ends, Self::PAIRS);
        out[POINTS - 1] = every_other(&values[1..], ends, Self::PAIRS);
        for pair in 0..Self::PAIRS {
            let even = every_other(&values[2..], &inner[pair], Self::PAIRS - 1);
            let odd = every_other(&values[1..], &inner[pair], Self::PAIRS - 1);
            out[2 * pair + 1] = add_multiple(even, odd, powers[pair][1]);
            out[2 * pair + 2] = add_multiple(even, odd, -powers[pair][1]);
        }
        out
    }

    /// Evaluates a filter.
    #[inline(always)]
    pub fn filter<V: Simd, const TAPS: usize>(taps: [V; TAPS]) -> [V; POINTS] {
        let mut out = [taps[0]; POINTS];
        out[POINTS - 1] = taps[TAPS - 1];
        for (pair, powers) in Self::CONSTANTS.powers[..Self::PAIRS].iter().enumerate() {
            let mut halves = [taps[0], taps[1]];
            for tap in 2..TAPS {
                halves[tap % 2] = add_multiple(halves[tap % 2], taps[tap], powers[tap - tap % 2]);
            }
            out[2 * pair + 1] = add_multiple(halves[0], halves[1], powers[1]);
            out[2 * pair + 2] = add_multiple(halves[0], halves[1], -powers[1]);
        }
        out
    }

    /// A point other than the first and the last.
    pub fn inner_point(index: usize) -> f32 {
        pairs(POINTS)[(index - 1) / 2] as f32 * if index % 2 == 1 { 1.0 } else { -1.0 }
    }

    /// Interpolates the products. Only the first `POINTS - TAPS + 1` results mean anything.
    #[inline(always)]
    pub fn output<V: Simd, const TAPS: usize>(products: [V; POINTS]) -> [V; POINTS] {
        let Constants { weights, zero_weight, .. } = &Self::CONSTANTS;
        let mut out = [V::zero(); POINTS];
        out[0] = products[0] * V::splat(*zero_weight);
        out[POINTS - TAPS] = products[POINTS - 1];
        for pair in 0..Self::PAIRS {
            let plus = products[2 * pair + 1];
            let minus = products[2 * pair + 2];
            let halves = [plus + minus, plus - minus];
            for output in 0..POINTS - TAPS + 1 {
                out[output] = add_multiple(out[output], halves[output % 2], weights[pair][output]);
            }
        }
        out
    }
}

/// The sum of `coefficients[i] * values[2 i]` up to `degree`, whose coefficient is 1.
#[inline(always)]
fn every_other<V: Simd>(values: &[V], coefficients: &Polynomial, degree: usize) -> V {
    let mut sum = values[2 * degree];
    for power in 0..degree {
        sum = add_multiple(sum, values[2 * power], coefficients[power]);
    }
    sum
}

#[inline(always)]
fn add_multiple<V: Simd>(sum: V, value: V, factor: f32) -> V {
    value.mul_add(V::splat(factor), sum)
}
