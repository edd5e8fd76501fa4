//! Turns the models of other frameworks into our graph.

mod attributes;
mod common;
mod custom;
mod file;
pub(crate) mod names;
mod node;
pub(crate) mod onnx;
#[cfg_attr(not(feature = "cli"), expect(dead_code, reason = "only `compare` and `inspect` read all of an outline"))]
mod outline;
mod rule;
mod source;
pub(crate) mod tensorflow;
#[cfg(test)]
mod tests;
pub(crate) mod walk;
mod wire;
mod wrong_file;

pub use self::custom::{Attributes, Operator, OperatorError};
pub(crate) use self::custom::{Custom, Registration};
pub(crate) use self::file::decode;
pub(crate) use self::outline::Outline;
#[cfg(feature = "compare")]
pub(crate) use self::outline::{FileNode, Role};
pub(crate) use self::rule::Rules;
pub(crate) use self::source::{Decoded, Input, Metadata, Settings, Signature, Source, find_signature};
#[cfg(feature = "cli")]
pub(crate) use self::source::{Excerpt, ValueOf};
#[cfg(test)]
pub(crate) use self::{attributes::Attribute, node::Foreign};
