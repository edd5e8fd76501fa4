//! Prints what `compare` and `run --check-numerics` have found.

use anyhow::Result;
use serde_json::json;

use super::inputs::Feeds;
use super::job::Job;
use super::terminal::{note, say, say_json};
use crate::compare::{Check, Counts, Findings, NodeReport, NonFinite, Runner};
use crate::model::Model;

/// Up to this many tensors are all printed, with their details.
const FEW: usize = 12;
/// Of the other tensors, only the first few that differ are printed.
const MOST_DIFFERING: usize = 4;
const MOST_INPUTS: usize = 12;

/// A failure among many tensors is printed with its verdict first, and so that all of it fits a screen.
pub(super) fn print_findings(findings: &Findings) -> Result<()> {
    let first = findings.first_divergence.as_ref();
    let has_few = findings.tensors.iter().filter(|check| check.requested).count() <= FEW;
    let leads_with_verdict = !has_few && findings.failed > 0;
    if leads_with_verdict {
        print_divergence(findings)?;
    }
    let mut differing = 0;
    let mut left_out = 0;
    for (index, check) in findings.tensors.iter().enumerate() {
        let is_first = first.is_some_and(|first| first.check == index);
        let is_last = index + 1 == findings.tensors.len();
        let is_shown = check.has_failed() && differing < MOST_DIFFERING;
        differing += usize::from(is_shown);
        if is_first || is_shown || (check.requested && (!leads_with_verdict || is_last)) {
            print_check(check, is_first || check.top_k.is_some() || (check.requested && has_few))?;
        } else {
            left_out += 1;
        }
    }
    if left_out > 0 {
        say(format_args!("     and {left_out} more, which --json and --report list"))?;
    }
    if first.is_some() && !leads_with_verdict {
        say("")?;
        print_divergence(findings)?;
    }
    findings.notes.iter().try_for_each(say)?;
    say(findings.tally())
}

fn print_divergence(findings: &Findings) -> Result<()> {
    let Some(first) = &findings.first_divergence else { return Ok(()) };
    let title = if findings.failed > 0 { "first diverging node" } else { "the outputs agree, but this node differs" };
    print_node(title, &first.node)?;
    first.remarks().iter().try_for_each(|remark| say(format_args!("  {remark}")))?;
    say("")
}

fn print_check(check: &Check, in_detail: bool) -> Result<()> {
    let comparison = &check.comparison;
    say(format_args!("{:4} {}: {comparison}", check.mark(), comparison.name))?;
    let mut details = Vec::new();
    if let Some(found) = comparison.differences.as_ref().filter(|_| in_detail) {
        let largest = [
            ("absolute", found.max_abs_error, &found.max_abs_error_at),
            ("relative", found.max_rel_error, &found.max_rel_error_at),
        ];
        for (kind, error, place) in largest {
            details.extend(place.iter().map(|place| format!("largest {kind} error {error:.2e} {place}")));
        }
        let bounds = found.tolerance.filter(|_| !comparison.passed);
        details.extend(bounds.map(|bounds| format!("allowed: {:e} + {:e} × |expected|", bounds.atol, bounds.rtol)));
        let overall = found.overall_error.zip(found.cosine_similarity).filter(|(error, _)| *error > 0.0);
        details
            .extend(overall.map(|(error, cosine)| format!("overall error {error:.2e}, cosine similarity {cosine:.6}")));
    }
    if in_detail || check.cause.is_some() || (check.float64.is_some() && !comparison.passed) {
        details.extend(check.remarks());
    }
    details.iter().try_for_each(|line| say(format_args!("       {line}")))
}

fn print_node(title: &str, node: &NodeReport) -> Result<()> {
    say(format_args!("{title}: `{}` ({})", node.node, node.operator))?;
    node.attributes.iter().try_for_each(|(name, value)| say(format_args!("  attribute {name} = {value}")))?;
    node.inputs.iter().take(MOST_INPUTS).try_for_each(|input| say(format_args!("  input {input}")))?;
    match node.inputs.len().saturating_sub(MOST_INPUTS) {
        0 => Ok(()),
        more => say(format_args!("  and {more} more inputs")),
    }
}

/// Says whether all that the fetches need is finite, and prints the finding if not.
pub(super) fn check_numerics(
    job: &Job,
    model: &Model,
    feeds: &Feeds,
    fetches: &[String],
    as_json: bool,
) -> Result<bool> {
    let runner = Runner { model, feeds, options: &job.running.options() };
    let found = job.attempt(model, feeds, fetches, || Ok(runner.first_non_finite(fetches)?))?;
    match &found {
        None => note("no node yields NaN or an infinity"),
        Some(found) if as_json => say_json(&json!({ "non_finite": found }))?,
        Some(found) => print_non_finite(found)?,
    }
    Ok(found.is_none())
}

fn print_non_finite(found: &NonFinite) -> Result<()> {
    let Counts { nans, infinities, values } = found.counts;
    let what = if nans > 0 { "NaN" } else { "infinity" };
    print_node(&format!("first node that yields {what}"), &found.node)?;
    say(format_args!("  output {}: {nans} NaN and {infinities} infinite of {values} values", found.tensor))?;
    found.inside.iter().try_for_each(|node| say(format_args!("  inside it, the first is {node}")))?;
    found.first_nan.iter().try_for_each(|node| say(format_args!("the first NaN comes later, from {node}")))?;
    if found.only_optimized {
        say("this happens only in the optimised graph: --no-optimize avoids it")?;
    }
    say(if found.outputs_are_finite { "the outputs are finite all the same" } else { "the outputs are not finite" })
}
