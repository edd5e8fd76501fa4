//! From ids back to text.

use super::{Kind, SentencePiece, SentencePieceCodec};
use crate::error::{Error, Result};
use crate::limits;
use crate::ops::text::Writer;
use crate::ops::tokenize::Detokenizer;

impl Detokenizer for SentencePieceCodec {
    fn detokenize(&self, ids: &[i64], out: &mut Writer) -> Result<()> {
        let mut ids = ids.to_vec();
        if self.marks.reverses {
            ids.reverse();
        }
        let text = self.model.decode(&ids)?;
        match &self.model.denormalizer {
            Some(denormalizer) => out.write(&denormalizer.apply(text.as_bytes(), |_| None)?.text),
            None => out.write(text.as_bytes()),
        }
    }
}

impl SentencePiece {
    fn decode(&self, ids: &[i64]) -> Result<String> {
        let mut text = String::new();
        let mut bytes = Vec::new();
        for &id in ids {
            let piece = usize::try_from(id).ok().and_then(|index| self.pieces.get(index));
            let piece = piece.ok_or_else(|| Error::invalid(format_args!("the vocabulary has no token {id}")))?;
            let spelling = String::from_utf8_lossy(piece.text());
            if piece.kind() == Kind::Byte {
                bytes.extend(byte_of(&spelling));
                continue;
            }
            append_bytes(&mut text, &std::mem::take(&mut bytes));
            match piece.kind() {
                Kind::Control => {}
                Kind::Unknown => text.push_str(self.training.unknown_text()),
                _ => {
                    let drops_space = text.is_empty() && self.normalizer.may_change_first_space();
                    let spelling = spelling.strip_prefix('▁').filter(|_| drops_space).unwrap_or(&spelling);
                    text.push_str(&spelling.replace('▁', " "));
                }
            }
            limits::afford(text.len())?;
        }
        append_bytes(&mut text, &bytes);
        Ok(text)
    }
}

/// The byte that a piece such as `<0x0A>` stands for.
fn byte_of(spelling: &str) -> Option<u8> {
    u8::from_str_radix(spelling.strip_prefix("<0x")?.strip_suffix('>')?, 16).ok()
}

/// Each byte that is part of no character becomes a replacement character of its own.
fn append_bytes(text: &mut String, bytes: &[u8]) {
    for chunk in bytes.utf8_chunks() {
        text.push_str(chunk.valid());
        text.extend(chunk.invalid().iter().map(|_| char::REPLACEMENT_CHARACTER));
    }
}
