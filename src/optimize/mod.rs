//! Rewrites a graph to run faster. A rewrite may change rounding, and nothing else.

mod activations;
mod affine;
mod attention;
mod depthwise;
mod dilation;
mod duplicates;
mod editor;
mod fold;
mod hoist;
mod layers;
mod layout;
mod lineage;
mod lists;
mod norms;
mod pack;
mod pointwise;
mod prune;
mod quantized;
#[cfg(test)]
mod random_graphs;
mod recurrence;
mod reductions;
mod simplify;
mod sink;
mod strides;
mod term;
#[cfg(test)]
mod tests;
mod weights;

use defrost_kernels::Team;

use self::editor::{Rule, rewrite};
pub(crate) use self::lineage::{Lineage, Tap};
use crate::error::Result;
use crate::exec::check_constant_sizes;
use crate::graph::{Action, Graph};

pub(crate) fn optimize(graph: Graph, team: &Team) -> Result<Graph> {
    optimize_with_lineage(graph, team, &mut Lineage::default())
}

/// A pass that is no sweep must leave each wire that it keeps with the value that it had.
pub(crate) fn optimize_with_lineage(mut graph: Graph, team: &Team, lineage: &mut Lineage) -> Result<Graph> {
    let _span = tracing::info_span!("optimize").entered();
    // A rule decides by how many uses a value has, so each sweep starts from a graph that the one before has settled.
    let mut sweep = |graph, families: &[&[Rule]]| rewrite(graph, team, &families.concat(), lineage);
    prune::prune(&mut graph);
    check_constant_sizes(&graph)?;
    if quantized::may_have_tables(&graph) {
        graph = sweep(graph, &[quantized::TABLE_RULES]);
    }
    graph = sweep(graph, &[fold::RULES, simplify::RULES, dilation::RULES, lists::RULES]);
    graph = sweep(
        graph,
        &[
            fold::RULES,
            simplify::RULES,
            activations::RULES,
            norms::RULES,
            attention::RULES,
            layout::RULES,
            strides::EARLY_RULES,
            hoist::RULES,
        ],
    );
    graph = move_products_out_of_loops(graph);
    graph = sweep(
        graph,
        &[fold::RULES, layers::RULES, strides::RULES, quantized::RULES, reductions::RULES, norms::LATE_RULES],
    );
    tracing::info_span!("pack").in_scope(|| pack::pack(&mut graph, team))?;
    graph = sweep(graph, &[depthwise::RULES, pointwise::RULES]);
    depthwise::fuse_means(&mut graph);
    let (mut graph, has_cells) = recurrence::fuse(graph);
    if has_cells {
        prune::prune(&mut graph);
        graph = sweep(graph, &[fold::RULES, simplify::RULES, lists::RULES]);
    }
    Ok(graph)
}

fn move_products_out_of_loops(graph: Graph) -> Graph {
    if !graph.body.nodes.iter().any(|node| matches!(node.action, Action::Loop(_))) {
        return graph;
    }
    let wires = graph.facts.len();
    let mut graph = sink::sink(hoist::hoist(graph));
    // A product that has moved has new wires.
    if graph.facts.len() > wires {
        prune::prune(&mut graph);
    }
    graph
}
