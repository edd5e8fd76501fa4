//! A graph or a function's body, indexed by the names of its tensors.

use std::collections::{BTreeSet, HashSet};
use std::sync::Arc;

use foldhash::HashMap;

use super::proto::{GraphProto, NodeProto, SparseTensorProto, TensorProto, ValueInfoProto};
use crate::error::{Result, ensure};
use crate::graph::Origin;
use crate::import::walk::{cycle_error, needed_in_order};

pub(super) struct Body {
    pub(super) inputs: Vec<ValueInfoProto>,
    pub(super) outputs: Vec<ValueInfoProto>,
    pub(super) steps: Vec<BodyNode>,
    pub(super) definitions: HashMap<String, Definition>,
}

/// Where a tensor comes from.
pub(super) enum Definition {
    Input,
    Initializer(Box<TensorProto>),
    SparseInitializer(Box<SparseTensorProto>),
    BodyNode(usize),
}

/// A node, with the graphs among its attributes taken out.
pub(super) struct BodyNode {
    pub(super) node: NodeProto,
    pub(super) graphs: Vec<(String, Arc<Nested>)>,
    /// The tensors from outside that those graphs read, sorted.
    pub(super) captures: Vec<String>,
}

/// A body that always gives its own outputs: a subgraph or a function.
pub(super) struct Nested {
    pub(super) body: Body,
    pub(super) needs: Needs,
}

/// What it takes to compute some tensors of a body.
pub(super) struct Needs {
    /// Indices of steps, in an order in which they can run.
    pub(super) steps: Vec<usize>,
    /// The tensors that they read and none of them makes: inputs, initializers and tensors from outside.
    pub(super) leaves: BTreeSet<String>,
}

pub(super) fn domain(name: &str) -> &str {
    if name == "ai.onnx" { "" } else { name }
}

impl Body {
    pub(super) fn new(graph: GraphProto) -> Result<Self> {
        let mut definitions: HashMap<_, _> =
            graph.input.iter().map(|input| (input.name.clone(), Definition::Input)).collect();
        for tensor in graph.initializer {
            definitions.insert(tensor.name.clone(), Definition::Initializer(tensor.into()));
        }
        for tensor in graph.sparse_initializer {
            let name = tensor.values.as_ref().map(|values| values.name.clone()).unwrap_or_default();
            definitions.insert(name, Definition::SparseInitializer(tensor.into()));
        }
        let steps: Vec<BodyNode> = graph.node.into_iter().map(BodyNode::new).collect::<Result<_>>()?;
        for (index, step) in steps.iter().enumerate() {
            for output in step.node.output.iter().filter(|output| !output.is_empty()) {
                let is_new = definitions.insert(output.clone(), Definition::BodyNode(index)).is_none();
                ensure!(is_new, "{}: the tensor `{output}` is defined twice", step.origin());
            }
        }
        Ok(Self { inputs: graph.input, outputs: graph.output, steps, definitions })
    }

    pub(super) fn needs<'n>(&self, fed: &HashSet<&str>, fetches: impl Iterator<Item = &'n String>) -> Result<Needs> {
        let mut leaves = BTreeSet::new();
        let mut producer = |name: &String| {
            match self.definitions.get(name) {
                _ if name.is_empty() || fed.contains(name.as_str()) => {}
                Some(&Definition::BodyNode(index)) => return Some(index),
                _ => drop(leaves.insert(name.clone())),
            }
            None
        };
        let roots: Vec<usize> = fetches.filter_map(&mut producer).collect();
        let dependencies = |index: usize| Ok(self.steps[index].reads().filter_map(&mut producer).collect());
        let cycle = |index: usize| cycle_error().at_node(self.steps[index].origin());
        let steps = needed_in_order(self.steps.len(), roots, dependencies, cycle)?;
        Ok(Needs { steps, leaves })
    }

    /// This body's steps, and those of the graphs within it at any depth.
    pub(super) fn all_steps(&self) -> Vec<&BodyNode> {
        let mut steps: Vec<&BodyNode> = self.steps.iter().collect();
        steps.extend(self.steps.iter().flat_map(|step| &step.graphs).flat_map(|(_, graph)| graph.body.all_steps()));
        steps
    }
}

impl Nested {
    pub(super) fn new(graph: GraphProto) -> Result<Self> {
        let body = Body::new(graph)?;
        let needs = body.needs(&HashSet::new(), body.outputs.iter().map(|output| &output.name))?;
        Ok(Self { body, needs })
    }

    pub(super) fn needed_steps(&self) -> impl Iterator<Item = &BodyNode> {
        self.needs.steps.iter().map(|&index| &self.body.steps[index])
    }

    /// The tensors that it reads and does not define.
    pub(super) fn captures(&self) -> impl Iterator<Item = &String> {
        self.needs.leaves.iter().filter(|name| !self.body.definitions.contains_key(*name))
    }
}

impl BodyNode {
    /// The decoder's own limit on nested messages bounds the recursion.
    fn new(mut node: NodeProto) -> Result<Self> {
        let mut graphs = Vec::new();
        for attribute in node.attribute.extract_if(.., |attribute| attribute.g.is_some()) {
            graphs.push((attribute.name, Arc::new(Nested::new(attribute.g.unwrap_or_default())?)));
        }
        let captures: BTreeSet<&String> = graphs.iter().flat_map(|(_, graph)| graph.captures()).collect();
        let captures = captures.into_iter().cloned().collect();
        Ok(Self { node, graphs, captures })
    }

    /// The node's inputs, then what its graphs capture.
    pub(super) fn reads(&self) -> impl Iterator<Item = &String> {
        self.node.input.iter().chain(&self.captures)
    }

    /// An operator outside the default domain goes by `domain.Name`.
    pub(super) fn operator(&self) -> String {
        match domain(&self.node.domain) {
            "" => self.node.op_type.clone(),
            domain => format!("{domain}.{}", self.node.op_type),
        }
    }

    /// Nodes need not have names, but their outputs do.
    pub(super) fn label(&self) -> &str {
        self.node.output.first().filter(|_| self.node.name.is_empty()).unwrap_or(&self.node.name)
    }

    pub(super) fn origin(&self) -> Origin {
        Origin::new(self.label(), &self.operator())
    }
}
