//! The variants that are no lists: the rows of ragged tensors, and optionals.

use super::list::cut;
use crate::builder::Value;
use crate::error::{Error, Result};
use crate::graph::Fact;
use crate::import::node::Node;
use crate::import::rule::{Rule, Values, rule, rule_many};
use crate::ops::List;
use crate::tensor::DType;

pub(super) const RULES: &[Rule] = &[
    rule(&["RaggedTensorToVariant"], ragged_to_rows),
    rule_many(&["RaggedTensorFromVariant"], ragged_from_rows),
    rule(&["OptionalNone"], |node| Ok(node.builder().optional(None, Fact::any(DType::Unknown)))),
    rule(&["OptionalFromValue"], optional),
    rule(&["OptionalHasValue"], |node| Ok(node.input(0)?.list_len().greater(0))),
    rule_many(&["OptionalGetValue"], optional_values),
];

fn too_ragged() -> Error {
    Error::unsupported("only dense tensors, and the rows of a tensor with one ragged axis, can be variants")
}

/// This is how `tf.map_fn` takes a ragged tensor apart. A dense row stands for itself.
fn ragged_to_rows(node: Node) -> Result<Value> {
    node.ignore("RAGGED_RANK");
    match (&node.all_inputs()?[..], node.attr("batched_input")?) {
        (&[row], false) => Ok(row),
        (&[rows], true) => Ok(rows.to_list(0)),
        (&[splits, values], true) => Ok(cut(values, splits.row_lengths())),
        _ => Err(too_ragged()),
    }
}

fn ragged_from_rows(node: Node) -> Result<Values> {
    let rows = node.input(0)?;
    let builder = node.builder();
    node.ignore("input_ragged_rank");
    match (rows.dtype(), node.attr::<i64>("output_ragged_rank")?) {
        (DType::Sequence, 1) => {
            let splits = rows.apply(List::Lengths).row_splits();
            let item = Some(rows.fact().item()).filter(|item| item.dtype != DType::Unknown);
            let join = List::Join { item: item.unwrap_or(Fact::any(node.attr("Tvalues")?)), axis: 0, new_axis: false };
            Ok(vec![splits.cast(node.attr_or("Tsplits", DType::I64)?), builder.apply(join, &[rows, builder.int(-1)])])
        }
        (dtype, 0) if !dtype.is_container() => Ok(vec![rows]),
        _ => Err(too_ragged()),
    }
}

/// The value of an optional is a list of its components, each in a list of its own since their types may differ.
fn optional(node: Node) -> Result<Value> {
    node.ignore("Toutput_types");
    let builder = node.builder();
    let wrapped: Values = node.all_inputs()?.into_iter().map(|component| builder.list(&[component])).collect();
    Ok(builder.optional(Some(builder.list(&wrapped)), Fact::any(DType::Unknown)))
}

fn optional_values(node: Node) -> Result<Values> {
    node.ignore("output_shapes");
    let optional = node.input(0)?;
    let builder = node.builder();
    builder.require(optional.list_len().greater(0), "the optional has no value");
    let take = |list, index, dtype| {
        builder.apply(List::Get { item: Fact::any(dtype), wraps: false }, &[list, builder.int(index), builder.int(-1)])
    };
    let components = take(optional, 0, DType::Sequence);
    let dtypes: Vec<DType> = node.attr("output_types")?;
    Ok((0..).zip(dtypes).map(|(index, dtype)| take(take(components, index, DType::Sequence), 0, dtype)).collect())
}
