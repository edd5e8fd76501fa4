//! What a table's first rows tell of its columns, and the values in a row.

use anyhow::{Context, Result, bail};

use super::cells::{self, Decimal};
use super::purpose::Purpose;
use super::records::Row;
use crate::cli::io::literal;
use crate::error::Error;
use crate::tensor::{DType, Tensor};

const DELIMITER_HINT: &str =
    "quote a cell that holds the delimiter; --delimiter says what separates the cells, and `none` that nothing does";

pub(crate) struct Head {
    /// Empty if there is no header.
    pub(super) names: Vec<String>,
    /// For each column up to the last one in use, whether it holds anything.
    pub(super) is_used: Vec<bool>,
    /// The most cells that a row may have. If the last column can be empty, even empty extra cells show a shifted row.
    most_cells: usize,
    decimal: Option<Decimal>,
    first_line: u64,
}

impl Head {
    /// `data` are the first rows that are neither empty nor faulty.
    pub(super) fn new(mut header: Option<&Row>, data: &[&Row], delimiter: u8, purpose: &Purpose) -> Result<Self> {
        if let Some(short) = header.filter(|header| is_short(header, data)) {
            let picks_by_number = purpose.mentioned.iter().all(|column| column.parse::<usize>().is_ok());
            if !(purpose.flags.has_selection() && picks_by_number) {
                bail!(short_header(short, purpose));
            }
            header = None;
        }
        let is_used = used_columns(header, data, purpose.has_text);
        let may_end_empty = data.iter().any(|row| row.cells.len() >= is_used.len() && row.width() < is_used.len());
        let mut lengths: Vec<usize> = data.iter().map(|row| row.cells.len()).collect();
        lengths.sort_unstable();
        let usual_cells = lengths.get(lengths.len().saturating_sub(1) / 2).copied().unwrap_or(0).max(is_used.len());
        Ok(Self {
            names: header.iter().flat_map(|header| &header.cells).map(|name| name.trim().to_owned()).collect(),
            is_used,
            most_cells: if may_end_empty { usual_cells } else { usize::MAX },
            decimal: purpose.flags.decimal.or_else(|| decimal_mark(data, delimiter)),
            first_line: data.first().map_or(0, |row| row.line),
        })
    }

    /// Some cells of a row, as `[1, columns]`.
    pub(super) fn values(&self, row: &Row, columns: &[usize], dtype: DType) -> Result<Tensor> {
        self.check_cells(row, columns)?;
        self.cell_values(row, columns, dtype)
    }

    /// Like [`Self::values`], for a row that has been checked.
    pub(super) fn cell_values(&self, row: &Row, columns: &[usize], dtype: DType) -> Result<Tensor> {
        if dtype == DType::F32
            && let Some(floats) = self.plain_floats(row, columns)
        {
            return Ok(Tensor::new(&[1, columns.len()], &floats)?);
        }
        let mut literals = Vec::new();
        for &column in columns {
            let cell = row.cells.get(column).unwrap_or_default();
            let literal = cells::literal(cell, dtype, self.decimal).map_err(|error| self.doubt_start(row, cell, error));
            literals.push(literal.with_context(|| format!("column {}", self.label(column)))?);
        }
        Ok(literal::elements(&literals, dtype)?.reshaped(&[1, columns.len()])?)
    }

    /// The usual row, which needs none of the rules for other spellings.
    fn plain_floats(&self, row: &Row, columns: &[usize]) -> Option<Vec<f32>> {
        let mut floats = Vec::with_capacity(columns.len());
        for &column in columns {
            floats.push(cells::plain_float(row.cells.get(column)?, self.decimal)?);
        }
        Some(floats)
    }

    /// A row with a cell too few or too many may have its values in the wrong columns, whichever are fed.
    pub(super) fn check_cells(&self, row: &Row, fed: &[usize]) -> Result<()> {
        if let Some(fault) = &row.fault {
            bail!(fault.clone());
        }
        let count = row.cells.len();
        let width = self.is_used.len();
        let is_stray = |column: &usize| match self.is_used.get(*column) {
            Some(is_used) => !is_used && !row.trimmed(*column).is_empty() && !fed.contains(column),
            None => !row.trimmed(*column).is_empty(),
        };
        let fault = if let Some(stray) = (0..count).find(is_stray) {
            format!("it has `{:.40}` in column {}, which others lack", &row.cells[stray], stray + 1)
        } else if count < width {
            format!("it has only {count} cells, and the table has {width} columns")
        } else if count > self.most_cells {
            format!("it has {count} cells, and others have {}", self.most_cells)
        } else {
            return Ok(());
        };
        bail!(Error::input(fault).with_hint(DELIMITER_HINT))
    }

    /// A word in the first row of data may be a name or a unit, and so gets another hint.
    fn doubt_start(&self, row: &Row, cell: &str, error: anyhow::Error) -> anyhow::Error {
        if row.line != self.first_line || !cells::is_word(cell) {
            return error;
        }
        let hint = if self.names.is_empty() {
            "--header yes takes this row for the header, and --columns picks the columns to feed".to_owned()
        } else if !row.filled().any(cells::is_number) {
            format!("if this row holds units, add --start-line {}; --columns picks the columns to feed", row.line + 1)
        } else {
            return error;
        };
        Error::input(error).with_hint(hint).into()
    }
}

/// Whether most rows have more cells than the header. An empty cell at the end of each is no more.
fn is_short(header: &Row, data: &[&Row]) -> bool {
    let longer = data.iter().filter(|row| row.width() > header.width() && row.cells.len() > header.cells.len());
    2 * longer.count() > data.len()
}

fn short_header(header: &Row, purpose: &Purpose) -> Error {
    let otherwise = match (header.width(), purpose.has_text) {
        (1, true) => "--delimiter none takes each line for one text".to_owned(),
        (1, false) => format!(
            "--decimal comma takes 1,5 for one number, and --start-line {} passes over a title",
            header.line + 1
        ),
        _ => format!("--header no --start-line {} passes over a title", header.line + 1),
    };
    let place = header.place();
    Error::input(format_args!("the header in {place} has fewer cells than the rows, so its names fit in several ways"))
        .with_hint(format_args!("name every column, or pick them by number with --columns; {otherwise}"))
}

fn used_columns(header: Option<&Row>, data: &[&Row], has_text: bool) -> Vec<bool> {
    let is_named = |column: usize| header.is_some_and(|header| !header.trimmed(column).is_empty());
    let filled = |column: usize| data.iter().filter(|row| !row.trimmed(column).is_empty()).count();
    // A stray cell at the end of a few rows is their fault, and makes no column. A text is rather reported than cut.
    let least = if has_text || header.is_some() { data.len() / 2 + 1 } else { data.len().div_ceil(2) };
    let widest = header.iter().chain(data).map(|row| row.width()).max().unwrap_or(0);
    let Some(last) = (0..widest).rfind(|&column| is_named(column) || filled(column) >= least) else {
        return vec![true];
    };
    (0..=last).map(|column| is_named(column) || filled(column) > 0).collect()
}

/// The mark that the rows show, unless they show both.
fn decimal_mark(data: &[&Row], delimiter: u8) -> Option<Decimal> {
    let mut shown = data.iter().flat_map(|row| row.filled()).filter_map(Decimal::shown_by);
    match shown.next() {
        Some(first) => shown.all(|mark| mark == first).then_some(first),
        // Semicolons are the sign of a country in which a point may separate thousands.
        None => (delimiter != b';').then_some(Decimal::Point),
    }
}
