//! Describes a node with the values that reach it.

use std::collections::BTreeMap;
use std::fmt;

use serde::Serialize;

use super::runner::Runner;
use crate::error::Result;
use crate::import::FileNode;
use crate::interchange::text::element_text;
use crate::tensor::{DType, Tensor};

/// A tensor of up to this many values is spelt out.
const MOST_VALUES: usize = 6;

#[derive(Serialize)]
pub(crate) struct NodeReport {
    pub(crate) node: String,
    pub(crate) operator: String,
    pub(crate) attributes: BTreeMap<String, String>,
    pub(crate) inputs: Vec<InputReport>,
}

#[derive(Serialize)]
pub(crate) struct InputReport {
    pub(crate) name: String,
    /// Its type and shape, and its values or their range.
    pub(crate) value: Option<String>,
    /// `None` if it was not compared.
    pub(crate) passed: Option<bool>,
}

impl NodeReport {
    /// `verdict` says whether a tensor has passed.
    pub(super) fn new(node: &FileNode, runner: Runner, verdict: impl Fn(&str) -> Option<bool>) -> Self {
        // The report is of use without the values too.
        let values = if node.inputs.is_empty() { Vec::new() } else { runner.fetch(&node.inputs).unwrap_or_default() };
        let operand = |(index, name): (usize, &String)| {
            let value = values.get(index).and_then(|tensor| summary(tensor).ok());
            InputReport { name: name.clone(), value, passed: verdict(name) }
        };
        Self {
            node: node.name.clone(),
            operator: node.operator.clone(),
            attributes: node.attributes.iter().cloned().collect(),
            inputs: node.inputs.iter().enumerate().map(operand).collect(),
        }
    }
}

fn summary(tensor: &Tensor) -> Result<String> {
    if !(tensor.dtype().is_real() || tensor.dtype() == DType::Bool) || tensor.is_empty() {
        return Ok(format!("{tensor:?}"));
    }
    if tensor.len() <= MOST_VALUES {
        let values: Vec<String> = (0..tensor.len()).map(|index| element_text(tensor, index)).collect::<Result<_>>()?;
        return Ok(format!("{tensor:?} = {}", values.join(" ")));
    }
    let values = tensor.floats()?;
    let extreme = |pick: fn(f64, f64) -> f64| values.iter().copied().fold(f64::NAN, pick) as f32;
    let nans = values.iter().filter(|value| value.is_nan()).count();
    let range = format!("{tensor:?} from {:?} to {:?}", extreme(f64::min), extreme(f64::max));
    Ok(if nans > 0 { format!("{range}, with {nans} NaN") } else { range })
}

impl fmt::Display for InputReport {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str(&self.name)?;
        self.value.iter().try_for_each(|value| write!(f, ": {value}"))?;
        self.passed.iter().try_for_each(|&passed| f.write_str(if passed { " (matches)" } else { " (differs)" }))
    }
}
