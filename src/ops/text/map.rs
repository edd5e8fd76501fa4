//! Operators that work on each string by itself.

use base64::Engine;
use base64::engine::general_purpose::{URL_SAFE, URL_SAFE_NO_PAD, URL_SAFE_NO_PAD_INDIFFERENT};
use bytes::Bytes;

use super::writer::Writer;
use super::{Hash, Pattern, Replacement, character_starts, check_strings, excerpt};
use crate::error::{Error, Result, ensure};
use crate::graph::{Context, Fact, Facts, Op, Tensors, equal_by_identity, exactly, one};
use crate::tensor::{DType, Tensor};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Unit {
    Byte,
    Character,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Case {
    AsciiLower,
    AsciiUpper,
    /// By Unicode's full rules, under which `ß` becomes `SS`.
    Lower,
    Upper,
    /// Character by character, as the C library does.
    SimpleLower,
    SimpleUpper,
}

impl Case {
    pub(crate) fn apply(self, text: &[u8]) -> Vec<u8> {
        let decoded = || String::from_utf8_lossy(text);
        let simple_lower = |c: char| c.to_lowercase().next().unwrap_or(c);
        let simple_upper = |c: char| {
            let mut upper = c.to_uppercase();
            if upper.len() == 1 { upper.next().unwrap_or(c) } else { c }
        };
        match self {
            Self::AsciiLower => text.to_ascii_lowercase(),
            Self::AsciiUpper => text.to_ascii_uppercase(),
            Self::Lower => decoded().to_lowercase().into(),
            Self::Upper => decoded().to_uppercase().into(),
            Self::SimpleLower => decoded().chars().map(simple_lower).collect::<String>().into(),
            Self::SimpleUpper => decoded().chars().map(simple_upper).collect::<String>().into(),
        }
    }
}

/// From each string to another.
#[derive(Debug)]
pub(crate) enum Rewrite {
    Case(Case),
    Strip,
    Replace(Replacement),
    /// With the alphabet for URLs.
    ToBase64 {
        pad: bool,
    },
    FromBase64,
}

equal_by_identity!(Rewrite);

impl Op for Rewrite {
    fn infer(&self, inputs: &[Fact]) -> Result<Facts> {
        let [x] = exactly(inputs)?;
        one(check_strings(x)?.form())
    }

    fn eval(&self, _: &mut Context, inputs: &mut [Tensor]) -> Result<Tensors> {
        one(Writer::map(inputs[0].shape(), inputs[0].strings()?, |text, out| match self {
            Self::Case(case) => out.write(&case.apply(text)),
            Self::Strip => out.write(strip(text)),
            Self::Replace(replacement) => replacement.write(text, out),
            Self::ToBase64 { pad } => out.write(if *pad { URL_SAFE } else { URL_SAFE_NO_PAD }.encode(text).as_bytes()),
            Self::FromBase64 => {
                let refuse = |error| Error::invalid(format_args!("{} is not URL-safe base64: {error}", excerpt(text)));
                out.write(&URL_SAFE_NO_PAD_INDIFFERENT.decode(text).map_err(refuse)?)
            }
        })?)
    }
}

/// The C library's white space, which has the vertical tab too.
pub(super) fn is_space(byte: u8) -> bool {
    byte.is_ascii_whitespace() || byte == 0x0b
}

pub(super) fn strip(text: &[u8]) -> &[u8] {
    let end = text.iter().rposition(|&byte| !is_space(byte)).map_or(0, |last| last + 1);
    &text[text.iter().position(|&byte| !is_space(byte)).unwrap_or(0)..end]
}

/// From each string to an `int64`.
#[derive(Debug)]
pub(crate) enum Measure {
    Length(Unit),
    /// 1 if a pattern that was made by [`Pattern::whole`] matches, and else 0.
    Matches(Pattern),
    Bucket(Hash, std::num::NonZeroU64),
}

equal_by_identity!(Measure);

impl Op for Measure {
    fn infer(&self, inputs: &[Fact]) -> Result<Facts> {
        let [x] = exactly(inputs)?;
        one(check_strings(x)?.retyped(DType::I64))
    }

    fn eval(&self, cx: &mut Context, inputs: &mut [Tensor]) -> Result<Tensors> {
        let mut out = cx.output(0)?;
        for (out, text) in out.values_mut::<i64>().iter_mut().zip(inputs[0].strings()?) {
            *out = match self {
                Self::Length(Unit::Byte) => text.len() as i64,
                Self::Length(Unit::Character) => character_starts(text).count() as i64,
                Self::Matches(pattern) => pattern.matches(text).into(),
                Self::Bucket(hash, count) => (hash.of(text) % *count) as i64,
            };
        }
        one(out)
    }
}

/// Inputs of one shape: strings, starts (from the end if negative), and lengths. A negative length takes all the
/// remaining bytes, but no characters, as in TensorFlow.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Substring(pub(crate) Unit);

impl Op for Substring {
    fn infer(&self, inputs: &[Fact]) -> Result<Facts> {
        let [x, starts, lengths] = exactly(inputs)?;
        let wanted = check_strings(x)?.retyped(DType::I64);
        ensure!(starts.admits(&wanted) && lengths.admits(&wanted), "the starts and lengths must be {wanted}");
        one(x.form())
    }

    fn eval(&self, _: &mut Context, inputs: &mut [Tensor]) -> Result<Tensors> {
        let spans = inputs[1].values::<i64>().iter().zip(inputs[2].values::<i64>());
        let parts = inputs[0].strings()?.iter().zip(spans).map(|(text, (&start, &len))| self.cut(text, start, len));
        one(Tensor::from_shared_strings(inputs[0].shape(), parts.collect::<Result<_>>()?)?)
    }
}

impl Substring {
    fn cut(self, text: &Bytes, start: i64, len: i64) -> Result<Bytes> {
        let count = if self.0 == Unit::Byte { text.len() } else { character_starts(text).count() } as i64;
        ensure!((-count..=count).contains(&start), "position {start} is outside the string {}", excerpt(text));
        let start = if start < 0 { start + count } else { start };
        let end = if len < 0 && self.0 == Unit::Byte { count } else { start.saturating_add(len).clamp(start, count) };
        let place = |index: i64| match self.0 {
            Unit::Byte => index as usize,
            Unit::Character => character_starts(text).nth(index as usize).unwrap_or(text.len()),
        };
        Ok(text.slice(place(start)..place(end)))
    }
}
