//! Turns protobuf's text format into its binary one, skipping the fields that our messages leave out.
//!
//! The crates that parse this format refuse unknown fields, and recurse without a limit.

use prost::encoding::{WireType, encode_key, encode_varint};

use super::proto::DataType;
use crate::error::{Error, Result, bail, ensure};

/// The depth of messages inside each other.
const DEEPEST: usize = 64;

enum Kind {
    Message(&'static str),
    Bytes,
    Integer,
    Fixed32,
    Bool,
    Float,
    Double,
    DataType,
}

/// Each field's message, name, number and kind, sorted.
const FIELDS: &[(&str, &str, u32, Kind)] = &include!("../../../proto/generated/tensorflow_fields.rs");

/// The name that a file starts with, if it starts as a field does.
pub(super) fn first_field(text: &[u8]) -> Option<&str> {
    let mut parser = Parser::new(text);
    let name = parser.word().ok()?;
    parser.peek().is_some_and(|next| b":{<".contains(&next)).then_some(name)
}

pub(super) fn to_binary(text: &[u8], message: &str) -> Result<Vec<u8>> {
    let mut parser = Parser::new(text);
    let mut binary = Vec::new();
    parser.fields(message, None, 0, &mut binary).map_err(|error| {
        let read = &text[..text.len() - parser.rest.len()];
        error.at(format_args!("line {}", 1 + read.iter().filter(|&&byte| byte == b'\n').count()))
    })?;
    Ok(binary)
}

struct Parser<'a> {
    rest: &'a [u8],
}

impl<'a> Parser<'a> {
    fn new(text: &'a [u8]) -> Self {
        Self { rest: text.strip_prefix("\u{feff}".as_bytes()).unwrap_or(text) }
    }

    fn take_while(&mut self, most: usize, belongs: impl Fn(u8) -> bool) -> &'a [u8] {
        let (taken, rest) = self.rest.split_at(self.rest.iter().take(most).take_while(|&&byte| belongs(byte)).count());
        self.rest = rest;
        taken
    }

    /// The next byte that is neither space nor comment.
    fn peek(&mut self) -> Option<u8> {
        self.rest = self.rest.trim_ascii_start();
        while self.rest.starts_with(b"#") {
            self.take_while(usize::MAX, |byte| byte != b'\n');
            self.rest = self.rest.trim_ascii_start();
        }
        self.rest.first().copied()
    }

    fn eat(&mut self, wanted: u8) -> bool {
        self.peek().is_some() && !self.take_while(1, |byte| byte == wanted).is_empty()
    }

    /// A name or a number.
    fn word(&mut self) -> Result<&'a str> {
        let next = self.peek();
        match (self.take_while(usize::MAX, |byte| byte.is_ascii_alphanumeric() || b"_.+-".contains(&byte)), next) {
            ([], None) => bail!("the text ends too early"),
            ([], Some(next)) => bail!("expected a name or a value, but found `{}`", next.escape_ascii()),
            (word, _) => str::from_utf8(word).map_err(Error::invalid),
        }
    }

    /// Reads a message's fields, up to the bracket that closes it.
    fn fields(&mut self, message: &str, close: Option<u8>, depth: usize, out: &mut Vec<u8>) -> Result<()> {
        if depth > DEEPEST {
            return Err(Error::limit(format_args!("messages are nested over {DEEPEST} deep")));
        }
        loop {
            match close {
                Some(bracket) if self.eat(bracket) => return Ok(()),
                None if self.peek().is_none() => return Ok(()),
                _ => self.field(message, depth, out)?,
            }
        }
    }

    fn field(&mut self, message: &str, depth: usize, out: &mut Vec<u8>) -> Result<()> {
        // The contents of an `Any` are written out under the name of their type, in brackets.
        let name = match self.eat(b'[') {
            true => self.take_while(usize::MAX, |byte| byte != b']'),
            false => self.word()?.as_bytes(),
        };
        self.eat(b']');
        let known = FIELDS.binary_search_by_key(&(message, name), |field| (field.0, field.1.as_bytes()));
        let field = match known.map(|index| &FIELDS[index]) {
            Ok((_, _, number, kind)) => Some((*number, kind)),
            Err(_) if message == "PackedAsset" && name.ends_with(b".AssetFileDef") => {
                Some((2, &Kind::Message("AssetFileDef")))
            }
            Err(_) => None,
        };
        self.eat(b':');
        if self.eat(b'[') {
            while !self.eat(b']') {
                self.value(field, depth, out)?;
                self.eat(b',');
            }
        } else {
            self.value(field, depth, out)?;
        }
        let _ = self.eat(b',') || self.eat(b';');
        Ok(())
    }

    fn value(&mut self, field: Option<(u32, &Kind)>, depth: usize, out: &mut Vec<u8>) -> Result<()> {
        let mut contents = Vec::new();
        match (self.peek(), field) {
            (Some(open @ (b'{' | b'<')), None | Some((_, Kind::Message(_)))) => {
                self.eat(open);
                let message = if let Some((_, Kind::Message(message))) = field { message } else { "" };
                self.fields(message, Some(if open == b'{' { b'}' } else { b'>' }), depth + 1, &mut contents)?;
            }
            (Some(b'"' | b'\''), None | Some((_, Kind::Bytes))) => {
                while let Some(quote @ (b'"' | b'\'')) = self.peek() {
                    self.string(quote, &mut contents)?;
                }
            }
            (_, None) => return self.word().map(drop),
            (_, Some((number, kind))) => {
                let word = self.word()?;
                return scalar(word, number, kind, out)
                    .ok_or_else(|| Error::invalid(format_args!("`{word}` does not fit its field")));
            }
        }
        if let Some((number, _)) = field {
            encode_key(number, WireType::LengthDelimited, out);
            encode_varint(contents.len() as u64, out);
            out.extend(contents);
        }
        Ok(())
    }

    fn string(&mut self, quote: u8, out: &mut Vec<u8>) -> Result<()> {
        self.eat(quote);
        loop {
            out.extend(self.take_while(usize::MAX, |byte| ![quote, b'\\', b'\n'].contains(&byte)));
            match self.take_while(1, |byte| byte != b'\n') {
                b"\\" => self.escape(out).ok_or_else(|| Error::invalid("a string has a bad escape"))?,
                end => {
                    ensure!(end == [quote], "a string is not closed");
                    return Ok(());
                }
            }
        }
    }

    fn escape(&mut self, out: &mut Vec<u8>) -> Option<()> {
        if let Some(byte) = self.digits(3, 8) {
            out.push(byte.try_into().ok()?);
            return Some(());
        }
        match *self.take_while(1, |_| true).first()? {
            b'x' | b'X' => out.push(self.digits(2, 16)? as u8),
            letter @ (b'u' | b'U') => {
                let character = char::from_u32(self.digits(if letter == b'u' { 4 } else { 8 }, 16)?)?;
                out.extend(character.encode_utf8(&mut [0; 4]).bytes());
            }
            letter => {
                out.push(b"\x07\x08\x0c\n\r\t\x0b\\'\"?"[b"abfnrtv\\'\"?".iter().position(|&known| known == letter)?])
            }
        }
        Some(())
    }

    fn digits(&mut self, most: usize, radix: u32) -> Option<u32> {
        let digits = self.take_while(most, |byte| char::from(byte).is_digit(radix));
        u32::from_str_radix(str::from_utf8(digits).ok()?, radix).ok()
    }
}

