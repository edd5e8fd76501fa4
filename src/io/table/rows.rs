//! Finds where a table's data starts, and streams its rows.

use std::collections::VecDeque;
use std::io::Read;
use std::sync::Arc;

use anyhow::{Context, Result, bail, ensure};

use super::cells::{self, Decimal};
use super::columns::is_column_of;
use super::dialect::{Records, records};
use crate::error::Error;
use crate::graph::Fact;
use crate::io::{Formats, literal};
use crate::tensor::{DType, Tensor};

/// How many rows tell the header and the decimal mark.
const SAMPLE_ROWS: usize = 100;

/// A row that is not blank.
pub(crate) struct Row {
    pub(crate) line: u64,
    pub(crate) cells: Vec<String>,
}

impl Row {
    fn filled(&self) -> impl Iterator<Item = &str> {
        self.cells.iter().map(String::as_str).filter(|cell| !cell.is_empty())
    }

    /// The number of cells up to the last one that is not empty.
    pub(super) fn width(&self) -> usize {
        self.cells.iter().rposition(|cell| !cell.is_empty()).map_or(0, |last| last + 1)
    }
}

/// What a table's first rows tell.
pub(crate) struct Head {
    /// Empty if there is no header.
    pub(super) names: Vec<String>,
    /// For each column, whether it holds anything.
    pub(super) is_used: Vec<bool>,
    decimal: Option<Decimal>,
}

/// The rows of data.
pub(crate) struct Rows {
    head: Arc<Head>,
    sampled: VecDeque<Result<Row>>,
    rest: Records,
}

impl Rows {
    /// Opens a table that is meant for these tensors. A row that names one of them, or one of `mentioned`, is the header.
    pub(crate) fn open(
        file: impl Read + 'static,
        origin: &str,
        tensors: &[(String, Fact)],
        mentioned: &[String],
        formats: &Formats,
    ) -> Result<Self> {
        let tables = &formats.tables;
        let has_text = tensors.iter().any(|(_, fact)| fact.dtype == DType::String);
        let is_lines = has_text && tables.delimiter.is_none() && crate::io::ending(origin.as_ref()) == "txt";
        let (delimiter, mut rest) = records(file, if is_lines { Some(b'\n') } else { tables.delimiter }, has_text)?;
        let mut sampled: VecDeque<_> = rest.by_ref().take(SAMPLE_ROWS).collect();
        let sample: Vec<&Row> = sampled.iter().map_while(|row| row.as_ref().ok()).collect();

        let columns: Vec<&str> = tables.mentioned().chain(mentioned.iter().map(String::as_str)).collect();
        let is_known = |cell: &str| {
            tensors.iter().map(|(name, _)| name.as_str()).chain(columns.clone()).any(|name| is_column_of(cell, name))
        };
        let header = tables.header.or(is_lines.then_some(false));
        let (start, header_row) = find_data(&sample, header, has_text, is_known);
        if let Some(first) = sample.get(start) {
            if start > 0 {
                formats.note(format_args!("{origin}: the data starts in line {}", first.line));
            } else if header.is_none() && (has_text || numbers_the_columns(first)) {
                formats.note(format_args!("{origin}: line {} is read as data (see --header)", first.line));
            }
        }
        let head = Head::new(header_row.map(|index| sample[index]), &sample[start..], tables.decimal, delimiter);
        sampled.drain(..start);
        ensure!(!sampled.is_empty(), "it has no rows of data");
        Ok(Self { head: Arc::new(head), sampled, rest })
    }

    pub(crate) fn head(&self) -> &Arc<Head> {
        &self.head
    }
}

impl Iterator for Rows {
    type Item = Result<Row>;

    fn next(&mut self) -> Option<Self::Item> {
        self.sampled.pop_front().or_else(|| self.rest.next())
    }
}

