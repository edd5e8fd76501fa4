//! The rewriting of text before it is cut: the model's own rules, and the handling of spaces.

use bytes::{Buf, Bytes};

use super::{SPACE, proto};
use crate::error::{Result, ensure};
use crate::limits;
use crate::ops::tokenize::characters;
use crate::ops::tokenize::trie::{DoubleArray, ROOT, Trie};

pub(super) struct Normalizer {
    /// From text to the offset of its replacement.
    rules: DoubleArray,
    replacements: Bytes,
    steps: proto::Normalization,
    space_is_suffix: bool,
}

#[derive(Default)]
pub(super) struct Normalized {
    pub(super) text: Vec<u8>,
    /// The place in the original text of each byte, and of the end.
    pub(super) sources: Vec<usize>,
}

impl Normalized {
    /// The memory that each byte may take until it has become a token.
    const WORKING_BYTES: usize = 128;

    fn push(&mut self, bytes: &[u8], source: usize) {
        self.text.extend(bytes);
        self.sources.resize(self.text.len(), source);
    }
}

impl Normalizer {
    pub(super) fn new(steps: proto::Normalization, space_is_suffix: bool) -> Result<Self> {
        let mut replacements = steps.rules.clone().unwrap_or_default();
        let trie_bytes = replacements.try_get_u32_le().unwrap_or(0) as usize;
        ensure!(trie_bytes <= replacements.len(), "the SentencePiece model's normalization rules are cut short");
        let rules = DoubleArray(replacements.split_to(trie_bytes));
        Ok(Self { rules, replacements, steps, space_is_suffix })
    }

    /// `protected` gives the length of a start of the text that must stay as it is.
    pub(super) fn apply(&self, text: &[u8], protected: impl Fn(&[u8]) -> Option<usize>) -> Result<Normalized> {
        let next = |place: usize| match protected(&text[place..]) {
            Some(len) => (&text[place..place + len], len),
            None => self.replace_start(&text[place..]),
        };
        let collapses = self.steps.collapses_spaces();
        let space = if self.steps.escapes_spaces() { SPACE } else { b" " };
        let mut out = Normalized::default();
        let mut place = 0;
        while collapses && place < text.len() && next(place).0 == b" " {
            place += next(place).1;
        }
        if place == text.len() {
            return Ok(out);
        }

        if self.steps.adds_space() && !self.space_is_suffix {
            out.push(space, place);
        }
        let mut drops_spaces = collapses;
        while place < text.len() {
            let (replacement, len) = next(place);
            let dropped = replacement.iter().take_while(|&&byte| drops_spaces && byte == b' ').count();
            for byte in &replacement[dropped..] {
                out.push(if *byte == b' ' { space } else { std::slice::from_ref(byte) }, place);
                drops_spaces = collapses && *byte == b' ';
            }
            place += len;
            limits::afford(out.text.len() * Normalized::WORKING_BYTES)?;
            limits::check()?;
        }
        while collapses && out.text.ends_with(space) {
            let len = out.text.len() - space.len();
            place = out.sources[len];
            out.text.truncate(len);
            out.sources.truncate(len);
        }
        if self.steps.adds_space() && self.space_is_suffix {
            out.push(space, place);
        }
        out.sources.push(place);
        Ok(out)
    }

    /// Whether a space before the first word may be one that the text didn't have.
    pub(super) fn may_change_first_space(&self) -> bool {
        self.steps.adds_space() || self.steps.collapses_spaces()
    }

    /// What the start of the text becomes, and how many bytes that start has.
    fn replace_start<'a>(&'a self, text: &'a [u8]) -> (&'a [u8], usize) {
        if let Some((len, offset)) = self.rules.prefixes(ROOT, text).last() {
            let rest = self.replacements.get(offset as usize..).unwrap_or_default();
            return (rest.split(|&byte| byte == 0).next().unwrap_or_default(), len);
        }
        match characters(text).next() {
            Some((span, Some(_))) => (&text[..span.end], span.end),
            _ => ("\u{fffd}".as_bytes(), 1),
        }
    }
}
