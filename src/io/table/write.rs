//! Tensors as the cells of a table.

use std::io::Write;

use anyhow::{Result, ensure};

use crate::io::axes::{row, row_count};
use crate::io::json::{self, element_text};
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
                (0..keys.len()).try_for_each(|at| self.push(&format!("{name}[{}]", json::key(keys, at)?), values, at))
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
        self.names.push(inert(name));
        self.cells.push(match tensor.strings() {
            Ok(strings) => inert(&String::from_utf8_lossy(&strings[index])),
            Err(_) => element_text(tensor, index)?,
        });
        Ok(())
    }
}

/// Puts an apostrophe before text that a spreadsheet would take for a formula. A number such as -1 is none.
pub(crate) fn inert(text: &str) -> String {
    let is_formula = text.starts_with(['\t', '\r']) || text.trim_start().starts_with(['=', '+', '-', '@']);
    if is_formula && !text.parse().is_ok_and(f64::is_finite) { format!("'{text}") } else { text.to_owned() }
}

/// Writes a header and a row for each place on the first axis; if the tensors don't share one, a single row.
pub(in crate::io) fn write(writer: impl Write, delimiter: u8, tensors: &[(&str, &Tensor)]) -> Result<()> {
    let count = tensors.first().and_then(|(_, first)| row_count(first));
    let count = count.filter(|&count| tensors.iter().all(|(_, tensor)| row_count(tensor) == Some(count)));
    let mut writer = csv::WriterBuilder::new().delimiter(delimiter).from_writer(writer);
    let mut header = Vec::new();
    for index in 0..count.unwrap_or(1) {
        let mut record = Record::default();
        for &(name, tensor) in tensors {
            record.add(name, &if count.is_some() { row(tensor, index)? } else { tensor.clone() })?;
        }
        if index == 0 {
            writer.write_record(&record.names)?;
            header = record.names;
        } else {
            ensure!(record.names == header, "the rows differ in their columns: save to a .json file");
        }
        writer.write_record(&record.cells)?;
    }
    Ok(writer.flush()?)
}
