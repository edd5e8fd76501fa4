//! One step of a recurrent layer, as a short program over `float32` matrices that all have the same rows.

use defrost_kernels::{Epilogue, Matrix, Side, Team, gemm};
use smallvec::SmallVec;

use super::PackedLayer;
use super::formula::{Formula, with_scratch};
use crate::tensor::Tensor;

/// Registers start a multiple of this many values apart, which keeps them on cache lines.
const ALIGNMENT: usize = 16;
/// The work of one step of a formula on one value, in the units of [`Team::tasks_for`].
const FORMULA_COST: usize = 8;

#[derive(Clone, Default)]
pub(crate) struct Cell {
    /// The width of each operand, which is `[steps, rows, width]`, or has one step or one row that serves for all.
    pub(super) operands: Vec<usize>,
    /// Where each state is read, and where a step leaves the next.
    pub(super) states: Vec<[Part; 2]>,
    /// What is kept of every step.
    pub(super) outputs: Vec<Part>,
    instructions: Vec<Instruction>,
    /// The values of all registers, for each row.
    pub(super) row_len: usize,
}

/// Some columns of an operand or a register.
#[derive(Clone, Copy, PartialEq)]
pub(crate) struct Part {
    place: Place,
    /// The width of the whole operand or register.
    stride: usize,
    first: usize,
    pub(crate) width: usize,
}

#[derive(Clone, Copy, PartialEq)]
enum Place {
    Sequence(usize),
    /// After registers of this total width. An instruction reads only registers that lie before its own.
    Register(usize),
}

#[derive(Clone)]
pub(crate) enum Work {
    /// Of a packed dense layer. Its residual must be a whole register or operand, with all rows.
    Product(Box<PackedLayer>),
    /// An input may have one column that serves for all.
    Formula(Formula),
    /// The second input where the first is not zero, and else the third.
    Choice,
}

#[derive(Clone)]
struct Instruction {
    work: Work,
    inputs: Vec<Part>,
    out: Part,
    /// The number of steps in its formula, or 0 for other work.
    steps: usize,
}

impl Part {
    pub(crate) fn columns(self, first: usize, width: usize) -> Self {
        Self { first: self.first + first, width, ..self }
    }

    pub(crate) fn is_whole(self) -> bool {
        self.width == self.stride
    }

    /// Where the whole register starts, among registers of so many rows.
    fn start(self, rows: usize) -> usize {
        if let Place::Register(before) = self.place { before * rows } else { 0 }
    }
}

impl Cell {
    pub(crate) fn operand(&mut self, width: usize) -> Part {
        self.operands.push(width);
        Part { place: Place::Sequence(self.operands.len() - 1), stride: width, first: 0, width }
    }

    /// A state that stays as it is, until [`Self::advance`] says otherwise. States come before all other registers.
    pub(crate) fn state(&mut self, width: usize) -> Part {
        let register = self.register(width);
        self.states.push([register; 2]);
        register
    }

    pub(crate) fn advance(&mut self, state: usize, next: Part) {
        // A state that is handed on to another must be saved before the first is overwritten.
        let is_state = self.states.iter().any(|[own, _]| own.place == next.place);
        let is_ready = matches!(next.place, Place::Register(_)) && next.is_whole() && !is_state;
        self.states[state][1] = if is_ready { next } else { self.join(&[next]) };
    }

    pub(crate) fn keep(&mut self, output: Part) {
        self.outputs.push(output);
    }

    pub(crate) fn compute(&mut self, work: Work, inputs: Vec<Part>, width: usize) -> Part {
        let out = self.register(width);
        let steps = if let Work::Formula(formula) = &work { formula.steps() } else { 0 };
        self.instructions.push(Instruction { work, inputs, out, steps });
        out
    }

    /// Copies parts side by side into a new register.
    pub(crate) fn join(&mut self, parts: &[Part]) -> Part {
        let joined = self.register(parts.iter().map(|part| part.width).sum());
        let mut first = 0;
        for &part in parts {
            let work = Work::Formula(Formula::Input(0));
            let out = joined.columns(first, part.width);
            self.instructions.push(Instruction { work, inputs: vec![part], out, steps: 0 });
            first += part.width;
        }
        joined
    }

    fn register(&mut self, width: usize) -> Part {
        let place = Place::Register(self.row_len);
        self.row_len += width.next_multiple_of(ALIGNMENT);
        Part { place, stride: width, first: 0, width }
    }

    /// The multiply-adds of one row in one step.
    pub(super) fn products(&self) -> usize {
        let own = |instruction: &Instruction| match &instruction.work {
            Work::Product(layer) => layer.weight_shape.iter().product(),
            Work::Formula(_) | Work::Choice => 0,
        };
        self.instructions.iter().map(own).sum()
    }
}

/// A cell on its way through some sequences.
pub(super) struct Pass<'a> {
    cell: &'a Cell,
    rows: usize,
    operands: SmallVec<[Sequence<'a>; 4]>,
    registers: &'a mut [f32],
}

