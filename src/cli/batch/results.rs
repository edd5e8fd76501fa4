//! Streams a job's results, one record for each item.

use std::collections::HashSet;
use std::fs::File;
use std::io::{self, Write};
use std::path::Path;

use anyhow::{Context, Result, bail, ensure};
use indicatif::ProgressBar;

use super::items::{Item, JSON_LINES};
use super::resume::Earlier;
use crate::cli::classes::borrowed;
use crate::cli::terminal::say_while_read;
use crate::error::Error;
use crate::io::table::write::{Record, inert};
use crate::io::{ending, json};
use crate::tensor::Tensor;

/// The first column or key, which holds the item's name.
pub(super) const ITEM: &str = "item";

#[derive(Clone, Copy)]
pub(super) enum Format {
    /// With this delimiter.
    Table(u8),
    JsonLines,
}

pub(super) struct Results {
    format: Format,
    /// With its name; `None` for standard output.
    file: Option<(File, String)>,
    earlier: Earlier,
    /// The columns or keys that every record has.
    fields: Option<Vec<String>>,
    /// Whole records that are yet to be written.
    pending: Vec<String>,
    is_read: bool,
}

impl Results {
    pub(super) fn open(path: Option<&Path>, is_json: bool, resumes: bool) -> Result<Self> {
        let format = match path.map(ending).as_deref() {
            None if is_json => Format::JsonLines,
            None | Some("csv") => Format::Table(b','),
            Some("tsv") => Format::Table(b'\t'),
            Some(ending) if JSON_LINES.contains(&ending) => Format::JsonLines,
            Some(_) => bail!("the name after --save must end in .csv, .tsv or .jsonl"),
        };
        let (mut file, mut earlier) = (None, Earlier::default());
        if let Some(path) = path {
            let opened = take_over(path, resumes).and_then(|file| Ok((Earlier::read(&file, format)?, file)));
            let (found, opened) = opened.with_context(|| path.display().to_string())?;
            (file, earlier) = (Some((opened, path.display().to_string())), found);
        }
        Ok(Self { format, file, fields: earlier.fields.take(), earlier, pending: Vec::new(), is_read: true })
    }

    /// False once a pipe's reader has left.
    pub(super) fn is_read(&self) -> bool {
        self.is_read
    }

    /// Whether an earlier job's record stands for this item.
    pub(super) fn claim(&mut self, item: &str) -> bool {
        match self.format {
            Format::Table(_) => self.earlier.claim(&inert(item)),
            Format::JsonLines => self.earlier.claim(item),
        }
    }

    pub(super) fn add(&mut self, item: &Item, outputs: &[(String, Tensor)]) -> Result<()> {
        let values = named_values(item, outputs)?;
        let line = match self.format {
            Format::Table(delimiter) => {
                let mut record = Record::default();
                values.iter().try_for_each(|(name, tensor)| record.add(name, tensor))?;
                if self.fields.is_none() {
                    self.pending.push(table_line(&record.names, delimiter)?);
                }
                self.check(record.names)?;
                table_line(&record.cells, delimiter)?
            }
            Format::JsonLines => {
                let mut keys: Vec<String> = values.iter().map(|(name, _)| name.clone()).collect();
                keys.sort();
                self.check(keys)?;
                serde_json::to_string(&json::Named(&borrowed(&values)))?
            }
        };
        self.pending.push(line);
        Ok(())
    }

    fn check(&mut self, fields: Vec<String>) -> Result<()> {
        let Some(earlier) = &self.fields else {
            self.fields = Some(fields);
            return Ok(());
        };
        let Some(place) = (0..earlier.len().max(fields.len())).find(|&place| earlier.get(place) != fields.get(place))
        else {
            return Ok(());
        };
        let [earlier, own] =
            [earlier, &fields].map(|all| all.get(place).map_or("nothing".into(), |name| format!("`{name}`")));
        bail!(
            Error::input(format_args!("the result has {own} where earlier ones have {earlier}"))
                .with_hint("resume with the same model and options; for outputs whose sizes vary, use JSON Lines")
        )
    }

    pub(super) fn flush(&mut self, bar: &ProgressBar) -> Result<()> {
        let lines = std::mem::take(&mut self.pending);
        let Some((file, name)) = &mut self.file else {
            return bar.suspend(|| {
                lines.iter().try_for_each(|line| say_while_read(line).map(|is_read| self.is_read &= is_read))
            });
        };
        let text: String = lines.iter().flat_map(|line| [line, "\n"]).collect();
        file.write_all(text.as_bytes()).with_context(|| format!("can't write {name}"))
    }

    pub(super) fn close(self) -> Result<()> {
        self.file.map_or(Ok(()), |(file, name)| file.sync_all().with_context(|| format!("can't write {name}")))
    }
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

/// Opens the file for adding to it. Hours of results are never replaced, and two jobs never write to one file.
fn take_over(path: &Path, resumes: bool) -> Result<File> {
    let file = File::options().read(true).append(true).create(true).open(path)?;
    ensure!(file.metadata()?.is_file(), "it is not a regular file");
    ensure!(!matches!(file.try_lock(), Err(std::fs::TryLockError::WouldBlock)), "another job is writing to it");
    ensure!(
        resumes || file.metadata()?.len() == 0,
        Error::input("it exists already").with_hint("add --resume to go on with it, or remove it")
    );
    Ok(file)
}

fn table_line(cells: &[String], delimiter: u8) -> Result<String> {
    let mut writer = csv::WriterBuilder::new().delimiter(delimiter).buffer_capacity(256).from_writer(Vec::new());
    writer.write_record(cells)?;
    let mut line = writer.into_inner().map_err(|error| io::Error::from(error.error().kind()))?;
    line.pop();
    Ok(String::from_utf8(line)?)
}
