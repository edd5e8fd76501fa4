//! Splits text into rows of cells.
//!
//! The CSV parser accepts any text, so that a stray quotation mark would swallow the rows below it. Each cell is therefore
//! held against the text that it was made from. A row with a fault ends with its line, and the next rows are read as usual.

use std::borrow::Cow;
use std::io::Read;

use anyhow::{Result, ensure};
use csv::StringRecord;
use csv_core::{ReadFieldResult, Reader, ReaderBuilder};

use crate::error::Error;

/// The delimiter of a table with one cell in each line.
pub(super) const UNSPLIT: u8 = b'\n';
/// Bounds the memory that a quotation mark without a partner can take.
pub(super) const LONGEST_ROW: usize = 128 << 20;
/// The least that is read at a time.
const BLOCK: usize = 64 << 10;
/// Python's `csv` module writes the first of these on Windows, if its file translates line breaks.
const LINE_BREAKS: [&[u8]; 4] = [b"\r\r\n", b"\r\n", b"\r", b"\n"];
/// Files that have been joined into one keep these at the starts of their first rows.
const BYTE_ORDER_MARK: &[u8] = "\u{feff}".as_bytes();

#[derive(Clone, Copy)]
pub(super) struct Dialect {
    pub(super) delimiter: u8,
    /// Whether quotation marks enclose cells. Unless the user has said, they do where they enclose no whole rows.
    pub(super) quotes: Option<bool>,
    /// Whether the spaces around a cell, outside its quotation marks, are dropped.
    pub(super) trims: bool,
}

impl Dialect {
    /// Each line is one cell, just as it is written.
    pub(super) const LINES: Self = Self { delimiter: UNSPLIT, quotes: Some(false), trims: false };
}

#[derive(Clone, Default)]
pub(crate) struct Row {
    /// Counts from 1. Empty rows have their numbers too.
    pub(crate) number: u64,
    pub(super) line: u64,
    last_line: u64,
    pub(crate) cells: StringRecord,
    pub(super) has_quotes: bool,
    /// Why the cells can't be trusted.
    pub(crate) fault: Option<Error>,
}

impl Row {
    pub(super) fn of(cells: Vec<String>) -> Self {
        Self { cells: cells.into(), ..Self::default() }
    }

    /// Puts one cell in the place of the first `count`.
    pub(super) fn replace_first_cells(&mut self, count: usize, cell: &str) {
        self.cells = std::iter::once(cell).chain(self.cells.iter().skip(count)).collect();
    }

    /// Where the row is, for messages.
    pub(crate) fn place(&self) -> String {
        if self.last_line > self.line {
            return format!("lines {} to {}", self.line, self.last_line);
        }
        format!("line {}", self.line)
    }

    /// A cell without the spaces around it; empty if the row is too short.
    pub(super) fn trimmed(&self, column: usize) -> &str {
        self.cells.get(column).map_or("", |cell| cell.trim())
    }

    pub(super) fn filled(&self) -> impl Iterator<Item = &str> {
        self.cells.iter().map(|cell| cell.trim()).filter(|cell| !cell.is_empty())
    }

    pub(super) fn has_empty_cells(&self) -> bool {
        self.filled().count() < self.cells.len()
    }

    /// The number of cells up to the last one that is not empty.
    pub(super) fn width(&self) -> usize {
        self.cells.len() - self.cells.iter().rev().take_while(|cell| cell.trim().is_empty()).count()
    }
}

/// All rows of a text, empty ones too. They end at the first error.
pub(super) struct Records<R> {
    /// `None` once all has been read.
    source: Option<R>,
    dialect: Dialect,
    parser: Reader,
    text: Vec<u8>,
    /// Where the next row starts in `text`.
    start: usize,
    /// The parser's output.
    cell: Vec<u8>,
    /// The bytes and the cells of the last row, which the next is likely to have too.
    last_size: (usize, usize),
    rows_read: u64,
    lines_read: u64,
}

impl<R: Read> Records<R> {
    pub(super) fn new(source: R, dialect: Dialect) -> Self {
        Self {
            source: Some(source),
            dialect,
            parser: ReaderBuilder::new().delimiter(dialect.delimiter).quoting(dialect.quotes != Some(false)).build(),
            text: Vec::new(),
            start: 0,
            cell: Vec::new(),
            last_size: (0, 0),
            rows_read: 0,
            lines_read: 0,
        }
    }

