//! The tokenizers and normalizers of tensorflow-text. Offsets count bytes.

mod code_points;
mod fast_normalize;
mod fast_wordpiece;
mod flatbuffer;
mod normalize;
mod sentencepiece;
mod split;
mod trie;
mod trim;
mod wordpiece;

use std::fmt::Debug;
use std::ops::Range;

use smallvec::smallvec;

pub(crate) use self::code_points::{ScriptCodes, SplitCodePoints};
pub(crate) use self::fast_normalize::FastNormalize;
pub(crate) use self::fast_wordpiece::FastWordPiece;
pub(crate) use self::normalize::{Form, NormalizeUnicode, SourceOffsets};
pub(crate) use self::sentencepiece::{Marks, SentencePiece, SentencePieceCodec};
pub(crate) use self::split::{SplitAtPattern, SplitAtSpaces};
pub(crate) use self::trim::ShareRoundRobin;
pub(crate) use self::wordpiece::WordPiece;
use super::rows::{rows_of, splits_of};
use super::text::{Writer, check_strings};
use crate::error::{Result, ensure};
use crate::graph::{Context, Fact, Facts, Op, Tensors, equal_by_identity, exactly, one};
use crate::tensor::{DType, Tensor};

pub(crate) trait Tokenizer: Debug + Send + Sync {
    fn tokenize(&self, text: &[u8], out: &mut TokenList) -> Result<()>;
}

pub(crate) trait Detokenizer: Debug + Send + Sync {
    fn detokenize(&self, ids: &[i64], out: &mut Writer) -> Result<()>;
}

/// Cuts each string into tokens. Gives the five vectors of a [`TokenList`].
#[derive(Debug)]
pub(crate) struct Tokenize(pub(crate) Box<dyn Tokenizer>);

equal_by_identity!(Tokenize);

impl Op for Tokenize {
    fn infer(&self, inputs: &[Fact]) -> Result<Facts> {
        let [x] = exactly(inputs)?;
        TokenList::facts(x)
    }

    fn eval(&self, _: &mut Context, inputs: &mut [Tensor]) -> Result<Tensors> {
        TokenList::of(&inputs[0], |text, out| self.0.tokenize(text, out))
    }
}

/// Inputs: token ids, and the row splits that part them into strings.
#[derive(Debug)]
pub(crate) struct Detokenize(pub(crate) Box<dyn Detokenizer>);

equal_by_identity!(Detokenize);

impl Op for Detokenize {
    fn infer(&self, inputs: &[Fact]) -> Result<Facts> {
        let [ids, splits] = exactly(inputs)?;
        ensure!(ids.dtype.is_integer(), "expected token ids, but found {ids}");
        ensure!(!splits.len().is(0), "the row splits can't be empty");
        one(Fact::new(DType::String, [splits.len() - 1]))
    }

    fn eval(&self, _: &mut Context, inputs: &mut [Tensor]) -> Result<Tensors> {
        let ids = inputs[0].ints()?;
        let rows = rows_of(&inputs[1], ids.len())?;
        one(Writer::map(&[rows.len()], rows, |row, out| self.0.detokenize(&ids[row], out))?)
    }
}

/// The tokens of many strings: their texts, and as `int64` their ids, their starts, their ends, and the row splits.
#[derive(Default)]
pub(crate) struct TokenList {
    texts: Writer,
    ids: Vec<i64>,
    starts: Vec<i64>,
    ends: Vec<i64>,
}

impl TokenList {
    fn facts(strings: &Fact) -> Result<Facts> {
        let numbers = || Fact::of_rank(DType::I64, 1);
        let splits = Fact::new(DType::I64, [check_strings(strings)?.len() + 1]);
        Ok(smallvec![Fact::of_rank(DType::String, 1), numbers(), numbers(), numbers(), splits])
    }

    fn of(strings: &Tensor, tokenize: impl Fn(&[u8], &mut Self) -> Result<()>) -> Result<Tensors> {
        let mut list = Self::default();
        let mut lengths = Vec::with_capacity(strings.len());
        for text in strings.strings()? {
            let before = list.ids.len();
            tokenize(text, &mut list)?;
            lengths.push(list.ids.len() - before);
        }
        let texts = list.texts.finish(&[list.ids.len()])?;
        let [ids, starts, ends] = [list.ids, list.starts, list.ends].map(|numbers| Tensor::vector(&numbers));
        Ok(smallvec![texts, ids, starts, ends, splits_of(lengths)])
    }

    /// Adds a token whose text is made of these parts, and which stands for `span` of the string.
    fn push(&mut self, parts: &[&[u8]], id: u32, span: Range<usize>) -> Result<()> {
        crate::limits::check()?;
        crate::limits::room_for::<[i64; 3]>(self.ids.len())?;
        for part in parts {
            self.texts.write(part)?;
        }
        self.texts.end();
        self.ids.push(id.into());
        self.starts.push(span.start as i64);
        self.ends.push(span.end as i64);
        Ok(())
    }

    /// Adds a part of the string itself, which has no id.
    fn push_span(&mut self, text: &[u8], span: Range<usize>) -> Result<()> {
        self.push(&[&text[span.clone()]], 0, span)
    }
}

/// The characters of text that should be UTF-8, each with its bytes. A broken sequence is `None`.
fn characters(text: &[u8]) -> impl Iterator<Item = (Range<usize>, Option<char>)> {
    let mut start = 0;
    std::iter::from_fn(move || {
        let chunk = text[start..text.len().min(start + 4)].utf8_chunks().next()?;
        let character = chunk.valid().chars().next();
        let span = start..start + character.map_or(chunk.invalid().len(), char::len_utf8);
        start = span.end;
        Some((span, character))
    })
}