fn scalar(word: &str, number: u32, kind: &Kind, out: &mut Vec<u8>) -> Option<()> {
    let float = || word.parse::<f64>().or_else(|_| word.trim_end_matches(['f', 'F']).parse()).ok();
    let mut fixed = |wire_type, bytes: &[u8]| {
        encode_key(number, wire_type, out);
        out.extend(bytes);
    };
    let value = match kind {
        Kind::Message(_) | Kind::Bytes => return None,
        Kind::Float => return float().map(|value| fixed(WireType::ThirtyTwoBit, &(value as f32).to_le_bytes())),
        Kind::Double => return float().map(|value| fixed(WireType::SixtyFourBit, &value.to_le_bytes())),
        Kind::Fixed32 => {
            return integer(word).map(|value| fixed(WireType::ThirtyTwoBit, &(value as u32).to_le_bytes()));
        }
        Kind::Integer => integer(word)?,
        Kind::Bool => ["false False f 0", "true True t 1"]
            .iter()
            .position(|words| words.split(' ').any(|known| known == word))? as i128,
        Kind::DataType => integer(word).or_else(|| {
            // A type that is not known matters only to a node that uses it.
            let known = DataType::from_str_name(word.trim_end_matches("_REF")).unwrap_or(DataType::DtInvalid);
            word.starts_with("DT_").then_some(known as i128)
        })?,
    };
    encode_key(number, WireType::Varint, out);
    encode_varint(value as u64, out);
    Some(())
}

fn integer(word: &str) -> Option<i128> {
    let (sign, digits) = word.strip_prefix('-').map_or((1, word), |digits| (-1, digits));
    let size = match digits.strip_prefix("0x").or(digits.strip_prefix("0X")) {
        Some(digits) => u64::from_str_radix(digits, 16),
        None => u64::from_str_radix(digits, if digits.starts_with('0') { 8 } else { 10 }),
    };
    Some(sign * i128::from(size.ok()?))
}
