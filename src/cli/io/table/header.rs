//! Finds a table's header, and where its data starts.
//!
//! Only titles and one header are passed over unasked. Every other row is data, so that a fault in it is reported.

use std::collections::HashSet;

use anyhow::{Result, bail};

use super::cells;
use super::purpose::Purpose;
use super::records::Row;
use crate::error::Error;

#[derive(Default)]
pub(super) struct Start {
    pub(super) header: Option<Row>,
    /// How many of the file's rows lie above the data, empty ones included.
    pub(super) rows_above: u64,
}

impl Start {
    fn below_header(header: &Row) -> Self {
        Self { header: Some(uncommented(header)), rows_above: header.number }
    }
}

/// `rows` are the first ones that are neither empty nor faulty.
pub(super) fn find(rows: &[&Row], purpose: &Purpose) -> Result<Start> {
    let stated = purpose.flags.header;
    if stated == Some(false) || rows.is_empty() {
        return Ok(Start::default());
    }
    let width = usual_width(rows);
    let titles = rows.windows(2).take_while(|pair| is_title(pair[0], pair[1], width, purpose)).count();
    if let Some(header) = find_header(rows, titles, width, purpose) {
        return Ok(Start::below_header(header));
    }
    if stated == Some(true) {
        return Ok(Start::below_header(rows[titles]));
    }
    // With no header below it, a title could be a row that has its identifier and lacks its values.
    let has_identifiers = !rows[titles].filled().take(1).all(cells::is_like_a_value);
    let is_plain_title = |row: &Row| !has_identifiers && row.filled().count() == 1 && is_wordy(row);
    let is_skipped = |row: &Row| !purpose.has_text && (is_comment(row) || is_plain_title(row));
    let skipped = rows[..titles].iter().take_while(|row| is_skipped(row)).count();
    let mut doubted = [skipped, titles].into_iter().chain(name_below_a_title(rows, purpose));
    if let Some(index) = doubted.find(|&index| may_be_header(rows[index], &rows[index + 1..], purpose)) {
        let start: Vec<&str> = rows[index].cells.iter().take(4).collect();
        let hint = if index != titles {
            format!("add --start-line {} to pass over it, or --header no", rows[index].line + 1)
        } else {
            "add --header yes or --header no".to_owned()
        };
        let place = rows[index].place();
        bail!(
            Error::input(format_args!("{place} (`{:.60}`) may be a header or data", start.join("`, `")))
                .with_hint(hint)
        );
    }
    let rows_above = if skipped > 0 { rows[skipped].number - 1 } else { 0 };
    Ok(Start { header: None, rows_above })
}

/// The header among the rows above `--start-line`: one with a known name, or else the first of the fullest.
pub(super) fn among(above: &[&Row], data: &[&Row], purpose: &Purpose) -> Option<Row> {
    let rows = above.iter().rev().map(|row| uncommented(row));
    let best = rows.max_by_key(|row| (purpose.knows_a_name_in(row), row.filled().count()))?;
    let is_likely = purpose.knows_a_name_in(&best) || (is_wordy(&best) && best.width() >= usual_width(data));
    purpose.flags.header.unwrap_or(is_likely).then_some(best)
}

/// The row that is the header beyond doubt. The first `titles` rows are too short to be data.
fn find_header<'a>(rows: &[&'a Row], titles: usize, width: usize, purpose: &Purpose) -> Option<&'a Row> {
    let is_named = |index: &usize| is_named_header(&uncommented(rows[*index]), &rows[index + 1..], purpose);
    // The names of groups of columns may stand above those of the columns.
    let is_words = |row: &Row| !purpose.has_text && is_wordy(row);
    let may_name_groups = is_words(rows[titles]) || (is_wordy(rows[titles]) && rows[titles].has_empty_cells());
    let last = if may_name_groups { (titles + 1).min(rows.len() - 1) } else { titles };
    if let Some(index) = (titles..=last).find(is_named) {
        return Some(rows[index]);
    }
    if is_words(rows[titles]) && !repeats_a_word(rows[titles]) {
        return Some(rows[titles]);
    }
    // A header that lacks a name is as short as a title. It has to be found, so that its columns are not shifted.
    let is_short_header = |index: &usize| {
        let row = rows[*index];
        if is_comment(row) && !purpose.has_text {
            return index + 1 == titles && uncommented(row).width() == width;
        }
        let heads_a_pair = width == 2 && !purpose.has_text && rows[index + 1].number == row.number + 1;
        let may_be_words = !purpose.has_text || purpose.flags.header == Some(true);
        may_be_words && is_wordy(row) && (row.filled().count() > 1 || (heads_a_pair && row.cells.len() == 1))
    };
    let index = (0..titles).rfind(is_named).or_else(|| (0..titles).rfind(is_short_header))?;
    Some(rows[index])
}

/// Whether the row's names show it to be the header. One cell that matches an input's name could be data.
fn is_named_header(row: &Row, below: &[&Row], purpose: &Purpose) -> bool {
    let tensors = purpose.tensors_named(row);
    if purpose.is_asked_for(row) || tensors > 1 {
        return true;
    }
    if tensors == 0 {
        return false;
    }
    if purpose.flags.header == Some(true) || row.filled().any(|cell| cell.ends_with("[0]")) {
        return true;
    }
    let has_values = row.filled().any(|cell| cells::is_number(cell) || cells::is_missing(cell));
    !has_values && (purpose.names_a_tensor_exactly(row) || heads_numbers(row, below))
}

