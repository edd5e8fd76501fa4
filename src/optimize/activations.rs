//! Recognises activation functions in the arithmetic that exporters spell them with.

use std::f64::consts::{FRAC_1_SQRT_2, FRAC_2_PI};

use defrost_kernels::Activation;

use super::editor::Rule;
use super::term::Term;
use crate::builder::Value;
use crate::ops::{Binary, Unary};

pub(super) const RULES: &[Rule] = &[Rule::One(activation), Rule::One(clamp_of_clamp), Rule::One(prelu)];

const HARD_SIGMOID: Activation = Activation::HardSigmoid { alpha: 1.0 / 6.0, beta: 0.5 };

type Match<'e> = Option<(Term<'e>, Activation)>;

fn activation(term: Term) -> Option<Value> {
    term.op::<Binary>().and(term.f32())?;
    let (x, activation) = clamp(term).or_else(|| leaky(term)).or_else(|| gated(term))?;
    Some(x.value().activate(activation))
}

fn clamp(term: Term) -> Match {
    // A bound of -0 would become 0, and a later division would give the other infinity.
    let is_ordinary = |bound: f64| !bound.is_nan() && bound.to_bits() != (-0f64).to_bits();
    let bound = |op| term.with_number(op).filter(|&(_, bound)| is_ordinary(bound)).map(|(x, bound)| (x, bound as f32));
    if let Some((x, min)) = bound(Binary::Max) {
        return Some(match clamped(x) {
            Some((inner, f32::NEG_INFINITY, max)) if min <= max => (inner, Activation::Clamp { min, max }),
            _ if min == 0.0 => (x, Activation::Relu),
            _ => (x, Activation::Clamp { min, max: f32::INFINITY }),
        });
    }
    let (x, max) = bound(Binary::Min)?;
    Some(match clamped(x) {
        Some((inner, min, f32::INFINITY)) => (inner, Activation::Clamp { min, max }),
        _ => (x, Activation::Clamp { min: f32::NEG_INFINITY, max }),
    })
}

/// The two halves of a clamp are recognised one by one if a transpose lay between them.
fn clamp_of_clamp(term: Term) -> Option<Value> {
    let (inner, low, high) = clamped(term.f32()?).filter(|(_, low, high)| low <= high)?;
    let (x, min, max) = clamped(inner).filter(|(_, min, max)| min <= max)?;
    Some(x.value().activate(Activation::Clamp { min: min.clamp(low, high), max: max.clamp(low, high) }))
}

fn clamped(term: Term) -> Option<(Term, f32, f32)> {
    match *term.op()? {
        Unary::Activate(Activation::Relu) => Some((term.input(0), 0.0, f32::INFINITY)),
        Unary::Activate(Activation::Clamp { min, max }) => Some((term.input(0), min, max)),
        _ => None,
    }
}

/// `max(x, slope * x)`, which is a leaky ReLU only for a slope between 0 and 1.
fn leaky(term: Term) -> Match {
    term.either(Binary::Max).find_map(|[x, other]| {
        let (_, slope) =
            other.with_number(Binary::Mul).filter(|&(inner, slope)| inner == x && 0.0 < slope && slope < 1.0)?;
        Some((x, Activation::LeakyRelu(slope as f32)))
    })
}

/// TensorFlow has no PReLU. Keras spells it `relu(x) - slope * relu(-x)`, and others `relu(x) + slope * (x - |x|) / 2`.
fn prelu(term: Term) -> Option<Value> {
    let sums = term.f32()?.either(Binary::Add).map(|sides| (sides, 1.0));
    let difference = term.binary(Binary::Sub).map(|sides| (sides, -1.0));
    sums.chain(difference).find_map(|([positive, negative], sign)| {
        let x = positive.activated(Activation::Relu)?;
        let (factor, terms) = factors(negative, 3);
        let (slope, part) = match terms[..] {
            [slope, part] | [part, slope] if slope.known().is_some() => (slope, part),
            _ => return None,
        };
        let factor = sign * factor * multiple_of_negative_part(x, part)?;
        let is_finite = slope.known()?.values().iter().all(|slope: &f32| slope.is_finite());
        let x = x.value();
        (is_finite && factor.abs() == 1.0).then(|| x.less(0.0).select(x * (slope.value() * factor), x))
    })
}

