//! What all requests share: the places in the queue, and the memory for bodies and tensors.

use std::sync::Arc;
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::Relaxed;

use tokio::sync::{OwnedSemaphorePermit, Semaphore};
use tonic::Status;

use crate::error::{Result, too_large};

const QUEUE_FOR_EACH_CORE: usize = 128;
/// The tensors of a request, or of its answer, may be this many times the largest body.
const TENSORS_FOR_EACH_BODY: usize = 4;
/// All requests together may hold this many times the largest body.
const BODIES_AT_ONCE: usize = 8;
/// Requests of up to this size have memory of their own, so that a few large ones can't shut them out.
const SMALL_REQUEST: usize = 1 << 16;
const RESERVE_FOR_SMALL_REQUESTS: usize = 1 << 26;

pub(crate) struct Capacity {
    pub(crate) most_body_bytes: usize,
    places: usize,
    free_places: Arc<Semaphore>,
    held_bytes: Arc<AtomicUsize>,
}

/// Memory that counts as held until this is dropped.
pub(crate) struct Charge {
    bytes: usize,
    held: Arc<AtomicUsize>,
    limit: usize,
}

impl Capacity {
    pub(crate) fn new(cores: usize, queue: Option<usize>, most_body_bytes: usize) -> Self {
        let places = queue.unwrap_or(cores * QUEUE_FOR_EACH_CORE).saturating_add(cores).min(Semaphore::MAX_PERMITS);
        Self { most_body_bytes, places, free_places: Semaphore::new(places).into(), held_bytes: Arc::default() }
    }

    /// A request keeps its place from its decoding to its answer.
    pub(crate) fn place(&self) -> Result<OwnedSemaphorePermit> {
        self.free_places.clone().try_acquire_owned().map_err(|_| Status::unavailable("the server's queue is full"))
    }

    pub(crate) fn requests_under_way(&self) -> usize {
        self.places - self.free_places.available_permits()
    }

    pub(crate) fn charge(&self) -> Charge {
        Charge { bytes: 0, held: self.held_bytes.clone(), limit: self.most_body_bytes.saturating_mul(BODIES_AT_ONCE) }
    }

    pub(crate) fn most_tensor_bytes(&self) -> usize {
        self.most_body_bytes.saturating_mul(TENSORS_FOR_EACH_BODY)
    }
}

pub(crate) fn check_tensor_bytes(bytes: usize, limit: usize) -> Result<()> {
    if bytes > limit {
        let rule = format_args!("{TENSORS_FOR_EACH_BODY} times --max_request_bytes");
        return Err(too_large(format_args!("the tensors take more than {limit} bytes, which is {rule}")));
    }
    Ok(())
}

impl Charge {
    /// Fails if the server holds too much already.
    pub(crate) fn add(&mut self, bytes: usize) -> Result<()> {
        let is_small = self.bytes.saturating_add(bytes) <= SMALL_REQUEST;
        let limit = self.limit.saturating_add(if is_small { RESERVE_FOR_SMALL_REQUESTS } else { 0 });
        let within = |held: usize| held.checked_add(bytes).filter(|&sum| sum <= limit);
        if self.held.fetch_update(Relaxed, Relaxed, within).is_err() {
            return Err(Status::unavailable("the server's memory for requests is full"));
        }
        self.bytes += bytes;
        Ok(())
    }

    /// For memory that is in use already.
    pub(crate) fn force(mut self, bytes: usize) -> Self {
        self.held.fetch_add(bytes, Relaxed);
        self.bytes += bytes;
        self
    }
}

impl Drop for Charge {
    fn drop(&mut self) {
        self.held.fetch_sub(self.bytes, Relaxed);
    }
}
