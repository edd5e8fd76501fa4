//! Moving blocks of space into the channels or the batch, and back.

use super::layout::Layout;
use crate::builder::{BlockOrder, Value};
use crate::error::Result;
use crate::import::node::Node;
use crate::import::rule::{Rule, rule};
use crate::ops::{BatchToSpace, SpaceToBatch};

pub(super) const RULES: &[Rule] = &[
    rule(&["SpaceToDepth"], |node| with_depth(node, Value::space_to_depth)),
    rule(&["DepthToSpace"], |node| with_depth(node, Value::depth_to_space)),
    rule(&["SpaceToBatch"], |node| node.emit(SpaceToBatch(vec![node.attr("block_size")?; 2]))),
    rule(&["BatchToSpace"], |node| node.emit(BatchToSpace(vec![node.attr("block_size")?; 2]))),
    rule(&["SpaceToBatchND"], |node| Ok(node.builder().apply(SpaceToBatch(block(node)?), &operands(node)?))),
    rule(&["BatchToSpaceND"], |node| Ok(node.builder().apply(BatchToSpace(block(node)?), &operands(node)?))),
];

fn with_depth<'a>(node: Node<'a>, shuffle: fn(Value<'a>, usize, BlockOrder) -> Value<'a>) -> Result<Value<'a>> {
    let layout = Layout::of(node, 2)?;
    Ok(layout.leave(shuffle(layout.enter(node.input(0)?), node.attr("block_size")?, BlockOrder::ChannelsInside)))
}

fn block(node: Node) -> Result<Vec<usize>> {
    node.declare_resized(node.input(0)?);
    node.known(1)
}

fn operands(node: Node) -> Result<[Value; 2]> {
    node.inputs().map(|[x, _, amounts]| [x, amounts])
}
