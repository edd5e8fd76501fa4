//! Removes operators that change nothing, and the arithmetic that only spells out a shape.

use super::editor::Rule;
use super::term::Term;
use crate::builder::{CustomGradient, Value};
use crate::graph::Dim;
use crate::ops::gradient::GradientMark;
use crate::ops::{Binary, Broadcast, Concat, Pad, Reshape, Select, Slice, Tile, Unary};

pub(super) const RULES: &[Rule] = &[
    Rule::One(mark),
    Rule::One(same_shape),
    Rule::One(neutral),
    Rule::One(power),
    Rule::One(constant_shape),
    Rule::One(view_of_view),
];

fn mark(term: Term) -> Option<Value> {
    (term.op::<GradientMark>().is_some() || term.op::<CustomGradient>().is_some()).then(|| term.input(0).value())
}

/// Operators that can only be the identity if they keep their input's shape.
fn same_shape(term: Term) -> Option<Value> {
    let is_candidate = term.viewed().is_some()
        || term.op::<Broadcast>().is_some()
        || term.op::<Tile>().is_some()
        || term.op::<Slice>().is_some_and(|slice| slice.steps.iter().all(|&step| step > 0));
    let x = is_candidate.then(|| term.input(0))?;
    (x.dims()? == term.dims()?).then(|| x.value())
}

fn neutral(term: Term) -> Option<Value> {
    let is_zero = |amounts: Term| amounts.constant().is_some_and(|tensor| tensor.bytes().iter().all(|&byte| byte == 0));
    if (term.op::<Pad>().is_some() && is_zero(term.input(1)))
        || (term.op::<Concat>().is_some() && term.inputs().count() == 1)
    {
        return Some(term.input(0).value());
    }
    if term.op::<Select>().is_some() {
        let condition = term.input(0).constant()?;
        let is_all = |truth: bool| condition.bytes().iter().all(|&byte| byte == u8::from(truth));
        let taken = if is_all(true) {
            term.input(1)
        } else if is_all(false) {
            term.input(2)
        } else {
            return None;
        };
        return (taken.dims()? == term.dims()?).then(|| taken.value());
    }
    // Adding 0 is left alone: it turns -0 into 0.
    let unshifted = term.with_number(Binary::Sub).filter(|(_, amount)| amount.to_bits() == 0);
    unshifted.or_else(|| term.scaled().filter(|&(_, factor)| factor == 1.0)).map(|(x, _)| x.value())
}

fn power(term: Term) -> Option<Value> {
    let (x, exponent) = term.with_number(Binary::Pow)?;
    let x = x.f32()?.value();
    match exponent {
        1.0 => Some(x),
        2.0 => Some(x * x),
        3.0 => Some(x * x * x),
        -1.0 => Some(x.apply(Unary::Reciprocal)),
        _ => None,
    }
}

/// Spells a computed shape as a constant, in which 0 keeps a size and -1 is the rest.
fn constant_shape(term: Term) -> Option<Value> {
    term.op::<Reshape>().filter(|_| !term.input(1).is_constant())?;
    reshape_like(term.input(0), term)
}

fn view_of_view(term: Term) -> Option<Value> {
    reshape_like(term.viewed()?.viewed()?, term)
}

/// `x` in the shape of `model`, if a constant can say what that is.
fn reshape_like<'e>(x: Term<'e>, model: Term<'e>) -> Option<Value<'e>> {
    let from = x.fact();
    let to = model.dims()?;
    let entry = |(axis, size): (i64, &Dim)| match size.known() {
        _ if *size == from.dim(axis) && size.known().is_none() => Some(0),
        Some(0) => None,
        known => Some(known.unwrap_or(-1)),
    };
    let shape: Vec<i64> = (0..).zip(&to).map(entry).collect::<Option<_>>()?;
    let open = shape.iter().filter(|&&entry| entry == -1).count();
    // The rest is defined only if no other size turns out to be 0.
    let others_are_positive = to.iter().zip(&shape).all(|(size, &entry)| entry == -1 || size.is_at_least(1));
    let builder = x.builder();
    (open == 0 || (open == 1 && others_are_positive))
        .then(|| builder.apply(Reshape { zero_copies: true }, &[x.value(), builder.ints(&shape)]))
}
