//! Gives a gradient the shape of the value that it belongs to.

use crate::error::{Error, Result, ensure};
use crate::graph::{Context, Effect, Fact, Facts, Handling, Op, Tensors, broadcast_dims, exactly, one, show};
use crate::ops::{Reduce, Reducer};
use crate::tensor::Tensor;

/// Inputs: a tensor, and a shape that broadcasts to the tensor's. Sums over the axes that broadcasting would repeat.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct SumTo;

impl Op for SumTo {
    fn infer(&self, inputs: &[Fact]) -> Result<Facts> {
        let [x, shape] = exactly(inputs)?;
        let result = Fact::with_dims(x.dtype, shape.elements()?);
        if let Some((whole, part)) = x.dims.as_deref().zip(result.dims.as_deref()) {
            let fits = x.admits(&Fact::new(x.dtype, broadcast_dims([whole, part])?));
            ensure!(fits, "{x} can't be summed to the shape {}", show(part));
        }
        one(result)
    }

    fn eval(&self, cx: &mut Context, inputs: &mut [Tensor]) -> Result<Tensors> {
        let x = inputs[0].take();
        let shape = cx.output_shape(0)?;
        let added = x.rank() - shape.len();
        let axes = (0..x.rank()).filter(|&axis| axis < added || shape[axis - added] != x.shape()[axis]);
        let sum = Reduce { reducer: Reducer::Sum, axes: Some(axes.map(|axis| axis as i64).collect()), keep_axes: true };
        one(cx.apply(&sum, [x])?.reshaped(&shape)?)
    }
}

/// Inputs: the caller's gradient for a tensor, and that tensor's shape. Gives the gradient, if it has that shape.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Upstream;

impl Op for Upstream {
    fn infer(&self, inputs: &[Fact]) -> Result<Facts> {
        let [given, shape] = exactly(inputs)?;
        let Some(dims) = shape.elements()? else { return one(given.form()) };
        let wanted = Fact::new(given.dtype, &dims);
        if !wanted.admits(given) {
            let message = format_args!("the upstream gradient must have the shape {}, but it is {given}", show(&dims));
            return Err(Error::input(message));
        }
        one(wanted)
    }

    fn eval(&self, _: &mut Context, inputs: &mut [Tensor]) -> Result<Tensors> {
        one(inputs[0].take())
    }

    fn handling(&self) -> Handling {
        Handling::Exact
    }

    fn effect(&self) -> Effect {
        Effect::Check
    }
}
