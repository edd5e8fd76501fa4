//! Finds the inputs that a graph parses as records, and the features that it takes from them. Those that
//! it decodes as images turn up on the way.

use std::collections::{HashMap, HashSet};
use std::sync::OnceLock;

use crate::graph::{Action, Block, Dim, Fact, Graph, Handling, Node, Op, Wire};
use crate::import::Input;
use crate::model::Model;
use crate::ops::List;
use crate::ops::example::{Form, ParseExamples};
use crate::ops::picture::DecodeImage;
use crate::tensor::DType;

/// The features of one input's records, sorted by name.
pub(crate) struct Schema(pub(crate) Vec<Feature>);

pub(crate) struct Feature {
    pub(crate) name: String,
    /// `string`, `float32` or `int64`.
    pub(crate) dtype: DType,
    /// The shape of its values, or of each step's. The first size is open if their number is.
    pub(crate) dims: Vec<Dim>,
    /// Whether it is a `SequenceExample`'s list, with values for each step.
    pub(crate) has_steps: bool,
    pub(crate) is_required: bool,
}

/// The schemas of a model's inputs. They take an import to find, so that waits until one is asked for.
pub(crate) struct Schemas {
    model: Model,
    found: OnceLock<Found>,
}

/// By the names of the inputs.
#[derive(Default)]
struct Found {
    schemas: HashMap<String, Schema>,
    pictures: HashSet<String>,
}

impl Schemas {
    pub(crate) fn of(model: &Model) -> Self {
        Self { model: model.clone(), found: OnceLock::new() }
    }

    /// By the names of the inputs.
    pub(crate) fn all(&self) -> &HashMap<String, Schema> {
        &self.found().schemas
    }

    /// Whether the graph decodes this input's strings as image files.
    pub(crate) fn takes_pictures(&self, input: &str) -> bool {
        self.found().pictures.contains(input)
    }

    fn found(&self) -> &Found {
        self.found.get_or_init(|| find(&self.model).unwrap_or_default())
    }
}

/// `None` if the model can't be imported. A run will say why.
fn find(model: &Model) -> Option<Found> {
    let mut operators = model.metadata().operator_counts.keys();
    operators.find(|operator| operator.starts_with("Decode") || operator.contains("Example"))?;
    let outputs = model.source().outputs();
    let mut inputs = model.source().inputs(&[], &outputs).ok()?;
    inputs.retain(|input| !input.has_default);
    // A parser whose records have an open rank would be built only in the run.
    let graph = [1, 0].into_iter().find_map(|rank| {
        let ranked = |input: &Input| match (input.fact.dtype, input.fact.rank()) {
            (DType::String, None) => Input { fact: Fact::of_rank(DType::String, rank), ..input.clone() },
            _ => input.clone(),
        };
        model.import_for(&inputs.iter().map(ranked).collect::<Vec<_>>(), &outputs).ok()
    })?;
    let strings = inputs.into_iter().zip(&graph.inputs).filter(|(input, _)| input.fact.dtype == DType::String);
    let mut found = Found::default();
    for (input, &wire) in strings {
        let mut readers = Vec::new();
        follow(&graph.body, &mut HashSet::from([wire]), &mut readers);
        if let Some(schema) = Schema::of(&graph, &readers) {
            found.schemas.insert(input.name, schema);
        } else if readers.iter().any(|node| node.op::<DecodeImage>().is_some()) {
            found.pictures.insert(input.name);
        }
    }
    Some(found)
}

impl Schema {
    fn of(graph: &Graph, readers: &[&Node]) -> Option<Self> {
        let mut features: Vec<Feature> = readers.iter().flat_map(|node| parsed_by(graph, node)).collect();
        features.sort_by(|a, b| (&a.name, !a.is_required).cmp(&(&b.name, !b.is_required)));
        features.dedup_by(|a, b| a.name == b.name && a.has_steps == b.has_steps);
        (!features.is_empty()).then_some(Self(features))
    }

    pub(crate) fn has(&self, name: &str) -> bool {
        self.0.iter().any(|feature| feature.name == name)
    }
}

/// Collects the nodes that the `records` reach unchanged, also one by one in a loop.
fn follow<'g>(block: &'g Block, records: &mut HashSet<Wire>, readers: &mut Vec<&'g Node>) {
    for node in &block.nodes {
        if !node.inputs.iter().any(|input| records.contains(input)) {
            continue;
        }
        if let Action::Loop(repeat) = &node.action {
            let carried = repeat.state.iter().zip(&node.inputs).filter(|(_, first)| records.contains(first));
            let carried: Vec<Wire> = carried.map(|(&state, _)| state).collect();
            records.extend(carried);
        }
        for inner in node.action.blocks() {
            follow(inner, records, readers);
        }
        if node.any_op().is_some_and(only_moves) {
            records.extend(&node.outputs);
        } else if records.contains(&node.inputs[0]) {
            readers.push(node);
        }
    }
}

fn only_moves(op: &dyn Op) -> bool {
    op.is_view() || matches!(op.handling(), Handling::Movement(_)) || op.downcast::<List>().is_some()
}

fn parsed_by(graph: &Graph, node: &Node) -> Vec<Feature> {
    let Some(ParseExamples(fields)) = node.op() else { return Vec::new() };
    let mut defaults = node.inputs[1..].iter().map(|&wire| graph.fact(wire));
    let mut features = Vec::new();
    for field in fields {
        let lacks_default = field.form.has_default() && defaults.next().is_some_and(|default| default.len().is(0));
        let fixed = |shape: &[usize]| shape.iter().copied().map(Dim::from).collect::<Vec<_>>();
        let (dims, is_required) = match &field.form {
            Form::Fixed(shape) => (fixed(shape), lacks_default),
            Form::FixedSteps { shape, is_optional } => (fixed(shape), !is_optional),
            Form::Padded(shape) => ([vec![Dim::Unknown], fixed(shape)].concat(), false),
            Form::Sparse | Form::Ragged | Form::SparseSteps | Form::RaggedSteps => (vec![Dim::Unknown], false),
        };
        let has_steps = matches!(field.form, Form::FixedSteps { .. } | Form::SparseSteps | Form::RaggedSteps);
        features.push(Feature { name: field.key.clone(), dtype: field.dtype, dims, has_steps, is_required });
    }
    features
}

impl Feature {
    /// The type and the shape of all its values in one record.
    pub(crate) fn fact(&self) -> Fact {
        Fact::new(self.dtype, self.has_steps.then_some(&Dim::Unknown).into_iter().chain(&self.dims))
    }
}
