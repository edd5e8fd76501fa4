//! Any function of a byte, by a table.

#[cfg(target_arch = "aarch64")]
use std::arch::aarch64::*;
#[cfg(target_arch = "x86_64")]
use std::arch::x86_64::*;

use crate::{Level, Team};

/// The work for one byte, in the units of [`Team::tasks_for`].
const COST: usize = 8;

/// Writes the table's entry for each byte to `out`, which must be as long.
pub fn look_up(team: &Team, table: &[u8; 256], bytes: &[u8], out: &mut [u8]) {
    assert_eq!(bytes.len(), out.len());
    let chunk = team.chunk_len(out.len(), COST);
    team.for_chunks(out, chunk, |index, out| {
        let bytes = &bytes[index * chunk..][..out.len()];
        let done = match team.level() {
            // SAFETY: the team's level is one that the processor has.
            #[cfg(target_arch = "x86_64")]
            Level::Avx2 | Level::Avx512 => unsafe { look_up_avx2(table, bytes, out) },
            #[cfg(target_arch = "aarch64")]
            Level::Neon => look_up_neon(table, bytes, out),
            _ => 0,
        };
        for (out, &byte) in out[done..].iter_mut().zip(&bytes[done..]) {
            *out = table[usize::from(byte)];
        }
    });
}

/// Gives the number of bytes that it has done.
///
/// A shuffle looks up 16 entries, and gives zero for a negative index. With the index lowered by 16 each time, the rows
/// of a half of the table up to the byte's own answer. Each is stored as its difference from the one before.
#[cfg(target_arch = "x86_64")]
#[target_feature(enable = "avx2")]
fn look_up_avx2(table: &[u8; 256], bytes: &[u8], out: &mut [u8]) -> usize {
    let mut rows = [_mm256_setzero_si256(); 16];
    for (row, entries) in rows.iter_mut().zip(table.chunks_exact(16)) {
        // SAFETY: the chunk has 16 bytes.
        *row = _mm256_broadcastsi128_si256(unsafe { _mm_loadu_si128(entries.as_ptr().cast()) });
    }
    for row in (1..16).rev().filter(|&row| row != 8) {
        rows[row] = _mm256_xor_si256(rows[row], rows[row - 1]);
    }
    for (out, bytes) in out.chunks_exact_mut(32).zip(bytes.chunks_exact(32)) {
        // SAFETY: the chunk has 32 bytes.
        let bytes = unsafe { _mm256_loadu_si256(bytes.as_ptr().cast()) };
        let mut index = _mm256_and_si256(bytes, _mm256_set1_epi8(0x7f));
        let mut lower = _mm256_setzero_si256();
        let mut upper = _mm256_setzero_si256();
        for row in 0..8 {
            lower = _mm256_xor_si256(lower, _mm256_shuffle_epi8(rows[row], index));
            upper = _mm256_xor_si256(upper, _mm256_shuffle_epi8(rows[row + 8], index));
            index = _mm256_sub_epi8(index, _mm256_set1_epi8(16));
        }
        // SAFETY: the chunk has 32 bytes.
        unsafe { _mm256_storeu_si256(out.as_mut_ptr().cast(), _mm256_blendv_epi8(lower, upper, bytes)) };
    }
    out.len() - out.len() % 32
}

/// Gives the number of bytes that it has done. An instruction looks up 64 entries, and leaves other indices alone.
#[cfg(target_arch = "aarch64")]
fn look_up_neon(table: &[u8; 256], bytes: &[u8], out: &mut [u8]) -> usize {
    // SAFETY: the instructions are part of the target's baseline, and each access is to a chunk of its own length.
    unsafe {
        let quarters = [0, 64, 128, 192].map(|start| vld1q_u8_x4(table[start..].as_ptr()));
        for (out, bytes) in out.chunks_exact_mut(16).zip(bytes.chunks_exact(16)) {
            let mut index = vld1q_u8(bytes.as_ptr());
            let mut entries = vdupq_n_u8(0);
            for quarter in quarters {
                entries = vqtbx4q_u8(entries, quarter, index);
                index = vsubq_u8(index, vdupq_n_u8(64));
            }
            vst1q_u8(out.as_mut_ptr(), entries);
        }
    }
    out.len() - out.len() % 16
}
