//! The core operators, called directly on ndarray's arrays and views, of any layout.
//!
//! Each means what the method of the same name on [`Expr`](super::Expr) or [`Graph`](super::Graph) does. Its `_into`
//! form writes to an array of yours, which must have the result's shape and is left alone on an error. Operands are
//! copied in and results copied out, so a chain of operators is faster as a graph.
//!
//! ```
//! use defrost::ndarray::{Array2, array};
//! use defrost::{Scan, eager};
//!
//! let x = array![[1, 5, 2], [7, 0, 3]];
//! assert_eq!(eager::cumsum(&x, .., Scan::default())?, array![[1, 6, 8], [15, 15, 18]]);
//! assert_eq!(eager::first_index(&x, 1, |value| value > 5)?, array![-1, 0].into_dyn());
//!
//! let mut table = Array2::zeros((3, 2));
//! eager::argmax_into(&x, 0, &mut table.column_mut(1))?;
//! assert_eq!(table, array![[0, 1], [0, 0], [0, 1]]);
//! # Ok::<(), defrost::Error>(())
//! ```

use defrost_kernels::Team;
use ndarray::{Array, ArrayD, ArrayRef, ArrayView, ArrayViewMut, Dimension, RemoveAxis};

use super::{Axes, Scan, SequenceAxes};
use crate::builder::{Builder, Search, Value};
use crate::error::{Error, Result};
use crate::exec::{Frame, Plan};
use crate::graph::{Context, Fact, Origin, RunState};
use crate::model::cores;
use crate::sync::Lazy;
use crate::tensor::{Element, Tensor, checked_len};

/// The running sums along one axis, or as one row-major scan over several.
pub fn cumsum<T: Element, D: Dimension>(x: &ArrayRef<T, D>, axes: impl Into<Axes>, scan: Scan) -> Result<Array<T, D>> {
    owned(&sums(tensor(x)?, &axes.into(), scan)?)
}

/// [`cumsum`] into `out`.
pub fn cumsum_into<T: Element, D: Dimension>(
    x: &ArrayRef<T, D>,
    axes: impl Into<Axes>,
    scan: Scan,
    out: &mut ArrayRef<T, D>,
) -> Result<()> {
    write(&sums(tensor(x)?, &axes.into(), scan)?, out)
}

/// Reverses the first `lengths[i]` steps of sequence `i` of a batch.
pub fn reverse_sequence<T: Element, D: Dimension>(
    x: &ArrayRef<T, D>,
    lengths: &[usize],
    axes: SequenceAxes,
) -> Result<Array<T, D>> {
    owned(&reversed(tensor(x)?, lengths, axes)?)
}

/// [`reverse_sequence`] into `out`.
pub fn reverse_sequence_into<T: Element, D: Dimension>(
    x: &ArrayRef<T, D>,
    lengths: &[usize],
    axes: SequenceAxes,
    out: &mut ArrayRef<T, D>,
) -> Result<()> {
    write(&reversed(tensor(x)?, lengths, axes)?, out)
}

/// Joins arrays of one shape along a new axis.
pub fn stack<T: Element, D: Dimension>(parts: &[ArrayView<T, D>], axis: i64) -> Result<Array<T, D::Larger>> {
    owned(&stacked(tensors(parts)?, axis)?)
}

/// [`stack`] into `out`.
pub fn stack_into<T: Element, D: Dimension>(
    parts: &[ArrayView<T, D>],
    axis: i64,
    out: &mut ArrayRef<T, D::Larger>,
) -> Result<()> {
    write(&stacked(tensors(parts)?, axis)?, out)
}

/// The arrays that [`stack`] would join into this one.
pub fn unstack<T: Element, D: RemoveAxis>(x: &ArrayRef<T, D>, axis: i64) -> Result<Vec<Array<T, D::Smaller>>> {
    unstacked(tensor(x)?, axis)?.iter().map(owned).collect()
}

/// [`unstack`] into one array of `outs` for each part.
pub fn unstack_into<T: Element, D: RemoveAxis>(
    x: &ArrayRef<T, D>,
    axis: i64,
    outs: &mut [ArrayViewMut<T, D::Smaller>],
) -> Result<()> {
    let parts = unstacked(tensor(x)?, axis)?;
    if parts.len() != outs.len() {
        return Err(Error::input(format_args!(
            "there are {} results, but {} arrays for them",
            parts.len(),
            outs.len()
        )));
    }
    parts.iter().zip(&*outs).try_for_each(|(part, out)| check_fit(part, out.shape()))?;
    parts.iter().zip(outs).try_for_each(|(part, out)| write(part, out))
}

