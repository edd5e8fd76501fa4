//! Lists of tensors: ONNX's sequences, and TensorFlow's lists and tensor arrays. An optional is a list of one or none.
//!
//! A list that nothing else holds is changed in place, so a loop that appends takes linear time. An item that was
//! reserved and never set is an optional that holds its *shape hint*, and reads as zeros. A shape hint is a vector with
//! -1 for each open size, or a scalar if even the rank is open.

use super::{Concat, Parts, Split};
use crate::error::{Error, Result, bail, ensure};
use crate::graph::{Content, Context, Dim, Dims, Fact, Facts, Handling, Op, Tensors, exactly, one, resolve_axis};
use crate::limits;
use crate::tensor::{DType, Shape, Tensor};

#[derive(Clone, Debug, PartialEq)]
pub(crate) enum List {
    /// `(items...)`: a sequence or an optional. The fact describes the items that an empty one is meant for.
    Make(DType, Fact),
    /// `(list)`: the number of items, as `int64`.
    Len,
    /// `(list, index, hint)`: an item, which is known to fit `item`. A negative index is an error unless `wraps`.
    Get { item: Fact, wraps: bool },
    /// `(list, indices)`: the list of those items.
    Pick,
    /// `(list, index, item)`: with that item replaced. If it `grows`, a short list is first filled with unset items.
    Set { grows: bool },
    /// `(list, indices, items)`: like `Set`, for each item of a second list.
    Scatter { grows: bool },
    /// `(list, item)`, or `(list, item, index)` to put it before another item. A negative index counts from the end.
    Insert,
    /// `(list, index)`: without that item. A negative index counts from the end.
    Erase,
    /// `(list, count, hint)`: cut short, or filled with unset items.
    Resize,
    /// `(list, other)`: the items of both.
    Extend,
    /// `(list, hint)`: the items, which are known to fit `item`, joined along a new axis or along one that they have.
    Join { item: Fact, axis: i64, new_axis: bool },
    /// `(list)`: each item's size along its first axis.
    Lengths,
    /// `(tensor)`: its slices along an axis, without that axis.
    Unstack { axis: i64 },
    /// `(tensor, sizes)`: its parts along an axis. A scalar is the size of all parts but the last, which may be smaller.
    Cut { axis: i64 },
}

impl Op for List {
    fn infer(&self, inputs: &[Fact]) -> Result<Facts> {
        let takes_list = !matches!(self, Self::Make(..) | Self::Unstack { .. } | Self::Cut { .. });
        if takes_list {
            let is_list = |fact: &&Fact| matches!(fact.dtype, DType::Sequence | DType::Optional | DType::Unknown);
            ensure!(inputs.first().filter(is_list).is_some(), "the first input must be a list");
        }
        let fact = match (self, inputs) {
            (Self::Make(kind, item), _) => {
                let vacant = Fact { content: Content::Vacant(item.form().into(), Dim::Unknown), ..Fact::scalar(*kind) };
                inputs.iter().try_fold(vacant, |list, item| with_item(&list, item))?
            }
            (Self::Len, [list]) => match list.item_count() {
                Dim::Unknown => Fact::scalar(DType::I64),
                count => Fact::scalar(DType::I64).holding(&[count]),
            },
            (Self::Lengths, [list]) => Fact::new(DType::I64, [list.item_count()]),
            (Self::Get { item, .. }, [_, _, hint]) => hinted(item, hint)?,
            (Self::Pick | Self::Erase, [list, _]) | (Self::Resize, [list, _, _]) => list.form(),
            (Self::Set { .. }, [list, _, item]) | (Self::Insert, [list, item] | [list, item, _]) => {
                with_item(list, item)?
            }
            (Self::Scatter { .. }, [list, _, other]) | (Self::Extend, [list, other]) => match other.content {
                Content::Vacant(..) => list.form(),
                _ => with_item(list, &other.item())?,
            },
            (Self::Join { item, axis, new_axis }, [list, hint]) => match new_axis {
                true => edit_axis(&hinted(item, hint)?, *axis, 1, |dims, axis| dims.insert(axis, list.item_count()))?,
                false => edit_axis(item, *axis, 0, |dims, axis| dims[axis] = Dim::Unknown)?,
            },
            (Self::Unstack { axis }, [x]) => {
                Fact::container(DType::Sequence, &edit_axis(x, *axis, 0, |dims, axis| drop(dims.remove(axis)))?)
            }
            (Self::Cut { axis }, [x, _]) => {
                Fact::container(DType::Sequence, &edit_axis(x, *axis, 0, |dims, axis| dims[axis] = Dim::Unknown)?)
            }
            _ => bail!("{self:?} can't take {} inputs", inputs.len()),
        };
        one(match self {
            Self::Get { .. } => fact,
            _ => fact.with_item_count(self.item_count(inputs)),
        })
    }

