//! Runs items together where the graph proves that each then gets its own results, and elsewhere one by one, side by
//! side on the cores.

use std::collections::HashMap;
use std::fmt;
use std::num::NonZero;
use std::sync::{Arc, Mutex, PoisonError};

use anyhow::{Context, Result};
use rayon::ThreadPool;
use rayon::prelude::*;

use super::item::Item;
use crate::cli::inputs::Feeds;
use crate::cli::io::axes::{joined, row, row_count};
use crate::cli::terminal::note;
use crate::error::{Error, ErrorKind};
use crate::graph::{Dim, Fact, Shape, Size};
use crate::model::{Batching, Model, Options, Outputs, Session, cores};
use crate::tensor::Tensor;

/// Larger batches gain nothing, and push a network's tensors out of the caches.
const BATCH_BYTES: usize = 4 << 20;
const LARGEST_BATCH: usize = 256;
/// How many items that run one by one a thread gets before the results are written.
const FEWEST_A_THREAD: usize = 2;
const MOST_A_THREAD: usize = 64;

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
    model: Model,
    options: Options,
    /// The values that all items share.
    shared: Feeds,
    /// What the items' inputs must be like.
    ports: Vec<(String, Fact)>,
    asked: Option<usize>,
    /// What is proven for items whose inputs have these ranks.
    proofs: HashMap<Vec<usize>, Arc<Batching>>,
    /// `None` until the first item has shown how large the items are.
    batch_size: Option<usize>,
    chunk_len: usize,
    /// The session that has all threads.
    session: Mutex<Option<Session>>,
    /// For each thread, a session that has no others.
    workers: Vec<Mutex<Option<Session>>>,
}

/// An item that is ready to run.
struct Task<'a> {
    name: &'a str,
    feeds: &'a Feeds,
    batching: Arc<Batching>,
}

impl Scorer {
    /// If the model's batch has a fixed size, opens that size in `ports`, so that they admit a single item.
    pub(super) fn new(
        model: &Model,
        options: Options,
        shared: Feeds,
        ports: &mut [(String, Fact)],
        asked: Option<NonZero<u16>>,
    ) -> Self {
        let threads = options.threads.unwrap_or_else(cores);
        let scorer = Self {
            model: model.clone(),
            options,
            shared,
            ports: ports.to_vec(),
            asked: asked.map(|size| size.get().into()),
            proofs: HashMap::new(),
            batch_size: None,
            chunk_len: 1,
            session: Mutex::default(),
            workers: (0..threads).map(|_| Mutex::default()).collect(),
        };
        let ranks: Option<Vec<usize>> = ports.iter().map(|(_, fact)| fact.rank().filter(|&rank| rank > 1)).collect();
        if let Some(ranks) = ranks
            && ports[0].1.dim(0).size() > Some(1)
            && scorer.prove(&ranks).is_ok_and(|batching| filled_size(&batching).is_some())
        {
            for dims in ports.iter_mut().filter_map(|(_, fact)| fact.dims.as_mut()) {
                dims[0] = Dim::Unknown;
            }
        }
        scorer
    }

    /// How many items to hand to [`Self::score`] at a time.
    pub(super) fn chunk_len(&self) -> usize {
        self.chunk_len
    }

    /// Items that run one by one do so on the threads of the pool, if there is one.
    pub(super) fn score(
        &mut self,
        items: &[Item],
        decoded: Vec<Result<Feeds>>,
        pool: Option<&ThreadPool>,
    ) -> Vec<Result<Scored>> {
        let mut tasks = Vec::new();
        let mut unprovable = HashMap::new();
        for (index, (item, feeds)) in items.iter().zip(&decoded).enumerate() {
            let Ok(feeds) = feeds else { continue };
            match self.batching(feeds) {
                Ok(batching) => tasks.push(Task { name: &item.name, feeds, batching }),
                Err(error) => drop(unprovable.insert(index, error)),
            }
        }
        let mut results = self.score_tasks(&tasks, pool).into_iter();
        let mut scored = Vec::new();
        for (index, (item, feeds)) in items.iter().zip(decoded).enumerate() {
            scored.push(feeds.and_then(|_| {
                let result = match unprovable.remove(&index) {
                    Some(error) => Err(error),
                    None => results.next().context("it was not run")?,
                };
                result.with_context(|| RunOf(item.name.clone()))
            }));
        }
        scored
    }

