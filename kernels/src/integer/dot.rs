//! The instructions that multiply unsigned bytes by signed ones and add up neighbouring products.

#[cfg(target_arch = "aarch64")]
use std::arch::aarch64::*;
#[cfg(target_arch = "x86_64")]
use std::arch::x86_64::*;

use super::convert::Convert;
use crate::simd::vectors;
use crate::{Level, Team};

/// Which implementation of [`Dot`] to use.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Instructions {
    Portable,
    /// The lanes of AVX-512 in plain Rust, so that any machine can test that level's logic.
    #[cfg(test)]
    Emulated512 {
        pairs: bool,
    },
    /// Arm's dot product in plain Rust.
    #[cfg(test)]
    EmulatedArm,
    #[cfg(target_arch = "aarch64")]
    Neon,
    #[cfg(target_arch = "aarch64")]
    NeonDot,
    #[cfg(target_arch = "x86_64")]
    Avx2,
    #[cfg(target_arch = "x86_64")]
    Avx2Vnni,
    #[cfg(target_arch = "x86_64")]
    Avx512,
    #[cfg(target_arch = "x86_64")]
    Avx512Vnni,
}

/// Work that is generic over the instructions.
pub(crate) trait WithDot {
    type Output;
    fn run<D: Dot>(self) -> Self::Output;
}

impl Instructions {
    /// The best that the processor has at a team's level.
    pub fn of(team: &Team) -> Self {
        match (team.level(), team.features().byte_dot_product) {
            #[cfg(target_arch = "x86_64")]
            (Level::Avx512, true) => Self::Avx512Vnni,
            #[cfg(target_arch = "x86_64")]
            (Level::Avx512, false) => Self::Avx512,
            #[cfg(target_arch = "x86_64")]
            (Level::Avx2, true) => Self::Avx2Vnni,
            #[cfg(target_arch = "x86_64")]
            (Level::Avx2, false) => Self::Avx2,
            #[cfg(target_arch = "aarch64")]
            (Level::Neon, true) => Self::NeonDot,
            #[cfg(target_arch = "aarch64")]
            (Level::Neon, false) => Self::Neon,
            #[cfg(test)]
            (Level::Emulated512, _) => Self::Emulated512 { pairs: true },
            _ => Self::Portable,
        }
    }

    /// Whether one instruction adds four products of unsigned values to a 32-bit sum.
    pub fn is_vnni(self) -> bool {
        match self {
            #[cfg(test)]
            Self::Emulated512 { pairs } => !pairs,
            #[cfg(target_arch = "x86_64")]
            Self::Avx2Vnni | Self::Avx512Vnni => true,
            _ => false,
        }
    }

    /// [`Dot::LANES`]
    pub fn lanes(self) -> usize {
        struct Lanes;
        impl WithDot for Lanes {
            type Output = usize;

            fn run<D: Dot>(self) -> usize {
                D::LANES
            }
        }
        self.select(Lanes)
    }

    pub fn select<W: WithDot>(self, work: W) -> W::Output {
        match self {
            Self::Portable => work.run::<Plain<8, false>>(),
            #[cfg(test)]
            Self::Emulated512 { pairs: true } => work.run::<Plain<16, true>>(),
            #[cfg(test)]
            Self::Emulated512 { pairs: false } => work.run::<Plain<16, false>>(),
            #[cfg(test)]
            Self::EmulatedArm => work.run::<Plain<8, false, true>>(),
            #[cfg(target_arch = "aarch64")]
            Self::Neon => work.run::<Neon<false>>(),
            #[cfg(target_arch = "aarch64")]
            Self::NeonDot => work.run::<Neon<true>>(),
            #[cfg(target_arch = "x86_64")]
            Self::Avx2 => work.run::<Avx2<true>>(),
            #[cfg(target_arch = "x86_64")]
            Self::Avx2Vnni => work.run::<Avx2<false>>(),
            #[cfg(target_arch = "x86_64")]
            Self::Avx512 => work.run::<Avx512<true>>(),
            #[cfg(target_arch = "x86_64")]
            Self::Avx512Vnni => work.run::<Avx512<false>>(),
        }
    }
}

