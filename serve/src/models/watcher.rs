//! Watches the folders of versions, and the configuration. It loads what is new, and only then retires what is old.

use std::collections::HashMap;
use std::hash::{DefaultHasher, Hash, Hasher};
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::thread;
use std::time::{Duration, Instant};

use anyhow::{Result, anyhow};
use defrost::ErrorKind;

use super::{Loading, Models, Version};
use crate::config::{self, ModelConfig, Policy};
use crate::flags::Flags;
use crate::proto::StatusProto;
use crate::proto::model_version_status::State;
use crate::proto::status_proto::Code;

/// A new folder must stay the same for this long, or else it is still being copied.
const SETTLING_TIME: Duration = Duration::from_millis(250);
/// A failed version is tried again when its files change, and after this time, since memory may have been short.
const RETRY_INTERVAL: Duration = Duration::from_secs(60);

pub(crate) struct Watcher {
    models: Arc<Models>,
    loading: Loading,
    configs: Vec<ModelConfig>,
    /// By model and version.
    attempts: HashMap<(String, i64), Attempt>,
    /// The last complaint about each model's folder, which is logged only once.
    complaints: HashMap<String, String>,
    is_serving: bool,
}

struct Attempt {
    stamp: u64,
    failed_at: Option<Instant>,
}

impl Watcher {
    /// Loads the models, and goes on watching them on a thread of its own.
    pub(crate) fn start(models: Arc<Models>, loading: Loading, flags: &Flags) -> Result<()> {
        let configs = config::models(flags)?;
        if let Some(path) = flags.model.as_ref().filter(|path| versions_in(path).unwrap_or_default().is_empty()) {
            let start = Instant::now();
            models.publish(Version::load(&flags.model_name, 1, path, &loading)?);
            tracing::info!(model = flags.model_name, version = 1, time = ?start.elapsed(), "available");
            return Ok(());
        }
        let mut watcher =
            Self { models, loading, configs, attempts: HashMap::new(), complaints: HashMap::new(), is_serving: false };
        watcher.poll();
        watcher.is_serving = true;
        let flags = flags.clone();
        thread::Builder::new().name("watcher".to_owned()).spawn(move || watcher.watch(&flags))?;
        Ok(())
    }

    fn watch(mut self, flags: &Flags) {
        let after = |wait: Duration| Instant::now().checked_add(wait).filter(|_| !wait.is_zero());
        let mut next_poll = after(flags.file_system_poll_wait_seconds);
        let mut next_reading = after(flags.model_config_file_poll_wait_seconds);
        while let Some(next) = next_poll.into_iter().chain(next_reading).min() {
            thread::sleep(next.saturating_duration_since(Instant::now()));
            if Some(next) == next_reading {
                self.read_config(flags);
                next_reading = after(flags.model_config_file_poll_wait_seconds);
            } else {
                self.poll();
                next_poll = after(flags.file_system_poll_wait_seconds);
            }
        }
    }

    fn read_config(&mut self, flags: &Flags) {
        match config::models(flags) {
            Ok(configs) if configs == self.configs => {}
            Ok(configs) => {
                self.configs = configs;
                self.poll();
                self.models.keep_models(&self.configs);
            }
            Err(error) => tracing::error!(cause = ?format!("{error:#}"), "the old configuration stays"),
        }
    }

    fn poll(&mut self) {
        let mut earlier = std::mem::take(&mut self.attempts);
        for config in self.configs.clone() {
            let mut found = self.versions_of(&config);
            self.models.forget_failures(&config.name, &Vec::from_iter(found.iter().map(|(number, _)| *number)));
            let most = match &config.policy {
                Policy::Latest(count) => *count,
                Policy::Specific(numbers) => {
                    found.retain(|(number, _)| numbers.contains(number));
                    usize::MAX
                }
            };
            let mut kept = Vec::new();
            for (number, path) in found {
                if kept.len() == most {
                    break;
                }
                let key = (config.name.clone(), number);
                if let Some(attempt) = self.refresh(&config.name, number, &path, earlier.remove(&key)) {
                    self.attempts.insert(key, attempt);
                }
                if self.models.is_available(&config.name, number) {
                    kept.push(number);
                }
            }
            self.models.keep_only(&config, &kept);
        }
    }

