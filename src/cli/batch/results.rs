//! Streams a job's results, one record for each item.

use std::collections::HashSet;
use std::io::IsTerminal;

use anyhow::{Result, bail};
use csv::StringRecord;
use indicatif::ProgressBar;

use super::format::{Format, ITEM};
use super::item::Item;
use super::saved::Saved;
use crate::cli::classes::borrowed;
use crate::cli::io::table::write::{Lines, Record, without_apostrophe};
use crate::cli::io::{Formats, json};
use crate::cli::terminal::{escaped, note, write_out};
use crate::error::Error;
use crate::tensor::Tensor;

pub(super) struct Results {
    /// `None` for JSON Lines.
    table: Option<Lines>,
    /// `None` for standard output.
    saved: Option<Saved>,
    /// The columns or keys that every record has.
    fields: Option<Vec<String>>,
    /// The layout of a record whose columns matched `fields`. Comparing layouts is far quicker than naming columns.
    known_layout: Option<Layout>,
    /// Whole records that are yet to be written.
    pending: Vec<String>,
    is_read: bool,
    /// Whether control characters go to standard output as they are.
    prints_verbatim: bool,
    has_told_of_escapes: bool,
}

/// All that decides the columns of a record. Every item of a job has outputs of the same names.
#[derive(PartialEq)]
struct Layout {
    kept: Vec<String>,
    lengths: Vec<usize>,
}

impl Layout {
    /// `None` if an output is a container, whose columns depend on what it holds.
    fn of(kept: &[(String, &str)], outputs: &[(String, Tensor)]) -> Option<Self> {
        let lengths = outputs.iter().map(|(_, tensor)| (!tensor.dtype().is_container()).then_some(tensor.len()));
        Some(Self {
            kept: kept.iter().map(|(name, _)| name.clone()).collect(),
            lengths: lengths.collect::<Option<_>>()?,
        })
    }
}

impl Results {
    pub(super) fn new(format: Format, mut saved: Option<Saved>, formats: &Formats) -> Self {
        Self {
            table: match format {
                Format::Table(delimiter) => Some(Lines::new(delimiter, formats)),
                Format::JsonLines => None,
            },
            fields: saved.as_mut().and_then(|saved| saved.earlier.fields.take()),
            saved,
            known_layout: None,
            pending: Vec::new(),
            is_read: true,
            prints_verbatim: formats.tables.verbatim && !std::io::stdout().is_terminal(),
            has_told_of_escapes: false,
        }
    }

    /// False once a pipe's reader has left.
    pub(super) fn is_read(&self) -> bool {
        self.is_read
    }

    /// The digest is that of the item's contents, for the job's record.
    pub(super) fn add(&mut self, item: &Item, digest: Option<u64>, outputs: &[(String, Tensor)]) -> Result<()> {
        let line = self.line(item, outputs)?;
        self.pending.push(line);
        if let (Some(saved), Some(digest)) = (&mut self.saved, digest) {
            saved.record.add(&item.name, digest);
        }
        Ok(())
    }

    /// An item's record. Making a table's first record also queues its header.
    pub(super) fn line(&mut self, item: &Item, outputs: &[(String, Tensor)]) -> Result<String> {
        let Some(table) = &mut self.table else {
            let values = named_values(item, outputs)?;
            let mut keys: Vec<String> = values.iter().map(|(name, _)| name.clone()).collect();
            keys.sort();
            check_fields(&mut self.fields, keys)?;
            return Ok(serde_json::to_string(&json::Named(&borrowed(&values)))?);
        };
        let kept = item.kept();
        let layout = Layout::of(&kept, outputs);
        if layout.is_some() && layout == self.known_layout {
            let mut record = Record { names: None, cells: StringRecord::with_capacity(256, 32) };
            record.cells.push_field(&item.name);
            record.cells.extend(kept.iter().map(|(_, cell)| cell));
            outputs.iter().try_for_each(|(name, tensor)| record.add(name, tensor))?;
            return table.line(&record.cells);
        }
        let mut record = Record::with_names();
        named_values(item, outputs)?.iter().try_for_each(|(name, tensor)| record.add(name, tensor))?;
        let names = record.names.unwrap_or_default();
        if self.fields.is_none() {
            self.pending.push(table.line(&names.iter().collect())?);
        }
        check_fields(&mut self.fields, names.iter().map(|name| without_apostrophe(name).to_owned()).collect())?;
        self.known_layout = layout;
        table.line(&record.cells)
    }

    pub(super) fn flush(&mut self, bar: &ProgressBar) -> Result<()> {
        let lines = std::mem::take(&mut self.pending);
        match &mut self.saved {
            _ if lines.is_empty() => Ok(()),
            Some(saved) => saved.append(&(lines.join("\n") + "\n")),
            None => bar.suspend(|| lines.iter().try_for_each(|line| self.print(line))),
        }
    }

    fn print(&mut self, line: &str) -> Result<()> {
        let shown = if self.prints_verbatim { line.to_owned() } else { escaped(line) };
        // JSON reads the escapes as the characters that they stand for, but in a table they are other text.
        if shown != line && self.table.is_some() && !self.has_told_of_escapes {
            self.has_told_of_escapes = true;
            note(
                r"line breaks and control characters in cells are printed like \u000a; --save or --verbatim keeps them",
            );
        }
        self.is_read &= write_out(&(shown + "\n"))?;
        Ok(())
    }

    pub(super) fn close(self) -> Result<()> {
        self.saved.map_or(Ok(()), Saved::close)
    }
}

/// The first record settles the fields of all others.
fn check_fields(settled: &mut Option<Vec<String>>, fields: Vec<String>) -> Result<()> {
    let Some(earlier) = settled else {
        *settled = Some(fields);
        return Ok(());
    };
    let Some(place) = (0..earlier.len().max(fields.len())).find(|&place| earlier.get(place) != fields.get(place))
    else {
        return Ok(());
    };
    let shown = |all: &[String]| all.get(place).map_or("nothing".into(), |name| format!("`{name}`"));
    bail!(
        Error::input(format_args!("the result has {} where earlier ones have {}", shown(&fields), shown(earlier)))
            .with_hint("resume with the same model and options; for outputs whose sizes vary, use JSON Lines")
    )
}

/// The item's name, its kept cells and its outputs. A name gets underscores while it is taken; outputs choose first.
fn named_values(item: &Item, outputs: &[(String, Tensor)]) -> Result<Vec<(String, Tensor)>> {
    let mut taken = HashSet::new();
    let mut unique = |mut name: String| {
        while !taken.insert(name.clone()) {
            name.push('_');
        }
        name
    };
    let mut values = vec![(unique(ITEM.to_owned()), Tensor::from_strings(&[], [item.name.as_str()])?)];
    let outputs: Vec<_> = outputs.iter().map(|(name, tensor)| (unique(name.clone()), tensor.clone())).collect();
    for (name, cell) in item.kept() {
        values.push((unique(name), Tensor::from_strings(&[], [cell])?));
    }
    values.extend(outputs);
    Ok(values)
}
