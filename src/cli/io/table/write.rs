//! Tensors as the cells of a table.

use std::borrow::Cow;
use std::fmt;
use std::io::Write;

use anyhow::{Result, bail, ensure};
use csv::StringRecord;
use csv_core::{QuoteStyle, Writer, WriterBuilder};

use crate::cli::io::Formats;
use crate::cli::io::axes::{row, row_count};
use crate::interchange::text::{element_text, key};
use crate::tensor::{DType, Tensor};

/// The cells of one row, and the names of their columns.
pub(crate) struct Record {
    /// `None` if they are known already.
    pub(crate) names: Option<Vec<String>>,
    pub(crate) cells: StringRecord,
}

impl Record {
    pub(crate) fn with_names() -> Self {
        Self { names: Some(Vec::new()), cells: StringRecord::new() }
    }

    /// Adds one value as `name`, several as `name[0]`…, a sequence's items as `name/0`… and a map's as `name[key]`.
    pub(crate) fn add(&mut self, name: &str, tensor: &Tensor) -> Result<()> {
        match (tensor.dtype(), tensor.items()) {
            (DType::Map, Ok([keys, values])) => {
                (0..keys.len()).try_for_each(|at| self.push(format_args!("{name}[{}]", key(keys, at)?), values, at))
            }
            (DType::Optional, Ok(value)) => value.iter().try_for_each(|value| self.add(name, value)),
            (_, Ok(items)) => {
                (0..).zip(items).try_for_each(|(number, item)| self.add(&format!("{name}/{number}"), item))
            }
            _ if tensor.len() == 1 => self.push(format_args!("{name}"), tensor, 0),
            _ => (0..tensor.len()).try_for_each(|at| self.push(format_args!("{name}[{at}]"), tensor, at)),
        }
    }

    fn push(&mut self, name: fmt::Arguments, tensor: &Tensor, index: usize) -> Result<()> {
        ensure!(!tensor.dtype().is_complex(), "a table can't hold the complex number `{name}`");
        if let Some(names) = &mut self.names {
            names.push(name.to_string());
        }
        if tensor.dtype() != DType::String {
            self.cells.push_field(&element_text(tensor, index)?);
            return Ok(());
        }
        let Ok(text) = str::from_utf8(&tensor.strings()?[index]) else {
            bail!("a table can't hold `{name}`, which is not UTF-8; an .npz file can");
        };
        self.cells.push_field(text);
        Ok(())
    }
}

/// Makes the lines of one table.
pub(crate) struct Lines {
    usual: Writer,
    /// Readers drop the spaces around a cell that has no quotes.
    quoting: Writer,
    formats: Formats,
    has_told_of_apostrophes: bool,
}

impl Lines {
    pub(crate) fn new(delimiter: u8, formats: &Formats) -> Self {
        let writer = |style| WriterBuilder::new().delimiter(delimiter).quote_style(style).build();
        Self {
            usual: writer(QuoteStyle::Necessary),
            quoting: writer(QuoteStyle::NonNumeric),
            formats: formats.clone(),
            has_told_of_apostrophes: false,
        }
    }

    /// One row, without its line break.
    pub(crate) fn line(&mut self, cells: &StringRecord) -> Result<String> {
        let is_padded = cells.iter().any(|cell| cell.trim() != cell);
        // Each byte may be doubled, and each cell get an apostrophe, quotes and a delimiter.
        let mut line = vec![0; 2 * cells.as_slice().len() + 4 * cells.len() + 4];
        let mut len = 0;
        for (index, cell) in cells.iter().enumerate() {
            let cell = self.inert(cell);
            let writer = if is_padded { &mut self.quoting } else { &mut self.usual };
            len += writer.field(cell.as_bytes(), &mut line[len..]).2;
            let is_last = index + 1 == cells.len();
            len +=
                if is_last { writer.terminator(&mut line[len..]).1 - 1 } else { writer.delimiter(&mut line[len..]).1 };
        }
        line.truncate(len);
        Ok(String::from_utf8(line)?)
    }

    /// Puts an apostrophe before a formula, unless the user has asked for the cells as they are.
    fn inert<'a>(&mut self, cell: &'a str) -> Cow<'a, str> {
        if self.formats.tables.verbatim || !is_formula(cell) {
            return cell.into();
        }
        if !self.has_told_of_apostrophes {
            self.has_told_of_apostrophes = true;
            self.formats.note(format_args!(
                "`{cell:.40}` and cells like it get an apostrophe in front, so that a spreadsheet does not take them \
                 for formulas; --verbatim writes cells as they are"
            ));
        }
        format!("'{cell}").into()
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
        let mut record = Record::with_names();
        for &(name, tensor) in tensors {
            record.add(name, &if count.is_some() { row(tensor, index)? } else { tensor.clone() })?;
        }
        let names = record.names.unwrap_or_default();
        if index == 0 {
            writeln!(writer, "{}", lines.line(&names.iter().collect())?)?;
            header = names;
        } else {
            ensure!(names == header, "the rows differ in their columns: save to a .json file");
        }
        writeln!(writer, "{}", lines.line(&record.cells)?)?;
    }
    Ok(writer.flush()?)
}
