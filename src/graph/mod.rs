//! The one graph that both formats are imported into.

mod context;
mod dim;
mod fact;
mod op;
mod state;
mod tensor_type;

use std::collections::HashSet;
use std::fmt;
use std::sync::Arc;

use smallvec::SmallVec;

pub(crate) use self::context::{Context, fold, stand_ins};
pub(crate) use self::dim::{Dim, Symbol};
pub(crate) use self::fact::{Content, Dims, Fact, broadcast_dims, common_dtype, mark_axes, resolve_axis, show};
pub(crate) use self::op::{Effect, Facts, Handling, Op, Tensors, equal_by_identity, exactly, one};
pub(crate) use self::state::{RunState, SessionState};
pub use self::tensor_type::{Shape, Size, TensorType};
use crate::tensor::Tensor;

/// A value of a graph: an input, a loop's state, or an output of one node. Nested blocks share the graph's numbering.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub(crate) struct Wire(pub(crate) usize);

pub(crate) type Wires = SmallVec<[Wire; 2]>;

pub(crate) struct Graph {
    /// What is known of each wire.
    pub(crate) facts: Vec<Fact>,
    pub(crate) inputs: Vec<Wire>,
    /// How many inner symbols the facts have used.
    pub(crate) symbols: usize,
    pub(crate) body: Block,
}

/// Nodes in the order in which they run, which is topological and is also the order of their effects.
#[derive(Clone, Default)]
pub(crate) struct Block {
    pub(crate) nodes: Vec<Node>,
    pub(crate) results: Vec<Wire>,
}

#[derive(Clone)]
pub(crate) struct Node {
    pub(crate) action: Action,
    /// The action's operands, then the outer wires that its blocks capture.
    pub(crate) inputs: Wires,
    pub(crate) outputs: Wires,
    pub(crate) origin: Origin,
}

#[derive(Clone)]
pub(crate) enum Action {
    Const(Tensor),
    Op(Arc<dyn Op>),
    If(Box<If>),
    Loop(Box<Loop>),
}

/// Runs one of two blocks. Its one operand is the condition.
#[derive(Clone)]
pub(crate) struct If {
    pub(crate) then: Block,
    pub(crate) otherwise: Block,
}

/// While `test` gives true, replaces the state by the results of `body`. Its operands are the first state, and its
/// outputs the last.
#[derive(Clone)]
pub(crate) struct Loop {
    pub(crate) state: Vec<Wire>,
    pub(crate) test: Block,
    pub(crate) body: Block,
}

/// The node of the model's file that a node was made for.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub(crate) struct Origin {
    pub(crate) name: Arc<str>,
    pub(crate) operator: Arc<str>,
    /// The earlier nodes whose matrix products or convolutions the optimiser has moved into this one.
    pub(crate) products: Arc<[Origin]>,
}

impl Origin {
    pub(crate) fn new(name: &str, operator: &str) -> Self {
        Self { name: name.into(), operator: operator.into(), products: Arc::default() }
    }

    /// The nodes that an operator with multiply-adds does them for.
    pub(crate) fn multipliers(&self) -> &[Origin] {
        if self.products.is_empty() { std::slice::from_ref(self) } else { &self.products }
    }
}

impl fmt::Display for Origin {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        write!(f, "node `{}` ({})", self.name, self.operator)
    }
}

impl Graph {
    pub(crate) fn fact(&self, wire: Wire) -> &Fact {
        &self.facts[wire.0]
    }
}

impl Block {
    pub(crate) fn has_effect(&self, test: &dyn Fn(Effect) -> bool) -> bool {
        self.nodes.iter().any(|node| node.action.has_effect(test))
    }
}

impl Action {
    pub(crate) fn blocks(&self) -> impl Iterator<Item = &Block> {
        let blocks = match self {
            Self::If(choice) => Some([&choice.then, &choice.otherwise]),
            Self::Loop(repeat) => Some([&repeat.test, &repeat.body]),
            Self::Const(_) | Self::Op(_) => None,
        };
        blocks.into_iter().flatten()
    }

