//! The vector trait that every kernel is written over, and the dispatch to its implementations.
//!
//! A kernel is an `#[inline(always)]` function generic over [`Simd`], called through [`dispatch!`]:
//!
//! ```ignore
//! #[inline(always)]
//! fn double<V: Simd>(values: &mut [f32]) {
//!     for chunk in values.chunks_mut(V::LANES) {
//!         (V::load_partial(chunk) * V::splat(2.0)).store_partial(chunk);
//!     }
//! }
//!
//! dispatch!(team, double(values));
//! ```
//!
//! Whatever handles vectors must be inlined into the dispatched function, or it is compiled without the instruction
//! set and runs many times slower. So mark functions and closures `#[inline(always)]`, prefer `for` loops to iterator
//! adaptors that take closures, and dispatch inside a task of [`Team::for_each`](crate::Team::for_each), not around it.

#[cfg(target_arch = "x86_64")]
mod avx2;
#[cfg(target_arch = "x86_64")]
mod avx512;
pub(crate) mod math;
#[cfg(target_arch = "aarch64")]
mod neon;
mod portable;
mod several;
#[cfg(test)]
mod tests;

use std::ops::{Add, Div, Mul, Sub};

use crate::Level;
pub(crate) use several::Several;

/// The implementations. Only [`dispatch!`] may name them: their methods are safe because a kernel is instantiated
/// with a type only on a processor that has its instructions.
pub(crate) mod vectors {
    #[cfg(target_arch = "aarch64")]
    pub(crate) use super::neon::Neon;
    pub(crate) use super::portable::Lanes;
    #[cfg(target_arch = "x86_64")]
    pub(crate) use super::{avx2::Avx2, avx512::Avx512};
}

