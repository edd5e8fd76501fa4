//! The entry point: runs what a comparison needs, and says what it found.

use std::collections::HashMap;

use super::blame::Evidence;
use super::cause::{Cause, explains};
use super::findings::{Check, Divergence, Findings, InputCause, Side, Truth};
use super::node::NodeReport;
use super::other::Other;
use super::pairs::{Pair, Pairs, Target};
use super::ranking::TopK;
use super::reference::{Expected, Verdict};
use super::runner::Runner;
use super::tolerance::Tolerance;
use super::values::differences;
use crate::error::{Error, Result};
use crate::tensor::{DType, Tensor};

/// Causes are sought for the outputs, the first divergence, and this many other tensors that fail.
const MOST_EXPLAINED: usize = 10;
/// How many inputs that look like pictures are tried in other preparations.
const MOST_PICTURES: usize = 2;

/// A comparison to make.
pub(crate) struct Request<'a> {
    pub(crate) runner: Runner<'a>,
    /// References for any of the model's tensors.
    pub(crate) expected: &'a [&'a dyn Expected],
    pub(crate) against: Option<Opponent<'a>>,
    /// The tensors that decide a comparison without `expected`. With none, the model's own outputs.
    pub(crate) outputs: &'a [String],
    /// Whether each node reads the references of its inputs, so that no error is handed on.
    pub(crate) isolate: bool,
    pub(crate) tolerance: Tolerance,
}

/// Where references come from that are computed here.
#[derive(Clone, Copy)]
pub(crate) enum Opponent<'a> {
    Model(Other<'a>),
    Unoptimized,
    /// With `expected` too, it is the judge between the two sides.
    Float64,
}

