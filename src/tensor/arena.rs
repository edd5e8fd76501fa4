//! The memory that one run state reuses from operator to operator and from run to run.

use std::sync::Arc;

use defrost_kernels::avoid_page_faults;

use super::storage::{Block, Storage};
use super::{DType, Tensor, checked_len};
use crate::error::Result;

/// A block serves tensors down to this fraction of its size, so that a small value never pins a large block.
const LOOSEST_FIT: usize = 4;
/// The most free blocks that are kept, which bounds the cost of finding one.
const FREE_BLOCKS: usize = 256;

/// Hands out buffers, and takes each back at the step where the plan ends its value's life.
///
/// The choice depends only on the order of requests, so a repeated run gets the same buffers and allocates nothing.
#[derive(Default)]
pub(crate) struct Arena {
    /// In order of size; among equals, the one most recently used (and so likeliest in cache) comes first.
    free: Vec<Free>,
    run: u64,
    /// How many blocks have come from the system.
    #[cfg(test)]
    pub(crate) allocations: usize,
}

struct Free {
    size: usize,
    last_run: u64,
    block: Arc<Block>,
}

impl Arena {
    /// A tensor whose contents are stale: the caller overwrites all of it.
    pub(crate) fn take(&mut self, dtype: DType, shape: &[usize]) -> Result<Tensor> {
        let Some(width) = dtype.width() else { return Tensor::zeros(dtype, shape) };
        let len = checked_len(dtype, shape)?;
        let bytes = len * width;
        let best = self.free.partition_point(|free| free.size < bytes);
        let block = match self.free.get(best) {
            Some(free) if free.size <= bytes.max(64) * LOOSEST_FIT => self.free.remove(best).block,
            _ => self.allocate(bytes, best)?,
        };
        Ok(Tensor { dtype, shape: shape.into(), len, offset: 0, storage: Storage::Owned(block) })
    }

    fn allocate(&mut self, bytes: usize, smaller_blocks: usize) -> Result<Arc<Block>> {
        // A tensor that grows step by step would leave a trail of blocks that are each a little too small.
        if let Some(outgrown) = smaller_blocks.checked_sub(1)
            && self.free[outgrown].size > bytes / 2
        {
            self.free.remove(outgrown);
        }
        #[cfg(test)]
        {
            self.allocations += 1;
        }
        let mut block = Block::try_zeroed(bytes).or_else(|_| {
            self.clear();
            Block::try_zeroed(bytes)
        })?;
        avoid_page_faults(block.bytes_mut());
        Ok(Arc::new(block))
    }

    /// Keeps the tensor's memory for reuse, unless another tensor still shares it.
    pub(crate) fn give_back(&mut self, tensor: Tensor) {
        if let Storage::Owned(block) = tensor.storage
            && Arc::strong_count(&block) == 1
            && self.free.len() < FREE_BLOCKS
        {
            let size = block.bytes().len();
            let place = self.free.partition_point(|free| free.size < size);
            self.free.insert(place, Free { size, last_run: self.run, block });
        }
    }

    /// Frees all blocks that are not in use.
    pub(crate) fn clear(&mut self) {
        self.free.clear();
    }

    /// Frees what the run that just ended did not use, so that memory follows the current shapes.
    pub(crate) fn end_run(&mut self) {
        self.free.retain(|free| free.last_run == self.run);
        self.run += 1;
    }
}
