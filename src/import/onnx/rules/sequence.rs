//! Sequences and optionals.

use crate::builder::Value;
use crate::error::Result;
use crate::graph::Fact;
use crate::import::node::Node;
use crate::import::rule::{Rule, rule};
use crate::ops::List;
use crate::tensor::DType;

pub(super) const RULES: &[Rule] = &[
    rule(&["SequenceEmpty"], |node| Ok(node.builder().empty_list(Fact::any(node.attr_or("dtype", DType::F32)?)))),
    rule(&["SequenceConstruct"], |node| Ok(node.builder().list(&node.all_inputs()?))),
    rule(&["SequenceLength"], |node| node.emit(List::Len)),
    rule(&["SequenceAt"], |node| Ok(node.input(0)?.list_get(node.input(1)?))),
    rule(&["SequenceInsert"], insert),
    rule(&["SequenceErase"], erase),
    rule(&["SplitToSequence"], split),
    rule(&["ConcatFromSequence"], concat),
    rule(&["Optional"], optional),
    rule(&["OptionalHasElement"], has_element),
    rule(&["OptionalGetElement"], element),
];

fn insert(node: Node) -> Result<Value> {
    let inputs: Vec<Value> = node.inputs::<2>()?.into_iter().chain(node.optional(2)).collect();
    Ok(node.builder().apply(List::Insert, &inputs))
}

fn erase(node: Node) -> Result<Value> {
    let position = node.optional(1).unwrap_or_else(|| node.builder().int(-1));
    Ok(node.builder().apply(List::Erase, &[node.input(0)?, position]))
}

fn split(node: Node) -> Result<Value> {
    let x = node.input(0)?;
    let axis = node.attr_or("axis", 0)?;
    let builder = node.builder();
    Ok(match (node.optional(1), node.attr_or("keepdims", true)?) {
        (None, false) => x.to_list(axis),
        (sizes, _) => builder.apply(List::Cut { axis }, &[x, sizes.unwrap_or_else(|| builder.int(1))]),
    })
}

fn concat(node: Node) -> Result<Value> {
    let list = node.input(0)?;
    let axis = node.attr("axis")?;
    Ok(if node.attr_or("new_axis", false)? { list.list_stack(axis) } else { list.list_concat(axis) })
}

fn optional(node: Node) -> Result<Value> {
    Ok(node.builder().optional(node.optional(0), Fact::any(node.attr_or("type", DType::Unknown)?)))
}

/// A value that is not an optional counts as one that is there.
fn has_element(node: Node) -> Result<Value> {
    Ok(match node.optional(0) {
        Some(x) if x.dtype() == DType::Optional => x.list_len().greater(0),
        x => node.builder().scalar(DType::Bool, x.is_some().into()),
    })
}

fn element(node: Node) -> Result<Value> {
    let x = node.input(0)?;
    if x.dtype() != DType::Optional {
        return Ok(x);
    }
    node.builder().require(has_element(node)?, "the optional is empty");
    Ok(x.list_get(node.builder().int(0)))
}
