//! Picks the codec for a file, and brings its pixels to the channels and the type that are asked for.

use std::fmt::Display;
use std::io::Cursor;

use image::codecs::gif::GifDecoder;
use image::codecs::webp::WebPDecoder;
#[cfg(feature = "cli")]
use image::metadata::Orientation;
use image::{AnimationDecoder, ImageDecoder, ImageFormat, ImageReader, Limits};

pub(super) use super::encoders::encode;
use super::grey::LinearLight;
pub(super) use super::jpeg::jpeg_shape;
use super::{DecodeImage, Frames, Manner, jpeg};
use crate::error::{Error, Result, bail, ensure};
use crate::limits;
use crate::tensor::{DType, Tensor};

const JPEG_2000_SIGNATURES: [&[u8]; 2] = [b"\0\0\0\x0cjP  ", b"\xff\x4f\xff\x51"];

pub(super) fn damaged(cause: impl Display) -> Error {
    Error::invalid(format_args!("the image can't be decoded: {cause}"))
}

pub(super) fn check_size(frames: usize, height: usize, width: usize) -> Result<()> {
    let limit = limits::current().image_pixels;
    if frames.saturating_mul(height).saturating_mul(width) > limit {
        let message = format_args!("{frames} frames of {width} × {height} are over the limit of {limit} pixels");
        return Err(limits::over("Limits::image_pixels", message));
    }
    Ok(())
}

/// Gives `[frames, height, width, channels]`, and whether the format can hold animations.
pub(super) fn decode(request: &DecodeImage, bytes: &[u8]) -> Result<(Tensor, bool)> {
    let format = image::guess_format(bytes).ok();
    let pixels = with_depth(frames(request, format, bytes)?, request.dtype, format == Some(ImageFormat::Png))?;
    Ok((pixels, matches!(format, Some(ImageFormat::Gif | ImageFormat::WebP))))
}

/// The first frame as Pillow gives it: `[height, width, channels]` of `uint8` or, for a deep file, of `uint16`.
#[cfg(feature = "cli")]
pub(crate) fn stored_pixels(bytes: &[u8], channels: usize) -> Result<Tensor> {
    let channels = Some(channels);
    let manner = Manner::Pillow;
    let request = DecodeImage { channels, dtype: DType::U8, frames: Frames::First, manner };
    let frames = frames(&request, image::guess_format(bytes).ok(), bytes)?;
    frames.window(0, &frames.shape()[1..])
}

/// How the file's EXIF data says to turn it.
#[cfg(feature = "cli")]
pub(crate) fn orientation(bytes: &[u8]) -> Orientation {
    let stated = image::guess_format(bytes).ok().and_then(|format| match format {
        ImageFormat::Jpeg => Orientation::from_exif(libjpeg_turbo_rs::Decoder::new(bytes).ok()?.exif_orientation()?),
        _ => ImageReader::with_format(Cursor::new(bytes), format).into_decoder().ok()?.orientation().ok(),
    });
    stated.unwrap_or(Orientation::NoTransforms)
}

/// The frames, with the channels that are asked for, in the file's own depth.
fn frames(request: &DecodeImage, format: Option<ImageFormat>, bytes: &[u8]) -> Result<Tensor> {
    let most_frames = if request.frames == Frames::First { 1 } else { usize::MAX };
    let pixels = match format {
        Some(ImageFormat::Jpeg) => jpeg::decode(request, bytes)?,
        Some(ImageFormat::Gif) => {
            let decoder = GifDecoder::new(Cursor::new(bytes)).map_err(damaged)?;
            animation(decoder.dimensions(), decoder, most_frames)?
        }
        Some(ImageFormat::WebP) => match WebPDecoder::new(Cursor::new(bytes)).map_err(damaged)? {
            decoder if decoder.has_animation() => animation(decoder.dimensions(), decoder, most_frames)?,
            decoder => still(decoder)?,
        },
        Some(format) if format.reading_enabled() => {
            let mut reader = ImageReader::with_format(Cursor::new(bytes), format);
            reader.limits(allocation_limits());
            still(reader.into_decoder().map_err(damaged)?)?
        }
        Some(format) => {
            return Err(Error::unsupported(format_args!("images of the format {format:?} are not supported")));
        }
        None if JPEG_2000_SIGNATURES.iter().any(|signature| bytes.starts_with(signature)) => jpeg_2000(bytes)?,
        None => bail!("the bytes are no JPEG, PNG, GIF, BMP, WebP, TIFF, PNM or JPEG 2000 file"),
    };
    let channels = request.channels.or(stated_channels(format, bytes)).unwrap_or(pixels.shape()[3]);
    let mixes_grey = channels < 3 && pixels.shape()[3] >= 3;
    let light = match (format, request.manner) {
        (Some(ImageFormat::Png), Manner::TensorFlow(_)) if mixes_grey => LinearLight::of_png(bytes, request.dtype),
        _ => None,
    };
    with_channels(pixels, channels, request.manner, light.as_ref())
}