/// Gives the index of the first row of data, and that of the header.
///
/// A row of numbers is never passed over unasked, so that one with a fault in it is reported.
fn find_data(
    sample: &[&Row],
    header: Option<bool>,
    has_text: bool,
    is_known: impl Fn(&str) -> bool,
) -> (usize, Option<usize>) {
    let mut widths: Vec<usize> = sample.iter().map(|row| row.width()).collect();
    widths.sort_unstable();
    let width = widths.get(widths.len() * 3 / 4).copied().unwrap_or(0);
    let is_title = |row: &Row| {
        let is_narrow = if has_text { row.filled().count() == 1 && width > 1 } else { row.width() < width };
        is_narrow && !row.filled().take(1).any(cells::is_number)
    };
    let is_wordy = |row: &Row| !has_text && !row.filled().any(cells::is_like_a_value);
    let is_named = |index: &usize| sample[*index].filled().any(&is_known);
    if header == Some(false) {
        return (0, None);
    }
    let titles = sample.iter().take_while(|row| is_title(row)).count();
    let above = sample.iter().take_while(|row| is_title(row) || is_wordy(row)).count();
    // If no row has a number, the first cell of the second one is what to report.
    let above = if above == sample.len() { above.min(titles + 1) } else { above };
    let named = (0..sample.len().min(above + 1)).filter(is_named).max_by_key(|&index| sample[index].filled().count());
    match named {
        Some(index) => (above.max(index + 1), Some(index)),
        None if above > titles => (above, (titles..above).rev().max_by_key(|&index| sample[index].filled().count())),
        None if header == Some(true) && titles < sample.len() => (titles + 1, Some(titles)),
        None => (if has_text { 0 } else { titles }, None),
    }
}

/// pandas writes such a header for columns that have no names.
fn numbers_the_columns(row: &Row) -> bool {
    row.width() > 1 && row.filled().enumerate().all(|(index, cell)| cell == index.to_string())
}

impl Head {
    fn new(header: Option<&Row>, data: &[&Row], decimal: Option<Decimal>, delimiter: u8) -> Self {
        let has_cell = |row: &Row, column: usize| row.cells.get(column).is_some_and(|cell| !cell.is_empty());
        let width = header.iter().chain(data).map(|row| row.width()).max().unwrap_or(0);
        // A stray cell in one row is that row's fault, and makes no column.
        let is_used = |column| {
            let filled = data.iter().filter(|row| has_cell(row, column)).count();
            header.is_some_and(|header| has_cell(header, column)) || (filled > 0 && 2 * filled >= data.len())
        };
        let shown = data.iter().flat_map(|row| row.filled()).find_map(Decimal::shown_by);
        // Semicolons are the sign of a country in which a point may separate thousands.
        let decimal = decimal.or(shown).or((delimiter != b';').then_some(Decimal::Point));
        let names = header.map(|header| header.cells.clone()).unwrap_or_default();
        Self { names, is_used: (0..width).map(is_used).collect(), decimal }
    }

    /// Some cells of a row, as `[1, columns]`.
    pub(crate) fn values(&self, row: &Row, columns: &[usize], dtype: DType) -> Result<Tensor> {
        let is_stray = |column: &usize| !row.cells[*column].is_empty() && self.is_used.get(*column) != Some(&true);
        if let Some(stray) = (0..row.cells.len()).filter(is_stray).find(|column| !columns.contains(column)) {
            bail!(
                Error::input(format_args!(
                    "it has `{:.40}` in column {}, which others lack",
                    row.cells[stray],
                    stray + 1
                ))
                .with_hint("--delimiter says what separates the cells")
            );
        }
        let literal = |&column: &usize| {
            let cell = row.cells.get(column).with_context(|| format!("it has only {} cells", row.cells.len()))?;
            cells::literal(cell, dtype, self.decimal).with_context(|| format!("column {}", self.label(column)))
        };
        let literals: Vec<_> = columns.iter().map(literal).collect::<Result<_>>()?;
        Ok(literal::elements(&literals.iter().collect::<Vec<_>>(), dtype)?.reshaped(&[1, columns.len()])?)
    }
}
