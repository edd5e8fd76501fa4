//! Text files, in whichever encoding they were saved.

use std::borrow::Cow;

use anyhow::{Result, bail};
use encoding_rs::{Encoding, UTF_8};
use serde_json::Value;

use crate::error::Error;

/// How many characters of a faulty line a message quotes, on each side of the fault.
const QUOTED: usize = 24;

pub(super) fn decode(bytes: &[u8]) -> Cow<'_, str> {
    Encoding::for_label(csv_nose::detect_encoding(bytes).name.as_bytes()).unwrap_or(UTF_8).decode(bytes).0
}

pub(super) fn parse_json(text: &str) -> Result<Value> {
    serde_json::from_str(text).or_else(|error| {
        let line = text.lines().nth(error.line().saturating_sub(1)).unwrap_or_default();
        let start = line.char_indices().map(|(at, _)| at).find(|at| at + QUOTED >= error.column()).unwrap_or(0);
        let near: String = line[start..].chars().take(2 * QUOTED).collect();
        bail!(
            Error::input(format_args!("it is not valid JSON: {error}, near `{}`", near.trim()))
                .with_hint(r#"JSON has no comments or trailing commas, and takes "NaN" and all text in double quotes"#)
        )
    })
}
