//! Makes each node of a graph read the references of its inputs, in place of what the nodes before it gave.

use std::collections::HashMap;
use std::sync::Arc;

use super::layout::transposed;
use crate::error::Result;
use crate::graph::{Action, Context, Fact, Facts, Graph, Handling, Node, Op, Tensors, Wire, equal_by_identity, one};
use crate::optimize::Tap;
use crate::tensor::{DType, Tensor};

/// Gives the reference if that can stand for the input, and else the input.
#[derive(Debug)]
struct Substitute(Option<Tensor>);

/// Moves each tap to where it sees its value just before the reference replaces it. The taps are in graph order.
pub(super) fn isolate(graph: &mut Graph, taps: &mut [Option<Tap>], references: &[Option<Tensor>]) {
    // A node that does nothing shares its input's wire, so a wire may have several taps.
    let mut by_wire = HashMap::<Wire, Vec<(&mut Tap, Substitute)>>::new();
    for (tap, reference) in taps.iter_mut().zip(references) {
        let Some(tap) = tap else { continue };
        let substitute = Substitute(reference.as_ref().and_then(|reference| as_on_wire(reference, tap)));
        by_wire.entry(tap.wire).or_default().push((tap, substitute));
    }
    for mut node in std::mem::take(&mut graph.body.nodes) {
        let mut substitutions = Vec::new();
        for output in &mut node.outputs {
            for (tap, substitute) in by_wire.remove(output).into_iter().flatten().rev() {
                tap.wire = Wire(graph.facts.len());
                graph.facts.push(Fact::any(DType::Unknown));
                let inputs = [tap.wire][..].into();
                let outputs = [*output][..].into();
                let action = Action::Op(Arc::new(substitute));
                substitutions.push(Node { action, inputs, outputs, origin: node.origin.clone() });
                *output = tap.wire;
            }
        }
        graph.body.nodes.push(node);
        graph.body.nodes.extend(substitutions.into_iter().rev());
    }
    // A reference may give a Reshape other sizes than were inferred, so every operator has to check its inputs.
    graph.facts.fill(Fact::any(DType::Unknown));
}

fn as_on_wire(reference: &Tensor, tap: &Tap) -> Option<Tensor> {
    let Some(layout) = &tap.layout else { return Some(reference.clone()) };
    transposed(reference, &layout.inverse().0).ok()
}

equal_by_identity!(Substitute);

impl Op for Substitute {
    fn infer(&self, inputs: &[Fact]) -> Result<Facts> {
        one(inputs[0].form())
    }

    fn eval(&self, _: &mut Context, inputs: &mut [Tensor]) -> Result<Tensors> {
        let own = inputs[0].take();
        let fits = |reference: &&Tensor| reference.shape() == own.shape() && !own.dtype().is_container();
        one(self.0.as_ref().filter(fits).and_then(|reference| reference.cast(own.dtype()).ok()).unwrap_or(own))
    }

    fn handling(&self) -> Handling {
        Handling::Unchecked
    }
}
