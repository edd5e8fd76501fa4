//! Finds nodes that repeat an earlier one of their block.

use foldhash::HashMap;

use crate::graph::{Action, Node, Op, Wire, Wires};
use crate::ops::{
    Binary, Cast, Compare, Concat, Gather, Pool, Reduce, Reshape, ShapeOf, Slice, Squeeze, Transpose, Unary, Unsqueeze,
};
use crate::tensor::{DType, Shape};

/// Larger constants are not compared.
const CONSTANT_BYTES: usize = 64;
/// How many nodes with the same inputs are compared with a new one.
const CANDIDATES: usize = 8;

#[derive(Default)]
pub(super) struct Duplicates {
    constants: HashMap<(DType, Shape, Vec<u8>), Wire>,
    by_inputs: HashMap<Wires, Vec<Wire>>,
}

impl Duplicates {
    /// The output of an earlier node that computes the same and is still there. If there is none, this node is noted.
    pub(super) fn twin_of<'a>(&mut self, node: &Node, producer: impl Fn(Wire) -> Option<&'a Node>) -> Option<Wire> {
        let &[output] = &node.outputs[..] else { return None };
        match &node.action {
            Action::Const(tensor) if tensor.dtype().width().is_some() && tensor.bytes().len() <= CONSTANT_BYTES => {
                let key = (tensor.dtype(), tensor.shape().into(), tensor.bytes().to_vec());
                let earlier = self.constants.entry(key).or_insert(output);
                if producer(*earlier).is_none() {
                    *earlier = output;
                }
                Some(*earlier).filter(|&earlier| earlier != output)
            }
            Action::Op(_) if computes_the_same(node, node) => {
                let earlier = self.by_inputs.entry(node.inputs.clone()).or_default();
                let is_twin = |wire: &Wire| producer(*wire).is_some_and(|other| computes_the_same(node, other));
                let twin = earlier.iter().rev().take(CANDIDATES).copied().find(is_twin);
                earlier.extend(twin.is_none().then_some(output));
                twin
            }
            _ => None,
        }
    }
}

/// Compares the operators that exporters repeat, and that patterns need to find only once.
fn computes_the_same(a: &Node, b: &Node) -> bool {
    fn same<T: Op + PartialEq>(a: &Node, b: &Node) -> bool {
        a.op::<T>().is_some_and(|op| b.op() == Some(op))
    }
    let comparisons = [
        same::<Binary>,
        same::<Unary>,
        same::<Cast>,
        same::<Compare>,
        same::<Concat>,
        same::<Gather>,
        same::<Pool>,
        same::<Reduce>,
        same::<Reshape>,
        same::<ShapeOf>,
        same::<Slice>,
        same::<Squeeze>,
        same::<Transpose>,
        same::<Unsqueeze>,
    ];
    comparisons.iter().any(|same| same(a, b))
}
