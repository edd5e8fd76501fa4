//! The settings that operators take, in a graph and on arrays alike.

use std::ops::RangeFull;

use crate::builder::{Search, Value};
use crate::error::{Result, ensure};
use crate::ops::{self, ReverseSequence};

/// The axes that an operator works along: one (`1`), several (`[0, 2]`) or all (`..`). A negative one counts from the
/// end, and their order does not matter.
#[derive(Clone, Debug, PartialEq, Eq)]
#[must_use]
pub struct Axes {
    /// `None` for all.
    pub(super) list: Option<Vec<i64>>,
    pub(super) keep: bool,
}

impl Axes {
    /// The same axes, which a reduction then leaves in its result with size 1.
    pub fn keep(axes: impl Into<Self>) -> Self {
        Self { keep: true, ..axes.into() }
    }

    pub(super) fn search<'b>(&self, x: Value<'b>, search: Search) -> Result<Value<'b>> {
        x.search(search, self.list.as_deref(), self.keep)
    }
}

impl From<&[i64]> for Axes {
    fn from(axes: &[i64]) -> Self {
        Self { list: Some(axes.to_vec()), keep: false }
    }
}

impl<const N: usize> From<[i64; N]> for Axes {
    fn from(axes: [i64; N]) -> Self {
        axes.as_slice().into()
    }
}

impl From<i64> for Axes {
    fn from(axis: i64) -> Self {
        [axis].into()
    }
}

impl From<RangeFull> for Axes {
    fn from(_: RangeFull) -> Self {
        Self { list: None, keep: false }
    }
}

/// How a running sum runs. By default forwards, and each sum takes in its own element.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[must_use]
pub struct Scan {
    exclusive: bool,
    reverse: bool,
}

impl Scan {
    /// Whether each sum leaves its own element out, so that the first is 0.
    pub fn exclusive(self, exclusive: bool) -> Self {
        Self { exclusive, ..self }
    }

    /// Whether the sums start from the last element.
    pub fn reverse(self, reverse: bool) -> Self {
        Self { reverse, ..self }
    }

    pub(super) fn apply<'b>(self, x: Value<'b>, axes: &Axes) -> Result<Value<'b>> {
        x.cumsum(axes.list.as_deref(), self.exclusive, self.reverse)
    }
}

/// Where a tensor has its batch of sequences. By default the batch is axis 0, and the steps are axis 1.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[must_use]
pub struct SequenceAxes {
    seq_dim: i64,
    batch_dim: i64,
}

impl Default for SequenceAxes {
    fn default() -> Self {
        Self { seq_dim: 1, batch_dim: 0 }
    }
}

impl SequenceAxes {
    /// The axis of the steps.
    pub fn seq_dim(self, seq_dim: i64) -> Self {
        Self { seq_dim, ..self }
    }

    /// The axis of the batch.
    pub fn batch_dim(self, batch_dim: i64) -> Self {
        Self { batch_dim, ..self }
    }

    pub(super) fn reverse<'b>(self, x: Value<'b>, lengths: Value<'b>) -> Value<'b> {
        x.builder().apply(ReverseSequence { time_axis: self.seq_dim, batch_axis: self.batch_dim }, &[x, lengths])
    }
}

/// What a convolution or a pool does at the edges.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Padding {
    /// Windows lie wholly on the input.
    Valid,
    /// There is a window for each stride of the input. Of an odd amount of padding, more goes after.
    Same,
}

impl Padding {
    pub(super) fn window(self, strides: &[usize]) -> Result<ops::Window> {
        ensure!(!strides.is_empty(), "there must be a stride for each spatial axis");
        let padding = if self == Self::Same { ops::Padding::SameUpper } else { ops::Padding::none(strides.len()) };
        Ok(ops::Window { strides: strides.to_vec(), ..ops::Window::dense(strides.len(), padding) })
    }
}
