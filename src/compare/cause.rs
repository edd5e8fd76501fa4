//! The usual reasons why a port's numbers differ, each as the change that undoes it.

use std::fmt;

use serde::Serialize;

use super::layout::{nearest_order, transposed};
use super::tolerance::Bounds;
use super::values::{Differences, differences};
use crate::error::Result;
use crate::tensor::{DType, Tensor};

/// A change explains a difference only if it leaves no more than this share of it.
const UNEXPLAINED: f64 = 0.02;

/// What turns our tensor into the reference.
#[derive(Clone, Debug, PartialEq, Serialize)]
#[serde(tag = "kind", rename_all = "snake_case")]
pub(crate) enum Cause {
    Reshaped { shape: Vec<usize> },
    Transposed { axes: Vec<usize> },
    SwappedChannels { axis: usize },
    Factor { factor: f64 },
    Offset { offset: f64 },
    FactorAndOffset { factor: f64, offset: f64 },
    Softmax,
}

impl Cause {
    /// The simplest change after which `got` passes for `expected`.
    pub(super) fn find(got: &Tensor, expected: &Tensor, bounds: Bounds) -> Result<Option<Self>> {
        if !got.dtype().is_real() || !expected.dtype().is_real() || got.len() != expected.len() || got.is_empty() {
            return Ok(None);
        }
        let got = got.cast(DType::F64)?;
        let expected = expected.cast(DType::F64)?;
        let is_same_shape = got.shape() == expected.shape();
        let mut candidates = Vec::new();
        candidates.extend((!is_same_shape).then(|| Self::Reshaped { shape: expected.shape().to_vec() }));
        candidates.extend(nearest_order(&got, &expected).map(|axes| Self::Transposed { axes }));
        let before = is_same_shape.then(|| differences(&got, &expected, bounds)).transpose()?;
        if is_same_shape {
            candidates.extend(colour_axes(got.shape()).map(|axis| Self::SwappedChannels { axis }));
            candidates.extend(fitted_lines(got.values(), expected.values()));
            candidates.extend(got.shape().last().is_some_and(|&size| size > 1).then_some(Self::Softmax));
        }
        for candidate in candidates {
            if explains(before.as_ref(), &differences(&candidate.apply(&got)?, &expected, bounds)?) {
                return Ok(Some(candidate));
            }
        }
        Ok(None)
    }

    /// The ways in which two programs commonly prepare one picture differently. None if it doesn't look like one.
    pub(super) fn of_pictures(input: &Tensor) -> Vec<Self> {
        let shape = input.shape();
        let rank = input.rank();
        let mut causes: Vec<Self> = colour_axes(shape).map(|axis| Self::SwappedChannels { axis }).collect();
        let has_channels = |axis: usize| matches!(shape[axis], 1 | 3);
        let height = match rank {
            3 | 4 if input.dtype().is_real() && has_channels(rank - 1) => rank - 3,
            3 | 4 if input.dtype().is_real() && has_channels(rank - 3) => rank - 2,
            _ => return Vec::new(),
        };
        if input.dtype().is_float() {
            causes.extend([255.0, 1.0 / 255.0].map(|factor| Self::Factor { factor }));
            let ranges = [(2.0, -1.0), (0.5, 0.5), (1.0 / 127.5, -1.0), (127.5, 127.5)];
            causes.extend(ranges.map(|(factor, offset)| Self::FactorAndOffset { factor, offset }));
        }
        if shape[height] == shape[height + 1] {
            let mut axes: Vec<usize> = (0..rank).collect();
            axes.swap(height, height + 1);
            causes.push(Self::Transposed { axes });
        }
        causes
    }

    /// Changes a real tensor, and keeps its type.
    pub(super) fn apply(&self, tensor: &Tensor) -> Result<Tensor> {
        let shape = tensor.shape();
        let edited = |len: usize, edit: &dyn Fn(&mut [f64])| -> Result<Tensor> {
            let mut values = tensor.floats()?;
            values.chunks_mut(len.max(1)).for_each(edit);
            Tensor::new(shape, &values)?.cast(tensor.dtype())
        };
        let line = |factor: f64, offset: f64| edited(1, &|value| value[0] = value[0] * factor + offset);
        match *self {
            Self::Reshaped { ref shape } => Ok(tensor.reshaped(shape)?),
            Self::Transposed { ref axes } => Ok(transposed(tensor, axes)?),
            Self::SwappedChannels { axis } => {
                let plane: usize = shape[axis + 1..].iter().product();
                edited(shape[axis] * plane, &|planes| (0..plane).for_each(|at| planes.swap(at, 2 * plane + at)))
            }
            Self::Factor { factor } => line(factor, 0.0),
            Self::Offset { offset } => line(1.0, offset),
            Self::FactorAndOffset { factor, offset } => line(factor, offset),
            Self::Softmax => edited(shape[shape.len() - 1], &softmax),
        }
    }
}

/// Values that are all near 0 pass after any change, so passing is not enough.
pub(super) fn explains(before: Option<&Differences>, after: &Differences) -> bool {
    after.mismatches == 0 && before.is_none_or(|before| after.max_abs_error <= UNEXPLAINED * before.max_abs_error)
}

