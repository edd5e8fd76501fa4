//! The functions that a model defines for itself.

use std::collections::HashMap;

use super::body::{BodyNode, Nested, domain};
use super::proto::{AttributeProto, FunctionProto, GraphProto, OperatorSetIdProto, ValueInfoProto};
use crate::error::{Result, bail};
use crate::limits;

/// The operator set of each domain; the default one is "".
pub(super) type Versions = HashMap<String, i64>;

pub(super) fn versions(sets: &[OperatorSetIdProto]) -> Versions {
    sets.iter().map(|set| (domain(&set.domain).to_owned(), set.version)).collect()
}

pub(super) struct Function {
    pub(super) name: String,
    pub(super) nested: Nested,
    pub(super) defaults: Vec<AttributeProto>,
    pub(super) versions: Versions,
}

/// By domain, name and overload.
pub(super) struct Functions(HashMap<[String; 3], Function>);

impl Functions {
    pub(super) fn new(protos: Vec<FunctionProto>, model_versions: &Versions) -> Result<Self> {
        let decode = |proto: FunctionProto| {
            let ports = |names: Vec<String>| names.into_iter().map(|name| ValueInfoProto { name, r#type: None });
            let input = ports(proto.input).collect();
            let output = ports(proto.output).collect();
            let nested = Nested::new(GraphProto { node: proto.node, input, output, ..GraphProto::default() })
                .map_err(|error| error.at(format_args!("function `{}`", proto.name)))?;
            let versions =
                if proto.opset_import.is_empty() { model_versions.clone() } else { versions(&proto.opset_import) };
            let key = [domain(&proto.domain).to_owned(), proto.name.clone(), proto.overload];
            Ok((key, Function { name: proto.name, nested, defaults: proto.attribute_proto, versions }))
        };
        protos.into_iter().map(decode).collect::<Result<_>>().map(Self)
    }

    pub(super) fn all(&self) -> impl Iterator<Item = &Function> {
        self.0.values()
    }

    pub(super) fn called_by(&self, step: &BodyNode) -> Option<&Function> {
        let key = || [domain(&step.node.domain), &step.node.op_type, &step.node.overload].map(str::to_owned);
        if self.0.is_empty() { None } else { self.0.get(&key()) }
    }

    /// The nodes that need a rule, among these and in the graphs and functions that they use. Fails if inlining the
    /// functions would never end, or would pass a limit.
    pub(super) fn reach<'m>(&'m self, steps: impl Iterator<Item = &'m BodyNode>) -> Result<Vec<&'m BodyNode>> {
        let mut survey = Survey { functions: self, sizes: HashMap::new(), found: Vec::new() };
        limits::check_nodes(survey.size(&mut { steps }, 0)?)?;
        Ok(survey.found)
    }
}

struct Survey<'m> {
    functions: &'m Functions,
    /// How many nodes each function inlines to; `None` while that is being counted.
    sizes: HashMap<*const Function, Option<usize>>,
    found: Vec<&'m BodyNode>,
}

impl<'m> Survey<'m> {
    fn size(&mut self, steps: &mut dyn Iterator<Item = &'m BodyNode>, depth: usize) -> Result<usize> {
        check_depth(depth)?;
        let mut total = 0usize;
        for step in steps {
            let own = self.step_size(step, depth).map_err(|error| error.at_node(step.origin()))?;
            total = total.saturating_add(own).saturating_add(1);
        }
        Ok(total)
    }

    fn step_size(&mut self, step: &'m BodyNode, depth: usize) -> Result<usize> {
        let inner = self.size(&mut step.graphs.iter().flat_map(|(_, graph)| graph.needed_steps()), depth + 1)?;
        let Some(function) = self.functions.called_by(step) else {
            self.found.push(step);
            return Ok(inner);
        };
        let size = match self.sizes.insert(function, None) {
            Some(Some(size)) => size,
            Some(None) => bail!("the function `{}` calls itself", function.name),
            None => self.size(&mut function.nested.needed_steps(), depth + 1)?,
        };
        self.sizes.insert(function, Some(size));
        Ok(size.saturating_add(inner))
    }
}

pub(super) fn check_depth(depth: usize) -> Result<()> {
    limits::check_nesting(depth, "functions and graphs")
}
