//! Constant folding.
//!
//! A small result is computed at once. A large one becomes a [`Constant`], whose values a layer or
//! [`share_constants`] asks for only if the model's store lacks them.

use foldhash::HashMap;

use super::Target;
use super::editor::Rule;
use super::term::Term;
use crate::builder::{Builder, SMALL, Value};
use crate::error::{ErrorKind, Result};
use crate::graph::{self, Action, Block, Fact, Graph, Wire};
use crate::limits;
use crate::ops::{Dequantize, Transpose};
use crate::tensor::Tensor;
use crate::weights::Constant;

/// A result may have this many elements more than its inputs. A larger one is cheaper to make in each run than to keep.
const GROWTH: usize = 1 << 16;

pub(super) const RULES: &[Rule] = &[Rule::Many(fold)];

fn fold(term: Term) -> Option<Vec<Value>> {
    let builder = term.builder();
    let as_constants = |tensors: Vec<Tensor>| tensors.into_iter().map(|tensor| builder.constant(tensor)).collect();
    if let Some(known) = term.siblings().map(Term::known).collect() {
        return Some(as_constants(known));
    }
    let node = term.node()?;
    let Action::Op(op) = &node.action else { return None };
    if term.op::<Constant>().is_some() || !term.inputs().all(Term::is_constant) {
        return None;
    }
    let inputs: Vec<Constant> = term.inputs().map(Term::weights).collect::<Option<_>>()?;
    // Packed weights of 2 bits unpack to four times as many elements.
    let most = 4 * inputs.iter().map(Constant::len).sum::<usize>() + GROWTH;
    let is_modest = |output: Term| {
        let fact = output.fact();
        !fact.dtype.is_container() && fact.known_len().is_some_and(|len| len <= most)
    };
    if !term.siblings().all(is_modest) || limits::check().is_err() {
        return None;
    }
    let result = term.fact();
    // Quantised weights of any size stay recognisable, also through the transposition that an importer adds.
    let keeps_codes = Dequantize::gives_weights(op.as_ref(), &result)
        || (term.op::<Transpose>().is_some() && inputs[0].recipe().is_some());
    if node.outputs.len() == 1
        && (result.known_len()? > SMALL || keeps_codes)
        && let Some(delayed) = Constant::delayed(op, &inputs, &result, &node.origin)
    {
        return Some(vec![builder.apply(delayed, &[])]);
    }
    // If it fails, the node stays, and a run that gets there reports the fault.
    let team = term.target().team;
    let values = inputs.iter().map(|input| input.value(team).ok()).collect::<Option<_>>()?;
    Some(as_constants(graph::fold(op.as_ref(), values, team).ok()?.into_vec()))
}

/// Adds a constant to a graph.
pub(super) fn emit(builder: &Builder, constant: Constant) -> Value<'_> {
    match constant.given() {
        Some(tensor) => builder.constant(tensor.clone()),
        None => builder.apply(constant, &[]),
    }
}

/// The constants of a graph, for passes that are no sweeps.
pub(super) struct Constants(HashMap<Wire, Constant>);

impl Constants {
    pub(super) fn of(block: &Block) -> Self {
        let mut constants = Self(HashMap::default());
        constants.add(block);
        constants
    }

    fn add(&mut self, block: &Block) {
        for node in &block.nodes {
            if let Some(constant) = node.op::<Constant>() {
                self.0.insert(node.outputs[0], constant.clone());
            }
            for inner in node.action.blocks() {
                self.add(inner);
            }
        }
    }

    pub(super) fn get(&self, value: Value) -> Option<Constant> {
        self.0.get(&value.wire()).cloned().or_else(|| value.fact().value().cloned().map(Constant::from))
    }
}

/// Replaces each large constant by the store's tensor of the same values, so that all graphs of a model have one copy.
pub(crate) fn share_constants(graph: &mut Graph, target: Target) -> Result<()> {
    share_in(&mut graph.body, &mut graph.facts, target)
}

fn share_in(block: &mut Block, facts: &mut [Fact], target: Target) -> Result<()> {
    for node in &mut block.nodes {
        for inner in node.action.blocks_mut() {
            share_in(inner, facts, target)?;
        }
        let constant = match (&node.action, node.op::<Constant>()) {
            (_, Some(constant)) => constant.clone(),
            (Action::Const(tensor), _) if tensor.len() > SMALL => tensor.clone().into(),
            _ => continue,
        };
        match target.weights.get_or_make(constant.id(target.weights), || constant.value(target.team)) {
            Ok(shared) => {
                facts[node.outputs[0].0] = Fact::of(&shared);
                node.action = Action::Const(Tensor::clone(&shared));
            }
            // The node stays, and a run that gets there reports the fault.
            Err(error) if matches!(error.kind(), ErrorKind::Invalid | ErrorKind::Unsupported) => {}
            Err(error) => return Err(error),
        }
    }
    Ok(())
}
