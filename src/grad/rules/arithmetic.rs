//! Element-wise functions, arithmetic and changes of type.

use std::f64::consts::{FRAC_1_SQRT_2, FRAC_2_PI, FRAC_2_SQRT_PI};

use defrost_kernels::Activation;

use super::{Backward, BackwardStep, Rule, rule};
use crate::builder::Value;
use crate::error::{Error, Result};
use crate::ops::{Binary, Bitcast, Cast, Dequantize, Range, Reducer, Select, Unary};
use crate::tensor::DType;

pub(super) const RULES: &[Rule] =
    &[rule::<Unary>, rule::<Binary>, rule::<Select>, rule::<Cast>, rule::<Bitcast>, rule::<Range>, rule::<Dequantize>];

pub(super) fn one_minus(x: Value) -> Value {
    x.alike(1.0) - x
}

impl Backward for Unary {
    fn backward(&self, step: &BackwardStep) -> Result<()> {
        let [x, y, dy] = step.main();
        step.give(0, || match *self {
            Self::Activate(activation) => through_activation(activation, x, y, dy),
            Self::Neg => -dy,
            Self::Abs if x.dtype().is_complex() => x * (dy / y.equal(0.0).select(y.alike(1.0), y)).cast(x.dtype()),
            Self::Abs => dy * x.apply(Self::Sign),
            function => dy * slope(function, x, y, dy).conjugate(),
        });
        Ok(())
    }
}

fn slope<'b>(function: Unary, x: Value<'b>, y: Value<'b>, dy: Value<'b>) -> Value<'b> {
    use Unary::*;
    match function {
        Reciprocal => -away_from_pole(y, dy).square(),
        Sqrt => y.alike(0.5) / away_from_pole(y, dy),
        Rsqrt => away_from_pole(y, dy).square() * away_from_pole(y, dy) * -0.5,
        Expm1 => x.exp(),
        Log => x.apply(Reciprocal),
        Log1p => (x + 1.0).apply(Reciprocal),
        Softplus => x.sigmoid(),
        Sin => x.apply(Cos),
        Cos => -x.apply(Sin),
        Tan => y.square() + 1.0,
        Asin => one_minus(x.square()).apply(Rsqrt),
        Acos => -one_minus(x.square()).apply(Rsqrt),
        Atan => (x.square() + 1.0).apply(Reciprocal),
        Sinh => x.apply(Cosh),
        Cosh => x.apply(Sinh),
        Asinh => y.apply(Cosh).apply(Reciprocal),
        Acosh => y.apply(Sinh).apply(Reciprocal),
        Atanh => one_minus(x.square()).apply(Reciprocal),
        Erfc => (-x.square()).exp() * -FRAC_2_SQRT_PI,
        Neg | Abs | Activate(_) | Sign | Floor | Ceil | Round | IsNan | IsInf | Not => {
            unreachable!("the caller has seen to these")
        }
    }
}

/// `y`, but 1 where it is 0 or infinite and no gradient arrives. As in TensorFlow, the result there is 0 and not NaN.
fn away_from_pole<'b>(y: Value<'b>, dy: Value<'b>) -> Value<'b> {
    let is_regular = y.abs().greater(0.0) & y.abs().less(f64::INFINITY);
    (is_regular | !dy.equal(0.0)).select(y, 1.0)
}

/// Where it can, a rule reads the output: the input then need not exist, and a layer can keep its activation.
fn through_activation<'b>(activation: Activation, x: Value<'b>, y: Value<'b>, dy: Value<'b>) -> Value<'b> {
    let between = |y: Value<'b>, low: f32, high: f32| y.greater(f64::from(low)) & y.less(f64::from(high));
    let gated = |gate: Value<'b>, rate: Value<'b>| dy * (gate + x * gate * one_minus(gate) * rate);
    match activation {
        Activation::Identity => dy,
        Activation::Relu => y.greater(0.0).select(dy, 0.0),
        Activation::Clamp { min, max } => between(y, min, max).select(dy, 0.0),
        Activation::LeakyRelu(slope) => if slope > 0.0 { y } else { x }.greater(0.0).select(dy, dy * f64::from(slope)),
        Activation::Sigmoid => dy * (y * one_minus(y)).conjugate(),
        Activation::Tanh => dy * one_minus(y.square()).conjugate(),
        Activation::Swish => gated(x.sigmoid(), x.alike(1.0)),
        Activation::HardSwish => x.greater(-3.0).select(x.less(3.0).select(dy * (x / 3.0 + 0.5), dy), 0.0),
        Activation::HardSigmoid { alpha, .. } => between(y, 0.0, 1.0).select(dy * f64::from(alpha), 0.0),
        Activation::Gelu => {
            let density = (x.square() * -0.5).exp() * (0.5 * FRAC_2_PI.sqrt());
            dy * ((x * FRAC_1_SQRT_2).activate(Activation::Erf) * 0.5 + 0.5 + x * density)
        }
        Activation::GeluTanh => {
            let scale = 2.0 * FRAC_2_PI.sqrt();
            let cubic = x.square() * 0.044715;
            gated((x * (cubic + 1.0) * scale).sigmoid(), (cubic * 3.0 + 1.0) * scale)
        }
        Activation::Exp => dy * y.conjugate(),
        Activation::Erf => dy * (-x.square()).exp() * FRAC_2_SQRT_PI,
    }
}