    fn eval(&self, cx: &mut Context, inputs: &mut [Tensor]) -> Result<Tensors> {
        let output = match self {
            Self::Make(kind, _) => Tensor::container(*kind, inputs.iter_mut().map(Tensor::take).collect()),
            Self::Len => Tensor::scalar(inputs[0].items()?.len() as i64),
            Self::Lengths => {
                let length = |item: &Tensor| item.shape().first().map_or(0, |&size| size as i64);
                Tensor::vector(&inputs[0].items()?.iter().map(length).collect::<Vec<_>>())
            }
            Self::Get { item, wraps } => get(exactly(inputs)?, item, *wraps)?,
            Self::Pick => {
                let items = inputs[0].items()?;
                let indices = inputs[1].ints()?;
                check_len(indices.len())?;
                let pick = |&index| Ok(items[position(index, items.len(), false)?].clone());
                Tensor::sequence(indices.iter().map(pick).collect::<Result<_>>()?)
            }
            Self::Join { item, axis, new_axis } => join(cx, exactly(inputs)?, item, *axis, *new_axis)?,
            Self::Unstack { axis } => unstack(cx, &inputs[0], *axis)?,
            Self::Cut { axis } => Tensor::sequence(cut(cx, &inputs[0], *axis, &inputs[1])?),
            _ => {
                let mut list = inputs[0].take();
                // These two take the items of their last input; the others put in the input itself.
                let unwraps = usize::from(matches!(self, Self::Scatter { .. } | Self::Extend));
                list.deepen(inputs.iter().map(Tensor::nesting).max().unwrap_or(0).saturating_sub(unwraps));
                list.edit_items(|items| self.edit(items, &mut inputs[1..]))?;
                list
            }
        };
        limits::check_nesting(output.nesting(), "lists")?;
        one(output)
    }

    fn handling(&self) -> Handling {
        Handling::Unchecked
    }

    fn takes_unknown_types(&self) -> bool {
        true
    }
}

impl List {
    /// The number of items of the list that it gives.
    fn item_count(&self, inputs: &[Fact]) -> Dim {
        match (self, inputs) {
            (Self::Make(..), items) => items.len().into(),
            (Self::Pick, [_, indices]) => indices.len(),
            (Self::Set { grows: false } | Self::Scatter { grows: false }, [list, ..]) => list.item_count(),
            (Self::Insert, [list, ..]) => list.item_count() + 1,
            (Self::Erase, [list, _]) => list.item_count() - 1,
            (Self::Resize, [_, count, _]) => count.element().unwrap_or(Dim::Unknown),
            (Self::Extend, [list, other]) => list.item_count() + other.item_count(),
            (Self::Unstack { axis }, [x]) => x.dim(*axis),
            (Self::Cut { .. }, [_, sizes]) if sizes.rank() == Some(1) => sizes.len(),
            _ => Dim::Unknown,
        }
    }

    fn edit(&self, items: &mut Vec<Tensor>, operands: &mut [Tensor]) -> Result<()> {
        match (self, operands) {
            (Self::Set { grows }, [index, item]) => set(items, index.int()?, item.take(), *grows)?,
            (Self::Scatter { grows }, [indices, others]) => {
                let (indices, others) = (indices.ints()?, others.items()?);
                ensure!(
                    indices.len() == others.len(),
                    "{} indices are given for {} items",
                    indices.len(),
                    others.len()
                );
                indices.iter().zip(others).try_for_each(|(&index, item)| set(items, index, item.clone(), *grows))?;
            }
            (Self::Insert, [item]) => items.push(item.take()),
            (Self::Insert, [item, index]) => match index.int()? {
                end if end == items.len() as i64 => items.push(item.take()),
                index => items.insert(position(index, items.len(), true)?, item.take()),
            },
            (Self::Erase, [index]) => drop(items.remove(position(index.int()?, items.len(), true)?)),
            (Self::Resize, [count, hint]) => {
                let count = count.int()?;
                let count =
                    usize::try_from(count).map_err(|_| Error::invalid(format!("a list can't have {count} items")))?;
                items.resize(check_len(count)?, unset(hint.clone()));
            }
            (Self::Extend, [other]) => items.extend_from_slice(other.items()?),
            _ => bail!("{self:?} has the wrong number of inputs"),
        }
        check_len(items.len()).map(drop)
    }
}

