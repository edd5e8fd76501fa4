//! Loads a model, and describes it.

use std::path::PathBuf;

use defrost::{Limits, LoadOptions, OnnxValue, Port, Shape, Size};
use pyo3::prelude::*;
use pyo3::pybacked::PyBackedBytes;

use crate::detached;

#[pyclass(frozen, module = "defrost._native")]
pub(crate) struct Model(pub(crate) defrost::Model);

#[derive(FromPyObject)]
enum Source {
    Contents(PyBackedBytes),
    Path(PathBuf),
}

/// The attributes of `defrost._model.Loading`.
#[derive(FromPyObject)]
struct Loading {
    signature: Option<String>,
    tags: Option<Vec<String>>,
    checkpoint: Option<PathBuf>,
    allow_newer_opset: bool,
    limits: Bounds,
}

/// The attributes of `defrost.Limits`.
#[derive(FromPyObject)]
struct Bounds {
    memory: Option<usize>,
    tensor: Option<usize>,
    rank: Option<usize>,
    nodes: Option<usize>,
    nesting: Option<usize>,
    unpacked: Option<usize>,
    pixels: Option<usize>,
}

impl From<Loading> for LoadOptions {
    fn from(Loading { signature, tags, checkpoint, allow_newer_opset, limits }: Loading) -> Self {
        let mut options = Self::default().allow_newer_opset(allow_newer_opset).limits(limits.into());
        if let Some(signature) = signature {
            options = options.signature(signature);
        }
        if let Some(tags) = tags {
            options = options.tags(tags);
        }
        if let Some(checkpoint) = checkpoint {
            options = options.checkpoint(checkpoint);
        }
        options
    }
}

impl From<Bounds> for Limits {
    fn from(Bounds { memory, tensor, rank, nodes, nesting, unpacked, pixels }: Bounds) -> Self {
        type Setter = fn(Limits, usize) -> Limits;
        let setters: [(_, Setter); _] = [
            (memory, Self::memory),
            (tensor, Self::tensor_bytes),
            (rank, Self::rank),
            (nodes, Self::nodes),
            (nesting, Self::nesting),
            (unpacked, Self::unpacked_bytes),
            (pixels, Self::image_pixels),
        ];
        let mut limits = Self::default();
        for (bound, set) in setters {
            if let Some(bound) = bound {
                limits = set(limits, bound);
            }
        }
        limits
    }
}

#[derive(Clone, IntoPyObject)]
enum Axis {
    Known(usize),
    Named(Option<String>),
}

/// The name, the types from the outside in, the shape, and whether it has a default.
type Description = (String, Vec<String>, Option<Vec<Axis>>, bool);

/// The port's type and, for a container, the types of what lies in it, from the outside in.
pub(crate) fn types(port: &Port) -> Vec<String> {
    [port.dtype()].into_iter().chain(port.item_dtypes()).map(|dtype| dtype.to_string()).collect()
}

fn axes(shape: &Shape) -> Option<Vec<Axis>> {
    let axis = |size: &Size| {
        size.known().map_or_else(|| Axis::Named(Some(size.to_string()).filter(|name| name != "?")), Axis::Known)
    };
    shape.sizes().map(|sizes| sizes.iter().map(axis).collect())
}

fn describe(port: &Port) -> Description {
    (port.name().to_owned(), types(port), axes(&port.tensor_type().shape), port.has_default())
}

/// The name, the type in ONNX's notation, and the shape.
type Declaration = (String, Option<String>, Option<Vec<Axis>>);

/// The fields of [`defrost::OnnxHeader`].
#[pyclass(frozen, get_all, module = "defrost._native")]
pub(crate) struct OnnxHeader {
    producer: String,
    domain: String,
    version: i64,
    description: String,
    graph_name: String,
    graph_description: String,
    properties: Vec<(String, String)>,
    inputs: Vec<Declaration>,
    inputs_with_defaults: Vec<Declaration>,
    outputs: Vec<Declaration>,
}

impl From<defrost::OnnxHeader> for OnnxHeader {
    fn from(header: defrost::OnnxHeader) -> Self {
        let declarations = |values: Vec<OnnxValue>| {
            values.into_iter().map(|value| (value.name, value.type_name, axes(&value.shape))).collect()
        };
        Self {
            producer: header.producer,
            domain: header.domain,
            version: header.version,
            description: header.description,
            graph_name: header.graph_name,
            graph_description: header.graph_description,
            properties: header.properties,
            inputs: declarations(header.inputs),
            inputs_with_defaults: declarations(header.inputs_with_defaults),
            outputs: declarations(header.outputs),
        }
    }
}

/// The fields of [`defrost::Batching`].
#[pyclass(frozen, get_all, module = "defrost._native")]
pub(crate) struct Batching {
    obstacle: Option<String>,
    fixed_size: Option<usize>,
    has_batch_axis: Vec<bool>,
    changes_state: bool,
    is_random: bool,
}

#[pymethods]
impl Model {
    #[new]
    fn new(py: Python, source: Source, loading: Loading) -> PyResult<Self> {
        crate::warnings::collect();
        let load = || match &source {
            Source::Contents(bytes) => defrost::Model::from_bytes_with(&bytes[..], loading.into()),
            Source::Path(path) => defrost::Model::load_with(path, loading.into()),
        };
        detached(py, load).map(Self)
    }

    fn files(&self) -> Vec<(PathBuf, &[u8])> {
        self.0.files()
    }

    fn signatures(&self) -> Vec<&str> {
        self.0.signatures().collect()
    }

    fn signature(&self, py: Python, name: &str) -> PyResult<Self> {
        detached(py, || self.0.signature(name)).map(Self)
    }

    fn inputs(&self, py: Python) -> PyResult<Vec<Description>> {
        detached(py, || Ok(self.0.inputs()?.iter().map(describe).collect()))
    }

    fn outputs(&self, py: Python) -> Vec<Description> {
        py.detach(|| self.0.outputs().iter().map(describe).collect())
    }

    fn onnx_header(&self) -> Option<OnnxHeader> {
        self.0.onnx_header().cloned().map(OnnxHeader::from)
    }

    /// Each input comes with its number of axes.
    fn batching(&self, py: Python, inputs: Vec<(String, usize)>, outputs: Vec<String>) -> PyResult<Batching> {
        let open = |rank: usize| Shape::from(vec![Size::UNKNOWN; rank]);
        let inputs: Vec<_> = inputs.iter().map(|(name, rank)| (name.as_str(), open(*rank))).collect();
        let outputs: Vec<&str> = outputs.iter().map(String::as_str).collect();
        let defrost::Batching { obstacle, fixed_size, has_batch_axis, changes_state, is_random, .. } =
            detached(py, || self.0.batching(&inputs, &[], &outputs))?;
        Ok(Batching { obstacle, fixed_size, has_batch_axis, changes_state, is_random })
    }

    fn gradient(&self, py: Python, of: &str, wrt: Vec<String>) -> PyResult<Self> {
        detached(py, || self.0.gradient(of, wrt)).map(Self)
    }
}
