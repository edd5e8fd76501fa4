//! Tells what separates a table's cells.

use std::collections::BTreeMap;

use anyhow::{Result, bail};

use super::cells::{self, Decimal};
use super::purpose::Purpose;
use super::records::{Dialect, Records, Row, UNSPLIT};
use super::rows::SAMPLE_ROWS;
use crate::error::Error;
use crate::graph::Fact;

/// Of two that fit equally well the earlier wins, since the later is more often part of a cell.
const DELIMITERS: [u8; 5] = *b"\t;|, ";

/// A table's first rows, split at one delimiter.
struct Split {
    delimiter: u8,
    /// Those that are neither empty nor faulty.
    rows: Vec<Row>,
}

/// `sample` is the start of the table, in whole lines.
pub(super) fn find(sample: &[u8], ending: &str, purpose: &Purpose) -> Result<u8> {
    let read = |delimiter| {
        let records = Records::new(sample, Dialect { delimiter, quotes: purpose.flags.quotes, trims: true });
        let sound = records.flatten().filter(|row| row.fault.is_none() && row.width() > 0);
        Split { delimiter, rows: sound.take(SAMPLE_ROWS).collect() }
    };
    let usual = if matches!(ending, "tsv" | "tab") { b'\t' } else { b',' };
    if purpose.has_text {
        let others = DELIMITERS.into_iter().filter(|&delimiter| delimiter != usual && delimiter != b' ');
        return among_texts(&read(usual), &others.map(read).collect::<Vec<_>>(), purpose);
    }
    let mut best = usual;
    let mut best_fit = (0, 0);
    for split in DELIMITERS.map(read) {
        let fit = split.fit_for_numbers();
        if fit > best_fit {
            best = split.delimiter;
            best_fit = fit;
        }
    }
    let unsplit = read(UNSPLIT);
    if best == b',' && may_have_decimal_commas(&unsplit, purpose) {
        bail!(
            Error::input("its commas may separate two cells, or start the fraction of one number")
                .with_hint("add --delimiter , or --decimal comma")
        );
    }
    let has_decimal_commas = purpose.flags.decimal == Some(Decimal::Comma);
    let is_one_number = |row: &&Row| {
        let line = row.trimmed(0);
        cells::is_number(line) && (has_decimal_commas || !line.contains(','))
    };
    let single_numbers = unsplit.rows.iter().filter(is_one_number).count();
    Ok(if single_numbers > 0 && single_numbers >= best_fit.0 { UNSPLIT } else { best })
}

/// Whether the rows are like `1,5`, and go to a vector of floats, which takes one number or two equally well.
fn may_have_decimal_commas(unsplit: &Split, purpose: &Purpose) -> bool {
    let takes_any_length =
        |fact: &Fact| fact.dtype.is_float() && fact.rank() == Some(1) && fact.dim(0).size().is_none();
    purpose.flags.decimal.is_none()
        && purpose.mentioned.is_empty()
        && purpose.tensors.iter().all(|(_, fact)| takes_any_length(fact))
        && unsplit.rows.len() > 1
        && unsplit.rows.iter().all(|row| cells::is_number(row.trimmed(0)))
}

/// Any delimiter may be part of a text, so it takes a header, the file's ending or the model to vouch for one.
fn among_texts(usual: &Split, others: &[Split], purpose: &Purpose) -> Result<u8> {
    let all = || [usual].into_iter().chain(others);
    let headed = all().filter_map(|split| Some((split.named_row(purpose)?, split)));
    if let Some((_, split)) = headed.min_by_key(|(row, _)| row.line) {
        return Ok(split.delimiter);
    }
    if usual.delimiter == b'\t' {
        return Ok(b'\t');
    }
    let rows = all().map(|split| split.rows.len()).max().unwrap_or(0);
    let agreeing = |split: &Split| split.commonest_width(|_| true).map_or(0, |(_, rows)| rows);
    let most = all().map(agreeing).max().unwrap_or(0);
    if 2 * most <= rows {
        return Ok(usual.delimiter);
    }
    let best: Vec<&Split> = all().filter(|split| agreeing(split) == most).collect();
    if let [only] = best[..] {
        let width = only.commonest_width(|_| true).map_or(1, |(width, _)| width);
        let has_columns = purpose.mentioned.iter().any(|&column| column != "1")
            || purpose.tensors.iter().any(|(_, fact)| takes_just(width, fact));
        let takes_rows = purpose.tensors.iter().all(|(_, fact)| fact.rank() > Some(1));
        if has_columns || (takes_rows && only.delimiter == usual.delimiter && most == rows) {
            return Ok(only.delimiter);
        }
    }
    let doubted = best.iter().map(|split| split.delimiter).next_back().unwrap_or(usual.delimiter);
    let (shown, argument) = match doubted {
        b'\t' => ("a tab".to_owned(), "tab".to_owned()),
        other => (format!("`{}`", char::from(other)), format!("'{}'", char::from(other))),
    };
    bail!(
        Error::input(format_args!("{shown} may separate its cells, or be part of their texts")).with_hint(
            format_args!("add --delimiter {argument} or another, or --delimiter none if each line is one text")
        )
    )
}

/// Whether a tensor's last axis has this size.
fn takes_just(width: usize, fact: &Fact) -> bool {
    fact.dims.as_ref().and_then(|dims| dims.last()?.size()) == Some(width)
}

impl Split {
    /// How many rows are as wide as most rows of values, and how many hold nothing but numbers.
    fn fit_for_numbers(&self) -> (usize, usize) {
        let Some((width, _)) = self.commonest_width(|row| row.filled().any(cells::is_like_a_value)) else {
            return (0, 0);
        };
        let agreeing = || self.rows.iter().filter(|row| row.cells.len() == width);
        (agreeing().count(), agreeing().filter(|row| row.filled().all(cells::is_number)).count())
    }

    /// The commonest number of cells in the rows that count and are split at all, and how many of them have it.
    fn commonest_width(&self, counts: impl Fn(&Row) -> bool) -> Option<(usize, usize)> {
        let mut rows_by_width = BTreeMap::new();
        for row in self.rows.iter().filter(|row| row.cells.len() > 1 && counts(row)) {
            *rows_by_width.entry(row.cells.len()).or_insert(0) += 1;
        }
        rows_by_width.into_iter().max_by_key(|&(_, rows)| rows)
    }

    /// The row that names a tensor or a column that is asked for, if only titles are above it.
    fn named_row(&self, purpose: &Purpose) -> Option<&Row> {
        const MOST_TITLES: usize = 10;
        let widest = self.rows.iter().map(|row| row.cells.len()).max()?;
        let is_title = |row: &Row| row.filled().count() == 1 || row.cells.len() < widest || row.has_empty_cells();
        let first = self.rows.iter().take(MOST_TITLES).find(|row| purpose.knows_a_name_in(row) || !is_title(row));
        first.filter(|row| purpose.knows_a_name_in(row))
    }
}
