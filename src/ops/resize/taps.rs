//! Which inputs along an axis each output is made of, and with what weights.

use std::f64::consts::PI;
use std::ops::Range;

use num_traits::{AsPrimitive, Float};

use super::{Axis, Coordinates, Resize};
use crate::error::{Result, ensure};
use crate::limits;
use crate::tensor::{DType, checked_len};

/// The steps between two pixels in TensorFlow's table of cubic weights.
const TABLE_STEPS: f64 = 1024.0;
/// How far from halfway between two pixels a position may lie and still be a tie, as in ONNX Runtime.
const TIE_TOLERANCE: f64 = 1e-6;

#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Interpolation {
    Nearest(Rounding),
    Linear,
    /// Keys' cubic convolution with this coefficient.
    Cubic(f64),
    /// The same at positions that are rounded as in TensorFlow's table.
    TabulatedCubic(f64),
    Mitchell,
    /// With this radius.
    Lanczos(u8),
    Gaussian,
    Box,
    /// The mean of the inputs between an output's position and the next one's.
    Area,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Rounding {
    Floor,
    Ceil,
    /// To the nearest pixel, and down from what is halfway but for rounding.
    HalfDown,
    /// To the nearest pixel, and up from what is halfway but for rounding.
    HalfUp,
    HalfEven,
    HalfAway,
    /// Down when enlarging, and up when shrinking.
    ByScale,
}

impl Rounding {
    pub(crate) fn apply(self, position: f64, scale: f64) -> f64 {
        match self {
            Self::ByScale if scale < 1.0 => position.ceil(),
            Self::Floor | Self::ByScale => position.floor(),
            Self::Ceil => position.ceil(),
            Self::HalfDown => (position - 0.5 - TIE_TOLERANCE).ceil(),
            Self::HalfUp => (position + 0.5 + TIE_TOLERANCE).floor(),
            Self::HalfEven => position.round_ties_even(),
            Self::HalfAway => position.round(),
        }
    }
}

impl Interpolation {
    /// The distance beyond which weights are zero.
    pub(crate) fn radius(self) -> f64 {
        match self {
            Self::Nearest(_) | Self::Linear | Self::Box | Self::Area => 1.0,
            Self::Gaussian => 1.5,
            Self::Cubic(_) | Self::TabulatedCubic(_) | Self::Mitchell => 2.0,
            Self::Lanczos(radius) => radius.into(),
        }
    }

    /// The weight of a tap at some distance, before the weights are scaled to a sum of 1.
    pub(crate) fn weight(self, distance: f64) -> f64 {
        let x = distance.abs();
        let radius = self.radius();
        match self {
            _ if x >= radius => 0.0,
            Self::Linear => 1.0 - x,
            Self::Cubic(a) | Self::TabulatedCubic(a) if x <= 1.0 => ((a + 2.0) * x - (a + 3.0)) * x * x + 1.0,
            Self::Cubic(a) | Self::TabulatedCubic(a) => a * (((x - 5.0) * x + 8.0) * x - 4.0),
            Self::Mitchell if x < 1.0 => ((21.0 * x - 36.0) * x * x + 16.0) / 18.0,
            Self::Mitchell => (((36.0 - 7.0 * x) * x - 60.0) * x + 32.0) / 18.0,
            Self::Lanczos(_) if x <= 1e-3 => 1.0,
            Self::Lanczos(_) => radius * (PI * x).sin() * (PI * x / radius).sin() / (PI * x).powi(2),
            Self::Gaussian => (-2.0 * x * x).exp(),
            _ if x == 0.5 => 0.5,
            _ => f64::from(x < 0.5),
        }
    }
}

pub(super) struct Taps {
    /// The size of the input.
    pub(super) input: usize,
    /// The inputs of each output. None is empty.
    pub(super) spans: Vec<Range<usize>>,
    /// The room that each output has among the weights.
    pub(super) pitch: usize,
    weights: Vec<f64>,
    /// The outputs that lie outside the input.
    pub(super) outside: Vec<usize>,
}

impl Taps {
    /// An axis of size 1 that stays.
    pub(super) fn unit() -> Self {
        Self { input: 1, spans: std::iter::once(0..1).collect(), pitch: 1, weights: vec![1.0], outside: Vec::new() }
    }

    /// Positions are worked out in `f32`, as other engines do, unless the values to blend are `f64`.
    pub(super) fn new(resize: &Resize, axis: &Axis, dtype: DType) -> Result<Self> {
        if dtype == DType::F64 && !resize.is_nearest() {
            Self::with_precision::<f64>(resize, axis)
        } else {
            Self::with_precision::<f32>(resize, axis)
        }
    }

    pub(super) fn weights(&self, output: usize) -> &[f64] {
        &self.weights[output * self.pitch..][..self.spans[output].len()]
    }

