//! NumPy's archive of named arrays.

use std::io::{Cursor, Seek, Write};

use anyhow::{Context, Result, ensure};
use zip::write::SimpleFileOptions;
use zip::{CompressionMethod, ZipArchive, ZipWriter};

use super::archive;
use super::npy::{self, Padding};
use crate::limits;
use crate::model::Model;
use crate::tensor::Tensor;

pub(crate) const MAGIC: &[u8] = b"PK";

/// Reads an archive of the model's tensors, as NumPy does.
pub(crate) fn read(bytes: &[u8], model: &Model) -> Result<Vec<(String, Tensor)>> {
    read_with(bytes, model, Padding::Any)
}

pub(super) fn read_with(bytes: &[u8], model: &Model, padding: Padding) -> Result<Vec<(String, Tensor)>> {
    archive::gather_sequences(read_arrays(bytes, padding)?, model)
}

fn read_arrays(bytes: &[u8], padding: Padding) -> Result<Vec<(String, Tensor)>> {
    let mut archive = ZipArchive::new(Cursor::new(bytes)).context("it is not an .npz archive, or is truncated")?;
    let count = archive.len();
    let mut unpacked = 0u64;
    for index in 0..count {
        unpacked = unpacked.saturating_add(archive.by_index_raw(index)?.size());
    }
    let limit = limits::current().unpacked_bytes.max(bytes.len()) as u64;
    ensure!(
        unpacked <= limit,
        limits::over(
            "Limits::unpacked_bytes",
            format_args!("it would unpack to {unpacked} bytes, and the limit is {limit}")
        )
    );
    let read_array = |index| {
        let member = archive.by_index(index)?;
        let name = String::from_utf8_lossy(member.name_raw());
        let size = member.size();
        let name = name.strip_suffix(".npy").unwrap_or(&name).to_owned();
        let tensor = npy::read(member, size, padding).with_context(|| format!("array `{name}`"))?;
        Ok((name, tensor))
    };
    (0..count).map(read_array).collect()
}

pub(crate) fn write<'a>(
    writer: impl Write + Seek,
    tensors: impl IntoIterator<Item = (&'a str, &'a Tensor)>,
) -> Result<()> {
    let mut zip = ZipWriter::new(writer);
    for (name, tensor) in archive::arrays(tensors)? {
        let is_large = tensor.len().saturating_mul(npy::stored_width(&tensor)) >= 1 << 31;
        let options = SimpleFileOptions::default().compression_method(CompressionMethod::Stored);
        zip.start_file(format!("{name}.npy"), options.large_file(is_large))?;
        npy::write(&mut zip, &tensor).with_context(|| format!("`{name}`"))?;
    }
    Ok(zip.finish()?.flush()?)
}
