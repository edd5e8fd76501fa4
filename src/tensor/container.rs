//! Tensors that hold other tensors: sequences, optionals and maps.

use std::sync::Arc;

use super::block::Block;
use super::storage::{Items, Storage};
use super::{DType, Shape, Tensor};
use crate::error::{Error, Result};
use crate::limits::{Charged, UNCOUNTED};

/// The most that an item of a list holds beside itself and uncounted: a small block, its record, and the allocator's.
const ITEM_OVERHEAD: usize = UNCOUNTED + size_of::<Block>() + 48;

impl Tensor {
    /// A sequence of tensors.
    pub fn sequence(items: Vec<Tensor>) -> Self {
        Self::container(DType::Sequence, items)
    }

    /// An optional, which holds this value or nothing.
    pub fn optional(value: Option<Tensor>) -> Self {
        Self::container(DType::Optional, value.into_iter().collect())
    }

    /// A map from each key to the value at the same position. Both must have one axis, of the same size.
    pub fn map(keys: Tensor, values: Tensor) -> Result<Self> {
        if keys.rank() != 1 || keys.shape() != values.shape() {
            return Err(Error::input(format_args!("a map can't have the keys {keys:?} and the values {values:?}")));
        }
        Ok(Self::container(DType::Map, vec![keys, values]))
    }

    /// What a sequence holds; for an optional, its value or nothing; for a map, its keys and its values.
    pub fn items(&self) -> Result<&[Tensor]> {
        match &self.storage {
            Storage::Items(items) => Ok(&items.tensors),
            _ => Err(self.mismatch(DType::Sequence)),
        }
    }

    pub(crate) fn container(dtype: DType, items: Vec<Tensor>) -> Self {
        let item_nesting = items.iter().map(Self::nesting).max().unwrap_or(0);
        let overhead = if dtype == DType::Sequence { ITEM_OVERHEAD } else { 0 };
        let items = Items { tensors: Charged::with_overhead(items, overhead), item_shape: None, item_nesting };
        Self { dtype, shape: Shape::new(), len: 1, start: 0, storage: Storage::Items(items.into()) }
    }

    /// The shape that a list's items are meant to have, with -1 for each open size.
    pub(crate) fn item_shape(&self) -> Option<&[i64]> {
        if let Storage::Items(items) = &self.storage { items.item_shape.as_deref() } else { None }
    }

    pub(crate) fn with_item_shape(mut self, sizes: Option<Box<[i64]>>) -> Self {
        if let Storage::Items(items) = &mut self.storage {
            Arc::make_mut(items).item_shape = sizes;
        }
        self
    }

    /// A bound on how many containers lie inside each other, this one included.
    pub(crate) fn nesting(&self) -> usize {
        if let Storage::Items(items) = &self.storage { items.item_nesting + 1 } else { 0 }
    }

    /// Notes that a container is about to be given items of this [`Self::nesting`].
    pub(crate) fn deepen(&mut self, nesting: usize) {
        if let Storage::Items(items) = &mut self.storage
            && items.item_nesting < nesting
        {
            Arc::make_mut(items).item_nesting = nesting;
        }
    }

    /// Changes a container's items: in place, unless the container is shared.
    pub(crate) fn edit_items(&mut self, edit: impl FnOnce(&mut Vec<Tensor>) -> Result<()>) -> Result<()> {
        let Storage::Items(items) = &mut self.storage else {
            return Err(Error::invalid(format_args!("expected a sequence, but found {}", self.dtype)));
        };
        let tensors = &mut Arc::make_mut(items).tensors;
        edit(tensors)?;
        tensors.recount();
        Ok(())
    }
}
