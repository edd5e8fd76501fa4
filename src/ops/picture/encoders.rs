//! Writing PNG and JPEG files.

use std::fmt::Display;

use libjpeg_turbo_rs::{Encoder, PixelFormat, Subsampling};
use png::{BitDepth, ColorType, DeflateCompression};

use super::{EncodeImage, JpegSettings};
use crate::error::{Error, Result};
use crate::tensor::{DType, Tensor};

fn failed(cause: impl Display) -> Error {
    Error::invalid(format_args!("the image can't be encoded: {cause}"))
}

/// The image is `[height, width, channels]`, and has passed the operator's shape rule.
pub(super) fn encode(request: &EncodeImage, image: &Tensor, quality: u8) -> Result<Vec<u8>> {
    match request {
        EncodeImage::Png(level) => png(image, *level),
        EncodeImage::Jpeg(settings) => jpeg(image, settings, quality),
    }
}

fn png(image: &Tensor, level: Option<u8>) -> Result<Vec<u8>> {
    let side = |axis: usize| u32::try_from(image.shape()[axis]).map_err(failed);
    let colours = [ColorType::Grayscale, ColorType::GrayscaleAlpha, ColorType::Rgb, ColorType::Rgba];
    let mut file = Vec::new();
    let mut encoder = png::Encoder::new(&mut file, side(1)?, side(0)?);
    encoder.set_color(colours[image.shape()[2] - 1]);
    encoder.set_deflate_compression(match level {
        Some(0) => DeflateCompression::NoCompression,
        level => DeflateCompression::Level(level.unwrap_or(6)),
    });
    let pixels = if image.dtype() == DType::U16 {
        encoder.set_depth(BitDepth::Sixteen);
        image.values::<u16>().iter().flat_map(|sample| sample.to_be_bytes()).collect()
    } else {
        image.bytes().to_vec()
    };
    let mut writer = encoder.write_header().map_err(failed)?;
    writer.write_image_data(&pixels).map_err(failed)?;
    writer.finish().map_err(failed)?;
    Ok(file)
}

fn jpeg(image: &Tensor, settings: &JpegSettings, quality: u8) -> Result<Vec<u8>> {
    let is_grey = image.shape()[2] == 1;
    let format = if is_grey { PixelFormat::Grayscale } else { PixelFormat::Rgb };
    let (unit, across, down) = settings.density;
    let mut encoder = Encoder::new(image.bytes(), image.shape()[1], image.shape()[0], format)
        .quality(quality.max(1))
        .force_baseline(true)
        .subsampling(if settings.halves_chroma && !is_grey { Subsampling::S420 } else { Subsampling::S444 })
        .progressive(settings.is_progressive)
        .optimize_huffman(settings.optimizes_size)
        .density(unit, across, down);
    if !settings.xmp.is_empty() {
        encoder = encoder.xmp_data(&settings.xmp);
    }
    encoder.encode().map_err(failed)
}
