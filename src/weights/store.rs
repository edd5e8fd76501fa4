//! What has been made of a model's weights.

use std::any::{Any, TypeId};
use std::hash::{BuildHasher, Hash};
use std::sync::Arc;

use bytes::Bytes;
use foldhash::HashMap;
use siphasher::sip128::{Hasher128, SipHasher13};

use crate::error::Result;
use crate::graph::Op;
use crate::sync::{Lock, Once};
use crate::tensor::{Tensor, release_pages};

/// A hash of 128 bits, which stands for a tensor's values or for something that is made of them.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) struct Id(u128);

impl Id {
    pub(crate) fn of(parts: impl Hash) -> Self {
        let mut hasher = SipHasher13::new();
        parts.hash(&mut hasher);
        Self(hasher.finish128().into())
    }
}

type Entry = Once<Arc<dyn Any + Send + Sync>>;

#[derive(Default)]
pub(crate) struct WeightStore {
    /// The contents of the model's files, sorted by their addresses. They never change or move.
    files: Vec<Bytes>,
    entries: Lock<HashMap<(TypeId, Id), Arc<Entry>>>,
    /// The operators that constants have been made with, by their `Debug` text.
    operators: Lock<HashMap<String, Vec<Arc<dyn Op>>>>,
}

impl WeightStore {
    pub(crate) fn new(mut files: Vec<Bytes>) -> Self {
        files.sort_by_key(|file| file.as_ptr());
        Self { files, ..Self::default() }
    }

    /// The value of type `T` with this id, which is made if the store lacks it.
    pub(crate) fn get_or_make<T: Any + Send + Sync>(&self, id: Id, make: impl FnOnce() -> Result<T>) -> Result<Arc<T>> {
        let entry = self.entries.with(|entries| entries.entry((TypeId::of::<T>(), id)).or_default().clone());
        let value = entry.get_or_make(|| Ok(Arc::new(make()?)))?;
        Ok(value.clone().downcast().expect("entries are keyed by their type"))
    }

    /// Frees the entries that no graph uses.
    pub(crate) fn release_unused(&self) {
        let is_used = |entry: &Arc<Entry>| match entry.get() {
            Some(value) => {
                let tensor = value.downcast_ref::<Tensor>();
                Arc::strong_count(value) > 1 || tensor.is_some_and(|tensor| !tensor.is_writable())
            }
            None => Arc::strong_count(entry) > 1,
        };
        self.entries.with(|entries| entries.retain(|_, entry| is_used(entry)));
    }

    /// Takes the pages of the model's files out of the process's memory, once the weights have been packed.
    pub(crate) fn release_pages(&self) {
        for file in &self.files {
            release_pages(file);
        }
    }

    /// A tensor in one of the model's files is known by its place, and so is not read. Any other is hashed.
    pub(crate) fn identify(&self, tensor: &Tensor) -> Id {
        let form = (tensor.dtype(), tensor.shape());
        let bytes = tensor.bytes();
        if let Ok(strings) = tensor.strings() {
            Id::of((form, "strings", strings))
        } else if let Ok(items) = tensor.items() {
            Id::of((form, "items", items.iter().map(|item| self.identify(item)).collect::<Vec<_>>()))
        } else if self.lies_in_a_file(bytes) {
            Id::of((form, "place", bytes.as_ptr().addr()))
        } else {
            // Two unrelated hashes of 64 bits are several times as fast as one of 128.
            let hashes = [farmhash::fingerprint64(bytes), foldhash::quality::FixedState::default().hash_one(bytes)];
            Id::of((form, "contents", hashes))
        }
    }

    pub(super) fn identify_op(&self, op: &Arc<dyn Op>) -> Id {
        let text = format!("{op:?}");
        let number = self.operators.with(|operators| {
            let alike = operators.entry(text.clone()).or_default();
            alike.iter().position(|other| **other == **op).unwrap_or_else(|| {
                alike.push(op.clone());
                alike.len() - 1
            })
        });
        Id::of((text, number))
    }

    fn lies_in_a_file(&self, bytes: &[u8]) -> bool {
        let range = bytes.as_ptr_range();
        let earlier = &self.files[..self.files.partition_point(|file| file.as_ptr() <= range.start)];
        earlier.last().is_some_and(|file| range.end <= file.as_ptr_range().end)
    }

    /// How many values of type `T` there are.
    #[cfg(test)]
    pub(crate) fn count<T: Any>(&self) -> usize {
        self.entries.with(|entries| entries.keys().filter(|(own, _)| *own == TypeId::of::<T>()).count())
    }
}
