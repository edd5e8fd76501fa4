//! From a tensor to a PNG file.

use std::io::Write;

use anyhow::{Context, Result, ensure};
use image::codecs::png::PngEncoder;
use image::{ExtendedColorType, ImageEncoder};

use super::layout::Layout;
use crate::graph::Fact;
use crate::io::Formats;
use crate::tensor::{DType, Tensor};

pub(in crate::io) fn write(writer: impl Write, tensor: &Tensor, formats: &Formats) -> Result<()> {
    let no_picture = || format!("{tensor:?} is not one picture of 1, 3 or 4 channels");
    let layout = Layout::of(&Fact::form_of(tensor)).with_context(no_picture)?;
    let (height, width) = layout.height.zip(layout.width).with_context(no_picture)?;
    let has_brightness = tensor.dtype().is_real() || tensor.dtype() == DType::Bool;
    ensure!(has_brightness && layout.shape(height, width) == tensor.shape(), no_picture());

    let (scale, values) = (formats.pictures.scale(tensor.dtype()), tensor.cast(DType::F32)?);
    let (mut pixels, mut clipped) = (vec![0u8; tensor.len()], 0);
    for (index, channel) in scale.channels(layout.channels)?.into_iter().enumerate() {
        let (start, step) = layout.walk(index, height * width);
        let values = values.values::<f32>()[start..].iter().step_by(step);
        for (pixel, value) in pixels[channel.stored..].iter_mut().step_by(layout.channels).zip(values) {
            let brightness = (value * channel.deviation + channel.mean).round();
            clipped += usize::from(!(0.0..=255.0).contains(&brightness));
            *pixel = brightness as u8;
        }
    }
    let clipping = if clipped > 0 { format!("; {clipped} values lie outside and are clipped") } else { String::new() };
    let range = scale.describe(layout.channels)?;
    formats.note(format_args!("{tensor:?} is drawn as {range}{clipping} (see --denormalize)"));
    let colour = match layout.channels {
        1 => ExtendedColorType::L8,
        3 => ExtendedColorType::Rgb8,
        _ => ExtendedColorType::Rgba8,
    };
    Ok(PngEncoder::new(writer).write_image(&pixels, width.try_into()?, height.try_into()?, colour)?)
}
