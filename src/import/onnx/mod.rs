//! ONNX models.

mod attribute;
mod body;
#[cfg(feature = "cli")]
mod data;
#[cfg(feature = "cli")]
mod excerpt;
mod external;
mod functions;
mod gradient;
mod header;
mod model;
mod outline;
mod rules;
mod schema;
mod tensor;
#[cfg(test)]
mod tests;
mod types;
mod walk;

#[cfg(feature = "cli")]
pub(crate) use self::data::decode_value;
pub use self::header::{OnnxHeader, OnnxValue};
pub(crate) use self::model::{decode, recognises};
#[cfg(any(feature = "cli", fuzzing, test))]
pub(crate) use self::rules::RULES;
#[cfg(test)]
pub(crate) use self::types::type_of_code;
pub(super) use self::walk::Subgraph;

#[cfg_attr(not(feature = "cli"), allow(dead_code, reason = "only the command reads sequences and maps from files"))]
mod proto {
    include!("../../../proto/generated/onnx.rs");
}
