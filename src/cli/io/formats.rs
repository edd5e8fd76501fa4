//! The user's choices for the formats that don't state a tensor's type and shape themselves.

use std::fmt::Display;
use std::sync::Arc;

use clap::Args;

use super::example::{Schema, Schemas, storable};
use super::npy::Padding;
use super::picture::Pictures;
use super::table::Tables;
use crate::model::Model;
use crate::tensor::Tensor;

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
    #[arg(skip)]
    schemas: Option<Arc<Schemas>>,
    /// Is told of each choice that was made for the user.
    #[arg(skip)]
    listener: Option<fn(&dyn Display)>,
}

impl Formats {
    pub(crate) fn telling(&self, listener: fn(&dyn Display)) -> Self {
        Self { listener: Some(listener), ..self.clone() }
    }

    pub(crate) fn for_inputs_of(self, model: &Model) -> Self {
        Self { schemas: Some(Arc::new(Schemas::of(model))), ..self }
    }

    /// The features of an input that the model parses as `tf.Example` records.
    pub(crate) fn schema(&self, input: &str) -> Option<&Schema> {
        self.schemas.as_ref()?.all().get(input)
    }

    pub(crate) fn takes_pictures(&self, input: &str) -> bool {
        self.schemas.as_ref().is_some_and(|schemas| schemas.takes_pictures(input))
    }

    /// Whether any input is such records.
    pub(crate) fn has_records(&self) -> bool {
        self.schemas.as_ref().is_some_and(|schemas| !schemas.all().is_empty())
    }

    /// The inputs with their records in a form that an `.npz` file can keep.
    pub(crate) fn storable(&self, inputs: &[(String, Tensor)]) -> anyhow::Result<Vec<(String, Tensor)>> {
        let mut inputs = inputs.to_vec();
        for (_, records) in inputs.iter_mut().filter(|(name, _)| self.schema(name).is_some()) {
            *records = storable(records)?;
        }
        Ok(inputs)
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
            schemas: None,
            ..self.clone()
        }
    }

    /// The flags for pictures, as a JSON object by their names.
    pub(crate) fn picture_flags(&self) -> serde_json::Result<serde_json::Value> {
        serde_json::to_value(&self.pictures)
    }

    pub(crate) fn note(&self, note: impl Display) {
        if let Some(listener) = self.listener {
            listener(&note);
        }
    }
}
