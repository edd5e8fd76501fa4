//! What a table is read for, which tells its header from its data.

use super::Tables;
use super::columns::{is_column_in_any_case, is_column_of};
use super::records::Row;
use crate::graph::Fact;
use crate::tensor::DType;

pub(super) struct Purpose<'a> {
    pub(super) tensors: &'a [(String, Fact)],
    /// The names and numbers of the columns that the user asks for.
    pub(super) mentioned: Vec<&'a str>,
    /// Whether a tensor takes text, so that any row could be data.
    pub(super) has_text: bool,
    pub(super) flags: &'a Tables,
}

impl<'a> Purpose<'a> {
    pub(super) fn new(tensors: &'a [(String, Fact)], kept: &'a [String], flags: &'a Tables) -> Self {
        Self {
            tensors,
            mentioned: flags.mentioned().chain(kept.iter().flat_map(|column| column.split(".."))).collect(),
            has_text: tensors.iter().any(|(_, fact)| fact.dtype == DType::String),
            flags,
        }
    }

    /// Whether the row has the name of a column that the user asks for. A number beyond the last column is a name.
    pub(super) fn is_asked_for(&self, row: &Row) -> bool {
        let is_position = |column: &str| column.parse().is_ok_and(|number: usize| number <= row.cells.len());
        let mut names = self.mentioned.iter().filter(|column| !is_position(column));
        names.any(|name| row.filled().any(|cell| cell.to_lowercase() == name.to_lowercase()))
    }

    /// How many tensors the row names, in any letter case.
    pub(super) fn tensors_named(&self, row: &Row) -> usize {
        self.tensors.iter().filter(|(name, _)| row.filled().any(|cell| is_column_in_any_case(cell, name))).count()
    }

    pub(super) fn names_a_tensor_exactly(&self, row: &Row) -> bool {
        self.tensors.iter().any(|(name, _)| row.filled().any(|cell| is_column_of(cell, name)))
    }

    pub(super) fn knows_a_name_in(&self, row: &Row) -> bool {
        self.is_asked_for(row) || self.tensors_named(row) > 0
    }
}
