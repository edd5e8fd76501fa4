//! The microkernel for wide weights, which [`pack`](super::pack) describes, and the form in which it reads the rows.

use super::dot::Dot;
use super::pack::Panel;
use crate::memory::{Scratch, product};
use crate::simd::{opaque, unrolled};

/// Rows of unsigned bytes as 16-bit numbers.
#[derive(Clone, Copy)]
pub(super) struct Widened {
    /// For each step of each row, the first values of its two pairs.
    firsts: *const i32,
    seconds: *const i32,
    /// For each row, the negated sum of its pairs' products.
    starts: *const i32,
    steps: usize,
}

impl Widened {
    pub fn scratch(rows: usize, steps: usize) -> Scratch {
        Scratch::new(product([rows, 2 * steps + 1]))
    }

    /// Widens rows of `steps` times four bytes, which have no gaps between them.
    ///
    /// # Safety
    /// The rows must be readable, and the scratch space must be made for at least as many of the same length.
    #[inline(always)]
    pub unsafe fn new(values: *const u8, rows: usize, steps: usize, scratch: &Scratch) -> Self {
        const FIRSTS: u32 = 0x00ff_00ff;
        let len = rows * steps;
        let [firsts, seconds, starts] = [0, len, 2 * len].map(|offset| scratch.at(offset).cast::<i32>());
        // SAFETY: the caller's promise.
        unsafe {
            let values = std::slice::from_raw_parts(values.cast::<[u8; 4]>(), len);
            for (index, &bytes) in values.iter().enumerate() {
                firsts.add(index).write((u32::from_le_bytes(bytes) & FIRSTS) as i32);
                seconds.add(index).write((u32::from_le_bytes(bytes) >> 8 & FIRSTS) as i32);
            }
            for row in 0..rows {
                let mut sum = 0i32;
                for &pair in values[row * steps..][..steps].as_flattened().as_chunks::<2>().0 {
                    let pair = u16::from_le_bytes(pair);
                    sum = sum.wrapping_sub(((pair & 255) * (pair >> 8)).into());
                }
                starts.add(row).write(sum);
            }
        }
        Self { firsts, seconds, starts, steps }
    }
}

/// The sums of `ROWS` rows from `first` on, which begin at `start`.
///
/// # Safety
/// The rows must exist, and the panel must be a wide one for `D` with as many steps.
#[inline(always)]
pub(super) unsafe fn multiply_wide_rows<D: Dot, const ROWS: usize>(
    rows: &Widened,
    first: usize,
    panel: &Panel,
    start: &[D; 2],
) -> [[D; 2]; ROWS] {
    let one = D::splat(1);
    // Seeing the stride, the compiler would work out each row's address from the last in every step.
    let of_row =
        |values: *const i32, row| values.with_addr(opaque(values.wrapping_add((first + row) * rows.steps).addr()));
    let values: [_; ROWS] = std::array::from_fn(|row| [of_row(rows.firsts, row), of_row(rows.seconds, row)]);
    // SAFETY: the caller's promise. The lines are aligned, and hold the start and then two pairs of vectors a step.
    unsafe {
        let lines = panel.lines.as_ptr().cast::<[D; 2]>();
        let mut sums = [[start[0].plus_product(one, (*lines)[0]), start[1].plus_product(one, (*lines)[1])]; ROWS];
        for (row, sums) in sums.iter_mut().enumerate() {
            let own = D::splat(*rows.starts.add(first + row));
            *sums = [sums[0].plus_product(one, own), sums[1].plus_product(one, own)];
        }
        let mut weights = lines.add(1).cast::<[[D; 2]; 2]>();
        let mut step = 0;
        while step < rows.steps {
            let [seconds, firsts] = *weights;
            unrolled(
                ROWS,
                #[inline(always)]
                |row| {
                    let own = [D::splat(*values[row][0].add(step)), D::splat(*values[row][1].add(step))];
                    sums[row][0] = sums[row][0].add_product_of_sums(own, [seconds[0], firsts[0]]);
                    sums[row][1] = sums[row][1].add_product_of_sums(own, [seconds[1], firsts[1]]);
                },
            );
            weights = weights.add(1);
            step = opaque(step + 1);
        }
        sums
    }
}
