//! Runs plans.

mod initialise;
mod plan;
mod size_check;

use std::time::{Duration, Instant};

pub(crate) use self::initialise::{InitialValues, Initialise};
pub(crate) use self::plan::Plan;
use self::plan::{Operand, Routine, Step, Work};
pub(crate) use self::size_check::{check_constant_sizes, check_sizes};
use crate::error::Result;
use crate::graph::{Context, Fact, Op, Origin, Wire};
use crate::tensor::Tensor;

/// Is told of each operator that a run has evaluated: its origin, its outputs, and what it took.
pub(crate) type Observer<'a> = &'a mut dyn FnMut(&Origin, &dyn Op, &[Tensor], Effort) -> Result<()>;

/// What one evaluation took.
#[derive(Clone, Copy)]
#[cfg_attr(not(feature = "cli"), expect(dead_code, reason = "only the command profiles"))]
pub(crate) struct Effort {
    pub(crate) start: Instant,
    pub(crate) time: Duration,
    pub(crate) multiply_adds: usize,
}

/// The values of a run in progress. It is empty between runs, and is kept only so that they need not allocate it.
#[derive(Default)]
pub(crate) struct Frame {
    registers: Vec<Option<Tensor>>,
    /// Carries operands to an operator, and a routine's results to its caller.
    passed: Vec<Tensor>,
}

impl Plan {
    /// Runs the plan on tensors that fit the facts of its graph's inputs.
    pub(crate) fn run(
        &self,
        cx: &mut Context,
        frame: &mut Frame,
        inputs: impl IntoIterator<Item = Tensor>,
        observer: Option<Observer>,
    ) -> Result<Vec<Tensor>> {
        if self.changes_state {
            cx.state.take_turn()?;
        }
        frame.registers.resize(self.registers.max(frame.registers.len()), None);
        frame.passed.extend(inputs);
        let mut run = Run { cx, frame, observer };
        run.store(&self.inputs);
        let outputs = run.routine(&self.body).map(|()| frame.passed.drain(..).collect());
        if outputs.is_err() {
            *frame = Frame::default();
        }
        outputs
    }

    /// Gives the variables and tables that the plan needs their first values, as its first run would.
    pub(crate) fn initialise(&self, cx: &mut Context) -> Result<()> {
        for step in &self.body.steps {
            if let Work::Op { op, .. } = &step.work
                && op.downcast::<Initialise>().is_some()
            {
                cx.evaluate(op.as_ref(), &mut []).map_err(|error| error.at_node(&step.origin))?;
            }
        }
        Ok(())
    }
}

struct Run<'r, 'c, 'o> {
    cx: &'r mut Context<'c>,
    frame: &'r mut Frame,
    observer: Option<Observer<'o>>,
}

impl Run<'_, '_, '_> {
    /// Runs a routine, and leaves its results in `passed`.
    fn routine(&mut self, routine: &Routine) -> Result<()> {
        self.release(&routine.unread);
        for step in &routine.steps {
            self.load(&step.operands);
            self.work(step)?;
            self.store(&step.outputs);
            self.release(&step.expired);
        }
        self.load(&routine.results);
        Ok(())
    }

    /// Replaces the operands in `passed` by the step's outputs.
    fn work(&mut self, step: &Step) -> Result<()> {
        match &step.work {
            Work::Op { op, fixed_outputs, is_for_caller } => {
                self.cx.state.arena.is_for_caller = *is_for_caller;
                let outcome = self.evaluate(op.as_ref(), fixed_outputs.as_deref(), &step.origin);
                outcome.map_err(|error| error.at_node(&step.origin))
            }
            Work::If { then, otherwise } => {
                let branch = if self.condition(&step.origin)? { then } else { otherwise };
                self.routine(branch)
            }
            Work::Loop { state, test, body } => loop {
                self.cx.check().map_err(|error| error.at_node(&step.origin))?;
                self.store(state);
                self.routine(test)?;
                if !self.condition(&step.origin)? {
                    let Frame { registers, passed } = self.frame;
                    passed.extend(state.iter().filter_map(|wire| registers[wire.0].take()));
                    return Ok(());
                }
                self.routine(body)?;
                self.cx.state.round = self.cx.state.round.wrapping_add(1);
            },
        }
    }

    fn evaluate(&mut self, op: &dyn Op, fixed_outputs: Option<&[Fact]>, origin: &Origin) -> Result<()> {
        self.cx.check()?;
        let forms = |tensors: &[Tensor]| tensors.iter().map(Fact::form_of).collect::<Vec<_>>();
        let before = self.observer.is_some().then(|| (forms(&self.frame.passed), Instant::now()));
        let outputs = match fixed_outputs {
            Some(facts) => self.cx.eval(op, &mut self.frame.passed, facts)?,
            None => self.cx.evaluate(op, &mut self.frame.passed)?,
        };
        if let Some((observer, (inputs, start))) = self.observer.as_mut().zip(before) {
            let time = start.elapsed();
            let multiply_adds = op.multiply_adds(&inputs, &forms(&outputs)).and_then(|count| count.size()).unwrap_or(0);
            observer(origin, op, &outputs, Effort { start, time, multiply_adds })?;
        }
        for operand in self.frame.passed.drain(..) {
            self.cx.recycle(operand);
        }
        self.frame.passed.extend(outputs);
        Ok(())
    }

    fn condition(&mut self, origin: &Origin) -> Result<bool> {
        let condition = self.frame.passed.pop().expect("a condition is one value");
        let holds = condition.truth().map_err(|error| error.at_node(origin));
        self.cx.recycle(condition);
        holds
    }

    fn load(&mut self, operands: &[Operand]) {
        let Frame { registers, passed } = self.frame;
        passed.extend(operands.iter().map(|operand| {
            let value = match operand {
                Operand::Const(tensor) => Some(tensor.clone()),
                Operand::Share(wire) => registers[wire.0].clone(),
                Operand::Move(wire) => registers[wire.0].take(),
            };
            value.expect("a plan reads values only while they live")
        }));
    }

    fn store(&mut self, wires: &[Wire]) {
        debug_assert_eq!(
            wires.len(),
            self.frame.passed.len(),
            "a step gave another number of outputs than it declared"
        );
        for (wire, value) in wires.iter().zip(self.frame.passed.drain(..)) {
            self.frame.registers[wire.0] = Some(value);
        }
    }

    fn release(&mut self, wires: &[Wire]) {
        for wire in wires {
            if let Some(value) = self.frame.registers[wire.0].take() {
                self.cx.recycle(value);
            }
        }
    }
}
