//! Sums, products and extremes over any set of axes.

use std::convert::identity as unchanged;

use defrost_kernels::{Team, extreme};
use smallvec::SmallVec;

use super::Binary;
use super::strided::COPY_COST;
use crate::error::{Result, ensure};
use crate::graph::{Content, Context, Dim, Fact, Facts, Op, Tensors, exactly, mark_axes, one};
use crate::tensor::{DType, Number, Real, Tensor, dispatch};

/// Longer runs are halved, and the halves' results combined, so that a sum's error grows with the logarithm of its length.
const PAIRWISE_ABOVE: usize = 512;
/// Independent running results along a row, which the compiler keeps in vector registers.
const LANES: usize = 16;
/// From this length on, the kernel finds the extremes of rows.
const LONG_ROW: usize = 64;

#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct Reduce {
    pub(crate) reducer: Reducer,
    /// `None` for all of them.
    pub(crate) axes: Option<Vec<i64>>,
    pub(crate) keep_axes: bool,
}

/// Over no values they give 0, NaN (0 for integers), 1, and the type's least and greatest value. Extremes keep NaN.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Reducer {
    Sum,
    Mean,
    Product,
    /// For booleans, whether any is true.
    Max,
    /// For booleans, whether all are true.
    Min,
}

impl Op for Reduce {
    fn infer(&self, inputs: &[Fact]) -> Result<Facts> {
        let [x] = exactly(inputs)?;
        let accepted = match self.reducer {
            Reducer::Max | Reducer::Min => x.dtype.is_real() || x.dtype == DType::Bool,
            _ => x.dtype.is_number(),
        };
        ensure!(accepted, "{:?} is not defined for {}", self.reducer, x.dtype);
        let Some(dims) = &x.dims else {
            return one(if self.axes.is_none() && !self.keep_axes { Fact::scalar(x.dtype) } else { x.form() });
        };
        let kept = dims.iter().zip(self.marks(dims.len())?).filter_map(|(dim, reduced)| match reduced {
            true => self.keep_axes.then_some(Dim::Known(1)),
            false => Some(dim.clone()),
        });
        let fact = Fact::new(x.dtype, kept);
        one(match &x.content {
            Content::Sizes(sizes) if self.reducer == Reducer::Product && fact.len().is(1) => {
                fact.holding(&[Dim::product(sizes.iter())])
            }
            _ => fact,
        })
    }

    fn eval(&self, cx: &mut Context, inputs: &mut [Tensor]) -> Result<Tensors> {
        let shape = cx.output_shape(0)?;
        let dtype = inputs[0].dtype();
        let mut x = inputs[0].clone();
        if self.reducer == Reducer::Mean && dtype.is_integer() && dtype != DType::U64 {
            x = x.cast(DType::I64)?;
        }
        for (outer, len, inner) in passes(x.shape(), &self.marks(x.rank())?) {
            // In `float64`, the mean of equal values is that value, and so their deviations from it are zero.
            let widens = self.reducer == Reducer::Mean && x.dtype() == DType::F32;
            let mut out = cx.buffer(if widens { DType::F64 } else { x.dtype() }, &[outer, inner])?;
            self.reducer.reduce(cx.team, &x, len, inner, &mut out)?;
            cx.recycle(std::mem::replace(&mut x, out));
        }
        let count = inputs[0].len() / x.len();
        if self.reducer == Reducer::Mean && (count > 0 || !dtype.is_integer()) {
            let count = Tensor::scalar(count as i64).cast(x.dtype())?;
            x = cx.apply(&Binary::Div, [x, count])?;
        }
        one(x.cast(dtype)?.reshaped(&shape)?)
    }
}

impl Reduce {
    /// For each axis of the input, whether it is reduced.
    pub(crate) fn marks(&self, rank: usize) -> Result<SmallVec<[bool; 8]>> {
        self.axes.as_ref().map_or(Ok(SmallVec::from_elem(true, rank)), |axes| mark_axes(axes, rank))
    }
}

/// One pass for each run of neighbouring reduced axes: the sizes before, of and after it.
fn passes(shape: &[usize], reduced: &[bool]) -> Vec<(usize, usize, usize)> {
    if shape.contains(&0) {
        return vec![(
            shape.iter().zip(reduced).filter(|(_, reduced)| !**reduced).map(|(size, _)| size).product(),
            0,
            1,
        )];
    }
    let axes: Vec<(usize, bool)> =
        shape.iter().copied().zip(reduced.iter().copied()).filter(|axis| axis.0 != 1).collect();
    let mut passes = Vec::new();
    let mut outer = 1;
    let mut inner = shape.iter().product::<usize>();
    for run in axes.chunk_by(|a, b| a.1 == b.1) {
        let len: usize = run.iter().map(|axis| axis.0).product();
        inner /= len;
        if run[0].1 { passes.push((outer, len, inner)) } else { outer *= len }
    }
    passes
}

