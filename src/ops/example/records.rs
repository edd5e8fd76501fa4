//! Reads the features of records where they lie. A decoder for whole messages would spend most of its time on maps.
//!
//! `proto/example.proto` has the messages, and the tests compare this reader with the decoder that is made from it.

use bytes::Bytes;
use prost::encoding::{DecodeContext, WireType, decode_key, decode_varint, skip_field};

use crate::error::{Error, Result, bail, ensure};
use crate::tensor::{DType, Tensor};

/// The field of a record that holds one of its two maps.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub(super) enum Section {
    Features = 1,
    Lists = 2,
}

/// Calls `visit` with the section, the key and the encoded value of each entry of a record, in order.
pub(super) fn for_each_entry<'a>(record: &'a [u8], mut visit: impl FnMut(Section, &'a [u8], &'a [u8])) -> Result<()> {
    for_each_message(record, 2, |number, map| {
        let section = if number == Section::Features as u32 { Section::Features } else { Section::Lists };
        for_each_message(map, 1, |_, entry| {
            let mut key: &[u8] = &[];
            let mut value = None;
            for_each_message(entry, 2, |number, contents| {
                if number == 1 {
                    key = contents;
                } else {
                    ensure!(value.replace(contents).is_none(), "a key has two values");
                }
                Ok(())
            })?;
            visit(section, key, value.unwrap_or_default());
            Ok(())
        })
    })
}

/// Calls `visit` with each encoded feature of a list.
pub(super) fn for_each_step<'a>(list: &'a [u8], mut visit: impl FnMut(&'a [u8]) -> Result<()>) -> Result<()> {
    for_each_message(list, 1, |_, step| visit(step))
}

/// The values of many features of one type, in a row.
#[derive(Clone)]
pub(super) enum Values {
    Strings(Vec<Bytes>),
    Floats(Vec<f32>),
    Integers(Vec<i64>),
}

/// Runs the same code on the vector of any type.
macro_rules! with_vector {
    ($values:expr, $vector:ident => $body:expr) => {
        match $values {
            Values::Strings($vector) => $body,
            Values::Floats($vector) => $body,
            Values::Integers($vector) => $body,
        }
    };
}

impl Values {
    /// The types by their field numbers in a feature, from 1 on.
    const TYPES: [DType; 3] = [DType::String, DType::F32, DType::I64];

    pub(super) fn new(dtype: DType, capacity: usize) -> Result<Self> {
        Ok(match dtype {
            DType::String => Self::Strings(Vec::with_capacity(capacity)),
            DType::F32 => Self::Floats(Vec::with_capacity(capacity)),
            DType::I64 => Self::Integers(Vec::with_capacity(capacity)),
            _ => bail!("a feature can't be of type {dtype}"),
        })
    }

    pub(super) fn of(tensor: &Tensor) -> Result<Self> {
        Ok(match Self::new(tensor.dtype(), 0)? {
            Self::Strings(_) => Self::Strings(tensor.strings()?.to_vec()),
            Self::Floats(_) => Self::Floats(tensor.values().to_vec()),
            Self::Integers(_) => Self::Integers(tensor.values().to_vec()),
        })
    }

    pub(super) fn len(&self) -> usize {
        with_vector!(self, vector => vector.len())
    }

    fn dtype(&self) -> DType {
        match self {
            Self::Strings(_) => DType::String,
            Self::Floats(_) => DType::F32,
            Self::Integers(_) => DType::I64,
        }
    }

    /// Appends some of the values of another of the same type.
    pub(super) fn extend_from(&mut self, other: &Self, start: usize, len: usize) {
        match (self, other) {
            (Self::Strings(own), Self::Strings(other)) => own.extend_from_slice(&other[start..][..len]),
            (Self::Floats(own), Self::Floats(other)) => own.extend_from_slice(&other[start..][..len]),
            (Self::Integers(own), Self::Integers(other)) => own.extend_from_slice(&other[start..][..len]),
            _ => unreachable!("the shape rule compares the types"),
        }
    }

    pub(super) fn into_tensor(self, shape: &[usize]) -> Result<Tensor> {
        match self {
            Self::Strings(strings) => Tensor::from_shared_strings(shape, strings),
            Self::Floats(floats) => Tensor::new(shape, &floats),
            Self::Integers(integers) => Tensor::new(shape, &integers),
        }
    }

    /// Appends the values of a feature that lies in `record`. Gives their number, or `None` if the feature has no type.
    pub(super) fn read(&mut self, record: &Bytes, feature: &[u8]) -> Result<Option<usize>> {
        let start = self.len();
        let own_type = self.dtype();
        let mut found = None;
        // Lists of one type add up, and one of another type replaces them.
        for_each_message(feature, 3, |number, list| {
            let dtype = Self::TYPES[number as usize - 1];
            found = Some(dtype);
            if dtype == own_type {
                return self.read_list(record, list);
            }
            with_vector!(self, vector => vector.truncate(start));
            Ok(())
        })?;
        match found {
            Some(dtype) if dtype != own_type => bail!("expected {own_type}, but found {dtype}"),
            _ => Ok(found.map(|_| self.len() - start)),
        }
    }

