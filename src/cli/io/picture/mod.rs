//! Picture files as a model's tensors, and back.

mod layout;
mod read;
mod resize;
mod scale;
mod write;

use clap::{Args, ValueEnum};
use serde::Serialize;

pub(super) use self::read::decode;
use self::resize::Depth;
use self::scale::{Preset, Scale};
pub(super) use self::write::write;
use crate::tensor::DType;

/// The endings of files that are pictures.
pub(crate) const ENDINGS: [&str; 12] =
    ["jpg", "jpeg", "jfif", "png", "bmp", "gif", "webp", "tif", "tiff", "pgm", "ppm", "jp2"];

#[derive(Args, Clone, Default, Serialize)]
#[command(next_help_heading = "Pictures and sounds")]
pub(super) struct Pictures {
    /// The numbers that pixels become [default: unit for floats, bytes for integers]
    #[arg(long, value_name = "PRESET")]
    normalize: Option<Preset>,
    /// What to subtract from pixels of 0 to 255: one number, or one for each channel [default: 0]
    #[arg(long, value_name = "M,M,M", value_delimiter = ',', conflicts_with = "normalize", allow_hyphen_values = true)]
    mean: Vec<f32>,
    /// What to divide them by after that [default: 1]
    #[arg(long, value_name = "S,S,S", value_delimiter = ',', conflicts_with = "normalize")]
    std: Vec<f32>,
    /// The model's channels are blue, green, red
    #[arg(long)]
    bgr: bool,
    /// How a picture of other proportions gets the input's size
    #[arg(long, value_name = "WAY", default_value = "stretch")]
    resize: Option<Fitting>,
    /// The numbers that pixels are in outputs that are saved or expected as pictures [default: as for inputs]
    #[arg(long, value_name = "PRESET")]
    denormalize: Option<Preset>,
}

#[derive(Clone, Copy, PartialEq, Eq, Serialize, ValueEnum)]
#[serde(rename_all = "lowercase")]
enum Fitting {
    /// Change its proportions
    Stretch,
    /// Keep them, and take the middle
    Crop,
}

impl Pictures {
    /// A reference is never resized.
    pub(super) fn of_outputs(&self) -> Self {
        match self.denormalize {
            Some(preset) => Self { normalize: Some(preset), resize: None, ..self.clone() },
            None => Self { resize: None, ..self.clone() },
        }
    }

    /// By default, integers that are wider than a byte are the file's own pixels, whatever their depth.
    fn scale(&self, dtype: DType, depth: Depth) -> Scale {
        let or = |values: &[f32], default| if values.is_empty() { vec![default] } else { values.to_vec() };
        let scale = match self.normalize {
            Some(preset) => preset.into(),
            None if self.mean.len() + self.std.len() > 0 => {
                Scale { mean: or(&self.mean, 0.0), deviation: or(&self.std, 1.0), ..Preset::Bytes.into() }
            }
            None if dtype.is_integer() && dtype.width() > Some(1) => {
                Scale { white: depth.white().into(), ..Preset::Bytes.into() }
            }
            None if dtype.is_integer() => Preset::Bytes.into(),
            None => Preset::Unit.into(),
        };
        Scale { is_bgr: scale.is_bgr || self.bgr, ..scale }
    }
}