    pub(crate) fn blocks_mut(&mut self) -> impl Iterator<Item = &mut Block> {
        let blocks = match self {
            Self::If(choice) => Some([&mut choice.then, &mut choice.otherwise]),
            Self::Loop(repeat) => Some([&mut repeat.test, &mut repeat.body]),
            Self::Const(_) | Self::Op(_) => None,
        };
        blocks.into_iter().flatten()
    }

    pub(crate) fn has_effects(&self) -> bool {
        self.has_effect(&|effect| effect != Effect::None)
    }

    /// Whether the effect of its operator, or of one in its blocks, passes the test.
    pub(crate) fn has_effect(&self, test: &dyn Fn(Effect) -> bool) -> bool {
        match self {
            Self::Op(op) => test(op.effect()),
            _ => self.blocks().any(|block| block.has_effect(test)),
        }
    }

    /// The outer wires that the action's blocks read.
    pub(crate) fn captures(&self) -> Vec<Wire> {
        let mut seen = HashSet::new();
        if let Self::Loop(repeat) = self {
            seen.extend(&repeat.state);
        }
        let mut captures = Vec::new();
        for block in self.blocks() {
            seen.extend(block.nodes.iter().flat_map(|node| &node.outputs));
            let read = block.nodes.iter().flat_map(|node| &node.inputs).chain(&block.results);
            captures.extend(read.filter(|wire| seen.insert(*wire)));
        }
        captures
    }
}

impl Node {
    /// The node's operator, if it is a `T`.
    pub(crate) fn op<T: Op>(&self) -> Option<&T> {
        self.any_op()?.downcast()
    }

    pub(crate) fn any_op(&self) -> Option<&dyn Op> {
        match &self.action {
            Action::Op(op) => Some(op.as_ref()),
            _ => None,
        }
    }

    /// See [`Op::multiply_adds`].
    pub(crate) fn multiply_adds(&self, fact: impl Fn(Wire) -> Fact) -> Option<Dim> {
        let Action::Op(op) = &self.action else { return None };
        let facts = |wires: &[Wire]| wires.iter().map(|&wire| fact(wire)).collect::<SmallVec<[Fact; 3]>>();
        op.multiply_adds(&facts(&self.inputs), &facts(&self.outputs))
    }

    /// The inputs without the captures.
    pub(crate) fn operands(&self) -> &[Wire] {
        match &self.action {
            Action::If(_) => &self.inputs[..1],
            Action::Loop(repeat) => &self.inputs[..repeat.state.len()],
            Action::Const(_) | Action::Op(_) => &self.inputs,
        }
    }
}

/// A listing of the graph, one node a line.
impl fmt::Display for Graph {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        writeln!(f, "inputs {}", self.declare(&self.inputs))?;
        self.list(f, &self.body, "")
    }
}

impl Graph {
    fn list(&self, f: &mut fmt::Formatter, block: &Block, indent: &str) -> fmt::Result {
        for node in &block.nodes {
            let action = match &node.action {
                Action::Const(_) => continue,
                Action::Op(op) => format!("{op:?}"),
                Action::If(_) => "If".to_owned(),
                Action::Loop(repeat) => format!("Loop over {}", self.declare(&repeat.state)),
            };
            let outputs = self.declare(&node.outputs);
            let operands = self.refer(node.operands());
            writeln!(f, "{indent}{outputs} = {action} ({operands})  # {}", node.origin.name)?;
            node.action.blocks().try_for_each(|inner| self.list(f, inner, &format!("{indent}    ")))?;
        }
        writeln!(f, "{indent}results {}", self.refer(&block.results))
    }

    fn declare(&self, wires: &[Wire]) -> String {
        wires.iter().map(|&wire| format!("%{}: {}", wire.0, self.fact(wire))).collect::<Vec<_>>().join(", ")
    }

    fn refer(&self, wires: &[Wire]) -> String {
        let refer = |wire: &Wire| match self.fact(*wire).value() {
            Some(tensor) if tensor.len() <= 8 && tensor.dtype().is_real() => {
                format!("{:?}", tensor.floats().unwrap_or_default())
            }
            Some(tensor) => format!("{tensor:?}"),
            None => format!("%{}", wire.0),
        };
        wires.iter().map(refer).collect::<Vec<_>>().join(", ")
    }
}
