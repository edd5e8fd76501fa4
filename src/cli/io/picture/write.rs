//! From a tensor to a PNG file.

use std::io::Write;

use anyhow::{Context, Result, ensure};
use image::codecs::png::PngEncoder;
use image::{ExtendedColorType, ImageEncoder};

use super::layout::Layout;
use super::resize::Depth;
use crate::cli::io::Formats;
use crate::graph::Fact;
use crate::tensor::{DType, Tensor};

pub(in crate::cli::io) fn write(writer: impl Write, tensor: &Tensor, formats: &Formats) -> Result<()> {
    let no_picture = || format!("{tensor:?} is not one picture of 1, 3 or 4 channels");
    let layout = Layout::of(&Fact::form_of(tensor)).with_context(no_picture)?;
    let (height, width) = layout.height.zip(layout.width).with_context(no_picture)?;
    let has_brightness = tensor.dtype().is_real() || tensor.dtype() == DType::Bool;
    ensure!(has_brightness && layout.shape(height, width) == tensor.shape(), no_picture());

    let depth = if tensor.dtype() == DType::U16 { Depth::Sixteen } else { Depth::Eight };
    let scale = formats.pictures.scale(tensor.dtype(), depth);
    let values = tensor.cast(DType::F32)?;
    let mut pixels = vec![0u16; tensor.len()];
    let mut clipped = 0;
    for (index, channel) in scale.channels(layout.channels)?.into_iter().enumerate() {
        let (start, step) = layout.walk(index, height * width);
        let values = values.values::<f32>()[start..].iter().step_by(step);
        for (pixel, value) in pixels[channel.stored..].iter_mut().step_by(layout.channels).zip(values) {
            let brightness = (value * channel.deviation + channel.mean).round();
            clipped += usize::from(!(0.0..=scale.white).contains(&brightness));
            *pixel = brightness.clamp(0.0, scale.white) as u16;
        }
    }
    let clipping = if clipped > 0 { format!("; {clipped} values lie outside and are clipped") } else { String::new() };
    let range = scale.describe(layout.channels)?;
    formats.note(format_args!("{tensor:?} is drawn as {range}{clipping} (see --denormalize)"));
    let is_deep = scale.white > 255.0;
    let colour = match (layout.channels, is_deep) {
        (1, false) => ExtendedColorType::L8,
        (3, false) => ExtendedColorType::Rgb8,
        (_, false) => ExtendedColorType::Rgba8,
        (1, true) => ExtendedColorType::L16,
        (3, true) => ExtendedColorType::Rgb16,
        (_, true) => ExtendedColorType::Rgba16,
    };
    let pixels = Tensor::vector(&pixels).cast(if is_deep { DType::U16 } else { DType::U8 })?;
    Ok(PngEncoder::new(writer).write_image(pixels.bytes(), width.try_into()?, height.try_into()?, colour)?)
}
