//! Keeps the activations of a `float16` or `bfloat16` graph in `float32`, so that all other rules apply to it.
//!
//! Arithmetic becomes `float32` arithmetic and a cast back, and what reads that cast takes its input instead. The casts
//! that remain are those of a graph's inputs and outputs, and of operators for which the last bit decides. Data that is
//! only moved, such as a decoder's cache, stays narrow. So do weights: a layer finds them behind their cast.

use super::constants::emit;
use super::editor::Rule;
use super::term::Term;
use crate::builder::Value;
use crate::graph::{Action, Handling};
use crate::ops::{Binary, Cast, DequantizeBlockwise, Gather, ShapeOf, Unary};
use crate::tensor::DType;

pub(super) const RULES: &[Rule] = &[
    Rule::One(cast_back),
    Rule::One(shape),
    Rule::Many(arithmetic),
    Rule::Many(movement),
    Rule::One(gather_before_widening),
    Rule::One(gather_before_decoding),
];

fn is_half(term: Term) -> bool {
    term.value().dtype().is_half()
}

/// Matches a cast from `float32` to 16 bits, and gives its input.
fn unrounded(term: Term) -> Option<Term> {
    term.op::<Cast>().filter(|cast| cast.0.is_half())?;
    term.input(0).f32()
}

/// Whether the model itself has this cast, rather than an operator that is computed through other types.
fn is_models_cast(term: Term) -> bool {
    term.node().is_some_and(|node| matches!(&*node.origin.operator, "Cast" | "CastLike" | "cast"))
}

fn widened(term: Term) -> Value {
    if let Some(wide) = unrounded(term) {
        return wide.value();
    }
    // A model's own cast stays in front of a reshape.
    let reshaped = term.viewed().and_then(unrounded).and_then(|wide| term.redo_on(wide.value()));
    reshaped.unwrap_or_else(|| if is_half(term) { term.value().cast(DType::F32) } else { term.value() })
}

/// A model or a single operator that casts there and back asks for the rounding, and keeps it.
fn cast_back(term: Term) -> Option<Value> {
    let &Cast(dtype) = term.op()?;
    let x = term.input(0);
    let is_widening = |x: Term| x.f32().is_some() && x.op::<Cast>().is_some();
    if dtype.is_half() && is_widening(x) && x.input(0).value().dtype() == dtype {
        return Some(x.input(0).value());
    }
    let is_round_trip = (is_models_cast(term) && is_models_cast(x)) || term.node()?.origin == x.node()?.origin;
    unrounded(x).filter(|_| dtype == DType::F32 && !is_round_trip).map(Term::value)
}

fn shape(term: Term) -> Option<Value> {
    term.op::<ShapeOf>()?;
    term.redo_on(unrounded(term.input(0))?.value())
}

fn arithmetic(term: Term) -> Option<Vec<Value>> {
    let op = term.node()?.any_op()?;
    let is_widened = matches!(op.handling(), Handling::Arithmetic) && term.inputs().any(is_half) && !has_steps(term);
    if !is_widened || !term.siblings().all(is_half) {
        return None;
    }
    redo_rounded(term, &term.inputs().map(widened).collect::<Vec<_>>())
}

/// Whether a change of the input's last bit can change the result by much.
fn has_steps(term: Term) -> bool {
    matches!(term.op(), Some(Unary::Sign | Unary::Floor | Unary::Ceil | Unary::Round))
        || matches!(term.op(), Some(Binary::FloorDiv | Binary::Rem | Binary::FloorMod))
}

/// Moves the cast after an operator that only moves data, unless some of the data is narrow in any case.
fn movement(term: Term) -> Option<Vec<Value>> {
    let Handling::Movement(_) = term.node()?.any_op()?.handling() else { return None };
    let is_computed_wide = |input: Term| unrounded(input).is_some() && !is_models_cast(input);
    let data = || term.inputs().filter(|&input| is_half(input));
    if !data().any(is_computed_wide) || !data().all(|input| is_computed_wide(input) || input.is_constant()) {
        return None;
    }
    redo_rounded(term, &term.inputs().map(widened).collect::<Vec<_>>())
}

/// The node on `float32` inputs, with its results cast to the types that they had.
fn redo_rounded<'e>(term: Term<'e>, inputs: &[Value<'e>]) -> Option<Vec<Value<'e>>> {
    let Action::Op(op) = &term.node()?.action else { return None };
    let results = term.builder().emit_shared(op.clone(), inputs).ok()?;
    Some(results.into_iter().zip(term.siblings()).map(|(new, old)| new.cast(old.value().dtype())).collect())
}

/// A table of 16-bit floats stays narrow, and only the rows that are looked up are widened.
fn gather_before_widening(term: Term) -> Option<Value> {
    term.f32()?.op::<Gather>()?;
    let table = term.input(0).weights()?;
    let (op, [stored]) = table.recipe()? else { return None };
    op.downcast::<Cast>().filter(|_| stored.dtype().is_half())?;
    Some(term.redo_on(emit(term.builder(), stored.clone()))?.cast(DType::F32))
}

/// Likewise for a table whose rows are blocks of codes.
fn gather_before_decoding(term: Term) -> Option<Value> {
    term.op::<Gather>().filter(|gather| matches!(gather.axis, 0 | -2) && gather.batch_axes == 0)?;
    let builder = term.builder();
    let table = term.input(0).weights()?;
    let (mut op, mut parts) = table.recipe()?;
    if op.downcast::<Cast>().is_some() {
        (op, parts) = parts[0].recipe()?;
    }
    let decode = *op.downcast::<DequantizeBlockwise>().filter(|decode| decode.axis == 1)?;
    let indices = term.input(1).value();
    let mut rows = Vec::new();
    for part in parts {
        let whole = emit(builder, part.clone());
        rows.push(if part.shape().is_empty() { whole } else { whole.gather(indices.flatten(), 0) });
    }
    let shape = builder.vector(&[indices.shape(), builder.int(decode.len as i64)]);
    Some(builder.apply(decode, &rows).reshape(shape).cast(table.dtype()))
}
