//! Loads a model, and describes it.

use std::path::PathBuf;

use defrost::{Limits, LoadOptions, Port, Shape, Size};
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

#[derive(IntoPyObject)]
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

fn describe(port: &Port) -> Description {
    let axis = |size: &Size| {
        size.known().map_or_else(|| Axis::Named(Some(size.to_string()).filter(|name| name != "?")), Axis::Known)
    };
    let shape = port.tensor_type().shape.sizes().map(|sizes| sizes.iter().map(axis).collect());
    (port.name().to_owned(), types(port), shape, port.has_default())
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
        let load = || match &source {
            Source::Contents(bytes) => defrost::Model::from_bytes_with(&bytes[..], loading.into()),
            Source::Path(path) => defrost::Model::load_with(path, loading.into()),
        };
        detached(py, load).map(Self)
    }

    fn files(&self) -> Vec<(PathBuf, &[u8])> {
        self.0.files()
    }

    fn format(&self) -> &str {
        self.0.format()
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

    fn inner_tensors(&self, py: Python) -> PyResult<Vec<String>> {
        detached(py, || self.0.inner_tensors())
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
