//! Tensors whose bytes lie in other files of the model's folder.

use std::collections::HashMap;
use std::path::{Component, Path, PathBuf};
use std::sync::{Mutex, MutexGuard, PoisonError};

use bytes::Bytes;

use super::proto::StringStringEntryProto;
use crate::error::{Error, Result, bail, ensure};
use crate::import::wrong_file::open_weights;
use crate::tensor::ModelFile;

/// Maps each file when a tensor first needs it. The default has no folder, and refuses all external data.
#[derive(Default)]
pub(super) struct ExternalFiles {
    folders: Option<Folders>,
    mapped: Mutex<HashMap<PathBuf, ModelFile>>,
}

/// Where the model's file is, with all links followed.
struct Folders {
    named: PathBuf,
    /// If the model's file is itself a link, as in a model hub's cache, the folder that it leads to.
    real: PathBuf,
}

impl ExternalFiles {
    pub(super) fn beside(model: Option<&Path>) -> Result<Self> {
        let Some(model) = model else { return Ok(Self::default()) };
        let folder = |file: PathBuf| file.parent().unwrap_or(&file).canonicalize();
        let folders = Folders { named: folder(std::path::absolute(model)?)?, real: folder(model.canonicalize()?)? };
        Ok(Self { folders: Some(folders), ..Self::default() })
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
            let (file, offset, length) = (self.map(location)?, number("offset", 0)?, number("length", size)?);
            // Some writers give a length of 0 for "as many as it takes".
            ensure!(length == size || length == 0, "its length is {length}, but the tensor takes {size} bytes");
            let end = offset.saturating_add(size);
            ensure!(end <= file.len(), "the file is too short: it has {} bytes, and needs {end}", file.len());
            Ok(file.slice(offset..end))
        };
        read().map_err(|error: Error| error.at(format_args!("external data `{location}`")))
    }

    pub(super) fn release_pages(&self) {
        self.mapped().values().for_each(ModelFile::release_pages);
    }

    fn map(&self, location: &str) -> Result<Bytes> {
        let Some(Folders { named, real }) = &self.folders else {
            bail!("only a model that is loaded from a path can have external data")
        };
        let goes_down = |part: Component| matches!(part, Component::Normal(_) | Component::CurDir);
        ensure!(Path::new(location).components().all(goes_down), "the path leads outside the model's folder");
        let path = named.join(location).canonicalize()?;
        ensure!(path.starts_with(named) || path.starts_with(real), "a link leads outside the model's folder");
        let mut mapped = self.mapped();
        if !mapped.contains_key(&path) {
            mapped.insert(path.clone(), open_weights(&path)?);
        }
        Ok(mapped[&path].bytes())
    }

    fn mapped(&self) -> MutexGuard<'_, HashMap<PathBuf, ModelFile>> {
        self.mapped.lock().unwrap_or_else(PoisonError::into_inner)
    }
}
