//! Reductions over axes.

use crate::builder::Value;
use crate::error::Result;
use crate::graph::Fact;
use crate::import::common::check_distinct;
use crate::import::node::Node;
use crate::import::rule::{Rule, rule};
use crate::ops::Reducer;

pub(super) const RULES: &[Rule] = &[
    rule(&["Sum"], |node| reduce(node, node.input(0)?, Reducer::Sum)),
    rule(&["Mean"], |node| reduce(node, node.input(0)?, Reducer::Mean)),
    rule(&["Prod"], |node| reduce(node, node.input(0)?, Reducer::Product)),
    rule(&["Max", "Any"], |node| reduce(node, node.input(0)?, Reducer::Max)),
    rule(&["Min", "All"], |node| reduce(node, node.input(0)?, Reducer::Min)),
    rule(&["EuclideanNorm"], euclidean_norm),
    rule(&["L2Loss"], l2_loss),
];

fn reduce<'a>(node: Node<'a>, x: Value<'a>, reducer: Reducer) -> Result<Value<'a>> {
    let keep_axes = node.attr_or("keep_dims|keepdims", false)?;
    let rank = x.fact().rank();
    let removed = if keep_axes { Some(0) } else { node.input(1)?.fact().len().size() };
    let remaining = rank.zip(removed).and_then(|(rank, removed)| rank.checked_sub(removed));
    node.declare(Fact::of_rank(node.input(0)?.dtype(), remaining));
    let axes: Vec<i64> = node.known(1)?;
    if let Some(rank) = rank {
        check_distinct(&axes, rank)?;
    }
    Ok(x.reduce(reducer, &axes, keep_axes))
}

fn euclidean_norm(node: Node) -> Result<Value> {
    let x = node.input(0)?;
    let sum = reduce(node, x.widened() * x.widened().conjugate(), Reducer::Sum)?;
    Ok(sum.fractional().sqrt().cast(x.dtype()))
}

fn l2_loss(node: Node) -> Result<Value> {
    let x = node.input(0)?;
    Ok((x.widened().square().reduce_all(Reducer::Sum) * 0.5).cast(x.dtype()))
}
