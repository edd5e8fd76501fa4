//! TFRecord files, plain or compressed. A record is its length, a checksum of that, its bytes, and a checksum of those.

use std::fs::File;
use std::io::{BufRead, BufReader, Cursor, Read};
use std::path::Path;

use anyhow::{Context, Result, ensure};
use bytes::Bytes;
use flate2::bufread::{MultiGzDecoder, ZlibDecoder};

use crate::import::tensorflow::is_checksum;
use crate::limits;

const HEADER_BYTES: u64 = 12;
/// Enough of a compressed file to unpack its first header from.
const SAMPLE_BYTES: u64 = 1 << 12;

/// Gives each record, or why it can't be read. It ends at a fault after which the next record can't be found.
pub(crate) struct Records {
    source: Box<dyn Read>,
    is_lost: bool,
}

/// By its name, which may go on as in `train.tfrecord-00001-of-00010.gz`, or else by its first checksum.
pub(crate) fn recognises(path: &Path, start: &[u8]) -> bool {
    let name = path.file_name().unwrap_or_default().to_string_lossy().to_lowercase();
    let sample = start[..start.len().min(SAMPLE_BYTES as usize)].to_vec();
    name.contains(".tfrec")
        || Records::new(Cursor::new(sample)).and_then(|mut records| records.length()).is_ok_and(|len| len.is_some())
}

/// Like [`recognises`]. A pipe goes by its name alone, since it can be read only once.
pub(crate) fn is_at(path: &Path) -> bool {
    let mut start = Vec::new();
    if path.is_file() {
        // The error will come again when the file is read.
        let _ = File::open(path).and_then(|file| file.take(SAMPLE_BYTES).read_to_end(&mut start));
    }
    recognises(path, &start)
}

/// All records of a file.
pub(crate) fn read_all(file: Bytes) -> Result<Vec<Bytes>> {
    let limit = limits::current().unpacked_bytes.max(file.len());
    let mut records = Vec::new();
    let mut unpacked = 0;
    for (record, number) in Records::new(Cursor::new(file))?.zip(1u64..) {
        let record = record.with_context(|| format!("record {number}"))?;
        unpacked += record.len() + HEADER_BYTES as usize;
        ensure!(
            unpacked <= limit,
            limits::over("Limits::unpacked_bytes", format_args!("it unpacks to over the limit of {limit} bytes"))
        );
        records.push(record);
    }
    Ok(records)
}

impl Records {
    pub(crate) fn new(file: impl Read + 'static) -> Result<Self> {
        let mut file = BufReader::new(file);
        let start = file.fill_buf()?;
        // A plain file's first length may look like the mark of either compression.
        let source: Box<dyn Read> = match start {
            _ if start.first_chunk().and_then(checked_length).is_some() => Box::new(file),
            [0x1f, 0x8b, ..] => Box::new(MultiGzDecoder::new(file)),
            [0x78, ..] => Box::new(ZlibDecoder::new(file)),
            _ => Box::new(file),
        };
        Ok(Self { source, is_lost: false })
    }

    /// The next `len` bytes, or fewer at the end of the file.
    fn take(&mut self, len: u64) -> Result<Vec<u8>> {
        let mut bytes = Vec::with_capacity(len.min(SAMPLE_BYTES) as usize);
        self.source.by_ref().take(len).read_to_end(&mut bytes)?;
        Ok(bytes)
    }

    /// The length of the next record, if there is one.
    fn length(&mut self) -> Result<Option<u64>> {
        let header = self.take(HEADER_BYTES)?;
        if header.is_empty() {
            return Ok(None);
        }
        let header = header.first_chunk().context("the file ends inside it")?;
        checked_length(header).context("its length is damaged, so no later record can be found either").map(Some)
    }

    /// The next record, and whether its checksum is right.
    fn record(&mut self) -> Result<Option<(Bytes, bool)>> {
        let Some(len) = self.length()? else { return Ok(None) };
        let limit = limits::current().unpacked_bytes;
        ensure!(
            len <= limit as u64,
            limits::over("Limits::unpacked_bytes", format_args!("it has {len} bytes, and the limit is {limit}"))
        );
        let record = self.take(len)?;
        let checksum = *self.take(4)?.first_chunk().context("the file ends inside it")?;
        let is_sound = is_checksum(crc32c::crc32c(&record), u32::from_le_bytes(checksum));
        Ok(Some((record.into(), is_sound)))
    }
}

fn checked_length(header: &[u8; HEADER_BYTES as usize]) -> Option<u64> {
    let (length, checksum) = (header.first_chunk()?, header.last_chunk()?);
    is_checksum(crc32c::crc32c(length), u32::from_le_bytes(*checksum)).then(|| u64::from_le_bytes(*length))
}

impl Iterator for Records {
    type Item = Result<Bytes>;

    fn next(&mut self) -> Option<Self::Item> {
        if self.is_lost {
            return None;
        }
        let found = self.record().transpose()?;
        self.is_lost = found.is_err();
        Some(found.and_then(|(record, is_sound)| {
            ensure!(is_sound, "it is damaged: its checksum is wrong");
            Ok(record)
        }))
    }
}
