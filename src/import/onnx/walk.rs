//! Imports the nodes of a body in order: by their rules, or by inlining the functions that they call.

use std::collections::HashMap;
use std::fmt;
use std::sync::Arc;

use super::attribute::attribute;
use super::body::{Body, BodyNode, Definition, Needs, Nested, domain};
use super::external::ExternalFiles;
use super::functions::{Function, Functions, Versions, check_depth};
use super::gradient;
use super::schema::lacks_attribute;
use super::tensor::{sparse_tensor, tensor};
use super::types::{fact, type_of_code};
use crate::builder::{Builder, Value};
use crate::error::{Error, Result, ensure};
use crate::graph::{Fact, Origin};
use crate::import::attributes::{Attribute, FromAttribute};
use crate::import::node::{Foreign, Node};
use crate::import::rule::{Rules, Values};

/// What all bodies of a model share.
pub(super) struct Library {
    pub(super) functions: Functions,
    pub(super) files: ExternalFiles,
    pub(super) rules: Rules,
}

/// Where nodes stand: in the model's own graph, or in one call of a function.
#[derive(Clone)]
pub(super) struct Place {
    library: Arc<Library>,
    versions: Arc<Versions>,
    /// The attributes of the call, which nodes may refer to.
    arguments: Arc<HashMap<String, Attribute>>,
    /// The names of the calls that lead here, each with a slash.
    prefix: Arc<str>,
    pub(super) depth: usize,
}

/// The values of a body's tensors, by their names.
pub(super) type Scope<'n, 'b> = crate::import::walk::Scope<'b, &'n str>;

/// An input that a node or a function's caller has left out has no value.
fn look_up<'n, 'b>(scope: &Scope<'n, 'b>, name: &'n str) -> Result<Option<Value<'b>>> {
    ensure!(name.is_empty() || scope.has(name), "there is no tensor `{name}`");
    Ok(scope.get(name).filter(|_| !name.is_empty()))
}

impl Place {
    pub(super) fn top(library: Arc<Library>, versions: Arc<Versions>) -> Self {
        Self { library, versions, arguments: Arc::default(), prefix: "".into(), depth: 0 }
    }

    /// Adds the needed initializers and the steps' outputs to the scope; what it holds already stays.
    pub(super) fn import<'n, 'b>(
        &self,
        builder: &'b Builder,
        body: &'n Body,
        needs: &'n Needs,
        scope: &mut Scope<'n, 'b>,
    ) -> Result<()> {
        for name in &needs.leaves {
            let decoded = match body.definitions.get(name) {
                _ if scope.has(name) => continue,
                Some(Definition::Initializer(proto)) => tensor(proto, &self.library.files),
                Some(Definition::SparseInitializer(proto)) => sparse_tensor(proto, &self.library.files),
                _ => continue,
            };
            let decoded = decoded.map_err(|error| error.at(format_args!("initializer `{name}`")))?;
            scope.define(name, builder.constant(decoded));
        }
        for step in needs.steps.iter().map(|&index| &body.steps[index]) {
            let origin = Origin::new(&format!("{}{}", self.prefix, step.label()), &step.operator());
            let outputs = self.step(builder, body, step, &origin, scope).map_err(|error| error.at_node(&origin))?;
            for (name, value) in step.node.output.iter().zip(outputs).filter(|(name, _)| !name.is_empty()) {
                scope.define(name, value);
            }
        }
        Ok(())
    }

    fn step<'n, 'b>(
        &self,
        builder: &'b Builder,
        body: &Body,
        step: &'n BodyNode,
        origin: &Origin,
        scope: &Scope<'n, 'b>,
    ) -> Result<Values<'b>> {
        let inputs: Vec<_> = step.reads().map(|name| look_up(scope, name)).collect::<Result<_>>()?;
        let attributes = self.attributes(step);
        let outputs = &step.node.output;
        // The number of a Split's outputs says how to split; other operators do less if their last outputs are left out.
        let is_wanted = |name: &String| !name.is_empty() || step.node.op_type == "Split";
        let output_count = outputs.iter().rposition(is_wanted).map_or(0, |last| last + 1);
        if let Some(function) = self.library.functions.called_by(step) {
            ensure!(step.captures.is_empty(), "a graph that is handed to a function can't read outer tensors");
            let given = inputs.len();
            let taken = function.nested.body.inputs.len();
            ensure!(given <= taken, "the function takes {taken} inputs, but is given {given}");
            let omitted = function.nested.body.inputs.iter().map(|input| (input.name.as_str(), None));
            let results =
                self.inside(function, origin, attributes).call(builder, &function.nested, &inputs, omitted)?;
            ensure!(output_count <= results.len(), "the function has only {} outputs", results.len());
            return Ok(results);
        }
        if *origin.operator == *gradient::OPERATOR {
            builder.set_origin(origin.clone());
            return self.gradient(builder, body, step, &inputs);
        }
        let version = self.versions.get(domain(&step.node.domain)).copied().unwrap_or(1);
        let is_harmless = |name: &str| name == "consumed_inputs" || name.starts_with("__");
        // What a nested graph captures follows the node's own inputs.
        let refuses_spare_inputs = step.captures.is_empty();
        let foreign = Foreign {
            origin: origin.clone(),
            version,
            attributes,
            is_harmless,
            lacks_attribute,
            type_of_code,
            refuses_spare_inputs,
            output_count,
        };
        self.library.rules.get(origin)?.import(builder, foreign, &inputs)
    }

    pub(super) fn deeper(&self) -> Self {
        Self { depth: self.depth + 1, ..self.clone() }
    }

    pub(super) fn attributes(&self, step: &BodyNode) -> Vec<(String, Attribute)> {
        let plain = step.node.attribute.iter().filter_map(|proto| {
            let value = match proto.ref_attr_name.as_str() {
                "" => attribute(proto, &self.library.files),
                argument => self.arguments.get(argument)?.clone(),
            };
            Some((proto.name.clone(), value))
        });
        let graphs = step.graphs.iter().map(|(name, nested)| {
            let graph =
                Subgraph { place: self.deeper(), nested: nested.clone(), captures: step.captures.as_slice().into() };
            (name.clone(), Attribute::Graph(graph))
        });
        plain.chain(graphs).collect()
    }

    fn inside(&self, function: &Function, call: &Origin, attributes: Vec<(String, Attribute)>) -> Self {
        let defaults =
            function.defaults.iter().map(|proto| (proto.name.clone(), attribute(proto, &self.library.files)));
        Self {
            library: self.library.clone(),
            versions: function.versions.clone().into(),
            arguments: Arc::new(defaults.chain(attributes).collect()),
            prefix: format!("{}/", call.name).into(),
            depth: self.depth + 1,
        }
    }

    /// Imports a whole body. `others` are the tensors that it may read besides the arguments.
    fn call<'n, 'b>(
        &self,
        builder: &'b Builder,
        nested: &'n Nested,
        arguments: &[Option<Value<'b>>],
        others: impl Iterator<Item = (&'n str, Option<Value<'b>>)>,
    ) -> Result<Values<'b>> {
        check_depth(self.depth)?;
        builder.count_nodes(1 + nested.needs.steps.len())?;
        let mut scope = Scope::watching([]);
        let names = nested.body.inputs.iter().map(|input| input.name.as_str());
        for (name, value) in names.zip(arguments.iter().copied()).chain(others) {
            scope.define(name, value);
        }
        self.import(builder, &nested.body, &nested.needs, &mut scope)?;
        let result = |name: &'n str| {
            look_up(&scope, name)?.ok_or_else(|| Error::invalid(format_args!("the output `{name}` has no value")))
        };
        nested.body.outputs.iter().map(|output| result(&output.name)).collect()
    }
}

