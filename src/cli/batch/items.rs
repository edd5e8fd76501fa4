//! The items of a job, one after the other.

use std::collections::HashSet;
use std::fs::File;
use std::io::{BufRead, BufReader};
use std::iter;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use anyhow::{Context, Result, ensure};
use encoding_rs_io::DecodeReaderBytesBuilder;

use super::decoding::{Decoder, Sheet};
use crate::cli::terminal::note;
use crate::io::table::{self, Row};
use crate::io::{self, picture};

/// The endings of the other files that are taken from a folder.
const ENDINGS: [&str; 4] = ["wav", "npy", "npz", "safetensors"];
pub(super) const JSON_LINES: [&str; 2] = ["jsonl", "ndjson"];

pub(super) struct Item {
    /// A file's path, or `PATH#N` for its Nth row of data.
    pub(super) name: String,
    pub(super) content: Content,
}

pub(super) enum Content {
    File(PathBuf),
    Row(Arc<Sheet>, Row),
    Json(String),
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

/// Only the files' names are held; rows are read as they are needed.
pub(super) struct Items<'a> {
    files: Vec<Box<Path>>,
    decoder: &'a Decoder<'a>,
    keep: &'a [String],
}

impl<'a> Items<'a> {
    pub(super) fn find(arguments: &[PathBuf], decoder: &'a Decoder, keep: &'a [String]) -> Result<Self> {
        let mut files = Vec::new();
        for argument in arguments {
            let is_folder = argument.metadata().is_ok_and(|metadata| metadata.is_dir());
            files.extend(if is_folder { files_under(argument)? } else { vec![argument.as_path().into()] });
        }
        Ok(Self { files, decoder, keep })
    }

    pub(super) fn iter(&self) -> impl Iterator<Item = Item> {
        self.files.iter().flat_map(|path| self.of_file(path, true))
    }

    /// Reads the tables once more, unless they are pipes.
    pub(super) fn count(&self) -> u64 {
        self.files.iter().filter(|path| path.is_file()).map(|path| self.of_file(path, false).count() as u64).sum()
    }

    fn of_file(&self, path: &Path, with_notes: bool) -> Box<dyn Iterator<Item = Item>> {
        let name = path.display().to_string();
        match self.rows(path, with_notes) {
            Ok(Some(rows)) => {
                Box::new((1u64..).zip(rows).map(move |(row, content)| Item { name: format!("{name}#{row}"), content }))
            }
            Ok(None) => Box::new(iter::once(Item { name, content: Content::File(path.to_owned()) })),
            Err(error) => Box::new(iter::once(Item { name, content: Content::Unreadable(error) })),
        }
    }

    fn rows(&self, path: &Path, with_notes: bool) -> Result<Option<Box<dyn Iterator<Item = Content>>>> {
        let ending = io::ending(path);
        if table::ENDINGS.contains(&ending.as_str()) {
            let (sheet, rows) = self.decoder.open_table(path, self.keep, with_notes)?;
            let content =
                move |row: Result<Row>| row.map_or_else(Content::Unreadable, |row| Content::Row(sheet.clone(), row));
            return Ok(Some(Box::new(rows.map(content))));
        }
        if !JSON_LINES.contains(&ending.as_str()) {
            return Ok(None);
        }
        let text = DecodeReaderBytesBuilder::new().utf8_passthru(true).strip_bom(true).build(File::open(path)?);
        let mut is_broken = false;
        // A line that is not UTF-8 is one bad item, but a file that can't be read would give errors for ever.
        let lines = BufReader::new(text).lines().take_while(move |line| {
            let breaks = line.as_ref().is_err_and(|error| error.kind() != std::io::ErrorKind::InvalidData);
            !std::mem::replace(&mut is_broken, breaks)
        });
        let lines = lines.filter(|line| !line.as_ref().is_ok_and(|line| line.trim().is_empty()));
        Ok(Some(Box::new(lines.map(|line| line.map_or_else(|error| Content::Unreadable(error.into()), Content::Json)))))
    }
}

/// The pictures, sounds and arrays at any depth, in the order of their paths. Hidden ones are left out.
fn files_under(root: &Path) -> Result<Vec<Box<Path>>> {
    let (mut files, mut others, mut visited) = (Vec::new(), 0, HashSet::new());
    let mut folders = vec![root.to_owned()];
    while let Some(folder) = folders.pop() {
        // Links may lead in circles.
        if !visited.insert(folder.canonicalize()?) {
            continue;
        }
        for entry in folder.read_dir().with_context(|| folder.display().to_string())? {
            let (entry, is_item) =
                (entry?, |ending: &str| picture::ENDINGS.contains(&ending) || ENDINGS.contains(&ending));
            match entry.path() {
                _ if entry.file_name().as_encoded_bytes().starts_with(b".") => {}
                path if path.is_dir() => folders.push(path),
                path if is_item(&io::ending(&path)) => files.push(path.as_path().into()),
                _ => others += 1,
            }
        }
    }
    ensure!(!files.is_empty(), "{} holds no pictures, sounds or arrays", root.display());
    if others > 0 {
        note(format_args!("{others} files in {} are no pictures, sounds or arrays, and are left out", root.display()));
    }
    files.sort_unstable();
    Ok(files)
}