/// A vector of four-byte lanes, which holds bytes or sums of their products.
///
/// The types are named only by [`Instructions::select`], and so used only on a processor that has their instructions.
pub(crate) trait Dot: Copy {
    /// The float vector of the same level, which is no wider.
    type Floats: Convert;
    const LANES: usize;
    /// Whether a lane holds two 16-bit sums, one for each pair of its bytes, rather than one 32-bit sum. A pair's
    /// product then saturates, and the sums wrap.
    const PAIRS: bool;
    /// Whether the instructions multiply signed values, so that unsigned ones take several times as long.
    const PREFERS_SIGNED: bool = false;

    /// Runs an `#[inline(always)]` closure as a function of its own, compiled for these instructions.
    fn outlined<R>(body: impl FnOnce() -> R) -> R;
    /// The same four bytes in every lane.
    fn splat(bytes: i32) -> Self;
    /// Adds the products of unsigned `values` and signed `weights` to these sums.
    fn multiply_add(self, values: Self, weights: Self) -> Self;
    /// Like [`Self::multiply_add`], for values that are signed if [`Self::PREFERS_SIGNED`] says so.
    #[inline(always)]
    fn multiply_add_preferred(self, values: Self, weights: Self) -> Self {
        self.multiply_add(values, weights)
    }
    /// Adds the products of `a[0] + b[0]` and `a[1] + b[1]`, whose lanes hold two 16-bit numbers, to 32-bit totals.
    #[inline(always)]
    fn add_product_of_sums(mut self, a: [Self; 2], b: [Self; 2]) -> Self {
        for lane in 0..Self::LANES {
            // SAFETY: a vector is `LANES` lanes of plain bits.
            unsafe {
                let [a0, b0, a1, b1] =
                    [&a[0], &b[0], &a[1], &b[1]].map(|x| *std::ptr::from_ref(x).cast::<[i16; 2]>().add(lane));
                let product = |half: usize| {
                    i32::from(a0[half].wrapping_add(b0[half])) * i32::from(a1[half].wrapping_add(b1[half]))
                };
                let total = (&raw mut self).cast::<i32>().add(lane);
                *total = (*total).wrapping_add(product(0)).wrapping_add(product(1));
            }
        }
        self
    }
    /// Moves each lane's bytes up by one, and gives it a new lowest byte from memory, with the bits of `flip` inverted.
    ///
    /// # Safety
    /// `LANES` bytes must be readable.
    #[inline(always)]
    unsafe fn push(mut self, bytes: *const u8, flip: Self) -> Self {
        for lane in 0..Self::LANES {
            // SAFETY: the caller's promise, and a vector is `LANES` lanes of plain bits.
            unsafe {
                let flip = *(&raw const flip).cast::<u32>().add(lane);
                let bits = (&raw mut self).cast::<u32>().add(lane);
                *bits = *bits << 8 ^ u32::from(*bytes.add(lane)) ^ flip;
            }
        }
        self
    }
    /// Adds these sums to 32-bit totals.
    fn add_to(self, totals: Self) -> Self;
    /// `self + a * b`, in 32-bit lanes.
    fn plus_product(self, a: Self, b: Self) -> Self;
    /// The bits of the floats nearest to the 32-bit lanes.
    fn to_floats(self) -> Self;
    /// The lower or the upper four bits of each byte, as a byte.
    fn nibbles(self, upper: bool) -> Self;
}

#[derive(Clone, Copy)]
#[repr(transparent)]
struct Plain<const LANES: usize, const PAIRS: bool, const SIGNED: bool = false>([i32; LANES]);

impl<const LANES: usize, const PAIRS: bool, const SIGNED: bool> Dot for Plain<LANES, PAIRS, SIGNED> {
    type Floats = vectors::Lanes<4>;
    const LANES: usize = LANES;
    const PAIRS: bool = PAIRS;
    const PREFERS_SIGNED: bool = SIGNED;

    #[inline(never)]
    fn outlined<R>(body: impl FnOnce() -> R) -> R {
        body()
    }

    #[inline(always)]
    fn splat(bytes: i32) -> Self {
        Self([bytes; LANES])
    }

    #[inline(always)]
    fn multiply_add(self, values: Self, weights: Self) -> Self {
        Self(std::array::from_fn(|lane| {
            let product = |byte: u32| (values.0[lane] >> (8 * byte) & 255) * (weights.0[lane] << (24 - 8 * byte) >> 24);
            let sum = self.0[lane];
            let low = product(0) + product(1);
            let high = product(2) + product(3);
            let add = |sum: i32, pair: i32| sum.wrapping_add(pair.clamp(i16::MIN.into(), i16::MAX.into())) & 0xffff;
            if PAIRS { add(sum, low) | add(sum >> 16, high) << 16 } else { sum.wrapping_add(low + high) }
        }))
    }

