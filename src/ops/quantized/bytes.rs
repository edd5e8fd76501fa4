//! Between floats and bytes. The builder composes all other kinds.

use defrost_kernels::{Quantization, dequantize, quantize};

use super::{check_bytes, check_single};
use crate::error::{Result, ensure};
use crate::graph::{Context, Fact, Facts, Op, Tensors, exactly, one};
use crate::ops::broadcast::broadcast_fact;
use crate::ops::{Binary, Cast};
use crate::tensor::{DType, Tensor};

/// Inputs: floats, one scale, and one zero point of the result's type. Halves round to even, and the result saturates.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Quantize;

impl Op for Quantize {
    fn infer(&self, inputs: &[Fact]) -> Result<Facts> {
        let [x, scale, zero_point] = exactly(inputs)?;
        let bytes = x.retyped(zero_point.dtype);
        check_floats(x)?;
        check_floats(scale)?;
        check_bytes(&bytes, zero_point)?;
        check_single(scale, "scale")?;
        check_single(zero_point, "zero point")?;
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

/// Inputs: bytes, scales and zero points, which broadcast. The result has the scales' type.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Dequantize;

impl Dequantize {
    /// Whether an operator is this one, and its result could be a layer's weights. If those are constant, they are not
    /// worked out early, since the layer may want the bytes.
    pub(crate) fn gives_weights(op: &dyn Op, result: &Fact) -> bool {
        op.downcast::<Self>().is_some() && result.rank() >= Some(2) && result.known_len() > Some(1)
    }
}

impl Op for Dequantize {
    fn infer(&self, inputs: &[Fact]) -> Result<Facts> {
        let [x, scale, zero_point] = exactly(inputs)?;
        check_bytes(x, zero_point)?;
        ensure!(matches!(scale.dtype, DType::F32 | DType::F64), "expected float32 or float64, but found {scale}");
        one(broadcast_fact(scale.dtype, inputs)?)
    }

    fn eval(&self, cx: &mut Context, inputs: &mut [Tensor]) -> Result<Tensors> {
        let [x, scale, zero_point] = exactly(inputs)?;
        if scale.dtype() != DType::F32 || scale.len() != 1 || zero_point.len() != 1 {
            let cast = Cast(scale.dtype());
            let floats = [cx.apply(&cast, [x.clone()])?, cx.apply(&cast, [zero_point.clone()])?];
            let steps = cx.apply(&Binary::Sub, floats)?;
            return one(cx.apply(&Binary::Mul, [steps, scale.clone()])?);
        }
        let mut out = cx.output(0)?;
        dequantize(cx.team, quantization(scale, zero_point), x.bytes(), out.values_mut());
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

/// The type of the bytes.
pub(crate) fn byte_type(quantization: Quantization) -> DType {
    if quantization.signed { DType::I8 } else { DType::U8 }
}

fn quantization(scale: &Tensor, zero_point: &Tensor) -> Quantization {
    Quantization {
        scale: scale.values()[0],
        zero_point: zero_point.bytes()[0],
        signed: zero_point.dtype() == DType::I8,
    }
}
