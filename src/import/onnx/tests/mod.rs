//! Tests of ONNX's operators and of whole models, and what builds those.

mod carrying;
mod files;
mod graphs;
mod layers;
mod ml;
mod operators;

use prost::Message;

use super::proto::*;
use crate::error::Result;
use crate::model::{Model, Options};
use crate::tensor::{DType, Tensor};

fn names(list: &str) -> Vec<String> {
    list.split_whitespace().map(|name| name.trim_matches('_').to_owned()).collect()
}

/// A node from `"Operator inputs -> outputs"`, where `_` leaves an input out.
fn node(text: &str) -> NodeProto {
    let (head, outputs) = text.split_once("->").unwrap();
    let mut input = names(head);
    let operator = input.remove(0);
    let (domain, op_type) = operator.rsplit_once('.').unwrap_or(("", &operator));
    NodeProto { op_type: op_type.into(), domain: domain.into(), input, output: names(outputs), ..Default::default() }
}

impl NodeProto {
    fn with(mut self, name: &str, attribute: AttributeProto) -> Self {
        self.attribute.push(AttributeProto { name: name.into(), ..attribute });
        self
    }

    fn graph(self, name: &str, graph: GraphProto) -> Self {
        self.with(name, AttributeProto { g: Some(graph), ..Default::default() })
    }

    fn ints(self, name: &str, ints: &[i64]) -> Self {
        self.with(name, AttributeProto { ints: ints.into(), ..Default::default() })
    }

    fn int(self, name: &str, number: i64) -> Self {
        self.with(name, AttributeProto { i: Some(number), ..Default::default() })
    }
}

/// Its inputs and outputs declare no types.
fn graph(inputs: &str, nodes: impl Into<Vec<NodeProto>>, outputs: &str) -> GraphProto {
    let ports = |list| names(list).into_iter().map(|name| ValueInfoProto { name, r#type: None }).collect();
    GraphProto { input: ports(inputs), node: nodes.into(), output: ports(outputs), ..Default::default() }
}

fn model(opset: i64, graph: GraphProto) -> ModelProto {
    let opset_import = vec![OperatorSetIdProto { domain: String::new(), version: opset }];
    ModelProto { ir_version: 99, graph: Some(graph), opset_import, ..Default::default() }
}

fn floats(name: &str, values: &[f32]) -> TensorProto {
    let dims = vec![values.len() as i64];
    TensorProto { name: name.into(), dims, data_type: 1, float_data: values.into(), ..Default::default() }
}

/// The outputs for these inputs in order, which must not depend on the optimiser.
fn run(proto: &ModelProto, inputs: &[Tensor]) -> Result<Vec<Tensor>> {
    let model = Model::from_bytes(proto.encode_to_vec())?;
    let [plain, optimized] = [false, true].map(|optimize| -> Result<Vec<Tensor>> {
        let names = proto.graph.iter().flat_map(|graph| &graph.input).map(|input| &input.name);
        let outputs = model.session(Options::default().optimize(optimize)).run(names.zip(inputs.to_vec()))?;
        Ok(outputs.iter().map(|(_, tensor)| tensor.clone()).collect())
    });
    assert_eq!(plain.as_ref().ok(), optimized.as_ref().ok());
    plain
}

#[track_caller]
fn assert_fails<T: std::fmt::Debug>(result: Result<T>, words: &str) {
    let message = result.unwrap_err().to_string();
    assert!(message.contains(words), "{message:?} lacks {words:?}");
}

fn empty(dtype: DType, shape: &[usize]) -> Tensor {
    Tensor::zeros(dtype, shape).unwrap()
}
