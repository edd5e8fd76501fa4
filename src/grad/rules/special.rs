//! The special functions of mathematics.

use std::f64::consts::{FRAC_2_SQRT_PI, FRAC_PI_2, TAU};

use super::arithmetic::one_minus;
use super::{Backward, BackwardStep, Rule, rule};
use crate::builder::Value;
use crate::error::Result;
use crate::ops::Special::{self, *};
use crate::ops::Unary;
use crate::tensor::DType;

pub(super) const RULES: &[Rule] = &[rule::<Special>];

impl Backward for Special {
    fn backward(&self, step: &BackwardStep) -> Result<()> {
        let [_, y, dy] = step.main();
        for at in 0..step.inputs.len() {
            step.give_summed(at, || match step.inputs[..] {
                [x] => dy * slope(*self, x, y),
                _ => dy * partial_slope(*self, &step.inputs, at),
            });
        }
        Ok(())
    }
}

/// Of a function of one argument, whose value is `y`.
fn slope<'b>(function: Special, x: Value<'b>, y: Value<'b>) -> Value<'b> {
    // The first Bessel functions rise from 0 with the slope 1/2.
    let over_x = || x.equal(0.0).select(x.alike(0.5), y / x.equal(0.0).select(x.alike(1.0), x));
    match function {
        LogGamma => x.apply(Digamma),
        Digamma => x.builder().apply(Polygamma, &[x.alike(1.0), x]),
        NormalQuantile => (y.square() * 0.5).exp() * TAU.sqrt(),
        InverseErf => y.square().exp() / FRAC_2_SQRT_PI,
        Dawson => one_minus(x * y * 2.0),
        ExponentialIntegral => x.exp() / x,
        FresnelSin => (x.square() * FRAC_PI_2).apply(Unary::Sin),
        FresnelCos => (x.square() * FRAC_PI_2).apply(Unary::Cos),
        Spence => x.equal(1.0).select(x.alike(-1.0), x.log() / one_minus(x)),
        BesselI0 => x.apply(BesselI1),
        BesselI1 => x.apply(BesselI0) - over_x(),
        BesselI0Scaled => x.apply(BesselI1Scaled) - x.apply(Unary::Sign) * y,
        BesselI1Scaled => x.apply(BesselI0Scaled) - x.apply(Unary::Sign) * y - over_x(),
        BesselJ0 => -x.apply(BesselJ1),
        BesselJ1 => x.apply(BesselJ0) - over_x(),
        BesselK0 => -x.apply(BesselK1),
        BesselK1 => -x.apply(BesselK0) - y / x,
        BesselK0Scaled => y - x.apply(BesselK1Scaled),
        BesselK1Scaled => y - y / x - x.apply(BesselK0Scaled),
        BesselY0 => -x.apply(BesselY1),
        BesselY1 => x.apply(BesselY0) - y / x,
        LowerGamma | UpperGamma | Zeta | Polygamma | NextAfter | Beta => unreachable!("these take more arguments"),
    }
}

/// It is worked out in double precision, since logarithms of gamma functions cancel.
fn partial_slope<'b>(function: Special, arguments: &[Value<'b>], by: usize) -> Value<'b> {
    let builder = arguments[0].builder();
    let wide = arguments.iter().map(|x| x.cast(DType::F64)).collect::<Vec<_>>();
    let log_gamma = |x: Value<'b>| x.apply(LogGamma);
    let log_power = |base: Value<'b>, exponent: Value<'b>| {
        exponent * (exponent.equal(0.0) & base.equal(0.0)).select(base.alike(1.0), base).log()
    };
    let slope = match (function, &wide[..], by) {
        (LowerGamma, &[a, x], 1) => (log_power(x, a - 1.0) - x - log_gamma(a)).exp(),
        (UpperGamma, &[a, x], 1) => -(log_power(x, a - 1.0) - x - log_gamma(a)).exp(),
        (Zeta, &[x, q], 1) => -x * builder.apply(Zeta, &[x + 1.0, q]),
        (Zeta, &[x, _], _) => by_differences(function, &wide, by, (x - 1.0).min(1.0)),
        (Polygamma, &[order, x], _) => builder.apply(Polygamma, &[order + 1.0, x]),
        (NextAfter, ..) => wide[0].alike(1.0),
        (Beta, &[a, b, x], 2) => {
            let log_beta = log_gamma(a) + log_gamma(b) - log_gamma(a + b);
            (log_power(x, a - 1.0) + log_power(one_minus(x), b - 1.0) - log_beta).exp()
        }
        _ => by_differences(function, &wide, by, wide[by].min(wide[by].sqrt())),
    };
    slope.cast(arguments[0].dtype())
}

/// For the slopes that have no closed form: differences of fourth order, for a function that is smooth over `reach`.
fn by_differences<'b>(function: Special, arguments: &[Value<'b>], by: usize, reach: Value<'b>) -> Value<'b> {
    let stride = reach.stop_gradient() * 1e-3;
    let at = |steps: f64| {
        let mut moved = arguments.to_vec();
        moved[by] = moved[by] + stride * steps;
        stride.builder().apply(function, &moved)
    };
    ((at(1.0) - at(-1.0)) * 8.0 - (at(2.0) - at(-2.0))) / (stride * 12.0)
}
