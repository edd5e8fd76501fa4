//! Writes a run's outputs to a file, whole or not at all.

use std::fs::{self, File};
use std::io::{BufWriter, Write};
use std::path::Path;

use anyhow::{Context, Result, bail, ensure};

use super::{Formats, json, npy, npz, picture, safetensors, table};
use crate::tensor::Tensor;

/// The name's ending chooses the format; one that means nothing gives an `.npz` archive.
pub(crate) fn save(path: &Path, tensors: &[(&str, &Tensor)], formats: &Formats) -> Result<()> {
    let ending = super::ending(path);
    let only = || match tensors {
        [(_, tensor)] if !tensor.dtype().is_container() => Ok(tensor),
        _ => bail!("the file holds just one array: pick it with --output, or save to an .npz file"),
    };
    let write = |file: &mut BufWriter<File>| match ending.as_str() {
        "json" => Ok(serde_json::to_writer(file, &json::Named(tensors))?),
        "npy" => npy::write(file, only()?),
        "png" => picture::write(file, only()?, &formats.of_outputs()),
        "csv" => table::write::write(file, b',', tensors, formats),
        "tsv" => table::write::write(file, b'\t', tensors, formats),
        "safetensors" => safetensors::write(file, tensors.iter().copied()),
        other
            if picture::ENDINGS.contains(&other)
                || table::ENDINGS.contains(&other)
                || matches!(other, "wav" | "xlsx" | "jsonl") =>
        {
            bail!("the formats for saving are .npz, .npy, .json, .csv, .tsv, .safetensors and .png")
        }
        _ => npz::write(file, tensors.iter().copied()),
    };
    replace(path, write)
}

/// Writes beside the target, and renames the finished file over it. Errors name the file.
pub(crate) fn replace(path: &Path, write: impl FnOnce(&mut BufWriter<File>) -> Result<()>) -> Result<()> {
    write_and_rename(path, write).with_context(|| format!("can't save {}", path.display()))
}

fn write_and_rename(path: &Path, write: impl FnOnce(&mut BufWriter<File>) -> Result<()>) -> Result<()> {
    let target = path.canonicalize().unwrap_or_else(|_| path.to_owned());
    ensure!(target.is_file() || !target.exists(), "it is not a regular file");
    let partial = target.with_file_name(format!(".defrost-{}.partial", std::process::id()));
    let mut file = BufWriter::new(File::create_new(&partial)?);
    let finished = write(&mut file).and_then(|()| {
        file.flush()?;
        file.get_ref().sync_all()?;
        Ok(fs::rename(&partial, &target)?)
    });
    if finished.is_err() {
        // The first error is the one to report.
        let _ = fs::remove_file(&partial);
    }
    finished
}
