//! Operators that read a shape, or arrange all of a tensor's elements in another.

use crate::builder::Value;
use crate::error::{Result, ensure};
use crate::graph::{Fact, common_dtype};
use crate::import::node::Node;
use crate::import::rule::{Rule, rule};
use crate::ops::{Broadcast, Reducer, Reshape, Tile, Transpose};

pub(super) const RULES: &[Rule] = &[
    rule(&["Shape"], shape),
    rule(&["Size"], |node| Ok(node.input(0)?.count())),
    rule(&["Reshape"], reshape),
    rule(&["Flatten"], flatten),
    rule(&["Squeeze"], squeeze),
    rule(&["Unsqueeze"], unsqueeze),
    rule(&["Transpose"], transpose),
    rule(&["Concat"], concat),
    rule(&["Expand"], |node| node.emit(Broadcast)),
    rule(&["Tile"], tile),
];

/// Integers that are an attribute in old versions of the operator, and an input in new ones.
pub(super) fn ints_operand<'a>(node: Node<'a>, name: &str, index: usize) -> Result<Value<'a>> {
    node.attr_optional::<Vec<i64>>(name)?.map_or_else(|| node.input(index), |ints| Ok(node.builder().ints(&ints)))
}

fn shape(node: Node) -> Result<Value> {
    let shape = node.input(0)?.shape();
    Ok(match (node.attr_or("start", 0)?, node.attr_or("end", i64::MAX)?) {
        (0, i64::MAX) => shape,
        (start, end) => shape.slice(0, start, end),
    })
}

fn reshape(node: Node) -> Result<Value> {
    let reshape = Reshape { zero_copies: !node.attr_or("allowzero", false)? };
    Ok(node.builder().apply(reshape, &[node.input(0)?, ints_operand(node, "shape", 1)?]))
}

fn flatten(node: Node) -> Result<Value> {
    let x = node.input(0)?;
    let axis = node.attr_or("axis", 1i64)?;
    node.declare(Fact::of_rank(x.dtype(), 2));
    let rank = x.rank()? as i64;
    ensure!((-rank..=rank).contains(&axis), "axis {axis} is out of range for a tensor of rank {rank}");
    let product = |start, end| x.shape().slice(0, start, end).reduce_all(Reducer::Product);
    Ok(x.reshape(node.builder().vector(&[product(0, axis), product(axis, rank)])))
}

/// The rank after gaining or losing as many axes as input 1 lists.
fn rank_after(node: Node, change: fn(usize, usize) -> Option<usize>) -> Option<usize> {
    change(node.optional(0)?.fact().rank()?, node.optional(1)?.fact().len().size().filter(|&count| count > 0)?)
}

fn squeeze(node: Node) -> Result<Value> {
    let x = node.input(0)?;
    node.declare(Fact::of_rank(x.dtype(), rank_after(node, usize::checked_sub)));
    let axes = match node.attr_or_known::<Vec<i64>>("axes", 1)? {
        Some(axes) if !axes.is_empty() => axes,
        _ => (0..).zip(x.known_shape()?).filter(|&(_, size)| size == 1).map(|(axis, _)| axis).collect(),
    };
    Ok(x.squeeze(&axes))
}

fn unsqueeze(node: Node) -> Result<Value> {
    let x = node.input(0)?;
    node.declare(Fact::of_rank(x.dtype(), rank_after(node, usize::checked_add)));
    let axes: Vec<i64> = node.attr_optional("axes")?.map_or_else(|| node.known(1), Ok)?;
    Ok(x.unsqueeze(&axes))
}

fn transpose(node: Node) -> Result<Value> {
    let x = node.input(0)?;
    node.declare(Fact::any(x.dtype()));
    let order = match node.attr_optional("perm")? {
        Some(order) => order,
        None => (0..x.rank()?).rev().collect(),
    };
    Ok(x.apply(Transpose(order)))
}

fn concat(node: Node) -> Result<Value> {
    let axis = if node.version() < 4 { node.attr_or("axis", 1)? } else { node.attr("axis")? };
    // Exporters write "nothing yet" as an empty tensor whose other sizes need not fit, and ONNX Runtime accepts that.
    let mut parts = node.all_inputs()?;
    common_dtype(&parts.iter().map(|part| part.fact()).collect::<Vec<_>>(), 0)?;
    if parts.iter().any(|part| part.fact().len().is_at_least(1)) {
        parts.retain(|part| !part.fact().dim(axis).is(0));
    }
    Ok(node.builder().concat(&parts, axis))
}

fn tile(node: Node) -> Result<Value> {
    if node.version() >= 6 {
        return node.emit(Tile);
    }
    let [x, times, _] = node.inputs()?;
    node.declare_resized(x);
    let axis = x.axis(node.known::<f64>(2)? as i64)?;
    let mut repeats = vec![node.builder().int(1); x.rank()?];
    repeats[axis] = times.as_scalar();
    Ok(node.builder().apply(Tile, &[x, node.builder().vector(&repeats)]))
}
