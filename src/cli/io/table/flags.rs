//! The flags that say how tables are read and written.

use anyhow::{Context, Result, bail};
use clap::Args;
use clap::builder::BoolishValueParser;
use encoding_rs::Encoding;

use super::cells::Decimal;
use super::columns::Selection;
use super::records::UNSPLIT;

#[derive(Args, Clone, Default)]
#[command(next_help_heading = "Tables")]
pub(crate) struct Tables {
    /// The columns that make an input, by name or by number from 1, such as age,height or x=2..65
    #[arg(long, value_name = "[NAME=]COLUMNS")]
    pub(super) columns: Vec<Selection>,
    /// Whether a row above the data names the columns [default: told by the file]
    #[arg(long, value_name = "yes|no", value_parser = BoolishValueParser::new(), hide_possible_values = true)]
    pub(super) header: Option<bool>,
    /// The line in which the data starts [default: the one below the header]
    #[arg(long, value_name = "LINE", value_parser = clap::value_parser!(u64).range(1..))]
    pub(super) start_line: Option<u64>,
    /// What separates the cells: one character, `tab`, `space` or `none` [default: told by the file]
    #[arg(long, value_name = "CHARACTER", value_parser = parse_delimiter)]
    pub(super) delimiter: Option<u8>,
    /// Whether quotation marks enclose cells, or are text like any other [default: they enclose cells]
    #[arg(long, value_name = "yes|no", value_parser = BoolishValueParser::new(), hide_possible_values = true)]
    pub(super) quotes: Option<bool>,
    /// The mark before a number's fraction [default: told by the file]
    #[arg(long, value_name = "MARK")]
    pub(super) decimal: Option<Decimal>,
    /// The encoding of the text, such as utf-8, utf-16le or windows-1252 [default: told by the file]
    #[arg(long, value_name = "NAME", value_parser = parse_encoding)]
    pub(super) encoding: Option<&'static Encoding>,
    /// Write cells as they are, without the apostrophe that keeps a spreadsheet from taking them for formulas
    #[arg(long)]
    pub(crate) verbatim: bool,
    #[arg(skip)]
    pub(super) is_for_references: bool,
}

impl Tables {
    pub(in crate::cli::io) fn of_outputs(&self) -> Self {
        Self { columns: Vec::new(), is_for_references: true, ..self.clone() }
    }

    /// Only the flags that are likely to hold for all of a user's files.
    pub(super) fn without_layout(&self) -> Self {
        Self { decimal: self.decimal, encoding: self.encoding, ..Self::default() }
    }
}

fn parse_delimiter(text: &str) -> Result<u8> {
    match text.as_bytes() {
        b"tab" | br"\t" => Ok(b'\t'),
        b"space" => Ok(b' '),
        b"none" => Ok(UNSPLIT),
        &[character] => Ok(character),
        _ => bail!("it must be one ASCII character, `tab`, `space` or `none`"),
    }
}

fn parse_encoding(name: &str) -> Result<&'static Encoding> {
    Encoding::for_label_no_replacement(name.as_bytes()).context("it must be a name such as utf-8 or windows-1252")
}
