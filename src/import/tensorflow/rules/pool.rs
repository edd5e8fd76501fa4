//! Pools, and the other operators that look at windows without multiplying.

use super::layout::Layout;
use crate::builder::Value;
use crate::error::{Result, ensure};
use crate::graph::Fact;
use crate::import::common::not_negative;
use crate::import::node::Node;
use crate::import::rule::{Rule, Values, rule, rule_many};
use crate::ops::{
    ArgExtreme, Binary, ConvTranspose, Padding, Patches, Pool, PoolArgmax, Pooling, Reducer, Update, Window,
};
use crate::tensor::DType;

const AVERAGE: Pooling = Pooling::Average { counts_padding: false };

pub(super) const RULES: &[Rule] = &[
    rule(&["MaxPool", "MaxPoolV2"], |node| pool(node, 2, Pooling::Max)),
    rule(&["MaxPool3D"], |node| pool(node, 3, Pooling::Max)),
    rule(&["AvgPool"], |node| pool(node, 2, AVERAGE)),
    rule(&["AvgPool3D"], |node| pool(node, 3, AVERAGE)),
    rule_many(&["MaxPoolWithArgmax"], max_pool_with_argmax),
    rule(&["MaxPoolGrad", "MaxPoolGradV2"], unpool),
    rule(&["MaxPool3DGrad"], unpool_volume),
    rule(&["MaxPoolGradWithArgmax"], unpool_at_argmax),
    rule(&["AvgPoolGrad"], |node| spread_average(node, 2)),
    rule(&["AvgPool3DGrad"], |node| spread_average(node, 3)),
    rule(&["Dilation2D"], dilation),
    rule(&["ExtractImagePatches"], |node| patches(node, 2)),
    rule(&["ExtractVolumePatches"], |node| patches(node, 3)),
];

/// The size of the window and the strides, for all axes. Version 2 has them as inputs from `first` on.
fn size_and_strides(node: Node, first: usize) -> Result<[Vec<usize>; 2]> {
    let read = |name, index| node.attr_or_known(name, index)?.map_or_else(|| node.attr(name), Ok);
    Ok([read("ksize", first)?, read("strides", first + 1)?])
}

fn spatial_pool(node: Node, layout: Layout, kind: Pooling, [size, strides]: [Vec<usize>; 2]) -> Result<Pool> {
    let size = layout.spatial(size, 1, "window")?;
    let window = layout.window_with(node, strides)?;
    Ok(Pool { kind, size, window, ceil_mode: false })
}

pub(super) fn pool(node: Node, axes: usize, kind: Pooling) -> Result<Value> {
    let layout = Layout::of(node, axes)?;
    let x = layout.enter(node.input(0)?);
    node.declare(Fact::of_rank(x.dtype(), axes + 2));
    let lists = size_and_strides(node, 1)?;
    let size = layout.reorder(lists[0].clone(), "window")?;
    let strides = layout.reorder(lists[1].clone(), "strides")?;
    if size[axes + 1] == 1 {
        let pool = spatial_pool(node, layout, kind, lists)?;
        return Ok(layout.leave(if axes == 3 && kind == Pooling::Max {
            maxima_of_volume(x, pool)
        } else {
            x.apply(pool)
        }));
    }
    // Pooling across the channels takes every axis as a spatial one.
    let tiles = size == strides
        && !matches!(layout.padding(node)?, Padding::Explicit(pads) if pads.iter().any(|&pad| pad != (0, 0)));
    ensure!(tiles, "windows across the channels must follow each other without overlap or padding");
    ensure!(size[..=axes].iter().all(|&taps| taps == 1), "a window can't cover both space and channels");
    let rest = x.size(-1).binary(Binary::FloorMod, size[axes + 1].max(1) as i64);
    node.builder().require(rest.equal(0), "the window must divide the channels");
    let window = Window { strides, ..Window::dense(axes + 2, Padding::none(axes + 2)) };
    Ok(layout.leave(x.unsqueeze(&[0, -1]).apply(Pool { kind, size, window, ceil_mode: false }).squeeze(&[0, -1])))
}

/// The values of each window of a volume, and which get its whole gradient: in TensorFlow, all near the maximum.
fn near_maxima<'a>(x: Value<'a>, maxima: Value<'a>, patches: Patches) -> [Value<'a>; 2] {
    let values = x.builder().apply(patches, &[x, x.alike(f64::NAN)]);
    [values, (values - maxima.unsqueeze(&[-2])).widened().abs().less(1e-5)]
}

fn maxima_of_volume(x: Value, pool: Pool) -> Value {
    let patches = Patches { size: pool.size.clone(), window: pool.window.clone() };
    x.apply(pool).with_gradient_from(&[x], move |maxima, x| {
        let [values, is_maximum] = near_maxima(x[0], maxima, patches.clone());
        Ok(is_maximum.select(values, 0.0).reduce(Reducer::Sum, &[-2], false))
    })
}

/// The place of each maximum among the elements of its image.
fn argmax(x: Value, pool: Pool) -> Value {
    x.apply(PoolArgmax(pool)) * x.size(-1) + x.builder().iota(x.size(-1))
}

/// The number of each image's first element, in a shape that broadcasts with the images.
fn image_starts(x: Value, axes: usize) -> Value {
    x.builder().iota(x.size(0)).with_rank(axes + 2) * x.shape().slice(0, 1, i64::MAX).reduce_all(Reducer::Product)
}

