//! A product of bytes with constant weights, and the scaling, bias, residual and activation that follow it.

use std::fmt;
use std::sync::Arc;

use defrost_kernels::{
    Activation, Epilogue, IntegerMatrix, PackedIntegers, Scaling, integer_gemm, scaled_integer_gemm,
};

use crate::error::{Result, bail, ensure};
use crate::graph::{Context, Dim, Fact, Facts, Handling, Op, Tensors, one};
use crate::ops::broadcast::broadcast_fact;
use crate::ops::{Binary, IntegerMatMul, Unary};
use crate::tensor::{DType, Shape, Tensor};

/// Inputs: bytes and their one zero point. Gives their `int32` product with the weights, along the last axis.
///
/// With a third input, one `float32` scale, it gives `activation((product + offsets) * (scale * scales) + bias +
/// residual)`, where the residual is an optional fourth input. Each step rounds as its primitive does.
#[derive(Clone)]
pub(crate) struct IntegerLayer {
    pub(crate) weights: Arc<PackedIntegers>,
    /// One for each output channel, as are the scales and the bias.
    pub(crate) offsets: Option<Arc<[i32]>>,
    pub(crate) scales: Option<Arc<[f32]>>,
    pub(crate) bias: Option<Arc<[f32]>>,
    pub(crate) activation: Activation,
}

impl IntegerLayer {
    pub(crate) fn new(weights: PackedIntegers) -> Self {
        Self { weights: weights.into(), offsets: None, scales: None, bias: None, activation: Activation::Identity }
    }

    pub(crate) fn channels(&self) -> usize {
        self.weights.shape()[1]
    }

    fn operand<'a>(&self, x: &'a Tensor, zero_point: &'a Tensor) -> Result<(IntegerMatrix<'a>, Shape)> {
        let depth = self.weights.shape()[0];
        let Some((_, rows)) = x.shape().split_last().filter(|(own, _)| **own == depth && x.dtype().width() == Some(1))
        else {
            bail!("{x:?} can't be multiplied by weights of {:?}", self.weights.shape())
        };
        ensure!(zero_point.bytes().len() == 1, "expected one zero point, but found {zero_point:?}");
        let (shape, signed) = ([rows.iter().product(), depth], x.dtype() == DType::I8);
        let matrix = IntegerMatrix { bytes: x.bytes(), shape, signed, zero_points: zero_point.bytes() };
        Ok((matrix, rows.iter().copied().chain([self.channels()]).collect()))
    }
}

impl Op for IntegerLayer {
    fn infer(&self, inputs: &[Fact]) -> Result<Facts> {
        let weights = [Fact::new(DType::I8, self.weights.shape()), Fact::scalar(DType::I8)];
        let sums = IntegerMatMul.infer(&[&inputs[0], &weights[0], &inputs[1], &weights[1]].map(Fact::form))?;
        let Some(residual) = inputs.get(3..) else { return Ok(sums) };
        one(broadcast_fact(DType::F32, &[&sums, residual].concat())?)
    }

    fn eval(&self, cx: &mut Context, inputs: &mut [Tensor]) -> Result<Tensors> {
        let (x, shape) = self.operand(&inputs[0], &inputs[1])?;
        let Some(scale) = inputs.get(2) else {
            let mut out = cx.buffer(DType::I32, &shape)?;
            integer_gemm(cx.team, x, &self.weights, out.values_mut());
            return one(out);
        };
        let &[whole] = scale.as_slice()? else { bail!("expected one scale, but found {scale:?}") };
        let scaling = Scaling { offsets: self.offsets.as_deref(), whole, columns: self.scales.as_deref() };
        let (mut out, residual) = (cx.buffer(DType::F32, &shape)?, inputs.get(3));
        let broadcasting = residual.filter(|residual| residual.shape() != out.shape());
        let mut epilogue = Epilogue { bias: self.bias.as_deref(), ..Epilogue::default() };
        if broadcasting.is_none() {
            (epilogue.residual, epilogue.activation) = (residual.map(Tensor::values), self.activation);
        }
        scaled_integer_gemm(cx.team, x, &self.weights, scaling, epilogue, out.values_mut());
        let Some(residual) = broadcasting else { return one(out) };
        let sum = cx.apply(&Binary::Add, [out, residual.clone()])?;
        one(cx.apply(&Unary::Activate(self.activation), [sum])?)
    }

    fn handling(&self) -> Handling {
        Handling::Unchecked
    }

    fn multiply_adds(&self, inputs: &[Fact], _: &[Fact]) -> Option<Dim> {
        Some(inputs[0].len() * self.channels())
    }
}

impl fmt::Debug for IntegerLayer {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        write!(f, "IntegerLayer({:?}, {:?})", self.weights.shape(), self.activation)
    }
}
