//! Pillow's bilinear resizing, with its roundings, so that a model gets the very pixels that it gets in Python.

use std::ops::Range;

use anyhow::Result;
use ndarray::{Array3, ArrayView3, Axis, s};

use crate::tensor::{DType, checked_len};

/// For pictures of bytes, Pillow's weights are whole numbers with this many bits of fraction.
const FRACTION_BITS: u32 = 22;

/// The bits of each channel.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Depth {
    Eight,
    Sixteen,
}

impl Depth {
    pub(super) fn white(self) -> u16 {
        match self {
            Self::Eight => u8::MAX.into(),
            Self::Sixteen => u16::MAX,
        }
    }
}

/// The new length of one side, and the part of it that is kept.
pub(super) struct Side {
    len: usize,
    kept: Range<usize>,
}

impl Side {
    pub(super) fn middle(len: usize, kept: usize) -> Self {
        let start = (len - kept) / 2;
        Self { len, kept: start..start + kept }
    }
}

/// The old pixels that make one new pixel, along one axis.
struct Window {
    start: usize,
    weights: Vec<f64>,
}

impl Window {
    /// The filter is a triangle. It widens when the picture shrinks, so that every old pixel counts.
    fn new(index: usize, old_len: usize, new_len: usize, depth: Depth) -> Self {
        let scale = old_len as f64 / new_len as f64;
        let radius = scale.max(1.0);
        let slope = 1.0 / radius;
        let centre = (index as f64 + 0.5) * scale;
        let start = (centre - radius + 0.5) as usize;
        let end = ((centre + radius + 0.5) as usize).min(old_len);
        let height = |old: usize| (1.0 - ((old as f64 - centre + 0.5) * slope).abs()).max(0.0);
        let mut weights: Vec<f64> = (start..end).map(height).collect();
        let total: f64 = weights.iter().sum();
        let one = f64::from(1 << FRACTION_BITS);
        for weight in &mut weights {
            *weight /= total;
            if depth == Depth::Eight {
                // Products of such weights with bytes, and their sums, are exact in an `f64`.
                *weight = (*weight * one + 0.5).floor() / one;
            }
        }
        Self { start, weights }
    }
}

/// Resizes `[height, width, channels]`. A fourth channel is alpha.
pub(super) fn resize(pixels: ArrayView3<u16>, rows: &Side, columns: &Side, depth: Depth) -> Result<Array3<u16>> {
    let (height, width, channels) = pixels.dim();
    if rows.len == height && columns.len == width {
        return Ok(pixels.slice(s![rows.kept.clone(), columns.kept.clone(), ..]).to_owned());
    }
    let mut pixels = pixels.as_standard_layout();
    let has_alpha = channels == 4;
    if has_alpha {
        // The colour of a transparent pixel must not show in its neighbours.
        scale_colours(&mut pixels, |colour, alpha| (colour * alpha + white(depth) / 2) / white(depth));
    }
    // Each pass rounds, so their order shows. Pillow 13 takes the height first if that shrinks by over twice as much.
    let lost_rows = height as i64 - rows.len as i64;
    let lost_columns = width as i64 - columns.len as i64;
    let mut resized = if lost_rows > 0 && lost_rows > 2 * lost_columns {
        let lower = resample(pixels.view(), Axis(0), rows, depth)?;
        resample(lower.view(), Axis(1), columns, depth)?
    } else {
        let narrower = resample(pixels.view(), Axis(1), columns, depth)?;
        resample(narrower.view(), Axis(0), rows, depth)?
    };
    if has_alpha {
        let restore = |colour: u32, alpha| (colour * white(depth)).checked_div(alpha).unwrap_or(colour);
        scale_colours(&mut resized, |colour, alpha| restore(colour, alpha).min(white(depth)));
    }
    Ok(resized)
}

fn white(depth: Depth) -> u32 {
    depth.white().into()
}

/// Replaces each colour by a function of it and of its pixel's alpha.
fn scale_colours(pixels: &mut ndarray::ArrayRef3<u16>, scale: impl Fn(u32, u32) -> u32) {
    for mut pixel in pixels.lanes_mut(Axis(2)) {
        let alpha = pixel[3].into();
        for channel in 0..3 {
            pixel[channel] = scale(pixel[channel].into(), alpha) as u16;
        }
    }
}

/// Resizes one axis of a picture that lies in row-major order.
fn resample(pixels: ArrayView3<u16>, axis: Axis, side: &Side, depth: Depth) -> Result<Array3<u16>> {
    let old_len = pixels.len_of(axis);
    let mut shape = pixels.raw_dim();
    shape[axis.index()] = side.kept.len();
    let len = checked_len(DType::U16, &[shape[0], shape[1], shape[2]])?;
    let windows: Vec<Window> = side.kept.clone().map(|index| Window::new(index, old_len, side.len, depth)).collect();

    // One step along the axis passes over a pixel's channels, or over a whole row.
    let step: usize = pixels.shape()[axis.index() + 1..].iter().product();
    let old = pixels.as_slice().expect("the picture is in row-major order");
    let mut new = Vec::with_capacity(len);
    for line in old.chunks_exact(old_len * step) {
        for window in &windows {
            let reach = &line[window.start * step..];
            for place in 0..step {
                let mut sum = 0.0;
                for (tap, weight) in window.weights.iter().enumerate() {
                    sum += weight * f64::from(reach[tap * step + place]);
                }
                new.push(((sum + 0.5) as u16).min(depth.white()));
            }
        }
    }
    Ok(Array3::from_shape_vec(shape, new)?)
}
