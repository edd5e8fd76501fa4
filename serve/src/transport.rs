//! Connections and bodies. No client can hold more than its share of them, or hold them for long.

use std::convert::Infallible;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, ensure};
use bytes::{Bytes, BytesMut};
use http_body_util::BodyExt;
use hyper::body::{Body as _, Incoming};
use hyper::{Request, Response};
use hyper_util::rt::{TokioExecutor, TokioIo, TokioTimer};
use hyper_util::server::conn::auto;
use hyper_util::server::graceful::{GracefulShutdown, Watcher};
use tokio::net::{TcpListener, TcpStream};
use tokio::sync::{Notify, Semaphore, oneshot};
use tokio::task::JoinSet;
use tokio::time::{Instant, sleep, timeout, timeout_at};
use tonic::Status;
use tonic::body::Body;

use crate::call::{Call, Server};
use crate::capacity::Charge;
use crate::error::{Result, shortened, too_large};
use crate::{grpc, rest};

/// On each port.
const MOST_CONNECTIONS: usize = 10_000;
const MOST_STREAMS: u32 = 1024;
/// How long a connection may take over its first request's header, and over HTTP/1.1 any later one's.
const HEADER_TIME: Duration = Duration::from_secs(30);
/// How often an HTTP/2 client must show that it is still there.
const PING_INTERVAL: Duration = Duration::from_secs(60);
/// How long the rest of a refused body is read, because many clients look at no answer before they have sent it all.
const DRAIN_TIME: Duration = Duration::from_secs(5);
/// HTTP/2's defaults would send an image in forty pieces, and wait for the receiver between them.
const FRAME_BYTES: u32 = 1 << 20;
const WINDOW_BYTES: u32 = 1 << 22;
/// A smaller answer fits the system's buffers, so its client can't keep it in ours.
const BUFFERED_BYTES: usize = 1 << 14;

#[derive(Clone, Copy, Debug)]
pub(crate) enum Protocol {
    Grpc,
    Rest,
}

struct Connection {
    server: Arc<Server>,
    protocol: Protocol,
    has_request: Notify,
    /// The client does not read an answer.
    is_stalled: Notify,
}

/// Serves until SIGTERM or Ctrl-C, and then finishes the requests that are under way.
pub(crate) async fn serve(server: Arc<Server>, host: &str, ports: [(Protocol, Option<u16>); 2]) -> anyhow::Result<()> {
    let stop = stop_signal()?;
    let graceful = Arc::new(GracefulShutdown::new());
    let mut listeners = JoinSet::new();
    for (protocol, port) in ports {
        let Some(port) = port else { continue };
        let listener = TcpListener::bind((host, port)).await.with_context(|| format!("port {port} of {host}"))?;
        tracing::info!(?protocol, address = %listener.local_addr()?, "listening");
        listeners.spawn(accept(listener, protocol, server.clone(), graceful.clone()));
    }
    ensure!(!listeners.is_empty(), "both --port and --rest_api_port are 0");

    stop.await;
    tracing::info!(requests = server.capacity.requests_under_way(), "stopping");
    listeners.shutdown().await;
    let graceful = Arc::into_inner(graceful).context("a listener is still there")?;
    if timeout(server.timeout + DRAIN_TIME, graceful.shutdown()).await.is_err() {
        tracing::warn!("some connections did not end in time");
    }
    Ok(())
}

#[cfg(unix)]
fn stop_signal() -> std::io::Result<impl Future<Output = ()>> {
    use tokio::signal::unix::{SignalKind, signal};
    let mut terminate = signal(SignalKind::terminate())?;
    let mut interrupt = signal(SignalKind::interrupt())?;
    Ok(async move {
        tokio::select! {
            _ = terminate.recv() => {}
            _ = interrupt.recv() => {}
        }
    })
}

#[cfg(not(unix))]
fn stop_signal() -> std::io::Result<impl Future<Output = ()>> {
    Ok(async { drop(tokio::signal::ctrl_c().await) })
}

async fn accept(listener: TcpListener, protocol: Protocol, server: Arc<Server>, graceful: Arc<GracefulShutdown>) {
    let free = Arc::new(Semaphore::new(MOST_CONNECTIONS));
    loop {
        let stream = match listener.accept().await {
            Ok((stream, _)) => stream,
            Err(error) => {
                // Usually the process has no more file descriptors, which takes time to change.
                tracing::warn!(%error, "can't accept a connection");
                sleep(Duration::from_millis(200)).await;
                continue;
            }
        };
        let Ok(permit) = free.clone().try_acquire_owned() else { continue };
        let connection =
            Connection { server: server.clone(), protocol, has_request: Notify::new(), is_stalled: Notify::new() };
        let watcher = graceful.watcher();
        tokio::spawn(async move {
            Arc::new(connection).serve(stream, watcher).await;
            drop(permit);
        });
    }
}

