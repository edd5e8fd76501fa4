//! The calls that made a graph, as the source of a model.

use std::collections::{HashMap, HashSet};
use std::ops::Range;
use std::sync::Arc;

use crate::builder::{Builder, Value};
use crate::error::{Error, Result};
use crate::graph::{Dim, Fact, Origin};
use crate::import::names::{check_fed, given_twice, no_such_tensor};
use crate::import::walk::{Scope, cycle_error, needed_in_order};
use crate::import::{Input, Outline, Source};

/// Adds a step's operators to a builder.
pub(super) trait Build:
    for<'b> Fn(&'b Builder, &[Value<'b>]) -> Result<Vec<Value<'b>>> + Send + Sync + 'static
{
}

impl<F: for<'b> Fn(&'b Builder, &[Value<'b>]) -> Result<Vec<Value<'b>>> + Send + Sync + 'static> Build for F {}

/// Tensors are numbered in the order in which they were made.
#[derive(Clone, Default)]
pub(super) struct Steps {
    placeholders: Vec<(Placeholder, usize)>,
    steps: Vec<(Call, Range<usize>)>,
    tensors: usize,
    /// The placeholders and the outputs.
    names: HashMap<String, usize>,
    outputs: Vec<String>,
    /// The tensors that a step takes gradients by.
    pub(super) watched: HashSet<usize>,
}

#[derive(Clone)]
pub(super) struct Placeholder {
    pub(super) name: String,
    pub(super) fact: Fact,
    /// Whether its sizes must equal the others of the same name.
    pub(super) names_bind: bool,
}

#[derive(Clone)]
pub(super) struct Call {
    pub(super) origin: Origin,
    pub(super) inputs: Vec<usize>,
    pub(super) build: Arc<dyn Build>,
}

impl Call {
    pub(super) fn take<'b>(&self, builder: &'b Builder, inputs: &[Value<'b>]) -> Result<Vec<Value<'b>>> {
        let outer = builder.set_origin(self.origin.clone());
        let outputs = (self.build)(builder, inputs);
        builder.set_origin(outer);
        builder.check(outputs).map_err(|error| match error.pending() {
            Some(_) => Error::unsupported("it needs to know more of its input's shape")
                .with_hint("reshape the input, which fixes its rank and any sizes that you give"),
            None => error,
        })
    }
}

impl Steps {
    pub(super) fn add_placeholder(&mut self, placeholder: Placeholder) -> Result<()> {
        self.name(&placeholder.name, self.tensors)?;
        self.placeholders.push((placeholder, self.tensors));
        self.tensors += 1;
        Ok(())
    }

    pub(super) fn add_step(&mut self, step: Call, outputs: usize) {
        self.steps.push((step, self.tensors..self.tensors + outputs));
        self.tensors += outputs;
    }

    pub(super) fn add_output(&mut self, name: String, tensor: usize) -> Result<()> {
        self.name(&name, tensor)?;
        self.outputs.push(name);
        Ok(())
    }

    /// Forgets all but the first tensors.
    pub(super) fn truncate(&mut self, tensors: usize) {
        while let Some((placeholder, _)) = self.placeholders.pop_if(|(_, tensor)| *tensor >= tensors) {
            self.names.remove(&placeholder.name);
        }
        self.steps.truncate(self.steps.partition_point(|(_, outputs)| outputs.start < tensors));
        self.tensors = tensors;
    }

    fn name(&mut self, name: &str, tensor: usize) -> Result<()> {
        let is_free = *self.names.entry(name.to_owned()).or_insert(tensor) == tensor;
        is_free.then_some(()).ok_or_else(|| Error::input(format_args!("the graph already has a tensor `{name}`")))
    }

    fn find(&self, name: &str) -> Result<usize> {
        self.names.get(name).copied().ok_or_else(|| no_such_tensor(name, self.names.keys().map(String::as_str)))
    }

    /// The steps that the fetches need in the order in which they were added, and the placeholders that lack a value.
    fn prune(&self, fed: &[&str], fetches: &[String]) -> Result<(Vec<usize>, Vec<Input>)> {
        let mut fed_tensors = HashSet::new();
        for name in fed {
            if !fed_tensors.insert(self.find(name)?) {
                return Err(given_twice(name));
            }
        }
        let mut leaves = HashSet::new();
        let mut producer = |tensor: &usize| {
            if fed_tensors.contains(tensor) {
                return None;
            }
            let step = self.steps.partition_point(|(_, outputs)| outputs.end <= *tensor);
            if self.steps.get(step).is_some_and(|(_, outputs)| outputs.contains(tensor)) {
                return Some(step);
            }
            leaves.insert(*tensor);
            None
        };
        let fetched: Vec<usize> = fetches.iter().map(|name| self.find(name)).collect::<Result<_>>()?;
        let roots: Vec<usize> = fetched.iter().filter_map(&mut producer).collect();
        let dependencies = |step: usize| Ok(self.steps[step].0.inputs.iter().filter_map(&mut producer).collect());
        let mut steps = needed_in_order(self.steps.len(), roots, dependencies, |_| cycle_error())?;
        steps.sort_unstable();
        let unfed = self.placeholders.iter().filter(|(_, tensor)| leaves.contains(tensor));
        let input = |own: &Placeholder| Input { name: own.name.clone(), fact: own.fact.clone(), has_default: false };
        Ok((steps, unfed.map(|(own, _)| input(own)).collect()))
    }

    /// Makes a run fail if sizes of one name differ.
    fn bind_names<'b>(&self, builder: &'b Builder, scope: &Scope<'b, usize>) {
        let mut first = HashMap::<&Dim, (&str, Value, i64)>::new();
        for (Placeholder { name, fact, names_bind }, tensor) in &self.placeholders {
            let Some(value) = scope.get(*tensor).filter(|_| *names_bind) else { continue };
            for (axis, dim) in (0..).zip(fact.dims.iter().flatten()).filter(|(_, dim)| !dim.symbols().is_empty()) {
                let (other, its_value, its_axis) = *first.entry(dim).or_insert((name, value, axis));
                if (other, its_axis) != (name, axis) {
                    let outer = builder.set_origin(Origin::new(name, "placeholder"));
                    let message = format!("axis {axis} and axis {its_axis} of `{other}` differ, but both are `{dim}`");
                    builder.require(value.size(axis).equal(its_value.size(its_axis)), &message);
                    builder.set_origin(outer);
                }
            }
        }
    }
}

impl Source for Steps {
    fn outputs(&self) -> Vec<String> {
        self.outputs.clone()
    }

    fn inputs(&self, fed: &[&str], fetches: &[String]) -> Result<Vec<Input>> {
        Ok(self.prune(fed, fetches)?.1)
    }

    fn declared(&self, name: &str) -> Result<Option<Fact>> {
        let found = self.placeholders.binary_search_by_key(&self.find(name)?, |(_, tensor)| *tensor);
        Ok(found.ok().map(|index| self.placeholders[index].0.fact.clone()))
    }

    fn outline(&self, _: &[&str], _: &[String]) -> Result<Outline> {
        Err(Error::unsupported("a graph that was built in Rust has no file"))
    }

    fn import<'b>(
        &self,
        builder: &'b Builder,
        feeds: &[(&str, Value<'b>)],
        fetches: &[String],
        watched: &[String],
    ) -> Result<Vec<Value<'b>>> {
        let fetches = &[fetches, watched].concat();
        let (steps, unfed) = self.prune(&feeds.iter().map(|(name, _)| *name).collect::<Vec<_>>(), fetches)?;
        check_fed(&unfed)?;
        let watched: Vec<usize> = watched.iter().map(|name| self.find(name)).collect::<Result<_>>()?;
        let mut scope = Scope::watching(watched.into_iter().chain(self.watched.iter().copied()));
        for &(name, value) in feeds {
            scope.define(self.find(name)?, value);
        }
        self.bind_names(builder, &scope);
        let made = |value: Option<Value<'b>>| value.expect("a tensor is made before it is needed");
        for (step, outputs) in steps.into_iter().map(|step| &self.steps[step]) {
            let inputs: Vec<Value> = step.inputs.iter().map(|&input| made(scope.get(input))).collect();
            let results = step.take(builder, &inputs).map_err(|error| error.at_node(&step.origin))?;
            for (tensor, result) in outputs.clone().zip(results) {
                scope.define(tensor, result);
            }
        }
        fetches.iter().map(|name| Ok(made(scope.get(self.find(name)?)))).collect()
    }
}
