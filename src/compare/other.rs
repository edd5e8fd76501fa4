//! Pairs the inputs and the tensors of two models.

use std::collections::HashMap;

use super::cause::Cause;
use super::layout::{nearest_order, transposed};
use super::pairs::{Pair, Pairs};
use super::runner::Runner;
use crate::error::{Error, Result};
use crate::graph::Fact;
use crate::import::{Input, Role};
use crate::interchange::convert::{conform, is_convertible};
use crate::model::Model;
use crate::tensor::Tensor;

/// The model whose tensors are the references.
#[derive(Clone, Copy)]
pub(crate) struct Other<'a> {
    pub(crate) model: &'a Model,
    /// Inputs and tensors whose names differ: ours, and then its own.
    pub(crate) names: &'a [(String, String)],
}

/// Converters keep TensorFlow's `:0`, or drop it.
fn stem(name: &str) -> &str {
    name.strip_suffix(":0").unwrap_or(name)
}

impl Other<'_> {
    pub(super) fn pairs(self, runner: Runner, outputs: &[String]) -> Result<Pairs> {
        let mut notes = Vec::new();
        let is_fed = |name: &str| runner.feeds.iter().any(|(fed, _)| stem(fed) == stem(name));
        let mut requested = self.outputs(outputs, &mut notes)?;
        let output_count = requested.len();
        let is_new = |ours: &str| !is_fed(ours) && outputs.iter().all(|output| stem(output) != stem(ours));
        requested.extend(self.names.iter().filter(|(ours, _)| is_new(ours)).cloned());
        let (ours, theirs): (Vec<String>, Vec<String>) = requested.into_iter().unzip();
        let feeds = self.feeds(runner.feeds, &theirs, &mut notes)?;
        let other = Runner { model: self.model, feeds: &feeds, ..runner };

        let outline = other.outline(&theirs)?;
        let made = outline.nodes.iter().filter(|node| node.role != Role::Input).flat_map(|node| &node.outputs);
        let by_stem: HashMap<&str, &String> = made.map(|name| (stem(name), name)).collect();
        let mut pairs =
            Pairs::new(runner, &ours, |name, role| role != Role::Input && by_stem.contains_key(stem(name)))?;
        let tensors = pairs.fetch(runner)?;
        let partners = pairs.targets.iter().map(|target| match target.request {
            Some(request) => theirs[request].clone(),
            None => by_stem[stem(&target.name)].clone(),
        });
        let references = other.fetch(&partners.collect::<Vec<_>>())?;

        let is_onnx = |model: &Model| model.format().starts_with("ONNX");
        let is_conversion = is_onnx(runner.model) != is_onnx(self.model);
        for ((target, got), reference) in pairs.targets.iter().zip(tensors).zip(references) {
            let mut pair = Pair::computed(&target.name, got, reference)?;
            if is_conversion && target.request.is_none_or(|request| request >= output_count) {
                align(&mut pair)?;
            }
            // Quantisation gives a float's name to its integer codes.
            let is_comparable = target.request.is_some() || pair.got.dtype() == pair.reference.tensor.dtype();
            pairs.pairs.push(is_comparable.then_some(pair));
        }
        pairs.notes = notes;
        Ok(pairs)
    }

    /// Each of our outputs with its partner: by the map, by name, or by order among the rest.
    fn outputs(self, outputs: &[String], notes: &mut Vec<String>) -> Result<Vec<(String, String)>> {
        let has = |name: &&str| self.model.source().declared(name).is_ok();
        let by_name = |ours: &str| [ours, stem(ours), &format!("{ours}:0")].into_iter().find(has).map(str::to_owned);
        // A converter may leave an output's name on another tensor, so outputs come first.
        let own = self.model.source().outputs();
        let among_outputs = |ours: &str| own.iter().find(|theirs| stem(theirs) == stem(ours)).cloned();
        let partner = |ours: &String| self.mapped(ours).or_else(|| among_outputs(ours)).or_else(|| by_name(ours));
        let mut partners: Vec<Option<String>> = outputs.iter().map(partner).collect();
        pair_by_order(outputs, &mut partners, &own, notes);
        let mut pairs = Vec::new();
        for (ours, theirs) in outputs.iter().zip(partners) {
            match theirs {
                Some(theirs) => pairs.push((ours.clone(), theirs)),
                None => notes.push(format!("the output `{ours}` has no partner in the other model")),
            }
        }
        if pairs.is_empty() {
            let message = format!("the outputs `{}` and `{}` can't be paired", outputs.join("`, `"), own.join("`, `"));
            return Err(Error::input(message).with_hint("pair them with Comparison::names"));
        }
        Ok(pairs)
    }

    /// Our inputs, under the other model's names and in its types and layouts.
    fn feeds(
        self,
        feeds: &[(String, Tensor)],
        fetches: &[String],
        notes: &mut Vec<String>,
    ) -> Result<Vec<(String, Tensor)>> {
        let source = self.model.source();
        let names: Vec<String> = feeds.iter().map(|(name, _)| name.clone()).collect();
        let mapped: Vec<String> = names.iter().filter_map(|ours| self.mapped(ours)).collect();
        let inputs = source.inputs(&Vec::from_iter(mapped.iter().map(String::as_str)), fetches);
        let inputs: Vec<Input> = inputs.map_err(|error| self.model.locate(error))?;
        let by_name = |ours: &str| inputs.iter().map(|input| &input.name).find(|theirs| stem(theirs) == stem(ours));
        let inner = |ours: &String| source.declared(ours).is_ok().then(|| ours.clone());
        let partner = |ours: &String| self.mapped(ours).or_else(|| by_name(ours).cloned()).or_else(|| inner(ours));
        let mut partners: Vec<Option<String>> = names.iter().map(partner).collect();
        let required = inputs.iter().filter(|input| !input.has_default).map(|input| input.name.clone());
        pair_by_order(&names, &mut partners, &required.collect::<Vec<_>>(), notes);

        let mut theirs = Vec::new();
        for (name, (ours, tensor)) in partners.into_iter().zip(feeds).filter_map(|(name, feed)| Some((name?, feed))) {
            let wanted = self.model.expected(&name).map_err(|error| self.model.locate(error))?;
            let tensor = conform(tensor, &wanted, is_convertible)
                .map_err(|error| error.at(format_args!("input `{ours}`, as `{name}`")))?;
            let moved = channels_moved(&tensor, &wanted);
            notes.extend(
                moved.iter().map(|axes| format!("the other model is fed `{ours}` transposed to the axes {axes:?}")),
            );
            theirs.push((name, moved.map_or(Ok(tensor.clone()), |axes| transposed(&tensor, &axes))?));
        }
        let fed: Vec<&str> = theirs.iter().map(|(name, _)| name.as_str()).collect();
        if let Some(input) = source.inputs(&fed, fetches)?.iter().find(|input| !input.has_default) {
            let error =
                Error::input(format_args!("the input `{}` has no partner among `{}`", input.name, names.join("`, `")));
            return Err(self.model.locate(error.with_hint("pair it with Comparison::names")));
        }
        Ok(theirs)
    }

    fn mapped(self, ours: &str) -> Option<String> {
        self.names.iter().rfind(|(own, _)| stem(own) == stem(ours)).map(|(_, theirs)| theirs.clone())
    }
}

