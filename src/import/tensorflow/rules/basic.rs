//! Inputs, constants, and operators that pass their inputs on.

use crate::builder::Value;
use crate::error::Result;
use crate::import::node::Node;
use crate::import::rule::{Rule, rule, rule_many, structural};

pub(super) const RULES: &[Rule] = &[
    structural(&["Placeholder", "PlaceholderV2"]),
    rule(&["Const", "HostConst"], constant),
    rule(&["Identity", "RefIdentity", "Snapshot", "DeepCopy", "GuaranteeConst"], |node| node.input(0)),
    rule(&["StopGradient"], |node| Ok(node.input(0)?.stop_gradient())),
    rule(&["PreventGradient"], prevent_gradient),
    rule(&["PlaceholderWithDefault"], annotated),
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

fn annotated(node: Node) -> Result<Value> {
    node.ignore("dtype|shape");
    node.input(0)
}
