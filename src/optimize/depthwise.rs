//! Joins a depthwise convolution with the convolutions around it, and with the mean that is taken of it.

use std::collections::{HashMap, HashSet};
use std::sync::Arc;

use super::editor::Rule;
use super::term::Term;
use crate::builder::Value;
use crate::graph::{Action, Fact, Graph, Node, Wire};
use crate::ops::fused::{DepthwiseBlock, Geometry, PackedLayer, Pointwise};
use crate::ops::{Reduce, Reducer, Unsqueeze};

pub(super) const RULES: &[Rule] = &[Rule::One(start_block), Rule::One(project)];

/// Matches a convolution of floats with two spatial axes.
fn planar(term: Term<'_>) -> Option<&PackedLayer> {
    let layer = term.op::<PackedLayer>().filter(|layer| layer.filter().is_some())?;
    matches!(&layer.geometry, Geometry::Conv(conv) if conv.window.axes() == 2).then_some(layer)
}

/// A larger convolution is better off with its own algorithms, unless it has as few inputs as a network's first.
fn is_light(layer: &PackedLayer) -> bool {
    let has_one_group = matches!(&layer.geometry, Geometry::Conv(conv) if conv.groups == 1);
    layer.is_pointwise() || (has_one_group && layer.weight_shape[2] <= 4)
}

fn start_block(term: Term) -> Option<Value> {
    let depthwise = planar(term).filter(|layer| !layer.epilogue.has_residual)?;
    depthwise.filter().filter(|filter| filter.is_depthwise())?;
    let x = term.input(0);
    let expand = x.sole().and_then(planar).filter(|layer| is_light(layer) && !layer.epilogue.has_residual).cloned();
    let input = if expand.is_some() { x.input(0) } else { x };
    Some(input.value().apply(DepthwiseBlock {
        expand,
        depthwise: depthwise.clone(),
        project: None,
        gives_means: false,
    }))
}

fn project(term: Term) -> Option<Value> {
    let layer = planar(term).filter(|layer| layer.is_pointwise())?;
    let x = term.input(0).sole()?;
    let block = x.op::<DepthwiseBlock>().filter(|block| block.project.is_none())?;
    let inputs = [&[x.input(0).value()], &term.input_values()[1..]].concat();
    Some(term.builder().apply(DepthwiseBlock { project: Some(layer.clone()), ..block.clone() }, &inputs))
}

/// Lets each block sum its result while that is in cache, where the mean over each image is wanted.
pub(super) fn fuse_means(graph: &mut Graph) {
    // A mean that is subtracted from its images must be exact where they are constant, which a block's sums are not.
    let formulas = graph.body.nodes.iter().filter(|node| node.op::<Pointwise>().is_some());
    let in_formulas: HashSet<Wire> = formulas.flat_map(|node| node.inputs.iter().copied()).collect();
    let mut blocks = HashMap::<Wire, usize>::new();
    for index in 0..graph.body.nodes.len() {
        let node = &graph.body.nodes[index];
        if node.op::<DepthwiseBlock>().is_some_and(|block| block.project.is_none()) {
            blocks.insert(node.outputs[0], index);
        }
        let Some(keeps_axes) = image_mean(node) else { continue };
        if in_formulas.contains(&node.inputs[0]) && in_formulas.contains(&node.outputs[0]) {
            continue;
        }
        let Some(producer) = blocks.remove(&node.inputs[0]) else { continue };
        let Some(block) = graph.body.nodes[producer].op::<DepthwiseBlock>() else { continue };
        let block = DepthwiseBlock { gives_means: true, ..block.clone() };
        let images = graph.fact(node.inputs[0]);
        let means = Wire(graph.facts.len());
        graph.facts.push(Fact::new(images.dtype, [images.dim(0), images.dim(3)]));
        let nodes = &mut graph.body.nodes;
        nodes[producer].action = Action::Op(Arc::new(block));
        nodes[producer].outputs.push(means);
        nodes[index].action = Action::Op(Arc::new(Unsqueeze(if keeps_axes { vec![1, 2] } else { vec![] })));
        nodes[index].inputs[0] = means;
    }
}

/// For a mean over the height and the width, whether it keeps those axes.
fn image_mean(node: &Node) -> Option<bool> {
    let reduce = node.op::<Reduce>().filter(|reduce| reduce.reducer == Reducer::Mean)?;
    (reduce.marks(4).ok()?[..] == [false, true, true, false]).then_some(reduce.keep_axes)
}
