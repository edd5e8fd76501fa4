//! Gradients that come from differentiating an expression which gives a node's outputs.
//!
//! Like those of loops and branches, they start a backward pass of their own inside the present one.

use super::step::{Backward, BackwardStep};
use super::{Values, differentiate};
use crate::builder::{Builder, Value};
use crate::deferred::{Deferred, Recipe};
use crate::error::{Error, Pending, Result};
use crate::graph::{Effect, Node};

/// The gradient of a node that is built in the run builds that node again, and differentiates it.
impl Backward for Deferred {
    fn backward(&self, step: &BackwardStep) -> Result<()> {
        let recipe: Recipe = self.recipe();
        step.defer(false, move |step| {
            step.through(|builder, inputs| {
                let is_wanted =
                    |wire: usize| inputs.iter().enumerate().any(|(at, x)| x.wire().0 == wire && step.wants(at));
                let outputs = recipe(builder, inputs).map_err(|error| match error.pending() {
                    Some(Pending::Value(wire)) if is_wanted(wire) => {
                        Error::unsupported("the gradient by a setting of this operator is not implemented")
                    }
                    _ => error,
                })?;
                if builder.any_node(has_state) {
                    return Err(Error::unsupported(
                        "the gradient is not implemented for an operator that has a state \
                         and needs shapes that depend on the data",
                    ));
                }
                Ok(outputs)
            })
        })
    }
}

fn has_state(node: &Node) -> bool {
    node.action.has_effect(&|effect| matches!(effect, Effect::ReadsState | Effect::ChangesState | Effect::DrawsRandom))
}

impl<'b> BackwardStep<'b> {
    /// Takes the gradients from those of a composite that gives the same outputs from the same inputs.
    pub(super) fn through(&self, build: impl Fn(&'b Builder, &[Value<'b>]) -> Result<Values<'b>>) -> Result<()> {
        let wanted: Vec<usize> = (0..self.inputs.len()).filter(|&at| self.wants(at)).collect();
        let gradients = self.builder.apart(&mut || {
            let mut inputs = self.inputs.clone();
            wanted.iter().for_each(|&at| inputs[at] = inputs[at].watched());
            let outputs = build(self.builder, &inputs)?.into_iter().zip(&self.gradients);
            let seeds: Vec<_> = outputs.filter_map(|(output, gradient)| Some((output, (*gradient)?))).collect();
            differentiate(self.builder, &seeds, &wanted.iter().map(|&at| inputs[at]).collect::<Vec<_>>())
        })?;
        wanted.into_iter().zip(gradients).for_each(|(at, gradient)| self.give(at, || gradient));
        Ok(())
    }
}
