//! `defrost batch`

mod decoding;
mod digest;
mod earlier;
mod format;
mod item;
mod items;
mod job_record;
mod results;
mod resume;
mod saved;
mod scoring;
mod settings;
mod spelling;
mod supply;

use std::num::NonZero;
use std::path::PathBuf;
use std::sync::mpsc;
use std::time::Instant;
use std::{panic, thread};

use anyhow::{Context, Result, bail, ensure};
use clap::Args;
use indicatif::{ProgressBar, ProgressFinish, ProgressStyle};
use rayon::{ThreadPool, ThreadPoolBuilder};

use self::decoding::Decoder;
use self::earlier::Done;
use self::format::Format;
use self::item::Item;
use self::items::Items;
use self::results::Results;
use self::saved::Saved;
use self::scoring::Scorer;
use self::settings::{Resolved, settings};
use self::supply::{Chunk, Supply};
use super::Verdict;
use super::arguments::Fetching;
use super::classes::{self, Classes};
use super::inputs::{self, Feeds};
use super::job::Job;
use super::terminal::{note, report};
use crate::cli::io::top::Top;
use crate::error::{Error, ErrorKind};
use crate::limits::Scope;
use crate::model::Model;

/// Score many files, or the rows of tables, and stream the results as CSV or JSON Lines
#[derive(Args)]
pub(super) struct Batch {
    #[command(flatten)]
    fetching: Fetching,
    /// Write the results to a new .csv, .tsv or .jsonl file [default: CSV to standard output]
    #[arg(long, value_name = "FILE")]
    save: Option<PathBuf>,
    /// Go on with the file of --save, and score only the items that it lacks
    #[arg(long, requires = "save")]
    resume: bool,
    /// Print JSON Lines
    #[arg(long, conflicts_with = "save")]
    json: bool,
    /// The tensor that the items are fed to [default: the inputs that have no other value]
    #[arg(long, value_name = "NAME")]
    into: Vec<String>,
    /// Columns of a table to copy into the results, such as an identifier
    #[arg(long, value_name = "COLUMNS", value_delimiter = ',')]
    keep: Vec<String>,
    /// The most items in one run, if the graph proves them independent [default: what fits 4 MiB, up to 256]
    #[arg(long, value_name = "N")]
    batch_size: Option<NonZero<u16>>,
    #[command(flatten)]
    classes: Classes,
    #[command(flatten)]
    job: Job,
    /// Files of one item each, folders of them, and tables, .jsonl or TFRecord files with an item in each row
    #[arg(required = true, help_heading = None)]
    files: Vec<PathBuf>,
}

impl Batch {
    pub(super) fn execute(&self) -> Result<Verdict> {
        let model = self.job.load()?;
        let top = self.classes.top()?;
        let started = Instant::now();
        let read = [&self.files, self.classes.labels.as_slice()].concat();
        self.job.check_target("--save", self.save.as_deref(), &model, &read)?;
        let fetches = self.fetching.announced(&model);
        let shared = self.job.feeds(&model, &fetches)?;
        let ports = self.ports(&model, &shared, &fetches)?;
        let wanted = ports.into_iter().map(|name| Ok((name.clone(), self.job.inputs.wanted(&model, &name)?)));
        let options = self.job.running.options().outputs(&fetches);
        let mut wanted: Vec<_> = wanted.collect::<Result<_>>()?;
        let format = Format::of(self.save.as_deref(), self.json)?;
        let job = Resolved { model: &model, fetches: &fetches, shared: &shared, ports: &wanted, top: top.as_ref() };
        let settings = self.save.as_ref().map(|_| settings(self, &job)).transpose()?;
        let scorer = Scorer::new(&model, options, shared, &mut wanted, self.batch_size);
        let decoder = Decoder::new(&model, &self.job.model, wanted, self.job.inputs.formats_for(&model));
        let mut items = Items::find(&self.files, &decoder, &self.keep)?;
        let mut saved = None;
        let mut to_confirm = Vec::new();
        let mut done = Done::default();
        if let (Some(path), Some(settings)) = (&self.save, settings) {
            let name = || path.display().to_string();
            let mut opened = Saved::open(path, format, self.resume, settings).with_context(name)?;
            items.spell_as_in(&opened);
            to_confirm = resume::check(&opened, &items, &decoder).with_context(name)?;
            done = std::mem::take(&mut opened.earlier.done);
            saved = Some(opened);
        }
        let results = Results::new(format, saved, &self.job.inputs.formats());

        let style = ProgressStyle::with_template("{wide_bar} {human_pos}/{human_len}  {eta} left")?;
        let bar = ProgressBar::no_length().with_style(style).with_finish(ProgressFinish::AndClear);
        if !bar.is_hidden() {
            bar.set_length(items.count());
        }
        let wants_digests = self.save.is_some();
        let mut supply = Supply::new(items.iter(), &decoder, bar.clone(), done, wants_digests);
        let mut progress = Progress { scorer, results, top, bar, scored: 0, failed: 0 };
        for (item, stored) in &to_confirm {
            resume::confirm(item, stored, &progress.line_for(item, &decoder)?)?;
        }
        progress.work_through(&mut supply, self.job.running.threads())?;
        let skipped = supply.skipped;
        drop(supply);
        progress.finish(started, skipped)
    }

