//! WordPiece with its vocabulary in a trie, as `FastWordpieceTokenizer` stores it.
//!
//! The model also holds failure links, with which no byte is read twice. They give the same tokens as the longest matches
//! from the left, and pieces are short, so we read only the trie.

use std::fmt;
use std::ops::{Range, RangeInclusive};

use bytes::Bytes;
use icu_properties::CodePointMapData;
use icu_properties::props::{GeneralCategory, GeneralCategoryGroup};

use super::flatbuffer::Table;
use super::trie::{DoubleArray, ROOT, Trie};
use super::{Detokenizer, TokenList, Tokenizer, Writer, characters};
use crate::error::{Error, Result, ensure};

/// The numbers of the model's fields.
mod field {
    pub(super) const TRIE: usize = 0;
    pub(super) const CONTINUATION_ROOT: usize = 3;
    pub(super) const MOST_WORD_BYTES: usize = 4;
    pub(super) const CONTINUATION: usize = 5;
    pub(super) const UNKNOWN: usize = 6;
    pub(super) const UNKNOWN_ID: usize = 7;
    pub(super) const SPLITS_WORDS: usize = 10;
    pub(super) const CAN_DETOKENIZE: usize = 11;
    pub(super) const PIECES: usize = 12;
    pub(super) const PIECE_CONTINUES: usize = 13;
}

/// The ideographs that BERT takes as words of their own.
const IDEOGRAPHS: [RangeInclusive<u32>; 6] =
    [0x3400..=0x4dbf, 0x4e00..=0x9fff, 0xf900..=0xfaff, 0x20000..=0x2a6df, 0x2a700..=0x2ceaf, 0x2f800..=0x2fa1f];

pub(crate) struct FastWordPiece {
    model: Table,
    trie: DoubleArray,
    /// What stands before each piece but a word's first, usually `##`.
    continuation: Bytes,
    /// The node below which those pieces lie.
    continuation_root: u32,
    unknown: Bytes,
    unknown_id: u32,
    most_word_bytes: usize,
    /// Whether a string is first split at white space and punctuation. If not, it is one word.
    splits_words: bool,
}

impl FastWordPiece {
    pub(crate) fn new(model: Bytes) -> Result<Self> {
        let model = Table::root(model)?;
        Ok(Self {
            trie: DoubleArray(model.vector(field::TRIE, 4)?),
            continuation: model.vector(field::CONTINUATION, 1)?,
            continuation_root: model.number(field::CONTINUATION_ROOT)?,
            unknown: model.vector(field::UNKNOWN, 1)?,
            unknown_id: model.number(field::UNKNOWN_ID)?,
            most_word_bytes: model.number(field::MOST_WORD_BYTES)? as usize,
            splits_words: model.flag(field::SPLITS_WORDS)?,
            model,
        })
    }

    fn tokenize_word(&self, text: &[u8], word: Range<usize>, out: &mut TokenList) -> Result<()> {
        let Some(pieces) = self.pieces(text, word.clone()) else {
            return out.push(&[&self.unknown], self.unknown_id, word);
        };
        for (span, id) in pieces {
            let prefix: &[u8] = if span.start == word.start { &[] } else { &self.continuation };
            // Punctuation that the vocabulary lacks is in the trie all the same, under the unknown token's id.
            let piece = if id == self.unknown_id { &self.unknown } else { &text[span.clone()] };
            out.push(&[prefix, piece], id, span)?;
        }
        Ok(())
    }

    fn pieces(&self, text: &[u8], word: Range<usize>) -> Option<Vec<(Range<usize>, u32)>> {
        if word.len() > self.most_word_bytes {
            return None;
        }
        let mut pieces = Vec::new();
        let mut start = word.start;
        while start < word.end {
            let root = if start == word.start { ROOT } else { self.continuation_root };
            let (len, value) = self.trie.prefixes(root, &text[start..word.end]).last()?;
            // The 22 bits of the id lie above eight for the piece's length.
            pieces.push((start..start + len, value >> 8 & 0x3f_ffff));
            start += len;
        }
        Some(pieces)
    }
}

fn stands_alone(character: char) -> bool {
    let category = CodePointMapData::<GeneralCategory>::new().get(character);
    character.is_ascii_punctuation()
        || GeneralCategoryGroup::Punctuation.contains(category)
        || IDEOGRAPHS.iter().any(|range| range.contains(&character.into()))
}

impl Tokenizer for FastWordPiece {
    fn tokenize(&self, text: &[u8], out: &mut TokenList) -> Result<()> {
        let mut start = 0;
        if self.splits_words {
            for (span, character) in characters(text) {
                let is_word = character.is_some_and(stands_alone);
                if is_word || character.is_some_and(char::is_whitespace) {
                    self.tokenize_word(text, start..span.start, out)?;
                    start = span.end;
                }
                if is_word {
                    self.tokenize_word(text, span, out)?;
                }
            }
        }
        self.tokenize_word(text, start..text.len(), out)
    }
}

impl Detokenizer for FastWordPiece {
    fn detokenize(&self, ids: &[i64], out: &mut Writer) -> Result<()> {
        ensure!(self.model.flag(field::CAN_DETOKENIZE)?, "the tokenizer was built without `support_detokenization`");
        let continues = self.model.vector(field::PIECE_CONTINUES, 1)?;
        for (place, &id) in ids.iter().enumerate() {
            let missing = || Error::invalid(format_args!("the vocabulary has no token {id}"));
            let index = usize::try_from(id).map_err(|_| missing())?;
            let piece = self.model.string_in(field::PIECES, index)?.ok_or_else(missing)?;
            let is_continuation = *continues.get(index).ok_or_else(missing)? != 0;
            if is_continuation && place == 0 {
                out.write(&self.continuation)?;
            } else if !is_continuation && place > 0 {
                out.write(b" ")?;
            }
            out.write(&piece)?;
        }
        Ok(())
    }
}

impl fmt::Debug for FastWordPiece {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str("FastWordPiece")
    }
}
