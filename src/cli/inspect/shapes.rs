//! The shapes of a model's inputs, and what follows from them for its other tensors.

use std::collections::HashMap;

use anyhow::{Context, Result, ensure};
use serde::Serialize;
use serde_json::Value;

use crate::cli::inputs::default_of;
use crate::cli::io::example::Schemas;
use crate::cli::io::json::Nested;
use crate::graph::{Dim, Fact, Graph};
use crate::import::{FileNode, Input};
use crate::limits;
use crate::model::Model;
use crate::tensor::{DType, checked_len};

/// Reads `NAME=1,seq,?`.
pub(super) fn parse(text: &str) -> Result<(String, Vec<Dim>)> {
    let (name, sizes) = text.rsplit_once('=').context("write it as NAME=1,224,224,3")?;
    let size = |word: &str| match word.trim() {
        "?" => Ok(Dim::Unknown),
        name if name.starts_with(|first: char| first.is_alphabetic() || first == '_') => Ok(Dim::named(name)),
        number => number
            .parse::<i64>()
            .ok()
            .filter(|&size| size >= 0)
            .map(Dim::Known)
            .with_context(|| format!("`{word}` is no size")),
    };
    let dims: Vec<Dim> = sizes.split_terminator(',').map(size).collect::<Result<_>>()?;
    ensure!(dims.len() <= limits::RANK, "it has over {} axes", limits::RANK);
    Ok((name.to_owned(), dims))
}

/// The inputs that the fetches need, refined by the shapes. A shape for an inner tensor makes that an input.
pub(super) fn inputs(model: &Model, shapes: &[(String, Vec<Dim>)], fetches: &[String]) -> Result<Vec<Input>> {
    let mut inputs = Vec::<Input>::new();
    // A size that the model names is the same in its other inputs.
    let mut named = HashMap::new();
    for (name, dims) in shapes {
        let declared = model.expected(name).map_err(|error| model.locate(error)).context("--shape")?;
        let given = Fact::new(declared.dtype, dims);
        ensure!(declared.admits(&given), "input `{name}` is {declared}, so it can't be {given}");
        let fact = Fact::new(declared.dtype, (0..).zip(dims).filter_map(|(axis, dim)| dim.unify(&declared.dim(axis))));
        fact.shape().map(|shape| checked_len(fact.dtype, &shape)).transpose()?;
        let pairs = declared.dims.into_iter().flatten().zip(fact.dims.clone().into_iter().flatten());
        named.extend(pairs.filter(|(own, _)| !own.symbols().is_empty()));
        inputs.retain(|earlier| earlier.name != *name);
        inputs.push(Input { name: name.clone(), fact, has_default: false });
    }
    let fed: Vec<&str> = inputs.iter().map(|input| input.name.as_str()).collect();
    for mut input in model.source().inputs(&fed, fetches).unwrap_or_default() {
        for dim in input.fact.dims.iter_mut().flatten() {
            *dim = named.get(dim).unwrap_or(dim).clone();
        }
        inputs.push(input);
    }
    Ok(inputs)
}

/// The inputs with numbers for their open sizes, such that the model takes them, and its graph for those. A first axis
/// gets 1, and the others the first of `sizes` that works.
pub(super) fn example(
    model: &Model,
    inputs: &[Input],
    fetches: &[String],
    sizes: &[usize],
) -> Option<(Vec<Input>, Graph)> {
    let with_size = |size: usize| {
        let mut named = HashMap::<&Dim, usize>::new();
        let mut filled = Vec::new();
        for input in inputs.iter().filter(|input| !input.has_default) {
            let mut fact = input.fact.clone();
            let dims = input.fact.dims.iter().flatten().enumerate().map(|(axis, dim)| {
                let own = if axis == 0 { 1 } else { size };
                dim.size().unwrap_or_else(|| if *dim == Dim::Unknown { own } else { *named.entry(dim).or_insert(own) })
            });
            fact.dims = Some(dims.map(Dim::from).collect());
            filled.push(Input { name: input.name.clone(), fact, has_default: false });
        }
        let graph = model.import_for(&filled, fetches).ok()?;
        Some((filled, graph))
    };
    sizes.iter().copied().find_map(with_size)
}

