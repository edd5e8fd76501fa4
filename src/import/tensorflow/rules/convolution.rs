//! Convolutions, and their transposes, which TensorFlow knows as gradients by the input.

use super::join::mirror_mode;
use super::layout::Layout;
use super::product::fused_steps;
use super::resize::stepped;
use crate::builder::Value;
use crate::error::{Result, ensure};
use crate::graph::{Dim, Fact};
use crate::import::node::Node;
use crate::import::rule::{Rule, rule};
use crate::ops::{ConvTranspose, Interpolation};
use crate::tensor::DType;

pub(super) const RULES: &[Rule] = &[
    rule(&["Conv2D"], |node| conv(node, 2)),
    rule(&["Conv3D"], |node| conv(node, 3)),
    rule(&["Conv"], batched_conv),
    rule(&["DepthwiseConv2dNative"], depthwise),
    rule(&["_FusedConv2D"], |node| fused(node, conv(node, 2)?)),
    rule(&["_FusedDepthwiseConv2dNative"], |node| fused(node, depthwise(node)?)),
    rule(&["FusedPadConv2D"], |node| mirrored_conv(node, node.inputs()?)),
    rule(&["FusedResizeAndPadConv2D"], resized_conv),
    rule(&["Conv2DBackpropInput"], |node| transposed(node, 2, node.input(0)?)),
    rule(&["Conv2DBackpropInputV2"], |node| transposed(node, 2, node.input(0)?.shape())),
    rule(&["Conv3DBackpropInputV2"], |node| transposed(node, 3, node.input(0)?)),
    rule(&["Conv3DBackpropInput"], |node| transposed(node, 3, node.input(0)?.shape())),
    rule(&["DepthwiseConv2dNativeBackpropInput"], transposed_depthwise),
];

/// Groups are not declared: they show in a filter that takes only some of the channels. Where the channels are open,
/// one group is assumed, and the run checks that.
fn implied_groups(channels: &Dim, filter: Value) -> usize {
    channels.div_exact(&filter.fact().dim(-2)).size().unwrap_or(1).max(1)
}

fn convolve<'a>(node: Node<'a>, layout: Layout, x: Value<'a>, filter: Value<'a>) -> Result<Value<'a>> {
    let x = layout.enter(x);
    let groups = node.attr_optional("groups")?.filter(|&groups| groups != 1);
    let groups = groups.unwrap_or_else(|| implied_groups(&x.fact().dim(-1), filter));
    Ok(layout.leave(x.conv(filter, layout.window(node)?, groups)))
}

fn conv(node: Node, axes: usize) -> Result<Value> {
    convolve(node, Layout::of(node, axes)?, node.input(0)?, node.input(1)?)
}

fn batched_conv(node: Node) -> Result<Value> {
    let [x, filter] = node.inputs()?;
    let layout = Layout::of(node, node.attr::<Vec<usize>>("strides")?.len().saturating_sub(2))?;
    let batch_axes = node.attr_or("batch_dims", 1usize)? as i64;
    if batch_axes == 1 {
        return convolve(node, layout, x, filter);
    }
    let y = convolve(node, layout, x.merge_axes(0, batch_axes), filter)?;
    Ok(y.reshape(node.builder().vector(&[x.shape().slice(0, 0, batch_axes), y.shape().slice(0, 1, i64::MAX)])))
}

fn depthwise(node: Node) -> Result<Value> {
    let [x, filter] = node.inputs()?;
    let layout = Layout::of(node, 2)?;
    node.declare(Fact::of_rank(x.dtype(), 4));
    let channels = filter.known_size(2)?;
    let filter = filter.of_rank(4).merge_axes(2, 4).unsqueeze(&[2]);
    // No channels make no groups, which is one group of no channels.
    let (groups, filter) = if channels == 0 { (1, filter.slice(2, 0, 0)) } else { (channels, filter) };
    Ok(layout.leave(layout.enter(x).conv(filter, layout.window(node)?, groups)))
}

fn fused<'a>(node: Node<'a>, y: Value<'a>) -> Result<Value<'a>> {
    node.choice("filter_format", &[("HWIO", ())])?;
    fused_steps(node, y, if Layout::of(node, 2)?.is_channels_first { 3 } else { 1 })
}

fn mirrored_conv<'a>(node: Node<'a>, [x, amounts, filter]: [Value<'a>; 3]) -> Result<Value<'a>> {
    let mode = mirror_mode(node)?;
    let padded = node.builder().apply(mode, &[x, amounts.transpose(&[1, 0]).flatten(), x.alike(0.0)]);
    convolve(node, Layout::of(node, 2)?, padded, filter)
}

fn resized_conv(node: Node) -> Result<Value> {
    let [x, size, amounts, filter] = node.inputs()?;
    let resize = stepped(Interpolation::Linear, false, node.attr_or("resize_align_corners", false)?);
    mirrored_conv(node, [node.builder().apply(resize, &[x.widened(), size]).cast(x.dtype()), amounts, filter])
}

fn transposed<'a>(node: Node<'a>, axes: usize, shape: Value<'a>) -> Result<Value<'a>> {
    let layout = Layout::of(node, axes)?;
    let filter = node.input(1)?.of_rank(axes + 2);
    let channels = match shape.fact().elements()? {
        Some(sizes) if sizes.len() == axes + 2 => sizes[if layout.is_channels_first { 1 } else { axes + 1 }].clone(),
        _ => Dim::Unknown,
    };
    spread(node, layout, shape, filter.move_axis(-1, -2), implied_groups(&channels, filter))
}

fn transposed_depthwise(node: Node) -> Result<Value> {
    let [shape, filter] = node.inputs()?;
    node.declare(Fact::of_rank(filter.dtype(), 4));
    let groups = filter.known_size(2)?;
    spread(node, Layout::of(node, 2)?, shape, filter.of_rank(4).merge_axes(2, 4).unsqueeze(&[3]), groups)
}

/// `shape` is that of the result, or only its spatial sizes.
fn spread<'a>(node: Node<'a>, layout: Layout, shape: Value<'a>, filter: Value<'a>, groups: usize) -> Result<Value<'a>> {
    let builder = node.builder();
    let axes = layout.axes;
    let x = layout.enter(node.input(2)?);
    node.declare(Fact::of_rank(x.dtype(), axes + 2));
    let len = shape.known_size(0)?;
    let first = 1 + i64::from(layout.is_channels_first);
    ensure!(len == axes || len == axes + 2, "the shape of the result must have {} sizes, not {len}", axes + 2);
    let sizes = if len == axes { shape } else { shape.slice(0, first, first + axes as i64) };
    let window = layout.window(node)?;
    let fits = sizes.window_counts(filter, &window).equal(x.shape().slice(0, 1, -1));
    builder.require(fits, "the input is not the size of a convolution of the shape that is asked for");
    let conv = ConvTranspose { window, groups, output_padding: vec![0; axes] };
    let y = builder.apply(conv, &[x, filter, sizes]);
    if len != axes {
        builder.require(shape.gather(0, 0).cast(DType::I64).equal(x.size(0)), "the shape asks for another batch size");
        let channels = shape.gather(if layout.is_channels_first { 1 } else { -1 }, 0).cast(DType::I64);
        builder.require(channels.equal(y.size(-1)), "the filter does not give the channels that the shape asks for");
    }
    Ok(layout.leave(y))
}