impl Reducer {
    /// Reduces the middle axis of `[outer, len, inner]`.
    fn reduce(self, team: &Team, x: &Tensor, len: usize, inner: usize, out: &mut Tensor) -> Result<()> {
        let pass = Pass { team, x, len, inner };
        match (self, x.dtype()) {
            (Self::Min, DType::Bool) => pass.run(out, 1, u8::smaller),
            (Self::Max | Self::Min, DType::F32) if inner == 1 && len >= LONG_ROW => {
                pass.extremes(out, self == Self::Max)
            }
            (Self::Mean, DType::F32) => pass.run_converted(out, 0.0, <f64 as From<f32>>::from, f64::plus),
            (Self::Sum | Self::Mean, dtype) => dispatch!(Number, dtype, T => pass.run(out, T::ZERO, T::plus)),
            (Self::Product, dtype) => dispatch!(Number, dtype, T => pass.run(out, T::ONE, T::times)),
            (Self::Max, dtype) => dispatch!(Real, dtype, T => pass.run(out, T::LOWEST, T::larger)),
            (Self::Min, dtype) => dispatch!(Real, dtype, T => pass.run(out, T::HIGHEST, T::smaller)),
        }
        Ok(())
    }
}

struct Pass<'a> {
    team: &'a Team,
    x: &'a Tensor,
    len: usize,
    inner: usize,
}

impl Pass<'_> {
    fn extremes(&self, out: &mut Tensor, largest: bool) {
        let x = self.x.values::<f32>();
        let len = self.len;
        let chunk = self.team.chunk_len(out.len(), self.len * COPY_COST);
        let plain = |row: &[f32]| match largest {
            true => reduce_row(row, f32::LOWEST, unchanged, f32::larger),
            false => reduce_row(row, f32::HIGHEST, unchanged, f32::smaller),
        };
        self.team.for_chunks(out.values_mut(), chunk, |index, out: &mut [f32]| {
            for (out, row) in out.iter_mut().zip(x[index * chunk * len..].chunks_exact(len)) {
                *out = extreme(self.team, row, largest).unwrap_or_else(|| plain(row));
            }
        });
    }

    fn run<T: Number>(&self, out: &mut Tensor, identity: T, combine: impl Fn(T, T) -> T + Copy + Sync) {
        self.run_converted(out, identity, unchanged, combine);
    }

    /// Reduces values of type `S` in type `T`.
    fn run_converted<S: Number, T: Number>(
        &self,
        out: &mut Tensor,
        identity: T,
        convert: impl Fn(S) -> T + Copy + Sync,
        combine: impl Fn(T, T) -> T + Copy + Sync,
    ) {
        let x = self.x.values::<S>();
        let &Self { len, inner, .. } = self;
        if len == 0 {
            return out.values_mut().fill(identity);
        }
        let chunk = self.team.chunk_len(out.len(), len * COPY_COST);
        self.team.for_chunks(out.values_mut(), chunk, |index, mut out: &mut [T]| {
            let mut first = index * chunk;
            if inner == 1 {
                let rows = x[first * len..].chunks_exact(len);
                return out
                    .iter_mut()
                    .zip(rows)
                    .for_each(|(out, row)| *out = reduce_row(row, identity, convert, combine));
            }
            while !out.is_empty() {
                let (columns, rest) = out.split_at_mut((inner - first % inner).min(out.len()));
                reduce_columns(
                    &x[first / inner * len * inner + first % inner..],
                    len,
                    inner,
                    columns,
                    convert,
                    combine,
                );
                first += columns.len();
                out = rest;
            }
        });
    }
}

fn reduce_row<S: Copy, T: Copy>(
    row: &[S],
    identity: T,
    convert: impl Fn(S) -> T + Copy,
    combine: impl Fn(T, T) -> T + Copy,
) -> T {
    if row.len() > PAIRWISE_ABOVE * LANES {
        let (left, right) = row.split_at(row.len() / 2);
        return combine(reduce_row(left, identity, convert, combine), reduce_row(right, identity, convert, combine));
    }
    let (vectors, tail) = row.as_chunks::<LANES>();
    let tail = tail.iter().copied().map(convert).fold(identity, combine);
    let vectors = vectors.iter().map(|vector| std::array::from_fn::<T, LANES, _>(|lane| convert(vector[lane])));
    let lanes = vectors.reduce(|a, b| std::array::from_fn(|lane| combine(a[lane], b[lane])));
    lanes.into_iter().flatten().fold(tail, combine)
}

fn reduce_columns<S: Copy, T: Copy>(
    x: &[S],
    rows: usize,
    stride: usize,
    out: &mut [T],
    convert: impl Fn(S) -> T + Copy,
    combine: impl Fn(T, T) -> T + Copy,
) {
    if rows > PAIRWISE_ABOVE {
        let mut lower = out.to_vec();
        reduce_columns(x, rows / 2, stride, out, convert, combine);
        reduce_columns(&x[rows / 2 * stride..], rows - rows / 2, stride, &mut lower, convert, combine);
        out.iter_mut().zip(lower).for_each(|(out, value)| *out = combine(*out, value));
        return;
    }
    out.iter_mut().zip(x).for_each(|(out, &value)| *out = convert(value));
    for row in 1..rows {
        out.iter_mut().zip(&x[row * stride..]).for_each(|(out, &value)| *out = combine(*out, convert(value)));
    }
}
