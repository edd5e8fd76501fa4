//! Between `float32` and bytes, with one scale and zero point. The builder composes all other kinds.

use defrost_kernels::{Quantization, dequantize, quantize};

use super::check_bytes;
use crate::error::{Result, ensure};
use crate::graph::{Context, Fact, Facts, Op, Tensors, exactly, one};
use crate::tensor::{DType, Tensor};

/// Inputs: floats, a scale, and a zero point of the result's type. Halves round to even, and the result saturates.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Quantize;

impl Op for Quantize {
    fn infer(&self, inputs: &[Fact]) -> Result<Facts> {
        let [x, scale, zero_point] = exactly(inputs)?;
        let bytes = x.retyped(zero_point.dtype);
        check_floats(x)?;
        check_quantization(&bytes, scale, zero_point)?;
        one(bytes)
    }

    fn eval(&self, cx: &mut Context, inputs: &mut [Tensor]) -> Result<Tensors> {
        let mut out = cx.output(0)?;
        quantize(cx.team, quantization(&inputs[1], &inputs[2]), inputs[0].values(), out.bytes_mut());
        one(out)
    }

    fn is_element_wise(&self) -> bool {
        true
    }
}

/// Inputs: bytes, a scale and a zero point.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Dequantize;

impl Op for Dequantize {
    fn infer(&self, inputs: &[Fact]) -> Result<Facts> {
        let [x, scale, zero_point] = exactly(inputs)?;
        check_quantization(x, scale, zero_point)?;
        one(x.retyped(DType::F32))
    }

    fn eval(&self, cx: &mut Context, inputs: &mut [Tensor]) -> Result<Tensors> {
        let mut out = cx.output(0)?;
        dequantize(cx.team, quantization(&inputs[1], &inputs[2]), inputs[0].bytes(), out.values_mut());
        one(out)
    }

    fn is_element_wise(&self) -> bool {
        true
    }
}

/// Gives `uint8` values, with the scale and the zero point by which they just span the input and zero.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct QuantizeDynamically;

impl Op for QuantizeDynamically {
    fn infer(&self, inputs: &[Fact]) -> Result<Facts> {
        let [x] = exactly(inputs)?;
        check_floats(x)?;
        Ok([x.retyped(DType::U8), Fact::scalar(DType::F32), Fact::scalar(DType::U8)].into_iter().collect())
    }

    fn eval(&self, cx: &mut Context, inputs: &mut [Tensor]) -> Result<Tensors> {
        let mut out = cx.output(0)?;
        let mut scale = cx.output(1)?;
        let mut zero_point = cx.output(2)?;
        let quantization = Quantization::spanning(cx.team, inputs[0].values());
        quantize(cx.team, quantization, inputs[0].values(), out.bytes_mut());
        scale.values_mut()[0] = quantization.scale;
        zero_point.bytes_mut()[0] = quantization.zero_point;
        Ok([out, scale, zero_point].into_iter().collect())
    }
}

fn check_floats(x: &Fact) -> Result<()> {
    ensure!(x.dtype == DType::F32, "expected float32, but found {x}");
    Ok(())
}

fn check_quantization(bytes: &Fact, scale: &Fact, zero_point: &Fact) -> Result<()> {
    check_bytes(bytes, zero_point)?;
    check_floats(scale)?;
    check_single(scale, "scale")?;
    check_single(zero_point, "zero point")
}

fn check_single(fact: &Fact, what: &str) -> Result<()> {
    ensure!(fact.len().unify(&1.into()).is_some(), "the {what} must be one number, but it is {fact}");
    Ok(())
}

fn quantization(scale: &Tensor, zero_point: &Tensor) -> Quantization {
    Quantization {
        scale: scale.values()[0],
        zero_point: zero_point.bytes()[0],
        signed: zero_point.dtype() == DType::I8,
    }
}
