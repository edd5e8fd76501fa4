//! NumPy's archive of named arrays. A sequence's items are `NAME/0`, `NAME/1`…

use std::collections::HashMap;
use std::io::{Cursor, Seek, Write};

use anyhow::{Context, Result, bail, ensure};
use zip::write::SimpleFileOptions;
use zip::{CompressionMethod, ZipArchive, ZipWriter};

use super::npy;
use crate::error::Error;
use crate::limits;
use crate::model::Model;
use crate::tensor::{DType, Tensor};

pub(crate) const MAGIC: &[u8] = b"PK";

/// Reads an archive of the model's tensors.
pub(crate) fn read(bytes: &[u8], model: &Model) -> Result<Vec<(String, Tensor)>> {
    gather_sequences(read_arrays(bytes)?, |name| model.source().declared(name).is_ok())
}

fn read_arrays(bytes: &[u8]) -> Result<Vec<(String, Tensor)>> {
    let mut archive = ZipArchive::new(Cursor::new(bytes)).context("it is not an .npz archive, or is truncated")?;
    let (count, mut unpacked) = (archive.len(), 0u64);
    for index in 0..count {
        unpacked = unpacked.saturating_add(archive.by_index_raw(index)?.size());
    }
    let limit = limits::current().unpacked_bytes.max(bytes.len()) as u64;
    ensure!(
        unpacked <= limit,
        limits::over("--max-unpacked", format_args!("it would unpack to {unpacked} bytes, and the limit is {limit}"))
    );
    let read_array = |index| {
        let member = archive.by_index(index)?;
        let (name, size) = (String::from_utf8_lossy(member.name_raw()), member.size());
        let name = name.strip_suffix(".npy").unwrap_or(&name).to_owned();
        let tensor = npy::read(member, size).with_context(|| format!("array `{name}`"))?;
        Ok((name, tensor))
    };
    (0..count).map(read_array).collect()
}

/// Only the model can tell an item from a tensor whose name ends in a number, as TensorFlow's `concat/0` does.
fn gather_sequences(arrays: Vec<(String, Tensor)>, is_tensor: impl Fn(&str) -> bool) -> Result<Vec<(String, Tensor)>> {
    let mut gathered = Vec::new();
    let mut sequences = HashMap::<String, (usize, Vec<(usize, Tensor)>)>::new();
    for (name, tensor) in arrays {
        let item = name.rsplit_once('/').and_then(|(stem, number)| Some((stem, number.parse::<usize>().ok()?)));
        let Some((stem, number)) =
            item.filter(|(stem, _)| sequences.contains_key(*stem) || (!is_tensor(&name) && is_tensor(stem)))
        else {
            gathered.push((name, tensor));
            continue;
        };
        let (_, items) = sequences.entry(stem.to_owned()).or_insert_with(|| {
            gathered.push((stem.to_owned(), Tensor::sequence(Vec::new())));
            (gathered.len() - 1, Vec::new())
        });
        items.push((number, tensor));
    }
    for (name, (position, mut items)) in sequences {
        items.sort_by_key(|(number, _)| *number);
        if let Some(missing) = (0..items.len()).find(|&number| items[number].0 != number) {
            bail!("the sequence `{name}` lacks its item `{name}/{missing}`");
        }
        gathered[position].1 = Tensor::sequence(items.into_iter().map(|(_, item)| item).collect());
    }
    Ok(gathered)
}

pub(crate) fn write<'a>(
    writer: impl Write + Seek,
    tensors: impl IntoIterator<Item = (&'a str, &'a Tensor)>,
) -> Result<()> {
    let mut archive = ZipWriter::new(writer);
    for (name, tensor) in tensors {
        write_value(&mut archive, name, tensor).with_context(|| format!("`{name}`"))?;
    }
    Ok(archive.finish()?.flush()?)
}

fn write_value(archive: &mut ZipWriter<impl Write + Seek>, name: &str, tensor: &Tensor) -> Result<()> {
    match (tensor.dtype(), tensor.items()) {
        (DType::Map, _) => bail!(
            Error::unsupported("an .npz archive can't hold a map")
                .with_hint("save to a .json file, or choose other tensors with --output")
        ),
        (DType::Optional, Ok(value)) => value.iter().try_for_each(|value| write_value(archive, name, value)),
        (_, Ok(items)) => {
            (0..).zip(items).try_for_each(|(number, item)| write_value(archive, &format!("{name}/{number}"), item))
        }
        (_, Err(_)) => {
            let is_large = tensor.len().saturating_mul(npy::stored_width(tensor)) >= 1 << 31;
            let options = SimpleFileOptions::default().compression_method(CompressionMethod::Stored);
            archive.start_file(format!("{name}.npy"), options.large_file(is_large))?;
            npy::write(archive, tensor)
        }
    }
}
