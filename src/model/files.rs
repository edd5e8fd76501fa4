//! The files that a model is loaded from.

use std::path::{Path, PathBuf};

use super::{LoadOptions, Model};
use crate::error::Result;
use crate::import::{self, Source};
use crate::tensor::ModelFile;

/// Reads the model's file, and all that it refers to.
pub(super) fn load(path: &Path, options: &LoadOptions) -> Result<(ModelFile, Box<dyn Source>)> {
    let file = ModelFile::at(path);
    if options.is_in_place {
        file.map_in_place();
    }
    let source = decode(&file, options)?;
    Ok((file, source))
}

/// Decodes the model's file, and takes the contents of all files that it refers to, so that none is opened later.
pub(super) fn decode(file: &ModelFile, options: &LoadOptions) -> Result<Box<dyn Source>> {
    let source = import::decode(file.bytes()?.clone(), file.path(), options.allow_newer_opset, &options.tensorflow)?;
    let others = source.files();
    for (_, other) in &others {
        if options.is_in_place {
            other.map_in_place();
        }
        // A file that can't be read keeps its error for the first run that needs it.
        let _ = other.bytes();
    }
    // Files that were replaced in the meantime might belong to two different models.
    if !others.is_empty() {
        file.check_unchanged()?;
    }
    for (_, other) in others {
        other.check_unchanged()?;
    }
    Ok(source)
}

impl Model {
    /// The contents of the model's files as they were when it was loaded, each with a relative path. The first is the
    /// model's own file, and the others are its external data, its checkpoint and its assets.
    ///
    /// Written to a folder, they load as the same model. A checkpoint that [`LoadOptions::checkpoint`] named gets the
    /// prefix `variables/variables`. A model that was built or differentiated has no files.
    pub fn files(&self) -> Vec<(PathBuf, &[u8])> {
        let readable = self.named_files().into_iter().filter_map(|(name, file)| Some((name, &file.bytes().ok()?[..])));
        readable.collect()
    }

    /// Where those files were found.
    #[cfg(feature = "cli")]
    pub(crate) fn paths(&self) -> Vec<PathBuf> {
        self.named_files().into_iter().filter_map(|(_, file)| file.path().map(Path::to_owned)).collect()
    }

    fn named_files(&self) -> Vec<(PathBuf, &ModelFile)> {
        let Some(own) = &self.0.file else { return Vec::new() };
        let name = own.path().and_then(Path::file_name).unwrap_or("model".as_ref());
        let mut files = vec![(name.into(), own)];
        files.extend(self.source().files());
        files
    }
}
