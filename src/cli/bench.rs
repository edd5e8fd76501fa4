//! `defrost bench`

use std::path::PathBuf;
use std::time::Instant;

use anyhow::Result;
use clap::Args;
use defrost_kernels::Level;
use serde::Serialize;

use super::Verdict;
use super::arguments::{Fetching, non_negative};
use super::job::Job;
use super::profile::{Profile, save_trace};
use super::terminal::{say, say_json};

const LEAST_RUNS: usize = 3;
const PROFILED_RUNS: usize = 30;
/// Bounds the memory for the times of a tiny model.
const MOST_RUNS: usize = 10_000_000;

/// Time a model
#[derive(Args)]
pub(super) struct Bench {
    #[command(flatten)]
    fetching: Fetching,
    /// Time the gradient of this tensor instead, with the forward pass that it needs
    #[arg(long, value_name = "NAME", requires = "wrt")]
    of: Option<String>,
    /// A tensor to take that gradient with respect to
    #[arg(long, value_name = "NAME", requires = "of")]
    wrt: Vec<String>,
    /// For how long to run it, after a warm-up; there are at least three runs
    #[arg(long, value_name = "S", default_value_t = 2.0, value_parser = non_negative)]
    seconds: f64,
    /// Also give the time, share and GFLOP/s of each operator and node, from further runs
    #[arg(long)]
    profile: bool,
    /// Write one run as a trace for Perfetto or chrome://tracing
    #[arg(long, value_name = "FILE.json")]
    trace: Option<PathBuf>,
    /// Print the results as JSON
    #[arg(long)]
    json: bool,
    #[command(flatten)]
    job: Job,
}

#[derive(Serialize)]
struct Figures {
    median_ms: f64,
    min_ms: f64,
    p90_ms: f64,
    /// From opening the model to its first outputs, less the time to read the inputs.
    first_result_ms: f64,
    runs: usize,
    threads: usize,
    instruction_set: &'static str,
    #[serde(skip_serializing_if = "Option::is_none")]
    profile: Option<Profile>,
}

impl Bench {
    pub(super) fn execute(&self) -> Result<Verdict> {
        let figures = self.measure()?;
        if self.json {
            say_json(&figures)?;
        } else {
            let Figures { median_ms, min_ms, p90_ms, first_result_ms, runs, threads, instruction_set, profile } =
                figures;
            say(format_args!("median        {median_ms:.3} ms (fastest {min_ms:.3}, 90% within {p90_ms:.3})"))?;
            say(format_args!("first result  {first_result_ms:.3} ms after opening the model"))?;
            say(format_args!("runs          {runs}"))?;
            say(format_args!("threads       {threads} ({instruction_set})"))?;
            profile.iter().try_for_each(Profile::print)?;
        }
        Ok(Verdict::Success)
    }

    fn measure(&self) -> Result<Figures> {
        let opened = Instant::now();
        let model = self.job.load()?;
        self.job.check_target("--trace", self.trace.as_deref(), &model, &[])?;
        let model = self.of.iter().try_fold(model, |model, of| model.gradient(of, &self.wrt))?;
        let fetches = self.fetching.announced(&model);
        let loading_ms = ms_since(opened);
        let feeds = self.job.feeds(&model, &fetches)?;
        let started = Instant::now();
        let (mut session, outputs) = self.job.start(&model, &feeds, &fetches)?;
        let first_result_ms = loading_ms + ms_since(started);
        // Outputs that were kept would make later runs take new memory.
        drop(outputs);

        let mut timed_run = || -> Result<f64> {
            let start = Instant::now();
            session.run(feeds.iter().map(|(name, tensor)| (name, tensor)))?;
            Ok(ms_since(start))
        };
        timed_run()?;
        let mut times = Vec::new();
        let start = Instant::now();
        while times.len() < LEAST_RUNS || (times.len() < MOST_RUNS && start.elapsed().as_secs_f64() < self.seconds) {
            times.push(timed_run()?);
        }
        times.sort_by(f64::total_cmp);
        let runs = times.len();
        self.trace.iter().try_for_each(|path| save_trace(&mut session, &feeds, path))?;
        Ok(Figures {
            median_ms: times[(runs - 1) / 2].midpoint(times[runs / 2]),
            min_ms: times[0],
            p90_ms: times[runs * 9 / 10],
            first_result_ms,
            runs,
            threads: self.job.running.threads(),
            instruction_set: Level::detect().name(),
            profile: self
                .profile
                .then(|| Profile::measure(&mut session, &feeds, runs.min(PROFILED_RUNS)))
                .transpose()?,
        })
    }
}

fn ms_since(start: Instant) -> f64 {
    start.elapsed().as_secs_f64() * 1e3
}
