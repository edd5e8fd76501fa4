//! The transpose of resizing, which hands each output back to the inputs that it was made of.

use super::Resize;
use super::taps::Taps;
use crate::error::{Result, ensure};
use crate::graph::{Context, Fact, Facts, Op, Tensors, one};
use crate::ops::interpolate::add_weighted;
use crate::ops::strided::around;
use crate::tensor::{Real, Tensor, dispatch};

/// Inputs: a tensor of the shape of the resized one, and then the inputs of [`Resize`], whose first gives only a shape.
#[derive(Clone, Debug, PartialEq)]
pub(crate) struct ResizeBack(pub(crate) Resize);

impl Op for ResizeBack {
    fn infer(&self, inputs: &[Fact]) -> Result<Facts> {
        let resized = &self.0.infer(&inputs[1..])?[0];
        ensure!(
            resized.dtype.is_float() && resized.admits(&inputs[0]),
            "expected floats like {resized}, but found {}",
            inputs[0]
        );
        one(inputs[1].form())
    }

    fn eval(&self, cx: &mut Context, inputs: &mut [Tensor]) -> Result<Tensors> {
        let mut x = inputs[0].take();
        if x.is_empty() {
            return one(Tensor::zeros(x.dtype(), inputs[1].shape())?);
        }
        for axis in self.0.changed_axes(&inputs[1..], x.shape())? {
            let taps = Taps::new(&self.0, &axis, x.dtype())?;
            let mut shape = x.shape().to_vec();
            shape[axis.index] = axis.input;
            let mut out = cx.buffer(x.dtype(), &shape)?;
            let (_, _, inner) = around(&shape, axis.index);
            dispatch!(Float, x.dtype(), T => spread::<T>(&taps, inner, x.values(), out.values_mut()));
            cx.recycle(std::mem::replace(&mut x, out));
        }
        one(x)
    }
}

/// Goes from `[outer, outputs, inner]` to `[outer, inputs, inner]`.
fn spread<T: Real>(taps: &Taps, inner: usize, x: &[T], out: &mut [T]) {
    out.fill(T::ZERO);
    for (x, out) in x.chunks(taps.spans.len() * inner).zip(out.chunks_mut(taps.input * inner)) {
        for (output, row) in x.chunks(inner).enumerate() {
            // An output that lies outside has weights of zero.
            for (input, &weight) in taps.spans[output].clone().zip(taps.weights(output)) {
                add_weighted(&mut out[input * inner..][..inner], weight, row);
            }
        }
    }
}
