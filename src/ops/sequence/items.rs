//! Reading and changing the items of a list.

use super::List;
use super::facts::hinted;
use crate::error::{Error, Result, bail, ensure};
use crate::graph::Fact;
use crate::limits;
use crate::tensor::{DType, Tensor};

impl List {
    pub(super) fn edit(&self, items: &mut Vec<Tensor>, operands: &mut [Tensor]) -> Result<()> {
        match (self, operands) {
            (Self::Set { grows }, [index, item]) => set(items, index.int()?, item.take(), *grows)?,
            (Self::Scatter { grows }, [indices, others]) => {
                let indices = indices.ints()?;
                let others = others.items()?;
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
                resize(items, count, hint.clone())?;
            }
            (Self::Extend, [other]) => {
                limits::room_for::<Tensor>(other.items()?.len())?;
                items.extend_from_slice(other.items()?);
            }
            _ => bail!("{self:?} has the wrong number of inputs"),
        }
        check_len(items.len()).map(drop)
    }
}

pub(crate) fn check_len(len: usize) -> Result<usize> {
    match len <= limits::LIST_ITEMS {
        true => Ok(len),
        false => Err(Error::limit(format_args!("a list of {len} items is over the limit of {}", limits::LIST_ITEMS))),
    }
}

pub(super) fn position(index: i64, len: usize, wraps: bool) -> Result<usize> {
    let from_start = if wraps && index < 0 { index + len as i64 } else { index };
    let position = usize::try_from(from_start).ok().filter(|&position| position < len);
    position.ok_or_else(|| Error::invalid(format_args!("index {index} is out of range for a list of {len}")))
}

fn unset(hint: Tensor) -> Tensor {
    Tensor::container(DType::Optional, vec![hint])
}

pub(super) fn is_unset(item: &Tensor) -> bool {
    item.dtype() == DType::Optional
}

fn resize(items: &mut Vec<Tensor>, count: usize, hint: Tensor) -> Result<()> {
    limits::room_for::<Tensor>(check_len(count)?.saturating_sub(items.len()))?;
    items.resize(count, unset(hint));
    Ok(())
}

fn set(items: &mut Vec<Tensor>, index: i64, item: Tensor, grows: bool) -> Result<()> {
    if grows && index >= items.len() as i64 {
        resize(items, index as usize, Tensor::scalar(-1i64))?;
        items.push(item);
    } else {
        let position = position(index, items.len(), false)?;
        items[position] = item;
    }
    Ok(())
}

pub(super) fn hint_of(list: &Tensor) -> Tensor {
    list.item_shape().map_or_else(|| Tensor::scalar(-1i64), Tensor::vector)
}

pub(super) fn zeroed(list: &Tensor) -> Result<Tensor> {
    let zeros = |item: &Tensor| match item.dtype() {
        DType::Optional => Ok(item.clone()),
        DType::Sequence => zeroed(item),
        dtype => Tensor::zeros(dtype, item.shape()),
    };
    let items = list.items()?.iter().map(zeros).collect::<Result<_>>()?;
    Ok(Tensor::container(list.dtype(), items).with_item_shape(list.item_shape().map(Box::from)))
}

/// The zeros that an unset item reads as. Sizes that no hint gives are those of the items that are set.
pub(super) fn zeros_for(unset: &Tensor, list: &Tensor, item: &Fact) -> Result<Tensor> {
    let items = list.items()?;
    let item = hinted(item, &Fact::of(&hint_of(list)))?;
    let item = unset.items()?.iter().try_fold(item, |item, hint| hinted(&item, &Fact::of(hint)))?;
    let model = || items.iter().find(|other| !is_unset(other) && item.admits(&Fact::form_of(other)));
    let shape = item.shape().or_else(|| Some(model()?.shape().into()));
    let shape =
        shape.ok_or_else(|| Error::invalid("an item is read that was never set, and its shape is not known"))?;
    Tensor::zeros(item.dtype, &shape)
}

pub(super) fn get([list, index, hint]: &[Tensor; 3], item: &Fact, wraps: bool) -> Result<Tensor> {
    let items = list.items()?;
    let found = &items[position(index.int()?, items.len(), wraps)?];
    if is_unset(found) && item.dtype != DType::Optional {
        return zeros_for(found, list, &hinted(item, &Fact::of(hint))?);
    }
    check_item(found, item.dtype, hint)?;
    Ok(found.clone())
}

/// Checks an item against the type and the shape that the node declares, which `infer` relied on.
pub(super) fn check_item(item: &Tensor, dtype: DType, hint: &Tensor) -> Result<()> {
    ensure!(dtype == DType::Unknown || dtype == item.dtype(), "an item should be {dtype}, but it is {item:?}");
    if hint.rank() == 1 {
        let sizes = hint.ints()?;
        let fits = |(&own, &size): (&usize, &i64)| size < 0 || own as i64 == size;
        let is_alike = item.rank() == sizes.len() && item.shape().iter().zip(&sizes).all(fits);
        ensure!(is_alike, "an item should have the shape {sizes:?}, but it is {item:?}");
    }
    Ok(())
}

/// An unset item is as long as its hint says, or else as the first that is set.
pub(super) fn lengths(items: &[Tensor]) -> Result<Tensor> {
    let length = |item: &Tensor| item.shape().first().map_or(0, |&size| size as i64);
    let usual = items.iter().find(|item| !is_unset(item)).map_or(0, length);
    let of_unset = |item: &Tensor| -> Result<i64> {
        let hint = item.items()?.first().map(Tensor::ints).transpose()?.unwrap_or_default();
        Ok(hint.first().copied().filter(|&size| size >= 0).unwrap_or(usual))
    };
    let all = items.iter().map(|item| if is_unset(item) { of_unset(item) } else { Ok(length(item)) });
    Ok(Tensor::vector(&all.collect::<Result<Vec<_>>>()?))
}
