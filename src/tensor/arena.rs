//! The memory that one run state reuses from operator to operator and from run to run.

use std::sync::Arc;

use defrost_kernels::avoid_page_faults;

use super::block::{Block, Placement};
use super::storage::Storage;
use super::{DType, Tensor, checked_len};
use crate::error::Result;
use crate::limits::Charge;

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
    /// Whether the buffers that are asked for now may go to the caller, who can then make vectors of them without a copy.
    pub(crate) is_for_caller: bool,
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
        let placement = if self.is_for_caller { Placement::vector_of(dtype) } else { Placement::CacheLine };
        let smaller = self.free.partition_point(|free| free.size < bytes);
        let mut fitting = self.free[smaller..].iter().take_while(|free| free.size <= bytes.max(64) * LOOSEST_FIT);
        let block = match fitting.position(|free| free.block.placement() == placement) {
            Some(best) => self.free.remove(smaller + best).block,
            None => self.allocate(bytes, placement, smaller)?,
        };
        Ok(Tensor { dtype, shape: shape.into(), len, start: 0, storage: Storage::Owned(block) })
    }

    fn allocate(&mut self, bytes: usize, placement: Placement, smaller_blocks: usize) -> Result<Arc<Block>> {
        // A tensor that grows step by step would leave a trail of blocks that are each a little too small.
        if let Some(outgrown) = smaller_blocks.checked_sub(1)
            && self.free[outgrown].size > bytes / 2
            && self.free[outgrown].block.placement() == placement
        {
            self.free.remove(outgrown);
        }
        #[cfg(test)]
        {
            self.allocations += 1;
        }
        let mut block = Block::try_zeroed(bytes, placement).or_else(|_| {
            self.clear();
            Block::try_zeroed(bytes, placement)
        })?;
        avoid_page_faults(block.bytes_mut());
        Ok(Arc::new(block))
    }

    /// Keeps the tensor's memory for reuse, unless another tensor still shares it.
    pub(crate) fn give_back(&mut self, tensor: Tensor) {
        let Storage::Owned(mut block) = tensor.storage else { return };
        if Arc::strong_count(&block) > 1 || self.free.len() == FREE_BLOCKS {
            return;
        }
        let size = block.bytes().len();
        // The memory of a fed tensor is the model's from now on.
        if !block.charge.covers(size)
            && let Some(block) = Arc::get_mut(&mut block)
        {
            block.charge = Charge::taken(size);
        }
        let place = self.free.partition_point(|free| free.size < size);
        self.free.insert(place, Free { size, last_run: self.run, block });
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
