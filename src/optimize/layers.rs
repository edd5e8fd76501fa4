//! Makes layers of products with constant weights, and takes the operators around them in.

use defrost_kernels::Activation;

use super::affine::Affine;
use super::editor::Rule;
use super::term::Term;
use super::weights::{can_sum_exactly, is_finite};
use crate::builder::Value;
use crate::limits;
use crate::ops::fused::{Layer, LayerNorm, Linear};
use crate::ops::{Binary, Conv, ConvTranspose, MatMul, Normalize, Pad, Padding, Pool, Pooling, Unary, Window};

pub(super) const RULES: &[Rule] = &[
    Rule::One(padding),
    Rule::One(halve_huge_weights),
    Rule::One(layer),
    Rule::One(affine),
    Rule::One(activation),
    Rule::One(residual),
    Rule::One(before_view),
];

/// Weights are in memory twice while they are packed, so larger matrices are taken in parts.
const LARGEST_MATRIX: usize = if cfg!(test) { 1 << 16 } else { 1 << 25 };

/// Cuts between rows, which makes each half a view of the file.
fn halve_huge_weights(term: Term) -> Option<Value> {
    let product = *term.op::<MatMul>().filter(|product| !product.transpose_a)?;
    let weights = term.input(1).f32()?.constant().filter(|weights| weights.len() > LARGEST_MATRIX)?;
    let (builder, x, &[rows @ (2..), columns]) = (term.builder(), term.input(0).value(), weights.shape()) else {
        return None;
    };
    let half = |start: usize, end: usize| {
        let weights = builder.constant(weights.window(start * columns, &[end - start, columns]).ok()?);
        // The last part runs to the end, so that an input that is too long is still an error.
        let end = if end == rows { i64::MAX } else { end as i64 };
        Some(builder.apply(product, &[if product.transpose_b { x } else { x.slice(-1, start as i64, end) }, weights]))
    };
    let (upper, lower) = (half(0, rows / 2)?, half(rows / 2, rows)?);
    Some(if product.transpose_b { builder.concat(&[upper, lower], -1) } else { upper + lower })
}

/// Zeros around an image become the padding of the convolution or the pool that reads it.
fn padding(term: Term) -> Option<Value> {
    (term.op::<Conv>().is_some() || term.op::<Pool>().is_some()).then_some(())?;
    let (builder, mut inputs) = (term.builder(), term.input_values());
    let padded = term.input(0);
    padded.op::<Pad>().filter(|&&pad| pad == Pad::Constant && padded.input(2).number() == Some(0.0))?;
    let (x, amounts) = (padded.input(0), padded.input(1).constant()?.ints().ok()?);
    inputs[0] = x.value();
    if let Some(conv) = term.op::<Conv>() {
        // Some ways to convolve skip the padding, which differs for a weight that is not finite.
        term.input(1).constant().filter(is_finite)?;
        return Some(builder.apply(Conv { window: widened(&conv.window, &amounts)?, ..*conv }, &inputs));
    }
    // A zero can't be the maximum of a window that also has a value of at least zero.
    let pool = term.op::<Pool>().filter(|pool| pool.kind == Pooling::Max && !pool.ceil_mode && is_not_negative(x))?;
    let window = widened(&pool.window, &amounts)?;
    let Padding::Explicit(sides) = &window.padding else { return None };
    let touches = |axis: usize| {
        sides[axis].0.max(sides[axis].1) < pool.size[axis]
            && window.dilations[axis] == 1
            && x.fact().dim(axis as i64 + 1).is_at_least(1)
    };
    (0..window.axes()).all(touches).then(|| builder.apply(Pool { window: window.clone(), ..pool.clone() }, &inputs))
}

/// The window with more padding, if the amounts are all spatial and none crops.
fn widened(window: &Window, amounts: &[i64]) -> Option<Window> {
    let amounts: Vec<usize> =
        amounts.iter().map(|&amount| usize::try_from(i32::try_from(amount).ok()?).ok()).collect::<Option<_>>()?;
    let (Padding::Explicit(own), ([0, before @ .., 0], [0, after @ .., 0])) =
        (&window.padding, amounts.split_at(amounts.len() / 2))
    else {
        return None;
    };
    let sums = own.iter().zip(before.iter().zip(after)).map(|(own, more)| (own.0 + more.0, own.1 + more.1));
    Some(Window { padding: Padding::Explicit(sums.collect()), ..window.clone() })
}

fn is_not_negative(term: Term) -> bool {
    let activation = match (term.op::<Layer>(), term.op::<Unary>()) {
        (Some(layer), _) => layer.activation,
        (_, Some(&Unary::Activate(activation))) => activation,
        _ => return false,
    };
    matches!(activation, Activation::Relu) || matches!(activation, Activation::Clamp { min: 0.0.., max: 0.0.. })
}

