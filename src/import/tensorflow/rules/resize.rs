//! Resizing, cropping and warping images.

use crate::builder::Value;
use crate::error::{Result, ensure};
use crate::import::common::not_negative;
use crate::import::node::Node;
use crate::import::rule::{Rule, rule};
use crate::ops::{
    Binary, Border, Coordinates, Distribution, Interpolate, Interpolation, Reducer, Resize, Rounding, Target, Unary,
};
use crate::tensor::DType;

const NEAREST: Interpolation = Interpolation::Nearest(Rounding::HalfAway);

pub(super) const RULES: &[Rule] = &[
    rule(&["ResizeNearestNeighbor"], resize_nearest),
    rule(&["ResizeBilinear"], |node| interpolate(node, read(node, Interpolation::Linear)?)),
    rule(&["ResizeBicubic"], resize_bicubic),
    rule(&["ResizeArea"], |node| interpolate(node, read(node, Interpolation::Area)?)),
    rule(&["ScaleAndTranslate"], scale_and_translate),
    rule(&["CropAndResize"], crop_and_resize),
    rule(&["ExtractGlimpse", "ExtractGlimpseV2"], extract_glimpse),
    rule(&["ImageProjectiveTransform", "ImageProjectiveTransformV2", "ImageProjectiveTransformV3"], project),
];

pub(super) fn stepped(interpolation: Interpolation, half_pixel: bool, align_corners: bool) -> Resize {
    let coordinates = Coordinates::Stepped { half_pixel, align_corners };
    Resize {
        axes: vec![1, 2],
        target: Target::Sizes,
        coordinates,
        interpolation,
        antialias: false,
        excludes_outside: false,
    }
}

fn read(node: Node, interpolation: Interpolation) -> Result<Resize> {
    let half_pixel = node.attr_or("half_pixel_centers", false)?;
    let align_corners = node.attr_or("align_corners", false)?;
    ensure!(!(half_pixel && align_corners), "`half_pixel_centers` and `align_corners` exclude each other");
    Ok(stepped(interpolation, half_pixel, align_corners))
}

fn interpolate(node: Node, resize: Resize) -> Result<Value> {
    let [x, size] = node.inputs()?;
    Ok(node.builder().apply(resize, &[x.of_rank(4).cast(DType::F32), size]))
}

fn resize_nearest(node: Node) -> Result<Value> {
    let rounds = node.attr_or("half_pixel_centers", false)? || node.attr_or("align_corners", false)?;
    let resize = read(node, if rounds { NEAREST } else { Interpolation::Nearest(Rounding::Floor) })?;
    Ok(node.builder().apply(resize, &[node.input(0)?.of_rank(4), node.input(1)?]))
}

fn resize_bicubic(node: Node) -> Result<Value> {
    let is_keys = node.attr_or("half_pixel_centers", false)?;
    let resize = read(node, Interpolation::TabulatedCubic(if is_keys { -0.5 } else { -0.75 }))?;
    interpolate(node, Resize { excludes_outside: is_keys, ..resize })
}

fn scale_and_translate(node: Node) -> Result<Value> {
    let kernels = [
        ("lanczos3", Interpolation::Lanczos(3)),
        ("lanczos1", Interpolation::Lanczos(1)),
        ("lanczos5", Interpolation::Lanczos(5)),
        ("gaussian", Interpolation::Gaussian),
        ("box", Interpolation::Box),
        ("triangle", Interpolation::Linear),
        ("keyscubic", Interpolation::Cubic(-0.5)),
        ("mitchellcubic", Interpolation::Mitchell),
    ];
    let resize = Resize {
        coordinates: Coordinates::Placed,
        antialias: node.attr_or("antialias", true)?,
        excludes_outside: true,
        ..stepped(node.choice("kernel_type", &kernels)?, false, false)
    };
    let [x, size, scale, translation] = node.inputs()?;
    let builder = node.builder();
    Ok(builder.apply(resize, &[x.of_rank(4).cast(DType::F32), size, builder.concat(&[scale, translation], 0)]))
}

/// The points `[sets, height, width, 2]` of the grids with rows at `y` and columns at `x`, which are `[sets, count]`.
fn grids<'a>([y, x]: [Value<'a>; 2]) -> Value<'a> {
    y.builder().points(&[y.unsqueeze(&[2]), x.unsqueeze(&[1])])
}

fn crop_and_resize(node: Node) -> Result<Value> {
    let [x, boxes, images, size] = node.inputs()?;
    let builder = node.builder();
    let x = x.of_rank(4).cast(DType::F32);
    let sides = boxes.of_rank(2).unsqueeze(&[2]).unstack(1, 4)?;
    let positions = |axis: usize| {
        let start = sides[axis];
        let end = sides[axis + 2];
        let count = not_negative(size.gather(axis as i64, 0));
        let [last, steps] = [x.size(axis as i64 + 1), count].map(|size| (size - 1).cast(DType::F32));
        let spaced = start * last + builder.iota(count).cast(DType::F32) * ((end - start) * last / steps.max(1.0));
        let at = steps.greater(0.0).select(spaced, (start + end) * 0.5 * last);
        (at.greater_equal(0.0) & at.less_equal(last)).select(at, f64::NAN)
    };
    let interpolation = node.choice("method", &[("bilinear", Interpolation::Linear), ("nearest", NEAREST)])?;
    let fill = x.alike(node.attr_or("extrapolation_value", 0.0)?);
    let sample = Interpolate { interpolation, border: Border::Edge };
    let operands = [x, grids([0, 1].map(positions)), images, fill];
    // TensorFlow's gradient by the boxes is that of bilinear sampling, and 0 at whole pixels.
    Ok(builder.apply(sample, &operands).with_gradient_from(&operands, move |y, operands| {
        let builder = y.builder();
        let [x, points, images, fill] = [0, 1, 2, 3].map(|at| operands[at]);
        let moving = points.equal(points.apply(Unary::Floor)).select(points.stop_gradient(), points);
        let bilinear = Interpolate { interpolation: Interpolation::Linear, ..sample };
        Ok(builder.apply(sample, &[x, points.stop_gradient(), images, fill])
            + builder.apply(bilinear, &[x.stop_gradient(), moving, images, fill]))
    }))
}

