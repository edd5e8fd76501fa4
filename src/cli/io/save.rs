//! Writes a run's outputs in the format that a file's name asks for.

use std::path::Path;

use anyhow::{Result, bail};

use super::replace::{Sink, replace};
use super::{Formats, json, npy, npz, picture, safetensors, table};
use crate::tensor::Tensor;

/// The name's ending chooses the format; one that means nothing gives an `.npz` archive.
pub(crate) fn save(path: &Path, tensors: &[(&str, &Tensor)], formats: &Formats) -> Result<()> {
    let ending = super::ending(path);
    let only = || match tensors {
        [(_, tensor)] if !tensor.dtype().is_container() => Ok(tensor),
        _ => bail!("the file holds just one array: pick it with --output, or save to an .npz file"),
    };
    let write = |file: &mut dyn Sink| match ending.as_str() {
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
