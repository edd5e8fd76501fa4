//! The attributes that say how a node's images are laid out, and how its windows move.

use crate::builder::Value;
use crate::error::{Result, ensure};
use crate::import::node::Node;
use crate::ops::{Padding, Window};

#[derive(Clone, Copy)]
pub(super) struct Layout {
    /// The number of spatial axes.
    pub(super) axes: usize,
    pub(super) is_channels_first: bool,
}

pub(super) fn is_channels_first(node: Node) -> Result<bool> {
    let last = ["NHWC", "NDHWC", "CHANNELS_LAST"].map(|name| (name, false));
    node.choice("data_format", &[last, ["NCHW", "NCDHW", "CHANNELS_FIRST"].map(|name| (name, true))].concat())
}

impl Layout {
    pub(super) fn of(node: Node, axes: usize) -> Result<Self> {
        Ok(Self { axes, is_channels_first: is_channels_first(node)? })
    }

    /// From the file's layout to channels last.
    pub(super) fn enter(self, x: Value) -> Value {
        if self.is_channels_first { x.channels_last(self.axes) } else { x.of_rank(self.axes + 2) }
    }

    pub(super) fn leave(self, x: Value) -> Value {
        if self.is_channels_first { x.channels_first(self.axes) } else { x }
    }

    /// Reorders a list with an entry for each axis to channels last.
    pub(super) fn reorder<T>(self, mut entries: Vec<T>, what: &str) -> Result<Vec<T>> {
        let wanted = self.axes + 2;
        let given = entries.len();
        ensure!(given == wanted, "the {what} must cover {wanted} axes, not {given}");
        if self.is_channels_first {
            entries[1..].rotate_left(1);
        }
        Ok(entries)
    }

    /// The spatial entries of a list with one for each axis. The others must be `neutral`.
    pub(super) fn spatial<T: Copy + PartialEq>(self, entries: Vec<T>, neutral: T, what: &str) -> Result<Vec<T>> {
        let entries = self.reorder(entries, what)?;
        ensure!(entries[0] == neutral && entries[self.axes + 1] == neutral, "the {what} can only be spatial");
        Ok(entries[1..=self.axes].to_vec())
    }

    pub(super) fn window(self, node: Node) -> Result<Window> {
        self.window_with(node, node.attr("strides")?)
    }

    pub(super) fn window_with(self, node: Node, strides: Vec<usize>) -> Result<Window> {
        let dilations = node.attr_optional::<Vec<usize>>("dilations|rates")?.filter(|steps| !steps.is_empty());
        Ok(Window {
            strides: self.spatial(strides, 1, "strides")?,
            dilations: self.spatial(dilations.unwrap_or_else(|| vec![1; self.axes + 2]), 1, "dilations")?,
            padding: self.padding(node)?,
        })
    }

    pub(super) fn padding(self, node: Node) -> Result<Padding> {
        let amounts: Vec<usize> = node.attr_or("explicit_paddings", Vec::new())?;
        let options = [("VALID", Some(false)), ("SAME", Some(true)), ("EXPLICIT", None)];
        Ok(match node.required_choice("padding", &options)? {
            Some(true) => Padding::SameUpper,
            Some(false) => Padding::none(self.axes),
            None => {
                let pairs = amounts.as_chunks().0.iter().map(|&[before, after]| (before, after)).collect();
                Padding::Explicit(self.spatial(pairs, (0, 0), "explicit paddings")?)
            }
        })
    }
}
