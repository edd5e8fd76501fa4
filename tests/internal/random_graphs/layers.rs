//! Products, and what networks put around them.

use defrost_kernels::Activation;

use super::arithmetic::{activation, tail};
use super::draw::{Draw, Pattern};
use crate::builder::{Gates, LstmCell, Quantization, Recurrence, Value};
use crate::error::Result;
use crate::ops::{
    BatchToSpace, ConvTranspose, List, Pad, Padding, Parts, Pool, Pooling, Reducer, SpaceToBatch, Window,
};
use crate::tensor::DType;

#[rustfmt::skip]
pub(super) const PATTERNS: &[Pattern] = &[
    dense, siblings, convolution, convolution, transposed_convolution, pool, mobile_block, shortcut, dilated, attention, rotary,
    quantized, recurrent, list_loop, dense_block, prelu,
];

/// Weights that keep a sum over this many terms near the size of one.
fn scaled_weights<'b>(draw: &Draw<'b>, shape: &[usize], terms: usize) -> Value<'b> {
    draw.weights(shape) * (1.0 / (terms.max(1) as f64).sqrt())
}

fn project<'b>(draw: &Draw<'b>, x: Value<'b>, width: usize) -> Result<Value<'b>> {
    let depth = *draw.shape(x)?.last().unwrap_or(&0);
    let transposed = draw.one_in(3);
    let shape = if transposed { [width, depth] } else { [depth, width] };
    let weights = if draw.one_in(8) { draw.input(&shape) } else { scaled_weights(draw, &shape, depth) };
    Ok(x.matmul_transposed(weights, false, transposed))
}

fn dense<'b>(draw: &Draw<'b>) -> Result<Value<'b>> {
    let (x, shape) = draw.value(2..=4);
    let x = if draw.one_in(5) { x.move_axis(-1, -2) } else { x };
    tail(draw, project(draw, x, draw.pick(&[draw.width(), shape[shape.len() - 1]]))?)
}

/// Several products of one value.
fn siblings<'b>(draw: &Draw<'b>) -> Result<Value<'b>> {
    let (x, shape) = draw.value(2..=4);
    let width = draw.width();
    let sibling = |_| {
        let y = if shape.len() == 4 { conv(draw, x, [1, 1], width, 1, 1)? } else { project(draw, x, width)? };
        Ok(draw.pick(&[y, y + draw.weights(&[width]), y.activate(activation(draw))]))
    };
    let all: Vec<Value> = (0..draw.number(2..=3)).map(sibling).collect::<Result<_>>()?;
    Ok(draw.pick(&[draw.builder.concat(&all, -1), all[0] * all[1] + all[all.len() - 1]]))
}

fn conv<'b>(
    draw: &Draw<'b>,
    x: Value<'b>,
    taps: [usize; 2],
    width: usize,
    groups: usize,
    stride: usize,
) -> Result<Value<'b>> {
    let depth = draw.shape(x)?[3] / groups.max(1);
    let window = Window { strides: vec![stride; 2], ..Window::dense(2, Padding::SameUpper) };
    Ok(x.conv(scaled_weights(draw, &[taps[0], taps[1], depth, width], taps[0] * taps[1] * depth), window, groups))
}

pub(super) fn window(draw: &Draw, axes: usize) -> Window {
    let steps = || (0..axes).map(|_| draw.pick(&[1, 1, 1, 1, 2, 3])).collect();
    let sides = (0..axes).map(|_| (draw.number(0..=1), draw.number(0..=1))).collect();
    let padding = draw.pick(&[Padding::none(axes), Padding::Explicit(sides), Padding::SameUpper, Padding::SameLower]);
    Window { strides: steps(), dilations: steps(), padding }
}

