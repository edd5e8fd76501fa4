//! The two rearrangements of sparse tensors that each feature column of a TensorFlow model goes through.

use smallvec::smallvec;

use crate::error::{Result, ensure};
use crate::graph::{Context, Dim, Fact, Facts, Op, Tensors, exactly};
use crate::tensor::{DType, Tensor};

/// Checks the `int64` indices and shape of a sparse tensor, and gives the number of its values.
fn count_of(indices: &Fact, shape: &Fact) -> Result<Dim> {
    ensure!(indices.dtype == DType::I64 && shape.dtype == DType::I64, "the indices and the shape must be int64");
    let mut dims = indices.dims_of_rank(2, "the indices")?;
    let rank = shape.dims_of_rank(1, "the shape")?.swap_remove(0);
    ensure!(dims[1].unify(&rank).is_some(), "the indices must have a column for each axis");
    Ok(dims.swap_remove(0))
}

/// Inputs: indices, their shape, and a new shape in which one size may be -1. Gives the new indices, and that shape in full.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct SparseReshape;

impl Op for SparseReshape {
    fn infer(&self, inputs: &[Fact]) -> Result<Facts> {
        let [indices, old, new] = exactly(inputs)?;
        ensure!(new.dtype == DType::I64, "the new shape must be int64");
        let rank = new.dims_of_rank(1, "the new shape")?.swap_remove(0);
        Ok(smallvec![Fact::new(DType::I64, [count_of(indices, old)?, rank.clone()]), Fact::new(DType::I64, [rank])])
    }

    fn eval(&self, cx: &mut Context, inputs: &mut [Tensor]) -> Result<Tensors> {
        let old = inputs[1].values::<i64>();
        let new = filled_in(inputs[2].values(), old)?;
        if new == old {
            return Ok(smallvec![inputs[0].take(), inputs[1].take()]);
        }
        let indices = inputs[0].values::<i64>();
        let mut out = cx.output(0)?;
        for (row, out) in out.values_mut::<i64>().chunks_mut(new.len().max(1)).enumerate() {
            let mut place = 0i64;
            for (&index, &size) in indices[row * old.len()..].iter().zip(old) {
                place = place.wrapping_mul(size).wrapping_add(index);
            }
            for (index, &size) in out[1..].iter_mut().zip(&new[1..]).rev() {
                *index = place % size.max(1);
                place /= size.max(1);
            }
            out[0] = place;
        }
        Ok(smallvec![out, Tensor::vector(&new)])
    }
}

/// The asked shape, with the size that gives it as many places as the old one for its -1.
fn filled_in(asked: &[i64], old: &[i64]) -> Result<Vec<i64>> {
    let places =
        |sizes: &[i64]| sizes.iter().try_fold(1i64, |product, &size| product.checked_mul(size).filter(|_| size >= 0));
    let mut new = asked.to_vec();
    if let Some(open) = new.iter().position(|&size| size == -1) {
        new[open] = 1;
        new[open] = places(old).unwrap_or(0) / places(&new).unwrap_or(1).max(1);
    }
    ensure!(places(&new).is_some() && places(&new) == places(old), "the new shape doesn't fit the old");
    Ok(new)
}

/// Inputs: indices and their shape. Adds an element at the start of each row that has none, and sorts all by their rows.
///
/// Gives the new indices, the old number of each element (or the old count, for an added one), which rows were empty, and
/// the new number of each old element.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct FillEmptyRows;

impl Op for FillEmptyRows {
    fn infer(&self, inputs: &[Fact]) -> Result<Facts> {
        let [indices, shape] = exactly(inputs)?;
        let count = count_of(indices, shape)?;
        ensure!(!shape.dim(0).is(0), "the sparse tensor must have an axis");
        let rows = shape.elements()?.and_then(|sizes| sizes.first().cloned()).unwrap_or(Dim::Unknown);
        ensure!(rows.known().is_none_or(|rows| rows >= 0), "the number of rows is negative");
        Ok(smallvec![
            Fact::new(DType::I64, [Dim::Unknown, shape.dim(0)]),
            Fact::of_rank(DType::I64, 1),
            Fact::new(DType::Bool, [rows]),
            Fact::new(DType::I64, [count])
        ])
    }

    fn eval(&self, cx: &mut Context, inputs: &mut [Tensor]) -> Result<Tensors> {
        let rank = inputs[1].len();
        let rows = inputs[1].values::<i64>()[0];
        ensure!(rows >= 0, "the number of rows is negative");
        let old = inputs[0].values::<i64>().chunks(rank);
        let count = old.len();
        // First the length of each row, and then where its next element goes.
        let mut places = Tensor::zeros(DType::I64, &[rows as usize])?;
        let places = places.values_mut::<i64>();
        for index in old.clone() {
            ensure!((0..rows).contains(&index[0]), "index {} is out of range for {rows} rows", index[0]);
            places[index[0] as usize] += 1;
        }
        let total = count + places.iter().filter(|&&len| len == 0).count();
        let mut outputs: Tensors = smallvec![
            Tensor::zeros(DType::I64, &[total, rank])?,
            cx.buffer(DType::I64, &[total])?,
            cx.buffer(DType::Bool, &[places.len()])?,
            cx.buffer(DType::I64, &[count])?
        ];
        let [indices, sources, are_empty, targets] = &mut outputs[..] else { unreachable!("there are four") };
        let [indices, sources, targets] = [indices, sources, targets].map(Tensor::values_mut::<i64>);
        let mut next = 0;
        for ((place, is_empty), row) in places.iter_mut().zip(are_empty.bytes_mut()).zip(0..) {
            let len = std::mem::replace(place, next as i64) as usize;
            *is_empty = u8::from(len == 0);
            if len == 0 {
                indices[next * rank] = row;
                sources[next] = count as i64;
            }
            next += len.max(1);
        }
        for ((index, target), number) in old.zip(targets).zip(0..) {
            let place = &mut places[index[0] as usize];
            for (to, &from) in indices[*place as usize * rank..].iter_mut().zip(index) {
                *to = from;
            }
            sources[*place as usize] = number;
            *target = *place;
            *place += 1;
        }
        Ok(outputs)
    }
}
