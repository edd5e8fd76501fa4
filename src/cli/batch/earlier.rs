//! What an interrupted job has left in its file of results. Nothing here changes that file.

use std::collections::{HashMap, HashSet};
use std::fs::File;
use std::io::{BufRead, BufReader, Read, Seek, SeekFrom};

use anyhow::{Context, Result, ensure};
use serde_json::{Map, Value};

use super::digest::Digest;
use super::format::{Format, ITEM};
use super::item::file_of;
use crate::cli::io::table::write::without_apostrophe;

pub(super) const FOREIGN: &str = "it does not hold the results of `defrost batch`";
/// How much of a half-written record is kept. It is enough for the item's name.
const TAIL_BYTES: u64 = 1 << 16;

#[derive(Default)]
pub(super) struct Earlier {
    /// The columns, or the sorted keys.
    pub(super) fields: Option<Vec<String>>,
    pub(super) done: Done,
    /// The files that the items came from, as they were spelt.
    pub(super) files: HashSet<String>,
    /// The length of the whole records.
    pub(super) len: u64,
    /// The start of what follows them.
    pub(super) tail: Vec<u8>,
}

/// How many records there are for each item, by a digest of its name.
#[derive(Default)]
pub(super) struct Done(HashMap<u64, u32>);

/// One item's result.
pub(super) struct Stored {
    pub(super) item: String,
    /// All its values, with marks between them.
    pub(super) text: String,
}

impl Earlier {
    pub(super) fn read(mut file: &File, format: Format) -> Result<Self> {
        let len = whole_records_len(file, format)?;
        let mut earlier = Self { len, ..Self::default() };
        let fields = read_records(file, len, format, |Stored { item, .. }| {
            *earlier.done.0.entry(key(&item)).or_default() += 1;
            earlier.files.insert(file_of(without_apostrophe(&item)).to_owned());
        });
        earlier.fields = fields.context(FOREIGN)?;
        file.seek(SeekFrom::Start(len))?;
        file.take(TAIL_BYTES).read_to_end(&mut earlier.tail)?;
        Ok(earlier)
    }
}

impl Done {
    pub(super) fn has(&self, item: &str) -> bool {
        self.0.contains_key(&key(item))
    }

    /// Takes one of the item's records, if any is left.
    pub(super) fn claim(&mut self, item: &str) -> bool {
        if self.0.is_empty() {
            return false;
        }
        match self.0.get_mut(&key(item)) {
            Some(left) if *left > 0 => {
                *left -= 1;
                true
            }
            _ => false,
        }
    }
}

fn key(item: &str) -> u64 {
    Digest::of_text(without_apostrophe(item))
}

/// Visits the records in the first `len` bytes, and gives their columns or sorted keys.
pub(super) fn read_records(
    mut file: &File,
    len: u64,
    format: Format,
    mut visit: impl FnMut(Stored),
) -> Result<Option<Vec<String>>> {
    file.rewind()?;
    let text = BufReader::new(file.take(len));
    let mut fields: Option<Vec<String>> = None;
    match format {
        Format::Table(delimiter) => {
            for record in csv::ReaderBuilder::new().delimiter(delimiter).has_headers(false).from_reader(text).records()
            {
                let record = record?;
                if fields.is_none() {
                    fields = Some(record.iter().map(|name| without_apostrophe(name).to_owned()).collect());
                } else {
                    visit(Stored { item: record[0].to_owned(), text: record.iter().collect::<Vec<_>>().join(",") });
                }
            }
        }
        Format::JsonLines => {
            for line in text.lines() {
                let line = line?;
                let record: Map<String, Value> = serde_json::from_str(&line)?;
                let item = record.get(ITEM).and_then(Value::as_str).context("a line names no item")?;
                fields.get_or_insert_with(|| record.keys().cloned().collect()).sort();
                visit(Stored { item: item.to_owned(), text: line });
            }
        }
    }
    Ok(fields)
}

/// A record is whole if it ends in a line break; in a table, in one outside quotes.
fn whole_records_len(mut file: &File, format: Format) -> Result<u64> {
    let (start, delimiter) = match format {
        Format::Table(delimiter) => (format!("{ITEM}{}", char::from(delimiter)), Some(delimiter)),
        Format::JsonLines => (format!(r#"{{"{ITEM}":"#), None),
    };
    let mut len = 0;
    let mut is_quoted = false;
    let mut previous = b'\n';
    file.rewind()?;
    for (position, byte) in BufReader::new(file).bytes().enumerate() {
        let byte = byte?;
        ensure!(start.as_bytes().get(position).is_none_or(|&expected| byte == expected), FOREIGN);
        if let (b'"', Some(delimiter)) = (byte, delimiter) {
            // A quotation mark inside a bare cell, which defrost never writes, would make all below it seem half written.
            ensure!(is_quoted || [delimiter, b'\n', b'"'].contains(&previous), FOREIGN);
            is_quoted = !is_quoted;
        }
        if byte == b'\n' && !is_quoted {
            len = position as u64 + 1;
        }
        previous = byte;
    }
    Ok(len)
}
