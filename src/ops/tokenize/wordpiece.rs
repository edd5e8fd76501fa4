//! WordPiece with its vocabulary in a lookup table: each word becomes the longest pieces that match, from the left.

use std::ops::Range;

use bytes::Bytes;

use super::{TokenList, characters};
use crate::error::Result;
use crate::graph::{Context, Effect, Fact, Facts, Op, Tensors, exactly};
use crate::limits;
use crate::ops::table::{self, Table};
use crate::tensor::Tensor;

/// Inputs: words, and the handle of a table from strings to `int64`. Gives a [`TokenList`] without ids.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct WordPiece {
    /// What stands before each piece but a word's first, usually `##`.
    pub(crate) continuation: Bytes,
    /// The token for what the vocabulary lacks. Without one, such text stands for itself.
    pub(crate) unknown: Option<Bytes>,
    pub(crate) most_word_bytes: usize,
    pub(crate) most_piece_characters: usize,
    /// Whether an unknown character is a piece of its own, rather than making its whole word unknown.
    pub(crate) isolates_unknown: bool,
}

struct Piece {
    span: Range<usize>,
    is_known: bool,
}

impl Op for WordPiece {
    fn infer(&self, inputs: &[Fact]) -> Result<Facts> {
        let [words, handle] = exactly(inputs)?;
        table::check_handle(handle)?;
        TokenList::facts(words)
    }

    fn eval(&self, cx: &mut Context, inputs: &mut [Tensor]) -> Result<Tensors> {
        table::read(&cx.state.session, &inputs[1].strings()?[0], |table| {
            let vocabulary = table.as_vocabulary()?;
            TokenList::of(&inputs[0], |word, out| self.tokenize(vocabulary, word, out))
        })
    }

    fn effect(&self) -> Effect {
        Effect::ReadsState
    }
}

impl WordPiece {
    fn tokenize(&self, vocabulary: &Table, word: &[u8], out: &mut TokenList) -> Result<()> {
        let unknown_word = self.unknown.as_deref().unwrap_or(word);
        if word.len() > self.most_word_bytes {
            // tensorflow-text ends this token at its own length, not the word's.
            return out.push(&[unknown_word], 0, 0..unknown_word.len());
        }
        let mut pieces = Vec::new();
        let mut start = 0;
        while start < word.len() {
            let Some(piece) = self.piece_at(vocabulary, word, start)? else {
                return out.push(&[unknown_word], 0, 0..word.len());
            };
            start = piece.span.end;
            pieces.push(piece);
        }
        for Piece { span, is_known } in pieces {
            let text = self.unknown.as_deref().filter(|_| !is_known).unwrap_or(&word[span.clone()]);
            out.push(&[self.prefix(span.start), text], 0, span)?;
        }
        Ok(())
    }

    fn piece_at(&self, vocabulary: &Table, word: &[u8], start: usize) -> Result<Option<Piece>> {
        let rest = &word[start..];
        let lengths: Vec<usize> = characters(rest).take(self.most_piece_characters).map(|(span, _)| span.end).collect();
        let prefix = self.prefix(start);
        let key = [prefix, &rest[..lengths[lengths.len() - 1]]].concat();
        for &len in lengths.iter().rev() {
            limits::check()?;
            if vocabulary.has_token(&key[..prefix.len() + len]) {
                return Ok(Some(Piece { span: start..start + len, is_known: true }));
            }
        }
        Ok(self.isolates_unknown.then(|| Piece { span: start..start + lengths[0], is_known: false }))
    }

    fn prefix(&self, start: usize) -> &[u8] {
        if start == 0 { &[] } else { &self.continuation }
    }
}
