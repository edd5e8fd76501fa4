//! Rules, which say how a foreign operator is made from ours, and the tables of them.

use std::collections::{BTreeMap, HashMap};
use std::sync::Arc;

use super::custom::Registration;
use super::node::{Foreign, Node, Reading};
use crate::builder::{Builder, Value};
use crate::deferred::Deferred;
use crate::error::{Error, Pending, Result, ensure};
use crate::graph::{Fact, Origin, Wire};
use crate::limits;
use crate::tensor::DType;

pub(crate) type Values<'a> = Vec<Value<'a>>;

#[derive(Clone)]
pub(crate) struct Rule {
    /// The operator's name and its aliases.
    names: &'static [&'static str],
    body: Body,
}

#[derive(Clone)]
enum Body {
    One(for<'a> fn(Node<'a>) -> Result<Value<'a>>),
    Many(for<'a> fn(Node<'a>) -> Result<Values<'a>>),
    Structural,
    Custom(Arc<Registration>),
}

/// A rule for an operator with one output.
pub(crate) const fn rule(names: &'static [&'static str], body: for<'a> fn(Node<'a>) -> Result<Value<'a>>) -> Rule {
    Rule { names, body: Body::One(body) }
}

/// A rule for an operator with any number of outputs.
pub(crate) const fn rule_many(
    names: &'static [&'static str],
    body: for<'a> fn(Node<'a>) -> Result<Values<'a>>,
) -> Rule {
    Rule { names, body: Body::Many(body) }
}

/// Lists operators that the walk over the file's graph handles itself, such as inputs and control flow.
pub(crate) const fn structural(names: &'static [&'static str]) -> Rule {
    Rule { names, body: Body::Structural }
}

impl Rule {
    /// Imports a node. If the rule needs something that only a run will know, it is applied then instead.
    pub(crate) fn import<'b>(
        &self,
        builder: &'b Builder,
        foreign: Foreign,
        inputs: &[Option<Value<'b>>],
    ) -> Result<Values<'b>> {
        let origin = foreign.origin.clone();
        let outer = builder.set_origin(origin.clone());
        let mark = builder.mark();
        let outputs = match self.apply(builder, &foreign, inputs) {
            (Err(error), mut declared) if error.pending().is_some() => {
                builder.rewind(mark);
                declared.resize(foreign.output_count.min(limits::NODE_OUTPUTS), Fact::any(DType::Unknown));
                let rule = self.clone();
                let given = inputs.iter().map(Option::is_some).collect::<Vec<_>>();
                let deferred = Deferred::new(origin.clone(), declared, move |builder, values| {
                    let mut next = values.iter().copied();
                    let inputs: Vec<_> =
                        given.iter().map(|&is_given| is_given.then(|| next.next()).flatten()).collect();
                    rule.apply(builder, &foreign, &inputs).0
                });
                builder.emit(deferred, &inputs.iter().copied().flatten().collect::<Vec<_>>())
            }
            (outputs, _) => outputs,
        };
        builder.set_origin(outer);
        outputs.map_err(|error| error.at_node(&origin))
    }

    /// Gives the node's outputs, and the facts that the rule declared for them.
    fn apply<'b>(
        &self,
        builder: &'b Builder,
        foreign: &Foreign,
        inputs: &[Option<Value<'b>>],
    ) -> (Result<Values<'b>>, Vec<Fact>) {
        let reading = Reading::new(foreign, builder, inputs);
        let wires = builder.check(self.read(Node(&reading), inputs)).and_then(|wires| {
            let given = wires.len();
            let wanted = foreign.output_count;
            ensure!(given >= wanted, "output {} is used, but the operator has {given}", wanted - 1);
            reading.check_all_read().map(|()| wires)
        });
        (wires.map(|wires| wires.into_iter().map(|wire| builder.value(wire)).collect()), reading.declared.take())
    }

    fn read(&self, node: Node, inputs: &[Option<Value>]) -> Result<Vec<Wire>> {
        if inputs.iter().flatten().any(|input| input.dtype() == DType::Unknown) {
            return Err(Error::not_yet_known(Pending::Shape));
        }
        match &self.body {
            Body::One(body) => Ok(vec![body(node)?.wire()]),
            Body::Many(body) => Ok(body(node)?.into_iter().map(Value::wire).collect()),
            Body::Custom(registration) => Ok(registration.import(node)?.into_iter().map(Value::wire).collect()),
            Body::Structural => Err(Error::invalid("the operator has no meaning in this place")),
        }
    }
}

