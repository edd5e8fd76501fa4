//! Moving between bytes in memory and vectors of floats.

#[cfg(target_arch = "aarch64")]
use std::arch::aarch64::*;
#[cfg(target_arch = "x86_64")]
use std::arch::x86_64::*;
#[cfg(any(target_arch = "x86_64", target_arch = "aarch64"))]
use std::mem::transmute;

use crate::simd::{MAX_LANES, ROUNDER, Simd, vectors};

/// The conversions of a vector type. Each works on a pair of vectors, whose bytes fill a small register.
///
/// The default methods are the portable ones.
pub(crate) trait Convert: Simd {
    /// The floats nearest to the `i32` values that the lanes' bits hold.
    #[inline(always)]
    fn integers_to_floats(self) -> Self {
        let mut lanes = [0.0; MAX_LANES];
        self.store(&mut lanes);
        Self::load(&lanes.map(|lane| lane.to_bits() as i32 as f32))
    }

    /// Reads the numbers that `2 * LANES` bytes hold.
    ///
    /// # Safety
    /// That many bytes must be readable.
    #[inline(always)]
    unsafe fn read_bytes(from: *const u8, signed: bool) -> [Self; 2] {
        let mut lanes = [0.0; 2 * MAX_LANES];
        for (index, lane) in lanes[..2 * Self::LANES].iter_mut().enumerate() {
            // SAFETY: the caller's promise.
            let byte = unsafe { from.add(index).read() };
            *lane = if signed { f32::from(byte as i8) } else { f32::from(byte) };
        }
        [Self::load(&lanes), Self::load(&lanes[Self::LANES..])]
    }

    /// Rounds values between -255 and 255, halves to even, adds a byte, and writes the low byte of each sum.
    ///
    /// # Safety
    /// `2 * LANES` bytes must be writable.
    #[inline(always)]
    unsafe fn write_bytes(values: [Self; 2], addend: u8, to: *mut u8) {
        let mut lanes = [0.0; 2 * MAX_LANES];
        (values[0] + Self::splat(ROUNDER)).store(&mut lanes);
        (values[1] + Self::splat(ROUNDER)).store(&mut lanes[Self::LANES..]);
        for (index, lane) in lanes[..2 * Self::LANES].iter().enumerate() {
            // SAFETY: the caller's promise.
            unsafe { to.add(index).write((lane.to_bits() as u8).wrapping_add(addend)) };
        }
    }

    /// Like [`Self::read_bytes`], with zeros after the first `count`.
    ///
    /// # Safety
    /// `min(count, 2 * LANES)` bytes must be readable.
    #[inline(always)]
    unsafe fn read_bytes_up_to(from: *const u8, signed: bool, count: usize) -> [Self; 2] {
        // SAFETY: the caller's promise, and the array holds two vectors of any level.
        unsafe {
            if count >= 2 * Self::LANES {
                return Self::read_bytes(from, signed);
            }
            let mut bytes = [0; 2 * MAX_LANES];
            copy_few(from, bytes.as_mut_ptr(), count);
            Self::read_bytes(bytes.as_ptr(), signed)
        }
    }

    /// Like [`Self::write_bytes`], for no more than `count` bytes.
    ///
    /// # Safety
    /// `min(count, 2 * LANES)` bytes must be writable.
    #[inline(always)]
    unsafe fn write_bytes_up_to(values: [Self; 2], addend: u8, to: *mut u8, count: usize) {
        // SAFETY: the caller's promise, and the array holds two vectors of any level.
        unsafe {
            if count >= 2 * Self::LANES {
                return Self::write_bytes(values, addend, to);
            }
            let mut bytes = [0; 2 * MAX_LANES];
            Self::write_bytes(values, addend, bytes.as_mut_ptr());
            copy_few(bytes.as_ptr(), to, count);
        }
    }
}

/// Copies fewer than 32 bytes without a call, around which all vectors would have to leave their registers.
///
/// # Safety
/// The bytes must be readable and writable, and the two ranges must not overlap.
#[inline(always)]
pub(super) unsafe fn copy_few(from: *const u8, to: *mut u8, count: usize) {
    let mut done = 0;
    for size in [16, 8, 4, 2, 1] {
        if count & size != 0 {
            // SAFETY: the caller's promise; the sizes that are taken add up to `count`.
            unsafe { from.add(done).copy_to_nonoverlapping(to.add(done), size) };
            done += size;
        }
    }
}

impl<const N: usize> Convert for vectors::Lanes<N> {}

#[cfg(target_arch = "x86_64")]
impl Convert for vectors::Avx2 {
    #[inline(always)]
    fn integers_to_floats(self) -> Self {
        // SAFETY: the type is one register, and is used only where its instructions exist.
        unsafe { transmute::<__m256, Self>(_mm256_cvtepi32_ps(transmute::<Self, __m256i>(self))) }
    }

    #[inline(always)]
    unsafe fn read_bytes(from: *const u8, signed: bool) -> [Self; 2] {
        // SAFETY: as above, and the caller vouches for the memory.
        unsafe {
            let low = _mm_loadl_epi64(from.cast());
            let high = _mm_loadl_epi64(from.add(8).cast());
            let integers = match signed {
                true => [_mm256_cvtepi8_epi32(low), _mm256_cvtepi8_epi32(high)],
                false => [_mm256_cvtepu8_epi32(low), _mm256_cvtepu8_epi32(high)],
            };
            transmute::<[__m256; 2], [Self; 2]>([_mm256_cvtepi32_ps(integers[0]), _mm256_cvtepi32_ps(integers[1])])
        }
    }

