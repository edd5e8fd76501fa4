//! Normalisation, softmax, and the losses and scores that are built on class probabilities.

use defrost_kernels::Activation;

use super::layout::is_channels_first;
use crate::builder::Value;
use crate::error::Result;
use crate::import::common::not_negative;
use crate::import::node::Node;
use crate::import::rule::{Rule, Values, rule, rule_many};
use crate::ops::Reducer;
use crate::tensor::DType;

pub(super) const RULES: &[Rule] = &[
    rule_many(&["FusedBatchNorm", "FusedBatchNormV2", "FusedBatchNormV3"], fused_batch_norm),
    rule_many(&["_FusedBatchNormEx"], batch_norm_and_more),
    rule(&["BatchNormWithGlobalNormalization"], global_batch_norm),
    rule(&["LRN"], local_response_norm),
    rule(&["Softmax"], |node| Ok(node.input(0)?.softmax(-1))),
    rule(&["LogSoftmax"], |node| Ok(node.input(0)?.log_softmax(-1))),
    rule_many(&["SoftmaxCrossEntropyWithLogits"], cross_entropy),
    rule_many(&["SparseSoftmaxCrossEntropyWithLogits"], sparse_cross_entropy),
];

/// Gives the result, the running mean and variance, and what the gradient would need.
fn fused_batch_norm(node: Node) -> Result<Values> {
    node.ignore("U");
    let [x, scale, offset, mean, variance] = node.inputs()?;
    let epsilon = node.attr_or("epsilon", 1e-4)?;
    let rate = node.attr_or("exponential_avg_factor", 1.0)?;
    let rank = x.fact().rank().unwrap_or(node.attr_or("data_format", "NHWC".to_owned())?.len());
    let x = x.of_rank(rank);
    let channel_axis = if is_channels_first(node)? { 1 } else { rank.saturating_sub(1) };
    let is_training = node.attr_or("is_training", true)?;
    // In training the old statistics may be empty.
    for part in &[scale, offset, mean, variance][..if is_training { 2 } else { 4 }] {
        part.expect_along("a parameter for each channel", x, channel_axis as i64)?;
    }
    let parameters =
        [scale, offset, mean, variance].map(|part| part.of_rank(1).with_rank(rank.saturating_sub(channel_axis)));
    let reserve = node.builder().zero(scale.dtype());
    if !is_training {
        return Ok(vec![x.batch_norm(parameters, epsilon), mean, variance, mean, variance, reserve]);
    }
    let axes: Vec<i64> = (0..rank as i64).filter(|&axis| axis != channel_axis as i64).collect();
    let wide = x.cast(scale.dtype());
    let y = (wide.normalize(&axes, epsilon) * parameters[0] + parameters[1]).cast(x.dtype());
    if node.output_count() <= 1 {
        return Ok(vec![y]);
    }
    let [own_mean, own_variance] = wide.moments(&axes).map(Value::flatten);
    let count = x.shape().gather(&axes[..], 0).reduce_all(Reducer::Product).cast(wide.dtype());
    let unbiased = own_variance * count / (count - 1.0).max(1.0);
    let [mean, variance] = [(mean, own_mean), (variance, unbiased)]
        .map(|(old, new)| if rate == 1.0 { new } else { old * (1.0 - rate) + new * rate });
    Ok(vec![y, mean, variance, own_mean, own_variance, reserve])
}

fn batch_norm_and_more(node: Node) -> Result<Values> {
    node.ignore("num_side_inputs");
    let activation =
        node.choice("activation_mode", &[("Identity", Activation::Identity), ("Relu", Activation::Relu)])?;
    let mut outputs = fused_batch_norm(node)?;
    outputs[0] = node.optional(5).map_or(outputs[0], |side| outputs[0] + side).activate(activation);
    Ok(outputs)
}

fn global_batch_norm(node: Node) -> Result<Value> {
    let [x, mean, variance, offset, scale] = node.inputs()?;
    let scale = if node.attr("scale_after_normalization")? { scale } else { x.alike(1.0) };
    Ok(x.batch_norm([scale, offset, mean, variance], node.attr("variance_epsilon")?))
}

fn local_response_norm(node: Node) -> Result<Value> {
    let size = 2 * node.attr_or("depth_radius", 5usize)? + 1;
    let bias = node.attr_or("bias", 1.0)?;
    let alpha = node.attr_or("alpha", 1.0)?;
    let beta = node.attr_or("beta", 0.5)?;
    Ok(node.input(0)?.channels_first(2).local_response_norm(size, bias, alpha, beta)?.channels_last(2))
}

/// Gives the loss and its gradient.
fn cross_entropy(node: Node) -> Result<Values> {
    let [given, labels] = node.inputs()?;
    let logits = given.widened().broadcast(labels.shape());
    let labels = labels.widened();
    let log_chances = logits.log_softmax(-1);
    let loss = (labels * -log_chances).reduce(Reducer::Sum, &[-1], false);
    // TensorFlow's gradient by the logits is the second output, even if the labels don't add up to 1.
    let loss = loss.with_gradient_from(&[loss, logits, log_chances, labels.stop_gradient()], |_, x| {
        let excess = x[3].broadcast(x[1].shape()).reduce(Reducer::Sum, &[-1], false) - 1.0;
        Ok(x[0] - excess * (x[1] - x[2]).reduce(Reducer::Mean, &[-1], false))
    });
    Ok([loss, logits.softmax(-1) - labels].map(|output| output.cast(given.dtype())).into())
}

fn sparse_cross_entropy(node: Node) -> Result<Values> {
    let [given, labels] = node.inputs()?;
    let logits = given.of_rank(2).widened();
    let labels = not_negative(labels).cast(DType::I64).unsqueeze(&[1]);
    node.builder().require(labels.size(0).equal(logits.size(0)), "there must be a label for each row");
    let loss = -logits.log_softmax(-1).gather_elements(labels, 1).squeeze(&[1]);
    let is_label = node.builder().iota(logits.size(1)).equal(labels).cast(logits.dtype());
    Ok([loss, logits.softmax(-1) - is_label].map(|output| output.cast(given.dtype())).into())
}