/// Lets `layer` work on images as they are, padded, or as an importer of channels-first graphs would.
fn on_images<'b>(draw: &Draw<'b>, layer: impl Fn(Value<'b>, usize, usize) -> Value<'b>) -> Result<Value<'b>> {
    let (x, shape) = draw.value(draw.pick(&[3..=3, 4..=4, 4..=4, 4..=4, 3..=5]));
    let axes = shape.len() - 2;
    let channels_first = draw.one_in(3);
    let mut x = if draw.one_in(3) { x.activate(draw.pick(&[Activation::Relu, activation(draw)])) } else { x };
    x = if channels_first { x.channels_last(axes) } else { x };
    if draw.one_in(2) {
        let side = || [0].into_iter().chain((0..axes).map(|_| draw.pick(&[0, 1, 1, 2]))).chain([0]);
        let amounts = side().chain(side()).collect::<Vec<i64>>();
        let fill = draw.pick(&[0.0, 0.0, 0.0, 1.0]);
        x = draw.inner(draw.builder.apply(Pad::Constant, &[x, draw.builder.ints(&amounts), x.alike(fill)]))?;
    }
    let y = layer(x, axes, draw.shape(x)?[axes + 1]);
    tail(draw, if channels_first { y.channels_first(axes) } else { y })
}

pub(super) fn taps(draw: &Draw, axes: usize) -> Vec<usize> {
    draw.pick(&[vec![1; axes], vec![3; axes], (0..axes).map(|_| draw.number(1..=3)).collect()])
}

fn convolution<'b>(draw: &Draw<'b>) -> Result<Value<'b>> {
    on_images(draw, |x, axes, channels| {
        let taps = taps(draw, axes);
        let groups = draw.pick(&[1, 1, 1, 2, channels.max(1)]);
        let width = if groups == 1 { draw.pick(&[draw.width(), channels]) } else { groups * draw.number(1..=2) };
        let terms = taps.iter().product::<usize>() * channels / groups;
        x.conv(
            scaled_weights(draw, &[taps, vec![channels / groups, width]].concat(), terms),
            window(draw, axes),
            groups,
        )
    })
}

fn transposed_convolution<'b>(draw: &Draw<'b>) -> Result<Value<'b>> {
    on_images(draw, |x, axes, channels| {
        let op =
            ConvTranspose { window: window(draw, axes), groups: draw.pick(&[1, 1, 2]), output_padding: vec![0; axes] };
        let shape = [taps(draw, axes), vec![channels, draw.number(1..=5)]].concat();
        draw.builder.apply(op, &[x, scaled_weights(draw, &shape, channels)])
    })
}

fn pool<'b>(draw: &Draw<'b>) -> Result<Value<'b>> {
    on_images(draw, |x, axes, _| {
        let kind = draw.pick(&[Pooling::Max, Pooling::Max, Pooling::Average { counts_padding: draw.one_in(2) }]);
        x.apply(Pool { kind, size: taps(draw, axes), window: window(draw, axes), ceil_mode: draw.one_in(5) })
    })
}

/// Expand, depthwise, squeeze-and-excite and project, each of which may be missing.
fn mobile_block<'b>(draw: &Draw<'b>) -> Result<Value<'b>> {
    let (x, shape) = draw.value(4..=4);
    let finish = |y: Value<'b>, width| draw.inner((y + draw.weights(&[width])).activate(activation(draw)));
    let width = if draw.one_in(3) { shape[3] } else { draw.width() };
    let wide =
        if width == shape[3] { x } else { finish(conv(draw, x, [draw.pick(&[1, 1, 3]); 2], width, 1, 1)?, width)? };
    let mut y = finish(conv(draw, wide, [draw.pick(&[3, 3, 5, 2]); 2], width, width, draw.pick(&[1, 1, 2]))?, width)?;
    if draw.one_in(2) {
        let means = y.reduce(Reducer::Mean, &[1, 2], draw.one_in(2)).reshape([-1, 1, 1, width as i64]);
        y = y * conv(draw, draw.inner(means)?, [1, 1], width, 1, 1)?.sigmoid();
    }
    if draw.one_in(5) { Ok(y) } else { tail(draw, conv(draw, y, [1, 1], shape[3], 1, 1)?) }
}

