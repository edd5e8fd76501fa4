//! Comparisons, logic, bits, and choosing by a condition.

use crate::builder::Value;
use crate::error::{Result, ensure};
use crate::graph::{Dim, Fact, broadcast_dims};
use crate::import::node::Node;
use crate::import::rule::{Rule, rule};
use crate::ops::{Binary, Compare, Select, Unary};
use crate::tensor::{DType, Tensor};

pub(super) const RULES: &[Rule] = &[
    rule(&["Equal"], equal),
    rule(&["NotEqual"], |node| Ok(!equal(node)?)),
    rule(&["ApproximateEqual"], approximate_equal),
    rule(&["Less"], |node| node.emit(Compare::Less)),
    rule(&["LessEqual"], |node| node.emit(Compare::LessEqual)),
    rule(&["Greater"], |node| node.inputs().map(|[x, y]| x.greater(y))),
    rule(&["GreaterEqual"], |node| node.inputs().map(|[x, y]| x.greater_equal(y))),
    rule(&["IsNan"], |node| node.emit(Unary::IsNan)),
    rule(&["IsInf"], |node| node.emit(Unary::IsInf)),
    rule(&["IsFinite"], |node| Ok(node.input(0)?.abs().less(f64::INFINITY))),
    rule(&["LogicalNot", "Invert"], |node| node.emit(Unary::Not)),
    rule(&["LogicalAnd", "BitwiseAnd"], |node| node.emit(Binary::And)),
    rule(&["LogicalOr", "BitwiseOr"], |node| node.emit(Binary::Or)),
    rule(&["BitwiseXor"], |node| node.emit(Binary::Xor)),
    rule(&["LeftShift"], |node| shift(node, Binary::ShiftLeft)),
    rule(&["RightShift"], |node| shift(node, Binary::ShiftRight)),
    rule(&["PopulationCount"], population_count),
    rule(&["Select"], select_rows),
    rule(&["SelectV2"], |node| node.emit(Select)),
];

/// Python's `==` asks for a single `false`, and not an error, if the shapes don't broadcast.
fn equal(node: Node) -> Result<Value> {
    let [x, y] = node.inputs()?;
    if !node.attr_or("incompatible_shape_error", true)? && !always_broadcast(&x.fact(), &y.fact()) {
        node.declare(Fact::any(DType::Bool));
        let shapes =
            [x.known_shape()?, y.known_shape()?].map(|shape| shape.into_iter().map(Dim::from).collect::<Vec<_>>());
        if broadcast_dims(shapes.iter().map(Vec::as_slice)).is_err() {
            return Ok(node.constant(Tensor::scalar(false)));
        }
    }
    Ok(x.equal(y))
}

fn always_broadcast(a: &Fact, b: &Fact) -> bool {
    let agree = |(a, b): (&Dim, &Dim)| a == b || a.is(1) || b.is(1);
    let both = a.dims.as_ref().zip(b.dims.as_ref());
    a.len().is(1) || b.len().is(1) || both.is_some_and(|(a, b)| a.iter().rev().zip(b.iter().rev()).all(agree))
}

fn approximate_equal(node: Node) -> Result<Value> {
    node.input(0)?.require_same_shape(node.input(1)?, "the inputs")?;
    Ok(node.emit(Binary::Sub)?.abs().less(node.attr_or("tolerance", 1e-5)?))
}

fn bits_of(x: Value) -> Result<i64> {
    ensure!(x.dtype().is_integer(), "expected integers, but found {}", x.fact());
    Ok(8 * x.dtype().width().unwrap_or(0) as i64)
}

fn shift(node: Node, direction: Binary) -> Result<Value> {
    let [x, count] = node.inputs()?;
    Ok(x.binary(direction, count.clamp(0, bits_of(x)? - 1)))
}

/// Sums neighbouring fields of 1, 2 and 4 bits, and then all bytes by one product.
fn population_count(node: Node) -> Result<Value> {
    let x = node.input(0)?;
    let mut counts = x.cast(DType::U64) & Tensor::scalar(u64::MAX >> (64 - bits_of(x)?));
    for (width, mask) in [(1, u64::MAX / 3), (2, u64::MAX / 5), (4, u64::MAX / 17)] {
        let mask = node.constant(Tensor::scalar(mask));
        counts = (counts & mask) + (counts.binary(Binary::ShiftRight, width) & mask);
    }
    Ok((counts * Tensor::scalar(u64::MAX / 255)).binary(Binary::ShiftRight, 56).cast(DType::U8))
}

/// A condition with one axis picks whole rows.
fn select_rows(node: Node) -> Result<Value> {
    let [condition, then, otherwise] = node.inputs()?;
    then.require_same_shape(otherwise, "the choices")?;
    node.declare(then.fact().form());
    let condition = match condition.rank()? {
        0 => condition,
        1 => {
            node.builder()
                .require(condition.size(0).equal(then.size(0)), "the condition must have a flag for each row");
            condition.with_rank(then.rank().or_else(|_| otherwise.rank())?)
        }
        _ => condition.require_same_shape(then, "the condition and the choices").map(|()| condition)?,
    };
    Ok(condition.select(then, otherwise))
}
