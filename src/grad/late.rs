//! Parts of a gradient that can be built only during the run, when a type, a rank or a size is known.

use super::step::{Backward, BackwardStep};
use super::{Values, differentiate};
use crate::builder::{Builder, Value};
use crate::deferred::{Deferred, Recipe};
use crate::error::{Error, Pending, Result};
use crate::graph::{Effect, Fact, Node};
use crate::tensor::DType;

pub(super) fn known_type(x: Value) -> Result<DType> {
    Some(x.dtype()).filter(|&dtype| dtype != DType::Unknown).ok_or_else(|| Error::not_yet_known(Pending::Shape))
}

/// `None`, with all that was built taken back, if `build` needs something that only a run will know.
pub(super) fn attempt<T>(builder: &Builder, build: impl FnOnce() -> Result<T>) -> Result<Option<T>> {
    builder.check(Ok(()))?;
    let mark = builder.mark();
    let built = build();
    match builder.check(built) {
        Err(error) if error.pending().is_some() => {
            builder.rewind(mark);
            Ok(None)
        }
        built => built.map(Some),
    }
}

/// Follows the recipe now if it can, and else in the run. Its results fit `declared`.
pub(super) fn now_or_later<'b>(
    builder: &'b Builder,
    inputs: &[Value<'b>],
    declared: Vec<Fact>,
    recipe: impl for<'a> Fn(&'a Builder, &[Value<'a>]) -> Result<Values<'a>> + Send + Sync + 'static,
) -> Result<Values<'b>> {
    match attempt(builder, || recipe(builder, inputs))? {
        Some(values) => Ok(values),
        None => builder.emit(Deferred::new(builder.origin(), declared, recipe), inputs),
    }
}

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
                if builder.any_node(changes_state) {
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

fn changes_state(node: &Node) -> bool {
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
