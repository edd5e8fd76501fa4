//! What an operator has at hand while it is evaluated, and the steps around each evaluation.

use bytes::Bytes;
use defrost_kernels::Team;
use smallvec::SmallVec;

use super::{Fact, Facts, Handling, Op, RunState, Tensors};
use crate::error::{Error, Result};
use crate::limits;
use crate::tensor::{DType, Shape, Tensor, checked_len, convert};

pub(crate) struct Context<'a> {
    pub(crate) team: &'a Team,
    pub(crate) state: &'a mut RunState,
    /// What the shape rule of the operator under evaluation said.
    outputs: &'a [Fact],
}

impl<'a> Context<'a> {
    pub(crate) fn new(team: &'a Team, state: &'a mut RunState) -> Self {
        Self { team, state, outputs: &[] }
    }

    /// Fails if the run must stop: it is cancelled, out of time, or over its memory. It costs a few nanoseconds, or a
    /// look at the clock if there is a timeout.
    #[inline]
    pub(crate) fn check(&mut self) -> Result<()> {
        limits::check().or_else(|_| {
            self.state.arena.clear();
            limits::check()
        })
    }

    /// A buffer with the type and shape that `infer` gave an output. Its contents are stale: overwrite them all.
    pub(crate) fn output(&mut self, index: usize) -> Result<Tensor> {
        self.buffer(self.outputs[index].dtype, &self.output_shape(index)?)
    }

    /// The shape that `infer` gave an output, if it is within the limits.
    pub(crate) fn output_shape(&self, index: usize) -> Result<Shape> {
        let fact = &self.outputs[index];
        let overflow = || Error::limit(format_args!("the sizes of the result, {fact}, are out of range"));
        let shape = fact.shape().ok_or_else(overflow)?;
        checked_len(fact.dtype, &shape).map(|_| shape)
    }

    /// A buffer with stale contents, for scratch work or for an output whose size depends on the data.
    pub(crate) fn buffer(&mut self, dtype: DType, shape: &[usize]) -> Result<Tensor> {
        self.state.arena.take(dtype, shape)
    }

    /// Lets a buffer that is done with be reused.
    pub(crate) fn recycle(&mut self, tensor: Tensor) {
        self.state.arena.give_back(tensor);
    }

    /// Evaluates another operator with one output, as a step of this one.
    pub(crate) fn apply<const N: usize>(&mut self, op: &dyn Op, mut inputs: [Tensor; N]) -> Result<Tensor> {
        let output = self.evaluate(op, &mut inputs)?.swap_remove(0);
        for input in inputs {
            self.recycle(input);
        }
        Ok(output)
    }

    /// Checks the inputs and evaluates the operator, with the handling that it asks for.
    pub(crate) fn evaluate(&mut self, op: &dyn Op, inputs: &mut [Tensor]) -> Result<Tensors> {
        let handling = op.handling();
        if let Handling::Unchecked = handling {
            return self.eval(op, inputs, &[]);
        }
        let facts = op.infer(&inputs.iter().map(Fact::of).collect::<SmallVec<[Fact; 3]>>())?;
        if !op.has_effects()
            && let Some(empty) = self.empty_outputs(&facts)
        {
            return empty;
        }
        let is_short = |dtype: DType| dtype.is_short_float();
        match handling {
            Handling::Arithmetic
                if inputs.iter().map(Tensor::dtype).any(is_short) || facts.iter().any(|f| is_short(f.dtype)) =>
            {
                self.eval_through_f32(op, inputs, &facts)
            }
            Handling::Movement(moves) if facts.iter().any(|fact| fact.dtype == DType::String) => {
                self.move_strings(op, moves, inputs)
            }
            _ => self.eval(op, inputs, &facts),
        }
    }

    /// Evaluates an operator whose inputs are known to have passed its shape rule with this result.
    pub(crate) fn eval(&mut self, op: &dyn Op, inputs: &mut [Tensor], outputs: &[Fact]) -> Result<Tensors> {
        op.eval(&mut Context { team: self.team, state: self.state, outputs }, inputs)
    }

    fn empty_outputs(&mut self, facts: &[Fact]) -> Option<Result<Tensors>> {
        let is_empty = |fact: &Fact| fact.dims.iter().flatten().any(|dim| dim.is(0));
        if !facts.iter().all(is_empty) {
            return None;
        }
        facts.iter().map(|fact| Some(self.buffer(fact.dtype, &fact.shape()?))).collect()
    }

    fn eval_through_f32(&mut self, op: &dyn Op, inputs: &mut [Tensor], facts: &[Fact]) -> Result<Tensors> {
        let widened = |dtype: DType| if dtype.is_short_float() { DType::F32 } else { dtype };
        for input in inputs.iter_mut() {
            *input = self.cast(input.take(), widened)?;
        }
        let wide_facts: Facts = facts.iter().map(|fact| fact.retyped(widened(fact.dtype))).collect();
        let outputs = self.eval(op, inputs, &wide_facts)?;
        outputs.into_iter().zip(facts).map(|(output, fact)| self.cast(output, |_| fact.dtype)).collect()
    }

    fn cast(&mut self, tensor: Tensor, target: impl Fn(DType) -> DType) -> Result<Tensor> {
        let dtype = target(tensor.dtype());
        if dtype == tensor.dtype() {
            return Ok(tensor);
        }
        let mut converted = self.buffer(dtype, tensor.shape())?;
        convert(&tensor, &mut converted)?;
        self.recycle(tensor);
        Ok(converted)
    }

    fn move_strings(&mut self, op: &dyn Op, moves: fn(usize) -> bool, inputs: &mut [Tensor]) -> Result<Tensors> {
        let _scratch = limits::scratch::<&Bytes>(inputs.iter().map(Tensor::len).sum())?;
        // Number 0 is the empty string, for operators that fill with zeros.
        let empty = Bytes::new();
        let mut strings = vec![&empty];
        let originals: SmallVec<[Tensor; 3]> = inputs.iter().cloned().collect();
        for (index, original) in originals.iter().enumerate().filter(|(index, _)| moves(*index)) {
            inputs[index] = stand_ins(strings.len(), original.shape())?;
            strings.extend(original.strings()?);
        }
        let restore = |moved: Tensor| {
            limits::room_for::<Bytes>(moved.len())?;
            let picked = moved.values::<i64>().iter().map(|&number| Bytes::clone(strings[number as usize]));
            Tensor::from_shared_strings(moved.shape(), picked.collect())
        };
        self.evaluate(op, inputs)?.into_iter().map(restore).collect()
    }
}

/// Evaluates an operator that has no effects outside of any run. All constant folding comes here.
pub(crate) fn fold(op: &dyn Op, mut inputs: Vec<Tensor>, team: &Team) -> Result<Tensors> {
    Context::new(team, &mut RunState::default()).evaluate(op, &mut inputs)
}

/// A tensor of the numbers from `first` on, to stand in for elements that can't be moved as bytes.
pub(crate) fn stand_ins(first: usize, shape: &[usize]) -> Result<Tensor> {
    let mut numbers = Tensor::zeros(DType::I64, shape)?;
    for (slot, number) in numbers.values_mut().iter_mut().zip(first as i64..) {
        *slot = number;
    }
    Ok(numbers)
}