    fn read_list(&mut self, record: &Bytes, mut list: &[u8]) -> Result<()> {
        while !list.is_empty() {
            let (number, wire_type) = decode_key(&mut list).map_err(Error::invalid)?;
            match (&mut *self, wire_type) {
                _ if number != 1 => skip(number, wire_type, &mut list)?,
                (Self::Strings(strings), WireType::LengthDelimited) => {
                    strings.push(record.slice_ref(take_delimited(&mut list)?));
                }
                (Self::Floats(floats), WireType::LengthDelimited) => push_floats(floats, take_delimited(&mut list)?)?,
                (Self::Floats(floats), WireType::ThirtyTwoBit) => push_floats(floats, take(&mut list, 4)?)?,
                (Self::Integers(integers), WireType::LengthDelimited) => {
                    let mut packed = take_delimited(&mut list)?;
                    while !packed.is_empty() {
                        integers.push(take_varint(&mut packed)? as i64);
                    }
                }
                (Self::Integers(integers), WireType::Varint) => integers.push(take_varint(&mut list)? as i64),
                _ => bail!("its values have the wrong wire type"),
            }
        }
        Ok(())
    }
}

fn push_floats(floats: &mut Vec<f32>, packed: &[u8]) -> Result<()> {
    let (whole, rest) = packed.as_chunks();
    ensure!(rest.is_empty(), "a float is cut short");
    floats.extend(whole.iter().map(|&bytes| f32::from_le_bytes(bytes)));
    Ok(())
}

/// Calls `visit` with the number and the contents of each field up to number `last`, which must be length-delimited.
#[inline]
fn for_each_message<'a>(
    mut rest: &'a [u8],
    last: u32,
    mut visit: impl FnMut(u32, &'a [u8]) -> Result<()>,
) -> Result<()> {
    while !rest.is_empty() {
        let (number, wire_type) = decode_key(&mut rest).map_err(Error::invalid)?;
        if number > last {
            skip(number, wire_type, &mut rest)?;
            continue;
        }
        ensure!(wire_type == WireType::LengthDelimited, "field {number} has the wrong wire type");
        visit(number, take_delimited(&mut rest)?)?;
    }
    Ok(())
}

#[cold]
fn skip(number: u32, wire_type: WireType, rest: &mut &[u8]) -> Result<()> {
    skip_field(wire_type, number, rest, DecodeContext::default()).map_err(Error::invalid)
}

#[inline]
fn take_varint(rest: &mut &[u8]) -> Result<u64> {
    decode_varint(rest).map_err(Error::invalid)
}

#[inline]
fn take_delimited<'a>(rest: &mut &'a [u8]) -> Result<&'a [u8]> {
    let len = take_varint(rest)?;
    take(rest, usize::try_from(len).unwrap_or(usize::MAX))
}

#[inline]
fn take<'a>(rest: &mut &'a [u8], len: usize) -> Result<&'a [u8]> {
    rest.split_off(..len).ok_or_else(|| Error::invalid("a field is cut short"))
}

#[cfg(test)]
mod tests {
    use prost::Message;

    use self::proto::feature::{Floats, Integers, Kind, Strings};
    use self::proto::{Feature, Features, Record};
    use super::*;

    mod proto {
        include!("../../../proto/generated/example.rs");
    }

    fn random_record(rng: &mut fastrand::Rng) -> Vec<u8> {
        let mut features = Features::default();
        for _ in 0..rng.usize(0..3) {
            let count = 0..rng.usize(0..3);
            let kind = match rng.usize(0..4) {
                0 => Some(Kind::Strings(Strings { values: count.map(|len| vec![rng.u8(..); len].into()).collect() })),
                1 => Some(Kind::Floats(Floats { values: count.map(|_| rng.f32()).collect() })),
                2 => Some(Kind::Integers(Integers { values: count.map(|_| rng.i64(..)).collect() })),
                _ => None,
            };
            features.by_key.insert(["", "a", "b"][rng.usize(0..3)].to_owned(), Feature { kind });
        }
        Record { features: Some(features), lists: None }.encode_to_vec()
    }

    fn read(record: &Bytes, key: &str, dtype: DType) -> Result<Option<Tensor>> {
        let mut feature: &[u8] = &[];
        for_each_entry(record, |section, found, value| {
            if section == Section::Features && found == key.as_bytes() {
                feature = value;
            }
        })?;
        let mut values = Values::new(dtype, 0)?;
        values.read(record, feature)?.map(|len| values.into_tensor(&[len])).transpose()
    }

    #[test]
    fn it_reads_what_a_decoder_for_whole_messages_does() {
        let mut rng = fastrand::Rng::with_seed(1);
        for _ in 0..400 {
            // Records in a row are one record, whose later keys replace the earlier ones.
            let record = Bytes::from([random_record(&mut rng), random_record(&mut rng)].concat());
            for (key, feature) in Record::decode(record.clone()).unwrap().features.unwrap().by_key {
                let expected = feature.kind.map(|kind| match kind {
                    Kind::Strings(list) => Tensor::from_shared_strings(&[list.values.len()], list.values).unwrap(),
                    Kind::Floats(list) => Tensor::vector(&list.values),
                    Kind::Integers(list) => Tensor::vector(&list.values),
                });
                for dtype in Values::TYPES {
                    let fits = expected.as_ref().is_none_or(|tensor| tensor.dtype() == dtype);
                    assert_eq!(read(&record, &key, dtype).ok(), fits.then(|| expected.clone()));
                }
            }
            assert!(read(&record.slice(..record.len() - 1), "a", DType::F32).is_err());
        }
    }

    #[test]
    fn numbers_need_not_be_packed_and_lists_add_up() {
        let feature = Bytes::from_static(b"\x1a\x04\x08\x07\x10\x01\x1a\x04\x0a\x02\x08\x09");
        let mut values = Values::new(DType::I64, 0).unwrap();
        assert_eq!(values.read(&feature, &feature).unwrap(), Some(3));
        assert_eq!(values.into_tensor(&[3]).unwrap(), Tensor::vector(&[7i64, 8, 9]));
    }
}
