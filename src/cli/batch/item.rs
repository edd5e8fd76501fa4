//! One item of a job: a file, or a row of one.

use std::path::PathBuf;
use std::sync::Arc;

use bytes::Bytes;

use crate::cli::io::table::{Head, Reading, Row};

pub(super) struct Item {
    /// A file's path, or `PATH#N` for its Nth record or row of data, with the empty ones counted.
    pub(super) name: String,
    pub(super) content: Content,
}

pub(super) enum Content {
    File(PathBuf),
    Row(Arc<Sheet>, Row),
    /// A line of JSON, as a row of one cell.
    Json(Row),
    /// A record of a TFRecord file.
    Record(Bytes),
    /// With the reason.
    Unreadable(anyhow::Error),
}

impl Item {
    /// The names and the cells of the columns that are copied into the results.
    pub(super) fn kept(&self) -> Vec<(String, &str)> {
        match &self.content {
            Content::Row(sheet, row) => sheet.kept(row),
            _ => Vec::new(),
        }
    }
}

/// Where a table's rows have what.
pub(super) struct Sheet {
    pub(super) head: Arc<Head>,
    /// One for each port.
    pub(super) readings: Vec<Reading>,
    pub(super) kept: Vec<usize>,
}

impl Sheet {
    pub(super) fn kept<'a>(&self, row: &'a Row) -> Vec<(String, &'a str)> {
        let cell = |column: usize| row.cells.get(column).unwrap_or_default();
        self.kept.iter().map(|&column| (self.head.label(column), cell(column))).collect()
    }
}

/// The part of an item's name that names its file.
pub(super) fn file_of(item: &str) -> &str {
    match item.rsplit_once('#') {
        Some((file, row)) if row.parse::<u64>().is_ok() => file,
        _ => item,
    }
}