    #[inline(always)]
    fn multiply_add_preferred(self, values: Self, weights: Self) -> Self {
        if !SIGNED {
            return self.multiply_add(values, weights);
        }
        Self(std::array::from_fn(|lane| {
            let pairs = values.0[lane].to_le_bytes().into_iter().zip(weights.0[lane].to_le_bytes());
            self.0[lane].wrapping_add(pairs.map(|(a, b)| i32::from(a as i8) * i32::from(b as i8)).sum())
        }))
    }

    #[inline(always)]
    fn add_to(self, totals: Self) -> Self {
        let widened = |sum: i32| if PAIRS { (sum << 16 >> 16) + (sum >> 16) } else { sum };
        Self(std::array::from_fn(|lane| totals.0[lane].wrapping_add(widened(self.0[lane]))))
    }

    #[inline(always)]
    fn plus_product(self, a: Self, b: Self) -> Self {
        Self(std::array::from_fn(|lane| self.0[lane].wrapping_add(a.0[lane].wrapping_mul(b.0[lane]))))
    }

    #[inline(always)]
    fn to_floats(self) -> Self {
        Self(self.0.map(|sum| (sum as f32).to_bits() as i32))
    }

    #[inline(always)]
    fn nibbles(self, upper: bool) -> Self {
        Self(self.0.map(|bytes| (if upper { bytes >> 4 } else { bytes }) & 0x0f0f_0f0f))
    }
}

#[cfg(target_arch = "x86_64")]
#[derive(Clone, Copy)]
#[repr(transparent)]
struct Avx2<const PAIRS: bool>(__m256i);

#[cfg(target_arch = "x86_64")]
impl<const PAIRS: bool> Dot for Avx2<PAIRS> {
    type Floats = vectors::Avx2;
    const LANES: usize = 8;
    const PAIRS: bool = PAIRS;

    #[inline(always)]
    fn outlined<R>(body: impl FnOnce() -> R) -> R {
        #[inline(never)]
        #[target_feature(enable = "avx2,fma,f16c")]
        fn without_vnni<R>(body: impl FnOnce() -> R) -> R {
            body()
        }
        #[inline(never)]
        #[target_feature(enable = "avx2,fma,f16c,avxvnni")]
        fn with_vnni<R>(body: impl FnOnce() -> R) -> R {
            body()
        }
        // SAFETY: see the trait.
        unsafe { if PAIRS { without_vnni(body) } else { with_vnni(body) } }
    }

    #[inline(always)]
    fn splat(bytes: i32) -> Self {
        // SAFETY: see the trait.
        Self(unsafe { _mm256_set1_epi32(bytes) })
    }

    #[inline(always)]
    fn multiply_add(self, values: Self, weights: Self) -> Self {
        // SAFETY: see the trait.
        Self(unsafe {
            match PAIRS {
                true => _mm256_add_epi16(self.0, _mm256_maddubs_epi16(values.0, weights.0)),
                false => _mm256_dpbusd_avx_epi32(self.0, values.0, weights.0),
            }
        })
    }

    #[inline(always)]
    unsafe fn push(self, bytes: *const u8, flip: Self) -> Self {
        // SAFETY: see the trait; the caller vouches for the memory.
        Self(unsafe {
            let new = _mm256_cvtepu8_epi32(_mm_loadl_epi64(bytes.cast()));
            _mm256_xor_si256(_mm256_slli_epi32::<8>(self.0), _mm256_xor_si256(new, flip.0))
        })
    }

    #[inline(always)]
    fn add_to(self, totals: Self) -> Self {
        // SAFETY: see the trait.
        Self(unsafe {
            _mm256_add_epi32(totals.0, if PAIRS { _mm256_madd_epi16(self.0, _mm256_set1_epi16(1)) } else { self.0 })
        })
    }

    #[inline(always)]
    fn add_product_of_sums(self, a: [Self; 2], b: [Self; 2]) -> Self {
        // SAFETY: see the trait.
        Self(unsafe {
            _mm256_add_epi32(
                self.0,
                _mm256_madd_epi16(_mm256_add_epi16(a[0].0, b[0].0), _mm256_add_epi16(a[1].0, b[1].0)),
            )
        })
    }

    #[inline(always)]
    fn plus_product(self, a: Self, b: Self) -> Self {
        // SAFETY: see the trait.
        Self(unsafe { _mm256_add_epi32(self.0, _mm256_mullo_epi32(a.0, b.0)) })
    }