/// The end of a residual block, and the strided 1×1 convolutions that follow it.
fn shortcut<'b>(draw: &Draw<'b>) -> Result<Value<'b>> {
    let (x, shape) = draw.value(4..=4);
    let width = draw.width();
    let inner = conv(draw, x, [draw.number(1..=3); 2], width, 1, 1)?.activate(activation(draw));
    let block =
        draw.inner((conv(draw, inner, [1, 1], shape[3], 1, 1)? + draw.operand(&shape)).activate(Activation::Relu))?;
    Ok(conv(draw, block, [1, 1], width, 1, 2)? + conv(draw, block, [draw.pick(&[1, 1, 3]); 2], width, 1, 2)?.tanh())
}

/// Convolutions whose channels are joined, and a batch norm and an activation before the next one.
fn dense_block<'b>(draw: &Draw<'b>) -> Result<Value<'b>> {
    let (x, _) = draw.value(4..=4);
    let branch = |_| tail(draw, conv(draw, x, [draw.pick(&[1, 3]); 2], draw.pick(&[16, 19, 32]), 1, 1)?);
    let mut joined = draw.pick(&[x, conv(draw, x, [1, 1], 17, 1, 1)?]);
    for branch in (0..draw.number(1..=2)).map(branch) {
        joined = draw.inner(draw.builder.concat(&[joined, branch?], -1))?;
    }
    if draw.one_in(3) {
        return Ok(joined);
    }
    let depth = draw.shape(joined)?[3];
    let normalized = draw.inner(joined * draw.weights(&[depth]) + draw.weights(&[depth]))?;
    tail(draw, conv(draw, normalized.activate(activation(draw)), [1, 1], draw.width(), 1, 1)?)
}

fn prelu<'b>(draw: &Draw<'b>) -> Result<Value<'b>> {
    let (x, _) = draw.value(4..=4);
    let width = draw.pick(&[3, 12, 21]);
    let mut y = conv(draw, x, [draw.pick(&[1, 3]); 2], width, 1, 1)?;
    if draw.one_in(3) {
        y = conv(draw, y, [3, 3], width, width, 1)?;
    }
    let y = draw.inner(y)?;
    let slope = draw.weights(&[width]);
    let relu = |x: Value<'b>| x.activate(Activation::Relu);
    let leaked =
        draw.pick(&[y.less(0.0).select(y * slope, y), relu(y) + -slope * relu(-y), relu(y) - slope * relu(-y)]);
    tail(draw, leaked)
}

fn dilated<'b>(draw: &Draw<'b>) -> Result<Value<'b>> {
    let (x, shape) = draw.value(4..=4);
    let block = vec![draw.number(1..=3), draw.number(2..=3)];
    let padded = [0, 1].map(|axis| {
        let before = draw.number(0..=3);
        let step = block[axis];
        [before, step + (step - (shape[axis + 1] + before) % step) % step].map(|amount| amount as i64)
    });
    let cropped = [(); 4].map(|()| draw.pick(&[0, 0, 1]));
    let [padded, cropped] = [padded.as_flattened(), &cropped].map(|amounts| draw.builder.ints(amounts).reshape([2, 2]));
    let blocks = draw.inner(draw.builder.apply(SpaceToBatch(block.clone()), &[x, padded]))?;
    let filter = scaled_weights(draw, &[taps(draw, 2), vec![shape[3], draw.width()]].concat(), shape[3]);
    let y = draw.inner(blocks.conv(filter, Window::dense(2, Padding::none(2)), 1))?;
    tail(draw, draw.builder.apply(BatchToSpace(block), &[y, cropped]))
}