/// A graph that is an attribute of a node. The rule sees the tensors that it captures as the node's last inputs, so
/// control flow needs nothing that other rules don't have.
#[derive(Clone)]
pub(crate) struct Subgraph {
    place: Place,
    nested: Arc<Nested>,
    /// The names of those last inputs.
    captures: Arc<[String]>,
}

impl Subgraph {
    /// The node's inputs without the captured ones.
    pub(super) fn operands<'a>(&self, node: Node<'a>) -> Vec<Option<Value<'a>>> {
        (0..node.input_count() - self.captures.len()).map(|index| node.optional(index)).collect()
    }

    /// What the file declares for the graph's inputs.
    pub(super) fn inputs(&self) -> Vec<Fact> {
        self.nested.body.inputs.iter().map(|input| fact(input.r#type.as_ref())).collect()
    }

    /// What the file declares for the graph's outputs.
    pub(super) fn outputs(&self) -> Vec<Fact> {
        self.nested.body.outputs.iter().map(|output| fact(output.r#type.as_ref())).collect()
    }

    /// Builds the graph on these arguments, in the builder's current block.
    pub(super) fn call<'a>(&self, node: Node<'a>, arguments: &[Value<'a>]) -> Result<Values<'a>> {
        // A failed expression of the rule must not be taken for one of the graph's first node.
        node.builder().check(Ok(()))?;
        let body = &self.nested.body;
        let first = node.input_count() - self.captures.len();
        let has_default = |name: &String| !matches!(body.definitions[name], Definition::Input);
        let rest = body.inputs.get(arguments.len()..);
        let fits = rest.is_some_and(|rest| rest.iter().all(|input| has_default(&input.name)));
        ensure!(fits, "the graph takes {} inputs, but is given {}", body.inputs.len(), arguments.len());
        let captured = self.captures.iter().zip(first..).filter(|(name, _)| !body.definitions.contains_key(*name));
        let captured = captured.map(|(name, index)| (name.as_str(), node.optional(index)));
        let arguments: Vec<_> = arguments.iter().copied().map(Some).collect();
        self.place.call(node.builder(), &self.nested, &arguments, captured)
    }
}

impl FromAttribute for Subgraph {
    const EXPECTED: &str = "a graph";
    fn adapt(attribute: &Attribute) -> Option<Self> {
        match attribute {
            Attribute::Graph(graph) => Some(graph.clone()),
            _ => None,
        }
    }
}

impl fmt::Debug for Subgraph {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        write!(f, "a graph of {} nodes", self.nested.body.steps.len())
    }
}
