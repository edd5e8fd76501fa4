//! Recognises rotary position embedding.

use super::editor::Rule;
use super::term::Term;
use crate::builder::Value;
use crate::ops::fused::Rotary;
use crate::ops::{Attention, Binary, Concat, Slice, Transpose, Unary};

pub(super) const RULES: &[Rule] = &[Rule::One(rotary), Rule::One(before_transpose)];

/// `x * cosines + turned(x) * sines`
fn rotary(term: Term) -> Option<Value> {
    term.f32()?.either(Binary::Add).find_map(|[straight, crossed]| {
        crossed.sole()?.either(Binary::Mul).find_map(|[turned, sin]| {
            let (x, op) = turned_halves(turned).or_else(|| turned_neighbours(turned))?;
            let [_, cos] = straight.sole()?.either(Binary::Mul).find(|[own, _]| *own == x)?;
            let size = x.fact().dim(-1);
            let fits = cos.fact().dim(-1) == size && sin.fact().dim(-1) == size;
            fits.then(|| term.builder().apply(op, &[x.value(), cos.value(), sin.value()]))
        })
    })
}

/// `concat(-x[half:], x[:half])`
fn turned_halves(term: Term) -> Option<(Term, Rotary)> {
    let [negated, first] = joined_along_last_axis(term)?;
    let (x, bounds) = part_of_last_axis(first, 1)?;
    let size = x.fact().dim(-1).known().filter(|size| size % 2 == 0)?;
    let second = part_of_last_axis(negated.unary(Unary::Neg)?, 1)?;
    (bounds == [0, size / 2] && second == (x, [size / 2, size])).then_some((x, Rotary { interleaved: false }))
}

/// `stack(-x[1::2], x[::2])`, in the shape of `x`.
fn turned_neighbours(term: Term) -> Option<(Term, Rotary)> {
    let stacked = term.viewed()?;
    let [negated, first] = joined_along_last_axis(stacked)?;
    if !negated.fact().dim(-1).is(1) || !first.fact().dim(-1).is(1) {
        return None;
    }
    let (x, bounds) = part_of_last_axis(first.viewed()?, 2)?;
    let size = x.fact().dim(-1).known().filter(|size| size % 2 == 0)?;
    let second = part_of_last_axis(negated.viewed()?.unary(Unary::Neg)?, 2)?;
    let fits = bounds == [0, size] && second == (x, [1, size]) && term.dims()? == x.dims()?;
    fits.then_some((x, Rotary { interleaved: true }))
}

fn joined_along_last_axis(term: Term) -> Option<[Term; 2]> {
    let concat = term.op::<Concat>()?;
    (term.is_last_axis(concat.axis) && term.inputs().count() == 2).then(|| [term.input(0), term.input(1)])
}

/// Matches a slice with this step, and gives what is sliced, the start and the end.
fn part_of_last_axis(term: Term, step: i64) -> Option<(Term, [i64; 2])> {
    term.op::<Slice>().filter(|slice| slice.steps == [step] && term.is_last_axis(slice.axes[0]))?;
    let x = term.input(0);
    let size = x.fact().dim(-1).known()?;
    let bound = |input: usize| {
        let bound = term.input(input).known()?.int().ok()?;
        Some(if bound < 0 { bound + size } else { bound }.clamp(0, size))
    };
    Some((x, [bound(1)?, bound(2)?]))
}

/// Heads are turned before they are moved to the front, since attention then reads them where they lie.
fn before_transpose(term: Term) -> Option<Value> {
    term.op::<Rotary>()?;
    term.input(0).sole()?.op::<Transpose>().filter(|transpose| transpose.0 == Attention::SWAP)?;
    let swapped = |input: usize| term.input(input).value().with_leading_axes(4).transpose(&Attention::SWAP);
    Some(term.redo(&[term.input(0).input(0).value(), swapped(1), swapped(2)])?.transpose(&Attention::SWAP))
}