    #[inline(always)]
    unsafe fn write_bytes(values: [Self; 2], addend: u8, to: *mut u8) {
        // SAFETY: as above, and the caller vouches for the memory.
        unsafe {
            let [low, high] = transmute::<[Self; 2], [__m256; 2]>(values);
            // Each half of the register gets four values of each vector.
            let words = _mm256_packs_epi32(_mm256_cvtps_epi32(low), _mm256_cvtps_epi32(high));
            let halves = _mm256_shuffle_epi8(words, _mm256_set1_epi64x(0x0e0c_0a08_0604_0200));
            let bytes = _mm_unpacklo_epi32(_mm256_castsi256_si128(halves), _mm256_extracti128_si256::<1>(halves));
            _mm_storeu_si128(to.cast(), _mm_add_epi8(bytes, _mm_set1_epi8(addend as i8)));
        }
    }
}

#[cfg(target_arch = "x86_64")]
impl Convert for vectors::Avx512 {
    #[inline(always)]
    fn integers_to_floats(self) -> Self {
        // SAFETY: the type is one register, and is used only where its instructions exist.
        unsafe { transmute::<__m512, Self>(_mm512_cvtepi32_ps(transmute::<Self, __m512i>(self))) }
    }

    #[inline(always)]
    unsafe fn read_bytes(from: *const u8, signed: bool) -> [Self; 2] {
        // SAFETY: the caller vouches for the memory.
        unsafe { Self::read_bytes_up_to(from, signed, 32) }
    }

    #[inline(always)]
    unsafe fn write_bytes(values: [Self; 2], addend: u8, to: *mut u8) {
        // SAFETY: the caller vouches for the memory.
        unsafe { Self::write_bytes_up_to(values, addend, to, 32) }
    }

    #[inline(always)]
    unsafe fn read_bytes_up_to(from: *const u8, signed: bool, count: usize) -> [Self; 2] {
        // SAFETY: as above, and the caller vouches for the bytes that the mask lets through.
        unsafe {
            let [low, high] = if count >= 32 {
                [_mm_loadu_si128(from.cast()), _mm_loadu_si128(from.add(16).cast())]
            } else {
                let bytes = _mm256_maskz_loadu_epi8((1 << count) - 1, from.cast());
                [_mm256_castsi256_si128(bytes), _mm256_extracti128_si256::<1>(bytes)]
            };
            let integers = match signed {
                true => [_mm512_cvtepi8_epi32(low), _mm512_cvtepi8_epi32(high)],
                false => [_mm512_cvtepu8_epi32(low), _mm512_cvtepu8_epi32(high)],
            };
            transmute::<[__m512; 2], [Self; 2]>([_mm512_cvtepi32_ps(integers[0]), _mm512_cvtepi32_ps(integers[1])])
        }
    }

    #[inline(always)]
    unsafe fn write_bytes_up_to(values: [Self; 2], addend: u8, to: *mut u8, count: usize) {
        // SAFETY: as above, and the caller vouches for the bytes that the mask lets through.
        unsafe {
            let [low, high] = transmute::<[Self; 2], [__m512; 2]>(values);
            let low = _mm512_cvtepi32_epi8(_mm512_cvtps_epi32(low));
            let high = _mm512_cvtepi32_epi8(_mm512_cvtps_epi32(high));
            let bytes = _mm256_add_epi8(_mm256_set_m128i(high, low), _mm256_set1_epi8(addend as i8));
            if count >= 32 {
                _mm256_storeu_si256(to.cast(), bytes);
            } else {
                _mm256_mask_storeu_epi8(to.cast(), (1 << count) - 1, bytes);
            }
        }
    }
}

#[cfg(target_arch = "aarch64")]
impl Convert for vectors::Neon {
    #[inline(always)]
    fn integers_to_floats(self) -> Self {
        // SAFETY: the type is one register, and its instructions are part of the target's baseline.
        unsafe { transmute::<float32x4_t, Self>(vcvtq_f32_s32(transmute::<Self, int32x4_t>(self))) }
    }

    #[inline(always)]
    unsafe fn read_bytes(from: *const u8, signed: bool) -> [Self; 2] {
        // SAFETY: as above, and the caller vouches for the memory.
        unsafe {
            let words = match signed {
                true => vmovl_s8(vld1_s8(from.cast())),
                false => vreinterpretq_s16_u16(vmovl_u8(vld1_u8(from))),
            };
            let low = vcvtq_f32_s32(vmovl_s16(vget_low_s16(words)));
            transmute::<[float32x4_t; 2], [Self; 2]>([low, vcvtq_f32_s32(vmovl_high_s16(words))])
        }
    }

    #[inline(always)]
    unsafe fn write_bytes(values: [Self; 2], addend: u8, to: *mut u8) {
        // SAFETY: as above, and the caller vouches for the memory.
        unsafe {
            let [low, high] = transmute::<[Self; 2], [float32x4_t; 2]>(values);
            let words = vmovn_high_s32(vmovn_s32(vcvtnq_s32_f32(low)), vcvtnq_s32_f32(high));
            vst1_u8(to, vadd_u8(vreinterpret_u8_s8(vmovn_s16(words)), vdup_n_u8(addend)));
        }
    }
}
