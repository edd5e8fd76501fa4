//! Evenly spaced numbers.

use crate::error::{Result, ensure};
use crate::graph::{Context, Dim, Fact, Facts, Op, Tensors, common_dtype, exactly, one};
use crate::tensor::{DType, Number, Real, Tensor, dispatch};

/// Inputs: the first value, the limit that is not reached, and the step.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Range;

impl Op for Range {
    fn infer(&self, inputs: &[Fact]) -> Result<Facts> {
        let [start, limit, step] = exactly(inputs)?;
        let dtype = common_dtype(inputs, 0)?;
        let are_numbers = dtype.is_real() && inputs.iter().all(|input| input.len().unify(&Dim::Known(1)).is_some());
        ensure!(
            are_numbers,
            "the start, limit and step must each be one number, but they are {start}, {limit}, {step}"
        );
        let Some(step) = step.value() else { return one(Fact::of_rank(dtype, 1)) };
        ensure!(step.float()? != 0.0, "the step of a range is 0");
        let len = if dtype.is_integer() {
            let span = (limit.element()? - start.element()?) * step.int()?.signum();
            span.max(&0.into()).div_ceil(step.int()?.saturating_abs())
        } else if let Some((start, limit)) = start.value().zip(limit.value()) {
            // The count is rounded as the values are.
            let round = |x: f64| if dtype == DType::F64 { x } else { f64::from(x as f32) };
            Dim::Known(round(round(limit.float()? - start.float()?) / step.float()?).ceil().max(0.0) as i64)
        } else {
            Dim::Unknown
        };
        one(Fact::new(dtype, [len]))
    }

    fn eval(&self, cx: &mut Context, inputs: &mut [Tensor]) -> Result<Tensors> {
        let mut out = cx.output(0)?;
        dispatch!(Real, out.dtype(), T => {
            let (start, step): (T, T) = (inputs[0].values()[0], inputs[2].values()[0]);
            let nth = |number: usize| start.plus(step.times(T::from_f64(number as f64)));
            out.values_mut().iter_mut().enumerate().for_each(|(number, out)| *out = nth(number));
        });
        one(out)
    }
}
