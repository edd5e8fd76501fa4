//! The list of cases that are known to fail.

use std::path::{Path, PathBuf};

use anyhow::Result;

use crate::cli::io;

#[derive(Default)]
pub(super) struct KnownFailures(Vec<PathBuf>);

impl KnownFailures {
    /// A line's first word is a path, and the rest is for people. `#` starts a comment.
    pub(super) fn read(path: &Path) -> Result<Self> {
        io::read(path, |bytes| {
            let words = str::from_utf8(&bytes)?.lines().filter_map(|line| line.split_whitespace().next());
            let entries = words.filter(|word| !word.starts_with('#')).map(|word| word.trim_end_matches(':').into());
            Ok(Self(entries.collect()))
        })
    }

    /// Whether the path of the case, or of a folder above it, ends with an entry.
    pub(super) fn lists(&self, case: &Path) -> bool {
        let absolute = std::path::absolute(case).unwrap_or_default();
        absolute.ancestors().any(|folder| self.0.iter().any(|entry| folder.ends_with(entry)))
    }
}
