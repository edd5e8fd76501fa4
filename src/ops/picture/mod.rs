//! Decoding and encoding image files.

#[cfg(feature = "images")]
mod codecs;
mod encode;
#[cfg(feature = "images")]
mod encoders;
#[cfg(feature = "images")]
mod grey;
#[cfg(feature = "images")]
mod jpeg;

use self::codecs::{decode, jpeg_shape};
#[cfg(feature = "cli")]
pub(crate) use self::codecs::{orientation, stored_pixels};
pub(crate) use self::encode::{EncodeImage, JpegSettings};
use crate::error::{ErrorKind, Result, ensure};
use crate::graph::{Context, Dim, Fact, Facts, Op, Tensors, exactly, one};
use crate::tensor::{DType, Tensor};

#[cfg(not(feature = "images"))]
mod codecs {
    use super::{DecodeImage, EncodeImage, Result, Tensor};

    pub(super) fn encode(_: &EncodeImage, _: &Tensor, _: u8) -> Result<Vec<u8>> {
        Err(no_codecs())
    }

    pub(super) fn decode(_: &DecodeImage, _: &[u8]) -> Result<(Tensor, bool)> {
        Err(no_codecs())
    }

    pub(super) fn jpeg_shape(_: &[u8]) -> Result<Tensor> {
        Err(no_codecs())
    }

    fn no_codecs() -> crate::Error {
        crate::Error::unsupported("this build has no image codecs").with_hint("enable the `images` feature")
    }
}

/// From a file's bytes, as one string or a vector of `uint8`, to `[height, width, channels]`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct DecodeImage {
    /// Grey, grey and alpha, RGB or RGBA; if `None`, what the file has.
    pub(crate) channels: Option<usize>,
    /// `uint8`, `uint16`, or `float32` from 0 to 1.
    pub(crate) dtype: DType,
    pub(crate) frames: Frames,
    pub(crate) manner: Manner,
}

/// When the result has an axis for the frames of an animation in front.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Frames {
    /// Never: only the first frame is read.
    First,
    Always,
    /// For the formats that can hold animations.
    ByFormat,
}

/// Whose results are matched, where decoders differ.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Manner {
    TensorFlow(JpegOptions),
    /// ONNX's reference. A file that can't be decoded gives an empty image.
    Pillow,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct JpegOptions {
    /// 1, 2, 4 or 8: the factor by which the image shrinks.
    pub(crate) ratio: u32,
    pub(crate) fast_dct: bool,
    pub(crate) smooth_chroma: bool,
    /// Whether a file that ends early is accepted.
    pub(crate) recovers: bool,
}

fn check_contents(inputs: &[Fact]) -> Result<()> {
    let [contents] = exactly(inputs)?;
    let is_file = contents.admits(&Fact::scalar(DType::String)) || contents.admits(&Fact::of_rank(DType::U8, 1));
    ensure!(is_file, "expected the bytes of one file, but found {contents}");
    Ok(())
}

fn contents(tensor: &Tensor) -> &[u8] {
    tensor.strings().map_or(tensor.bytes(), |strings| &strings[0])
}

impl Op for DecodeImage {
    fn infer(&self, inputs: &[Fact]) -> Result<Facts> {
        check_contents(inputs)?;
        ensure!(matches!(self.dtype, DType::U8 | DType::U16 | DType::F32), "an image can't be {}", self.dtype);
        ensure!(self.channels.is_none_or(|count| (1..=4).contains(&count)), "an image has from 1 to 4 channels");
        let dims = [Dim::Unknown, Dim::Unknown, Dim::Unknown, self.channels.map_or(Dim::Unknown, Dim::from)];
        one(match self.frames {
            Frames::First => Fact::new(self.dtype, &dims[1..]),
            Frames::Always => Fact::new(self.dtype, dims),
            Frames::ByFormat => Fact::any(self.dtype),
        })
    }

    fn eval(&self, _: &mut Context, inputs: &mut [Tensor]) -> Result<Tensors> {
        let (frames, is_animation) = match decode(self, contents(&inputs[0])) {
            Err(error) if self.manner == Manner::Pillow && error.kind() == ErrorKind::Invalid => {
                return one(Tensor::zeros(self.dtype, &[0, 0, self.channels.unwrap_or(0)])?);
            }
            decoded => decoded?,
        };
        let keeps_axis = self.frames == Frames::Always || (self.frames == Frames::ByFormat && is_animation);
        one(if keeps_axis { frames } else { frames.window(0, &frames.shape()[1..])? })
    }
}

/// The height, the width and the channels of a JPEG file, as `int64`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct JpegShape;

impl Op for JpegShape {
    fn infer(&self, inputs: &[Fact]) -> Result<Facts> {
        check_contents(inputs)?;
        one(Fact::new(DType::I64, [3]))
    }

    fn eval(&self, _: &mut Context, inputs: &mut [Tensor]) -> Result<Tensors> {
        one(jpeg_shape(contents(&inputs[0]))?)
    }
}