/// What holds for a list after an item has been put into it.
fn with_item(list: &Fact, item: &Fact) -> Result<Fact> {
    let held = list.item();
    let inner = |fact: &Fact| fact.dtype.is_container().then(|| fact.item());
    limits::check_nesting(std::iter::successors(Some(item.clone()), inner).count(), "lists")?;
    let is_open = held.dtype == DType::Unknown || item.dtype == DType::Unknown;
    ensure!(is_open || held.dtype == item.dtype, "a list of {} can't hold {item}", held.dtype);
    let item = match list.content {
        Content::Vacant(..) if item.dtype == DType::Unknown => Fact::any(held.dtype),
        Content::Vacant(..) => item.form(),
        _ if held.dtype == DType::Unknown => Fact::any(item.dtype),
        _ if item.dtype == DType::Unknown => Fact::any(held.dtype),
        _ => held.join(&item.form()),
    };
    Ok(Fact::container(if list.dtype == DType::Unknown { DType::Sequence } else { list.dtype }, &item))
}

/// Changes a fact's sizes at an axis of the rank that it has with `added` more axes.
fn edit_axis(fact: &Fact, axis: i64, added: usize, edit: impl FnOnce(&mut Dims, usize)) -> Result<Fact> {
    let mut fact = fact.retyped(fact.dtype);
    if let Some(dims) = &mut fact.dims {
        let axis = resolve_axis(axis, dims.len() + added)?;
        edit(dims, axis);
    }
    Ok(fact)
}

/// An item's fact with what a shape hint adds to it.
fn hinted(item: &Fact, hint: &Fact) -> Result<Fact> {
    let Some(sizes) = (hint.rank() == Some(1)).then(|| hint.elements()).transpose()?.flatten() else {
        return Ok(item.form());
    };
    let sizes = sizes.iter().map(|size| Dim::from(size.known().filter(|&size| size >= 0)));
    let misfit = || Error::invalid(format_args!("an item is {item}, which is not the shape that the node declares"));
    let dims = item.dims_of_rank(sizes.len(), "").map_err(|_| misfit())?;
    let dims: Option<Dims> = dims.iter().zip(sizes).map(|(dim, size)| dim.unify(&size)).collect();
    Ok(Fact { dims: Some(dims.ok_or_else(misfit)?), ..item.form() })
}

pub(super) fn check_len(len: usize) -> Result<usize> {
    match len <= limits::LIST_ITEMS {
        true => Ok(len),
        false => Err(Error::limit(format_args!("a list of {len} items is over the limit of {}", limits::LIST_ITEMS))),
    }
}

fn position(index: i64, len: usize, wraps: bool) -> Result<usize> {
    let from_start = if wraps && index < 0 { index + len as i64 } else { index };
    let position = usize::try_from(from_start).ok().filter(|&position| position < len);
    position.ok_or_else(|| Error::invalid(format_args!("index {index} is out of range for a list of {len}")))
}

fn unset(hint: Tensor) -> Tensor {
    Tensor::container(DType::Optional, vec![hint])
}

fn is_unset(item: &Tensor) -> bool {
    item.dtype() == DType::Optional
}

fn set(items: &mut Vec<Tensor>, index: i64, item: Tensor, grows: bool) -> Result<()> {
    if grows && index >= items.len() as i64 {
        items.resize(check_len(index as usize)?, unset(Tensor::scalar(-1i64)));
        items.push(item);
    } else {
        let position = position(index, items.len(), false)?;
        items[position] = item;
    }
    Ok(())
}

/// The zeros that an unset item reads as. Sizes that no hint gives are those of the items that are set.
fn zeros_for(unset: &Tensor, items: &[Tensor], item: &Fact) -> Result<Tensor> {
    let item = unset.items()?.iter().try_fold(item.clone(), |item, hint| hinted(&item, &Fact::of(hint)))?;
    let model = || items.iter().find(|other| !is_unset(other) && item.admits(&Fact::form_of(other)));
    let shape = item.shape().or_else(|| Some(model()?.shape().into()));
    let shape =
        shape.ok_or_else(|| Error::invalid("an item is read that was never set, and its shape is not known"))?;
    Tensor::zeros(item.dtype, &shape)
}

