//! Short digests that tell whether something has changed. They are stored, so they must not change between releases.

use std::fs::File;
use std::hash::Hasher;
use std::io::{BufRead, BufReader};
use std::path::Path;

use anyhow::{Context, Result};
use siphasher::sip::SipHasher13;

use super::item::{Content, Item};
use crate::cli::inputs::Feeds;
use crate::tensor::Tensor;

#[derive(Default)]
pub(super) struct Digest(SipHasher13);

impl Digest {
    pub(super) fn of_text(text: &str) -> u64 {
        Self::default().part(text.as_bytes()).finish()
    }

    pub(super) fn of_file(path: &Path) -> Result<u64> {
        let mut digest = Self::default();
        digest.file(path).with_context(|| path.display().to_string())?;
        Ok(digest.finish())
    }

    /// What decides the result of a row: the values that it gives the model, and the cells that are kept.
    pub(super) fn of_row(item: &Item, feeds: &Feeds) -> u64 {
        let mut digest = Self::default();
        for (_, tensor) in feeds {
            digest.tensor(tensor);
        }
        for (_, cell) in item.kept() {
            digest.part(cell.as_bytes());
        }
        digest.finish()
    }

    /// A file goes by its bytes, which spares decoding it to check it. A pipe, which can't be read again, has no digest.
    pub(super) fn of_item(item: &Item, feeds: &Feeds) -> Option<u64> {
        match &item.content {
            Content::File(path) if path.is_file() => Self::of_file(path).ok(),
            Content::File(_) => None,
            _ => Some(Self::of_row(item, feeds)),
        }
    }

    pub(super) fn tensor(&mut self, tensor: &Tensor) -> &mut Self {
        self.part(tensor.dtype().to_string().as_bytes());
        if let Ok(items) = tensor.items() {
            self.size(items.len());
            for item in items {
                self.tensor(item);
            }
            return self;
        }
        self.size(tensor.rank());
        for &size in tensor.shape() {
            self.size(size);
        }
        let Ok(strings) = tensor.strings() else { return self.part(tensor.bytes()) };
        for string in strings {
            self.part(string);
        }
        self
    }

    pub(super) fn part(&mut self, bytes: &[u8]) -> &mut Self {
        self.size(bytes.len());
        self.0.write(bytes);
        self
    }

    pub(super) fn finish(&self) -> u64 {
        self.0.finish()
    }

    fn size(&mut self, size: usize) {
        self.0.write(&(size as u64).to_le_bytes());
    }

    fn file(&mut self, path: &Path) -> Result<()> {
        let mut file = BufReader::with_capacity(1 << 16, File::open(path)?);
        loop {
            let block = file.fill_buf()?;
            if block.is_empty() {
                return Ok(());
            }
            self.0.write(block);
            let len = block.len();
            file.consume(len);
        }
    }
}