    #[inline(always)]
    fn to_floats(self) -> Self {
        // SAFETY: see the trait.
        Self(unsafe { _mm256_castps_si256(_mm256_cvtepi32_ps(self.0)) })
    }

    #[inline(always)]
    fn nibbles(self, upper: bool) -> Self {
        // SAFETY: see the trait.
        Self(unsafe {
            _mm256_and_si256(if upper { _mm256_srli_epi16::<4>(self.0) } else { self.0 }, _mm256_set1_epi8(15))
        })
    }
}

#[cfg(target_arch = "x86_64")]
#[derive(Clone, Copy)]
#[repr(transparent)]
struct Avx512<const PAIRS: bool>(__m512i);

#[cfg(target_arch = "x86_64")]
impl<const PAIRS: bool> Dot for Avx512<PAIRS> {
    type Floats = vectors::Avx512;
    const LANES: usize = 16;
    const PAIRS: bool = PAIRS;

    #[inline(always)]
    fn outlined<R>(body: impl FnOnce() -> R) -> R {
        #[inline(never)]
        #[target_feature(enable = "avx2,fma,f16c,avx512f,avx512bw,avx512dq,avx512vl")]
        fn without_vnni<R>(body: impl FnOnce() -> R) -> R {
            body()
        }
        #[inline(never)]
        #[target_feature(enable = "avx2,fma,f16c,avx512f,avx512bw,avx512dq,avx512vl,avx512vnni")]
        fn with_vnni<R>(body: impl FnOnce() -> R) -> R {
            body()
        }
        // SAFETY: see the trait.
        unsafe { if PAIRS { without_vnni(body) } else { with_vnni(body) } }
    }

    #[inline(always)]
    fn splat(bytes: i32) -> Self {
        // SAFETY: see the trait.
        Self(unsafe { _mm512_set1_epi32(bytes) })
    }

    #[inline(always)]
    fn multiply_add(self, values: Self, weights: Self) -> Self {
        // SAFETY: see the trait.
        Self(unsafe {
            match PAIRS {
                true => _mm512_add_epi16(self.0, _mm512_maddubs_epi16(values.0, weights.0)),
                false => _mm512_dpbusd_epi32(self.0, values.0, weights.0),
            }
        })
    }

    #[inline(always)]
    unsafe fn push(self, bytes: *const u8, flip: Self) -> Self {
        // SAFETY: see the trait; the caller vouches for the memory.
        Self(unsafe {
            let new = _mm512_cvtepu8_epi32(_mm_loadu_si128(bytes.cast()));
            _mm512_xor_si512(_mm512_slli_epi32::<8>(self.0), _mm512_xor_si512(new, flip.0))
        })
    }

    #[inline(always)]
    fn add_to(self, totals: Self) -> Self {
        // SAFETY: see the trait.
        Self(unsafe {
            _mm512_add_epi32(totals.0, if PAIRS { _mm512_madd_epi16(self.0, _mm512_set1_epi16(1)) } else { self.0 })
        })
    }

    #[inline(always)]
    fn add_product_of_sums(self, a: [Self; 2], b: [Self; 2]) -> Self {
        // SAFETY: see the trait.
        Self(unsafe {
            _mm512_add_epi32(
                self.0,
                _mm512_madd_epi16(_mm512_add_epi16(a[0].0, b[0].0), _mm512_add_epi16(a[1].0, b[1].0)),
            )
        })
    }

    #[inline(always)]
    fn plus_product(self, a: Self, b: Self) -> Self {
        // SAFETY: see the trait.
        Self(unsafe { _mm512_add_epi32(self.0, _mm512_mullo_epi32(a.0, b.0)) })
    }

    #[inline(always)]
    fn to_floats(self) -> Self {
        // SAFETY: see the trait.
        Self(unsafe { _mm512_castps_si512(_mm512_cvtepi32_ps(self.0)) })
    }

    #[inline(always)]
    fn nibbles(self, upper: bool) -> Self {
        // SAFETY: see the trait.
        Self(unsafe {
            _mm512_and_si512(if upper { _mm512_srli_epi16::<4>(self.0) } else { self.0 }, _mm512_set1_epi8(15))
        })
    }
}

/// Two registers, with or without the dot product.
#[cfg(target_arch = "aarch64")]
#[derive(Clone, Copy)]
#[repr(transparent)]
struct Neon<const DOT: bool>([int32x4_t; 2]);

