//! `softmax(scale * queries × keys + mask) × values`, on operands that are read where they lie.

use defrost_kernels::{Head, Matrix, attention};

use crate::error::Result;
use crate::graph::{Context, Dim, Fact, Facts, Op, Tensors, one};
use crate::ops::broadcast::broadcast_fact;
use crate::ops::strided::strides_of;
use crate::ops::{Binary, MatMul, Softmax, Transpose};
use crate::tensor::{DType, Tensor};

/// Inputs: queries, keys and values of rank 4, and optionally a mask of rank 4. Gives `[batch, queries, heads, width]`.
#[derive(Clone, Debug, PartialEq)]
pub(crate) struct Attention {
    /// The transposition that would bring each of the first three inputs to `[batch, heads, rows, columns]`.
    pub(crate) orders: [[usize; 4]; 3],
    pub(crate) scale: f32,
}

impl Attention {
    /// Swaps the axes of heads and queries.
    pub(crate) const SWAP: [usize; 4] = [0, 2, 1, 3];

    /// The same by primitives, for operands that broadcast in unusual ways.
    fn eval_apart(&self, cx: &mut Context, inputs: &[Tensor]) -> Result<Tensors> {
        let [queries, keys, values] =
            [0, 1, 2].map(|at| cx.apply(&Transpose(self.orders[at].into()), [inputs[at].clone()]));
        let scores = cx.apply(&MatMul::default(), [queries?, keys?])?;
        let mut scores = cx.apply(&Binary::Mul, [scores, Tensor::scalar(self.scale)])?;
        if let Some(mask) = inputs.get(3) {
            scores = cx.apply(&Binary::Add, [scores, mask.clone()])?;
        }
        let weights = cx.apply(&Softmax { axis: -1, log: false }, [scores])?;
        let mixed = cx.apply(&MatMul::default(), [weights, values?])?;
        one(cx.apply(&Transpose(Self::SWAP.into()), [mixed])?)
    }
}

impl Op for Attention {
    fn infer(&self, inputs: &[Fact]) -> Result<Facts> {
        let single = |op: &dyn Op, inputs: &[Fact]| op.infer(inputs).map(|mut facts| facts.swap_remove(0));
        let [queries, keys, values] = [0, 1, 2].map(|at| single(&Transpose(self.orders[at].into()), &inputs[at..=at]));
        let scores = single(&MatMul::default(), &[queries?, keys?])?;
        let scores = broadcast_fact(DType::F32, &[&[scores], &inputs[3..]].concat())?;
        Transpose(Self::SWAP.into()).infer(&[single(&MatMul::default(), &[scores, values?])?])
    }

    fn eval(&self, cx: &mut Context, inputs: &mut [Tensor]) -> Result<Tensors> {
        let [queries, keys, values] = [0, 1, 2].map(|at| HeadMatrices::new(&inputs[at], self.orders[at]));
        let mask = inputs.get(3).map(|mask| HeadMatrices::new(mask, [0, 1, 2, 3]));
        let shape = cx.output_shape(0)?;
        let is_regular = queries.shape[2] == shape[1]
            && keys.shape[3] == values.shape[2]
            && mask.as_ref().is_none_or(|mask| mask.shape[3] == keys.shape[3]);
        if !is_regular || inputs.iter().any(Tensor::is_empty) {
            return self.eval_apart(cx, inputs);
        }
        let head = |sample, head| Head {
            queries: queries.matrix(sample, head),
            keys: keys.matrix(sample, head),
            values: values.matrix(sample, head),
            mask: mask.as_ref().map(|mask| (mask.values(sample, head), mask.strides[2])),
        };
        let mut out = cx.output(0)?;
        attention(cx.team, [shape[0], shape[2]], &head, self.scale, out.values_mut());
        one(out)
    }

    fn multiply_adds(&self, inputs: &[Fact], outputs: &[Fact]) -> Option<Dim> {
        let [depth, keys] = [2, 3].map(|axis| inputs[1].dim(self.orders[1][axis] as i64));
        let [batch, queries, heads, width] = [0, 1, 2, 3].map(|axis| outputs[0].dim(axis));
        Some(batch * heads * queries * keys * (depth + width))
    }
}

struct HeadMatrices<'a> {
    values: &'a [f32],
    shape: [usize; 4],
    /// 0 along an axis of size 1, which broadcasts.
    strides: [usize; 4],
}

impl<'a> HeadMatrices<'a> {
    fn new(tensor: &'a Tensor, order: [usize; 4]) -> Self {
        let shape = tensor.shape();
        let strides = strides_of(tensor.shape());
        let strides = order.map(|axis| if shape[axis] == 1 { 0 } else { strides[axis] as usize });
        Self { values: tensor.values(), shape: order.map(|axis| shape[axis]), strides }
    }

    fn values(&self, sample: usize, head: usize) -> &'a [f32] {
        &self.values[sample * self.strides[0] + head * self.strides[1]..]
    }

    fn matrix(&self, sample: usize, head: usize) -> Matrix<'a> {
        Matrix::strided(self.values(sample, head), [self.shape[2], self.shape[3]], [self.strides[2], self.strides[3]])
    }
}
