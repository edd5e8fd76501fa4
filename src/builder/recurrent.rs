//! Recurrent layers as loops. Time is the first axis, and the batch is the second.
//!
//! Callers multiply the inputs of all steps by their weights beforehand, so a step has only the state's product left.

use super::{Builder, Value};
use crate::error::Result;

type Values<'b> = Vec<Value<'b>>;
pub(crate) type Function<'a, 'b> = &'a dyn Fn(Value<'b>) -> Value<'b>;

/// A pass over the steps of some sequences.
pub(crate) struct Recurrence<'a, 'b> {
    /// What the steps read, each its own slice of the first axis. There is at least one.
    pub(crate) sequences: &'a [Value<'b>],
    /// The state before the first step.
    pub(crate) first: &'a [Value<'b>],
    /// For each of a step's outputs, a value of the same type and shape.
    pub(crate) outputs_like: &'a [Value<'b>],
    /// For each entry of the batch, the number of steps that count. The others keep its state, and give zeros. States
    /// and outputs must then be `[batch, size]`.
    pub(crate) lengths: Option<Value<'b>>,
    pub(crate) reverse: bool,
}

impl Builder {
    /// Gives the last state, and the outputs stacked in the order of the sequences.
    ///
    /// `step` takes the state and a slice of each sequence, and gives the next state followed by its outputs.
    pub(crate) fn recur<'b>(
        &'b self,
        pass: Recurrence<'_, 'b>,
        step: impl Fn(&[Value<'b>], &[Value<'b>]) -> Result<Values<'b>>,
    ) -> Result<(Values<'b>, Values<'b>)> {
        let steps = pass.sequences[0].size(0);
        let states = pass.first.len();
        let counts = pass.lengths.map(|lengths| self.iota(steps).unsqueeze(&[1, 2]).less(lengths.unsqueeze(&[1])));
        let lists = pass.outputs_like.iter().map(|like| self.empty_list(like.fact().form()));
        let start = if pass.reverse { steps - 1 } else { self.int(0) };
        let first: Values = [start].into_iter().chain(pass.first.iter().copied()).chain(lists).collect();
        let has_more = |all: &[Value<'b>]| Ok(if pass.reverse { all[0].greater(-1) } else { all[0].less(steps) });
        let last = self.repeat(&first, has_more, |all| {
            let time = all[0];
            let (state, lists) = all[1..].split_at(states);
            let mut results = step(state, &pass.sequences.iter().map(|x| x.gather(time, 0)).collect::<Vec<_>>())?;
            if let Some(counts) = counts.map(|counts| counts.gather(time, 0)) {
                results.iter_mut().zip(state).for_each(|(next, &kept)| *next = counts.select(*next, kept));
            }
            results[states..].iter_mut().zip(lists).for_each(|(output, list)| *output = list.list_push(*output));
            results.insert(0, time + if pass.reverse { -1 } else { 1 });
            Ok(results)
        })?;
        let stack = |(list, like): (&Value<'b>, &Value<'b>)| {
            let stacked = list.list_stack(0).reshape(self.vector(&[steps, like.shape()]));
            let ordered = if pass.reverse { stacked.reverse(&[0]) } else { stacked };
            counts.map_or(ordered, |counts| counts.select(ordered, 0.0))
        };
        Ok((last[1..=states].to_vec(), last[1 + states..].iter().zip(pass.outputs_like).map(stack).collect()))
    }
}

/// One value for each part of a long short-term memory.
#[derive(Clone, Copy)]
pub(crate) struct Gates<'b> {
    pub(crate) input: Value<'b>,
    pub(crate) forget: Value<'b>,
    pub(crate) candidate: Value<'b>,
    pub(crate) output: Value<'b>,
}

pub(crate) struct LstmCell<'a, 'b> {
    /// What opens the gates, what makes the candidate, and what makes the memory into the output.
    pub(crate) activations: [Function<'a, 'b>; 3],
    /// The memory's weights in the input, forget and output gates.
    pub(crate) peepholes: Option<[Value<'b>; 3]>,
    /// Whether the forget gate is 1 less the input gate.
    pub(crate) coupled: bool,
    /// The bound on the memory's magnitude. As in TensorFlow, gradients ignore it.
    pub(crate) memory_limit: Option<f64>,
}

pub(crate) struct LstmStep<'b> {
    pub(crate) gates: Gates<'b>,
    pub(crate) memory: Value<'b>,
    /// The memory after its activation.
    pub(crate) squashed: Value<'b>,
    pub(crate) hidden: Value<'b>,
}

impl<'b> LstmCell<'_, 'b> {
    /// `sums` are the weighted inputs and hidden state, with the biases.
    pub(crate) fn step(&self, sums: Gates<'b>, memory: Value<'b>) -> LstmStep<'b> {
        let [open, propose, squash] = self.activations;
        let gate = |sum: Value<'b>, index: usize, memory: Value<'b>| {
            open(self.peepholes.map_or(sum, |weights| sum + memory * weights[index]))
        };
        let input = gate(sums.input, 0, memory);
        let candidate = propose(sums.candidate);
        let forget = if self.coupled { input.alike(1.0) - input } else { gate(sums.forget, 1, memory) };
        let memory = forget * memory + input * candidate;
        let memory = self.memory_limit.map_or(memory, |limit| memory.clamp(-limit, limit).with_gradient_of(memory));
        let output = gate(sums.output, 2, memory);
        let squashed = squash(memory);
        LstmStep { gates: Gates { input, forget, candidate, output }, memory, squashed, hidden: output * squashed }
    }
}

impl<'b> Value<'b> {
    /// The next state of a gated recurrent unit: as much of this one as the update gate keeps, and else the candidate.
    pub(crate) fn gru_update(self, update: Self, candidate: Self) -> Self {
        update * (self - candidate) + candidate
    }
}
