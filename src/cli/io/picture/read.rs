//! From a picture file to the tensor that a model wants.

use anyhow::{Context, Result, bail, ensure};
use image::metadata::Orientation;
use ndarray::{ArrayView3, Axis};

use super::Fitting;
use super::layout::{Layout, Order};
use super::resize::{Depth, Side, resize};
use crate::cli::io::Formats;
use crate::error::Error;
use crate::graph::Fact;
use crate::interchange::convert::checked_cast;
use crate::ops::picture::{orientation, stored_pixels};
use crate::tensor::{DType, Tensor, checked_len};

/// Height and width.
type Size = [usize; 2];

pub(in crate::cli::io) fn decode(bytes: &[u8], origin: &str, wanted: &Fact, formats: &Formats) -> Result<Tensor> {
    let dtype = if wanted.dtype == DType::Unknown { DType::F32 } else { wanted.dtype };
    ensure!(dtype.is_real(), "a picture can't stand for this type");
    let layout = Layout::of(wanted).context("the shape has no height, width and axis of 1, 3 or 4 channels")?;
    let stored = stored_pixels(bytes, layout.channels)?;
    ensure!(!stored.is_empty(), "the picture has no pixels");
    let depth = if stored.dtype() == DType::U16 { Depth::Sixteen } else { Depth::Eight };
    let stored = stored.cast(DType::U16)?;
    let orientation = orientation(bytes);
    let upright = upright(stored.view()?.into_dimensionality()?, orientation);
    let own = [upright.len_of(Axis(0)), upright.len_of(Axis(1))];
    if let ([Some(1) | None, Some(len)], Order::Plane) = ([layout.height, layout.width], layout.order)
        && wanted.rank() == Some(2)
        && own[0] > 1
    {
        return flattened(bytes, origin, dtype, own, len, formats);
    }
    let size = formats.pictures.resize.map_or(own, |_| target_size(own, &layout));
    let covering = if formats.pictures.resize == Some(Fitting::Crop) { covering(own, size) } else { size };
    let shape = layout.shape(size[0], size[1]);
    checked_len(dtype, &shape)?;
    let pixels = resize(upright, &Side::middle(covering[0], size[0]), &Side::middle(covering[1], size[1]), depth)?;

    let scale = formats.pictures.scale(dtype, depth);
    let levels_per_unit = f64::from(depth.white()) / f64::from(scale.white);
    let mut tensor = Tensor::zeros(DType::F64, &shape)?;
    for (index, channel) in scale.channels(layout.channels)?.into_iter().enumerate() {
        let (start, step) = layout.walk(index, size[0] * size[1]);
        let values = tensor.values_mut::<f64>()[start..].iter_mut().step_by(step);
        for (value, &pixel) in values.zip(pixels.index_axis(Axis(2), channel.stored)) {
            let mut brightness = f64::from(pixel) / levels_per_unit;
            if dtype.is_integer() {
                brightness = brightness.round();
            }
            *value = (brightness - f64::from(channel.mean)) / f64::from(channel.deviation);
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

fn upright(mut pixels: ArrayView3<u16>, orientation: Orientation) -> ArrayView3<u16> {
    let [swaps, reversals @ ..] = moves(orientation);
    if swaps {
        pixels.swap_axes(0, 1);
    }
    (0..2).filter(|&axis| reversals[axis]).for_each(|axis| pixels.invert_axis(Axis(axis)));
    pixels
}
