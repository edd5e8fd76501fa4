//! Recurrent layers that run without the executor, side by side where there are several.

use std::fmt;
use std::sync::Arc;

use defrost_kernels::Team;
use smallvec::SmallVec;

use super::cell::{Cell, Pass};
use crate::error::{Result, ensure};
use crate::graph::{Context, Dim, Fact, Facts, Op, Tensors, equal_by_identity};
use crate::limits::{self, Scope};
use crate::tensor::{DType, Tensor};

/// How often a cell looks whether its run must stop.
const STEPS_PER_CHECK: usize = 16;

/// Cells that don't depend on each other, such as the two directions of a layer.
///
/// Inputs, for each: the number of steps, the first states, and the operands. Outputs, for each: the last states, and
/// what the cell keeps of every step.
#[derive(Clone)]
pub(crate) struct Recurrent(pub(crate) Vec<Arc<Cell>>);

/// The work of one cell.
struct Job<'a> {
    cell: &'a Cell,
    steps: usize,
    first: &'a [Tensor],
    operands: &'a [Tensor],
    registers: Tensor,
    results: Tensors,
    outcome: Result<()>,
}

impl Recurrent {
    /// Each cell with its number of steps, its first states and its operands.
    fn parts<'a, T>(&'a self, mut inputs: &'a [T]) -> impl Iterator<Item = (&'a Cell, &'a T, &'a [T], &'a [T])> {
        self.0.iter().map(move |cell| {
            let (own, rest) = inputs.split_at(1 + cell.states.len() + cell.operands.len());
            let (first, operands) = own[1..].split_at(cell.states.len());
            inputs = rest;
            (&**cell, &own[0], first, operands)
        })
    }
}

equal_by_identity!(Recurrent);

impl Op for Recurrent {
    fn infer(&self, inputs: &[Fact]) -> Result<Facts> {
        let mut facts = Facts::new();
        for (cell, steps, first, operands) in self.parts(inputs) {
            let steps = steps.element()?;
            let rows = first[0].dim(0);
            let matrix = |width: usize| Fact::new(DType::F32, [rows.clone(), width.into()]);
            for (first, [state, _]) in first.iter().zip(&cell.states) {
                ensure!(matrix(state.width).admits(first), "a state should be {}, but is {first}", matrix(state.width));
                facts.push(matrix(state.width));
            }
            for (operand, &width) in operands.iter().zip(&cell.operands) {
                let size = |axis, all: &Dim| if operand.dim(axis).is(1) { Dim::Known(1) } else { all.clone() };
                let wanted = Fact::new(DType::F32, [size(0, &steps), size(1, &rows), width.into()]);
                ensure!(wanted.admits(operand), "a sequence should be {wanted}, but is {operand}");
            }
            let stacked = |width: usize| Fact::new(DType::F32, [steps.clone(), rows.clone(), width.into()]);
            facts.extend(cell.outputs.iter().map(|output| stacked(output.width)));
        }
        Ok(facts)
    }

    fn eval(&self, cx: &mut Context, inputs: &mut [Tensor]) -> Result<Tensors> {
        let mut jobs = SmallVec::<[Job; 2]>::new();
        let mut numbers = 0..;
        for (cell, steps, first, operands) in self.parts(inputs) {
            let results = numbers.by_ref().take(cell.states.len() + cell.outputs.len());
            let results = results.map(|number| cx.output(number)).collect::<Result<_>>()?;
            let registers = cx.buffer(DType::F32, &[first[0].shape()[0], cell.row_len])?;
            jobs.push(Job { cell, steps: steps.int()? as usize, first, operands, registers, results, outcome: Ok(()) });
        }
        // A thread for each cell needs no waiting between steps. But a large step can keep more threads than that busy.
        let team = cx.team;
        let alone = Team::with_level(1, cx.team.level());
        let sharers = |job: &Job| team.tasks_for(job.work_per_step()).min(team.threads());
        let work =
            jobs.iter().fold(0usize, |sum, job| sum.saturating_add(job.work_per_step().saturating_mul(job.steps)));
        if jobs.len() > 1 && team.tasks_for(work) > 1 && jobs.iter().all(|job| sharers(job) <= jobs.len()) {
            let scope = Scope::current();
            team.for_chunks(&mut jobs, 1, |_, job| {
                let _entered = scope.clone().enter();
                job[0].outcome = job[0].run(&alone);
            });
        } else {
            jobs.iter_mut().try_for_each(|job| job.run(team))?;
        }
        let mut outputs = Tensors::new();
        for job in jobs {
            job.outcome?;
            cx.recycle(job.registers);
            outputs.extend(job.results);
        }
        Ok(outputs)
    }

    fn multiply_adds(&self, inputs: &[Fact], _: &[Fact]) -> Option<Dim> {
        self.parts(inputs).try_fold(Dim::Known(0), |total, (cell, _, first, operands)| {
            let steps = operands.iter().try_fold(Dim::Known(1), |steps, operand| steps.broadcast(&operand.dim(0)))?;
            Some(total + steps * first[0].dim(0) * cell.products())
        })
    }
}

impl Job<'_> {
    fn work_per_step(&self) -> usize {
        self.first[0].shape()[0].saturating_mul(self.cell.products()).saturating_add(self.registers.len())
    }

    fn run(&mut self, team: &Team) -> Result<()> {
        if self.registers.is_empty() {
            return Ok(());
        }
        let (last, kept) = self.results.split_at_mut(self.first.len());
        let mut kept: SmallVec<[&mut [f32]; 2]> = kept.iter_mut().map(Tensor::values_mut).collect();
        let mut pass = Pass::new(self.cell, self.first, self.operands, self.registers.values_mut());
        for step in 0..self.steps {
            if step % STEPS_PER_CHECK == 0 {
                limits::check()?;
            }
            pass.step(team, step, &mut kept);
        }
        for (index, last) in last.iter_mut().enumerate() {
            last.values_mut().copy_from_slice(pass.state(index));
        }
        Ok(())
    }
}

impl fmt::Debug for Recurrent {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        let widths = |cell: &Arc<Cell>| cell.states.iter().map(|[state, _]| state.width).collect::<Vec<_>>();
        write!(f, "Recurrent(states {:?})", self.0.iter().map(widths).collect::<Vec<_>>())
    }
}
