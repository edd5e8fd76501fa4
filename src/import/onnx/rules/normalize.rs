//! Normalisation in all its forms, and softmax with its siblings.

use super::quantize::optional_type;
use crate::builder::Value;
use crate::error::{Result, ensure};
use crate::graph::Fact;
use crate::import::node::Node;
use crate::import::rule::{Rule, Values, rule, rule_many};
use crate::ops::{ArgExtreme, Reducer, Unary};
use crate::tensor::DType;

pub(super) const RULES: &[Rule] = &[
    rule(&["Softmax"], |node| along_axis(node, Value::softmax)),
    rule(&["LogSoftmax"], |node| along_axis(node, Value::log_softmax)),
    rule(&["Hardmax"], |node| along_axis(node, hardmax)),
    rule_many(&["BatchNormalization"], batch_norm),
    rule(&["InstanceNormalization"], instance_norm),
    rule(&["GroupNormalization"], group_norm),
    rule_many(&["LayerNormalization"], layer_norm),
    rule(&["RMSNormalization"], rms_norm),
    rule(&["LpNormalization"], lp_norm),
    rule(&["MeanVarianceNormalization"], mean_variance_norm),
    rule(&["LRN"], local_response_norm),
];

/// Input 0, declared to have the form of the first output.
fn input(node: Node) -> Result<Value> {
    node.input(0).inspect(|x| node.declare(x.fact().form()))
}

fn epsilon(node: Node) -> Result<f64> {
    node.attr_or("epsilon", 1e-5f32.into())
}

/// The axes from `first` to the last.
fn axes_from(x: Value, first: i64) -> Result<Vec<i64>> {
    if first == -1 { Ok(vec![-1]) } else { Ok((x.axis(first)? as i64..x.rank()? as i64).collect()) }
}

/// Before opset 13, all axes from the given one on count as one.
fn along_axis<'a>(node: Node<'a>, apply: fn(Value<'a>, i64) -> Value<'a>) -> Result<Value<'a>> {
    let x = input(node)?;
    let is_old = node.version() < 13;
    let axis = node.attr_or("axis", if is_old { 1 } else { -1 })?;
    if !is_old || axes_from(x, axis)?.len() == 1 {
        return Ok(apply(x, axis));
    }
    Ok(apply(x.merge_axes(x.axis(axis)? as i64, i64::MAX), -1).reshape(x.shape()))
}

fn hardmax(x: Value, axis: i64) -> Value {
    let rows = x.move_axis(axis, -1);
    // A last value that never wins gives empty rows a winner too.
    let column = x.builder().vector(&[rows.shape().slice(0, 0, -1), x.builder().int(1)]);
    let padded = x.builder().concat(&[rows, rows.alike(f64::NEG_INFINITY).broadcast(column)], -1);
    let winners = padded.apply(ArgExtreme { axis: -1, largest: true, last: false, nan_wins: true });
    x.builder().iota(rows.size(-1)).equal(winners).cast(x.dtype()).move_axis(-1, axis)
}

/// A parameter that broadcasts along the channels of `x`, which are on axis 1, in the type of `x`.
fn per_channel<'a>(parameter: Value<'a>, x: Value<'a>) -> Result<Value<'a>> {
    Ok(parameter.cast(x.dtype()).with_rank(x.rank()?.saturating_sub(1)))
}

fn check_channels(parameters: &[Value], x: Value) -> Result<()> {
    parameters.iter().try_for_each(|parameter| parameter.expect_along("a parameter for each channel", x, 1).map(drop))
}

/// In the type that the statistics are taken in: `float32` or wider, whatever narrower type the node allows.
pub(super) fn stashed<'a>(node: Node<'a>, x: Value<'a>) -> Result<Value<'a>> {
    Ok(if optional_type(node, "stash_type")? == Some(DType::F64) { x.cast(DType::F64) } else { x.widened() })
}

fn scale_and_shift<'a>(node: Node<'a>, x: Value<'a>) -> Result<Value<'a>> {
    Ok(x * per_channel(node.input(1)?, x)? + per_channel(node.input(2)?, x)?)
}

/// In training it gives the running mean and variance too, and before opset 14 also those of the batch.
fn batch_norm(node: Node) -> Result<Values> {
    let x = input(node)?;
    let mean = node.input(3)?;
    for _ in 1..node.output_count().min(5) {
        node.declare(mean.fact().form());
    }
    if x.rank()? != 1 {
        return batch_norm_of_channels(node, x);
    }
    // A vector is a batch of items with one channel.
    let mut outputs = batch_norm_of_channels(node, x.unsqueeze(&[1]))?;
    outputs[0] = outputs[0].squeeze(&[1]);
    Ok(outputs)
}

