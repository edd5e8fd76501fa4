//! Element-wise arithmetic, comparisons and logic.

use crate::builder::Value;
use crate::error::{Result, ensure};
use crate::import::common::fold;
use crate::import::node::Node;
use crate::import::rule::{Rule, rule};
use crate::ops::{Binary, Select, Unary};
use crate::tensor::DType;

pub(super) const RULES: &[Rule] = &[
    rule(&["Round"], |node| node.emit(Unary::Round)),
    rule(&["Reciprocal"], |node| node.emit(Unary::Reciprocal)),
    rule(&["IsNaN"], |node| node.emit(Unary::IsNan)),
    rule(&["IsInf"], is_inf),
    rule(&["Not", "BitwiseNot"], |node| node.emit(Unary::Not)),
    rule(&["Add"], |node| binary(node, Binary::Add)),
    rule(&["Sub"], |node| binary(node, Binary::Sub)),
    rule(&["Mul"], |node| binary(node, Binary::Mul)),
    rule(&["Div"], |node| binary(node, Binary::Div)),
    rule(&["Mod"], |node| binary(node, if node.attr_or("fmod", false)? { Binary::Rem } else { Binary::FloorMod })),
    rule(&["Pow"], pow),
    rule(&["And", "BitwiseAnd"], |node| binary(node, Binary::And)),
    rule(&["Or", "BitwiseOr"], |node| binary(node, Binary::Or)),
    rule(&["Xor", "BitwiseXor"], |node| binary(node, Binary::Xor)),
    rule(&["BitShift"], bit_shift),
    rule(&["Sum"], |node| fold(node, Binary::Add)),
    rule(&["Mean"], mean),
    rule(&["Max"], |node| extreme(node, Binary::Max)),
    rule(&["Min"], |node| extreme(node, Binary::Min)),
    rule(&["Equal"], |node| operands(node).map(|(a, b)| a.equal(b))),
    rule(&["Less"], |node| operands(node).map(|(a, b)| a.less(b))),
    rule(&["LessOrEqual"], |node| operands(node).map(|(a, b)| a.less_equal(b))),
    rule(&["Greater"], |node| operands(node).map(|(a, b)| a.greater(b))),
    rule(&["GreaterOrEqual"], |node| operands(node).map(|(a, b)| a.greater_equal(b))),
    rule(&["Where"], |node| node.emit(Select)),
];

/// The two inputs, lined up for NumPy's broadcasting. Before opset 7 an attribute could say where the second starts.
fn operands(node: Node) -> Result<(Value, Value)> {
    let [a, b] = node.inputs()?;
    if node.version() >= 7 {
        return Ok((a, b));
    }
    match (node.attr_or("broadcast", false)?, node.attr_optional("axis")?) {
        (true, Some(axis)) => Ok((a, aligned_at(b, a, axis)?)),
        _ => Ok((a, b)),
    }
}

/// Appends axes to `part` so that its first one meets `axis` of `whole`.
pub(super) fn aligned_at<'a>(part: Value<'a>, whole: Value<'a>, axis: i64) -> Result<Value<'a>> {
    if part.fact().len().is(1) {
        return Ok(part.reshape([]));
    }
    let rank = part.rank()?;
    let room = whole.rank()? - whole.axis(axis)?;
    ensure!(rank <= room, "{} does not fit into {} from axis {axis} on", part.fact(), whole.fact());
    Ok(part.with_rank(room))
}

fn binary(node: Node, op: Binary) -> Result<Value> {
    operands(node).map(|(a, b)| a.binary(op, b))
}

/// The exponent may have another type than the base and the result.
fn pow(node: Node) -> Result<Value> {
    let (base, exponent) = operands(node)?;
    let common = match (base.dtype(), exponent.dtype()) {
        (a, b) if a == b => a,
        (a, b) if a.is_integer() && b.is_integer() => DType::I64,
        (a, b) if a.is_integer() || a == DType::F64 || b == DType::F64 => DType::F64,
        _ => DType::F32,
    };
    Ok(base.cast(common).pow(exponent.cast(common)).cast(base.dtype()))
}

fn bit_shift(node: Node) -> Result<Value> {
    node.emit(node.required_choice("direction", &[("LEFT", Binary::ShiftLeft), ("RIGHT", Binary::ShiftRight)])?)
}

fn extreme(node: Node, op: Binary) -> Result<Value> {
    Ok(node.builder().shared_at_ties(fold(node, op)?, &node.all_inputs()?))
}

fn mean(node: Node) -> Result<Value> {
    let first = node.input(0)?;
    let inputs = node.all_inputs()?;
    let sum = inputs[1..].iter().fold(first.widened(), |sum, next| sum + next.widened());
    Ok((sum / inputs.len() as f64).cast(first.dtype()))
}

fn is_inf(node: Node) -> Result<Value> {
    let x = node.input(0)?.widened();
    let is_inf = x.apply(Unary::IsInf);
    Ok(match (node.attr_or("detect_negative", true)?, node.attr_or("detect_positive", true)?) {
        (true, true) => is_inf,
        (true, false) => is_inf & x.less(0.0),
        (false, true) => is_inf & x.greater(0.0),
        (false, false) => is_inf & 0.0,
    })
}
