//! Files that are mapped into memory, so that tensors can lie in them.
#![expect(unsafe_code, reason = "mapping a file")]

use std::fs::File;
use std::io;
use std::sync::{Arc, Weak};

use bytes::Bytes;
use memmap2::Mmap;

use super::Tensor;
use crate::sync::Lock;

/// All mappings, so that a tensor can tell whether its bytes are a file's: only such pages can be dropped unharmed.
static MAPPINGS: Lock<Vec<Weak<Mmap>>> = Lock::new(Vec::new());

struct Mapping(Arc<Mmap>);

impl AsRef<[u8]> for Mapping {
    fn as_ref(&self) -> &[u8] {
        &self.0
    }
}

/// The file's contents, whose pages are read when they are first used. Nothing may write to the file afterwards.
pub(super) fn map(file: &File) -> io::Result<Bytes> {
    // SAFETY: the mapping is read-only and is used as plain bytes. A loaded model maps only its own copies, which have
    // no name and so no other writer. `inspect` maps the originals, for the moment that it takes to describe them.
    let mapping = Arc::new(unsafe { Mmap::map(file) }?);
    MAPPINGS.with(|mappings| {
        mappings.retain(|other| other.strong_count() > 0);
        mappings.push(Arc::downgrade(&mapping));
    });
    Ok(Bytes::from_owner(Mapping(mapping)))
}

/// If these bytes lie in a mapped file, takes their pages out of the process's memory. They stay readable.
pub(crate) fn release_pages(part: &[u8]) {
    #[cfg(unix)]
    if let Some(mapping) = mapping_of(part) {
        let offset = part.as_ptr().addr() - mapping.as_ptr().addr();
        // SAFETY: the range is in the mapping, which is shared and read-only, so a page that is used again comes back
        // with the same contents.
        let _ = unsafe { mapping.unchecked_advise_range(memmap2::UncheckedAdvice::DontNeed, offset, part.len()) };
    }
}

#[cfg(unix)]
fn mapping_of(part: &[u8]) -> Option<Arc<Mmap>> {
    let own = part.as_ptr_range();
    let holds_part = |mapping: &Arc<Mmap>| {
        let whole = mapping.as_ptr_range();
        !part.is_empty() && whole.start <= own.start && own.end <= whole.end
    };
    MAPPINGS.with(|mappings| mappings.iter().filter_map(Weak::upgrade).find(holds_part))
}

/// Whether an empty file may grow to this length, and leave as much space again for others.
#[cfg(unix)]
#[allow(clippy::unnecessary_cast, reason = "the fields' types differ between systems")]
pub(super) fn has_room(file: &File, len: u64) -> bool {
    use std::os::fd::AsRawFd;

    // SAFETY: both structures hold only integers, so zeros are valid. Each call writes to nothing but its structure.
    let (disk, size_limit) = unsafe {
        let mut disk: libc::statvfs = std::mem::zeroed();
        let mut size_limit: libc::rlimit = std::mem::zeroed();
        if libc::fstatvfs(file.as_raw_fd(), &mut disk) != 0 || libc::getrlimit(libc::RLIMIT_FSIZE, &mut size_limit) != 0
        {
            return false;
        }
        (disk, size_limit)
    };
    let free = (disk.f_bavail as u64).saturating_mul(disk.f_frsize as u64);
    // A write past the process's limit on file sizes would end it with a signal.
    len <= free / 2 && len <= size_limit.rlim_cur as u64
}

#[cfg(not(unix))]
pub(super) fn has_room(_: &File, _: u64) -> bool {
    true
}

impl Tensor {
    /// If the elements lie in a mapped file, takes their pages out of the process's memory. They stay readable.
    pub(crate) fn release_pages(&self) {
        release_pages(self.bytes());
    }
}
