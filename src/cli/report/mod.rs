//! `compare --report`: the findings as one page.

mod plot;
mod table;

use std::path::Path;

use anyhow::Result;
use maud::{Markup, html};

use super::draw::{Diagram, Mark};
use super::page::{document, plain, write};
use crate::compare::{Check, Findings};
use crate::model::Model;

struct Report<'a> {
    findings: &'a Findings,
    diagram: Diagram<'a>,
}

/// `sides` say what was compared with what.
pub(super) fn write_report(path: &Path, model: &Model, findings: &Findings, sides: [&str; 2]) -> Result<()> {
    let mut marks = vec![Mark::Unchecked; findings.outline.nodes.len()];
    findings.tensors.iter().for_each(|check| marks[check.position] = marks[check.position].max(mark(check)));
    if let Some(first) = findings.first_divergence.as_ref().filter(|_| findings.failed > 0) {
        marks[first.position] = Mark::First;
    }
    let report = Report { findings, diagram: Diagram::new(model, &findings.outline, Some(&marks)) };
    let body = html! {
        header { h1 { (plain(sides[0])) } p.facts { (model.format()) ", against " (plain(sides[1])) } }
        (report.verdict())
        (report.plot())
        (report.diagram.explorer())
        (report.table())
    };
    write(path, document(&format!("{}: {}", sides[0], findings.tally()), body))
}

fn mark(check: &Check) -> Mark {
    match (check.comparison.passed, check.harmless) {
        (true, _) => Mark::Passed,
        (_, true) => Mark::Harmless,
        _ => Mark::Failed,
    }
}

fn chip(mark: Mark, text: &str) -> Markup {
    html! { span class={ "chip " (mark.class()) } { (text) } }
}

/// Sets what stands between backticks as code.
fn sentence(text: &str) -> Markup {
    let text = plain(text);
    html! { div { @for (index, part) in text.split('`').enumerate() { @if index % 2 == 1 { code { (part) } } @else { (part) } } } }
}

impl Report<'_> {
    fn verdict(&self) -> Markup {
        let findings = self.findings;
        let gravest = findings.tensors.iter().map(mark).max().unwrap_or(Mark::Passed);
        let outputs = findings.tensors.iter().filter(|check| check.top_k.is_some());
        html! {
            section #verdict class={ "card " (gravest.class()) } {
                @match &findings.first_divergence {
                    None => h2 { "All tensors match" },
                    Some(first) => h2 {
                        @if findings.failed > 0 { "The numbers first diverge at " } @else { "The outputs agree, but not " }
                        (self.link(first.position, &first.node.node)) " (" (plain(&first.node.operator)) ")"
                    },
                }
                p.facts { (findings.tally()) }
                dl {
                    (self.culprit())
                    @for check in outputs.take(4) {
                        dt { "Scores" }
                        dd { code { (plain(&check.comparison.name)) } ": " (plain(&check.remarks().join("; "))) }
                    }
                    @if !findings.notes.is_empty() { dt { "Notes" } dd { @for note in &findings.notes { (sentence(note)) } } }
                }
            }
        }
    }

    fn culprit(&self) -> Markup {
        let Some(first) = &self.findings.first_divergence else { return html! {} };
        let node = &first.node;
        let check = &self.findings.tensors[first.check];
        let remarks: Vec<String> =
            check.cause.iter().flat_map(|_| check.remarks()).take(1).chain(first.remarks()).collect();
        html! {
            dt { "Tensor" }
            dd { code { (plain(&first.tensor)) } ": " (plain(&check.comparison.to_string())) }
            @if !remarks.is_empty() { dt { "Clues" } dd { @for remark in &remarks { (sentence(remark)) } } }
            @if !node.attributes.is_empty() {
                dt { "Attributes" }
                dd { @for (name, value) in &node.attributes { div { code { (plain(name)) " = " (plain(value)) } } } }
            }
            @if !node.inputs.is_empty() {
                dt { "Inputs" }
                dd {
                    @for input in &node.inputs {
                        div {
                            code { (plain(&input.name)) }
                            @if let Some(value) = &input.value { ": " (plain(value)) }
                            " "
                            @match input.passed {
                                Some(true) => (chip(Mark::Passed, "matches")),
                                Some(false) => (chip(Mark::Failed, "differs")),
                                None => {}
                            }
                        }
                    }
                }
            }
        }
    }

    /// A name, which leads to its node if that is drawn.
    fn link(&self, node: usize, name: &str) -> Markup {
        let name = html! { code { @for scope in plain(name).split_inclusive('/') { (scope) wbr; } } };
        html! { @if self.diagram.shows(node) { a href={ "#node-" (node) } { (name) } } @else { (name) } }
    }

    fn mark(&self, index: usize) -> Mark {
        let is_first = self.findings.first_divergence.as_ref().is_some_and(|first| first.check == index);
        match mark(&self.findings.tensors[index]) {
            Mark::Failed if is_first => Mark::First,
            other => other,
        }
    }
}
