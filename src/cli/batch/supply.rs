//! Reads and decodes the items that are yet to be scored, a chunk at a time.

use std::collections::VecDeque;
use std::sync::OnceLock;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

use anyhow::Result;
use indicatif::ProgressBar;
use rayon::ThreadPool;
use rayon::prelude::*;

use super::decoding::Decoder;
use super::digest::Digest;
use super::earlier::Done;
use super::item::{Content, Item};
use crate::cli::inputs::Feeds;

/// A chunk ends early once it has this many bytes, if its items are larger than the first one led to expect.
const CHUNK_BYTES: usize = 16 << 20;

/// An item's inputs, and its digest.
type Decoded = (Result<Feeds>, Option<u64>);

pub(super) struct Supply<'a, I> {
    items: I,
    decoder: &'a Decoder<'a>,
    bar: ProgressBar,
    /// The items that an earlier job has scored, and how many of them have been passed over.
    done: Done,
    pub(super) skipped: u64,
    wants_digests: bool,
    /// The size of the inputs of the latest item that went alone.
    usual_bytes: usize,
    /// The items that are next.
    pending: VecDeque<(Item, OnceLock<Decoded>)>,
}

/// Some items, with the inputs and the digest of each.
#[derive(Default)]
pub(super) struct Chunk {
    pub(super) items: Vec<Item>,
    pub(super) decoded: Vec<Result<Feeds>>,
    pub(super) digests: Vec<Option<u64>>,
}

impl<'a, I: Iterator<Item = Item>> Supply<'a, I> {
    pub(super) fn new(items: I, decoder: &'a Decoder<'a>, bar: ProgressBar, done: Done, wants_digests: bool) -> Self {
        Self { items, decoder, bar, done, skipped: 0, wants_digests, usual_bytes: 0, pending: VecDeque::new() }
    }

    /// One item, with notes on how it was read.
    pub(super) fn one_with_notes(&mut self) -> Option<Chunk> {
        let item = self.take_new(1).pop()?;
        let feeds = self.bar.suspend(|| self.decoder.decode_with_notes(&item));
        self.usual_bytes = bytes_of(&feeds);
        let digests = vec![digest(&item, &feeds, self.wants_digests)];
        Some(Chunk { items: vec![item], decoded: vec![feeds], digests })
    }

    /// Up to `count` items. Where a chunk ends depends on their sizes, and not on which thread was quicker.
    pub(super) fn next_chunk(&mut self, count: usize, pool: &ThreadPool) -> Option<Chunk> {
        let new = self.take_new(count - self.pending.len());
        self.pending.extend(new.into_iter().map(|item| (item, OnceLock::new())));
        let most_bytes = CHUNK_BYTES.max(count.saturating_mul(self.usual_bytes));
        self.decode_pending(most_bytes, pool);

        let mut chunk = Chunk::default();
        let mut bytes = 0;
        while bytes < most_bytes
            && let Some((item, decoded)) = self.pending.pop_front()
        {
            let (feeds, digest) = decoded.into_inner().expect("the items up to this many bytes have been decoded");
            bytes += bytes_of(&feeds);
            chunk.items.push(item);
            chunk.decoded.push(feeds);
            chunk.digests.push(digest);
        }
        (!chunk.items.is_empty()).then_some(chunk)
    }

    /// Decodes the pending items in their order, until those that are done have this many bytes.
    fn decode_pending(&self, most_bytes: usize, pool: &ThreadPool) {
        let Self { decoder, wants_digests, .. } = *self;
        let bytes = AtomicUsize::new(0);
        let wanted = self.pending.iter().take_while(|_| bytes.load(Relaxed) < most_bytes);
        let decode = |(item, decoded): &(Item, OnceLock<Decoded>)| {
            let (feeds, _) = decoded.get_or_init(|| {
                let feeds = decoder.decode(item);
                let digest = digest(item, &feeds, wants_digests);
                (feeds, digest)
            });
            bytes.fetch_add(bytes_of(feeds), Relaxed);
        };
        // Files are decoded side by side; a row takes less time than handing it over.
        match self.pending.front().map(|(item, _)| &item.content) {
            None | Some(Content::Row(..) | Content::Record(_)) => wanted.for_each(decode),
            Some(_) => pool.install(|| wanted.par_bridge().for_each(decode)),
        }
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

fn bytes_of(feeds: &Result<Feeds>) -> usize {
    feeds.iter().flatten().map(|(_, tensor)| tensor.bytes().len()).sum()
}

fn digest(item: &Item, feeds: &Result<Feeds>, is_wanted: bool) -> Option<u64> {
    match feeds {
        Ok(feeds) if is_wanted => Digest::of_item(item, feeds),
        _ => None,
    }
}
