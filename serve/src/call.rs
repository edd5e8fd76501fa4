//! One request's way through the server, whichever protocol brought it.

use std::sync::Arc;
use std::time::{Duration, Instant};

use defrost::Tensor;
use tokio::sync::OwnedSemaphorePermit;
use tonic::{Code, Status};

use crate::batch;
use crate::capacity::{Capacity, Charge, check_tensor_bytes};
use crate::error::Result;
use crate::metrics::Metrics;
use crate::models::{Job, Models, Signature, Version};
use crate::proto::{GetModelStatusResponse, ModelSpec};
use crate::tensors;
use crate::workers::{Width, Workers};

/// The network's threads decode and encode this many bytes themselves, since handing them over would take as long.
const QUICK_BYTES: usize = 1 << 20;
/// How much longer a byte takes as JSON.
pub(crate) const JSON_COST: usize = 32;

pub(crate) struct Server {
    pub(crate) models: Arc<Models>,
    pub(crate) capacity: Capacity,
    pub(crate) workers: Arc<Workers>,
    pub(crate) metrics: Metrics,
    pub(crate) timeout: Duration,
}

/// Holds a request's share of the server. It is counted and logged when it is dropped.
pub(crate) struct Call {
    pub(crate) server: Arc<Server>,
    pub(crate) charge: Charge,
    /// Health checks and metrics have none, and are not counted.
    pub(crate) method: Option<&'static str>,
    /// `None` if the client has left before the answer.
    pub(crate) outcome: Option<Status>,
    /// Only a name that is served, so that clients can't make up labels of metrics.
    model: String,
    place: Option<OwnedSemaphorePermit>,
    start: Instant,
}

impl Call {
    pub(crate) fn new(server: Arc<Server>) -> Self {
        let charge = server.capacity.charge();
        Self { server, charge, method: None, outcome: None, model: String::new(), place: None, start: Instant::now() }
    }

    pub(crate) fn join_queue(&mut self) -> Result<()> {
        self.place = Some(self.server.capacity.place()?);
        Ok(())
    }

    pub(crate) fn version(&mut self, spec: &ModelSpec) -> Result<Arc<Version>> {
        let version = self.server.models.version(spec)?;
        self.model.clone_from(&spec.name);
        Ok(version)
    }

    pub(crate) fn statuses(&mut self, spec: &ModelSpec) -> Result<GetModelStatusResponse> {
        let model_version_status = self.server.models.statuses(spec)?;
        self.model.clone_from(&spec.name);
        Ok(GetModelStatusResponse { model_version_status })
    }

    /// Counts the memory of tensors against the limits of one request and of the server.
    pub(crate) fn afford(&mut self, tensor_bytes: usize) -> Result<()> {
        check_tensor_bytes(tensor_bytes, self.server.capacity.most_tensor_bytes())?;
        self.charge.add(tensor_bytes)
    }

    /// Decodes or encodes so many bytes. Long work waits for a core, as a run does.
    pub(crate) async fn convert<T: Send + 'static>(
        &self,
        bytes: usize,
        work: impl FnOnce() -> Result<T> + Send + 'static,
    ) -> Result<T> {
        if bytes <= QUICK_BYTES {
            return work();
        }
        self.server.workers.run(Width::One, |_| work()).await
    }

    /// Gives the outputs, and the bytes that they take.
    pub(crate) async fn run(&mut self, signature: &Arc<Signature>, job: Job) -> Result<(Vec<Tensor>, usize)> {
        let capacity = &self.server.capacity;
        let outputs = match batch::run_with_others(&self.server, signature, &job).await {
            Some(outputs) => outputs,
            None => {
                let signature = signature.clone();
                self.server.workers.run(Width::AllIfIdle, move |cores| signature.run(job, cores)).await?
            }
        };
        let bytes = outputs.iter().map(tensors::weight).fold(0, usize::saturating_add);
        check_tensor_bytes(bytes, capacity.most_tensor_bytes())?;
        // The inputs are gone.
        self.charge = capacity.charge().force(bytes);
        Ok((outputs, bytes))
    }
}

impl Drop for Call {
    fn drop(&mut self) {
        let Some(method) = self.method else { return };
        let code = self.outcome.as_ref().map_or(Code::Cancelled, Status::code);
        let time = self.start.elapsed();
        self.server.metrics.count_request(&self.model, method, code, time);
        // `?` escapes what a message quotes of the request.
        let cause = self.outcome.as_ref().map_or("the client has left", Status::message);
        if code == Code::Internal {
            tracing::error!(model = self.model, method, ?cause, "a request has failed");
        } else {
            tracing::debug!(model = self.model, method, ?code, ?time, ?cause, "request");
        }
    }
}
