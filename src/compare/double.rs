//! Turns a graph into one that computes in double precision.

use std::collections::BTreeSet;
use std::sync::Arc;

use crate::error::Result;
use crate::graph::{Action, Block, Context, Fact, Facts, Graph, Handling, Op, Tensors, equal_by_identity};
use crate::ops::{Bitcast, Cast};
use crate::tensor::{DType, Tensor};

/// An operator whose inputs are first converted to these types. Constants are thus never held in both precisions.
#[derive(Debug)]
struct Converting {
    op: Arc<dyn Op>,
    inputs: Vec<DType>,
}

/// Floats of 8 bits or fewer are codes that a model chose, not a precision that it put up with.
fn wide(dtype: DType) -> DType {
    match dtype {
        DType::F16 | DType::BF16 | DType::F32 => DType::F64,
        DType::C64 => DType::C128,
        other => other,
    }
}

/// Gives the file's operators of which some step stays in its own precision. The graph's facts no longer hold, so it
/// must not be optimised.
pub(super) fn widen(graph: &mut Graph) -> BTreeSet<String> {
    let mut kept = BTreeSet::new();
    widen_block(&mut graph.body, &graph.facts, &mut kept);
    kept
}

fn widen_block(block: &mut Block, facts: &[Fact], kept: &mut BTreeSet<String>) {
    for node in &mut block.nodes {
        node.action.blocks_mut().for_each(|inner| widen_block(inner, facts, kept));
        let Action::Op(op) = &node.action else { continue };
        let own: Vec<&Fact> = node.inputs.iter().map(|wire| &facts[wire.0]).collect();
        let widened = |fact: &&Fact| {
            if wide(fact.dtype) == fact.dtype { (*fact).clone() } else { fact.retyped(wide(fact.dtype)) }
        };
        let types = || node.inputs.iter().chain(&node.outputs).map(|wire| facts[wire.0].dtype);
        let op = op.downcast::<Cast>().map_or_else(|| op.clone(), |cast| Arc::new(Cast(wide(cast.0))));
        // Variables, tables and lists outlive the operator, and have types of their own.
        let is_bound = op.has_effects()
            || op.downcast::<Bitcast>().is_some()
            || types().any(|dtype| dtype.is_container() || dtype == DType::Unknown);
        let goes_wide = !is_bound && op.infer(&own.iter().map(widened).collect::<Vec<_>>()).is_ok();
        if !goes_wide && own.iter().any(|fact| wide(fact.dtype) != fact.dtype) {
            kept.insert(node.origin.operator.to_string());
        }
        let inputs = own.iter().map(|fact| if goes_wide { wide(fact.dtype) } else { fact.dtype }).collect();
        node.action = Action::Op(Arc::new(Converting { op, inputs }));
    }
}

equal_by_identity!(Converting);

impl Op for Converting {
    fn infer(&self, inputs: &[Fact]) -> Result<Facts> {
        self.op.infer(&inputs.iter().zip(&self.inputs).map(|(fact, &dtype)| fact.retyped(dtype)).collect::<Vec<_>>())
    }

    fn eval(&self, cx: &mut Context, inputs: &mut [Tensor]) -> Result<Tensors> {
        for (input, &dtype) in inputs.iter_mut().zip(&self.inputs) {
            if input.dtype() != dtype && wide(input.dtype()) == wide(dtype) {
                *input = input.cast(dtype)?;
            }
        }
        cx.evaluate(self.op.as_ref(), inputs)
    }

    fn handling(&self) -> Handling {
        Handling::Unchecked
    }
}
