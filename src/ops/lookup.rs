//! Finding elements of any type among fixed keys.

use std::fmt;

use bytes::Bytes;
use foldhash::HashMap;

use crate::error::{Result, ensure};
use crate::graph::{Context, Fact, Facts, Handling, Op, Tensors, equal_by_identity, exactly, one};
use crate::limits::{self, Charged};
use crate::tensor::{DType, Tensor};

/// The bytes of each element, so that one map serves keys and values of every type.
pub(super) fn cells(tensor: &Tensor) -> Result<Vec<Bytes>> {
    limits::room_for::<Bytes>(tensor.len())?;
    let Some(width) = tensor.dtype().width() else { return Ok(tensor.strings()?.to_vec()) };
    let packed = Bytes::from(Charged::new(tensor.bytes().to_vec()));
    Ok((0..tensor.len()).map(|index| packed.slice(index * width..(index + 1) * width)).collect())
}

/// Like [`cells`], where they lie.
pub(super) fn borrowed_cells(tensor: &Tensor) -> Result<Vec<&[u8]>> {
    limits::room_for::<&[u8]>(tensor.len())?;
    Ok(match tensor.dtype().width() {
        Some(width) => tensor.bytes().chunks(width).collect(),
        None => tensor.as_strings()?.collect(),
    })
}

/// The inverse of [`cells`].
pub(super) fn from_cells(dtype: DType, shape: &[usize], cells: &[&Bytes]) -> Result<Tensor> {
    let Some(width) = dtype.width() else {
        return Tensor::from_shared_strings(shape, cells.iter().copied().cloned().collect());
    };
    let mut tensor = Tensor::zeros(dtype, shape)?;
    for (slot, cell) in tensor.bytes_mut().chunks_mut(width).zip(cells) {
        slot.copy_from_slice(cell);
    }
    Ok(tensor)
}

/// Gives the `int64` position of each element among the keys, and the number of keys for one that is not there.
///
/// Floats match by value, and NaN matches NaN.
pub(crate) struct Position {
    dtype: DType,
    count: usize,
    positions: HashMap<Bytes, i64>,
}

impl Position {
    /// Of equal keys, the last counts.
    pub(crate) fn among(keys: &Tensor) -> Result<Self> {
        limits::room_for::<[(Bytes, i64); 3]>(keys.len())?;
        let positions = cells(&canonical(keys)?)?.into_iter().zip(0..).collect();
        Ok(Self { dtype: keys.dtype(), count: keys.len(), positions })
    }

    pub(crate) fn dtype(&self) -> DType {
        self.dtype
    }

    pub(crate) fn count(&self) -> usize {
        self.count
    }

    /// The position of a string, or of an integer given by its bytes.
    pub(crate) fn of(&self, key: &[u8]) -> i64 {
        self.positions.get(key).copied().unwrap_or(self.count as i64)
    }
}

/// Gives floats that match the same bits.
fn canonical(tensor: &Tensor) -> Result<Tensor> {
    if !tensor.dtype().is_float() {
        return Ok(tensor.clone());
    }
    let settle = |value: f64| if value.is_nan() { f64::NAN } else { value + 0.0 };
    Ok(Tensor::vector(&tensor.floats()?.into_iter().map(settle).collect::<Vec<_>>()))
}

equal_by_identity!(Position);

impl Op for Position {
    fn infer(&self, inputs: &[Fact]) -> Result<Facts> {
        let [x] = exactly(inputs)?;
        ensure!(x.dtype == self.dtype, "the keys are {}, but the input is {}", self.dtype, x.dtype);
        one(x.retyped(DType::I64))
    }

    fn eval(&self, cx: &mut Context, inputs: &mut [Tensor]) -> Result<Tensors> {
        let x = canonical(&inputs[0])?;
        let mut out = cx.output(0)?;
        for (slot, key) in out.values_mut::<i64>().iter_mut().zip(borrowed_cells(&x)?) {
            *slot = self.of(key);
        }
        one(out)
    }

    fn handling(&self) -> Handling {
        Handling::Exact
    }
}

impl fmt::Debug for Position {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        write!(f, "Position(among {} of {})", self.count, self.dtype)
    }
}