/// TensorFlow counts channels by the header, where the codecs expand grey palettes and transparent colours.
fn stated_channels(format: Option<ImageFormat>, bytes: &[u8]) -> Option<usize> {
    let png_colour_type = bytes.get(25);
    let bmp_bits = bytes.get(28);
    match (format?, png_colour_type, bmp_bits) {
        (ImageFormat::Png, Some(0), _) | (ImageFormat::Bmp, _, Some(8)) => Some(1),
        (ImageFormat::Png, Some(2), _) | (ImageFormat::Gif, ..) => Some(3),
        (ImageFormat::Bmp, _, Some(32)) => Some(4),
        _ => None,
    }
}

fn allocation_limits() -> Limits {
    let mut limits = Limits::no_limits();
    limits.max_alloc = Some(limits::current().tensor_bytes as u64);
    limits
}

fn still(decoder: impl ImageDecoder) -> Result<Tensor> {
    let (width, height) = decoder.dimensions();
    let colour = decoder.color_type();
    check_size(1, height as usize, width as usize)?;
    let dtype = match colour.bytes_per_pixel() / colour.channel_count() {
        1 => DType::U8,
        2 => DType::U16,
        _ => return Err(Error::unsupported("images of floats are not supported")),
    };
    let mut pixels = Tensor::zeros(dtype, &[1, height as usize, width as usize, colour.channel_count().into()])?;
    decoder.read_image(pixels.bytes_mut()).map_err(damaged)?;
    Ok(pixels)
}

fn animation<'a>((width, height): (u32, u32), decoder: impl AnimationDecoder<'a>, most: usize) -> Result<Tensor> {
    let height = height as usize;
    let width = width as usize;
    let mut pixels = Vec::new();
    let mut count = 0;
    check_size(1, height, width)?;
    for frame in decoder.into_frames().take(most) {
        count += 1;
        check_size(count, height, width)?;
        pixels.extend_from_slice(frame.map_err(damaged)?.buffer());
    }
    ensure!(count > 0, "the animation has no frames");
    Tensor::from_byte_vec(DType::U8, &[count, height, width, 4], pixels)
}

fn jpeg_2000(bytes: &[u8]) -> Result<Tensor> {
    let image = hayro_jpeg2000::Image::new(bytes, &Default::default()).map_err(damaged)?;
    let height = image.height() as usize;
    let width = image.width() as usize;
    check_size(1, height, width)?;
    let colours = usize::from(image.color_space().num_channels());
    if !matches!(colours, 1 | 3) {
        return Err(Error::unsupported(format_args!("JPEG 2000 images with {colours} colours are not supported")));
    }
    let shape = [1, height, width, colours + usize::from(image.has_alpha())];
    Tensor::from_byte_vec(DType::U8, &shape, image.decode().map_err(damaged)?)
}

fn with_channels(pixels: Tensor, channels: usize, manner: Manner, light: Option<&LinearLight>) -> Result<Tensor> {
    let stored = pixels.shape()[3];
    if stored == channels {
        return Ok(pixels);
    }
    let is_deep = pixels.dtype() == DType::U16;
    // Both weigh the colours as ITU-R BT.601 does, but libpng rounds 8 bits down.
    let ([red, green, blue], rounding) = match manner {
        Manner::Pillow => ([19595, 38470, 7471], 1 << 15),
        Manner::TensorFlow(_) => ([19594, 38468, 7474], u32::from(is_deep) << 15),
    };
    let grey = |[r, g, b]: [u16; 3]| match light {
        Some(light) => light.grey([r, g, b]),
        None => ((red * u32::from(r) + green * u32::from(g) + blue * u32::from(b) + rounding) >> 16) as u16,
    };
    let wide = pixels.cast(DType::U16)?;
    let mut out = Tensor::zeros(DType::U16, &[&pixels.shape()[..3], &[channels]].concat())?;
    for (out, pixel) in out.values_mut::<u16>().chunks_mut(channels).zip(wide.values::<u16>().chunks(stored)) {
        match (channels, pixel) {
            (3.., [_, _, _, ..]) => out[..3].copy_from_slice(&pixel[..3]),
            (_, &[r, g, b, ..]) => out[0] = grey([r, g, b]),
            _ => out.fill(pixel[0]),
        }
        if channels.is_multiple_of(2) {
            out[channels - 1] = if stored.is_multiple_of(2) { pixel[stored - 1] } else { u16::MAX };
        }
    }
    out.cast(pixels.dtype())
}

/// libpng widens 255 to 65535, and TensorFlow widens the other formats by a shift.
fn with_depth(pixels: Tensor, dtype: DType, is_png: bool) -> Result<Tensor> {
    if pixels.dtype() == dtype {
        return Ok(pixels);
    }
    let factor = match (pixels.dtype(), dtype) {
        (DType::U8, DType::U16) => 256.0 + f32::from(is_png),
        (DType::U8, _) => 1.0 / 255.0,
        (_, DType::U8) => 1.0 / 256.0,
        _ => 1.0 / 65535.0,
    };
    let mut scaled = pixels.cast(DType::F32)?;
    scaled.values_mut::<f32>().iter_mut().for_each(|value| *value *= factor);
    scaled.cast(dtype)
}
