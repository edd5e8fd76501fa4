//! Joins waiting requests into one run.
//!
//! The first request opens a batch. It takes in others of the same shapes until it is full, or until it has both waited
//! its time and got a core. If the run fails, each request runs alone, so only the one at fault fails.

use std::collections::HashMap;
use std::ops::Range;
use std::sync::{Arc, Mutex};

use defrost::{DType, Model, Shape, Size, Tensor};
use tokio::sync::{Notify, oneshot};

use crate::call::Server;
use crate::config::Batching;
use crate::error::{Result, of_library};
use crate::models::{Job, Ports, Signature};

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

#[derive(Default)]
struct Batch {
    members: Mutex<Members>,
    is_full: Notify,
}

#[derive(Default)]
struct Members {
    rows: usize,
    jobs: Vec<(Job, oneshot::Sender<Vec<Tensor>>)>,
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
        proof.obstacle.map_or(Ok(()), |obstacle| Err(anyhow::Error::msg(obstacle)))?;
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

    /// Gives the batch if it is a new one, which somebody has to run.
    fn add(&self, form: &Form, rows: usize, job: Job, answer: oneshot::Sender<Vec<Tensor>>) -> Option<Arc<Batch>> {
        let mut open = self.open.lock().unwrap();
        let close =
            |open: &mut HashMap<Form, Arc<Batch>>| open.remove(form).inspect(|batch| batch.is_full.notify_one());
        if open.get(form).is_some_and(|batch| batch.members.lock().unwrap().rows + rows > self.settings.most_rows) {
            close(&mut open);
        }
        let is_new = !open.contains_key(form);
        let batch = open.entry(form.clone()).or_default().clone();
        let mut members = batch.members.lock().unwrap();
        members.rows += rows;
        members.jobs.push((job, answer));
        if members.rows == self.settings.most_rows {
            close(&mut open);
        }
        is_new.then(|| batch.clone())
    }

    /// Lets no more requests in, and gives those whose clients still wait.
    fn take(&self, form: &Form, batch: &Arc<Batch>) -> (Vec<Job>, Vec<oneshot::Sender<Vec<Tensor>>>) {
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
    if let Some(batch) = batcher.add(&form, rows, job.clone(), answer) {
        // A task of its own, so that it outlives the first request if that one's client leaves.
        tokio::spawn(run_batch(server.clone(), signature.clone(), form, batch));
    }
    answered.await.ok()
}

async fn run_batch(server: Arc<Server>, signature: Arc<Signature>, form: Form, batch: Arc<Batch>) {
    let Some(batcher) = &signature.batcher else { return };
    if !batcher.settings.wait.is_zero() {
        let _ = tokio::time::timeout(batcher.settings.wait, batch.is_full.notified()).await;
    }
    let cores = server.capacity.cores_for_a_run().await;
    let (jobs, mut answers) = batcher.take(&form, &batch);
    if jobs.is_empty() {
        return;
    }
    server.metrics.count_batch(jobs.len());
    let run = signature.run(cores, move |run| {
        let outputs = run(join(&jobs)?)?;
        let mut end = 0;
        let part = |job: &Job| {
            let start = end;
            end += job.feeds[0].1.shape()[0];
            outputs.iter().map(|output| rows_of(output, start..end)).collect()
        };
        jobs.iter().map(part).collect::<Result<Vec<_>>>()
    });
    let all_have_left = async {
        for answer in &mut answers {
            answer.closed().await;
        }
    };
    let parts = tokio::select! {
        parts = run => parts.unwrap_or_default(),
        () = all_have_left => return,
    };
    for (answer, part) in answers.into_iter().zip(parts) {
        // Its client may have left.
        let _ = answer.send(part);
    }
}

fn join(jobs: &[Job]) -> Result<Job> {
    let mut joined = jobs[0].clone();
    for (position, (_, tensor)) in joined.feeds.iter_mut().enumerate().filter(|_| jobs.len() > 1) {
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
