//! Applies rewrite rules to a graph in one sweep.
//!
//! Nodes are visited in order. A rule looks back from the node at hand and may build a replacement, whose nodes are
//! visited in turn, so rewrites cascade and the sweep stays linear.

use std::cell::RefCell;

use foldhash::HashMap;

use super::Target;
use super::duplicates::Duplicates;
use super::lineage::Lineage;
use super::prune::prune;
use super::term::Term;
use crate::builder::{Builder, Value};
use crate::error::{Error, Result};
use crate::graph::{Action, Block, Fact, Graph, Node, Op, Origin, Wire};
use crate::tensor::DType;
use crate::weights::Constant;

/// A sweep stops rewriting after this many rewrites a node, should rules ever undo each other.
const REWRITES_PER_NODE: usize = 16;
/// How many products a fused node is named after.
const MOST_PRODUCTS: usize = 4;

/// Gives a replacement for a node with one output, or for all outputs of a node.
#[derive(Clone, Copy)]
pub(super) enum Rule {
    One(for<'e> fn(Term<'e>) -> Option<Value<'e>>),
    Many(for<'e> fn(Term<'e>) -> Option<Vec<Value<'e>>>),
}

pub(super) struct Editor<'a> {
    pub(super) builder: Builder,
    pub(super) target: Target<'a>,
    /// The given tensors that rules have taken as weights, so that each is hashed once.
    pub(super) weights: RefCell<HashMap<Wire, Constant>>,
    /// Why a rule that must not be skipped has failed.
    pub(super) failure: RefCell<Option<Error>>,
    /// The relative error with which the graph may hold a number such as the square root of 2.
    pub(super) constant_error: f64,
    rules: Vec<Rule>,
    /// The nodes that have been visited, in all blocks; `None` once nothing needs one.
    nodes: Vec<Option<Node>>,
    wires: Vec<WireState>,
    fuel: usize,
    /// Whether any node has gone, as each that is replaced does.
    has_dropped: bool,
    lineage: &'a mut Lineage,
}

#[derive(Clone, Default)]
struct WireState {
    producer: Option<usize>,
    /// A wire that a block captures counts once more for that, so it never seems to have one use only.
    uses: usize,
    replacement: Option<Wire>,
}

/// Takes a pruned graph, and gives one. At each node, the first rule that matches is applied.
pub(super) fn rewrite(mut graph: Graph, target: Target, families: &[&[Rule]], lineage: &mut Lineage) -> Result<Graph> {
    let body = std::mem::take(&mut graph.body);
    let wires = vec![WireState::default(); graph.facts.len()];
    let fuel = REWRITES_PER_NODE * wires.len();
    let mut editor = Editor {
        constant_error: constant_error(&graph),
        builder: Builder::resume(graph),
        target,
        weights: RefCell::default(),
        failure: RefCell::default(),
        rules: families.concat(),
        nodes: Vec::with_capacity(body.nodes.len()),
        wires,
        fuel,
        has_dropped: false,
        lineage,
    };
    editor.count_uses(&body);
    let body = editor.block(body);
    debug_assert!(editor.fuel > 0, "rules undo each other");
    if let Some(error) = editor.failure.take() {
        return Err(error);
    }
    let mut graph = editor.builder.into_graph(body);
    if editor.has_dropped {
        prune(&mut graph);
    }
    Ok(graph)
}

/// One rounding to the graph's shortest float, or two to `float32`. A graph keeps the facts of wires that have gone, so
/// widening it does not change the answer.
fn constant_error(graph: &Graph) -> f64 {
    let error = |fact: &Fact| match fact.dtype {
        DType::BF16 => 1.0 / 256.0,
        DType::F16 => 1.0 / 2048.0,
        _ => 2.5e-7,
    };
    graph.facts.iter().map(error).fold(0.0, f64::max)
}

