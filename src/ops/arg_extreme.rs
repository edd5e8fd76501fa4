//! The index of the largest or smallest value along an axis.

use defrost_kernels::Team;

use super::strided::{COPY_COST, around};
use crate::error::{Result, ensure};
use crate::graph::{Context, Dim, Fact, Facts, Op, Tensors, exactly, one, resolve_axis};
use crate::tensor::{DType, Real, Tensor, dispatch};

/// The columns whose extremes are tracked at a time.
const COLUMNS: usize = 256;
/// The values of a row that are compared at a time.
const LANES: usize = 32;

/// Gives `int64` indices, and keeps the axis with size 1.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct ArgExtreme {
    pub(crate) axis: i64,
    pub(crate) largest: bool,
    /// Whether the last of equal values wins, and not the first.
    pub(crate) last: bool,
    /// Whether NaN beats every number, as in NumPy. Otherwise it is passed over, as in TensorFlow, which gives 0 if no
    /// value is left that beats the opposite infinity.
    pub(crate) nan_wins: bool,
}

impl Op for ArgExtreme {
    fn infer(&self, inputs: &[Fact]) -> Result<Facts> {
        let [x] = exactly(inputs)?;
        ensure!(x.dtype.is_real() || x.dtype == DType::Bool, "{} has no order", x.dtype);
        let mut fact = x.retyped(DType::I64);
        if let Some(dims) = &mut fact.dims {
            let axis = resolve_axis(self.axis, dims.len())?;
            let is_empty = std::mem::replace(&mut dims[axis], Dim::Known(1)).is(0);
            let has_results = dims.iter().all(|dim| dim.is_at_least(1));
            ensure!(!(is_empty && has_results), "axis {axis} of {x} is empty, so it has no extreme");
        }
        one(fact)
    }

    fn eval(&self, cx: &mut Context, inputs: &mut [Tensor]) -> Result<Tensors> {
        let x = &inputs[0];
        let mut out = cx.output(0)?;
        let (_, len, inner) = around(x.shape(), resolve_axis(self.axis, x.rank())?);
        let chunk = cx.team.chunk_len(out.len(), 2 * len * COPY_COST);
        if x.dtype() == DType::F32 && inner == 1 && len >= 2 * LANES {
            cx.team.for_chunks(out.values_mut::<i64>(), chunk, |index, out| {
                let rows = x.values::<f32>()[index * chunk * len..].chunks_exact(len);
                rows.zip(out).for_each(|(row, index)| *index = self.search_floats(cx.team, row) as i64);
            });
            return one(out);
        }
        dispatch!(Real, x.dtype(), T => {
            let x = x.values::<T>();
            cx.team.for_chunks(out.values_mut(), chunk, |index, out| self.search(x, len, inner, index * chunk, out));
        });
        one(out)
    }
}

impl ArgExtreme {
    /// Finds the results from number `first` on, for a tensor `[outer, len, inner]`.
    fn search<T: Real>(self, x: &[T], len: usize, inner: usize, mut first: usize, mut out: &mut [i64]) {
        if inner == 1 && len >= 2 * LANES {
            let rows = x[first * len..].chunks_exact(len).zip(out);
            return rows.for_each(|(row, index)| *index = self.search_row(row) as i64);
        }
        let mut best = [T::ZERO; COLUMNS];
        while !out.is_empty() {
            let (indices, rest) = out.split_at_mut((inner - first % inner).min(out.len()).min(COLUMNS));
            let columns = &x[first / inner * len * inner + first % inner..];
            let row_at = |step: usize| if self.last { len - 1 - step } else { step };
            best[..indices.len()].fill(if self.largest { T::LOWEST } else { T::HIGHEST });
            indices.fill(row_at(0) as i64);
            for row in (0..len).map(row_at) {
                for ((index, best), &value) in indices.iter_mut().zip(&mut best).zip(&columns[row * inner..]) {
                    if self.beats(value, *best) {
                        *index = row as i64;
                        *best = value;
                    }
                }
            }
            first += indices.len();
            out = rest;
        }
    }

    fn search_floats(self, team: &Team, row: &[f32]) -> usize {
        let place =
            defrost_kernels::extreme(team, row, self.largest).and_then(|best| self.find(row, |value| value == best));
        place.unwrap_or_else(|| self.search_row(row))
    }

    /// Finds the extreme and then its place, in two passes that both vectorise.
    fn search_row<T: Real>(self, row: &[T]) -> usize {
        let (worst, best) = match self.largest {
            true => (T::LOWEST, extreme(row, T::LOWEST, |value, best| value > best)),
            false => (T::HIGHEST, extreme(row, T::HIGHEST, |value, best| value < best)),
        };
        let nan = self.nan_wins.then(|| self.find(row, T::is_nan)).flatten();
        let number = || self.find(row, |value| value == best).filter(|_| best != worst);
        nan.or_else(number).unwrap_or(if self.last { row.len() - 1 } else { 0 })
    }

    fn find<T: Copy>(self, row: &[T], is_wanted: impl Fn(T) -> bool) -> Option<usize> {
        let (groups, tail) = row.as_chunks::<LANES>();
        let has_one = |group: &[T; LANES]| group.iter().fold(false, |any, &value| any | is_wanted(value));
        let start = match self.last {
            true if tail.iter().any(|&value| is_wanted(value)) => groups.len(),
            true => groups.iter().rposition(has_one)?,
            false => groups.iter().position(has_one).unwrap_or(groups.len()),
        } * LANES;
        let mut places = (start..row.len().min(start + LANES)).filter(|&at| is_wanted(row[at]));
        if self.last { places.next_back() } else { places.next() }
    }

    fn beats<T: Real>(self, value: T, best: T) -> bool {
        (if self.largest { value > best } else { value < best }) || (self.nan_wins && value.is_nan() && !best.is_nan())
    }
}

/// The extreme of a row's numbers; NaN never beats anything.
fn extreme<T: Copy>(row: &[T], worst: T, beats: impl Fn(T, T) -> bool) -> T {
    let better = |best: T, value: T| if beats(value, best) { value } else { best };
    let (groups, tail) = row.as_chunks::<LANES>();
    let mut lanes = [worst; LANES];
    for group in groups {
        lanes.iter_mut().zip(group).for_each(|(best, &value)| *best = better(*best, value));
    }
    lanes.iter().chain(tail).copied().fold(worst, better)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn rows_and_columns_agree_on_ties_infinities_and_nan() {
        let mut rng = fastrand::Rng::with_seed(1);
        for _ in 0..500 {
            let pool = &[f32::NAN, f32::NEG_INFINITY, f32::INFINITY, 1.0, 2.0][rng.usize(..4)..];
            let common = pool[rng.usize(..pool.len())];
            let len = rng.usize(2 * LANES..5 * LANES);
            let mut row = vec![common; len];
            (0..3).for_each(|_| row[rng.usize(..len)] = pool[rng.usize(..pool.len())]);
            let search = ArgExtreme { axis: 0, largest: rng.bool(), last: rng.bool(), nan_wins: rng.bool() };
            let columns = row.iter().flat_map(|&value| [value; 2]).collect::<Vec<_>>();
            let mut by_columns = [0; 2];
            search.search(&columns, len, 2, 0, &mut by_columns);
            let by_rows = [search.search_row(&row), search.search_floats(&Team::new(1), &row)];
            assert_eq!(by_rows, [by_columns[0] as usize; 2], "{search:?} {row:?}");
        }
    }
}
