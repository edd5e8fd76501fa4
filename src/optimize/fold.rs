//! Computes what depends only on constants.

use super::editor::Rule;
use super::term::Term;
use crate::builder::Value;
use crate::graph::{Action, Context, RunState};
use crate::limits;
use crate::tensor::Tensor;

/// A result may have this many elements more than its inputs. A larger one is cheaper to make in each run than to keep.
const GROWTH: usize = 1 << 16;

pub(super) const RULES: &[Rule] = &[Rule::Many(fold)];

fn fold(term: Term) -> Option<Vec<Value>> {
    let known: Option<Vec<Tensor>> = term.siblings().map(Term::constant).collect();
    let tensors = known.or_else(|| evaluate(term))?;
    Some(tensors.into_iter().map(|tensor| term.builder().constant(tensor)).collect())
}

fn evaluate(term: Term) -> Option<Vec<Tensor>> {
    let Action::Op(op) = &term.node()?.action else { return None };
    let mut inputs: Vec<Tensor> = term.inputs().map(Term::constant).collect::<Option<_>>()?;
    // Packed weights of 2 bits unpack to four times as many elements.
    let most = 4 * inputs.iter().map(Tensor::len).sum::<usize>() + GROWTH;
    let is_modest = |output: Term| {
        let fact = output.fact();
        !fact.dtype.is_container() && fact.len().size().is_some_and(|len| len <= most)
    };
    if !term.siblings().all(is_modest) || limits::check().is_err() {
        return None;
    }
    // If it fails, the node stays, and a run that gets there reports the fault.
    let outputs = Context::new(term.team(), &mut RunState::default()).evaluate(op.as_ref(), &mut inputs).ok()?;
    Some(outputs.into_vec())
}