impl Backward for Binary {
    fn backward(&self, step: &BackwardStep) -> Result<()> {
        let [a, y, dy] = step.main();
        let b = step.inputs[1];
        let give = |left: &dyn Fn() -> _, right: &dyn Fn() -> _| {
            step.give_summed(0, left);
            step.give_summed(1, right);
        };
        match self {
            Self::Add => give(&|| dy, &|| dy),
            Self::Sub => give(&|| dy, &|| -dy),
            Self::Mul => give(&|| dy * b.conjugate(), &|| dy * a.conjugate()),
            Self::Div => give(&|| dy / b.conjugate(), &|| -dy * (y / b).conjugate()),
            Self::Rem | Self::FloorMod => give(&|| dy, &|| dy * ((y - a) / b).apply(Unary::Round)),
            Self::Pow => give(&|| dy * by_base(a, b).conjugate(), &|| dy * (y * log_or_zero(a)).conjugate()),
            // As in TensorFlow, the first wins a tie.
            Self::Max | Self::Min => {
                let first_wins = if *self == Self::Max { a.greater_equal(b) } else { a.less_equal(b) };
                give(&|| first_wins.select(dy, 0.0), &|| first_wins.select(dy.alike(0.0), dy));
            }
            Self::Atan2 => {
                let scaled = dy / (a.square() + b.square());
                give(&|| scaled * b, &|| -scaled * a);
            }
            Self::FloorDiv | Self::And | Self::Or | Self::Xor | Self::ShiftLeft | Self::ShiftRight => {}
        }
        Ok(())
    }
}

fn by_base<'b>(base: Value<'b>, exponent: Value<'b>) -> Value<'b> {
    exponent * base.pow(exponent - 1.0)
}

/// The logarithm where there is one.
fn log_or_zero(x: Value) -> Value {
    if x.dtype().is_complex() { !x.equal(0.0) } else { x.greater(0.0) }.select(x, 1.0).log()
}

impl Backward for Select {
    fn backward(&self, step: &BackwardStep) -> Result<()> {
        let [condition, _, dy] = step.main();
        step.give_summed(1, || condition.select(dy, 0.0));
        step.give_summed(2, || condition.select(dy.alike(0.0), dy));
        Ok(())
    }
}

impl Backward for Cast {
    fn backward(&self, step: &BackwardStep) -> Result<()> {
        let [x, _, dy] = step.main();
        step.give(0, || dy.cast(x.dtype()));
        Ok(())
    }
}

impl Backward for Bitcast {
    fn backward(&self, step: &BackwardStep) -> Result<()> {
        let [x, _, dy] = step.main();
        if x.dtype().real_part() != self.0.real_part() {
            return Err(Error::unsupported(format_args!("reading {} as {} has no gradient", x.dtype(), self.0)));
        }
        step.give(0, || dy.apply(Self(x.dtype())));
        Ok(())
    }
}

impl Backward for Range {
    fn backward(&self, step: &BackwardStep) -> Result<()> {
        let dy = step.gradient(0);
        step.give(0, || dy.reduce_all(Reducer::Sum));
        step.give(2, || (dy * step.builder.iota(dy.size(0)).cast(dy.dtype())).reduce_all(Reducer::Sum));
        Ok(())
    }
}

impl Backward for Dequantize {
    fn backward(&self, step: &BackwardStep) -> Result<()> {
        let [bytes, _, dy] = step.main();
        step.give_summed(1, || dy * (bytes.cast(DType::F32) - step.inputs[2].cast(DType::F32)));
        Ok(())
    }
}
