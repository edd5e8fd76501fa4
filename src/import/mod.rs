//! Turns the models of other frameworks into our graph.

mod attributes;
mod common;
mod custom;
mod file;
pub(crate) mod names;
mod node;
pub(crate) mod onnx;
mod order;
mod outline;
mod rule;
pub(crate) mod tensorflow;
#[cfg(test)]
mod tests;
mod wire;
mod wrong_file;

use std::collections::BTreeMap;
use std::path::PathBuf;

pub use self::custom::{Attributes, Operator, OperatorError};
pub(crate) use self::custom::{Custom, Registration};
pub(crate) use self::file::decode;
pub(crate) use self::outline::{FileNode, Outline, Role};
pub(crate) use self::rule::Rules;
#[cfg(test)]
pub(crate) use self::{attributes::Attribute, node::Foreign};
use crate::builder::{Builder, Value};
use crate::error::Result;
use crate::graph::Fact;
use crate::tensor::{ModelFile, Tensor};

/// A decoded model of either format.
pub(crate) trait Source: Send + Sync {
    /// The format, as `inspect` shows it.
    fn format(&self) -> String;

    fn rules(&self) -> &Rules;

    /// For registering operators, right after decoding.
    fn rules_mut(&mut self) -> Option<&mut Rules> {
        None
    }

    /// How many nodes there are of each operator, in nested graphs and functions too.
    fn operator_counts(&self) -> BTreeMap<String, usize>;

    fn signatures(&self) -> &[Signature] {
        &[]
    }

    /// The tensors that the model gives when none are asked for.
    fn outputs(&self) -> Vec<String>;

    /// Whether the file names its outputs. If not, [`Self::outputs`] are the likely ones.
    fn declares_outputs(&self) -> bool;

    /// The model's inputs that `fetches` depend on when the tensors `fed` have values; those are left out.
    fn inputs(&self, fed: &[&str], fetches: &[String]) -> Result<Vec<Input>>;

    /// The inputs without a default in the file's order, those that no output depends on too. ONNX's tests feed by it.
    fn positional_inputs(&self) -> Vec<String> {
        Vec::new()
    }

    /// The float constants that `fetches` depend on and that could be fed instead. Only TensorFlow graphs list any.
    fn float_constants(&self, _fed: &[&str], _fetches: &[String]) -> Result<Vec<(String, Tensor)>> {
        Ok(Vec::new())
    }

    /// What the file says of an input, and `None` for an inner tensor. Fails if there is no such tensor.
    fn declared(&self, name: &str) -> Result<Option<Fact>>;

    /// The file's own nodes between the tensors `fed` and the fetches, supported or not.
    fn outline(&self, fed: &[&str], fetches: &[String]) -> Result<Outline>;

    /// Builds what lies between the feeds and the fetches.
    fn import<'b>(
        &self,
        builder: &'b Builder,
        feeds: &[(&str, Value<'b>)],
        fetches: &[String],
    ) -> Result<Vec<Value<'b>>> {
        self.import_watching(builder, feeds, fetches, &[])
    }

    /// Like [`Self::import`], followed by the [watched](Value::watched) values of tensors to take gradients by.
    fn import_watching<'b>(
        &self,
        builder: &'b Builder,
        feeds: &[(&str, Value<'b>)],
        fetches: &[String],
        watched: &[String],
    ) -> Result<Vec<Value<'b>>>;

    /// The files that the model's file refers to, each with the path that it would have from that file's folder.
    fn files(&self) -> Vec<(PathBuf, &ModelFile)> {
        Vec::new()
    }

    /// Takes the pages of those files out of the process's memory.
    fn release_pages(&self) {
        for (_, file) in self.files() {
            file.release_pages();
        }
    }
}

pub(crate) struct Input {
    pub(crate) name: String,
    /// Sizes with a name are `Symbol::Input`s, whose numbers mean nothing yet.
    pub(crate) fact: Fact,
    pub(crate) has_default: bool,
}

/// A named set of a SavedModel's inputs and outputs.
pub(crate) struct Signature {
    pub(crate) name: String,
    pub(crate) inputs: Vec<Endpoint>,
    pub(crate) outputs: Vec<Endpoint>,
    /// Whether its keys are in force.
    pub(crate) is_chosen: bool,
}

pub(crate) struct Endpoint {
    pub(crate) key: String,
    tensor: String,
    fact: Fact,
}
