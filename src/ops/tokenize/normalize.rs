//! Unicode's normalization forms, and the way back from offsets in the normalized text.

use std::borrow::Cow;

use icu_casemap::CaseMapperBorrowed;
use icu_normalizer::{ComposingNormalizerBorrowed, DecomposingNormalizerBorrowed};
use icu_properties::props::{CanonicalCombiningClass, DefaultIgnorableCodePoint};
use icu_properties::{CodePointMapData, CodePointSetData};
use smallvec::smallvec;

use super::{Writer, check_strings, rows_of};
use crate::error::{Result, ensure};
use crate::graph::{Context, Fact, Facts, Op, Tensors, exactly, one};
use crate::tensor::{DType, Tensor};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Form {
    Nfc,
    Nfd,
    Nfkc,
    Nfkd,
    /// Unicode's `NFKC_Casefold`, which also drops invisible characters.
    Folded,
}

impl Form {
    fn apply(self, text: &str) -> Cow<'_, str> {
        match self {
            Self::Nfc => ComposingNormalizerBorrowed::new_nfc().normalize(text),
            Self::Nfd => DecomposingNormalizerBorrowed::new_nfd().normalize(text),
            Self::Nfkc => ComposingNormalizerBorrowed::new_nfkc().normalize(text),
            Self::Nfkd => DecomposingNormalizerBorrowed::new_nfkd().normalize(text),
            Self::Folded => {
                let mut folded = String::with_capacity(text.len());
                text.chars().for_each(|character| fold(character, &mut folded));
                Self::Nfc.apply(&folded).into_owned().into()
            }
        }
    }

    fn replace_broken(self, bytes: &[u8]) -> &[u8] {
        if matches!(self, Self::Nfd | Self::Nfkd) && !bytes.is_empty() { "\u{fffd}".as_bytes() } else { bytes }
    }

    /// The shortest start of the text that is normalized by itself: a character, and what reorders or merges with it.
    fn first_part(self, text: &str) -> &str {
        let classes = CodePointMapData::<CanonicalCombiningClass>::new();
        let is_starter = |character| classes.get(character) == CanonicalCombiningClass::NotReordered;
        let ends_before = |&(place, character): &(usize, char)| {
            let through = &text[..place + character.len_utf8()];
            character.is_ascii()
                || (self.apply(&through[place..]).starts_with(is_starter) && self.separates(through, place))
        };
        let end = text.char_indices().skip(1).find(ends_before).map_or(text.len(), |(place, _)| place);
        // A letter stays with its marks even if they don't merge. Any other character goes alone.
        let first = text.chars().next().map_or(0, char::len_utf8);
        let is_alone = !self.apply(&text[..first]).ends_with(|last: char| last.is_alphabetic() || !is_starter(last));
        &text[..if is_alone && self.separates(&text[..end], first) { first } else { end }]
    }

    fn separates(self, text: &str, place: usize) -> bool {
        self.apply(&text[..place]) + self.apply(&text[place..]) == self.apply(text)
    }
}

/// By its definition: NFKC, case folding and the removal of ignorable characters, until nothing changes.
fn fold(character: char, out: &mut String) {
    if character.is_ascii() {
        return out.push(character.to_ascii_lowercase());
    }
    let ignorable = CodePointSetData::new::<DefaultIgnorableCodePoint>();
    let mut text = character.to_string();
    loop {
        let mut next = CaseMapperBorrowed::new().fold_string(&Form::Nfkc.apply(&text)).into_owned();
        next.retain(|character| !ignorable.contains(character));
        let next = Form::Nfkc.apply(&next);
        if next == text {
            return out.push_str(&text);
        }
        text = next.into_owned();
    }
}

/// Normalizes strings. As in tensorflow-text, bytes that are no UTF-8 stay, unless the form only decomposes.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct NormalizeUnicode {
    pub(crate) form: Form,
    /// Whether a second output holds, for each string, the [`Edit`]s that [`SourceOffsets`] reads.
    pub(crate) gives_edits: bool,
}

/// A changed part of a string: its start and end in the new string, and in the old. The last edit is the empty end of both.
type Edit = [i64; 4];

impl Op for NormalizeUnicode {
    fn infer(&self, inputs: &[Fact]) -> Result<Facts> {
        let [x] = exactly(inputs)?;
        Ok(smallvec![check_strings(x)?.form(); 1 + usize::from(self.gives_edits)])
    }

    fn eval(&self, _: &mut Context, inputs: &mut [Tensor]) -> Result<Tensors> {
        let x = &inputs[0];
        let normalized = Writer::map(x.shape(), x.strings()?, |text, out| {
            for chunk in text.utf8_chunks() {
                out.write(self.form.apply(chunk.valid()).as_bytes())?;
                out.write(self.form.replace_broken(chunk.invalid()))?;
            }
            Ok(())
        })?;
        if !self.gives_edits {
            return one(normalized);
        }
        Ok(smallvec![normalized, Writer::map(x.shape(), x.strings()?, |text, out| self.write_edits(text, out))?])
    }
}

impl NormalizeUnicode {
    fn write_edits(self, text: &[u8], out: &mut Writer) -> Result<()> {
        let mut new = 0;
        let mut old = 0;
        for chunk in text.utf8_chunks() {
            let mut rest = chunk.valid();
            while !rest.is_empty() {
                crate::limits::check()?;
                let part = self.form.first_part(rest);
                let normalized = self.form.apply(part);
                let edit: Edit = [new, new + normalized.len() as i64, old, old + part.len() as i64];
                if normalized != part {
                    out.write(bytemuck::bytes_of(&edit))?;
                }
                [_, new, _, old] = edit;
                rest = &rest[part.len()..];
            }
            new += self.form.replace_broken(chunk.invalid()).len() as i64;
            old += chunk.invalid().len() as i64;
        }
        out.write(bytemuck::bytes_of(&[new, new, old, old]))
    }
}

/// Inputs: the edits of some strings, `int64` offsets in the normalized strings, and the row splits of those. Gives the
/// offsets in the strings as they were. An offset inside a changed part goes to that part's end.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct SourceOffsets;

impl Op for SourceOffsets {
    fn infer(&self, inputs: &[Fact]) -> Result<Facts> {
        let [edits, offsets, _] = exactly(inputs)?;
        check_strings(edits)?;
        ensure!(offsets.dtype == DType::I64, "expected offsets of int64, but found {offsets}");
        one(offsets.form())
    }

    fn eval(&self, _: &mut Context, inputs: &mut [Tensor]) -> Result<Tensors> {
        let mut offsets = inputs[1].ints()?;
        let rows = rows_of(&inputs[2], offsets.len())?;
        ensure!(rows.len() == inputs[0].len(), "there are offsets for {} strings of {}", rows.len(), inputs[0].len());
        for (row, edits) in rows.into_iter().zip(inputs[0].strings()?) {
            let edits: Vec<Edit> = edits.chunks_exact(size_of::<Edit>()).map(bytemuck::pod_read_unaligned).collect();
            for offset in &mut offsets[row] {
                *offset = source_offset(&edits, (*offset).max(0));
            }
        }
        one(Tensor::new(inputs[1].shape(), &offsets)?)
    }
}

fn source_offset(edits: &[Edit], offset: i64) -> i64 {
    match edits.get(edits.partition_point(|&[_, new_end, ..]| new_end <= offset)) {
        Some(&[new_start, _, old_start, _]) if offset <= new_start => old_start.wrapping_sub(new_start - offset),
        Some(&[.., old_end]) => old_end,
        None => edits.last().map_or(0, |&[.., old_end]| old_end),
    }
}
