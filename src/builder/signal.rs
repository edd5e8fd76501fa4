//! Fourier transforms, frames and windows as expressions.

use std::f64::consts::TAU;

use super::{Builder, IntoValue, Value};
use crate::ops::signal::{Fourier, Transform};
use crate::ops::{Binary, Unary};
use crate::tensor::DType;

impl Builder {
    /// The `float64` window `a[0] - a[1] cos(x) + a[2] cos(2x) - ...`, where `x` goes once round in `period` points.
    pub(crate) fn cosine_window<'b>(&'b self, size: Value<'b>, period: Value<'b>, a: &[f64]) -> Value<'b> {
        let angles = self.iota(size).cast(DType::F64) * TAU / period.cast(DType::F64);
        let term = |order: usize| {
            (angles * order as f64).apply(Unary::Cos) * if order.is_multiple_of(2) { a[order] } else { -a[order] }
        };
        (1..a.len()).map(term).fold(self.scalar(DType::F64, a[0]), |sum, term| sum + term)
    }
}

impl<'b> Value<'b> {
    pub(crate) fn fourier(self, transform: Transform, axis: i64, length: impl IntoValue<'b>) -> Self {
        self.builder().apply(Fourier { transform, axis }, &[self, length.into_value(self.builder(), DType::I64)])
    }

    /// Replaces an axis by two: the whole frames that start every `step` elements, and the `length` elements of each.
    pub(crate) fn frames(self, axis: i64, length: Self, step: Self) -> Self {
        let builder = self.builder();
        let length = length.cast(DType::I64);
        let step = step.cast(DType::I64);
        builder.require(length.greater(0) & step.greater(0), "the length and the step of frames must be positive");
        let count = ((self.size(axis) - length).binary(Binary::FloorDiv, step) + 1).max(0);
        self.gather((builder.iota(count) * step).unsqueeze(&[1]) + builder.iota(length), axis)
    }
}
