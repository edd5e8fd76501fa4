//! Checks that the results in a file are this job's, before the job adds to them.

use std::collections::HashMap;
use std::path::Path;

use anyhow::{Result, bail, ensure};

use super::decoding::Decoder;
use super::digest::Digest;
use super::earlier::FOREIGN;
use super::format::{Format, ITEM};
use super::item::{Content, Item, file_of};
use super::items::Items;
use super::job_record::START_ANEW;
use super::saved::Saved;
use crate::cli::io::table::released::Numbering;
use crate::cli::io::table::write::without_apostrophe;
use crate::cli::terminal::note;
use crate::error::Error;

/// How many rows of a table are scored again, if only that can show how they were numbered.
const RESCORED: usize = 32;

/// Gives the items whose stored results must be confirmed by scoring them again, each with that result.
pub(super) fn check(saved: &Saved, items: &Items, decoder: &Decoder) -> Result<Vec<(Item, String)>> {
    check_tail(saved, items)?;
    if saved.earlier.files.is_empty() {
        return Ok(Vec::new());
    }
    let begun = || items.files().filter(|(_, name)| saved.earlier.files.contains(name));
    if !saved.record.is_found {
        let names_a_file = begun().next().is_some() || saved.earlier.files.iter().any(|name| Path::new(name).exists());
        ensure!(names_a_file, FOREIGN);
    }
    let mut doubted = HashMap::new();
    for (path, name) in begun() {
        // A pipe can be read only once, and so can't be checked.
        if saved.record.is_found && (!path.is_file() || check_unchanged(saved, items.of_file(path, false), decoder)?) {
            continue;
        }
        match items.released_numbering(path) {
            Ok(Numbering::Same) => {}
            Ok(Numbering::DependsOnHeader) => {
                let done = items.of_file(path, false).filter(|item| saved.earlier.done.has(&item.name));
                doubted.extend(done.take(RESCORED).map(|item| (item.name.clone(), item)));
            }
            Ok(Numbering::Differs(place)) => bail!(renumbered(format_args!("{name} otherwise from {place} on"))),
            Err(error) => {
                return Err(error.context(format!("can't tell how defrost 0.1.0 numbered the rows of {name}")));
            }
        }
    }
    if !saved.record.is_found {
        note(format_args!("{} has no record of its model and options, so they are taken to be these", saved.name));
    }
    let mut to_confirm = Vec::new();
    if !doubted.is_empty() {
        saved.visit_earlier(|stored| {
            to_confirm.extend(doubted.remove(without_apostrophe(&stored.item)).map(|item| (item, stored.text)));
        })?;
    }
    Ok(to_confirm)
}

/// Checks an item's new result against the stored one, allowing for other rounding.
pub(super) fn confirm(item: &Item, stored: &str, new: &str) -> Result<()> {
    fn words(text: &str) -> Vec<&str> {
        let parts = text.split(|letter: char| !letter.is_alphanumeric() && !matches!(letter, '.' | '-' | '+'));
        parts.filter(|word| !word.is_empty()).collect()
    }
    let agree = |(stored, new): (&&str, &&str)| match (stored.parse::<f64>(), new.parse::<f64>()) {
        _ if stored == new => true,
        (Ok(stored), Ok(new)) => (stored - new).abs() <= 1e-5 + 1e-3 * new.abs(),
        _ => false,
    };
    let stored = words(stored);
    let new = words(new);
    ensure!(
        stored.len() == new.len() && stored.iter().zip(&new).all(agree),
        renumbered(format_args!("{} otherwise: {} has another result now", file_of(&item.name), item.name))
    );
    Ok(())
}

fn renumbered(how: std::fmt::Arguments) -> Error {
    Error::input(format_args!("it was begun without a record, as by defrost 0.1.0, which numbered the rows of {how}"))
        .with_hint(format_args!("empty rows count now, and only titles and one header are passed over; {START_ANEW}"))
}

/// Holds one file's items against the record, and tells whether that has any of them.
fn check_unchanged(saved: &Saved, items: impl Iterator<Item = Item>, decoder: &Decoder) -> Result<bool> {
    let mut is_recorded = false;
    for item in items {
        // The table as a whole can't be read, so neither can the rows that were scored.
        if let Content::Unreadable(_) = item.content {
            decoder.decode(&item)?;
        }
        let Some(recorded) = saved.record.digest_of(&item.name) else { continue };
        is_recorded = true;
        if !saved.earlier.done.has(&item.name) {
            continue;
        }
        let digest = match &item.content {
            Content::File(path) => Some(Digest::of_file(path)?),
            _ => decoder.decode(&item).ok().map(|feeds| Digest::of_row(&item, &feeds)),
        };
        ensure!(
            digest == Some(recorded),
            Error::input(format_args!("{} has changed since it was scored, or is read with other options", item.name))
                .with_hint(format_args!("only items that have no result may change; {START_ANEW}"))
        );
    }
    Ok(is_recorded)
}

/// What follows the last whole record will be cut off, so it must be the start of a result of this job.
fn check_tail(saved: &Saved, items: &Items) -> Result<()> {
    let tail = &saved.earlier.tail;
    // A half-written header is checked against the whole one, once that is known.
    let is_header = saved.earlier.len == 0 && matches!(saved.format, Format::Table(_));
    if tail.is_empty() || is_header || (saved.record.is_found && !tail.contains(&b'\n')) {
        return Ok(());
    }
    let without_marks = |text: &[u8]| text.iter().copied().filter(|byte| !b"\"'".contains(byte)).collect::<Vec<u8>>();
    let tail = without_marks(tail);
    let could_start_it = |(_, name): (&Path, String)| {
        let start = match saved.format {
            Format::Table(_) => name,
            Format::JsonLines => format!("{{{ITEM}:{}", serde_json::Value::from(name)),
        };
        tail.iter().zip(without_marks(start.as_bytes())).all(|(&found, expected)| found == expected)
    };
    ensure!(items.files().any(could_start_it), "{FOREIGN}, or it ends in those of another file");
    Ok(())
}
