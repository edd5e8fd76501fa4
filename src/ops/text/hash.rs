//! The hash functions whose values models depend on.

use siphasher::sip::SipHasher24;

use crate::error::{Result, ensure};
use crate::graph::{Context, Fact, Facts, Handling, Op, Tensors, exactly, one};
use crate::ops::lookup::borrowed_cells;
use crate::tensor::{DType, Tensor};

const MIXER: u64 = 0xc6a4_a793_5bd1_e995;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Hash {
    /// MurmurHash64A with TensorFlow's seed.
    Murmur,
    Farm,
    Sip([u64; 2]),
}

impl Hash {
    pub(super) fn of(self, bytes: &[u8]) -> u64 {
        match self {
            Self::Murmur => murmur(bytes),
            Self::Farm => farmhash::fingerprint64(bytes),
            Self::Sip([first, second]) => SipHasher24::new_with_keys(first, second).hash(bytes),
        }
    }
}

fn fold_down(word: u64) -> u64 {
    word ^ (word >> 47)
}

fn absorb(state: u64, word: u64) -> u64 {
    (state ^ fold_down(word.wrapping_mul(MIXER)).wrapping_mul(MIXER)).wrapping_mul(MIXER)
}

fn finish(state: u64) -> u64 {
    fold_down(fold_down(state).wrapping_mul(MIXER))
}

fn murmur(bytes: &[u8]) -> u64 {
    let (words, tail) = bytes.as_chunks();
    let start = 0xde_cafc_affe ^ (bytes.len() as u64).wrapping_mul(MIXER);
    let state = words.iter().fold(start, |state, &word| absorb(state, u64::from_le_bytes(word)));
    let last = tail.iter().rev().fold(0, |word, &byte| word << 8 | u64::from(byte));
    finish(if tail.is_empty() { state } else { (state ^ last).wrapping_mul(MIXER) })
}

/// The hash of two hashes, in this order.
pub(super) fn combine(first: u64, second: u64) -> u64 {
    finish(absorb(first ^ MIXER, second))
}

/// Eight bytes of FarmHash for each slice along the first axis.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Fingerprint;

impl Op for Fingerprint {
    fn infer(&self, inputs: &[Fact]) -> Result<Facts> {
        let [x] = exactly(inputs)?;
        ensure!(x.rank() != Some(0), "it needs a tensor with an axis, but found {x}");
        one(Fact::new(DType::U8, [x.dim(0), 8.into()]))
    }

    fn eval(&self, cx: &mut Context, inputs: &mut [Tensor]) -> Result<Tensors> {
        let x = &inputs[0];
        let mut out = cx.output(0)?;
        let print = |bytes: &[u8]| Hash::Farm.of(bytes).to_le_bytes();
        let of_strings: Option<Vec<u8>> = x.strings().ok().map(|all| all.iter().flat_map(|text| print(text)).collect());
        match of_strings {
            Some(prints) if prints.len() == out.len() => out.bytes_mut().copy_from_slice(&prints),
            prints => {
                let bytes = prints.as_deref().unwrap_or(x.bytes());
                let len = bytes.len() / x.shape()[0];
                for (row, out) in out.bytes_mut().chunks_mut(8).enumerate() {
                    out.copy_from_slice(&print(&bytes[row * len..][..len]));
                }
            }
        }
        one(out)
    }

    fn handling(&self) -> Handling {
        Handling::Exact
    }
}

/// The `uint32` MurmurHash3 of each element's bytes, as scikit-learn hashes features.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct MurmurHash3 {
    pub(crate) seed: u32,
}

impl Op for MurmurHash3 {
    fn infer(&self, inputs: &[Fact]) -> Result<Facts> {
        let [x] = exactly(inputs)?;
        one(x.retyped(DType::U32))
    }

    fn eval(&self, cx: &mut Context, inputs: &mut [Tensor]) -> Result<Tensors> {
        let mut out = cx.output(0)?;
        for (hash, bytes) in out.values_mut().iter_mut().zip(borrowed_cells(&inputs[0])?) {
            *hash = murmur3::murmur3_32_of_slice(bytes, self.seed);
        }
        one(out)
    }

    fn handling(&self) -> Handling {
        Handling::Exact
    }
}
