//! The values that were chosen by measuring. They decide how work is cut up and which method does it.
//!
//! Sizes that follow from an instruction set's registers, and bounds on errors, stand with their kernels.

use std::sync::OnceLock;
use std::time::Duration;

use crate::processor::second_level_cache_bytes;

// Threads

/// The least work that pays for moving to another core: about three microseconds.
pub(crate) const MIN_TASK_WORK: usize = 1 << 17;
/// Enough to even out threads that start late or run slowly.
pub(crate) const TASKS_PER_THREAD: usize = 4;
/// How long a worker waits for the next job before it returns to the pool.
pub(crate) const WORKER_PATIENCE: Duration = Duration::from_micros(500);
/// Polls between two offers of the core to other threads.
pub(crate) const WORKER_SPINS: usize = 128;

// Matrix products

/// The most rows in a block.
pub(crate) const MAX_BLOCK_ROWS: usize = 252;
/// The most lines of later rows that one tile asks for. More would wait for each other.
pub(crate) const MAX_ROW_LINES: usize = 32;
/// Shallower tiles end before what they ask for would arrive, and asking would be a large part of their work.
pub(crate) const PREFETCHING_DEPTH: usize = 64;
/// A row of tiles with fewer steps than this, counted for each vector across, takes about as long as starting it does.
pub(crate) const LIGHT_STRIP: usize = 320;
/// How many results are made before their activation. They stay in the nearest cache.
pub(crate) const GROUP_VALUES: usize = 3072;

// Convolutions

/// With fewer channels than this, a row of a window is read as one run, though the runs at the edges must be copied.
pub(crate) const SHORT_RUN: usize = 64;
/// The most scratch space for a block's pointers and copied runs, in values.
pub(crate) const TABLE_BUDGET: usize = 1 << 18;
/// How many scattered pixels share one pass over the weights.
pub(crate) const SCATTERED_ROWS: usize = 96;
/// Below this many multiplications, the time saved is not worth the larger rounding errors.
pub(crate) const WINOGRAD_MIN_PRODUCTS: usize = 1 << 21;

// Inverted residual blocks

/// The fewest pixels that make a matrix product efficient.
pub(crate) const STEP_PIXELS: usize = 48;
/// Images of up to this many pixels are cut by channels.
pub(crate) const SMALL_IMAGE: usize = 256;
/// The values of a piece of channels.
pub(crate) const PIECE_LEN: usize = 16 << 10;

// Products of bytes

/// The most of the left operand that meets all panels before the next rows do: it should stay in the second cache.
pub(crate) const INTEGER_BLOCK_BYTES: usize = 224 << 10;
/// The most rows in such a block.
pub(crate) const INTEGER_BLOCK_ROWS: usize = 192;
/// What it takes to end a run of 16-bit sums, as a multiple of the time for one of its steps.
pub(crate) const RUN_COST: f32 = 2.0;
/// The time for a step of wide weights, in the unit of [`RUN_COST`].
pub(crate) const WIDE_STEP_COST: f32 = 2.0;
/// The time for widening a step of the left operand, which all panels share, in the unit of [`RUN_COST`].
pub(crate) const WIDENING_COST: f32 = 0.6;
/// The outputs of a line that a depthwise convolution of bytes does at a time: their inputs stay in the nearest cache.
pub(crate) const DEPTHWISE_COLUMNS: usize = 56;
/// The fewest lines of such a convolution that are worth converting the lines around them for.
pub(crate) const DEPTHWISE_TASK_LINES: usize = 14;

// Softmax

/// Up to this length, a softmax is faster with vectors across its rows.
pub(crate) const SHORT_ROW: usize = 12;

// Caches

/// The size of the second-level cache where the processor does not tell.
const USUAL_CACHE_BYTES: usize = 512 << 10;

/// How many `f32` values of one operand may stay in a core's second-level cache while the others stream through.
#[inline]
pub(crate) fn resident_values() -> usize {
    static VALUES: OnceLock<usize> = OnceLock::new();
    // Small tests must reach the code that cuts operands up.
    if cfg!(test) {
        return 16 << 10;
    }
    // The bounds guard against what a hypervisor makes up.
    let bytes = || second_level_cache_bytes().unwrap_or(USUAL_CACHE_BYTES).clamp(256 << 10, 2 << 20);
    *crate::fork::get_or_init(&VALUES, || bytes() / 2 / size_of::<f32>())
}
