//! How a pixel's brightness becomes a model's number.

use anyhow::{Result, bail, ensure};
use clap::ValueEnum;
use serde::Serialize;

use crate::error::Error;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, ValueEnum)]
#[serde(rename_all = "lowercase")]
pub(super) enum Preset {
    /// From 0 to 1
    Unit,
    /// From -1 to 1, as MobileNet and Inception take it
    Signed,
    /// From 0 to 255
    Bytes,
    /// Less ImageNet's mean and over its deviation, as torchvision does it
    Imagenet,
    /// BGR from 0 to 255 less ImageNet's mean, as Keras's ResNet-50 and VGG take it
    Caffe,
    /// Less CLIP's mean and over its deviation
    Clip,
}

/// A value is `(pixel - mean) / deviation`, for pixels from 0 to `white`. Both lists have one number, or one for each
/// of the model's channels.
#[derive(Clone)]
pub(super) struct Scale {
    pub(super) mean: Vec<f32>,
    pub(super) deviation: Vec<f32>,
    pub(super) white: f32,
    pub(super) is_bgr: bool,
}

impl From<Preset> for Scale {
    fn from(preset: Preset) -> Self {
        let of_unit = |values: [f32; 3]| values.map(|value| value * 255.0).to_vec();
        let (mean, deviation) = match preset {
            Preset::Unit => (vec![0.0], vec![255.0]),
            Preset::Signed => (vec![127.5], vec![127.5]),
            Preset::Bytes => (vec![0.0], vec![1.0]),
            Preset::Imagenet => (of_unit([0.485, 0.456, 0.406]), of_unit([0.229, 0.224, 0.225])),
            Preset::Caffe => (vec![103.939, 116.779, 123.68], vec![1.0]),
            Preset::Clip => {
                (of_unit([0.481_454_66, 0.457_827_5, 0.408_210_73]), of_unit([0.268_629_54, 0.261_302_6, 0.275_777_1]))
            }
        };
        Self { mean, deviation, white: 255.0, is_bgr: preset == Preset::Caffe }
    }
}

/// What holds for one of the model's channels.
#[derive(Clone, Copy)]
pub(super) struct Channel {
    /// Its place in a file's pixel.
    pub(super) stored: usize,
    pub(super) mean: f32,
    pub(super) deviation: f32,
}

impl Scale {
    pub(super) fn channels(&self, count: usize) -> Result<Vec<Channel>> {
        ensure!(self.deviation.iter().all(|deviation| deviation.is_normal()), "--std can't be 0");
        let pick = |values: &[f32], channel: usize| match *values {
            [value] => Ok(value),
            _ if values.len() == count => Ok(values[channel]),
            _ => bail!(
                Error::input(format_args!("the scale is for {} channels, but there are {count}", values.len()))
                    .with_hint("the presets unit, signed and bytes serve any number")
            ),
        };
        let channel = |channel| {
            let stored = if self.is_bgr && count >= 3 && channel < 3 { 2 - channel } else { channel };
            Ok(Channel { stored, mean: pick(&self.mean, channel)?, deviation: pick(&self.deviation, channel)? })
        };
        (0..count).map(channel).collect()
    }

    /// As in `RGB from 0 to 1`.
    pub(super) fn describe(&self, count: usize) -> Result<String> {
        let colours = if self.is_bgr { "BGRA" } else { "RGBA" };
        let mut least = f32::INFINITY;
        let mut most = f32::NEG_INFINITY;
        for Channel { mean, deviation, .. } in self.channels(count)? {
            least = least.min((0.0 - mean) / deviation);
            most = most.max((self.white - mean) / deviation);
        }
        let [least, most] = [least, most].map(|bound| (f64::from(bound) * 100.0).round() / 100.0);
        Ok(format!("{} from {least} to {most}", if count == 1 { "grey" } else { &colours[..count] }))
    }
}
