//! The graph as its file has it, in terms that are the same for both formats.

use std::collections::HashMap;

use super::attributes::Attribute;
use super::walk::{cycle_error, needed_in_order};
use crate::error::Result;
use crate::graph::Origin;

pub(super) const INITIALIZER: &str = "Initializer";
/// How much of an attribute's value is spelt out.
const MOST_ITEMS: usize = 12;
const MOST_CHARACTERS: usize = 100;

/// The nodes between given feeds and fetches. A loop or a branch is one node, so every tensor here can be fetched.
#[derive(Default)]
pub(crate) struct Outline {
    /// Each comes after those that it reads, and otherwise in the file's order.
    pub(crate) nodes: Vec<FileNode>,
    /// The name that each fetch has here. A tensor may have others, such as a signature's key.
    pub(crate) results: Vec<String>,
    producers: HashMap<String, usize>,
}

#[derive(Clone, Debug)]
pub(crate) struct FileNode {
    /// As in the [`Origin`] of the operators that are made for it.
    pub(crate) name: String,
    pub(crate) operator: String,
    pub(crate) role: Role,
    /// Whether it is a loop or a branch.
    pub(crate) has_body: bool,
    /// Each name with its value as text, which is abridged if long.
    pub(crate) attributes: Vec<(String, String)>,
    /// Names of tensors, with those that a loop or a branch captures.
    pub(crate) inputs: Vec<String>,
    /// Of a TensorFlow node, only those that are read.
    pub(crate) outputs: Vec<String>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Role {
    /// An input of the model, or a tensor that is fed.
    Input,
    /// A constant, an initializer or a variable.
    Stored,
    Operator,
}

impl FileNode {
    /// Stands for a tensor that no operator makes.
    pub(super) fn leaf(name: &str, operator: &str, role: Role) -> Self {
        let name = name.to_owned();
        let operator = operator.to_owned();
        Self {
            outputs: vec![name.clone()],
            name,
            operator,
            role,
            has_body: false,
            attributes: Vec::new(),
            inputs: Vec::new(),
        }
    }

    pub(crate) fn is_initializer(&self) -> bool {
        self.role == Role::Stored && self.operator == INITIALIZER
    }

    pub(crate) fn origin(&self) -> Origin {
        Origin::new(&self.name, &self.operator)
    }
}

impl Outline {
    /// Takes the nodes in the file's order. Inputs that none of them makes are left out.
    pub(super) fn new(mut nodes: Vec<FileNode>, results: Vec<String>) -> Result<Self> {
        let unordered = producers(&nodes);
        nodes.iter_mut().for_each(|node| node.inputs.retain(|name| unordered.contains_key(name)));
        let sources = |node: usize| Ok(nodes[node].inputs.iter().map(|name| unordered[name]).collect());
        let cycle = |node: usize| cycle_error().at_node(nodes[node].origin());
        let order = needed_in_order(nodes.len(), 0..nodes.len(), sources, cycle)?;
        let nodes: Vec<FileNode> = order.into_iter().map(|node| nodes[node].clone()).collect();
        Ok(Self { producers: producers(&nodes), nodes, results })
    }

    /// The index of the node that makes a tensor.
    pub(crate) fn producer(&self, tensor: &str) -> Option<usize> {
        self.producers.get(tensor).copied()
    }

    /// The index of the node that makes each of a node's inputs.
    pub(crate) fn sources(&self, node: usize) -> impl Iterator<Item = usize> {
        self.nodes[node].inputs.iter().filter_map(|name| self.producer(name))
    }

    /// For each node, whether it follows from stored tensors alone.
    pub(crate) fn constant_nodes(&self) -> Vec<bool> {
        let mut is_constant: Vec<bool> = Vec::with_capacity(self.nodes.len());
        for (index, node) in self.nodes.iter().enumerate() {
            let is_derived = !node.inputs.is_empty() && self.sources(index).all(|source| is_constant[source]);
            is_constant.push(node.role == Role::Stored || is_derived);
        }
        is_constant
    }
}

fn producers(nodes: &[FileNode]) -> HashMap<String, usize> {
    let outputs = nodes.iter().zip(0..).flat_map(|(node, index)| node.outputs.iter().map(move |name| (name, index)));
    outputs.map(|(name, index)| (name.clone(), index)).collect()
}

/// An attribute's value as people write it.
pub(super) fn text(attribute: &Attribute) -> String {
    let full = match attribute {
        // Both formats store single precision.
        Attribute::Float(number) => format!("{:?}", *number as f32),
        Attribute::Shape(None) => "any shape".to_owned(),
        Attribute::Shape(Some(sizes)) => format!("{sizes:?}"),
        Attribute::List(items) if items.len() <= MOST_ITEMS => {
            format!("[{}]", items.iter().map(text).collect::<Vec<_>>().join(", "))
        }
        other => other.to_string(),
    };
    match full.char_indices().nth(MOST_CHARACTERS) {
        Some((end, _)) => format!("{}…", &full[..end]),
        None => full,
    }
}
