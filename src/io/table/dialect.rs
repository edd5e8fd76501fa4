//! Splits a table's file into rows of cells.

use std::io::{Cursor, Read};
use std::iter;

use anyhow::{Context, Result, ensure};
use csv::{ReaderBuilder, StringRecord, Terminator, Trim};
use csv_nose::{Metadata, Sniffer};
use encoding_rs::Encoding;
use encoding_rs_io::DecodeReaderBytesBuilder;

use super::Row;

/// How much of a file's start tells its encoding and its delimiter.
const SAMPLE_BYTES: u64 = 1 << 18;

pub(super) type Records = Box<dyn Iterator<Item = Result<Row>>>;

/// Gives the delimiter, and the rows that are not blank. A line break as the delimiter means that lines are not split.
pub(super) fn records(mut file: impl Read + 'static, delimiter: Option<u8>, has_text: bool) -> Result<(u8, Records)> {
    let mut sample = Vec::new();
    file.by_ref().take(SAMPLE_BYTES).read_to_end(&mut sample)?;
    ensure!(!sample.is_empty(), "the file is empty");
    let sniffed = sniff(&sample, has_text).context("it is not a table")?;
    let delimiter = delimiter.unwrap_or(sniffed.dialect.delimiter);
    let line_end = if sample.contains(&b'\r') && !sample.contains(&b'\n') { b"\r" } else { b"\n" };
    // UTF-8 passes through, so that a stray byte is an error and is not replaced.
    let encoding = Encoding::for_label(sniffed.encoding.name.as_bytes()).filter(|_| !sniffed.encoding.is_utf8);
    let mut decoder = DecodeReaderBytesBuilder::new();
    let text = decoder.encoding(encoding).utf8_passthru(true).strip_bom(true).build(Cursor::new(sample).chain(file));

    let mut builder = ReaderBuilder::new();
    builder.has_headers(false).flexible(true).trim(Trim::All).terminator(Terminator::Any(line_end[0]));
    if delimiter == b'\n' {
        builder.delimiter(0).quoting(false)
    } else {
        builder.delimiter(delimiter)
    };
    let (mut reader, mut record) = (builder.from_reader(text.chain(&line_end[..])), StringRecord::new());
    let rows = iter::from_fn(move || match reader.read_record(&mut record) {
        Ok(is_read) => is_read.then(|| {
            // NumPy separates cells by spaces, and writes `#` before its header.
            let cells = record.iter().filter(|cell| delimiter != b' ' || !matches!(*cell, "" | "#")).map(str::to_owned);
            // A record's own position is before the blank lines above it, so this counts back from its end.
            let end = reader.position();
            Ok(Row { line: (end.line() - 1).max(end.record()), cells: cells.collect() })
        }),
        Err(error) => Some(Err(error.into())),
    });
    Ok((delimiter, Box::new(rows.filter(|row| !row.as_ref().is_ok_and(|row| row.width() == 0)))))
}

/// Decimal commas make a table of numbers look as regular when it is split at them, so other delimiters go first.
fn sniff(sample: &[u8], has_text: bool) -> csv_nose::Result<Metadata> {
    let with = |delimiter: u8| Sniffer::new().delimiter(delimiter).sniff_bytes(sample);
    let splits_all = |table: &Metadata| table.num_fields > 1 && table.dialect.header.num_preamble_rows == 0;
    if !has_text && let Some(table) = b";\t".iter().flat_map(|&delimiter| with(delimiter)).find(splits_all) {
        return Ok(table);
    }
    match Sniffer::new().sniff_bytes(sample)? {
        table if b",;\t|".contains(&table.dialect.delimiter) => Ok(table),
        table if table.dialect.delimiter == b' ' && !has_text => Ok(table),
        _ => with(b','),
    }
}