/// The maximum, element by element, of one or more arrays. They broadcast, and NaN is kept.
pub fn merge_max<T: Element, D: Dimension>(parts: &[ArrayView<T, D>]) -> Result<Array<T, D>> {
    owned(&maximum(tensors(parts)?)?)
}

/// [`merge_max`] into `out`.
pub fn merge_max_into<T: Element, D: Dimension>(parts: &[ArrayView<T, D>], out: &mut ArrayRef<T, D>) -> Result<()> {
    write(&maximum(tensors(parts)?)?, out)
}

/// The row-major position of the largest value within the axes. The first of equal values wins, and so does NaN.
pub fn argmax<T: Element>(x: &ArrayRef<T, impl Dimension>, axes: impl Into<Axes>) -> Result<ArrayD<i64>> {
    owned(&position("argmax", tensor(x)?, Search::Max, &axes.into())?)
}

/// [`argmax`] into `out`.
pub fn argmax_into<T: Element>(
    x: &ArrayRef<T, impl Dimension>,
    axes: impl Into<Axes>,
    out: &mut ArrayRef<i64, impl Dimension>,
) -> Result<()> {
    write(&position("argmax", tensor(x)?, Search::Max, &axes.into())?, out)
}

/// Like [`argmax`], for the smallest value.
pub fn argmin<T: Element>(x: &ArrayRef<T, impl Dimension>, axes: impl Into<Axes>) -> Result<ArrayD<i64>> {
    owned(&position("argmin", tensor(x)?, Search::Min, &axes.into())?)
}

/// [`argmin`] into `out`.
pub fn argmin_into<T: Element>(
    x: &ArrayRef<T, impl Dimension>,
    axes: impl Into<Axes>,
    out: &mut ArrayRef<i64, impl Dimension>,
) -> Result<()> {
    write(&position("argmin", tensor(x)?, Search::Min, &axes.into())?, out)
}

/// Like [`argmax`], by absolute value or by a complex number's magnitude.
pub fn argmax_abs<T: Element>(x: &ArrayRef<T, impl Dimension>, axes: impl Into<Axes>) -> Result<ArrayD<i64>> {
    owned(&position("argmax_abs", tensor(x)?, Search::AbsMax, &axes.into())?)
}

/// [`argmax_abs`] into `out`.
pub fn argmax_abs_into<T: Element>(
    x: &ArrayRef<T, impl Dimension>,
    axes: impl Into<Axes>,
    out: &mut ArrayRef<i64, impl Dimension>,
) -> Result<()> {
    write(&position("argmax_abs", tensor(x)?, Search::AbsMax, &axes.into())?, out)
}

/// Like [`argmin`], by absolute value or by a complex number's magnitude.
pub fn argmin_abs<T: Element>(x: &ArrayRef<T, impl Dimension>, axes: impl Into<Axes>) -> Result<ArrayD<i64>> {
    owned(&position("argmin_abs", tensor(x)?, Search::AbsMin, &axes.into())?)
}

/// [`argmin_abs`] into `out`.
pub fn argmin_abs_into<T: Element>(
    x: &ArrayRef<T, impl Dimension>,
    axes: impl Into<Axes>,
    out: &mut ArrayRef<i64, impl Dimension>,
) -> Result<()> {
    write(&position("argmin_abs", tensor(x)?, Search::AbsMin, &axes.into())?, out)
}

/// The row-major position within the axes of the first value that meets a condition, or -1.
pub fn first_index<T: Element>(
    x: &ArrayRef<T, impl Dimension>,
    axes: impl Into<Axes>,
    condition: impl FnMut(T) -> bool,
) -> Result<ArrayD<i64>> {
    owned(&position("first_index", truths(x, condition)?, Search::First, &axes.into())?)
}

/// [`first_index`] into `out`.
pub fn first_index_into<T: Element>(
    x: &ArrayRef<T, impl Dimension>,
    axes: impl Into<Axes>,
    condition: impl FnMut(T) -> bool,
    out: &mut ArrayRef<i64, impl Dimension>,
) -> Result<()> {
    write(&position("first_index", truths(x, condition)?, Search::First, &axes.into())?, out)
}

