//! Conditions that must hold when the graph runs.

use std::sync::Arc;

use crate::error::{Result, ensure};
use crate::graph::{Context, Effect, Fact, Facts, Handling, Op, Tensors, exactly};
use crate::tensor::{DType, Tensor};

/// Fails with this message unless every element of its input is true. It has no outputs.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct Require(pub(crate) Arc<str>);

impl Op for Require {
    fn infer(&self, inputs: &[Fact]) -> Result<Facts> {
        let [condition] = exactly(inputs)?;
        ensure!(condition.dtype == DType::Bool, "a condition must be bool, but it is {condition}");
        Ok(Facts::new())
    }

    fn eval(&self, _: &mut Context, inputs: &mut [Tensor]) -> Result<Tensors> {
        ensure!(!inputs[0].bytes().contains(&0), "{}", self.0);
        Ok(Tensors::new())
    }

    fn effect(&self) -> Effect {
        Effect::Check
    }
}

/// Fails with this message unless all its inputs have one shape. It has no outputs.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct RequireSameShape(pub(crate) Arc<str>);

impl Op for RequireSameShape {
    fn infer(&self, _: &[Fact]) -> Result<Facts> {
        Ok(Facts::new())
    }

    fn eval(&self, _: &mut Context, inputs: &mut [Tensor]) -> Result<Tensors> {
        for pair in inputs.windows(2) {
            ensure!(pair[0].shape() == pair[1].shape(), "{}, but they are {:?} and {:?}", self.0, pair[0], pair[1]);
        }
        Ok(Tensors::new())
    }

    fn handling(&self) -> Handling {
        Handling::Exact
    }

    fn effect(&self) -> Effect {
        Effect::Check
    }
}

/// Fails unless its first input is true, with a message made of the others. It has no outputs.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Assert {
    /// How many elements of each tensor the message shows.
    pub(crate) shown: usize,
}

impl Op for Assert {
    fn infer(&self, inputs: &[Fact]) -> Result<Facts> {
        Require("".into()).infer(&inputs[..inputs.len().min(1)])
    }

    fn eval(&self, _: &mut Context, inputs: &mut [Tensor]) -> Result<Tensors> {
        let data = || inputs[1..].iter().map(|tensor| self.summarize(tensor)).collect::<Vec<_>>().join(" ");
        ensure!(inputs[0].truth()?, "assertion failed: {}", data());
        Ok(Tensors::new())
    }

    fn handling(&self) -> Handling {
        Handling::Exact
    }

    fn effect(&self) -> Effect {
        Effect::Check
    }
}

impl Assert {
    fn summarize(self, tensor: &Tensor) -> String {
        let count = tensor.len().min(self.shown.max(1));
        let words = |head: Tensor| -> Result<Vec<String>> {
            Ok(match head.dtype() {
                DType::String => head.strings()?.iter().map(|text| String::from_utf8_lossy(text).into()).collect(),
                DType::F64 => head.floats()?.iter().map(f64::to_string).collect(),
                dtype if dtype.is_float() => head.floats()?.iter().map(|&number| (number as f32).to_string()).collect(),
                _ => head.cast(DType::I64)?.ints()?.iter().map(i64::to_string).collect(),
            })
        };
        match tensor.window(0, &[count]).and_then(words) {
            Ok(words) => format!("[{}{}]", words.join(" "), if count < tensor.len() { "..." } else { "" }),
            Err(_) => format!("[{tensor:?}]"),
        }
    }
}
