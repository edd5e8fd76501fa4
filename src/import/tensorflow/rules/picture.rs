//! Decoding and encoding image files. As in TensorFlow, each decoder takes every format, whatever its name says.

use crate::builder::Value;
use crate::error::{Result, ensure};
use crate::import::node::Node;
use crate::import::rule::{Rule, rule};
use crate::ops::picture::{DecodeImage, EncodeImage, Frames, JpegOptions, JpegSettings, JpegShape, Manner};
use crate::tensor::DType;

pub(super) const RULES: &[Rule] = &[
    rule(&["DecodeJpeg", "DecodePng", "DecodeBmp"], |node| decode(node, Frames::First)),
    rule(&["DecodeGif", "DecodeWebP"], |node| decode(node, Frames::Always)),
    rule(&["DecodeImage"], decode_image),
    rule(&["DecodeAndCropJpeg"], decode_and_crop),
    rule(&["ExtractJpegShape"], |node| Ok(node.emit(JpegShape)?.cast(node.attr_or("output_type", DType::I32)?))),
    rule(&["EncodePng"], encode_png),
    rule(&["EncodeJpeg", "EncodeJpegVariableQuality"], encode_jpeg),
];

fn decode(node: Node, frames: Frames) -> Result<Value> {
    node.ignore("acceptable_fraction");
    let ratio = node.attr_or("ratio", 1usize)? as u32;
    ensure!(matches!(ratio, 1 | 2 | 4 | 8), "the ratio must be 1, 2, 4 or 8, but it is {ratio}");
    let jpeg = JpegOptions {
        ratio,
        fast_dct: node.choice("dct_method", &[("", true), ("INTEGER_FAST", true), ("INTEGER_ACCURATE", false)])?,
        smooth_chroma: node.attr_or("fancy_upscaling", true)?,
        recovers: node.attr_or("try_recover_truncated", false)?,
    };
    let channels = node.attr_or("channels", if node.operator() == "DecodeGif" { 3 } else { 0 })?;
    let channels = Some(channels).filter(|&count| count > 0);
    let dtype = node.attr_or("dtype", DType::U8)?;
    Ok(node.input(0)?.apply(DecodeImage { channels, dtype, frames, manner: Manner::TensorFlow(jpeg) }))
}

fn decode_image(node: Node) -> Result<Value> {
    decode(node, if node.attr_or("expand_animations", true)? { Frames::ByFormat } else { Frames::First })
}

fn decode_and_crop(node: Node) -> Result<Value> {
    let image = decode(node, Frames::First)?;
    let window = node.input(1)?.cast(DType::I64).reshape([2, 2]);
    let start = window.gather(0, 0);
    let size = window.gather(1, 0);
    let end = start + size;
    let is_inside = start.greater_equal(0) & size.greater(0) & end.less_equal(image.shape().slice(0, 0, 2));
    node.builder().require(is_inside, "the window must lie inside the image");
    Ok((0..2).fold(image, |image, axis| image.slice(axis, start.gather(axis, 0), end.gather(axis, 0))))
}

fn encode_png(node: Node) -> Result<Value> {
    let level = node.attr_or("compression", -1i64)?;
    ensure!((-1..=9).contains(&level), "the compression must be from -1 to 9, but it is {level}");
    node.emit(EncodeImage::Png(level.try_into().ok()))
}

fn encode_jpeg(node: Node) -> Result<Value> {
    let builder = node.builder();
    let image = node.input(0)?.of_rank(3);
    if let Some(channels) = node.choice("format", &[("", None), ("grayscale", Some(1)), ("rgb", Some(3))])? {
        builder.require(image.size(2).equal(channels), "the image doesn't have the channels of its `format`");
    }
    let quality = node.optional(1).unwrap_or(builder.int(node.attr_or("quality", 95)?));
    let density = |name| node.attr_or(name, 300).map(|count: usize| count as u16);
    let settings = JpegSettings {
        is_progressive: node.attr_or("progressive", false)?,
        optimizes_size: node.attr_or("optimize_size", false)?,
        halves_chroma: node.attr_or("chroma_downsampling", true)?,
        density: (node.choice("density_unit", &[("in", 1), ("cm", 2)])?, density("x_density")?, density("y_density")?),
        xmp: node.attr_or("xmp_metadata", Default::default())?,
    };
    Ok(builder.apply(EncodeImage::Jpeg(settings), &[image, quality]))
}
