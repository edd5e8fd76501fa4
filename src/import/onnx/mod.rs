//! ONNX models.

mod attribute;
mod body;
mod data;
mod external;
mod functions;
mod gradient;
mod model;
mod outline;
mod rules;
mod tensor;
#[cfg(test)]
mod tests;
mod types;
mod walk;

pub(crate) use self::data::decode_value;
pub(crate) use self::model::{decode, recognises};
pub(crate) use self::rules::RULES;
#[cfg(test)]
pub(crate) use self::types::type_of_code;
pub(super) use self::walk::Subgraph;

mod proto {
    include!("../../../proto/generated/onnx.rs");
}
