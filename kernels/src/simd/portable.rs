//! The portable level: arrays that the compiler vectorises.

use std::array::from_fn;
use std::ops::{Add, Div, Mul, Sub};
use std::ptr::copy_nonoverlapping;

use super::{Arithmetic, Simd};
use crate::Level;

#[derive(Clone, Copy)]
#[repr(align(16))]
pub(crate) struct Lanes<const N: usize>([f32; N]);

impl<const N: usize> Lanes<N> {
    #[inline(always)]
    fn combine(mut self, other: Self, function: impl Fn(f32, f32) -> f32) -> Self {
        for lane in 0..N {
            self.0[lane] = function(self.0[lane], other.0[lane]);
        }
        self
    }
}

macro_rules! operators {
    ($($operator:ident $method:ident),*) => {$(
        impl<const N: usize> $operator for Lanes<N> {
            type Output = Self;

            #[inline(always)]
            fn $method(self, other: Self) -> Self {
                self.combine(other, f32::$method)
            }
        }
    )*};
}
operators!(Add add, Sub sub, Mul mul, Div div);

impl<const N: usize> Arithmetic for Lanes<N> {
    const FUSED: bool = cfg!(any(target_arch = "aarch64", target_feature = "fma"));
    type Mask = [bool; N];

    #[inline(always)]
    fn splat(value: f32) -> Self {
        Self([value; N])
    }

    #[inline(always)]
    fn mul_add(self, factor: Self, addend: Self) -> Self {
        if Self::FUSED {
            Self(from_fn(|lane| self.0[lane].mul_add(factor.0[lane], addend.0[lane])))
        } else {
            self * factor + addend
        }
    }

    #[inline(always)]
    fn max(self, other: Self) -> Self {
        self.combine(other, |a, b| if a > b { a } else { b })
    }

    #[inline(always)]
    fn min(self, other: Self) -> Self {
        self.combine(other, |a, b| if a < b { a } else { b })
    }

    #[inline(always)]
    fn and(self, other: Self) -> Self {
        self.combine(other, |a, b| f32::from_bits(a.to_bits() & b.to_bits()))
    }

    #[inline(always)]
    fn xor(self, other: Self) -> Self {
        self.combine(other, |a, b| f32::from_bits(a.to_bits() ^ b.to_bits()))
    }

    #[inline(always)]
    fn low_bits_to_exponent(self) -> Self {
        self.combine(self, |a, _| f32::from_bits(a.to_bits() << 23))
    }

    #[inline(always)]
    fn lt(self, other: Self) -> Self::Mask {
        from_fn(|lane| self.0[lane] < other.0[lane])
    }

    #[inline(always)]
    fn select(mask: Self::Mask, yes: Self, no: Self) -> Self {
        Self(from_fn(|lane| if mask[lane] { yes.0[lane] } else { no.0[lane] }))
    }
}

impl<const N: usize> Simd for Lanes<N> {
    #[cfg(not(test))]
    const LEVEL: Level = Level::Portable;
    #[cfg(test)]
    const LEVEL: Level = if N == 16 { Level::Emulated512 } else { Level::Portable };

    #[inline(never)]
    fn outlined<R>(body: impl FnOnce() -> R) -> R {
        body()
    }

    #[inline(always)]
    unsafe fn read(from: *const f32) -> Self {
        // SAFETY: the caller vouches for the memory.
        Self(unsafe { from.cast::<[f32; N]>().read_unaligned() })
    }

    #[inline(always)]
    unsafe fn read_partial(from: *const f32, count: usize) -> Self {
        let mut lanes = [0.0; N];
        // SAFETY: the caller vouches for the memory, and that `count <= N`.
        unsafe { copy_nonoverlapping(from.cast::<u8>(), lanes.as_mut_ptr().cast(), 4 * count) };
        Self(lanes)
    }

    #[inline(always)]
    unsafe fn write(self, to: *mut f32) {
        // SAFETY: the caller vouches for the memory.
        unsafe { to.cast::<[f32; N]>().write(self.0) }
    }

    #[inline(always)]
    unsafe fn write_partial(self, to: *mut f32, count: usize) {
        // SAFETY: the caller vouches for the memory, and that `count <= N`.
        unsafe { copy_nonoverlapping(self.0.as_ptr(), to, count) }
    }

    #[inline(always)]
    unsafe fn read_f16(from: *const u16) -> Self {
        // SAFETY: the caller vouches for the memory.
        Self(unsafe { from.cast::<[u16; N]>().read_unaligned() }.map(widen_f16))
    }

    #[inline(always)]
    unsafe fn read_bf16(from: *const u16) -> Self {
        // SAFETY: the caller vouches for the memory.
        Self(unsafe { from.cast::<[u16; N]>().read_unaligned() }.map(|bits| f32::from_bits(u32::from(bits) << 16)))
    }

    #[inline(always)]
    fn bit_field(self, lowest: u32, width: u32) -> Self {
        self.combine(self, |word, _| (word.to_bits() >> lowest & ((1 << width) - 1)) as i32 as f32)
    }

    #[inline(always)]
    fn floor(self) -> Self {
        self.combine(self, |a, _| a.floor())
    }

    #[inline(always)]
    fn eq(self, other: Self) -> Self::Mask {
        from_fn(|lane| self.0[lane] == other.0[lane])
    }

    #[inline(always)]
    fn mask_bits(mask: Self::Mask) -> u32 {
        (0..N).map(|lane| u32::from(mask[lane]) << lane).sum()
    }

    #[inline(always)]
    fn zip(self, other: Self) -> (Self, Self) {
        let half = |start: usize| Self(from_fn(|lane| if lane % 2 == 0 { self } else { other }.0[start + lane / 2]));
        (half(0), half(N / 2))
    }

    #[inline(always)]
    fn sum(self) -> f32 {
        self.0.iter().sum()
    }

    #[inline(always)]
    fn largest(self) -> f32 {
        self.0.into_iter().fold(f32::NEG_INFINITY, f32::max)
    }
}

/// The value of a `float16`.
#[inline(always)]
fn widen_f16(bits: u16) -> f32 {
    const SMALLEST: f32 = 1.0 / (1 << 24) as f32;
    let sign = u32::from(bits & 0x8000) << 16;
    let magnitude = u32::from(bits & 0x7fff);
    let wide = match magnitude {
        0..0x400 => (magnitude as f32 * SMALLEST).to_bits(),
        0x400..0x7c00 => (magnitude << 13) + ((127 - 15) << 23),
        _ => magnitude << 13 | f32::INFINITY.to_bits(),
    };
    f32::from_bits(sign | wide)
}
