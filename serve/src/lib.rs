//! A server that takes TensorFlow Serving's place. This library is only the body of the command `defrost-serve`.
//!
//! A request goes from `transport` to `rest` or `grpc`, which decode it. Its `call` finds the model among the `models`,
//! and has the `workers` run it, alone or in a `batch`, within the server's `capacity`.

mod batch;
mod call;
mod capacity;
mod config;
mod error;
mod examples;
mod flags;
#[cfg(any(fuzzing, test))]
#[doc(hidden)]
pub mod fuzzing;
mod grpc;
mod metrics;
mod models;
mod proto;
mod rest;
mod tensors;
mod transport;
mod workers;

use std::process::ExitCode;
use std::sync::Arc;

use anyhow::Result;
use clap::Parser;
use tracing::Level;
use tracing_subscriber::filter::Targets;
use tracing_subscriber::prelude::*;

use self::call::Server;
use self::capacity::Capacity;
use self::flags::Flags;
use self::metrics::Metrics;
use self::models::{Loading, Models, Watcher};
use self::transport::Protocol;
use self::workers::Workers;

/// Moving bytes takes little time beside running models.
const CORES_FOR_EACH_NETWORK_THREAD: usize = 4;

/// Serves what the process's arguments say, until it is told to stop.
pub fn main() -> ExitCode {
    let flags = Flags::parse();
    start_log(flags.verbose);
    match serve(&flags) {
        Ok(()) => ExitCode::SUCCESS,
        Err(error) => {
            tracing::error!(cause = ?format!("{error:#}"), "can't serve");
            ExitCode::from(2)
        }
    }
}

fn start_log(is_verbose: bool) {
    let own = if is_verbose { Level::DEBUG } else { Level::INFO };
    let levels = Targets::new().with_default(Level::WARN).with_target("defrost_serve", own);
    let lines = tracing_subscriber::fmt::layer().with_writer(std::io::stderr).with_target(false);
    tracing_subscriber::registry().with(lines).with(levels).init();
}

fn serve(flags: &Flags) -> Result<()> {
    let cores = flags.cores();
    let batching = config::batching(flags)?;
    let queue = flags.max_queue.or(batching.and_then(|batching| batching.queue));
    let capacity = Capacity::new(cores, queue, flags.max_request_bytes);

    // As in TensorFlow Serving, an open port means that the models have been loaded.
    let models = Arc::new(Models::default());
    let loading = Loading { options: flags.load_options(), batching };
    Watcher::start(models.clone(), loading, flags)?;

    let workers = Workers::start(cores)?;
    let server = Arc::new(Server { models, capacity, workers, metrics: Metrics::new(), timeout: flags.timeout() });
    let runtime = tokio::runtime::Builder::new_multi_thread()
        .worker_threads(cores.div_ceil(CORES_FOR_EACH_NETWORK_THREAD))
        .enable_all()
        .build()?;
    let ports = [(Protocol::Grpc, flags.port()), (Protocol::Rest, flags.rest_api_port())];
    runtime.block_on(transport::serve(server, &flags.host, ports))
}
