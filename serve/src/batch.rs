//! Joins waiting requests into one run.
//!
//! The first request opens a batch. It takes in others of the same shapes until it is full, or until it has both waited
//! its time and got a core. If the run fails, each request runs alone, so only the one at fault fails.

use std::collections::HashMap;
use std::ops::Range;
use std::sync::{Arc, Mutex, Weak};
use std::time::Duration;

use defrost::{DType, Model, Shape, Size, Tensor};
use tokio::sync::{Notify, oneshot};

use crate::call::Server;
use crate::config::Batching;
use crate::error::{Result, of_library};
use crate::models::{Job, Ports, Signature};
use crate::workers::{Interest, Width};

/// Dropping it tells a request to run alone.
type Answer = oneshot::Sender<Vec<Tensor>>;

pub(crate) struct Batcher {
    settings: Batching,
    /// The inputs that the proof is about, each with its rank.
    proven: Vec<(usize, usize)>,
    open: Mutex<HashMap<Form, Arc<Batch>>>,
}

/// What requests must share in order to be joined: each input's type and shape after its first axis, and the outputs.
#[derive(Clone, PartialEq, Eq, Hash)]
struct Form {
    inputs: Vec<(DType, Vec<usize>)>,
    fetches: Vec<usize>,
}

struct Batch {
    /// Each member holds it.
    interest: Weak<Interest>,
    members: Mutex<Members>,
    is_full: Notify,
}

#[derive(Default)]
struct Members {
    rows: usize,
    jobs: Vec<(Job, Answer)>,
}

impl Batcher {
    /// Fails with the reason why this signature's requests must run one by one.
    pub(crate) fn new(model: &Model, ports: &Ports, settings: Batching) -> anyhow::Result<Self> {
        let mut proven = Vec::new();
        let mut shapes = Vec::new();
        for (index, input) in ports.inputs.iter().enumerate().filter(|(_, input)| input.is_required) {
            // Estimators declare no shape for their vector of examples.
            let rank = input.shape.rank().unwrap_or(1);
            proven.push((index, rank));
            shapes.push((input.name.as_str(), Shape::from(vec![Size::UNKNOWN; rank])));
        }
        let proof = model.batching(&shapes, &[], &[])?;
        if let Some(obstacle) = proof.obstacle {
            anyhow::bail!(obstacle);
        }
        anyhow::ensure!(proof.fixed_size.is_none(), "the model's batch size is fixed");
        anyhow::ensure!(!proof.has_batch_axis.contains(&false), "an output has no batch axis");
        Ok(Self { settings, proven, open: Mutex::default() })
    }

    /// The job's rows, if the proof covers it and it leaves room for others.
    fn rows(&self, job: &Job) -> Option<usize> {
        let rows = *job.feeds.first()?.1.shape().first()?;
        let ranks = job.feeds.iter().map(|(input, tensor)| (*input, tensor.shape().len()));
        let fits = |shape: &[usize]| shape.first() == Some(&rows) && !shape.contains(&0);
        let is_covered = ranks.eq(self.proven.iter().copied()) && job.feeds.iter().all(|feed| fits(feed.1.shape()));
        (is_covered && rows < self.settings.most_rows).then_some(rows)
    }

    /// Gives the batch's interest, which the request holds while it waits, and the batch if the caller has to submit it.
    fn add(&self, form: &Form, rows: usize, job: Job, answer: Answer) -> (Arc<Interest>, Option<Arc<Batch>>) {
        let mut open = self.open.lock().unwrap();
        open.retain(|_, batch| batch.interest.strong_count() > 0);
        let has_room = |batch: &&Arc<Batch>| batch.members.lock().unwrap().rows + rows <= self.settings.most_rows;
        let found = open.get(form).filter(has_room).and_then(|batch| Some((batch.interest.upgrade()?, batch.clone())));
        let is_new = found.is_none();
        let (interest, batch) = found.unwrap_or_else(|| {
            let interest = Arc::new(Interest);
            let batch =
                Batch { interest: Arc::downgrade(&interest), members: Mutex::default(), is_full: Notify::new() };
            (interest, Arc::new(batch))
        });
        if is_new && let Some(full) = open.insert(form.clone(), batch.clone()) {
            full.is_full.notify_one();
        }

        let mut members = batch.members.lock().unwrap();
        members.rows += rows;
        members.jobs.push((job, answer));
        if members.rows == self.settings.most_rows {
            open.remove(form);
            batch.is_full.notify_one();
        }
        (interest, is_new.then(|| batch.clone()))
    }

