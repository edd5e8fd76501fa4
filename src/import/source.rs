//! What the rest of the library sees of a decoded model.

use std::collections::BTreeMap;
use std::path::PathBuf;
use std::sync::Arc;

use super::onnx::OnnxHeader;
use super::tensorflow::Choices;
use super::{Outline, Registration, Rules};
use crate::builder::{Builder, Value};
use crate::error::{Error, Result};
use crate::graph::Fact;
use crate::tensor::ModelFile;
#[cfg(feature = "cli")]
use crate::tensor::Tensor;

/// A graph whose tensors have names: that of a file, one built in Rust, or a gradient.
pub(crate) trait Source: Send + Sync {
    /// The tensors that the model gives when none are asked for.
    fn outputs(&self) -> Vec<String>;

    /// The model's inputs that `fetches` depend on when the tensors `fed` have values; those are left out.
    fn inputs(&self, fed: &[&str], fetches: &[String]) -> Result<Vec<Input>>;

    /// What the file says of an input, and `None` for an inner tensor. Fails if there is no such tensor.
    fn declared(&self, name: &str) -> Result<Option<Fact>>;

    /// The file's own nodes between the tensors `fed` and the fetches, supported or not.
    #[cfg_attr(not(feature = "compare"), allow(dead_code, reason = "only `compare` and the command read outlines"))]
    fn outline(&self, fed: &[&str], fetches: &[String]) -> Result<Outline>;

    /// Builds what lies between the feeds and the fetches. Gives the fetches, followed by the [watched](Value::watched)
    /// values of the tensors to take gradients by.
    fn import<'b>(
        &self,
        builder: &'b Builder,
        feeds: &[(&str, Value<'b>)],
        fetches: &[String],
        watched: &[String],
    ) -> Result<Vec<Value<'b>>>;

    /// What lies between the feeds and one fetch, as a model of its own in the file's format. The fetch comes with a
    /// tensor of its type and shape.
    #[cfg(feature = "cli")]
    fn excerpt(&self, _feeds: &[(&str, &Tensor)], _fetch: (&str, &Tensor), _value_of: ValueOf) -> Result<Excerpt> {
        Err(Error::unsupported("the model has no file"))
    }
}

/// Computes one of the model's tensors, by its name.
#[cfg(feature = "cli")]
pub(crate) type ValueOf<'a> = &'a dyn Fn(&str) -> Result<Tensor>;

/// A part of a model as a file.
#[cfg(feature = "cli")]
pub(crate) struct Excerpt {
    pub(crate) file_name: &'static str,
    pub(crate) contents: Vec<u8>,
    /// The names that the feeds and the fetch have in it.
    pub(crate) inputs: Vec<String>,
    pub(crate) output: String,
}

#[derive(Clone)]
pub(crate) struct Input {
    pub(crate) name: String,
    /// Sizes with a name are `Symbol::Input`s, whose numbers mean nothing yet.
    pub(crate) fact: Fact,
    pub(crate) has_default: bool,
}

/// What the user has chosen for decoding a file.
#[derive(Clone, Debug, Default)]
pub(crate) struct Settings {
    pub(crate) allow_newer_opset: bool,
    pub(crate) tensorflow: Choices,
    pub(crate) operators: BTreeMap<String, Registration>,
    /// The names of the outputs of those operators.
    pub(crate) operator_outputs: BTreeMap<String, Vec<String>>,
}

impl Settings {
    /// A format's rules, with the user's operators in the place of its own.
    pub(super) fn rules(&self, own: &Rules) -> Result<Rules> {
        let mut rules = own.clone();
        for (name, registration) in &self.operators {
            rules.register(name, registration.clone().with_outputs(self.operator_outputs.get(name).cloned()))?;
        }
        Ok(rules)
    }
}

pub(crate) struct Decoded {
    pub(crate) source: Arc<dyn Source>,
    /// The index of the signature whose keys the source goes by.
    pub(crate) signature: Option<usize>,
    pub(crate) metadata: Metadata,
}

/// What a model's file says besides its graph.
#[derive(Default)]
#[cfg_attr(not(feature = "cli"), expect(dead_code, reason = "only `inspect` and `test` read some of the fields"))]
pub(crate) struct Metadata {
    /// The format, as `inspect` shows it.
    pub(crate) format: String,
    pub(crate) signatures: Vec<Signature>,
    /// Whether the file names no outputs, so that [`Source::outputs`] are only the likely ones.
    pub(crate) has_guessed_outputs: bool,
    pub(crate) onnx_header: Option<OnnxHeader>,
    /// How many nodes there are of each operator, in nested graphs and functions too.
    pub(crate) operator_counts: BTreeMap<String, usize>,
    /// The rules that import them.
    pub(crate) rules: Rules,
    /// The model's files, each with the path that it would have from the folder of the graph's file.
    pub(crate) files: Vec<(PathBuf, ModelFile)>,
}

/// A named set of a SavedModel's inputs and outputs.
#[cfg_attr(not(feature = "cli"), expect(dead_code, reason = "only `inspect` lists the keys"))]
pub(crate) struct Signature {
    pub(crate) name: String,
    pub(crate) inputs: Vec<String>,
    pub(crate) outputs: Vec<String>,
    /// The serialised `SignatureDef`.
    pub(crate) definition: Vec<u8>,
    /// The graph under these keys.
    pub(crate) source: Arc<dyn Source>,
}

/// The index of the signature with this name.
pub(crate) fn find_signature(signatures: &[Signature], wanted: &str) -> Result<usize> {
    signatures.iter().position(|signature| signature.name == wanted).ok_or_else(|| {
        let names: Vec<String> = signatures.iter().map(|signature| format!("`{}`", signature.name)).collect();
        let hint = if names.is_empty() { "it has none".to_owned() } else { format!("it has {}", names.join(", ")) };
        Error::input(format_args!("the model has no signature `{wanted}`")).with_hint(hint)
    })
}
