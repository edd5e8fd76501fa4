//! Gives each wire its form, node by node, through branches and loops.

use std::sync::Arc;

use super::form::{BatchedInput, Form};
use super::rules::Application;
use crate::builder::CustomGradient;
use crate::graph::{Action, Block, Dim, Graph, If, Loop, Node, Op, Origin, Wire};
use crate::ops::gradient::GradientMark;
use crate::ops::{Assert, Require, RequireSameShape};

/// Nested loops are walked again and again until their forms settle. The proof is given up past so many visits a wire.
const MOST_VISITS: usize = 64;

#[derive(Clone, Debug, PartialEq)]
pub(super) struct Role {
    pub(super) form: Form,
    /// The first node on the way to the value for which no rule held. After it, the form only tells where the batch
    /// axis has probably gone.
    pub(super) mixed_at: Option<Origin>,
}

pub(super) struct Walk<'a> {
    graph: &'a Graph,
    count: &'a Dim,
    roles: Vec<Role>,
    visits_left: usize,
    /// What keeps items from running together though it reaches no result.
    pub(super) obstacle: Option<String>,
}

impl<'a> Walk<'a> {
    pub(super) fn new(graph: &'a Graph, count: &'a Dim) -> Self {
        let roles = vec![Role { form: Form::SHARED, mixed_at: None }; graph.facts.len()];
        Self { graph, count, visits_left: MOST_VISITS * roles.len(), roles, obstacle: None }
    }

    pub(super) fn set_input(&mut self, wire: Wire, form: Form) {
        self.roles[wire.0].form = form;
    }

    pub(super) fn role(&self, wire: Wire) -> &Role {
        &self.roles[wire.0]
    }

    pub(super) fn block(&mut self, block: &Block) {
        for node in &block.nodes {
            self.visits_left = self.visits_left.saturating_sub(1);
            match &node.action {
                Action::Const(tensor) => self.roles[node.outputs[0].0].form = Form::of_constant(tensor, self.count),
                Action::Op(op) => self.operator(op, node),
                Action::If(choice) => self.branch(choice, node),
                Action::Loop(repeat) => self.repeat(repeat, node),
            }
        }
    }

