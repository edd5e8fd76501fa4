//! Drops the nodes that neither a result nor an effect needs.

use crate::graph::{Block, Content, Fact, Graph};
use crate::ops::Require;
use crate::tensor::DType;

pub(super) fn prune(graph: &mut Graph) {
    let mut is_needed = vec![false; graph.facts.len()];
    let holds = |condition: &Fact| condition.value().is_some_and(|truths| !truths.bytes().contains(&0));
    let always_holds: Vec<bool> = graph.facts.iter().map(|fact| fact.dtype == DType::Bool && holds(fact)).collect();
    prune_block(&mut graph.body, &always_holds, &mut is_needed);
    for (fact, _) in graph.facts.iter_mut().zip(is_needed).filter(|(_, is_needed)| !is_needed) {
        fact.content = Content::Unknown;
    }
}

fn prune_block(block: &mut Block, always_holds: &[bool], is_needed: &mut [bool]) {
    for wire in &block.results {
        is_needed[wire.0] = true;
    }
    block.nodes.reverse();
    block.nodes.retain_mut(|node| {
        let can_not_fail = node.op::<Require>().is_some() && always_holds[node.inputs[0].0];
        if !node.outputs.iter().any(|wire| is_needed[wire.0]) && (can_not_fail || !node.action.has_effects()) {
            return false;
        }
        for inner in node.action.blocks_mut() {
            prune_block(inner, always_holds, is_needed);
        }
        node.inputs.truncate(node.operands().len());
        node.inputs.extend(node.action.captures());
        for wire in &node.inputs {
            is_needed[wire.0] = true;
        }
        true
    });
    block.nodes.reverse();
}
