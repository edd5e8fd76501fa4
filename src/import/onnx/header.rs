//! What an ONNX file says of itself.

use super::proto::{GraphProto, ModelProto, TypeProto, ValueInfoProto};
use super::types::{fact, type_name};
use crate::graph::{Shape, TensorType};

/// What an ONNX file says of itself, unchecked. See [`Model::onnx_header`](crate::Model::onnx_header).
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct OnnxHeader {
    /// The program that wrote the file.
    pub producer: String,
    /// The model's namespace, such as `org.example`.
    pub domain: String,
    /// The model's own version, not that of the format.
    pub version: i64,
    /// The model's documentation.
    pub description: String,
    /// The graph's name.
    pub graph_name: String,
    /// The graph's documentation.
    pub graph_description: String,
    /// The keys and values that the exporter has added, such as class names or a sample rate.
    pub properties: Vec<(String, String)>,
    /// The graph's inputs without an initializer, also those that no output depends on.
    pub inputs: Vec<OnnxValue>,
    /// The graph's inputs whose initializer a caller may replace.
    pub inputs_with_defaults: Vec<OnnxValue>,
    /// The graph's outputs.
    pub outputs: Vec<OnnxValue>,
}

/// An input or an output as an ONNX file declares it.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct OnnxValue {
    /// The name by which to feed or fetch it.
    pub name: String,
    /// Its type in ONNX's notation, such as `tensor(float)`, unless the file gives none.
    pub type_name: Option<String>,
    /// A tensor's shape.
    pub shape: Shape,
}

impl OnnxHeader {
    pub(super) fn new(model: &ModelProto, graph: &GraphProto) -> Self {
        let text = |bytes: &[u8]| String::from_utf8_lossy(bytes).into_owned();
        let sparse = graph.sparse_initializer.iter().flat_map(|sparse| &sparse.values);
        let stored: foldhash::HashSet<&String> =
            graph.initializer.iter().chain(sparse).map(|tensor| &tensor.name).collect();
        let (with_defaults, inputs): (Vec<_>, _) = graph.input.iter().partition(|input| stored.contains(&input.name));
        // Until version 4 of the format, every weight had to be listed as an input.
        let with_defaults = with_defaults.into_iter().filter(|_| model.ir_version >= 4);
        Self {
            producer: model.producer_name.clone(),
            domain: text(&model.domain),
            version: model.model_version,
            description: text(&model.doc_string),
            graph_name: text(&graph.name),
            graph_description: text(&graph.doc_string),
            properties: model.metadata_props.iter().map(|entry| (text(&entry.key), text(&entry.value))).collect(),
            inputs: inputs.into_iter().map(OnnxValue::new).collect(),
            inputs_with_defaults: with_defaults.map(OnnxValue::new).collect(),
            outputs: graph.output.iter().map(OnnxValue::new).collect(),
        }
    }
}

impl OnnxValue {
    fn new(value: &ValueInfoProto) -> Self {
        let declared: Option<&TypeProto> = value.r#type.as_ref();
        Self {
            name: value.name.clone(),
            type_name: declared.and_then(type_name),
            shape: TensorType::of(&fact(declared)).shape,
        }
    }
}