    fn operand(&self, wire: Wire) -> BatchedInput<'_> {
        BatchedInput { fact: self.graph.fact(wire), form: &self.role(wire).form }
    }

    fn is_shared(&self, wire: Wire) -> bool {
        let role = self.role(wire);
        role.form.is_shared() && role.mixed_at.is_none()
    }

    fn give_up(&mut self, node: &Node, cause: &str) {
        self.obstacle.get_or_insert_with(|| format!("{} {cause}", node.origin));
    }

    fn operator(&mut self, op: &Arc<dyn Op>, node: &Node) {
        if op.downcast::<GradientMark>().is_some() || op.downcast::<CustomGradient>().is_some() {
            self.roles[node.outputs[0].0] = self.role(node.inputs[0]).clone();
            return;
        }
        if node.outputs.is_empty() && !self.fails_item_by_item(op.as_ref(), node) {
            self.give_up(node, "depends on the batch as a whole");
        }
        let earlier = node.inputs.iter().find_map(|&wire| self.role(wire).mixed_at.clone());
        let inputs: Vec<BatchedInput> = node.inputs.iter().map(|&wire| self.operand(wire)).collect();
        let mut roles = Vec::new();
        for (output_index, &wire) in node.outputs.iter().enumerate() {
            let step =
                Application { op, inputs: &inputs, output: self.graph.fact(wire), output_index, count: self.count };
            let form = step.form();
            if form.is_none() && earlier.is_none() {
                tracing::debug!("no rule keeps the items apart in {op:?} of {}", node.origin);
            }
            roles.push(match form {
                Some(form) => Role { form, mixed_at: earlier.clone() },
                None => Role { form: step.likely_form(), mixed_at: earlier.clone().or(Some(node.origin.clone())) },
            });
        }
        for (wire, role) in node.outputs.iter().zip(roles) {
            self.roles[wire.0] = role;
        }
    }

    /// Whether a node without outputs fails for a batch just if it fails for one of the items.
    fn fails_item_by_item(&self, op: &dyn Op, node: &Node) -> bool {
        if op.downcast::<RequireSameShape>().is_some() {
            let first = self.role(node.inputs[0]);
            let is_by_item = matches!(first.form, Form::Rows(_)) && first.mixed_at.is_none();
            if is_by_item && node.inputs.iter().all(|&wire| self.role(wire) == first) {
                return true;
            }
        }
        let is_requirement = op.downcast::<Require>().is_some();
        if !is_requirement && op.downcast::<Assert>().is_none() {
            return node.inputs.iter().all(|&wire| self.is_shared(wire));
        }
        let condition = self.role(node.inputs[0]);
        let is_by_item = match condition.form {
            Form::Shared { .. } | Form::ForAll => true,
            Form::Rows(_) => is_requirement,
            _ => false,
        };
        is_by_item && condition.mixed_at.is_none()
    }

    fn branch(&mut self, choice: &If, node: &Node) {
        let condition = node.inputs[0];
        if self.guards_an_assertion(choice, condition) {
            self.block(&choice.then);
            for (output, &result) in node.outputs.iter().zip(&choice.then.results) {
                self.roles[output.0] = self.role(result).clone();
            }
            return;
        }
        if !self.is_shared(condition) {
            self.give_up(node, "takes one branch for the whole batch");
        }
        self.block(&choice.then);
        self.block(&choice.otherwise);
        for (index, output) in node.outputs.iter().enumerate() {
            self.roles[output.0] = self.either(choice.then.results[index], choice.otherwise.results[index], node);
        }
    }

    /// TensorFlow wraps an assertion in a branch on its condition, so that every run that ends takes the first arm.
    fn guards_an_assertion(&self, choice: &If, condition: Wire) -> bool {
        let role = self.role(condition);
        let asserts_it = |node: &Node| node.op::<Assert>().is_some() && node.inputs[0] == condition;
        role.form == Form::ForAll && role.mixed_at.is_none() && choice.otherwise.nodes.iter().any(asserts_it)
    }

    fn repeat(&mut self, repeat: &Loop, node: &Node) {
        for (state, &first) in repeat.state.iter().zip(node.operands()) {
            self.roles[state.0] = self.role(first).clone();
        }
        loop {
            self.block(&repeat.test);
            self.block(&repeat.body);
            let mut next = Vec::new();
            for (&state, &result) in repeat.state.iter().zip(&repeat.body.results) {
                let mut role = self.either(state, result, node);
                if !role.form.is_steady() {
                    role.mixed_at.get_or_insert_with(|| node.origin.clone());
                }
                next.push(role);
            }
            let mut is_settled = true;
            for (state, role) in repeat.state.iter().zip(next) {
                is_settled &= self.roles[state.0] == role;
                self.roles[state.0] = role;
            }
            if is_settled {
                break;
            }
            if self.visits_left == 0 {
                self.give_up(node, "is nested too deeply to follow");
                break;
            }
            self.visits_left -= 1;
        }
        if !self.is_shared(repeat.test.results[0]) {
            self.give_up(node, "may take another number of rounds for each item");
        }
        for (output, &state) in node.outputs.iter().zip(&repeat.state) {
            self.roles[output.0] = self.role(state).clone();
        }
    }

    /// The role of a value that `node` takes from one wire or the other.
    fn either(&self, first: Wire, second: Wire, node: &Node) -> Role {
        let earlier = self.role(first).mixed_at.clone().or(self.role(second).mixed_at.clone());
        match self.operand(first).join(self.operand(second), self.count) {
            Some(form) => Role { form, mixed_at: earlier },
            None => Role { form: self.role(first).form.clone(), mixed_at: earlier.or(Some(node.origin.clone())) },
        }
    }
}
