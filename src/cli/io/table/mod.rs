//! CSV and TSV files as people and spreadsheets save them. A row is one item of a batch.
//!
//! Each row is given or reported, and a cell keeps its text. A table that can be read in two ways is refused, with the
//! flag that settles it.

mod cells;
mod columns;
mod delimiter;
mod features;
mod flags;
mod head;
mod header;
mod purpose;
mod reading;
mod records;
pub(crate) mod released;
mod rows;
pub(crate) mod write;

use std::io::Cursor;

use anyhow::{Context, Result};
use bytes::Bytes;

pub(crate) use self::flags::Tables;
pub(crate) use self::head::Head;
pub(crate) use self::reading::Reading;
pub(crate) use self::records::Row;
pub(crate) use self::rows::{Rows, lines};
use super::Formats;
use super::axes::{holding, joined, with_unit_axes};
use crate::error::Error;
use crate::graph::Fact;
use crate::tensor::Tensor;

/// The endings of files that are tables.
pub(crate) const ENDINGS: [&str; 4] = ["csv", "tsv", "tab", "txt"];

/// Those of the tensors that the table's header, or `--columns`, has columns for.
pub(super) fn tensors_in(
    bytes: &Bytes,
    origin: &str,
    tensors: &[(String, Fact)],
    formats: &Formats,
) -> Result<Vec<String>> {
    with_flags_that_apply(formats, |formats| {
        let rows = Rows::open(Cursor::new(bytes.clone()), origin, tensors, &[], formats)?;
        let names = tensors.iter().map(|(name, _)| name.clone());
        Ok(names.filter(|name| rows.head().is_for(name, formats)).collect())
    })
}

/// All rows as one tensor. If the table has been through [`tensors_in`], `tensors` are those that it was opened for.
pub(super) fn decode(
    bytes: &Bytes,
    origin: &str,
    tensors: &[(String, Fact)],
    name: &str,
    wanted: &Fact,
    formats: &Formats,
) -> Result<Tensor> {
    with_flags_that_apply(formats, |formats| {
        let file = Cursor::new(bytes.clone());
        let rows = if tensors.is_empty() {
            Rows::open(file, origin, &[(name.to_owned(), wanted.clone())], &[], formats)?
        } else {
            // The notes have been given.
            Rows::open(file, origin, tensors, &[], &formats.silent())?
        };
        let head = rows.head().clone();
        let reading = head.reading(name, wanted, formats, &[])?;
        let mut values = Vec::new();
        let mut empty_rows = 0;
        for row in rows {
            let row = row?;
            values.push(head.read(&row, &reading, name, wanted, formats).with_context(|| row.place())?);
            empty_rows = row.number - values.len() as u64;
        }
        if empty_rows > 0 {
            formats.note(format_args!("{origin}: `{name}` takes no values from {empty_rows} empty rows"));
        }
        let table = joined(&values.iter().collect::<Vec<_>>())?;
        Ok(table.reshaped(&shape_for([values.len(), reading.width()], wanted)?)?)
    })
}

/// The flags describe the inputs' tables, so a reference follows them only if it can't be read without them.
fn with_flags_that_apply<T>(formats: &Formats, read: impl Fn(&Formats) -> Result<T>) -> Result<T> {
    if !formats.tables.is_for_references {
        return read(formats);
    }
    let mut plain = formats.clone();
    plain.tables = formats.tables.without_layout();
    read(&plain).or_else(|_| read(formats))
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
