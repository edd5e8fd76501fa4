//! The way in for the fuzz target `request`.

use bytes::Bytes;
use defrost::{DType, Shape};
use hyper::Method;

use crate::error::Result;
use crate::models::{Input, Ports};
use crate::proto::{self, ExamplesRequest, PredictRequest};
use crate::rest::request::Envelope;
use crate::rest::route::Route;
use crate::rest::{examples, predict, write};
use crate::{capacity, grpc, tensors};

const MOST_TENSOR_BYTES: usize = 1 << 20;

/// Decodes the bytes as every kind of request, and encodes the tensors again. Gives the number of kinds that they are.
pub fn decode_request(bytes: &[u8]) -> usize {
    let body = Bytes::copy_from_slice(bytes);
    let path = String::from_utf8_lossy(bytes);
    let mut outcomes = vec![
        Route::of(&Method::GET, &path).is_ok(),
        Route::of(&Method::POST, &path).is_ok(),
        proto::decode::<ExamplesRequest>(body.clone()).is_ok(),
        over_grpc(body.clone()).is_ok(),
    ];
    if let Ok(envelope) = Envelope::read(body) {
        use DType::*;
        outcomes.push(examples::read(&envelope, MOST_TENSOR_BYTES).is_ok());
        outcomes.push(over_rest(&envelope, &ports(&[F32, String])).is_ok());
        outcomes
            .extend([F32, F16, I8, U64, Bool, String, C64].map(|dtype| over_rest(&envelope, &ports(&[dtype])).is_ok()));
    }
    outcomes.into_iter().filter(|&is_request| is_request).count()
}

/// The inputs are `a` and `b`.
fn ports(dtypes: &[DType]) -> Ports {
    let input = |(name, &dtype): (&str, &DType)| Input {
        name: name.to_owned(),
        dtype,
        shape: Shape::UNKNOWN,
        is_used: true,
        is_required: true,
        default: None,
    };
    Ports { inputs: ["a", "b"].into_iter().zip(dtypes).map(input).collect(), outputs: vec!["y".to_owned()] }
}

fn over_grpc(message: Bytes) -> Result<()> {
    let ports = ports(&[DType::F32, DType::String]);
    let request: PredictRequest = proto::decode(message)?;
    let (incoming, bytes) = grpc::incoming(&ports, request.inputs)?;
    capacity::check_tensor_bytes(bytes, MOST_TENSOR_BYTES)?;
    for (_, tensor) in incoming {
        let tensor = tensor.decode()?;
        let again = tensors::Incoming::new(tensors::encode(&tensor)?)?.decode().expect("what was encoded decodes");
        assert_eq!((tensor.dtype(), tensor.shape()), (again.dtype(), again.shape()));
    }
    Ok(())
}

fn over_rest(envelope: &Envelope, ports: &Ports) -> Result<()> {
    let (layout, feeds) = predict::read(envelope, ports, MOST_TENSOR_BYTES)?;
    let (names, tensors): (Vec<_>, Vec<_>) = ports
        .job(feeds, &["y"])?
        .feeds
        .into_iter()
        .map(|(input, tensor)| (ports.inputs[input].name.clone(), tensor))
        .unzip();
    let json = write::predictions(layout, &names, &tensors)?;
    Envelope::read(json.into()).expect("what was written is JSON");
    Ok(())
}

#[test]
fn the_entry_point_reaches_each_decoder() {
    assert_eq!(decode_request(b"/v1/models/m/versions/2:predict"), 1);
    assert_eq!(decode_request(br#"{"instances": [[1], [200]]}"#), 3);
    assert_eq!(decode_request(br#"{"inputs": {"a": [NaN], "b": {"b64": "/w"}}, "examples": [{"x": 1}]}"#), 2);
    assert_eq!(decode_request(b""), 2);
}
