//! Finding equal elements, and the places of values among sorted ones.

use super::search::sort_keys;
use super::strided::around;
use crate::error::{Result, ensure};
use crate::graph::{Context, Dim, Fact, Facts, Op, Tensors, common_dtype, exactly, one, resolve_axis};
use crate::tensor::{DType, Tensor};

/// Groups the equal slices along an axis. Gives three `int64` vectors: each group's first index, each slice's group, and
/// each group's size.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Unique {
    pub(crate) axis: i64,
    /// Whether the groups ascend, with one for all NaN as in NumPy. Otherwise they are in the order in which they first
    /// appear, and no NaN equals another.
    pub(crate) sorted: bool,
}

impl Op for Unique {
    fn infer(&self, inputs: &[Fact]) -> Result<Facts> {
        let [x] = exactly(inputs)?;
        ensure!(!x.dtype.is_complex() && !x.dtype.is_container(), "{} has no order", x.dtype);
        x.rank().map(|rank| resolve_axis(self.axis, rank)).transpose()?;
        Ok([Dim::Unknown, x.dim(self.axis), Dim::Unknown].map(|len| Fact::new(DType::I64, [len])).into_iter().collect())
    }

    fn eval(&self, cx: &mut Context, inputs: &mut [Tensor]) -> Result<Tensors> {
        let x = &inputs[0];
        let mut inverse = cx.output(1)?;
        let keys = &sort_keys(x)?;
        let (outer, len, inner) = around(x.shape(), resolve_axis(self.axis, x.rank())?);
        let rows = if inner == 0 { 0 } else { outer };
        let slice = |index: usize| (0..rows).flat_map(move |row| &keys[(row * len + index) * inner..][..inner]);
        let nan_differs = !self.sorted && x.dtype().is_float();
        let is_alone = |index: usize| nan_differs && slice(index).any(|&key| key == u64::MAX);
        let mut order: Vec<usize> = (0..len).collect();
        order.sort_by(|&a, &b| slice(a).cmp(slice(b)));
        let mut groups: Vec<&[usize]> = order.chunk_by(|&a, &b| slice(a).eq(slice(b)) && !is_alone(a)).collect();
        if !self.sorted {
            groups.sort_unstable_by_key(|group| group[0]);
        }
        let numbers = inverse.values_mut::<i64>();
        for (number, group) in (0..).zip(&groups) {
            group.iter().for_each(|&index| numbers[index] = number);
        }
        let (firsts, sizes): (Vec<i64>, Vec<i64>) =
            groups.iter().map(|group| (group[0] as i64, group.len() as i64)).unzip();
        Ok([Tensor::vector(&firsts), inverse, Tensor::vector(&sizes)].into_iter().collect())
    }

    fn has_bounded_outputs(&self) -> bool {
        true
    }
}

/// Inputs: a matrix whose rows ascend, and a matrix of values for each row. Gives the `int64` place where each value
/// would be inserted.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct SearchSorted {
    /// Whether a value goes after its equals.
    pub(crate) after_equals: bool,
}

impl Op for SearchSorted {
    fn infer(&self, inputs: &[Fact]) -> Result<Facts> {
        let [sorted, values] = exactly(inputs)?;
        ensure!(common_dtype(inputs, 0)?.is_real(), "{} can't be searched", sorted.dtype);
        let rows = sorted.dims_of_rank(2, "the sorted rows")?;
        let dims = values.dims_of_rank(2, "the values")?;
        ensure!(rows[0].unify(&dims[0]).is_some(), "{sorted} and {values} must have as many rows");
        one(Fact::new(DType::I64, dims))
    }

    fn eval(&self, cx: &mut Context, inputs: &mut [Tensor]) -> Result<Tensors> {
        let mut out = cx.output(0)?;
        let len = inputs[0].shape()[1];
        let count = inputs[1].shape()[1];
        let sorted = sort_keys(&inputs[0])?;
        let values = sort_keys(&inputs[1])?;
        let has_nan = inputs[0].dtype().is_float();
        for (number, (out, value)) in out.values_mut::<i64>().iter_mut().zip(values).enumerate() {
            // As in C++, nothing is less than NaN, and NaN is less than nothing.
            let less = |a: u64, b: u64| a < b && !(has_nan && b == u64::MAX);
            let is_before = |&key: &u64| if self.after_equals { !less(value, key) } else { less(key, value) };
            *out = sorted[number / count * len..][..len].partition_point(is_before) as i64;
        }
        one(out)
    }
}
