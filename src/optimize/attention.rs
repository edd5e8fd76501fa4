//! Recognises attention: a product, a scale and a mask, a softmax, and another product.

use super::editor::Rule;
use super::term::Term;
use crate::builder::Value;
use crate::ops::fused::Attention;
use crate::ops::{Binary, MatMul, Softmax, Transpose};

pub(super) const RULES: &[Rule] = &[Rule::One(attention)];

const LARGEST_SCALE: f64 = 1e4;

fn attention(term: Term) -> Option<Value> {
    let mixing = term.f32()?.op::<MatMul>().filter(|product| !product.transpose_a)?;
    let weights = term.input(0).sole()?;
    let rank = term.rank().filter(|rank| (3..=4).contains(rank))?;
    weights.op::<Softmax>().filter(|softmax| !softmax.log && [-1, rank as i64 - 1].contains(&softmax.axis))?;
    let masked = weights.input(0).sole()?;
    let splits = masked.either(Binary::Add).map(|[scores, mask]| (scores, Some(mask))).chain([(masked, None)]);
    let is_product = |scores: Term| scores.sole().and(scores.op::<MatMul>()).is_some();
    let ((scores, scale), mask) =
        splits.map(|(scores, mask)| (unscaled(scores), mask)).find(|((scores, _), _)| is_product(*scores))?;
    let scoring = scores.op::<MatMul>()?;

    let queries = Unmoved::new(scores.input(0), scoring.transpose_a, rank, true)?;
    let keys = Unmoved::new(scores.input(1), scoring.transpose_b, rank, true)?;
    let values = Unmoved::new(term.input(1), mixing.transpose_b, rank, false)?;
    let mut inputs = vec![queries.value, keys.value, values.value];
    if let Some(mask) = mask {
        inputs.push(with_four_axes(mask.value(), mask.rank().filter(|&own| own <= rank)?));
    }
    // Applied late, a scale far from 1 would let the scores overflow or underflow first.
    let scales = [scale, queries.scale, keys.scale];
    if !scales.iter().all(|scale| (1.0 / LARGEST_SCALE..=LARGEST_SCALE).contains(&scale.abs())) {
        return None;
    }
    let scale = scales.iter().product::<f64>() as f32;
    let op = Attention { orders: [queries.order, keys.order, values.order], scale };
    let mixed = term.builder().apply(op, &inputs).transpose(&Attention::SWAP);
    Some(if rank == 3 { mixed.squeeze(&[0]) } else { mixed })
}

fn unscaled(term: Term) -> (Term, f64) {
    term.sole().and_then(Term::scaled).filter(|(_, scale)| scale.is_normal()).unwrap_or((term, 1.0))
}

fn with_four_axes(value: Value, rank: usize) -> Value {
    value.unsqueeze(&(0..4 - rank as i64).collect::<Vec<_>>())
}

/// An operand as it is before the transposition and the scaling that it gets on its way to a product.
struct Unmoved<'e> {
    value: Value<'e>,
    order: [usize; 4],
    scale: f64,
}

impl<'e> Unmoved<'e> {
    fn new(term: Term<'e>, transposed: bool, rank: usize, may_be_scaled: bool) -> Option<Self> {
        term.rank().filter(|&own| own == rank)?;
        let (mut term, scale) = if may_be_scaled { unscaled(term) } else { (term, 1.0) };
        let mut order = [0, 1, 2, 3];
        if let Some(transpose) = term.op::<Transpose>() {
            order[4 - rank..].iter_mut().zip(&transpose.0).for_each(|(slot, axis)| *slot = axis + 4 - rank);
            term = term.input(0);
        }
        if transposed {
            order.swap(2, 3);
        }
        Some(Self { value: with_four_axes(term.value(), rank), order, scale })
    }
}
