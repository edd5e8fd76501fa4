//! Tokenizers that only cut: at white space, and at the matches of a pattern.

use std::fmt;

use bytes::Bytes;

use super::{TokenList, Tokenizer, characters};
use crate::error::{Result, ensure};
use crate::ops::text::Pattern;

/// Holds one bit for each code point up to the last that is white space.
pub(crate) struct SplitAtSpaces(pub(crate) Bytes);

impl SplitAtSpaces {
    fn is_space(&self, character: char) -> bool {
        let point = character as usize;
        self.0.get(point / 8).is_some_and(|bits| bits >> (point % 8) & 1 == 1)
    }
}

impl Tokenizer for SplitAtSpaces {
    fn tokenize(&self, text: &[u8], out: &mut TokenList) -> Result<()> {
        let mut start = 0;
        for (span, character) in characters(text) {
            if !character.is_some_and(|character| self.is_space(character)) {
                continue;
            }
            if start < span.start {
                // tensorflow-text drops only the last byte of a wide space, and vocabularies were built from its tokens.
                out.push_span(text, start..span.end - 1)?;
            }
            start = span.end;
        }
        if start < text.len() {
            out.push_span(text, start..text.len())?;
        }
        Ok(())
    }
}

impl fmt::Debug for SplitAtSpaces {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str("SplitAtSpaces")
    }
}

/// The delimiters are what the first group of a pattern matches. Those that another pattern matches are tokens too.
#[derive(Debug)]
pub(crate) struct SplitAtPattern {
    delimiter: Pattern,
    kept: Option<Pattern>,
}

impl SplitAtPattern {
    pub(crate) fn new(delimiter: &str, kept: &str) -> Result<Self> {
        let kept = (!kept.is_empty()).then(|| Pattern::whole(kept)).transpose()?;
        Ok(Self { delimiter: Pattern::anywhere(delimiter)?, kept })
    }
}

impl Tokenizer for SplitAtPattern {
    fn tokenize(&self, text: &[u8], out: &mut TokenList) -> Result<()> {
        let mut start = 0;
        // Each search sees only the rest of the text, so `^` matches after each delimiter, as in tensorflow-text.
        while let Some([whole, group]) = self.delimiter.match_and_first_group(&text[start..]) {
            crate::limits::check()?;
            ensure!(whole.end > 0, "the delimiter {:?} matches the empty string", self.delimiter);
            let delimiter = start + group.start..start + group.end;
            if start < delimiter.start {
                out.push_span(text, start..delimiter.start)?;
            }
            if self.kept.as_ref().is_some_and(|kept| kept.matches(&text[delimiter.clone()])) {
                out.push_span(text, delimiter)?;
            }
            start += whole.end;
        }
        if start < text.len() {
            out.push_span(text, start..text.len())?;
        }
        Ok(())
    }
}
