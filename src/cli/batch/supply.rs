//! Reads and decodes the items that are yet to be scored, a chunk at a time.

use anyhow::Result;
use indicatif::ProgressBar;
use rayon::ThreadPool;
use rayon::prelude::*;

use super::decoding::Decoder;
use super::digest::Digest;
use super::earlier::Done;
use super::item::{Content, Item};
use crate::cli::inputs::Feeds;

pub(super) struct Supply<'a, I> {
    pub(super) items: I,
    pub(super) decoder: &'a Decoder<'a>,
    pub(super) bar: ProgressBar,
    /// The items that an earlier job has scored, and how many of them have been passed over.
    pub(super) done: Done,
    pub(super) skipped: u64,
    pub(super) wants_digests: bool,
}

/// Some items, with the inputs and the digest of each.
pub(super) struct Chunk {
    pub(super) items: Vec<Item>,
    pub(super) decoded: Vec<Result<Feeds>>,
    pub(super) digests: Vec<Option<u64>>,
}

impl<I: Iterator<Item = Item>> Supply<'_, I> {
    /// One item, with notes on how it was read.
    pub(super) fn one_with_notes(&mut self) -> Option<Chunk> {
        let item = self.take_new(1).pop()?;
        let feeds = self.bar.suspend(|| self.decoder.decode_with_notes(&item));
        let digests = vec![digest(&item, &feeds, self.wants_digests)];
        Some(Chunk { items: vec![item], decoded: vec![feeds], digests })
    }

    /// Up to `count` items. Files are decoded side by side; a row takes less time than handing it over.
    pub(super) fn next_chunk(&mut self, count: usize, pool: &ThreadPool) -> Option<Chunk> {
        let items = self.take_new(count);
        let Self { decoder, wants_digests, .. } = *self;
        let decode = |item: &Item| {
            let feeds = decoder.decode(item);
            let digest = digest(item, &feeds, wants_digests);
            (feeds, digest)
        };
        let (decoded, digests) = match items.first()?.content {
            Content::Row(..) | Content::Record(_) => items.iter().map(decode).unzip(),
            _ => pool.install(|| items.par_iter().map(decode).unzip()),
        };
        Some(Chunk { items, decoded, digests })
    }

    fn take_new(&mut self, count: usize) -> Vec<Item> {
        let skipped_before = self.skipped;
        let is_new = |item: &Item| {
            let is_done = self.done.claim(&item.name);
            self.skipped += u64::from(is_done);
            !is_done
        };
        let items = self.items.by_ref().filter(is_new).take(count).collect();
        if self.skipped > skipped_before {
            self.bar.inc(self.skipped - skipped_before);
            self.bar.reset_eta();
        }
        items
    }
}

fn digest(item: &Item, feeds: &Result<Feeds>, is_wanted: bool) -> Option<u64> {
    match feeds {
        Ok(feeds) if is_wanted => Digest::of_item(item, feeds),
        _ => None,
    }
}