/// All of a format's rules, by operator name.
#[derive(Clone, Default)]
pub(crate) struct Rules {
    own: Arc<HashMap<&'static str, &'static Rule>>,
    /// The user's, which come first.
    registered: HashMap<String, Rule>,
}

impl Rules {
    pub(crate) fn new(families: &[&'static [Rule]]) -> Self {
        let mut rules = HashMap::new();
        for rule in families.iter().copied().flatten() {
            for &name in rule.names {
                let earlier = rules.insert(name, rule);
                debug_assert!(earlier.is_none(), "there are two rules for {name}");
            }
        }
        Self { own: rules.into(), registered: HashMap::new() }
    }

    pub(crate) fn register(&mut self, operator: &str, registration: Registration) -> Result<()> {
        if let Some(Rule { body: Body::Structural, .. }) = self.find(operator) {
            return Err(Error::input(format_args!("{operator} is part of a graph's structure, and can't be replaced")));
        }
        self.registered.insert(operator.to_owned(), Rule { names: &[], body: Body::Custom(registration.into()) });
        Ok(())
    }

    pub(super) fn registration(&self, operator: &str) -> Option<&Registration> {
        match &self.registered.get(operator)?.body {
            Body::Custom(registration) => Some(registration),
            _ => None,
        }
    }

    fn find(&self, operator: &str) -> Option<&Rule> {
        self.registered.get(operator).or_else(|| self.own.get(operator).copied())
    }

    pub(crate) fn has(&self, operator: &str) -> bool {
        self.find(operator).is_some()
    }

    pub(crate) fn get(&self, origin: &Origin) -> Result<&Rule> {
        self.find(&origin.operator).ok_or_else(|| Error::unsupported("the operator is not supported").at_node(origin))
    }

    /// The operators' names, sorted.
    #[cfg(any(feature = "cli", fuzzing, test))]
    pub(crate) fn names(&self) -> Vec<&'static str> {
        let mut names: Vec<_> = self.own.keys().copied().collect();
        names.sort_unstable();
        names
    }

    /// Fails with all the operators that have no rule, among nodes that are each a name and an operator.
    pub(crate) fn check_supported(
        &self,
        nodes: impl IntoIterator<Item = (impl ToString, impl AsRef<str>)>,
    ) -> Result<()> {
        let mut missing = BTreeMap::<String, (usize, String)>::new();
        for (name, operator) in nodes.into_iter().filter(|(_, operator)| !self.has(operator.as_ref())) {
            missing.entry(operator.as_ref().to_owned()).or_insert_with(|| (0, name.to_string())).0 += 1;
        }
        if missing.is_empty() {
            return Ok(());
        }
        let describe = |(operator, (count, first)): (&String, &(usize, String))| match count {
            1 => format!("{operator} (1 node: `{first}`)"),
            _ => format!("{operator} ({count} nodes, such as `{first}`)"),
        };
        let list = missing.iter().map(describe).collect::<Vec<_>>().join(", ");
        Err(Error::unsupported(format_args!("unsupported operators: {list}"))
            .with_hint("only what lies between the inputs and the outputs must be supported: feed a tensor after these nodes, or ask for one before them; a Rust program can also register an operator of its own (LoadOptions::operator)"))
    }
}
