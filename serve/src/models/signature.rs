//! One signature of a loaded version, and the sessions that run it.

use std::collections::HashSet;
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
    /// Where the model was loaded from.
    path: String,
    /// Never runs. It has the version's variables, tables and random streams, which all sessions share.
    origin: Mutex<Session>,
    /// Each with its number of threads.
    idle: Mutex<Vec<(usize, Session)>>,
}

/// What a model says of one signature's inputs and outputs.
pub(super) struct Interface {
    /// A SavedModel's own, or for another model one that says the same.
    pub(super) definition: SignatureDef,
    /// The metadata lists a SavedModel's signature even if its inputs can't be imported.
    inputs: defrost::Result<Vec<Port>>,
    outputs: Vec<Port>,
}

impl Signature {
    /// Prepares the graph, packs the weights and fills the tables, so that no request has to wait for that.
    pub(super) fn new(
        name: &str,
        model: Model,
        interface: Interface,
        path: String,
        state: &Session,
    ) -> anyhow::Result<Self> {
        let origin = state.share_with(&model, Options::default().threads(1))?;
        origin.share().prepare()?;
        let ports = interface.into_ports(&model)?;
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
            Status::new(status.code(), without_path(status.message(), &self.path))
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

/// The library's errors begin with the model's path, which clients need not know.
pub(super) fn without_path(message: &str, path: &str) -> String {
    message.replace(&format!("{path}: "), "")
}

impl Interface {
    pub(super) fn of(model: &Model) -> anyhow::Result<Self> {
        let outputs = model.outputs();
        if let Some(own) = model.signature_def() {
            return Ok(Self { definition: SignatureDef::decode(own)?, inputs: model.inputs(), outputs });
        }
        let inputs = model.inputs()?;
        let entry = |port: &Port| (port.name().to_owned(), info(port));
        let definition = SignatureDef {
            inputs: inputs.iter().filter(|input| !input.has_default()).map(entry).collect(),
            outputs: outputs.iter().map(entry).collect(),
            method_name: "tensorflow/serving/predict".to_owned(),
            defaults: <_>::default(),
        };
        Ok(Self { definition, inputs: Ok(inputs), outputs })
    }

    fn into_ports(mut self, model: &Model) -> anyhow::Result<Ports> {
        let input = |port: &Port, is_used: bool| Input {
            name: port.name().to_owned(),
            dtype: port.dtype(),
            shape: port.shape(),
            is_used,
            is_required: is_used && !port.has_default(),
            default: None,
        };
        let mut inputs: Vec<Input> = self.inputs?.iter().map(|port| input(port, true)).collect();

        // Clients send all inputs that the file declares, also those that no output depends on.
        let keys = self.definition.inputs.iter().filter(|(_, info)| matches!(info.encoding, Some(Encoding::Name(_))));
        let of_onnx = model.onnx_header().into_iter().flat_map(|header| [&header.inputs, &header.inputs_with_defaults]);
        for name in keys.map(|(key, _)| key).chain(of_onnx.flatten().map(|value| &value.name)) {
            if inputs.iter().all(|input| input.name != *name) {
                inputs.push(input(&model.port(name)?, false));
            }
        }
        for input in &mut inputs {
            if let Some(default) = self.definition.defaults.remove(&input.name) {
                let default = Incoming::new(default)?;
                check_tensor_bytes(default.new_bytes(), MOST_DEFAULT_BYTES)?;
                input.default = Some(default.decode()?);
            }
        }
        let mut outputs: Vec<String> = self.outputs.iter().map(|port| port.name().to_owned()).collect();
        // An ONNX graph may list an output twice.
        let mut seen = HashSet::new();
        outputs.retain(|name| seen.insert(name.clone()));
        Ok(Ports { inputs, outputs })
    }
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