    /// Fails if the model can't be imported for such an item, and so could not run on it either.
    fn batching(&mut self, feeds: &Feeds) -> Result<Arc<Batching>> {
        let ranks: Vec<usize> = feeds.iter().map(|(_, tensor)| tensor.rank()).collect();
        if let Some(known) = self.proofs.get(&ranks) {
            return Ok(known.clone());
        }
        let batching = Arc::new(self.prove(&ranks)?);
        if self.batch_size.is_none() {
            self.choose_sizes(feeds, &batching);
        }
        self.proofs.insert(ranks, batching.clone());
        Ok(batching)
    }

    fn prove(&self, ranks: &[usize]) -> Result<Batching> {
        let mut batched = Vec::new();
        for ((name, wanted), &rank) in self.ports.iter().zip(ranks) {
            // `--shape` describes one item, so a first size of 1 in it does not fix the batch's.
            let size = |axis: i64| match wanted.dim(axis) {
                Dim::Known(1) if axis == 0 => Size::UNKNOWN,
                dim => Size(dim),
            };
            batched.push((name.as_str(), Shape::from((0..rank as i64).map(size).collect::<Vec<_>>())));
        }
        let shared: Vec<_> = self.shared.iter().map(|(name, tensor)| (name.as_str(), tensor.shape().into())).collect();
        let outputs: Vec<&str> = self.options.outputs.iter().map(String::as_str).collect();
        Ok(self.model.batching(&batched, &shared, &outputs)?)
    }

    fn choose_sizes(&mut self, feeds: &Feeds, batching: &Batching) {
        let threads = self.workers.len();
        let bytes: usize = feeds.iter().map(|(_, tensor)| tensor.bytes().len()).sum();
        let fitting = (BATCH_BYTES / bytes.max(1)).clamp(1, LARGEST_BATCH);
        let size = self.asked.or(batching.fixed_size).unwrap_or(fitting).min(batching.fixed_size.unwrap_or(usize::MAX));
        self.batch_size = Some(size);
        self.chunk_len = if batching.obstacle.is_none() && size > 1 {
            // Whole batches, so that the number of threads doesn't decide where they begin.
            threads.next_multiple_of(size)
        } else {
            fitting.clamp(FEWEST_A_THREAD * threads, MOST_A_THREAD * threads)
        };
        match &batching.obstacle {
            Some(obstacle) if self.asked > Some(1) => {
                note(format_args!("the items run one by one in spite of --batch-size: {obstacle}"));
            }
            Some(obstacle) => tracing::info!("the items run one by one: {obstacle}"),
            None => tracing::info!("the items are independent, and run in batches of up to {size}"),
        }
    }

    fn score_tasks(&self, tasks: &[Task], pool: Option<&ThreadPool>) -> Vec<Result<Scored>> {
        let mut together: Vec<Option<Scored>> = Vec::new();
        for alike in tasks.chunk_by(may_run_together) {
            for batch in alike.chunks(self.batch_size.unwrap_or(1)) {
                // If a batch fails, its items run alone, which shows whose fault it was.
                match self.score_batch(batch) {
                    Some(parts) => together.extend(parts.into_iter().map(Some)),
                    None => together.extend(batch.iter().map(|_| None)),
                }
            }
        }
        let rest: Vec<&Task> =
            tasks.iter().zip(&together).filter(|(_, done)| done.is_none()).map(|(task, _)| task).collect();
        let mut alone = self.score_apart(&rest, pool).into_iter();
        together.into_iter().filter_map(|done| done.map(Ok).or_else(|| alone.next())).collect()
    }

    fn score_batch(&self, batch: &[Task]) -> Option<Vec<Scored>> {
        if batch.len() == 1 {
            return None;
        }
        let count = batch[0].batching.fixed_size.unwrap_or(batch.len());
        let mut session = self.session.lock().unwrap_or_else(PoisonError::into_inner);
        let session = session.get_or_insert_with(|| self.model.session(self.options.clone()));
        let outputs = self.run(session, batch, count).ok()?;
        if outputs.iter().any(|(_, tensor)| row_count(tensor) != Some(count)) {
            return None;
        }
        let part =
            |index| outputs.iter().map(|(name, tensor)| Some((name.to_owned(), row(tensor, index).ok()?))).collect();
        (0..batch.len()).map(part).collect()
    }

