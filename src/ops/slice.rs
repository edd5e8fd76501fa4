//! Taking evenly spaced parts of a tensor.

use super::strided::{Walk, strides_of};
use crate::error::{Result, ensure};
use crate::graph::{Context, Dim, Dims, Fact, Facts, Handling, Op, Tensors, exactly, one, resolve_axis};
use crate::tensor::Tensor;

/// Inputs: a tensor, and vectors with a start and an end for each of `axes`.
///
/// They mean what they do in Python: a negative one counts from the end, and one out of range is clamped.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct Slice {
    pub(crate) axes: Vec<i64>,
    pub(crate) steps: Vec<i64>,
}

impl Op for Slice {
    fn infer(&self, inputs: &[Fact]) -> Result<Facts> {
        let [x, starts, ends] = exactly(inputs)?;
        ensure!(
            self.steps.len() == self.axes.len(),
            "there are {} steps for {} axes",
            self.steps.len(),
            self.axes.len()
        );
        ensure!(!self.steps.contains(&0), "a step of a slice is 0");
        let starts = self.bounds(starts)?;
        let ends = self.bounds(ends)?;
        let Some(mut dims) = x.dims.clone() else { return one(x.form()) };
        let mut seen = Vec::new();
        for (index, &axis) in self.axes.iter().enumerate() {
            let axis = resolve_axis(axis, dims.len())?;
            ensure!(!seen.contains(&axis), "axis {axis} is sliced twice");
            seen.push(axis);
            dims[axis] = length(&dims[axis], &starts[index], &ends[index], self.steps[index]);
        }
        one(Fact::new(x.dtype, dims))
    }

    fn eval(&self, cx: &mut Context, inputs: &mut [Tensor]) -> Result<Tensors> {
        let x = &inputs[0];
        let shape = cx.output_shape(0)?;
        let mut strides = strides_of(x.shape());
        let mut first = 0;
        for ((&axis, &step), start) in self.axes.iter().zip(&self.steps).zip(inputs[1].ints()?) {
            let axis = resolve_axis(axis, x.rank())?;
            first += clamp(start, x.shape()[axis] as i64, step) as usize * strides[axis] as usize;
            if shape[axis] > 1 {
                strides[axis] *= step as isize;
            }
        }
        Walk::new(first, shape.into_iter().zip(strides)).output(cx, x)
    }

    fn handling(&self) -> Handling {
        Handling::Movement(|input| input == 0)
    }
}

impl Slice {
    fn bounds(&self, fact: &Fact) -> Result<Dims> {
        let bounds = fact.elements()?.unwrap_or_else(|| Dims::from_elem(Dim::Unknown, self.axes.len()));
        ensure!(bounds.len() == self.axes.len(), "there are {} bounds for {} axes", bounds.len(), self.axes.len());
        Ok(bounds)
    }
}

fn clamp(bound: i64, size: i64, step: i64) -> i64 {
    let bound = if bound < 0 { bound + size } else { bound };
    if step > 0 { bound.clamp(0, size) } else { bound.clamp(-1, size - 1) }
}

/// Where a bound lies on an axis of open size, as far as that is known. A step backwards gives one more than [`clamp`].
fn place(bound: &Dim, size: &Dim, step: i64) -> Dim {
    // Exporters write "to the end" as the largest `int32` or more.
    const FAR: i64 = i32::MAX as i64;
    let shift = i64::from(step < 0);
    let place = bound + shift;
    let zero = Dim::Known(0);
    match bound.known() {
        Some(FAR..) => size.clone(),
        Some(bound) if bound <= -FAR => zero,
        Some(0) if step > 0 => zero,
        _ if bound.is_at_least(0) => place.min(size),
        _ if (bound * -1).is_at_least(1) => (size + place).max(&zero),
        _ => Dim::Unknown,
    }
}

fn length(size: &Dim, start: &Dim, end: &Dim, step: i64) -> Dim {
    let span = match (size.known(), start.known(), end.known()) {
        (Some(size), Some(start), Some(end)) => Dim::Known(clamp(end, size, step) - clamp(start, size, step)),
        _ => place(end, size, step) - place(start, size, step),
    } * step.signum();
    match span.known() {
        Some(span) => ((span.max(0) as u64).div_ceil(step.unsigned_abs()) as i64).into(),
        None if span == *size => span.div_ceil(step.saturating_abs()),
        None => span.max(&0.into()).div_ceil(step.saturating_abs()),
    }
}
