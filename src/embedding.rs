//! What the Python package needs beyond the public API. It is built from the same commit, so nothing here is promised.

use bytes::Bytes;

use crate::compare::{Against, Other, Request, Runner, Tolerance};
use crate::error::{Error, Result};
use crate::graph::Fact;
use crate::import::Role;
use crate::io::given::Given;
use crate::limits::Cancellation;
use crate::model::{Model, Options, Port};
use crate::tensor::{DType, Tensor};

/// A tensor over packed little-endian values, which are not copied.
pub fn tensor_over(dtype: DType, shape: &[usize], values: impl AsRef<[u8]> + Send + 'static) -> Result<Tensor> {
    Tensor::from_bytes(dtype, shape, Bytes::from_owner(values))
}

/// A sequence, an optional, or a map of its keys and its values.
pub fn container(dtype: DType, items: Vec<Tensor>) -> Tensor {
    Tensor::container(dtype, items)
}

/// The packed elements.
pub fn bytes(tensor: &Tensor) -> &[u8] {
    tensor.bytes()
}

/// The packed elements, which are copied first if anything else shares them. They stay where they are from then on.
pub fn own_bytes(tensor: &mut Tensor) -> &mut [u8] {
    tensor.bytes_mut()
}

/// A port's type and, for a container, the types of what lies in it, from the outside in.
pub fn port_types(port: &Port) -> Vec<DType> {
    types(&port.fact)
}

/// Like [`port_types`], for any tensor that can be fed.
pub fn feed_types(model: &Model, name: &str) -> Result<Vec<DType>> {
    Ok(types(&model.expected(name).map_err(|error| model.locate(error))?))
}

fn types(fact: &Fact) -> Vec<DType> {
    let inner = |fact: &Fact| fact.dtype.is_container().then(|| fact.item());
    std::iter::successors(Some(fact.clone()), inner).map(|fact| fact.dtype).collect()
}

/// The model's format, as `inspect` shows it.
pub fn format(model: &Model) -> String {
    model.source().format()
}

/// The tensors that nodes compute on the way to the model's outputs, and that can be fetched.
pub fn inner_tensors(model: &Model) -> Result<Vec<String>> {
    let _scope = model.scope().enter();
    let outline = model.source().outline(&[], &model.source().outputs()).map_err(|error| model.locate(error))?;
    Ok(outline.nodes.into_iter().filter(|node| node.role == Role::Operator).flat_map(|node| node.outputs).collect())
}

/// A token that is cancelled whenever `poll` says so. It is asked before each operator.
pub fn polled_cancellation(poll: fn() -> bool) -> Cancellation {
    Cancellation::polling(poll)
}

/// Where computed references come from.
pub enum Opponent {
    /// Another model, and pairs of our names and its own.
    Model(Model, Vec<(String, String)>),
    /// The graph as imported.
    Unoptimized,
    /// The graph in double precision.
    Float64,
}

/// The arguments of `defrost compare`.
pub struct Comparing {
    /// The inputs.
    pub feeds: Vec<(String, Tensor)>,
    /// The given references.
    pub expected: Vec<(String, Tensor)>,
    /// The computed ones.
    pub against: Option<Opponent>,
    /// The tensors that decide against computed references.
    pub outputs: Vec<String>,
    /// Whether each node reads the references of its inputs.
    pub isolate: bool,
    /// `rtol` and `atol`.
    pub tolerance: [Option<f64>; 2],
}

impl Comparing {
    /// Gives the findings as JSON, and in a few lines of text.
    pub fn compare(self, model: &Model, options: &Options) -> Result<(String, String)> {
        self.findings(model, options).map_err(|error| match error.downcast_ref::<Error>() {
            Some(own) => {
                own.hint().into_iter().fold(Error::new(own.kind(), format_args!("{error:#}")), Error::with_hint)
            }
            None => Error::input(format_args!("{error:#}")),
        })
    }

    fn findings(self, model: &Model, options: &Options) -> anyhow::Result<(String, String)> {
        let _scope = model.scope().enter();
        let expected = self.expected.into_iter().map(|(name, tensor)| Given::array(name, &tensor));
        let [rtol, atol] = self.tolerance;
        let request = Request {
            runner: Runner { model, feeds: &self.feeds, options },
            expected: &expected.collect::<anyhow::Result<Vec<_>>>()?,
            against: self.against.as_ref().map(|opponent| match opponent {
                Opponent::Model(model, names) => Against::Model(Other { model, names }),
                Opponent::Unoptimized => Against::Unoptimized,
                Opponent::Float64 => Against::Float64,
            }),
            outputs: &self.outputs,
            isolate: self.isolate,
            tolerance: Tolerance { rtol, atol, is_onnx_test: false },
        };
        let findings = request.compare()?;
        let mut lines = Vec::new();
        if let Some(first) = &findings.first_divergence {
            lines.push(format!("first diverging node: `{}` ({})", first.node.node, first.node.operator));
            let check = &findings.tensors[first.check];
            lines.push(format!("  {}: {}", check.comparison.name, check.comparison));
            lines.extend(check.remarks().into_iter().chain(first.remarks()).map(|remark| format!("  {remark}")));
        }
        lines.extend(findings.notes.iter().cloned().chain([findings.tally().to_string()]));
        Ok((serde_json::to_string(&findings)?, lines.join("\n")))
    }
}
