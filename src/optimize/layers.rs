//! Makes layers of products with constant weights, and takes the operators around them in.

use defrost_kernels::Activation;

use super::affine::Affine;
use super::constants::emit;
use super::editor::Rule;
use super::term::Term;
use super::weights::{are_finite, can_sum_exactly};
use crate::builder::Value;
use crate::ops::fused::{Arithmetic, Epilogue, Geometry, Layer, LayerNorm, NarrowWeights};
use crate::ops::{
    Binary, Conv, ConvTranspose, MatMul, Normalize, Pad, Padding, Pool, Pooling, Transpose, Unary, Window,
};
use crate::tensor::Tensor;

pub(super) const RULES: &[Rule] = &[
    Rule::One(padding),
    Rule::One(transposed_weights),
    Rule::One(halve_huge_weights),
    Rule::One(float_layer),
    Rule::One(affine),
    Rule::One(activation),
    Rule::One(residual),
    Rule::One(before_view),
];

pub(super) const PACK_RULES: &[Rule] = &[Rule::One(pack)];

/// Weights are in memory twice while they are packed, so larger matrices are taken in parts.
const LARGEST_MATRIX: usize = if cfg!(test) { 1 << 16 } else { 1 << 25 };

/// Packing reads a matrix in either order, so its transpose need never be computed.
fn transposed_weights(term: Term) -> Option<Value> {
    let product = *term.op::<MatMul>()?;
    let weights = term.input(1).weights()?;
    let (op, inputs) = weights.recipe()?;
    op.downcast::<Transpose>().filter(|transpose| transpose.0 == [1, 0])?;
    let operands = [term.input(0).value(), emit(term.builder(), inputs[0].clone())];
    Some(term.builder().apply(MatMul { transpose_b: !product.transpose_b, ..product }, &operands))
}

/// Cuts between rows, which makes each half a view of the file.
fn halve_huge_weights(term: Term) -> Option<Value> {
    let product = *term.op::<MatMul>().filter(|product| !product.transpose_a)?;
    let weights = term.input(1).f32()?.weights().filter(|weights| weights.len() > LARGEST_MATRIX)?;
    if NarrowWeights::of(&weights, product.transpose_b).is_some() {
        return None;
    }
    let weights = weights.value(term.target().team).ok()?;
    let (builder, x, &[rows @ (2..), columns]) = (term.builder(), term.input(0).value(), weights.shape()) else {
        return None;
    };
    let half = |start: usize, end: usize| {
        let weights = builder.constant(weights.window(start * columns, &[end - start, columns]).ok()?);
        // The last part runs to the end, so that an input that is too long is still an error.
        let end = if end == rows { i64::MAX } else { end as i64 };
        Some(builder.apply(product, &[if product.transpose_b { x } else { x.slice(-1, start as i64, end) }, weights]))
    };
    let upper = half(0, rows / 2)?;
    let lower = half(rows / 2, rows)?;
    Some(if product.transpose_b { builder.concat(&[upper, lower], -1) } else { upper + lower })
}

/// Zeros around an image become the padding of the convolution or the pool that reads it.
fn padding(term: Term) -> Option<Value> {
    let has_window = term.op::<Conv>().is_some() || term.op::<Pool>().is_some();
    if !has_window {
        return None;
    }
    let builder = term.builder();
    let mut inputs = term.input_values();
    let padded = term.input(0);
    padded.op::<Pad>().filter(|&&pad| pad == Pad::Constant && padded.input(2).number() == Some(0.0))?;
    let x = padded.input(0);
    let amounts = padded.input(1).constant()?.ints().ok()?;
    inputs[0] = x.value();
    if let Some(conv) = term.op::<Conv>() {
        // Some ways to convolve skip the padding, which differs for a weight that is not finite.
        term.input(1).weights().filter(|weights| are_finite(weights, term.target()))?;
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
        (Some(layer), _) if term.f32().is_some() => layer.epilogue.activation,
        (_, Some(&Unary::Activate(activation))) => activation,
        _ => return false,
    };
    matches!(activation, Activation::Relu) || matches!(activation, Activation::Clamp { min: 0.0.., max: 0.0.. })
}

