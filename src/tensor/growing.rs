//! Tensors with room after their elements, so that a longer tensor can begin with the same memory.

use std::sync::Arc;

use super::Tensor;
use super::block::Block;
use super::storage::Storage;
use crate::error::Result;

impl Tensor {
    /// A copy with room for this many more bytes, which count towards the limit on memory.
    pub(crate) fn with_room(&self, bytes: usize) -> Result<Self> {
        let storage = Storage::Owned(Arc::new(Block::growing_copy_of(self.bytes(), bytes)?));
        Ok(Self { dtype: self.dtype, shape: self.shape.clone(), len: self.len, start: 0, storage })
    }

    /// Whether [`Self::extended`] would take this many bytes. Only one extension of a tensor gets its room.
    pub(crate) fn has_room(&self, bytes: usize) -> bool {
        matches!(&self.storage, Storage::Owned(block) if block.has_room(self.byte_range().end, bytes))
    }

    /// A tensor of these elements and then those of the others, without a copy of these. `None` if there is no room.
    pub(crate) fn extended(&self, others: &[Self], shape: &[usize]) -> Option<Self> {
        let Storage::Owned(block) = &self.storage else { return None };
        let len = self.len + others.iter().map(Self::len).sum::<usize>();
        debug_assert_eq!(len, shape.iter().product::<usize>(), "the shape does not hold the parts");
        let is_extended = block.can_grow()
            && block.append(self.byte_range().end, &others.iter().map(Self::bytes).collect::<Vec<_>>());
        is_extended.then(|| Self { shape: shape.into(), len, ..self.clone() })
    }
}

#[test]
fn only_one_extension_gets_the_room_and_earlier_tensors_keep_their_values() {
    let first = Tensor::vector(&[1, 2]).with_room(8).unwrap();
    let second = first.extended(&[Tensor::vector(&[3])], &[3]).unwrap();
    assert_eq!(first.bytes().as_ptr(), second.bytes().as_ptr());
    assert!(first.extended(&[Tensor::vector(&[4])], &[3]).is_none());
    assert!(second.extended(&[Tensor::vector(&[0; 100])], &[103]).is_none());
    assert!(Tensor::vector(&[1, 2]).extended(&[Tensor::vector(&[3])], &[3]).is_none());
    assert_eq!([first, second], [Tensor::vector(&[1, 2]), Tensor::vector(&[1, 2, 3])]);
}
