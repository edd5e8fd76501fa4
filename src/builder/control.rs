//! Branches and loops. Their blocks may use any value that was made outside them.

use std::collections::HashMap;

use super::{Builder, Value};
use crate::error::{Error, ErrorKind, Result, ensure};
use crate::graph::{Action, Block, Fact, If, Loop, Origin, Wire, Wires};
use crate::limits;
use crate::tensor::DType;

type Values<'b> = Vec<Value<'b>>;

/// Remembers the facts on which the states of nested loops have settled. A loop builds its body again until its state's
/// facts stop changing. If each inner loop repeated that search every time, the work would double with each level.
#[derive(Default)]
pub(super) struct Loops {
    /// For each loop under construction, the number of inner loops that the present attempt at its body has begun.
    /// Together these numbers are a loop's place.
    begun: Vec<usize>,
    /// For the loop at each place: its origin, and the settled fact of each part of its state that changes.
    changing: HashMap<Vec<usize>, (Origin, Vec<Option<Fact>>)>,
}

impl Loops {
    fn next_place(&mut self) -> Vec<usize> {
        match self.begun.last_mut() {
            Some(count) => *count += 1,
            None => self.changing.clear(),
        }
        self.begun.clone()
    }

    fn enter(&mut self) {
        self.begun.push(0);
    }

    fn leave(&mut self) {
        self.begun.pop();
    }

    /// The facts of the first state, joined with the remembered ones. A join only loses knowledge, so the result holds
    /// for the first state even if the remembered facts are another loop's.
    fn starting_facts(&self, place: &[usize], origin: &Origin, first: &[Fact]) -> Vec<Fact> {
        let found = self.changing.get(place).filter(|(own, changing)| own == origin && changing.len() == first.len());
        let start = |(index, fact): (usize, &Fact)| match found.and_then(|(_, changing)| changing[index].as_ref()) {
            Some(earlier) if earlier.dtype == fact.dtype || earlier.dtype == DType::Unknown => fact.join(earlier),
            _ => fact.clone(),
        };
        first.iter().enumerate().map(start).collect()
    }

    fn remember(&mut self, place: Vec<usize>, origin: Origin, first: &[Fact], last: &[Fact]) {
        let changing = first.iter().zip(last).map(|(first, last)| (first != last).then(|| last.clone())).collect();
        self.changing.insert(place, (origin, changing));
    }
}

impl Builder {
    /// The results of `arm(true)` if the condition holds, and else those of `arm(false)`.
    ///
    /// If the condition is known now, only that arm is built, in line. An arm that can't work on the types and shapes
    /// that reach it fails only in a run that takes it: models test a shape in order to choose the arm that fits.
    pub(crate) fn branch<'b>(
        &'b self,
        condition: Value<'b>,
        mut arm: impl FnMut(bool) -> Result<Values<'b>>,
    ) -> Result<Values<'b>> {
        if let Some(known) = condition.fact().value() {
            return arm(known.truth()?);
        }
        self.check(Ok(()))?;
        let mut attempt = |holds| match self.block(&mut || arm(holds)) {
            Err(error) if error.kind() != ErrorKind::Invalid => Err(error),
            built => Ok(built),
        };
        let (then, otherwise) = match (attempt(true)?, attempt(false)?) {
            (Ok(then), Ok(otherwise)) => (then, otherwise),
            (Ok(then), Err(error)) => return Ok(self.inline(then, condition, &error)),
            (Err(error), Ok(otherwise)) => return Ok(self.inline(otherwise, !condition, &error)),
            (Err(error), Err(_)) => return Err(error),
        };
        let ours = then.results.len();
        let theirs = otherwise.results.len();
        ensure!(ours == theirs, "one branch has {ours} results, and the other has {theirs}");
        let join = |(a, b): (&Wire, &Wire)| self.value(*a).fact().join(&self.value(*b).fact());
        let facts: Vec<Fact> = then.results.iter().zip(&otherwise.results).map(join).collect();
        Ok(self.add_construct(Action::If(Box::new(If { then, otherwise })), &[condition], facts))
    }

    /// Starting from `first`, replaces the state by the results of `body` while `test` holds; gives the last state.
    ///
    /// Both are called again, with less known of the state, until what is known holds for every round.
    pub(crate) fn repeat<'b>(
        &'b self,
        first: &[Value<'b>],
        mut test: impl FnMut(&[Value<'b>]) -> Result<Value<'b>>,
        mut body: impl FnMut(&[Value<'b>]) -> Result<Values<'b>>,
    ) -> Result<Values<'b>> {
        let first_facts: Vec<Fact> = first.iter().map(|value| value.fact().form()).collect();
        let place = self.state.borrow_mut().loops.next_place();
        let mut facts = self.state.borrow().loops.starting_facts(&place, &self.origin(), &first_facts);
        loop {
            let mark = self.mark();
            let state: Values = facts.iter().map(|fact| self.value(self.add_wire(fact.clone()))).collect();
            self.state.borrow_mut().loops.enter();
            let test = self.block(&mut || Ok(vec![test(&state)?]));
            let blocks = test.and_then(|test| Ok((test, self.block(&mut || body(&state))?)));
            self.state.borrow_mut().loops.leave();
            let (test, body) = blocks?;
            let given = body.results.len();
            let taken = state.len();
            ensure!(given == taken, "the body of a loop has {given} results for a state of {taken}");
            let joined: Vec<Fact> =
                facts.iter().zip(&body.results).map(|(a, b)| a.join(&self.value(*b).fact())).collect();
            if joined == facts {
                let origin = self.origin();
                self.state.borrow_mut().loops.remember(place, origin, &first_facts, &facts);
                let state = state.iter().map(|value| value.wire()).collect();
                return Ok(self.add_construct(Action::Loop(Box::new(Loop { state, test, body })), first, facts));
            }
            self.rewind(mark);
            facts = joined;
        }
    }

    /// Adds the one arm that can work, behind a check that it is the one to take.
    fn inline<'b>(&'b self, arm: Block, is_taken: Value<'b>, otherwise: &Error) -> Values<'b> {
        self.require(is_taken, &otherwise.to_string());
        self.push_nodes(arm.nodes);
        arm.results.into_iter().map(|wire| self.value(wire)).collect()
    }

    /// Builds in a block of its own, whose nodes then join the current one.
    pub(crate) fn apart<'b>(&'b self, build: &mut dyn FnMut() -> Result<Values<'b>>) -> Result<Values<'b>> {
        let block = self.block(build)?;
        self.push_nodes(block.nodes);
        Ok(block.results.into_iter().map(|wire| self.value(wire)).collect())
    }

    pub(crate) fn block<'b>(&'b self, build: &mut dyn FnMut() -> Result<Values<'b>>) -> Result<Block> {
        let (outer, origin) = {
            let mut state = self.state.borrow_mut();
            limits::check_nesting(state.depth + 1, "branches and loops")?;
            state.depth += 1;
            (std::mem::take(&mut state.nodes), state.origin.clone())
        };
        let results = build();
        let results = self.check(results);
        let mut state = self.state.borrow_mut();
        state.depth -= 1;
        state.origin = origin;
        let nodes = std::mem::replace(&mut state.nodes, outer);
        Ok(Block { nodes, results: results?.iter().map(|value| value.wire()).collect() })
    }

    pub(crate) fn add_construct<'b>(&'b self, action: Action, operands: &[Value<'b>], facts: Vec<Fact>) -> Values<'b> {
        let inputs: Wires = operands.iter().map(|value| value.wire()).chain(action.captures()).collect();
        self.add_node(action, inputs, facts)
    }
}