/// The axes that may hold red, green, blue and perhaps alpha: the last, or the one before height and width.
fn colour_axes(shape: &[usize]) -> impl Iterator<Item = usize> {
    let places = [1, 3].into_iter().filter_map(|from_end| shape.len().checked_sub(from_end));
    places.filter(|&axis| shape.len() > 1 && matches!(shape[axis], 3 | 4))
}

/// The least-squares lines from `x` to `y`, each only if there are more distinct values than it has parameters.
fn fitted_lines(x: &[f64], y: &[f64]) -> Vec<Cause> {
    let pairs = || x.iter().zip(y).filter(|(x, y)| x.is_finite() && y.is_finite());
    let count = pairs().count() as f64;
    let mean = |term: &dyn Fn(f64, f64) -> f64| pairs().map(|(&x, &y)| term(x, y)).sum::<f64>() / count;
    let mean_x = mean(&|x, _| x);
    let mean_y = mean(&|_, y| y);
    let factor = mean(&|x, y| (x - mean_x) * (y - mean_y)) / mean(&|x, _| (x - mean_x).powi(2));
    let mut distinct = Vec::new();
    for (_, &y) in pairs() {
        if distinct.len() < 3 && !distinct.contains(&y) {
            distinct.push(y);
        }
    }
    let lines = [
        (2, Cause::Factor { factor: mean(&|x, y| x * y) / mean(&|x, _| x * x) }),
        (2, Cause::Offset { offset: mean_y - mean_x }),
        (3, Cause::FactorAndOffset { factor, offset: mean_y - factor * mean_x }),
    ];
    lines.into_iter().filter(|(needed, _)| distinct.len() >= *needed).map(|(_, line)| line).collect()
}

fn softmax(row: &mut [f64]) {
    let greatest = row.iter().copied().fold(f64::NEG_INFINITY, f64::max);
    let sum: f64 = row.iter().map(|value| (value - greatest).exp()).sum();
    row.iter_mut().for_each(|value| *value = (*value - greatest).exp() / sum);
}

/// To five digits, which is about what a fit of single-precision values gives.
fn rounded(number: f64) -> f64 {
    format!("{number:.4e}").parse().unwrap_or(number)
}

/// Follows "equal after".
impl fmt::Display for Cause {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        match *self {
            Self::Reshaped { ref shape } => write!(f, "a reshape to {shape:?}"),
            Self::Transposed { ref axes } => write!(f, "a transposition to the axes {axes:?}"),
            Self::SwappedChannels { axis } => write!(f, "swapping RGB and BGR along axis {axis}"),
            Self::Factor { factor } if factor.abs() < 0.1 => {
                write!(f, "scaling by a factor of 1/{}", rounded(1.0 / factor))
            }
            Self::Factor { factor } => write!(f, "scaling by a factor of {}", rounded(factor)),
            Self::Offset { offset } => write!(f, "adding an offset of {}", rounded(offset)),
            Self::FactorAndOffset { factor, offset } => {
                write!(f, "{} and {}", Self::Factor { factor }, Self::Offset { offset })
            }
            Self::Softmax => f.write_str("a softmax over the last axis"),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::testing::random;

    const BOUNDS: Bounds = Bounds { rtol: 1e-3, atol: 1e-4 };

    #[test]
    fn each_cause_is_recognised() {
        let table = [
            (&[1, 5, 6, 3][..], Cause::Transposed { axes: vec![0, 3, 1, 2] }),
            (&[2, 7, 7, 7], Cause::Transposed { axes: vec![0, 2, 3, 1] }),
            (&[1, 10], Cause::Reshaped { shape: vec![10] }),
            (&[1, 5, 6, 3], Cause::SwappedChannels { axis: 3 }),
            (&[3, 5, 6], Cause::SwappedChannels { axis: 0 }),
            (&[5, 6, 4], Cause::SwappedChannels { axis: 2 }),
            (&[9], Cause::Factor { factor: 255.0 }),
            (&[9], Cause::Factor { factor: 1.0 / 255.0 }),
            (&[9], Cause::Offset { offset: -0.5 }),
            (&[9], Cause::FactorAndOffset { factor: 2.0, offset: -1.0 }),
            (&[2, 9], Cause::Softmax),
        ];
        for (shape, cause) in table {
            let got = random(shape, 1);
            let found = Cause::find(&got, &cause.apply(&got).unwrap(), BOUNDS).unwrap();
            assert_eq!(found.map(|found| found.to_string()), Some(cause.to_string()));
        }
    }

    #[test]
    fn unrelated_values_have_no_cause() {
        let tiny = |seed| Cause::Factor { factor: 1e-4 }.apply(&random([4, 4, 3], seed)).unwrap();
        let table = [
            (random([4, 4, 3], 1), random([4, 4, 3], 2)),
            (tiny(1), tiny(2)),
            (random([2], 1), random([2], 2)),
            (random([], 1), random([], 2)),
            (random([6], 1), Tensor::zeros(DType::F32, &[6]).unwrap()),
        ];
        for (got, expected) in table {
            assert_eq!(Cause::find(&got, &expected, BOUNDS).unwrap(), None, "{got:?}");
        }
    }
}
