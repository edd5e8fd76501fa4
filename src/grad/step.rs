//! What a gradient rule sees of the node that it takes a gradient through.

use std::cell::{Cell, RefCell};
use std::sync::Arc;

use super::late::attempt;
use super::sums::{Sums, gradient_fact, zeros_like};
use super::{Pass, Values, rules};
use crate::builder::{Builder, Value};
use crate::deferred::Deferred;
use crate::error::{Error, Result};
use crate::graph::{Node, Op, Wire};
use crate::ops::gradient::SumTo;
use crate::tensor::DType;

/// An operator's gradient rule.
///
/// It may insist on a rank or a size, as an importer's rule may, and is then applied during the run. A wanted input that
/// it gives nothing is an error; those whose gradient is zero by definition are listed in `rules::passes`.
pub(super) trait Backward: Op {
    fn backward(&self, step: &BackwardStep) -> Result<()>;
}

pub(super) struct BackwardStep<'b> {
    pub(super) builder: &'b Builder,
    pub(super) op: Arc<dyn Op>,
    pub(super) inputs: Values<'b>,
    pub(super) outputs: Values<'b>,
    /// Those of the outputs. At least one is there.
    pub(super) gradients: Vec<Option<Value<'b>>>,
    wanted: Vec<bool>,
    given: Vec<Cell<bool>>,
    /// Those of the inputs.
    sums: RefCell<Sums<'b>>,
}

impl<'b> BackwardStep<'b> {
    pub(super) fn new(pass: &Pass<'b>, op: &Arc<dyn Op>, node: &Node, sums: &Sums<'b>) -> Self {
        let values = |wires: &[Wire]| wires.iter().map(|&wire| pass.builder.value(wire)).collect();
        let is_wanted = |(at, &wire)| pass.relevant.has(wire) && rules::passes(op.as_ref(), at);
        let wanted = node.inputs.iter().enumerate().map(is_wanted).collect();
        let gradients = node.outputs.iter().map(|&wire| sums.get(wire)).collect();
        let step = Self::of(op.clone(), values(&node.inputs), values(&node.outputs), gradients, wanted);
        step.start_from(sums);
        step
    }

    fn of(
        op: Arc<dyn Op>,
        inputs: Values<'b>,
        outputs: Values<'b>,
        gradients: Vec<Option<Value<'b>>>,
        wanted: Vec<bool>,
    ) -> Self {
        let given = vec![Cell::new(false); inputs.len()];
        Self { builder: inputs[0].builder(), op, inputs, outputs, gradients, wanted, given, sums: RefCell::default() }
    }

    fn start_from(&self, sums: &Sums<'b>) {
        let mut own = Sums::default();
        self.inputs.iter().for_each(|x| sums.get(x.wire()).into_iter().for_each(|sum| own.set(x.wire(), sum)));
        self.sums.replace(own);
    }

    /// Applies the operator's rule, and brings the sums of the inputs up to date.
    pub(super) fn take(self, sums: &mut Sums<'b>) -> Result<()> {
        if !self.wanted.contains(&true) {
            return Ok(());
        }
        if attempt(self.builder, || self.apply_rule())?.is_none() {
            self.start_from(sums);
            self.defer(true, |step| step.apply_rule())?;
        }
        sums.extend(self.sums.into_inner());
        Ok(())
    }

    fn apply_rule(&self) -> Result<()> {
        rules::apply(self)?;
        let is_left_out =
            |&at: &usize| self.wants(at) && !self.given[at].get() && self.inputs[at].dtype() != DType::Unknown;
        match (0..self.inputs.len()).find(is_left_out) {
            Some(at) => {
                Err(Error::unsupported(format_args!("the gradient by input {at} of {:?} is not implemented", self.op)))
            }
            None => Ok(()),
        }
    }

    /// Leaves the step to a rule that is applied during the run.
    pub(super) fn defer(
        &self,
        needs_outputs: bool,
        rule: impl Fn(&BackwardStep) -> Result<()> + Send + Sync + 'static,
    ) -> Result<()> {
        let wanted = self.wanted.clone();
        let outputs = if needs_outputs { &self.outputs[..] } else { &[] };
        let (output_count, has_gradient): (_, Vec<bool>) =
            (outputs.len(), self.gradients.iter().map(Option::is_some).collect());
        let places: Vec<usize> = (0..wanted.len()).filter(|&at| wanted[at]).collect();
        let declared = places.iter().map(|&at| gradient_fact(&self.inputs[at].fact())).collect();
        let op = self.op.clone();
        let deferred = Deferred::new(self.builder.origin(), declared, move |_, all| {
            let (inputs, rest) = all.split_at(wanted.len());
            let outputs = rest[..output_count].to_vec();
            let mut given = rest[output_count..].iter().copied();
            let gradients = has_gradient.iter().map(|&has| has.then(|| given.next()).flatten()).collect();
            let still_wanted = inputs.iter().zip(&wanted).map(|(x, &is_wanted)| is_wanted && x.dtype().has_gradient());
            let step = BackwardStep::of(op.clone(), inputs.to_vec(), outputs, gradients, still_wanted.collect());
            if step.wanted.contains(&true) {
                rule(&step)?;
            }
            let sums = step.sums.into_inner();
            inputs.iter().zip(&wanted).filter(|pair| *pair.1).map(|(&x, _)| sums.total(x)).collect()
        });
        let operands: Values =
            self.inputs.iter().chain(outputs).chain(self.gradients.iter().flatten()).copied().collect();
        places
            .into_iter()
            .zip(self.builder.emit(deferred, &operands)?)
            .for_each(|(at, gradient)| self.give(at, || gradient));
        Ok(())
    }

    pub(super) fn wants(&self, input: usize) -> bool {
        self.wanted.get(input) == Some(&true)
    }

    /// The first input, the first output and that output's gradient.
    pub(super) fn main(&self) -> [Value<'b>; 3] {
        [self.inputs[0], self.outputs[0], self.gradient(0)]
    }

    /// An output's gradient, or zeros.
    pub(super) fn gradient(&self, output: usize) -> Value<'b> {
        self.gradients[output].unwrap_or_else(|| self.builder.or_void(zeros_like(self.outputs[output])))
    }

    /// Adds to an input's gradient, if that is wanted.
    pub(super) fn give(&self, input: usize, gradient: impl FnOnce() -> Value<'b>) {
        if self.wants(input) {
            let x = self.inputs[input];
            let gradient = gradient();
            self.given[input].set(true);
            self.builder.or_void(self.sums.borrow_mut().add(x, gradient).map(|()| x));
        }
    }

    /// Like [`Self::give`], for an input that was broadcast.
    pub(super) fn give_summed(&self, input: usize, gradient: impl FnOnce() -> Value<'b>) {
        self.give(input, || {
            let x = self.inputs[input];
            let gradient = gradient();
            let has_same_shape = x.fact().dims.is_some_and(|dims| Some(dims) == gradient.fact().dims);
            if has_same_shape { gradient } else { self.builder.apply(SumTo, &[gradient, x.shape()]) }
        });
    }

    /// Changes an input's gradient so far. A part of it can thus be added to in place, at the cost of that part alone.
    pub(super) fn update(&self, input: usize, change: impl FnOnce(Value<'b>) -> Value<'b>) {
        if self.wants(input) {
            let x = self.inputs[input];
            let sum = change(self.builder.or_void(self.sums.borrow().total(x)));
            self.given[input].set(true);
            self.sums.borrow_mut().set(x.wire(), sum);
        }
    }
}
