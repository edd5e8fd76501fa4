//! Feature crosses: in each row, every way to take one value from each column.

use std::num::NonZeroU64;
use std::ops::Range;

use bytes::Bytes;
use smallvec::smallvec;

use super::Hash;
use super::hash::combine;
use super::writer::Writer;
use crate::error::{Result, ensure};
use crate::graph::{Context, Dim, Fact, Facts, Op, Tensors};
use crate::limits;
use crate::ops::rows::sparse_layout;
use crate::tensor::{DType, Tensor, checked_len};

/// Inputs: the indices of the sparse columns, their values, their shapes, and then dense matrices. Gives a sparse matrix.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct Cross {
    pub(crate) sparse_columns: usize,
    pub(crate) crossing: Crossing,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) enum Crossing {
    Joined(Bytes),
    /// With a seed, integers stand for themselves. Without, those of sparse columns are hashed like strings.
    Hashed {
        hash: Hash,
        seed: Option<u64>,
        buckets: NonZeroU64,
    },
}

struct Column<'a> {
    values: &'a Tensor,
    rows: Vec<Range<usize>>,
    is_sparse: bool,
}

impl Op for Cross {
    fn infer(&self, inputs: &[Fact]) -> Result<Facts> {
        let count = self.sparse_columns;
        ensure!(!inputs.is_empty() && inputs.len() >= 3 * count, "it has too few inputs");
        for column in 0..count {
            let indices = Fact::new(DType::I64, [inputs[count + column].len(), 2.into()]);
            let fits =
                inputs[column].admits(&indices) && inputs[2 * count + column].admits(&Fact::new(DType::I64, [2]));
            ensure!(fits, "sparse column {column} is not a sparse matrix");
        }
        inputs[3 * count..].iter().try_for_each(|dense| dense.dims_of_rank(2, "a dense column").map(drop))?;
        let dtype = if let Crossing::Joined(_) = self.crossing { DType::String } else { DType::I64 };
        let indices = Fact::new(DType::I64, [Dim::Unknown, 2.into()]);
        let rows = match count {
            0 => inputs[0].dim(0),
            _ => inputs[2 * count].elements()?.map_or(Dim::Unknown, |sizes| sizes[0].clone()),
        };
        let shape = Fact::new(DType::I64, [2]).holding(&[rows, Dim::Unknown]);
        Ok(smallvec![indices, Fact::of_rank(dtype, 1), shape])
    }

    fn eval(&self, _: &mut Context, inputs: &mut [Tensor]) -> Result<Tensors> {
        let columns = self.columns(inputs)?;
        let length = |row: usize| columns.iter().map(|column| column.rows[row].len()).fold(1, usize::saturating_mul);
        let lengths: Vec<usize> = (0..columns[0].rows.len()).map(length).collect();
        let total = checked_len(DType::String, &[lengths.iter().copied().fold(0, usize::saturating_add)])?;
        let _scratch = limits::scratch::<[i64; 3]>(total)?;
        let crosses = lengths.iter().enumerate().flat_map(|(row, &len)| (0..len).map(move |number| (row, len, number)));
        // The last column changes fastest.
        let picks = crosses.map(|(row, mut stride, number)| {
            columns.iter().enumerate().map(move |(index, column)| {
                stride /= column.rows[row].len();
                (index, column.rows[row].start + number / stride % column.rows[row].len())
            })
        });
        let values = match &self.crossing {
            Crossing::Joined(separator) => {
                let texts = columns.iter().map(Column::texts).collect::<Result<Vec<_>>>()?;
                Writer::map(&[total], picks, |picks, out| {
                    out.write_joined(picks.map(|(column, at)| &texts[column][at][..]), separator)
                })?
            }
            &Crossing::Hashed { hash, seed, buckets } => {
                let hashes =
                    columns.iter().map(|column| column.hashes(hash, seed.is_none())).collect::<Result<Vec<_>>>()?;
                let all = picks.filter_map(|picks| {
                    seed.into_iter().chain(picks.map(|(column, at)| hashes[column][at])).reduce(combine)
                });
                Tensor::vector(&all.map(|hash| (hash % buckets) as i64).collect::<Vec<_>>())
            }
        };
        let (indices, shape) = sparse_layout(&lengths)?;
        Ok(smallvec![indices, values, shape])
    }
}

impl Cross {
    fn columns<'a>(&self, inputs: &'a [Tensor]) -> Result<Vec<Column<'a>>> {
        let count = self.sparse_columns;
        let mut columns = Vec::new();
        for column in 0..count {
            let row_of: Vec<i64> = inputs[column].values().iter().copied().step_by(2).collect();
            let height = inputs[2 * count + column].values::<i64>()[0];
            checked_len(DType::String, &[height as usize])?;
            let is_sound = row_of.is_sorted() && row_of.iter().all(|row| (0..height).contains(row));
            ensure!(is_sound, "the indices of sparse column {column} are out of order or out of range");
            let start = |row: i64| row_of.partition_point(|&other| other < row);
            let rows = (0..height).map(|row| start(row)..start(row + 1)).collect();
            columns.push(Column { values: &inputs[count + column], rows, is_sparse: true });
        }
        for values in &inputs[3 * count..] {
            let height = checked_len(DType::String, &values.shape()[..1])?;
            let width = values.shape()[1];
            let rows = (0..height).map(|row| row * width..(row + 1) * width).collect();
            columns.push(Column { values, rows, is_sparse: false });
        }
        let agree = columns.iter().all(|column| column.rows.len() == columns[0].rows.len());
        ensure!(agree, "the columns have different numbers of rows");
        Ok(columns)
    }
}

impl Column<'_> {
    fn texts(&self) -> Result<Vec<Bytes>> {
        match self.values.strings() {
            Ok(strings) => Ok(strings.to_vec()),
            Err(_) => Ok(self.values.ints()?.iter().map(|number| number.to_string().into()).collect()),
        }
    }

    fn hashes(&self, hash: Hash, hashes_integers: bool) -> Result<Vec<u64>> {
        // TensorFlow hashes only the low half of an integer.
        let of_integer = |number: i64| match hashes_integers && (self.is_sparse || hash != Hash::Farm) {
            true => hash.of(&number.to_le_bytes()[..4]),
            false => number as u64,
        };
        match self.values.strings() {
            Ok(strings) => Ok(strings.iter().map(|text| hash.of(text)).collect()),
            Err(_) => Ok(self.values.ints()?.into_iter().map(of_integer).collect()),
        }
    }
}