fn layer(term: Term) -> Option<Value> {
    let linear = match (term.op::<MatMul>(), term.op::<Conv>(), term.op::<ConvTranspose>()) {
        (Some(&MatMul { transpose_a: false, transpose_b }), ..) => Linear::Dense { transposed: transpose_b },
        (_, Some(conv), _) => Linear::Conv(conv.clone()),
        // On an empty image the layer would still multiply its weights by zeros.
        (.., Some(conv)) if is_finite(&term.input(1).constant()?) => Linear::Transposed(conv.clone()),
        _ => return None,
    };
    let ranks = if matches!(linear, Linear::Dense { .. }) { 2..=2 } else { 3..=4 };
    let weights =
        term.input(1).f32()?.constant().filter(|weights| ranks.contains(&weights.rank()) && !weights.is_empty())?;
    let may_reorder = !can_sum_exactly(&linear, &weights);
    let mut layer = Layer { may_reorder, ..Layer::new(linear, weights) };
    let mut inputs = term.input_values();
    inputs.remove(1);
    if let Linear::Conv(conv) = &layer.linear
        && let Some([x, gate]) = gate(term.input(0)).filter(|_| is_pointwise(conv, &layer))
    {
        (layer.linear, inputs) = (Linear::GatedConv(conv.clone()), vec![x.value(), gate.value()]);
    }
    Some(term.builder().apply(layer, &inputs))
}

/// Whether a convolution is 1×1, of one group, and neither skips nor adds pixels.
pub(super) fn is_pointwise(conv: &Conv, layer: &Layer) -> bool {
    let taps = &layer.weight_shape[..conv.window.axes()];
    conv.window.is_unpadded() && conv.groups == 1 && taps.iter().chain(&conv.window.strides).all(|&size| size == 1)
}

/// Matches images times one value for each channel, as in squeeze-and-excite.
fn gate(term: Term) -> Option<[Term; 2]> {
    let is_gate = |gate: &Term| gate.dims().is_some_and(|dims| dims.len() == 4 && dims[1].is(1) && dims[2].is(1));
    term.sole()?.either(Binary::Mul).find(|[x, gate]| x.rank() == Some(4) && is_gate(gate))
}

/// The layer that made a wire, if more can be appended to it.
fn open_layer(term: Term) -> Option<Layer> {
    term.sole()?.op::<Layer>().filter(|layer| layer.activation == Activation::Identity).cloned()
}

fn affine(term: Term) -> Option<Value> {
    let (x, affine) = Affine::of(term)?;
    if let Some(mut layer) = open_layer(x) {
        let has_own_channels = x.fact().dim(-1).size() == Some(layer.channels());
        let keeps_order = affine.is_shift() && layer.bias.is_none() && !layer.has_residual;
        let can_merge = layer.may_reorder && (affine.is_shift() || !layer.has_residual);
        if !has_own_channels || !(keeps_order || can_merge) {
            return None;
        }
        limits::keep(layer.channels() * size_of::<f32>()).ok()?;
        (layer.scale, layer.bias) = affine.after(&layer.scale, &layer.bias)?;
        return Some(term.builder().apply(layer, &x.input_values()));
    }
    let norm = layer_norm(x.sole()?)?;
    limits::keep(2 * size_of_val(&*norm.scale)).ok()?;
    let (scale, bias) = affine.after(&Some(norm.scale), &Some(norm.bias))?;
    Some(x.input(0).value().apply(LayerNorm { scale: scale?, bias: bias?, ..norm }))
}

fn layer_norm(term: Term) -> Option<LayerNorm> {
    let Some(&Normalize { ref axes, epsilon, subtract_mean }) = term.op() else { return term.op().cloned() };
    let len = term
        .fact()
        .dim(-1)
        .size()
        .filter(|&len| len > 0 && (*axes == [-1] || *axes == [term.rank().unwrap_or(0) as i64 - 1]))?;
    Some(LayerNorm {
        subtract_mean,
        epsilon: epsilon as f32,
        scale: vec![1.0; len].into(),
        bias: vec![0.0; len].into(),
    })
}

fn activation(term: Term) -> Option<Value> {
    let (x, activation) = term.activation()?;
    // An epilogue works on one pixel at a time, so on a few channels a costly function would waste most of each vector.
    let is_cheap = matches!(activation, Activation::Relu | Activation::Clamp { .. });
    let has_few_channels = term.rank()? > 2 && term.fact().dim(-1).size()? < 4;
    if has_few_channels && !is_cheap {
        return None;
    }
    Some(term.builder().apply(Layer { activation, ..open_layer(x)? }, &x.input_values()))
}

fn residual(term: Term) -> Option<Value> {
    // The later layer takes the earlier one's result, which keeps the order in which they run.
    let sides = term.either(Binary::Add).filter_map(|[x, other]| {
        let layer = open_layer(x).filter(|layer| !layer.has_residual)?;
        x.may_be_shaped_like(other).then_some((x, other, layer))
    });
    let (x, other, layer) = sides.max_by_key(|(x, ..)| x.value().wire())?;
    Some(term.builder().apply(Layer { has_residual: true, ..layer }, &[x.input_values(), vec![other.value()]].concat()))
}

/// Exporters put reshapes between a product and its bias or activation. Those that keep the channels move out of the way.
fn before_view(term: Term) -> Option<Value> {
    let view = match term.activation() {
        Some((view, _)) => view,
        None => Affine::of(term)?.0,
    };
    let x = view.sole()?.viewed().filter(|x| open_layer(*x).is_some() && x.fact().dim(-1) == view.fact().dim(-1))?;
    let inputs: Vec<Value> =
        term.inputs().map(|input| if input == view { x.value() } else { input.value().flatten() }).collect();
    view.redo_on(term.redo(&inputs)?)
}
