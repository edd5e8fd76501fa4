//! Tells TensorFlow's kinds of file apart by their structure. Protobuf allows fields in any order, so order plays no part.

use prost::encoding::WireType;

use super::text;
use crate::import::wire::{contents, has_field};

#[derive(Clone, Copy)]
pub(super) struct Encoding {
    pub(super) container: Container,
    pub(super) is_text: bool,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Container {
    Graph,
    MetaGraph,
    SavedModel,
}

impl Encoding {
    /// What a file is, if it is one of TensorFlow's.
    pub(super) fn of(bytes: &[u8]) -> Option<Self> {
        if let Some(container) = text::first_field(bytes).and_then(owner_of_field) {
            return Some(Self { container, is_text: true });
        }
        let container = by_depth_of_nodes(bytes).or_else(|| by_outermost_fields(bytes))?;
        Some(Self { container, is_text: false })
    }
}

/// The three messages have no field name in common.
fn owner_of_field(name: &str) -> Option<Container> {
    match name {
        "node" | "library" | "versions" | "version" | "debug_info" => Some(Container::Graph),
        "meta_info_def" | "graph_def" | "saver_def" | "collection_def" | "signature_def" | "asset_file_def"
        | "object_graph_def" => Some(Container::MetaGraph),
        "saved_model_schema_version" | "meta_graphs" => Some(Container::SavedModel),
        _ => None,
    }
}

/// A graph has its nodes in field 1, a meta graph its graph in field 2, and a SavedModel its meta graphs in field 2.
fn by_depth_of_nodes(bytes: &[u8]) -> Option<Container> {
    if is_graph(bytes) {
        Some(Container::Graph)
    } else if is_meta_graph(bytes) {
        Some(Container::MetaGraph)
    } else if contents(bytes, 2).any(is_meta_graph) {
        Some(Container::SavedModel)
    } else {
        None
    }
}

fn is_meta_graph(message: &[u8]) -> bool {
    contents(message, 2).any(is_graph)
}

fn is_graph(message: &[u8]) -> bool {
    contents(message, 1).any(is_node)
}

/// Field 2 of a node is its operator's name. The other messages that can stand in a node's place have no text there.
fn is_node(message: &[u8]) -> bool {
    contents(message, 2).any(|operator| !operator.is_empty() && is_text(operator))
}

/// A nested message is no text, since its tags and lengths include control characters.
fn is_text(contents: &[u8]) -> bool {
    !contents.iter().any(u8::is_ascii_control)
}

/// For a file without a node, such as one that was cut short before its first.
fn by_outermost_fields(bytes: &[u8]) -> Option<Container> {
    // In an ONNX model, field 1 is a number, field 2 is the name of its producer, and field 7 is its graph.
    if has_field(bytes, 7, WireType::LengthDelimited) {
        None
    } else if has_field(bytes, 1, WireType::LengthDelimited) {
        Some(Container::Graph)
    } else if contents(bytes, 2).any(|field| !is_text(field) && has_field(field, 1, WireType::LengthDelimited)) {
        Some(Container::SavedModel)
    } else {
        None
    }
}
