//! TensorFlow Serving's gRPC methods, and gRPC's health check.

use std::collections::BTreeMap;

use bytes::{Buf, BufMut, Bytes};
use http_body_util::Full;
use hyper::{Request, Response};
use prost::Message;
use tonic::Status;
use tonic::body::Body;
use tonic::codec::{Codec, CompressionEncoding, DecodeBuf, Decoder, EncodeBuf, Encoder};
use tonic::server::{Grpc, UnaryService};

use crate::call::Call;
use crate::error::{Result, about, invalid, shortened};
use crate::examples::Task;
use crate::models::Ports;
use crate::proto::health_check_response::ServingStatus;
use crate::proto::input::Kind;
use crate::proto::{self, *};
use crate::tensors::{self, Incoming};

const SIGNATURES: &str = "signature_def";

pub(crate) async fn respond(call: &mut Call, request: Request<Bytes>) -> Result<Response<Body>> {
    let path = request.uri().path().to_owned();
    let limit = call.server.capacity.most_body_bytes;
    let body_bytes = request.body().len();
    let mut grpc = Grpc::new(Opaque).accept_compressed(CompressionEncoding::Gzip).max_decoding_message_size(limit);
    let answer = move |message: Bytes| async move {
        // It may have been compressed.
        call.charge.add(message.len().saturating_sub(body_bytes))?;
        answer(call, &path, message).await.map(tonic::Response::new).map_err(shortened)
    };
    let response = grpc.unary(Once(Some(answer)), request.map(Full::new)).await;
    Status::from_header_map(response.headers()).map_or(Ok(response), Err)
}

async fn answer(call: &mut Call, path: &str, message: Bytes) -> Result<Vec<u8>> {
    match path {
        "/tensorflow.serving.PredictionService/Predict" => predict(call, message).await,
        "/tensorflow.serving.PredictionService/Classify" => on_examples(call, Task::Classify, message).await,
        "/tensorflow.serving.PredictionService/Regress" => on_examples(call, Task::Regress, message).await,
        "/tensorflow.serving.PredictionService/GetModelMetadata" => metadata(call, message).await,
        "/tensorflow.serving.ModelService/GetModelStatus" => status(call, message).await,
        "/tensorflow.serving.ModelService/HandleReloadConfigRequest" => Err(Status::unimplemented(
            "no request may name a file: change --model_config_file, and let the server poll it",
        )),
        "/grpc.health.v1.Health/Check" => {
            let status =
                if call.server.models.are_ready() { ServingStatus::Serving } else { ServingStatus::NotServing };
            Ok(HealthCheckResponse { status: status.into() }.encode_to_vec())
        }
        _ => Err(Status::unimplemented(format!("there is no method {path}"))),
    }
}

async fn decode<M: prost::Name + Default + 'static>(call: &Call, message: Bytes) -> Result<M> {
    call.convert(message.len(), || proto::decode(message)).await
}

fn given(spec: Option<ModelSpec>) -> Result<ModelSpec> {
    spec.ok_or_else(|| invalid("the request has no model_spec"))
}

async fn predict(call: &mut Call, message: Bytes) -> Result<Vec<u8>> {
    call.method = Some("Predict");
    call.join_queue()?;
    let request: PredictRequest = decode(call, message).await?;
    let spec = given(request.model_spec)?;
    let version = call.version(&spec)?;
    let signature = version.signature(&spec.signature_name)?;

    let (incoming, bytes) = incoming(&signature.ports, request.inputs)?;
    call.afford(bytes)?;
    let own = signature.clone();
    let decode = move |(input, tensor): (usize, Incoming)| {
        Ok((input, tensor.decode().map_err(about(&own.ports.inputs[input].name))?))
    };
    let feeds = call.convert(bytes, move || incoming.into_iter().map(decode).collect()).await?;
    let job = signature.ports.job(feeds, &request.output_filter)?;
    let names = signature.ports.output_names(&job);
    let (outputs, bytes) = call.run(signature, job).await?;

    let model_spec = Some(version.spec(&signature.name));
    let encode = move || {
        let mut response = PredictResponse { model_spec, outputs: BTreeMap::new() };
        for (name, tensor) in names.into_iter().zip(outputs) {
            let proto = tensors::encode(&tensor).map_err(about(&name))?;
            response.outputs.insert(name, proto);
        }
        Ok(response.encode_to_vec())
    };
    call.convert(bytes, encode).await
}

