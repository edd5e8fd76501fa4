//! Tensor lists.

use crate::builder::Value;
use crate::error::{Result, ensure};
use crate::graph::{Dim, Fact};
use crate::import::attributes::Attribute;
use crate::import::node::Node;
use crate::import::rule::{Rule, Values, rule, rule_many};
use crate::ops::{List, Reducer};
use crate::tensor::DType;

pub(super) const RULES: &[Rule] = &[
    rule(&["EmptyTensorList"], empty),
    rule(&["TensorListReserve"], |node| reserved(node, node.input(1)?, node.input(0)?)),
    rule(&["TensorListFromTensor"], from_tensor),
    rule(&["TensorListSplit"], split),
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
];

/// Sets aside the attributes that repeat the types of the inputs.
fn typed(node: Node) -> Node {
    node.ignore("element_dtype|shape_type");
    node
}

/// What is known of a list's items, from the list and from the node.
fn item(node: Node, list: Value) -> Result<Fact> {
    let held = list.fact().item();
    let dtype = typed(node).attr::<DType>("element_dtype|dtype")?;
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
    let hint = node.input(0)?;
    if hint.fact().value().is_some() { vacant(node, hint) } else { reserved(node, node.builder().int(0), hint) }
}

pub(super) fn reserved<'b>(node: Node<'b>, count: Value<'b>, hint: Value<'b>) -> Result<Value<'b>> {
    Ok(node.builder().apply(List::Resize, &[vacant(node, hint)?, count, hint]))
}

pub(super) fn cut<'b>(x: Value<'b>, lengths: Value<'b>) -> Value<'b> {
    x.builder().apply(List::Cut { axis: 0 }, &[x, lengths.flatten()])
}

fn split(node: Node) -> Result<Value> {
    let [x, hint, lengths] = typed(node).inputs()?;
    // Resizing the list to its own length only makes it keep the hint.
    Ok(node.builder().apply(List::Resize, &[cut(x, lengths), lengths.count(), hint]))
}

fn scatter(node: Node) -> Result<Value> {
    let [x, indices, hint] = node.inputs()?;
    let builder = node.builder();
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
    let list = node.input(0)?;
    let dtype = node.attr("shape_type")?;
    let Some(dims) = list.fact().item().dims else { return Ok(list.apply(List::Hint).cast(dtype)) };
    let known: Vec<i64> = dims.iter().map(|dim| dim.known().unwrap_or(-1)).collect();
    let sizes = node.builder().ints(&known);
    Ok(if known.contains(&-1) { sizes.max(list.apply(List::Hint)).reshape(sizes.shape()) } else { sizes }.cast(dtype))
}

pub(super) fn get<'b>(node: Node<'b>, list: Value<'b>, index: Value<'b>, hint: Value<'b>) -> Result<Value<'b>> {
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

pub(super) fn join<'b>(node: Node<'b>, list: Value<'b>, hint: Value<'b>, new_axis: bool) -> Result<Value<'b>> {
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

pub(super) fn gather<'b>(node: Node<'b>, list: Value<'b>, indices: Value<'b>, hint: Value<'b>) -> Result<Value<'b>> {
    let picked = node.builder().apply(List::Pick, &[list, indices]);
    Ok(with_length(join(node, picked, hint, true)?, indices.count()))
}

pub(super) fn concat<'b>(node: Node<'b>, list: Value<'b>, hint: Value<'b>) -> Result<Values<'b>> {
    Ok(vec![join(node, list, hint, false)?, list.apply(List::Lengths)])
}

fn concat_list(node: Node) -> Result<Values> {
    let declared = sizes(node, "element_shape")?;
    let outputs = concat(node, node.input(0)?, node.optional(1).unwrap_or_else(|| hint(node, declared)))?;
    if let Some(stated) = node.optional(2) {
        let own = outputs[1].slice(0, 0, stated.count());
        let message = "items can't take their lengths from `leading_dims`";
        node.builder().require(own.equal(stated.cast(DType::I64).flatten()), message);
    }
    Ok(outputs)
}

pub(super) fn hint(node: Node, sizes: Option<Vec<i64>>) -> Value {
    sizes.map_or_else(|| node.builder().int(-1), |sizes| node.builder().ints(&sizes))
}

/// A shape attribute's sizes, if it gives the rank.
pub(super) fn sizes(node: Node, name: &str) -> Result<Option<Vec<i64>>> {
    Ok(node.attr_optional::<Attribute>(name)?.and_then(|shape| shape.to().ok()))
}
