//! What the processor has besides its vector [`Level`].

use crate::Level;

/// Instructions that some processors of a level have. F16C is not among them: every level from AVX2 up has it.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) struct Features {
    /// One instruction adds four products of bytes to a 32-bit sum: VNNI at the level's width, or Arm's dot product.
    pub byte_dot_product: bool,
}

impl Features {
    /// Those of this processor that go with a level that it runs.
    pub fn detect(level: Level) -> Self {
        let byte_dot_product = match level {
            #[cfg(target_arch = "x86_64")]
            Level::Avx512 => is_x86_feature_detected!("avx512vnni"),
            #[cfg(target_arch = "x86_64")]
            Level::Avx2 => is_x86_feature_detected!("avxvnni"),
            #[cfg(target_arch = "aarch64")]
            Level::Neon => std::arch::is_aarch64_feature_detected!("dotprod"),
            _ => false,
        };
        Self { byte_dot_product }
    }
}

#[cfg(target_arch = "x86_64")]
pub(crate) fn second_level_cache_bytes() -> Option<usize> {
    #[allow(unused_unsafe, reason = "the intrinsic is safe only in newer compilers")]
    // SAFETY: every x86-64 processor has the instruction, and both makers give the size in this leaf.
    let leaf = unsafe { std::arch::x86_64::__cpuid(0x8000_0006) };
    Some((leaf.ecx as usize >> 16) << 10).filter(|&bytes| bytes > 0)
}

#[cfg(not(target_arch = "x86_64"))]
pub(crate) fn second_level_cache_bytes() -> Option<usize> {
    None
}