#[derive(Serialize)]
pub(super) struct Port {
    pub(super) name: String,
    dtype: String,
    /// Each size is a number, a name, a formula or null.
    shape: Option<Vec<Value>>,
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub(super) has_default: bool,
    /// That default, if it is small and constant.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(super) default: Option<Value>,
    /// What the model parses from an input of `tf.Example` records. Those that `has_default` may be left out.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub(super) features: Vec<Port>,
    #[serde(skip)]
    pub(super) fact: Fact,
}

impl Port {
    pub(super) fn new(name: &str, fact: &Fact, has_default: bool) -> Self {
        let size = |dim: &Dim| match dim {
            Dim::Known(size) => Value::from(*size),
            open => Some(open.to_string()).filter(|text| text != "?").into(),
        };
        let shape = fact.dims.as_ref().map(|dims| dims.iter().map(size).collect());
        let dtype = fact.dtype.to_string();
        Self {
            name: name.to_owned(),
            dtype,
            shape,
            has_default,
            default: None,
            features: Vec::new(),
            fact: fact.form(),
        }
    }

    pub(super) fn of_input(model: &Model, input: &Input, schemas: &Schemas) -> Self {
        let features = schemas.all().get(&input.name).into_iter().flat_map(|schema| &schema.0);
        let default = default_of(model, input);
        let known = default.as_ref().filter(|_| input.fact.rank().is_none()).map(Fact::form_of);
        Self {
            default: default.and_then(|value| serde_json::to_value(Nested(value)).ok()),
            features: features.map(|feature| Self::new(&feature.name, &feature.fact(), !feature.is_required)).collect(),
            ..Self::new(&input.name, known.as_ref().unwrap_or(&input.fact), input.has_default)
        }
    }

    pub(super) fn describe(&self) -> String {
        let remark = match &self.default {
            Some(value) => format!(" (by default {value})"),
            None if self.has_default => " (optional)".to_owned(),
            None => String::new(),
        };
        format!("{}: {}{remark}", self.name, self.fact)
    }

    /// The ports of a graph's results, or of tensors of which nothing is known.
    pub(super) fn of_results(names: &[String], graph: Option<&Graph>) -> Vec<Self> {
        let unknown = Fact::any(DType::Unknown);
        let fact = |index: usize| graph.map_or(&unknown, |graph| graph.fact(graph.body.results[index]));
        names.iter().enumerate().map(|(index, name)| Self::new(name, fact(index), false)).collect()
    }
}

#[derive(Serialize)]
pub(super) struct Node {
    name: String,
    operator: String,
    inputs: Vec<String>,
    outputs: Vec<Port>,
}

impl Node {
    /// The file's nodes between the inputs and the fetches. If the model can't be imported whole, those up to its first
    /// fault still get their shapes.
    pub(super) fn all(model: &Model, inputs: &[Input], fetches: &[String]) -> Result<Vec<Self>> {
        let fed: Vec<&str> = inputs.iter().filter(|input| !input.has_default).map(|input| &*input.name).collect();
        let nodes = model.source().outline(&fed, fetches).map_err(|error| model.locate(error))?.nodes;
        let tensors = |nodes: &[FileNode]| nodes.iter().flat_map(|node| node.outputs.clone()).collect::<Vec<_>>();
        let import = |count: usize| model.import_for(inputs, &tensors(&nodes[..count])).ok();
        let (sound, graph) = import(nodes.len()).map(|graph| (nodes.len(), Some(graph))).unwrap_or_else(|| {
            let sound = Vec::from_iter(1..nodes.len()).partition_point(|&count| import(count).is_some());
            (sound, import(sound))
        });
        let known = Port::of_results(&tensors(&nodes[..sound]), graph.as_ref());
        let mut ports = known.into_iter().chain(Port::of_results(&tensors(&nodes[sound..]), None));
        let describe = |FileNode { name, operator, inputs, outputs, .. }| Self {
            name,
            operator,
            inputs,
            outputs: ports.by_ref().take(outputs.len()).collect(),
        };
        Ok(nodes.into_iter().map(describe).collect())
    }

    /// A line for each output.
    pub(super) fn lines(&self) -> impl Iterator<Item = String> {
        let inputs = if self.inputs.is_empty() { String::new() } else { format!("({})", self.inputs.join(", ")) };
        self.outputs.iter().map(move |port| format!("  {}: {} = {}{inputs}", port.name, port.fact, self.operator))
    }
}
