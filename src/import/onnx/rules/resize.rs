//! Resizing and warping images, and moving blocks of their space into the channels and back.

use crate::builder::{BlockOrder, Value};
use crate::error::{Error, Result, ensure};
use crate::graph::Fact;
use crate::import::node::Node;
use crate::import::rule::{Rule, rule};
use crate::ops::{Border, Coordinates, Interpolate, Interpolation, Resize, Rounding, Target};
use crate::tensor::Tensor;

pub(super) const RULES: &[Rule] = &[
    rule(&["Resize"], |node| if node.version() < 11 { upsample(node) } else { resize(node) }),
    rule(&["Upsample"], upsample),
    rule(&["GridSample"], grid_sample),
    rule(&["AffineGrid"], affine_grid),
    rule(&["SpaceToDepth"], |node| with_depth(node, Value::space_to_depth)),
    rule(&["DepthToSpace"], |node| with_depth(node, Value::depth_to_space)),
];

/// All axes, of which `operand` has a value for each.
fn all_axes(x: Value, operand: Value) -> Result<Vec<i64>> {
    let rank = x.rank().or_else(|_| operand.known_size(0))?;
    ensure!(rank <= crate::limits::RANK, "{} is not a value for each axis", operand.fact());
    Ok((0..rank as i64).collect())
}

