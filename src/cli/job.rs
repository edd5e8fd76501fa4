//! What `run`, `compare` and `bench` share: one model, its inputs, and a run of it.

use std::path::PathBuf;

use anyhow::Result;
use clap::Args;

use super::arguments::{Loading, Running};
use super::inputs::{self, Feeds, Inputs};
use crate::error::ErrorKind;
use crate::model::{Model, Outputs, Session};

#[derive(Args)]
pub(super) struct Job {
    /// A TensorFlow graph, a SavedModel folder or an ONNX model
    model: PathBuf,
    #[command(flatten)]
    loading: Loading,
    #[command(flatten)]
    inputs: Inputs,
    #[command(flatten)]
    pub(super) running: Running,
}

impl Job {
    pub(super) fn load(&self) -> Result<Model> {
        self.loading.load(&self.model)
    }

    pub(super) fn feeds(&self, model: &Model, fetches: &[String]) -> Result<Feeds> {
        self.inputs.read(model, &self.model, fetches, self.running.seed)
    }

    /// Starts a session, and runs it once.
    pub(super) fn start(&self, model: &Model, feeds: &Feeds, fetches: &[String]) -> Result<(Session, Outputs)> {
        let _watchdog = self.running.watchdog()?;
        let mut session = model.session(self.running.options().outputs(fetches));
        let lacks_input = || inputs::missing(model, feeds, fetches).is_ok_and(|missing| !missing.is_empty());
        match session.run(feeds.iter().map(|(name, tensor)| (name, tensor))) {
            Ok(outputs) => Ok((session, outputs)),
            Err(error) if error.kind() == ErrorKind::Input && error.hint().is_none() && lacks_input() => {
                Err(error.with_hint("use --inputs FILE.npz, -i NAME=FILE, -i NAME=LITERAL or --random-inputs").into())
            }
            Err(error) => Err(error.into()),
        }
    }
}
