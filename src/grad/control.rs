//! Gradients through branches and loops.
//!
//! The forward construct writes the values that its gradient needs on a tape, one row a round, and the backward one
//! reads them. Outer values that it captures have their gradients added to as it goes, in place where a rule can.

use super::sums::{Sums, empty_list, gradient_fact};
use super::tape::{Recall, refresh_captures};
use super::{Pass, Values};
use crate::builder::Value;
use crate::error::Result;
use crate::graph::{Action, Block, Fact, If, Loop, Node, Wire};
use crate::ops::gradient::GradientList;
use crate::tensor::DType;

impl<'b> Pass<'b> {
    pub(super) fn through_branch(&self, node: &mut Node, sums: &mut Sums<'b>) -> Result<()> {
        let builder = self.builder;
        let captured = self.captured(node);
        let tape = builder.value(builder.add_wire(Fact::scalar(DType::Sequence)));
        let reverse = |forward: &mut Block| -> Result<Block> {
            let mut backward = builder.block(&mut || {
                let mut inner = Sums::default();
                captured.iter().for_each(|x| sums.get(x.wire()).into_iter().for_each(|sum| inner.set(x.wire(), sum)));
                for (&result, &output) in forward.results.iter().zip(&node.outputs) {
                    sums.get(output).map_or(Ok(()), |gradient| self.add(&mut inner, result, gradient))?;
                }
                self.sweep(&mut forward.nodes, &mut inner)?;
                captured.iter().map(|&x| inner.total(x)).collect()
            })?;
            let recorded =
                Recall { builder, state: None, tape, row: builder.int(0) }.connect(forward, &mut backward)?;
            self.append(forward, || vec![self.record(empty_list(builder), builder.int(0), &recorded)])?;
            Ok(backward)
        };
        let Action::If(choice) = &mut node.action else { unreachable!("the caller has matched a branch") };
        let backward = If { then: reverse(&mut choice.then)?, otherwise: reverse(&mut choice.otherwise)? };
        node.outputs.push(tape.wire());
        let facts = captured.iter().map(|x| gradient_fact(&x.fact())).collect();
        let totals = builder.add_construct(Action::If(backward.into()), &[builder.value(node.inputs[0])], facts);
        captured.iter().zip(totals).for_each(|(x, total)| sums.set(x.wire(), total));
        Ok(())
    }

    /// Gives the constants that the forward loop now starts from, which must be put before it.
    pub(super) fn through_loop(&self, node: &mut Node, sums: &mut Sums<'b>) -> Result<Vec<Node>> {
        let builder = self.builder;
        let captured = self.captured(node);
        let Action::Loop(forward) = &mut node.action else { unreachable!("the caller has matched a loop") };
        let carried: Vec<usize> = (0..forward.state.len()).filter(|&at| self.relevant.has(forward.state[at])).collect();
        let [rounds, tape] = self.counter_and_tape();

        // The backward state: the round, the gradients of the forward state, and those of the captured values.
        let mut first = vec![rounds - 1];
        let mut facts = vec![Fact::scalar(DType::I64)];
        for &at in &carried {
            let last = builder.value(node.outputs[at]);
            first.push(sums.total(last)?);
            facts.push(gradient_fact(&last.fact().join(&builder.value(forward.state[at]).fact())));
        }
        for &x in &captured {
            first.push(sums.total(x)?);
            facts.push(gradient_fact(&x.fact()));
        }
        let state: Values = facts.iter().map(|fact| builder.value(builder.add_wire(fact.clone()))).collect();
        let test = builder.block(&mut || Ok(vec![state[0].greater(-1)]))?;
        let mut body = builder.block(&mut || self.round_back(forward, &carried, &captured, &state))?;
        let recorded = Recall { builder, state: Some(&forward.state), tape, row: state[0] }
            .connect(&mut forward.body, &mut body)?;

        let backward = Loop { state: state.iter().map(|x| x.wire()).collect(), test, body };
        let last = builder.add_construct(Action::Loop(backward.into()), &first, facts);
        captured.iter().zip(&last[1 + carried.len()..]).for_each(|(x, &total)| sums.set(x.wire(), total));
        carried.iter().zip(&last[1..]).try_for_each(|(&at, &gradient)| self.add(sums, node.inputs[at], gradient))?;
        node.outputs.extend([rounds.wire(), tape.wire()]);
        self.keep_tape(node, &recorded)
    }

    fn round_back(
        &self,
        forward: &mut Loop,
        carried: &[usize],
        captured: &[Value<'b>],
        state: &[Value<'b>],
    ) -> Result<Values<'b>> {
        let mut sums = Sums::default();
        let (gradients, totals) = state[1..].split_at(carried.len());
        captured.iter().zip(totals).for_each(|(x, &total)| sums.set(x.wire(), total));
        carried
            .iter()
            .zip(gradients)
            .try_for_each(|(&at, &gradient)| self.add(&mut sums, forward.body.results[at], gradient))?;
        self.sweep(&mut forward.body.nodes, &mut sums)?;
        let inputs = carried.iter().map(|&at| self.builder.value(forward.state[at])).chain(captured.iter().copied());
        [Ok(state[0] - 1)].into_iter().chain(inputs.map(|x| sums.total(x))).collect()
    }

    /// Adds the number of rounds and the tape to a loop's state, and gives the nodes of their first values.
    fn keep_tape(&self, node: &mut Node, recorded: &[Value<'b>]) -> Result<Vec<Node>> {
        let builder = self.builder;
        let [round, tape] = self.counter_and_tape();
        let first = builder.block(&mut || Ok(vec![builder.int(0), empty_list(builder)]))?;
        let Action::Loop(forward) = &mut node.action else { unreachable!("the caller has matched a loop") };
        self.append(&mut forward.body, || vec![round + 1, self.record(tape, round, recorded)])?;
        node.inputs.insert_many(forward.state.len(), first.results);
        forward.state.extend([round.wire(), tape.wire()]);
        refresh_captures(node);
        Ok(first.nodes)
    }

    fn counter_and_tape(&self) -> [Value<'b>; 2] {
        [DType::I64, DType::Sequence].map(|dtype| self.builder.value(self.builder.add_wire(Fact::scalar(dtype))))
    }

    fn record(&self, tape: Value<'b>, row: Value<'b>, values: &[Value<'b>]) -> Value<'b> {
        self.builder.apply(GradientList::Deposit, &[&[tape, row], values].concat())
    }

    /// Adds results to a finished block.
    fn append(&self, block: &mut Block, build: impl Fn() -> Values<'b>) -> Result<()> {
        let more = self.builder.block(&mut || Ok(build()))?;
        block.nodes.extend(more.nodes);
        block.results.extend(more.results);
        Ok(())
    }

    fn captured(&self, node: &Node) -> Values<'b> {
        let is_relevant = |wire: &&Wire| self.relevant.has(**wire);
        node.inputs[node.operands().len()..].iter().filter(is_relevant).map(|&wire| self.builder.value(wire)).collect()
    }
}
