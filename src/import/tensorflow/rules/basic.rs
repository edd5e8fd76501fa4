//! Inputs, constants, and operators that pass their inputs on.

use crate::builder::Value;
use crate::error::Result;
use crate::import::node::Node;
use crate::import::rule::{Rule, rule, rule_many, structural};
use crate::tensor::Tensor;

pub(super) const RULES: &[Rule] = &[
    structural(&["Placeholder", "PlaceholderV2"]),
    rule(&["Const", "HostConst"], constant),
    rule(&["Identity", "RefIdentity", "Snapshot", "DeepCopy", "GuaranteeConst"], |node| node.input(0)),
    rule(&["StopGradient"], |node| Ok(node.input(0)?.stop_gradient())),
    rule(&["PreventGradient"], prevent_gradient),
    rule(&["PlaceholderWithDefault"], placeholder_with_default),
    rule_many(&["IdentityN"], |node| node.all_inputs()),
    rule_many(&["NoOp"], |_| Ok(Vec::new())),
];

fn constant(node: Node) -> Result<Value> {
    node.ignore("dtype");
    Ok(node.constant(node.attr("value")?))
}

fn prevent_gradient(node: Node) -> Result<Value> {
    let reason = format!("the graph forbids a gradient here. {}", node.attr_or("message", String::new())?);
    Ok(node.input(0)?.refuse_gradient(&[], reason.trim_end()))
}

/// Whether an input's name is one that models give to their switch between training and inference.
pub(crate) fn is_training_flag(name: &str) -> bool {
    let name = name.rsplit('/').next().unwrap_or(name).to_lowercase();
    ["train", "phase", "dropout"].iter().any(|word| name.contains(word))
}

fn placeholder_with_default(node: Node) -> Result<Value> {
    node.ignore("dtype|shape");
    let default = node.input(0)?;
    let is_true = default.fact().value() == Some(&Tensor::scalar(true));
    if is_true && is_training_flag(node.name()) && node.builder().is_for_a_run() {
        let name = node.name();
        tracing::warn!("`{name}` is true by default, so the model runs as in training, with dropout: feed it false");
    }
    Ok(default)
}
