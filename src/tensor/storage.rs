//! The memory behind tensors.

use std::sync::{Arc, OnceLock};

use bytes::Bytes;
use defrost_kernels::fork;

use super::Tensor;
use super::block::Block;
use crate::limits::Charged;

/// Values that lie in a model's file or in the caller's memory, at any alignment.
pub(super) struct Borrowed {
    pub(super) bytes: Bytes,
    /// Made only if something needs typed access: packing and gathering read the bytes where they are.
    aligned: OnceLock<Block>,
}

impl Borrowed {
    pub(super) fn new(bytes: Bytes) -> Self {
        Self { bytes, aligned: OnceLock::new() }
    }

    pub(super) fn is_aligned_to(&self, alignment: usize) -> bool {
        self.bytes.as_ptr().addr().is_multiple_of(alignment)
    }

    pub(super) fn aligned_to(&self, alignment: usize) -> &[u8] {
        if self.is_aligned_to(alignment) {
            &self.bytes
        } else {
            fork::get_or_init(&self.aligned, || Block::copy_of(&self.bytes)).bytes()
        }
    }
}

#[derive(Clone)]
pub(super) struct Items {
    pub(super) tensors: Charged<Tensor>,
    /// The shape that a list's items are meant to have, with -1 for each open size. It matters when there are none.
    pub(super) item_shape: Option<Box<[i64]>>,
    /// A bound on the [nesting](Tensor::nesting) of each item.
    pub(super) item_nesting: usize,
}

#[derive(Clone)]
pub(super) enum Storage {
    Owned(Arc<Block>),
    Borrowed(Arc<Borrowed>),
    Strings(Arc<Charged<Bytes>>),
    Items(Arc<Items>),
}

#[test]
fn reading_a_row_of_a_misaligned_table_copies_only_that_row() {
    let values: Vec<u8> = (0..8u8).flat_map(|value| f32::from(value).to_le_bytes()).collect();
    // At least three of the four are misaligned.
    for shift in 0..4 {
        let file = Bytes::from([&vec![0; shift], &values[..]].concat());
        let table = Tensor::from_bytes(super::DType::F32, &[4, 2], file.slice(shift..)).unwrap();
        let rows = table.window(2, &[2, 2]).unwrap();
        assert_eq!(rows.window(2, &[2]).unwrap().values::<f32>(), [4.0, 5.0]);
        assert!(matches!(&table.storage, Storage::Borrowed(whole) if whole.aligned.get().is_none()));
    }
}
