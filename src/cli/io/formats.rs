//! The user's choices for the formats that don't state a tensor's type and shape themselves.

use std::fmt::Display;

use clap::Args;

use super::npy::Padding;
use super::picture::Pictures;
use super::table::Tables;

#[derive(Args, Clone, Default)]
pub(crate) struct Formats {
    #[command(flatten)]
    pub(super) pictures: Pictures,
    /// Refuse WAV files of any other rate; nothing is resampled
    #[arg(long, value_name = "HZ")]
    pub(super) sample_rate: Option<u32>,
    #[command(flatten)]
    pub(crate) tables: Tables,
    #[arg(skip)]
    pub(super) padding: Padding,
    /// Is told of each choice that was made for the user.
    #[arg(skip)]
    listener: Option<fn(&dyn Display)>,
}

impl Formats {
    pub(crate) fn telling(&self, listener: fn(&dyn Display)) -> Self {
        Self { listener: Some(listener), ..self.clone() }
    }

    pub(crate) fn silent(&self) -> Self {
        Self { listener: None, ..self.clone() }
    }

    /// The choices for files that hold outputs.
    pub(crate) fn of_outputs(&self) -> Self {
        Self {
            pictures: self.pictures.of_outputs(),
            tables: self.tables.of_outputs(),
            padding: Padding::Any,
            ..self.clone()
        }
    }

    /// The flags for pictures, as a JSON object by their names.
    pub(crate) fn picture_flags(&self) -> serde_json::Result<serde_json::Value> {
        serde_json::to_value(&self.pictures)
    }

    pub(crate) fn note(&self, note: impl Display) {
        self.listener.iter().for_each(|listener| listener(&note));
    }
}
