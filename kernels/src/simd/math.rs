//! Transcendental functions of vectors. All keep NaN, and have a relative error of a few units in the last place.
//!
//! The coefficients are minimax fits for relative error, lowest power first.

use std::f32::consts::{LN_2, LOG2_E, SQRT_2};

use super::{Arithmetic, ROUNDER};

/// `(e^r - 1) / r` for `|r| <= ln(2) / 2`.
const EXP: [f32; 5] = [0.999_999_7, 0.499_991_48, 0.166_676_37, 0.041_898_13, 0.008_290_297];
/// The same, fitted for the relative error of `e^r - 1`.
const EXP_MINUS_ONE: [f32; 6] = [1.0, 0.499_999_97, 0.166_665_43, 0.041_667_2, 0.008_366_543, 0.001_388_253];
/// `erf(x) / x - 1` in `x²`, for `|x| <= 1`.
const ERF: [f32; 7] =
    [0.128_379_17, -0.376_126_26, 0.112_835_854, -0.026_853_811, 0.005_188_326, -0.000_801_017_45, 7.853_79e-5];
/// `Φ(-x) e^(x²/2) / t` in `t = 1 / (1 + 0.3 x)`, for `0 <= x <= 13.2`.
const NORMAL_TAIL: [f32; 8] = [
    0.119_624_55,
    0.120_826_24,
    0.099_465_52,
    0.130_031_15,
    -0.056_447_435,
    0.209_343_61,
    -0.158_932_18,
    0.036_088_485,
];

/// Below this, `exp` gives zero: subnormal results would be slow.
const EXP_LOWEST: f32 = -86.5;
/// Above this, `exp` has overflowed.
const EXP_HIGHEST: f32 = 89.0;

#[inline(always)]
fn polynomial<V: Arithmetic, const N: usize>(x: V, coefficients: [f32; N]) -> V {
    let mut sum = V::splat(coefficients[N - 1]);
    for power in (0..N - 1).rev() {
        sum = sum.mul_add(x, V::splat(coefficients[power]));
    }
    sum
}

/// Splits `x = sign * n ln 2 + r`, and returns `2^(n + shift)` and `r`.
#[inline(always)]
fn reduce<V: Arithmetic>(x: V, sign: f32, shift: f32) -> (V, V) {
    // The low bits of the rounded value hold the integer and the exponent's bias.
    let rounder = V::splat(ROUNDER + 127.0 + shift);
    let rounded = x.mul_add(V::splat(sign * LOG2_E), rounder);
    let n = rounded - rounder;
    let r = if V::FUSED {
        n.mul_add(V::splat(-sign * LN_2), x)
    } else {
        // In two parts, the first so short that its product is exact.
        n.mul_add(V::splat(sign * 2.121_944_4e-4), n.mul_add(V::splat(-sign * 355.0 / 512.0), x))
    };
    (rounded.low_bits_to_exponent(), r)
}

/// `e^x`, flushed to zero below 3e-38.
#[inline(always)]
pub(crate) fn exp<V: Arithmetic>(x: V) -> V {
    // Half the power of two, because 2^128 is out of range while some results that need it are not.
    let (half_scale, r) = reduce(x.clamp(EXP_LOWEST, EXP_HIGHEST), 1.0, -1.0);
    let twice = polynomial(r, EXP).mul_add(r + r, V::splat(2.0));
    V::select(x.lt(V::splat(EXP_LOWEST)), V::zero(), twice * half_scale)
}

/// `e^x` for `x <= 0`, flushed to zero below 1e-38.
#[inline(always)]
pub(crate) fn exp_below_one<V: Arithmetic>(x: V) -> V {
    // At the lower limit the scale is zero.
    let (scale, r) = reduce(V::splat(-88.0).max(x), 1.0, 0.0);
    polynomial(r, EXP).mul_add(r, V::splat(1.0)) * scale
}

/// `numerator / (1 + e^-x)`.
#[inline(always)]
pub(crate) fn times_sigmoid<V: Arithmetic>(numerator: V, x: V) -> V {
    // At the lower limit the scale is infinite, and the quotient zero.
    let (scale, r) = reduce(x.clamp(-EXP_HIGHEST, 30.0), -1.0, 0.0);
    let exp_minus_r = polynomial(r, [1.0, -EXP[0], EXP[1], -EXP[2], EXP[3], -EXP[4]]);
    numerator / exp_minus_r.mul_add(scale, V::splat(1.0))
}

/// `1 / (1 + e^-x)`.
#[inline(always)]
pub(crate) fn sigmoid<V: Arithmetic>(x: V) -> V {
    times_sigmoid(V::splat(1.0), x)
}

/// The hyperbolic tangent.
#[inline(always)]
pub(crate) fn tanh<V: Arithmetic>(x: V) -> V {
    let (scale, r) = reduce((x + x).clamp(-20.0, 20.0), 1.0, 0.0);
    let exp_minus_one = polynomial(r, EXP_MINUS_ONE).mul_add(r * scale, scale - V::splat(1.0));
    exp_minus_one / (exp_minus_one + V::splat(2.0))
}

/// `Φ(-x)`, the upper tail of the normal distribution, for `x >= 0`.
#[inline(always)]
fn normal_tail<V: Arithmetic>(x: V) -> V {
    let t = V::splat(1.0) / x.mul_add(V::splat(0.3), V::splat(1.0));
    exp_below_one(x * x * V::splat(-0.5)) * (polynomial(t, NORMAL_TAIL) * t)
}

/// The error function.
#[inline(always)]
pub(crate) fn erf<V: Arithmetic>(x: V) -> V {
    let size = x.abs();
    let small = polynomial(x * x, ERF).mul_add(x, x);
    let large = normal_tail(size * V::splat(SQRT_2)).mul_add(V::splat(-2.0), V::splat(1.0));
    V::select(size.lt(V::splat(1.0)), small, large.xor(x.xor(size)))
}

/// `x Φ(x)`.
#[inline(always)]
pub(crate) fn gelu<V: Arithmetic>(x: V) -> V {
    let tail = normal_tail(x.abs());
    x * V::select(x.lt(V::zero()), tail, V::splat(1.0) - tail)
}

/// `x (1 + tanh(√(2/π) (x + 0.044715 x³))) / 2`.
#[inline(always)]
pub(crate) fn gelu_tanh<V: Arithmetic>(x: V) -> V {
    const SLOPE: f32 = 1.595_769;
    times_sigmoid(x, x * (x * x).mul_add(V::splat(SLOPE * 0.044_715), V::splat(SLOPE)))
}
