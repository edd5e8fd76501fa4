//! Layer normalisation, fused with the sums before it.

use crate::builder::Value;
use crate::error::Result;
use crate::import::common::not_negative;
use crate::import::node::Node;
use crate::import::onnx::rules::normalize::stashed;
use crate::import::onnx::rules::quantize::scale_and_zero_point;
use crate::import::rule::{Rule, Values, rule_many};
use crate::ops::{Reducer, Unary};
use crate::tensor::DType;

pub(crate) const RULES: &[Rule] = &[
    rule_many(&["SimplifiedLayerNormalization"], simplified),
    rule_many(&["com.microsoft.SkipLayerNormalization"], |node| skip(node, true)),
    rule_many(&["com.microsoft.SkipSimplifiedLayerNormalization"], |node| skip(node, false)),
    rule_many(&["com.microsoft.EmbedLayerNormalization", "com.microsoft.QEmbedLayerNormalization"], embed),
];

fn simplified(node: Node) -> Result<Values> {
    let [x, scale] = node.inputs()?;
    let epsilon = node.attr_or("epsilon", 1e-5)?;
    node.declare(x.fact().retyped(scale.dtype()));
    let stash = node.attr_or("stash_type", DType::F32)?;
    let axes: Vec<i64> = match node.attr_or("axis", -1)? {
        -1 => vec![-1],
        axis => (x.axis(axis)? as i64 - x.rank()? as i64..0).collect(),
    };
    let x = stashed(node, x)?;
    let y = x.rms_normalize(&axes, epsilon) * scale.expect_within("the scale", x.shape())?.cast(x.dtype());
    Ok(vec![y.cast(scale.dtype()), inverse_spread(x, &axes, epsilon).cast(stash)])
}

fn inverse_spread<'a>(x: Value<'a>, axes: &[i64], epsilon: f64) -> Value<'a> {
    (x.square().reduce(Reducer::Mean, axes, true) + epsilon).apply(Unary::Rsqrt)
}

fn skip(node: Node, subtracts_mean: bool) -> Result<Values> {
    let [x, skip, scale] = node.inputs()?;
    let epsilon = node.attr_or("epsilon", 1e-12)?;
    skip.expect_within("the skipped input", x.shape())?;
    let (offset, bias) = if subtracts_mean { (node.optional(3), node.optional(4)) } else { (None, node.optional(3)) };
    for (what, parameter) in [("the scale", Some(scale)), ("the offset", offset), ("the bias", bias)] {
        if let Some(parameter) = parameter {
            parameter.expect_along(what, x, -1)?;
        }
    }
    // The bias comes first, so that it can join the product that `x` usually is.
    let sum = bias.map_or(x.widened(), |bias| x.widened() + bias.widened()) + skip.widened();
    let normal = if subtracts_mean { sum.normalize(&[-1], epsilon) } else { sum.rms_normalize(&[-1], epsilon) };
    let y = normal * scale.widened();
    let mut outputs = vec![offset.map_or(y, |offset| y + offset.widened()).cast(x.dtype())];
    if node.output_count() > 1 {
        let mean = sum.reduce(Reducer::Mean, &[-1], true);
        let mean = if subtracts_mean { mean } else { sum.alike(0.0).broadcast(mean.shape()) };
        let spread = inverse_spread(sum - mean, &[-1], epsilon);
        outputs.extend([mean.cast(DType::F32), spread.cast(DType::F32), sum.cast(x.dtype())]);
    }
    Ok(outputs)
}

fn embed<'a>(node: Node<'a>) -> Result<Values<'a>> {
    let builder = node.builder();
    let words = node.input(0)?;
    let is_quantized = node.operator() == "com.microsoft.QEmbedLayerNormalization";
    let dtype = if is_quantized { DType::F32 } else { node.input(2)?.dtype() };
    node.ignore("mask_index_type");
    let weights = |index: usize, rows: Option<Value<'a>>| -> Result<Value<'a>> {
        let all = node.input(index)?;
        let picked = rows.map_or(all, |rows| all.gather(not_negative(rows), 0));
        match is_quantized {
            true => picked.dequantize(scale_and_zero_point(node, [index + 6, index + 11], all.dtype())?),
            false => Ok(picked.widened()),
        }
    };
    let positions = node.optional(8).filter(|_| !is_quantized).unwrap_or_else(|| builder.iota(words.size(1)));
    let mut sum = weights(2, Some(words))? + weights(3, Some(positions))?;
    if let Some(segments) = node.optional(1) {
        sum = sum + weights(4, Some(segments))?;
    }
    let scale = weights(5, None)?.expect_along("the scale", sum, -1)?;
    let offset = weights(6, None)?.expect_along("the offset", sum, -1)?;
    let y = sum.normalize(&[-1], node.attr_or("epsilon", 1e-12)?) * scale + offset;
    let lengths = match node.optional(7) {
        Some(mask) => mask.equal(1).cast(DType::I32).reduce(Reducer::Sum, &[1], false),
        None => builder.zeros(DType::I32, builder.vector(&[words.size(0)])),
    };
    Ok(vec![y.cast(dtype), lengths, sum.cast(dtype)])
}
