//! One signature of a loaded version, and the sessions that run it.

use std::sync::Mutex;

use defrost::{Cancellation, Model, Options, Port, Session, Tensor};
use prost::Message;
use tonic::Status;

use super::ports::{Input, Job, Ports};
use crate::batch::Batcher;
use crate::capacity::check_tensor_bytes;
use crate::error::{Result, of_library};
use crate::proto::tensor_info::Encoding;
use crate::proto::tensor_shape_proto::Dim;
use crate::proto::{DataType, SignatureDef, TensorInfo, TensorShapeProto};
use crate::tensors::{Incoming, data_type};
use crate::workers;

/// A signature's default is a flag or a number, but a few bytes of the file could ask for any size.
const MOST_DEFAULT_BYTES: usize = 1 << 26;

pub(crate) struct Signature {
    pub(crate) name: String,
    pub(crate) ports: Ports,
    /// If batching is on, and the graph proves the items independent.
    pub(crate) batcher: Option<Batcher>,
    model: Model,
    /// Where the model was loaded from, which clients need not know.
    path: String,
    /// Never runs. It has the version's variables, tables and random streams, which all sessions share.
    origin: Mutex<Session>,
    /// Each with its number of threads.
    idle: Mutex<Vec<(usize, Session)>>,
}

impl Signature {
    /// Prepares the graph, packs the weights and fills the tables, so that no request has to wait for that.
    pub(super) fn new(name: &str, model: Model, path: String, state: &Session) -> anyhow::Result<Self> {
        let origin = state.share_with(&model, Options::default().threads(1))?;
        origin.share().prepare()?;
        let ports = ports(&model)?;
        Ok(Self {
            name: name.to_owned(),
            ports,
            batcher: None,
            model,
            path,
            origin: origin.into(),
            idle: <_>::default(),
        })
    }

    pub(super) fn model(&self) -> &Model {
        &self.model
    }

    /// Call it on a worker. The run stops if nobody waits for it any more.
    pub(crate) fn run(&self, job: Job, threads: usize) -> Result<Vec<Tensor>> {
        let mut session = self.session(threads)?;
        let feeds = job.feeds.into_iter().map(|(input, tensor)| (&self.ports.inputs[input].name, tensor));
        let fetches = job.fetches.iter().map(|&output| &self.ports.outputs[output]);
        let outcome = session.fetch(feeds, fetches);
        self.idle.lock().unwrap().push((threads, session));
        let outputs = outcome.map_err(|error| {
            let status = of_library(error);
            Status::new(status.code(), status.message().replace(&format!("{}: ", self.path), ""))
        })?;
        Ok(outputs.into_iter().map(|(_, tensor)| tensor).collect())
    }

    fn session(&self, threads: usize) -> Result<Session> {
        let mut idle = self.idle.lock().unwrap();
        if let Some(position) = idle.iter().rposition(|(own, _)| *own == threads) {
            return Ok(idle.remove(position).1);
        }
        let options = Options::default().threads(threads).cancellation(Cancellation::polling(workers::is_abandoned));
        self.origin.lock().unwrap().share_with(&self.model, options).map_err(of_library)
    }
}

/// A SavedModel's own, or for another model one that says the same.
pub(super) fn definition(model: &Model) -> anyhow::Result<SignatureDef> {
    if let Some(own) = model.signature_def() {
        return Ok(SignatureDef::decode(own)?);
    }
    let infos = |ports: Vec<Port>| ports.iter().map(|port| (port.name().to_owned(), info(port))).collect();
    let mut inputs = model.inputs()?;
    inputs.retain(|input| !input.has_default());
    Ok(SignatureDef {
        inputs: infos(inputs),
        outputs: infos(model.outputs()),
        method_name: "tensorflow/serving/predict".to_owned(),
        defaults: <_>::default(),
    })
}

fn info(port: &Port) -> TensorInfo {
    let shape = port.shape();
    let dim = |size: &defrost::Size| Dim { size: size.known().map_or(-1, |size| size as i64), name: String::new() };
    TensorInfo {
        encoding: Some(Encoding::Name(port.name().to_owned())),
        dtype: data_type(port.dtype()).unwrap_or(DataType::DtVariant).into(),
        tensor_shape: Some(TensorShapeProto {
            dim: shape.sizes().unwrap_or_default().iter().map(dim).collect(),
            unknown_rank: shape.rank().is_none(),
        }),
    }
}

fn ports(model: &Model) -> anyhow::Result<Ports> {
    let input = |port: &Port, is_used: bool| Input {
        name: port.name().to_owned(),
        dtype: port.dtype(),
        shape: port.shape(),
        is_used,
        is_required: is_used && !port.has_default(),
        default: None,
    };
    let mut inputs: Vec<Input> = model.inputs()?.iter().map(|port| input(port, true)).collect();

    // Clients send all inputs that the file declares, also those that no output depends on.
    let mut definition = model.signature_def().map(SignatureDef::decode).transpose()?.unwrap_or_default();
    let keys = definition.inputs.iter().filter(|(_, info)| matches!(info.encoding, Some(Encoding::Name(_))));
    let of_onnx = model.onnx_header().into_iter().flat_map(|header| [&header.inputs, &header.inputs_with_defaults]);
    for name in keys.map(|(key, _)| key).chain(of_onnx.flatten().map(|value| &value.name)) {
        if inputs.iter().all(|input| input.name != *name) {
            inputs.push(input(&model.port(name)?, false));
        }
    }
    for input in &mut inputs {
        if let Some(default) = definition.defaults.remove(&input.name) {
            let default = Incoming::new(default)?;
            check_tensor_bytes(default.new_bytes(), MOST_DEFAULT_BYTES)?;
            input.default = Some(default.decode()?);
        }
    }
    let mut outputs: Vec<String> = model.outputs().iter().map(|port| port.name().to_owned()).collect();
    // An ONNX graph may list an output twice.
    let mut seen = std::collections::HashSet::new();
    outputs.retain(|name| seen.insert(name.clone()));
    Ok(Ports { inputs, outputs })
}