fn attention<'b>(draw: &Draw<'b>) -> Result<Value<'b>> {
    let (x, shape) = draw.value(3..=3);
    let heads = draw.number(1..=3);
    let width = draw.pick(&[1, 3, 8, 17]);
    let memory =
        if draw.one_in(3) { draw.input(&[draw.pick(&[1, shape[0]]), draw.pick(&[0, 1, 5, 20]), 3]) } else { x };
    let has_heads = heads > 1 || draw.one_in(2);
    let group = if has_heads { draw.pick(&[1, 1, 2, 4]) } else { 1 };
    let part = |x, heads: usize| {
        project(draw, x, heads * width).and_then(|y| if has_heads { y.split_heads(heads) } else { Ok(y) })
    };
    let queries = part(x, heads * group)?;
    let past = draw.pick(&[0, 0, 1, 7]);
    let cached = || -> Result<Value<'b>> {
        let mut all = part(memory, heads)?;
        if past > 0 {
            let mut shape = draw.shape(all)?;
            let time = shape.len() - 2;
            shape[time] = past;
            all = draw.inner(draw.builder.concat(&[draw.input(&shape), all], -2))?;
        }
        Ok(if group > 1 { all.repeat_heads_like(queries) } else { all })
    };
    let keys = cached()?;
    let values = cached()?;
    let scale = |x: Value<'b>| draw.pick(&[x, x * 0.5, x / -1.5]);
    let mut scores = draw.inner(scale(scale(queries).matmul(scale(keys.move_axis(-1, -2)))))?;
    if draw.one_in(2) {
        let mask = draw.operand(&draw.shape(scores)?);
        scores = scores + draw.pick(&[mask, mask.less(0.0).select(mask.alike(f64::NEG_INFINITY), 0.0)]);
    }
    let mut weights = draw.inner(scores.softmax(draw.pick(&[-1, -1, -1, -2])))?;
    if draw.one_in(3) {
        weights = weights.apply(crate::ops::Unary::IsNan).select(weights.alike(draw.pick(&[0.0, 0.0, 0.5])), weights);
    }
    let mixed = weights.matmul(values);
    Ok(if has_heads { mixed.merge_heads() } else { mixed })
}

fn rotary<'b>(draw: &Draw<'b>) -> Result<Value<'b>> {
    let (x, shape) = draw.value(3..=3);
    let heads = draw.number(1..=3);
    let pairs = draw.pick(&[1, 3, 8]);
    // The rule insists on the size of a head and on the number of angles.
    let with_width = |x: Value<'b>, width: usize| x.reshape(x.shape().slice(0, 0, 2).concat_with([width as i64]));
    let width = heads * (2 * pairs + draw.pick(&[0, 0, 3]));
    let x = with_width(project(draw, x, width)?, width).split_heads(heads)?;
    if draw.one_in(2) {
        let angles = || with_width(draw.weights(&[draw.pick(&[1, shape[0]]), shape[1], pairs]), pairs);
        return x.rotate_pairs([angles(), angles()], draw.one_in(2));
    }
    // Exporters' own spelling, now and then with a cut that is not in the middle.
    let cut = draw.pick(&[pairs, pairs, pairs, 1]) as i64;
    let turned = draw.inner(draw.builder.concat(&[-x.slice(-1, cut, i64::MAX), x.slice(-1, 0, cut)], -1))?;
    let shape = draw.shape(x)?;
    Ok(x * draw.operand(&shape) + turned * draw.operand(&shape))
}

fn quantized<'b>(draw: &Draw<'b>) -> Result<Value<'b>> {
    let (x, shape) = draw.value(2..=4);
    let width = draw.width();
    let dtype = draw.pick(&[DType::I8, DType::U8]);
    let bytes = |shape: &[usize]| (draw.weights(shape) * 80.0).cast(dtype);
    let each = || draw.pick(&[vec![], vec![width]]);
    let fixed = Quantization { scale: x.alike(0.02), zero_point: bytes(&[]) };
    let (x, ours) = if draw.one_in(2) { x.quantize_dynamically()? } else { (x.quantize(fixed)?, fixed) };
    let theirs = Quantization { scale: draw.weights(&each()) * 0.01, zero_point: bytes(&each()) };
    let depth = shape[shape.len() - 1];
    let y = match draw.number(0..=3) {
        0 if shape.len() == 4 => {
            let filter = bytes(&[taps(draw, 2), vec![depth, width]].concat());
            let sums = x.integer_conv(filter, [ours.zero_point, theirs.zero_point], window(draw, 2), 1)?;
            (sums + bytes(&[width]).cast(DType::I32)).cast(DType::F32) * 1e-4
        }
        1 => bytes(&[256, 2]).dequantize(fixed)?.gather(x.cast(DType::I64), 0),
        _ => x.quantized_matmul(bytes(&[depth, width]), [ours, theirs])?,
    };
    tail(draw, y)
}

