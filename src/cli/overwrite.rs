//! Keeps a command from writing over one of the files that it reads.

use std::path::{Path, PathBuf};

use anyhow::{Result, ensure};

use crate::cli::io::identity::FileId;
use crate::error::Error;

/// Fails if `target`, which `flag` names for writing, is one of the files in `read`.
pub(super) fn check(flag: &str, target: &Path, read: &[PathBuf]) -> Result<()> {
    // Writing to a pipe or a device destroys nothing.
    if !target.is_file() {
        return Ok(());
    }
    let written = FileId::of(target);
    for path in read {
        ensure!(
            FileId::of(path) != written,
            Error::input(format_args!(
                "{flag} {} would overwrite {}, which is one of the command's own files",
                target.display(),
                path.display()
            ))
            .with_hint("choose another name")
        );
    }
    Ok(())
}

/// What TensorFlow keeps with a SavedModel's graph, whether defrost reads it or not. Empty for any other file.
pub(super) fn saved_model_files(graph: &Path) -> Vec<PathBuf> {
    if graph.file_stem() != Some("saved_model".as_ref()) {
        return Vec::new();
    }
    let names = ["saved_model.pb", "saved_model.pbtxt", "fingerprint.pb", "keras_metadata.pb"];
    let mut files: Vec<PathBuf> = names.iter().map(|name| graph.with_file_name(name)).collect();
    for folder in ["variables", "assets", "assets.extra"] {
        if let Ok(entries) = graph.with_file_name(folder).read_dir() {
            files.extend(entries.flatten().map(|entry| entry.path()));
        }
    }
    files
}
