//! The files that a SavedModel keeps beside its graph, such as vocabularies. No other file is opened for a graph.

use std::collections::BTreeMap;
use std::fmt;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use bytes::Bytes;

use crate::builder::Value;
use crate::error::{Error, Result, ensure};
use crate::graph::{Context, Fact, Facts, Handling, Op, Tensors, equal_by_identity, one};
use crate::import::file::only_goes_down;
use crate::tensor::{DType, ModelFile, Tensor};

const FOLDER: &str = "assets";

#[derive(Default)]
pub(super) struct Assets {
    /// Each asset's tensor, which stands for its path, and its file's name.
    pub(super) files: Vec<(String, String)>,
    /// The file of each name. A fault of one is reported only when a node needs that file.
    by_name: BTreeMap<String, Result<ModelFile>>,
}

impl Assets {
    /// `folder` is `None` for a model that was not loaded from a file.
    pub(super) fn new(folder: Option<&Path>, files: Vec<(String, String)>) -> Self {
        let mut by_name = BTreeMap::new();
        if let Some(folder) = folder {
            for (_, name) in &files {
                by_name.insert(name.clone(), find(folder, name));
            }
        }
        Self { files, by_name }
    }

    /// Each file that was found, with its path from the SavedModel's folder.
    pub(super) fn opened(&self) -> impl Iterator<Item = (PathBuf, &ModelFile)> {
        self.by_name.iter().filter_map(|(name, file)| Some((Path::new(FOLDER).join(name), file.as_ref().ok()?)))
    }

    /// The contents of the asset with this name.
    pub(super) fn read<'b>(self: &Arc<Self>, name: Value<'b>) -> Result<Value<'b>> {
        match name.fact().value() {
            Some(known) => Ok(name.builder().constant(self.contents(known)?)),
            None => Ok(name.apply(ReadAsset(self.clone()))),
        }
    }

    fn contents(&self, name: &Tensor) -> Result<Tensor> {
        ensure!(name.len() == 1, "a file's name must be one string, but it is {name:?}");
        let name = String::from_utf8_lossy(&name.strings()?[0]);
        let bytes = self.open(&name).map_err(|error| error.at(format_args!("the file {name:?}")))?;
        Tensor::from_shared_strings(&[], vec![bytes])
    }

    fn open(&self, name: &str) -> Result<Bytes> {
        match self.by_name.get(name) {
            Some(Ok(file)) => file.bytes().cloned(),
            Some(Err(error)) => Err(error.clone()),
            None => Err(refusal()),
        }
    }
}

fn find(saved_model: &Path, name: &str) -> Result<ModelFile> {
    if !only_goes_down(name) {
        return Err(refusal());
    }
    let saved_model = saved_model.canonicalize()?;
    let path = saved_model.join(FOLDER).join(name).canonicalize()?;
    if !path.starts_with(&saved_model) {
        return Err(refusal());
    }
    Ok(ModelFile::at(&path))
}

fn refusal() -> Error {
    Error::unsupported("reading it is refused: only the assets inside a SavedModel's folder are opened")
}

struct ReadAsset(Arc<Assets>);

equal_by_identity!(ReadAsset);

impl Op for ReadAsset {
    fn infer(&self, _: &[Fact]) -> Result<Facts> {
        one(Fact::scalar(DType::String))
    }

    fn eval(&self, _: &mut Context, inputs: &mut [Tensor]) -> Result<Tensors> {
        one(self.0.contents(&inputs[0])?)
    }

    fn handling(&self) -> Handling {
        Handling::Exact
    }

    fn takes_unknown_types(&self) -> bool {
        true
    }
}

impl fmt::Debug for ReadAsset {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str("ReadAsset")
    }
}
