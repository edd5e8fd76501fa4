//! From an item to the model's inputs.

use std::fs::File;
use std::path::Path;
use std::sync::Arc;

use anyhow::{Context, Result, bail, ensure};
use bytes::Bytes;

use super::item::{Content, Item, Sheet};
use crate::cli::inputs::Feeds;
use crate::cli::io::given::{Given, Reader, records_tensor};
use crate::cli::io::table::released::{self, Numbering};
use crate::cli::io::table::{self, Reading, Row, Rows};
use crate::cli::io::{Formats, with_hint_of};
use crate::error::Error;
use crate::graph::Fact;
use crate::model::Model;

pub(super) struct Decoder<'a> {
    model: &'a Model,
    model_path: &'a Path,
    /// The tensors that each item gives a value.
    ports: Vec<(String, Fact)>,
    telling: Formats,
    silent: Formats,
}

impl<'a> Decoder<'a> {
    pub(super) fn new(model: &'a Model, model_path: &'a Path, ports: Vec<(String, Fact)>, formats: Formats) -> Self {
        Self { model, model_path, ports, silent: formats.silent(), telling: formats }
    }

    pub(super) fn open_table(&self, path: &Path, keep: &[String], with_notes: bool) -> Result<(Arc<Sheet>, Rows)> {
        let formats = if with_notes { &self.telling } else { &self.silent };
        let rows = Rows::open(File::open(path)?, &path.display().to_string(), &self.ports, keep, formats)?;
        let head = rows.head().clone();
        let mut readings = Vec::new();
        let kept = head.find(keep)?;
        for (name, wanted) in &self.ports {
            ensure!(
                self.ports.len() == 1 || head.is_for(name, formats),
                Error::input(format_args!("it has no column `{name}`"))
                    .with_hint(format_args!("add --columns {name}=COLUMNS, or give all rows one value with -i"))
            );
            let reading = head.reading(name, wanted, formats, &kept)?;
            table::shape_for([1, reading.width()], wanted).with_context(|| format!("for `{name}` ({wanted})"))?;
            readings.push(reading);
        }
        Ok((Arc::new(Sheet { head, readings, kept }), rows))
    }

    pub(super) fn released_numbering(&self, table: &Path, keep: &[String]) -> Result<Numbering> {
        released::numbering(table, &self.ports, keep, &self.silent)
    }

    pub(super) fn formats(&self) -> &Formats {
        &self.silent
    }

    pub(super) fn decode(&self, item: &Item) -> Result<Feeds> {
        self.decode_with(item, &self.silent)
    }

    pub(super) fn decode_with_notes(&self, item: &Item) -> Result<Feeds> {
        self.decode_with(item, &self.telling)
    }

    fn decode_with(&self, Item { name, content }: &Item, formats: &Formats) -> Result<Feeds> {
        let ports = || Ok(self.ports.iter().map(|(name, _)| name.clone()).collect());
        let reader = Reader { model: self.model, formats, ports: &ports };
        match content {
            Content::File(path) => self.fit(name, &reader.read_file(path)?),
            Content::Json(Row { fault: Some(fault), .. }) => Err(fault.clone()).context(name.clone()),
            Content::Json(row) => self.fit(name, &reader.read_json(name, &row.cells[0])?),
            Content::Row(sheet, row) => self.cells(sheet, row).with_context(|| format!("{name}, in {}", row.place())),
            Content::Record(record) => self.record(record).with_context(|| name.clone()),
            Content::Unreadable(cause) => bail!(with_hint_of(Error::input(format_args!("{name}: {cause:#}")), cause)),
        }
    }

    /// Values for other tensors than the ports are left aside, as a table's other columns are.
    fn fit(&self, item: &str, values: &[Given]) -> Result<Feeds> {
        let feed = |(name, wanted): &(String, Fact)| {
            let value = values.iter().find(|value| value.name == *name);
            let value = value.with_context(|| format!("{item} has no value for `{name}`"))?;
            Ok((name.clone(), value.fit(wanted, self.model_path)?))
        };
        self.ports.iter().map(feed).collect()
    }

    fn record(&self, record: &Bytes) -> Result<Feeds> {
        let [(name, wanted)] = &self.ports[..] else {
            let error = Error::input(format_args!("a record is one value, and {} inputs have none", self.ports.len()));
            bail!(error.with_hint("give the other inputs one value for all items with -i"));
        };
        Ok(vec![(name.clone(), records_tensor(vec![record.clone()], wanted)?)])
    }

    fn cells(&self, sheet: &Sheet, row: &Row) -> Result<Feeds> {
        let feed = |((name, wanted), reading): (&(String, Fact), &Reading)| {
            let values = sheet.head.read(row, reading, name, wanted, &self.silent)?;
            Ok((name.clone(), values.reshaped(&table::shape_for([1, reading.width()], wanted)?)?))
        };
        self.ports.iter().zip(&sheet.readings).map(feed).collect()
    }
}
