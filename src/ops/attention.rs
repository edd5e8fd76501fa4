//! `softmax(scale * queries × keysᵀ + mask) × values`, on operands that are read where they lie.

use std::ops::Range;

use bytemuck::Pod;
pub(crate) use defrost_kernels::Zeroing;
use defrost_kernels::{self as kernels, Heads};

use super::{Broadcast, Cast};
use crate::error::{Error, Result, ensure};
use crate::graph::{Context, Dim, Fact, Facts, Handling, Op, Tensors, one};
use crate::limits;
use crate::tensor::{DType, Tensor};

/// Inputs: queries, keys and values of rank 4, then a mask of rank 4 if it has one, then the two inputs of its band if it
/// has one. Gives `[batch, queries, heads, width]`.
///
/// The operands broadcast as in the products and the sum that define it. They are all `float32` or all `float64`, except
/// that `float32` queries may have `float16` keys and values.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) struct Attention {
    /// The transposition that would bring each of the first three inputs to `[batch, heads, positions, size]`.
    pub(crate) orders: [[usize; 4]; 3],
    /// How many heads in a row each head of the keys, and each head of the values, stands for.
    pub(crate) repeats: [usize; 2],
    pub(crate) scale: f64,
    pub(crate) has_mask: bool,
    pub(crate) band: Option<Band>,
    pub(crate) zeroing: Zeroing,
}

/// Limits the keys that a query sees. A query that sees none gives zeros.
///
/// It comes with two `int64` vectors, each with one entry for all sequences or one for each: the position of the first
/// query among the keys, and the number of keys.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) struct Band {
    /// How many positions before its own a query sees, if not all.
    pub(crate) before: Option<i64>,
    /// How many positions after its own it sees, if not all. Causal attention has 0.
    pub(crate) after: Option<i64>,
}

impl Band {
    fn keys(self, position: i64, count: i64) -> Range<usize> {
        let start = self.before.map_or(0, |before| position.saturating_sub(before));
        let end = self.after.map_or(count, |after| position.saturating_add(after).saturating_add(1).min(count));
        start.max(0) as usize..end.max(0) as usize
    }
}

impl Attention {
    /// Swaps the axes of heads and queries.
    pub(crate) const SWAP: [usize; 4] = [0, 2, 1, 3];
    pub(crate) const IN_ORDER: [usize; 4] = [0, 1, 2, 3];

    /// The axis of an input along which the sequences lie.
    pub(crate) fn batch_axis(&self, input: usize) -> usize {
        self.orders.get(input).map_or(0, |order| order[0])
    }

    /// The sizes of the queries, the keys or the values, with their heads repeated.
    fn dims(&self, inputs: &[Fact], input: usize) -> Result<[Dim; 4]> {
        let own = inputs[input].dims_of_rank(4, ["the queries", "the keys", "the values"][input])?;
        let mut dims = self.orders[input].map(|axis| own[axis].clone());
        if input > 0 && self.repeats[input - 1] != 1 {
            dims[1] = &dims[1] * self.repeats[input - 1];
        }
        Ok(dims)
    }

    fn check_types(&self, inputs: &[Fact]) -> Result<()> {
        let dtype = inputs[0].dtype;
        let is_stored = |fact: &Fact| fact.dtype == dtype || (fact.dtype == DType::F16 && dtype == DType::F32);
        let fits = matches!(dtype, DType::F32 | DType::F64)
            && inputs[1..3].iter().all(is_stored)
            && (!self.has_mask || inputs[3].dtype == dtype);
        ensure!(fits, "queries of {dtype} can't attend to {} and {}", inputs[1].dtype, inputs[2].dtype);
        Ok(())
    }
}

