//! `defrost compare`

use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use clap::{ArgGroup, Args};

use super::Verdict;
use super::arguments::non_negative;
use super::findings::print_findings;
use super::job::Job;
use super::reduce;
use super::report::write_report;
use super::terminal::{note, say_json};
use crate::cli::io::given;
use crate::compare::{Expected, Findings, Opponent, Other, Reduced, Request, Runner, Tolerance};
use crate::model::Model;

/// How much of a reference, which may be a literal, the report repeats.
const LONGEST_ARGUMENT: usize = 200;

/// Check a model's tensors against references or another model, and name the first node that diverges
#[derive(Args)]
#[command(group(ArgGroup::new("references").args(["expected", "against"]).required(true).multiple(true)))]
pub(super) struct Compare {
    /// The references: an archive of named ones, or one each in any form that an input may have
    #[arg(long, value_name = "[NAME=]FILE", num_args = 1..)]
    expected: Vec<String>,
    /// Compute the references: with another model, `unoptimized` or `float64`. Inputs without a value are random
    #[arg(long, value_name = "OTHER")]
    against: Option<String>,
    /// An input or a tensor that the other model has under another name
    #[arg(long = "map", value_name = "OURS=THEIRS", value_parser = parse_names, requires = "against")]
    names: Vec<(String, String)>,
    /// A tensor that decides the comparison with --against [default: the model's own outputs]
    #[arg(short = 'o', long = "output", value_name = "NAME", conflicts_with = "expected")]
    outputs: Vec<String>,
    /// Feed each node the references of its inputs, so that no error is handed on
    #[arg(long)]
    isolate: bool,
    /// A float may be off by ATOL + RTOL × |expected| [default: 1e-3; float64 1e-7; shorter floats 1e-2]
    #[arg(long, value_parser = non_negative)]
    rtol: Option<f64>,
    /// See --rtol [default: 1e-4; float64 1e-9; shorter floats 1e-3]
    #[arg(long, value_parser = non_negative)]
    atol: Option<f64>,
    /// Write a page with the verdict, a plot of the error, the graph and a table
    #[arg(long, value_name = "FILE.html")]
    report: Option<PathBuf>,
    /// Write the diverging node and its inputs as a small case folder that fails in the same way
    #[arg(long, value_name = "DIR")]
    reduce: Option<PathBuf>,
    /// Print the results as JSON
    #[arg(long)]
    json: bool,
    #[command(flatten)]
    job: Job,
}

fn parse_names(text: &str) -> Result<(String, String)> {
    let (ours, theirs) = text.split_once('=').context("write it as OURS=THEIRS")?;
    Ok((ours.to_owned(), theirs.to_owned()))
}

impl Compare {
    pub(super) fn execute(&self) -> Result<Verdict> {
        let model = self.job.load()?;
        self.job.check_target("--report", self.report.as_deref(), &model, &given::paths(&self.expected))?;
        if let Some(folder) = &self.reduce {
            reduce::check_is_new(folder)?;
        }
        let (findings, reduced) = self.compare(&model)?;
        if self.json { say_json(&findings) } else { print_findings(&findings) }?;
        if let Some(path) = &self.report {
            write_report(path, &model, &findings, [&self.job.model.display().to_string(), &self.other_side()])?;
        }
        match (&self.reduce, reduced) {
            (Some(folder), Some(reduced)) => {
                let reduced = reduced.context("the failure can't be reduced")?;
                reduce::save(folder, &model, reduced, &self.job.inputs.formats_for(&model))?;
            }
            (Some(folder), None) => note(format_args!("nothing fails, so {} is not made", folder.display())),
            (None, _) => {}
        }
        Ok(Verdict::of(findings.failed == 0))
    }

    fn other_side(&self) -> String {
        let expected = self.expected.iter().map(|value| value.chars().take(LONGEST_ARGUMENT).collect::<String>());
        let sides: Vec<String> = expected.chain(self.against.clone()).collect();
        format!("{}{}", sides.join(", "), if self.isolate { ", with each node isolated" } else { "" })
    }

    fn compare(&self, model: &Model) -> Result<(Findings, Option<crate::Result<Reduced>>)> {
        let other;
        let against = match self.against.as_deref() {
            None => None,
            Some("unoptimized" | "unoptimised") => Some(Opponent::Unoptimized),
            Some("float64") => Some(Opponent::Float64),
            Some(path) => {
                other = self.job.loading.load(Path::new(path))?;
                self.job.check_target("--report", self.report.as_deref(), &other, &[])?;
                Some(Opponent::Model(Other { model: &other, names: &self.names }))
            }
        };
        ensure!(self.names.is_empty() || matches!(against, Some(Opponent::Model(_))), "--map needs another model");
        let formats = self.job.inputs.formats().of_outputs();
        let expected = given::read_all(&self.expected, model, &formats, || Ok(model.source().outputs()))?;
        ensure!(expected.is_empty() == self.expected.is_empty(), "there is no tensor in {}", self.expected.join(", "));
        let (feeds, fetches) = if expected.is_empty() {
            let fetches = if self.outputs.is_empty() { model.source().outputs() } else { self.outputs.clone() };
            (self.job.feeds_or_random(model, &fetches)?, fetches)
        } else {
            let fetches: Vec<String> = expected.iter().map(|value| value.name.clone()).collect();
            (self.job.feeds(model, &fetches)?, fetches)
        };
        let request = Request {
            runner: Runner { model, feeds: &feeds, options: &self.job.running.options() },
            expected: &expected.iter().map(|value| value as &dyn Expected).collect::<Vec<_>>(),
            against,
            outputs: &fetches,
            isolate: self.isolate,
            tolerance: Tolerance { rtol: self.rtol, atol: self.atol, is_onnx_test: false },
        };
        self.job.attempt(model, &feeds, &fetches, || {
            Ok(if self.reduce.is_some() { request.reduce()? } else { (request.compare()?, None) })
        })
    }
}
