//! Cutting strings into tokens.

use bytes::Bytes;
use smallvec::smallvec;

use super::map::is_space;
use super::{Tokens, character_starts, check_strings};
use crate::error::Result;
use crate::graph::{Context, Dim, Fact, Facts, Op, Tensors, equal_by_identity, exactly};
use crate::limits;
use crate::ops::rows::sparse_layout;
use crate::tensor::{DType, Tensor, checked_len};

#[derive(Debug)]
pub(crate) struct SplitStrings {
    pub(crate) cut: Cut,
    pub(crate) layout: Layout,
}

#[derive(Debug)]
pub(crate) enum Cut {
    /// At each of these bytes; if there are none, between all bytes.
    AtAnyOf {
        bytes: Bytes,
        keep_empty: bool,
    },
    /// At this separator, up to `most` times. It must not be empty unless that is 0.
    At {
        separator: Bytes,
        most: usize,
    },
    /// At runs of white space, up to `most` times. Python drops what is left after that if it is empty; TensorFlow doesn't.
    AtSpaces {
        most: usize,
        keep_empty_rest: bool,
    },
    Characters,
    /// Takes what the pattern matches.
    Matching {
        pattern: Tokens,
        shortest: usize,
    },
    /// At the matches of each pattern in turn.
    Between {
        patterns: Vec<Tokens>,
        shortest: usize,
    },
}

#[derive(Debug)]
pub(crate) enum Layout {
    /// From a vector to the indices, the values and the shape of a sparse matrix.
    Sparse,
    /// Gives the tokens along a new last axis, and their numbers. `marks` puts STX before a string's tokens and ETX after.
    Padded { fill: Bytes, marks: bool },
}

equal_by_identity!(SplitStrings);

impl Op for SplitStrings {
    fn infer(&self, inputs: &[Fact]) -> Result<Facts> {
        let [x] = exactly(inputs)?;
        let mut tokens = check_strings(x)?.form();
        if let Layout::Sparse = self.layout {
            let rows = x.dims_of_rank(1, "the input")?.swap_remove(0);
            let shape = Fact::new(DType::I64, [2]).holding(&[rows, Dim::Unknown]);
            return Ok(smallvec![
                Fact::new(DType::I64, [Dim::Unknown, 2.into()]),
                Fact::of_rank(DType::String, 1),
                shape
            ]);
        }
        if let Some(dims) = &mut tokens.dims {
            dims.push(Dim::Unknown);
        }
        Ok(smallvec![tokens, x.retyped(DType::I64)])
    }

    fn eval(&self, _: &mut Context, inputs: &mut [Tensor]) -> Result<Tensors> {
        let x = &inputs[0];
        let mut tokens = Vec::new();
        let mut lengths = Vec::new();
        for text in x.strings()? {
            let before = tokens.len();
            // Each byte may become a token.
            limits::room_for::<Bytes>(tokens.len() + text.len())?;
            self.cut.apply(text, &mut tokens);
            lengths.push(checked_len(DType::String, &[tokens.len()])? - before);
        }
        let Layout::Padded { fill, marks } = &self.layout else {
            let (indices, shape) = sparse_layout(&lengths)?;
            return Ok(smallvec![indices, Tensor::from_shared_strings(&[tokens.len()], tokens)?, shape]);
        };
        let marks = *marks && !tokens.is_empty();
        let width = lengths.iter().max().unwrap_or(&0) + 2 * usize::from(marks);
        let shape = [x.shape(), &[width]].concat();
        let len = checked_len(DType::String, &shape)?;
        limits::room_for::<Bytes>(tokens.len() + len)?;
        let mut padded = Vec::with_capacity(len);
        let mut tokens = tokens.into_iter();
        for (row, &len) in lengths.iter().enumerate() {
            let mark = |byte: &'static [u8]| marks.then(|| Bytes::from_static(byte));
            padded.extend(mark(b"\x02").into_iter().chain(tokens.by_ref().take(len)).chain(mark(b"\x03")));
            padded.resize((row + 1) * width, fill.clone());
        }
        let lengths: Vec<i64> = lengths.into_iter().map(|len| len as i64).collect();
        Ok(smallvec![Tensor::from_shared_strings(&shape, padded)?, Tensor::new(x.shape(), &lengths)?])
    }
}

impl Cut {
    fn apply(&self, text: &Bytes, out: &mut Vec<Bytes>) {
        match self {
            Self::AtAnyOf { bytes, .. } if bytes.is_empty() => {
                out.extend(text.chunks(1).map(|byte| text.slice_ref(byte)))
            }
            Self::AtAnyOf { .. } if text.is_empty() => {}
            Self::AtAnyOf { bytes, keep_empty } => {
                let parts = text.split(|byte| bytes.contains(byte)).filter(|part| *keep_empty || !part.is_empty());
                out.extend(parts.map(|part| text.slice_ref(part)));
            }
            &Self::AtSpaces { most, keep_empty_rest } => at_spaces(text.clone(), most, keep_empty_rest, out),
            Self::At { separator, most } => at_separator(text.clone(), separator, *most, out),
            Self::Characters => {
                let ends = character_starts(text).skip(1).chain([text.len()]);
                out.extend(character_starts(text).zip(ends).map(|(start, end)| text.slice(start..end)));
            }
            Self::Matching { pattern, shortest } => pattern.matches(text, *shortest, out),
            Self::Between { patterns, shortest } => {
                let mut parts = vec![text.clone()];
                for pattern in patterns {
                    for part in std::mem::take(&mut parts) {
                        pattern.gaps(&part, *shortest, &mut parts);
                    }
                }
                out.append(&mut parts);
            }
        }
    }
}

fn at_spaces(mut rest: Bytes, most: usize, keep_empty_rest: bool, out: &mut Vec<Bytes>) {
    for cuts in 0..=most {
        rest = rest.slice(rest.iter().position(|&byte| !is_space(byte)).unwrap_or(rest.len())..);
        if rest.is_empty() && !(keep_empty_rest && cuts == most) {
            return;
        }
        let end = rest.iter().position(|&byte| is_space(byte)).filter(|_| cuts < most);
        out.push(rest.split_to(end.unwrap_or(rest.len())));
    }
}

fn at_separator(mut rest: Bytes, separator: &[u8], most: usize, out: &mut Vec<Bytes>) {
    for _ in 0..most {
        let Some(end) = rest.windows(separator.len()).position(|window| window == separator) else { break };
        out.push(rest.split_to(end + separator.len()).slice(..end));
    }
    out.push(rest);
}
