//! Writes a file whole or not at all.

use std::fs::{self, File, Metadata};
use std::io::{self, BufWriter, Cursor, IsTerminal, Seek, Write};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail, ensure};

use super::identity::is_standard_output;

/// As many as Linux follows.
const MOST_LINKS: usize = 40;

/// What a file's contents are written to.
pub(crate) trait Sink: Write + Seek {}

impl<T: Write + Seek> Sink for T {}

/// Gives a file new contents. A link stays a link, and a pipe or a device is written to. Errors name the file.
pub(crate) fn replace(path: &Path, write: impl FnOnce(&mut dyn Sink) -> Result<()>) -> Result<()> {
    let save = || {
        ensure!(!path.is_dir(), "it is a folder, not a regular file");
        if is_standard_output(path) {
            return stream(io::stdout().lock(), write);
        }
        match regular_target(path)? {
            Some(target) => write_and_rename(&target, write),
            None => stream(File::options().append(true).open(path)?, write),
        }
    };
    save().with_context(|| format!("can't save {}", path.display()))
}

/// Follows links to the name of a regular file, which need not exist yet. `None` for a pipe, a device, or a file that
/// is named by an open descriptor, whose owner would never see another file that took its name.
fn regular_target(path: &Path) -> Result<Option<PathBuf>> {
    if path.exists() && !path.is_file() {
        return Ok(None);
    }
    let mut path = std::path::absolute(path)?;
    for _ in 0..MOST_LINKS {
        let folder = path.parent().unwrap_or(&path).canonicalize()?;
        if folder.starts_with("/proc") || folder.starts_with("/dev/fd") {
            return Ok(None);
        }
        if !path.is_symlink() {
            return Ok(Some(path));
        }
        path = folder.join(path.read_link()?);
    }
    bail!("its links lead in a circle")
}

/// Nothing is sent until all is there, since a stream can take nothing back.
fn stream(mut stream: impl Write + IsTerminal, write: impl FnOnce(&mut dyn Sink) -> Result<()>) -> Result<()> {
    ensure!(!stream.is_terminal(), "it is a terminal, which the file's bytes could steer");
    let mut contents = Cursor::new(Vec::new());
    write(&mut contents)?;
    stream.write_all(contents.get_ref())?;
    Ok(stream.flush()?)
}

/// Writes beside the target, and renames the finished file over it.
fn write_and_rename(target: &Path, write: impl FnOnce(&mut dyn Sink) -> Result<()>) -> Result<()> {
    let old = target.metadata().ok();
    // The name is random, so that what a killed process left behind is in nobody's way.
    let partial = target.with_file_name(format!("{}.partial", crate::tensor::unique_name()));
    let mut options = File::options();
    options.write(true).create_new(true);
    #[cfg(unix)]
    if let Some(old) = &old {
        use std::os::unix::fs::{MetadataExt, OpenOptionsExt};

        // Until it has the old file's owner and group, it is closed to all others.
        options.mode(old.mode() & 0o700);
    }
    let file = options.open(&partial)?;

    let finish = || {
        let mut buffered = BufWriter::new(&file);
        write(&mut buffered)?;
        buffered.flush()?;
        if let Some(old) = &old {
            copy_permissions(old, &file)?;
        }
        file.sync_all()?;
        Ok(fs::rename(&partial, target)?)
    };
    let finished = finish();
    if finished.is_err() {
        // The first error is the one to report.
        let _ = fs::remove_file(&partial);
    }
    finished
}

#[cfg(unix)]
fn copy_permissions(old: &Metadata, new: &File) -> io::Result<()> {
    use std::os::unix::fs::{MetadataExt, PermissionsExt, fchown};

    let mut mode = old.mode() & 0o777;
    if new.metadata()?.gid() != old.gid() && fchown(new, None, Some(old.gid())).is_err() {
        // The group is another one now, so it gets no more than everyone had.
        let of_others = mode & 0o007;
        mode &= 0o707 | (of_others << 3);
    }
    if new.metadata()?.mode() & 0o777 != mode {
        new.set_permissions(fs::Permissions::from_mode(mode))?;
    }
    // Only the administrator can give a file away. For anyone else it stays their own.
    let _ = fchown(new, Some(old.uid()), None);
    Ok(())
}

#[cfg(not(unix))]
fn copy_permissions(old: &Metadata, new: &File) -> io::Result<()> {
    new.set_permissions(old.permissions())
}

#[cfg(unix)]
#[test]
fn a_private_file_s_new_contents_are_never_open_to_others() {
    use std::os::unix::fs::PermissionsExt;

    let folder = tempfile::tempdir().unwrap();
    let path = folder.path().join("secret");
    fs::write(&path, "old").unwrap();
    fs::set_permissions(&path, fs::Permissions::from_mode(0o600)).unwrap();
    let modes = || -> Vec<u32> {
        let files = folder.path().read_dir().unwrap();
        files.map(|file| file.unwrap().metadata().unwrap().permissions().mode() & 0o777).collect()
    };
    replace(&path, |file| {
        assert_eq!(modes(), [0o600, 0o600]);
        // The first partial file is still there, as one of a killed process with this number would be.
        replace(&path, |file| Ok(file.write_all(b"between")?))?;
        Ok(file.write_all(b"new")?)
    })
    .unwrap();
    assert_eq!(modes(), [0o600]);
    assert_eq!(fs::read(&path).unwrap(), b"new");
}
