//! Products and convolutions of quantised values.

use super::convolution::{conv_window, spatial_axes, taps_first};
use super::quantize::{by_slice, quantization, single_quantization, zero_point};
use crate::builder::{Quantization, Value};
use crate::error::Result;
use crate::graph::Fact;
use crate::import::node::Node;
use crate::import::rule::{Rule, rule};
use crate::tensor::DType;

pub(super) const RULES: &[Rule] = &[
    rule(&["MatMulInteger"], matmul_integer),
    rule(&["QLinearMatMul"], linear_matmul),
    rule(&["ConvInteger"], conv_integer),
    rule(&["QLinearConv", "com.microsoft.QLinearConv"], linear_conv),
];

fn matmul_integer(node: Node) -> Result<Value> {
    let [a, b] = node.inputs()?;
    a.integer_matmul(b, [by_row(zero_point(node, 2, a.dtype())?)?, zero_point(node, 3, b.dtype())?])
}

/// A vector that goes with a left operand has an entry for each row.
pub(super) fn by_row(part: Value) -> Result<Value> {
    Ok(if part.rank()? == 1 { part.unsqueeze(&[1]) } else { part })
}

fn linear_matmul(node: Node) -> Result<Value> {
    let a = node.input(0)?;
    let b = node.input(3)?;
    let ours = quantization(node, 1, a.dtype())?.map(by_row)?;
    let theirs = quantization(node, 4, b.dtype())?;
    let result = quantization(node, 6, a.dtype())?;
    if a.dtype().is_float() || b.dtype().is_float() {
        return a.dequantize(ours)?.matmul(b.dequantize(theirs)?).quantize(result);
    }
    requantize(a.integer_matmul(b, [ours.zero_point, theirs.zero_point])?, [ours, theirs, result])
}

/// Quantises the sums of a product. The scales are those of its operands and of its result.
pub(super) fn requantize<'a>(sums: Value<'a>, quantizations: [Quantization<'a>; 3]) -> Result<Value<'a>> {
    for part in quantizations.iter().map(|quantization| quantization.scale).chain([quantizations[2].zero_point]) {
        part.expect_within("a scale or zero point", sums.shape())?;
    }
    let [left, right, result] = quantizations.map(|quantization| quantization.scale.cast(DType::F32));
    (sums.cast(DType::F32) * (left * right / result)).quantize_steps(quantizations[2].zero_point)
}

fn conv_integer(node: Node) -> Result<Value> {
    let [x, filter] = node.inputs()?;
    node.declare(Fact::any(DType::I32));
    let axes = spatial_axes(node, x, filter)?;
    let zero_points = [zero_point(node, 2, x.dtype())?, zero_point(node, 3, filter.dtype())?];
    Ok(convolve(node, x.channels_last(axes), filter, zero_points)?.channels_first(axes))
}

fn linear_conv(node: Node) -> Result<Value> {
    let x = node.input(0)?;
    let filter = node.input(3)?;
    let is_channels_last = node.attr_or("channels_last", false)?;
    let ours = single_quantization(node, 1, x.dtype())?;
    let theirs = quantization(node, 4, filter.dtype())?;
    let axes = spatial_axes(node, x, filter)?;
    let result = single_quantization(node, 6, x.dtype())?;
    let images = if is_channels_last { x } else { x.channels_last(axes) };
    let sums = convolve(node, images, filter, [ours.zero_point, theirs.zero_point])?;
    let theirs = theirs.map(|part| by_slice(part, sums, -1))?;
    let bias = node.optional(8).map(|bias| bias.expect_along("the bias", sums, -1)).transpose()?;
    let y = requantize(bias.map_or(sums, |bias| sums + bias), [ours, theirs, result])?;
    Ok(if is_channels_last { y } else { y.channels_first(axes) })
}

/// The images and the sums have their channels last.
fn convolve<'a>(node: Node<'a>, x: Value<'a>, filter: Value<'a>, zero_points: [Value<'a>; 2]) -> Result<Value<'a>> {
    let axes = spatial_axes(node, x, filter)?;
    x.of_rank(axes + 2).integer_conv(
        taps_first(filter, axes, [1, 0]),
        zero_points,
        conv_window(node, axes)?,
        node.attr_or("group", 1)?,
    )
}
