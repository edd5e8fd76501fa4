//! The models that are served, by name and version.

mod ports;
mod signature;
mod version;
mod watcher;

use std::collections::BTreeMap;
use std::sync::{Arc, RwLock};

use tonic::Status;

#[cfg(any(fuzzing, test))]
pub(crate) use self::ports::Input;
pub(crate) use self::ports::{Job, Ports};
pub(crate) use self::signature::Signature;
pub(crate) use self::version::{Loading, Version};
pub(crate) use self::watcher::Watcher;
use crate::config::ModelConfig;
use crate::error::{Result, invalid};
use crate::proto::model_spec::VersionChoice;
use crate::proto::model_version_status::State;
use crate::proto::{ModelSpec, ModelVersionStatus, StatusProto};

/// How many versions that have ended a model's status still lists.
const MOST_ENDED: usize = 16;

/// A request keeps the version that it has found, so taking one out of here disturbs none.
#[derive(Default)]
pub(crate) struct Models(RwLock<BTreeMap<String, Versions>>);

#[derive(Default)]
struct Versions {
    labels: BTreeMap<String, i64>,
    available: BTreeMap<i64, Arc<Version>>,
    /// Those that are loading, have failed, or were retired.
    others: BTreeMap<i64, (State, StatusProto)>,
}

impl Models {
    /// Some clients look for the words of this error, so they are TensorFlow Serving's.
    pub(crate) fn version(&self, spec: &ModelSpec) -> Result<Arc<Version>> {
        let models = self.0.read().unwrap();
        let versions = models.get(&spec.name);
        let number = number(versions, spec)?;
        let found = versions.and_then(|versions| match number {
            Some(number) => versions.available.get(&number),
            None => versions.available.values().next_back(),
        });
        found.cloned().ok_or_else(|| {
            let name = &spec.name;
            let wanted =
                number.map_or_else(|| format!("Latest({name})"), |number| format!("Specific({name}, {number})"));
            Status::not_found(format!("Servable not found for request: {wanted}"))
        })
    }

    pub(crate) fn statuses(&self, spec: &ModelSpec) -> Result<Vec<ModelVersionStatus>> {
        let models = self.0.read().unwrap();
        let versions = models.get(&spec.name);
        let number = number(versions, spec)?;
        let mut statuses = versions.map(Versions::statuses).unwrap_or_default();
        statuses.retain(|status| number.is_none_or(|number| number == status.version));
        if statuses.is_empty() {
            let wanted = number.map_or_else(|| "any versions".to_owned(), |number| format!("version {number}"));
            return Err(Status::not_found(format!("Could not find {wanted} of model {}", spec.name)));
        }
        Ok(statuses)
    }

    pub(crate) fn all_statuses(&self) -> Vec<(String, ModelVersionStatus)> {
        let mut all = Vec::new();
        for (name, versions) in self.0.read().unwrap().iter() {
            all.extend(versions.statuses().into_iter().map(|status| (name.clone(), status)));
        }
        all
    }

    /// Whether each model has a version that takes requests.
    pub(crate) fn are_ready(&self) -> bool {
        self.0.read().unwrap().values().all(|versions| !versions.available.is_empty())
    }

    fn is_available(&self, name: &str, number: i64) -> bool {
        self.0.read().unwrap().get(name).is_some_and(|versions| versions.available.contains_key(&number))
    }

    /// A change returns the versions that it removes, so that they are freed after the write lock is released.
    fn change<T>(&self, name: &str, change: impl FnOnce(&mut Versions) -> T) -> T {
        change(self.0.write().unwrap().entry(name.to_owned()).or_default())
    }

    fn report(&self, name: &str, number: i64, state: State, status: StatusProto) {
        self.change(name, |versions| versions.others.insert(number, (state, status)));
    }

    fn publish(&self, version: Version) {
        self.change(&version.model.clone(), |versions| {
            versions.others.remove(&version.number);
            versions.available.insert(version.number, version.into())
        });
    }

    /// Moves the labels and retires all other versions in one step, so that no label is left without its version.
    /// With none to keep, the old versions stay.
    fn keep_only(&self, config: &ModelConfig, kept: &[i64]) {
        let retired = self.change(&config.name, |versions| {
            for (label, &number) in &config.labels {
                if versions.available.contains_key(&number) || !versions.labels.contains_key(label) {
                    versions.labels.insert(label.clone(), number);
                }
            }
            versions.labels.retain(|label, _| config.labels.contains_key(label));
            let mut retired = versions.available.clone();
            retired.retain(|number, _| !kept.is_empty() && !kept.contains(number));
            versions.available.retain(|number, _| !retired.contains_key(number));
            versions.others.extend(retired.keys().map(|&number| (number, (State::End, StatusProto::default()))));
            while versions.others.len() > MOST_ENDED {
                versions.others.pop_first();
            }
            retired
        });
        for version in retired.into_keys() {
            tracing::info!(model = config.name, version, "retired");
        }
    }

    /// A failure is no longer reported once its folder has gone.
    fn forget_failures(&self, name: &str, present: &[i64]) {
        self.change(name, |versions| {
            versions.others.retain(|number, (_, status)| status.error_code == 0 || present.contains(number));
        });
    }

    fn keep_models(&self, configs: &[ModelConfig]) {
        let mut names: Vec<String> = self.0.read().unwrap().keys().cloned().collect();
        names.retain(|name| configs.iter().all(|config| config.name != *name));
        for model in names {
            let removed = self.0.write().unwrap().remove(&model);
            drop(removed);
            tracing::info!(model, "retired");
        }
    }
}

/// The version that a request asks for, unless it takes the latest.
fn number(versions: Option<&Versions>, spec: &ModelSpec) -> Result<Option<i64>> {
    match &spec.version_choice {
        _ if spec.name.is_empty() => Err(invalid("the request names no model")),
        None => Ok(None),
        Some(VersionChoice::Version(number)) => Ok(Some(number.value)),
        Some(VersionChoice::VersionLabel(label)) => {
            let number = versions.and_then(|versions| versions.labels.get(label));
            number
                .map(|&number| Some(number))
                .ok_or_else(|| invalid(format_args!("no version has the label `{label}`")))
        }
    }
}

impl Versions {
    /// The highest first.
    fn statuses(&self) -> Vec<ModelVersionStatus> {
        let mut all = self.others.clone();
        // A version whose files were overwritten with broken ones goes on serving, and keeps the error in its status.
        for &number in self.available.keys() {
            all.entry(number).or_default().0 = State::Available;
        }
        let status = |(version, (state, status)): (i64, (State, StatusProto))| ModelVersionStatus {
            version,
            state: state.into(),
            status: Some(status),
        };
        all.into_iter().rev().map(status).collect()
    }
}
