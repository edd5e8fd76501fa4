//! The flags that bound what a model may take of the machine.

use std::sync::mpsc::{self, RecvTimeoutError, Sender};
use std::time::Duration;

use anyhow::{Context, Result};
use clap::Args;

use super::terminal;
use crate::limits::{self, Limits, Watch};

/// How long after its time limit a run may still end by itself, with an error that names its node.
const GRACE: Duration = Duration::from_secs(1);

#[derive(Args)]
pub(super) struct Limiting {
    /// The memory of all tensors at once, such as 500MB or 2GiB [default: 3/4 of the machine's]
    #[arg(long, value_name = "SIZE", value_parser = size, help_heading = "Limits")]
    max_memory: Option<usize>,
    /// The memory of one tensor [default: 4GiB]
    #[arg(long, value_name = "SIZE", value_parser = size, help_heading = "Limits")]
    max_tensor: Option<usize>,
    /// The number of a tensor's axes [default: 32]
    #[arg(long, value_name = "N", value_parser = at_most(limits::RANK), help_heading = "Limits")]
    max_rank: Option<usize>,
    /// The number of operators, with functions inlined [default: 5000000]
    #[arg(long, value_name = "N", help_heading = "Limits")]
    max_nodes: Option<usize>,
    /// The depth of branches, loops, function calls or lists inside each other [default: 64]
    #[arg(long, value_name = "N", value_parser = at_most(256), help_heading = "Limits")]
    max_nesting: Option<usize>,
    /// What an archive or a checkpoint's index may unpack to [default: 1GiB]
    #[arg(long, value_name = "SIZE", value_parser = size, help_heading = "Limits")]
    max_unpacked: Option<usize>,
    /// The pixels of a decoded image [default: 268435456]
    #[arg(long, value_name = "N", help_heading = "Limits")]
    max_pixels: Option<usize>,
}

impl Limiting {
    pub(super) fn limits(&self) -> Limits {
        let limits = Limits::default();
        let limits = self.max_memory.into_iter().fold(limits, Limits::memory);
        let limits = self.max_tensor.into_iter().fold(limits, Limits::tensor_bytes);
        let limits = self.max_rank.into_iter().fold(limits, Limits::rank);
        let limits = self.max_nodes.into_iter().fold(limits, Limits::nodes);
        let limits = self.max_nesting.into_iter().fold(limits, Limits::nesting);
        let limits = self.max_unpacked.into_iter().fold(limits, Limits::unpacked_bytes);
        self.max_pixels.into_iter().fold(limits, Limits::image_pixels)
    }
}

fn size(text: &str) -> Result<usize> {
    let bytes = parse_size::parse_size(text).context("it must be a size, such as 500MB or 2GiB")?;
    Ok(usize::try_from(bytes).unwrap_or(usize::MAX))
}

fn at_most(most: usize) -> clap::builder::RangedU64ValueParser<usize> {
    (..=most as u64).into()
}

pub(super) fn seconds(text: &str) -> Result<Duration> {
    let duration = text.parse().ok().and_then(|seconds| Duration::try_from_secs_f64(seconds).ok());
    duration.filter(|duration| !duration.is_zero()).context("it must be a number of seconds, more than 0")
}

/// Ends the process unless it is dropped in time. A run looks at its clock between operators, and one may take long.
pub(super) struct Watchdog {
    _leash: Sender<()>,
}

impl Watchdog {
    pub(super) fn start(timeout: Duration) -> Result<Self> {
        let (_leash, dropped) = mpsc::channel();
        std::thread::Builder::new().spawn(move || {
            if dropped.recv_timeout(timeout.saturating_add(GRACE)) == Err(RecvTimeoutError::Timeout) {
                terminal::report(&Watch::timed_out(timeout).into());
                std::process::exit(2);
            }
        })?;
        Ok(Self { _leash })
    }
}
