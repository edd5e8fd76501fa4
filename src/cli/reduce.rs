//! Writes what `compare --reduce` has found as a case folder.

use std::fs::{self, File};
use std::io::BufWriter;
use std::path::Path;

use anyhow::{Context, Result, ensure};
use serde_json::json;

use super::inputs::Feeds;
use super::io::{Formats, case, npz};
use super::terminal::note;
use crate::compare::Reduced;
use crate::error::Error;
use crate::model::Model;

pub(super) fn check_is_new(folder: &Path) -> Result<()> {
    ensure!(
        folder.symlink_metadata().is_err(),
        Error::input(format_args!("{} exists already", folder.display())).with_hint("--reduce makes a new folder")
    );
    Ok(())
}

/// The folder appears whole or not at all.
pub(super) fn save(folder: &Path, model: &Model, reduced: Reduced, formats: &Formats) -> Result<()> {
    let partial = std::path::absolute(folder)?.with_file_name(format!("{}.partial", crate::tensor::unique_name()));
    let written = write(&partial, model, &reduced, formats).and_then(|()| Ok(fs::rename(&partial, folder)?));
    if written.is_err() {
        // The first error is the one to report.
        let _ = fs::remove_dir_all(&partial);
    }
    written.with_context(|| format!("can't save {}", folder.display()))?;
    if let Err(cause) = &reduced.excerpt {
        note(format_args!("the case holds the whole model, with all its weights: {cause}"));
    }
    let nodes = if reduced.node_count == 1 { "1 node".to_owned() } else { format!("{} nodes", reduced.node_count) };
    note(format_args!("saved a case that runs {nodes}, and fails: defrost test {}", folder.display()));
    Ok(())
}

fn write(folder: &Path, model: &Model, reduced: &Reduced, formats: &Formats) -> Result<()> {
    fs::create_dir_all(folder)?;
    let [rtol, atol] = reduced.tolerance;
    let mut settings = json!({ "rtol": rtol, "atol": atol });
    match &reduced.excerpt {
        Ok(excerpt) => fs::write(folder.join(excerpt.file_name), &excerpt.contents)?,
        Err(_) => {
            write_model(folder, model)?;
            settings["signature"] = json!(model.signature_name());
        }
    }
    fs::write(folder.join("case.json"), format!("{settings}\n"))?;
    write_archive(&folder.join(case::INPUTS), &formats.storable(&reduced.inputs)?)?;
    write_archive(&folder.join(case::EXPECTED), &vec![reduced.expected.clone()])
}

/// Under the names that a case has for them.
fn write_model(folder: &Path, model: &Model) -> Result<()> {
    let (inner, graph_file) = match model.format() {
        "TensorFlow SavedModel" => ("saved_model", "saved_model.pb"),
        format if format.starts_with("ONNX") => ("", "model.onnx"),
        _ => ("", "model.pb"),
    };
    let files = model.files();
    ensure!(graph_file != "model.pb" || files.len() == 1, "a case folder has no place for a separate checkpoint");
    for (index, (name, contents)) in files.into_iter().enumerate() {
        let path = folder.join(inner).join(if index == 0 { graph_file.into() } else { name });
        fs::create_dir_all(path.parent().unwrap_or(folder))?;
        fs::write(path, contents)?;
    }
    Ok(())
}

fn write_archive(path: &Path, tensors: &Feeds) -> Result<()> {
    npz::write(BufWriter::new(File::create(path)?), tensors.iter().map(|(name, tensor)| (name.as_str(), tensor)))
}
