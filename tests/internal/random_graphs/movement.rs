//! Operators that move values, and the arithmetic on shapes that steers them.

use super::draw::{Draw, Pattern};
use crate::builder::Value;
use crate::error::Result;
use crate::ops::{Coordinates, Interpolation, Pad, Parts, Resize, Slice, Target, Tile};
use crate::tensor::DType;

pub(super) const PATTERNS: &[Pattern] =
    &[transpose, transpose, reshape, slice, pad, concat, split, gather, repeat, shuffle, resize, list];

fn transpose<'b>(draw: &Draw<'b>) -> Result<Value<'b>> {
    let (x, shape) = draw.value(2..=5);
    Ok(match draw.number(0..=3) {
        0 => x.transpose(&draw.order(shape.len())),
        1 => x.channels_last(shape.len() - 2),
        _ => x.channels_first(shape.len() - 2),
    })
}

fn reshape<'b>(draw: &Draw<'b>) -> Result<Value<'b>> {
    let (x, shape) = draw.value(1..=4);
    let rank = shape.len();
    let axis = draw.number(0..=shape.len() - 1) as i64;
    let sizes = |order: Vec<usize>| order.into_iter().map(|axis| x.size(axis as i64)).collect::<Vec<_>>();
    Ok(match draw.number(0..=4) {
        0 => x.merge_axes(axis, draw.number(axis as usize + 1..=rank) as i64),
        1 => x.unsqueeze(&[draw.axis(rank + 1)]),
        2 => x.reshape(draw.builder.vector(&sizes(draw.order(rank)))),
        3 => draw.inner(x.flatten())?.reshape(x.shape()),
        _ => x.reshape(x.shape().cast(DType::I32).slice(0, 0, axis).cast(DType::I64).concat_with([-1])),
    })
}

fn slice<'b>(draw: &Draw<'b>) -> Result<Value<'b>> {
    let (x, shape) = draw.value(1..=5);
    let axis = draw.axis(shape.len());
    let step = draw.pick(&[1, 1, 1, 2, -1, -2]);
    let end = |usual: [i64; 4]| match draw.number(0..=5) {
        0 => x.size(axis).flatten() / 2,
        1 => x.size(draw.axis(shape.len())).flatten() - 1,
        _ => draw.builder.ints(&[draw.pick(&usual)]),
    };
    let low = end([0, 1, -3, i64::MIN]);
    let high = end([i64::MAX, i64::MAX, -1, 3]);
    let bounds = if step > 0 { [x, low, high] } else { [x, high, low] };
    Ok(draw.builder.apply(Slice { axes: vec![axis], steps: vec![step] }, &bounds))
}

fn pad<'b>(draw: &Draw<'b>) -> Result<Value<'b>> {
    let (x, shape) = draw.value(1..=4);
    let kind = draw.pick(&[Pad::Constant, Pad::Constant, Pad::Edge, Pad::Reflect, Pad::Symmetric, Pad::Wrap]);
    let amount =
        |&size: &usize| if size < 3 { 0 } else { draw.pick(&[0, 0, 0, 1, 2, -i64::from(kind == Pad::Constant)]) };
    let amounts: Vec<i64> = shape.iter().chain(&shape).map(amount).collect();
    Ok(draw.builder.apply(kind, &[x, draw.builder.ints(&amounts), draw.operand(&[])]))
}

fn concat<'b>(draw: &Draw<'b>) -> Result<Value<'b>> {
    let (x, shape) = draw.value(1..=5);
    let others = (0..draw.number(0..=2)).map(|_| draw.pick(&[draw.operand(&shape).broadcast(x.shape()), x, -x]));
    Ok(draw.builder.concat(&others.chain([x]).collect::<Vec<_>>(), draw.axis(shape.len())))
}

fn split<'b>(draw: &Draw<'b>) -> Result<Value<'b>> {
    let (x, shape) = draw.value(1..=5);
    let axis = draw.axis(shape.len());
    let parts = x.split(axis, draw.pick(&[Parts::Equal(2), Parts::Uneven(2), Parts::Sizes(vec![1, -1])]))?;
    Ok(draw.pick(&[parts[0], draw.inner(parts[1])?, draw.builder.concat(&[parts[1], parts[0]], axis)]))
}

fn gather<'b>(draw: &Draw<'b>) -> Result<Value<'b>> {
    let (x, shape) = draw.value(1..=5);
    let axis = draw.number(0..=shape.len() - 1);
    let all = draw.builder.iota(x.size(axis as i64));
    let size = shape[axis];
    let indices = match draw.number(0..=2) {
        1 if size > 0 => draw.builder.int(draw.axis(size)),
        2 if size > 0 => draw.builder.ints(&[(); 3].map(|()| draw.axis(size))),
        _ => draw.pick(&[all, all.reverse(&[0])]),
    };
    Ok(x.gather(indices, axis as i64))
}

fn repeat<'b>(draw: &Draw<'b>) -> Result<Value<'b>> {
    let (x, shape) = draw.value(1..=4);
    let repeats: Vec<i64> = shape.iter().map(|_| draw.pick(&[1, 1, 1, 2])).collect();
    Ok(match draw.one_in(2) {
        true => draw.builder.apply(Tile, &[x, draw.builder.ints(&repeats)]),
        false => draw.operand(&shape).broadcast(x.shape()),
    })
}

fn shuffle<'b>(draw: &Draw<'b>) -> Result<Value<'b>> {
    let x = draw.value(4..=4).0.channels_first(2);
    let parts = [draw.builder.int(2), draw.builder.int(draw.shape(x)?[1] as i64 / 2)];
    Ok(draw.inner(x.split_axis(1, &parts))?.transpose(&[0, 2, 1, 3, 4]).reshape(x.shape()))
}

fn resize<'b>(draw: &Draw<'b>) -> Result<Value<'b>> {
    let resize = Resize {
        axes: draw.pick(&[vec![1, 2], vec![2, 3], vec![-1, 1]]),
        target: Target::Sizes,
        coordinates: draw.pick(&[Coordinates::HalfPixel, Coordinates::Asymmetric, Coordinates::AlignCorners]),
        interpolation: draw.pick(&[Interpolation::Linear, Interpolation::Cubic(-0.5), Interpolation::Box]),
        antialias: false,
        excludes_outside: false,
    };
    let sizes = draw.builder.ints(&[(); 2].map(|()| draw.number(1..=9) as i64));
    Ok(draw.builder.apply(resize, &[draw.value(4..=4).0.tanh().max(-0.5), sizes]))
}

fn list<'b>(draw: &Draw<'b>) -> Result<Value<'b>> {
    let (x, shape) = draw.value(1..=4);
    let axis = if draw.one_in(2) { 0 } else { draw.axis(shape.len()) };
    Ok(x.to_list(axis).list_stack(axis).reshape(x.shape()))
}
