//! Makes a dilated convolution of one that TensorFlow has wrapped in moves from space to the batch and back.

use super::editor::Rule;
use super::term::Term;
use crate::builder::Value;
use crate::graph::{Op, resolve_axis};
use crate::ops::{BatchToSpace, Conv, Padding, SpaceToBatch, Squeeze, Unsqueeze, Window};
use crate::tensor::DType;

pub(super) const RULES: &[Rule] = &[Rule::One(dilate)];

fn dilate(term: Term) -> Option<Value> {
    let BatchToSpace(block) = term.op()?;
    // A convolution along one axis runs on images that are given a second one.
    let (product, unit_axis) = peel(term.input(0).sole()?, |Squeeze(axes)| axes)?;
    let Conv { window, groups } = product.sole()?.op()?;
    let (blocks, added_axis) = peel(product.input(0), |Unsqueeze(axes)| axes)?;
    let axes = block.len() + usize::from(unit_axis.is_some());
    let is_plain = *window == Window::dense(axes, Padding::none(axes));
    if !is_plain || added_axis != unit_axis || blocks.op() != Some(&SpaceToBatch(block.clone())) {
        return None;
    }
    let x = blocks.input(0).value().of_rank(block.len() + 2);
    let amounts = net_padding(blocks.input(1), term.input(1));
    let (x, mut pairs) = match amounts {
        Ok(pairs) => (x, pairs),
        Err(amounts) => (x.pad(amounts.transpose(&[1, 0]).pad([0, 1, 0, 1]).flatten()), vec![(0, 0); block.len()]),
    };
    let mut dilations = block.clone();
    if let Some(axis) = unit_axis {
        dilations.insert(axis as usize - 1, 1);
        pairs.insert(axis as usize - 1, (0, 0));
    }
    let window = Window { dilations, ..Window::dense(axes, Padding::Explicit(pairs)) };
    let unit_axes = unit_axis.as_slice();
    Some(x.unsqueeze(unit_axes).conv(product.input(1).value(), window, *groups).squeeze(unit_axes))
}

/// Looks through an operator that adds or removes one spatial axis of an image, if there is one, and gives that axis.
fn peel<T: Op>(term: Term<'_>, axes: fn(&T) -> &Vec<i64>) -> Option<(Term<'_>, Option<i64>)> {
    let Some(op) = term.op::<T>() else { return Some((term, None)) };
    let (&[axis], rank) = (&axes(op)[..], term.rank()?.max(term.input(0).rank()?)) else { return None };
    let axis = resolve_axis(axis, rank).ok().filter(|axis| (1..rank - 1).contains(axis))?;
    Some((term.input(0), Some(axis as i64)))
}

/// What is padded and not cropped again: as a convolution's own padding if it can be that, and else as `[axes, 2]`.
fn net_padding<'e>(padded: Term<'e>, cropped: Term<'e>) -> Result<Vec<(usize, usize)>, Value<'e>> {
    let amounts = padded.value().cast(DType::I64) - cropped.value().cast(DType::I64);
    let pair = |pair: &[i64]| Some((pair[0].try_into().ok()?, pair[1].try_into().ok()?));
    amounts.fact().value().and_then(|known| known.ints().ok()?.chunks(2).map(pair).collect()).ok_or(amounts)
}