/// Whether a row that is no header beyond doubt could still be one.
fn may_be_header(row: &Row, below: &[&Row], purpose: &Purpose) -> bool {
    if purpose.tensors_named(row) > 0 {
        return true;
    }
    if purpose.has_text {
        return heads_numbers(row, below);
    }
    if row.filled().any(cells::is_missing) {
        return false;
    }
    // If all columns are fed, a word among numbers is reported as a fault.
    let has_other_columns = !purpose.mentioned.is_empty();
    is_wordy(row) || counts_columns(row, below) || (has_other_columns && labels_columns(row, below))
}

/// In a single column of text, a title looks like data. The name of the input after an empty row gives it away.
fn name_below_a_title(rows: &[&Row], purpose: &Purpose) -> Option<usize> {
    const MOST_TITLES: usize = 3;
    let is_set_off = |index: usize| rows[index].number > rows[index - 1].number + 1 || is_comment(rows[index - 1]);
    (1..rows.len().min(MOST_TITLES + 1)).find(|&index| is_set_off(index) && purpose.names_a_tensor_exactly(rows[index]))
}

fn is_title(row: &Row, next: &Row, width: usize, purpose: &Purpose) -> bool {
    if is_comment(row) && !purpose.has_text {
        return true;
    }
    if row.filled().take(1).any(|cell| cells::is_number(cell) || cells::is_missing(cell)) {
        return false;
    }
    if width == 1 {
        return !purpose.has_text && is_wordy(next) && next.number > row.number + 1 && !purpose.knows_a_name_in(row);
    }
    let own_width = if purpose.has_text { row.cells.len() } else { row.width() };
    row.filled().count() == 1 || own_width < width
}

/// Titles are narrower than the data and strays are wider, so this is the width that a quarter of the rows reach.
fn usual_width(rows: &[&Row]) -> usize {
    let mut widths: Vec<usize> = rows.iter().map(|row| row.width()).collect();
    widths.sort_unstable();
    widths.get(widths.len() * 3 / 4).copied().unwrap_or(0)
}

/// NumPy writes `# ` before its header, and other programs before their remarks.
fn is_comment(row: &Row) -> bool {
    row.trimmed(0).starts_with("# ")
}

fn uncommented(row: &Row) -> Row {
    let mut row = row.clone();
    if is_comment(&row) {
        let name = row.trimmed(0)["# ".len()..].trim().to_owned();
        row.replace_first_cells(1, &name);
    }
    row
}

/// Whether a row has no values, and is not mostly marks of missing ones.
fn is_wordy(row: &Row) -> bool {
    let missing = row.filled().filter(|cell| cells::is_missing(cell)).count();
    !row.filled().any(cells::is_like_a_value) && 2 * missing < row.filled().count()
}

/// A word that fills most of a row may be its writer's own mark for a missing value.
fn repeats_a_word(row: &Row) -> bool {
    let words = row.filled().count();
    let distinct = row.filled().collect::<HashSet<_>>().len();
    distinct < words && (distinct == 1 || row.filled().skip(1).collect::<HashSet<_>>().len() == 1)
}

/// Whether the row has a word above a column of numbers.
fn heads_numbers(row: &Row, below: &[&Row]) -> bool {
    (0..row.cells.len()).any(|column| {
        let numbers = below.iter().filter(|row| cells::is_number(row.trimmed(column))).count();
        let others = below.iter().filter(|row| !row.trimmed(column).is_empty()).count() - numbers;
        cells::is_word(row.trimmed(column)) && numbers > 0 && others == 0
    })
}

/// Whether a row of numbers looks like pandas's `0,1,2`, or like the wavelengths `400,410,420` above fractions.
fn counts_columns(row: &Row, below: &[&Row]) -> bool {
    let Some(next) = below.first().filter(|_| even_steps(row).is_some()) else { return false };
    let is_fraction = |cell: &str| cell.contains(['.', ',']);
    let is_above_fractions = !row.filled().any(is_fraction) && below.iter().all(|row| row.filled().all(is_fraction));
    let is_unlike_the_next = row.width() > 2 && even_steps(next).is_none();
    if counts_from_zero(row) {
        return is_above_fractions || is_unlike_the_next;
    }
    is_above_fractions && row.width() > 2 && below.len() > 1
}

/// pandas writes such a header for columns that have no names.
pub(super) fn counts_from_zero(row: &Row) -> bool {
    even_steps(row) == Some((0, 1))
}

/// The first number and the step of a row of whole numbers that rise evenly.
fn even_steps(row: &Row) -> Option<(u32, u32)> {
    let numbers: Vec<u32> = row.filled().map(|cell| cell.parse().ok()).collect::<Option<_>>()?;
    let step = numbers.get(1)?.checked_sub(numbers[0])?;
    let is_even = step > 0 && numbers.windows(2).all(|pair| pair[1].checked_sub(pair[0]) == Some(step));
    is_even.then_some((numbers[0], step))
}

/// Whether a row such as `sample,400,410` has a word unlike those below it, and numbers that could name columns.
fn labels_columns(row: &Row, below: &[&Row]) -> bool {
    let without_digits = |cell: &str| cell.replace(|letter: char| letter.is_ascii_digit(), "#").replace("##", "#");
    let stands_out = |column: usize| {
        let cell = row.trimmed(column);
        let is_alike = |other: &&Row| without_digits(other.trimmed(column)) == without_digits(cell);
        !cells::is_like_a_value(cell) && !below.iter().any(is_alike)
    };
    let numbers: Vec<f64> = row.filled().filter_map(cells::number).collect();
    let are_distinct = numbers.iter().map(|number| number.to_bits()).collect::<HashSet<_>>().len() == numbers.len();
    let are_in_order = numbers.is_sorted() || numbers.iter().rev().is_sorted();
    let are_labels = are_distinct && (are_in_order || numbers.iter().all(|number| number.fract() == 0.0));
    !below.is_empty() && !numbers.is_empty() && are_labels && (0..row.width()).any(stands_out)
}
