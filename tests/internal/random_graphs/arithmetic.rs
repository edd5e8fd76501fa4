//! Element-wise arithmetic, reductions, and the formulas that exporters spell out.

use std::f64::consts::{FRAC_1_SQRT_2, FRAC_2_PI};

use defrost_kernels::Activation;

use super::draw::{Draw, Pattern};
use crate::builder::Value;
use crate::error::Result;
use crate::ops::{ArgExtreme, Binary, Reducer, Running, Scan, Unary};
use crate::tensor::DType;

pub(super) const PATTERNS: &[Pattern] =
    &[formula, formula, spelt_activation, choice, casts, reduction, search, norm, softmax, branch];

pub(super) fn combine<'b>(draw: &Draw<'b>, x: Value<'b>) -> Result<Value<'b>> {
    use Binary::*;
    let op = draw.pick(&[Add, Add, Add, Sub, Mul, Mul, Div, Max, Min]);
    let other = draw.operand(&draw.shape(x)?);
    let other = if draw.one_in(20) { other.unsqueeze(&[0]) } else { other };
    Ok(if draw.one_in(4) { other.binary(op, x) } else { x.binary(op, other) })
}

pub(super) fn activation(draw: &Draw) -> Activation {
    use Activation::*;
    let (min, max) = draw.pick(&[(0.0, 6.0), (-0.5, 0.3), (0.2, f32::INFINITY), (0.5, -0.5)]);
    let leaky = LeakyRelu(draw.pick(&[0.1, 0.0, -1.0, 2.0]));
    let hard = HardSigmoid { alpha: 0.2, beta: 0.5 };
    draw.pick(&[
        Relu,
        Relu,
        Relu,
        Clamp { min, max },
        leaky,
        Sigmoid,
        Tanh,
        Swish,
        HardSwish,
        hard,
        Gelu,
        GeluTanh,
        Erf,
    ])
}

/// What follows a layer: scales, biases, residuals, activations and views, in any order.
pub(super) fn tail<'b>(draw: &Draw<'b>, x: Value<'b>) -> Result<Value<'b>> {
    (0..draw.number(0..=4)).try_fold(x, |x, _| {
        let x = draw.inner(x)?;
        match draw.number(0..=7) {
            0 | 1 => Ok(x.activate(activation(draw))),
            2 if draw.one_in(2) => Ok(x.unsqueeze(&[0])),
            _ => combine(draw, x),
        }
    })
}

fn formula<'b>(draw: &Draw<'b>) -> Result<Value<'b>> {
    use Unary::*;
    (0..draw.number(1..=8)).try_fold(draw.value(0..=5).0, |x, _| {
        draw.inner(match draw.number(0..=7) {
            0 => x.apply(draw.pick(&[Neg, Abs, Floor, Ceil, Round, Sign, Reciprocal, Sqrt, Rsqrt, Log])),
            1 => x.activate(activation(draw)),
            2 => x.clamp(-4.0, 4.0).pow(draw.pick(&[1.0, 2.0, 3.0, -1.0, 0.5, -0.5, 0.0])),
            _ => combine(draw, x)?,
        })
    })
}

fn spelt_activation<'b>(draw: &Draw<'b>) -> Result<Value<'b>> {
    let x = draw.value(0..=5).0;
    let about = |number| draw.about(number);
    let bound = || draw.pick(&[0.0, 6.0, -0.5, 0.5, f64::INFINITY, f64::NEG_INFINITY, f64::NAN]);
    let shifted = || draw.inner((x + about(3.0)).clamp(0.0, about(6.0)));
    Ok(match draw.number(0..=9) {
        0 => x * draw.inner(x.sigmoid())?,
        1 => draw.inner(x.max(bound()))?.min(bound()),
        2 => draw.inner(x.min(bound()))?.max(bound()).activate(activation(draw)),
        3 => draw.inner(x * draw.pick(&[0.1, 0.0, 1.0, 2.0, -0.5]))?.max(x),
        4 => draw.inner(x * shifted()?)? / about(6.0),
        5 => x * draw.inner(shifted()? * about(1.0 / 6.0))?,
        6 => shifted()? / about(6.0),
        7 => draw.inner(x * ((x * about(FRAC_1_SQRT_2)).activate(Activation::Erf) + about(1.0)))? * about(0.5),
        8 => x * about(0.5) * draw.inner(-x * about(FRAC_1_SQRT_2))?.apply(Unary::Erfc),
        _ => x * about(0.5) * (((x + x.pow(3.0) * about(0.044715)) * about(FRAC_2_PI.sqrt())).tanh() + about(1.0)),
    })
}