    /// The tensors that each item gives a value.
    fn ports(&self, model: &Model, shared: &Feeds, fetches: &[String]) -> Result<Vec<String>> {
        let fed: Vec<&str> = shared.iter().map(|(name, _)| name).chain(&self.into).map(String::as_str).collect();
        let others = inputs::missing_beside(model, &fed, fetches)?.into_iter().map(|input| input.name);
        let ports: Vec<String> = self.into.iter().cloned().chain(others).collect();
        ensure!(
            !ports.is_empty(),
            Error::input("no input is left for the items").with_hint("name the tensor to feed them to with --into")
        );
        Ok(ports)
    }
}

/// A job under way.
struct Progress {
    scorer: Scorer,
    results: Results,
    top: Option<Top>,
    bar: ProgressBar,
    scored: u64,
    failed: u64,
}

impl Progress {
    /// This thread reads and decodes the next chunk while another scores the last.
    fn work_through(&mut self, supply: &mut Supply<impl Iterator<Item = Item>>, threads: usize) -> Result<()> {
        let scope = Scope::current();
        let for_pool = scope.clone();
        let builder = ThreadPoolBuilder::new().num_threads(threads).start_handler(move |_| for_pool.clone().settle());
        let pool = &builder.build()?;
        // The first item goes alone: it gets the notes, and shows how large a batch should be.
        while self.scored == 0 && self.results.is_read() {
            let Some(first) = supply.one_with_notes() else { return Ok(()) };
            self.score(first, pool)?;
        }
        let chunk_len = self.scorer.chunk_len();
        let (sender, chunks) = mpsc::sync_channel(0);
        thread::scope(|threads| {
            let scoring = thread::Builder::new().spawn_scoped(threads, move || {
                scope.settle();
                while self.results.is_read()
                    && let Ok(chunk) = chunks.recv()
                {
                    self.score(chunk, pool)?;
                }
                Ok(())
            })?;
            while let Some(chunk) = supply.next_chunk(chunk_len, pool)
                && sender.send(chunk).is_ok()
            {}
            drop(sender);
            scoring.join().unwrap_or_else(|payload| panic::resume_unwind(payload))
        })
    }

    fn score(&mut self, Chunk { items, decoded, digests }: Chunk, pool: &ThreadPool) -> Result<()> {
        let scored = self.scorer.score(&items, decoded, Some(pool));
        for ((item, digest), outputs) in items.iter().zip(digests).zip(scored) {
            self.record(item, digest, outputs)?;
        }
        self.results.flush(&self.bar)?;
        self.bar.inc(items.len() as u64);
        Ok(())
    }

    /// Scores one item, and gives its record without adding it.
    fn line_for(&mut self, item: &Item, decoder: &Decoder) -> Result<String> {
        let outputs = self.scorer.score(std::slice::from_ref(item), vec![decoder.decode(item)], None).remove(0)?;
        let outputs = self.ranked(outputs)?;
        self.results.line(item, &outputs)
    }

    fn ranked(&self, outputs: scoring::Scored) -> Result<scoring::Scored> {
        match &self.top {
            Some(top) => top.apply(&classes::borrowed(&outputs)),
            None => Ok(outputs),
        }
    }

    /// Fails only if the job can't go on.
    fn record(&mut self, item: &Item, digest: Option<u64>, outputs: Result<scoring::Scored>) -> Result<()> {
        let outputs = match outputs {
            Ok(outputs) => outputs,
            Err(error) => return self.fail(error),
        };
        match self.ranked(outputs).and_then(|ranked| self.results.add(item, digest, &ranked)) {
            Ok(()) => self.scored += 1,
            Err(error) if self.scored == 0 => return Err(error),
            Err(error) => self.fail(error.context(item.name.clone()))?,
        }
        Ok(())
    }

    fn fail(&mut self, error: anyhow::Error) -> Result<()> {
        // What the model needs and defrost lacks would fail every item.
        if self.scored == 0 && error.is::<scoring::RunOf>() {
            ensure!(error.downcast_ref::<Error>().is_none_or(|error| error.kind() != ErrorKind::Unsupported), error);
        }
        self.bar.suspend(|| report(&error));
        self.failed += 1;
        Ok(())
    }

    fn finish(self, started: Instant, skipped: u64) -> Result<Verdict> {
        let Self { results, bar, scored, failed, .. } = self;
        drop(bar);
        results.close()?;
        let before = if skipped > 0 { format!("; {skipped} were done before") } else { String::new() };
        note(format_args!(
            "scored {scored} of {} items in {:.1} s{before}",
            scored + failed,
            started.elapsed().as_secs_f64()
        ));
        if failed > 0 {
            bail!("{failed} of {} items failed", scored + failed + skipped);
        }
        Ok(Verdict::Success)
    }
}
