//! Which instruction set the kernels use.

use std::sync::OnceLock;

/// An instruction set that the kernels are compiled for. A machine that runs one level runs all lower ones.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum Level {
    /// Plain Rust over four lanes, which the compiler vectorises for the build's target.
    Portable,
    /// Plain Rust with the lanes and tile sizes of AVX-512, so that any machine can test that level's logic.
    #[cfg(test)]
    Emulated512,
    /// The vectors of 64-bit Arm.
    #[cfg(target_arch = "aarch64")]
    Neon,
    /// AVX2 with FMA and F16C.
    Avx2,
    /// AVX-512 F, BW, DQ and VL.
    Avx512,
}

impl Level {
    /// The best level of this machine, or the lower one that `DEFROST_ISA` names (`portable`, `avx2` or `avx512`).
    pub fn detect() -> Self {
        static DETECTED: OnceLock<Level> = OnceLock::new();
        *crate::fork::get_or_init(&DETECTED, || {
            let wanted = std::env::var("DEFROST_ISA").unwrap_or_default();
            let named =
                [Self::Portable, Self::Avx2].into_iter().find(|level| wanted.eq_ignore_ascii_case(level.name()));
            named.unwrap_or(Self::Avx512).min(Self::hardware())
        })
    }

    /// The best level that the processor runs.
    pub(crate) fn hardware() -> Self {
        #[cfg(target_arch = "x86_64")]
        if is_x86_feature_detected!("avx2") && is_x86_feature_detected!("fma") && is_x86_feature_detected!("f16c") {
            let avx512 = is_x86_feature_detected!("avx512f")
                && is_x86_feature_detected!("avx512bw")
                && is_x86_feature_detected!("avx512dq")
                && is_x86_feature_detected!("avx512vl");
            return if avx512 { Self::Avx512 } else { Self::Avx2 };
        }
        #[cfg(target_arch = "aarch64")]
        if std::arch::is_aarch64_feature_detected!("neon") {
            return Self::Neon;
        }
        Self::Portable
    }

    /// The level as `DEFROST_ISA` spells it.
    pub fn name(self) -> &'static str {
        match self {
            Self::Portable => "portable",
            #[cfg(test)]
            Self::Emulated512 => "emulated512",
            #[cfg(target_arch = "aarch64")]
            Self::Neon => "neon",
            Self::Avx2 => "avx2",
            Self::Avx512 => "avx512",
        }
    }

    /// The number of `f32` values in a vector.
    pub const fn lanes(self) -> usize {
        match self {
            Self::Portable => 4,
            #[cfg(test)]
            Self::Emulated512 => 16,
            #[cfg(target_arch = "aarch64")]
            Self::Neon => 4,
            Self::Avx2 => 8,
            Self::Avx512 => 16,
        }
    }
}
