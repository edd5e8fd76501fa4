//! The tree of function calls, and the names and attributes inside them.

use std::collections::{BTreeMap, HashMap};

use super::survey::Survey;
use crate::error::{Error, Result, bail, ensure};
use crate::graph::Origin;
use crate::import::Registration;
use crate::import::names::no_such_tensor;
use crate::import::tensorflow::program::{Body, Edge, Program, is_call};
use crate::import::tensorflow::proto::attr_value::Value;
use crate::import::tensorflow::proto::{AttrValue, NameAttrList, NodeDef};
use crate::limits;
use crate::sync::Lazy;

pub(super) const MAIN: usize = 0;
/// The numbers of a loop's functions. Those of branches are the numbers that select them.
pub(super) const TEST: usize = 0;
pub(super) const BODY: usize = 1;

/// Which of a node's functions is called: the node's index in its body, and the function's number.
pub(super) type Site = (usize, usize);

/// The main graph, and each call of a function that has been entered.
pub(super) struct Calls<'p> {
    pub(super) program: &'p Program,
    calls: Vec<Call<'p>>,
    by_site: HashMap<(usize, Site), usize>,
    survey: Survey<'p>,
}

pub(super) struct Call<'p> {
    pub(super) body: &'p Body,
    /// `None` for the main graph.
    pub(super) caller: Option<(usize, Site)>,
    /// The values of the function's attribute placeholders.
    bindings: Option<&'p BTreeMap<String, AttrValue>>,
}

/// What a node does with functions.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Use {
    Call,
    If,
    Case(usize),
    While,
}

/// A tensor or a node anywhere in the program.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(crate) struct Address {
    pub(super) path: Vec<Site>,
    pub(crate) part: Part,
}

/// A tensor or a node of one body.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) enum Part {
    Argument(usize),
    Output(usize, usize),
    /// The node itself, for its effects.
    Node(usize),
}

impl<'p> Calls<'p> {
    pub(super) fn new(program: &'p Program) -> Self {
        let main = Call { body: &program.main, caller: None, bindings: None };
        Self { program, calls: vec![main], by_site: HashMap::new(), survey: Survey::default() }
    }