/// Interpolates in floats, and rounds the result to the type of `x`.
fn apply<'a>(resize: Resize, x: Value<'a>, operands: &[Value<'a>]) -> Value<'a> {
    if let Interpolation::Nearest(_) = resize.interpolation {
        return x.builder().apply(resize, &[&[x], operands].concat());
    }
    x.builder().apply(resize, &[&[x.as_float()], operands].concat()).rounded_to(x.dtype())
}

fn upsample(node: Node) -> Result<Value> {
    let x = node.input(0)?;
    node.declare(Fact::any(x.dtype()));
    let scales = match (node.attr_optional::<Vec<f32>>("scales")?, node.attr_optional("height_scale")?) {
        (Some(scales), _) => node.constant(Tensor::vector(&scales)),
        (_, Some(height)) => node.constant(Tensor::vector(&[1f32, 1.0, height, node.attr("width_scale")?])),
        _ => node.input(1)?,
    };
    let nearest = Interpolation::Nearest(Rounding::ByScale);
    let linear = Interpolation::Linear;
    let resize = Resize {
        axes: all_axes(x, scales)?,
        target: Target::Scales,
        coordinates: Coordinates::Asymmetric,
        interpolation: node.choice("mode", &[("nearest", nearest), ("linear", linear), ("bilinear", linear)])?,
        antialias: false,
        excludes_outside: false,
    };
    Ok(apply(resize, x.of_rank(all_axes(x, scales)?.len()), &[scales]))
}

fn resize(node: Node) -> Result<Value> {
    let x = node.input(0)?;
    node.declare_resized(x);
    let policies = [("stretch", Target::Sizes), ("not_larger", Target::Within), ("not_smaller", Target::Covering)];
    let policy = node.choice("keep_aspect_ratio_policy", &policies)?;
    let (target, operand) = match (node.nonempty(2), node.nonempty(3)) {
        (Some(scales), None) => (Target::Scales, scales),
        (None, Some(sizes)) => (policy, sizes),
        (Some(scales), Some(sizes)) if scales.known_size(0)? == 0 => (policy, sizes),
        _ => return Err(Error::invalid("either the scales or the sizes must be given, and not both")),
    };
    let (x, axes) = match node.attr_optional::<Vec<i64>>("axes")?.filter(|axes| !axes.is_empty()) {
        Some(axes) => (x, axes),
        None => all_axes(x, operand).map(|axes| (x.of_rank(axes.len()), axes))?,
    };
    let coordinates = coordinates(node)?;
    let interpolation = interpolation(node)?;
    let antialias = node.attr_or("antialias", false)?;
    let excludes_outside = node.attr_or("exclude_outside", false)?;
    ensure!(
        !antialias || !matches!(interpolation, Interpolation::Nearest(_)),
        "`antialias` needs a mode that interpolates"
    );
    let resize = Resize { axes, target, coordinates, interpolation, antialias, excludes_outside };
    Ok(match coordinates {
        Coordinates::Crop { .. } => apply(resize, x, &[operand, node.input(1)?]),
        _ => apply(resize, x, &[operand]),
    })
}

fn coordinates(node: Node) -> Result<Coordinates> {
    let modes = [
        ("half_pixel", Coordinates::HalfPixel),
        ("half_pixel_symmetric", Coordinates::HalfPixelSymmetric),
        ("pytorch_half_pixel", Coordinates::HalfPixelUnlessSingle),
        ("tf_half_pixel_for_nn", Coordinates::HalfPixelUnshifted),
        ("align_corners", Coordinates::AlignCorners),
        ("asymmetric", Coordinates::Asymmetric),
        ("tf_crop_and_resize", Coordinates::Crop { fill: node.attr_or("extrapolation_value", 0.0)? }),
    ];
    node.choice("coordinate_transformation_mode", &modes)
}

fn interpolation(node: Node) -> Result<Interpolation> {
    let roundings = [
        ("round_prefer_floor", Rounding::HalfDown),
        ("round_prefer_ceil", Rounding::HalfUp),
        ("floor", Rounding::Floor),
        ("ceil", Rounding::Ceil),
    ];
    let nearest = Interpolation::Nearest(node.choice("nearest_mode", &roundings)?);
    let cubic = Interpolation::Cubic(node.attr_or("cubic_coeff_a", -0.75)?);
    node.choice("mode", &[("nearest", nearest), ("linear", Interpolation::Linear), ("cubic", cubic)])
}

/// The grid's coordinates run from -1 to 1, with that of the last axis first.
fn grid_sample(node: Node) -> Result<Value> {
    let [x, grid] = node.inputs()?;
    node.declare(Fact::any(x.dtype()));
    let linear = Interpolation::Linear;
    let cubic = Interpolation::Cubic(-0.75);
    let nearest = Interpolation::Nearest(Rounding::HalfEven);
    let modes = [("linear", linear), ("bilinear", linear), ("nearest", nearest), ("cubic", cubic), ("bicubic", cubic)];
    let aligns_corners = node.attr_or("align_corners", false)?;
    let mirror = if aligns_corners { Border::Reflect } else { Border::Symmetric };
    let border =
        node.choice("padding_mode", &[("zeros", Border::Fill), ("border", Border::Edge), ("reflection", mirror)])?;
    let axes = x.rank().or_else(|_| grid.rank())?.saturating_sub(2);
    let images = x.as_float().channels_last(axes);
    let from_edge = grid.of_rank(axes + 2).widened().reverse(&[-1]) + 1.0;
    let sizes = images.shape().slice(0, 1, -1).cast(from_edge.dtype());
    let points = if aligns_corners { from_edge / 2.0 * (sizes - 1.0) } else { (from_edge * sizes - 1.0) / 2.0 };
    let y = images.sample_each(points, Interpolate { interpolation: node.choice("mode", &modes)?, border }, 0.0);
    Ok(y.channels_first(axes).cast(x.dtype()))
}

fn affine_grid(node: Node) -> Result<Value> {
    let [given, shape] = node.inputs()?;
    let builder = node.builder();
    node.declare(Fact::any(given.dtype()));
    let theta = given.of_rank(3).widened();
    let rank = shape.known_size(0)? as i64;
    ensure!(rank == 4 || rank == 5, "the size must have 4 or 5 values, but it has {rank}");
    let aligns_corners = node.attr_or("align_corners", false)?;
    let line = |axis: i64| {
        let [at, size] = [builder.iota(shape.gather(axis, 0)), shape.gather(axis, 0)].map(|x| x.cast(theta.dtype()));
        (if aligns_corners { at * 2.0 / (size - 1.0).max(1.0) } else { (at * 2.0 + 1.0) / size }) - 1.0
    };
    let plain = builder.lattice(&(2..rank).map(line).collect::<Vec<_>>()).reverse(&[-1]).merge_axes(0, rank - 2);
    let moved = plain.matmul_transposed(theta.slice(2, 0, -1), false, true) + theta.gather(-1, 2).unsqueeze(&[1]);
    Ok(moved.split_axis(1, &[shape.slice(0, 2, rank)]).cast(given.dtype()))
}

fn with_depth<'a>(node: Node<'a>, shuffle: fn(Value<'a>, usize, BlockOrder) -> Value<'a>) -> Result<Value<'a>> {
    let order = node.choice("mode", &[("DCR", BlockOrder::ChannelsInside), ("CRD", BlockOrder::ChannelsOutside)])?;
    Ok(shuffle(node.input(0)?.channels_last(2), node.attr("blocksize")?, order).channels_first(2))
}
