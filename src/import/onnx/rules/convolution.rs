//! Convolutions. ONNX has the channels first, in images and in filters.

use crate::builder::Value;
use crate::error::{Result, ensure};
use crate::graph::{Dim, Dims, Fact};
use crate::import::attributes::Attribute;
use crate::import::node::Node;
use crate::import::rule::{Rule, rule};
use crate::ops::{Border, ConvTranspose, Interpolate, Interpolation, Padding, Window};

pub(super) const RULES: &[Rule] =
    &[rule(&["Conv"], conv), rule(&["ConvTranspose"], conv_transpose), rule(&["DeformConv"], deform_conv)];

/// A list with a value for each spatial axis. An empty one counts as absent.
fn per_axis(node: Node, name: &str, len: usize, default: usize) -> Result<Vec<usize>> {
    let values = node.attr_optional::<Vec<usize>>(name)?.filter(|values| !values.is_empty());
    let values = values.unwrap_or_else(|| vec![default; len]);
    ensure!(values.len() == len, "`{name}` must have {len} values, but it has {}", values.len());
    Ok(values)
}

/// The amounts of `pads` before and after each spatial axis.
pub(super) fn pads(node: Node, axes: usize) -> Result<Vec<(usize, usize)>> {
    let pads = per_axis(node, "pads", 2 * axes, 0)?;
    Ok((0..axes).map(|axis| (pads[axis], pads[axes + axis])).collect())
}

/// Reads `strides`, `dilations`, `pads` and `auto_pad`.
pub(super) fn window(node: Node, axes: usize) -> Result<Window> {
    let given = Padding::Explicit(pads(node, axes)?);
    let none = Padding::none(axes);
    let modes = [
        ("NOTSET", &given),
        ("", &given),
        ("VALID", &none),
        ("SAME_UPPER", &Padding::SameUpper),
        ("SAME_LOWER", &Padding::SameLower),
    ];
    Ok(Window {
        strides: per_axis(node, "strides", axes, 1)?,
        dilations: per_axis(node, "dilations", axes, 1)?,
        padding: node.choice("auto_pad", &modes)?.clone(),
    })
}

/// A convolution's [`window`]. Unlike a pool, it may not ask for two kinds of padding.
pub(super) fn conv_window(node: Node, axes: usize) -> Result<Window> {
    let window = window(node, axes)?;
    let given = Padding::Explicit(pads(node, axes)?);
    ensure!(given == Padding::none(axes) || given == window.padding, "`pads` and `auto_pad` exclude each other");
    Ok(window)
}

/// Refuses the attributes of a window that an operator doesn't have.
pub(super) fn refuse_attributes(node: Node, names: &[&str]) -> Result<()> {
    names.iter().try_for_each(|name| {
        ensure!(node.attr_optional::<Attribute>(name)?.is_none(), "the operator has no attribute `{name}`");
        Ok(())
    })
}

/// The number of a convolution's spatial axes, with a check of its `kernel_shape`.
pub(super) fn spatial_axes(node: Node, x: Value, filter: Value) -> Result<usize> {
    let taps: Vec<usize> = node.attr_or("kernel_shape", Vec::new())?;
    if taps.is_empty() {
        return Ok(filter.rank().or_else(|_| x.rank())?.saturating_sub(2));
    }
    let dims: Dims = [Dim::Unknown, Dim::Unknown].into_iter().chain(taps.iter().map(|&size| size.into())).collect();
    filter.expect_dims("by its `kernel_shape`, the filter", &dims)?;
    Ok(taps.len())
}

/// A filter with its taps moved to the front, and its two axes of channels after them in the given order.
pub(super) fn taps_first(filter: Value, axes: usize, channel_axes: [usize; 2]) -> Value {
    filter.transpose(&(2..axes + 2).chain(channel_axes).collect::<Vec<_>>())
}

/// The images with their channels last, the filter, and the number of spatial axes.
fn operands(node: Node) -> Result<(Value, Value, usize)> {
    let [x, filter] = node.inputs()?;
    node.declare(Fact::any(x.dtype()));
    let axes = spatial_axes(node, x, filter)?;
    Ok((x.widened().channels_last(axes), filter.widened(), axes))
}