impl Connection {
    async fn serve(self: Arc<Self>, stream: TcpStream, watcher: Watcher) {
        // Without it, answers are only slower.
        let _ = stream.set_nodelay(true);
        let mut builder = auto::Builder::new(TokioExecutor::new());
        builder.http1().timer(TokioTimer::new()).header_read_timeout(HEADER_TIME);
        builder
            .http2()
            .timer(TokioTimer::new())
            .keep_alive_interval(PING_INTERVAL)
            .max_concurrent_streams(MOST_STREAMS)
            .max_frame_size(FRAME_BYTES)
            .initial_stream_window_size(WINDOW_BYTES)
            .initial_connection_window_size(WINDOW_BYTES);
        let service = hyper::service::service_fn(|request| self.clone().respond(request));
        let is_mute = async { timeout(HEADER_TIME, self.has_request.notified()).await.is_err() };
        tokio::select! {
            ended = watcher.watch(builder.serve_connection(TokioIo::new(stream), service)) => {
                if let Err(error) = ended {
                    tracing::debug!(?error, "a connection has failed");
                }
            }
            true = is_mute => tracing::debug!("a connection has made no request"),
            () = self.is_stalled.notified() => tracing::debug!("a client has not read its answer"),
        }
    }

    /// If the client leaves, this future is dropped, and that stops its work.
    async fn respond(self: Arc<Self>, request: Request<Incoming>) -> std::result::Result<Response<Body>, Infallible> {
        self.has_request.notify_one();
        let mut call = Call::new(self.server.clone());
        let outcome = self.answer(&mut call, request).await.map_err(shortened);
        call.outcome = Some(outcome.as_ref().err().cloned().unwrap_or_else(|| Status::ok("")));
        let response = outcome.unwrap_or_else(|status| match self.protocol {
            Protocol::Grpc => status.into_http(),
            Protocol::Rest => rest::refusal(&status),
        });
        Ok(response.map(|body| Body::new(body.map_frame(move |frame| frame.map_data(|data| self.outgoing(data))))))
    }

    async fn answer(&self, call: &mut Call, request: Request<Incoming>) -> Result<Response<Body>> {
        let limit = self.server.timeout;
        let deadline = Instant::now() + limit;
        let (head, mut incoming) = request.into_parts();
        let slow = |_| Err(Status::cancelled(format!("the request's body took longer than {limit:?} to arrive")));
        let body = timeout_at(deadline, read(call, &mut incoming)).await.unwrap_or_else(slow);
        if body.is_err() {
            call.method = Some("unread");
            tokio::spawn(timeout(DRAIN_TIME, async move { while let Some(Ok(_)) = incoming.frame().await {} }));
        }
        let request = Request::from_parts(head, body?);
        let answer = async {
            match self.protocol {
                Protocol::Grpc => grpc::respond(call, request).await,
                Protocol::Rest => rest::respond(call, request).await,
            }
        };
        let overdue = |_| Err(Status::deadline_exceeded(format!("the request took longer than {limit:?}")));
        timeout_at(deadline, answer).await.unwrap_or_else(overdue)
    }

    /// Counts an answer's memory until it has been sent, and closes the connection if that takes too long.
    fn outgoing(self: &Arc<Self>, data: Bytes) -> Bytes {
        if data.len() <= BUFFERED_BYTES {
            return data;
        }
        let (sent, was_sent) = oneshot::channel();
        let connection = self.clone();
        tokio::spawn(async move {
            if timeout(connection.server.timeout, was_sent).await.is_err() {
                connection.is_stalled.notify_one();
            }
        });
        Bytes::from_owner(Outgoing { _charge: self.server.capacity.charge().force(data.len()), _sent: sent, data })
    }
}

struct Outgoing {
    data: Bytes,
    _charge: Charge,
    _sent: oneshot::Sender<()>,
}

impl AsRef<[u8]> for Outgoing {
    fn as_ref(&self) -> &[u8] {
        &self.data
    }
}

/// Memory is taken as the bytes arrive, and not on the word of a header.
async fn read(call: &mut Call, incoming: &mut Incoming) -> Result<Bytes> {
    let limit = call.server.capacity.most_body_bytes;
    let mut body = BytesMut::new();
    check_body_bytes(incoming.size_hint().lower().try_into().unwrap_or(usize::MAX), limit)?;
    while let Some(frame) = incoming.frame().await {
        let frame = frame.map_err(|error| Status::cancelled(format!("the request's body is incomplete: {error}")))?;
        let Some(data) = frame.data_ref() else { continue };
        check_body_bytes(body.len() + data.len(), limit)?;
        call.charge.add(data.len())?;
        body.extend_from_slice(data);
    }
    Ok(body.freeze())
}

pub(crate) fn check_body_bytes(bytes: usize, limit: usize) -> Result<()> {
    if bytes > limit {
        return Err(too_large(format_args!("the request is larger than {limit} bytes, which is --max_request_bytes")));
    }
    Ok(())
}
