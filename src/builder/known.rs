//! Works out small values while the graph is built: constants, and sizes as they move through shape arithmetic.

use defrost_kernels::Team;

use crate::graph::{Content, Dim, Fact, Facts, Handling, Op, Tensors, fold, stand_ins};
use crate::limits;
use crate::ops::Dequantize;
use crate::tensor::Tensor;
use crate::weights::Constant;

/// Adds to the facts that a shape rule gave. If evaluation fails, the run will say so, should it get there.
pub(super) fn refine(op: &dyn Op, inputs: &[Fact], outputs: Facts, largest: usize) -> Facts {
    let is_small = |fact: &Fact| fact.known_len().is_some_and(|len| len <= largest);
    let has_small_inputs = inputs.iter().all(is_small);
    let is_bounded = largest == usize::MAX || op.has_bounded_outputs();
    let is_cheap = |fact: &Fact| is_small(fact) || (has_small_inputs && fact.shape().is_none() && is_bounded);
    if op.has_effects() || !outputs.iter().all(is_cheap) || outputs.iter().all(|fact| fact.value().is_some()) {
        return outputs;
    }
    let is_delayed = op.downcast::<Constant>().is_some() || Dequantize::gives_weights(op, &outputs[0]);
    if is_delayed && largest != usize::MAX {
        return outputs;
    }
    let values = inputs.iter().map(|input| input.value().cloned()).collect::<Option<Vec<_>>>();
    let refined = match (values, op.handling()) {
        (Some(values), _) if has_small_inputs || matches!(op.handling(), Handling::Movement(_)) => {
            evaluate(op, values).filter(|all| !all.iter().any(|value| value.dtype().is_container())).map(constants)
        }
        (None, Handling::Movement(moves)) => move_sizes(op, moves, inputs, &outputs),
        _ => None,
    };
    refined.unwrap_or(outputs)
}

fn constants(values: Tensors) -> Facts {
    values.iter().map(Fact::of).collect()
}

fn evaluate(op: &dyn Op, inputs: Vec<Tensor>) -> Option<Tensors> {
    fold(op, inputs, &Team::new(1)).ok()
}

/// Moves numbered stand-ins for the formulas, and sees where they end up.
fn move_sizes(op: &dyn Op, moves: fn(usize) -> bool, inputs: &[Fact], outputs: &[Fact]) -> Option<Facts> {
    let is_few = |fact: &Fact| fact.dtype.is_integer() && fact.known_len().is_some_and(|len| len <= 2 * limits::RANK);
    if !outputs.iter().all(is_few) || inputs.iter().all(|input| input.content == Content::Unknown) {
        return None;
    }
    let mut sizes = vec![Dim::Known(0)];
    let mut operand = |(index, input): (usize, &Fact)| {
        if !moves(index) {
            return input.value().cloned();
        }
        let first = sizes.len();
        sizes.extend(input.elements().ok()??);
        stand_ins(first, &input.shape()?).ok()
    };
    let moved = evaluate(op, inputs.iter().enumerate().map(&mut operand).collect::<Option<_>>()?)?;
    let restore = |(moved, fact): (&Tensor, &Fact)| {
        let elements: Vec<Dim> = moved.values::<i64>().iter().map(|&number| sizes[number as usize].clone()).collect();
        fact.form().holding(&elements)
    };
    Some(moved.iter().zip(outputs).map(restore).collect())
}
