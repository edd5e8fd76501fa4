//! Records of comma-separated values.

use bytes::Bytes;
use csv_core::{ReadFieldResult, Reader, ReaderBuilder};

use super::{check_strings, excerpt, parse_numbers};
use crate::error::{Result, ensure};
use crate::graph::{Context, Fact, Facts, Op, Tensors};
use crate::limits;
use crate::tensor::{DType, Tensor};

/// Inputs: records, and for each column its default, or an empty tensor if it has none. Gives the columns.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct DecodeCsv {
    pub(crate) delimiter: u8,
    pub(crate) quoting: bool,
    /// A field with this text counts as empty.
    pub(crate) missing: Bytes,
    /// The fields that make the columns; if empty, all.
    pub(crate) selected: Vec<usize>,
}

impl Op for DecodeCsv {
    fn infer(&self, inputs: &[Fact]) -> Result<Facts> {
        ensure!(inputs.len() >= 2, "it needs records and a column");
        let records = check_strings(&inputs[0])?;
        let defaults = &inputs[1..];
        ensure!([0, defaults.len()].contains(&self.selected.len()), "each selected column needs a default");
        ensure!(!defaults.iter().any(|default| default.len().is_at_least(2)), "a column can have only one default");
        Ok(defaults.iter().map(|default| records.retyped(default.dtype)).collect())
    }

    fn eval(&self, _: &mut Context, inputs: &mut [Tensor]) -> Result<Tensors> {
        let mut reader = ReaderBuilder::new().delimiter(self.delimiter).quoting(self.quoting).nfa(true).build();
        let _scratch = limits::scratch::<[Bytes; 2]>(inputs[0].len().saturating_mul(inputs.len()))?;
        let mut columns = vec![Vec::new(); inputs.len() - 1];
        for record in inputs[0].strings()? {
            let mut fields = fields(&mut reader, record)?;
            if !self.selected.is_empty() {
                fields = self.selected.iter().filter_map(|&index| fields.get(index).cloned()).collect();
            }
            let found = fields.len();
            let wanted = columns.len();
            ensure!(found == wanted, "the record {} has {found} of the {wanted} fields", excerpt(record));
            columns.iter_mut().zip(fields).for_each(|(column, field)| column.push(field));
        }
        let column = |(index, fields): (usize, Vec<Bytes>)| {
            let values = self.column(fields, &inputs[index + 1]);
            values.map_err(|error| error.at(format_args!("column {index}")))?.reshaped(inputs[0].shape())
        };
        columns.into_iter().enumerate().map(column).collect()
    }
}

impl DecodeCsv {
    fn column(&self, mut fields: Vec<Bytes>, default: &Tensor) -> Result<Tensor> {
        let gaps: Vec<usize> =
            (0..fields.len()).filter(|&row| fields[row].is_empty() || fields[row] == self.missing).collect();
        ensure!(
            gaps.is_empty() || !default.is_empty(),
            "it has no default, and record {} has no value for it",
            gaps[0]
        );
        let stand_in = default.strings().ok().and_then(<[_]>::first).cloned().unwrap_or(Bytes::from_static(b"0"));
        gaps.iter().for_each(|&row| fields[row] = stand_in.clone());
        let text = Tensor::from_shared_strings(&[fields.len()], fields)?;
        if default.dtype() == DType::String {
            return Ok(text);
        }
        let mut numbers = parse_numbers(&text, default.dtype())?;
        let width = default.bytes().len();
        gaps.iter().for_each(|row| numbers.bytes_mut()[row * width..][..width].copy_from_slice(default.bytes()));
        Ok(numbers)
    }
}

fn fields(reader: &mut Reader, record: &[u8]) -> Result<Vec<Bytes>> {
    reader.reset();
    let mut rest = record;
    let mut field = vec![0; record.len() + 1];
    let mut len = 0;
    let mut fields = Vec::new();
    loop {
        let (result, read, written) = reader.read_field(rest, &mut field[len..]);
        rest = &rest[read..];
        len += written;
        match result {
            ReadFieldResult::Field { record_end } => {
                ensure!(!record_end || rest.trim_ascii().is_empty(), "the record {} has a line break", excerpt(record));
                fields.push(Bytes::copy_from_slice(&field[..std::mem::take(&mut len)]));
            }
            ReadFieldResult::InputEmpty => {}
            ReadFieldResult::End | ReadFieldResult::OutputFull => return Ok(fields),
        }
    }
}