/// What multiple of `min(x, 0)` a term is.
fn multiple_of_negative_part(x: Term, term: Term) -> Option<f64> {
    if term.activated(Activation::Relu).and_then(|inner| inner.unary(Unary::Neg)) == Some(x) {
        return Some(-1.0);
    }
    let [first, size] = term.binary(Binary::Sub)?;
    (first == x && size.unary(Unary::Abs) == Some(x)).then_some(2.0)
}

/// Products of a value and a function of it, in whatever order the factors come.
fn gated(term: Term) -> Match {
    let (factor, terms) = factors(term, 3);
    let gate = |[x, gate]: [_; 2]| {
        let (function, wanted) = gate_of(x, gate)?;
        x.is_near(factor, wanted).then_some((x, function))
    };
    match terms[..] {
        [only] if term.is_near(factor, 1.0 / 6.0) => Some((shifted_relu6(only)?, HARD_SIGMOID)),
        [a, b] => gate([a, b]).or_else(|| gate([b, a])),
        _ => None,
    }
}

/// The activation that `x * gate` is, and the factor that must go with it.
fn gate_of<'e>(x: Term<'e>, gate: Term<'e>) -> Option<(Activation, f64)> {
    let is_x_times = |term: Option<Term<'e>>, wanted: f64| {
        term.map(|term| factors(term, 3)).is_some_and(|(factor, terms)| terms == [x] && x.is_near(factor, wanted))
    };
    let above_one = gate.with_number(Binary::Add).filter(|&(_, term)| term == 1.0).map(|(inner, _)| inner);
    let is_hard = matches!(gate.op(), Some(&Unary::Activate(Activation::HardSigmoid { alpha, beta: 0.5 }))
        if gate.input(0) == x && x.is_near(alpha.into(), 1.0 / 6.0));
    if gate.activated(Activation::Sigmoid) == Some(x) {
        Some((Activation::Swish, 1.0))
    } else if is_hard {
        Some((Activation::HardSwish, 1.0))
    } else if shifted_relu6(gate) == Some(x) {
        Some((Activation::HardSwish, 1.0 / 6.0))
    } else if is_x_times(above_one.and_then(|inner| inner.activated(Activation::Erf)), FRAC_1_SQRT_2)
        || is_x_times(gate.unary(Unary::Erfc), -FRAC_1_SQRT_2)
    {
        Some((Activation::Gelu, 0.5))
    } else {
        is_gelu_cubic(x, above_one?.activated(Activation::Tanh)?).then_some((Activation::GeluTanh, 0.5))
    }
}

/// `clamp(x + 3, 0, 6)`
fn shifted_relu6(term: Term) -> Option<Term> {
    let (shifted, ..) = clamped(term).filter(|&(_, min, max)| (min, max) == (0.0, 6.0))?;
    shifted.with_number(Binary::Add).filter(|&(_, shift)| shift == 3.0).map(|(x, _)| x)
}

/// `sqrt(2 / π) * (x + 0.044715 * x³)`
fn is_gelu_cubic<'e>(x: Term<'e>, term: Term<'e>) -> bool {
    let is_cubic = |[linear, cubic]: [Term<'e>; 2]| {
        let (factor, terms) = factors(cubic, 4);
        linear == x && terms == [x; 3] && x.is_near(factor, 0.044715)
    };
    term.scaled()
        .is_some_and(|(sum, factor)| x.is_near(factor, FRAC_2_PI.sqrt()) && sum.either(Binary::Add).any(is_cubic))
}

/// A product as one number and its other factors. A factor with further uses is taken whole.
fn factors(term: Term, depth: usize) -> (f64, Vec<Term>) {
    let inner =
        |term: Term<'_>| depth > 0 && (term.sole().is_some() || term.binary(Binary::Mul).is_some_and(|[a, b]| a == b));
    let open = |term| if inner(term) { factors(term, depth - 1) } else { (1.0, vec![term]) };
    if let Some((x, by)) = term.scaled().or_else(|| Some((term.unary(Unary::Neg)?, -1.0))) {
        let (factor, terms) = open(x);
        return (factor * by, terms);
    }
    match term.binary(Binary::Mul).map(|sides| sides.map(open)) {
        Some([(a, left), (b, right)]) => (a * b, [left, right].concat()),
        None => (1.0, vec![term]),
    }
}
