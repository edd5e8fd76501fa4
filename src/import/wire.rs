//! Walks the fields of a protocol buffer whose type is not known yet, and which may be cut short.

use prost::encoding::{DecodeContext, WireType, decode_key, decode_varint, skip_field};

pub(super) struct Field<'a> {
    pub(super) number: u32,
    pub(super) wire_type: WireType,
    /// The contents of a length-delimited field, as far as they are there.
    pub(super) contents: &'a [u8],
    /// How many bytes of the contents lie past the end of the message.
    pub(super) missing: u64,
}

/// The fields of a message, up to the first that is not well formed.
pub(super) fn fields(mut rest: &[u8]) -> impl Iterator<Item = Field<'_>> {
    std::iter::from_fn(move || {
        let (number, wire_type) = decode_key(&mut rest).ok()?;
        if wire_type != WireType::LengthDelimited {
            skip_field(wire_type, number, &mut rest, DecodeContext::default()).ok()?;
            return Some(Field { number, wire_type, contents: &[], missing: 0 });
        }
        let length = decode_varint(&mut rest).ok()?;
        let present = length.min(rest.len() as u64);
        let contents = rest.split_off(..present as usize)?;
        Some(Field { number, wire_type, contents, missing: length - present })
    })
}

/// The contents of each length-delimited field with this number.
pub(super) fn contents(message: &[u8], number: u32) -> impl Iterator<Item = &[u8]> {
    fields(message)
        .filter(move |field| field.number == number && field.wire_type == WireType::LengthDelimited)
        .map(|field| field.contents)
}

pub(super) fn has_field(message: &[u8], number: u32, wire_type: WireType) -> bool {
    fields(message).any(|field| field.number == number && field.wire_type == wire_type)
}

#[cfg(test)]
pub(super) mod tests {
    use prost::encoding::{encode_key, encode_varint};

    use super::*;

    /// The same message with its fields in a random order, among fields that no schema has.
    ///
    /// `inner` gives the type of a field that is a message too, from the type of its owner and its number.
    pub(crate) fn shuffled(
        bytes: &[u8],
        message: &str,
        inner: &dyn Fn(&str, u32) -> Option<&'static str>,
        seed: u64,
    ) -> Vec<u8> {
        let mut rng = fastrand::Rng::with_seed(seed);
        let mut all = unknown_fields();
        let mut rest = bytes;
        while let Some(field) = fields(rest).next() {
            let whole = rest;
            decode_key(&mut rest).unwrap();
            skip_field(field.wire_type, field.number, &mut rest, DecodeContext::default()).unwrap();
            let mut encoded = Vec::new();
            if let Some(inner_type) = inner(message, field.number) {
                let contents = shuffled(field.contents, inner_type, inner, rng.u64(..));
                prost::encoding::bytes::encode(field.number, &contents, &mut encoded);
            } else {
                encoded.extend_from_slice(&whole[..whole.len() - rest.len()]);
            }
            all.push((field.number, encoded));
        }
        // The entries of a repeated field keep their order among each other.
        let mut numbers: Vec<u32> = all.iter().map(|(number, _)| *number).collect();
        rng.shuffle(&mut numbers);
        let mut result = Vec::new();
        for number in numbers {
            let first = all.iter().position(|(own, _)| *own == number).unwrap();
            result.extend(all.remove(first).1);
        }
        result
    }

    fn unknown_fields() -> Vec<(u32, Vec<u8>)> {
        let mut number = Vec::new();
        encode_key(900, WireType::Varint, &mut number);
        encode_varint(300, &mut number);
        let mut float = Vec::new();
        prost::encoding::float::encode(901, &1.5, &mut float);
        let mut group = Vec::new();
        encode_key(902, WireType::StartGroup, &mut group);
        encode_key(902, WireType::EndGroup, &mut group);
        vec![(900, number), (901, float), (902, group)]
    }
}
