//! Reduces the parts of a concatenation before they are joined, which spares copying them.

use super::editor::Rule;
use super::term::Term;
use crate::builder::Value;
use crate::graph::{mark_axes, resolve_axis};
use crate::ops::{ArgExtreme, Concat, Reduce};

pub(super) const RULES: &[Rule] = &[Rule::One(before_concat)];

const MOST_PARTS: usize = 16;

fn before_concat(term: Term) -> Option<Value> {
    let joined = term.inputs().next()?.sole().filter(|joined| joined.inputs().count() <= MOST_PARTS)?;
    let axis = joined.op::<Concat>()?.axis;
    let rank = joined.rank()?;
    let (marks, keeps_axes) = match term.op::<ArgExtreme>() {
        Some(search) => (mark_axes(&[search.axis], rank).ok()?, true),
        None => term.op::<Reduce>().and_then(|reduce| Some((reduce.marks(rank).ok()?, reduce.keep_axes)))?,
    };
    let axis = resolve_axis(axis, rank).ok().filter(|&axis| !marks[axis])?;
    // Joining checks that the parts agree along the reduced axes, so that must be beyond doubt.
    let agrees =
        |part: Term| (0..).zip(&marks).all(|(at, &marked)| !marked || part.fact().dim(at) == joined.fact().dim(at));
    if !joined.inputs().all(agrees) {
        return None;
    }
    let parts: Vec<Value> = joined.inputs().map(|part| term.redo(&[part.value()])).collect::<Option<_>>()?;
    let removed = marks[..axis].iter().filter(|&&marked| marked && !keeps_axes).count();
    Some(term.builder().concat(&parts, (axis - removed) as i64))
}