fn get([list, index, hint]: &[Tensor; 3], item: &Fact, wraps: bool) -> Result<Tensor> {
    let items = list.items()?;
    let found = &items[position(index.int()?, items.len(), wraps)?];
    if is_unset(found) && item.dtype != DType::Optional {
        return zeros_for(found, items, &hinted(item, &Fact::of(hint))?);
    }
    check_item(found, item.dtype, hint)?;
    Ok(found.clone())
}

/// Checks what `infer` took from the node's word.
fn check_item(item: &Tensor, dtype: DType, hint: &Tensor) -> Result<()> {
    ensure!(dtype == DType::Unknown || dtype == item.dtype(), "an item should be {dtype}, but it is {item:?}");
    if hint.rank() == 1 {
        let sizes = hint.ints()?;
        let fits = |(&own, &size): (&usize, &i64)| size < 0 || own as i64 == size;
        let is_alike = item.rank() == sizes.len() && item.shape().iter().zip(&sizes).all(fits);
        ensure!(is_alike, "an item should have the shape {sizes:?}, but it is {item:?}");
    }
    Ok(())
}

fn join(cx: &mut Context, [list, hint]: &[Tensor; 2], item: &Fact, axis: i64, new_axis: bool) -> Result<Tensor> {
    let items = list.items()?;
    let item = hinted(item, &Fact::of(hint))?;
    let mut parts = items.to_vec();
    if let Some(unset) = items.iter().find(|item| is_unset(item)) {
        let zeros = zeros_for(unset, items, &item)?;
        parts.iter_mut().filter(|part| is_unset(part)).for_each(|part| *part = zeros.clone());
    }
    let Some(first) = parts.first().cloned() else { return join_nothing(&item, axis, new_axis) };
    check_item(&first, item.dtype, hint)?;
    ensure!(!first.dtype().is_container(), "a list of lists can't become one tensor");
    if new_axis {
        let mut shape = Shape::from(first.shape());
        shape.insert(resolve_axis(axis, first.rank() + 1)?, 1);
        for (index, part) in parts.iter_mut().enumerate() {
            ensure!(part.shape() == first.shape(), "item {index} is {part:?}, but item 0 is {first:?}");
            *part = part.reshaped(&shape)?;
        }
    }
    Ok(cx.evaluate(&Concat { axis }, &mut parts)?.swap_remove(0))
}

/// An empty list has no item to take sizes from, so those that are open become 0.
fn join_nothing(item: &Fact, axis: i64, new_axis: bool) -> Result<Tensor> {
    ensure!(item.dtype != DType::Unknown, "the list is empty, and the type of its items is not known");
    let Some(dims) = &item.dims else { return Tensor::zeros(item.dtype, &[0]) };
    let mut shape: Shape = dims.iter().map(|dim| dim.size().unwrap_or(0)).collect();
    match new_axis {
        true => shape.insert(resolve_axis(axis, dims.len() + 1)?, 0),
        false => shape[resolve_axis(axis, dims.len())?] = 0,
    }
    Tensor::zeros(item.dtype, &shape)
}

fn unstack(cx: &mut Context, x: &Tensor, axis: i64) -> Result<Tensor> {
    let mut shape = Shape::from(x.shape());
    let count = check_len(shape.remove(resolve_axis(axis, x.rank())?))?;
    let items: Result<_> = match resolve_axis(axis, x.rank())? {
        0 => (0..count).map(|index| x.window(index * (x.len() / count), &shape)).collect(),
        _ => cut(cx, x, axis, &Tensor::scalar(1i64))?.iter().map(|part| part.reshaped(&shape)).collect(),
    };
    items.map(Tensor::sequence)
}

fn cut(cx: &mut Context, x: &Tensor, axis: i64, sizes: &Tensor) -> Result<Vec<Tensor>> {
    let whole = x.shape()[resolve_axis(axis, x.rank())?] as i64;
    let sizes = if sizes.rank() == 0 {
        let size = sizes.int()?;
        ensure!(size > 0, "parts can't have the size {size}");
        check_len((whole / size) as usize)?;
        (0..whole).step_by(size as usize).map(|start| size.min(whole - start)).collect()
    } else {
        sizes.ints()?
    };
    check_len(sizes.len())?;
    Ok(cx.evaluate(&Split { axis, parts: Parts::Sizes(sizes) }, &mut [x.clone()])?.into_vec())
}
