//! Encoding images as files.

use bytes::Bytes;

use super::codecs::encode;
use crate::error::{Result, ensure};
use crate::graph::{Context, Fact, Facts, Op, Tensors, one};
use crate::tensor::{DType, Tensor};

/// From `[..., height, width, channels]` to a string for each image. JPEG takes its quality as a second input.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) enum EncodeImage {
    /// With zlib's level of compression, if it is not the default.
    Png(Option<u8>),
    Jpeg(JpegSettings),
}

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub(crate) struct JpegSettings {
    pub(crate) is_progressive: bool,
    /// Whether the Huffman tables are fitted to the image.
    pub(crate) optimizes_size: bool,
    pub(crate) halves_chroma: bool,
    /// JFIF's number for the unit, and the pixels in one unit across and down.
    pub(crate) density: (u8, u16, u16),
    pub(crate) xmp: Bytes,
}

impl Op for EncodeImage {
    fn infer(&self, inputs: &[Fact]) -> Result<Facts> {
        let is_png = matches!(self, Self::Png(_));
        ensure!(inputs.len() == if is_png { 1 } else { 2 }, "it has the wrong number of inputs");
        let x = &inputs[0];
        ensure!(x.dtype == DType::U8 || (is_png && x.dtype == DType::U16), "{x} can't be encoded");
        let Some(dims) = &x.dims else { return one(Fact::any(DType::String)) };
        ensure!(dims.len() >= 3, "an image has a height, a width and channels, but this is {x}");
        let allowed: &[usize] = if is_png { &[1, 2, 3, 4] } else { &[1, 3] };
        let fits = x.dim(-1).size().is_none_or(|channels| allowed.contains(&channels));
        ensure!(fits, "the number of channels must be one of {allowed:?}, but the image is {x}");
        ensure!(!x.dim(-3).is(0) && !x.dim(-2).is(0), "the image has no pixels");
        one(Fact::new(DType::String, &dims[..dims.len() - 3]))
    }

    fn eval(&self, _: &mut Context, inputs: &mut [Tensor]) -> Result<Tensors> {
        let x = &inputs[0];
        let quality = inputs.get(1).map_or(Ok(0), Tensor::int)?;
        ensure!((0..=100).contains(&quality), "the quality must be from 0 to 100, but it is {quality}");
        let (batch, shape) = x.shape().split_at(x.rank() - 3);
        let starts = (0..x.len()).step_by(shape.iter().product());
        let files = starts.map(|start| encode(self, &x.window(start, shape)?, quality as u8));
        one(Tensor::from_strings(batch, files.collect::<Result<Vec<_>>>()?)?)
    }
}
