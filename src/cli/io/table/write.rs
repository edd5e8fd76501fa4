//! Tensors as the cells of a table.

use std::io::{self, Write};

use anyhow::{Result, ensure};
use csv::{QuoteStyle, WriterBuilder};

use crate::cli::io::Formats;
use crate::cli::io::axes::{row, row_count};
use crate::interchange::text::{element_text, key};
use crate::tensor::{DType, Tensor};

/// The cells of one row, and the names of their columns.
#[derive(Default)]
pub(crate) struct Record {
    pub(crate) names: Vec<String>,
    pub(crate) cells: Vec<String>,
}

impl Record {
    /// Adds one value as `name`, several as `name[0]`…, a sequence's items as `name/0`… and a map's as `name[key]`.
    pub(crate) fn add(&mut self, name: &str, tensor: &Tensor) -> Result<()> {
        match (tensor.dtype(), tensor.items()) {
            (DType::Map, Ok([keys, values])) => {
                (0..keys.len()).try_for_each(|at| self.push(&format!("{name}[{}]", key(keys, at)?), values, at))
            }
            (DType::Optional, Ok(value)) => value.iter().try_for_each(|value| self.add(name, value)),
            (_, Ok(items)) => {
                (0..).zip(items).try_for_each(|(number, item)| self.add(&format!("{name}/{number}"), item))
            }
            _ if tensor.len() == 1 => self.push(name, tensor, 0),
            _ => (0..tensor.len()).try_for_each(|at| self.push(&format!("{name}[{at}]"), tensor, at)),
        }
    }

    fn push(&mut self, name: &str, tensor: &Tensor, index: usize) -> Result<()> {
        ensure!(!tensor.dtype().is_complex(), "a table can't hold the complex number `{name}`");
        self.names.push(name.to_owned());
        self.cells.push(match tensor.strings() {
            Ok(strings) => match str::from_utf8(&strings[index]) {
                Ok(text) => text.to_owned(),
                Err(_) => anyhow::bail!("a table can't hold `{name}`, which is not UTF-8; an .npz file can"),
            },
            Err(_) => element_text(tensor, index)?,
        });
        Ok(())
    }
}

/// Makes the lines of one table.
pub(crate) struct Lines {
    delimiter: u8,
    formats: Formats,
    has_told_of_apostrophes: bool,
}

impl Lines {
    pub(crate) fn new(delimiter: u8, formats: &Formats) -> Self {
        Self { delimiter, formats: formats.clone(), has_told_of_apostrophes: false }
    }

    /// One row, without its line break.
    pub(crate) fn line(&mut self, cells: &[String]) -> Result<String> {
        // Readers drop the spaces around a cell that has no quotes.
        let is_padded = cells.iter().any(|cell| cell.trim() != cell);
        let mut writer = WriterBuilder::new()
            .delimiter(self.delimiter)
            .quote_style(if is_padded { QuoteStyle::NonNumeric } else { QuoteStyle::Necessary })
            .buffer_capacity(256)
            .from_writer(Vec::new());
        writer.write_record(cells.iter().map(|cell| self.inert(cell)))?;
        let mut line = writer.into_inner().map_err(|error| io::Error::from(error.error().kind()))?;
        line.pop();
        Ok(String::from_utf8(line)?)
    }

    /// Puts an apostrophe before a formula, unless the user has asked for the cells as they are.
    fn inert(&mut self, cell: &str) -> String {
        if self.formats.tables.verbatim || !is_formula(cell) {
            return cell.to_owned();
        }
        if !self.has_told_of_apostrophes {
            self.has_told_of_apostrophes = true;
            self.formats.note(format_args!(
                "`{cell:.40}` and cells like it get an apostrophe in front, so that a spreadsheet does not take them \
                 for formulas; --verbatim writes cells as they are"
            ));
        }
        format!("'{cell}")
    }
}

/// Whether a spreadsheet would take the text for a formula. A number such as -1 or -Infinity is none.
fn is_formula(text: &str) -> bool {
    let has_the_start = text.starts_with(['\t', '\r']) || text.trim_start().starts_with(['=', '+', '-', '@']);
    has_the_start && !text.parse().is_ok_and(f64::is_finite) && text != "-Infinity"
}

/// A cell without the apostrophe that [`Lines`] may have given it.
pub(crate) fn without_apostrophe(cell: &str) -> &str {
    cell.strip_prefix('\'').filter(|text| is_formula(text)).unwrap_or(cell)
}

/// Writes a header and a row for each place on the first axis; if the tensors don't share one, a single row.
pub(in crate::cli::io) fn write(
    mut writer: impl Write,
    delimiter: u8,
    tensors: &[(&str, &Tensor)],
    formats: &Formats,
) -> Result<()> {
    let count = tensors.first().and_then(|(_, first)| row_count(first));
    let count = count.filter(|&count| tensors.iter().all(|(_, tensor)| row_count(tensor) == Some(count)));
    let mut lines = Lines::new(delimiter, formats);
    let mut header = Vec::new();
    for index in 0..count.unwrap_or(1) {
        let mut record = Record::default();
        for &(name, tensor) in tensors {
            record.add(name, &if count.is_some() { row(tensor, index)? } else { tensor.clone() })?;
        }
        if index == 0 {
            writeln!(writer, "{}", lines.line(&record.names)?)?;
            header = record.names;
        } else {
            ensure!(record.names == header, "the rows differ in their columns: save to a .json file");
        }
        writeln!(writer, "{}", lines.line(&record.cells)?)?;
    }
    Ok(writer.flush()?)
}
