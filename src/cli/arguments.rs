//! The arguments that several commands share.

use std::collections::HashSet;
use std::path::{Path, PathBuf};
use std::time::Duration;

use anyhow::{Context, Result};
use clap::Args;

use super::limits::{Limiting, Watchdog, seconds};
use super::overwrite::saved_model_files;
use super::terminal::note;
use crate::model::{LoadOptions, Model, Options, cores};

/// How to load a model. Every command that reads one takes these.
#[derive(Args)]
pub(super) struct Loading {
    /// The SavedModel's signature whose keys name the inputs and outputs [default: serving_default]
    #[arg(long, value_name = "NAME")]
    signature: Option<String>,
    /// The tags of the SavedModel's graph, separated by commas [default: serve]
    #[arg(long, value_name = "TAGS", value_delimiter = ',')]
    tags: Option<Vec<String>>,
    /// The checkpoint with a TensorFlow graph's variables: its prefix, one of its files, or its folder
    #[arg(long, value_name = "PATH")]
    checkpoint: Option<PathBuf>,
    /// Load an ONNX model whose operator set is newer than defrost knows, at the risk of wrong results
    #[arg(long)]
    allow_newer_opset: bool,
    #[command(flatten)]
    limiting: Limiting,
}

impl Loading {
    pub(super) fn load(&self, path: &Path) -> Result<Model> {
        self.load_signature(path, None)
    }

    /// Loads the model with the signature `own`, or without one with that of `--signature`.
    pub(super) fn load_signature(&self, path: &Path, own: Option<&str>) -> Result<Model> {
        self.load_with(path, own, LoadOptions::default())
    }

    /// Loads a model that will not run, and so needs no copy of its files.
    pub(super) fn load_in_place(&self, path: &Path) -> Result<Model> {
        self.load_with(path, None, LoadOptions::default().in_place())
    }

    fn load_with(&self, path: &Path, signature: Option<&str>, options: LoadOptions) -> Result<Model> {
        let mut options = options.allow_newer_opset(self.allow_newer_opset).limits(self.limiting.limits());
        if let Some(signature) = signature.or(self.signature.as_deref()) {
            options = options.signature(signature);
        }
        if let Some(tags) = &self.tags {
            options = options.tags(tags);
        }
        if let Some(checkpoint) = &self.checkpoint {
            options = options.checkpoint(checkpoint);
        }
        let model = Model::load_with(path, options)?;
        // A folder of versions stands for the highest of them.
        if path.is_dir()
            && let Some(file) = model.paths().first()
            && file.with_extension("") != path.join("saved_model")
        {
            note(format_args!("taking {}", file.display()));
        }
        // The files that this thread goes on to read for the model fall under its limits too.
        model.scope().settle();
        Ok(model)
    }

    /// The files of a model that was loaded with these flags.
    pub(super) fn paths(&self, model: &Model) -> Vec<PathBuf> {
        let mut paths = model.paths();
        if let Some(graph) = paths.first() {
            paths.extend(saved_model_files(graph));
        }
        if let Some(checkpoint) = &self.checkpoint {
            // The flag may name any of the checkpoint's files, or a folder with a file that says which is the latest.
            paths.push(checkpoint.clone());
            paths.push(checkpoint.join("checkpoint"));
        }
        paths
    }

    /// The flags that choose among a model's parts, each with its value, as they were given.
    pub(super) fn options(&self) -> Vec<(&'static str, Option<String>)> {
        let valued = [
            ("--signature", self.signature.clone()),
            ("--tags", self.tags.as_ref().map(|tags| tags.join(","))),
            ("--checkpoint", self.checkpoint.as_ref().map(|path| path.display().to_string())),
        ];
        let newer = self.allow_newer_opset.then_some(("--allow-newer-opset", None));
        valued.into_iter().filter(|(_, value)| value.is_some()).chain(newer).collect()
    }
}

/// Which tensors to compute.
#[derive(Args)]
pub(super) struct Fetching {
    /// A tensor to compute, which may be an inner one [default: the model's own outputs]
    #[arg(short = 'o', long = "output", value_name = "NAME")]
    outputs: Vec<String>,
}

impl Fetching {
    pub(super) fn names(&self, model: &Model) -> Vec<String> {
        let mut names = if self.outputs.is_empty() { model.source().outputs() } else { self.outputs.clone() };
        let mut seen = HashSet::new();
        names.retain(|name| seen.insert(name.clone()));
        names
    }

    pub(super) fn is_guessed(&self, model: &Model) -> bool {
        self.outputs.is_empty() && model.metadata().has_guessed_outputs
    }

    /// The names, with a note if they are a guess.
    pub(super) fn announced(&self, model: &Model) -> Vec<String> {
        let names = self.names(model);
        if self.is_guessed(model) && !names.is_empty() {
            note(format_args!(
                "the graph declares no outputs; taking `{}` (--output picks others)",
                names.join("`, `")
            ));
        }
        names
    }

    /// The flags, each with its value, as they were given.
    pub(super) fn options(&self) -> Vec<(&'static str, Option<String>)> {
        self.outputs.iter().map(|name| ("--output", Some(name.clone()))).collect()
    }
}

/// How to run a model.
#[derive(Args)]
#[command(next_help_heading = "Running")]
pub(super) struct Running {
    /// The most threads that one run uses [default: one for each core]
    #[arg(long, value_name = "N", value_parser = clap::value_parser!(u16).range(..=1024))]
    threads: Option<u16>,
    /// Run the graph as imported, without any rewrite
    #[arg(long)]
    no_optimize: bool,
    /// The seed of random inputs and of the model's random operators
    #[arg(long, value_name = "N", default_value_t = 0)]
    pub(super) seed: u64,
    /// Stop a run that takes longer than this
    #[arg(long, value_name = "SECONDS", value_parser = seconds)]
    timeout: Option<Duration>,
}

impl Running {
    pub(super) fn options(&self) -> Options {
        let options = Options::default().threads(self.threads()).optimize(!self.no_optimize).seed(self.seed);
        self.timeout.into_iter().fold(options, Options::timeout)
    }

    /// Hold it for the length of one run.
    pub(super) fn watchdog(&self) -> Result<Option<Watchdog>> {
        self.timeout.map(Watchdog::start).transpose()
    }

    pub(super) fn threads(&self) -> usize {
        self.threads.filter(|&count| count > 0).map_or_else(cores, usize::from)
    }
}

pub(super) fn non_negative(text: &str) -> Result<f64> {
    text.parse().ok().filter(|number| (0.0..f64::INFINITY).contains(number)).context("it must be a number, 0 or more")
}
