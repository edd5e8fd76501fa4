//! Works out small values while the graph is built: constants, and sizes as they move through shape arithmetic.

use defrost_kernels::Team;

use crate::graph::{Content, Context, Dim, Fact, Facts, Handling, Op, RunState, Tensors, stand_ins};
use crate::limits;
use crate::ops::{NonZero, Unique};
use crate::tensor::Tensor;

/// Adds to the facts that a shape rule gave. If evaluation fails, the run will say so, should it get there.
pub(super) fn refine(op: &dyn Op, inputs: &[Fact], outputs: Facts, eager_len: usize) -> Facts {
    let is_small = |fact: &Fact| fact.known_len().is_some_and(|len| len <= eager_len);
    let has_small_inputs = inputs.iter().all(is_small);
    // The sizes of these results depend on the data, but are bounded by those of the inputs.
    let is_bounded = eager_len == usize::MAX || op.downcast::<NonZero>().is_some() || op.downcast::<Unique>().is_some();
    let is_cheap = |fact: &Fact| is_small(fact) || (has_small_inputs && fact.shape().is_none() && is_bounded);
    if op.has_effects() || !outputs.iter().all(is_cheap) || outputs.iter().all(|fact| fact.value().is_some()) {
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

fn evaluate(op: &dyn Op, mut inputs: Vec<Tensor>) -> Option<Tensors> {
    thread_local!(static ALONE: Team = Team::new(1));
    ALONE.with(|team| Context::new(team, &mut RunState::default()).evaluate(op, &mut inputs).ok())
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
