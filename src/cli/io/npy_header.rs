//! The header of NumPy's file of one array: a Python dictionary with three entries.
//!
//! The crates that read it bring a parser of all Python literals, which takes a tenth of a first build.

use std::fmt;
use std::io::Read;

use anyhow::{Context, Result, bail, ensure};

pub(crate) const MAGIC: &[u8] = b"\x93NUMPY";
/// NumPy's own limit.
const LONGEST_HEADER: usize = 10_000;
/// The values start at a multiple of this many bytes.
const ALIGNMENT: usize = 64;

pub(super) struct Header {
    pub(super) element: Element,
    pub(super) is_column_major: bool,
    pub(super) shape: Vec<usize>,
}

/// An element's type, such as `<f4`.
#[derive(Clone, Copy)]
pub(super) struct Element {
    pub(super) is_big_endian: bool,
    /// NumPy's letter for a kind of number or string.
    pub(super) kind: char,
    /// Characters for a Unicode string, and otherwise bytes.
    pub(super) size: usize,
}

impl Header {
    /// Gives the header and the bytes that it takes.
    pub(super) fn read(reader: &mut impl Read) -> Result<(Self, usize)> {
        const TRUNCATED: &str = "its header is truncated";
        let mut bytes = vec![0; 12];
        reader.read_exact(&mut bytes).context(TRUNCATED)?;
        let (start, text_len) = match bytes.strip_prefix(MAGIC) {
            Some(&[1, _, a, b, ..]) => (10, u16::from_le_bytes([a, b]).into()),
            Some(&[2 | 3, _, a, b, c, d]) => (12, u32::from_le_bytes([a, b, c, d]) as usize),
            _ => bail!("it is not a NumPy array"),
        };
        ensure!((2..=LONGEST_HEADER).contains(&text_len), "its header claims to take {text_len} bytes");
        bytes.resize(start + text_len, 0);
        reader.read_exact(&mut bytes[12..]).context(TRUNCATED)?;

        let text = String::from_utf8_lossy(&bytes[start..]).replace('"', "'").replace(char::is_whitespace, "");
        ensure!(text.matches(['{', '[', '(']).count() <= 2, "it is not an array of plain numbers or strings");
        Ok((Self::parse(&text).context("its header is damaged")?, bytes.len()))
    }

    /// Takes the dictionary without spaces.
    fn parse(text: &str) -> Option<Self> {
        let entries = text.strip_prefix('{')?.strip_suffix('}')?;
        let value = |start: &str, end: &[char]| entries.split_once(start)?.1.split(end).next();
        let is_column_major = match value("'fortran_order':", &[','])? {
            "True" => true,
            "False" => false,
            _ => return None,
        };
        // Python 2 wrote an `L` after each size.
        let sizes =
            value("'shape':(", &[')'])?.split_terminator(',').map(|size| size.trim_end_matches('L').parse().ok());
        Some(Self {
            element: Element::parse(value("'descr':'", &['\''])?)?,
            is_column_major,
            shape: sizes.collect::<Option<_>>()?,
        })
    }

    pub(super) fn to_bytes(&self) -> Result<Vec<u8>> {
        let order = if self.is_column_major { "True" } else { "False" };
        let sizes: String = self.shape.iter().map(|size| format!("{size}, ")).collect();
        let text = format!("{{'descr': '{}', 'fortran_order': {order}, 'shape': ({sizes}), }}", self.element);
        let start = MAGIC.len() + 4;
        let text_len = (start + text.len() + 1).next_multiple_of(ALIGNMENT) - start;
        let padded = format!("{text:0$}\n", text_len - 1);
        Ok([MAGIC, &[1, 0], &u16::try_from(text_len)?.to_le_bytes(), padded.as_bytes()].concat())
    }
}

impl Element {
    fn parse(text: &str) -> Option<Self> {
        let mut rest = text.strip_prefix(['<', '>', '|', '='])?.chars();
        let kind = rest.next()?;
        // Objects may have no size.
        let size = if kind == 'O' { 0 } else { rest.as_str().parse().ok()? };
        Some(Self { is_big_endian: text.starts_with('>'), kind, size })
    }

    pub(super) fn bytes(self) -> usize {
        self.size.saturating_mul(if self.kind == 'U' { size_of::<char>() } else { 1 })
    }
}

impl fmt::Display for Element {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        let has_no_order = self.bytes() == 1 || self.kind == 'S';
        let order = if self.is_big_endian {
            '>'
        } else if has_no_order {
            '|'
        } else {
            '<'
        };
        write!(f, "{order}{}{}", self.kind, self.size)
    }
}
