//! Turns a graph into steps, and finds the last use of each value (liveness).

use std::sync::Arc;

use foldhash::{HashMap, HashSet};

use crate::graph::{Action, Block, Effect, Fact, Graph, Node, Op, Origin, Wire};
use crate::tensor::Tensor;

/// A graph that is ready to run, any number of times and on any number of threads at once.
pub(crate) struct Plan {
    pub(super) registers: usize,
    pub(super) inputs: Vec<Wire>,
    pub(super) body: Routine,
    /// Whether a run may change variables or tables.
    pub(crate) changes_state: bool,
}

pub(super) struct Routine {
    pub(super) steps: Vec<Step>,
    pub(super) results: Vec<Operand>,
    /// Values that the routine is handed and never reads.
    pub(super) unread: Vec<Wire>,
}

pub(super) struct Step {
    pub(super) work: Work,
    pub(super) operands: Vec<Operand>,
    pub(super) outputs: Vec<Wire>,
    /// Values that die here without having been moved: unused outputs, and what a loop captured.
    pub(super) expired: Vec<Wire>,
    pub(super) origin: Origin,
}

pub(super) enum Work {
    Op {
        op: Arc<dyn Op>,
        /// The facts of the outputs, if the shape rule could find nothing new in a run.
        fixed_outputs: Option<Vec<Fact>>,
        /// Whether the memory of an output may end up in one of the graph's results.
        is_for_caller: bool,
    },
    If {
        then: Routine,
        otherwise: Routine,
    },
    Loop {
        state: Vec<Wire>,
        test: Routine,
        body: Routine,
    },
}

pub(super) enum Operand {
    Const(Tensor),
    Share(Wire),
    /// The last use: the step gets the only reference, and may work in place.
    Move(Wire),
}

impl Plan {
    pub(crate) fn new(graph: &Graph) -> Self {
        let mut planner = Planner { graph, constants: HashMap::default(), for_caller: wires_for_caller(graph) };
        Self {
            registers: graph.facts.len(),
            inputs: graph.inputs.clone(),
            body: planner.routine(&graph.body, &graph.inputs),
            changes_state: graph.body.has_effect(&|effect| effect == Effect::ChangesState),
        }
    }
}

/// The graph's results, and the wires whose memory those may be views of, or be computed in.
fn wires_for_caller(graph: &Graph) -> HashSet<Wire> {
    /// Buffers for the caller are not aligned to cache lines. Without this bound, a chain of residual sums would make
    /// most of a network's buffers such.
    const FARTHEST: usize = 3;
    let mut distances: HashMap<Wire, usize> = graph.body.results.iter().map(|&wire| (wire, 0)).collect();
    for node in graph.body.nodes.iter().rev() {
        let (Some(op), &[output]) = (node.any_op(), &node.outputs[..]) else { continue };
        let Some(&distance) = distances.get(&output) else { continue };
        if op.is_view() {
            distances.entry(node.inputs[0]).or_insert(distance);
        } else if op.is_element_wise() && distance < FARTHEST {
            for &input in node.inputs.iter().filter(|&&input| graph.fact(input).dims == graph.fact(output).dims) {
                distances.entry(input).or_insert(distance + 1);
            }
        }
    }
    distances.into_keys().collect()
}

struct Planner<'g> {
    graph: &'g Graph,
    constants: HashMap<Wire, &'g Tensor>,
    for_caller: HashSet<Wire>,
}

/// The values of a routine whose last use has not been met yet, walking backwards.
type Unclaimed = HashSet<Wire>;

impl<'g> Planner<'g> {
    /// Plans a block that, besides its nodes' outputs, has the `handed` values to use up.
    fn routine(&mut self, block: &'g Block, handed: &[Wire]) -> Routine {
        let mut unclaimed: Unclaimed = handed.iter().copied().collect();
        for node in &block.nodes {
            match &node.action {
                Action::Const(tensor) => drop(self.constants.insert(node.outputs[0], tensor)),
                _ => unclaimed.extend(&node.outputs),
            }
        }
        let results = self.operands(&block.results, &mut unclaimed);
        let mut steps: Vec<Step> =
            block.nodes.iter().rev().filter_map(|node| self.step(node, &mut unclaimed)).collect();
        steps.reverse();
        Routine { steps, results, unread: claim(handed, &mut unclaimed) }
    }

    fn step(&mut self, node: &'g Node, unclaimed: &mut Unclaimed) -> Option<Step> {
        let last_captured = claim(&node.inputs[node.operands().len()..], unclaimed);
        let mut expired = Vec::new();
        let work = match &node.action {
            Action::Const(_) => return None,
            Action::Op(op) => Work::Op {
                op: op.clone(),
                fixed_outputs: self.fixed_outputs(op.as_ref(), node),
                is_for_caller: node.outputs.iter().any(|wire| self.for_caller.contains(wire)),
            },
            // A branch runs once, so it may use up what it captures; a list that it appends to is then not copied.
            Action::If(choice) => Work::If {
                then: self.routine(&choice.then, &last_captured),
                otherwise: self.routine(&choice.otherwise, &last_captured),
            },
            Action::Loop(repeat) => {
                expired = last_captured;
                let test = self.routine(&repeat.test, &[]);
                let body = self.routine(&repeat.body, &repeat.state);
                Work::Loop { state: repeat.state.clone(), test, body }
            }
        };
        expired.extend(claim(&node.outputs, unclaimed));
        let operands = self.operands(node.operands(), unclaimed);
        Some(Step { work, operands, outputs: node.outputs.to_vec(), expired, origin: node.origin.clone() })
    }

    /// The facts of a node's outputs, if they and its inputs have fixed shapes and need no special handling.
    fn fixed_outputs(&self, op: &dyn Op, node: &Node) -> Option<Vec<Fact>> {
        let is_fixed = |fact: &Fact| {
            let is_plain = fact.dtype.width().is_some() && !fact.dtype.is_short_float();
            is_plain && fact.shape().is_some_and(|shape| !shape.contains(&0))
        };
        let inputs = node.inputs.iter().map(|&wire| self.graph.fact(wire));
        if !op.checks_only_shapes() || !inputs.clone().all(is_fixed) {
            return None;
        }
        let outputs = op.infer(&inputs.map(Fact::form).collect::<Vec<_>>()).ok()?;
        outputs.iter().all(is_fixed).then(|| outputs.into_vec())
    }

    fn operands(&self, wires: &[Wire], unclaimed: &mut Unclaimed) -> Vec<Operand> {
        let operand = |wire: &Wire| match self.constants.get(wire) {
            Some(&tensor) => Operand::Const(tensor.clone()),
            None if unclaimed.remove(wire) => Operand::Move(*wire),
            None => Operand::Share(*wire),
        };
        let mut operands: Vec<Operand> = wires.iter().rev().map(operand).collect();
        operands.reverse();
        operands
    }
}

fn claim(wires: &[Wire], unclaimed: &mut Unclaimed) -> Vec<Wire> {
    wires.iter().copied().filter(|wire| unclaimed.remove(wire)).collect()
}
