//! The file of `--save`, with its record. Neither is changed until there is a result to add.

use std::fs::{File, TryLockError};
use std::io::Write;
use std::path::Path;

use anyhow::{Context, Result, ensure};

use super::earlier::{self, Earlier, FOREIGN, Stored};
use super::format::Format;
use super::job_record::{JobRecord, Settings};
use crate::error::Error;

pub(super) struct Saved {
    file: File,
    pub(super) name: String,
    pub(super) format: Format,
    pub(super) earlier: Earlier,
    pub(super) record: JobRecord,
    is_begun: bool,
}

impl Saved {
    /// Hours of results are never replaced, and two jobs never write to one file.
    pub(super) fn open(path: &Path, format: Format, resumes: bool, settings: Settings) -> Result<Self> {
        let file = File::options().read(true).append(true).create(true).open(path)?;
        ensure!(file.metadata()?.is_file(), "it is not a regular file");
        ensure!(!matches!(file.try_lock(), Err(TryLockError::WouldBlock)), "another job is writing to it");
        let is_empty = file.metadata()?.len() == 0;
        ensure!(
            resumes || is_empty,
            Error::input("it exists already").with_hint("add --resume to go on with it, or remove it")
        );
        let earlier = Earlier::read(&file, format)?;
        let mut record = JobRecord::new(path, settings)?;
        if !is_empty {
            record.read_earlier()?;
        }
        Ok(Self { file, name: path.display().to_string(), format, earlier, record, is_begun: false })
    }

    pub(super) fn visit_earlier(&self, visit: impl FnMut(Stored)) -> Result<()> {
        earlier::read_records(&self.file, self.earlier.len, self.format, visit).map(drop)
    }

    /// The first call cuts off a record that was half written.
    pub(super) fn append(&mut self, text: &str) -> Result<()> {
        if !self.is_begun && self.earlier.len == 0 && matches!(self.format, Format::Table(_)) {
            ensure!(text.as_bytes().starts_with(&self.earlier.tail), "{}: {FOREIGN}", self.name);
        }
        self.record.flush()?;
        self.write(text).with_context(|| format!("can't write {}", self.name))
    }

    fn write(&mut self, text: &str) -> std::io::Result<()> {
        if !self.is_begun {
            self.file.set_len(self.earlier.len)?;
            self.is_begun = true;
        }
        self.file.write_all(text.as_bytes())
    }

    pub(super) fn close(mut self) -> Result<()> {
        // With a record, the file is known to be this job's even if no result was added.
        if self.record.is_found {
            self.write("").with_context(|| format!("can't write {}", self.name))?;
        }
        self.file.sync_all().with_context(|| format!("can't write {}", self.name))
    }
}
