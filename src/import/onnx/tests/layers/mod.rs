//! Attention, recurrent and quantised layers. The expected values are ONNX Runtime's, and those of ONNX's reference
//! evaluator where that lacks the operator or saturates.

mod attention;
mod quantized;
mod recurrent;

use crate::tensor::{DType, Tensor};
use crate::testing::{Case, assert_close, onnx, tensor, wave};

fn microsoft(operator: &str) -> Case {
    onnx(&format!("com.microsoft.{operator}"), 1)
}

fn bytes<const N: usize>(shape: [usize; N], step: usize) -> Tensor {
    tensor(shape, (0..shape.iter().product()).map(|index: usize| (index * step + 3) as u8).collect::<Vec<_>>())
}

fn signed<const N: usize>(shape: [usize; N], step: usize) -> Tensor {
    bytes(shape, step).cast(DType::I8).unwrap()
}

/// Stands for an input that is left out.
fn absent() -> Tensor {
    Tensor::sequence(Vec::new())
}

fn given<const N: usize>(inputs: [Tensor; N]) -> [Option<Tensor>; N] {
    inputs.map(|input| (input != absent()).then_some(input))
}

#[track_caller]
fn check<const N: usize, const M: usize>(case: Case, inputs: [Tensor; N], expected: [Tensor; M]) {
    for (got, expected) in case.many(M, given(inputs)).unwrap().iter().zip(&expected) {
        assert_close(got, expected);
    }
}

#[track_caller]
fn refuse<const N: usize>(case: Case, inputs: [Tensor; N], cause: &str) {
    let error = case.one(given(inputs)).unwrap_err().to_string();
    assert!(error.contains(cause), "{error}");
}