impl Request<'_> {
    pub(crate) fn compare(&self) -> Result<Findings> {
        self.findings(&mut self.pairs()?)
    }

    /// Takes the notes and the outline out of the pairs.
    pub(super) fn findings(&self, pairs: &mut Pairs) -> Result<Findings> {
        let (mut checks, mut owners) = self.checks(pairs)?;
        if self.isolate {
            let before = checks.iter().filter(|check| !check.comparison.passed).count();
            pairs.isolate(self.runner, self.runs_own_graph() && self.runner.options.optimize)?;
            (checks, owners) = self.checks(pairs)?;
            pairs.notes.extend(built_up(before, &checks));
        } else if pairs.stopped.is_none() {
            let matters = Evidence::new(&pairs.outline, &checks).matters();
            for check in checks.iter_mut().filter(|check| !check.requested && !check.comparison.passed) {
                check.harmless = !matters[check.position];
            }
        }
        let first_divergence = self.divergence(pairs, &checks, &owners)?;
        if let Some(error) = pairs.stopped.take() {
            if first_divergence.is_none() {
                return Err(error);
            }
            pairs.notes.push(format!("the run stops before its end: {error}"));
        }
        self.explain(pairs, &mut checks, &owners, first_divergence.as_ref().map(|found| found.check))?;
        let count = |test: fn(&Check) -> bool| checks.iter().filter(|check| test(check)).count();
        Ok(Findings {
            passed: count(|check| check.comparison.passed),
            failed: count(Check::has_failed),
            harmless: count(|check| check.harmless),
            tensors: checks,
            first_divergence,
            notes: std::mem::take(&mut pairs.notes),
            outline: std::mem::take(&mut pairs.outline),
        })
    }

    fn runs_own_graph(&self) -> bool {
        self.expected.is_empty() && matches!(self.against, Some(Opponent::Unoptimized | Opponent::Float64))
    }

    pub(super) fn pairs(&self) -> Result<Pairs> {
        let runner = self.runner;
        let outputs = if self.outputs.is_empty() { runner.model.source().outputs() } else { self.outputs.to_vec() };
        match (self.against, self.expected) {
            (None, []) => Err(Error::input("there is nothing to compare with")),
            (None, expected) => Pairs::with_references(runner, expected),
            (Some(Opponent::Model(other)), []) => other.pairs(runner, &outputs),
            (Some(Opponent::Unoptimized), []) if !runner.options.optimize => {
                Err(Error::input("without the optimiser, both sides would be the same graph"))
            }
            (Some(Opponent::Unoptimized), []) => Pairs::with_own_graph(runner, &outputs, false),
            (Some(Opponent::Float64), []) => Pairs::with_own_graph(runner, &outputs, true),
            (Some(Opponent::Float64), expected) => {
                let mut pairs = Pairs::with_references(runner, expected)?;
                pairs.add_truth(runner)?;
                Ok(pairs)
            }
            (Some(_), _) => Err(Error::input("expected values can be combined only with a comparison against float64")),
        }
    }

    /// A container has a check for each item, so each check comes with the index of its pair.
    fn checks(&self, pairs: &Pairs) -> Result<(Vec<Check>, Vec<usize>)> {
        let mut checks = Vec::new();
        for (index, (target, pair)) in pairs.targets.iter().zip(&pairs.pairs).enumerate() {
            let Some(pair) = pair else { continue };
            for comparison in self.comparisons(pair, &pair.got)? {
                checks.push((check(pairs, target, pair, comparison)?, index));
            }
        }
        Ok(checks.into_iter().unzip())
    }

    pub(super) fn comparisons(&self, pair: &Pair, got: &Tensor) -> Result<Vec<Verdict>> {
        let mut tolerance = self.tolerance;
        if pair.precision != got.dtype() {
            let bounds = tolerance.bounds(pair.precision);
            tolerance.rtol = Some(bounds.rtol);
            tolerance.atol = Some(bounds.atol);
        }
        pair.reference.compare(got, &tolerance)
    }

    fn divergence(&self, pairs: &Pairs, checks: &[Check], owners: &[usize]) -> Result<Option<Divergence>> {
        let evidence = Evidence::new(&pairs.outline, checks);
        let has_default_bounds = self.tolerance.rtol.or(self.tolerance.atol).is_none();
        let Some(check) = evidence.first_fault(has_default_bounds) else { return Ok(None) };
        let fault = &checks[check];
        let position = evidence.culprit(checks[check].position);
        let mut verdicts = HashMap::new();
        for (check, &owner) in checks.iter().zip(owners) {
            *verdicts.entry(&*pairs.targets[owner].tensor).or_insert(true) &= check.comparison.passed;
        }
        let tries_inputs = !self.isolate && !self.runs_own_graph() && fault.has_failed();
        let pair = pairs.pairs[owners[check]].as_ref();
        let pair = pair.filter(|_| tries_inputs && evidence.may_blame_inputs(fault.position));
        Ok(Some(Divergence {
            node: NodeReport::new(&pairs.outline.nodes[position], self.runner, |name| verdicts.get(name).copied()),
            tensor: fault.comparison.name.clone(),
            read_by: evidence.reader(position),
            unchecked_before: if position == fault.position { evidence.unchecked_before(position) } else { 0 },
            rounded_before: checks[..check].iter().filter(|check| check.has_failed() && check.is_slight()).count(),
            suspect: evidence.suspect(position).filter(|_| !self.isolate),
            input_cause: pair.map(|pair| self.input_cause(pair, &fault.comparison)).transpose()?.flatten(),
            position,
            check,
        }))
    }

    /// Runs the model on its pictures as other programs prepare them, until the pair matches.
    fn input_cause(&self, pair: &Pair, before: &Verdict) -> Result<Option<InputCause>> {
        let Some(before) = &before.differences else { return Ok(None) };
        let feeds = self.runner.feeds;
        let mut session = self.runner.session(std::slice::from_ref(&pair.reference.name));
        let causes = feeds.iter().map(|(_, tensor)| Cause::of_pictures(tensor)).enumerate();
        for (index, causes) in causes.filter(|(_, causes)| !causes.is_empty()).take(MOST_PICTURES) {
            for cause in causes {
                let mut changed = feeds.to_vec();
                changed[index].1 = cause.apply(&feeds[index].1)?;
                // A model may refuse values that it was not made for.
                let Ok(outputs) = session.run(changed) else { continue };
                let is_explained =
                    |after: &Verdict| after.differences.as_ref().is_some_and(|after| explains(Some(before), after));
                if self.comparisons(pair, &outputs[0])?.iter().all(is_explained) {
                    return Ok(Some(InputCause { input: feeds[index].0.clone(), cause }));
                }
            }
        }
        Ok(None)
    }

    /// Adds causes and rankings, where they are worth their time.
    fn explain(&self, pairs: &Pairs, checks: &mut [Check], owners: &[usize], first: Option<usize>) -> Result<()> {
        let mut is_last = vec![true; pairs.outline.nodes.len()];
        (0..is_last.len()).flat_map(|node| pairs.outline.sources(node)).for_each(|source| is_last[source] = false);
        let outputs = self.runner.model.source().outputs();
        let mut explained = 0;
        for (index, (check, &owner)) in checks.iter_mut().zip(owners).enumerate() {
            let Some(Pair { got, reference, precision, .. }) = &pairs.pairs[owner] else { continue };
            let is_output = check.requested && (is_last[check.position] || outputs.contains(&reference.name));
            if is_output {
                check.top_k = TopK::of(got, &reference.tensor);
            }
            if !check.comparison.passed && (is_output || first == Some(index) || explained < MOST_EXPLAINED) {
                // Integers are exact, so they have no bounds of their own.
                let bounds = self.tolerance.bounds(if precision.is_float() { *precision } else { DType::F64 });
                let is_retyped = got.shape() == reference.tensor.shape() && check.comparison.differences.is_none();
                check.cause = if is_retyped { None } else { Cause::find(got, &reference.tensor, bounds)? };
                explained += 1;
            }
        }
        Ok(())
    }
}

