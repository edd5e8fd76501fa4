//! How the windows of convolutions and pools lie on their input, whose axes are batch, space and channels.

use std::ops::Range;

use smallvec::SmallVec;

use crate::error::{Result, ensure};
use crate::graph::{Dim, Dims, Fact};

/// No stride, dilation, padding or window is larger, so that a position along an axis can't overflow.
const LARGEST: usize = i32::MAX as usize;

/// Each list has an entry for each spatial axis.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct Window {
    pub(crate) strides: Vec<usize>,
    pub(crate) dilations: Vec<usize>,
    pub(crate) padding: Padding,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) enum Padding {
    /// The amounts before and after each axis.
    Explicit(Vec<(usize, usize)>),
    /// As much as gives a window for each stride of the input. An odd one out goes after.
    SameUpper,
    /// The same, but an odd one out goes before.
    SameLower,
}

impl Padding {
    pub(crate) fn none(axes: usize) -> Self {
        Self::Explicit(vec![(0, 0); axes])
    }

    /// The amounts before and after an axis, where `total` is what the automatic kinds have to share out.
    pub(super) fn amounts(&self, axis: usize, total: usize) -> (usize, usize) {
        match self {
            Self::Explicit(amounts) => amounts[axis],
            Self::SameUpper => (total / 2, total.div_ceil(2)),
            Self::SameLower => (total.div_ceil(2), total / 2),
        }
    }
}

impl Window {
    /// Steps of 1.
    pub(crate) fn dense(axes: usize, padding: Padding) -> Self {
        Self { strides: vec![1; axes], dilations: vec![1; axes], padding }
    }

    /// The number of spatial axes.
    pub(crate) fn axes(&self) -> usize {
        self.strides.len()
    }

    /// Whether nothing is added around the input of a window with one tap.
    pub(crate) fn is_unpadded(&self) -> bool {
        !matches!(&self.padding, Padding::Explicit(sides) if sides.iter().any(|&side| side != (0, 0)))
    }

    /// Every so many of these windows of `taps`, whose own steps must be 1.
    pub(crate) fn thinned(&self, taps: &[usize], strides: &[usize]) -> Self {
        let amounts = |axis: usize| self.padding.amounts(axis, (taps[axis] - 1) * self.dilations[axis]);
        let padding = Padding::Explicit((0..self.axes()).map(amounts).collect());
        Self { strides: strides.to_vec(), dilations: self.dilations.clone(), padding }
    }

    /// Checks the attributes, and gives the sizes of an input that has the right rank.
    pub(super) fn input_dims(&self, x: &Fact) -> Result<Dims> {
        let axes = self.axes();
        ensure!(self.dilations.len() == axes, "there are {axes} strides, but {} dilations", self.dilations.len());
        for (what, steps) in [("strides", &self.strides), ("dilations", &self.dilations)] {
            ensure!(steps.iter().all(|step| (1..=LARGEST).contains(step)), "the {what} {steps:?} are out of range");
        }
        if let Padding::Explicit(amounts) = &self.padding {
            let fit = amounts.len() == axes && amounts.iter().all(|&(before, after)| before.max(after) <= LARGEST);
            ensure!(fit, "the padding {amounts:?} does not fit {axes} spatial axes");
        }
        x.dims_of_rank(axes + 2, "the input")
    }

    /// The sizes of a result that has a pixel for each window of `size` taps.
    pub(super) fn pooled_dims(&self, x: &Fact, size: &[usize], ceil_mode: bool) -> Result<Dims> {
        let mut dims = self.input_dims(x)?;
        ensure!(size.len() == self.axes(), "the window {size:?} does not have {} axes", self.axes());
        for (axis, &taps) in size.iter().enumerate() {
            dims[axis + 1] = self.count(axis, &dims[axis + 1], &taps.into(), ceil_mode)?;
        }
        Ok(dims)
    }

    /// The distance from a window's first tap to just past its last.
    pub(super) fn extent(&self, axis: usize, taps: &Dim) -> Result<Dim> {
        ensure!(taps.size().is_none_or(|taps| (1..=LARGEST).contains(&taps)), "a window can't have size {taps}");
        Ok((taps - 1) * self.dilations[axis] + 1)
    }

