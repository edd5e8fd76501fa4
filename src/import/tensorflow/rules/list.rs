//! Tensor lists, tensor arrays and optionals.
//!
//! A tensor array's flow, its last input, is the list. Its handle is a constant: an array that may grow has 1 as the
//! first element and any other 0, and the second is 1 if the shape hint of its items follows.

use crate::builder::Value;
use crate::error::{Error, Result, ensure};
use crate::graph::{Dim, Fact};
use crate::import::attributes::Attribute;
use crate::import::node::Node;
use crate::import::rule::{Rule, Values, rule, rule_many};
use crate::ops::{List, Reducer};
use crate::tensor::{DType, Tensor};

pub(super) const RULES: &[Rule] = &[
    rule(&["EmptyTensorList"], empty),
    rule(&["TensorListReserve"], |node| reserved(node, node.input(1)?, node.input(0)?)),
    rule(&["TensorListFromTensor"], from_tensor),
    rule(&["TensorListSplit"], |node| Ok(cut(typed(node).input(0)?, node.input(2)?))),
    rule(&["TensorListScatter", "TensorListScatterV2"], scatter),
    rule(&["TensorListScatterIntoExistingList"], scatter_into),
    rule(&["TensorListLength"], |node| Ok(node.input(0)?.list_len().cast(DType::I32))),
    rule(&["TensorListElementShape"], element_shape),
    rule(&["TensorListGetItem"], |node| get(node, node.input(0)?, node.input(1)?, node.input(2)?)),
    rule(&["TensorListSetItem"], set_item),
    rule(&["TensorListPushBack"], |node| typed(node).emit(List::Insert)),
    rule_many(&["TensorListPopBack"], pop_back),
    rule(&["TensorListResize"], resize),
    rule(&["TensorListConcatLists"], |node| typed(node).emit(List::Extend)),
    rule(&["TensorListStack"], stack),
    rule(&["TensorListGather"], |node| gather(node, node.input(0)?, node.input(1)?, node.input(2)?)),
    rule_many(&["TensorListConcat", "TensorListConcatV2"], concat_list),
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
    rule(&["RaggedTensorToVariant"], ragged_to_rows),
    rule_many(&["RaggedTensorFromVariant"], ragged_from_rows),
    rule(&["OptionalNone"], |node| Ok(node.builder().optional(None, Fact::any(DType::Unknown)))),
    rule(&["OptionalFromValue"], optional),
    rule(&["OptionalHasValue"], |node| Ok(node.input(0)?.list_len().greater(0))),
    rule_many(&["OptionalGetValue"], optional_values),
];

/// Sets aside the attributes that repeat the types of the inputs.
fn typed(node: Node) -> Node {
    node.ignore("element_dtype|shape_type");
    node
}

/// What is known of a list's items, from the list and from the node.
fn item(node: Node, list: Value) -> Result<Fact> {
    let (held, dtype) = (list.fact().item(), typed(node).attr::<DType>("element_dtype|dtype")?);
    ensure!(held.admits(&Fact::any(dtype)), "the list holds {}, not {dtype}", held.dtype);
    Ok(if held.dtype == DType::Unknown { Fact::any(dtype) } else { held })
}

/// An empty list that knows as much of a shape hint as is constant.
fn vacant<'b>(node: Node<'b>, hint: Value<'b>) -> Result<Value<'b>> {
    let sizes = (hint.fact().rank() == Some(1)).then(|| hint.fact().elements()).transpose()?.flatten();
    let dims = sizes.map(|sizes| sizes.iter().map(|size| Dim::from(size.known().filter(|&size| size >= 0))).collect());
    Ok(node.builder().empty_list(Fact::with_dims(typed(node).attr("element_dtype|dtype")?, dims)))
}

/// A vector of variants is a list already.
fn from_tensor(node: Node) -> Result<Value> {
    let x = typed(node).input(0)?;
    Ok(if x.dtype() == DType::Sequence { x } else { x.to_list(0) })
}

fn empty(node: Node) -> Result<Value> {
    vacant(node, node.input(0)?)
}

fn reserved<'b>(node: Node<'b>, count: Value<'b>, hint: Value<'b>) -> Result<Value<'b>> {
    Ok(node.builder().apply(List::Resize, &[vacant(node, hint)?, count, hint]))
}

fn cut<'b>(x: Value<'b>, lengths: Value<'b>) -> Value<'b> {
    x.builder().apply(List::Cut { axis: 0 }, &[x, lengths.flatten()])
}

fn scatter(node: Node) -> Result<Value> {
    let ([x, indices, hint], builder) = (node.inputs()?, node.builder());
    let needed = builder.vector(&[indices + 1, builder.int(0)]).reduce_all(Reducer::Max);
    let stated = node.optional(3).map(|count| count.cast(DType::I64).as_scalar());
    let count = stated.map_or(needed, |stated| stated.less(0).select(needed, stated));
    Ok(builder.apply(List::Scatter { grows: false }, &[reserved(node, count, hint)?, indices, x.to_list(0)]))
}

