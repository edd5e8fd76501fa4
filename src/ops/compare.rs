//! Comparisons, and choosing between two tensors element by element.

use super::binary::formulas;
use super::broadcast::{binary_kernel, broadcast_fact, map, ternary_kernel};
use super::strided::{COPY_COST, Walk};
use crate::error::{Result, ensure};
use crate::graph::{Content, Context, Dim, Fact, Facts, Handling, Op, Tensors, common_dtype, exactly, one};
use crate::tensor::{DType, Tensor, dispatch};

/// The other three comparisons are these with the operands swapped or the result negated.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Compare {
    Equal,
    Less,
    LessEqual,
}

impl Op for Compare {
    fn infer(&self, inputs: &[Fact]) -> Result<Facts> {
        let [a, b] = exactly(inputs)?;
        let dtype = common_dtype(inputs, 0)?;
        let is_ordered = dtype.is_real() || dtype == DType::Bool;
        let has_equality = dtype.is_complex() || dtype == DType::String;
        ensure!(is_ordered || (has_equality && *self == Self::Equal), "{self:?} is not defined for {dtype}");
        let fact = broadcast_fact(DType::Bool, inputs)?;
        let decided: Option<Vec<bool>> =
            formulas(a, b, |a, b| self.on_sizes(a, b)).and_then(|all| all.into_iter().collect());
        match decided.zip(fact.shape()) {
            Some((truths, shape)) => one(Fact { content: Content::Value(Tensor::new(&shape, &truths)?), ..fact }),
            None => one(fact),
        }
    }

    fn eval(&self, cx: &mut Context, inputs: &mut [Tensor]) -> Result<Tensors> {
        let kernel = match (self, inputs[0].dtype()) {
            (_, DType::String) => return equal_strings(cx, &inputs[0], &inputs[1]),
            (Self::Equal, dtype) => dispatch!(Number, dtype, T => binary_kernel(|a: T, b: T| u8::from(a == b))),
            (Self::Less, dtype) => dispatch!(Real, dtype, T => binary_kernel(|a: T, b: T| u8::from(a < b))),
            (Self::LessEqual, dtype) => dispatch!(Real, dtype, T => binary_kernel(|a: T, b: T| u8::from(a <= b))),
        };
        map(cx, inputs, 2 * COPY_COST, &kernel)
    }

    fn checks_only_shapes(&self) -> bool {
        true
    }

    fn is_element_wise(&self) -> bool {
        true
    }
}

impl Compare {
    fn on_sizes(self, a: &Dim, b: &Dim) -> Option<bool> {
        let gap = b - a;
        let excess = a - b;
        let (holds, fails) = match self {
            Self::Equal => (gap.is(0), gap.is_at_least(1) || excess.is_at_least(1)),
            Self::Less => (gap.is_at_least(1), excess.is_at_least(0)),
            Self::LessEqual => (gap.is_at_least(0), excess.is_at_least(1)),
        };
        (holds || fails).then_some(holds)
    }
}

fn equal_strings(cx: &mut Context, a: &Tensor, b: &Tensor) -> Result<Tensors> {
    let mut out = cx.output(0)?;
    let left = Walk::broadcast(a.shape(), out.shape());
    let right = Walk::broadcast(b.shape(), out.shape());
    let a = a.strings()?;
    let b = b.strings()?;
    for (number, out) in out.bytes_mut().iter_mut().enumerate() {
        *out = u8::from(a[left.position(number)] == b[right.position(number)]);
    }
    one(out)
}

/// Inputs: a condition, the values where it holds, and those where it doesn't. All three broadcast.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Select;

impl Op for Select {
    fn infer(&self, inputs: &[Fact]) -> Result<Facts> {
        let [condition, _, _] = exactly(inputs)?;
        ensure!(condition.dtype == DType::Bool, "the condition must be bool, but it is {}", condition.dtype);
        one(broadcast_fact(common_dtype(&inputs[1..], 1)?, inputs)?)
    }

    fn eval(&self, cx: &mut Context, inputs: &mut [Tensor]) -> Result<Tensors> {
        let kernel = dispatch!(Width, inputs[1].dtype(), T => {
            ternary_kernel(|holds: u8, a: T, b: T| if holds != 0 { a } else { b })
        });
        map(cx, inputs, 3 * COPY_COST, &kernel)
    }

    fn handling(&self) -> Handling {
        Handling::Movement(|input| input > 0)
    }

    fn checks_only_shapes(&self) -> bool {
        true
    }

    fn is_element_wise(&self) -> bool {
        true
    }
}
