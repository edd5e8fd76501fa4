//! How a table's rows become one tensor: as cells, or as the features of records.

use anyhow::{Context, Result};

use super::{Head, Row};
use crate::cli::io::Formats;
use crate::cli::io::example::Schema;
use crate::graph::Fact;
use crate::tensor::Tensor;

pub(crate) enum Reading {
    Cells(Vec<usize>),
    /// The columns of each feature.
    Records(Vec<Vec<usize>>),
}

impl Reading {
    /// The number of values that a row gives.
    pub(crate) fn width(&self) -> usize {
        match self {
            Self::Cells(columns) => columns.len(),
            Self::Records(_) => 1,
        }
    }
}

impl Head {
    /// Whether the header or the user says which columns are this tensor's, or those of its features.
    pub(crate) fn is_for(&self, name: &str, formats: &Formats) -> bool {
        self.assigns(name, &formats.tables) || formats.schema(name).is_some_and(|own| self.has_features(own, formats))
    }

    /// The columns `except` are not taken unless they are asked for.
    pub(crate) fn reading(&self, name: &str, wanted: &Fact, formats: &Formats, except: &[usize]) -> Result<Reading> {
        // A column of the input's own name holds whole records, unless a feature has that name too.
        let has_whole_records = |schema: &Schema| self.assigns(name, &formats.tables) && !schema.has(name);
        match formats.schema(name).filter(|schema| !has_whole_records(schema)) {
            Some(schema) => self.feature_columns(name, schema, formats).map(Reading::Records),
            None => self.columns_for(name, wanted, formats, except).map(Reading::Cells),
        }
    }

    /// A row's values for a tensor, as `[1, width]`.
    pub(crate) fn read(
        &self,
        row: &Row,
        reading: &Reading,
        name: &str,
        wanted: &Fact,
        formats: &Formats,
    ) -> Result<Tensor> {
        match reading {
            Reading::Cells(columns) => self.values(row, columns, wanted.dtype),
            Reading::Records(columns) => {
                let schema = formats.schema(name).context("the input takes no records")?;
                Ok(Tensor::from_shared_strings(&[1, 1], vec![self.record(row, schema, columns)?])?)
            }
        }
    }
}
