//! The forms in which a job's results are written.

use std::path::Path;

use anyhow::{Result, bail};

use crate::cli::io::{ending, json};

/// The first column or key, which holds the item's name.
pub(super) const ITEM: &str = "item";

#[derive(Clone, Copy)]
pub(super) enum Format {
    /// With this delimiter.
    Table(u8),
    JsonLines,
}

impl Format {
    pub(super) fn of(path: Option<&Path>, is_json: bool) -> Result<Self> {
        Ok(match path.map(ending).as_deref() {
            None if is_json => Self::JsonLines,
            None | Some("csv") => Self::Table(b','),
            Some("tsv") => Self::Table(b'\t'),
            Some(ending) if json::LINES_ENDINGS.contains(&ending) => Self::JsonLines,
            Some(_) => bail!("the name after --save must end in .csv, .tsv or .jsonl"),
        })
    }
}
