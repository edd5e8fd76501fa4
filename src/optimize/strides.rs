//! Leaves out the pixels that a strided 1×1 convolution would skip, as early as all who read them allow.
//!
//! The skipping first becomes a node of its own, which convolutions with the same input share. That node moves into
//! the layers before it; where it can't, it goes back into the convolutions.

use super::editor::Rule;
use super::term::Term;
use crate::builder::Value;
use crate::ops::fused::{Geometry, Layer};
use crate::ops::{Conv, Padding, Pool, Pooling, Window};

pub(super) const EARLY_RULES: &[Rule] = &[Rule::One(part_from_convolution)];
pub(super) const RULES: &[Rule] = &[Rule::One(into_earlier_layer), Rule::One(into_later_layer)];

fn thin<'e>(x: Value<'e>, strides: &[usize]) -> Value<'e> {
    let window = Window { strides: strides.to_vec(), ..Window::dense(strides.len(), Padding::none(strides.len())) };
    x.apply(Pool { kind: Pooling::Max, size: vec![1; strides.len()], window, ceil_mode: false })
}

/// Matches every so many pixels of images, and gives the steps.
fn thinned<'e>(term: Term<'e>) -> Option<(Term<'e>, &'e [usize])> {
    let pool = term.f32()?.op::<Pool>().filter(|pool| pool.kind == Pooling::Max && !pool.ceil_mode)?;
    let only_skips = pool.window.is_unpadded() && pool.size.iter().all(|&taps| taps == 1);
    only_skips.then(|| (term.input(0), &pool.window.strides[..]))
}

fn is_dense(window: &Window) -> bool {
    window.strides.iter().all(|&stride| stride == 1)
}

fn part_from_convolution(term: Term) -> Option<Value> {
    let Conv { window, groups: 1 } = term.f32()?.op()? else { return None };
    let weights = term.input(1).weights()?;
    let axes = window.axes();
    let only_skips = !is_dense(window) && window.is_unpadded() && weights.shape()[..axes].iter().all(|&taps| taps == 1);
    only_skips.then(|| {
        let conv = Conv { window: Window::dense(axes, Padding::none(axes)), groups: 1 };
        term.builder().apply(conv, &[thin(term.input(0).value(), &window.strides), term.input(1).value()])
    })
}

fn into_earlier_layer(term: Term) -> Option<Value> {
    let (whole, strides) = thinned(term)?;
    let layer @ Layer { geometry: Geometry::Conv(conv), .. } = whole.sole()?.op()? else { return None };
    layer.is_float().then_some(())?;
    let mut inputs = whole.input_values();
    let own = layer.infer_product(&[inputs[0].fact()]).ok()?;
    let is_full_size = |residual: &Value| residual.fact().dims == whole.dims() && own.dims == whole.dims();
    let can_skip_pixels = is_dense(&conv.window) && inputs[1..].iter().all(is_full_size);
    if !can_skip_pixels {
        return None;
    }
    // A 1×1 convolution lets the skipping pass.
    let passes = layer.is_pointwise();
    for input in inputs[usize::from(!passes)..].iter_mut() {
        *input = thin(*input, strides);
    }
    Some(term.builder().apply(if passes { layer.clone() } else { strided(layer, conv, strides) }, &inputs))
}

fn into_later_layer(term: Term) -> Option<Value> {
    let layer @ Layer { geometry: Geometry::Conv(conv), .. } = term.op()? else { return None };
    let (whole, strides) = thinned(term.input(0)).filter(|_| layer.is_pointwise())?;
    Some(term.builder().apply(strided(layer, conv, strides), &[&[whole.value()], &term.input_values()[1..]].concat()))
}

fn strided(layer: &Layer, conv: &Conv, strides: &[usize]) -> Layer {
    let window = conv.window.thinned(&layer.weight_shape, strides);
    Layer { geometry: Geometry::Conv(Conv { window, ..*conv }), ..layer.clone() }
}
