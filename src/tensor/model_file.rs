//! A model's own copy of one of its files, which nothing that happens to the original can reach.
//!
//! A mapping of the original would change with it, and would end the process if the file shrank. A copy in memory would
//! double the weights, since the originals must stay at hand after they have been packed. So a large file is copied to
//! a temporary file without a name, which is mapped: its pages can be dropped at any time, and come back unchanged.

use std::fs::{self, File, Metadata};
use std::hash::{BuildHasher, RandomState};
use std::io::{self, Read, Seek};
use std::path::{Path, PathBuf};
use std::sync::{Arc, OnceLock};
use std::time::SystemTime;

use bytes::Bytes;

use super::block::out_of_memory;
use super::mapped;
use crate::error::{Error, ErrorKind, Result, ensure};
use crate::limits;

/// A file of up to this many bytes is simply read.
const LARGEST_IN_MEMORY: u64 = 1 << 20;

/// Clones share the contents, which are taken once, on first use. Loading a model uses all its files.
#[derive(Clone)]
pub(crate) struct ModelFile(Arc<Shared>);

struct Shared {
    /// `None` for a model that was given as bytes.
    path: Option<PathBuf>,
    contents: OnceLock<Result<Contents>>,
}

struct Contents {
    bytes: Bytes,
    version: Option<Version>,
}

/// What tells a file from another of the same name, and from itself after a write.
#[derive(PartialEq)]
struct Version {
    len: u64,
    modified: Option<SystemTime>,
    #[cfg(unix)]
    inode: u64,
}

impl Version {
    fn of(metadata: &Metadata) -> Self {
        Self {
            len: metadata.len(),
            modified: metadata.modified().ok(),
            #[cfg(unix)]
            inode: std::os::unix::fs::MetadataExt::ino(metadata),
        }
    }
}

impl ModelFile {
    pub(crate) fn at(path: &Path) -> Self {
        Self(Arc::new(Shared { path: Some(path.to_owned()), contents: OnceLock::new() }))
    }

    pub(crate) fn holding(bytes: Bytes) -> Self {
        Self(Arc::new(Shared { path: None, contents: Ok(Contents { bytes, version: None }).into() }))
    }

    pub(crate) fn path(&self) -> Option<&Path> {
        self.0.path.as_deref()
    }

    /// The contents, or the reason why they could not be had. Every call gives the same, at the same address.
    pub(crate) fn bytes(&self) -> Result<&Bytes> {
        match self.0.contents.get_or_init(|| self.open(private_copy)) {
            Ok(contents) => Ok(&contents.bytes),
            Err(error) => Err(error.clone()),
        }
    }

    /// Takes the contents by mapping the original. This is for a short look at a model that will not run.
    pub(crate) fn map_in_place(&self) {
        self.0.contents.get_or_init(|| self.open(|file, _| Ok(mapped::map(file)?)));
    }

    /// Fails if the path no longer leads to the contents that were taken.
    pub(crate) fn check_unchanged(&self) -> Result<()> {
        if let (Some(path), Some(Ok(contents))) = (self.path(), self.0.contents.get()) {
            let version = path.metadata().ok().map(|metadata| Version::of(&metadata));
            if version != contents.version {
                return Err(changed().at(path.display()));
            }
        }
        Ok(())
    }

    fn open(&self, take: fn(&File, u64) -> Result<Bytes>) -> Result<Contents> {
        let path = self.path().expect("a file without a path has its contents from the start");
        // Opening a pipe would wait for its writer.
        ensure!(path.metadata()?.is_file(), "it is not a regular file");
        let file = File::open(path)?;
        let version = Version::of(&file.metadata()?);
        let bytes = take(&file, version.len)?;
        if bytes.len() as u64 != version.len || Version::of(&file.metadata()?) != version {
            return Err(changed());
        }
        Ok(Contents { bytes, version: Some(version) })
    }
}

fn changed() -> Error {
    Error::new(ErrorKind::Io, "it changed while the model was being loaded").with_hint("load the model again")
}

fn private_copy(mut file: &File, len: u64) -> Result<Bytes> {
    if len > LARGEST_IN_MEMORY {
        for folder in temporary_folders() {
            match mapped_copy(file, len, &folder) {
                Ok(bytes) => return Ok(bytes),
                Err(error) => tracing::info!("{} takes no copy of the model's file: {error}", folder.display()),
            }
            file.rewind()?;
        }
        limits::check_memory(usize::try_from(len).unwrap_or(usize::MAX))
            .map_err(|error| error.at("no temporary folder (TMPDIR) has room for a copy of it, so it must be read"))?;
    }
    let mut bytes = Vec::new();
    defrost_kernels::fallibly(|| bytes.try_reserve_exact(len as usize)).map_err(|_| out_of_memory(len as usize))?;
    file.take(len).read_to_end(&mut bytes)?;
    Ok(bytes.into())
}

/// `/var/tmp` comes before `/tmp`, which many systems keep in memory.
fn temporary_folders() -> Vec<PathBuf> {
    let mut folders = vec![std::env::temp_dir()];
    if cfg!(unix) {
        let is_chosen = std::env::var_os("TMPDIR").is_some();
        folders.insert(usize::from(is_chosen), "/var/tmp".into());
    }
    folders
}

/// The system makes the copy, and shares the blocks with the original where the file system can.
fn mapped_copy(file: &File, len: u64, folder: &Path) -> io::Result<Bytes> {
    let path = folder.join(unique_name());
    let mut options = File::options();
    #[cfg(unix)]
    std::os::unix::fs::OpenOptionsExt::mode(&mut options, 0o600);
    let mut copy = options.read(true).write(true).create_new(true).open(&path)?;
    // Its space is given back when the mapping goes, however the process ends.
    fs::remove_file(&path)?;
    if !mapped::has_room(&copy, len) {
        return Err(io::ErrorKind::StorageFull.into());
    }
    io::copy(&mut file.take(len), &mut copy)?;
    mapped::map(&copy)
}

/// A name for a hidden, temporary file, which no other file has.
pub(crate) fn unique_name() -> String {
    format!(".defrost-{:016x}", RandomState::new().hash_one(std::process::id()))
}

#[test]
fn a_change_to_the_original_is_seen_but_not_shared() {
    let folder = tempfile::tempdir().unwrap();
    let path = folder.path().join("weights");
    for len in [10, 2 * LARGEST_IN_MEMORY as usize] {
        fs::write(&path, vec![7; len]).unwrap();
        let file = ModelFile::at(&path);
        file.bytes().unwrap();
        file.check_unchanged().unwrap();
        fs::write(&path, [1]).unwrap();
        mapped::release_pages(file.bytes().unwrap());
        assert!(file.bytes().unwrap()[..] == vec![7; len]);
        assert!(file.check_unchanged().unwrap_err().to_string().contains("changed while"));
    }
}
