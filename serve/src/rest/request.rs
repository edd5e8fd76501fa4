//! The JSON of a request. It is read in one pass into tensors, with no tree in between.

use base64::Engine;
use base64::engine::general_purpose::{STANDARD_PAD_INDIFFERENT, URL_SAFE_PAD_INDIFFERENT};
use bytes::Bytes;
use jiter::{Jiter, JiterError, Peek};
use tonic::Status;

use crate::capacity::check_tensor_bytes;
use crate::error::{Result, invalid};

/// A request's outermost object, with each value as its JSON. The signature tells how to read them, and may come last.
#[derive(Default)]
pub(crate) struct Envelope {
    pub(crate) signature: String,
    pub(super) instances: Option<Bytes>,
    pub(super) inputs: Option<Bytes>,
    pub(super) context: Option<Bytes>,
    pub(super) examples: Option<Bytes>,
}

impl Envelope {
    /// Checks all of the syntax. The parser refuses JSON that is nested over 200 deep.
    pub(crate) fn read(body: Bytes) -> Result<Self> {
        let mut envelope = Self::default();
        let mut reader = Reader::new(&body, 0);
        reader.entries("the request", |reader, key| {
            let slot = match key {
                "signature_name" => {
                    envelope.signature =
                        reader.json.next_str().map_err(|_| invalid("`signature_name` is no string"))?.to_owned();
                    return Ok(());
                }
                "instances" => &mut envelope.instances,
                "inputs" => &mut envelope.inputs,
                "context" => &mut envelope.context,
                "examples" => &mut envelope.examples,
                _ => return reader.json.next_skip().map_err(malformed),
            };
            let start = reader.json.current_index();
            reader.json.next_skip().map_err(malformed)?;
            match slot.replace(body.slice(start..reader.json.current_index())) {
                Some(_) => Err(invalid(format_args!("the request has `{key}` twice"))),
                None => Ok(()),
            }
        })?;
        reader.json.finish().map_err(malformed)?;
        Ok(envelope)
    }
}

fn malformed(error: JiterError) -> Status {
    invalid(format_args!("JSON Parse error: {error}"))
}

/// A parser that counts the memory of what is made of the JSON.
pub(super) struct Reader<'j> {
    json: Jiter<'j>,
    text: &'j [u8],
    bytes: usize,
    limit: usize,
}

impl<'j> Reader<'j> {
    pub(super) fn new(text: &'j [u8], limit: usize) -> Self {
        Self { json: Jiter::new(text).with_allow_inf_nan(), text, bytes: 0, limit }
    }

    /// Goes on with another part of the request, and with the same count.
    pub(super) fn go_to(&mut self, text: &'j [u8]) {
        *self = Self { bytes: self.bytes, ..Self::new(text, self.limit) };
    }

    pub(super) fn count(&mut self, bytes: usize) -> Result<()> {
        self.bytes += bytes;
        check_tensor_bytes(self.bytes, self.limit)
    }

    pub(super) fn peek(&mut self) -> Result<Peek> {
        self.json.peek().map_err(malformed)
    }

    /// Reads an array, and gives its length.
    pub(super) fn items(&mut self, what: &str, mut item: impl FnMut(&mut Self) -> Result<()>) -> Result<usize> {
        if self.peek()? != Peek::Array {
            return Err(invalid(format_args!("{what} must be an array")));
        }
        let mut count = 0;
        let mut next = self.json.known_array().map_err(malformed)?;
        while next.is_some() {
            item(self)?;
            count += 1;
            next = self.json.array_step().map_err(malformed)?;
        }
        Ok(count)
    }

    pub(super) fn entries(&mut self, what: &str, mut entry: impl FnMut(&mut Self, &str) -> Result<()>) -> Result<()> {
        if self.peek()? != Peek::Object {
            return Err(invalid(format_args!("{what} must be an object")));
        }
        let mut next = self.json.known_object().map_err(malformed)?.map(str::to_owned);
        while let Some(key) = next {
            entry(self, &key)?;
            next = self.json.next_key().map_err(malformed)?.map(str::to_owned);
        }
        Ok(())
    }

    /// Whether an object follows that is not `{"b64": "…"}`.
    pub(super) fn has_names(&mut self) -> Result<bool> {
        if self.peek()? != Peek::Object {
            return Ok(false);
        }
        let mut ahead = Jiter::new(&self.text[self.json.current_index()..]);
        let is_base64 = matches!(ahead.next_object(), Ok(Some("b64")))
            && ahead.next_bytes().is_ok()
            && matches!(ahead.next_key(), Ok(None));
        Ok(!is_base64)
    }

    /// A string, or the bytes of `{"b64": "…"}`.
    pub(super) fn string(&mut self) -> Result<Vec<u8>> {
        if self.peek()? == Peek::String {
            return Ok(self.json.known_str().map_err(malformed)?.into());
        }
        if self.peek()? != Peek::Object || self.has_names()? {
            return Err(self.unexpected(r#"a string or {"b64": "…"}"#));
        }
        let mut bytes = Vec::new();
        self.entries("base64", |reader, _| {
            // Some encoders break their lines.
            let text = reader.json.next_str().map_err(malformed)?.replace(['\r', '\n'], "");
            let decoded = STANDARD_PAD_INDIFFERENT.decode(&text).or_else(|_| URL_SAFE_PAD_INDIFFERENT.decode(&text));
            bytes = decoded.map_err(|error| invalid(format_args!("`b64` is no base64: {error}")))?;
            Ok(())
        })?;
        Ok(bytes)
    }

    /// The text of a number, which may be `NaN` or `Infinity`.
    pub(super) fn number(&mut self) -> Result<&str> {
        if !self.peek()?.is_num() {
            return Err(self.unexpected("a number"));
        }
        str::from_utf8(self.json.next_number_bytes().map_err(malformed)?).map_err(invalid)
    }

    pub(super) fn flag(&mut self) -> Result<bool> {
        match self.peek()? {
            Peek::True | Peek::False => self.json.next_bool().map_err(malformed),
            _ => Err(self.unexpected("true or false")),
        }
    }

    fn unexpected(&self, wanted: &str) -> Status {
        const QUOTED_BYTES: usize = 30;
        let rest = &self.text[self.json.current_index()..];
        let found = String::from_utf8_lossy(&rest[..rest.len().min(QUOTED_BYTES)]);
        invalid(format_args!("expected {wanted}, but found {found}"))
    }
}

/// Rounds the number's text once. A finite number must stay finite.
pub(super) fn float<T: std::str::FromStr>(text: &str, is_infinite: impl Fn(&T) -> bool) -> Result<T> {
    let parsed = text.parse().ok().filter(|value| !is_infinite(value) || text.ends_with("Infinity"));
    parsed.ok_or_else(|| invalid(format_args!("{text} is too large for its type")))
}

pub(super) fn integer<T: std::str::FromStr>(text: &str) -> Result<T> {
    text.parse().map_err(|_| invalid(format_args!("{text} is no integer that fits its type")))
}
