//! Small unsigned codes as a stream of bits along the last axis, the least significant bit first.

use crate::error::{Error, Result, ensure};
use crate::graph::{Context, Dim, Fact, Facts, Op, Tensors, exactly, one};
use crate::tensor::{DType, Tensor};

/// Each group of codes is stored as one number, whose digits they are, in as few bits as any such number needs.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Coding {
    radix: u64,
    group: usize,
    bits: u32,
}

impl Coding {
    pub(crate) fn new(radix: usize, group: usize) -> Result<Self> {
        let is_valid = (2..=256).contains(&radix) && (1..64).contains(&group);
        match is_valid.then(|| (radix as i64).checked_pow(group as u32)).flatten() {
            Some(count) => Ok(Self { radix: radix as u64, group, bits: (count - 1).ilog2() + 1 }),
            None => Err(Error::invalid(format_args!("groups of {group} codes in base {radix} can't be packed"))),
        }
    }

    /// The length of a packed row.
    fn words(self, codes: &Dim, word: DType) -> Result<Dim> {
        ensure!(matches!(word, DType::U8 | DType::U32), "codes are packed into uint8 or uint32, not {word}");
        let bits = codes.div_ceil(self.group as i64) * i64::from(self.bits);
        Ok(bits.div_ceil(if word == DType::U8 { 8 } else { 32 }))
    }
}

fn with_last(x: &Fact, dtype: DType, size: Dim) -> Result<Facts> {
    ensure!(x.rank() != Some(0), "the input must have an axis");
    let mut fact = x.retyped(dtype);
    if let Some(last) = fact.dims.as_mut().and_then(|dims| dims.last_mut()) {
        *last = size;
    }
    one(fact)
}

/// The bytes of each row of a tensor and of the one that is made from it.
fn rows<'t>(x: &'t Tensor, out: &'t mut Tensor) -> impl Iterator<Item = (&'t [u8], &'t mut [u8])> {
    let count: usize = x.shape()[..x.rank() - 1].iter().product();
    let from = x.bytes().len() / count;
    let to = out.bytes().len() / count;
    x.bytes().chunks(from).zip(out.bytes_mut().chunks_mut(to))
}

/// Packs `uint8` codes into words of this type. Each row starts a new word.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct PackCodes(pub(crate) Coding, pub(crate) DType);

impl Op for PackCodes {
    fn infer(&self, inputs: &[Fact]) -> Result<Facts> {
        let [x] = exactly(inputs)?;
        ensure!(x.dtype == DType::U8, "codes must be uint8, but they are {x}");
        with_last(x, self.1, self.0.words(&x.dim(-1), self.1)?)
    }

    fn eval(&self, cx: &mut Context, inputs: &mut [Tensor]) -> Result<Tensors> {
        let Coding { radix, group, bits } = self.0;
        let mut out = cx.output(0)?;
        ensure!(inputs[0].bytes().iter().all(|&code| u64::from(code) < radix), "a code is not under {radix}");
        for (codes, bytes) in rows(&inputs[0], &mut out) {
            let mut groups = codes.chunks(group);
            let mut pending = 0u128;
            let mut held = 0;
            for byte in bytes {
                while held < 8 {
                    let digits = groups.next().unwrap_or_default().iter().rev();
                    pending |= u128::from(digits.fold(0, |number, &digit| number * radix + u64::from(digit))) << held;
                    held += bits;
                }
                *byte = pending as u8;
                pending >>= 8;
                held -= 8;
            }
        }
        one(out)
    }
}

/// Inputs: packed words, and the number of codes in a row.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct UnpackCodes(pub(crate) Coding);

impl Op for UnpackCodes {
    fn infer(&self, inputs: &[Fact]) -> Result<Facts> {
        let [x, count] = exactly(inputs)?;
        ensure!(count.len().unify(&1.into()).is_some(), "the count must be one number, but it is {count}");
        let count = count.element()?;
        let words = self.0.words(&count, x.dtype)?;
        let is_possible = count.known().is_none_or(|count| count >= 0 && words.known().is_some());
        ensure!(is_possible && words.unify(&x.dim(-1)).is_some(), "the rows of {x} don't hold {count} codes");
        with_last(x, DType::U8, count)
    }

    fn eval(&self, cx: &mut Context, inputs: &mut [Tensor]) -> Result<Tensors> {
        let Coding { radix, group, bits } = self.0;
        let mut out = cx.output(0)?;
        for (bytes, codes) in rows(&inputs[0], &mut out) {
            let mut bytes = bytes.iter();
            let mut pending = 0u128;
            let mut held = 0;
            for digits in codes.chunks_mut(group) {
                while held < bits {
                    pending |= u128::from(*bytes.next().unwrap_or(&0)) << held;
                    held += 8;
                }
                let mut number = pending as u64 & ((1 << bits) - 1);
                pending >>= bits;
                held -= bits;
                for digit in digits {
                    *digit = (number % radix) as u8;
                    number /= radix;
                }
            }
        }
        one(out)
    }
}