struct Sequence<'a> {
    values: &'a [f32],
    /// From step to step and from row to row: 0 if one serves for all.
    strides: [usize; 2],
}

/// Rows that start `stride` values apart.
#[derive(Clone, Copy)]
struct Rows<'a> {
    values: &'a [f32],
    stride: usize,
    width: usize,
}

impl<'a> Rows<'a> {
    fn row(self, row: usize) -> &'a [f32] {
        &self.values[row * self.stride..][..self.width]
    }

    fn side(self, row: usize) -> Side<'a> {
        if let &[single] = self.row(row) { Side::Single(single) } else { Side::Row(self.row(row)) }
    }
}

impl<'a> Pass<'a> {
    /// There must be at least one row, and `registers` must hold [`Cell::row_len`] values for each.
    pub(super) fn new(cell: &'a Cell, first: &[Tensor], operands: &'a [Tensor], registers: &'a mut [f32]) -> Self {
        let operand = |tensor: &'a Tensor| {
            let [steps, rows, width] = [0, 1, 2].map(|axis| tensor.shape()[axis]);
            let stride = |size, stride| if size == 1 { 0 } else { stride };
            Sequence { values: tensor.values(), strides: [stride(steps, rows * width), stride(rows, width)] }
        };
        let rows = first[0].shape()[0];
        for ([state, _], first) in cell.states.iter().zip(first) {
            registers[state.start(rows)..][..first.len()].copy_from_slice(first.values());
        }
        Self { cell, rows, operands: operands.iter().map(operand).collect(), registers }
    }

    /// Runs one step, and writes its part of each output.
    pub(super) fn step(&mut self, team: &Team, step: usize, outputs: &mut [&mut [f32]]) {
        let cell = self.cell;
        let rows = self.rows;
        for instruction in &cell.instructions {
            let (earlier, own) = self.registers.split_at_mut(instruction.out.start(rows));
            let input = |index: usize| read(instruction.inputs[index], step, rows, &self.operands, earlier);
            instruction.run(team, step, rows, input, &mut own[..rows * instruction.out.stride]);
        }
        for (&part, output) in cell.outputs.iter().zip(outputs) {
            let from = read(part, step, rows, &self.operands, self.registers);
            let to = output[step * rows * part.width..].chunks_mut(part.width);
            for (to, row) in to.zip(0..rows) {
                to.copy_from_slice(from.row(row));
            }
        }
        for [state, next] in &cell.states {
            self.registers.copy_within(next.start(rows)..next.start(rows) + rows * next.width, state.start(rows));
        }
    }

    pub(super) fn state(&self, index: usize) -> &[f32] {
        let [state, _] = self.cell.states[index];
        &self.registers[state.start(self.rows)..][..self.rows * state.width]
    }
}

fn read<'a>(part: Part, step: usize, rows: usize, operands: &[Sequence<'a>], registers: &'a [f32]) -> Rows<'a> {
    let (values, stride) = match part.place {
        Place::Sequence(index) => {
            let Sequence { values, strides } = operands[index];
            (&values[step * strides[0]..], strides[1])
        }
        Place::Register(_) => (&registers[part.start(rows)..], part.stride),
    };
    Rows { values: &values[part.first..], stride, width: part.width }
}

impl Instruction {
    /// `out` is the whole register.
    fn run<'a>(
        &self,
        team: &Team,
        step: usize,
        rows: usize,
        input: impl Fn(usize) -> Rows<'a> + Sync,
        out: &mut [f32],
    ) {
        let Part { stride, first, width, .. } = self.out;
        match &self.work {
            Work::Product(layer) => {
                let x = Matrix::strided(input(0).values, [rows, input(0).width], [input(0).stride, 1]);
                let residual = layer.epilogue.has_residual.then(|| &input(1).values[..out.len()]);
                let epilogue = Epilogue { residual, ..layer.kernel_epilogue() };
                gemm(team, step, x, layer.matrix().expect("a cell's layers are packed"), epilogue, out, stride);
            }
            Work::Formula(formula) => {
                let write = |top: usize, out: &mut [f32]| {
                    with_scratch(self.steps * width, |stack| {
                        for (row, out) in (top..).zip(out.chunks_mut(stride)) {
                            formula.write(team, &|index| input(index).side(row), stack, &mut out[first..][..width]);
                        }
                    });
                };
                match team.tasks_for(out.len() * self.steps * FORMULA_COST) {
                    1 => write(0, out),
                    tasks => {
                        let share = rows.div_ceil(tasks);
                        team.for_chunks(out, share * stride, |chunk, out| write(chunk * share, out));
                    }
                }
            }
            Work::Choice => {
                for (row, out) in out.chunks_mut(stride).enumerate() {
                    let [conditions, then, otherwise] = [0, 1, 2].map(|index| input(index).row(row).iter().cycle());
                    for (out, (&condition, (&then, &otherwise))) in
                        out.iter_mut().zip(conditions.zip(then.zip(otherwise)))
                    {
                        *out = if condition != 0.0 { then } else { otherwise };
                    }
                }
            }
        }
    }
}
