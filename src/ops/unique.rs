//! Finding equal elements, and the places of values among sorted ones.

use std::hash::Hash;

use foldhash::HashMap;

use super::search::sort_keys;
use super::strided::around;
use crate::error::{Result, ensure};
use crate::graph::{Context, Dim, Fact, Facts, Op, Tensors, common_dtype, exactly, one, resolve_axis};
use crate::limits;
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
        let numbers = inverse.values_mut::<i64>();
        // At worst each slice is a group, with an entry in a table that has just doubled, and in two lists.
        let _scratch = limits::scratch::<u64>(x.len() + 12 * numbers.len())?;
        let groups = if self.sorted || x.rank() != 1 {
            self.group_by_sorting(x, numbers)?
        } else if x.dtype() == DType::String {
            group_by_hashing(x.strings()?.iter().map(Some), numbers)
        } else {
            let is_nan = |key: u64| x.dtype().is_float() && key == u64::MAX;
            group_by_hashing(sort_keys(x)?.into_iter().map(|key| (!is_nan(key)).then_some(key)), numbers)
        };
        let Groups { firsts, sizes } = groups;
        Ok([Tensor::vector(&firsts), inverse, Tensor::vector(&sizes)].into_iter().collect())
    }

    fn has_bounded_outputs(&self) -> bool {
        true
    }
}

#[derive(Default)]
struct Groups {
    firsts: Vec<i64>,
    sizes: Vec<i64>,
}

impl Unique {
    /// Writes each slice's group to `numbers`.
    fn group_by_sorting(self, x: &Tensor, numbers: &mut [i64]) -> Result<Groups> {
        let keys = &sort_keys(x)?;
        let (outer, len, inner) = around(x.shape(), resolve_axis(self.axis, x.rank())?);
        let rows = if inner == 0 { 0 } else { outer };
        let slice = |index: usize| (0..rows).flat_map(move |row| &keys[(row * len + index) * inner..][..inner]);
        let nan_differs = !self.sorted && x.dtype().is_float();
        let is_alone = |index: usize| nan_differs && slice(index).any(|&key| key == u64::MAX);
        let mut order: Vec<usize> = (0..len).collect();
        order.sort_by(|&a, &b| slice(a).cmp(slice(b)));
        let mut members: Vec<&[usize]> = order.chunk_by(|&a, &b| slice(a).eq(slice(b)) && !is_alone(a)).collect();
        if !self.sorted {
            members.sort_unstable_by_key(|members| members[0]);
        }
        let mut groups = Groups::default();
        for (number, members) in (0..).zip(members) {
            groups.firsts.push(members[0] as i64);
            groups.sizes.push(members.len() as i64);
            for &index in members {
                numbers[index] = number;
            }
        }
        Ok(groups)
    }
}

/// Writes each key's group to `numbers`, in the order of first appearance. `None` equals no other key.
fn group_by_hashing<K: Hash + Eq>(keys: impl Iterator<Item = Option<K>>, numbers: &mut [i64]) -> Groups {
    const MOST_RESERVED: usize = 4096;
    let mut known = HashMap::with_capacity_and_hasher(numbers.len().min(MOST_RESERVED), Default::default());
    let mut groups = Groups::default();
    for ((key, number), index) in keys.zip(numbers).zip(0..) {
        let next = groups.firsts.len();
        let group = key.map_or(next, |key| *known.entry(key).or_insert(next));
        if group == next {
            groups.firsts.push(index);
            groups.sizes.push(0);
        }
        groups.sizes[group] += 1;
        *number = group as i64;
    }
    groups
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
