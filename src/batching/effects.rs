//! What one run of a graph leaves behind for the next, and whether it draws random numbers.

use crate::deferred::Deferred;
use crate::graph::{Action, Block, Graph, Node, Op};
use crate::import::Custom;
use crate::ops::table::TableOp;
use crate::ops::{Assert, Require, Stream, Variable};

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
        let mut is_initialised = Vec::new();
        for node in &block.nodes {
            match &node.action {
                Action::Op(op) => {
                    if op.downcast::<Variable>().is_some_and(Variable::asks_if_initialised) {
                        is_initialised.push(node.outputs[0]);
                    }
                    self.add_op(op.as_ref(), node);
                }
                Action::If(choice) if is_initialised.contains(&node.inputs[0]) => {
                    let mut initialisers = Self::default();
                    initialisers.add_block(&choice.otherwise);
                    self.is_initialised_at_random |= initialisers.is_random;
                }
                action => {
                    for inner in action.blocks() {
                        self.add_block(inner);
                    }
                }
            }
        }
    }

    fn add_op(&mut self, op: &dyn Op, node: &Node) {
        let cause = if op.downcast::<Stream>().is_some() {
            self.is_random = true;
            "draws random numbers"
        } else if op.downcast::<Deferred>().is_some() {
            // Variables are never left to the run, but the operators of tables may be.
            self.is_random = true;
            self.changes_state |= node.origin.operator.contains("Table");
            "is built only during the run"
        } else if op.downcast::<Custom>().is_some() {
            "is a custom operator"
        } else if op.has_effects() && !leaves_state_alone(op) {
            self.changes_state = true;
            "changes a variable or a table"
        } else {
            return;
        };
        self.obstacle.get_or_insert_with(|| format!("{} {cause}", node.origin));
    }
}

fn leaves_state_alone(op: &dyn Op) -> bool {
    if let Some(variable) = op.downcast::<Variable>() {
        return matches!(variable, Variable::Read { .. } | Variable::IsSet(_));
    }
    if let Some(table) = op.downcast::<TableOp>() {
        return matches!(
            table,
            TableOp::Declare { fresh: false, .. } | TableOp::Find | TableOp::Size | TableOp::Export(..)
        );
    }
    op.downcast::<Require>().is_some() || op.downcast::<Assert>().is_some()
}
