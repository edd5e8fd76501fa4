//! A decoded `GraphDef`: the main graph and the functions, with their nodes found by name.

use foldhash::{HashMap, HashMapExt};

use super::proto::attr_value::Value;
use super::proto::{FunctionDef, GraphDef, NodeDef};
use super::rules::declared_fact;
use super::tensor::attribute;
use crate::error::{Result, ensure};
use crate::graph::Fact;
use crate::import::Rules;

pub(super) struct Program {
    pub(super) main: Body,
    pub(super) functions: HashMap<String, Body>,
    /// The functions that have another function for their gradient, and that one's name.
    pub(super) gradients: HashMap<String, String>,
    pub(super) producer: i64,
    /// Whether each variable's node is a variable of its own. TensorFlow 2 may give several the same shared name.
    pub(super) has_objects: bool,
    pub(super) rules: Rules,
}

/// The main graph or a function.
#[derive(Default)]
pub(super) struct Body {
    /// Empty for the main graph.
    pub(super) name: String,
    pub(super) nodes: Vec<NodeDef>,
    by_name: HashMap<String, usize>,
    pub(super) arguments: HashMap<String, usize>,
    /// Each result's name, and the tensor that it is.
    pub(super) results: Vec<(String, String)>,
    /// The nodes that run for their effects.
    pub(super) effects: Vec<String>,
    /// Whether an argument or a result is a list, whose length an attribute gives.
    pub(super) has_lists: bool,
    pub(super) has_switches: bool,
}

/// An entry of the inputs of a node of the main graph.
pub(super) struct Edge<'a> {
    pub(super) node: &'a str,
    /// `None` for an edge that only orders.
    pub(super) output: Option<usize>,
}

impl<'a> Edge<'a> {
    pub(super) fn parse(text: &'a str) -> Self {
        if let Some(node) = text.strip_prefix('^') {
            return Self { node, output: None };
        }
        let numbered = text.rsplit_once(':').and_then(|(node, output)| Some((node, output.parse::<u32>().ok()?)));
        let (node, output) = numbered.unwrap_or((text, 0));
        Self { node, output: Some(output as usize) }
    }
}

impl Program {
    /// The type and shape that a placeholder or a variable states.
    pub(super) fn declared_by(&self, node: &NodeDef) -> Fact {
        let attribute = |name| node.attr.get(name).map(attribute);
        declared_fact(attribute("dtype"), attribute("shape"), self.producer)
    }

    pub(super) fn new(graph: GraphDef, has_objects: bool, rules: Rules) -> Result<Self> {
        ensure!(!graph.node.is_empty(), "the graph has no nodes");
        let library = graph.library.unwrap_or_default();
        let gradients = library.gradient.into_iter().map(|pair| (pair.function_name, pair.gradient_func)).collect();
        let functions = library.function.into_iter().map(Body::function);
        let functions = functions.map(|body| body.map(|body| (body.name.clone(), body))).collect::<Result<_>>()?;
        let producer = graph.versions.map_or(0, |versions| versions.producer.into());
        Ok(Self { main: Body::new(graph.node)?, functions, gradients, producer, has_objects, rules })
    }

    /// The function that a node calls, if it is a plain call.
    pub(super) fn callee(&self, node: &NodeDef) -> Option<&Body> {
        let by_attribute = || match &node.attr.get("f")?.value {
            Some(Value::Func(function)) => self.functions.get(&function.name),
            _ => None,
        };
        if is_call(&node.op) { by_attribute() } else { self.functions.get(&node.op) }
    }
}

/// Whether the operator calls the function in its attribute `f`.
pub(super) fn is_call(operator: &str) -> bool {
    matches!(operator, "PartitionedCall" | "StatefulPartitionedCall" | "BatchFunction")
}

pub(super) fn is_placeholder(operator: &str) -> bool {
    matches!(operator, "Placeholder" | "PlaceholderV2")
}

/// Freezing a TensorFlow 2 graph leaves such placeholders for what loops and branches once gave to gradients.
pub(super) fn needs_no_value(node: &NodeDef) -> bool {
    is_placeholder(&node.op)
        && node.name.rsplit('/').next().is_some_and(|name| name.starts_with("unused_control_flow_input"))
}

impl Body {
    fn new(nodes: Vec<NodeDef>) -> Result<Self> {
        let mut by_name = HashMap::with_capacity(nodes.len());
        for (index, node) in nodes.iter().enumerate() {
            ensure!(by_name.insert(node.name.clone(), index).is_none(), "two nodes are named `{}`", node.name);
        }
        let has_switches = nodes.iter().any(|node| node.op.contains("Switch"));
        Ok(Self { nodes, by_name, has_switches, ..Self::default() })
    }

    fn function(mut function: FunctionDef) -> Result<Self> {
        let signature = function.signature.unwrap_or_default();
        let mut ports = signature.input_arg.iter().chain(&signature.output_arg);
        let has_lists = ports.any(|port| !port.number_attr.is_empty() || !port.type_list_attr.is_empty());
        let body =
            Self::new(function.node_def).map_err(|error| error.at(format_args!("function `{}`", signature.name)))?;
        let result = |name: String| (name.clone(), function.ret.remove(&name).unwrap_or_default());
        Ok(Self {
            name: signature.name,
            arguments: signature.input_arg.into_iter().map(|argument| argument.name).zip(0..).collect(),
            results: signature.output_arg.into_iter().map(|port| port.name).map(result).collect(),
            effects: function.control_ret.into_values().collect(),
            has_lists,
            ..body
        })
    }

    pub(super) fn find(&self, name: &str) -> Option<usize> {
        self.by_name.get(name).copied()
    }
}
