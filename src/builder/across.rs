//! Scans and searches across several axes at once, which count as one axis in row-major order.

use super::Value;
use crate::error::{Result, ensure};
use crate::graph::mark_axes;
use crate::ops::{ArgExtreme, Reducer, Running, Scan, Transpose};
use crate::tensor::DType;

/// What an index reduction looks for. Of equal extremes the first wins, and NaN beats every number.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Search {
    Max,
    Min,
    AbsMax,
    AbsMin,
    /// The first true element, or -1.
    First,
    /// The last true element, or -1.
    Last,
}

/// A tensor in which some axes have been brought together and made one.
struct Merged<'b> {
    value: Value<'b>,
    axis: i64,
    /// The axes that it stands for, and the order of all axes that brought those together. `None` for a single axis.
    moved: Option<(Vec<i64>, Vec<usize>)>,
}

impl<'b> Value<'b> {
    /// The running sums over these axes, or over all.
    pub(crate) fn cumsum(self, axes: Option<&[i64]>, exclusive: bool, reverse: bool) -> Result<Self> {
        let scan = |axis| Scan { kind: Running::Sum, axis, exclusive, reverse };
        if axes.is_none() {
            return Ok(self.flatten().apply(scan(0)).reshape(self.shape()));
        }
        let Merged { value, axis, moved } = self.merged(axes)?;
        let sums = value.apply(scan(axis));
        let Some((_, order)) = moved else { return Ok(sums) };
        let sizes: Vec<i64> = order.iter().map(|&axis| axis as i64).collect();
        Ok(sums.reshape(self.shape().gather(&sizes[..], 0)).transpose(&Transpose(order).inverse().0))
    }

    /// The `int64` position of an element within these axes, or within all.
    pub(crate) fn search(self, search: Search, axes: Option<&[i64]>, keep_axes: bool) -> Result<Self> {
        if axes.is_none() && !keep_axes {
            return Ok(self.flatten().search_along(search, 0)?.squeeze(&[0]));
        }
        let Merged { value, axis, moved } = self.merged(axes)?;
        let found = value.search_along(search, axis)?;
        Ok(match moved {
            _ if !keep_axes => found.squeeze(&[axis]),
            Some((axes, _)) => found.squeeze(&[axis]).unsqueeze(&axes),
            None => found,
        })
    }

    /// Keeps the axis, with size 1.
    fn search_along(self, search: Search, axis: i64) -> Result<Self> {
        let extreme = |x: Self, largest, last| x.apply(ArgExtreme { axis, largest, last, nan_wins: true });
        let dtype = self.dtype();
        let largest = matches!(search, Search::Max | Search::AbsMax);
        Ok(match search {
            Search::First | Search::Last => {
                ensure!(dtype == DType::Bool, "the condition must be bool, but it is {dtype}");
                // An element in front wins if no other is true, even on an empty axis.
                let none = self.slice(axis, 0, 0).reduce(Reducer::Max, &[axis], true);
                let last = search == Search::Last;
                extreme(self.builder().concat(&[if last { !none } else { none }, self], axis), true, last) - 1
            }
            Search::Max | Search::Min => extreme(self, largest, false),
            _ if dtype.is_unsigned() => extreme(self, largest, false),
            // The least integer has no absolute value, but its negative is itself.
            _ if dtype.is_integer() => extreme(-self.abs(), !largest, false),
            // Magnitudes that differ may round, or overflow, to the same `float32`.
            _ if dtype.is_complex() => extreme(self.cast(DType::C128).abs(), largest, false),
            _ => extreme(self.abs(), largest, false),
        })
    }

    fn merged(self, axes: Option<&[i64]>) -> Result<Merged<'b>> {
        if let Some(&[axis]) = axes {
            return Ok(Merged { value: self, axis, moved: None });
        }
        let rank = self.rank()?;
        let marks = axes.map(|axes| mark_axes(axes, rank)).transpose()?;
        let (chosen, mut order): (Vec<usize>, Vec<usize>) =
            (0..rank).partition(|&axis| marks.as_ref().is_none_or(|marks| marks[axis]));
        if let Some(axes) = axes {
            ensure!(axes.len() == chosen.len(), "an axis is repeated in {axes:?}");
        }
        let first = chosen.first().copied().unwrap_or(0);
        order.splice(first..first, chosen.iter().copied());
        let value = self.transpose(&order).merge_axes(first as i64, (first + chosen.len()) as i64);
        let chosen = chosen.into_iter().map(|axis| axis as i64).collect();
        Ok(Merged { value, axis: first as i64, moved: Some((chosen, order)) })
    }
}
