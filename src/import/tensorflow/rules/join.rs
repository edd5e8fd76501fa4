//! Making a tensor larger: joining, padding, repeating and rolling.

use crate::builder::Value;
use crate::error::{Result, ensure};
use crate::graph::Dim;
use crate::import::node::Node;
use crate::import::rule::{Rule, Values, rule, rule_many};
use crate::ops::{Binary, Pad, Tile};
use crate::tensor::DType;

pub(super) const RULES: &[Rule] = &[
    rule(&["Concat"], |node| concat(node, 0)),
    rule(&["ConcatV2"], |node| concat(node, node.all_inputs()?.len().saturating_sub(1))),
    rule(&["ParallelConcat"], parallel_concat),
    rule_many(&["ConcatOffset"], concat_offset),
    rule(&["Pad", "PadV2"], |node| pad(node, Pad::Constant)),
    rule(&["MirrorPad"], |node| pad(node, mirror_mode(node)?)),
    rule(&["Tile"], |node| node.emit(Tile)),
    rule(&["Roll"], roll),
];

fn concat(node: Node, axis_input: usize) -> Result<Value> {
    let mut parts = node.all_inputs()?;
    ensure!(parts.len() >= 2, "there is nothing to join");
    parts.remove(axis_input);
    node.declare_resized(parts[0]);
    Ok(node.builder().concat(&parts, node.known(axis_input)?))
}

fn parallel_concat(node: Node) -> Result<Value> {
    node.ignore("shape");
    Ok(node.builder().concat(&node.all_inputs()?, 0))
}

/// Where each tensor of these shapes starts in their concatenation.
fn concat_offset(node: Node) -> Result<Values> {
    node.ignore("shape_type");
    let [axis, first] = node.inputs()?;
    let builder = node.builder();
    let rank = first.size(0);
    let is_joined = builder.iota(rank).equal(builder.iota(rank).gather(axis, 0)).cast(first.dtype());
    let mut next = builder.zeros(first.dtype(), first.shape());
    let offset = |shape: &_| {
        let after = next + is_joined * *shape;
        std::mem::replace(&mut next, after)
    };
    Ok(node.all_inputs()?[1..].iter().map(offset).collect())
}

pub(super) fn mirror_mode(node: Node) -> Result<Pad> {
    node.required_choice("mode", &[("REFLECT", Pad::Reflect), ("SYMMETRIC", Pad::Symmetric)])
}

fn pad(node: Node, mode: Pad) -> Result<Value> {
    let [x, pairs] = node.inputs()?;
    let builder = node.builder();
    pairs.expect_dims("the paddings", &[Dim::Unknown, 2.into()])?;
    let amounts = pairs.cast(DType::I64).transpose(&[1, 0]).flatten();
    builder.require(amounts.greater_equal(0), "the paddings must not be negative");
    if mode != Pad::Constant {
        let most = builder.vector(&[x.shape(), x.shape()]) - i64::from(mode == Pad::Reflect);
        builder.require(amounts.less_equal(most.max(0)), "the paddings are larger than what there is to mirror");
    }
    Ok(builder.apply(mode, &[x, amounts, node.optional(2).unwrap_or_else(|| builder.zero(x.dtype()))]))
}

fn roll(node: Node) -> Result<Value> {
    let [mut x, shifts] = node.inputs()?;
    node.declare(x.fact().form());
    let (axes, shape): (Vec<i64>, _) = (node.known(2)?, x.shape());
    for (&axis, shift) in axes.iter().zip(shifts.cast(DType::I64).flatten().unstack(0, axes.len())?) {
        let cut = (-shift).binary(Binary::FloorMod, x.size(axis).max(1));
        x = node.builder().concat(&[x.slice(axis, cut, i64::MAX), x.slice(axis, 0, cut)], axis).pinned_to(shape);
    }
    Ok(x)
}
