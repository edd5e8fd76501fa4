//! What the commands that run one model share: that model, its inputs, and a run of it.

use std::path::{Path, PathBuf};

use anyhow::Result;
use clap::Args;

use super::arguments::{Loading, Running};
use super::inputs::{self, Feeds, Inputs};
use super::overwrite;
use crate::error::{Error, ErrorKind};
use crate::model::{Model, Outputs, Session};

#[derive(Args)]
pub(super) struct Job {
    /// A TensorFlow graph, a SavedModel folder or an ONNX model
    pub(super) model: PathBuf,
    #[command(flatten)]
    pub(super) loading: Loading,
    #[command(flatten)]
    pub(super) inputs: Inputs,
    #[command(flatten)]
    pub(super) running: Running,
}

impl Job {
    pub(super) fn load(&self) -> Result<Model> {
        self.loading.load(&self.model)
    }

    /// Fails if `flag` would write over a file of the model, an input, or one of the `others` that the command reads.
    pub(super) fn check_target(
        &self,
        flag: &str,
        target: Option<&Path>,
        model: &Model,
        others: &[PathBuf],
    ) -> Result<()> {
        let Some(target) = target else { return Ok(()) };
        let read = [&self.loading.paths(model), &self.inputs.paths(), others].concat();
        overwrite::check(flag, target, &read)
    }

    pub(super) fn feeds(&self, model: &Model, fetches: &[String]) -> Result<Feeds> {
        self.inputs.read(model, &self.model, fetches, self.running.seed)
    }

    /// Like [`Self::feeds`], as if `--random-inputs` were given.
    pub(super) fn feeds_or_random(&self, model: &Model, fetches: &[String]) -> Result<Feeds> {
        let mut feeds = self.feeds(model, fetches)?;
        self.inputs.add_random(model, &mut feeds, fetches, self.running.seed)?;
        Ok(feeds)
    }

    /// Starts a session, and runs it once.
    pub(super) fn start(&self, model: &Model, feeds: &Feeds, fetches: &[String]) -> Result<(Session, Outputs)> {
        self.attempt(model, feeds, fetches, || {
            let mut session = model.session(self.running.options().outputs(fetches));
            let outputs = session.run(feeds.iter().map(|(name, tensor)| (name, tensor)))?;
            Ok((session, outputs))
        })
    }

    /// Does work that runs the model, within the time limit, and says how to give an input that it lacks.
    pub(super) fn attempt<T>(
        &self,
        model: &Model,
        feeds: &Feeds,
        fetches: &[String],
        work: impl FnOnce() -> Result<T>,
    ) -> Result<T> {
        let _watchdog = self.running.watchdog()?;
        let _span = tracing::info_span!("run").entered();
        let lacks_input = || inputs::missing(model, feeds, fetches).is_ok_and(|missing| !missing.is_empty());
        work().map_err(|error| match error.downcast_ref::<Error>() {
            Some(own) if own.kind() == ErrorKind::Input && own.hint().is_none() && lacks_input() => {
                own.clone().with_hint("use --inputs FILE.npz, -i NAME=FILE, -i NAME=LITERAL or --random-inputs").into()
            }
            _ => error,
        })
    }
}