    fn read_row(&mut self) -> Result<Option<Row>> {
        loop {
            if self.source.is_none() && self.start == self.text.len() {
                return Ok(None);
            }
            if let Some((mut row, end)) = self.split() {
                let rest = &self.text[end..];
                // A line break of several bytes may not have been read to its end.
                if self.source.is_none() || rest.len() >= LINE_BREAKS[0].len() {
                    // NumPy's `# ` before a header is no cell of its own, though a space follows it.
                    if self.dialect.delimiter == b' ' && row.cells.len() > 1 && &row.cells[0] == "#" {
                        row.replace_first_cells(2, &format!("# {}", &row.cells[1]));
                    }
                    row.number = self.rows_read + 1;
                    row.line = self.lines_read + 1;
                    row.last_line = row.line + count_line_breaks(&self.text[self.start..end]);
                    self.last_size = (row.cells.as_slice().len(), row.cells.len());
                    self.rows_read = row.number;
                    self.lines_read = row.last_line;
                    self.start = end + line_break_len(rest);
                    return Ok(Some(row));
                }
            }
            self.read_more()?;
        }
    }

    /// At the end of the source, makes sure that the text ends in a line break.
    fn read_more(&mut self) -> Result<()> {
        self.text.drain(..self.start);
        self.start = 0;
        let is_too_long = self.text.len() >= LONGEST_ROW;
        let Some(source) = self.source.as_mut().filter(|_| !is_too_long) else {
            ensure!(self.text.is_empty(), "line {} is longer than {} MiB", self.lines_read + 1, LONGEST_ROW >> 20);
            return Ok(());
        };
        let wanted = self.text.len().max(BLOCK);
        if source.take(wanted as u64).read_to_end(&mut self.text)? < wanted {
            self.source = None;
            if self.text.last().is_some_and(|&last| !is_line_break(last)) {
                self.text.push(b'\n');
            }
        }
        self.cell.resize(self.text.len(), 0);
        Ok(())
    }

    /// The next row and the place of the line break that ends it, or `None` if that takes more text.
    fn split(&mut self) -> Option<(Row, usize)> {
        let Dialect { delimiter, quotes, trims } = self.dialect;
        let is_padding = |byte: u8| trims && (byte == b' ' || (byte == b'\t' && delimiter != b'\t'));
        let has_all_text = self.source.is_none() || self.text.len() - self.start >= LONGEST_ROW;
        let (bytes, cells) = self.last_size;
        let mut row = Row { cells: StringRecord::with_capacity(bytes + bytes / 8, cells), ..Row::default() };
        let mut at = self.start;
        self.parser.reset();
        loop {
            at += self.text[at..].iter().position(|&byte| !is_padding(byte))?;
            let rest = &self.text[at..];
            // The parser would drop the mark too, but would hide a quotation mark or a line break behind it.
            if row.cells.is_empty() && rest.starts_with(BYTE_ORDER_MARK) {
                at += BYTE_ORDER_MARK.len();
                continue;
            }
            // The parser would pass over an empty line, and not count it.
            if is_line_break(rest[0]) {
                if delimiter != b' ' {
                    row.cells.push_field("");
                }
                return Some((row, at));
            }
            let is_quoted = rest[0] == b'"' && quotes != Some(false);
            let (outcome, read, written) = self.parser.read_field(rest, &mut self.cell);
            if !matches!(outcome, ReadFieldResult::Field { .. }) {
                return if is_quoted && has_all_text { self.cut_short(row, at, unclosed) } else { None };
            }
            let source = &rest[..read - 1];
            let mut cell = &self.cell[..written];
            if is_quoted {
                let Some(enclosed) = enclosed_part(cell, source) else { return self.cut_short(row, at, unclosed) };
                if quotes.is_none() && encloses_rows(enclosed, delimiter, row.cells.len(), &rest[read - 1..]) {
                    return self.cut_short(row, at, swallows_rows);
                }
                cell = enclosed;
                row.has_quotes = true;
            }
            let cell = String::from_utf8_lossy(cell);
            if matches!(cell, Cow::Owned(_)) {
                row.fault = Some(Error::input("it is not valid UTF-8").with_hint("--encoding names another encoding"));
            }
            row.cells.push_field(if trims && !is_quoted { cell.trim() } else { &cell });
            at += read;
            if is_line_break(self.text[at - 1]) {
                return Some((row, at - 1));
            }
        }
    }

    /// Ends a row with the line of its faulty cell, which starts at `at`.
    fn cut_short(&self, mut row: Row, at: usize, fault: fn(usize) -> Error) -> Option<(Row, usize)> {
        let end = at + self.text[at..].iter().position(|&byte| is_line_break(byte))?;
        row.cells.push_field(&String::from_utf8_lossy(&self.text[at..end]));
        row.fault = Some(fault(row.cells.len()));
        Some((row, end))
    }
}

impl<R: Read> Iterator for Records<R> {
    type Item = Result<Row>;

