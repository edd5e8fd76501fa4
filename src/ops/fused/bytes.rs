//! Element-wise operators from quantised values to quantised values.

use std::fmt;

use defrost_kernels::{Activation, ByteArithmetic, Quantization, RightOperand, dequantize, look_up, quantize};

use crate::error::Result;
use crate::graph::{Context, Fact, Facts, Op, Tensors, exactly, one};
use crate::ops::broadcast::broadcast_fact;
use crate::ops::{Binary, Unary, byte_type};
use crate::tensor::{DType, Tensor};

/// Shorter rows would leave the kernel's vectors mostly empty.
const SHORTEST_ROW: usize = 8;

/// Any function of one byte.
#[derive(Clone, PartialEq)]
pub(crate) struct ByteTable {
    /// The bits of the result for the bits of each input.
    pub(crate) entries: [u8; 256],
    pub(crate) dtype: DType,
}

impl Op for ByteTable {
    fn infer(&self, inputs: &[Fact]) -> Result<Facts> {
        let [x] = exactly(inputs)?;
        one(x.retyped(self.dtype))
    }

    fn eval(&self, cx: &mut Context, inputs: &mut [Tensor]) -> Result<Tensors> {
        let mut out = cx.output(0)?;
        look_up(cx.team, &self.entries, inputs[0].bytes(), out.bytes_mut());
        one(out)
    }

    fn is_element_wise(&self) -> bool {
        true
    }

    fn checks_only_shapes(&self) -> bool {
        true
    }
}

impl fmt::Debug for ByteTable {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        write!(f, "ByteTable({})", self.dtype)
    }
}

/// The quantised sum or product of bytes and a second input, which broadcast.
#[derive(Clone, Debug, PartialEq)]
pub(crate) struct QuantizedBinary {
    pub(crate) arithmetic: ByteArithmetic,
    /// That of the second input. Without one, the input is `float32`.
    pub(crate) right: Option<Quantization>,
}

impl Op for QuantizedBinary {
    fn infer(&self, inputs: &[Fact]) -> Result<Facts> {
        one(broadcast_fact(byte_type(self.arithmetic.result), inputs)?)
    }

    fn eval(&self, cx: &mut Context, inputs: &mut [Tensor]) -> Result<Tensors> {
        let [left, right] = exactly(inputs)?;
        let mut out = cx.output(0)?;
        let operand = match self.right {
            _ if left.len() != out.len() => None,
            Some(quantization) => (right.len() == out.len()).then(|| RightOperand::Bytes(right.bytes(), quantization)),
            None => repeated_row(right.shape(), out.shape()).map(|len| RightOperand::Floats(right.values(), len)),
        };
        match operand {
            Some(operand) => self.arithmetic.run(cx.team, left.bytes(), operand, out.bytes_mut()),
            None => self.through_floats(cx, [left, right], &mut out)?,
        }
        one(out)
    }

    fn is_element_wise(&self) -> bool {
        true
    }

    fn checks_only_shapes(&self) -> bool {
        true
    }
}

impl QuantizedBinary {
    fn through_floats(&self, cx: &mut Context, [left, right]: [&Tensor; 2], out: &mut Tensor) -> Result<()> {
        let mut floats = |x: &Tensor, quantization| -> Result<Tensor> {
            let Some(quantization) = quantization else { return Ok(x.clone()) };
            let mut floats = cx.buffer(DType::F32, x.shape())?;
            dequantize(cx.team, quantization, x.bytes(), floats.values_mut());
            Ok(floats)
        };
        let ByteArithmetic { multiplies, limits: [min, max], result, .. } = self.arithmetic;
        let operands = [floats(left, Some(self.arithmetic.left))?, floats(right, self.right)?];
        let combined = cx.apply(if multiplies { &Binary::Mul } else { &Binary::Add }, operands)?;
        let clamped = cx.apply(&Unary::Activate(Activation::Clamp { min, max }), [combined])?;
        quantize(cx.team, result, clamped.values(), out.bytes_mut());
        cx.recycle(clamped);
        Ok(())
    }
}

/// If an operand is broadcast along neighbouring axes only, the number of elements that follow them.
fn repeated_row(own: &[usize], full: &[usize]) -> Option<usize> {
    let missing = full.len() - own.len();
    let size = |axis: usize| axis.checked_sub(missing).map_or(1, |axis| own[axis]);
    let Some(last) = (0..full.len()).rfind(|&axis| size(axis) != full[axis]) else {
        // Rows let threads share the work.
        return Some(full.last().copied().filter(|&len| len >= SHORTEST_ROW).unwrap_or(full.iter().product()));
    };
    let first = (0..last).find(|&axis| size(axis) != full[axis]).unwrap_or(last);
    let len: usize = full[last + 1..].iter().product();
    ((first..last).all(|axis| size(axis) == 1) && len >= SHORTEST_ROW).then_some(len)
}
