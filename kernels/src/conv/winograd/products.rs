//! The small matrix products between the transforms. Their strides are constants, which leaves registers for tall tiles.

use super::transforms::{ByPoint, Weights};
use super::{DEPTH, STRIP_VECTORS, weights_len};
use crate::gemm::split::blocks;
use crate::memory::{prefetch, prefetch_near};
use crate::simd::{Simd, opaque};

/// One product of `[tiles, depth]` inputs and `[depth, strip]` weights for each point of a row.
#[derive(Clone, Copy)]
pub(super) struct Products {
    pub points: usize,
    pub tiles: usize,
    /// A multiple of 4.
    pub depth: usize,
    pub inputs: ByPoint,
    pub weights: *const f32,
    pub sums: ByPoint,
    /// Whether the sums already hold the products of earlier channels.
    pub resume: bool,
}

/// The weights that are transformed next. Each tile of products prefetches half of one tap.
pub(super) struct Upcoming {
    pub weights: Weights,
    pub halves: std::ops::Range<usize>,
}

impl Upcoming {
    /// Where to prefetch, and how far to move for each channel.
    #[inline(always)]
    fn take(&mut self) -> (*const f32, usize) {
        let Weights { start, tap_stride, channel_stride, .. } = self.weights;
        match self.halves.next() {
            Some(half) => {
                (start.wrapping_add(half / 2 * tap_stride + half % 2 * DEPTH / 2 * channel_stride), channel_stride)
            }
            None => (start, 0),
        }
    }
}

/// # Safety
/// The operands must have the stated sizes.
#[inline(always)]
pub(super) unsafe fn multiply_points<V: Simd>(products: &Products, upcoming: &mut Upcoming) {
    for rows in blocks(0..products.tiles, if V::LANES == 16 { 12 } else { 6 }) {
        let first = rows.start;
        // SAFETY: the caller's promise, for some of the tiles.
        unsafe {
            match rows.len() {
                1 => products.multiply::<V, 1>(first, upcoming),
                2 => products.multiply::<V, 2>(first, upcoming),
                3 => products.multiply::<V, 3>(first, upcoming),
                4 => products.multiply::<V, 4>(first, upcoming),
                5 => products.multiply::<V, 5>(first, upcoming),
                6 => products.multiply::<V, 6>(first, upcoming),
                count if const { V::LANES == 16 } => match count {
                    7 => products.multiply::<V, 7>(first, upcoming),
                    8 => products.multiply::<V, 8>(first, upcoming),
                    9 => products.multiply::<V, 9>(first, upcoming),
                    10 => products.multiply::<V, 10>(first, upcoming),
                    11 => products.multiply::<V, 11>(first, upcoming),
                    _ => products.multiply::<V, 12>(first, upcoming),
                },
                _ => unreachable!(),
            }
        }
    }
}

impl Products {
    #[inline(always)]
    unsafe fn multiply<V: Simd, const ROWS: usize>(&self, first: usize, upcoming: &mut Upcoming) {
        let width = STRIP_VECTORS * V::LANES;
        V::outlined(
            #[inline(always)]
            move || {
                let mut own =
                    Self { inputs: self.inputs.at(0, first * DEPTH), sums: self.sums.at(0, first * width), ..*self };
                for left in (0..own.points).rev() {
                    // After the last point come the next rows of the first.
                    let next = if left > 0 { own.inputs.at(1, 0) } else { self.inputs.at(0, (first + ROWS) * DEPTH) };
                    // SAFETY: the caller's promise, for one point.
                    unsafe { own.tile::<V, ROWS>(next.start, upcoming.take()) };
                    (own.inputs, own.sums) = (own.inputs.at(1, 0), own.sums.at(1, 0));
                    own.weights = own.weights.wrapping_add(weights_len(width));
                }
            },
        );
    }

    #[inline(always)]
    unsafe fn tile<V: Simd, const ROWS: usize>(
        &self,
        mut next_inputs: *const f32,
        (mut later, later_step): (*const f32, usize),
    ) {
        let mut sums = [[V::zero(); STRIP_VECTORS]; ROWS];
        // SAFETY: the caller vouches for `ROWS` rows of inputs and sums, and for the weights.
        unsafe {
            if self.resume {
                for (index, sum) in sums.as_flattened_mut().iter_mut().enumerate() {
                    *sum = V::read(self.sums.start.add(index * V::LANES));
                }
            }
            let mut step = 0;
            let mut weights = self.weights;
            while step < self.depth {
                for line in 0..ROWS.div_ceil(4) {
                    prefetch_near(next_inputs.wrapping_add(16 * line));
                }
                next_inputs = next_inputs.wrapping_add(4 * ROWS);
                for unrolled in 0..4 {
                    if unrolled % 2 == 0 {
                        for line in 0..V::LANES / 8 {
                            prefetch(later.wrapping_add(16 * line));
                        }
                        later = later.wrapping_add(later_step);
                    }
                    let factors = [V::read(weights), V::read(weights.add(V::LANES))];
                    for (row, sums) in sums.iter_mut().enumerate() {
                        let value = V::splat(*self.inputs.start.add(row * DEPTH + step + unrolled));
                        *sums = [value.mul_add(factors[0], sums[0]), value.mul_add(factors[1], sums[1])];
                    }
                    weights = weights.add(STRIP_VECTORS * V::LANES);
                }
                step = opaque(step + 4);
            }
            for (index, sum) in sums.as_flattened().iter().enumerate() {
                sum.write(self.sums.start.add(index * V::LANES));
            }
        }
    }
}
