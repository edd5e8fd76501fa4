//! Control flow, calls and variables, which the walk handles, and the checks and small operators that go with them.

use crate::builder::Value;
use crate::error::Result;
use crate::graph::{Dim, Fact};
use crate::import::attributes::Attribute;
use crate::import::node::Node;
use crate::import::rule::{Rule, Values, rule, rule_many, structural};
use crate::ops::{Assert, Reducer};
use crate::tensor::{DType, Tensor};

pub(super) const RULES: &[Rule] = &[
    structural(&["PartitionedCall", "StatefulPartitionedCall", "BatchFunction"]),
    structural(&["If", "StatelessIf", "Case", "StatelessCase", "While", "StatelessWhile"]),
    structural(&["Switch", "RefSwitch", "_SwitchN", "Merge", "RefMerge", "LoopCond"]),
    structural(&["Enter", "RefEnter", "NextIteration", "RefNextIteration", "Exit", "RefExit"]),
    structural(&["Print", "PrintV2"]),
    structural(&["VarHandleOp", "Variable", "VariableV2", "TemporaryVariable"]),
    structural(ON_VARIABLES),
    rule(&["ToBool"], |node| truth(node.input(0)?)),
    rule(&["FakeParam"], fake_param),
    rule(&["DeviceIndex"], device_index),
    rule_many(&["Assert"], assert),
    rule(&["CheckNumerics", "CheckNumericsV2"], check_numerics),
];

/// The operators whose first input is a variable.
#[rustfmt::skip]
pub(crate) const ON_VARIABLES: &[&str] = &[
    "ReadVariableOp", "VariableShape", "VarIsInitializedOp", "IsVariableInitialized", "DisableCopyOnRead",
    "DestroyTemporaryVariable", "ResourceGather", "ResourceGatherNd", "CountUpTo", "ResourceCountUpTo",
    "Assign", "AssignAdd", "AssignSub", "AssignVariableOp", "AssignAddVariableOp", "AssignSubVariableOp",
    "StridedSliceAssign", "ResourceStridedSliceAssign", "RngReadAndSkip", "RngSkip",
    "ScatterUpdate", "ScatterAdd", "ScatterSub", "ScatterMul", "ScatterDiv", "ScatterMin", "ScatterMax",
    "ResourceScatterUpdate", "ResourceScatterAdd", "ResourceScatterSub", "ResourceScatterMul", "ResourceScatterDiv",
    "ResourceScatterMin", "ResourceScatterMax",
    "ScatterNdUpdate", "ScatterNdAdd", "ScatterNdSub", "ScatterNdMin", "ScatterNdMax",
    "ResourceScatterNdUpdate", "ResourceScatterNdAdd", "ResourceScatterNdSub", "ResourceScatterNdMin",
    "ResourceScatterNdMax",
];

/// What the attributes `dtype` and `shape` say of a placeholder or a variable.
pub(crate) fn declared_fact(dtype: Option<Attribute>, shape: Option<Attribute>, producer: i64) -> Fact {
    let dims = match shape {
        // Until version 22, any shape was written as a scalar.
        Some(Attribute::Shape(Some(sizes))) if !sizes.is_empty() || producer >= 22 => {
            Some(sizes.into_iter().map(|size| Dim::from((size >= 0).then_some(size))).collect())
        }
        _ => None,
    };
    Fact::with_dims(dtype.and_then(|dtype| dtype.to().ok()).unwrap_or(DType::Unknown), dims)
}

/// The `container` of a table or a variable, unless it is the default one. Each has names of its own.
pub(crate) fn container(name: Option<String>) -> Option<String> {
    name.filter(|name| !name.is_empty() && name != "localhost")
}

/// A scalar is true unless it is zero or an empty string, and any other tensor unless it is empty.
pub(crate) fn truth(x: Value) -> Result<Value> {
    let builder = x.builder();
    let is_set = || if x.dtype() == DType::Bool { x } else { !x.equal(builder.zero(x.dtype())) };
    Ok(match x.fact().rank() {
        _ if x.dtype() == DType::Unknown => x,
        Some(0) => is_set(),
        Some(_) => x.count().greater(0),
        None => x.shape().count().equal(0).select(is_set().reduce_all(Reducer::Min), x.count().greater(0)),
    })
}

/// Stands for a result that only the other branch has.
fn fake_param(node: Node) -> Result<Value> {
    let fact = declared_fact(node.attr_optional("dtype")?, node.attr_optional("shape")?, i64::MAX);
    if fact.dtype == DType::Unknown {
        return Ok(node.builder().list(&[]));
    }
    let sizes: Vec<i64> = fact.dims.iter().flatten().map(|dim| dim.known().unwrap_or(0)).collect();
    Ok(node.builder().zeros(fact.dtype, &sizes[..]))
}

fn device_index(node: Node) -> Result<Value> {
    let devices: Vec<String> = node.attr_or("device_names", Vec::new())?;
    let index = devices.iter().position(|device| device == "CPU").unwrap_or(devices.len());
    Ok(node.constant(Tensor::scalar(index as i32)))
}

fn assert(node: Node) -> Result<Values> {
    const MOST_SHOWN: usize = 1000;
    let shown = node.attr_count("summarize", 3)?.map_or(MOST_SHOWN, |count| count.min(MOST_SHOWN));
    match node.input(0)?.fact().value().map(Tensor::truth) {
        Some(Ok(true)) => Ok(Vec::new()),
        _ => node.builder().emit(Assert { shown }, &node.all_inputs()?),
    }
}

fn check_numerics(node: Node) -> Result<Value> {
    let x = node.input(0)?;
    let message = node.attr_or("message", String::new())?;
    node.builder().require(x.equal(x), &format!("{message}: the tensor has NaN values"));
    node.builder().require(x.abs().less(f64::INFINITY), &format!("{message}: the tensor has infinite values"));
    Ok(x)
}
