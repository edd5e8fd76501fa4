//! From a picture file to the tensor that a model wants.

use anyhow::{Context, Result, bail, ensure};
use image::metadata::Orientation;
use ndarray::{ArrayView3, Axis, s};

use super::Fitting;
use super::layout::{Layout, Order};
use crate::error::Error;
use crate::graph::Fact;
use crate::io::convert::checked_cast;
use crate::io::{Formats, evaluate};
use crate::ops::picture::{orientation, stored_pixels};
use crate::ops::{Coordinates, Interpolation, Resize, Target};
use crate::tensor::{DType, Tensor};

/// Height and width.
type Size = [usize; 2];

pub(in crate::io) fn decode(bytes: &[u8], origin: &str, wanted: &Fact, formats: &Formats) -> Result<Tensor> {
    let dtype = if wanted.dtype == DType::Unknown { DType::F32 } else { wanted.dtype };
    ensure!(dtype.is_real(), "a picture can't stand for this type");
    let layout = Layout::of(wanted).context("the shape has no height, width and axis of 1, 3 or 4 channels")?;
    let (stored, orientation) = (stored_pixels(bytes, layout.channels)?, orientation(bytes));
    let own = turned([stored.shape()[0], stored.shape()[1]], orientation);
    ensure!(!stored.is_empty(), "the picture has no pixels");
    if let ([Some(1) | None, Some(len)], Order::Plane) = ([layout.height, layout.width], layout.order)
        && wanted.rank() == Some(2)
        && own[0] > 1
    {
        return flattened(bytes, origin, dtype, own, len, formats);
    }
    let size = formats.pictures.resize.map_or(own, |_| target_size(own, &layout));
    let covering = if formats.pictures.resize == Some(Fitting::Crop) { covering(own, size) } else { size };
    let resized = resized(stored, turned(covering, orientation))?;
    let [top, left] = [0, 1].map(|axis| (covering[axis] - size[axis]) / 2);
    let upright = upright(resized.view()?.into_dimensionality()?, orientation);
    let pixels = upright.slice(s![top..top + size[0], left..left + size[1], ..]);

    let scale = formats.pictures.scale(dtype);
    let mut tensor = Tensor::zeros(DType::F32, &layout.shape(size[0], size[1]))?;
    for (index, channel) in scale.channels(layout.channels)?.into_iter().enumerate() {
        let (start, step) = layout.walk(index, size[0] * size[1]);
        let values = tensor.values_mut::<f32>()[start..].iter_mut().step_by(step);
        for (value, &pixel) in values.zip(pixels.index_axis(Axis(2), channel.stored)) {
            *value = (if dtype.is_integer() { pixel.round() } else { pixel } - channel.mean) / channel.deviation;
        }
    }
    let tensor = checked_cast(&tensor, dtype).context("with this normalisation")?;
    formats.note(format_args!(
        "{origin}, {} × {}{}, is read as {tensor:?}, {} (see --normalize)",
        own[1],
        own[0],
        if orientation == Orientation::NoTransforms { "" } else { " once upright" },
        scale.describe(layout.channels)?
    ));
    Ok(tensor)
}

/// A model that takes a row of pixels does not say how wide the picture is, so nothing can be resized for it.
fn flattened(bytes: &[u8], origin: &str, dtype: DType, own: Size, len: usize, formats: &Formats) -> Result<Tensor> {
    let pixels = own[0] * own[1];
    if len != pixels && len != 3 * pixels {
        bail!(
            Error::input(format_args!("its {} × {} pixels don't make a row of {len} values", own[1], own[0]))
                .with_hint("give it the size that the model was trained on")
        );
    }
    let picture = Fact::new(dtype, [1, own[0], own[1], len / pixels]);
    Ok(decode(bytes, origin, &picture, formats)?.reshaped(&[1, len])?)
}

/// If the model fixes one side only, the other keeps the proportions.
fn target_size([height, width]: Size, layout: &Layout) -> Size {
    match (layout.height, layout.width) {
        (Some(new_height), Some(new_width)) => [new_height, new_width],
        (Some(new), None) => [new, scaled(width, new, height)],
        (None, Some(new)) => [scaled(height, new, width), new],
        (None, None) => [height, width],
    }
}

/// The least size of the picture's own proportions that covers the target.
fn covering([height, width]: Size, target: Size) -> Size {
    [scaled(height, target[1], width).max(target[0]), scaled(width, target[0], height).max(target[1])]
}

fn scaled(side: usize, new: usize, old: usize) -> usize {
    (side as f64 * new as f64 / old as f64).round().max(1.0) as usize
}

/// Gives floats from 0 to 255. The filter is Pillow's bilinear one, in which every pixel counts.
fn resized(stored: Tensor, size: Size) -> Result<Tensor> {
    let mut pixels = stored.cast(DType::F32)?;
    if stored.dtype() == DType::U16 {
        pixels.values_mut::<f32>().iter_mut().for_each(|pixel| *pixel /= 257.0);
    }
    let resize = Resize {
        axes: vec![0, 1],
        target: Target::Sizes,
        coordinates: Coordinates::HalfPixel,
        interpolation: Interpolation::Linear,
        antialias: true,
        excludes_outside: true,
    };
    Ok(evaluate(&resize, &mut [pixels, Tensor::vector(&size.map(|side| side as i64))])?.swap_remove(0))
}

/// Whether to swap rows with columns, and then to reverse the rows and the columns.
fn moves(orientation: Orientation) -> [bool; 3] {
    match orientation {
        Orientation::NoTransforms => [false, false, false],
        Orientation::FlipHorizontal => [false, false, true],
        Orientation::FlipVertical => [false, true, false],
        Orientation::Rotate180 => [false, true, true],
        Orientation::Rotate90FlipH => [true, false, false],
        Orientation::Rotate90 => [true, false, true],
        Orientation::Rotate270 => [true, true, false],
        Orientation::Rotate270FlipH => [true, true, true],
    }
}

fn turned([height, width]: Size, orientation: Orientation) -> Size {
    if moves(orientation)[0] { [width, height] } else { [height, width] }
}

fn upright(mut pixels: ArrayView3<f32>, orientation: Orientation) -> ArrayView3<f32> {
    let [swaps, reversals @ ..] = moves(orientation);
    if swaps {
        pixels.swap_axes(0, 1);
    }
    (0..2).filter(|&axis| reversals[axis]).for_each(|axis| pixels.invert_axis(Axis(axis)));
    pixels
}
