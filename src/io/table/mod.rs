//! CSV and TSV files as people and spreadsheets save them. A row is one item of a batch.

mod cells;
mod columns;
mod dialect;
mod rows;
pub(crate) mod write;

use anyhow::{Context, Result, bail};
use clap::Args;

use self::cells::Decimal;
use self::columns::Selection;
pub(crate) use self::rows::{Head, Row, Rows};
use super::Formats;
use super::axes::{holding, joined, with_unit_axes};
use crate::error::Error;
use crate::graph::Fact;
use crate::tensor::Tensor;

/// The endings of files that are tables.
pub(crate) const ENDINGS: [&str; 4] = ["csv", "tsv", "tab", "txt"];

#[derive(Args, Clone, Default)]
#[command(next_help_heading = "Tables")]
pub(crate) struct Tables {
    /// The columns that make an input, by name or by number from 1, such as age,height or x=2..65
    #[arg(long, value_name = "[NAME=]COLUMNS")]
    columns: Vec<Selection>,
    /// Whether the first row names the columns [default: if it has no numbers, or names an input]
    #[arg(long, value_name = "yes|no", value_parser = clap::builder::BoolishValueParser::new(), hide_possible_values = true)]
    header: Option<bool>,
    /// What separates the cells: one character, `tab` or `space` [default: told by the file]
    #[arg(long, value_name = "CHARACTER", value_parser = parse_delimiter)]
    delimiter: Option<u8>,
    /// The mark before a number's fraction [default: told by the file]
    #[arg(long, value_name = "MARK")]
    decimal: Option<Decimal>,
}

fn parse_delimiter(text: &str) -> Result<u8> {
    match text.as_bytes() {
        b"tab" | br"\t" => Ok(b'\t'),
        b"space" => Ok(b' '),
        &[character] => Ok(character),
        _ => bail!("it must be one ASCII character, `tab` or `space`"),
    }
}

impl Tables {
    pub(super) fn of_outputs(&self) -> Self {
        Self { columns: Vec::new(), header: None, delimiter: None, decimal: self.decimal }
    }
}

/// All rows as one tensor.
pub(super) fn decode(rows: Rows, name: &str, wanted: &Fact, formats: &Formats) -> Result<Tensor> {
    let head = rows.head().clone();
    let columns = head.columns_for(name, wanted, formats, &[])?;
    let read = |row: Result<Row>| {
        let row = row?;
        head.values(&row, &columns, wanted.dtype).with_context(|| format!("line {}", row.line))
    };
    let values: Vec<Tensor> = rows.map(read).collect::<Result<_>>()?;
    let table = joined(&values.iter().collect::<Vec<_>>())?;
    Ok(table.reshaped(&shape_for([values.len(), columns.len()], wanted)?)?)
}

/// The wanted shape for so many rows and columns, if there is one that keeps each row whole.
pub(crate) fn shape_for([rows, columns]: [usize; 2], wanted: &Fact) -> Result<Vec<usize>> {
    let Some(dims) = &wanted.dims else { return Ok(vec![rows, columns]) };
    let as_batch = dims.split_first().filter(|(batch, _)| batch.size().is_none_or(|size| size == rows));
    let shape = as_batch
        .and_then(|(_, item)| Some([vec![rows], holding(columns, item)?].concat()))
        .or_else(|| with_unit_axes(&[rows, columns], dims))
        .or_else(|| holding(columns, dims).filter(|_| rows == 1 && wanted.shape().is_some()));
    let misfit = || {
        Error::input(format_args!("{rows} × {columns} cells (rows × columns) don't fit"))
            .with_hint("--columns picks columns, and --delimiter says what separates them")
    };
    Ok(shape.ok_or_else(misfit)?)
}