fn check(pairs: &Pairs, target: &Target, pair: &Pair, comparison: Verdict) -> Result<Check> {
    let node = &pairs.outline.nodes[target.position];
    let truth = pair.truth.as_ref().filter(|_| pair.got.dtype().is_float() && comparison.differences.is_some());
    Ok(Check {
        float64: truth.map(|truth| judge(pair, truth)).transpose()?.flatten(),
        comparison,
        node: node.name.clone(),
        operator: node.operator.clone(),
        requested: target.request.is_some(),
        harmless: false,
        aligned_by: pair.aligned_by.clone(),
        cause: None,
        top_k: None,
        position: target.position,
        noise: match pair.precision.real_part() {
            DType::F64 => 1e-12,
            DType::F16 | DType::BF16 => 5e-3,
            _ => 2e-5,
        },
    })
}

/// `None` if the truth has another shape, as after a threshold that rounding has tipped.
fn judge(pair: &Pair, truth: &Tensor) -> Result<Option<Truth>> {
    if truth.shape() != pair.got.shape() {
        return Ok(None);
    }
    let truth = truth.cast(DType::F64)?;
    let bounds = Tolerance::default().bounds(DType::F64);
    let error = |side: &Tensor| -> Result<f64> {
        Ok(differences(&side.cast(DType::F64)?, &truth, bounds)?.overall_error.unwrap_or(f64::INFINITY))
    };
    let defrost_error = error(&pair.got)?;
    let reference_error = error(&pair.reference.tensor)?;
    let nearer = match defrost_error.total_cmp(&reference_error) {
        std::cmp::Ordering::Less => Side::Defrost,
        std::cmp::Ordering::Equal => Side::Neither,
        std::cmp::Ordering::Greater => Side::Reference,
    };
    Ok(Some(Truth { defrost_error, reference_error, nearer }))
}

/// What it means if tensors differed `before` their nodes were isolated, and none does now.
fn built_up(before: usize, isolated: &[Check]) -> Option<String> {
    if before == 0 || isolated.iter().any(|check| !check.comparison.passed) {
        return None;
    }
    let errors = isolated.iter().filter_map(|check| Some((check.overall_error()?, check)));
    let (error, worst) = errors.max_by(|a, b| a.0.total_cmp(&b.0))?;
    Some(format!(
        "every node passes on its own, yet {before} of the tensors differ in a whole run: small errors build up, \
         the largest being {error:.1e} at `{}` ({})",
        worst.node, worst.operator
    ))
}
