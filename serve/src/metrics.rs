//! What Prometheus scrapes.

use std::time::Duration;

use prometheus_client::metrics::counter::Counter;
use prometheus_client::metrics::family::Family;
use prometheus_client::metrics::gauge::Gauge;
use prometheus_client::metrics::histogram::{Histogram, exponential_buckets};
use prometheus_client::registry::Registry;
use tonic::Code;

use crate::call::Server;
use crate::proto::model_version_status::State;

pub(crate) const CONTENT_TYPE: &str = "application/openmetrics-text; version=1.0.0; charset=utf-8";

type Labels<const N: usize> = [(&'static str, String); N];

pub(crate) struct Metrics {
    requests: Family<Labels<3>, Counter>,
    seconds: Family<Labels<2>, Histogram, fn() -> Histogram>,
    batches: Histogram,
}

impl Metrics {
    pub(crate) fn new() -> Self {
        Self {
            requests: Family::default(),
            seconds: Family::new_with_constructor(|| Histogram::new(exponential_buckets(0.000_125, 2.0, 19))),
            batches: Histogram::new(exponential_buckets(1.0, 2.0, 11)),
        }
    }

    pub(crate) fn count_request(&self, model: &str, method: &str, code: Code, time: Duration) {
        let labels = [("model", model.to_owned()), ("method", method.to_owned())];
        self.seconds.get_or_create(&labels).observe(time.as_secs_f64());
        let [model, method] = labels;
        self.requests.get_or_create(&[model, method, ("status", format!("{code:?}"))]).inc();
    }

    pub(crate) fn count_batch(&self, requests: usize) {
        self.batches.observe(requests as f64);
    }
}

pub(crate) fn page(server: &Server) -> String {
    let under_way = Gauge::<i64>::default();
    under_way.set(server.capacity.requests_under_way() as i64);
    let available = Family::<Labels<2>, Gauge>::default();
    let broken = Family::<Labels<2>, Gauge>::default();
    for (model, status) in server.models.all_statuses() {
        let labels = [("model", model), ("version", status.version.to_string())];
        let has_failed = status.status.as_ref().is_some_and(|status| status.error_code != 0);
        available.get_or_create(&labels).set((status.state() == State::Available).into());
        broken.get_or_create(&labels).set(has_failed.into());
    }

    let Metrics { requests, seconds, batches } = &server.metrics;
    let mut registry = Registry::with_prefix("defrost");
    registry.register("requests", "Requests that have ended", requests.clone());
    registry.register("request_seconds", "From a request's header to its answer", seconds.clone());
    registry.register("requests_under_way", "Requests that run or wait for a core", under_way);
    registry.register("batch_requests", "The requests in one batch", batches.clone());
    registry.register("version_available", "Whether the version takes requests", available);
    registry.register("version_broken", "Whether the version has failed to load", broken);
    let mut page = String::new();
    prometheus_client::encoding::text::encode(&mut page, &registry).expect("a string takes any text");
    page
}
