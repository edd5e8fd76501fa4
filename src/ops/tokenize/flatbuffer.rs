//! Reads the root table of a FlatBuffer, in which tensorflow-text keeps its fast tokenizers.
//!
//! The `flatbuffers` crate reads fields only through `unsafe` or generated code, and we need a dozen.

use bytes::Bytes;

use crate::error::{Error, Result};

pub(super) struct Table {
    buffer: Bytes,
    start: usize,
    /// Where the list of the fields' offsets lies.
    vtable: usize,
}

fn damaged() -> Error {
    Error::invalid("the tokenizer's model is damaged: an offset points outside it")
}

impl Table {
    pub(super) fn root(buffer: Bytes) -> Result<Self> {
        let mut table = Self { buffer, start: 0, vtable: 0 };
        table.start = table.follow(0)?;
        let distance = i32::from_le_bytes(table.read(table.start)?);
        table.vtable = usize::try_from(table.start as i64 - i64::from(distance)).map_err(|_| damaged())?;
        Ok(table)
    }

    /// A field of four bytes. One that is absent is 0.
    pub(super) fn number(&self, field: usize) -> Result<u32> {
        self.place(field)?.map_or(Ok(0), |place| self.read(place).map(u32::from_le_bytes))
    }

    pub(super) fn flag(&self, field: usize) -> Result<bool> {
        self.place(field)?.map_or(Ok(false), |place| self.read(place).map(|[byte]| byte != 0))
    }

    /// The bytes of a string, or of a vector whose elements have this width. One that is absent is empty.
    pub(super) fn vector(&self, field: usize, width: usize) -> Result<Bytes> {
        self.place(field)?.map_or(Ok(Bytes::new()), |place| self.vector_at(self.follow(place)?, width))
    }

    /// An element of a vector of strings, if there is one at that index.
    pub(super) fn string_in(&self, field: usize, index: usize) -> Result<Option<Bytes>> {
        let Some(place) = self.place(field)? else { return Ok(None) };
        let vector = self.follow(place)?;
        if index >= self.size(vector)? {
            return Ok(None);
        }
        self.vector_at(self.follow(vector + 4 + 4 * index)?, 1).map(Some)
    }

    fn place(&self, field: usize) -> Result<Option<usize>> {
        let short = |place| self.read(place).map(|bytes| usize::from(u16::from_le_bytes(bytes)));
        // The list starts with its own size and the table's.
        let entry = 4 + 2 * field;
        if entry >= short(self.vtable)? {
            return Ok(None);
        }
        let offset = short(self.vtable + entry)?;
        Ok((offset != 0).then_some(self.start + offset))
    }

    fn vector_at(&self, place: usize, width: usize) -> Result<Bytes> {
        let span = place + 4..place + 4 + self.size(place)? * width;
        Ok(self.buffer.slice_ref(self.buffer.get(span).ok_or_else(damaged)?))
    }

    fn follow(&self, place: usize) -> Result<usize> {
        Ok(place + self.size(place)?)
    }

    fn size(&self, place: usize) -> Result<usize> {
        Ok(u32::from_le_bytes(self.read(place)?) as usize)
    }

    fn read<const N: usize>(&self, place: usize) -> Result<[u8; N]> {
        self.buffer.get(place..).and_then(<[u8]>::first_chunk).copied().ok_or_else(damaged)
    }
}