fn float_layer(term: Term) -> Option<Value> {
    let geometry = if let Some(&MatMul { transpose_a: false, transpose_b }) = term.op() {
        Geometry::Dense { transposed: transpose_b }
    } else if let Some(conv) = term.op::<Conv>() {
        Geometry::Conv(conv.clone())
    } else {
        Geometry::Transposed(term.op::<ConvTranspose>()?.clone())
    };
    let ranks = if matches!(geometry, Geometry::Dense { .. }) { 2..=2 } else { 3..=4 };
    let weights = term.input(1).f32()?.weights()?;
    if !ranks.contains(&weights.shape().len()) || weights.len() == 0 {
        return None;
    }
    // On an empty image, a transposed layer would still multiply its weights by zeros.
    if matches!(geometry, Geometry::Transposed(_)) && !are_finite(&weights, term.target()) {
        return None;
    }
    // A scale can't be multiplied into weights that stay narrow.
    let is_narrow =
        matches!(geometry, Geometry::Dense { transposed } if NarrowWeights::of(&weights, transposed).is_some());
    let may_reorder = !is_narrow && !can_sum_exactly(&geometry, &weights, term.target())?;
    let mut layer = Layer::new(geometry, Arithmetic::Float { may_reorder }, weights);
    let mut inputs = term.input_values();
    inputs.remove(1);
    if let Geometry::Conv(conv) = &layer.geometry
        && layer.is_pointwise()
        && let Some([x, gate]) = gate(term.input(0))
    {
        layer.geometry = Geometry::GatedConv(conv.clone());
        inputs = vec![x.value(), gate.value()];
    }
    Some(term.builder().apply(layer, &inputs))
}

fn pack(term: Term) -> Option<Value> {
    let target = term.target();
    let packed = term.op::<Layer>()?.packed(target.team, target.weights);
    let packed = term.or_fail(packed.map_err(|error| error.at_node(term.builder().origin())))?;
    Some(term.builder().apply(packed, &term.input_values()))
}

/// Matches images times one value for each channel, as in squeeze-and-excite.
fn gate(term: Term) -> Option<[Term; 2]> {
    let is_gate = |gate: &Term| gate.dims().is_some_and(|dims| dims.len() == 4 && dims[1].is(1) && dims[2].is(1));
    term.sole()?.either(Binary::Mul).find(|[x, gate]| x.rank() == Some(4) && is_gate(gate))
}

/// The layer that made a wire of floats, if more can be appended to its epilogue.
pub(super) fn open_layer(term: Term) -> Option<Layer> {
    term.sole()?.f32()?.op::<Layer>().filter(|layer| layer.epilogue.activation == Activation::Identity).cloned()
}

fn affine(term: Term) -> Option<Value> {
    let (x, affine) = Affine::of(term)?;
    let Some(mut layer) = open_layer(x) else {
        let norm = layer_norm(x.sole()?)?;
        let (scale, bias) = affine.after(&Some(norm.scale), &Some(norm.bias))?;
        return Some(x.input(0).value().apply(LayerNorm { scale: scale?, bias: bias?, ..norm }));
    };
    if x.fact().dim(-1).size() != Some(layer.channels()) {
        return None;
    }
    let Epilogue { scale, bias, has_residual, .. } = &mut layer.epilogue;
    let is_next_step = affine.is_shift() && bias.is_none() && !*has_residual;
    let can_merge =
        layer.arithmetic == Arithmetic::Float { may_reorder: true } && (affine.is_shift() || !*has_residual);
    if !is_next_step && !can_merge {
        return None;
    }
    (*scale, *bias) = affine.after(scale, bias)?;
    Some(term.builder().apply(layer, &x.input_values()))
}

fn layer_norm(term: Term) -> Option<LayerNorm> {
    let Some(&Normalize { ref axes, epsilon, subtract_mean }) = term.op() else { return term.op().cloned() };
    let is_along_rows = *axes == [-1] || *axes == [term.rank()? as i64 - 1];
    let len = term.fact().dim(-1).size().filter(|&len| len > 0 && is_along_rows)?;
    let filled = |value: f32| Tensor::vector(&vec![value; len]);
    Some(LayerNorm { subtract_mean, epsilon: epsilon as f32, scale: filled(1.0), bias: filled(0.0) })
}

fn activation(term: Term) -> Option<Value> {
    let (x, activation) = term.activation()?;
    // An epilogue works on one pixel at a time, so on a few channels a costly function would waste most of each vector.
    let is_cheap = matches!(activation, Activation::Relu | Activation::Clamp { .. });
    let has_few_channels = term.rank()? > 2 && term.fact().dim(-1).size()? < 4;
    if has_few_channels && !is_cheap {
        return None;
    }
    let mut layer = open_layer(x)?;
    layer.epilogue.activation = activation;
    Some(term.builder().apply(layer, &x.input_values()))
}

fn residual(term: Term) -> Option<Value> {
    // The later layer takes the earlier one's result, which keeps the order in which they run.
    let sides = term.either(Binary::Add).filter_map(|[x, other]| {
        let layer = open_layer(x).filter(|layer| !layer.epilogue.has_residual)?;
        x.may_be_shaped_like(other).then_some((x, other, layer))
    });
    let (x, other, mut layer) = sides.max_by_key(|(x, ..)| x.value().wire())?;
    layer.epilogue.has_residual = true;
    Some(term.builder().apply(layer, &[x.input_values(), vec![other.value()]].concat()))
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
