//! The bounds on what a model may take of the machine. Each is well above real use.
//!
//! A model puts its limits in force on the calling thread for as long as it works (see [`Scope`]), so that no tensor,
//! rule or operator has to be handed them.

mod machine;
mod memory;
mod scope;
mod watch;

use std::fmt::Display;

pub(crate) use self::memory::{Budget, Charge, Charged, Size, UNCOUNTED, afford, check_memory, room_for, scratch};
pub(crate) use self::scope::{Scope, check, current};
pub use self::watch::Cancellation;
pub(crate) use self::watch::Watch;
use crate::error::{Error, Result};

/// The most that the limit on a tensor's axes can be raised to.
pub(crate) const RANK: usize = 64;
/// No product of a tensor's sizes may pass this, so that arithmetic on them can't overflow.
pub(crate) const EXTENT: usize = usize::MAX >> 8;
/// The number of one node's outputs.
pub(crate) const NODE_OUTPUTS: usize = 100_000;
/// About what a node takes of memory while its graph is built.
pub(crate) const NODE_BYTES: usize = 1 << 10;
/// The number of a list's items.
pub(crate) const LIST_ITEMS: usize = 10_000_000;
/// The number of points of one Fourier transform.
pub(crate) const FOURIER_LENGTH: usize = 1 << 26;
/// The number of label sequences that a beam search keeps track of.
pub(crate) const BEAM_PREFIXES: usize = 10_000_000;

/// What a model may take of the machine. Passing a limit is an error of the kind [`Limit`](crate::ErrorKind::Limit).
///
/// Start from the default, chain the changes, and give the result to [`LoadOptions`](crate::LoadOptions::limits).
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
#[must_use]
pub struct Limits {
    pub(crate) memory: Option<usize>,
    pub(crate) tensor_bytes: usize,
    pub(crate) rank: usize,
    pub(crate) nodes: usize,
    pub(crate) nesting: usize,
    pub(crate) unpacked_bytes: usize,
    pub(crate) image_pixels: usize,
}

impl Default for Limits {
    fn default() -> Self {
        Self::DEFAULT
    }
}

impl Limits {
    const DEFAULT: Self = Self {
        memory: None,
        tensor_bytes: 4usize.saturating_mul(1 << 30),
        rank: 32,
        nodes: 5_000_000,
        nesting: 64,
        unpacked_bytes: 1 << 30,
        image_pixels: 1 << 28,
    };

    /// The bytes that the model's constants and the tensors of all its sessions may take at once. By default three
    /// quarters of the machine's memory, or of the container's. The graph must fit too, at 1 KiB a node.
    pub fn memory(self, bytes: usize) -> Self {
        Self { memory: Some(bytes), ..self }
    }

    /// The bytes of one tensor. By default 4 GiB.
    pub fn tensor_bytes(self, bytes: usize) -> Self {
        Self { tensor_bytes: bytes.min(EXTENT), ..self }
    }

    /// The number of a tensor's axes. By default 32, and never more than 64.
    pub fn rank(self, axes: usize) -> Self {
        Self { rank: axes.min(RANK), ..self }
    }

    /// The number of operators, one for each output, in a graph with its functions inlined. By default 5,000,000.
    pub fn nodes(self, count: usize) -> Self {
        Self { nodes: count, ..self }
    }

    /// The depth of branches, loops, function calls or lists inside each other. By default 64, which fits a thread with
    /// 2 MiB of stack; raise the two together.
    pub fn nesting(self, depth: usize) -> Self {
        Self { nesting: depth, ..self }
    }

    /// The bytes that an archive or a checkpoint's index may unpack to. By default 1 GiB.
    pub fn unpacked_bytes(self, bytes: usize) -> Self {
        Self { unpacked_bytes: bytes, ..self }
    }

    /// The pixels of a decoded image, over all its frames. By default 2²⁸.
    pub fn image_pixels(self, count: usize) -> Self {
        Self { image_pixels: count, ..self }
    }
}

/// The error for a limit that the user can raise. `option` is the method of [`Limits`] that does so.
pub(crate) fn over(option: &str, message: impl Display) -> Error {
    Error::limit(message).with_hint(format_args!("if this is meant, raise the limit ({option})"))
}

pub(crate) fn check_nodes(count: usize) -> Result<()> {
    match current().nodes {
        most if count > most => {
            Err(over("Limits::nodes", format_args!("with its functions inlined, the graph has over {most} nodes")))
        }
        _ => check_memory(count.saturating_mul(NODE_BYTES)).and_then(|()| check()),
    }
}

/// `what` names the things that lie in each other.
pub(crate) fn check_nesting(depth: usize, what: &str) -> Result<()> {
    match current().nesting {
        most if depth > most => Err(over("Limits::nesting", format_args!("{what} are nested over {most} deep"))),
        _ => Ok(()),
    }
}
