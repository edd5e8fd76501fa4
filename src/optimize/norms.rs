//! Recognises normalisation and softmax in the arithmetic that exporters spell them with.

use defrost_kernels::Activation;

use super::editor::Rule;
use super::term::Term;
use super::weights::are_finite;
use crate::builder::Value;
use crate::graph::mark_axes;
use crate::ops::{Binary, Normalize, Reduce, Reducer, Softmax, Unary};

pub(super) const RULES: &[Rule] = &[Rule::One(quotient), Rule::One(scale_and_shift), Rule::One(softmax)];

/// For after the layout has settled.
pub(super) const LATE_RULES: &[Rule] = &[Rule::One(by_columns)];

/// Spells out a normalisation that leaves the last axis alone: its operator would transpose there and back.
fn by_columns(term: Term) -> Option<Value> {
    let Normalize { axes, epsilon, subtract_mean } = term.f32()?.op()?;
    if *mark_axes(axes, term.rank()?).ok()?.last()? {
        return None;
    }
    let x = term.input(0).value();
    let deviation = if *subtract_mean { x - x.reduce(Reducer::Mean, axes, true) } else { x };
    Some(deviation / (deviation.square().reduce(Reducer::Mean, axes, true) + *epsilon).sqrt())
}

/// `(x - mean) / sqrt(variance + epsilon)`, or the same with no mean.
fn quotient(term: Term) -> Option<Value> {
    term.f32()?;
    let divided = || term.binary(Binary::Div).and_then(|[top, root]| Some((top, square_root(root)?)));
    let multiplied = term.either(Binary::Mul).filter_map(|[top, factor]| Some((top, inverse_root(factor)?)));
    let (_, x, normalize) = divided()
        .into_iter()
        .chain(multiplied)
        .find_map(|(top, variance)| spread(variance).filter(|(deviation, ..)| *deviation == top))?;
    Some(x.value().apply(normalize))
}

/// `x * factor + (beta - mean * factor)` with `factor = rsqrt(variance + epsilon) * gamma`, as Keras has it.
fn scale_and_shift(term: Term) -> Option<Value> {
    term.f32()?;
    term.either(Binary::Add).find_map(|[scaled, shift]| {
        let [beta, offset] = shift.binary(Binary::Sub)?;
        scaled.either(Binary::Mul).find_map(|[x, factor]| {
            let mut splits =
                factor.either(Binary::Mul).map(|[root, gamma]| (root, Some(gamma))).chain([(factor, None)]);
            let ((deviation, of, normalize), gamma) =
                splits.find_map(|(root, gamma)| Some((spread(inverse_root(root)?)?, gamma)))?;
            let [_, mean] = deviation.binary(Binary::Sub).filter(|_| of == x && normalize.subtract_mean)?;
            offset.either(Binary::Mul).find(|&sides| sides == [mean, factor])?;
            // An infinite scale makes the two products cancel to NaN.
            gamma
                .is_none_or(|gamma| gamma.weights().is_some_and(|gamma| are_finite(&gamma, term.target())))
                .then_some(())?;
            let normal = x.value().apply(normalize);
            Some(gamma.map_or(normal, |gamma| normal * gamma.value()) + beta.value())
        })
    })
}

fn inverse_root(term: Term) -> Option<Term> {
    term.unary(Unary::Rsqrt).or_else(|| square_root(reciprocal(term)?)).or_else(|| power(term, -0.5))
}

fn reciprocal(term: Term) -> Option<Term> {
    match term.binary(Binary::Div) {
        Some([one, x]) => (one.number() == Some(1.0) && one.rank()? <= x.rank()?).then_some(x),
        None => term.unary(Unary::Reciprocal),
    }
}

fn square_root(term: Term) -> Option<Term> {
    term.unary(Unary::Sqrt).or_else(|| power(term, 0.5))
}

fn power(term: Term, exponent: f64) -> Option<Term> {
    term.with_number(Binary::Pow).filter(|&(_, own)| own == exponent).map(|(x, _)| x)
}

/// Matches `mean(deviation²) + epsilon`. Gives the deviation, what it is the deviation of, and the normalisation.
fn spread(term: Term) -> Option<(Term, Term, Normalize)> {
    let (variance, epsilon) = term.with_number(Binary::Add)?;
    let (squares, axes) = reduced(variance, Reducer::Mean)?;
    let [deviation, _] = squares.binary(Binary::Mul).filter(|[a, b]| a == b)?;
    let centred =
        deviation.binary(Binary::Sub).filter(|&[x, mean]| reduced(mean, Reducer::Mean) == Some((x, axes.clone())));
    let normalize = Normalize { axes, epsilon, subtract_mean: centred.is_some() };
    Some((deviation, centred.map_or(deviation, |[x, _]| x), normalize))
}

/// Matches a reduction that keeps its axes, and gives them in order.
fn reduced(term: Term, reducer: Reducer) -> Option<(Term, Vec<i64>)> {
    let reduce = term.op::<Reduce>().filter(|reduce| reduce.reducer == reducer && reduce.keep_axes)?;
    let marks = reduce.marks(term.rank()?).ok()?;
    Some((term.input(0), (0..).zip(marks).filter_map(|(axis, marked)| marked.then_some(axis)).collect()))
}

/// `exp(x - max) / sum`. Without the maximum it would overflow where a softmax doesn't, so that is left alone.
fn softmax(term: Term) -> Option<Value> {
    let [weights, total] = term.f32()?.binary(Binary::Div)?;
    let (_, axes) = reduced(total, Reducer::Sum).filter(|(summed, axes)| *summed == weights && axes.len() == 1)?;
    let [x, top] = weights.activated(Activation::Exp)?.binary(Binary::Sub)?;
    (reduced(top, Reducer::Max)? == (x, axes.clone())).then(|| x.value().apply(Softmax { axis: axes[0], log: false }))
}
