//! A SavedModel's signatures, which give its inputs and outputs their keys.

use std::collections::BTreeMap;

use super::program::Program;
use super::proto::{SignatureDef, TensorInfo};
use super::rules::declared_fact;
use super::tensor::{dtype, shape};
use super::walk::Address;
use crate::error::{Error, Result};
use crate::graph::Fact;
use crate::import::attributes::Attribute;
use crate::import::{Endpoint, Signature};
use crate::tensor::DType;

const DEFAULT: &str = "serving_default";

/// The signatures for users, with the one that is asked for, or else the usual or the first one, chosen.
pub(super) fn signatures(
    defs: BTreeMap<String, SignatureDef>,
    wanted: Option<&str>,
    program: &Program,
) -> Result<Vec<Signature>> {
    let convert = |(name, def): (String, SignatureDef)| Signature {
        name,
        inputs: endpoints(def.inputs).into_iter().map(|input| as_the_graph_has_it(input, program)).collect(),
        outputs: endpoints(def.outputs),
        is_chosen: false,
    };
    let mut all: Vec<Signature> =
        defs.into_iter().filter(|(name, _)| !name.starts_with("__saved_model_")).map(convert).collect();
    let chosen = all.iter().position(|signature| signature.name == wanted.unwrap_or(DEFAULT));
    if let (Some(wanted), None) = (wanted, chosen) {
        let names: Vec<String> = all.iter().map(|signature| format!("`{}`", signature.name)).collect();
        let hint = if all.is_empty() { "it has none".to_owned() } else { format!("it has {}", names.join(", ")) };
        return Err(Error::input(format_args!("the model has no signature `{wanted}`")).with_hint(hint));
    }
    if let Some(signature) = all.get_mut(chosen.unwrap_or(0)) {
        signature.is_chosen = true;
    }
    Ok(all)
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
