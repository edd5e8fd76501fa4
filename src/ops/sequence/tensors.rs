//! Joining a list into one tensor, and parting a tensor into a list.

use super::facts::hinted;
use super::items::{check_item, check_len, hint_of, is_unset, zeros_for};
use crate::error::{Result, ensure};
use crate::graph::{Context, Fact, resolve_axis};
use crate::limits;
use crate::ops::{Concat, Parts, Split};
use crate::tensor::{DType, Shape, Tensor};

pub(super) fn join(
    cx: &mut Context,
    [list, hint]: &[Tensor; 2],
    item: &Fact,
    axis: i64,
    new_axis: bool,
) -> Result<Tensor> {
    let items = list.items()?;
    let item = hinted(item, &Fact::of(hint))?;
    let _scratch = limits::scratch::<(Fact, Tensor)>(items.len())?;
    let mut parts = items.to_vec();
    if let Some(unset) = items.iter().find(|item| is_unset(item)) {
        let zeros = zeros_for(unset, list, &item)?;
        parts.iter_mut().filter(|part| is_unset(part)).for_each(|part| *part = zeros.clone());
    }
    let Some(first) = parts.first().cloned() else {
        return join_nothing(&hinted(&item, &Fact::of(&hint_of(list)))?, axis, new_axis);
    };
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

/// An empty list has no item to take sizes from, so those that no hint gives become 0.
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

pub(super) fn unstack(cx: &mut Context, x: &Tensor, axis: i64) -> Result<Tensor> {
    let mut shape = Shape::from(x.shape());
    let count = check_len(shape.remove(resolve_axis(axis, x.rank())?))?;
    limits::room_for::<Tensor>(count)?;
    let items: Result<_> = match resolve_axis(axis, x.rank())? {
        0 => (0..count).map(|index| x.window(index * (x.len() / count), &shape)).collect(),
        _ => cut(cx, x, axis, &Tensor::scalar(1i64))?.iter().map(|part| part.reshaped(&shape)).collect(),
    };
    Ok(Tensor::sequence(items?).with_item_shape(Some(shape.iter().map(|&size| size as i64).collect())))
}

pub(super) fn cut(cx: &mut Context, x: &Tensor, axis: i64, sizes: &Tensor) -> Result<Vec<Tensor>> {
    let whole = x.shape()[resolve_axis(axis, x.rank())?] as i64;
    let sizes = if sizes.rank() == 0 {
        let size = sizes.int()?;
        ensure!(size > 0, "parts can't have the size {size}");
        limits::room_for::<i64>(check_len((whole / size) as usize)?)?;
        (0..whole).step_by(size as usize).map(|start| size.min(whole - start)).collect()
    } else {
        sizes.ints()?
    };
    // Each part has a fact, a place among the outputs, and a block of its own that is too small to be counted.
    let _scratch = limits::scratch::<(Fact, [Tensor; 3])>(check_len(sizes.len())?)?;
    Ok(cx.evaluate(&Split { axis, parts: Parts::Sizes(sizes) }, &mut [x.clone()])?.into_vec())
}
