//! Reverse-mode differentiation, from graph to graph.
//!
//! The nodes of the block under construction are visited backwards, and each one's rule adds the nodes that take the
//! gradients of its outputs to those of its inputs. These are ordinary nodes, so a gradient has a gradient too.
//!
//! For complex numbers the convention is TensorFlow's: a gradient is the slope along the real part, plus `i` times that
//! along the imaginary part.

mod composite;
mod control;
mod late;
mod relevance;
mod rules;
mod step;
mod sums;
mod tape;
#[cfg(test)]
mod tests;

use self::relevance::Relevance;
use self::step::BackwardStep;
use self::sums::Sums;
use crate::builder::{Builder, Value};
use crate::error::{Error, Result};
use crate::graph::{Action, Block, Node, Origin, Wire};
use crate::ops::gradient::{GradientList, Upstream};
use crate::tensor::DType;

type Values<'b> = Vec<Value<'b>>;

/// The gradients of `sum(of * upstream)` by each of `wrt`. Without an `upstream`, those of `sum(of)`.
///
/// What lies between them must be in the builder's current block. To take a gradient by a constant, use
/// [`Value::watched`] in its place.
pub(crate) fn gradients<'b>(of: Value<'b>, upstream: Option<Value<'b>>, wrt: &[Value<'b>]) -> Result<Values<'b>> {
    let builder = of.builder();
    let inputs = [&[of], upstream.as_slice()].concat();
    let declared = vec![sums::gradient_fact(&of.fact())];
    let seed = late::now_or_later(builder, &inputs, declared, |_, inputs| Ok(vec![seed(inputs[0], inputs.get(1))?]))?;
    let found = differentiate(builder, &[(of, seed[0])], wrt)?;
    let complete = |(gradient, &x): (Value<'b>, &Value<'b>)| {
        let declared = vec![x.fact().form()];
        Ok(late::now_or_later(builder, &[gradient, x], declared, |_, pair| Ok(vec![complete(pair[0], pair[1])?]))?[0])
    };
    found.into_iter().zip(wrt).map(complete).collect()
}

/// Fails unless a gradient can be taken by values of this type.
pub(crate) fn check_type(dtype: DType) -> Result<()> {
    match dtype.has_gradient() {
        true => Ok(()),
        false => Err(Error::input(format_args!("it is {dtype}, and a gradient can be taken only by floats"))),
    }
}

fn seed<'b>(of: Value<'b>, upstream: Option<&Value<'b>>) -> Result<Value<'b>> {
    let builder = of.builder();
    let dtype = late::known_type(of)?;
    if dtype.is_container() {
        return Err(Error::input(format_args!("a gradient can be taken of a tensor, but not of a {dtype}")));
    }
    match upstream {
        Some(given) if dtype.has_gradient() && late::known_type(*given)? != dtype => {
            Err(Error::input(format_args!("the upstream gradient must be {dtype}, but it is {}", given.dtype())))
        }
        Some(&given) => Ok(builder.apply(Upstream, &[given, of.shape()])),
        None if dtype.has_gradient() => Ok(of.alike(1.0).broadcast(of.shape())),
        None => Ok(of),
    }
}

/// A gradient as the caller gets it: that of a list has all its items.
fn complete<'b>(gradient: Value<'b>, x: Value<'b>) -> Result<Value<'b>> {
    check_type(late::known_type(x)?)?;
    Ok(if x.dtype().is_container() { x.builder().apply(GradientList::Fill, &[gradient, x]) } else { gradient })
}

/// Each seed is a value and its gradient. If this fails, the block stays as it was.
fn differentiate<'b>(builder: &'b Builder, seeds: &[(Value<'b>, Value<'b>)], wrt: &[Value<'b>]) -> Result<Values<'b>> {
    builder.check(Ok(()))?;
    let original = builder.take_nodes();
    let relevant =
        Relevance::find(builder, &original, wrt.iter().map(|x| x.wire()), seeds.iter().map(|seed| seed.0.wire()));
    let pass = Pass { builder, relevant };
    let mut forward = original.clone();
    let backward = builder.block(&mut || {
        let mut sums = Sums::default();
        seeds.iter().try_for_each(|&(of, gradient)| pass.add(&mut sums, of.wire(), gradient))?;
        pass.sweep(&mut forward, &mut sums)?;
        wrt.iter().map(|&x| sums.total(x)).collect()
    });
    let mut backward: Block = backward.inspect_err(|_| builder.push_nodes(original))?;
    tape::tidy(builder, &mut backward);
    tape::measure_early(&mut forward, &[], &mut backward);
    builder.push_nodes(forward);
    builder.push_nodes(backward.nodes);
    Ok(backward.results.into_iter().map(|wire| builder.value(wire)).collect())
}

/// One backward pass.
struct Pass<'b> {
    builder: &'b Builder,
    relevant: Relevance,
}

impl<'b> Pass<'b> {
    /// Takes the gradients in `sums` back through the nodes, whose loops and branches are made to keep tapes.
    fn sweep(&self, nodes: &mut Vec<Node>, sums: &mut Sums<'b>) -> Result<()> {
        let mut constants = Vec::new();
        for node in nodes.iter_mut().rev() {
            let is_reached = node.outputs.iter().any(|&wire| sums.get(wire).is_some());
            if !is_reached || !node.inputs.iter().any(|&wire| self.relevant.has(wire)) {
                continue;
            }
            let origin = node.origin.clone();
            self.builder.set_origin(Origin::new(&origin.name, &format!("gradient of {}", origin.operator)));
            let done = match &node.action {
                Action::Op(op) => BackwardStep::new(self, op, node, sums).take(sums),
                Action::If(_) => self.through_branch(node, sums),
                Action::Loop(_) => self.through_loop(node, sums).map(|first| constants.extend(first)),
                Action::Const(_) => Ok(()),
            };
            self.builder.check(done).map_err(|error| error.at_node(&origin))?;
        }
        nodes.splice(..0, constants);
        Ok(())
    }

    fn add(&self, sums: &mut Sums<'b>, wire: Wire, gradient: Value<'b>) -> Result<()> {
        if self.relevant.has(wire) { sums.add(self.builder.value(wire), gradient) } else { Ok(()) }
    }
}
