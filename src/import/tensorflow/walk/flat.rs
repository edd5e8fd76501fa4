//! The nodes that the fetches need, as one graph without functions.

use std::collections::HashMap;

use smallvec::SmallVec;

use super::calls::{Address, Calls, Part};
use crate::error::{Error, Result};
use crate::graph::Origin;
use crate::import::Rules;
use crate::import::attributes::Attribute;
use crate::import::node::Foreign;
use crate::import::tensorflow::proto::NodeDef;
use crate::import::tensorflow::rules::is_harmless;
use crate::import::tensorflow::tensor::attribute;
use crate::import::walk::{cycle_error, needed_in_order};

/// A node's index, and the number of one of its outputs.
pub(crate) type Outlet = (usize, usize);

pub(crate) struct Flat<'p> {
    pub(super) calls: Calls<'p>,
    pub(crate) nodes: Vec<FlatNode<'p>>,
    /// What was asked for. A node that was asked for its effects is given by its output 0.
    pub(crate) roots: Vec<Outlet>,
    /// All nodes, each after its inputs, but for those that come round a loop.
    pub(crate) order: Vec<usize>,
}

pub(crate) struct FlatNode<'p> {
    pub(crate) kind: Kind,
    /// The file's node that this one is, or was made for: its call, and its index in that call's body.
    pub(super) call: usize,
    pub(crate) index: usize,
    pub(crate) def: &'p NodeDef,
    pub(crate) inputs: SmallVec<[Outlet; 2]>,
    /// The nodes that it must come after.
    pub(super) after: SmallVec<[usize; 2]>,
    /// The number of its outputs up to the last one used.
    pub(super) output_count: usize,
    /// Which output of an `If`, a `Case` or a `While` it gives, if it was made for one.
    pub(super) stands_for: Option<usize>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Kind {
    /// The file's operator.
    Op,
    /// The feed with this number.
    Fed(usize),
    /// Passes its input on, if it has one.
    Forward,
    /// Whether its input counts as true.
    Truth,
    /// Passes input 0 to the output that input 1 selects: false or true, or an index of this many.
    Switch(Option<usize>),
    Merge,
    /// Stands before all the entries to the loop with this number.
    Gate(usize),
    Enter(usize),
    Test,
    Next,
    Exit,
}

impl<'p> Flat<'p> {
    pub(crate) fn origin(&self, node: usize) -> Origin {
        self.calls.origin(self.nodes[node].call, self.nodes[node].def)
    }

    pub(super) fn rules(&self) -> &'p Rules {
        &self.calls.program.rules
    }

    /// The operator of a node of the file, and nothing for a node that stands for structure.
    pub(crate) fn operator(&self, node: usize) -> &'p str {
        if self.nodes[node].kind == Kind::Op { &self.nodes[node].def.op } else { "" }
    }

    pub(crate) fn attribute(&self, node: usize, name: &str) -> Option<Attribute> {
        let node = &self.nodes[node];
        self.calls.resolve(node.call, node.def.attr.get(name)?).map(attribute)
    }

    /// The name by which the run state knows the variable or table that a node makes.
    pub(crate) fn resource_name(&self, node: usize) -> String {
        // TensorFlow gives this name to all resources that are not to be shared.
        const ANONYMOUS: &str = "cd2c89b7-88b7-44c8-ad83-06c2a9158347";
        let is_object = self.calls.program.has_objects && self.operator(node) == "VarHandleOp";
        let shared =
            self.attribute(node, "shared_name").filter(|_| !is_object).and_then(|name| name.to::<String>().ok());
        shared
            .filter(|name| !name.is_empty() && name != ANONYMOUS)
            .unwrap_or_else(|| self.origin(node).name.to_string())
    }

    /// Where to find a node of the file again, for its effects.
    pub(crate) fn address(&self, node: usize) -> Address {
        Address { path: self.calls.path(self.nodes[node].call), part: Part::Node(self.nodes[node].index) }
    }

    pub(super) fn foreign(&self, index: usize) -> Foreign {
        let node = &self.nodes[index];
        let given = node.def.attr.iter().filter(|(name, _)| !name.starts_with('_'));
        let resolved =
            given.filter_map(|(name, value)| Some((name.clone(), attribute(self.calls.resolve(node.call, value)?))));
        let origin = self.origin(index);
        let version = self.calls.program.producer;
        Foreign {
            origin,
            version,
            attributes: resolved.collect(),
            is_harmless,
            lacks_attribute: |_, _| false,
            type_of_code: |_| None,
            refuses_spare_inputs: false,
            output_count: node.output_count,
        }
    }

    /// The nodes that must be done before this one, in the same round of a loop.
    pub(super) fn predecessors(&self, node: usize) -> impl Iterator<Item = usize> {
        let FlatNode { inputs, after, kind, .. } = &self.nodes[node];
        let all = after.iter().copied().chain(inputs.iter().map(|input| input.0));
        all.filter(move |&other| *kind != Kind::Merge || self.nodes[other].kind != Kind::Next)
    }

    /// Puts a gate before each loop, so that all that enters a loop is ordered before all that is in it.
    pub(super) fn add_gates(&mut self) {
        let mut gates = HashMap::new();
        for enter in 0..self.nodes.len() {
            let FlatNode { kind: Kind::Enter(frame), call, index, def, .. } = self.nodes[enter] else { continue };
            let gate = *gates.entry(frame).or_insert_with(|| {
                let kind = Kind::Gate(frame);
                let inputs = SmallVec::new();
                let after = SmallVec::new();
                self.nodes.push(FlatNode { kind, call, index, def, inputs, after, output_count: 0, stands_for: None });
                self.nodes.len() - 1
            });
            let inputs = self.nodes[enter].inputs.clone();
            let after = std::mem::replace(&mut self.nodes[enter].after, [gate][..].into());
            self.nodes[gate].inputs.extend(inputs);
            self.nodes[gate].after.extend(after);
        }
    }

    pub(super) fn sort(&mut self) -> Result<()> {
        let count = self.nodes.len();
        let roots = self.roots.iter().map(|root| root.0).chain(0..count);
        let cycle = |node| cycle_error().at_node(self.origin(node));
        self.order = needed_in_order(count, roots, |node| Ok(self.predecessors(node).collect()), cycle)?;
        Ok(())
    }

    /// The error for switches, merges and frames that don't nest as branches and loops do.
    pub(super) fn unstructured(&self, node: usize, cause: &str) -> Error {
        Error::unsupported(format_args!("the control flow has no structure: {cause}"))
            .at_node(self.origin(node))
            .with_hint("feed a tensor after this node, or export the model again with tf.cond and tf.while_loop")
    }
}
