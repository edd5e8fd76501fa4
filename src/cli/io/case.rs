//! Case folders, in our layout and in ONNX's.

use std::collections::HashSet;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use serde::Deserialize;

const MODELS: [&str; 4] = ["model.pb", "model.onnx", "model.pbtxt", "saved_model"];
const DATA_SET: &str = "test_data_set_";
pub(crate) const INPUTS: &str = "inputs.npz";
pub(crate) const UPSTREAM: &str = "upstream.npy";
pub(crate) const EXPECTED: &str = "expected.npz";

/// What `case.json` or ONNX's `data.json` says.
#[derive(Default, Deserialize)]
pub(crate) struct Settings {
    pub(crate) rtol: Option<f64>,
    pub(crate) atol: Option<f64>,
    pub(crate) gradient_of: Option<String>,
    pub(crate) signature: Option<String>,
}

/// The folders under the roots, at any depth, that hold a model or expected tensors.
pub(crate) fn find(roots: &[PathBuf]) -> Result<Vec<PathBuf>> {
    let mut cases = Vec::new();
    let mut visited = HashSet::new();
    let mut pending: Vec<PathBuf> = roots.iter().rev().cloned().collect();
    while let Some(folder) = pending.pop() {
        let entries = entries(&folder)?;
        // Links may lead in circles, and roots may overlap.
        if !visited.insert(folder.canonicalize()?) {
            continue;
        }
        let is_model = |entry: &PathBuf| MODELS.iter().any(|name| entry.ends_with(name));
        if entries.iter().any(|entry| is_model(entry) || entry.ends_with(EXPECTED)) {
            cases.push(folder);
        }
        pending.extend(entries.into_iter().rev().filter(|entry| !is_model(entry) && entry.is_dir()));
    }
    Ok(cases)
}

pub(crate) fn model(case: &Path) -> Result<PathBuf> {
    let found = MODELS.iter().map(|name| case.join(name)).find(|path| path.exists());
    found.with_context(|| format!("it holds none of {}", MODELS.join(", ")))
}

pub(crate) fn settings(case: &Path) -> Result<Settings> {
    let file = ["case.json", "data.json"].iter().map(|name| case.join(name)).find(|path| path.exists());
    file.map_or_else(|| Ok(Settings::default()), |file| super::read(&file, |text| Ok(serde_json::from_slice(&text)?)))
}

/// The `test_data_set_N` folders.
pub(crate) fn data_sets(case: &Path) -> Result<Vec<PathBuf>> {
    let is_set = |entry: &PathBuf| entry.file_name().is_some_and(|name| name.to_string_lossy().starts_with(DATA_SET));
    Ok(entries(case)?.into_iter().filter(|entry| is_set(entry) && entry.is_dir()).collect())
}

/// A data set's `input_K.pb` or `output_K.pb` files.
pub(crate) fn numbered_files(data_set: &Path, stem: &str) -> Vec<PathBuf> {
    (0..).map(|number| data_set.join(format!("{stem}_{number}.pb"))).take_while(|path| path.exists()).collect()
}

fn entries(folder: &Path) -> Result<Vec<PathBuf>> {
    let entries = folder.read_dir().and_then(|entries| entries.map(|entry| Ok(entry?.path())).collect());
    let mut entries: Vec<PathBuf> = entries.with_context(|| folder.display().to_string())?;
    entries.sort();
    Ok(entries)
}