fn finish<'a>(node: Node<'a>, y: Value<'a>, bias: Option<Value<'a>>, axes: usize) -> Result<Value<'a>> {
    let bias = bias.map(|bias| bias.expect_along("the bias", y, -1)).transpose()?;
    let y = bias.map_or(y, |bias| y + bias.of_rank(1).widened());
    Ok(y.channels_first(axes).cast(node.input(0)?.dtype()))
}

pub(super) fn conv(node: Node) -> Result<Value> {
    let (x, filter, axes) = operands(node)?;
    let y = x.conv(taps_first(filter, axes, [1, 0]), conv_window(node, axes)?, node.attr_or("group", 1)?);
    finish(node, y, node.optional(2), axes)
}

fn conv_transpose(node: Node) -> Result<Value> {
    let (x, filter, axes) = operands(node)?;
    let mut window = conv_window(node, axes)?;
    let mut inputs = vec![x, taps_first(filter, axes, [0, 1])];
    let shape: Vec<i64> = node.attr_or("output_shape", Vec::new())?;
    if !shape.is_empty() {
        // Some exporters include the batch and the channels.
        inputs.push(node.builder().ints(&shape[if shape.len() == axes + 2 { 2 } else { 0 }..]));
        if window.padding != Padding::SameUpper {
            window.padding = Padding::SameLower;
        }
    }
    let groups = node.attr_or("group", 1)?;
    let output_padding = per_axis(node, "output_padding", axes, 0)?;
    finish(
        node,
        node.builder().apply(ConvTranspose { window, groups, output_padding }, &inputs),
        node.optional(2),
        axes,
    )
}

/// Samples the input under each displaced tap, and then convolves along the taps.
fn deform_conv<'a>(node: Node<'a>) -> Result<Value<'a>> {
    let (x, filter, axes) = operands(node)?;
    let builder = node.builder();
    let offsets = node.input(2)?.widened().of_rank(axes + 2);
    let rank = axes as i64 + 2;
    let batch = x.size(0);
    let sets = builder.int(node.attr_or("offset_group", 1usize)? as i64);
    let filter = taps_first(filter, axes, [1, 0]);
    let space = offsets.shape().slice(0, 2, rank);
    refuse_attributes(node, &["auto_pad"])?;
    let window = window(node, axes)?;
    let pads = pads(node, axes)?;
    builder.require(
        space.equal(x.shape().slice(0, 1, -1).window_counts(filter, &window)),
        "there must be offsets for each window",
    );
    let lattice = |sizes: Value<'a>, steps: &[usize]| {
        let line = |axis: usize| builder.iota(sizes.gather(axis as i64, 0)) * steps[axis] as i64;
        builder.lattice(&(0..axes).map(line).collect::<Vec<_>>()).merge_axes(0, axes as i64)
    };
    let before: Vec<i64> = pads.iter().map(|&(before, _)| before as i64).collect();
    let regular =
        lattice(space, &window.strides).unsqueeze(&[1]) + lattice(filter.shape(), &window.dilations) - &before[..];
    // From `[batch, sets * taps * axes, space..]` to `[batch * sets, pixels, taps, axes]`.
    let by_tap = |values: Value<'a>, len: i64| {
        let shape = builder.vector(&[batch * sets, regular.size(1), builder.int(len), regular.size(0)]);
        values.reshape(shape).transpose(&[0, 3, 1, 2])
    };
    let points = regular.cast(offsets.dtype()) + by_tap(offsets, axes as i64);
    let images = x.split_axis(rank - 1, &[sets, x.size(-1) / sets]).move_axis(-2, 1).merge_axes(0, 2);
    let samples =
        images.sample_each(points, Interpolate { interpolation: Interpolation::Linear, border: Border::Fill }, 0.0);
    let samples = node.optional(4).map_or(samples, |mask| samples * by_tap(mask.widened(), 1));
    let rows = samples.split_axis(0, &[batch, sets]).move_axis(1, 3).merge_axes(3, 5).merge_axes(0, 2);
    let y = rows.conv(filter.merge_axes(0, axes as i64), Window::dense(1, Padding::none(1)), node.attr_or("group", 1)?);
    finish(node, y.reshape(builder.vector(&[batch, space, y.size(-1)])), node.optional(3), axes)
}
