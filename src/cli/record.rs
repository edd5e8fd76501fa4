//! What `python -m defrost.record` asks of the command: to read the inputs, and to list the tensors to record.

use std::path::PathBuf;

use anyhow::Result;
use clap::Args;
use serde_json::json;

use super::Verdict;
use super::arguments::Fetching;
use super::inputs;
use super::io::save::save;
use super::job::Job;
use super::terminal::{note, say_json};
use crate::import::Role;
use crate::tensor::Tensor;

#[derive(Args)]
pub(super) struct PlanRecording {
    /// The archive for the inputs
    #[arg(long, value_name = "FILE")]
    save: PathBuf,
    #[command(flatten)]
    fetching: Fetching,
    #[command(flatten)]
    job: Job,
}

impl PlanRecording {
    pub(super) fn execute(&self) -> Result<Verdict> {
        let model = self.job.load()?;
        let fetches = self.fetching.announced(&model);
        let mut feeds = self.job.feeds_or_random(&model, &fetches)?;
        let fed: Vec<&str> = feeds.iter().map(|(name, _)| name.as_str()).collect();
        let unfed = model.source().inputs(&fed, &fetches)?;
        // No two engines drop out the same values.
        for flag in unfed.into_iter().filter(|input| inputs::leaves_training_on(&model, input)) {
            note(format_args!("`{}` is true by default, and is recorded as false", flag.name));
            feeds.push((flag.name, Tensor::scalar(false)));
        }
        let feeds = self.job.inputs.formats_for(&model).storable(&feeds)?;
        let named: Vec<(&str, &Tensor)> = feeds.iter().map(|(name, tensor)| (name.as_str(), tensor)).collect();
        save(&self.save, &named, &self.job.inputs.formats())?;

        let fed: Vec<&str> = named.iter().map(|&(name, _)| name).collect();
        let outline = model.source().outline(&fed, &fetches).map_err(|error| model.locate(error))?;
        let operators = outline.nodes.iter().filter(|node| node.role == Role::Operator);
        let inner: Vec<&String> = operators.flat_map(|node| &node.outputs).collect();
        let types = named.iter().map(|(name, tensor)| (name.to_string(), json!(tensor.dtype().to_string())));
        say_json(&json!({
            "file": model.paths().first(),
            "format": model.format(),
            "signature": model.signature_name(),
            "inputs": serde_json::Map::from_iter(types),
            "outputs": fetches,
            "inner": inner,
        }))?;
        Ok(Verdict::Success)
    }
}