impl Editor<'_> {
    pub(super) fn producer(&self, wire: Wire) -> Option<&Node> {
        self.nodes.get(self.wires.get(wire.0)?.producer?)?.as_ref()
    }

    pub(super) fn uses(&self, wire: Wire) -> usize {
        self.wires.get(wire.0).map_or(0, |state| state.uses)
    }

    fn count_uses(&mut self, block: &Block) {
        for node in &block.nodes {
            for wire in &node.inputs {
                self.wires[wire.0].uses += 1;
            }
            for inner in node.action.blocks() {
                self.count_uses(inner);
            }
        }
        for wire in &block.results {
            self.wires[wire.0].uses += 1;
        }
    }

    fn resolve(&self, mut wire: Wire) -> Wire {
        while let Some(replacement) = self.wires[wire.0].replacement {
            wire = replacement;
        }
        wire
    }

    fn block(&mut self, block: Block) -> Block {
        let mut placed = Vec::new();
        let mut duplicates = Duplicates::with_capacity(block.nodes.len());
        let mut originals = block.nodes.into_iter();
        let mut pending = Vec::new();
        while let Some(mut node) = pending.pop().or_else(|| originals.next()) {
            for wire in &mut node.inputs {
                *wire = self.resolve(*wire);
            }
            for inner in node.action.blocks_mut() {
                *inner = self.block(std::mem::take(inner));
            }
            let index = self.nodes.len();
            for wire in &node.outputs {
                self.wires[wire.0].producer = Some(index);
            }
            let mut twin = duplicates.twin_of(&node, |wire| self.producer(wire));
            if let (None, &[output], Some(false)) = (twin, &node.outputs[..], node.any_op().map(<dyn Op>::has_effects))
            {
                let exists = |wire| self.producer(wire).is_some();
                twin = self.builder.value(output).read(|fact| duplicates.same_sizes(output, fact, exists));
            }
            self.lineage.note_node(&node);
            self.nodes.push(Some(node));
            placed.push(index);
            let replacements = twin.map(|wire| vec![wire]).or_else(|| self.apply_rules(index));
            let mut built = replacements.map(|wires| self.replace(index, &wires)).unwrap_or_default();
            let products = self.drop_if_unused(index);
            if !products.is_empty() {
                for node in &mut built {
                    node.origin.products = products.as_slice().into();
                }
            }
            pending.extend(built.into_iter().rev());
        }
        drop(originals);
        let mut nodes = Vec::with_capacity(placed.len());
        nodes.extend(placed.into_iter().filter_map(|index| self.nodes[index].take()));
        Block { nodes, results: block.results.into_iter().map(|wire| self.resolve(wire)).collect() }
    }

    fn apply_rules(&mut self, index: usize) -> Option<Vec<Wire>> {
        let node = self.nodes[index].as_ref()?;
        let is_used = node.outputs.iter().any(|&wire| self.uses(wire) > 0);
        let is_pure = matches!(&node.action, Action::Op(op) if !op.has_effects());
        if self.fuel == 0 || !is_used || !is_pure || self.failure.borrow().is_some() {
            return None;
        }
        let term = Term::new(self, node.outputs[0]);
        self.builder.set_origin(node.origin.clone());
        let fits = |(new, &old): (&Value, &Wire)| {
            new.wire() != old && new.read(|new| self.builder.value(old).read(|old| new.admits(old)))
        };
        let attempt = |rule: &Rule| {
            let values = match rule {
                Rule::One(rule) if node.outputs.len() == 1 => vec![rule(term)?],
                Rule::One(_) => return None,
                Rule::Many(rule) => rule(term)?,
            };
            values.iter().zip(&node.outputs).all(fits).then(|| values.into_iter().map(Value::wire).collect())
        };
        // A replacement that does not build is no replacement: the node stays, and a run will report its fault.
        let replacements = self.rules.iter().find_map(|rule| self.builder.tentatively(|| attempt(rule)));
        self.fuel -= usize::from(replacements.is_some());
        replacements
    }

    /// Redirects the uses of a node's outputs, and gives the nodes that a rule built for that.
    fn replace(&mut self, index: usize, replacements: &[Wire]) -> Vec<Node> {
        let built = self.builder.take_nodes();
        let first_new = self.wires.len();
        self.wires.resize(self.builder.wire_count(), WireState::default());
        built.iter().flat_map(|node| &node.inputs).for_each(|wire| self.wires[wire.0].uses += 1);
        for (&old, &new) in self.nodes[index].iter().flat_map(|node| &node.outputs).zip(replacements) {
            self.wires[new.0].uses += std::mem::take(&mut self.wires[old.0].uses);
            self.wires[old.0].replacement = Some(new);
            self.lineage.note_replacement(old, new);
            if new.0 >= first_new {
                self.builder.adopt_sizes(new, old);
            }
        }
        built
    }

    /// Drops a node that nothing needs, and then those that only it needed, so that counts of uses stay exact. Gives
    /// the origins of the products among them.
    fn drop_if_unused(&mut self, index: usize) -> Vec<Origin> {
        let mut suspects = vec![index];
        let mut products = Vec::new();
        while let Some(index) = suspects.pop() {
            let is_unused = |node: &mut Node| {
                node.outputs.iter().all(|wire| self.wires[wire.0].uses == 0) && !node.action.has_effects()
            };
            let Some(node) = self.nodes[index].take_if(is_unused) else { continue };
            self.has_dropped = true;
            if node.multiply_adds(|wire| self.builder.value(wire).fact()).is_some() {
                products.extend(node.origin.multipliers().iter().rev().cloned());
            }
            for &wire in &node.outputs {
                self.builder.forget_value(wire);
                self.weights.get_mut().remove(&wire);
            }
            for wire in node.inputs {
                let state = &mut self.wires[wire.0];
                state.uses -= 1;
                suspects.extend(state.producer.filter(|_| state.uses == 0));
            }
        }
        products.reverse();
        products.dedup();
        products.truncate(MOST_PRODUCTS);
        products
    }
}
