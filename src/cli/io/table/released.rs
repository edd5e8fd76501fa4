//! How release 0.1.0 numbered a table's rows, which results that it began go by.
//!
//! It left empty rows out of the count, let a stray quotation mark join rows, and passed over every row of words above
//! the data. Its results name rows by number alone, so they can be resumed only if each row has the same number today.

use std::fs::File;
use std::io::{BufRead, BufReader};
use std::path::Path;

use anyhow::Result;
use csv::{ReaderBuilder, Terminator, Trim};

use super::cells;
use super::purpose::Purpose;
use super::records::{Row, UNSPLIT};
use super::rows::{Rows, SAMPLE_ROWS};
use crate::cli::io::{Formats, text};
use crate::graph::Fact;

pub(crate) enum Numbering {
    Same,
    /// The numbers are the same only if `--header` was given as it is now, or only if it was not.
    DependsOnHeader,
    /// With the place of the first row whose number differs.
    Differs(String),
}

/// The arguments are as for [`Rows::open`].
pub(crate) fn numbering(
    path: &Path,
    tensors: &[(String, Fact)],
    kept: &[String],
    formats: &Formats,
) -> Result<Numbering> {
    let purpose = Purpose::new(tensors, kept, &formats.tables);
    let first_difference = |header| {
        let today = Rows::open(File::open(path)?, &path.display().to_string(), tensors, kept, formats)?;
        let released = released_rows(path, &today, header, &purpose)?;
        first_difference(today, released)
    };
    let as_given = first_difference(formats.tables.header)?;
    let by_default = if formats.tables.header.is_some() { first_difference(None)? } else { as_given.clone() };
    Ok(match (as_given, by_default) {
        (None, None) => Numbering::Same,
        (Some(place), Some(_)) => Numbering::Differs(place),
        _ => Numbering::DependsOnHeader,
    })
}

fn first_difference(today: Rows, mut released: impl Iterator<Item = Row>) -> Result<Option<String>> {
    // The two readings differ in what they keep of spaces and quotation marks.
    let letters = |row: &Row| row.cells.as_slice().replace(|letter: char| !letter.is_alphanumeric(), "");
    for (number, row) in (1..).zip(today) {
        let row = row?;
        let is_same = match released.next() {
            Some(earlier) => row.number == number && letters(&earlier) == letters(&row),
            None => row.width() == 0,
        };
        if !is_same {
            return Ok(Some(row.place()));
        }
    }
    Ok(released.next().map(|_| "the first line".to_owned()))
}

fn released_rows(
    path: &Path,
    today: &Rows,
    header: Option<bool>,
    purpose: &Purpose,
) -> Result<impl Iterator<Item = Row> + use<>> {
    let is_lines = !today.dialect.trims;
    let (text, _) = text::stream(File::open(path)?, purpose.flags.encoding)?;
    let mut text = BufReader::with_capacity(1 << 18, text);
    let start = text.fill_buf()?;
    let line_break = if start.contains(&b'\r') && !start.contains(&b'\n') { b'\r' } else { b'\n' };
    let delimiter = if today.dialect.delimiter == UNSPLIT { 0 } else { today.dialect.delimiter };
    let reader = ReaderBuilder::new()
        .has_headers(false)
        .flexible(true)
        .trim(Trim::All)
        .terminator(Terminator::Any(line_break))
        .delimiter(delimiter)
        .quoting(!is_lines)
        .from_reader(text);
    let rows = reader.into_byte_records().map_while(Result::ok).map(move |record| {
        let cells = record.iter().map(|cell| String::from_utf8_lossy(cell).into_owned());
        Row::of(cells.filter(|cell| delimiter != b' ' || !matches!(cell.as_str(), "" | "#")).collect())
    });
    let mut rows = rows.filter(|row| row.width() > 0);
    let sample: Vec<Row> = rows.by_ref().take(SAMPLE_ROWS).collect();
    let above = rows_above_data(&sample, header.or(is_lines.then_some(false)), purpose);
    Ok(sample.into_iter().skip(above).chain(rows))
}

fn rows_above_data(sample: &[Row], header: Option<bool>, purpose: &Purpose) -> usize {
    if header == Some(false) {
        return 0;
    }
    let mut widths: Vec<usize> = sample.iter().map(Row::width).collect();
    widths.sort_unstable();
    let width = widths.get(widths.len() * 3 / 4).copied().unwrap_or(0);
    let is_title = |row: &Row| {
        let is_narrow = if purpose.has_text { row.filled().count() == 1 && width > 1 } else { row.width() < width };
        is_narrow && !row.filled().take(1).any(cells::is_number)
    };
    let is_wordy = |row: &Row| !purpose.has_text && !row.filled().any(cells::is_like_a_value);
    let titles = sample.iter().take_while(|row| is_title(row)).count();
    let mut above = sample.iter().take_while(|row| is_title(row) || is_wordy(row)).count();
    if above == sample.len() {
        above = above.min(titles + 1);
    }
    let named = (0..sample.len().min(above + 1)).filter(|&index| purpose.knows_a_name_in(&sample[index]));
    match named.max_by_key(|&index| sample[index].filled().count()) {
        Some(index) => above.max(index + 1),
        None if above > titles => above,
        None if header == Some(true) => titles + 1,
        None if purpose.has_text => 0,
        None => titles,
    }
}
