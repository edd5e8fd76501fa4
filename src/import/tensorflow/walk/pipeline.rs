//! Finds a model's real inputs in a graph that was frozen with its training job's input pipeline.

use super::flat::{Flat, Outlet};
use crate::graph::Fact;
use crate::import::attributes::Attribute;
use crate::import::tensorflow::proto::NodeDef;
use crate::import::tensorflow::refused::is_of_pipeline;
use crate::import::tensorflow::rules::declared_fact;
use crate::import::tensorflow::tensor::attribute;

impl Flat<'_> {
    /// The tensors to feed so that no pipeline is needed: placeholders whose default comes from one, and else what
    /// the pipeline itself gives.
    pub(crate) fn pipeline_ends(&self) -> Vec<Outlet> {
        let is_pipeline = |node: usize| is_of_pipeline(self.operator(node)) && !self.rules().has(self.operator(node));
        if !(0..self.nodes.len()).any(is_pipeline) {
            return Vec::new();
        }
        let mut follows = vec![false; self.nodes.len()];
        for &node in &self.order {
            follows[node] = is_pipeline(node) || self.nodes[node].inputs.iter().any(|input| follows[input.0]);
        }
        let mut ends = Vec::new();
        let mut is_seen = vec![false; self.nodes.len()];
        let mut pending = self.roots.clone();
        while let Some(outlet @ (node, _)) = pending.pop() {
            if is_pipeline(node) || (follows[node] && self.operator(node) == "PlaceholderWithDefault") {
                ends.push(outlet);
            } else if follows[node] && !std::mem::replace(&mut is_seen[node], true) {
                pending.extend(&self.nodes[node].inputs);
            }
        }
        ends.sort_unstable();
        ends.dedup();
        ends
    }

    /// `node`, or `node:N` for a later output.
    pub(crate) fn tensor_name(&self, (node, output): Outlet) -> String {
        let name = self.origin(node).name;
        if output == 0 { name.to_string() } else { format!("{name}:{output}") }
    }
}

/// What a node of a pipeline says of one of its outputs.
pub(crate) fn pipeline_fact(node: &NodeDef, output: usize) -> Option<Fact> {
    let entry = |name| match attribute(node.attr.get(name)?) {
        Attribute::List(entries) => entries.get(output).cloned(),
        _ => None,
    };
    let dtype = entry("output_types").or_else(|| entry("component_types"));
    is_of_pipeline(&node.op).then(|| declared_fact(dtype, entry("output_shapes"), i64::MAX))
}
