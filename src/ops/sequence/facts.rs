//! What is known of lists and their items before the run.

use super::List;
use crate::error::{Error, Result, bail, ensure};
use crate::graph::{Content, Dim, Dims, Fact, resolve_axis};
use crate::limits;
use crate::tensor::DType;

impl List {
    /// The shape rule.
    pub(super) fn fact(&self, inputs: &[Fact]) -> Result<Fact> {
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
            (Self::Hint, [_]) => Fact::any(DType::I64),
            (Self::Get { item, .. }, [_, _, hint]) => hinted(item, hint)?,
            (Self::Pick | Self::Erase, [list, _]) | (Self::Resize, [list, _, _]) | (Self::Zeroed, [list]) => {
                list.form()
            }
            (Self::Set { .. }, [list, _, item]) | (Self::Insert, [list, item] | [list, item, _]) => {
                with_item(list, item)?
            }
            (Self::Scatter { .. }, [list, _, other]) | (Self::Extend, [list, other]) => match other.content {
                Content::Vacant(..) => list.form(),
                _ => with_item(list, &other.item())?,
            },
            (Self::Join { item, axis, new_axis }, [list, hint]) => {
                let mut item = item.clone();
                let count = list.item_count();
                if !count.is_at_least(1) {
                    // Without an item, a size that is open may come out as 0.
                    item.dims.iter_mut().flatten().for_each(|dim| *dim = dim.known().into());
                }
                match new_axis {
                    true => edit_axis(&hinted(&item, hint)?, *axis, 1, |dims, axis| dims.insert(axis, count))?,
                    false => edit_axis(&item, *axis, 0, |dims, axis| dims[axis] = Dim::Unknown)?,
                }
            }
            (Self::Unstack { axis }, [x]) => {
                Fact::container(DType::Sequence, &edit_axis(x, *axis, 0, |dims, axis| drop(dims.remove(axis)))?)
            }
            (Self::Cut { axis }, [x, _]) => {
                Fact::container(DType::Sequence, &edit_axis(x, *axis, 0, |dims, axis| dims[axis] = Dim::Unknown)?)
            }
            _ => bail!("{self:?} can't take {} inputs", inputs.len()),
        };
        Ok(match self {
            Self::Get { .. } => fact,
            _ => fact.with_item_count(self.item_count(inputs)),
        })
    }

    /// The number of items of the list that it gives.
    fn item_count(&self, inputs: &[Fact]) -> Dim {
        match (self, inputs) {
            (Self::Make(..), items) => items.len().into(),
            (Self::Pick, [_, indices]) => indices.len(),
            (Self::Set { grows: false } | Self::Scatter { grows: false } | Self::Zeroed, [list, ..]) => {
                list.item_count()
            }
            (Self::Insert, [list, ..]) => list.item_count() + 1,
            (Self::Erase, [list, _]) => list.item_count() - 1,
            (Self::Resize, [_, count, _]) => count.element().unwrap_or(Dim::Unknown),
            (Self::Extend, [list, other]) => list.item_count() + other.item_count(),
            (Self::Unstack { axis }, [x]) => x.dim(*axis),
            (Self::Cut { .. }, [_, sizes]) if sizes.rank() == Some(1) => sizes.len(),
            _ => Dim::Unknown,
        }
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
pub(super) fn hinted(item: &Fact, hint: &Fact) -> Result<Fact> {
    let Some(sizes) = (hint.rank() == Some(1)).then(|| hint.elements()).transpose()?.flatten() else {
        return Ok(item.form());
    };
    let sizes = sizes.iter().map(|size| Dim::from(size.known().filter(|&size| size >= 0)));
    let misfit = || Error::invalid(format_args!("an item is {item}, which is not the shape that the node declares"));
    let dims = item.dims_of_rank(sizes.len(), "").map_err(|_| misfit())?;
    let dims: Option<Dims> = dims.iter().zip(sizes).map(|(dim, size)| dim.unify(&size)).collect();
    Ok(Fact { dims: Some(dims.ok_or_else(misfit)?), ..item.form() })
}