fn batch_norm_of_channels<'a>(node: Node<'a>, given: Value<'a>) -> Result<Values<'a>> {
    let [_, scale, offset, mean, variance] = node.inputs()?;
    let x = given.widened();
    let momentum = node.attr_or("momentum", 0.9)?;
    let is_spatial = node.attr_or("spatial", true)?;
    if is_spatial {
        check_channels(&[scale, offset, mean, variance], x)?;
    }
    let implies_training = !node.attr_or("is_test", false)? && node.version() < 14 && node.output_count() > 1;
    if !node.attr_or("training_mode", implies_training)? {
        let [scale, offset, mean, variance] = [scale, offset, mean, variance].map(|part| per_channel(part, x));
        return Ok(vec![given.batch_norm([scale?, offset?, mean?, variance?], epsilon(node)?)]);
    }
    let axes: Vec<i64> = (0..x.rank()? as i64).filter(|&axis| axis == 0 || (is_spatial && axis > 1)).collect();
    let y = scale_and_shift(node, x.normalize(&axes, epsilon(node)?))?.cast(given.dtype());
    let own = x.moments(&axes).map(|moment| moment.squeeze(&axes));
    let running =
        [(mean, own[0]), (variance, own[1])].map(|(old, new)| old.cast(x.dtype()) * momentum + new * (1.0 - momentum));
    Ok([y].into_iter().chain(running.into_iter().chain(own).map(|moment| moment.cast(mean.dtype()))).collect())
}

fn instance_norm(node: Node) -> Result<Value> {
    let x = input(node)?;
    check_channels(&node.inputs::<3>()?[1..], x)?;
    Ok(scale_and_shift(node, x.widened().normalize(&axes_from(x, 2)?, epsilon(node)?))?.cast(x.dtype()))
}

/// Before opset 21, the scale and the bias are per group.
fn group_norm(node: Node) -> Result<Value> {
    let x = input(node)?;
    let groups = node.builder().int(node.attr("num_groups")?);
    let grouped = stashed(node, x)?.split_axis(1, &[groups, x.size(1) / groups]);
    let normal = grouped.normalize(&axes_from(grouped, 2)?, epsilon(node)?);
    let is_per_group = node.version() < 21 && node.input(1)?.known_size(0)? == grouped.known_size(1)?;
    let normal = if is_per_group { normal } else { normal.reshape(x.shape()) };
    check_channels(&node.inputs::<3>()?[1..], normal)?;
    let y = scale_and_shift(node, normal)?;
    Ok(y.pinned_to(x.shape()).cast(x.dtype()))
}

fn layer_norm(node: Node) -> Result<Values> {
    let given = input(node)?;
    let stash = node.attr_or("stash_type", DType::F32)?;
    (1..node.output_count().min(3)).for_each(|_| node.declare(Fact::any(stash)));
    let x = stashed(node, given)?;
    let axes = axes_from(given, node.attr_or("axis", -1)?)?;
    let epsilon = epsilon(node)?;
    let scaled = x.normalize(&axes, epsilon) * node.input(1)?.expect_within("the scale", x.shape())?.cast(x.dtype());
    let bias = node.optional(2).map(|bias| bias.expect_within("the bias", x.shape())).transpose()?;
    let y = bias.map_or(scaled, |bias| scaled + bias.cast(x.dtype())).cast(given.dtype());
    if node.output_count() <= 1 {
        return Ok(vec![y]);
    }
    let [mean, variance] = x.moments(&axes);
    Ok(vec![y, mean.cast(stash), (variance + epsilon).apply(Unary::Rsqrt).cast(stash)])
}

fn rms_norm(node: Node) -> Result<Value> {
    let [x, scale] = node.inputs()?;
    node.declare(x.fact().retyped(scale.dtype()));
    let normal = stashed(node, x)?.rms_normalize(&axes_from(x, node.attr_or("axis", -1)?)?, epsilon(node)?);
    Ok((normal * scale.expect_within("the scale", x.shape())?.cast(normal.dtype())).cast(scale.dtype()))
}

/// Dividing by the greatest magnitude first keeps the squares in range.
fn lp_norm(node: Node) -> Result<Value> {
    let x = node.input(0)?;
    let axes = [node.attr_or("axis", -1)?];
    let p = node.attr_or("p", 2i64)?;
    ensure!(p == 1 || p == 2, "`p` must be 1 or 2, but it is {p}");
    let top = x.widened().abs().reduce(Reducer::Max, &axes, true);
    let scaled = x.widened() / (top.greater(0.0) & top.less(f64::INFINITY)).select(top, 1.0);
    let norm = match p {
        1 => scaled.abs().reduce(Reducer::Sum, &axes, true),
        _ => scaled.square().reduce(Reducer::Sum, &axes, true).sqrt(),
    };
    Ok((scaled / norm.max(1.0)).cast(x.dtype()))
}

fn mean_variance_norm(node: Node) -> Result<Value> {
    let x = input(node)?;
    let axes = node.attr_or("axes", vec![0i64, 2, 3])?;
    let [mean, variance] = x.widened().moments(&if axes.is_empty() { axes_from(x, 0)? } else { axes });
    Ok(((x.widened() - mean) / (variance.sqrt() + node.attr_or("epsilon", 1e-9)?)).cast(x.dtype()))
}

fn local_response_norm(node: Node) -> Result<Value> {
    let size: usize = node.attr("size")?;
    let bias = node.attr_or("bias", 1.0)?;
    let alpha = node.attr_or("alpha", 1e-4)?;
    let beta = node.attr_or("beta", 0.75)?;
    input(node)?.local_response_norm(size, bias, alpha / size as f64, beta)
}
