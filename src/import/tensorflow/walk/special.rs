//! The operators that need more than their inputs and attributes: variables, the checkpoint, or the model's assets.

use super::emit::{Emitter, Slot, Slots};
use super::variables::DECLARATIONS;
use crate::error::Result;
use crate::import::rule::Values;
use crate::import::tensorflow::checkpoint::Saved;
use crate::import::tensorflow::program::needs_no_value;
use crate::import::tensorflow::rules::ON_VARIABLES;
use crate::tensor::DType;

/// Imports the node with this index, or gives `None` to leave it to its ordinary rule.
type Import = for<'b> fn(&Emitter<'_, 'b>, usize) -> Result<Option<Slots<'b>>>;

const RULES: &[(&[&str], Import)] = &[
    (DECLARATIONS, |emitter, node| emitter.declare_variable(node).map(Some)),
    (ON_VARIABLES, |emitter, node| emitter.use_variable(node).map(Some)),
    (&["Identity", "RefIdentity"], snapshot),
    (&["RestoreV2"], restore),
    (&["ReadFile"], read_asset),
    (&["InitializeTableFromTextFile", "InitializeTableFromTextFileV2"], table_from_asset),
    (&["Shape"], shape_of_ragged_rows),
    (&["Placeholder", "PlaceholderV2"], placeholder_without_value),
];

/// The outputs of a node that one of these rules imports.
pub(super) fn import<'b>(emitter: &Emitter<'_, 'b>, node: usize) -> Result<Option<Slots<'b>>> {
    let operator = emitter.flat.operator(node);
    match RULES.iter().find(|(names, _)| names.contains(&operator)) {
        Some((_, import)) => import(emitter, node),
        None => Ok(None),
    }
}

fn slots(values: Values) -> Result<Option<Slots>> {
    Ok(Some(values.into_iter().map(Slot::Value).collect()))
}

/// TensorFlow's snapshot of a variable shares its memory, and graphs rely on seeing later assignments in it.
fn snapshot<'b>(emitter: &Emitter<'_, 'b>, node: usize) -> Result<Option<Slots<'b>>> {
    let &[input] = &emitter.flat.nodes[node].inputs[..] else { return Ok(None) };
    let slot = emitter.slot(input)?;
    Ok(matches!(slot, Slot::Reference(_)).then(|| Slots::from_buf([slot])))
}

fn restore<'b>(emitter: &Emitter<'_, 'b>, node: usize) -> Result<Option<Slots<'b>>> {
    let [keys, slices] = emitter.inputs(node)?[..] else { return Ok(None) };
    let saved = Saved::listed(&keys.known_value()?, &slices.known_value()?)?;
    Ok(Some(saved.into_iter().map(|saved| Slot::Saved(saved.into())).collect()))
}

fn read_asset<'b>(emitter: &Emitter<'_, 'b>, node: usize) -> Result<Option<Slots<'b>>> {
    let [name] = emitter.inputs(node)?[..] else { return Ok(None) };
    slots(vec![emitter.variables.assets().read(name)?])
}

/// No ordinary rule opens files, so this one is given the contents as a third input.
fn table_from_asset<'b>(emitter: &Emitter<'_, 'b>, node: usize) -> Result<Option<Slots<'b>>> {
    let [table, name] = emitter.inputs(node)?[..] else { return Ok(None) };
    slots(emitter.by_rule(node, vec![table, name, emitter.variables.assets().read(name)?])?)
}

/// TensorFlow has a vector of variants where we have a list.
fn shape_of_ragged_rows<'b>(emitter: &Emitter<'_, 'b>, node: usize) -> Result<Option<Slots<'b>>> {
    let &[rows] = &emitter.flat.nodes[node].inputs[..] else { return Ok(None) };
    if emitter.flat.operator(rows.0) != "RaggedTensorToVariant" {
        return Ok(None);
    }
    let dtype = emitter.flat.attribute(node, "out_type").map_or(Ok(DType::I32), |dtype| dtype.to())?;
    slots(vec![emitter.value(rows)?.list_len().flatten().cast(dtype)])
}

fn placeholder_without_value<'b>(emitter: &Emitter<'_, 'b>, node: usize) -> Result<Option<Slots<'b>>> {
    if !needs_no_value(emitter.flat.nodes[node].def) {
        return Ok(None);
    }
    let dtype = emitter.flat.attribute(node, "dtype").map_or(Ok(DType::Unknown), |dtype| dtype.to())?;
    slots(vec![if dtype == DType::Unknown { emitter.builder.list(&[]) } else { emitter.builder.zero(dtype) }])
}
