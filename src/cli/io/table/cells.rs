//! The value in a cell.

use anyhow::{Result, bail};
use clap::ValueEnum;
use serde_json::Value;

use crate::error::Error;
use crate::tensor::DType;

/// What programs and people write for a value that they lack.
const MISSING: [&str; 15] =
    ["na", "n/a", "n.a.", "#n/a", "<na>", "null", "nil", "none", "missing", "\\n", "?", ".", "-", "--", "\u{2013}"];
const WRITE_NAN: &str = "write NaN for a missing number";

#[derive(Clone, Copy, Debug, PartialEq, Eq, ValueEnum)]
pub(super) enum Decimal {
    Point,
    Comma,
}

impl Decimal {
    /// The mark that a cell shows beyond doubt: `0,5` does, and `1,234` does not.
    pub(super) fn shown_by(cell: &str) -> Option<Self> {
        Self::in_number(cell).filter(|_| !may_be_thousands(cell))
    }

    fn in_number(cell: &str) -> Option<Self> {
        let mark = if cell.contains(',') { Self::Comma } else { cell.contains('.').then_some(Self::Point)? };
        is_number(cell).then_some(mark)
    }
}

fn may_be_thousands(cell: &str) -> bool {
    let parts = cell.trim_start_matches(['-', '+']).split_once(['.', ',']);
    parts.is_some_and(|(whole, rest)| {
        (1..=3).contains(&whole.len()) && !whole.starts_with('0') && rest.len() == 3 && rest.parse::<u16>().is_ok()
    })
}

/// Takes either decimal mark, and the minus sign of typography.
fn plain(cell: &str) -> String {
    cell.replacen(',', ".", 1).replace('\u{2212}', "-")
}

pub(super) fn number(cell: &str) -> Option<f64> {
    plain(cell).parse().ok()
}

pub(super) fn is_number(cell: &str) -> bool {
    number(cell).is_some()
}

/// Whether a cell stands for a missing value, or is a spreadsheet's error such as `#DIV/0!`.
pub(super) fn is_missing(cell: &str) -> bool {
    is_left_out(cell) || (cell.starts_with('#') && cell.ends_with(['!', '?']))
}

/// Whether a cell is a mark such as `NA`.
pub(super) fn is_left_out(cell: &str) -> bool {
    MISSING.iter().any(|word| cell.eq_ignore_ascii_case(word))
}

/// Whether a cell was meant as a value, even if it is spelt in a way that can't be read.
pub(super) fn is_like_a_value(cell: &str) -> bool {
    let digits = cell.trim_start_matches(['-', '+', '(', '.', '$', '€', '£']);
    digits.starts_with(|first: char| first.is_numeric()) || is_number(cell) || truth(cell).is_some()
}

/// Whether a cell could be a name or a unit.
pub(super) fn is_word(cell: &str) -> bool {
    !cell.is_empty() && !is_like_a_value(cell) && !is_missing(cell)
}

fn truth(cell: &str) -> Option<bool> {
    [true, false].into_iter().find(|value| cell.eq_ignore_ascii_case(if *value { "true" } else { "false" }))
}

/// A finite number with a decimal point or none, if the point can't be a separator of thousands.
pub(super) fn plain_float(cell: &str, decimal: Option<Decimal>) -> Option<f32> {
    let is_beyond_doubt = decimal == Some(Decimal::Point) || !may_be_thousands(cell);
    cell.parse().ok().filter(|number: &f32| number.is_finite() && is_beyond_doubt)
}

/// The cell as the JSON literal of that type. `decimal` is the table's mark, if that is known.
pub(super) fn literal(cell: &str, dtype: DType, decimal: Option<Decimal>) -> Result<Value> {
    if dtype == DType::String {
        return Ok(cell.into());
    }
    let cell = cell.trim();
    match (dtype, truth(cell)) {
        (DType::Bool, Some(truth)) => return Ok(truth.into()),
        (DType::Bool, None) if matches!(cell, "0" | "1") => return Ok((cell == "1").into()),
        (DType::Bool, None) => bail!("`{cell:.40}` is not true or false"),
        (_, Some(truth)) => return Ok(u8::from(truth).into()),
        _ if cell.is_empty() => bail!(Error::input("it is empty").with_hint(WRITE_NAN)),
        _ => {}
    }
    let text = plain(cell);
    let Ok(number) = text.parse::<f64>() else {
        let hint = if is_missing(cell) {
            WRITE_NAN
        } else if is_like_a_value(cell) {
            "save numbers without units or separators of thousands"
        } else {
            "--columns picks the columns to feed"
        };
        bail!(Error::input(format_args!("`{cell:.40}` is not a number")).with_hint(hint));
    };
    if cell.contains(['.', ',']) && may_be_thousands(cell) && Decimal::in_number(cell) != decimal {
        bail!(
            Error::input(format_args!("the mark in `{cell}` may start a fraction or separate thousands"))
                .with_hint("add --decimal point or --decimal comma, and save numbers without separators of thousands")
        );
    }
    Ok(match (text.parse::<i64>(), text.parse::<u64>()) {
        // An integer would lose the sign of -0.
        (Ok(0), _) => number.into(),
        (Ok(integer), _) => integer.into(),
        (_, Ok(integer)) => integer.into(),
        _ if number.is_finite() => number.into(),
        _ if text.ends_with(|last: char| last.is_ascii_digit()) => bail!("`{cell:.40}` is too large"),
        _ => text.into(),
    })
}
