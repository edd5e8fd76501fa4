//! `defrost inspect`

mod command;
mod cost;
mod shapes;

use std::cmp::Reverse;
use std::collections::BTreeMap;
use std::path::PathBuf;

use anyhow::Result;
use clap::Args;
use serde::Serialize;

use self::command::Flags;
use self::cost::{MultiplyAdds, Parameters};
use self::shapes::{Node, Port};
use super::Verdict;
use super::arguments::{Fetching, Loading};
use super::draw::draw;
use super::hints::with_flags;
use super::inputs::leaves_training_on;
use super::io::example::Schemas;
use super::overwrite;
use super::terminal::{say, say_json, say_list};
use crate::error::{Error, ErrorKind};
use crate::graph::{Dim, Graph};
use crate::import::tensorflow::is_housekeeping;
use crate::import::{Input, Signature};
use crate::model::Model;

/// With these, the report fits a screen.
const MOST_SIGNATURES: usize = 4;
const MOST_PORTS: usize = 8;
const MOST_FEATURES: usize = 40;
const MOST_OPERATORS: usize = 40;

/// Show a model's inputs, outputs, size and operators, and what is not supported
#[derive(Args)]
pub(super) struct Inspect {
    /// A TensorFlow graph, a SavedModel folder or an ONNX model
    model: PathBuf,
    #[command(flatten)]
    fetching: Fetching,
    /// The shape of an input or an inner tensor, in numbers, names or `?`, such as ids=batch,128
    #[arg(long = "shape", value_name = "NAME=SIZES", value_parser = shapes::parse)]
    shapes: Vec<(String, Vec<Dim>)>,
    /// List every node, with the types and shapes of its outputs
    #[arg(long)]
    nodes: bool,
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
    /// Those of them that lie between the inputs and the outputs.
    unsupported_and_needed: BTreeMap<String, usize>,
    /// Why the outputs can't be computed.
    problem: Option<String>,
    hint: Option<String>,
    parameters: Option<Parameters>,
    /// For the shapes in `command`.
    multiply_adds: Option<MultiplyAdds>,
    command: Option<String>,
    record_command: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    graph: Option<Vec<Node>>,
}

#[derive(Serialize)]
struct SignatureKeys {
    name: String,
    inputs: Vec<String>,
    outputs: Vec<String>,
    chosen: bool,
}

impl SignatureKeys {
    fn new(signature: &Signature, model: &Model) -> Self {
        Self {
            name: signature.name.clone(),
            inputs: signature.inputs.clone(),
            outputs: signature.outputs.clone(),
            chosen: model.signature_name() == Some(&signature.name),
        }
    }

    fn describe(&self) -> String {
        let keys = |keys: &[String]| abridged(keys.to_vec(), MOST_PORTS).join(", ");
        let inputs = keys(&self.inputs);
        let outputs = keys(&self.outputs);
        format!("{}: {inputs} -> {outputs}{}", self.name, if self.chosen { " (chosen)" } else { "" })
    }
}

impl Inspect {
    /// What is not supported is a finding; a fault of the model is an error, after the report.
    pub(super) fn execute(&self) -> Result<Verdict> {
        let model = self.loading.load_in_place(&self.model)?;
        let metadata = model.metadata();
        let fetches = self.fetching.names(&model);
        if let Some(path) = &self.draw {
            overwrite::check("--draw", path, &self.loading.paths(&model))?;
            draw(&model, &self.model, &fetches, path)?;
        }
        let inputs = shapes::inputs(&model, &self.shapes, &fetches)?;
        let imported = model.import_for(&inputs, &fetches);
        let graph = imported.as_ref().ok();
        let problem = imported.as_ref().err().cloned();
        let (multiply_adds, flags) = graph.map(|graph| self.example(&model, &inputs, &fetches, graph)).unzip();
        let has_inputs = inputs.iter().any(|input| !input.has_default);
        let schemas = Schemas::of(&model);
        let nodes = self.nodes.then(|| Node::all(&model, &inputs, &fetches)).transpose()?;
        let operators = metadata.operator_counts.clone();
        let mut unsupported = operators.clone();
        unsupported.retain(|name, _| !metadata.rules.has(name));
        let report = Report {
            format: metadata.format.clone(),
            signatures: metadata.signatures.iter().map(|signature| SignatureKeys::new(signature, &model)).collect(),
            inputs: inputs.iter().map(|input| Port::of_input(&model, input, &schemas)).collect(),
            outputs: Port::of_results(&fetches, graph),
            outputs_are_guessed: self.fetching.is_guessed(&model),
            nodes: operators.values().sum(),
            unsupported_and_needed: match &problem {
                Some(problem) => needed(&model, &inputs, &fetches, &unsupported, &problem.to_string()),
                None => BTreeMap::new(),
            },
            unsupported,
            operators,
            problem: problem.as_ref().map(Error::to_string),
            hint: problem.as_ref().and_then(Error::hint).map(with_flags),
            parameters: graph.map(Parameters::of),
            multiply_adds: multiply_adds.flatten(),
            command: flags.as_ref().map(|flags| command::run(&self.model, flags, has_inputs)),
            record_command: flags.as_ref().map(|flags| command::record(&self.model, flags)),
            graph: nodes,
        };
        if self.json { say_json(&report) } else { report.print() }?;
        match problem {
            Some(error) if error.kind() != ErrorKind::Unsupported => Err(model.locate(error).into()),
            _ => Ok(Verdict::Success),
        }
    }

