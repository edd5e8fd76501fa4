//! Checks tensors against their references, and finds the node at fault. [`Request::compare`] is the way in.

mod blame;
mod cause;
mod double;
mod findings;
mod isolate;
mod layout;
mod node;
mod numerics;
mod other;
mod pairs;
mod ranking;
mod reference;
mod request;
mod runner;
mod tolerance;
mod values;

pub(crate) use self::findings::{Check, Findings};
pub(crate) use self::node::NodeReport;
pub(crate) use self::numerics::NonFinite;
pub(crate) use self::other::Other;
pub(crate) use self::reference::{Comparison, Reference};
pub(crate) use self::request::{Against, Request};
pub(crate) use self::runner::Runner;
use self::tolerance::Bounds;
pub(crate) use self::tolerance::Tolerance;
use self::values::Differences;
