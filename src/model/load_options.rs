//! Choices that are made when a model is loaded.

use std::path::PathBuf;

use crate::import::{Attributes, Operator, OperatorError, Registration, Settings};
use crate::limits::Limits;

/// How [`Model::load_with`](super::Model::load_with) reads a model. Start from the default, and chain the changes.
#[derive(Clone, Debug, Default)]
#[must_use]
pub struct LoadOptions {
    pub(super) settings: Settings,
    pub(super) limits: Limits,
    pub(super) is_in_place: bool,
}

impl LoadOptions {
    /// The signature of a SavedModel whose keys name the inputs and outputs. By default `serving_default`, or else the
    /// first.
    pub fn signature(mut self, name: impl Into<String>) -> Self {
        self.settings.tensorflow.signature = Some(name.into());
        self
    }

    /// The tags of the graph to take from a SavedModel. By default its only graph, or the one tagged `serve`.
    pub fn tags(mut self, tags: impl IntoIterator<Item = impl Into<String>>) -> Self {
        self.settings.tensorflow.tags = Some(tags.into_iter().map(Into::into).collect());
        self
    }

    /// The checkpoint with the values of a TensorFlow graph's variables: the prefix of its files, one of them, or its
    /// folder. By default a SavedModel's own, or the one beside a `.meta` file.
    pub fn checkpoint(mut self, path: impl Into<PathBuf>) -> Self {
        self.settings.tensorflow.checkpoint = Some(path.into());
        self
    }

    /// Loads an ONNX model whose operator set is newer than defrost knows, and reads its operators as the newest known
    /// ones. If one of them has changed its meaning since, the results are wrong.
    pub fn allow_newer_opset(mut self, allow: bool) -> Self {
        self.settings.allow_newer_opset = allow;
        self
    }

    /// What the model may take of the machine, while it is loaded and in all its sessions.
    pub fn limits(mut self, limits: Limits) -> Self {
        self.limits = limits;
        self
    }

    /// Registers an [`Operator`] of your own for the nodes of this name, in place of any that defrost has. An ONNX
    /// operator outside the default domain goes by `domain.Name`.
    ///
    /// `make` is called for each such node that a run needs, maybe more than once.
    pub fn operator<O: Operator>(
        mut self,
        name: impl Into<String>,
        make: impl Fn(&Attributes) -> Result<O, OperatorError> + Send + Sync + 'static,
    ) -> Self {
        self.settings.operators.insert(name.into(), Registration::new(make));
        self
    }

    /// Names the outputs of a registered operator, in order. TensorFlow's functions refer to outputs by name, so an
    /// operator with several needs this if it stands in one.
    pub fn operator_outputs(
        mut self,
        name: impl Into<String>,
        outputs: impl IntoIterator<Item = impl Into<String>>,
    ) -> Self {
        self.settings.operator_outputs.insert(name.into(), outputs.into_iter().map(Into::into).collect());
        self
    }

    /// Maps the model's files without copying them. This is for a short look at a model that will not run.
    #[cfg(feature = "cli")]
    pub(crate) fn in_place(mut self) -> Self {
        self.is_in_place = true;
        self
    }
}
