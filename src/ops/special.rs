//! The special functions of mathematics, element by element.

use spec_math::cephes64 as cephes;

use super::broadcast::{binary_kernel, broadcast_fact, map, ternary_kernel, unary_kernel};
use super::unary::LIBRARY_COST;
use crate::error::{Result, ensure};
use crate::graph::{Context, Fact, Facts, Op, Tensors, common_dtype, one};
use crate::tensor::{DType, Real, Tensor, dispatch};

/// The arguments broadcast. Outside its domain a function is NaN, or the infinity that TensorFlow gives.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Special {
    LogGamma,
    Digamma,
    /// The inverse of the normal distribution function.
    NormalQuantile,
    InverseErf,
    Dawson,
    ExponentialIntegral,
    FresnelSin,
    FresnelCos,
    Spence,
    BesselI0,
    BesselI1,
    /// Times `exp(-|x|)`.
    BesselI0Scaled,
    BesselI1Scaled,
    BesselJ0,
    BesselJ1,
    BesselK0,
    BesselK1,
    /// Times `exp(x)`.
    BesselK0Scaled,
    BesselK1Scaled,
    BesselY0,
    BesselY1,
    /// The regularised incomplete gamma function of `a` and `x`.
    LowerGamma,
    UpperGamma,
    /// Hurwitz's function of `x` and `q`.
    Zeta,
    /// Of the order and `x`.
    Polygamma,
    /// The float next to the first argument, in the direction of the second.
    NextAfter,
    /// The regularised incomplete beta function of `a`, `b` and `x`.
    Beta,
}

impl Op for Special {
    fn infer(&self, inputs: &[Fact]) -> Result<Facts> {
        ensure!(inputs.len() == self.arity(), "expected {} inputs, but found {}", self.arity(), inputs.len());
        let dtype = common_dtype(inputs, 0)?;
        let accepted = dtype.is_float() && !(*self == Self::NextAfter && dtype.is_short_float());
        ensure!(accepted, "{self:?} is not defined for {dtype}");
        one(broadcast_fact(dtype, inputs)?)
    }

    fn eval(&self, cx: &mut Context, inputs: &mut [Tensor]) -> Result<Tensors> {
        let kernel = match (self, inputs[0].dtype()) {
            (Self::NextAfter, DType::F32) => binary_kernel(libm::nextafterf),
            (_, dtype) => dispatch!(Float, dtype, T => {
                let at = move |a: T, b: T, c: T| T::from_f64(self.at(a.to_f64(), b.to_f64(), c.to_f64()));
                match self.arity() {
                    1 => unary_kernel(move |a: T| at(a, a, a)),
                    2 => binary_kernel(move |a: T, b: T| at(a, b, b)),
                    _ => ternary_kernel(at),
                }
            }),
        };
        map(cx, inputs, 2 * LIBRARY_COST, &kernel)
    }

    fn is_element_wise(&self) -> bool {
        true
    }
}

impl Special {
    fn arity(self) -> usize {
        match self {
            Self::Beta => 3,
            Self::LowerGamma | Self::UpperGamma | Self::Zeta | Self::Polygamma | Self::NextAfter => 2,
            _ => 1,
        }
    }

    fn at(self, x: f64, y: f64, z: f64) -> f64 {
        if x.is_nan() || y.is_nan() || z.is_nan() {
            return f64::NAN;
        }
        match self {
            Self::BesselK0 | Self::BesselK1 | Self::BesselK0Scaled | Self::BesselK1Scaled if x < 0.0 => f64::INFINITY,
            Self::BesselY0 | Self::BesselY1 if x < 0.0 => f64::NEG_INFINITY,
            Self::Digamma | Self::ExponentialIntegral if x == 0.0 => f64::NEG_INFINITY,
            Self::Beta if (x == 0.0) != (y == 0.0) && (0.0..=1.0).contains(&z) => f64::from(x == 0.0),
            Self::LogGamma => libm::lgamma(x),
            Self::Digamma => digamma(x),
            Self::NormalQuantile => cephes::ndtri(x),
            Self::InverseErf => inverse_erf(x),
            Self::Dawson => cephes::dawsn(x),
            Self::ExponentialIntegral => exponential_integral(x),
            // The library squares its argument, which would overflow. From here on the result is a half in every digit.
            Self::FresnelSin | Self::FresnelCos if x.abs() > 1e17 => 0.5f64.copysign(x),
            Self::FresnelSin => cephes::fresnl(x).0,
            Self::FresnelCos => cephes::fresnl(x).1,
            Self::Spence => cephes::spence(x),
            Self::BesselI0 => cephes::i0(x),
            Self::BesselI1 => cephes::i1(x),
            Self::BesselI0Scaled => cephes::i0e(x),
            Self::BesselI1Scaled => cephes::i1e(x),
            Self::BesselJ0 => libm::j0(x),
            Self::BesselJ1 => libm::j1(x),
            Self::BesselK0 => cephes::k0(x),
            Self::BesselK1 => cephes::k1(x),
            Self::BesselK0Scaled => cephes::k0e(x),
            Self::BesselK1Scaled => cephes::k1e(x),
            Self::BesselY0 => libm::y0(x),
            Self::BesselY1 => libm::y1(x),
            Self::LowerGamma if y == 0.0 => 0.0,
            Self::LowerGamma | Self::UpperGamma if x <= 0.0 || y < 0.0 => f64::NAN,
            Self::LowerGamma => cephes::igam(x, y),
            Self::UpperGamma => cephes::igamc(x, y),
            Self::Zeta if x == f64::INFINITY && y > 1.0 => 0.0,
            Self::Zeta => zeta(x, y),
            Self::Polygamma if x < 0.0 || x.fract() != 0.0 => f64::NAN,
            Self::Polygamma if x == 0.0 => digamma(y),
            Self::Polygamma => (-1f64).powf(x + 1.0) * libm::tgamma(x + 1.0) * zeta(x + 1.0, y),
            Self::NextAfter => libm::nextafter(x, y),
            Self::Beta => cephes::incbet(x, y, z),
        }
    }
}

fn digamma(x: f64) -> f64 {
    if x <= 0.0 && x == x.floor() { f64::NAN } else { cephes::psi(x) }
}

fn zeta(x: f64, q: f64) -> f64 {
    // The sum is taken term by term up to zero.
    const LEAST_OFFSET: f64 = -1e6;
    let is_pole = q <= 0.0 && q == q.floor() && x > 1.0;
    if (is_pole && x % 2.0 != 0.0) || (q < LEAST_OFFSET && !is_pole) { f64::NAN } else { cephes::zeta(x, q) }
}

/// Near 0, where adding to a half would lose digits, the first two terms of the series serve.
fn inverse_erf(x: f64) -> f64 {
    use std::f64::consts::{FRAC_1_SQRT_2, FRAC_2_SQRT_PI, PI};
    match x.abs() {
        ..1e-4 => x * (1.0 + PI / 12.0 * x * x) / FRAC_2_SQRT_PI,
        size => -cephes::ndtri((1.0 - size) / 2.0) * FRAC_1_SQRT_2 * x.signum(),
    }
}

/// `Ei` is the sum of the hyperbolic sine and cosine integrals.
fn exponential_integral(x: f64) -> f64 {
    let (sinh, cosh) = cephes::shichi(x);
    if x > 0.0 { sinh + cosh } else { f64::NAN }
}
