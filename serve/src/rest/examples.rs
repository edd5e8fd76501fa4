//! The `tf.Example`s of a `:classify` or `:regress` request.

use bytes::Bytes;
use jiter::Peek;
use prost::Message;

use super::request::{Envelope, Reader, float, integer};
use crate::error::{Result, about, invalid};
use crate::proto::example::Features;
use crate::proto::feature::{BytesList, FloatList, Int64List, Kind};
use crate::proto::{Example, ExampleList, Feature};
use crate::tensors::STRING_BYTES;

pub(crate) fn read(envelope: &Envelope, limit: usize) -> Result<ExampleList> {
    let examples = envelope.examples.as_ref().ok_or_else(|| invalid("the request has no `examples`"))?;
    let mut list = ExampleList::default();
    let mut reader = Reader::new(examples, limit);
    reader.items("`examples`", |reader| example(reader).map(|example| list.examples.push(example)))?;
    if let Some(context) = &envelope.context {
        reader.go_to(context);
        list.context = example(&mut reader)?;
    }
    Ok(list)
}

fn example(reader: &mut Reader) -> Result<Bytes> {
    let mut features = Features::default();
    reader.count(STRING_BYTES)?;
    reader.entries("an example", |reader, name| {
        let mut kind = None;
        reader.count(name.len() + 2 * STRING_BYTES)?;
        let read = match reader.peek()? {
            Peek::Array => reader.items("a feature", |reader| add_value(reader, &mut kind)).map(drop),
            _ => add_value(reader, &mut kind),
        };
        features.feature.insert(name.to_owned(), Feature { kind });
        read.map_err(about(name))
    })?;
    Ok(Example { features: Some(features) }.encode_to_vec().into())
}

/// As in TensorFlow Serving, the JSON tells a feature's type: `1` and `true` are integers, and `1.0` is a float.
fn add_value(reader: &mut Reader, kind: &mut Option<Kind>) -> Result<()> {
    let value = match reader.peek()? {
        Peek::True | Peek::False => Value::Integer(reader.flag()?.into()),
        Peek::String | Peek::Object => Value::String(reader.string()?),
        _ => match reader.number()? {
            text if text.contains(['.', 'e', 'E', 'N', 'I']) => Value::Float(float(text, |x: &f32| x.is_infinite())?),
            text => Value::Integer(integer(text)?),
        },
    };
    reader.count(if let Value::String(string) = &value { string.len() + STRING_BYTES } else { size_of::<i64>() })?;
    let kind = kind.get_or_insert_with(|| match value {
        Value::Integer(_) => Kind::Int64List(Int64List::default()),
        Value::Float(_) => Kind::FloatList(FloatList::default()),
        Value::String(_) => Kind::BytesList(BytesList::default()),
    });
    match (kind, value) {
        (Kind::Int64List(list), Value::Integer(value)) => list.value.push(value),
        (Kind::FloatList(list), Value::Float(value)) => list.value.push(value),
        (Kind::BytesList(list), Value::String(value)) => list.value.push(value.into()),
        _ => return Err(invalid("its values must all be integers, all be floats or all be strings")),
    }
    Ok(())
}

enum Value {
    Integer(i64),
    Float(f32),
    String(Vec<u8>),
}
