//! Rearranges the layers' weights for the kernels, and lets go of the originals.

use std::collections::HashMap;
use std::sync::Arc;

use defrost_kernels::Team;

use crate::error::Result;
use crate::graph::{Action, Block, Graph};
use crate::limits;
use crate::ops::fused::{Layer, Weights};

/// The layers that have been packed, by where their original weights lay.
type Packed = HashMap<usize, Vec<Layer>>;

pub(super) fn pack(graph: &mut Graph, team: &Team) -> Result<()> {
    pack_block(&mut graph.body, team, &mut Packed::new())
}

fn pack_block(block: &mut Block, team: &Team, packed: &mut Packed) -> Result<()> {
    for node in &mut block.nodes {
        node.action.blocks_mut().try_for_each(|inner| pack_block(inner, team, packed))?;
        let Some(layer @ Layer { weights: Weights::Raw(raw), .. }) = node.op() else { continue };
        // The steps of an unrolled network share their weights. All originals were alive when this pass began, so one
        // address means one tensor.
        let earlier = packed.entry(raw.bytes().as_ptr().addr()).or_default();
        let is_twin = |other: &&Layer| {
            (&other.linear, &other.weight_shape, &other.scale) == (&layer.linear, &layer.weight_shape, &layer.scale)
        };
        let twin = earlier.iter().rev().take(8).find(is_twin);
        limits::keep(if twin.is_some() { 0 } else { raw.bytes().len() })?;
        let weights = twin.unwrap_or(layer).pack(team);
        raw.release_pages();
        let layer = Layer { weights: Weights::Packed(weights), ..layer.clone() };
        earlier.push(layer.clone());
        node.action = Action::Op(Arc::new(layer));
    }
    Ok(())
}