impl Op for Attention {
    fn infer(&self, inputs: &[Fact]) -> Result<Facts> {
        self.check_types(inputs)?;
        let [mut batch, mut heads, mut queries, depth] = self.dims(inputs, 0)?;
        let [key_batch, key_heads, mut keys, key_depth] = self.dims(inputs, 1)?;
        let [value_batch, value_heads, value_count, width] = self.dims(inputs, 2)?;
        let misfit = |what: &str, input: usize| {
            Error::invalid(format_args!("{what}, {}, can't go with the queries, {}", inputs[input], inputs[0]))
        };
        depth.unify(&key_depth).ok_or_else(|| misfit("the keys", 1))?;
        for (what, input, own) in
            [("the keys", 1, [key_batch, key_heads]), ("the values", 2, [value_batch, value_heads])]
        {
            batch = batch.broadcast(&own[0]).ok_or_else(|| misfit(what, input))?;
            heads = heads.broadcast(&own[1]).ok_or_else(|| misfit(what, input))?;
        }
        if self.has_mask {
            let mask = inputs[3].dims_of_rank(4, "the mask")?;
            for (dim, own) in [&mut batch, &mut heads, &mut queries, &mut keys].into_iter().zip(&mask) {
                *dim = dim.broadcast(own).ok_or_else(|| misfit("the mask", 3))?;
            }
        }
        ensure!(keys.unify(&value_count).is_some(), "there are {keys} keys, but {value_count} values");
        for bound in &inputs[3 + usize::from(self.has_mask)..] {
            check_lengths(bound, &batch)?;
        }
        one(Fact::new(inputs[0].dtype, [batch, queries, heads, width]))
    }

    fn eval(&self, cx: &mut Context, inputs: &mut [Tensor]) -> Result<Tensors> {
        let mut out = cx.output(0)?;
        let keys = inputs[2].shape()[self.orders[2][2]];
        if self.has_mask && inputs[3].shape()[3] != keys {
            inputs[3] = cx.apply(&Broadcast, [inputs[3].take(), Tensor::vector(&[keys as i64])])?;
        }
        let sizes = [out.shape()[0], out.shape()[2], out.shape()[1], keys];
        let operands = Operands { op: self, inputs, sizes };
        if out.dtype() == DType::F64 || inputs[0].is_empty() {
            let plain = Tensor::from_vec(out.shape(), operands.by_definition()?)?;
            return one(plain.cast(out.dtype())?);
        }
        if inputs[1..3].iter().all(|input| input.dtype() == DType::F16) {
            let visible = |sample, query| operands.visible(sample, query);
            let kernel = operands.kernel::<u16>(&visible);
            if kernel.reads_in_place() {
                kernel.run(cx.team, out.values_mut());
                return one(out);
            }
        }
        for input in inputs[1..3].iter_mut().filter(|input| input.dtype() == DType::F16) {
            *input = cx.apply(&Cast(DType::F32), [input.take()])?;
        }
        let operands = Operands { op: self, inputs, sizes };
        operands.kernel::<f32>(&|sample, query| operands.visible(sample, query)).run(cx.team, out.values_mut());
        one(out)
    }

    fn handling(&self) -> Handling {
        Handling::Exact
    }

    fn checks_only_shapes(&self) -> bool {
        true
    }

    fn multiply_adds(&self, inputs: &[Fact], outputs: &[Fact]) -> Option<Dim> {
        let [keys, depth] = [2, 3].map(|axis| inputs[1].dim(self.orders[1][axis] as i64));
        let [batch, queries, heads, width] = [0, 1, 2, 3].map(|axis| outputs[0].dim(axis));
        Some(batch * heads * queries * keys * (depth + width))
    }
}

/// Lengths are `int64`, with one for all sequences or one for each.
pub(super) fn check_lengths(lengths: &Fact, batch: &Dim) -> Result<()> {
    let count = lengths.dim(0);
    let fits = lengths.dtype == DType::I64 && (count.is(1) || count.unify(batch).is_some());
    ensure!(fits, "expected a length for each of {batch} sequences, but found {lengths}");
    Ok(())
}

/// The inputs of one evaluation.
struct Operands<'a> {
    op: &'a Attention,
    inputs: &'a [Tensor],
    /// Those of the scores: `[batch, heads, queries, keys]`.
    sizes: [usize; 4],
}

