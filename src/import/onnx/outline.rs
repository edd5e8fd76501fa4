//! Describes the nodes of an ONNX graph.

use std::collections::HashSet;

use super::attribute::attribute;
use super::body::{Body, BodyNode, Definition, Needs};
use super::external::ExternalFiles;
use crate::import::outline::{FileNode, INITIALIZER, Role, text};

/// The needed nodes in the file's order, after the inputs and the initializers.
pub(super) fn file_nodes(body: &Body, needs: &Needs, fed: &[&str], files: &ExternalFiles) -> Vec<FileNode> {
    let inputs = fed.iter().map(|name| FileNode::leaf(name, "Input", Role::Input));
    let leaves = needs.leaves.iter().filter_map(|name| match body.definitions.get(name)? {
        Definition::Input => Some(FileNode::leaf(name, "Input", Role::Input)),
        _ => Some(FileNode::leaf(name, INITIALIZER, Role::Stored)),
    });
    let mut steps = needs.steps.clone();
    let fed = fed.iter().copied().collect();
    steps.sort_unstable();
    inputs.chain(leaves).chain(steps.into_iter().map(|step| describe(&body.steps[step], &fed, files))).collect()
}

fn describe(step: &BodyNode, fed: &HashSet<&str>, files: &ExternalFiles) -> FileNode {
    let plain = step.node.attribute.iter().map(|proto| (proto.name.clone(), text(&attribute(proto, files))));
    let graphs =
        step.graphs.iter().map(|(name, graph)| (name.clone(), format!("a graph of {} nodes", graph.body.steps.len())));
    let operator = step.operator();
    FileNode {
        name: step.label().to_owned(),
        role: if operator == "Constant" { Role::Stored } else { Role::Operator },
        operator,
        has_body: !step.graphs.is_empty(),
        attributes: plain.chain(graphs).collect(),
        inputs: step.reads().cloned().collect(),
        outputs: step.node.output.iter().filter(|name| !name.is_empty() && !fed.contains(&***name)).cloned().collect(),
    }
}
