//! Between encoded text and code points.

use smallvec::smallvec;

use super::writer::Writer;
use super::{check_strings, excerpt};
use crate::error::{Result, bail, ensure};
use crate::graph::{Context, Fact, Facts, Op, Tensors, exactly, one};
use crate::ops::rows::{rows_of, splits_of};
use crate::tensor::{DType, Tensor, checked_len};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Encoding {
    Utf8,
    Utf16 {
        big_endian: bool,
    },
    Utf32 {
        big_endian: bool,
    },
    /// One byte for each of the code points up to this one.
    UpTo(u8),
}

/// What becomes of a sequence that is no character.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum OnError {
    Replace(char),
    Skip,
    Fail,
}

impl Encoding {
    /// The first character of text that is not empty, if it is sound, and the number of bytes to move on by.
    fn first(self, text: &[u8]) -> (Option<char>, usize) {
        let unit = |range: std::ops::Range<usize>, big_endian: bool| {
            let bytes = text.get(range)?.iter();
            let push = |unit: u32, &byte: &u8| unit << 8 | u32::from(byte);
            Some(if big_endian { bytes.fold(0, push) } else { bytes.rev().fold(0, push) })
        };
        let (character, len) = match self {
            Self::Utf8 => {
                let chunk = text[..text.len().min(4)].utf8_chunks().next().expect("the text is not empty");
                let character = chunk.valid().chars().next();
                (character, character.map_or(chunk.invalid().len(), char::len_utf8))
            }
            Self::Utf16 { big_endian } => {
                let units = [0..2, 2..4].into_iter().filter_map(|range| Some(unit(range, big_endian)? as u16));
                let character = char::decode_utf16(units).next().and_then(Result::ok);
                (character, 2 * character.map_or(1, char::len_utf16))
            }
            Self::Utf32 { big_endian } => (unit(0..4, big_endian).and_then(char::from_u32), 4),
            Self::UpTo(last) => ((text[0] <= last).then_some(text[0].into()), 1),
        };
        (character, len.min(text.len()))
    }

    fn write(self, character: char, out: &mut Writer) -> Result<()> {
        match self {
            Self::Utf8 => out.write(character.encode_utf8(&mut [0; 4]).as_bytes()),
            Self::Utf16 { big_endian: true } => {
                character.encode_utf16(&mut [0; 2]).iter().try_for_each(|unit| out.write(&unit.to_be_bytes()))
            }
            Self::Utf32 { big_endian: true } => out.write(&u32::from(character).to_be_bytes()),
            _ => bail!("text can be written only as UTF-8, UTF-16-BE or UTF-32-BE"),
        }
    }
}

/// Gives the `int64` row splits, the `int32` code points of all strings, and the `int64` place where each starts.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct DecodeUnicode {
    pub(crate) encoding: Encoding,
    pub(crate) on_error: OnError,
    /// Whether code points under 32 count as errors.
    pub(crate) rejects_controls: bool,
}

impl Op for DecodeUnicode {
    fn infer(&self, inputs: &[Fact]) -> Result<Facts> {
        let [x] = exactly(inputs)?;
        let splits = Fact::new(DType::I64, [check_strings(x)?.len() + 1]);
        Ok(smallvec![splits, Fact::of_rank(DType::I32, 1), Fact::of_rank(DType::I64, 1)])
    }

    fn eval(&self, _: &mut Context, inputs: &mut [Tensor]) -> Result<Tensors> {
        let strings = inputs[0].strings()?;
        checked_len(DType::I64, &[strings.iter().map(|text| text.len()).sum()])?;
        let mut lengths = Vec::new();
        let mut points = Vec::new();
        let mut starts = Vec::new();
        for text in strings {
            let before = points.len();
            let mut place = 0;
            while place < text.len() {
                let (character, len) = self.encoding.first(&text[place..]);
                let accepted = match (character.filter(|&found| !self.rejects_controls || found >= ' '), self.on_error)
                {
                    (Some(character), _) | (None, OnError::Replace(character)) => Some(character),
                    (None, OnError::Skip) => None,
                    (None, OnError::Fail) => bail!("byte {place} of {} starts no valid character", excerpt(text)),
                };
                points.extend(accepted.map(|character| character as i32));
                starts.extend(accepted.map(|_| place as i64));
                place += len;
            }
            lengths.push(points.len() - before);
        }
        Ok(smallvec![splits_of(lengths), Tensor::vector(&points), Tensor::vector(&starts)])
    }
}

/// Inputs: `int32` code points, and the row splits that part them into strings.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct EncodeUnicode {
    pub(crate) encoding: Encoding,
    pub(crate) on_error: OnError,
}

impl Op for EncodeUnicode {
    fn infer(&self, inputs: &[Fact]) -> Result<Facts> {
        let [points, splits] = exactly(inputs)?;
        ensure!(points.admits(&Fact::of_rank(DType::I32, 1)), "expected a vector of int32, but found {points}");
        ensure!(!splits.len().is(0), "the row splits can't be empty");
        one(Fact::new(DType::String, [splits.len() - 1]))
    }

    fn eval(&self, _: &mut Context, inputs: &mut [Tensor]) -> Result<Tensors> {
        let points = inputs[0].values::<i32>();
        let rows = rows_of(&inputs[1], points.len())?;
        one(Writer::map(&[rows.len()], rows, |row, out| {
            points[row].iter().try_for_each(|&point| match (char::from_u32(point as u32), self.on_error) {
                (Some(character), _) | (None, OnError::Replace(character)) => self.encoding.write(character, out),
                (None, OnError::Skip) => Ok(()),
                (None, OnError::Fail) => bail!("{point} is not the code point of a character"),
            })
        })?)
    }
}