impl<'a> Operands<'a> {
    /// The shape to which an input broadcasts, and its strides. Keys and values keep their own number of heads.
    fn layout(&self, input: usize) -> ([usize; 4], [usize; 4]) {
        let own = self.inputs[input].shape();
        let order = self.op.orders.get(input).unwrap_or(&Attention::IN_ORDER);
        let strides = order.map(|axis| if own[axis] == 1 { 0 } else { own[axis + 1..].iter().product() });
        let [batch, heads, queries, keys] = self.sizes;
        let shape = match input {
            0 => [batch, heads, queries, own[order[3]]],
            1 | 2 => [batch, own[order[1]], keys, own[order[3]]],
            _ => self.sizes,
        };
        (shape, strides)
    }

    fn heads<T: Pod>(&self, input: usize) -> Heads<'a, T> {
        let (shape, strides) = self.layout(input);
        Heads::new(self.inputs[input].values(), shape, strides)
    }

    fn visible(&self, sample: usize, query: usize) -> Range<usize> {
        let keys = self.sizes[3];
        let (Some(band), [.., firsts, counts]) = (self.op.band, self.inputs) else { return 0..keys };
        let [first, count] = [firsts, counts].map(|bound| bound.values::<i64>()[sample.min(bound.len() - 1)]);
        band.keys(first.saturating_add(query as i64), count.min(keys as i64))
    }

    fn kernel<T: Pod>(&self, visible: &'a (dyn Fn(usize, usize) -> Range<usize> + Sync)) -> kernels::Attention<'a, T> {
        kernels::Attention {
            queries: self.heads(0),
            keys: self.heads(1),
            values: self.heads(2),
            mask: self.op.has_mask.then(|| self.heads(3)),
            visible,
            scale: self.op.scale as f32,
            zeroing: self.op.zeroing,
        }
    }

    /// The result in `float64`, one query at a time.
    fn by_definition(&self) -> Result<Vec<f64>> {
        let [batch, heads, queries, _] = self.sizes;
        let floats = &self.inputs[..3 + usize::from(self.op.has_mask)];
        let floats: Vec<Tensor> = floats.iter().map(|input| input.cast(DType::F64)).collect::<Result<_>>()?;
        let values: Vec<&[f64]> = floats.iter().map(Tensor::values).collect();
        let layouts: Vec<_> = (0..floats.len()).map(|input| self.layout(input)).collect();
        let [depth, width] = [0, 2].map(|input| layouts[input].0[3]);
        let mut out = Vec::new();
        for row in 0..batch * queries * heads {
            limits::check()?;
            let [sample, query, head] = [row / heads / queries, row / heads % queries, row % heads];
            let at = |input: usize, row: usize, column: usize| {
                let (shape, strides) = layouts[input];
                let head = head / (heads / shape[1]);
                values[input][sample * strides[0] + head * strides[1] + row * strides[2] + column * strides[3]]
            };
            let keys = self.visible(sample, query);
            let term = |key| if self.op.has_mask { at(3, query, key) } else { 0.0 };
            let product = |key| (0..depth).map(|column| at(0, query, column) * at(1, key, column)).sum::<f64>();
            let mut weights: Vec<f64> = keys.clone().map(|key| product(key) * self.op.scale + term(key)).collect();
            softmax(&mut weights);
            let is_zeroed = match self.op.zeroing {
                Zeroing::Never => false,
                Zeroing::Hidden => keys.clone().all(|key| term(key) == f64::NEG_INFINITY),
                Zeroing::Always => weights.iter().any(|weight| weight.is_nan()),
            };
            if is_zeroed {
                weights.fill(0.0);
            }
            for column in 0..width {
                out.push(keys.clone().zip(&weights).fold(0.0, |sum, (key, weight)| sum + weight * at(2, key, column)));
            }
        }
        Ok(out)
    }
}

fn softmax(scores: &mut [f64]) {
    let largest = scores.iter().copied().fold(f64::NEG_INFINITY, f64::max);
    let total: f64 = scores.iter().map(|score| (score - largest).exp()).sum();
    for score in scores {
        *score = (*score - largest).exp() / total;
    }
}
