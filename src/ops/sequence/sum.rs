//! The sum of two lists, as the gradients that TensorFlow writes into a graph take it.

use super::items::is_unset;
use crate::error::{Result, ensure};
use crate::graph::{Content, Context, Fact, Facts, Handling, Op, Tensors, exactly, one};
use crate::ops::Binary;
use crate::tensor::{DType, Tensor};

/// Adds two lists, or two optionals, item by item. An item that was never set counts as zero.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct AddLists;

impl Op for AddLists {
    fn infer(&self, inputs: &[Fact]) -> Result<Facts> {
        let [a, b] = exactly(inputs)?;
        ensure!(a.dtype == b.dtype && a.dtype.is_container(), "expected two lists, but found {a} and {b}");
        one(if matches!(a.content, Content::Vacant(..)) { b.form() } else { a.form() })
    }

    fn eval(&self, cx: &mut Context, inputs: &mut [Tensor]) -> Result<Tensors> {
        one(add(cx, &inputs[0], &inputs[1])?)
    }

    fn handling(&self) -> Handling {
        Handling::Unchecked
    }
}

fn add(cx: &mut Context, a: &Tensor, b: &Tensor) -> Result<Tensor> {
    if !a.dtype().is_container() {
        ensure!(a.shape() == b.shape(), "the items {a:?} and {b:?} must have the same shape");
        return cx.apply(&Binary::Add, [a.clone(), b.clone()]);
    }
    let ours = a.items()?;
    let theirs = b.items()?;
    ensure!(ours.len() == theirs.len(), "a list of {} can't be added to one of {}", theirs.len(), ours.len());
    let mut sums = Vec::with_capacity(ours.len());
    for (ours, theirs) in ours.iter().zip(theirs) {
        sums.push(match (a.dtype(), is_unset(ours), is_unset(theirs)) {
            (DType::Sequence, true, _) => theirs.clone(),
            (DType::Sequence, _, true) => ours.clone(),
            _ => add(cx, ours, theirs)?,
        });
    }
    Ok(Tensor::container(a.dtype(), sums).with_item_shape(a.item_shape().or(b.item_shape()).map(Box::from)))
}
