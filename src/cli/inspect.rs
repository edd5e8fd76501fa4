//! `defrost inspect`

use std::cmp::Reverse;
use std::collections::BTreeMap;
use std::path::PathBuf;

use anyhow::Result;
use clap::Args;
use serde::Serialize;
use serde_json::Value;

use super::Verdict;
use super::arguments::{Fetching, Loading};
use super::draw::draw;
use super::terminal::{say, say_json, say_list};
use crate::error::{Error, ErrorKind};
use crate::graph::{Dim, Fact};
use crate::import::{Endpoint, Signature};
use crate::tensor::DType;

/// With these, the report fits a screen.
const MOST_PORTS: usize = 8;
const MOST_OPERATORS: usize = 40;

/// Show a model's inputs, outputs and operators, and what is not supported
#[derive(Args)]
pub(super) struct Inspect {
    /// A TensorFlow graph, a SavedModel folder or an ONNX model
    model: PathBuf,
    #[command(flatten)]
    fetching: Fetching,
    /// Draw the graph, as a picture or as a page whose scopes can be opened
    #[arg(long, value_name = "FILE.svg|FILE.html")]
    draw: Option<PathBuf>,
    /// Print everything, as JSON
    #[arg(long)]
    json: bool,
    #[command(flatten)]
    loading: Loading,
}

#[derive(Serialize)]
struct Report {
    format: String,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    signatures: Vec<SignatureKeys>,
    inputs: Vec<Port>,
    outputs: Vec<Port>,
    outputs_are_guessed: bool,
    nodes: usize,
    operators: BTreeMap<String, usize>,
    unsupported: BTreeMap<String, usize>,
    /// Why the outputs can't be computed.
    problem: Option<String>,
}

#[derive(Serialize)]
struct SignatureKeys {
    name: String,
    inputs: Vec<String>,
    outputs: Vec<String>,
    chosen: bool,
}

impl SignatureKeys {
    fn new(signature: &Signature) -> Self {
        let keys = |endpoints: &[Endpoint]| endpoints.iter().map(|endpoint| endpoint.key.clone()).collect();
        let (inputs, outputs) = (keys(&signature.inputs), keys(&signature.outputs));
        Self { name: signature.name.clone(), inputs, outputs, chosen: signature.is_chosen }
    }

    fn describe(&self) -> String {
        let (inputs, outputs) = (self.inputs.join(", "), self.outputs.join(", "));
        format!("  {}: {inputs} -> {outputs}{}", self.name, if self.chosen { " (chosen)" } else { "" })
    }
}

#[derive(Serialize)]
struct Port {
    name: String,
    dtype: String,
    /// Each size is a number, a name or null.
    shape: Option<Vec<Value>>,
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    has_default: bool,
    #[serde(skip)]
    fact: Fact,
}

impl Port {
    fn new(name: String, fact: Fact, has_default: bool) -> Self {
        let size = |dim: &Dim| match dim {
            Dim::Known(size) => Value::from(*size),
            Dim::Unknown => Value::Null,
            formula => Some(formula.to_string()).filter(|text| !text.contains('?')).into(),
        };
        let shape = fact.dims.as_ref().map(|dims| dims.iter().map(size).collect());
        Self { name, dtype: fact.dtype.to_string(), shape, has_default, fact }
    }
}

impl Inspect {
    /// What is not supported is a finding; a fault of the model is an error, after the report.
    pub(super) fn execute(&self) -> Result<Verdict> {
        let model = self.loading.load(&self.model)?;
        self.draw.iter().try_for_each(|path| draw(&model, &self.model, &self.fetching.names(&model), path))?;
        let (source, fetches) = (model.source(), self.fetching.names(&model));
        let (inputs, facts) = (source.inputs(&[], &fetches).unwrap_or_default(), model.infer(&fetches));
        let problem = facts.as_ref().err().cloned();
        let facts = facts.unwrap_or_else(|_| vec![Fact::any(DType::Unknown); fetches.len()]);
        let operators = source.operator_counts();
        let report = Report {
            format: source.format(),
            signatures: source.signatures().iter().map(SignatureKeys::new).collect(),
            inputs: inputs.into_iter().map(|input| Port::new(input.name, input.fact, input.has_default)).collect(),
            outputs: fetches.into_iter().zip(facts).map(|(name, fact)| Port::new(name, fact, false)).collect(),
            outputs_are_guessed: self.fetching.is_guessed(&model),
            nodes: operators.values().sum(),
            unsupported: operators.clone().into_iter().filter(|(name, _)| !source.rules().has(name)).collect(),
            operators,
            problem: problem.as_ref().map(Error::to_string),
        };
        if self.json { say_json(&report) } else { report.print() }?;
        match problem {
            Some(error) if error.kind() != ErrorKind::Unsupported => Err(model.locate(error).into()),
            _ => Ok(Verdict::Success),
        }
    }
}

impl Report {
    fn print(&self) -> Result<()> {
        say(&self.format)?;
        if !self.signatures.is_empty() {
            say("signatures:")?;
            self.signatures.iter().try_for_each(|signature| say(signature.describe()))?;
        }
        print_ports("inputs", &self.inputs)?;
        let title = if self.outputs_are_guessed { "likely outputs (the file declares none)" } else { "outputs" };
        print_ports(title, &self.outputs)?;
        say(format_args!("operators ({} nodes):", self.nodes))?;
        say_list(abridged(by_count(&self.operators), MOST_OPERATORS))?;
        if self.unsupported.is_empty() {
            say("unsupported operators: none")?;
        } else {
            let remark = if self.problem.is_none() { " (the outputs don't need them)" } else { "" };
            say(format_args!("unsupported operators{remark}:"))?;
            say_list(by_count(&self.unsupported))?;
        }
        // With unsupported operators, the problem would be their list again.
        let mut problem = self.problem.iter().filter(|_| self.unsupported.is_empty());
        problem.try_for_each(|problem| say(format_args!("can't run: {problem}")))
    }
}

fn print_ports(title: &str, ports: &[Port]) -> Result<()> {
    say(format_args!("{title}:{}", if ports.is_empty() { " none" } else { "" }))?;
    // Old ONNX files list every weight as an input.
    let mut ports: Vec<&Port> = ports.iter().collect();
    ports.sort_by_key(|port| port.has_default);
    let describe =
        |port: &Port| format!("{}: {}{}", port.name, port.fact, if port.has_default { " (optional)" } else { "" });
    abridged(ports.into_iter().map(describe).collect(), MOST_PORTS)
        .iter()
        .try_for_each(|line| say(format_args!("  {line}")))
}

fn by_count(counts: &BTreeMap<String, usize>) -> Vec<String> {
    let mut counts: Vec<_> = counts.iter().collect();
    counts.sort_by_key(|&(_, count)| Reverse(count));
    counts.into_iter().map(|(operator, count)| format!("{operator} {count}")).collect()
}

fn abridged(mut items: Vec<String>, most: usize) -> Vec<String> {
    if items.len() > most {
        let rest = items.split_off(most - 1).len();
        items.push(format!("and {rest} more, which --json lists"));
    }
    items
}
