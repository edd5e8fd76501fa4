//! TensorFlow Serving's REST API, and the pages for health and metrics.

pub(crate) mod examples;
pub(crate) mod predict;
pub(crate) mod request;
pub(crate) mod route;
pub(crate) mod write;

use std::io::Read;

use bytes::Bytes;
use flate2::read::MultiGzDecoder;
use http_body_util::Full;
use hyper::header::{CONTENT_ENCODING, CONTENT_TYPE, HeaderValue};
use hyper::{Request, Response, StatusCode};
use serde_json::json;
use tonic::body::Body;
use tonic::{Code, Status};

use self::request::Envelope;
use self::route::{Action, Route};
use crate::call::{Call, JSON_COST};
use crate::error::{Result, invalid};
use crate::examples::Task;
use crate::proto::{self, ModelSpec};
use crate::transport::check_body_bytes;
use crate::{metrics, tensors};

const JSON: &str = "application/json";

pub(crate) async fn respond(call: &mut Call, request: Request<Bytes>) -> Result<Response<Body>> {
    let (action, spec) = match Route::of(request.method(), request.uri().path())? {
        Route::Ready if !call.server.models.are_ready() => {
            return Err(Status::unavailable("a model has no version yet"));
        }
        Route::Live | Route::Ready => return Ok(page("text/plain", "ok\n")),
        Route::Metrics => return Ok(page(metrics::CONTENT_TYPE, metrics::page(&call.server))),
        Route::Model(action, spec) => (action, spec),
    };
    call.method = Some(action.name());
    let json = match action {
        Action::Status => proto::to_json(&call.statuses(&spec)?)?.to_string().into_bytes(),
        Action::Metadata => metadata(call, &spec)?.to_string().into_bytes(),
        Action::Predict => infer(call, &spec, None, request).await?,
        Action::OnExamples(task) => infer(call, &spec, Some(task), request).await?,
    };
    Ok(page(JSON, json))
}

pub(crate) fn refusal(status: &Status) -> Response<Body> {
    let mut response = page(JSON, json!({ "error": status.message() }).to_string());
    *response.status_mut() = match status.code() {
        Code::InvalidArgument => StatusCode::BAD_REQUEST,
        Code::NotFound => StatusCode::NOT_FOUND,
        Code::Cancelled => StatusCode::REQUEST_TIMEOUT,
        Code::ResourceExhausted => StatusCode::PAYLOAD_TOO_LARGE,
        Code::Unimplemented => StatusCode::NOT_IMPLEMENTED,
        Code::Unavailable | Code::DeadlineExceeded => StatusCode::SERVICE_UNAVAILABLE,
        _ => StatusCode::INTERNAL_SERVER_ERROR,
    };
    response
}

fn page(content_type: &'static str, contents: impl Into<Bytes>) -> Response<Body> {
    let mut response = Response::new(Body::new(Full::new(contents.into())));
    response.headers_mut().insert(CONTENT_TYPE, HeaderValue::from_static(content_type));
    response
}

fn metadata(call: &mut Call, spec: &ModelSpec) -> Result<serde_json::Value> {
    let version = call.version(spec)?;
    Ok(json!({
        "model_spec": { "name": spec.name, "signature_name": "", "version": version.number().to_string() },
        "metadata": { "signature_def": proto::to_json(&version.definitions)? },
    }))
}

/// Predict, or else the task.
async fn infer(call: &mut Call, spec: &ModelSpec, task: Option<Task>, request: Request<Bytes>) -> Result<Vec<u8>> {
    let version = call.version(spec)?;
    call.join_queue()?;
    let body = unpacked(call, request).await?;
    let cost = body.len().saturating_mul(JSON_COST);
    let limit = call.server.capacity.most_tensor_bytes();
    let open = move || {
        let envelope = Envelope::read(body)?;
        Ok((version.signature(&envelope.signature)?.clone(), envelope))
    };

    if let Some(task) = task {
        let read = move || open().and_then(|(signature, envelope)| Ok((signature, examples::read(&envelope, limit)?)));
        let (signature, list) = call.convert(cost, read).await?;
        let results = task.run(call, &signature, list).await?;
        let cost = results.bytes.saturating_mul(JSON_COST);
        let write = move || match task {
            Task::Classify => Ok(write::classifications(&results.classifications()?)),
            Task::Regress => Ok(write::regressions(&results.regressions()?)),
        };
        return call.convert(cost, write).await;
    }

    let read = move || {
        let (signature, envelope) = open()?;
        let (layout, feeds) = predict::read(&envelope, &signature.ports, limit)?;
        Ok((signature, layout, feeds))
    };
    let (signature, layout, feeds) = call.convert(cost, read).await?;
    call.afford(feeds.iter().map(|(_, tensor)| tensors::weight(tensor)).sum())?;
    let (outputs, bytes) = call.run(&signature, signature.ports.job(feeds, &[""; 0])?).await?;
    let write = move || write::predictions(layout, &signature.ports.outputs, &outputs);
    call.convert(bytes.saturating_mul(JSON_COST), write).await
}

async fn unpacked(call: &mut Call, request: Request<Bytes>) -> Result<Bytes> {
    let (head, body) = request.into_parts();
    match head.headers.get(CONTENT_ENCODING).map(HeaderValue::as_bytes) {
        None | Some(b"identity") => return Ok(body),
        Some(b"gzip") => {}
        Some(_) => return Err(invalid("the only Content-Encoding that the server reads is gzip")),
    }
    let limit = call.server.capacity.most_body_bytes;
    let unpack = move || {
        let mut unpacked = Vec::new();
        let read = MultiGzDecoder::new(&body[..]).take((limit as u64).saturating_add(1)).read_to_end(&mut unpacked);
        check_body_bytes(read.map_err(|error| invalid(format_args!("the body can't be unpacked: {error}")))?, limit)?;
        Ok(unpacked)
    };
    let unpacked = call.convert(limit, unpack).await?;
    call.charge.add(unpacked.len())?;
    Ok(unpacked.into())
}
