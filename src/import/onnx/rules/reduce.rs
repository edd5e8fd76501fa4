//! Reductions over a set of axes.

use crate::builder::Value;
use crate::error::Result;
use crate::graph::Fact;
use crate::import::node::Node;
use crate::import::rule::{Rule, rule};
use crate::ops::{Reduce, Reducer, Unary};

pub(super) const RULES: &[Rule] = &[
    rule(&["ReduceSum"], |node| plain(node, Reducer::Sum)),
    rule(&["ReduceMean"], |node| plain(node, Reducer::Mean)),
    rule(&["ReduceProd"], |node| plain(node, Reducer::Product)),
    rule(&["ReduceMax"], |node| plain(node, Reducer::Max)),
    rule(&["ReduceMin"], |node| plain(node, Reducer::Min)),
    rule(&["ReduceL1"], |node| around_sum(node, |x, sum| x.abs().apply(sum))),
    rule(&["ReduceSumSquare"], |node| around_sum(node, |x, sum| x.square().apply(sum))),
    rule(&["ReduceL2"], |node| around_sum(node, |x, sum| x.fractional().square().apply(sum).sqrt())),
    rule(&["ReduceLogSum"], |node| around_sum(node, |x, sum| x.fractional().apply(sum).log())),
    rule(&["ReduceLogSumExp"], |node| around_sum(node, |x, sum| log_sum_exp(x.fractional(), sum))),
];

fn reduction(node: Node, reducer: Reducer) -> Result<Reduce> {
    let x = node.input(0)?;
    let keep_axes = node.attr_or("keepdims", true)?;
    node.declare(Fact::of_rank(x.dtype(), x.fact().rank().filter(|_| keep_axes)));
    let has_none = node.optional(1).is_some_and(|axes| axes.fact().len().is(0));
    let axes: Vec<i64> = if has_none { Vec::new() } else { node.attr_or_known("axes", 1)?.unwrap_or_default() };
    let is_all = !node.attr_or("noop_with_empty_axes", false)? && axes.is_empty();
    Ok(Reduce { reducer, axes: (!is_all).then_some(axes), keep_axes })
}

fn plain(node: Node, reducer: Reducer) -> Result<Value> {
    Ok(node.input(0)?.apply(reduction(node, reducer)?))
}

fn around_sum(node: Node, formula: fn(Value, Reduce) -> Value) -> Result<Value> {
    let x = node.input(0)?;
    Ok(formula(x.widened(), reduction(node, Reducer::Sum)?).cast(x.dtype()))
}

/// The maximum is taken out first, so that nothing overflows.
fn log_sum_exp(x: Value, sum: Reduce) -> Value {
    let largest = x.apply(Reduce { reducer: Reducer::Max, keep_axes: true, ..sum.clone() });
    let shift = (!largest.apply(Unary::IsInf)).select(largest, 0.0);
    let total = (x - shift).exp().apply(Reduce { keep_axes: true, ..sum.clone() });
    // The axes have size 1 by now, so this sum only drops them if it is asked to.
    (total.log() + shift).apply(sum)
}
