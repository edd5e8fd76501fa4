//! Lets convolutions write their results straight into the concatenation that joins them.

use super::editor::Rule;
use super::term::Term;
use crate::builder::Value;
use crate::ops::Concat;
use crate::ops::fused::{Geometry, JoinedLayers, PackedLayer};

pub(super) const RULES: &[Rule] = &[Rule::One(join_layers)];

const MOST_PARTS: usize = 64;
/// Narrower parts would share most of their lines of cache, and so write each many times.
const FEWEST_CHANNELS: usize = 16;

fn joins_channels(term: Term) -> bool {
    term.op::<Concat>().is_some_and(|concat| term.is_last_axis(concat.axis))
}

/// The tensors whose channels make this one, through concatenations of concatenations.
pub(super) fn channel_parts(term: Term) -> Vec<Value> {
    let mut parts = Vec::new();
    let mut pending = vec![term];
    // The bound also ends a long chain of concatenations that have one input each.
    let mut openings = MOST_PARTS;
    while let Some(part) = pending.pop() {
        let is_wide = |input: Term| input.fact().dim(-1).size() >= Some(FEWEST_CHANNELS);
        let has_room = openings > 0 && parts.len() + pending.len() + part.inputs().count() <= MOST_PARTS;
        if has_room && joins_channels(part) && part.inputs().all(is_wide) {
            openings -= 1;
            pending.extend(part.inputs().collect::<Vec<_>>().into_iter().rev());
        } else {
            parts.push(part.value());
        }
    }
    parts
}

fn join_layers(term: Term) -> Option<Value> {
    term.f32().filter(|&term| joins_channels(term) && term.inputs().count() <= MOST_PARTS)?;
    let mut layers = Vec::new();
    let mut inputs = Vec::new();
    for part in term.inputs() {
        if let Some(JoinedLayers(inner)) = part.sole().and_then(Term::op)
            && layers.len() + inner.len() <= MOST_PARTS
        {
            layers.extend_from_slice(inner);
            inputs.extend(part.input_values());
            continue;
        }
        let layer = part.sole().and_then(Term::op).filter(|layer| can_write_in_place(layer));
        inputs.push(if layer.is_some() { part.input(0) } else { part }.value());
        layers.push(layer.cloned());
    }
    layers.iter().any(Option::is_some).then(|| term.builder().apply(JoinedLayers(layers), &inputs))
}

fn can_write_in_place(layer: &PackedLayer) -> bool {
    let is_plain = matches!(layer.geometry, Geometry::Conv(_)) && !layer.epilogue.has_residual;
    is_plain && layer.filter().is_some() && layer.channels() >= FEWEST_CHANNELS
}