    /// Lets no more requests in, and gives those whose clients still wait.
    fn take(&self, form: &Form, batch: &Arc<Batch>) -> (Vec<Job>, Vec<Answer>) {
        let mut open = self.open.lock().unwrap();
        if open.get(form).is_some_and(|latest| Arc::ptr_eq(latest, batch)) {
            open.remove(form);
        }
        batch.members.lock().unwrap().jobs.drain(..).filter(|(_, answer)| !answer.is_closed()).unzip()
    }
}

/// The job's outputs, or `None` if it has to run alone.
pub(crate) async fn run_with_others(
    server: &Arc<Server>,
    signature: &Arc<Signature>,
    job: &Job,
) -> Option<Vec<Tensor>> {
    let batcher = signature.batcher.as_ref()?;
    let rows = batcher.rows(job)?;
    let inputs = job.feeds.iter().map(|(_, tensor)| (tensor.dtype(), tensor.shape()[1..].to_vec())).collect();
    let form = Form { inputs, fetches: job.fetches.clone() };
    let (answer, answered) = oneshot::channel();
    let (_interest, new) = batcher.add(&form, rows, job.clone(), answer);
    if let Some(batch) = new {
        // A task of its own, so that it outlives the first request if that one's client leaves.
        tokio::spawn(submit(server.clone(), signature.clone(), form, batch, batcher.settings.wait));
    }
    answered.await.ok()
}

async fn submit(server: Arc<Server>, signature: Arc<Signature>, form: Form, batch: Arc<Batch>, wait: Duration) {
    if !wait.is_zero() {
        let _ = tokio::time::timeout(wait, batch.is_full.notified()).await;
    }
    server.workers.clone().submit(Width::AllIfIdle, batch.interest.clone(), move |cores| {
        let Some(batcher) = &signature.batcher else { return };
        let (jobs, answers) = batcher.take(&form, &batch);
        if jobs.is_empty() {
            return;
        }
        server.metrics.count_batch(jobs.len());
        for (answer, part) in answers.into_iter().zip(run_joined(&signature, &jobs, cores).unwrap_or_default()) {
            // Its client may have left.
            let _ = answer.send(part);
        }
    });
}

/// Each job's outputs.
fn run_joined(signature: &Signature, jobs: &[Job], cores: usize) -> Result<Vec<Vec<Tensor>>> {
    let outputs = signature.run(join(jobs)?, cores)?;
    let mut end = 0;
    let part = |job: &Job| {
        let start = end;
        end += job.feeds[0].1.shape()[0];
        outputs.iter().map(|output| rows_of(output, start..end)).collect()
    };
    jobs.iter().map(part).collect()
}

fn join(jobs: &[Job]) -> Result<Job> {
    let mut joined = jobs[0].clone();
    if jobs.len() == 1 {
        return Ok(joined);
    }
    for (position, (_, tensor)) in joined.feeds.iter_mut().enumerate() {
        let parts: Vec<&Tensor> = jobs.iter().map(|job| &job.feeds[position].1).collect();
        *tensor = concatenate(&parts).map_err(of_library)?;
    }
    Ok(joined)
}

fn concatenate(parts: &[&Tensor]) -> defrost::Result<Tensor> {
    let mut shape = parts[0].shape().to_vec();
    shape[0] = parts.iter().map(|part| part.shape()[0]).sum();
    if parts[0].dtype() == DType::String {
        let strings: Vec<_> = parts.iter().map(|part| part.as_strings()).collect::<defrost::Result<_>>()?;
        return Tensor::from_strings(&shape, strings.into_iter().flatten());
    }
    let bytes: Vec<&[u8]> = parts.iter().map(|part| part.as_bytes()).collect::<defrost::Result<_>>()?;
    Tensor::over_bytes(parts[0].dtype(), &shape, bytes.concat())
}

/// The proof has shown that the output has these rows.
fn rows_of(output: &Tensor, rows: Range<usize>) -> Result<Tensor> {
    if let Ok(items) = output.items() {
        return Ok(Tensor::sequence(items[rows].to_vec()));
    }
    let (all_rows, row_shape) = (output.shape()[0], &output.shape()[1..]);
    let shape = [&[rows.len()], row_shape].concat();
    let part = if let Ok(strings) = output.as_strings() {
        let width = strings.len() / all_rows;
        Tensor::from_strings(&shape, strings.skip(rows.start * width).take(rows.len() * width))
    } else {
        let bytes = output.as_bytes().map_err(of_library)?;
        let width = bytes.len() / all_rows;
        Tensor::over_bytes(output.dtype(), &shape, bytes[rows.start * width..rows.end * width].to_vec())
    };
    part.map_err(of_library)
}