/// Each tensor with its input's index, and the memory that decoding them will take.
pub(crate) fn incoming(
    ports: &Ports,
    inputs: BTreeMap<String, TensorProto>,
) -> Result<(Vec<(usize, Incoming)>, usize)> {
    let mut incoming = Vec::new();
    let mut bytes: usize = 0;
    for (name, proto) in inputs {
        let input = ports.input(&name)?;
        let tensor = Incoming::new(proto).map_err(about(&name))?;
        bytes = bytes.saturating_add(tensor.new_bytes());
        incoming.push((input, tensor));
    }
    Ok((incoming, bytes))
}

async fn on_examples(call: &mut Call, task: Task, message: Bytes) -> Result<Vec<u8>> {
    call.method = Some(task.name());
    call.join_queue()?;
    let request: ExamplesRequest = decode(call, message).await?;
    let spec = given(request.model_spec)?;
    let version = call.version(&spec)?;
    let signature = version.signature(&spec.signature_name)?;
    let list = match request.input.and_then(|input| input.kind) {
        Some(Kind::ExampleList(list) | Kind::ExampleListWithContext(list)) => list,
        None => ExampleList::default(),
    };
    let results = task.run(call, signature, list).await?;

    let model_spec = Some(version.spec(&signature.name));
    let bytes = results.bytes;
    let encode = move || {
        Ok(match task {
            Task::Classify => {
                ClassificationResponse { model_spec, result: Some(results.classifications()?) }.encode_to_vec()
            }
            Task::Regress => RegressionResponse { model_spec, result: Some(results.regressions()?) }.encode_to_vec(),
        })
    };
    call.convert(bytes, encode).await
}

async fn metadata(call: &mut Call, message: Bytes) -> Result<Vec<u8>> {
    call.method = Some("GetModelMetadata");
    let request: GetModelMetadataRequest = decode(call, message).await?;
    let version = call.version(&given(request.model_spec)?)?;
    if request.metadata_field.is_empty() || request.metadata_field.iter().any(|field| field != SIGNATURES) {
        return Err(invalid(format_args!("metadata_field must name `{SIGNATURES}`, and nothing else")));
    }
    let signatures = Any {
        type_url: "type.googleapis.com/tensorflow.serving.SignatureDefMap".to_owned(),
        value: version.definitions.encode_to_vec().into(),
    };
    let metadata = BTreeMap::from([(SIGNATURES.to_owned(), signatures)]);
    Ok(GetModelMetadataResponse { model_spec: Some(version.spec("")), metadata }.encode_to_vec())
}

async fn status(call: &mut Call, message: Bytes) -> Result<Vec<u8>> {
    call.method = Some("GetModelStatus");
    let request: GetModelStatusRequest = decode(call, message).await?;
    Ok(call.statuses(&given(request.model_spec)?)?.encode_to_vec())
}

/// Leaves messages as bytes, so that large ones can be decoded away from the network's threads.
struct Opaque;

impl Codec for Opaque {
    type Encode = Vec<u8>;
    type Decode = Bytes;
    type Encoder = Self;
    type Decoder = Self;

    fn encoder(&mut self) -> Self {
        Self
    }

    fn decoder(&mut self) -> Self {
        Self
    }
}

impl Encoder for Opaque {
    type Item = Vec<u8>;
    type Error = Status;

    fn encode(&mut self, message: Vec<u8>, buffer: &mut EncodeBuf) -> Result<()> {
        buffer.put_slice(&message);
        Ok(())
    }
}

impl Decoder for Opaque {
    type Item = Bytes;
    type Error = Status;

    fn decode(&mut self, buffer: &mut DecodeBuf) -> Result<Option<Bytes>> {
        Ok(Some(buffer.copy_to_bytes(buffer.remaining())))
    }
}

/// A service for one request.
struct Once<F>(Option<F>);

impl<F, Answer> UnaryService<Bytes> for Once<F>
where
    F: FnOnce(Bytes) -> Answer,
    Answer: Future<Output = Result<tonic::Response<Vec<u8>>>>,
{
    type Response = Vec<u8>;
    type Future = Answer;

    fn call(&mut self, request: tonic::Request<Bytes>) -> Answer {
        self.0.take().expect("a unary call has one request")(request.into_inner())
    }
}
