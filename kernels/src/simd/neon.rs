//! The NEON level, which every 64-bit Arm processor has.

use std::arch::aarch64::*;

use super::{Arithmetic, Simd, operators};
use crate::Level;

/// Its instructions are part of the target's baseline.
#[derive(Clone, Copy)]
pub(crate) struct Neon(float32x4_t);

operators!(Neon: Add add vaddq_f32, Sub sub vsubq_f32, Mul mul vmulq_f32, Div div vdivq_f32);

impl Arithmetic for Neon {
    const FUSED: bool = true;
    type Mask = uint32x4_t;

    #[inline(always)]
    fn splat(value: f32) -> Self {
        // SAFETY: see the type.
        unsafe { Self(vdupq_n_f32(value)) }
    }

    #[inline(always)]
    fn mul_add(self, factor: Self, addend: Self) -> Self {
        // SAFETY: see the type.
        unsafe { Self(vfmaq_f32(addend.0, self.0, factor.0)) }
    }

    // Arm's own maximum and minimum treat NaN and zeros otherwise than the trait says.
    #[inline(always)]
    fn max(self, other: Self) -> Self {
        Self::select(other.lt(self), self, other)
    }

    #[inline(always)]
    fn min(self, other: Self) -> Self {
        Self::select(self.lt(other), self, other)
    }

    #[inline(always)]
    fn and(self, other: Self) -> Self {
        // SAFETY: see the type.
        unsafe { Self(vreinterpretq_f32_u32(vandq_u32(vreinterpretq_u32_f32(self.0), vreinterpretq_u32_f32(other.0)))) }
    }

    #[inline(always)]
    fn xor(self, other: Self) -> Self {
        // SAFETY: see the type.
        unsafe { Self(vreinterpretq_f32_u32(veorq_u32(vreinterpretq_u32_f32(self.0), vreinterpretq_u32_f32(other.0)))) }
    }

    #[inline(always)]
    fn low_bits_to_exponent(self) -> Self {
        // SAFETY: see the type.
        unsafe { Self(vreinterpretq_f32_u32(vshlq_n_u32::<23>(vreinterpretq_u32_f32(self.0)))) }
    }

    #[inline(always)]
    fn lt(self, other: Self) -> Self::Mask {
        // SAFETY: see the type.
        unsafe { vcltq_f32(self.0, other.0) }
    }

    #[inline(always)]
    fn select(mask: Self::Mask, yes: Self, no: Self) -> Self {
        // SAFETY: see the type.
        unsafe { Self(vbslq_f32(mask, yes.0, no.0)) }
    }
}

impl Simd for Neon {
    const LEVEL: Level = Level::Neon;

    #[inline(never)]
    fn outlined<R>(body: impl FnOnce() -> R) -> R {
        body()
    }

    #[inline(always)]
    unsafe fn read(from: *const f32) -> Self {
        // SAFETY: the caller vouches for the memory.
        unsafe { Self(from.cast::<float32x4_t>().read_unaligned()) }
    }

    #[inline(always)]
    unsafe fn read_partial(from: *const f32, count: usize) -> Self {
        // SAFETY: the caller vouches for the lanes below `count`.
        let lane = |lane: usize| if lane < count { unsafe { from.add(lane).read_unaligned() } } else { 0.0 };
        Self::load(&[lane(0), lane(1), lane(2), lane(3)])
    }

    #[inline(always)]
    unsafe fn write(self, to: *mut f32) {
        // SAFETY: the caller vouches for the memory.
        unsafe { to.cast::<float32x4_t>().write_unaligned(self.0) }
    }

    #[inline(always)]
    unsafe fn write_partial(self, to: *mut f32, count: usize) {
        let mut lanes = [0.0; 4];
        self.store(&mut lanes);
        for (lane, value) in lanes.into_iter().enumerate() {
            if lane < count {
                // SAFETY: the caller vouches for the lanes below `count`.
                unsafe { to.add(lane).write_unaligned(value) };
            }
        }
    }

    #[inline(always)]
    unsafe fn read_f16(from: *const u16) -> Self {
        // SAFETY: the caller vouches for the memory.
        unsafe {
            let halves = from.cast::<uint16x4_t>().read_unaligned();
            let widened: float32x4_t;
            // The intrinsic needs a type that stable Rust lacks.
            std::arch::asm!("fcvtl {0:v}.4s, {1:v}.4h", out(vreg) widened, in(vreg) halves, options(pure, nomem, nostack));
            Self(widened)
        }
    }

    #[inline(always)]
    unsafe fn read_bf16(from: *const u16) -> Self {
        // SAFETY: the caller vouches for the memory.
        unsafe { Self(vreinterpretq_f32_u32(vshll_n_u16::<16>(from.cast::<uint16x4_t>().read_unaligned()))) }
    }

    #[inline(always)]
    fn bit_field(self, lowest: u32, width: u32) -> Self {
        // SAFETY: see the type.
        unsafe {
            let shifted = vshlq_u32(vreinterpretq_u32_f32(self.0), vdupq_n_s32(-(lowest as i32)));
            Self(vcvtq_f32_u32(vandq_u32(shifted, vdupq_n_u32((1 << width) - 1))))
        }
    }

    #[inline(always)]
    fn floor(self) -> Self {
        // SAFETY: see the type.
        unsafe { Self(vrndmq_f32(self.0)) }
    }

    #[inline(always)]
    fn eq(self, other: Self) -> Self::Mask {
        // SAFETY: see the type.
        unsafe { vceqq_f32(self.0, other.0) }
    }

    #[inline(always)]
    fn mask_bits(mask: Self::Mask) -> u32 {
        // SAFETY: see the type; the array has a vector's lanes.
        unsafe { vaddvq_u32(vandq_u32(mask, vld1q_u32([1, 2, 4, 8].as_ptr()))) }
    }

    #[inline(always)]
    fn zip(self, other: Self) -> (Self, Self) {
        // SAFETY: see the type.
        unsafe { (Self(vzip1q_f32(self.0, other.0)), Self(vzip2q_f32(self.0, other.0))) }
    }

    #[inline(always)]
    fn sum(self) -> f32 {
        // SAFETY: see the type.
        unsafe { vaddvq_f32(self.0) }
    }

    #[inline(always)]
    fn largest(self) -> f32 {
        // SAFETY: see the type.
        unsafe { vmaxvq_f32(self.0) }
    }
}
