//! `defrost run`

use anyhow::Result;
use clap::Args;

use super::Verdict;
use super::arguments::Fetching;
use super::classes::Classes;
use super::delivery::Delivery;
use super::findings::check_numerics;
use super::job::Job;

/// Run a model, and print or save its outputs
#[derive(Args)]
pub(super) struct Run {
    #[command(flatten)]
    fetching: Fetching,
    #[command(flatten)]
    delivery: Delivery,
    #[command(flatten)]
    classes: Classes,
    /// Name the first node that yields NaN or an infinity, if one does, and exit with 1
    #[arg(long)]
    check_numerics: bool,
    #[command(flatten)]
    job: Job,
}

impl Run {
    pub(super) fn execute(&self) -> Result<Verdict> {
        let model = self.job.load()?;
        self.job.check_target("--save", self.delivery.save.as_deref(), &model, self.classes.labels.as_slice())?;
        let top = self.classes.top()?;
        let fetches = self.fetching.announced(&model);
        let feeds = self.job.feeds(&model, &fetches)?;
        if self.check_numerics && !check_numerics(&self.job, &model, &feeds, &fetches, self.delivery.json)? {
            return Ok(Verdict::Mismatch);
        }
        let (_, outputs) = self.job.start(&model, &feeds, &fetches)?;
        self.delivery.give(&self.job, &outputs, top)?;
        Ok(Verdict::Success)
    }
}
