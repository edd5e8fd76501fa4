//! Changes of element type.

use crate::error::{Result, ensure};
use crate::graph::{Content, Context, Fact, Facts, Handling, Op, Tensors, exactly, one};
use crate::tensor::{DType, Tensor, convert};

/// Converts values, by the rules of [`convert`].
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Cast(pub(crate) DType);

impl Op for Cast {
    fn infer(&self, inputs: &[Fact]) -> Result<Facts> {
        let [x] = exactly(inputs)?;
        ensure!(x.dtype.width().and(self.0.width()).is_some(), "there is no cast from {} to {}", x.dtype, self.0);
        one(match &x.content {
            Content::Sizes(sizes) if matches!(self.0, DType::I32 | DType::I64) => x.retyped(self.0).holding(sizes),
            _ => x.retyped(self.0),
        })
    }

    fn eval(&self, cx: &mut Context, inputs: &mut [Tensor]) -> Result<Tensors> {
        let mut out = cx.output(0)?;
        convert(&inputs[0], &mut out)?;
        one(out)
    }

    fn handling(&self) -> Handling {
        Handling::Exact
    }

    fn checks_only_shapes(&self) -> bool {
        true
    }

    fn is_element_wise(&self) -> bool {
        true
    }
}

/// Reads the same bytes as another type. A narrower type adds a last axis, and a wider one takes it away.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Bitcast(pub(crate) DType);

impl Op for Bitcast {
    fn infer(&self, inputs: &[Fact]) -> Result<Facts> {
        let [x] = exactly(inputs)?;
        let from = x.dtype.width().unwrap_or(0);
        let to = self.0.width().unwrap_or(0);
        ensure!(from > 0 && to > 0, "the bits of {} can't be read as {}", x.dtype, self.0);
        let mut fact = x.retyped(self.0);
        match &mut fact.dims {
            Some(dims) if from > to => dims.push((from / to).into()),
            Some(dims) if from < to => {
                let fits = dims.pop().is_some_and(|last| last.unify(&(to / from).into()).is_some());
                ensure!(fits, "to read {x} as {}, its last axis must have size {}", self.0, to / from);
            }
            _ => {}
        }
        one(fact)
    }

    fn eval(&self, cx: &mut Context, inputs: &mut [Tensor]) -> Result<Tensors> {
        one(inputs[0].reinterpreted(self.0, &cx.output_shape(0)?)?)
    }

    fn handling(&self) -> Handling {
        Handling::Exact
    }
}