fn extract_glimpse(node: Node) -> Result<Value> {
    let [x, size, offsets] = node.inputs()?;
    let builder = node.builder();
    let is_centered = node.attr_or("centered", true)?;
    let is_normalized = node.attr_or("normalized", true)?;
    let x = x.of_rank(4);
    let is_old = node.operator() == "ExtractGlimpse";
    let [whole, part] = [x.shape().slice(0, 1, 3), not_negative(size)].map(|sizes| sizes.cast(DType::F32));
    let at = if is_normalized { offsets * whole } else { offsets };
    let corners = match (is_centered, is_old || is_normalized) {
        (true, true) => at / 2.0 + whole / 2.0 - part / 2.0,
        (true, false) => at + whole / 2.0,
        (false, _) if is_old => at - part / 2.0,
        (false, _) => at,
    };
    let corners = corners.cast(DType::I64).cast(DType::F32).of_rank(2);
    let positions = |axis: i64| corners.gather([axis], 1) + builder.iota(size.gather(axis, 0)).cast(DType::F32);
    let points = grids([0, 1].map(positions));
    let nearest = Interpolate { interpolation: NEAREST, border: Border::Fill };
    let glimpses = x.sample_each(points, nearest, 0.0);
    let Some(noise) = glimpse_noise(node, x, glimpses.shape())? else { return Ok(glimpses) };
    Ok((points.greater_equal(0.0) & points.less(whole)).reduce(Reducer::Min, &[3], true).select(glimpses, noise))
}

/// What a glimpse shows outside its image, unless that is zero. Gaussian noise has each channel's own distribution.
fn glimpse_noise<'a>(node: Node<'a>, x: Value<'a>, shape: Value<'a>) -> Result<Option<Value<'a>>> {
    let uniform = Some(Distribution::Uniform);
    let gaussian = Some(Distribution::Normal);
    let unnamed = if node.attr_or("uniform_noise", true)? { uniform } else { gaussian };
    let kind = node.choice("noise", &[("uniform", uniform), ("gaussian", gaussian), ("zero", None), ("", unnamed)])?;
    Ok(kind.map(|distribution| {
        let noise = node.builder().random(distribution, x.dtype(), shape, [0, 0]);
        if kind == uniform {
            return noise;
        }
        let [mean, variance] = x.moments(&[1, 2]);
        let [low, high] = [Reducer::Min, Reducer::Max].map(|extreme| x.reduce(extreme, &[1, 2], true));
        (noise * variance.sqrt() + mean).clamp(low, high)
    }))
}

/// Brings a coordinate near an image of the given size; the border then holds it in.
type Fold = for<'a> fn(Value<'a>, Value<'a>) -> Value<'a>;

fn reflect<'a>(at: Value<'a>, size: Value<'a>) -> Value<'a> {
    let within_period = at.binary(Binary::FloorMod, size * 2.0);
    within_period.min(size * 2.0 - 1.0 - within_period)
}

/// TensorFlow counts the turns in lengths of `size - 1`, and takes off lengths of `size`.
fn wrap<'a>(at: Value<'a>, size: Value<'a>) -> Value<'a> {
    let turns = (at.abs() / (size - 1.0).max(1.0)).apply(Unary::Floor);
    at.less(0.0).select(at + size * (turns + 1.0), at.greater(size - 1.0).select(at - size * turns, at))
}

fn project(node: Node) -> Result<Value> {
    node.ignore("dtype");
    let [given, transforms] = node.inputs()?;
    let builder = node.builder();
    let modes: [(_, (Border, Fold)); 4] = [
        ("CONSTANT", (Border::Fill, |at, _| at)),
        ("NEAREST", (Border::Edge, |at, _| at)),
        ("REFLECT", (Border::Edge, reflect)),
        ("WRAP", (Border::Edge, wrap)),
    ];
    let (border, fold) = node.choice("fill_mode", &modes)?;
    let interpolation =
        node.required_choice("interpolation", &[("NEAREST", NEAREST), ("BILINEAR", Interpolation::Linear)])?;
    let x = given.of_rank(4).as_float();
    let size = not_negative(node.optional(2).unwrap_or_else(|| x.shape().slice(0, 1, 3)));
    let [rows, columns] = [0, 1].map(|axis| builder.iota(size.gather(axis, 0)).cast(DType::F32));
    let terms =
        transforms.of_rank(2).broadcast(builder.vector(&[x.size(0), builder.int(8)])).with_rank(4).unstack(1, 8)?;
    let linear = |first: usize| terms[first] * columns + terms[first + 1] * rows.unsqueeze(&[1]);
    let depth = linear(6) + 1.0;
    let coordinates = [(1, 3), (2, 0)].map(|(axis, first)| {
        let at = fold((linear(first) + terms[first + 2]) / depth, x.size(axis).cast(DType::F32));
        (!depth.equal(0.0)).select(at, f64::NAN)
    });
    let fill = node.optional(3).unwrap_or_else(|| x.alike(0.0)).cast(given.dtype());
    Ok(x.sample_each(builder.points(&coordinates), Interpolate { interpolation, border }, fill).cast(given.dtype()))
}