    /// The work of a run if its shapes are known, and the flags for that run.
    fn example(
        &self,
        model: &Model,
        inputs: &[Input],
        fetches: &[String],
        graph: &Graph,
    ) -> (Option<MultiplyAdds>, Flags) {
        let is_open = |input: &Input| input.fact.shape().is_none() && !input.has_default;
        // Too many shapes would fill the screen, and without one `run` takes 1 for each open size.
        let is_crowded = inputs.iter().filter(|input| is_open(input)).count() > MOST_PORTS;
        let sizes: &[usize] = if is_crowded { &[1] } else { &[64, 512, 1] };
        let example = inputs.iter().any(is_open).then(|| shapes::example(model, inputs, fetches, sizes));
        let (shaped, graph) = match &example {
            None => (inputs, Some(graph)),
            Some(Some((shaped, graph))) => (&shaped[..], Some(graph)),
            Some(None) => (inputs, None),
        };
        let given = self.shapes.iter().map(|(name, _)| name);
        let needs_shape = |input: &&Input| is_open(input) && (!is_crowded || input.fact.rank().is_none());
        let open = inputs.iter().filter(needs_shape).map(|input| &input.name);
        let shapes = command::shapes(shaped, &given.chain(open).collect());
        let mut flags: Flags = shapes.into_iter().map(|shape| ("--shape", Some(shape))).collect();
        let training = inputs.iter().filter(|input| leaves_training_on(model, input));
        flags.extend(training.map(|flag| ("-i", Some(format!("{}=false", flag.name)))));
        flags.extend([self.fetching.options(), self.loading.options()].concat());
        (graph.map(|graph| MultiplyAdds::of(graph, &graph.body)), flags)
    }
}

/// The counts of those operators that lie between the inputs and the fetches. The problem names those inside loops.
fn needed(
    model: &Model,
    inputs: &[Input],
    fetches: &[String],
    counts: &BTreeMap<String, usize>,
    problem: &str,
) -> BTreeMap<String, usize> {
    let fed: Vec<&str> = inputs.iter().filter(|input| !input.has_default).map(|input| &*input.name).collect();
    let nodes = model.source().outline(&fed, fetches).map(|outline| outline.nodes).unwrap_or_default();
    let mut needed = counts.clone();
    needed.retain(|name, _| nodes.iter().any(|node| node.operator == *name) || problem.contains(name));
    needed
}

impl Report {
    fn print(&self) -> Result<()> {
        if let Some(nodes) = &self.graph {
            say("nodes:")?;
            nodes.iter().flat_map(Node::lines).try_for_each(say)?;
        }
        say(&self.format)?;
        if !self.signatures.is_empty() {
            say("signatures:")?;
            let mut signatures: Vec<_> = self.signatures.iter().collect();
            signatures.sort_by_key(|signature| !signature.chosen);
            print_lines(signatures.into_iter().map(SignatureKeys::describe).collect(), MOST_SIGNATURES)?;
        }
        print_ports("inputs", &self.inputs)?;
        let title = if self.outputs_are_guessed { "likely outputs (the file declares none)" } else { "outputs" };
        print_ports(title, &self.outputs)?;
        self.parameters.iter().try_for_each(|own| say(format_args!("parameters: {}", own.describe())))?;
        if let Some(work) = &self.multiply_adds {
            let is_open = self.inputs.iter().any(|port| port.fact.shape().is_none() && !port.has_default);
            say(format_args!("multiply-adds{}: {}", if is_open { " of the run below" } else { "" }, work.describe()))?;
        }
        say(format_args!("operators ({} nodes):", self.nodes))?;
        let mut shown = self.operators.clone();
        shown.retain(|name, _| !is_housekeeping(name));
        say_list(abridged(by_count(&shown), MOST_OPERATORS))?;
        self.print_unsupported()?;
        for (title, command) in [("to run it:", &self.command), ("to verify it:", &self.record_command)] {
            if let Some(command) = command {
                say(title)?;
                say(format_args!("  {command}"))?;
            }
        }
        Ok(())
    }

    fn print_unsupported(&self) -> Result<()> {
        if !self.unsupported_and_needed.is_empty() {
            say("unsupported operators:")?;
            say_list(by_count(&self.unsupported_and_needed))?;
        } else if self.unsupported.keys().all(|name| is_housekeeping(name)) {
            say("unsupported operators: none")?;
        } else {
            say("unsupported operators: none that the outputs need (--json lists the others)")?;
        }
        // A problem that only lists those operators would say nothing new.
        if let Some(problem) = self.problem.as_ref().filter(|problem| !problem.starts_with("unsupported operators")) {
            say(format_args!("can't run: {problem}"))?;
            if let Some(hint) = &self.hint {
                say(format_args!("  hint: {hint}"))?;
            }
        }
        Ok(())
    }
}

fn print_ports(title: &str, ports: &[Port]) -> Result<()> {
    say(format_args!("{title}:{}", if ports.is_empty() { " none" } else { "" }))?;
    // Old ONNX files list every weight as an input.
    let mut sorted: Vec<&Port> = ports.iter().collect();
    sorted.sort_by_key(|port| port.has_default);
    print_lines(sorted.into_iter().map(Port::describe).collect(), MOST_PORTS)?;
    for port in ports.iter().filter(|port| !port.features.is_empty()) {
        say(format_args!("tf.Example features of {} (give a TFRecord file, a table or JSON objects):", port.name))?;
        print_lines(port.features.iter().map(Port::describe).collect(), MOST_FEATURES)?;
    }
    Ok(())
}

fn print_lines(lines: Vec<String>, most: usize) -> Result<()> {
    abridged(lines, most).iter().try_for_each(|line| say(format_args!("  {line}")))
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
