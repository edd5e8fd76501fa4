//! Rewrites a graph to run faster. A rewrite may change rounding, and nothing else.
//!
//! There are two stages. [`canonicalize`] brings the primitives into one spelling, whichever exporter wrote them, and
//! [`lower`] fuses them and packs their weights for one instruction set.
//!
//! A rule decides by how many uses a value has. So rules that must see exact counts, or another family's finished
//! work, stand in a later sweep.

mod activations;
mod affine;
mod attention;
mod cache;
mod constants;
mod depthwise;
mod dilation;
mod duplicates;
mod editor;
mod hoist;
mod joined;
mod layers;
mod layout;
mod lineage;
mod lists;
mod norms;
mod pointwise;
mod prune;
mod quantized;
mod recurrence;
mod reductions;
mod rotary;
mod simplify;
mod sink;
mod steps;
mod strides;
mod term;
#[cfg(test)]
mod tests;
mod weights;
mod widen;

use defrost_kernels::Team;

pub(crate) use self::cache::{FROM_TIME_MAJOR, TO_TIME_MAJOR, make_time_major, starts_a_cache};
pub(crate) use self::constants::share_constants;
use self::editor::rewrite;
pub(crate) use self::lineage::Lineage;
#[cfg(feature = "compare")]
pub(crate) use self::lineage::Tap;
use self::prune::prune;
use crate::error::Result;
use crate::exec::check_constant_sizes;
use crate::graph::{Action, Graph};
use crate::ops::Concat;
use crate::weights::WeightStore;

/// What a graph is optimised for.
#[derive(Clone, Copy)]
pub(crate) struct Target<'a> {
    /// Its instruction set is the one that weights are packed for, and its threads do the packing and the folding.
    pub(crate) team: &'a Team,
    pub(crate) weights: &'a WeightStore,
}

pub(crate) fn optimize(graph: Graph, target: Target) -> Result<Graph> {
    optimize_with_lineage(graph, target, &mut Lineage::default())
}

/// A pass that is no sweep must leave each wire that it keeps with the value that it had.
pub(crate) fn optimize_with_lineage(mut graph: Graph, target: Target, lineage: &mut Lineage) -> Result<Graph> {
    let _span = tracing::info_span!("optimize").entered();
    prune(&mut graph);
    check_constant_sizes(&graph)?;
    let graph = canonicalize(graph, target, lineage)?;
    lower(graph, target, lineage)
}

/// Gives a graph of primitives, which suits any instruction set.
fn canonicalize(graph: Graph, target: Target, lineage: &mut Lineage) -> Result<Graph> {
    // Shape arithmetic and lists go first, since their uses of a tensor would keep the patterns from matching.
    let clean_up =
        [quantized::TABLE_RULES, constants::RULES, widen::RULES, simplify::RULES, dilation::RULES, lists::RULES];
    let graph = rewrite(graph, target, &clean_up, lineage)?;
    // A pattern may show only once a transpose has moved through it, so these share a sweep.
    let patterns = [
        constants::RULES,
        simplify::RULES,
        activations::RULES,
        norms::RULES,
        attention::RULES,
        rotary::RULES,
        cache::RULES,
        layout::RULES,
        strides::EARLY_RULES,
        hoist::RULES,
    ];
    let graph = rewrite(graph, target, &patterns, lineage)?;
    // Before layers are made, so that a product that has left its loop becomes one too.
    Ok(move_products_out_of_loops(graph, target))
}

/// Gives a graph of fused operators with packed weights.
fn lower(graph: Graph, target: Target, lineage: &mut Lineage) -> Result<Graph> {
    // Layers have the first choice of the arithmetic around them, since their epilogues cost nothing.
    let absorb =
        [constants::RULES, quantized::RULES, layers::RULES, strides::RULES, reductions::RULES, norms::LATE_RULES];
    let graph = rewrite(graph, target, &absorb, lineage)?;
    // Only now is a layer's scale final, which goes into its weights.
    let mut graph = tracing::info_span!("pack").in_scope(|| rewrite(graph, target, &[layers::PACK_RULES], lineage))?;
    // The large constants that no layer has taken are needed as they are.
    share_constants(&mut graph, target)?;
    // Depthwise blocks are made of packed layers, and cells of those and of formulas.
    let mut graph = rewrite(graph, target, &[depthwise::RULES, steps::RULES, pointwise::RULES], lineage)?;
    // Only the concatenations that no layer reads through are left.
    if graph.body.nodes.iter().any(|node| node.op::<Concat>().is_some()) {
        graph = rewrite(graph, target, &[joined::RULES], lineage)?;
    }
    depthwise::fuse_means(&mut graph);
    let (mut graph, has_cells) = recurrence::fuse(graph);
    if has_cells {
        // The lists around the loops that have become cells can go.
        prune(&mut graph);
        graph = rewrite(graph, target, &[constants::RULES, simplify::RULES, lists::RULES], lineage)?;
        share_constants(&mut graph, target)?;
    }
    Ok(graph)
}

fn move_products_out_of_loops(graph: Graph, target: Target) -> Graph {
    if !graph.body.nodes.iter().any(|node| matches!(node.action, Action::Loop(_))) {
        return graph;
    }
    let wires = graph.facts.len();
    let mut graph = sink::sink(hoist::hoist(graph), target);
    // A product that has moved has new wires.
    if graph.facts.len() > wires {
        prune(&mut graph);
    }
    graph
}
