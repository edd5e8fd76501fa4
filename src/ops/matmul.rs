//! Products of matrices, and of batches of them.

use defrost_kernels::{Matrix, PackedMatrix, Team, matmul};

use super::strided::Walk;
use crate::error::{Result, ensure};
use crate::graph::{Context, Dim, Fact, Facts, Op, Tensors, broadcast_dims, common_dtype, exactly, one};
use crate::limits;
use crate::tensor::{DType, Number, Tensor, dispatch};

/// Multiplies the matrices in the last two axes of its two inputs. The axes before those broadcast.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) struct MatMul {
    pub(crate) transpose_a: bool,
    pub(crate) transpose_b: bool,
}

impl Op for MatMul {
    fn infer(&self, inputs: &[Fact]) -> Result<Facts> {
        let [a, b] = exactly(inputs)?;
        let dtype = common_dtype(inputs, 0)?;
        ensure!(dtype.is_number(), "a matrix product is not defined for {dtype}");
        let (Some(a_dims), Some(b_dims)) = (&a.dims, &b.dims) else { return one(Fact::any(dtype)) };
        ensure!(a_dims.len() >= 2 && b_dims.len() >= 2, "expected matrices, but found {a} and {b}");
        let (a_batch, [rows, depth]) = split(a_dims, self.transpose_a);
        let (b_batch, [b_depth, columns]) = split(b_dims, self.transpose_b);
        ensure!(depth.unify(b_depth).is_some(), "{a} and {b} can't be multiplied: {depth} columns meet {b_depth} rows");
        let mut dims = broadcast_dims([a_batch, b_batch])?;
        dims.extend([rows, columns].map(Dim::clone));
        one(Fact::new(dtype, dims))
    }

    fn eval(&self, cx: &mut Context, inputs: &mut [Tensor]) -> Result<Tensors> {
        let mut out = cx.output(0)?;
        let batch = &out.shape()[..out.rank() - 2];
        let mut a = Matrices::new(&inputs[0], self.transpose_a, batch);
        let b = Matrices::new(&inputs[1], self.transpose_b, batch);
        // If all share the right operand, the batch is one tall matrix.
        if !self.transpose_a && b.tensor.len() == b.shape[0] * b.shape[1] {
            a.shape[0] = out.len() / b.shape[1];
        }
        match out.dtype() {
            // Dot products too short for a vector gain nothing from the kernels.
            DType::F32 if b.shape[1] > 1 || b.shape[0] >= 4 => {
                let count = out.len() / (a.shape[0] * b.shape[1]);
                // Each thread packs one right operand at a time.
                limits::room_for::<u8>(count.min(cx.team.threads()) * PackedMatrix::bytes_for(cx.team, b.shape))?;
                matmul(cx.team, count, &|index| (a.matrix(index), b.matrix(index)), out.values_mut());
            }
            dtype => dispatch!(Number, dtype, T => multiply::<T>(cx.team, &a, &b, out.values_mut())),
        }
        one(out)
    }

    fn multiply_adds(&self, inputs: &[Fact], outputs: &[Fact]) -> Option<Dim> {
        Some(outputs[0].len() * inputs[0].dim(if self.transpose_a { -2 } else { -1 }))
    }
}

/// The batch axes, and the rows and columns as they are multiplied.
fn split<T>(shape: &[T], transposed: bool) -> (&[T], [&T; 2]) {
    let (batch, matrix) = shape.split_at(shape.len() - 2);
    (batch, [&matrix[usize::from(transposed)], &matrix[usize::from(!transposed)]])
}

struct Matrices<'a> {
    tensor: &'a Tensor,
    /// Which matrix takes part in each product.
    batch: Walk,
    shape: [usize; 2],
    strides: [usize; 2],
}

impl<'a> Matrices<'a> {
    fn new(tensor: &'a Tensor, transposed: bool, batch: &[usize]) -> Self {
        let (own_batch, [&rows, &columns]) = split(tensor.shape(), transposed);
        let strides = if transposed { [1, rows] } else { [columns, 1] };
        Self { tensor, batch: Walk::broadcast(own_batch, batch), shape: [rows, columns], strides }
    }

    fn values<T: Number>(&self, product: usize) -> &'a [T] {
        &self.tensor.values()[self.batch.position(product) * self.shape[0] * self.shape[1]..]
    }

    fn matrix(&self, product: usize) -> Matrix<'a> {
        Matrix::strided(self.values(product), self.shape, self.strides)
    }
}

fn multiply<T: Number>(team: &Team, a: &Matrices, b: &Matrices, out: &mut [T]) {
    let [rows, depth] = a.shape;
    let [_, columns] = b.shape;
    let chunk_rows = team.chunk_len(out.len() / columns, 8 * depth * columns);
    team.for_chunks(out, chunk_rows * columns, |chunk, out| {
        for (row, out) in (chunk * chunk_rows..).zip(out.chunks_mut(columns)) {
            let left = a.values::<T>(row / rows);
            let right = b.values::<T>(row / rows);
            out.fill(T::ZERO);
            for step in 0..depth {
                let factor = left[row % rows * a.strides[0] + step * a.strides[1]];
                let terms = right[step * b.strides[0]..].iter().step_by(b.strides[1]);
                out.iter_mut().zip(terms).for_each(|(sum, &term)| *sum = sum.plus(factor.times(term)));
            }
        }
    });
}
