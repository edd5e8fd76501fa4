//! Tensors whose bytes lie in other files of the model's folder.

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::path::{Path, PathBuf};

use bytes::Bytes;

use super::proto::{AttributeProto, GraphProto, ModelProto, SparseTensorProto, StringStringEntryProto, TensorProto};
use crate::error::{Error, Result, bail, ensure};
use crate::import::file::only_goes_down;
use crate::import::wrong_file::weights_in;
use crate::tensor::ModelFile;

/// The file at each location that a model names. A fault of one is reported only when a tensor needs that file.
/// The default refuses all external data.
#[derive(Default)]
pub(super) struct ExternalFiles(BTreeMap<String, Result<ModelFile>>);

impl ExternalFiles {
    /// `path` is that of the model's file.
    pub(super) fn of(model: &ModelProto, path: Option<&Path>) -> Result<Self> {
        let Some(path) = path else { return Ok(Self::default()) };
        let mut locations = Locations::default();
        locations.add_model(model);
        if locations.0.is_empty() {
            return Ok(Self::default());
        }
        let folders = Folders::of(path)?;
        // Locations that lead to one file share its contents.
        let mut by_path = HashMap::new();
        let mut files = BTreeMap::new();
        for location in locations.0 {
            let shared = |path| by_path.entry(path).or_insert_with_key(|path: &PathBuf| ModelFile::at(path)).clone();
            files.insert(location.to_owned(), folders.resolve(location).map(shared));
        }
        Ok(Self(files))
    }

    /// Each file that was found, with its location.
    pub(super) fn all(&self) -> Vec<(PathBuf, &ModelFile)> {
        self.0.iter().filter_map(|(location, file)| Some((location.into(), file.as_ref().ok()?))).collect()
    }

    /// The `size` bytes of the tensor that has these entries.
    pub(super) fn read(&self, entries: &[StringStringEntryProto], size: usize) -> Result<Bytes> {
        let entry = |key: &str| entries.iter().find(|entry| entry.key == key).map(|entry| entry.value.as_str());
        let number = |key: &str, default: usize| {
            let parse = |text: &str| text.parse().map_err(|_| Error::invalid(format_args!("its {key} is {text:?}")));
            entry(key).map_or(Ok(default), parse)
        };
        let Some(location) = entry("location") else { bail!("its external data names no file") };
        let read = || {
            let file = self.contents(location)?;
            let offset = number("offset", 0)?;
            let length = number("length", size)?;
            // Some writers give a length of 0 for "as many as it takes".
            ensure!(length == size || length == 0, "its length is {length}, but the tensor takes {size} bytes");
            let end = offset.saturating_add(size);
            ensure!(end <= file.len(), "the file is too short: it has {} bytes, and needs {end}", file.len());
            Ok(file.slice(offset..end))
        };
        read().map_err(|error: Error| error.at(format_args!("external data `{location}`")))
    }

    fn contents(&self, location: &str) -> Result<&Bytes> {
        match self.0.get(location) {
            Some(Ok(file)) => weights_in(file),
            Some(Err(error)) => Err(error.clone()),
            None => bail!("only a model that is loaded from a path can have external data"),
        }
    }
}

/// Where the model's file is, with all links followed.
struct Folders {
    named: PathBuf,
    /// If the model's file is itself a link, as in a model hub's cache, the folder that it leads to.
    real: PathBuf,
}

impl Folders {
    fn of(model: &Path) -> Result<Self> {
        let folder = |file: PathBuf| file.parent().unwrap_or(&file).canonicalize();
        Ok(Self { named: folder(std::path::absolute(model)?)?, real: folder(model.canonicalize()?)? })
    }

    fn resolve(&self, location: &str) -> Result<PathBuf> {
        ensure!(only_goes_down(location), "the path leads outside the model's folder");
        let path = self.named.join(location).canonicalize()?;
        let is_inside = path.starts_with(&self.named) || path.starts_with(&self.real);
        ensure!(is_inside, "a link leads outside the model's folder");
        Ok(path)
    }
}

/// Collects the locations that tensors name, wherever they stand. The decoder's limit on nesting bounds the recursion.
#[derive(Default)]
struct Locations<'m>(BTreeSet<&'m str>);

impl<'m> Locations<'m> {
    fn add_model(&mut self, model: &'m ModelProto) {
        if let Some(graph) = &model.graph {
            self.add_graph(graph);
        }
        for function in &model.functions {
            for attribute in function.node.iter().flat_map(|node| &node.attribute).chain(&function.attribute_proto) {
                self.add_attribute(attribute);
            }
        }
    }

    fn add_graph(&mut self, graph: &'m GraphProto) {
        for tensor in &graph.initializer {
            self.add_tensor(tensor);
        }
        for sparse in &graph.sparse_initializer {
            self.add_sparse(sparse);
        }
        for attribute in graph.node.iter().flat_map(|node| &node.attribute) {
            self.add_attribute(attribute);
        }
    }

    fn add_attribute(&mut self, attribute: &'m AttributeProto) {
        for tensor in attribute.t.iter().chain(&attribute.tensors) {
            self.add_tensor(tensor);
        }
        if let Some(sparse) = &attribute.sparse_tensor {
            self.add_sparse(sparse);
        }
        if let Some(graph) = &attribute.g {
            self.add_graph(graph);
        }
    }

    fn add_sparse(&mut self, sparse: &'m SparseTensorProto) {
        for tensor in sparse.values.iter().chain(&sparse.indices) {
            self.add_tensor(tensor);
        }
    }

    fn add_tensor(&mut self, tensor: &'m TensorProto) {
        if tensor.data_location != 0
            && let Some(entry) = tensor.external_data.iter().find(|entry| entry.key == "location")
        {
            self.0.insert(&entry.value);
        }
    }
}
