//! Convolutions and pools.

use super::movement::pad_axes;
use super::network::rows;
use super::{Backward, BackwardStep, Rule, rule};
use crate::builder::Value;
use crate::error::Result;
use crate::ops::{Conv, ConvTranspose, Indexing, Padding, Patches, Pool, PoolArgmax, Pooling, Scatter, Update, Window};

pub(super) const RULES: &[Rule] = &[rule::<Conv>, rule::<ConvTranspose>, rule::<Pool>];

fn spatial_sizes<'b>(images: Value<'b>, window: &Window) -> Value<'b> {
    images.shape().slice(0, 1, window.axes() as i64 + 1)
}

/// Hands each value back to the pixels of its window, in images of these sizes.
fn spread<'b>(values: Value<'b>, filter: Value<'b>, sizes: Value<'b>, window: &Window, groups: usize) -> Value<'b> {
    let transposed = ConvTranspose { window: window.clone(), groups, output_padding: vec![0; window.axes()] };
    values.builder().apply(transposed, &[values, filter, sizes])
}

fn swap_channels(filter: Value) -> Value {
    filter.move_axis(-1, -2).conjugate()
}

/// The gradient by the filter of a convolution that makes results like `dy` from `x`.
fn by_filter<'b>(conv: &Conv, x: Value<'b>, dy: Value<'b>, filter_shape: Value<'b>, taps: Vec<usize>) -> Value<'b> {
    let builder = x.builder();
    let axes = taps.len() as i64;
    let groups = x.builder().int(conv.groups as i64);
    let patches =
        builder.apply(Patches { size: taps, window: conv.window.clone() }, &[x.conjugate(), builder.zero(x.dtype())]);
    let patches = patches.merge_axes(0, axes + 1);
    let dy = rows(dy);
    if conv.groups == 1 {
        return patches.merge_axes(1, 3).matmul_transposed(dy, true, false).reshape(filter_shape);
    }
    let patches = patches.split_axis(2, &[groups, x.size(-1) / groups]).transpose(&[2, 1, 3, 0]).merge_axes(1, 3);
    let dy = dy.split_axis(1, &[groups, dy.size(1) / groups]).transpose(&[1, 2, 0]);
    patches.matmul_transposed(dy, false, true).transpose(&[1, 0, 2]).reshape(filter_shape)
}

fn taps(filter: Value, window: &Window) -> Result<Vec<usize>> {
    (0..window.axes() as i64).map(|axis| filter.known_size(axis)).collect()
}

impl Backward for Conv {
    fn backward(&self, step: &BackwardStep) -> Result<()> {
        let [x, _, dy] = step.main();
        let filter = step.inputs[1];
        step.give(0, || spread(dy, swap_channels(filter), spatial_sizes(x, &self.window), &self.window, self.groups));
        if step.wants(1) {
            let taps = taps(filter, &self.window)?;
            step.give(1, || by_filter(self, x, dy, filter.shape(), taps));
        }
        Ok(())
    }
}

impl Backward for ConvTranspose {
    fn backward(&self, step: &BackwardStep) -> Result<()> {
        let [x, _, dy] = step.main();
        let filter = step.inputs[1];
        let axes = self.window.axes();
        // The gradient is padded to the result as it was before it was cropped.
        let amounts = |axis: usize| {
            let at = axis as i64 + 1;
            let stride = self.window.strides[axis] as i64;
            let dilation = self.window.dilations[axis] as i64;
            let cropped = (x.size(at) - 1) * stride + (filter.size(at - 1) - 1) * dilation + 1 - dy.size(at);
            let shared = (cropped + self.output_padding[axis] as i64).max(0);
            let before = match &self.window.padding {
                Padding::Explicit(amounts) => step.builder.int(amounts[axis].0 as i64),
                Padding::SameUpper => shared / 2,
                Padding::SameLower => (shared + 1) / 2,
            };
            (at, [before, cropped - before])
        };
        let whole = pad_axes(dy, &(0..axes).map(amounts).collect::<Vec<_>>())?;
        let conv = Conv { window: Window { padding: Padding::none(axes), ..self.window.clone() }, groups: self.groups };
        step.give(0, || step.builder.apply(conv.clone(), &[whole, swap_channels(filter)]));
        if step.wants(1) {
            let taps = taps(filter, &self.window)?;
            step.give(1, || swap_channels(by_filter(&conv, whole, x, swap_channels(filter).shape(), taps)));
        }
        Ok(())
    }
}

impl Backward for Pool {
    fn backward(&self, step: &BackwardStep) -> Result<()> {
        let [x, _, dy] = step.main();
        let gradient = if self.kind == Pooling::Max { to_maxima(self, x, dy) } else { to_windows(self, x, dy)? };
        step.give(0, || gradient);
        Ok(())
    }
}

/// As in TensorFlow, the first maximum of a window gets the gradient.
fn to_maxima<'b>(pool: &Pool, x: Value<'b>, dy: Value<'b>) -> Value<'b> {
    let builder = x.builder();
    let end = pool.window.axes() as i64 + 1;
    let places = x.apply(PoolArgmax(pool.clone())).merge_axes(1, end);
    let mut dy = dy.merge_axes(1, end);
    // A window that lies wholly on the padding has the place -1.
    if pool.window.padding != Padding::none(pool.window.axes()) {
        dy = places.greater(-1).select(dy, 0.0);
    }
    let zeros = builder.zeros(x.dtype(), x.merge_axes(1, end).shape());
    builder
        .apply(Scatter { indexing: Indexing::Elements(1), update: Update::Add }, &[zeros, places, dy])
        .reshape(x.shape())
}

fn to_windows<'b>(pool: &Pool, x: Value<'b>, dy: Value<'b>) -> Result<Value<'b>> {
    let sizes = spatial_sizes(x, &pool.window);
    let channels = x.known_size(-1)?;
    let mut dy = dy.widened();
    let one = dy.alike(1.0);
    if pool.kind != Pooling::Sum {
        // The mean of ones over their sum is the weight of each pixel of a window.
        let ones = one.broadcast(sizes).unsqueeze(&[0, -1]);
        dy = dy * (ones.apply(pool.clone()) / ones.apply(Pool { kind: Pooling::Sum, ..pool.clone() }).max(1.0));
    }
    let shape: Vec<i64> = pool.size.iter().chain(&[channels, 1]).map(|&size| size as i64).collect();
    Ok(spread(dy, one.broadcast(&shape[..]), sizes, &pool.window, channels.max(1)).cast(x.dtype()))
}