/// Like [`first_index`], for the last such value.
pub fn last_index<T: Element>(
    x: &ArrayRef<T, impl Dimension>,
    axes: impl Into<Axes>,
    condition: impl FnMut(T) -> bool,
) -> Result<ArrayD<i64>> {
    owned(&position("last_index", truths(x, condition)?, Search::Last, &axes.into())?)
}

/// [`last_index`] into `out`.
pub fn last_index_into<T: Element>(
    x: &ArrayRef<T, impl Dimension>,
    axes: impl Into<Axes>,
    condition: impl FnMut(T) -> bool,
    out: &mut ArrayRef<i64, impl Dimension>,
) -> Result<()> {
    write(&position("last_index", truths(x, condition)?, Search::Last, &axes.into())?, out)
}

fn sums(x: Tensor, axes: &Axes, scan: Scan) -> Result<Tensor> {
    Ok(evaluate("cumsum", vec![x], &|_, x| Ok(vec![scan.apply(x[0], axes)?]))?.remove(0))
}

fn reversed(x: Tensor, lengths: &[usize], axes: SequenceAxes) -> Result<Tensor> {
    let lengths: Vec<i64> = lengths.iter().map(|&length| length.try_into().unwrap_or(i64::MAX)).collect();
    Ok(evaluate("reverse_sequence", vec![x], &|builder, x| Ok(vec![axes.reverse(x[0], builder.ints(&lengths))]))?
        .remove(0))
}

fn stacked(parts: Vec<Tensor>, axis: i64) -> Result<Tensor> {
    Ok(evaluate("stack", parts, &|builder, parts| Ok(vec![builder.stack(parts, axis)]))?.remove(0))
}

fn unstacked(x: Tensor, axis: i64) -> Result<Vec<Tensor>> {
    evaluate("unstack", vec![x], &|_, x| x[0].unstack(axis, x[0].known_size(axis)?))
}

fn maximum(parts: Vec<Tensor>) -> Result<Tensor> {
    Ok(evaluate("merge_max", parts, &|builder, parts| Ok(vec![builder.merge_max(parts)]))?.remove(0))
}

fn position(operator: &str, x: Tensor, search: Search, axes: &Axes) -> Result<Tensor> {
    Ok(evaluate(operator, vec![x], &|_, x| Ok(vec![axes.search(x[0], search)?]))?.remove(0))
}

type Expression<'a> = &'a dyn for<'b> Fn(&'b Builder, &[Value<'b>]) -> Result<Vec<Value<'b>>>;

fn evaluate(operator: &str, inputs: Vec<Tensor>, expression: Expression) -> Result<Vec<Tensor>> {
    static CORES: Lazy<usize> = Lazy::new(cores);
    let builder = Builder::new();
    builder.set_origin(Origin::new(operator, "eager"));
    let values: Vec<Value> = inputs.iter().map(|input| builder.input(Fact::form_of(input))).collect();
    let results = builder.check(expression(&builder, &values)).map_err(|error| error.at(operator))?;
    let plan = Plan::new(&builder.finish(&results)?);
    let team = Team::new(*CORES);
    plan.run(&mut Context::new(&team, &mut RunState::default()), &mut Frame::default(), inputs, None)
}

/// A view that repeats its elements may be far larger than its memory.
fn tensor<T: Element>(x: &ArrayRef<T, impl Dimension>) -> Result<Tensor> {
    checked_len(T::DTYPE, x.shape())?;
    Ok(x.view().into())
}

fn tensors<T: Element>(parts: &[ArrayView<T, impl Dimension>]) -> Result<Vec<Tensor>> {
    parts.iter().map(|part| tensor(part)).collect()
}

fn truths<T: Element>(x: &ArrayRef<T, impl Dimension>, condition: impl FnMut(T) -> bool) -> Result<Tensor> {
    checked_len(bool::DTYPE, x.shape())?;
    Ok(x.mapv(condition).into())
}

fn owned<T: Element, D: Dimension>(result: &Tensor) -> Result<Array<T, D>> {
    result.view::<T>()?.to_owned().into_dimensionality().map_err(Error::invalid)
}

fn write<T: Element>(result: &Tensor, out: &mut ArrayRef<T, impl Dimension>) -> Result<()> {
    check_fit(result, out.shape())?;
    out.assign(&result.view::<T>()?);
    Ok(())
}

fn check_fit(result: &Tensor, shape: &[usize]) -> Result<()> {
    let misfit =
        || Error::input(format_args!("the result is {result:?}, but the array for it has the shape {shape:?}"));
    (result.shape() == shape).then_some(()).ok_or_else(misfit)
}