    fn versions_of(&mut self, config: &ModelConfig) -> Vec<(i64, PathBuf)> {
        let complaint = match versions_in(&config.path) {
            Ok(found) if found.is_empty() => "it has no numbered folder, such as `1`".to_owned(),
            Ok(found) => {
                self.complaints.remove(&config.name);
                return found;
            }
            Err(error) => error.to_string(),
        };
        if self.complaints.insert(config.name.clone(), complaint.clone()).as_ref() != Some(&complaint) {
            tracing::warn!(model = config.name, path = ?config.path, cause = complaint, "found no version");
        }
        Vec::new()
    }

    /// Loads a version unless these very files have been tried. Gives the attempt that stands for it now.
    fn refresh(&self, name: &str, number: i64, path: &Path, earlier: Option<Attempt>) -> Option<Attempt> {
        let before = stamp(path);
        let is_due = |attempt: &Attempt| attempt.failed_at.is_some_and(|time| time.elapsed() >= RETRY_INTERVAL);
        if earlier.as_ref().is_some_and(|attempt| attempt.stamp == before && !is_due(attempt)) {
            return earlier;
        }
        if self.is_serving {
            thread::sleep(SETTLING_TIME);
            if stamp(path) != before {
                return earlier;
            }
        }

        let start = Instant::now();
        self.models.report(name, number, State::Loading, StatusProto::default());
        let load = std::panic::AssertUnwindSafe(|| Version::load(name, number, path, &self.loading));
        let loaded = match std::panic::catch_unwind(load) {
            _ if stamp(path) != before => Err(anyhow!("its files changed while it was loaded")),
            Ok(loaded) => loaded,
            Err(_) => Err(anyhow!("the loader has failed; the server's log says where")),
        };
        let failed_at = loaded.is_err().then(Instant::now);
        match loaded {
            Ok(version) => {
                self.models.publish(version);
                tracing::info!(model = name, version = number, time = ?start.elapsed(), "available");
            }
            Err(error) => {
                tracing::error!(model = name, version = number, cause = ?format!("{error:#}"), "can't load");
                self.models.report(name, number, State::End, failure(&error, path));
            }
        }
        Some(Attempt { stamp: before, failed_at })
    }
}

/// The folders whose names are numbers, the highest first.
fn versions_in(base: &Path) -> std::io::Result<Vec<(i64, PathBuf)>> {
    let mut versions = Vec::new();
    for entry in base.read_dir()? {
        let path = entry?.path();
        let number = path.file_name().and_then(|name| name.to_str()?.parse::<i64>().ok());
        if let Some(number) = number
            && number >= 0
            && path.is_dir()
        {
            versions.push((number, path));
        }
    }
    versions.sort_unstable_by(|a, b| b.cmp(a));
    // `1` and `01` are one version.
    versions.dedup_by_key(|(number, _)| *number);
    Ok(versions)
}

/// Changes whenever a file in the folder appears, goes or is written to.
fn stamp(folder: &Path) -> u64 {
    let mut hasher = DefaultHasher::new();
    for entry in walkdir::WalkDir::new(folder).follow_links(true).sort_by_file_name().into_iter().flatten() {
        entry.path().hash(&mut hasher);
        entry.metadata().ok().map(|file| (file.len(), file.modified().ok())).hash(&mut hasher);
    }
    hasher.finish()
}

fn failure(error: &anyhow::Error, folder: &Path) -> StatusProto {
    let code = match error.downcast_ref().map(defrost::Error::kind) {
        Some(ErrorKind::Io) => Code::NotFound,
        Some(ErrorKind::Invalid) => Code::DataLoss,
        Some(ErrorKind::Unsupported) => Code::Unimplemented,
        Some(ErrorKind::Limit) => Code::ResourceExhausted,
        _ => Code::Unknown,
    };
    // Clients need not know where the models lie.
    let name = folder.file_name().unwrap_or_default().to_string_lossy();
    let error_message = format!("{error:#}").replace(&*folder.to_string_lossy(), &name);
    StatusProto { error_code: code.into(), error_message }
}