fn max_pool_with_argmax(node: Node) -> Result<Values> {
    let pool = spatial_pool(node, Layout::of(node, 2)?, Pooling::Max, size_and_strides(node, 1)?)?;
    let x = node.input(0)?.of_rank(4);
    let places = argmax(x, pool.clone());
    let places = if node.attr_or("include_batch_in_index", false)? { places + image_starts(x, 2) } else { places };
    Ok(vec![x.apply(pool), places.cast(node.attr_or("Targmax", DType::I64)?)])
}

/// Adds values at their places in zeros of the shape of `x`. Decoders undo a pool that way.
fn put_back<'a>(x: Value<'a>, places: Value<'a>, values: Value<'a>) -> Value<'a> {
    let zeros = x.builder().zeros(values.dtype(), x.count().flatten());
    zeros.scatter_rows(not_negative(places), values, Update::Add).reshape(x.shape())
}

fn unpool(node: Node) -> Result<Value> {
    let [x, _, values] = node.inputs()?;
    let layout = Layout::of(node, 2)?;
    node.declare(x.fact().retyped(values.dtype()));
    let x = layout.enter(x);
    let pool = spatial_pool(node, layout, Pooling::Max, size_and_strides(node, 3)?)?;
    Ok(layout.leave(put_back(x, argmax(x, pool) + image_starts(x, 2), layout.enter(values))))
}

fn unpool_volume(node: Node) -> Result<Value> {
    let layout = Layout::of(node, 3)?;
    let builder = node.builder();
    let [x, maxima, values] = node.inputs()?.map(|input| layout.enter(input));
    let Pool { size, window, .. } = spatial_pool(node, layout, Pooling::Max, size_and_strides(node, 3)?)?;
    let patches = Patches { size, window };
    let places = builder.apply(patches.clone(), &[builder.iota(x.count()).reshape(x.shape()), builder.int(0)]);
    let [_, is_maximum] = near_maxima(x, maxima, patches);
    Ok(layout.leave(put_back(x, places, is_maximum.select(values.unsqueeze(&[-2]), 0.0))))
}

fn unpool_at_argmax(node: Node) -> Result<Value> {
    node.ignore("ksize|strides|padding");
    let [x, values, places] = node.inputs()?;
    let places = places.cast(DType::I64);
    let has_batch = node.attr_or("include_batch_in_index", false)?;
    Ok(put_back(x, if has_batch { places } else { places + image_starts(x, 2) }, values))
}

/// Shares each value out among the pixels of its window.
fn spread_average(node: Node, axes: usize) -> Result<Value> {
    let layout = Layout::of(node, axes)?;
    let builder = node.builder();
    let pool = spatial_pool(node, layout, Pooling::Sum, size_and_strides(node, 2)?)?;
    let values = layout.enter(node.input(1)?);
    let first = 1 + i64::from(layout.is_channels_first);
    let space = node.input(0)?.slice(0, first, first + axes as i64);
    let one = values.widened().alike(1.0);
    let counts = one.broadcast(space).unsqueeze(&[0, -1]).apply(pool.clone());
    // Each channel is an image of its own, so that one filter serves any number of them.
    let planes = (values.widened() / counts).channels_first(axes).merge_axes(0, 2).unsqueeze(&[-1]);
    let filter = one.broadcast(&pool.size.iter().map(|&taps| taps as i64).chain([1, 1]).collect::<Vec<_>>()[..]);
    let spread = ConvTranspose { window: pool.window, groups: 1, output_padding: vec![0; axes] };
    let sums = builder.apply(spread, &[planes, filter, space]).squeeze(&[-1]);
    Ok(layout.leave(sums.split_axis(0, &[values.size(0), values.size(-1)]).channels_last(axes).cast(values.dtype())))
}

fn dilation(node: Node) -> Result<Value> {
    let [x, filter] = node.inputs()?;
    let builder = node.builder();
    node.declare(Fact::of_rank(x.dtype(), 4));
    let size = vec![filter.known_size(0)?, filter.known_size(1)?];
    let patches = Patches { size, window: Layout::of(node, 2)?.window(node)? };
    let lowest = x.alike(f64::NEG_INFINITY);
    let sums = builder.apply(patches.clone(), &[x, lowest]) + filter.of_rank(3).merge_axes(0, 2);
    // The lowest integer would not stay so when the filter is added.
    let is_inside =
        builder.apply(patches, &[builder.scalar(DType::Bool, 1.0).broadcast(x.shape()), builder.zero(DType::Bool)]);
    let sums = if x.dtype().is_float() { sums } else { is_inside.select(sums, lowest) };
    // The first of equal sums gets the gradient.
    Ok(sums.reduce(Reducer::Max, &[3], false).with_gradient_from(&[sums], |_, sums| {
        let first = sums[0].apply(ArgExtreme { axis: 3, largest: true, last: false, nan_wins: false });
        Ok(sums[0].gather_elements(first, 3).squeeze(&[3]))
    }))
}

fn patches(node: Node, axes: usize) -> Result<Value> {
    let mut x = node.input(0)?;
    let layout = Layout::of(node, axes)?;
    let patches = Patches { size: layout.spatial(node.attr("ksizes")?, 1, "window")?, window: layout.window(node)? };
    if axes == 3 && patches.window.padding == Padding::SameUpper {
        // In a volume, windows that leave a margin at the end are centred.
        for (axis, (&taps, &stride)) in (1..).zip(patches.size.iter().zip(&patches.window.strides)) {
            let margin = (x.size(axis) - 1).binary(Binary::FloorMod, stride as i64) + 1 - taps as i64;
            x = x.slice(axis, margin.max(0) / 2, i64::MAX);
        }
    }
    Ok(node.builder().apply(patches, &[x, node.builder().zero(x.dtype())]).merge_axes(axes as i64 + 1, i64::MAX))
}
