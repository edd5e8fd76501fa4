//! Colour spaces and adjustments. The last axis holds the channels.

use crate::builder::Value;
use crate::error::Result;
use crate::import::node::Node;
use crate::import::rule::{Rule, rule};
use crate::ops::{Binary, Parts, Reducer};
use crate::tensor::DType;

pub(super) const RULES: &[Rule] = &[
    rule(&["RGBToHSV"], rgb_to_hsv),
    rule(&["HSVToRGB"], hsv_to_rgb),
    rule(&["AdjustHue"], adjust_hue),
    rule(&["AdjustSaturation"], adjust_saturation),
    rule(&["AdjustContrast", "AdjustContrastv2"], adjust_contrast),
];

fn channels(x: Value) -> Result<[Value; 3]> {
    x.builder().require(x.size(-1).equal(3), "the images must have 3 channels");
    x.widened().split(-1, Parts::Equal(3)).map(|parts| [parts[0], parts[1], parts[2]])
}

/// A colour as its hue from 0 to 6, and its least and greatest channel. The steps round as TensorFlow's do.
struct Colour<'a> {
    hue: Value<'a>,
    low: Value<'a>,
    high: Value<'a>,
}

impl<'a> Colour<'a> {
    fn from_rgb(x: Value<'a>) -> Result<Self> {
        let [red, green, blue] = channels(x)?;
        let low = blue.min(green).min(red);
        let high = red.max(green).max(blue);
        // Dividing by 0 for a grey, although unused, would spoil the gradient.
        let range = low.less(high).select(high - low, 1.0);
        let share = |channel: Value<'a>| (channel - low) / range;
        // Around the greatest channel, the one before it fades and then the one after it rises.
        let around = |centre: f64, before: Value<'a>, after: Value<'a>| {
            let hue = after.less(before).select(-share(before) + 1.0 + (centre + 5.0) % 6.0, share(after) + centre);
            hue.with_gradient_from(&[before, after, range], |_, parts| Ok((parts[1] - parts[0]) / parts[2]))
        };
        let not_red = green.equal(high).select(around(2.0, red, blue), around(4.0, green, red));
        let hue = low.less(high).select(red.equal(high).select(around(0.0, blue, green), not_red), 0.0);
        Ok(Self { hue, low, high })
    }

    fn with_saturation(hue: Value<'a>, saturation: Value<'a>, high: Value<'a>) -> Self {
        Self { hue, low: high - saturation * high, high }
    }

    fn saturation(&self) -> Value<'a> {
        let is_lit = self.high.greater(0.0);
        is_lit.select((self.high - self.low) / is_lit.select(self.high, 1.0), 0.0)
    }

    /// Each channel is a trapezoid over the hue.
    fn to_rgb(&self) -> Value<'a> {
        let since = |start: f64| self.hue - start;
        let until = |end: f64| -self.hue + end;
        let shares = [until(2.0).max(since(4.0)), self.hue.min(until(4.0)), since(2.0).min(until(6.0))];
        let shares = self.hue.builder().concat(&shares, -1).max(0.0);
        shares.greater_equal(1.0).select(self.high, self.low + shares * (self.high - self.low))
    }
}

fn rgb_to_hsv(node: Node) -> Result<Value> {
    let x = node.input(0)?;
    let colour = Colour::from_rgb(x)?;
    Ok(node.builder().concat(&[colour.hue / 6.0, colour.saturation(), colour.high], -1).cast(x.dtype()))
}

fn hsv_to_rgb(node: Node) -> Result<Value> {
    let x = node.input(0)?;
    let [hue, saturation, value] = channels(x)?;
    Ok(Colour::with_saturation(hue * 6.0, saturation, value).to_rgb().cast(x.dtype()))
}

fn adjust_hue(node: Node) -> Result<Value> {
    let [x, turn] = node.inputs()?;
    let colour = Colour::from_rgb(x)?;
    let hue = (colour.hue + turn.cast(colour.hue.dtype()) * 6.0).binary(Binary::FloorMod, 6.0);
    Ok(Colour { hue, ..colour }.to_rgb().cast(x.dtype()))
}

fn adjust_saturation(node: Node) -> Result<Value> {
    let [x, factor] = node.inputs()?;
    let colour = Colour::from_rgb(x)?;
    let saturation = (colour.saturation() * factor.cast(colour.high.dtype())).clamp(0.0, 1.0);
    Ok(Colour::with_saturation(colour.hue, saturation, colour.high).to_rgb().cast(x.dtype()))
}

/// The first version also takes bounds, and gives `float32`.
fn adjust_contrast(node: Node) -> Result<Value> {
    let [given, factor] = node.inputs()?;
    let x = given.cast(DType::F32);
    let builder = node.builder();
    let batch = x.shape().slice(0, 0, -3);
    let pixels = x.size(-3) * x.size(-2);
    let sums = folded_sum(x.reshape(builder.vector(&[batch.reduce_all(Reducer::Product), pixels, x.size(-1)])))?;
    let mean = sums.reshape(builder.vector(&[batch, builder.ints(&[1, 1]), x.size(-1)]))
        * (x.alike(1.0) / pixels.cast(DType::F32));
    let y = (x - mean) * factor + mean;
    if let Some((low, high)) = node.optional(2).zip(node.optional(3)) {
        return Ok(y.clamp(low, high));
    }
    // The gradient keeps the precision of the images.
    Ok(y.cast(given.dtype()).with_gradient_from(&[given, factor], |y, inputs| {
        let x = inputs[0].widened();
        let factor = inputs[1].cast(y.widened().dtype());
        Ok((x * factor + (x * (-factor + 1.0)).reduce(Reducer::Mean, &[-3, -2], true)).cast(y.dtype()))
    }))
}

/// Sums `[images, pixels, channels]` over the pixels by adding the second half to the first, over and over. That is
/// TensorFlow's order, and so has its rounding.
fn folded_sum(x: Value) -> Result<Value> {
    let builder = x.builder();
    let state = builder.repeat(
        &[x],
        |state| Ok(state[0].size(1).greater(1)),
        |state| {
            let rest = state[0];
            let len = state[0].size(1);
            let half = (len + 1) / 2;
            let second = rest.slice(1, half, len).pad(builder.ints(&[0, 0, 0, 0, 1, 0]) * (half * 2 - len));
            Ok(vec![rest.slice(1, 0, half) + second])
        },
    )?;
    Ok(state[0].reduce(Reducer::Sum, &[1], true))
}