fn choice<'b>(draw: &Draw<'b>) -> Result<Value<'b>> {
    let (x, shape) = draw.value(0..=5);
    let operand = || draw.operand(&shape);
    Ok(match draw.number(0..=2) {
        0 => x.less(0.0).select(draw.inner(x * operand())?, x),
        1 => operand().less(draw.pick(&[0.0, 9.0, -9.0])).select(x, operand()),
        _ => x.less_equal(operand()).select(operand(), x),
    })
}

fn casts<'b>(draw: &Draw<'b>) -> Result<Value<'b>> {
    use DType::*;
    let x = draw.value(0..=5).0 * draw.pick(&[1.0, 100.0]);
    Ok((0..2)
        .fold(x, |x, _| x.cast(draw.pick(&[F16, BF16, F64, I32, I64, U8, I8, Bool])))
        .cast(F32)
        .clamp(-300.0, 300.0))
}

fn some_axes(draw: &Draw, rank: usize) -> Vec<i64> {
    let axes = draw.order(rank).into_iter().take(draw.number(1..=rank));
    if draw.one_in(2) { vec![-1] } else { axes.map(|axis| axis as i64 - draw.pick(&[0, rank as i64])).collect() }
}

fn reduction<'b>(draw: &Draw<'b>) -> Result<Value<'b>> {
    let (x, shape) = draw.value(1..=5);
    let x = if draw.one_in(3) { draw.builder.concat(&[x, x.tanh()], draw.axis(shape.len())) } else { x };
    let reducer = draw.pick(&[Reducer::Sum, Reducer::Mean, Reducer::Max, Reducer::Min]);
    Ok(x.reduce(reducer, &some_axes(draw, shape.len()), draw.one_in(2)))
}

fn search<'b>(draw: &Draw<'b>) -> Result<Value<'b>> {
    let (x, shape) = draw.value(1..=5);
    let x = if draw.one_in(3) { draw.builder.concat(&[x, -x], draw.axis(shape.len())) } else { x };
    let axis = draw.axis(shape.len());
    let [a, b, c] = [(); 3].map(|()| draw.one_in(2));
    Ok(match draw.one_in(2) {
        true => x.apply(ArgExtreme { axis, largest: a, last: b, nan_wins: c }).cast(DType::F32),
        false => x.apply(Scan { kind: Running::Sum, axis, exclusive: a, reverse: b }),
    })
}

fn norm<'b>(draw: &Draw<'b>) -> Result<Value<'b>> {
    let (x, shape) = draw.value(1..=4);
    let axes = some_axes(draw, shape.len());
    let epsilon = draw.pick(&[1e-3, 1e-5, 0.5]);
    let mean = |x: Value<'b>| x.reduce(Reducer::Mean, &if draw.one_in(12) { vec![0] } else { axes.clone() }, true);
    let centre = draw.inner(mean(x))?;
    let deviation = if draw.one_in(4) { x } else { draw.inner(x - centre)? };
    let variance = draw.inner(mean(if draw.one_in(2) { deviation.square() } else { deviation.pow(2.0) }))? + epsilon;
    let normal = match draw.number(0..=5) {
        0 => deviation / variance.sqrt(),
        1 => deviation * variance.pow(-0.5),
        2 => variance.sqrt().apply(Unary::Reciprocal) * deviation,
        3 => {
            let factor = variance.apply(Unary::Rsqrt) * draw.operand(&shape);
            x * factor + (draw.operand(&shape) - centre * factor)
        }
        4 => x.normalize(&axes, epsilon),
        _ => x.rms_normalize(&axes, epsilon),
    };
    tail(draw, normal)
}

fn softmax<'b>(draw: &Draw<'b>) -> Result<Value<'b>> {
    let (x, shape) = draw.value(1..=4);
    let axis = draw.axis(shape.len());
    let weights = draw.inner((x - x.reduce(Reducer::Max, &[axis], true)).exp())?;
    Ok(match draw.number(0..=3) {
        0 => x.softmax(axis),
        1 => x.log_softmax(axis),
        _ => weights / weights.reduce(Reducer::Sum, &[if draw.one_in(8) { 0 } else { axis }], true),
    })
}

fn branch<'b>(draw: &Draw<'b>) -> Result<Value<'b>> {
    let (x, shape) = draw.value(0..=4);
    let other = draw.operand(&shape);
    let activation = activation(draw);
    let condition = draw.operand(&[]).less(0.1);
    let arm = |holds| Ok(vec![if holds { (x * other + 1.0).activate(activation) } else { x - other }]);
    Ok(draw.builder.branch(condition, arm)?[0])
}
