//! Lists of tensors that each hold the whole batch, as loops over time fill them.

use super::form::{BatchedInput, Form, Rows};
use super::rules::Application;
use super::shaping::{Scaling, scaling};
use crate::graph::{Dim, resolve_axis};
use crate::ops::List;

impl Application<'_> {
    /// An item that was never set reads as zeros, which are the same for all items of the batch. So the shape hint that
    /// some operators take can change no value.
    pub(super) fn list(&self, op: &List) -> Option<Form> {
        let are_shared = |operands: &[BatchedInput]| operands.iter().all(|operand| operand.form.is_shared());
        let rows = match (op, self.inputs) {
            (List::Len, [list]) => return items_of(*list).map(|_| Form::SHARED),
            (List::Get { .. }, [list, index, _]) if index.form.is_shared() => {
                return items_of(*list).cloned().map(Form::Rows);
            }
            (List::Join { axis, new_axis, .. }, [list, _]) => {
                return self.join_items(items_of(*list)?, *axis, *new_axis).map(Form::Rows);
            }
            (List::Make(..), items) => {
                let rows = items.iter().find_map(|item| item.rows())?;
                items.iter().all(|item| item.fits(rows, self.count)).then_some(rows)?.clone()
            }
            (List::Resize, [list, count, hint]) if list.is_vacant() && count.form.is_shared() => {
                let Scaling::At { place, size } = scaling(*hint)? else { return None };
                Rows::new(place, Dim::Known(1), size)?
            }
            (List::Resize, [list, count, _]) if count.form.is_shared() => items_of(*list)?.clone(),
            (List::Pick | List::Erase | List::Zeroed, [list, rest @ ..]) if are_shared(rest) => {
                items_of(*list)?.clone()
            }
            (List::Set { .. }, [list, index, item]) if index.form.is_shared() => self.with_item(*list, *item)?,
            (List::Insert, [list, item, rest @ ..]) if are_shared(rest) => self.with_item(*list, *item)?,
            (List::Scatter { .. }, [list, indices, other]) if indices.form.is_shared() => {
                return list.join(*other, self.count);
            }
            (List::Extend, [list, other]) => return list.join(*other, self.count),
            (List::Unstack { axis }, [x]) => {
                let rows = x.rows()?;
                let axis = other_axis(*x, *axis)?;
                rows.along(rows.axis - usize::from(axis < rows.axis))
            }
            (List::Cut { axis }, [x, sizes]) if sizes.form.is_shared() => {
                other_axis(*x, *axis)?;
                x.rows()?.clone()
            }
            _ => return None,
        };
        Some(Form::List(rows))
    }

    fn with_item(&self, list: BatchedInput, item: BatchedInput) -> Option<Rows> {
        let rows = if list.is_vacant() { item.rows()? } else { items_of(list)? };
        item.fits(rows, self.count).then(|| rows.clone())
    }

    fn join_items(&self, rows: &Rows, axis: i64, is_new: bool) -> Option<Rows> {
        let axis = resolve_axis(axis, self.output.rank()?).ok()?;
        if is_new {
            return Some(rows.along(rows.axis + usize::from(axis <= rows.axis)));
        }
        (axis != rows.axis).then(|| rows.clone())
    }
}

fn items_of(list: BatchedInput<'_>) -> Option<&Rows> {
    match list.form {
        Form::List(rows) => Some(rows),
        _ => None,
    }
}

/// The index of an axis, unless the batch lies along it.
fn other_axis(x: BatchedInput, axis: i64) -> Option<usize> {
    let axis = resolve_axis(axis, x.fact.rank()?).ok()?;
    (axis != x.rows()?.axis).then_some(axis)
}
