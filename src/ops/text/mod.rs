//! Operators on strings of bytes.

mod cross;
mod csv;
mod format;
mod hash;
mod join;
mod map;
mod ngram;
mod number;
mod pattern;
mod pattern_syntax;
mod raw;
mod split;
mod unicode;
mod writer;

pub(crate) use self::cross::{Cross, Crossing};
pub(crate) use self::csv::DecodeCsv;
pub(crate) use self::format::FormatTensors;
pub(crate) use self::hash::{Fingerprint, Hash, MurmurHash3};
pub(crate) use self::join::{Join, JoinSegments};
pub(crate) use self::map::{Case, Measure, Rewrite, Substring, Unit};
pub(crate) use self::ngram::{CountNgrams, Ngrams};
pub(crate) use self::number::{FormatNumbers, Notation, Padding, ParseNumbers, parse_numbers};
pub(crate) use self::pattern::{Pattern, Replacement, Tokens};
pub(crate) use self::raw::DecodeRaw;
pub(crate) use self::split::{Cut, Layout, SplitStrings};
pub(crate) use self::unicode::{DecodeUnicode, EncodeUnicode, Encoding, OnError};
pub(crate) use self::writer::Writer;
use crate::error::{Result, ensure};
use crate::graph::Fact;
use crate::tensor::DType;

pub(super) fn check_strings(fact: &Fact) -> Result<&Fact> {
    ensure!(fact.dtype == DType::String, "expected strings, but found {fact}");
    Ok(fact)
}

/// The start of a string, quoted for a message.
fn excerpt(text: &[u8]) -> String {
    format!("{:?}", String::from_utf8_lossy(&text[..text.len().min(60)]))
}

/// The place of each character in text that should be UTF-8.
fn character_starts(text: &[u8]) -> impl Iterator<Item = usize> {
    (0..text.len()).filter(|&place| text[place] & 0xc0 != 0x80)
}
