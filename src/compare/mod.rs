//! Checks tensors against their references, and finds the node at fault. [`Comparison`] is the way in.

mod blame;
mod cause;
mod comparison;
mod double;
mod findings;
mod isolate;
mod layout;
mod node;
#[cfg(feature = "cli")]
mod numerics;
mod other;
mod pairs;
mod ranking;
#[cfg(feature = "cli")]
mod reduce;
mod reference;
mod request;
mod runner;
mod tolerance;
mod values;

pub use self::comparison::{Against, Comparison};
pub use self::findings::{Check, Divergence, Findings};
#[cfg(feature = "cli")]
pub(crate) use self::{
    node::NodeReport,
    numerics::{Counts, NonFinite},
    other::Other,
    ranking::best,
    reduce::Reduced,
    reference::{Expected, Reference},
    request::{Opponent, Request},
    runner::Runner,
    tolerance::Tolerance,
};