    fn next(&mut self) -> Option<Self::Item> {
        let row = self.read_row();
        if row.is_err() {
            self.source = None;
            self.start = self.text.len();
        }
        row.transpose()
    }
}

fn unclosed(column: usize) -> Error {
    Error::input(format_args!("the quote that opens column {column} is not closed at the end of a cell"))
        .with_hint("close it, and double the quotation marks inside the cell; --quotes no reads them all as text")
}

fn swallows_rows(column: usize) -> Error {
    Error::input(format_args!("the quote that opens column {column} encloses lines that look like rows"))
        .with_hint("add --quotes yes if they are one cell, or --quotes no if quotation marks are text")
}

/// A quoted cell without the spaces after its closing mark, if `source` is just that text in quotation marks.
fn enclosed_part<'a>(cell: &'a [u8], source: &[u8]) -> Option<&'a [u8]> {
    let quoted = source.trim_ascii_end();
    let enclosed = &cell[..cell.len().checked_sub(source.len() - quoted.len())?];
    let is_exact = quoted.ends_with(b"\"") && quoted.len() == enclosed.len() + count(enclosed, b'"') + 2;
    is_exact.then_some(enclosed)
}

/// Whether a quoted cell spans three lines or more, each of which would be a whole row if the two marks were strays.
fn encloses_rows(cell: &[u8], delimiter: u8, cells_before: usize, after: &[u8]) -> bool {
    let lines = || cell.split(|&byte| byte == b'\n');
    if lines().count() < 3 {
        return false;
    }
    let cells_after = after.iter().take_while(|&&byte| !is_line_break(byte)).filter(|&&byte| byte == delimiter).count();
    let mut delimiters: Vec<usize> = lines().map(|line| count(line, delimiter)).collect();
    let last = delimiters.len() - 1;
    delimiters[0] += cells_before;
    delimiters[last] += cells_after;
    let in_a_row = cells_before + cells_after;
    in_a_row > 0 && delimiters.iter().all(|&in_line| in_line == in_a_row)
}

fn count(text: &[u8], wanted: u8) -> usize {
    text.iter().filter(|&&byte| byte == wanted).count()
}

pub(super) fn is_line_break(byte: u8) -> bool {
    byte == b'\n' || byte == b'\r'
}

/// The length of the line break that the text starts with, or 0.
fn line_break_len(text: &[u8]) -> usize {
    LINE_BREAKS.iter().find(|line_break| text.starts_with(line_break)).map_or(0, |line_break| line_break.len())
}

pub(super) fn count_line_breaks(mut text: &[u8]) -> u64 {
    let mut breaks = 0;
    while let Some(at) = memchr::memchr2(b'\n', b'\r', text) {
        text = &text[at + line_break_len(&text[at..])..];
        breaks += 1;
    }
    breaks
}

#[cfg(test)]
mod tests {
    use super::*;

    const COMMAS: Dialect = Dialect { delimiter: b',', quotes: Some(true), trims: true };

    fn random_text(rng: &mut fastrand::Rng, len: usize) -> String {
        (0..len).map(|_| rng.choice(['a', 'é', ' ', ',', '"', '\n', '\r', '\t']).unwrap()).collect()
    }

    #[test]
    fn quoted_cells_come_back_as_they_were_written_across_blocks() {
        let mut rng = fastrand::Rng::with_seed(1);
        let mut rows = Vec::new();
        let mut text = String::new();
        while text.len() < 5 * BLOCK {
            let cells: Vec<String> = [0, 3, 9].map(|len| random_text(&mut rng, len)).into();
            let quoted: Vec<String> = cells.iter().map(|cell| format!("\"{}\"", cell.replace('"', "\"\""))).collect();
            text += &quoted.join(rng.choice([",", ", ", " ,"]).unwrap());
            text += rng.choice(["\n", "\r\n", "\r", "\r\r\n"]).unwrap();
            rows.push(cells);
        }
        let read: Vec<_> = Records::new(text.as_bytes(), COMMAS).map(|row| row.unwrap().cells).collect();
        assert_eq!(read, rows);
    }

    #[test]
    fn every_line_of_any_text_belongs_to_one_row() {
        let mut rng = fastrand::Rng::with_seed(2);
        for _ in 0..500 {
            let text = random_text(&mut rng, 30) + "\n";
            let delimiter = rng.choice([b',', b' ', b'\t', UNSPLIT]).unwrap();
            let mut lines = 0;
            for row in Records::new(text.as_bytes(), Dialect { delimiter, quotes: None, ..COMMAS }) {
                let row = row.unwrap();
                assert_eq!(row.line, lines + 1, "{text:?}");
                lines = row.last_line;
            }
            assert_eq!(lines, count_line_breaks(text.as_bytes()), "{text:?}");
        }
    }
}
