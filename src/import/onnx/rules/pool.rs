//! Pools, and the operators that put the contents of windows back.

use super::convolution::{pads, refuse_attributes, window};
use crate::builder::Value;
use crate::error::{Result, ensure};
use crate::graph::Fact;
use crate::import::common::not_negative;
use crate::import::node::Node;
use crate::import::rule::{Rule, Values, rule, rule_many};
use crate::ops::{Patches, Pool, PoolArgmax, Pooling, Reducer, Update};

pub(super) const RULES: &[Rule] = &[
    rule_many(&["MaxPool"], max_pool),
    rule(&["AveragePool"], average_pool),
    rule(&["LpPool"], |node| lp_norm(node, |x| pool(node, x, Pooling::Sum))),
    rule(&["GlobalMaxPool"], |node| global(node, node.input(0)?, Reducer::Max)),
    rule(&["GlobalAveragePool"], |node| global(node, node.input(0)?, Reducer::Mean)),
    rule(&["GlobalLpPool"], |node| lp_norm(node, |x| global(node, x, Reducer::Sum))),
    rule(&["MaxUnpool"], max_unpool),
    rule(&["Col2Im"], col2im),
];

fn read(node: Node, kind: Pooling) -> Result<Pool> {
    let size: Vec<usize> = node.attr("kernel_shape")?;
    Ok(Pool { kind, window: window(node, size.len())?, size, ceil_mode: node.attr_or("ceil_mode", false)? })
}

pub(super) fn pool<'a>(node: Node<'a>, x: Value<'a>, kind: Pooling) -> Result<Value<'a>> {
    let pool = read(node, kind)?;
    let axes = pool.size.len();
    Ok(x.channels_last(axes).apply(pool).channels_first(axes))
}

fn average_pool(node: Node) -> Result<Value> {
    pool(node, node.input(0)?, Pooling::Average { counts_padding: node.attr_or("count_include_pad", false)? })
}

fn max_pool(node: Node) -> Result<Values> {
    let given = node.input(0)?;
    let builder = node.builder();
    let is_column_major = node.attr_or("storage_order", false)?;
    let y = pool(node, given, Pooling::Max)?;
    if node.output_count() <= 1 {
        return Ok(vec![y]);
    }
    let pool = read(node, Pooling::Max)?;
    let axes = pool.size.len();
    let x = given.of_rank(axes + 2);
    let space = x.shape().slice(0, 2, i64::MAX);
    let pixels = space.reduce_all(Reducer::Product);
    let mut places = x.channels_last(axes).apply(PoolArgmax(pool));
    if is_column_major {
        let numbers = builder.iota(pixels).reshape(space.reverse(&[0]));
        places = numbers.transpose(&(0..axes).rev().collect::<Vec<_>>()).flatten().gather(places, 0);
    }
    let planes = builder.iota(x.size(0) * x.size(1)).reshape(x.shape().slice(0, 0, 2)).with_rank(axes + 2);
    Ok(vec![y, places.channels_first(axes) + planes * pixels])
}

fn global<'a>(node: Node<'a>, x: Value<'a>, reducer: Reducer) -> Result<Value<'a>> {
    node.declare(Fact::any(node.input(0)?.dtype()));
    Ok(x.reduce(reducer, &(2..x.rank()? as i64).collect::<Vec<_>>(), true))
}

fn lp_norm<'a>(node: Node<'a>, sum: impl Fn(Value<'a>) -> Result<Value<'a>>) -> Result<Value<'a>> {
    let (x, p): (_, f64) = (node.input(0)?, node.attr_or("p", 2.0)?);
    let norm = if p == 2.0 { sum(x.widened().square())?.sqrt() } else { sum(x.widened().abs().pow(p))?.pow(1.0 / p) };
    Ok(norm.cast(x.dtype()))
}

fn max_unpool(node: Node) -> Result<Value> {
    let [x, places] = node.inputs()?;
    let builder = node.builder();
    refuse_attributes(node, &["auto_pad", "ceil_mode", "dilations"])?;
    let Pool { size, window, .. } = read(node, Pooling::Max)?;
    let mut factors = vec![1, 1];
    let mut terms = vec![0, 0];
    for ((&taps, &stride), (before, after)) in size.iter().zip(&window.strides).zip(pads(node, size.len())?) {
        factors.push(stride as i64);
        terms.push(taps as i64 - (stride + before + after) as i64);
    }
    let shape = node.optional(2).unwrap_or_else(|| x.of_rank(factors.len()).shape() * &factors[..] + &terms[..]);
    Ok(builder.zeros(x.dtype(), shape).flatten().scatter_rows(not_negative(places), x, Update::Replace).reshape(shape))
}

/// Finds the pixel under each tap from the patches of an image of pixel numbers. The padding is one more pixel.
fn col2im(node: Node) -> Result<Value> {
    let [x, space] = node.inputs()?;
    let builder = node.builder();
    node.declare(Fact::of_rank(x.dtype(), space.fact().len().size().map(|axes| axes + 2)));
    let size: Vec<usize> = node.known(2)?;
    let axes = size.len();
    let pixels = space.reduce_all(Reducer::Product);
    ensure!(space.fact().len().unify(&axes.into()).is_some(), "the image and the block must have the same axes");
    let numbers = builder.iota(pixels).reshape(space).unsqueeze(&[0, -1]);
    let places = builder.apply(Patches { size, window: window(node, axes)? }, &[numbers, pixels]);
    let x = x.of_rank(3);
    let places = places.merge_axes(0, axes as i64 + 1).squeeze(&[-1]);
    let columns = x.split_axis(1, &[x.size(1) / places.size(1), places.size(1)]).transpose(&[3, 2, 0, 1]);
    let planes = columns.shape().slice(0, 2, 4);
    let sums =
        builder.zeros(x.dtype(), builder.vector(&[pixels + 1, planes])).scatter_rows(places, columns, Update::Add);
    Ok(sums.slice(0, 0, -1).transpose(&[1, 2, 0]).reshape(builder.vector(&[planes, space])))
}
