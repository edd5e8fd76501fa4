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
pub(crate) use self::model::OnnxModel;
pub(crate) use self::rules::RULES;
pub(super) use self::types::dtype;
pub(super) use self::walk::Subgraph;

mod proto {
    include!(concat!(env!("OUT_DIR"), "/onnx.rs"));
}
