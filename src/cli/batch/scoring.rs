//! Runs items together where that is sure to give each its own results, and one by one elsewhere.

use std::fmt;
use std::num::NonZero;

use anyhow::{Context, Result};

use super::items::Item;
use crate::cli::inputs::Feeds;
use crate::graph::{Dim, Fact};
use crate::io::axes::{joined, row, row_count};
use crate::model::{Outputs, Session};
use crate::tensor::Tensor;

/// Larger batches gain nothing, and push a network's tensors out of the caches.
const BATCH_BYTES: usize = 4 << 20;
const LARGEST_BATCH: usize = 256;

/// One item's outputs, without the batch axis.
pub(super) type Scored = Vec<(String, Tensor)>;

/// Marks an error as that of the model's run, and names the item.
#[derive(Debug)]
pub(super) struct RunOf(String);

impl fmt::Display for RunOf {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str(&self.0)
    }
}

pub(super) struct Scorer {
    session: Session,
    /// The values that all items share.
    shared: Feeds,
    /// The batch size of a model that takes no other. Smaller batches are filled up with copies.
    fixed: Option<usize>,
    asked: Option<usize>,
    /// `None` until the first item has shown whether the outputs have a batch axis.
    batch_size: Option<usize>,
    has_batch_axis: bool,
}

impl Scorer {
    /// If the model's batch has a fixed size, opens that size in `ports`, so that they admit a single item.
    pub(super) fn new(
        session: Session,
        shared: Feeds,
        ports: &mut [(String, Fact)],
        outputs: Option<Vec<Fact>>,
        asked: Option<NonZero<u16>>,
    ) -> Self {
        let first = ports[0].1.dim(0);
        let is_batch = |fact: &Fact| fact.dim(0) == first;
        let is_shared = outputs.is_some_and(|outputs| outputs.iter().all(is_batch))
            && ports.iter().all(|(_, fact)| is_batch(fact) && fact.rank() > Some(1));
        let fixed = first.size().filter(|&size| size > 1 && is_shared);
        if fixed.is_some() {
            ports.iter_mut().filter_map(|(_, fact)| fact.dims.as_mut()).for_each(|dims| dims[0] = Dim::Unknown);
        }
        let has_batch_axis = ports.iter().all(|(_, fact)| fact.rank() != Some(0) && fact.dim(0).size().is_none());
        let asked = asked.map(|size| size.get().into());
        Self { session, shared, fixed, asked, batch_size: None, has_batch_axis }
    }

    pub(super) fn batch_size(&self) -> usize {
        self.batch_size.unwrap_or(1)
    }

    pub(super) fn score(&mut self, items: &[Item], decoded: Vec<Result<Feeds>>) -> Vec<Result<Scored>> {
        let sound: Vec<&Feeds> = decoded.iter().flatten().collect();
        let mut results = Vec::new();
        for alike in
            sound.chunk_by(|a, b| is_single(a) && a.iter().zip(*b).all(|((_, a), (_, b))| a.shape() == b.shape()))
        {
            for batch in alike.chunks(self.batch_size()) {
                results.extend(self.score_batch(batch));
            }
        }
        let mut results = results.into_iter();
        let result = |(item, feeds): (&Item, Result<Feeds>)| {
            feeds.and_then(|_| results.next().context("it was not run")?.with_context(|| RunOf(item.name.clone())))
        };
        items.iter().zip(decoded).map(result).collect()
    }

    fn score_batch(&mut self, batch: &[&Feeds]) -> Vec<Result<Scored>> {
        if batch.len() > 1
            && let Ok(outputs) = self.run(batch)
            && let Some(parts) = split(&outputs, self.fixed.unwrap_or(batch.len()), batch.len())
        {
            return parts.into_iter().map(Ok).collect();
        }
        let results: Vec<_> = batch.iter().map(|feeds| self.score_one(feeds)).collect();
        if batch.len() > 1 && results.iter().all(Result::is_ok) {
            tracing::info!("the model can't take items together, so they run one by one");
            self.batch_size = Some(1);
        }
        results
    }

    fn score_one(&mut self, feeds: &Feeds) -> Result<Scored> {
        let outputs = self.run(&[feeds])?;
        let part =
            split(&outputs, self.fixed.filter(|_| is_single(feeds)).unwrap_or(1), 1).and_then(|mut parts| parts.pop());
        if self.batch_size.is_none() {
            let bytes: usize = feeds.iter().map(|(_, tensor)| tensor.bytes().len()).sum();
            let size = self.fixed.or(self.asked).unwrap_or((BATCH_BYTES / bytes.max(1)).clamp(1, LARGEST_BATCH));
            self.batch_size = Some(if self.has_batch_axis && part.is_some() { size } else { 1 });
        }
        Ok(part.unwrap_or_else(|| outputs.iter().map(|(name, tensor)| (name.to_owned(), tensor.clone())).collect()))
    }

    fn run(&mut self, batch: &[&Feeds]) -> Result<Outputs> {
        let count = self.fixed.filter(|_| is_single(batch[0])).unwrap_or(batch.len());
        let mut feeds = self.shared.clone();
        for (port, (name, first)) in batch[0].iter().enumerate() {
            let parts: Vec<&Tensor> = batch.iter().cycle().take(count).map(|feeds| &feeds[port].1).collect();
            feeds.push((name.clone(), if count == 1 { first.clone() } else { joined(&parts)? }));
        }
        Ok(self.session.run(feeds)?)
    }
}

/// Whether the values are a batch of one.
fn is_single(feeds: &Feeds) -> bool {
    feeds.iter().all(|(_, tensor)| tensor.shape().first() == Some(&1))
}

/// The first `count` rows of each output, if all have `rows` rows.
fn split(outputs: &Outputs, rows: usize, count: usize) -> Option<Vec<Scored>> {
    let part = |index| outputs.iter().map(|(name, tensor)| Some((name.to_owned(), row(tensor, index).ok()?))).collect();
    outputs.iter().all(|(_, tensor)| row_count(tensor) == Some(rows)).then(|| (0..count).map(part).collect())?
}
