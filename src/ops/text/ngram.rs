//! Runs of neighbouring tokens.

use std::collections::HashMap;
use std::fmt;
use std::iter::repeat_n;
use std::ops::RangeInclusive;

use bytes::Bytes;
use smallvec::smallvec;

use super::check_strings;
use super::writer::Writer;
use crate::error::{Result, ensure};
use crate::graph::{Context, Fact, Facts, Op, Tensors, equal_by_identity, exactly, one};
use crate::ops::rows::{rows_of, splits_of};
use crate::tensor::{DType, Tensor};

/// From the tokens and row splits of a ragged matrix to those of its joined n-grams.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct Ngrams {
    pub(crate) widths: Vec<usize>,
    pub(crate) separator: Bytes,
    pub(crate) pads: [Bytes; 2],
    /// The most pads on each side of a row.
    pub(crate) padding: usize,
    /// Whether a row that is too short for every width becomes one n-gram.
    pub(crate) keep_short_rows: bool,
}

impl Op for Ngrams {
    fn infer(&self, inputs: &[Fact]) -> Result<Facts> {
        let [tokens, splits] = exactly(inputs)?;
        check_strings(tokens)?.dims_of_rank(1, "the tokens")?;
        ensure!(!self.widths.contains(&0), "a width can't be 0");
        Ok(smallvec![Fact::of_rank(DType::String, 1), Fact::new(splits.dtype, splits.dims_of_rank(1, "the splits")?)])
    }

    fn eval(&self, _: &mut Context, inputs: &mut [Tensor]) -> Result<Tensors> {
        let tokens = inputs[0].strings()?;
        let mut out = Writer::default();
        let mut lengths = Vec::new();
        for row in rows_of(&inputs[1], tokens.len())? {
            let row = &tokens[row];
            let before = out.count();
            self.widths.iter().try_for_each(|&width| self.write(row, width, &mut out))?;
            if self.keep_short_rows && out.count() == before && !row.is_empty() {
                self.write(row, row.len().saturating_add(self.padding.saturating_mul(2)), &mut out)?;
            }
            lengths.push(out.count() - before);
        }
        let shape = [out.count()];
        Ok(smallvec![out.finish(&shape)?, splits_of(lengths).cast(inputs[1].dtype())?])
    }
}

impl Ngrams {
    fn write(&self, row: &[Bytes], width: usize, out: &mut Writer) -> Result<()> {
        let padding = self.padding.min(width - 1);
        let count = padding.saturating_mul(2).saturating_add(row.len() + 1).saturating_sub(width);
        out.expect(count, count.saturating_mul(width))?;
        for first in 0..count {
            let before = padding.saturating_sub(first);
            let own = &row[first.saturating_sub(padding)..(first + width - padding).min(row.len())];
            let parts =
                repeat_n(&self.pads[0], before).chain(own).chain(repeat_n(&self.pads[1], width - before - own.len()));
            out.write_joined(parts.map(|part| &part[..]), &self.separator)?;
            out.end();
        }
        Ok(())
    }
}

/// Counts known n-grams along the last axis of `int64` tokens, as `float32`.
pub(crate) struct CountNgrams {
    /// A trie: from a state and a token to the next state. State 0 is the start.
    steps: HashMap<(usize, i64), usize>,
    /// For each state, the column of the n-gram that ends there.
    columns: Vec<Option<usize>>,
    width: usize,
    lengths: RangeInclusive<usize>,
    /// The most tokens that may be skipped between each two of an n-gram.
    most_skipped: usize,
}

impl CountNgrams {
    /// Each n-gram comes with its column.
    pub(crate) fn new(ngrams: &[(&[i64], usize)], lengths: RangeInclusive<usize>, most_skipped: usize) -> Self {
        let mut steps = HashMap::new();
        let mut columns = vec![None];
        for &(tokens, column) in ngrams {
            let step = |state, &token| {
                let fresh = steps.len() + 1;
                *steps.entry((state, token)).or_insert(fresh)
            };
            let end = tokens.iter().fold(0, step);
            columns.resize(steps.len() + 1, None);
            columns[end] = Some(column);
        }
        let width = ngrams.iter().map(|(_, column)| column + 1).max().unwrap_or(0);
        Self { steps, columns, width, lengths, most_skipped }
    }

    fn count(&self, cx: &mut Context, row: &[i64], counts: &mut [f32]) -> Result<()> {
        for start in 0..row.len() {
            cx.check()?;
            for skipped in 0..=self.most_skipped.min(row.len() - start) {
                let mut state = 0;
                for (&token, length) in row[start..].iter().step_by(skipped + 1).zip(1..=*self.lengths.end()) {
                    let Some(&next) = self.steps.get(&(state, token)) else { break };
                    state = next;
                    let is_wanted = self.lengths.contains(&length) && (length > 1 || skipped == 0);
                    if is_wanted && let Some(column) = self.columns[state] {
                        counts[column] += 1.0;
                    }
                }
            }
        }
        Ok(())
    }
}

equal_by_identity!(CountNgrams);

impl Op for CountNgrams {
    fn infer(&self, inputs: &[Fact]) -> Result<Facts> {
        let [x] = exactly(inputs)?;
        ensure!(x.dtype == DType::I64 && x.rank() != Some(0), "expected rows of int64, but found {x}");
        let mut fact = x.retyped(DType::F32);
        if let Some(last) = fact.dims.as_mut().and_then(|dims| dims.last_mut()) {
            *last = self.width.into();
        }
        one(fact)
    }

    fn eval(&self, cx: &mut Context, inputs: &mut [Tensor]) -> Result<Tensors> {
        let x = &inputs[0];
        let mut out = cx.output(0)?;
        let len = x.shape()[x.rank() - 1];
        for (row, counts) in out.values_mut::<f32>().chunks_mut(self.width).enumerate() {
            counts.fill(0.0);
            self.count(cx, &x.values()[row * len..][..len], counts)?;
        }
        one(out)
    }
}

impl fmt::Debug for CountNgrams {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        write!(f, "CountNgrams({} columns, lengths {:?})", self.width, self.lengths)
    }
}
