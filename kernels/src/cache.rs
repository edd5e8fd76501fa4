//! The size of the processor's caches.

use std::sync::OnceLock;

/// What is assumed where the processor does not tell.
const USUAL_BYTES: usize = 512 << 10;

/// How many `f32` values of one operand may stay in a core's second-level cache while the others stream through.
#[inline]
pub(crate) fn resident_values() -> usize {
    static VALUES: OnceLock<usize> = OnceLock::new();
    // Small tests must reach the code that cuts operands up.
    if cfg!(test) {
        return 16 << 10;
    }
    // The bounds guard against what a hypervisor makes up.
    let bytes = || second_level_bytes().unwrap_or(USUAL_BYTES).clamp(256 << 10, 2 << 20);
    *crate::fork::get_or_init(&VALUES, || bytes() / 2 / size_of::<f32>())
}

#[cfg(target_arch = "x86_64")]
fn second_level_bytes() -> Option<usize> {
    #[allow(unused_unsafe, reason = "the intrinsic is safe only in newer compilers")]
    // SAFETY: every x86-64 processor has the instruction, and both makers give the size in this leaf.
    let leaf = unsafe { std::arch::x86_64::__cpuid(0x8000_0006) };
    Some((leaf.ecx as usize >> 16) << 10).filter(|&bytes| bytes > 0)
}

#[cfg(not(target_arch = "x86_64"))]
fn second_level_bytes() -> Option<usize> {
    None
}
