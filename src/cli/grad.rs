//! `defrost grad`

use std::path::PathBuf;

use anyhow::Result;
use clap::Args;

use super::Verdict;
use super::delivery::Delivery;
use super::job::Job;
use super::terminal::note;
use crate::cli::io::npy;
use crate::interchange::convert::{conform, is_convertible};
use crate::interchange::numpy::stored_dtype;

/// Compute the gradients of a tensor with respect to inputs, inner tensors or weights
#[derive(Args)]
pub(super) struct Grad {
    /// The tensor to differentiate
    #[arg(long, value_name = "NAME")]
    of: String,
    /// A tensor to differentiate with respect to; its gradient goes by the same name
    #[arg(long, value_name = "NAME", required = true)]
    wrt: Vec<String>,
    /// The weight of each element of --of, in its shape [default: all ones]
    #[arg(long, value_name = "FILE.npy")]
    upstream: Option<PathBuf>,
    #[command(flatten)]
    delivery: Delivery,
    #[command(flatten)]
    job: Job,
}

impl Grad {
    pub(super) fn execute(&self) -> Result<Verdict> {
        let original = self.job.load()?;
        self.job.check_target("--save", self.delivery.save.as_deref(), &original, self.upstream.as_slice())?;
        let model = original.gradient(&self.of, &self.wrt)?;
        let fetches = model.source().outputs();
        let mut feeds = self.job.feeds(&model, &fetches)?;
        if let Some(path) = &self.upstream {
            let name = original.upstream_name();
            let given = npy::load(path)?;
            let upstream = conform(&given, &model.expected(&name)?, is_convertible)?;
            if stored_dtype(upstream.dtype()) != given.dtype() {
                note(format_args!("{} holds {}; converted to {}", path.display(), given.dtype(), upstream.dtype()));
            }
            feeds.push((name, upstream));
        }
        let (_, outputs) = self.job.start(&model, &feeds, &fetches)?;
        self.delivery.give(&self.job, &outputs, None)?;
        Ok(Verdict::Success)
    }
}
