//! What the optimiser and gradients need in order to add nodes to a finished graph.

use super::{Builder, Value};
use crate::graph::{Block, Content, Graph, Node, Wire};

impl Builder {
    /// Goes on with a graph's wires. Its nodes stay with the caller.
    pub(crate) fn resume(graph: Graph) -> Self {
        let builder = Self::new();
        {
            let mut state = builder.state.borrow_mut();
            state.facts = graph.facts;
            state.inputs = graph.inputs;
            state.symbols = graph.symbols;
        }
        builder
    }

    pub(crate) fn into_graph(self, body: Block) -> Graph {
        let state = self.state.into_inner();
        Graph { facts: state.facts, inputs: state.inputs, symbols: state.symbols, body }
    }

    /// Takes back all that `build` added, if it gives up or one of its expressions fails.
    pub(crate) fn tentatively<T>(&self, build: impl FnOnce() -> Option<T>) -> Option<T> {
        let mark = self.mark();
        let built = build();
        if self.state.borrow_mut().error.take().is_none() && built.is_some() {
            return built;
        }
        self.rewind(mark);
        None
    }

    /// Hands over the nodes that were added since the last call.
    pub(crate) fn take_nodes(&self) -> Vec<Node> {
        std::mem::take(&mut self.state.borrow_mut().nodes)
    }

    pub(crate) fn push_nodes(&self, nodes: Vec<Node>) {
        self.state.borrow_mut().nodes.extend(nodes);
    }

    /// Whether a node of the block under construction passes the test.
    pub(crate) fn any_node(&self, test: fn(&Node) -> bool) -> bool {
        self.state.borrow().nodes.iter().any(test)
    }

    pub(crate) fn wire_count(&self) -> usize {
        self.state.borrow().facts.len()
    }

    /// Gives a wire the sizes of the one that it replaces, so that sizes that were known to be equal still are.
    pub(crate) fn adopt_sizes(&self, new: Wire, old: Wire) {
        let Some(dims) = Value::new(self, old).read(|fact| fact.dims.clone()) else { return };
        let own = &mut self.state.borrow_mut().facts[new.0].dims;
        let both = own.as_ref().and_then(|own| dims.iter().zip(own).map(|(old, new)| old.unify(new)).collect());
        *own = both.or(Some(dims));
    }

    /// Frees the constant of a wire that is no longer used.
    pub(crate) fn forget_value(&self, wire: Wire) {
        self.state.borrow_mut().facts[wire.0].content = Content::Unknown;
    }
}
