//! The files that a model is loaded from.

use std::path::{Path, PathBuf};

use super::{LoadOptions, Model};
use crate::error::Result;
use crate::import::{self, Decoded};
use crate::tensor::ModelFile;

/// Reads the model's file, and all that it refers to.
pub(super) fn load(path: &Path, options: &LoadOptions) -> Result<Decoded> {
    let file = ModelFile::at(path);
    if options.is_in_place {
        file.map_in_place();
    }
    decode(file, options)
}

/// Decodes the model's file, and takes the contents of all files that it refers to, so that none is opened later.
pub(super) fn decode(file: ModelFile, options: &LoadOptions) -> Result<Decoded> {
    let mut decoded = import::decode(file.bytes()?.clone(), file.path(), &options.settings)?;
    let files = &mut decoded.metadata.files;
    for (_, other) in &*files {
        if options.is_in_place {
            other.map_in_place();
        }
        // A file that can't be read keeps its error for the first run that needs it.
        let _ = other.bytes();
    }
    let name = file.path().and_then(Path::file_name).unwrap_or("model".as_ref()).into();
    files.insert(0, (name, file));
    // Files that were replaced in the meantime might belong to two different models.
    if files.len() > 1 {
        for (_, file) in &*files {
            file.check_unchanged()?;
        }
    }
    Ok(decoded)
}

impl Model {
    /// The contents of the model's files as they were when it was loaded, each with a relative path. The first is the
    /// model's own file, and the others are its external data, its checkpoint and its assets.
    ///
    /// Written to a folder, they load as the same model. A checkpoint that [`LoadOptions::checkpoint`] named gets the
    /// prefix `variables/variables`. A model that was built or differentiated has no files.
    pub fn files(&self) -> Vec<(PathBuf, &[u8])> {
        self.0.metadata.files.iter().filter_map(|(name, file)| Some((name.clone(), &file.bytes().ok()?[..]))).collect()
    }

    /// Where those files were found.
    #[cfg(feature = "cli")]
    pub(crate) fn paths(&self) -> Vec<PathBuf> {
        self.0.metadata.files.iter().filter_map(|(_, file)| file.path().map(Path::to_owned)).collect()
    }
}
