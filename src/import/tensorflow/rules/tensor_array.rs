//! TensorFlow 1's tensor arrays, as lists.
//!
//! A tensor array's flow, its last input, is the list. Its handle is a constant: an array that may grow has 1 as the
//! first element and any other 0, and the second is 1 if the shape hint of its items follows.

use super::list::{concat, cut, gather, get, hint, join, reserved, sizes};
use crate::builder::Value;
use crate::error::Result;
use crate::import::node::Node;
use crate::import::rule::{Rule, Values, rule, rule_many};
use crate::ops::List;
use crate::tensor::{DType, Tensor};

pub(super) const RULES: &[Rule] = &[
    rule_many(&["TensorArray", "TensorArrayV2", "TensorArrayV3"], array),
    rule(&["TensorArrayRead", "TensorArrayReadV2", "TensorArrayReadV3"], array_read),
    rule(&["TensorArrayWrite", "TensorArrayWriteV2", "TensorArrayWriteV3"], array_write),
    rule(&["TensorArrayGather", "TensorArrayGatherV2", "TensorArrayGatherV3"], array_gather),
    rule(&["TensorArrayScatter", "TensorArrayScatterV2", "TensorArrayScatterV3"], array_scatter),
    rule(&["TensorArraySplit", "TensorArraySplitV2", "TensorArraySplitV3"], |node| {
        Ok(cut(node.input(1)?, node.input(2)?))
    }),
    rule_many(&["TensorArrayConcat", "TensorArrayConcatV2", "TensorArrayConcatV3"], array_concat),
    rule(&["TensorArraySize", "TensorArraySizeV2", "TensorArraySizeV3"], |node| {
        Ok(node.input(1)?.list_len().cast(DType::I32))
    }),
    rule(&["TensorArrayPack"], |node| join(node, node.input(1)?, array_hint(node)?, true)),
    rule(&["TensorArrayUnpack"], |node| Ok(node.input(1)?.to_list(0))),
    rule_many(&["TensorArrayClose", "TensorArrayCloseV2", "TensorArrayCloseV3"], |_| Ok(Vec::new())),
];

fn array(node: Node) -> Result<Values> {
    node.ignore("clear_after_read|identical_element_shapes|tensor_array_name");
    let sizes = sizes(node, "element_shape")?;
    let flags = [node.attr_or("dynamic_size", false)?.into(), sizes.is_some().into()];
    let handle = node.constant(Tensor::vector(&[&flags, sizes.as_deref().unwrap_or_default()].concat()));
    Ok(vec![handle, reserved(node, node.input(0)?, hint(node, sizes))?])
}

fn grows(node: Node) -> Result<bool> {
    Ok(node.known::<Vec<i64>>(0)?.first() == Some(&1))
}

/// The shape that the node, or else its array, declares for the items.
fn array_hint(node: Node) -> Result<Value> {
    let handle: Vec<i64> = node.known(0)?;
    let of_array = (handle.get(1) == Some(&1)).then(|| handle[2..].to_vec());
    Ok(hint(node, sizes(node, "element_shape")?.or(of_array)))
}

fn array_read(node: Node) -> Result<Value> {
    get(node, node.input(2)?, node.input(1)?, array_hint(node)?)
}

fn array_write(node: Node) -> Result<Value> {
    let [_, index, item, list] = node.inputs()?;
    Ok(node.builder().apply(List::Set { grows: grows(node)? }, &[list, index, item]))
}

fn array_gather(node: Node) -> Result<Value> {
    gather(node, node.input(2)?, node.input(1)?, array_hint(node)?)
}

fn array_scatter(node: Node) -> Result<Value> {
    let [_, indices, x, list] = node.inputs()?;
    Ok(node.builder().apply(List::Scatter { grows: grows(node)? }, &[list, indices, x.to_list(0)]))
}

fn array_concat(node: Node) -> Result<Values> {
    let sizes = sizes(node, "element_shape_except0")?.map(|sizes| [&[-1], &sizes[..]].concat());
    concat(node, node.input(1)?, hint(node, sizes))
}
