//! Gets the two sides of a comparison: our tensors, and what each should be.

use std::collections::{BTreeSet, HashSet};

use super::cause::Cause;
use super::reference::{Expected, Reference};
use super::runner::{Runner, Version};
use crate::error::{Error, Result};
use crate::graph::Fact;
use crate::import::{Outline, Role};
use crate::tensor::{DType, Tensor};

/// A tensor to compare.
#[derive(Clone)]
pub(super) struct Target {
    /// The name that the caller knows it by.
    pub(super) name: String,
    /// Its name in the outline, and the index of its node there.
    pub(super) tensor: String,
    pub(super) position: usize,
    /// Its index among the tensors that the caller asked for.
    pub(super) request: Option<usize>,
}

pub(super) struct Pair {
    pub(super) got: Tensor,
    pub(super) reference: Reference,
    /// The coarser of the types that the two sides were computed in.
    pub(super) precision: DType,
    pub(super) aligned_by: Option<Cause>,
    /// The value in double precision, where that is a third side.
    pub(super) truth: Option<Tensor>,
}

pub(super) struct Pairs {
    pub(super) outline: Outline,
    /// In graph order.
    pub(super) targets: Vec<Target>,
    /// For each target, unless one side lacks it.
    pub(super) pairs: Vec<Option<Pair>>,
    pub(super) notes: Vec<String>,
    /// Why the last targets could not be computed.
    pub(super) stopped: Option<Error>,
}

impl Pair {
    /// For a reference that was computed here, and whose type may be another of the same kind.
    pub(super) fn computed(name: &str, mut got: Tensor, mut tensor: Tensor) -> Result<Self> {
        let ours = got.dtype();
        let theirs = tensor.dtype();
        let mut precision = ours;
        if ours.fraction_digits().and(theirs.fraction_digits()).is_some() && ours.is_complex() == theirs.is_complex() {
            precision = std::cmp::min_by_key(ours, theirs, |dtype| dtype.fraction_digits());
            tensor = tensor.cast(ours)?;
        } else if ours.is_integer() && theirs.is_integer() && ours != theirs {
            got = got.cast(DType::I64)?;
            tensor = tensor.cast(DType::I64)?;
        }
        let reference = Reference { name: name.to_owned(), tensor, is_from_numpy: false };
        Ok(Self { got, reference, precision, aligned_by: None, truth: None })
    }
}

impl Pairs {
    /// Has as targets the requested tensors, and those of the graph before them that `is_wanted` picks.
    pub(super) fn new(runner: Runner, requested: &[String], is_wanted: impl Fn(&str, Role) -> bool) -> Result<Self> {
        let outline = runner.outline(requested)?;
        let mut targets = Vec::new();
        for (request, (name, tensor)) in requested.iter().zip(&outline.results).enumerate() {
            let position =
                outline.producer(tensor).ok_or_else(|| Error::input(format_args!("`{name}` has no value")))?;
            targets.push(Target { name: name.clone(), tensor: tensor.clone(), position, request: Some(request) });
        }
        let taken: HashSet<&String> = outline.results.iter().collect();
        for (position, node) in outline.nodes.iter().enumerate() {
            let inner = node.outputs.iter().filter(|name| !taken.contains(name) && is_wanted(name, node.role));
            targets.extend(inner.map(|name| Target {
                name: name.clone(),
                tensor: name.clone(),
                position,
                request: None,
            }));
        }
        targets.sort_by_key(|target| target.position);
        Ok(Self { outline, targets, pairs: Vec::new(), notes: Vec::new(), stopped: None })
    }

    pub(super) fn with_references(runner: Runner, expected: &[&dyn Expected]) -> Result<Self> {
        let names: Vec<String> = expected.iter().map(|value| value.name().to_owned()).collect();
        let mut pairs = Self::new(runner, &names, |_, _| false)?;
        for (got, target) in pairs.fetch(runner)?.into_iter().zip(&pairs.targets) {
            let value = &expected[target.request.expect("all were requested")];
            let reference = value.reference(&Fact::form_of(&got))?;
            pairs.pairs.push(Some(Pair { precision: got.dtype(), got, reference, aligned_by: None, truth: None }));
        }
        Ok(pairs)
    }

    /// Our side is the graph that a run for the `outputs` alone would have, whatever it lets us see of its insides.
    pub(super) fn with_own_graph(runner: Runner, outputs: &[String], in_double: bool) -> Result<Self> {
        let mut pairs = Self::new(runner, outputs, |_, role| role == Role::Operator)?;
        let names = pairs.names();
        let ours = pairs.tap(runner, runner.options.optimize, None)?;
        let theirs = match in_double {
            true => pairs.in_double(runner)?,
            false => pairs.tap(runner, false, None)?.into_iter().flatten().collect(),
        };
        let fused = ours.iter().filter(|tensor| tensor.is_none()).count();
        if fused > 0 {
            pairs.notes.push(format!("the optimised graph never holds {fused} of the {} tensors", names.len()));
        }
        for ((name, ours), theirs) in names.iter().zip(ours).zip(theirs) {
            pairs.pairs.push(ours.map(|ours| Pair::computed(name, ours, theirs)).transpose()?);
        }
        Ok(pairs)
    }

    pub(super) fn add_truth(&mut self, runner: Runner) -> Result<()> {
        for (truth, pair) in self.in_double(runner)?.into_iter().zip(self.pairs.iter_mut()) {
            pair.iter_mut().for_each(|pair| pair.truth = Some(truth.clone()));
        }
        Ok(())
    }

    /// Computes our side again, with each node reading the references of its inputs.
    pub(super) fn isolate(&mut self, runner: Runner, optimize: bool) -> Result<()> {
        let reference = |pair: &Option<Pair>| pair.as_ref().map(|pair| pair.reference.tensor.clone());
        let references: Vec<_> = self.pairs.iter().map(reference).collect();
        for (got, pair) in self.tap(runner, optimize, Some(&references))?.into_iter().zip(&mut self.pairs) {
            if let Some((got, pair)) = got.zip(pair.as_mut()) {
                pair.got = got.cast(pair.got.dtype())?;
            }
        }
        Ok(())
    }

    /// Our values of the targets. Those that an error leaves without one are dropped.
    pub(super) fn fetch(&mut self, runner: Runner) -> Result<Vec<Tensor>> {
        let tensors;
        (tensors, self.stopped) = runner.fetch_until_error(&self.names())?;
        if let Some(error) = self.stopped.as_ref().filter(|_| tensors.is_empty()) {
            return Err(error.clone());
        }
        self.targets.truncate(tensors.len());
        Ok(tensors)
    }

    fn tap(
        &self,
        runner: Runner,
        optimize: bool,
        references: Option<&[Option<Tensor>]>,
    ) -> Result<Vec<Option<Tensor>>> {
        let marks: Vec<bool> = self.targets.iter().map(|target| target.request.is_some()).collect();
        let version = if optimize { Version::OptimizedFor(&marks) } else { Version::Imported };
        runner.tap(&self.names(), version, references, None)
    }

    fn in_double(&mut self, runner: Runner) -> Result<Vec<Tensor>> {
        let (tensors, kept): (_, BTreeSet<String>) = runner.fetch_in_double(&self.names())?;
        if !kept.is_empty() {
            let operators = Vec::from_iter(kept).join(", ");
            self.notes
                .push(format!("some steps of these operators have no float64 form, and keep their own: {operators}"));
        }
        Ok(tensors)
    }

    fn names(&self) -> Vec<String> {
        self.targets.iter().map(|target| target.name.clone()).collect()
    }
}