fn scatter_into(node: Node) -> Result<Value> {
    let [list, x, indices] = typed(node).inputs()?;
    Ok(node.builder().apply(List::Scatter { grows: true }, &[list, indices, x.to_list(0)]))
}

fn element_shape(node: Node) -> Result<Value> {
    let (list, dtype) = (node.input(0)?, node.attr("shape_type")?);
    let Some(dims) = list.fact().item().dims else { return Ok(node.builder().scalar(dtype, -1.0)) };
    Ok(node.builder().ints(&dims.iter().map(|dim| dim.known().unwrap_or(-1)).collect::<Vec<_>>()).cast(dtype))
}

fn get<'b>(node: Node<'b>, list: Value<'b>, index: Value<'b>, hint: Value<'b>) -> Result<Value<'b>> {
    // The shape of a variant says nothing of what it holds.
    let hint = if node.attr::<DType>("element_dtype|dtype")? == DType::Unknown { node.builder().int(-1) } else { hint };
    Ok(node.builder().apply(List::Get { item: item(node, list)?, wraps: false }, &[list, index, hint]))
}

fn set_item(node: Node) -> Result<Value> {
    typed(node).emit(List::Set { grows: node.attr_or("resize_if_index_out_of_bounds", false)? })
}

fn pop_back(node: Node) -> Result<Values> {
    let [list, hint] = node.inputs()?;
    let last = list.list_len() - 1;
    let item = get(node, list, last, hint)?;
    Ok(vec![node.builder().apply(List::Erase, &[list, last]), item])
}

fn resize(node: Node) -> Result<Value> {
    let [list, count] = node.inputs()?;
    Ok(node.builder().apply(List::Resize, &[list, count, node.builder().int(-1)]))
}

fn join<'b>(node: Node<'b>, list: Value<'b>, hint: Value<'b>, new_axis: bool) -> Result<Value<'b>> {
    Ok(node.builder().apply(List::Join { item: item(node, list)?, axis: 0, new_axis }, &[list, hint]))
}

fn stack(node: Node) -> Result<Value> {
    let [list, hint] = node.inputs()?;
    let count = node.attr_or("num_elements", -1i64)?;
    // A vector of variants stays a list.
    if node.attr::<DType>("element_dtype")? == DType::Unknown {
        return Ok(list);
    }
    let stacked = join(node, list, hint, true)?;
    if count < 0 {
        return Ok(stacked);
    }
    node.builder().require(list.list_len().equal(count), &format!("the list should have {count} items"));
    Ok(with_length(stacked, node.builder().int(count)))
}

/// Tells the nodes after it the size of a tensor's first axis.
fn with_length<'b>(x: Value<'b>, length: Value<'b>) -> Value<'b> {
    match x.fact().rank() {
        Some(rank) => x.reshape(x.builder().vector(&[length, x.shape().slice(0, [1], [rank as i64])])),
        None => x,
    }
}

fn gather<'b>(node: Node<'b>, list: Value<'b>, indices: Value<'b>, hint: Value<'b>) -> Result<Value<'b>> {
    let picked = node.builder().apply(List::Pick, &[list, indices]);
    Ok(with_length(join(node, picked, hint, true)?, indices.count()))
}

fn concat<'b>(node: Node<'b>, list: Value<'b>, hint: Value<'b>) -> Result<Values<'b>> {
    Ok(vec![join(node, list, hint, false)?, list.apply(List::Lengths)])
}

fn concat_list(node: Node) -> Result<Values> {
    let declared = sizes(node, "element_shape")?;
    let outputs = concat(node, node.input(0)?, node.optional(1).unwrap_or_else(|| hint(node, declared)))?;
    if let Some(stated) = node.optional(2) {
        let (own, message) =
            (outputs[1].slice(0, 0, stated.count()), "items can't take their lengths from `leading_dims`");
        node.builder().require(own.equal(stated.cast(DType::I64).flatten()), message);
    }
    Ok(outputs)
}

fn hint(node: Node, sizes: Option<Vec<i64>>) -> Value {
    sizes.map_or_else(|| node.builder().int(-1), |sizes| node.builder().ints(&sizes))
}

/// A shape attribute's sizes, if it gives the rank.
fn sizes(node: Node, name: &str) -> Result<Option<Vec<i64>>> {
    Ok(node.attr_optional::<Attribute>(name)?.and_then(|shape| shape.to().ok()))
}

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
    let (rows, builder) = (node.input(0)?, node.builder());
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
    let (optional, builder) = (node.input(0)?, node.builder());
    builder.require(optional.list_len().greater(0), "the optional has no value");
    let take = |list, index, dtype| {
        builder.apply(List::Get { item: Fact::any(dtype), wraps: false }, &[list, builder.int(index), builder.int(-1)])
    };
    let components = take(optional, 0, DType::Sequence);
    let dtypes: Vec<DType> = node.attr("output_types")?;
    Ok((0..).zip(dtypes).map(|(index, dtype)| take(take(components, index, DType::Sequence), 0, dtype)).collect())
}