fn recurrent<'b>(draw: &Draw<'b>) -> Result<Value<'b>> {
    let (x, shape) = draw.value(3..=3);
    let width = draw.width();
    let kind = draw.number(0..=2);
    let first = [(); 2].map(|()| draw.operand(&[shape[1], width]).broadcast(x.size(1).concat_with([width as i64])));
    let inward = scaled_weights(draw, &[shape[2], 4 * width], shape[2]);
    let onward = scaled_weights(draw, &[width, 4 * width], width);
    let bias = draw.weights(&[4 * width]);
    let peepholes = draw.one_in(3).then(|| [draw.weights(&[width]); 3]);
    let coupled = draw.one_in(4);
    let lengths: Vec<i64> = (0..shape[1]).map(|_| draw.number(0..=shape[0]) as i64).collect();
    let lengths = draw.one_in(3).then(|| draw.builder.ints(&lengths));
    let step = |state: &[Value<'b>], slices: &[Value<'b>]| {
        let hidden = state[0];
        let memory = state[1];
        let sums = (slices[0].matmul(inward) + bias + hidden.matmul(onward)).split(1, Parts::Equal(4))?;
        let cell = LstmCell {
            activations: [&Value::sigmoid, &Value::tanh, &Value::tanh],
            peepholes,
            coupled,
            memory_limit: None,
        };
        let lstm = cell.step(Gates { input: sums[0], forget: sums[1], candidate: sums[2], output: sums[3] }, memory);
        let gru = hidden.gru_update(sums[0].sigmoid(), (sums[1] + sums[2].sigmoid() * memory).tanh());
        Ok([[lstm.hidden, lstm.memory, lstm.hidden], [gru, memory, gru], [sums[0].tanh(), hidden, memory]][kind]
            .to_vec())
    };
    let pass = |reverse| {
        let pass = Recurrence { sequences: &[x], first: &first, outputs_like: &first[..1], lengths, reverse };
        draw.builder.recur(pass, step).map(|(last, all)| draw.pick(&[all[0], all[0], last[0], last[1]]))
    };
    Ok(if draw.one_in(3) { pass(false)? + pass(true)? } else { pass(draw.one_in(2))? })
}

/// A loop as TensorFlow spells it, over part of a list.
fn list_loop<'b>(draw: &Draw<'b>) -> Result<Value<'b>> {
    let (x, shape) = draw.value(3..=3);
    let width = draw.width();
    let builder = draw.builder;
    let steps = x.to_list(0);
    let first = draw.weights(&[shape[1], width]);
    let weights = scaled_weights(draw, &[shape[2] + width, width], shape[2] + width);
    let activation = activation(draw);
    let start = draw.number(0..=1) as i64;
    let spared = draw.number(0..=2) as i64;
    let joins = draw.one_in(2);
    let body = |state: &[Value<'b>]| {
        let input =
            builder.apply(List::Get { item: steps.fact().item(), wraps: false }, &[steps, state[0], builder.int(-1)]);
        let apart = input.matmul(weights.slice(0, 0, shape[2] as i64)) + state[1];
        let sums = if joins { builder.concat(&[input, state[1]], 1).matmul(weights) } else { apart };
        Ok(vec![state[0] + 1, sums.activate(activation)])
    };
    Ok(builder.repeat(&[builder.int(start), first], |state| Ok(state[0].less(x.size(0) - spared)), body)?[1])
}
