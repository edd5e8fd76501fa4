//! What to serve and how to batch, from the flags and from TensorFlow Serving's configuration files.

use std::collections::{BTreeMap, HashSet};
use std::fs;
use std::path::{Path, PathBuf};
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use prost::Name;

use crate::flags::Flags;
use crate::proto::version_policy::PolicyChoice;
use crate::proto::{self, BatchingParameters, Int64Value, ModelServerConfig};

/// TensorFlow Serving's default.
const MAX_BATCH_SIZE: usize = 1000;

#[derive(Clone, PartialEq)]
pub(crate) struct ModelConfig {
    pub(crate) name: String,
    pub(crate) path: PathBuf,
    pub(crate) policy: Policy,
    pub(crate) labels: BTreeMap<String, i64>,
}

/// Which of the numbered folders are served.
#[derive(Clone, PartialEq)]
pub(crate) enum Policy {
    /// This many of the highest that load.
    Latest(usize),
    Specific(Vec<i64>),
}

#[derive(Clone, Copy)]
pub(crate) struct Batching {
    pub(crate) most_rows: usize,
    /// How long a batch waits for more rows, even if a core is free.
    pub(crate) wait: Duration,
    /// The most requests that may wait, if the file says.
    pub(crate) queue: Option<usize>,
}

pub(crate) fn models(flags: &Flags) -> Result<Vec<ModelConfig>> {
    let models = match (&flags.model_config_file, flags.model.as_ref().or(flags.model_base_path.as_ref())) {
        (Some(file), _) => {
            let list = read::<ModelServerConfig>(file)?.model_config_list;
            let list = list.with_context(|| format!("{} has no model_config_list", file.display()))?;
            list.config.into_iter().map(ModelConfig::from).collect()
        }
        (None, path) => Vec::from_iter(path.map(|path| ModelConfig {
            name: flags.model_name.clone(),
            path: path.clone(),
            policy: Policy::Latest(1),
            labels: BTreeMap::new(),
        })),
    };
    let mut names = HashSet::new();
    for ModelConfig { name, path, .. } in &models {
        // Names stand in the labels of metrics.
        let is_plain = !name.is_empty() && !name.contains(|c: char| c.is_control() || c == '"' || c == '\\');
        ensure!(is_plain, "{name:?} can't be a model's name");
        ensure!(names.insert(name), "two models have the name `{name}`");
        ensure!(!path.to_string_lossy().contains("://"), "{} is not on a local file system", path.display());
        fs::metadata(path).with_context(|| format!("model `{name}`: {}", path.display()))?;
    }
    Ok(models)
}

pub(crate) fn batching(flags: &Flags) -> Result<Option<Batching>> {
    let file = flags.batching_parameters_file.as_deref();
    if !flags.enable_batching {
        ensure!(file.is_none(), "--batching_parameters_file needs --enable_batching");
        return Ok(None);
    }
    let parameters = file.map(read::<BatchingParameters>).transpose()?.unwrap_or_default();
    if parameters.pad_variable_length_inputs {
        tracing::warn!("pad_variable_length_inputs has no effect: only requests of one shape are joined");
    }
    let number = |name: &str, given: Option<Int64Value>| {
        given.map(|given| usize::try_from(given.value)).transpose().with_context(|| format!("{name} is negative"))
    };
    let most_rows = number("max_batch_size", parameters.max_batch_size)?.unwrap_or(MAX_BATCH_SIZE);
    let micros = number("batch_timeout_micros", parameters.batch_timeout_micros)?.unwrap_or(0);
    let batches = number("max_enqueued_batches", parameters.max_enqueued_batches)?;
    ensure!(most_rows > 0, "max_batch_size is 0");
    Ok(Some(Batching {
        most_rows,
        wait: Duration::from_micros(micros as u64),
        queue: batches.map(|batches| batches.saturating_mul(most_rows)),
    }))
}

fn read<M: Name + Default>(file: &Path) -> Result<M> {
    let parse = || proto::from_text(&fs::read_to_string(file)?);
    parse().with_context(|| file.display().to_string())
}

impl From<proto::ModelConfig> for ModelConfig {
    fn from(config: proto::ModelConfig) -> Self {
        let policy = match config.model_version_policy.and_then(|policy| policy.policy_choice) {
            None => Policy::Latest(1),
            Some(PolicyChoice::Latest(latest)) => Policy::Latest(latest.num_versions.max(1) as usize),
            Some(PolicyChoice::All(_)) => Policy::Latest(usize::MAX),
            Some(PolicyChoice::Specific(specific)) => Policy::Specific(specific.versions),
        };
        Self { name: config.name, path: config.base_path.into(), policy, labels: config.version_labels }
    }
}