    fn with_precision<F: Float + AsPrimitive<f64>>(resize: &Resize, axis: &Axis) -> Result<Self>
    where
        f64: AsPrimitive<F>,
    {
        let position = |output: usize| locate::<F>(resize.coordinates, axis, (output as f64).as_()).as_();
        let is_placed = resize.coordinates == Coordinates::Placed;
        let last = (axis.input - 1) as f64;
        let scale = axis.region.filter(|_| is_placed).map_or(axis.scale, |[scale, _]| scale);
        ensure!(scale > 0.0, "the scale {scale} must be positive");
        let stretch = if resize.antialias { AsPrimitive::<F>::as_(scale).recip().as_().max(1.0) } else { 1.0 };
        let reach = match resize.interpolation {
            Interpolation::Nearest(_) => 1.0,
            Interpolation::Area => position(1).ceil() + 2.0,
            filter => (2.0 * filter.radius() * stretch).ceil(),
        };
        let pitch = (reach as usize).clamp(1, axis.input);
        limits::room_for::<f64>(checked_len(DType::F64, &[axis.output, pitch + 2])?)?;
        let spans = Vec::with_capacity(axis.output);
        let weights = vec![0.0; axis.output * pitch];
        let mut taps = Self { input: axis.input, spans, pitch, weights, outside: Vec::new() };
        let margin = if is_placed { 0.5 } else { 0.0 };
        for output in 0..axis.output {
            let at = position(output);
            match resize.interpolation {
                _ if axis.region.is_some() && !(-margin..=last + margin).contains(&at) => {
                    taps.outside.push(output);
                    taps.spans.push(0..1);
                }
                Interpolation::Nearest(rounding) => taps.push(rounding.apply(at, scale), 1.0, false, |_| 1.0),
                Interpolation::Area => {
                    let end = position(output + 1);
                    taps.push(at.floor(), end.ceil() - at.floor(), false, |tap| end.min(tap + 1.0) - at.max(tap));
                }
                filter => {
                    let is_tabulated = matches!(filter, Interpolation::TabulatedCubic(_));
                    let at = if is_tabulated { (at * TABLE_STEPS).round_ties_even() / TABLE_STEPS } else { at };
                    let first = (at - filter.radius() * stretch).floor() + 1.0;
                    let stretch = AsPrimitive::<F>::as_(stretch);
                    let distance = |tap: f64| (AsPrimitive::<F>::as_(tap - at) * stretch.recip()).as_();
                    taps.push(first, reach, resize.excludes_outside, |tap| filter.weight(distance(tap)));
                }
            }
        }
        Ok(taps)
    }

    /// Adds an output of `count` taps from position `first` on, with weights scaled to a sum of 1.
    fn push(&mut self, first: f64, count: f64, excludes_outside: bool, weight: impl Fn(f64) -> f64) {
        let mut from = first as i64;
        let mut to = (first + count.max(1.0)) as i64;
        if excludes_outside {
            from = from.max(0);
            to = to.min(self.input as i64);
        }
        let inside = |tap: i64| tap.clamp(0, self.input as i64 - 1) as usize;
        let start = inside(from);
        let span = start..(inside(to.saturating_sub(1)) + 1).clamp(start + 1, start + self.pitch);
        let weights = &mut self.weights[self.spans.len() * self.pitch..][..span.len()];
        (from..to).for_each(|tap| weights[inside(tap).min(span.end - 1) - start] += weight(tap as f64));
        match weights.iter().sum::<f64>() {
            0.0 => weights[0] = 1.0,
            total => weights.iter_mut().for_each(|weight| *weight /= total),
        }
        self.spans.push(span);
    }
}

fn locate<F: Float + AsPrimitive<f64>>(coordinates: Coordinates, axis: &Axis, at: F) -> F
where
    f64: AsPrimitive<F>,
{
    let [input, output, scale, half, one] = [axis.input as f64, axis.output as f64, axis.scale, 0.5, 1.0].map(f64::as_);
    let [first, second] = axis.region.unwrap_or_default().map(f64::as_);
    let is_single = axis.output == 1;
    match coordinates {
        Coordinates::HalfPixelUnlessSingle | Coordinates::AlignCorners if is_single => F::zero(),
        Coordinates::Asymmetric => at / scale,
        Coordinates::HalfPixel | Coordinates::HalfPixelUnlessSingle => (at + half) / scale - half,
        Coordinates::HalfPixelSymmetric => {
            // ONNX Runtime adds these terms in `f64`, and that rounding decides which neighbour is nearest.
            let offset: f64 = (input * half * (one - output / (scale * input))).as_();
            let [at, scale]: [f64; 2] = [at.as_(), scale.as_()];
            (offset + (at + 0.5) / scale - 0.5).as_()
        }
        Coordinates::HalfPixelUnshifted => (at + half) / scale,
        Coordinates::AlignCorners => at * (input - one) / (output - one),
        Coordinates::Stepped { half_pixel, align_corners } => {
            let step = if align_corners && !is_single { (input - one) / (output - one) } else { input / output };
            if half_pixel { (at + half) * step - half } else { at * step }
        }
        Coordinates::Crop { .. } if is_single => half * (first + second) * (input - one),
        Coordinates::Crop { .. } => first * (input - one) + at * (second - first) * (input - one) / (output - one),
        Coordinates::Placed => (at + half) * first.recip() - first.recip() * second - half,
    }
}
