//! `FastBertNormalizer`, whose model maps each character to its replacement.

use std::fmt;

use bytes::Bytes;
use smallvec::smallvec;

use super::flatbuffer::Table;
use super::trie::{DoubleArray, ROOT, Trie};
use super::{Writer, characters, check_strings, splits_of};
use crate::error::{Error, Result};
use crate::graph::{Context, Fact, Facts, Op, Tensors, equal_by_identity, exactly};
use crate::tensor::{DType, Tensor, checked_len};

/// Gives the new strings, the place in the old string of each new byte and of the end, and the row splits of those.
pub(crate) struct FastNormalize {
    /// From a character to an entry: a flag that it changes, 24 bits for its replacement's offset, and 6 for the length.
    trie: DoubleArray,
    /// The trie can't have a zero byte in a key.
    entry_of_zero: u32,
    replacements: Bytes,
    gives_offsets: bool,
}

impl FastNormalize {
    pub(crate) fn new(model: Bytes, gives_offsets: bool) -> Result<Self> {
        let model = Table::root(model)?;
        Ok(Self {
            trie: DoubleArray(model.vector(1, 4)?),
            entry_of_zero: model.number(2)?,
            replacements: model.vector(3, 1)?,
            gives_offsets,
        })
    }

    fn replacement(&self, character: &[u8]) -> Result<Option<&[u8]>> {
        const CHANGES: u32 = 1 << 30;
        let entry = match character {
            [0] => self.entry_of_zero,
            _ => self.trie.prefixes(ROOT, character).find(|&(len, _)| len == character.len()).map_or(0, |key| key.1),
        };
        if entry & CHANGES == 0 {
            return Ok(None);
        }
        let start = (entry >> 6 & 0xff_ffff) as usize;
        let found = self.replacements.get(start..start + (entry & 0x3f) as usize);
        found.map(Some).ok_or_else(|| Error::invalid("the normalizer's model is damaged: a replacement is missing"))
    }

    fn normalize(&self, text: &[u8], out: &mut Writer, offsets: &mut Vec<i64>) -> Result<()> {
        for (span, _) in characters(text) {
            let character = &text[span.clone()];
            let replacement = self.replacement(character)?;
            out.write(replacement.unwrap_or(character))?;
            if self.gives_offsets {
                match replacement {
                    Some(replacement) => offsets.resize(offsets.len() + replacement.len(), span.start as i64),
                    None => offsets.extend(span.map(|place| place as i64)),
                }
                checked_len(DType::I64, &[offsets.len()])?;
            }
        }
        offsets.extend(self.gives_offsets.then_some(text.len() as i64));
        Ok(())
    }
}

equal_by_identity!(FastNormalize);

impl Op for FastNormalize {
    fn infer(&self, inputs: &[Fact]) -> Result<Facts> {
        let [x] = exactly(inputs)?;
        Ok(smallvec![check_strings(x)?.form(), Fact::of_rank(DType::I64, 1), Fact::new(DType::I64, [x.len() + 1])])
    }

    fn eval(&self, _: &mut Context, inputs: &mut [Tensor]) -> Result<Tensors> {
        let mut offsets = Vec::new();
        let mut lengths = Vec::new();
        let normalized = Writer::map(inputs[0].shape(), inputs[0].strings()?, |text, out| {
            let before = offsets.len();
            self.normalize(text, out, &mut offsets)?;
            lengths.push(offsets.len() - before);
            Ok(())
        })?;
        Ok(smallvec![normalized, Tensor::vector(&offsets), splits_of(lengths)])
    }
}

impl fmt::Debug for FastNormalize {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        write!(f, "FastNormalize {{ gives_offsets: {} }}", self.gives_offsets)
    }
}