/// Gives those of our names that have no partner the candidates that are left, if there are as many of each.
fn pair_by_order(ours: &[String], partners: &mut [Option<String>], candidates: &[String], notes: &mut Vec<String>) {
    let is_free = |name: &&String| partners.iter().flatten().all(|taken| stem(taken) != stem(name));
    let free: Vec<&String> = candidates.iter().filter(is_free).collect();
    let single: Vec<_> = ours.iter().zip(partners).filter(|(_, partner)| partner.is_none()).collect();
    if single.len() == free.len() {
        for ((ours, partner), theirs) in single.into_iter().zip(free) {
            notes.push(format!("`{ours}` is paired with `{theirs}`, by their order"));
            *partner = Some(theirs.clone());
        }
    }
}

/// The axes that put the channels first or last, if only that makes an input fit.
fn channels_moved(tensor: &Tensor, wanted: &Fact) -> Option<Vec<usize>> {
    let rank = Some(tensor.rank()).filter(|&rank| rank > 2 && !wanted.admits(&Fact::form_of(tensor)))?;
    let orders =
        [[0, rank - 1].into_iter().chain(1..rank - 1).collect(), [0].into_iter().chain(2..rank).chain([1]).collect()];
    let moved = |axes: &Vec<usize>| Fact::new(tensor.dtype(), axes.iter().map(|&axis| tensor.shape()[axis]));
    orders.into_iter().find(|axes| wanted.admits(&moved(axes)))
}

/// A converter keeps the names of inner tensors, but not their layouts.
fn align(pair: &mut Pair) -> Result<()> {
    let got = &pair.got;
    let reference = &mut pair.reference.tensor;
    if !got.dtype().is_real() || !reference.dtype().is_real() || got.len() != reference.len() {
        return Ok(());
    }
    let reshaped = || (got.shape() != reference.shape()).then(|| Cause::Reshaped { shape: got.shape().to_vec() });
    pair.aligned_by = nearest_order(reference, got).map(|axes| Cause::Transposed { axes }).or_else(reshaped);
    if let Some(change) = &pair.aligned_by {
        *reference = change.apply(reference)?;
    }
    Ok(())
}
