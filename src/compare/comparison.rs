//! The public way to set a comparison up.

use super::findings::Findings;
use super::other::Other;
use super::reference::{Expected, Reference};
use super::request::{Opponent, Request};
use super::runner::Runner;
use super::tolerance::Tolerance;
use crate::error::Result;
use crate::graph::Fact;
use crate::interchange::numpy::as_stored;
use crate::model::{Model, Options};
use crate::tensor::{DType, Tensor};

/// Runs a model, checks its tensors against references, and finds the first node that diverges.
///
/// ```
/// use defrost::compare::{Against, Comparison};
/// use defrost::{Model, ndarray::Array4};
///
/// let ours = Model::load("testdata/digits/onnx/model.onnx")?;
/// let theirs = Model::load("testdata/digits/tensorflow/model.pb")?;
/// let inputs = [("image", Array4::<f32>::ones((1, 8, 8, 1)))];
/// let findings = Comparison::new(&ours, inputs).against(Against::Model(theirs)).run()?;
/// assert_eq!(findings.failed(), 0, "{findings}");
/// # Ok::<(), defrost::Error>(())
/// ```
#[derive(Clone, Debug)]
#[must_use]
pub struct Comparison {
    model: Model,
    inputs: Vec<(String, Tensor)>,
    expected: Vec<(String, Tensor)>,
    against: Option<Against>,
    names: Vec<(String, String)>,
    isolate: bool,
    tolerance: Tolerance,
    options: Options,
}

/// Where references are computed.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub enum Against {
    /// Another model, of either format, whose tensors are paired with ours by their names.
    Model(Model),
    /// The same model without the optimiser's rewrites.
    Unoptimized,
    /// The same model in double precision. With [expected](Comparison::expected) tensors too, it judges which side is
    /// nearer.
    Float64,
}

impl Comparison {
    /// A comparison of the model on these inputs. It still needs references: given ones, computed ones or both.
    pub fn new(model: &Model, inputs: impl IntoIterator<Item = (impl Into<String>, impl Into<Tensor>)>) -> Self {
        Self {
            model: model.clone(),
            inputs: named(inputs),
            expected: Vec::new(),
            against: None,
            names: Vec::new(),
            isolate: false,
            tolerance: Tolerance::default(),
            options: Options::default(),
        }
    }

    /// References for any of the model's tensors. That for a type which NumPy lacks may be widened, as in NumPy's files.
    pub fn expected(self, tensors: impl IntoIterator<Item = (impl Into<String>, impl Into<Tensor>)>) -> Self {
        Self { expected: named(tensors), ..self }
    }

    /// Computes the references.
    pub fn against(self, against: Against) -> Self {
        Self { against: Some(against), ..self }
    }

    /// The inputs and tensors that the other model has under other names: ours, and then its own.
    pub fn names(self, pairs: impl IntoIterator<Item = (impl Into<String>, impl Into<String>)>) -> Self {
        Self { names: pairs.into_iter().map(|(ours, theirs)| (ours.into(), theirs.into())).collect(), ..self }
    }

    /// Whether each node is fed the references of its inputs, so that no error is handed on. Off by default.
    pub fn isolate(self, isolate: bool) -> Self {
        Self { isolate, ..self }
    }

    /// A float may be off by `atol + rtol × |expected|`. By default 10⁻³; for `f64` 10⁻⁷, and for shorter floats 10⁻².
    pub fn rtol(mut self, rtol: f64) -> Self {
        self.tolerance.rtol = Some(rtol);
        self
    }

    /// See [`Self::rtol`]. By default 10⁻⁴; for `f64` 10⁻⁹, and for shorter floats 10⁻³.
    pub fn atol(mut self, atol: f64) -> Self {
        self.tolerance.atol = Some(atol);
        self
    }

    /// How the models run. The [outputs](Options::outputs) are the tensors that decide against computed references.
    pub fn options(self, options: Options) -> Self {
        Self { options, ..self }
    }

    /// Makes the comparison. Tensors that differ are findings, not errors.
    pub fn run(&self) -> Result<Findings> {
        let _scope = self.model.scope().enter();
        let expected: Vec<&dyn Expected> = self.expected.iter().map(|named| named as &dyn Expected).collect();
        let against = self.against.as_ref().map(|against| match against {
            Against::Model(model) => Opponent::Model(Other { model, names: &self.names }),
            Against::Unoptimized => Opponent::Unoptimized,
            Against::Float64 => Opponent::Float64,
        });
        let request = Request {
            runner: Runner { model: &self.model, feeds: &self.inputs, options: &self.options },
            expected: &expected,
            against,
            outputs: &self.options.outputs,
            isolate: self.isolate,
            tolerance: self.tolerance,
        };
        request.compare()
    }
}

fn named(tensors: impl IntoIterator<Item = (impl Into<String>, impl Into<Tensor>)>) -> Vec<(String, Tensor)> {
    tensors.into_iter().map(|(name, tensor)| (name.into(), tensor.into())).collect()
}

impl Expected for (String, Tensor) {
    fn name(&self) -> &str {
        &self.0
    }

    fn reference(&self, _: &Fact) -> Result<Reference> {
        let (name, tensor) = self.clone();
        // Strings are compared with the NULs at their ends, which NumPy's files would lose.
        let is_from_numpy = tensor.dtype() != DType::String;
        Ok(Reference { name, tensor: if is_from_numpy { as_stored(&tensor)? } else { tensor }, is_from_numpy })
    }
}
