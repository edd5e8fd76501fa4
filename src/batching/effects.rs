//! What one run of a graph leaves behind for the next, and whether it draws random numbers.

use crate::exec::Initialise;
use crate::graph::{Block, Effect, Graph, Node, Op};
use crate::import::Custom;

#[derive(Default)]
pub(crate) struct Effects {
    /// Whether a run may change a variable or a table. Their initialisation in a session's first run doesn't count.
    pub(crate) changes_state: bool,
    /// Whether each run may draw random numbers.
    pub(crate) is_random: bool,
    /// The first effect that keeps items from running together.
    pub(crate) obstacle: Option<String>,
    is_initialised_at_random: bool,
}

impl Effects {
    pub(crate) fn of(graph: &Graph) -> Self {
        let mut effects = Self::default();
        effects.add_block(&graph.body);
        // The variables' first values then depend on the seed that the session's first run had.
        effects.changes_state |= effects.is_random && effects.is_initialised_at_random;
        effects
    }

    fn add_block(&mut self, block: &Block) {
        for node in &block.nodes {
            if let Some(op) = node.any_op() {
                self.add_op(op, node);
            }
            for inner in node.action.blocks() {
                self.add_block(inner);
            }
        }
    }

    fn add_op(&mut self, op: &dyn Op, node: &Node) {
        self.is_initialised_at_random |= op.downcast::<Initialise>().is_some_and(|initialise| initialise.is_random);
        let cause = match op.effect() {
            Effect::DrawsRandom => {
                self.is_random = true;
                "draws random numbers"
            }
            Effect::Unknown => {
                // Variables are never left to the run, but the operators of tables may be.
                self.is_random = true;
                self.changes_state |= node.origin.operator.contains("Table");
                "is built only during the run"
            }
            Effect::ChangesState => {
                self.changes_state = true;
                "changes a variable or a table"
            }
            Effect::None if op.downcast::<Custom>().is_some() => "is a custom operator",
            Effect::None | Effect::Check | Effect::ReadsState => return,
        };
        self.obstacle.get_or_insert_with(|| format!("{} {cause}", node.origin));
    }
}
