//! Recognises attention: a product, a scale and a mask, a softmax, and another product. It then takes in what is done to
//! its operands on their way, one step at a time.

use super::editor::Rule;
use super::term::Term;
use crate::builder::Value;
use crate::ops::{Attention, Binary, Broadcast, Cast, MatMul, Select, Softmax, Tile, Transpose, Unary, Zeroing};
use crate::tensor::DType;

pub(super) const RULES: &[Rule] = &[Rule::One(attention), Rule::One(absorb)];

/// Applied late, a scale far from 1 would let the scores overflow or underflow first.
const LARGEST_SCALE: f64 = 1e4;

fn attention(term: Term) -> Option<Value> {
    let mixing = term.f32()?.op::<MatMul>().filter(|product| !product.transpose_a)?;
    let rank = term.rank().filter(|rank| (3..=4).contains(rank))?;
    let (weights, zeroing) = match without_nan(term.input(0).sole()?) {
        Some(weights) => (weights, Zeroing::Always),
        None => (term.input(0), Zeroing::Never),
    };
    weights.op::<Softmax>().filter(|softmax| !softmax.log && [-1, rank as i64 - 1].contains(&softmax.axis))?;
    let masked = weights.input(0).sole()?;
    let splits = masked.either(Binary::Add).map(|[scores, mask]| (scores, Some(mask))).chain([(masked, None)]);
    let is_product = |scores: Term| scores.sole().and(scores.op::<MatMul>()).is_some();
    let ((scores, scale), mask) = splits
        .map(|(scores, mask)| (unscaled(scores).unwrap_or((scores, 1.0)), mask))
        .find(|((scores, _), _)| is_product(*scores))?;
    let scoring = scores.op::<MatMul>()?;

    let operands = [scores.input(0), scores.input(1), term.input(1)];
    if operands.iter().any(|operand| operand.rank() != Some(rank)) {
        return None;
    }
    let orders = [scoring.transpose_a, !scoring.transpose_b, mixing.transpose_b]
        .map(|is_transposed| if is_transposed { [0, 1, 3, 2] } else { Attention::IN_ORDER });
    let op = Attention { orders, repeats: [1; 2], scale, has_mask: mask.is_some(), band: None, zeroing };
    let inputs: Vec<Value> = operands.into_iter().chain(mask).map(|input| input.value().with_leading_axes(4)).collect();
    let mixed = term.builder().apply(op, &inputs).transpose(&Attention::SWAP);
    Some(if rank == 3 { mixed.squeeze(&[0]) } else { mixed })
}

/// Matches `if is_nan(x) { 0 } else { x }`, where nothing else uses `x`.
fn without_nan(term: Term) -> Option<Term> {
    term.op::<Select>()?;
    let x = term.input(2);
    let fits = term.input(0).sole()?.unary(Unary::IsNan)? == x && term.input(1).number()? == 0.0;
    (fits && x.uses() == 2 && x.rank() == term.rank()).then_some(x)
}

fn unscaled(term: Term) -> Option<(Term, f64)> {
    term.sole()?.scaled().filter(|(_, scale)| (1.0 / LARGEST_SCALE..=LARGEST_SCALE).contains(&scale.abs()))
}

fn absorb(term: Term) -> Option<Value> {
    let mut op = *term.op::<Attention>()?;
    let mut inputs = term.input_values();
    for (input, operand) in term.inputs().enumerate().take(3) {
        let mut source = absorb_step(&mut op, input, operand);
        if source.is_none() && input > 0 {
            source = absorb_cache_step(&mut op, input, operand);
        }
        if let Some(source) = source {
            inputs[input] = source;
            return Some(term.builder().apply(op, &inputs));
        }
    }
    None
}

/// Makes the operator do the last step on the way of one operand, and gives what that step starts from.
fn absorb_step<'e>(op: &mut Attention, input: usize, operand: Term<'e>) -> Option<Value<'e>> {
    if let Some(transpose) = operand.op::<Transpose>() {
        op.orders[input] = op.orders[input].map(|axis| transpose.0[axis]);
        return Some(operand.input(0).value());
    }
    // Operands of three axes have got a fourth in front.
    let inner = operand
        .viewed()
        .filter(|inner| operand.dims().is_some_and(|dims| dims[0].is(1) && inner.dims() == Some(dims[1..].into())));
    if let Some(inner) = inner
        && let Some(transpose) = inner.op::<Transpose>()
    {
        op.orders[input] = op.orders[input].map(|axis| if axis == 0 { 0 } else { transpose.0[axis - 1] + 1 });
        return Some(inner.input(0).value().with_leading_axes(4));
    }
    if input < 2
        && let Some((x, scale)) = unscaled(inner.unwrap_or(operand).f32()?)
        && (LARGEST_SCALE.powi(-2)..=LARGEST_SCALE.powi(2)).contains(&(op.scale * scale).abs())
    {
        op.scale *= scale;
        return Some(x.value().with_leading_axes(4));
    }
    None
}

/// The same for the steps that only keys and values take: widening from `float16`, and repeating their heads.
fn absorb_cache_step<'e>(op: &mut Attention, input: usize, operand: Term<'e>) -> Option<Value<'e>> {
    if operand.op() == Some(&Cast(DType::F32)) && operand.input(0).value().dtype() == DType::F16 {
        return Some(operand.input(0).value());
    }
    let (x, repeats) = repeated(operand, op.orders[input][1])?;
    op.repeats[input - 1] = op.repeats[input - 1].checked_mul(repeats)?;
    Some(x)
}

/// Matches each slice along an axis repeated in its place: a new axis after it is broadcast, and the two are merged.
fn repeated(term: Term, axis: usize) -> Option<(Value, usize)> {
    let spread = term.viewed().filter(|spread| spread.op::<Broadcast>().is_some() || spread.op::<Tile>().is_some())?;
    let single = spread.input(0);
    let mut dims = single.dims().filter(|dims| dims.len() == 5 && dims[axis + 1].is(1))?;
    let repeats = spread.fact().dim(axis as i64 + 1).size().filter(|&repeats| repeats > 0)?;
    dims[axis + 1] = repeats.into();
    if spread.dims()? != dims {
        return None;
    }
    dims.remove(axis + 1);
    let x = single.viewed().filter(|x| x.dims().as_ref() == Some(&dims));
    dims[axis] = &dims[axis] * repeats;
    let x = x.map_or_else(|| single.value().squeeze(&[axis as i64 + 1]), Term::value);
    (term.dims()? == dims).then_some((x, repeats))
}