    /// The number of windows along an axis. In `ceil_mode`, one that runs over the end counts if it starts before it.
    pub(super) fn count(&self, axis: usize, input: &Dim, taps: &Dim, ceil_mode: bool) -> Result<Dim> {
        let extent = self.extent(axis, taps)?;
        let stride = self.strides[axis] as i64;
        let Padding::Explicit(amounts) = &self.padding else { return Ok(input.div_ceil(stride)) };
        let (before, after) = amounts[axis];
        let room = input + before + after - &extent;
        ensure!(
            room.known().is_none_or(|room| room > -2 * stride),
            "a window of {extent} does not fit spatial axis {axis}, of size {input} with {} of padding",
            before + after
        );
        let count = if ceil_mode { room.div_ceil(stride) + 1 } else { room.div_floor(stride) + 1 };
        let starts = (input + before).div_ceil(stride);
        Ok(match (count.known(), starts.known()) {
            (Some(count), Some(starts)) => (count - i64::from(ceil_mode && count > starts)).max(0).into(),
            _ if ceil_mode && !(starts - &count).is_at_least(0) => Dim::Unknown,
            // With a stride of 1, an input that would make it negative is refused.
            _ if stride > 1 => count.max(&0.into()),
            _ => count,
        })
    }

    /// Lays the windows on an input. `input` and `output` are whole shapes, as the shape rule had them.
    pub(crate) fn place(&self, input: &[usize], taps: &[usize], output: &[usize]) -> Placement {
        let span = |axis: usize| {
            let input = input[axis + 1];
            let output = output[axis + 1];
            let taps = taps[axis];
            let stride = self.strides[axis];
            let dilation = self.dilations[axis];
            let covered = output.saturating_sub(1) * stride + (taps - 1) * dilation + 1;
            let (before, after) = self.padding.amounts(axis, covered.saturating_sub(input));
            Span { input, output, taps, stride, dilation, before, after }
        };
        Placement((0..self.axes()).map(span).collect())
    }
}

/// The windows along one axis.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Span {
    pub(crate) input: usize,
    pub(crate) output: usize,
    pub(crate) taps: usize,
    pub(crate) stride: usize,
    pub(crate) dilation: usize,
    pub(crate) before: usize,
    pub(crate) after: usize,
}

impl Span {
    /// An axis of size 1 that a window leaves as it is.
    const UNIT: Self = Self { input: 1, output: 1, taps: 1, stride: 1, dilation: 1, before: 0, after: 0 };

    /// The taps of a window that lie on the input.
    pub(crate) fn taps_inside(&self, window: usize) -> Range<usize> {
        self.taps_before(window, self.before)..self.taps_before(window, self.before + self.input)
    }

    /// The number of a window's taps that lie on the input or its padding.
    pub(crate) fn padded_taps(&self, window: usize) -> usize {
        self.taps_before(window, self.before + self.input + self.after)
    }

    /// Where a tap that is inside lies on the input.
    pub(crate) fn position(&self, window: usize, tap: usize) -> usize {
        window * self.stride + tap * self.dilation - self.before
    }

    fn taps_before(&self, window: usize, padded_position: usize) -> usize {
        padded_position.saturating_sub(window * self.stride).div_ceil(self.dilation).min(self.taps)
    }
}

/// The windows along each spatial axis. Windows, taps and pixels are numbered in row-major order.
#[derive(Clone, Debug)]
pub(crate) struct Placement(pub(crate) SmallVec<[Span; 3]>);

impl Placement {
    /// The spans of exactly `N` axes, with leading ones of size 1 added. `None` if there are more.
    pub(crate) fn widened<const N: usize>(&self) -> Option<[Span; N]> {
        let missing = N.checked_sub(self.0.len())?;
        Some(std::array::from_fn(|axis| axis.checked_sub(missing).map_or(Span::UNIT, |axis| self.0[axis])))
    }

    /// Calls `visit` with each tap of a window that lies on the input, and its pixel. Both the windows and the pixels
    /// are numbered across the batch.
    pub(crate) fn for_each_tap(&self, window: usize, visit: &mut dyn FnMut(usize, usize)) {
        for_each_tap(&self.0, window, visit);
    }

    /// The product over the axes of a figure for the window's place along each.
    pub(crate) fn product(&self, mut window: usize, figure: impl Fn(&Span, usize) -> usize) -> f64 {
        self.0.iter().rev().fold(1.0, |product, span| {
            let own = window % span.output;
            window /= span.output;
            product * figure(span, own) as f64
        })
    }
}

fn for_each_tap(spans: &[Span], window: usize, visit: &mut dyn FnMut(usize, usize)) {
    let Some((span, outer)) = spans.split_last() else { return visit(0, window) };
    let own = window % span.output;
    let taps = span.taps_inside(own);
    for_each_tap(outer, window / span.output, &mut |outer_tap, outer_pixel| {
        for tap in taps.clone() {
            // Only a pool's window can have too many taps to number, and pools don't use the number.
            let number = outer_tap.wrapping_mul(span.taps).wrapping_add(tap);
            visit(number, outer_pixel * span.input + span.position(own, tap));
        }
    });
}

/// Puts ones in front, up to `N` sizes. One spatial axis thus becomes the width of images whose height is 1.
pub(super) fn widen<const N: usize>(sizes: &[usize]) -> [usize; N] {
    let mut all = [1; N];
    all[N - sizes.len()..].copy_from_slice(sizes);
    all
}
