//! Text files, in whichever encoding they were saved.

use std::borrow::Cow;
use std::io::{BufRead, BufReader, Cursor, Read};

use anyhow::{Result, bail};
use chardetng::{EncodingDetector, Iso2022JpDetection, Utf8Detection};
use encoding_rs::{Encoding, UTF_8};
use encoding_rs_io::DecodeReaderBytesBuilder;
use serde::de::DeserializeOwned;

use crate::error::Error;

/// How many characters of a faulty line a message quotes, on each side of the fault.
const QUOTED: usize = 24;
/// How much of a stream's start tells its encoding.
const SAMPLE_BYTES: u64 = 1 << 18;

pub(super) fn decode(bytes: &[u8]) -> Cow<'_, str> {
    guess_encoding(bytes).decode(bytes).0
}

/// Gives a stream as UTF-8, and the encoding that it has. A byte order mark overrules the stated encoding.
///
/// UTF-8 passes through unchecked, so that a stray byte can be reported and is not replaced.
pub(super) fn stream(
    file: impl Read + 'static,
    stated: Option<&'static Encoding>,
) -> Result<(Box<dyn Read>, &'static Encoding)> {
    let mut file = BufReader::new(file);
    let mut sample = Vec::new();
    file.by_ref().take(SAMPLE_BYTES).read_to_end(&mut sample)?;
    // A sample that ends with a line does not end inside a character.
    file.by_ref().take(SAMPLE_BYTES).read_until(b'\n', &mut sample)?;
    let marked = Encoding::for_bom(&sample).map(|(encoding, _)| encoding);
    let encoding = marked.or(stated).unwrap_or_else(|| guess_encoding(&sample));
    let text = DecodeReaderBytesBuilder::new()
        .encoding((encoding != UTF_8).then_some(encoding))
        .utf8_passthru(true)
        .strip_bom(true)
        .build(Cursor::new(sample).chain(file));
    Ok((Box::new(text), encoding))
}

fn guess_encoding(bytes: &[u8]) -> &'static Encoding {
    // The detector rules out UTF-8 at the first stray byte, which would garble all the sound text around that byte.
    let sound = bytes.utf8_chunks().flat_map(|chunk| chunk.valid().chars()).filter(|letter| !letter.is_ascii());
    let strays = bytes.utf8_chunks().filter(|chunk| !chunk.invalid().is_empty());
    if sound.count() >= strays.count() {
        return UTF_8;
    }
    let mut detector = EncodingDetector::new(Iso2022JpDetection::Deny);
    detector.feed(bytes, true);
    detector.guess(None, Utf8Detection::Deny)
}

pub(super) fn parse_json<T: DeserializeOwned>(text: &str) -> Result<T> {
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
