//! Between maps and rows of values.

use bytes::Bytes;

use crate::error::{Result, bail, ensure};
use crate::graph::{Context, Dim, Fact, Facts, Handling, Op, Tensors, equal_by_identity, exactly, one};
use crate::ops::Position;
use crate::ops::lookup::{cells, from_cells};
use crate::tensor::{DType, Tensor};

/// Inputs: keys, and rows with a value for each. Gives a sequence with a map for each row.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct ZipMap;

impl Op for ZipMap {
    fn infer(&self, inputs: &[Fact]) -> Result<Facts> {
        let [keys, x] = exactly(inputs)?;
        let count = keys.dims_of_rank(1, "the keys")?.swap_remove(0);
        let dims = x.dims_of_rank(2, "the values")?;
        ensure!(count.unify(&dims[1]).is_some(), "there are {count} keys for the rows of {x}");
        let map = Fact::container(DType::Map, &Fact::any(x.dtype));
        one(Fact::container(DType::Sequence, &map).with_item_count(dims[0].clone()))
    }

    fn eval(&self, _: &mut Context, inputs: &mut [Tensor]) -> Result<Tensors> {
        let [keys, x] = exactly(inputs)?;
        let map =
            |row| Ok(Tensor::container(DType::Map, vec![keys.clone(), x.window(row * keys.len(), keys.shape())?]));
        one(Tensor::sequence((0..x.shape()[0]).map(map).collect::<Result<_>>()?))
    }

    fn handling(&self) -> Handling {
        Handling::Exact
    }
}

/// The values of a map as a vector.
#[derive(Debug)]
pub(crate) enum MapValues {
    /// In the order of their integer keys.
    Sorted,
    /// Those of these keys. One that the map lacks is zero, or else this string.
    Of(Position, Bytes),
}

equal_by_identity!(MapValues);

impl Op for MapValues {
    fn infer(&self, inputs: &[Fact]) -> Result<Facts> {
        let [map] = exactly(inputs)?;
        ensure!(map.dtype == DType::Map, "expected a map, but found {map}");
        let len = if let Self::Of(keys, _) = self { keys.count().into() } else { Dim::Unknown };
        one(Fact::new(map.item().dtype, [len]))
    }

    fn eval(&self, _: &mut Context, inputs: &mut [Tensor]) -> Result<Tensors> {
        let [keys, values] = inputs[0].items()? else { bail!("a map must hold keys and values") };
        let row: Vec<Bytes> = match self {
            Self::Sorted => {
                let mut entries: Vec<_> = keys.ints()?.into_iter().zip(cells(values)?).collect();
                entries.sort_by_key(|(key, _)| *key);
                entries.into_iter().map(|(_, value)| value).collect()
            }
            Self::Of(wanted, fill) => {
                let zero = values.dtype().width().map_or_else(|| fill.clone(), |width| vec![0; width].into());
                let mut row = vec![zero; wanted.count() + 1];
                ensure!(keys.is_empty() || keys.dtype() == wanted.dtype(), "the map's keys must be {}", wanted.dtype());
                cells(keys)?.iter().zip(cells(values)?).for_each(|(key, value)| row[wanted.of(key) as usize] = value);
                row.pop();
                row
            }
        };
        one(from_cells(values.dtype(), &[row.len()], &row.iter().collect::<Vec<_>>())?)
    }

    fn handling(&self) -> Handling {
        Handling::Exact
    }
}
