//! Lets a convolution do the arithmetic with constants that stands before and after it, such as PReLU, fake quantisation
//! or a batch norm that can't be folded. The steps keep their order and their rounding.

use defrost_kernels::{Activation, Function, Operation, Step, Steps};

use super::editor::Rule;
use super::joined::channel_parts;
use super::term::Term;
use crate::builder::Value;
use crate::limits;
use crate::ops::fused::{DepthwiseBlock, Formula, GatheringLayer, Geometry, PackedLayer, Pointwise};

pub(super) const RULES: &[Rule] = &[Rule::One(after_convolution), Rule::One(before_convolution)];

/// Vectors run across the channels, so with fewer a pass of its own is faster.
const FEWEST_CHANNELS: usize = 8;
const MOST_CHANNELS: usize = 1 << 16;
const MOST_STEPS: usize = 12;

fn after_convolution(term: Term) -> Option<Value> {
    let x = chain_input(term)?.sole()?;
    let extended = |layer: &PackedLayer| {
        let is_convolution = layer.is_float() && !matches!(layer.geometry, Geometry::Dense { .. });
        let channels = x.fact().dim(-1).size().filter(|&channels| is_convolution && channels == layer.channels())?;
        let earlier = layer.epilogue.steps.as_ref().map_or(&[][..], |steps| steps.as_slice());
        let steps = [earlier, &chain(term, x, channels)?].concat();
        let mut layer = layer.clone();
        layer.epilogue.steps = Some((steps.len() <= MOST_STEPS).then(|| Steps::new(channels, steps).into())?);
        Some(layer)
    };
    let builder = term.builder();
    if let Some(block) = x.op::<DepthwiseBlock>() {
        let mut block = block.clone();
        let last = block.project.as_mut().unwrap_or(&mut block.depthwise);
        *last = extended(last)?;
        return Some(builder.apply(block, &x.input_values()));
    }
    if let Some(GatheringLayer { steps, layer }) = x.op() {
        return Some(
            builder.apply(GatheringLayer { steps: steps.clone(), layer: extended(layer)? }, &x.input_values()),
        );
    }
    Some(builder.apply(extended(x.op()?)?, &x.input_values()))
}

fn before_convolution(term: Term) -> Option<Value> {
    let layer = term.op::<PackedLayer>().filter(|layer| layer.is_float() && layer.is_pointwise())?;
    let changed = term.input(0).sole().filter(|_| !layer.epilogue.has_residual)?;
    let x = chain_input(changed)?;
    let channels = x.fact().dim(-1).size()?;
    let steps = Steps::new(channels, chain(changed, x, channels)?);
    Some(term.builder().apply(GatheringLayer { steps, layer: layer.clone() }, &channel_parts(x)))
}

/// For arithmetic on one tensor and constants, that tensor.
fn chain_input(term: Term) -> Option<Term> {
    if term.op::<Pointwise>().is_none() {
        term.f32()?.activation()?;
    }
    let mut variables = term.inputs().filter(|input| !input.is_constant());
    variables.next().filter(|_| variables.next().is_none())
}

/// The steps that lead from `x` to `term`.
fn chain(term: Term, x: Term, channels: usize) -> Option<Vec<Step>> {
    // Each layer keeps its constants, and a small file can have many wide layers.
    limits::check().ok().filter(|()| (FEWEST_CHANNELS..=MOST_CHANNELS).contains(&channels))?;
    let mut chain = Chain { term, x, channels, steps: Vec::new() };
    match term.op() {
        Some(Pointwise(formula)) => chain.add_formula(formula)?,
        None => chain.add_activation(term.activation()?.1)?,
    }
    Some(chain.steps)
}

struct Chain<'e> {
    term: Term<'e>,
    x: Term<'e>,
    channels: usize,
    steps: Vec<Step>,
}

impl Chain<'_> {
    fn add_formula(&mut self, formula: &Formula) -> Option<()> {
        match formula {
            Formula::Input(index) => (self.term.input(*index) == self.x).then_some(()),
            Formula::Map(Function::Floor, inner) => {
                self.add_formula(inner)?;
                self.steps.push(Step::Floor);
                Some(())
            }
            Formula::Activate(activation, inner) => {
                self.add_formula(inner)?;
                self.add_activation(*activation)
            }
            Formula::Combine(operation, sides) => {
                let commutes = matches!(operation, Operation::Add | Operation::Mul | Operation::Max | Operation::Min);
                let (inner, constants) = match self.constants(&sides[1]) {
                    Some(constants) => (&sides[0], constants),
                    None => (&sides[1], self.constants(&sides[0]).filter(|_| commutes)?),
                };
                self.add_formula(inner)?;
                self.add(*operation, constants)
            }
            _ => None,
        }
    }

    fn add_activation(&mut self, activation: Activation) -> Option<()> {
        if let Activation::LeakyRelu(slope) = activation {
            return self.add(Operation::Leak, vec![slope; self.channels]);
        }
        let [min, max] = activation.limits()?;
        if min != f32::NEG_INFINITY {
            self.add(Operation::Max, vec![min; self.channels])?;
        }
        if max != f32::INFINITY {
            self.add(Operation::Min, vec![max; self.channels])?;
        }
        Some(())
    }

    fn add(&mut self, operation: Operation, constants: Vec<f32>) -> Option<()> {
        let are_numbers = !constants.iter().any(|constant| constant.is_nan());
        are_numbers.then(|| self.steps.push(Step::Combine(operation, constants.into())))
    }

    fn constants(&self, formula: &Formula) -> Option<Vec<f32>> {
        match *formula {
            Formula::Number(number) => Some(vec![number; self.channels]),
            Formula::Input(index) => self.term.input(index).per_channel(self.x, self.channels),
            _ => None,
        }
    }
}