/// Calls `kernel::<V>(arguments)` with the vector type of a team's level, compiled for that level.
macro_rules! dispatch {
    ($team:expr, $kernel:ident($($argument:expr),* $(,)?)) => {{
        use $crate::simd::{Simd, vectors};
        match $crate::Team::level($team) {
            #[cfg(target_arch = "x86_64")]
            $crate::Level::Avx512 => {
                vectors::Avx512::outlined(#[inline(always)] || $kernel::<vectors::Avx512>($($argument),*))
            }
            #[cfg(target_arch = "x86_64")]
            $crate::Level::Avx2 => {
                vectors::Avx2::outlined(#[inline(always)] || $kernel::<vectors::Avx2>($($argument),*))
            }
            #[cfg(target_arch = "aarch64")]
            $crate::Level::Neon => {
                vectors::Neon::outlined(#[inline(always)] || $kernel::<vectors::Neon>($($argument),*))
            }
            #[cfg(test)]
            $crate::Level::Emulated512 => {
                vectors::Lanes::<16>::outlined(#[inline(always)] || $kernel::<vectors::Lanes<16>>($($argument),*))
            }
            _ => vectors::Lanes::<4>::outlined(#[inline(always)] || $kernel::<vectors::Lanes<4>>($($argument),*)),
        }
    }};
}
pub(crate) use dispatch;

/// The most lanes that any level has.
pub(crate) const MAX_LANES: usize = 16;
/// Adding this to a small float rounds it to the nearest integer, halves to even, and leaves that in the low bits.
pub(crate) const ROUNDER: f32 = (3 << 22) as f32;

/// What can be done to `f32` values lane by lane: to a [`Simd`] vector, or to several side by side.
pub trait Arithmetic: Copy + Add<Output = Self> + Sub<Output = Self> + Mul<Output = Self> + Div<Output = Self> {
    /// Whether [`mul_add`](Self::mul_add) rounds once.
    const FUSED: bool;
    /// One truth value for each lane.
    type Mask: Copy;

    /// The same value in every lane.
    fn splat(value: f32) -> Self;
    /// `self * factor + addend`, rounded once where the hardware can.
    fn mul_add(self, factor: Self, addend: Self) -> Self;
    /// `if self > other { self } else { other }`: a NaN in either gives `other`.
    fn max(self, other: Self) -> Self;
    /// `if self < other { self } else { other }`: a NaN in either gives `other`.
    fn min(self, other: Self) -> Self;
    /// The conjunction of the bits.
    fn and(self, other: Self) -> Self;
    /// The exclusive disjunction of the bits.
    fn xor(self, other: Self) -> Self;
    /// Shifts the bits left by 23, which makes the lowest ones the exponent.
    fn low_bits_to_exponent(self) -> Self;
    /// Where `self < other`.
    fn lt(self, other: Self) -> Self::Mask;
    /// `yes` where the mask is set, and `no` elsewhere.
    fn select(mask: Self::Mask, yes: Self, no: Self) -> Self;

    /// Zero in every lane.
    #[inline(always)]
    fn zero() -> Self {
        Self::splat(0.0)
    }

    /// The absolute value.
    #[inline(always)]
    fn abs(self) -> Self {
        self.and(Self::splat(f32::from_bits(0x7fff_ffff)))
    }

    /// Limits to `min..=max`, keeping NaN. If `min > max`, the result is `max`.
    #[inline(always)]
    fn clamp(self, min: f32, max: f32) -> Self {
        Self::splat(max).min(Self::splat(min).max(self))
    }
}

/// A vector of `f32` values.
pub trait Simd: Arithmetic {
    /// The level that this type implements.
    const LEVEL: Level;
    /// The number of values.
    const LANES: usize = Self::LEVEL.lanes();

    /// Runs an `#[inline(always)]` closure as a function of its own, compiled for this level.
    fn outlined<R>(body: impl FnOnce() -> R) -> R;

    /// Reads a vector.
    ///
    /// # Safety
    /// `LANES` values must be readable, at any alignment.
    unsafe fn read(from: *const f32) -> Self;
    /// Reads `count` values, and zeroes the other lanes.
    ///
    /// # Safety
    /// `count <= LANES` values must be readable.
    unsafe fn read_partial(from: *const f32, count: usize) -> Self;
    /// Writes a vector.
    ///
    /// # Safety
    /// `LANES` values must be writable.
    unsafe fn write(self, to: *mut f32);
    /// Writes the first `count` lanes.
    ///
    /// # Safety
    /// `count <= LANES` values must be writable.
    unsafe fn write_partial(self, to: *mut f32, count: usize);

    /// Reads a vector of `float16` values, and widens them.
    ///
    /// # Safety
    /// `LANES` values must be readable, at any alignment.
    unsafe fn read_f16(from: *const u16) -> Self;
    /// Like [`read_f16`](Self::read_f16), for `bfloat16`.
    ///
    /// # Safety
    /// `LANES` values must be readable, at any alignment.
    unsafe fn read_bf16(from: *const u16) -> Self;
    /// Takes the lanes as 32-bit words, and gives the number that `width < 24` bits of each make, from bit `lowest` on.
    fn bit_field(self, lowest: u32, width: u32) -> Self;

    /// The largest whole number that is no larger.
    fn floor(self) -> Self;

    /// Where `self == other`.
    fn eq(self, other: Self) -> Self::Mask;
    /// The mask with lane `i` in bit `i`.
    fn mask_bits(mask: Self::Mask) -> u32;

    /// Interleaves the lanes: `a0 b0 a1 b1 …`, over two vectors.
    fn zip(self, other: Self) -> (Self, Self);
    /// The sum of the lanes.
    fn sum(self) -> f32;
    /// The largest lane; unspecified if one is NaN.
    fn largest(self) -> f32;

    /// Whether any lane is NaN.
    #[inline(always)]
    fn any_nan(self) -> bool {
        Self::mask_bits(self.eq(self)) != (1 << Self::LANES) - 1
    }

    /// The first `LANES` values. Panics if there are fewer.
    #[inline(always)]
    fn load(from: &[f32]) -> Self {
        // SAFETY: the slice has `LANES` values.
        unsafe { Self::read(from[..Self::LANES].as_ptr()) }
    }

    /// Up to `LANES` values, then zeros.
    #[inline(always)]
    fn load_partial(from: &[f32]) -> Self {
        // SAFETY: no more is read than the slice has.
        unsafe { Self::read_up_to(from.as_ptr(), from.len()) }
    }

    /// Overwrites the first `LANES` values. Panics if there are fewer.
    #[inline(always)]
    fn store(self, to: &mut [f32]) {
        // SAFETY: the slice has `LANES` values.
        unsafe { self.write(to[..Self::LANES].as_mut_ptr()) }
    }

    /// Overwrites up to `LANES` values.
    #[inline(always)]
    fn store_partial(self, to: &mut [f32]) {
        // SAFETY: no more is written than the slice has.
        unsafe { self.write_up_to(to.as_mut_ptr(), to.len()) }
    }

    /// Reads `min(count, LANES)` values, then zeros.
    ///
    /// # Safety
    /// That many values must be readable.
    #[inline(always)]
    unsafe fn read_up_to(from: *const f32, count: usize) -> Self {
        // SAFETY: the caller's promise.
        unsafe { if count >= Self::LANES { Self::read(from) } else { Self::read_partial(from, count) } }
    }

    /// Writes `min(count, LANES)` values.
    ///
    /// # Safety
    /// That many values must be writable.
    #[inline(always)]
    unsafe fn write_up_to(self, to: *mut f32, count: usize) {
        // SAFETY: the caller's promise.
        unsafe { if count >= Self::LANES { self.write(to) } else { self.write_partial(to, count) } }
    }

    /// Transposes the square whose rows are the first `LANES` vectors.
    #[inline(always)]
    fn transpose(rows: &mut [Self; MAX_LANES]) {
        for _ in 0..Self::LANES.ilog2() {
            let before = *rows;
            for row in 0..Self::LANES / 2 {
                (rows[2 * row], rows[2 * row + 1]) = before[row].zip(before[row + Self::LANES / 2]);
            }
        }
    }
}

/// Implements the arithmetic operators of a vector type by its intrinsics.
#[cfg(any(target_arch = "x86_64", target_arch = "aarch64"))]
macro_rules! operators {
    ($vector:ty: $($operator:ident $method:ident $intrinsic:ident),*) => {$(
        impl std::ops::$operator for $vector {
            type Output = Self;

            #[inline(always)]
            fn $method(self, other: Self) -> Self {
                // SAFETY: the type is used only where its instructions exist.
                Self(unsafe { $intrinsic(self.0, other.0) })
            }
        }
    )*};
}
#[cfg(any(target_arch = "x86_64", target_arch = "aarch64"))]
use operators;

/// Calls an `#[inline(always)]` closure with each index below a constant `count` of at most 20, without a loop.
///
/// For loops that index arrays of registers, and that the compiler finds too long to unroll by itself.
#[inline(always)]
pub(crate) fn unrolled(count: usize, mut body: impl FnMut(usize)) {
    macro_rules! steps {
        ($($index:literal)*) => {$(if $index < count { body($index); })*};
    }
    assert!(count <= 20);
    steps!(0 1 2 3 4 5 6 7 8 9 10 11 12 13 14 15 16 17 18 19);
}

/// Hides a loop counter's value from the optimiser, which otherwise trades it for one counter for each pointer.
#[inline(always)]
pub(crate) fn opaque(value: usize) -> usize {
    #[cfg(any(target_arch = "x86_64", target_arch = "aarch64"))]
    // SAFETY: the assembly is empty.
    let value = unsafe {
        let hidden: usize;
        std::arch::asm!("/* {0} */", inout(reg) value => hidden, options(pure, nomem, nostack, preserves_flags));
        hidden
    };
    value
}
