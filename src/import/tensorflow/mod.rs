//! TensorFlow's graphs, meta graphs and SavedModels.

mod assets;
mod checkpoint;
mod encoding;
mod load;
mod model;
mod outputs;
mod program;
mod refused;
mod rules;
mod signature;
mod startup;
mod tensor;
#[cfg(test)]
mod tests;
mod text;
mod walk;

#[cfg(any(fuzzing, test))]
pub(crate) use self::checkpoint::Checkpoint;
#[cfg(feature = "cli")]
pub(crate) use self::checkpoint::is_checksum;
pub(crate) use self::load::{Choices, decode, model_file, recognises};
#[cfg(any(feature = "cli", fuzzing, test))]
pub(crate) use self::rules::RULES;
pub(crate) use self::tensor::decode_tensor;
#[cfg(feature = "cli")]
pub(crate) use self::{refused::is_housekeeping, rules::is_training_flag};

mod proto {
    include!("../../../proto/generated/tensorflow.rs");
}
