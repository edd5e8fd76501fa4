//! A SavedModel's signatures, which give its inputs and outputs their keys.

use std::collections::BTreeMap;

use prost::Message;

use super::program::Program;
use super::proto::{SignatureDef, TensorInfo};
use super::rules::declared_fact;
use super::tensor::{dtype, shape};
use super::walk::Address;
use crate::graph::Fact;
use crate::import::attributes::Attribute;
use crate::tensor::DType;

pub(super) const DEFAULT: &str = "serving_default";

/// The inputs and outputs of one signature.
pub(super) struct Keys {
    pub(super) inputs: Vec<Endpoint>,
    pub(super) outputs: Vec<Endpoint>,
}

pub(super) struct Endpoint {
    pub(super) key: String,
    pub(super) tensor: String,
    pub(super) fact: Fact,
}

/// The signatures that are meant for users, with their names and their serialised definitions.
pub(super) fn signatures(
    defs: BTreeMap<String, SignatureDef>,
    program: &Program,
) -> impl Iterator<Item = (String, Vec<u8>, Keys)> {
    defs.into_iter().filter(|(name, _)| !name.starts_with("__saved_model_")).map(|(name, def)| {
        let serialised = def.encode_to_vec();
        let inputs = endpoints(def.inputs).into_iter().map(|input| as_the_graph_has_it(input, program)).collect();
        (name, serialised, Keys { inputs, outputs: endpoints(def.outputs) })
    })
}

/// TensorFlow goes by the graph where a signature disagrees with it about an input's type or shape.
fn as_the_graph_has_it(mut input: Endpoint, program: &Program) -> Endpoint {
    let node = Address::of(program, &input.tensor).ok().and_then(|address| address.node(program));
    let Some(placeholder) = node.filter(|node| node.op.starts_with("Placeholder")) else { return input };
    let declared = program.declared_by(placeholder);
    if declared.dtype != DType::Unknown {
        input.fact.dtype = declared.dtype;
    }
    if !declared.admits(&input.fact) {
        input.fact.dims = declared.dims;
    }
    input
}

/// A sparse or ragged tensor becomes its components: `key/values`, `key/0`.
fn endpoints(infos: BTreeMap<String, TensorInfo>) -> Vec<Endpoint> {
    let mut endpoints = Vec::new();
    for (key, info) in infos {
        if let Some(sparse) = &info.coo_sparse {
            let parts = [
                ("indices", &sparse.indices_tensor_name, DType::I64, 2),
                ("values", &sparse.values_tensor_name, fact(&info).dtype, 1),
                ("dense_shape", &sparse.dense_shape_tensor_name, DType::I64, 1),
            ];
            endpoints.extend(parts.map(|(part, tensor, dtype, rank)| Endpoint {
                key: format!("{key}/{part}"),
                tensor: tensor.clone(),
                fact: Fact::of_rank(dtype, rank),
            }));
        } else if let Some(composite) = info.composite_tensor {
            let numbered =
                (0..).zip(composite.components).map(|(number, component)| (format!("{key}/{number}"), component));
            endpoints.extend(self::endpoints(numbered.collect()));
        } else {
            endpoints.push(Endpoint { key, fact: fact(&info), tensor: info.name });
        }
    }
    endpoints
}

fn fact(info: &TensorInfo) -> Fact {
    let shape = info.tensor_shape.as_ref().map(|proto| Attribute::Shape(shape(proto)));
    declared_fact(dtype(info.dtype).ok().map(Attribute::Type), shape, i64::MAX)
}
