//! JPEG, by a port of the libjpeg-turbo that TensorFlow and Pillow use, so that the pixels are the same.

use libjpeg_turbo_rs::{DctMethod, Decoder, PixelFormat, ScalingFactor};

use super::codecs::{check_size, damaged};
use super::{DecodeImage, JpegOptions, Manner};
use crate::error::Result;
use crate::tensor::{DType, Tensor};

/// Each scan of a progressive file goes over the whole image. Real files have about ten.
const MOST_SCANS: u32 = 256;

pub(super) fn jpeg_shape(bytes: &[u8]) -> Result<Tensor> {
    let decoder = Decoder::new(bytes).map_err(damaged)?;
    let header = decoder.header();
    Ok(Tensor::vector(&[header.height.into(), header.width.into(), header.components.len() as i64]))
}

pub(super) fn decode(request: &DecodeImage, bytes: &[u8]) -> Result<Tensor> {
    let mut decoder = Decoder::new(bytes).map_err(damaged)?;
    let header = decoder.header();
    check_size(1, header.height.into(), header.width.into())?;
    let (options, wants_luma) = match request.manner {
        Manner::TensorFlow(options) => (options, request.channels == Some(1)),
        Manner::Pillow => (JpegOptions { ratio: 1, fast_dct: false, smooth_chroma: true, recovers: false }, false),
    };
    let format = match header.components.len() {
        4 => PixelFormat::Cmyk,
        components if components == 1 || wants_luma => PixelFormat::Grayscale,
        _ => PixelFormat::Rgb,
    };
    decoder.set_output_format(format);
    decoder.set_scale(ScalingFactor::try_new(1, options.ratio).map_err(damaged)?);
    decoder.set_dct_method(if options.fast_dct { DctMethod::IsFast } else { DctMethod::IsLow });
    decoder.set_fast_upsample(!options.smooth_chroma);
    decoder.set_lenient(options.recovers);
    decoder.set_scan_limit(MOST_SCANS);
    let image = decoder.decode_image().map_err(damaged)?;
    let (channels, data) = match format {
        PixelFormat::Cmyk => (3, image.data.chunks(4).flat_map(from_inverted_cmyk).collect()),
        _ => (format.bytes_per_pixel(), image.data),
    };
    Tensor::from_byte_vec(DType::U8, &[1, image.height, image.width, channels], data)
}

/// Adobe's programs, which write nearly all such files, store 255 for no ink.
fn from_inverted_cmyk(inks: &[u8]) -> [u8; 3] {
    [0, 1, 2].map(|colour| (u16::from(inks[colour]) * u16::from(inks[3]) / 255) as u8)
}
