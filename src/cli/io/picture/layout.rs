//! Where a tensor keeps a picture's rows, columns and channels.

use crate::graph::{Dim, Fact};

pub(super) struct Layout {
    pub(super) height: Option<usize>,
    pub(super) width: Option<usize>,
    pub(super) channels: usize,
    pub(super) order: Order,
    has_batch_axis: bool,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Order {
    ChannelsLast,
    ChannelsFirst,
    /// Grey, with no axis for the channel.
    Plane,
}

impl Layout {
    /// The channels lie on the axis of size 1, 3 or 4. If the shape is silent on them, they are RGB and come last.
    pub(super) fn of(fact: &Fact) -> Option<Self> {
        let sizes: Vec<Option<usize>> =
            fact.dims.as_ref().map_or(vec![None; 4], |dims| dims.iter().map(Dim::size).collect());
        let (order, channels, height, width) = match sizes[..] {
            [_, height, width, Some(channels @ (1 | 3 | 4))] | [height, width, Some(channels @ (1 | 3 | 4))] => {
                (Order::ChannelsLast, channels, height, width)
            }
            [_, Some(channels @ (1 | 3 | 4)), height, width] | [Some(channels @ (1 | 3 | 4)), height, width] => {
                (Order::ChannelsFirst, channels, height, width)
            }
            [_, height, width, None] | [height @ None, width @ None, None] => (Order::ChannelsLast, 3, height, width),
            [_, None, height, width] => (Order::ChannelsFirst, 3, height, width),
            [None, height, width] | [height, width] => (Order::Plane, 1, height, width),
            _ => return None,
        };
        let has_batch_axis = sizes.len() == if order == Order::Plane { 3 } else { 4 };
        (height != Some(0) && width != Some(0)).then_some(Self { height, width, channels, order, has_batch_axis })
    }

    pub(super) fn shape(&self, height: usize, width: usize) -> Vec<usize> {
        let picture: &[usize] = match self.order {
            Order::ChannelsLast => &[1, height, width, self.channels],
            Order::ChannelsFirst => &[1, self.channels, height, width],
            Order::Plane => &[1, height, width],
        };
        picture[usize::from(!self.has_batch_axis)..].to_vec()
    }

    /// Where one channel's values start, and how far apart they are.
    pub(super) fn walk(&self, channel: usize, pixels: usize) -> (usize, usize) {
        if self.order == Order::ChannelsLast { (channel, self.channels) } else { (channel * pixels, 1) }
    }
}
