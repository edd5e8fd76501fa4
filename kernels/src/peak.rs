//! The yardstick of the benchmarks.

use std::hint::black_box;

use crate::Team;
use crate::simd::{Simd, dispatch};

/// Keeps this thread's multipliers full for a fraction of a millisecond, and returns the operations done.
pub fn multiply_add_burst(team: &Team) -> usize {
    dispatch!(team, burst())
}

#[inline(always)]
fn burst<V: Simd>() -> usize {
    const STEPS: usize = 100_000;
    let mut sums = black_box([V::zero(); 12]);
    let factor = black_box(V::splat(0.5));
    for _ in 0..STEPS {
        for sum in &mut sums {
            *sum = sum.mul_add(factor, factor);
        }
    }
    2 * STEPS * V::LANES * black_box(sums).len()
}
