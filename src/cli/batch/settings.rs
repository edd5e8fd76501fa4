//! Gathers what decides all results of a job, for its [record](super::job_record).
//!
//! Threads, batch sizes, limits and `--no-optimize` change at most the last digits, and may differ on resuming. The flags
//! for tables are not listed either: each row has a digest of the values that they gave it.

use anyhow::Result;
use serde_json::{Value, json};

use super::Batch;
use super::digest::Digest;
use super::job_record::Settings;
use crate::cli::inputs::Feeds;
use crate::cli::io::top::Top;
use crate::graph::Fact;
use crate::model::Model;

/// The job as it has been worked out from the arguments.
pub(super) struct Resolved<'a> {
    pub(super) model: &'a Model,
    pub(super) fetches: &'a [String],
    pub(super) shared: &'a Feeds,
    pub(super) ports: &'a [(String, Fact)],
    pub(super) top: Option<&'a Top>,
}

pub(super) fn settings(batch: &Batch, job: &Resolved) -> Result<Settings> {
    let mut settings = Settings::new();
    let mut set = |name: &str, value: Value| {
        // What is not given is left out, so that a later release can add flags.
        if ![Value::Null, json!(false), json!([])].contains(&value) {
            settings.insert(name.to_owned(), value);
        }
    };
    let digest = |digest: u64| json!({ "digest": format!("{digest:016x}") });

    // The files go by their contents alone, so a model may be moved or renamed.
    let mut files: Vec<u64> =
        job.model.files().iter().map(|(_, bytes)| Digest::default().part(bytes).finish()).collect();
    files.sort_unstable();
    files.dedup();
    set("model", digest(Digest::of_text(&format!("{files:?}"))));
    set("--signature", json!(job.model.signature_name()));
    let tags = batch.job.loading.options().into_iter().find(|(flag, _)| *flag == "--tags");
    set("--tags", json!(tags.and_then(|(_, tags)| tags).filter(|tags| tags != "serve")));
    set("--output", json!(job.fetches));
    set("--seed", json!(batch.job.running.seed));
    for (name, tensor) in job.shared {
        set(&format!("value for `{name}`"), digest(Digest::default().tensor(tensor).finish()));
    }
    let ports: Vec<String> = job.ports.iter().map(|(name, fact)| format!("{name}: {fact}")).collect();
    set("--into or --shape", json!(ports));
    if let Some(top) = job.top {
        set("--top", json!(top.count()));
        set("--labels", json!(top.labels().map(|labels| digest(Digest::of_text(&labels.join("\n"))))));
    }
    let formats = batch.job.inputs.formats();
    set("--verbatim", json!(formats.tables.verbatim));
    if let Value::Object(flags) = formats.picture_flags()? {
        for (flag, value) in flags {
            set(&format!("--{flag}"), value);
        }
    }
    Ok(settings)
}