    pub(super) fn get(&self, call: usize) -> &Call<'p> {
        &self.calls[call]
    }

    pub(super) fn node(&self, call: usize, node: usize) -> &'p NodeDef {
        &self.calls[call].body.nodes[node]
    }

    /// The callers from the innermost outwards.
    fn callers(&self, call: usize) -> impl Iterator<Item = (usize, Site)> {
        std::iter::successors(self.calls[call].caller, |&(call, _)| self.calls[call].caller)
    }

    pub(super) fn path(&self, call: usize) -> Vec<Site> {
        let mut path: Vec<Site> = self.callers(call).map(|(_, site)| site).collect();
        path.reverse();
        path
    }

    pub(super) fn origin(&self, call: usize, node: &NodeDef) -> Origin {
        let mut names: Vec<&str> = self.callers(call).map(|(call, site)| &*self.node(call, site.0).name).collect();
        names.reverse();
        names.push(&node.name);
        Origin::new(&names.join("/"), &node.op)
    }

    /// An attribute's value, with a placeholder replaced by what the caller gave for it.
    pub(super) fn resolve(&self, mut call: usize, mut attribute: &'p AttrValue) -> Option<&'p AttrValue> {
        while let Some(Value::Placeholder(name)) = &attribute.value {
            attribute = self.calls[call].bindings?.get(name)?;
            call = self.calls[call].caller?.0;
        }
        Some(attribute)
    }

    pub(super) fn attribute(&self, call: usize, node: &'p NodeDef, name: &str) -> Option<&'p Value> {
        self.resolve(call, node.attr.get(name)?)?.value.as_ref()
    }

    pub(super) fn use_of_functions(&self, call: usize, node: &'p NodeDef) -> Option<Use> {
        match node.op.as_str() {
            "If" | "StatelessIf" => Some(Use::If),
            "While" | "StatelessWhile" => Some(Use::While),
            "Case" | "StatelessCase" => Some(Use::Case(self.length(call, node, "branches"))),
            operator => (is_call(operator) || self.program.functions.contains_key(operator)).then_some(Use::Call),
        }
    }

    /// The call of one of a node's functions.
    pub(super) fn enter(&mut self, call: usize, site: Site) -> Result<usize> {
        if let Some(&entered) = self.by_site.get(&(call, site)) {
            return Ok(entered);
        }
        let node = self.node(call, site.0);
        let (name, bindings) = match self.function(call, node, site.1) {
            Some(function) => (&function.name, &function.attr),
            None if self.program.functions.contains_key(&node.op) => (&node.op, &node.attr),
            None => bail!("it does not name its function"),
        };
        let Some(body) = self.program.functions.get(name) else { bail!("the function `{name}` is not in the file") };
        let chain = || self.callers(call).map(|(call, _)| call).chain([call]);
        if chain().any(|call| std::ptr::eq(self.calls[call].body, body)) {
            return Err(Error::unsupported(format_args!("the function `{name}` calls itself, which is not supported")));
        }
        limits::check_nesting(chain().count(), "functions")?;
        limits::check_nodes(self.survey.size(self.program, body, 0))?;
        if body.has_lists {
            return Err(Error::unsupported(format_args!("the function `{name}` has a list as an argument or result")));
        }
        self.calls.push(Call { body, caller: Some((call, site)), bindings: Some(bindings) });
        self.by_site.insert((call, site), self.calls.len() - 1);
        Ok(self.calls.len() - 1)
    }

    fn function(&self, call: usize, node: &'p NodeDef, number: usize) -> Option<&'p NameAttrList> {
        let name = match self.use_of_functions(call, node)? {
            Use::Call => is_call(&node.op).then_some("f")?,
            Use::If => ["else_branch", "then_branch"][number],
            Use::While => ["cond", "body"][number],
            Use::Case(_) => "branches",
        };
        match self.attribute(call, node, name)? {
            Value::Func(function) => Some(function),
            Value::List(list) => list.func.get(number),
            _ => None,
        }
    }

    /// What an entry of a node's inputs, or a function's result, refers to.
    pub(super) fn part(&self, call: usize, text: &str) -> Result<Part> {
        let body = self.calls[call].body;
        let missing = || Error::invalid(format_args!("its input `{text}` is not in the graph"));
        if let Some(&argument) = body.arguments.get(text.trim_start_matches('^')) {
            return Ok(Part::Argument(argument));
        }
        let Edge { node, output } = Edge::parse(text);
        let (node, port) = match node.split_once(':') {
            Some((node, port)) if call != MAIN => (node, Some(port)),
            _ => (node, None),
        };
        let node = body.find(node).ok_or_else(missing)?;
        let first =
            port.map_or(Some(0), |port| self.first_output(call, &body.nodes[node], port)).ok_or_else(missing)?;
        let Some(output) = output.map(|output| first + output) else { return Ok(Part::Node(node)) };
        ensure!(output < limits::NODE_OUTPUTS, "`{text}` is over the limit of {} outputs", limits::NODE_OUTPUTS);
        Ok(Part::Output(node, output))
    }

    /// The number of the first of a node's outputs that have this name.
    fn first_output(&self, call: usize, node: &'p NodeDef, port: &str) -> Option<usize> {
        static PORTS: Lazy<HashMap<&str, &str>> =
            Lazy::new(|| include_str!("../output_names.txt").lines().filter_map(|line| line.split_once(' ')).collect());
        if let Some(function) = self.program.functions.get(&node.op) {
            return function.results.iter().position(|(name, _)| name == port);
        }
        if let Some(Registration { outputs: Some(names), .. }) = self.program.rules.registration(&node.op) {
            return names.iter().position(|name| name == port);
        }
        let Some(ports) = PORTS.get(node.op.as_str()) else { return Some(0) };
        let mut first = 0;
        for entry in ports.split(' ') {
            let (name, count) =
                entry.split_once('*').map_or((entry, 1), |(name, by)| (name, self.length(call, node, by)));
            if name == port {
                return Some(first);
            }
            first += count;
        }
        None
    }

    /// The value of an attribute that is a count, or the length of one that is a list.
    pub(super) fn length(&self, call: usize, node: &'p NodeDef, name: &str) -> usize {
        match self.attribute(call, node, name) {
            Some(Value::I(count)) => (*count).clamp(0, limits::NODE_OUTPUTS as i64) as usize,
            Some(Value::List(list)) => list.r#type.len() + list.func.len(),
            _ => 0,
        }
    }
}

impl Address {
    /// Finds `node`, `node:N` or `^node`, where the node may lie inside calls: `call/node`.
    pub(crate) fn of(program: &Program, name: &str) -> Result<Self> {
        let edge = Edge::parse(name);
        if edge.output.is_some_and(|output| output >= limits::NODE_OUTPUTS) {
            return Err(Error::input(format_args!("there is no tensor `{name}`")));
        }
        let mut body = &program.main;
        let mut rest = edge.node;
        let mut path = Vec::new();
        loop {
            if let Some(node) = body.find(rest) {
                return Ok(Self {
                    path,
                    part: edge.output.map_or(Part::Node(node), |output| Part::Output(node, output)),
                });
            }
            if let Some(&argument) = body.arguments.get(rest).filter(|_| edge.output == Some(0)) {
                return Ok(Self { path, part: Part::Argument(argument) });
            }
            let holds_functions = |&(node, _): &(usize, usize)| {
                let node = &body.nodes[node];
                program.callee(node).is_some()
                    || ["If", "While", "Case"].contains(&node.op.trim_start_matches("Stateless"))
            };
            let scopes = rest.rmatch_indices('/').filter_map(|(at, _)| Some((body.find(&rest[..at])?, at)));
            let Some((node, at)) =
                scopes.into_iter().find(holds_functions).filter(|_| path.len() < limits::current().nesting)
            else {
                let scope = &edge.node[..edge.node.len() - rest.len()];
                let known: Vec<String> = body.nodes.iter().map(|node| format!("{scope}{}", node.name)).collect();
                return Err(no_such_tensor(name, known.iter().map(String::as_str)));
            };
            body = program.callee(&body.nodes[node]).ok_or_else(|| no_single_value(name))?;
            rest = &rest[at + 1..];
            path.push((node, 0));
        }
    }

    /// The node whose output this is.
    pub(crate) fn node<'p>(&self, program: &'p Program) -> Option<&'p NodeDef> {
        let body = self.path.iter().try_fold(&program.main, |body, site| program.callee(&body.nodes[site.0]))?;
        match self.part {
            Part::Output(node, _) | Part::Node(node) => body.nodes.get(node),
            Part::Argument(_) => None,
        }
    }

    /// A node of the main graph, for its effects.
    pub(crate) fn of_main_node(node: usize) -> Self {
        Self { path: Vec::new(), part: Part::Node(node) }
    }
}

pub(super) fn no_single_value(name: &str) -> Error {
    Error::input(format_args!("`{name}` is inside a loop or a branch, so it has no single value"))
        .with_hint("use a tensor that goes into the loop or branch, or one that comes out of it")
}
