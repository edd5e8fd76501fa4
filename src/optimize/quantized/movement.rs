//! Lets operators that only move or select values work on bytes.

use super::{dequantized, quantized};
use crate::builder::Value;
use crate::ops::{
    Concat, Coordinates, Dequantize, Gather, Pad, Padding, Pool, Pooling, Resize, Slice, Split, Transpose,
};
use crate::optimize::constants::emit;
use crate::optimize::editor::Rule;
use crate::optimize::term::Term;

/// These must see a table before it is folded into floats.
pub(in crate::optimize) const TABLE_RULES: &[Rule] = &[Rule::One(gather_first)];

/// A quantised table stays small, and only the rows that are looked up become floats.
fn gather_first(term: Term) -> Option<Value> {
    term.op::<Gather>()?;
    let table = term.input(0).weights()?;
    let (op, [codes, scale, zero_point]) = table.recipe()? else { return None };
    op.downcast::<Dequantize>().filter(|_| scale.shape().is_empty() && zero_point.shape().is_empty())?;
    let [codes, scale, zero_point] = [codes, scale, zero_point].map(|part| emit(term.builder(), part.clone()));
    Some(term.builder().apply(Dequantize, &[term.redo_on(codes)?, scale, zero_point]))
}

pub(super) fn dequantize_later(term: Term) -> Option<Value> {
    let floats = term.inputs().next()?;
    let (bytes, _) = dequantized(floats)?;
    let mut inputs = term.input_values();
    inputs[0] = bytes.value();
    if term.op::<Pad>().is_some() {
        term.input(2).number().filter(|fill| fill.to_bits() == 0)?;
        inputs[2] = floats.input(2).value();
    } else if !selects_values(term) {
        return None;
    }
    floats.redo_on(term.redo(&inputs)?)
}

/// Whether each element of the result is one of the first input's, chosen by its place or as a maximum.
fn selects_values(term: Term) -> bool {
    if let Some(pool) = term.op::<Pool>() {
        return pool.kind == Pooling::Max && has_no_empty_window(pool, term.input(0));
    }
    if let Some(resize) = term.op::<Resize>() {
        return resize.is_nearest() && !matches!(resize.coordinates, Coordinates::Crop { .. } | Coordinates::Placed);
    }
    term.viewed().is_some()
        || term.op::<Transpose>().is_some()
        || term.op::<Slice>().is_some()
        || term.op::<Gather>().is_some()
}

/// The maximum of no values is not one that a byte stands for.
fn has_no_empty_window(pool: &Pool, x: Term) -> bool {
    (0..pool.window.axes()).all(|axis| {
        let padding = match &pool.window.padding {
            Padding::Explicit(sides) => sides[axis].0.max(sides[axis].1),
            _ => 0,
        };
        padding < pool.size[axis] && pool.window.dilations[axis] == 1 && x.fact().dim(axis as i64 + 1).is_at_least(1)
    })
}

pub(super) fn dequantize_after_split(term: Term) -> Option<Vec<Value>> {
    let split = term.op::<Split>().filter(|_| term.inputs().count() == 1)?;
    let floats = term.input(0);
    let (bytes, _) = dequantized(floats)?;
    let parts = bytes.value().split(split.axis, split.parts.clone()).ok()?;
    parts.into_iter().map(|part| floats.redo_on(part)).collect()
}

/// Each part then meets its own Dequantize or layer, and only those whose scale differs need any work.
pub(super) fn quantize_before_concat(term: Term) -> Option<Value> {
    let (joined, _) = quantized(term)?;
    joined.sole()?.op::<Concat>()?;
    let parts: Vec<Value> = joined.inputs().map(|part| term.redo_on(part.value())).collect::<Option<_>>()?;
    joined.redo(&parts)
}
