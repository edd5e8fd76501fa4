//! Cuts a failed comparison down to the few nodes that fail by themselves.

use std::collections::{BTreeMap, HashMap, HashSet, VecDeque};

use super::findings::Findings;
use super::pairs::{Pair, Pairs};
use super::request::Request;
use super::runner::Runner;
use crate::error::{Error, Result};
use crate::import::{Excerpt, Outline, Role};
use crate::model::Model;
use crate::tensor::Tensor;

/// How many failing tensors are tried, from the first divergence on. A fault of fused nodes shows only at their end.
const MOST_TRIED: usize = 8;

/// A part of a model that fails, with its inputs and the reference of its output.
pub(crate) struct Reduced {
    /// That part as a model of its own, or why it can't be one. The names below are its own, or else the whole model's.
    pub(crate) excerpt: Result<Excerpt>,
    pub(crate) inputs: Vec<(String, Tensor)>,
    pub(crate) expected: (String, Tensor),
    /// The relative and the absolute tolerance by which it fails.
    pub(crate) tolerance: [f64; 2],
    pub(crate) node_count: usize,
}

/// The nodes before a tensor, as far as they are not replaced by the values of their outputs.
struct Region {
    inputs: Vec<(String, Tensor)>,
    node_count: usize,
    /// Whether a greater depth would give the same.
    is_whole: bool,
}

impl Request<'_> {
    /// Compares, and reduces the failure if there is one.
    pub(crate) fn reduce(&self) -> Result<(Findings, Option<Result<Reduced>>)> {
        let mut pairs = self.pairs()?;
        let findings = self.findings(&mut pairs)?;
        let reduced = (findings.failed > 0).then(|| self.smallest_failure(&findings, &pairs));
        Ok((findings, reduced))
    }

    fn smallest_failure(&self, findings: &Findings, pairs: &Pairs) -> Result<Reduced> {
        let first = findings.first_divergence.as_ref().map_or(0, |first| findings.tensors[first.check].position);
        let mut sound: HashMap<&str, Tensor> = HashMap::new();
        let mut failing = Vec::new();
        for (target, pair) in pairs.targets.iter().zip(&pairs.pairs) {
            let Some(pair) = pair.as_ref().filter(|pair| !pair.got.dtype().is_container()) else { continue };
            if !self.fails(pair, &pair.got)? {
                sound.insert(&target.tensor, pair.reference.tensor.cast(pair.got.dtype())?);
            } else if target.position >= first {
                failing.push((target.tensor.as_str(), pair));
            }
        }
        let last = failing.len().saturating_sub(1);
        for (index, &(tensor, pair)) in failing.iter().enumerate() {
            if index >= MOST_TRIED && index != last {
                continue;
            }
            for depth in std::iter::successors(Some(1usize), |depth| depth.checked_mul(2)) {
                let region = self.region(&findings.outline, &sound, tensor, depth);
                let runner = Runner { feeds: &region.inputs, ..self.runner };
                if self.fails(pair, &runner.fetch(&[tensor.to_owned()])?[0])? {
                    return Ok(self.reduced(region, tensor, pair));
                }
                if region.is_whole {
                    break;
                }
            }
        }
        Err(Error::input("no tensor fails when it is computed by itself"))
    }

    fn fails(&self, pair: &Pair, got: &Tensor) -> Result<bool> {
        Ok(self.comparisons(pair, got)?.iter().any(|verdict| !verdict.passed))
    }

    /// Goes back from a tensor to the model's inputs, or to tensors that are `sound` and lie `depth` nodes before it.
    /// Their references are the inputs, so that the other engine would give the expected value for this part too.
    fn region(&self, outline: &Outline, sound: &HashMap<&str, Tensor>, tensor: &str, depth: usize) -> Region {
        let is_constant = outline.constant_nodes();
        let mut inputs = BTreeMap::new();
        let mut seen = HashSet::new();
        let mut region = Region { inputs: Vec::new(), node_count: 0, is_whole: true };
        let mut pending = VecDeque::from([(tensor, 0)]);
        while let Some((name, distance)) = pending.pop_front() {
            let Some(index) = outline.producer(name) else { continue };
            let node = &outline.nodes[index];
            if node.role == Role::Input {
                inputs.extend(self.runner.feeds.iter().find(|(fed, _)| fed == name).cloned());
            } else if let Some(value) = sound.get(name).filter(|_| distance >= depth && !is_constant[index]) {
                inputs.insert(name.to_owned(), value.clone());
                region.is_whole = false;
            } else if seen.insert(index) {
                region.node_count += usize::from(!is_constant[index]);
                pending.extend(node.inputs.iter().map(|input| (input.as_str(), distance + 1)));
            }
        }
        Region { inputs: inputs.into_iter().collect(), ..region }
    }

    fn reduced(&self, region: Region, tensor: &str, pair: &Pair) -> Reduced {
        let Region { mut inputs, node_count, .. } = region;
        let mut output = tensor.to_owned();
        let excerpt = self.failing_excerpt(&inputs, tensor, pair);
        if let Ok(excerpt) = &excerpt {
            inputs = renamed(&inputs, excerpt);
            output.clone_from(&excerpt.output);
        }
        let bounds = self.tolerance.bounds(pair.precision);
        let expected = (output, pair.reference.tensor.clone());
        Reduced { excerpt, inputs, expected, tolerance: [bounds.rtol, bounds.atol], node_count }
    }

    fn failing_excerpt(&self, inputs: &[(String, Tensor)], tensor: &str, pair: &Pair) -> Result<Excerpt> {
        let feeds: Vec<(&str, &Tensor)> = inputs.iter().map(|(name, value)| (name.as_str(), value)).collect();
        let value_of = |name: &str| Ok(self.runner.fetch(&[name.to_owned()])?.swap_remove(0));
        let excerpt = self.runner.model.source().excerpt(&feeds, (tensor, &pair.reference.tensor), &value_of)?;
        let model = Model::from_bytes(excerpt.contents.clone())?;
        let runner = Runner { model: &model, feeds: &renamed(inputs, &excerpt), ..self.runner };
        if !self.fails(pair, &runner.fetch(std::slice::from_ref(&excerpt.output))?[0])? {
            return Err(Error::input("its nodes fail only within the whole file"));
        }
        Ok(excerpt)
    }
}

fn renamed(inputs: &[(String, Tensor)], excerpt: &Excerpt) -> Vec<(String, Tensor)> {
    excerpt.inputs.iter().cloned().zip(inputs.iter().map(|(_, value)| value.clone())).collect()
}
