//! The messages of `proto/`, and their binary, text and JSON forms.

use std::sync::LazyLock;

use bytes::{Buf, Bytes};
use prost::encoding::{self, DecodeContext, WireType};
use prost::{DecodeError, Name};
use prost_reflect::{DescriptorPool, DynamicMessage, Kind, MessageDescriptor, SerializeOptions};

pub(crate) use self::generated::*;
use crate::error::{Result, invalid, too_large};

#[allow(clippy::enum_variant_names, reason = "the names are TensorFlow's")]
mod generated {
    include!(concat!(env!("OUT_DIR"), "/tensorflow.serving.rs"));
}

/// A field of two bytes can become a string or a message of a hundred. A packed list of numbers is one field.
const MOST_FIELDS: usize = 1 << 21;

static DESCRIPTORS: LazyLock<DescriptorPool> = LazyLock::new(|| {
    let descriptors: &[u8] = include_bytes!(concat!(env!("OUT_DIR"), "/descriptors.bin"));
    DescriptorPool::decode(descriptors).expect("the build has made them")
});

fn descriptor<M: Name>() -> MessageDescriptor {
    DESCRIPTORS.get_message_by_name(&M::full_name()).expect("every message has a descriptor")
}

/// Decodes a request, none of whose messages may contain itself.
pub(crate) fn decode<M: Name + Default>(message: Bytes) -> Result<M> {
    let damaged = |error: DecodeError| invalid(error);
    if message.len() > 2 * MOST_FIELDS && count_fields(&descriptor::<M>(), &message).map_err(damaged)? > MOST_FIELDS {
        return Err(too_large(format_args!("the request has over {MOST_FIELDS} strings, examples and other fields")));
    }
    M::decode(message).map_err(damaged)
}

fn count_fields(descriptor: &MessageDescriptor, mut message: &[u8]) -> std::result::Result<usize, DecodeError> {
    let mut count = 0;
    while message.has_remaining() && count <= MOST_FIELDS {
        let (number, wire_type) = encoding::decode_key(&mut message)?;
        let start = message;
        encoding::skip_field(wire_type, number, &mut message, DecodeContext::default())?;
        count += 1;
        if wire_type == WireType::LengthDelimited
            && let Some(Kind::Message(inner)) = descriptor.get_field(number).map(|field| field.kind())
        {
            let mut contents = &start[..start.len() - message.len()];
            encoding::decode_varint(&mut contents)?;
            count += count_fields(&inner, contents)?;
        }
    }
    Ok(count)
}

pub(crate) fn from_text<M: Name + Default>(text: &str) -> anyhow::Result<M> {
    Ok(DynamicMessage::parse_text_format(descriptor::<M>(), text)?.transcode_to()?)
}

/// As TensorFlow Serving writes it: under the fields' own names, and with their defaults.
pub(crate) fn to_json<M: Name>(message: &M) -> Result<serde_json::Value> {
    let mut reflected = DynamicMessage::new(descriptor::<M>());
    reflected.transcode_from(message).map_err(|error| tonic::Status::internal(error.to_string()))?;
    let options = SerializeOptions::new().use_proto_field_name(true).skip_default_fields(false);
    let json = reflected.serialize_with_options(serde_json::value::Serializer, &options);
    json.map_err(|error| tonic::Status::internal(error.to_string()))
}
