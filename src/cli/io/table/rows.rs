//! Opens a table, and streams its rows of data.

use std::collections::VecDeque;
use std::io::{Cursor, Read};
use std::sync::Arc;

use anyhow::{Context, Result, ensure};
use encoding_rs::{UTF_8, UTF_16BE, UTF_16LE};

use super::delimiter;
use super::features::with_features;
use super::head::Head;
use super::header::{self, Start};
use super::purpose::Purpose;
use super::records::{Dialect, LONGEST_ROW, Records, Row, count_line_breaks, is_line_break};
use crate::cli::io::{Formats, ending, text};
use crate::error::Error;
use crate::graph::Fact;

/// How many rows tell the delimiter, the header and the decimal mark.
pub(super) const SAMPLE_ROWS: usize = 100;
const SAMPLE_BYTES: u64 = 1 << 18;

/// The rows of data that are not empty. They are numbered from the top of the data, with the empty ones counted.
pub(crate) struct Rows {
    head: Arc<Head>,
    pub(super) dialect: Dialect,
    rows_above: u64,
    sampled: VecDeque<Row>,
    rest: Box<dyn Iterator<Item = Result<Row>>>,
}

impl Rows {
    /// Opens a table that is meant for these tensors, and whose columns `kept` are wanted too.
    pub(crate) fn open(
        file: impl Read + 'static,
        origin: &str,
        tensors: &[(String, Fact)],
        kept: &[String],
        formats: &Formats,
    ) -> Result<Self> {
        let flags = &formats.tables;
        let tensors = with_features(tensors, formats);
        let purpose = Purpose::new(&tensors, kept, flags);
        let (mut text, encoding) = text::stream(file, flags.encoding)?;
        if flags.encoding.is_none() && ![UTF_8, UTF_16LE, UTF_16BE].contains(&encoding) {
            formats.note(format_args!("{origin} is read as {} (see --encoding)", encoding.name()));
        }
        let (sample, whole_lines) = read_sample(&mut text)?;
        let ending = ending(origin.as_ref());
        let is_lines = purpose.has_text && flags.delimiter.is_none() && ending == "txt";
        let declared = declared_delimiter(&sample).filter(|_| !is_lines);
        let dialect = match flags.delimiter.or(declared) {
            _ if is_lines => Dialect::LINES,
            Some(delimiter) => Dialect { delimiter, quotes: flags.quotes, trims: true },
            None => {
                let delimiter = delimiter::find(&sample[..whole_lines], &ending, &purpose)?;
                Dialect { delimiter, quotes: flags.quotes, trims: true }
            }
        };

        let has_text = purpose.has_text;
        let declaration = u64::from(declared.is_some());
        let is_wanted = move |row: &Row| row.number > declaration && !is_empty(row, has_text);
        let records = Records::new(Cursor::new(sample).chain(text), dialect);
        let mut rest = records.filter(move |row| row.as_ref().map_or(true, is_wanted));
        let (start, sampled) = match flags.start_line {
            Some(line) => start_in_line(&mut rest, line, &purpose)?,
            None => find_start(&mut rest, is_lines, &purpose)?,
        };
        let first = sampled.front().context("it has no rows of data")?;
        if start.rows_above > 0 {
            formats.note(format_args!("{origin}: the data starts in line {}", first.line));
        } else if flags.header.is_none() && !is_lines && (has_text || header::counts_from_zero(first)) {
            formats.note(format_args!("{origin}: line {} is read as data (see --header)", first.line));
        }
        let head = Head::new(start.header.as_ref(), &sound(&sampled), dialect.delimiter, &purpose)?;
        let rows_above = start.rows_above.max(declaration);
        Ok(Self { head: Arc::new(head), dialect, rows_above, sampled, rest: Box::new(rest) })
    }

    pub(crate) fn head(&self) -> &Arc<Head> {
        &self.head
    }
}

impl Iterator for Rows {
    type Item = Result<Row>;

    fn next(&mut self) -> Option<Self::Item> {
        let mut row = self.sampled.pop_front().map(Ok).or_else(|| self.rest.next())?;
        if let Ok(row) = &mut row {
            row.number -= self.rows_above;
        }
        Some(row)
    }
}

