//! Reads a sorted table in LevelDB's format, which is what a checkpoint's index is.

use bytes::{Buf, Bytes};

use crate::error::{Error, Result, bail, ensure};
use crate::limits::{self, Size};

const MAGIC: u64 = 0xdb47_7524_8b80_fb57;
const FOOTER: usize = 48;
/// After each block come its kind of compression and its checksum.
const TRAILER: usize = 5;

pub(super) type Entries = Vec<(Vec<u8>, Bytes)>;

/// Whether `stored` is this CRC32C in its stored form. A fuzzer could never get past that.
pub(crate) fn is_checksum(crc: u32, stored: u32) -> bool {
    cfg!(fuzzing) || crc.rotate_right(15).wrapping_add(0xa282_ead8) == stored
}

pub(super) fn varint(bytes: &mut Bytes) -> Result<usize> {
    prost::decode_length_delimiter(bytes).map_err(|_| truncated())
}

pub(super) fn take(bytes: &mut Bytes, count: usize) -> Result<Bytes> {
    if count <= bytes.len() { Ok(bytes.split_to(count)) } else { Err(truncated()) }
}

fn truncated() -> Error {
    Error::invalid("it is truncated or damaged")
}

pub(super) fn read(file: &Bytes) -> Result<Entries> {
    ensure!(file.len() >= FOOTER && file.ends_with(&MAGIC.to_le_bytes()), "it is truncated, or is no checkpoint index");
    let mut footer = file.slice(file.len() - FOOTER..);
    let _metadata = (varint(&mut footer)?, varint(&mut footer)?);
    let mut table = Table { file, budget: limits::current().unpacked_bytes };
    let mut entries = Entries::new();
    for (_, mut handle) in table.block(&mut footer)? {
        entries.extend(table.block(&mut handle)?);
    }
    Ok(entries)
}

struct Table<'a> {
    file: &'a Bytes,
    /// Compression and shared prefixes let a small file stand for a great deal.
    budget: usize,
}

impl Table<'_> {
    fn spend(&mut self, bytes: usize) -> Result<()> {
        let over = || {
            limits::over(
                "Limits::unpacked_bytes",
                format_args!("it holds over {}", Size(limits::current().unpacked_bytes)),
            )
        };
        self.budget = self.budget.checked_sub(bytes).ok_or_else(over)?;
        Ok(())
    }

    /// The entries of the block whose offset and size come next in `handle`.
    fn block(&mut self, handle: &mut Bytes) -> Result<Entries> {
        let offset = varint(handle)?;
        let size = varint(handle)?;
        let mut rest = self.file.clone();
        take(&mut rest, offset)?;
        let stored = take(&mut rest, size)?;
        let mut trailer = take(&mut rest, TRAILER)?;
        self.spend(size)?;
        let compression = trailer.get_u8();
        let checksum = crc32c::crc32c_append(crc32c::crc32c(&stored), &[compression]);
        ensure!(is_checksum(checksum, trailer.get_u32_le()), "its checksum is wrong, so it is damaged");
        match compression {
            0 => self.entries(stored),
            1 => {
                self.spend(snap::raw::decompress_len(&stored).map_err(Error::invalid)?)?;
                self.entries(snap::raw::Decoder::new().decompress_vec(&stored).map_err(Error::invalid)?.into())
            }
            other => bail!("its compression, number {other}, is unknown"),
        }
    }

    /// Each key shares a prefix with the one before. The block ends with offsets for searching, and their number.
    fn entries(&mut self, mut block: Bytes) -> Result<Entries> {
        let offsets = u32::from_le_bytes(*block.last_chunk().ok_or_else(truncated)?) as usize;
        block.truncate(block.len().checked_sub(4 * offsets + 4).ok_or_else(truncated)?);
        let mut entries = Entries::new();
        let mut key = Vec::new();
        while !block.is_empty() {
            let shared = varint(&mut block)?;
            let own = varint(&mut block)?;
            let value = varint(&mut block)?;
            key.truncate(shared);
            key.extend(take(&mut block, own)?);
            self.spend(key.len() + size_of::<(Vec<u8>, Bytes)>())?;
            entries.push((key.clone(), take(&mut block, value)?));
        }
        Ok(entries)
    }
}
