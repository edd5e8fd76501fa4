//! Arithmetic, comparisons and reductions as expressions.

use std::ops;

use defrost_kernels::Activation;

use super::{Builder, IntoValue, Value};
use crate::graph::common_dtype;
use crate::ops::{Binary, Cast, Compare, Reduce, Reducer, Select, Unary};
use crate::tensor::DType;

macro_rules! operators {
    ($($trait:ident $method:ident $op:ident),*) => {$(
        impl<'b, T: IntoValue<'b>> ops::$trait<T> for Value<'b> {
            type Output = Self;
            fn $method(self, other: T) -> Self {
                self.binary(Binary::$op, other)
            }
        }
    )*};
}
operators!(Add add Add, Sub sub Sub, Mul mul Mul, Div div Div, BitAnd bitand And, BitOr bitor Or);

impl ops::Neg for Value<'_> {
    type Output = Self;
    fn neg(self) -> Self {
        self.apply(Unary::Neg)
    }
}

impl ops::Not for Value<'_> {
    type Output = Self;
    fn not(self) -> Self {
        self.apply(Unary::Not)
    }
}

impl Builder {
    /// The maximum of one or more tensors of one type.
    pub(crate) fn merge_max<'b>(&'b self, parts: &[Value<'b>]) -> Value<'b> {
        let dtype = common_dtype(&parts.iter().map(|part| part.fact()).collect::<Vec<_>>(), 0);
        let largest = dtype.map(|_| parts[1..].iter().fold(parts[0], |so_far, &next| so_far.max(next)));
        self.or_void(largest.map(|largest| self.shared_at_ties(largest, parts)))
    }
}

impl<'b> Value<'b> {
    pub(crate) fn binary(self, op: Binary, other: impl IntoValue<'b>) -> Self {
        self.builder().apply(op, &[self, self.alike(other)])
    }

    pub(crate) fn max(self, other: impl IntoValue<'b>) -> Self {
        self.binary(Binary::Max, other)
    }

    pub(crate) fn min(self, other: impl IntoValue<'b>) -> Self {
        self.binary(Binary::Min, other)
    }

    pub(crate) fn clamp(self, low: impl IntoValue<'b>, high: impl IntoValue<'b>) -> Self {
        self.max(low).min(high)
    }

    pub(crate) fn pow(self, exponent: impl IntoValue<'b>) -> Self {
        self.binary(Binary::Pow, exponent)
    }

    pub(crate) fn square(self) -> Self {
        self * self
    }

    pub(crate) fn abs(self) -> Self {
        self.apply(Unary::Abs)
    }

    pub(crate) fn sqrt(self) -> Self {
        self.apply(Unary::Sqrt)
    }

    pub(crate) fn log(self) -> Self {
        self.apply(Unary::Log)
    }

    pub(crate) fn exp(self) -> Self {
        self.activate(Activation::Exp)
    }

    pub(crate) fn tanh(self) -> Self {
        self.activate(Activation::Tanh)
    }

    pub(crate) fn sigmoid(self) -> Self {
        self.activate(Activation::Sigmoid)
    }

    pub(crate) fn activate(self, activation: Activation) -> Self {
        self.apply(Unary::Activate(activation))
    }

    pub(crate) fn cast(self, dtype: DType) -> Self {
        if self.dtype() == dtype { self } else { self.apply(Cast(dtype)) }
    }

    /// As `float32` if the type is a shorter float, so that a composite rounds once, at its end.
    pub(crate) fn widened(self) -> Self {
        if self.dtype().is_short_float() { self.cast(DType::F32) } else { self }
    }

    /// As `float64` if the type is an integer, for arithmetic with fractions.
    pub(crate) fn fractional(self) -> Self {
        if self.dtype().is_integer() { self.cast(DType::F64) } else { self }
    }

    /// As `float32`, unless it is `float64`.
    pub(crate) fn single_or_double(self) -> Self {
        if self.dtype() == DType::F64 { self } else { self.cast(DType::F32) }
    }

    pub(crate) fn equal(self, other: impl IntoValue<'b>) -> Self {
        self.builder().apply(Compare::Equal, &[self, self.alike(other)])
    }

    pub(crate) fn less(self, other: impl IntoValue<'b>) -> Self {
        self.builder().apply(Compare::Less, &[self, self.alike(other)])
    }

    pub(crate) fn less_equal(self, other: impl IntoValue<'b>) -> Self {
        self.builder().apply(Compare::LessEqual, &[self, self.alike(other)])
    }

    pub(crate) fn greater(self, other: impl IntoValue<'b>) -> Self {
        self.alike(other).less(self)
    }

    pub(crate) fn greater_equal(self, other: impl IntoValue<'b>) -> Self {
        self.alike(other).less_equal(self)
    }

    /// `then` where this condition holds, and `otherwise` elsewhere.
    pub(crate) fn select(self, then: Self, otherwise: impl IntoValue<'b>) -> Self {
        self.builder().apply(Select, &[self, then, then.alike(otherwise)])
    }

    pub(crate) fn reduce(self, reducer: Reducer, axes: &[i64], keep_axes: bool) -> Self {
        self.apply(Reduce { reducer, axes: Some(axes.to_vec()), keep_axes })
    }

    /// Whether every element is true.
    pub(crate) fn all(self) -> Self {
        self.reduce_all(Reducer::Min)
    }

    /// Reduces all axes away.
    pub(crate) fn reduce_all(self, reducer: Reducer) -> Self {
        self.apply(Reduce { reducer, axes: None, keep_axes: false })
    }
}
