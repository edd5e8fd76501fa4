//! Rules and pieces of rules that are the same in both formats.

use defrost_kernels::Activation;

use super::node::Node;
use super::rule::{Rule, rule};
use crate::builder::Value;
use crate::error::{Result, ensure};
use crate::graph::{Fact, common_dtype, mark_axes};
use crate::ops::{ArgExtreme, Binary, Running, Scan, Unary};

/// The functions that have one name and one meaning in both formats.
pub(super) const FUNCTIONS: &[Rule] = &[
    rule(&["Abs"], |node| node.emit(Unary::Abs)),
    rule(&["Neg"], |node| node.emit(Unary::Neg)),
    rule(&["Sign"], |node| node.emit(Unary::Sign)),
    rule(&["Floor"], |node| node.emit(Unary::Floor)),
    rule(&["Ceil"], |node| node.emit(Unary::Ceil)),
    rule(&["Sqrt"], |node| node.emit(Unary::Sqrt)),
    rule(&["Exp"], |node| node.emit(Unary::Activate(Activation::Exp))),
    rule(&["Expm1"], |node| node.emit(Unary::Expm1)),
    rule(&["Log"], |node| node.emit(Unary::Log)),
    rule(&["Log1p"], |node| node.emit(Unary::Log1p)),
    rule(&["Erf"], |node| node.emit(Unary::Activate(Activation::Erf))),
    rule(&["Sin"], |node| node.emit(Unary::Sin)),
    rule(&["Cos"], |node| node.emit(Unary::Cos)),
    rule(&["Tan"], |node| node.emit(Unary::Tan)),
    rule(&["Asin"], |node| node.emit(Unary::Asin)),
    rule(&["Acos"], |node| node.emit(Unary::Acos)),
    rule(&["Atan"], |node| node.emit(Unary::Atan)),
    rule(&["Sinh"], |node| node.emit(Unary::Sinh)),
    rule(&["Cosh"], |node| node.emit(Unary::Cosh)),
    rule(&["Asinh"], |node| node.emit(Unary::Asinh)),
    rule(&["Acosh"], |node| node.emit(Unary::Acosh)),
    rule(&["Atanh"], |node| node.emit(Unary::Atanh)),
];

/// An operator of any number of inputs, taken two at a time.
pub(super) fn fold(node: Node, op: Binary) -> Result<Value> {
    let inputs = node.all_inputs()?;
    common_dtype(&inputs.iter().map(|input| input.fact()).collect::<Vec<_>>(), 0)?;
    Ok(inputs[1..].iter().fold(inputs[0], |so_far, &next| so_far.binary(op, next)))
}

pub(super) fn scan(node: Node, kind: Running) -> Result<Value> {
    let x = node.input(0)?;
    node.declare(x.fact().form());
    let exclusive = node.attr_or("exclusive", false)?;
    let reverse = node.attr_or("reverse", false)?;
    Ok(x.apply(Scan { kind, axis: node.known(1)?, exclusive, reverse }))
}

pub(super) fn arg_extreme(x: Value, search: ArgExtreme, keep_axis: bool) -> Value {
    if keep_axis { x.apply(search) } else { x.apply(search).squeeze(&[search.axis]) }
}

pub(super) fn einsum(node: Node) -> Result<Value> {
    node.declare(Fact::any(node.input(0)?.dtype()));
    node.builder().einsum(&node.attr::<String>("equation")?, &node.all_inputs()?)
}

/// For indices that never count from the end.
pub(super) fn not_negative(indices: Value) -> Value {
    indices.builder().require(indices.greater_equal(0), "an index is negative");
    indices
}

/// Checks the overlap from which one box suppresses another.
pub(super) fn check_overlap(overlap: Value) {
    overlap
        .builder()
        .require(overlap.greater_equal(0.0) & overlap.less_equal(1.0), "`iou_threshold` must be from 0 to 1");
}

/// Fails if an axis is out of range, or is there twice.
pub(super) fn check_distinct(axes: &[i64], rank: usize) -> Result<()> {
    let distinct = mark_axes(axes, rank)?.into_iter().filter(|&is_marked| is_marked).count();
    ensure!(distinct == axes.len(), "an axis is repeated in {axes:?}");
    Ok(())
}
