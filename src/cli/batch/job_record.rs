//! The file beside a job's results that says what they were made from.
//!
//! It is JSON Lines: first the [`Settings`], then an [`Entry`] in each line. An item's entry is written before its result.

use std::collections::{BTreeMap, HashMap};
use std::fs::File;
use std::io::{BufRead, BufReader, ErrorKind, Write};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail};
use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::digest::Digest;
use crate::error::Error;

const SUFFIX: &str = ".defrost-job";
pub(super) const START_ANEW: &str = "to score all items anew, save to another file";

/// What decides all results of a job, each under the name by which a message calls it.
pub(super) type Settings = BTreeMap<String, Value>;

#[derive(Serialize, Deserialize)]
#[serde(untagged)]
enum Entry {
    /// The digests of an item's name and of its contents.
    Item(u64, u64),
    /// The working directory of one run, from which the items' names start.
    Folder(String),
}

pub(super) struct JobRecord {
    path: PathBuf,
    settings: Settings,
    /// Whether an earlier run has written the file.
    pub(super) is_found: bool,
    pub(super) folders: Vec<PathBuf>,
    digests: HashMap<u64, u64>,
    /// Open once the job writes.
    file: Option<File>,
    pending: Vec<Entry>,
}

impl JobRecord {
    /// The record of results that are yet to be made. It takes the place of one whose results were removed.
    pub(super) fn new(results: &Path, settings: Settings) -> Result<Self> {
        let mut path = results.canonicalize()?.into_os_string();
        path.push(SUFFIX);
        let folder = std::env::current_dir().ok().map(|folder| Entry::Folder(folder.display().to_string()));
        Ok(Self {
            path: path.into(),
            settings,
            is_found: false,
            folders: Vec::new(),
            digests: HashMap::new(),
            file: None,
            pending: folder.into_iter().collect(),
        })
    }

    /// Reads what earlier runs have recorded, if anything, and refuses other settings than theirs.
    pub(super) fn read_earlier(&mut self) -> Result<()> {
        let name = self.path.display().to_string();
        let mut lines = match File::open(&self.path) {
            Err(error) if error.kind() == ErrorKind::NotFound => return Ok(()),
            opened => BufReader::new(opened.with_context(|| name.clone())?).split(b'\n'),
        };
        let first = lines.next().transpose()?.unwrap_or_default();
        let Ok(earlier) = serde_json::from_slice(&first) else {
            bail!(Error::input(format_args!("its record {name} is damaged")).with_hint(START_ANEW));
        };
        self.check(&earlier)?;
        for line in lines {
            match serde_json::from_slice(&line?) {
                Ok(Entry::Item(name, digest)) => drop(self.digests.insert(name, digest)),
                Ok(Entry::Folder(folder)) => self.folders.push(folder.into()),
                // A run was stopped in this line, and so before the result.
                Err(_) => {}
            }
        }
        self.is_found = true;
        Ok(())
    }

    fn check(&self, earlier: &Settings) -> Result<()> {
        let mut names = self.settings.keys().chain(earlier.keys());
        let Some(name) = names.find(|&name| earlier.get(name) != self.settings.get(name)) else { return Ok(()) };
        let was = match earlier.get(name) {
            Some(Value::Object(_)) => String::new(),
            Some(value) => format!(" (then: {value})"),
            None => " (then: not given)".to_owned(),
        };
        bail!(
            Error::input(format_args!("its results were made with another {name}{was}"))
                .with_hint(format_args!("resume with the same model and options; {START_ANEW}"))
        )
    }

    /// The digest that an item had when it was scored.
    pub(super) fn digest_of(&self, item: &str) -> Option<u64> {
        self.digests.get(&Digest::of_text(item)).copied()
    }

    pub(super) fn add(&mut self, item: &str, digest: u64) {
        self.pending.push(Entry::Item(Digest::of_text(item), digest));
    }

    pub(super) fn flush(&mut self) -> Result<()> {
        self.write_pending().with_context(|| format!("can't write {}", self.path.display()))
    }

    fn write_pending(&mut self) -> Result<()> {
        let file = match &mut self.file {
            Some(file) => file,
            None => {
                if !self.is_found {
                    crate::cli::io::replace::replace(&self.path, |file| {
                        Ok(serde_json::to_writer(file, &self.settings)?)
                    })?;
                }
                self.file.insert(File::options().append(true).open(&self.path)?)
            }
        };
        // Each entry starts with its line break, so that it is whole even after one that was cut short.
        let mut text = Vec::new();
        for entry in self.pending.drain(..) {
            text.push(b'\n');
            serde_json::to_writer(&mut text, &entry)?;
        }
        Ok(file.write_all(&text)?)
    }
}