#[cfg(target_arch = "aarch64")]
impl<const DOT: bool> Neon<DOT> {
    /// Adds the products of each lane's four signed bytes.
    #[inline(always)]
    fn dot(sums: int32x4_t, a: int32x4_t, b: int32x4_t) -> int32x4_t {
        /// The intrinsic is not stable yet.
        #[inline]
        #[target_feature(enable = "dotprod")]
        fn sdot(mut sums: int32x4_t, a: int32x4_t, b: int32x4_t) -> int32x4_t {
            // SAFETY: the instruction only reads and writes these registers.
            unsafe {
                std::arch::asm!(
                    "sdot {0:v}.4s, {1:v}.16b, {2:v}.16b",
                    inout(vreg) sums,
                    in(vreg) a,
                    in(vreg) b,
                    options(pure, nomem, nostack, preserves_flags),
                );
            }
            sums
        }
        // SAFETY: see the trait.
        unsafe {
            if DOT {
                return sdot(sums, a, b);
            }
            let a = vreinterpretq_s8_s32(a);
            let b = vreinterpretq_s8_s32(b);
            let low = vpaddlq_s16(vmull_s8(vget_low_s8(a), vget_low_s8(b)));
            vaddq_s32(sums, vpaddq_s32(low, vpaddlq_s16(vmull_high_s8(a, b))))
        }
    }
}

#[cfg(target_arch = "aarch64")]
impl<const DOT: bool> Dot for Neon<DOT> {
    type Floats = vectors::Neon;
    const LANES: usize = 8;
    const PAIRS: bool = false;
    const PREFERS_SIGNED: bool = true;

    #[inline(always)]
    fn outlined<R>(body: impl FnOnce() -> R) -> R {
        #[inline(never)]
        fn without_dot<R>(body: impl FnOnce() -> R) -> R {
            body()
        }
        #[inline(never)]
        #[target_feature(enable = "dotprod")]
        fn with_dot<R>(body: impl FnOnce() -> R) -> R {
            body()
        }
        // SAFETY: see the trait.
        unsafe { if DOT { with_dot(body) } else { without_dot(body) } }
    }

    #[inline(always)]
    fn splat(bytes: i32) -> Self {
        // SAFETY: see the trait.
        Self([unsafe { vdupq_n_s32(bytes) }; 2])
    }

    /// An unsigned byte is its low seven bits, less its top bit taken as signed.
    #[inline(always)]
    fn multiply_add(mut self, values: Self, weights: Self) -> Self {
        for half in 0..2 {
            // SAFETY: see the trait.
            unsafe {
                let low = vandq_s32(values.0[half], vdupq_n_s32(0x7f7f_7f7f));
                let top = Self::dot(vdupq_n_s32(0), veorq_s32(values.0[half], low), weights.0[half]);
                self.0[half] = vsubq_s32(Self::dot(self.0[half], low, weights.0[half]), top);
            }
        }
        self
    }

    #[inline(always)]
    fn multiply_add_preferred(self, values: Self, weights: Self) -> Self {
        Self([Self::dot(self.0[0], values.0[0], weights.0[0]), Self::dot(self.0[1], values.0[1], weights.0[1])])
    }

    #[inline(always)]
    fn add_to(self, totals: Self) -> Self {
        // SAFETY: see the trait.
        Self(unsafe { [vaddq_s32(totals.0[0], self.0[0]), vaddq_s32(totals.0[1], self.0[1])] })
    }

    #[inline(always)]
    fn plus_product(self, a: Self, b: Self) -> Self {
        // SAFETY: see the trait.
        Self(unsafe { [vmlaq_s32(self.0[0], a.0[0], b.0[0]), vmlaq_s32(self.0[1], a.0[1], b.0[1])] })
    }

    #[inline(always)]
    fn to_floats(self) -> Self {
        // SAFETY: see the trait.
        Self(unsafe {
            [vreinterpretq_s32_f32(vcvtq_f32_s32(self.0[0])), vreinterpretq_s32_f32(vcvtq_f32_s32(self.0[1]))]
        })
    }

    #[inline(always)]
    fn nibbles(mut self, upper: bool) -> Self {
        for half in &mut self.0 {
            // SAFETY: see the trait.
            *half = unsafe { vandq_s32(if upper { vshrq_n_s32::<4>(*half) } else { *half }, vdupq_n_s32(0x0f0f_0f0f)) };
        }
        self
    }
}
