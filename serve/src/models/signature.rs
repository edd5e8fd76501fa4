//! One signature of a loaded version, and the sessions that run it.

use std::sync::{Arc, Mutex};

use defrost::{Cancellation, Model, Options, Port, Session, Tensor};
use prost::Message;
use tonic::Status;

use super::ports::{Input, Job, Ports};
use crate::batch::Batcher;
use crate::capacity::{Cores, check_tensor_bytes};
use crate::error::{Result, of_library};
use crate::proto::tensor_info::Encoding;
use crate::proto::tensor_shape_proto::Dim;
use crate::proto::{DataType, SignatureDef, TensorInfo, TensorShapeProto};
use crate::tensors::{Incoming, data_type};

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
    idle: Mutex<Vec<Runner>>,
}

struct Runner {
    session: Session,
    threads: usize,
    cancellation: Cancellation,
}

/// Stops a run when the future that waits for it is dropped.
struct CancelOnDrop(Cancellation);

impl Drop for CancelOnDrop {
    fn drop(&mut self) {
        self.0.cancel();
    }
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

    /// Does some work on these cores, and hands it the function that runs a job.
    pub(crate) async fn run<T: Send + 'static>(
        self: &Arc<Self>,
        cores: Cores,
        work: impl FnOnce(&mut dyn FnMut(Job) -> Result<Vec<Tensor>>) -> Result<T> + Send + 'static,
    ) -> Result<T> {
        let mut runner = self.runner(cores.count)?;
        let guard = CancelOnDrop(runner.cancellation.clone());
        let signature = self.clone();
        let work = move || (work(&mut |job| signature.run_job(&mut runner.session, job)), runner);
        let (result, runner) = cores.work(work).await?;
        drop(guard);
        runner.cancellation.reset();
        self.idle.lock().unwrap().push(runner);
        result
    }

    fn runner(&self, threads: usize) -> Result<Runner> {
        let mut idle = self.idle.lock().unwrap();
        if let Some(position) = idle.iter().rposition(|runner| runner.threads == threads) {
            return Ok(idle.remove(position));
        }
        let cancellation = Cancellation::new();
        let options = Options::default().threads(threads).cancellation(cancellation.clone());
        let session = self.origin.lock().unwrap().share_with(&self.model, options).map_err(of_library)?;
        Ok(Runner { session, threads, cancellation })
    }

    fn run_job(&self, session: &mut Session, job: Job) -> Result<Vec<Tensor>> {
        let feeds = job.feeds.into_iter().map(|(input, tensor)| (&self.ports.inputs[input].name, tensor));
        let fetches = job.fetches.iter().map(|&output| &self.ports.outputs[output]);
        let outputs = session.fetch(feeds, fetches).map_err(|error| {
            let status = of_library(error);
            Status::new(status.code(), status.message().replace(&format!("{}: ", self.path), ""))
        })?;
        Ok(outputs.into_iter().map(|(_, tensor)| tensor).collect())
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
