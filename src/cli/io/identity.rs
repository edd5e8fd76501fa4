//! Tells whether two paths lead to one file, however they are spelt or linked.

use std::path::Path;

/// Links are followed, and hard links to one file are equal.
#[cfg(unix)]
#[derive(PartialEq, Eq)]
pub(crate) struct FileId {
    device: u64,
    inode: u64,
}

#[cfg(unix)]
impl FileId {
    /// `None` if there is no such file.
    pub(crate) fn of(path: &Path) -> Option<Self> {
        use std::os::unix::fs::MetadataExt;

        let metadata = path.metadata().ok()?;
        Some(Self { device: metadata.dev(), inode: metadata.ino() })
    }
}

#[cfg(not(unix))]
#[derive(PartialEq, Eq)]
pub(crate) struct FileId(std::path::PathBuf);

#[cfg(not(unix))]
impl FileId {
    /// `None` if there is no such file.
    pub(crate) fn of(path: &Path) -> Option<Self> {
        path.canonicalize().ok().map(Self)
    }
}

/// Whether what is written to this path arrives where standard output goes.
pub(crate) fn is_standard_output(path: &Path) -> bool {
    FileId::of(path).is_some_and(|file| Some(file) == FileId::of(Path::new("/dev/stdout")))
}
