//! The gradients that have arrived at each value so far.

use std::collections::HashMap;

use super::late::{known_type, now_or_later};
use crate::builder::{Builder, Value};
use crate::error::Result;
use crate::graph::{Fact, Wire};
use crate::ops::gradient::GradientList;
use crate::tensor::{DType, Tensor};

/// A value that has no sum has the gradient zero, for which nothing is computed.
#[derive(Default)]
pub(super) struct Sums<'b>(HashMap<Wire, Value<'b>>);

impl<'b> Sums<'b> {
    pub(super) fn get(&self, wire: Wire) -> Option<Value<'b>> {
        self.0.get(&wire).copied()
    }

    pub(super) fn set(&mut self, wire: Wire, sum: Value<'b>) {
        self.0.insert(wire, sum);
    }

    pub(super) fn extend(&mut self, other: Self) {
        self.0.extend(other.0);
    }

    /// The sum, or zeros.
    pub(super) fn total(&self, x: Value<'b>) -> Result<Value<'b>> {
        self.get(x.wire()).map_or_else(|| zeros_like(x), Ok)
    }

    pub(super) fn add(&mut self, x: Value<'b>, gradient: Value<'b>) -> Result<()> {
        let builder = x.builder();
        let fact = gradient_fact(&x.fact());
        let is_tensor = |dtype: DType| dtype.width().is_some();
        let knows_less = fact.dims.is_some() && fact.dims != gradient.fact().dims;
        let mut sum = if knows_less && is_tensor(fact.dtype) && is_tensor(gradient.dtype()) {
            gradient.reshape(x.shape())
        } else {
            gradient
        };
        if let Some(earlier) = self.get(x.wire()) {
            sum =
                now_or_later(builder, &[earlier, sum], vec![fact], |_, terms| Ok(vec![plus(terms[0], terms[1])?]))?[0];
        }
        self.set(x.wire(), sum);
        Ok(())
    }
}

fn plus<'b>(a: Value<'b>, b: Value<'b>) -> Result<Value<'b>> {
    let builder = a.builder();
    Ok(match known_type(a)? {
        DType::Sequence => builder.apply(GradientList::Add, &[a, builder.iota(b.list_len()), b]),
        dtype if dtype.has_gradient() => a + b,
        // A value whose type was open has turned out to have no gradient.
        _ => a,
    })
}

/// What holds for the gradient of a value.
pub(super) fn gradient_fact(fact: &Fact) -> Fact {
    if fact.dtype.is_container() { Fact::scalar(DType::Sequence) } else { fact.retyped(fact.dtype) }
}

pub(super) fn empty_list(builder: &Builder) -> Value<'_> {
    builder.constant(Tensor::sequence(Vec::new()))
}

pub(super) fn zeros_like(x: Value) -> Result<Value> {
    let zeros = now_or_later(x.builder(), &[x], vec![gradient_fact(&x.fact())], |builder, x| {
        let dtype = known_type(x[0])?;
        Ok(vec![if dtype.is_container() { empty_list(builder) } else { builder.zeros(dtype, x[0].shape()) }])
    });
    Ok(zeros?[0])
}
