//! The ways in which a comparison runs a model.

use std::collections::BTreeSet;

use super::double::widen;
use super::isolate::isolate;
use super::layout::transposed;
use crate::error::{Error, ErrorKind, Result};
use crate::exec::Observer;
use crate::graph::Graph;
use crate::import::Outline;
use crate::model::{Model, Options, Session};
use crate::optimize::{Lineage, Tap, Target, optimize_with_lineage};
use crate::tensor::Tensor;

/// A model with its inputs. Each run starts from a fresh state.
#[derive(Clone, Copy)]
pub(crate) struct Runner<'a> {
    pub(crate) model: &'a Model,
    pub(crate) feeds: &'a [(String, Tensor)],
    /// Its outputs are not used.
    pub(crate) options: &'a Options,
}

/// Which graph runs.
#[derive(Clone, Copy)]
pub(super) enum Version<'a> {
    Imported,
    /// As it is optimised when only the marked tensors are asked for.
    OptimizedFor(&'a [bool]),
}

impl Runner<'_> {
    pub(super) fn outline(&self, fetches: &[String]) -> Result<Outline> {
        self.model.source().outline(&self.fed(), fetches).map_err(|error| self.model.locate(error))
    }

    pub(super) fn session(&self, fetches: &[String]) -> Session {
        self.model.session(self.options.clone().outputs(fetches))
    }

    pub(super) fn fetch(&self, names: &[String]) -> Result<Vec<Tensor>> {
        let outputs = self.session(names).run(self.feeds.iter().cloned())?;
        Ok(outputs.iter().map(|(_, tensor)| tensor.clone()).collect())
    }

    /// As many of the first tensors as can be computed, and the error that stops the rest. A wrong attribute often
    /// gives a shape that only a later node refuses.
    pub(super) fn fetch_until_error(&self, names: &[String]) -> Result<(Vec<Tensor>, Option<Error>)> {
        let error = match self.fetch(names) {
            Err(error) if error.kind() == ErrorKind::Invalid => error,
            fetched => return Ok((fetched?, None)),
        };
        let mut tensors = Vec::new();
        let mut too_many = names.len();
        while tensors.len() + 1 < too_many {
            let count = tensors.len().midpoint(too_many);
            match self.fetch(&names[..count]) {
                Ok(fetched) => tensors = fetched,
                Err(_) => too_many = count,
            }
        }
        Ok((tensors, Some(error)))
    }

    /// The tensors in double precision, and the operators that had to stay in their own.
    pub(super) fn fetch_in_double(&self, names: &[String]) -> Result<(Vec<Tensor>, BTreeSet<String>)> {
        let mut kept = BTreeSet::new();
        let edit = |mut graph: Graph, _: Target| {
            kept = widen(&mut graph);
            Ok(graph)
        };
        Ok((self.run_edited(names, edit, None)?, kept))
    }

    /// Reads tensors off a graph without changing how it computes them; one that it never holds is `None`. If there
    /// are `references`, each node reads those of its inputs.
    pub(super) fn tap(
        &self,
        names: &[String],
        version: Version,
        references: Option<&[Option<Tensor>]>,
        observer: Option<Observer>,
    ) -> Result<Vec<Option<Tensor>>> {
        let mut taps = Vec::new();
        let edit = |graph, target: Target| {
            let (mut graph, mut found) = version.build(graph, target)?;
            references.into_iter().for_each(|references| isolate(&mut graph, &mut found, references));
            graph.body.results = found.iter().flatten().map(|tap| tap.wire).collect();
            taps = found;
            Ok(graph)
        };
        let mut tensors = self.run_edited(names, edit, observer)?.into_iter();
        let mut read = |tap: Tap| {
            let tensor = tensors.next().expect("each tap is a result");
            tap.layout.map_or(Ok(tensor.clone()), |layout| transposed(&tensor, &layout.0))
        };
        taps.into_iter().map(|tap| tap.map(&mut read).transpose()).collect()
    }

    fn run_edited(
        &self,
        names: &[String],
        edit: impl FnOnce(Graph, Target) -> Result<Graph>,
        observer: Option<Observer>,
    ) -> Result<Vec<Tensor>> {
        self.session(names).run_edited(self.feeds, edit, observer)
    }

    fn fed(&self) -> Vec<&str> {
        self.feeds.iter().map(|(name, _)| name.as_str()).collect()
    }
}

impl Version<'_> {
    /// The graph to run, and where it computes each result of the imported one.
    fn build(self, mut graph: Graph, target: Target) -> Result<(Graph, Vec<Option<Tap>>)> {
        let wires = std::mem::take(&mut graph.body.results);
        let Self::OptimizedFor(marks) = self else {
            return Ok((graph, wires.into_iter().map(|wire| Some(Tap { wire, layout: None })).collect()));
        };
        graph.body.results = wires.iter().zip(marks).filter(|(_, is_marked)| **is_marked).map(|pair| *pair.0).collect();
        let mut lineage = Lineage::default();
        let graph = optimize_with_lineage(graph, target, &mut lineage)?;
        let mut taps = lineage.find(&graph, &wires);
        // The results themselves are what counts, however they came about.
        let marked = taps.iter_mut().zip(marks).filter(|(_, is_marked)| **is_marked);
        marked.zip(&graph.body.results).for_each(|((tap, _), &wire)| *tap = Some(Tap { wire, layout: None }));
        Ok((graph, taps))
    }
}
