//! The operators of the `com.microsoft` domain that optimised and quantised models hold.

pub(super) mod attention;
pub(super) mod features;
pub(super) mod fused;
pub(super) mod group_query;
pub(super) mod low_bit;
pub(super) mod normalize;
pub(super) mod quantized;

use crate::error::{Error, Result};
use crate::import::attributes::FromAttribute;
use crate::import::node::Node;

/// Fails if one of these inputs, each a number and a name, is given.
fn refuse_inputs(node: Node, inputs: &[(usize, &str)]) -> Result<()> {
    match inputs.iter().find(|(index, _)| node.optional(*index).is_some()) {
        Some((_, name)) => Err(Error::unsupported(format_args!("the input `{name}` is not supported"))),
        None => Ok(()),
    }
}

/// Fails unless an attribute is absent or has the one value that is supported.
fn only_default<T: FromAttribute + PartialEq + std::fmt::Debug>(node: Node, name: &str, default: T) -> Result<()> {
    match node.attr_optional::<T>(name)?.filter(|value| *value != default) {
        Some(value) => Err(Error::unsupported(format_args!("the attribute `{name}` ({value:?}) is not supported"))),
        None => Ok(()),
    }
}

/// A float attribute for which 0 means none.
fn nonzero(node: Node, name: &str) -> Result<Option<f64>> {
    Ok(node.attr_optional(name)?.filter(|&value| value != 0.0))
}
