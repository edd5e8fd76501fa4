//! Finding elements: those that are not zero, and the largest few.

use std::cmp::Ordering;

use super::strided::COPY_COST;
use crate::error::{Result, ensure};
use crate::graph::{Context, Dim, Fact, Facts, Op, Tensors, exactly, one};
use crate::limits;
use crate::tensor::{DType, Real, Tensor, dispatch};

/// The coordinates of a boolean tensor's true elements, in row-major order, as `int64 [count, rank]`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct NonZero;

impl Op for NonZero {
    fn infer(&self, inputs: &[Fact]) -> Result<Facts> {
        let [x] = exactly(inputs)?;
        ensure!(x.dtype == DType::Bool, "expected bool, but found {x}");
        let count = x.value().map(|mask| mask.bytes().iter().map(|&truth| i64::from(truth)).sum::<i64>());
        one(Fact::new(DType::I64, [Dim::from(count), x.rank().map_or(Dim::Unknown, Dim::from)]))
    }

    fn eval(&self, cx: &mut Context, inputs: &mut [Tensor]) -> Result<Tensors> {
        let x = &inputs[0];
        let mut out = cx.output(0)?;
        let positions = x.bytes().iter().enumerate().filter(|(_, truth)| **truth != 0);
        for (coordinates, (mut position, _)) in out.values_mut::<i64>().chunks_mut(x.rank()).zip(positions) {
            for (coordinate, size) in coordinates.iter_mut().zip(x.shape()).rev() {
                *coordinate = (position % size) as i64;
                position /= size;
            }
        }
        one(out)
    }

    fn has_bounded_outputs(&self) -> bool {
        true
    }
}

/// Inputs: a tensor and a count. Gives the `int64` indices of that many extremes along the last axis, the most extreme
/// first. Of equal values the earlier comes first, and NaN is larger than any number.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct TopK {
    pub(crate) largest: bool,
}

impl Op for TopK {
    fn infer(&self, inputs: &[Fact]) -> Result<Facts> {
        let [x, count] = exactly(inputs)?;
        ensure!(x.dtype.is_real() && x.rank() != Some(0), "{x} can't be sorted");
        let count = count.element().map_err(|error| error.at("the count"))?;
        let len = x.dim(-1);
        let is_outside = count.known().is_some_and(|count| count < 0) || (&count - &len).is_at_least(1);
        ensure!(!is_outside, "{count} values can't be taken from an axis of size {len}");
        let mut fact = x.retyped(DType::I64);
        if let Some(last) = fact.dims.as_mut().and_then(|dims| dims.last_mut()) {
            *last = count;
        }
        one(fact)
    }

    fn eval(&self, cx: &mut Context, inputs: &mut [Tensor]) -> Result<Tensors> {
        let x = &inputs[0];
        let mut out = cx.output(0)?;
        let len = x.shape()[x.rank() - 1];
        let count = out.shape()[x.rank() - 1];
        // A key for each element, and on each thread a row's keys with their indices and the sort's copy of those.
        let _scratch = limits::scratch::<u64>(x.len() + 4 * x.len().min(len * cx.team.threads()))?;
        let keys = sort_keys(x)?;
        let rows = (x.len() / len).div_ceil(cx.team.tasks_for(x.len() * 16 * COPY_COST));
        cx.team.for_chunks(out.values_mut::<i64>(), rows * count, |chunk, out| {
            let mut order = Vec::with_capacity(len);
            for (keys, out) in keys[chunk * rows * len..].chunks(len).zip(out.chunks_mut(count)) {
                order.clear();
                order.extend(keys.iter().map(|&key| if self.largest { !key } else { key }).zip(0i64..));
                if count < len {
                    order.select_nth_unstable(count - 1);
                }
                // This sort is quick on long runs that are in order already, as the rows of sparse tensors are.
                order[..count].sort();
                out.iter_mut().zip(&order).for_each(|(out, (_, index))| *out = *index);
            }
        });
        one(out)
    }
}

/// Integers that sort as the elements do, with the greatest for NaN. They keep sorts from being compiled for each type.
pub(super) fn sort_keys(x: &Tensor) -> Result<Vec<u64>> {
    Ok(match x.dtype() {
        DType::U64 => x.values().to_vec(),
        DType::String => {
            let mut sorted: Vec<_> = x.strings()?.iter().collect();
            sorted.sort_unstable();
            x.strings()?.iter().map(|string| sorted.partition_point(|other| *other < string) as u64).collect()
        }
        dtype if dtype.is_float() => {
            dispatch!(Float, dtype, T => x.values::<T>().iter().map(|value| float_key(value.to_f64())).collect())
        }
        _ => x.ints()?.into_iter().map(|value| value as u64 ^ (1 << 63)).collect(),
    })
}

/// An integer that sorts as the float does.
fn float_key(value: f64) -> u64 {
    match value.partial_cmp(&0.0) {
        None => u64::MAX,
        Some(Ordering::Less) => !value.to_bits(),
        Some(_) => value.to_bits() | 1 << 63,
    }
}
