//! The memory that one run state reuses from operator to operator and from run to run.

use std::sync::{Arc, Weak};

use defrost_kernels::avoid_page_faults;

use super::block::{Block, Placement};
use super::storage::Storage;
use super::{DType, Tensor, checked_len};
use crate::error::Result;
use crate::limits::Charge;
use crate::sync::Lock;

/// A block serves tensors down to this fraction of its size, so that a small value never pins a large block.
const LOOSEST_FIT: usize = 4;
/// The most free blocks that are kept, which bounds the cost of finding one.
const FREE_BLOCKS: usize = 256;
/// The system's allocator reuses smaller blocks without page faults, so they need not come back from the caller.
const SMALLEST_RETURNED: usize = 16 << 10;
/// A tensor that has just outgrown one of the caller's, as a KV cache does with each token, gets room for this fraction
/// more. Its block then serves many runs.
const HEADROOM: usize = 8;

/// Hands out buffers, and takes each back at the step where the plan ends its value's life.
///
/// The choice depends only on the order of requests, so a repeated run gets the same buffers and allocates nothing.
#[derive(Default)]
pub(crate) struct Arena {
    /// In order of size; among equals, the one most recently used (and so likeliest in cache) comes first.
    free: Vec<Free>,
    run: u64,
    returns: Arc<Returns>,
    has_handed_over: bool,
    /// Whether the buffers that are asked for now may go to the caller, who can then make vectors of them without a copy.
    pub(crate) is_for_caller: bool,
    /// How many blocks have come from the system.
    #[cfg(test)]
    pub(crate) allocations: usize,
}

struct Free {
    size: usize,
    last_run: u64,
    is_from_caller: bool,
    block: Arc<Block>,
}

/// The blocks of outputs that the caller has dropped, on any thread, since the latest run began.
#[derive(Default)]
pub(super) struct Returns(Lock<Returned>);

#[derive(Default)]
struct Returned {
    blocks: Vec<Block>,
    /// How many more bytes may come back. The limit is twice what the latest run has handed out.
    room: usize,
}

impl Returns {
    pub(super) fn receive(&self, block: Block) {
        // A block for which there is no room is freed outside the lock.
        let _refused = self.0.with(|returned| {
            let Some(room) = returned.room.checked_sub(block.bytes().len()) else { return Some(block) };
            returned.room = room;
            returned.blocks.push(block);
            None
        });
    }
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
        let mut headroom = 0;
        // A tensor that grows step by step would leave a trail of blocks that are each a little too small.
        if let Some(outgrown) = smaller_blocks.checked_sub(1)
            && self.free[outgrown].size > bytes / 2
            && self.free[outgrown].block.placement() == placement
        {
            let outgrown = self.free.remove(outgrown);
            if outgrown.is_from_caller && bytes - outgrown.size <= bytes / HEADROOM {
                headroom = (bytes / HEADROOM).next_multiple_of(64);
            }
        }
        #[cfg(test)]
        {
            self.allocations += 1;
        }
        let mut block = Block::try_zeroed(bytes + headroom, placement).or_else(|_| {
            self.clear();
            Block::try_zeroed(bytes, placement)
        })?;
        avoid_page_faults(block.bytes_mut());
        Ok(Arc::new(block))
    }

    /// Keeps the tensor's memory for reuse, unless another tensor still shares it.
    pub(crate) fn give_back(&mut self, tensor: Tensor) {
        if let Storage::Owned(block) = tensor.storage
            && Arc::strong_count(&block) == 1
        {
            self.keep(block, self.run);
        }
    }

    fn keep(&mut self, mut block: Arc<Block>, last_run: u64) {
        if self.free.len() == FREE_BLOCKS || block.can_grow() {
            return;
        }
        let size = block.bytes().len();
        // The memory of a fed tensor is the model's from now on.
        let is_from_caller = !block.charge.covers(size);
        if is_from_caller && let Some(block) = Arc::get_mut(&mut block) {
            block.charge = Charge::taken(size);
            block.home = Weak::new();
        }
        let place = self.free.partition_point(|free| free.size < size);
        self.free.insert(place, Free { size, last_run, is_from_caller, block });
    }

    /// Gives a run's outputs to the caller. Their memory no longer counts towards the model's limit, and comes back for
    /// the next run when they are dropped. Neither holds for memory that something else shares.
    pub(crate) fn hand_over(&mut self, outputs: &mut [Tensor]) {
        let mut handed = 0;
        for output in outputs {
            if let Storage::Owned(block) = &mut output.storage
                && block.charge.is_counted()
                && let Some(block) = Arc::get_mut(block)
            {
                block.charge = Charge::default();
                if block.bytes().len() >= SMALLEST_RETURNED && !block.can_grow() {
                    block.home = Arc::downgrade(&self.returns);
                    handed += block.bytes().len();
                }
            }
        }
        if handed > 0 {
            self.has_handed_over = true;
            self.returns.0.with(|returned| returned.room = 2 * handed);
        }
    }

    /// Takes the memory of the outputs that have been dropped. What this run does not use is freed at its end.
    pub(crate) fn begin_run(&mut self) {
        // A small model runs in microseconds, and has never handed a block out.
        if self.has_handed_over {
            for block in self.returns.0.with(std::mem::take).blocks {
                self.keep(Arc::new(block), self.run.wrapping_sub(1));
            }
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
