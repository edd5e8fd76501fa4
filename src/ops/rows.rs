//! Rows of varying length, as TensorFlow's sparse and ragged tensors describe them.

use std::ops::Range;

use crate::error::{Result, ensure};
use crate::tensor::{DType, Tensor};

/// The indices and the shape of a sparse matrix whose rows have these lengths.
pub(super) fn sparse_layout(lengths: &[usize]) -> Result<(Tensor, Tensor)> {
    let mut indices = Tensor::zeros(DType::I64, &[lengths.iter().sum(), 2])?;
    let places = lengths.iter().zip(0..).flat_map(|(&len, row)| (0..len as i64).flat_map(move |column| [row, column]));
    indices.values_mut::<i64>().iter_mut().zip(places).for_each(|(slot, index)| *slot = index);
    let longest = lengths.iter().copied().max().unwrap_or(0);
    Ok((indices, Tensor::vector(&[lengths.len() as i64, longest as i64])))
}

/// Where each row starts, and where the last one ends.
pub(super) fn splits_of(lengths: impl IntoIterator<Item = usize>) -> Tensor {
    let mut splits = vec![0];
    for len in lengths {
        splits.push(splits[splits.len() - 1] + len as i64);
    }
    Tensor::vector(&splits)
}

/// The rows into which splits cut `len` values.
pub(super) fn rows_of(splits: &Tensor, len: usize) -> Result<Vec<Range<usize>>> {
    let splits = splits.ints()?;
    let is_sound = splits.first() == Some(&0) && splits.is_sorted() && splits.last() == Some(&(len as i64));
    ensure!(is_sound, "the row splits must rise from 0 to the number of values, {len}");
    Ok(splits.windows(2).map(|pair| pair[0] as usize..pair[1] as usize).collect())
}