/// The lines of a text that are not empty, each as a row of one cell that has the line's number.
pub(crate) fn lines(file: impl Read + 'static, formats: &Formats) -> Result<Box<dyn Iterator<Item = Result<Row>>>> {
    let (text, _) = text::stream(file, formats.tables.encoding.or(Some(UTF_8)))?;
    let records = Records::new(text, Dialect::LINES);
    Ok(Box::new(records.filter(|row| !row.as_ref().is_ok_and(|row| row.width() == 0))))
}

/// Gives the start of the text, and how much of that is whole lines. There are a few of them, however long they are.
fn read_sample(text: &mut impl Read) -> Result<(Vec<u8>, usize)> {
    const LEAST_LINES: u64 = 4;
    let mut sample = Vec::new();
    loop {
        let wanted = SAMPLE_BYTES.max(sample.len() as u64);
        let is_all = (text.take(wanted).read_to_end(&mut sample)? as u64) < wanted;
        ensure!(!sample.is_empty(), "the file is empty");
        ensure!(
            !sample.iter().take(2).any(|&byte| byte == 0),
            Error::input("it starts with zero bytes, so it is no text in UTF-8")
                .with_hint("for UTF-16 without a byte order mark, add --encoding utf-16le or --encoding utf-16be")
        );
        if is_all {
            let len = sample.len();
            return Ok((sample, len));
        }
        if count_line_breaks(&sample) >= LEAST_LINES || sample.len() >= LONGEST_ROW {
            let whole_lines = sample.iter().rposition(|&byte| is_line_break(byte)).unwrap_or(0);
            return Ok((sample, whole_lines));
        }
    }
}

/// The delimiter in a first line such as `sep=;`, which is written for Excel.
fn declared_delimiter(sample: &[u8]) -> Option<u8> {
    match sample.strip_prefix(b"sep=")? {
        &[delimiter, end, ..] if is_line_break(end) && !is_line_break(delimiter) => Some(delimiter),
        _ => None,
    }
}

/// Quotation marks make an empty cell a value: an empty text, or the missing number in a table of one column.
fn is_empty(row: &Row, has_text: bool) -> bool {
    row.width() == 0 && !(row.has_quotes && (has_text || row.cells.len() == 1))
}

fn sound<'a>(rows: impl IntoIterator<Item = &'a Row>) -> Vec<&'a Row> {
    rows.into_iter().filter(|row| row.fault.is_none() && row.width() > 0).collect()
}

/// Gives the start of the data, and its first rows.
fn find_start(
    rows: &mut impl Iterator<Item = Result<Row>>,
    is_lines: bool,
    purpose: &Purpose,
) -> Result<(Start, VecDeque<Row>)> {
    let mut sampled: VecDeque<Row> = rows.take(SAMPLE_ROWS).collect::<Result<_>>()?;
    if is_lines && purpose.flags.header.is_none() {
        return Ok((Start::default(), sampled));
    }
    let start = header::find(&sound(&sampled), purpose)?;
    let above = sampled.iter().take_while(|row| row.number <= start.rows_above).count();
    for row in sampled.drain(..above) {
        if let Some(fault) = &row.fault {
            return Err(fault.clone()).context(row.place());
        }
    }
    for row in rows.take(above) {
        sampled.push_back(row?);
    }
    Ok((start, sampled))
}

/// Like [`find_start`], for a user who has named the line.
fn start_in_line(
    rows: &mut impl Iterator<Item = Result<Row>>,
    line: u64,
    purpose: &Purpose,
) -> Result<(Start, VecDeque<Row>)> {
    let mut above = Vec::new();
    let mut sampled = VecDeque::new();
    while sampled.len() < SAMPLE_ROWS
        && let Some(row) = rows.next().transpose()?
    {
        if row.line >= line {
            sampled.push_back(row);
        } else if above.len() < SAMPLE_ROWS {
            above.push(row);
        }
    }
    let header = header::among(&sound(&above), &sound(&sampled), purpose);
    let rows_above = sampled.front().map_or(0, |first| first.number.saturating_sub(1 + first.line - line));
    Ok((Start { header, rows_above }, sampled))
}
