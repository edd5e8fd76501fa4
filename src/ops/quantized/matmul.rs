//! Exact products of 8-bit matrices, and of batches of them.

use defrost_kernels::{IntegerMatrix, IntegerOutput, PackedIntegers, integer_gemm};

use super::check_bytes;
use crate::error::{Result, ensure};
use crate::graph::{Context, Dim, Fact, Facts, Op, Tensors, exactly, one};
use crate::limits;
use crate::ops::MatMul;
use crate::ops::strided::Walk;
use crate::tensor::{DType, Tensor};

/// Inputs: `a`, `b`, and a zero point for each. Gives `(a - a's) × (b - b's)` as `int32`, batched as [`MatMul`] is.
///
/// A zero point broadcasts to its operand, and is the same along the axis that is summed over.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct IntegerMatMul;

impl Op for IntegerMatMul {
    fn infer(&self, inputs: &[Fact]) -> Result<Facts> {
        let [a, b, a_zero, b_zero] = exactly(inputs)?;
        check_operand(a, a_zero, 0)?;
        check_operand(b, b_zero, 1)?;
        let product = MatMul::default().infer(&[a.form(), b.retyped(a.dtype)])?;
        one(product[0].retyped(DType::I32))
    }

    fn eval(&self, cx: &mut Context, inputs: &mut [Tensor]) -> Result<Tensors> {
        let mut out = cx.output(0)?;
        let (batch, [_, columns]) = split(out.shape());
        let mut a = ByteMatrices::new(&inputs[0], &inputs[2], batch);
        let b = ByteMatrices::new(&inputs[1], &inputs[3], batch);
        if a.values.is_empty() {
            out.bytes_mut().fill(0);
            return one(out);
        }
        // If all share the right operand and the zero point, the batch is one tall matrix.
        if b.values.len() == b.shape[0] * columns && a.zero_points.len() == 1 {
            a.shape[0] = out.len() / columns;
        }
        limits::room_for::<u8>(PackedIntegers::bytes_for(cx.team, b.shape))?;
        let mut packed: Option<(usize, PackedIntegers)> = None;
        for (index, out) in out.values_mut().chunks_mut(a.shape[0] * columns).enumerate() {
            let position = b.batch.position(index);
            packed.take_if(|(held, _)| *held != position);
            let (_, weights) = packed.get_or_insert_with(|| (position, PackedIntegers::new(cx.team, b.matrix(index))));
            integer_gemm(cx.team, a.matrix(index), weights, IntegerOutput::Sums(out));
        }
        one(out)
    }

    fn multiply_adds(&self, inputs: &[Fact], outputs: &[Fact]) -> Option<Dim> {
        MatMul::default().multiply_adds(inputs, outputs)
    }
}

/// `summed` is the axis that the product sums over, counted from the last.
fn check_operand(x: &Fact, zero_point: &Fact, summed: usize) -> Result<()> {
    check_bytes(x, zero_point)?;
    let (Some(dims), Some(own)) = (&x.dims, &zero_point.dims) else { return Ok(()) };
    let fits = |(axis, (own, dim)): (usize, (&Dim, &Dim))| {
        own.unify(&1.into()).is_some() || (axis != summed && own.unify(dim).is_some())
    };
    let all_fit = own.len() <= dims.len() && own.iter().rev().zip(dims.iter().rev()).enumerate().all(fits);
    ensure!(all_fit, "{x} needs one zero point, or one for each {}, but has {zero_point}", ["row", "column"][summed]);
    Ok(())
}

/// The batch axes and the last two, of which missing ones have size 1.
fn split(shape: &[usize]) -> (&[usize], [usize; 2]) {
    match shape {
        [batch @ .., rows, columns] => (batch, [*rows, *columns]),
        _ => (&[], [1, shape.iter().product()]),
    }
}

struct ByteMatrices<'a> {
    values: &'a Tensor,
    shape: [usize; 2],
    /// Which matrix takes part in each product.
    batch: Walk,
    zero_points: &'a Tensor,
    zero_point_batch: Walk,
}

impl<'a> ByteMatrices<'a> {
    fn new(values: &'a Tensor, zero_points: &'a Tensor, batch: &[usize]) -> Self {
        let [own, zero_point_batch] = [values, zero_points].map(|own| Walk::broadcast(split(own.shape()).0, batch));
        Self { values, shape: split(values.shape()).1, batch: own, zero_points, zero_point_batch }
    }

    fn matrix(&self, product: usize) -> IntegerMatrix<'a> {
        let part = |tensor: &'a Tensor, [rows, columns]: [usize; 2], batch: &Walk| {
            &tensor.bytes()[batch.position(product) * rows * columns..][..rows * columns]
        };
        IntegerMatrix {
            bytes: part(self.values, self.shape, &self.batch),
            shape: self.shape,
            signed: self.values.dtype() == DType::I8,
            zero_points: part(self.zero_points, split(self.zero_points.shape()).1, &self.zero_point_batch),
        }
    }
}
