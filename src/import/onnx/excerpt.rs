//! Writes the nodes between some tensors as a model of their own.

use prost::Message;

use super::body::{Body, Definition, Needs};
use super::proto::{GraphProto, ModelProto, TensorProto, ValueInfoProto};
use super::tensor::external_bytes;
use super::types::type_proto;
use super::walk::Library;
use crate::error::Result;
use crate::import::Excerpt;
use crate::tensor::Tensor;

/// `file` is the whole model, and `body` its graph.
pub(super) fn excerpt(
    mut file: ModelProto,
    (body, needs): (&Body, &Needs),
    library: &Library,
    feeds: &[(&str, &Tensor)],
    fetch: (&str, &Tensor),
) -> Result<Excerpt> {
    let whole = file.graph.take().unwrap_or_default();
    let declare =
        |&(name, like): &(&str, &Tensor)| Ok(ValueInfoProto { name: name.to_owned(), r#type: Some(type_proto(like)?) });
    let mut graph = GraphProto {
        name: "excerpt".into(),
        input: feeds.iter().map(declare).collect::<Result<_>>()?,
        output: vec![declare(&fetch)?],
        ..GraphProto::default()
    };
    for &index in &needs.steps {
        let mut node = whole.node[index].clone();
        // One of its outputs may be fed while another is computed.
        for output in node.output.iter_mut().filter(|output| feeds.iter().any(|(name, _)| name == output)) {
            output.push_str("/unused");
        }
        graph.node.push(node);
    }
    for name in &needs.leaves {
        match body.definitions.get(name) {
            Some(Definition::Initializer(tensor)) => graph.initializer.push(self_contained(tensor, library)?),
            Some(Definition::SparseInitializer(tensor)) => graph.sparse_initializer.push((**tensor).clone()),
            _ => {}
        }
    }
    // Until version 4 of the format, each initializer had to be an input too.
    graph.input.extend(whole.input.into_iter().filter(|input| needs.leaves.contains(&input.name)));
    let mut steps = needs.steps.iter().map(|&index| &body.steps[index]);
    if steps.all(|step| step.graphs.is_empty() && library.functions.called_by(step).is_none()) {
        file.functions.clear();
    }
    let model = ModelProto {
        ir_version: file.ir_version,
        graph: Some(graph),
        opset_import: file.opset_import,
        functions: file.functions,
        ..ModelProto::default()
    };
    let inputs = feeds.iter().map(|(name, _)| name.to_string()).collect();
    Ok(Excerpt { file_name: "model.onnx", contents: model.encode_to_vec(), inputs, output: fetch.0.to_owned() })
}

fn self_contained(tensor: &TensorProto, library: &Library) -> Result<TensorProto> {
    if tensor.data_location == 0 {
        return Ok(tensor.clone());
    }
    let raw_data = Some(external_bytes(tensor, &library.files)?);
    Ok(TensorProto { raw_data, external_data: Vec::new(), data_location: 0, ..tensor.clone() })
}
