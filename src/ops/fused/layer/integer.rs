//! Packing and running a layer of bytes.

use defrost_kernels::{
    self as kernels, IntegerMatrix, IntegerOutput, PackedIntegerConv, PackedIntegers, Requantization, Scaling, Team,
    integer_gemm,
};

use super::{Arithmetic, Geometry, Layer, PackedLayer, Sums};
use crate::error::{Result, bail};
use crate::graph::{Fact, Op};
use crate::ops::{IntegerConv, IntegerMatMul, byte_type};
use crate::tensor::{DType, Shape, Tensor};

pub(super) enum IntegerKernel {
    Dense(PackedIntegers),
    Conv(PackedIntegerConv),
}

impl<W> Layer<W> {
    pub(super) fn infer_integer_product(&self, operands: &[Fact], sums: &Sums) -> Result<Fact> {
        let weights = Fact::new(DType::I8, self.weight_shape.iter().copied());
        let inputs = [operands[0].clone(), weights, operands[1].form(), Fact::scalar(DType::I8)];
        let product = match &self.geometry {
            Geometry::Conv(conv) => IntegerConv(conv.clone()).infer(&inputs)?,
            _ => IntegerMatMul.infer(&inputs)?,
        };
        Ok(product[0].retyped(match (sums, self.epilogue.quantization) {
            (Sums::Kept, _) => DType::I32,
            (_, Some(quantization)) => byte_type(quantization),
            (_, None) => DType::F32,
        }))
    }

    pub(super) fn pack_integers(&self, team: &Team, weights: &Tensor, zero_points: &Tensor) -> IntegerKernel {
        if let Geometry::Conv(conv) = &self.geometry {
            return IntegerKernel::Conv(conv.pack_bytes(team, weights, zero_points));
        }
        let shape = [self.weight_shape[0], self.weight_shape[1]];
        IntegerKernel::Dense(PackedIntegers::new(team, matrix(weights, shape, zero_points)))
    }
}

impl PackedLayer {
    pub(super) fn multiply_integers(
        &self,
        team: &Team,
        kernel: &IntegerKernel,
        operands: &[Tensor],
        epilogue: kernels::Epilogue,
        out: &mut Tensor,
    ) -> Result<()> {
        let shape = Shape::from(out.shape());
        let rows = out.len() / self.channels();
        let output = self.integer_output(operands, epilogue, out)?;
        match (kernel, &self.geometry) {
            (IntegerKernel::Dense(weights), _) => {
                integer_gemm(team, matrix(&operands[0], [rows, weights.shape()[0]], &operands[1]), weights, output);
            }
            (IntegerKernel::Conv(filter), Geometry::Conv(conv)) => {
                conv.convolve_bytes(team, filter, [&operands[0], &operands[1]], [&self.weight_shape, &shape], output);
            }
            (IntegerKernel::Conv(_), _) => unreachable!("only a convolution has a filter"),
        }
        Ok(())
    }

    fn integer_output<'a>(
        &'a self,
        operands: &[Tensor],
        epilogue: kernels::Epilogue<'a>,
        out: &'a mut Tensor,
    ) -> Result<IntegerOutput<'a>> {
        let Arithmetic::Integer { sums: Sums::Scaled { offsets }, .. } = &self.arithmetic else {
            return Ok(IntegerOutput::Sums(out.values_mut()));
        };
        let &[whole] = operands[2].as_slice()? else { bail!("expected one scale, but found {:?}", operands[2]) };
        let columns = self.epilogue.scale.as_ref().map(Tensor::values);
        let scaling = Scaling { offsets: offsets.as_ref().map(Tensor::values), whole, columns };
        let Some(quantization) = self.epilogue.quantization else {
            return Ok(IntegerOutput::Floats(scaling, epilogue, out.values_mut()));
        };
        let limits = epilogue.activation.limits().expect("only a clamp comes before a layer's quantisation");
        Ok(IntegerOutput::Bytes(scaling, Requantization { bias: epilogue.bias, limits, quantization }, out.bytes_mut()))
    }
}

fn matrix<'a>(values: &'a Tensor, shape: [usize; 2], zero_points: &'a Tensor) -> IntegerMatrix<'a> {
    IntegerMatrix {
        bytes: values.bytes(),
        shape,
        signed: values.dtype() == DType::I8,
        zero_points: zero_points.bytes(),
    }
}
