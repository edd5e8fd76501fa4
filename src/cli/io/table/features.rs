//! `tf.Example` records from the rows of a table whose header names their features.

use anyhow::{Context, Result, bail, ensure};
use bytes::Bytes;
use serde_json::value::RawValue;

use super::{Head, Row, cells};
use crate::cli::io::Formats;
use crate::cli::io::example::{Feature, Schema, Values};
use crate::error::Error;
use crate::graph::Fact;
use crate::tensor::DType;

/// The tensors, each followed by the features of its records. A header may name any of these.
pub(super) fn with_features(tensors: &[(String, Fact)], formats: &Formats) -> Vec<(String, Fact)> {
    let schemas = tensors.iter().filter_map(|(name, _)| formats.schema(name));
    let features = schemas.flat_map(|schema| &schema.0).map(|feature| (feature.name.clone(), feature.fact()));
    tensors.iter().cloned().chain(features).collect()
}

impl Head {
    pub(super) fn has_features(&self, schema: &Schema, formats: &Formats) -> bool {
        schema.0.iter().any(|feature| self.assigns(&feature.name, &formats.tables))
    }

    /// The columns of each feature.
    pub(super) fn feature_columns(&self, input: &str, schema: &Schema, formats: &Formats) -> Result<Vec<Vec<usize>>> {
        ensure!(
            self.has_features(schema, formats),
            Error::input(format_args!("its header names none of the features that the model parses from `{input}`"))
                .with_hint("`defrost inspect` lists them, and --columns FEATURE=COLUMN picks a column of another name")
        );
        let mut columns = Vec::new();
        let mut absent = Vec::new();
        for Feature { name, is_required, .. } in &schema.0 {
            let own = self.assigned(name, &formats.tables)?;
            if own.is_empty() && *is_required {
                let error =
                    Error::input(format_args!("it has no column for the feature `{name}`, which has no default"));
                bail!(error.with_hint(format_args!("--columns {name}=COLUMN picks a column of another name")));
            }
            if own.is_empty() {
                absent.push(name.as_str());
            }
            columns.push(own);
        }
        if !absent.is_empty() {
            formats.note(format_args!("no column holds these features, so they are left out: {}", absent.join(", ")));
        }
        Ok(columns)
    }

    pub(super) fn record(&self, row: &Row, schema: &Schema, columns: &[Vec<usize>]) -> Result<Bytes> {
        self.check_cells(row, &columns.concat())?;
        schema.encode(|index, feature| self.feature_values(row, feature, &columns[index]))
    }

    /// An empty cell holds no value. One cell may hold several as a JSON array.
    fn feature_values(&self, row: &Row, feature: &Feature, columns: &[usize]) -> Result<Values> {
        let is_filled = |&column: &usize| match row.trimmed(column) {
            "" => false,
            cell => feature.dtype == DType::String || !cells::is_left_out(cell),
        };
        let filled: Vec<usize> = columns.iter().copied().filter(is_filled).collect();
        if let [only] = filled[..]
            && !feature.fact().len().is(1)
            && row.trimmed(only).starts_with('[')
        {
            let hint = r#"write several values as JSON, such as [1, 2] or ["a", "b"]"#;
            let array: &RawValue = serde_json::from_str(row.trimmed(only))
                .map_err(|error| Error::input(error).with_hint(hint))
                .context("the cell starts like an array, but is none")?;
            return feature.values_in(array);
        }
        if filled.is_empty() {
            return Ok(None);
        }
        let groups = filled.chunks(if feature.has_steps { 1 } else { filled.len() });
        groups.map(|columns| self.cell_values(row, columns, feature.dtype)).collect::<Result<_>>().map(Some)
    }
}
