//! What an interrupted job has left in its file.

use std::collections::HashMap;
use std::fs::File;
use std::hash::{BuildHasher, RandomState};
use std::io::{BufRead, BufReader, Read, Seek};

use anyhow::{Context, Result, ensure};
use serde_json::{Map, Value};

use super::results::{Format, ITEM};

const FOREIGN: &str = "it does not hold the results of `defrost batch`";

#[derive(Default)]
pub(super) struct Earlier {
    /// The columns, or the sorted keys.
    pub(super) fields: Option<Vec<String>>,
    /// How many records there are for each item, by a hash of its name.
    records: HashMap<u64, u32>,
    hasher: RandomState,
}

impl Earlier {
    /// Reads the whole records, and cuts off one that was being written.
    pub(super) fn read(mut file: &File, format: Format) -> Result<Self> {
        let len = whole_records_len(file, format)?;
        file.rewind()?;
        let (mut earlier, whole) = (Self::default(), BufReader::new(file.take(len)));
        match format {
            Format::Table(delimiter) => earlier.read_table(whole, delimiter),
            Format::JsonLines => earlier.read_json_lines(whole),
        }
        .context(FOREIGN)?;
        file.set_len(len)?;
        Ok(earlier)
    }

    /// Takes one of the item's records, if any is left.
    pub(super) fn claim(&mut self, item: &str) -> bool {
        let left = self.records.get_mut(&self.hasher.hash_one(item)).filter(|left| **left > 0);
        left.map(|left| *left -= 1).is_some()
    }

    fn count(&mut self, item: &str) {
        *self.records.entry(self.hasher.hash_one(item)).or_default() += 1;
    }

    fn read_table(&mut self, text: impl Read, delimiter: u8) -> Result<()> {
        let mut records =
            csv::ReaderBuilder::new().delimiter(delimiter).has_headers(false).from_reader(text).into_records();
        self.fields = records.next().transpose()?.map(|header| header.iter().map(str::to_owned).collect());
        for record in records {
            self.count(&record?[0]);
        }
        Ok(())
    }

    fn read_json_lines(&mut self, text: impl BufRead) -> Result<()> {
        for line in text.lines() {
            let record: Map<String, Value> = serde_json::from_str(&line?)?;
            self.count(record.get(ITEM).and_then(Value::as_str).context("a line names no item")?);
            self.fields.get_or_insert_with(|| record.keys().cloned().collect()).sort();
        }
        Ok(())
    }
}

/// A record is whole if it ends in a line break; in a table, in one outside quotes.
fn whole_records_len(file: &File, format: Format) -> Result<u64> {
    let start = match format {
        Format::Table(delimiter) => format!("{ITEM}{}", char::from(delimiter)),
        Format::JsonLines => format!(r#"{{"{ITEM}":"#),
    };
    let (mut len, mut is_quoted) = (0, false);
    for (position, byte) in BufReader::new(file).bytes().enumerate() {
        let byte = byte?;
        ensure!(start.as_bytes().get(position).is_none_or(|&expected| byte == expected), FOREIGN);
        is_quoted ^= byte == b'"' && matches!(format, Format::Table(_));
        if byte == b'\n' && !is_quoted {
            len = position as u64 + 1;
        }
    }
    Ok(len)
}