    /// Gives each item a run of its own.
    fn score_apart(&self, tasks: &[&Task], pool: Option<&ThreadPool>) -> Vec<Result<Scored>> {
        let with_all_threads = |task: &Task| self.score_one(task, &self.session, self.workers.len());
        let Some(pool) = pool.filter(|_| tasks.len() > 1 && self.workers.len() > 1) else {
            return tasks.iter().map(|task| with_all_threads(task)).collect();
        };
        let on_a_worker = |task: &&Task| {
            let thread = rayon::current_thread_index().unwrap_or(0);
            self.score_one(task, &self.workers[thread % self.workers.len()], 1)
        };
        let mut results: Vec<_> = pool.install(|| tasks.par_iter().with_max_len(1).map(on_a_worker).collect());
        // An item must not fail because its neighbours took the memory, or because it had only one thread.
        for (task, result) in tasks.iter().zip(&mut results) {
            if result.as_ref().is_err_and(is_over_a_limit) {
                for worker in &self.workers {
                    worker.lock().unwrap_or_else(PoisonError::into_inner).take();
                }
                *result = with_all_threads(task);
            }
        }
        results
    }

    /// Nothing that the session has done before shows in the result.
    fn score_one(&self, task: &Task, session: &Mutex<Option<Session>>, threads: usize) -> Result<Scored> {
        let batching = &task.batching;
        let mut session = session.lock().unwrap_or_else(PoisonError::into_inner);
        if batching.changes_state {
            *session = None;
        }
        let session = session.get_or_insert_with(|| self.model.session(self.options.clone().threads(threads)));
        if batching.is_random {
            session.reseed(farmhash::hash64_with_seed(task.name.as_bytes(), self.options.seed));
        }
        let count = filled_size(batching).filter(|_| is_single(task.feeds)).unwrap_or(1);
        let outputs = self.run(session, std::slice::from_ref(task), count)?;
        let mut scored = Vec::new();
        for ((name, tensor), &has_batch_axis) in outputs.iter().zip(&batching.has_batch_axis) {
            let is_one_item = has_batch_axis && row_count(tensor) == Some(count);
            scored.push((name.to_owned(), if is_one_item { row(tensor, 0)? } else { tensor.clone() }));
        }
        Ok(scored)
    }

    /// Repeats the items until they are `count`.
    fn run(&self, session: &mut Session, batch: &[Task], count: usize) -> Result<Outputs> {
        let mut feeds = self.shared.clone();
        for (port, (name, first)) in batch[0].feeds.iter().enumerate() {
            let parts: Vec<&Tensor> = batch.iter().cycle().take(count).map(|task| &task.feeds[port].1).collect();
            feeds.push((name.clone(), if count == 1 { first.clone() } else { joined(&parts)? }));
        }
        Ok(session.run(feeds)?)
    }
}

/// The fixed batch size that a single item is filled up to with copies, if its own row can then be told in each output.
fn filled_size(batching: &Batching) -> Option<usize> {
    batching.fixed_size.filter(|_| batching.has_batch_axis.iter().all(|&has_axis| has_axis))
}

fn may_run_together(first: &Task, second: &Task) -> bool {
    let are_alike = first.feeds.iter().zip(second.feeds).all(|((_, a), (_, b))| a.shape() == b.shape());
    // The proof doesn't cover empty tensors.
    let has_values = first.feeds.iter().all(|(_, tensor)| !tensor.is_empty());
    first.batching.obstacle.is_none() && is_single(first.feeds) && are_alike && has_values
}

/// Whether the values are a batch of one.
fn is_single(feeds: &Feeds) -> bool {
    feeds.iter().all(|(_, tensor)| tensor.shape().first() == Some(&1))
}

fn is_over_a_limit(error: &anyhow::Error) -> bool {
    error.downcast_ref::<Error>().is_some_and(|error| matches!(error.kind(), ErrorKind::Limit | ErrorKind::TimedOut))
}
