//! The items of a job, one after the other.

use std::collections::{HashMap, HashSet};
use std::fs::File;
use std::iter;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use anyhow::{Context, Result, ensure};

use super::decoding::Decoder;
use super::item::{Content, Item, Sheet};
use super::saved::Saved;
use super::spelling;
use crate::cli::io::table::released::Numbering;
use crate::cli::io::table::{self, Row};
use crate::cli::io::{self, json, picture, tfrecord};
use crate::cli::terminal::note;

/// The endings of the other files that are taken from a folder.
const ENDINGS: [&str; 4] = ["wav", "npy", "npz", "safetensors"];

/// Only the files' names are held; rows are read as they are needed.
pub(super) struct Items<'a> {
    files: Vec<Box<Path>>,
    /// What a resumed job's earlier results call the files that are spelt otherwise now.
    earlier_names: HashMap<String, String>,
    decoder: &'a Decoder<'a>,
    keep: &'a [String],
}

impl<'a> Items<'a> {
    pub(super) fn find(arguments: &[PathBuf], decoder: &'a Decoder, keep: &'a [String]) -> Result<Self> {
        let mut files = Vec::new();
        for argument in arguments {
            let is_folder = argument.metadata().is_ok_and(|metadata| metadata.is_dir());
            files.extend(if is_folder {
                files_under(argument, decoder.formats().has_records())?
            } else {
                vec![argument.as_path().into()]
            });
        }
        Ok(Self { files, earlier_names: HashMap::new(), decoder, keep })
    }

    pub(super) fn spell_as_in(&mut self, saved: &Saved) {
        if !saved.earlier.files.is_empty() {
            self.earlier_names = spelling::earlier_names(&self.files, &saved.earlier.files, &saved.record.folders);
        }
    }

    /// Each file, with its name in the results.
    pub(super) fn files(&self) -> impl Iterator<Item = (&Path, String)> {
        self.files.iter().map(|path| (&**path, self.name(path)))
    }

    fn name(&self, path: &Path) -> String {
        let own = path.display().to_string();
        self.earlier_names.get(&own).cloned().unwrap_or(own)
    }

    pub(super) fn iter(&self) -> impl Iterator<Item = Item> {
        self.files.iter().flat_map(|path| self.of_file(path, true))
    }

    /// Reads the tables once more, unless they are pipes.
    pub(super) fn count(&self) -> u64 {
        self.files.iter().filter(|path| path.is_file()).map(|path| self.of_file(path, false).count() as u64).sum()
    }

    pub(super) fn of_file(&self, path: &Path, with_notes: bool) -> Box<dyn Iterator<Item = Item>> {
        let name = self.name(path);
        if holds_records(path) {
            return records(path, name);
        }
        if !has_rows(path) {
            return Box::new(iter::once(Item { name, content: Content::File(path.to_owned()) }));
        }
        let (sheet, rows) = match self.open_rows(path, with_notes) {
            Ok(opened) => opened,
            Err(error) => return Box::new(iter::once(Item { name, content: Content::Unreadable(error) })),
        };
        Box::new(rows.map(move |row| match row {
            Ok(row) => Item {
                name: format!("{name}#{}", row.number),
                content: match &sheet {
                    Some(sheet) => Content::Row(sheet.clone(), row),
                    None => Content::Json(row),
                },
            },
            Err(error) => Item { name: name.clone(), content: Content::Unreadable(error) },
        }))
    }

    /// JSON Lines have no sheet.
    fn open_rows(&self, path: &Path, with_notes: bool) -> Result<(Option<Arc<Sheet>>, RowStream)> {
        if is_table(path) {
            let (sheet, rows) = self.decoder.open_table(path, self.keep, with_notes)?;
            return Ok((Some(sheet), Box::new(rows)));
        }
        if with_notes && !self.keep.is_empty() {
            note(format_args!("{} is no table, so --keep copies nothing from it", path.display()));
        }
        Ok((None, table::lines(File::open(path)?, self.decoder.formats())?))
    }

    /// Whether release 0.1.0 gave a file's items the names that they have now.
    pub(super) fn released_numbering(&self, path: &Path) -> Result<Numbering> {
        if !has_rows(path) {
            return Ok(Numbering::Same);
        }
        ensure!(path.metadata()?.is_file(), "it can be read only once");
        if is_table(path) {
            return self.decoder.released_numbering(path, self.keep);
        }
        for (number, row) in (1..).zip(self.open_rows(path, false)?.1) {
            let row = row?;
            if row.number != number {
                return Ok(Numbering::Differs(row.place()));
            }
        }
        Ok(Numbering::Same)
    }
}

type RowStream = Box<dyn Iterator<Item = Result<Row>>>;

/// Files that are known by their endings are not opened for this.
fn holds_records(path: &Path) -> bool {
    !has_rows(path) && !is_one_item(path) && tfrecord::is_at(path)
}

fn records(path: &Path, name: String) -> Box<dyn Iterator<Item = Item>> {
    match File::open(path).map_err(Into::into).and_then(tfrecord::Records::new) {
        Ok(records) => Box::new(records.zip(1u64..).map(move |(record, number)| Item {
            name: format!("{name}#{number}"),
            content: record.map_or_else(Content::Unreadable, Content::Record),
        })),
        Err(error) => Box::new(iter::once(Item { name, content: Content::Unreadable(error) })),
    }
}

fn is_one_item(path: &Path) -> bool {
    let ending = io::ending(path);
    picture::ENDINGS.contains(&ending.as_str()) || ENDINGS.contains(&ending.as_str())
}

fn is_table(path: &Path) -> bool {
    table::ENDINGS.contains(&io::ending(path).as_str())
}

fn has_rows(path: &Path) -> bool {
    is_table(path) || json::LINES_ENDINGS.contains(&io::ending(path).as_str())
}

/// The pictures, sounds, arrays and perhaps TFRecord files at any depth, in the order of their paths. Hidden ones are
/// left out.
fn files_under(root: &Path, takes_records: bool) -> Result<Vec<Box<Path>>> {
    let mut files = Vec::new();
    let mut others = 0;
    let mut visited = HashSet::new();
    let mut folders = vec![root.to_owned()];
    while let Some(folder) = folders.pop() {
        // Links may lead in circles.
        if !visited.insert(folder.canonicalize()?) {
            continue;
        }
        for entry in folder.read_dir().with_context(|| folder.display().to_string())? {
            let entry = entry?;
            match entry.path() {
                _ if entry.file_name().as_encoded_bytes().starts_with(b".") => {}
                path if path.is_dir() => folders.push(path),
                path if is_one_item(&path) || (takes_records && holds_records(&path)) => {
                    files.push(path.as_path().into())
                }
                _ => others += 1,
            }
        }
    }
    let kinds = if takes_records { "TFRecord files or arrays" } else { "pictures, sounds or arrays" };
    ensure!(!files.is_empty(), "{} holds no {kinds}", root.display());
    if others > 0 {
        note(format_args!("{others} files in {} are no {kinds}, and are left out", root.display()));
    }
    files.sort_unstable();
    Ok(files)
}
