//! Moves the transposes that bring channels first down the graph, until they meet the ones that bring them last.

use std::cmp::Ordering;

use super::editor::Rule;
use super::term::Term;
use crate::builder::Value;
use crate::graph::{Dim, mark_axes, resolve_axis};
use crate::ops::{
    ArgExtreme, Concat, Conv, ConvTranspose, IntegerConv, MatMul, Normalize, Pad, QuantizeDynamically, Reduce, Resize,
    ShapeOf, Slice, Softmax, Split, Transpose,
};

pub(super) const RULES: &[Rule] = &[
    Rule::One(merge),
    Rule::One(into_product),
    Rule::One(past_element_wise),
    Rule::One(past_concat),
    Rule::One(past_axis_operator),
    Rule::One(past_reduce),
    Rule::One(past_shuffle),
    Rule::One(shape_before),
    Rule::Many(past_split),
    Rule::Many(past_dynamic_quantization),
];

fn merge(term: Term) -> Option<Value> {
    let outer = term.op::<Transpose>()?;
    let x = term.input(0);
    let inner = x.op::<Transpose>()?;
    Some(x.input(0).value().transpose(&outer.after(inner).0))
}

/// A product reads a transposed matrix where it lies. Its left operand is not worth it if the weights can be packed.
fn into_product(term: Term) -> Option<Value> {
    let mut product = *term.op::<MatMul>()?;
    let mut inputs = term.input_values();
    let swaps_last_two = |side: &usize| {
        let order = term.input(*side).op::<Transpose>().map_or(&[][..], |transpose| &transpose.0);
        let rank = order.len();
        rank >= 2 && order.iter().copied().eq((0..rank - 2).chain([rank - 1, rank - 2]))
    };
    let side = (0..2).filter(|_| !term.input(1).is_constant()).find(swaps_last_two)?;
    product.transpose_a ^= side == 0;
    product.transpose_b ^= side == 1;
    inputs[side] = term.input(side).input(0).value();
    Some(term.builder().apply(product, &inputs))
}

/// The transposition that moves the last axis to second place, for tensors of one rank.
#[derive(Clone, Copy)]
struct ChannelsFirst(usize);

impl ChannelsFirst {
    fn of(term: Term) -> Option<Self> {
        let order = &term.op::<Transpose>()?.0;
        Some(Self(order.len())).filter(|layout| layout.0 >= 3 && *order == layout.order())
    }

    fn order(self) -> Vec<usize> {
        [0, self.0 - 1].into_iter().chain(1..self.0 - 1).collect()
    }

    fn inverse(self) -> Vec<usize> {
        Transpose(self.order()).inverse().0
    }

    /// Where an axis is before the transposition.
    fn axis(self, axis: i64) -> Option<i64> {
        Some(self.order()[resolve_axis(axis, self.0).ok()?] as i64)
    }

    fn axes(self, axes: &[i64]) -> Option<Vec<i64>> {
        axes.iter().map(|&axis| self.axis(axis)).collect()
    }

    /// An operand as it would be with its channels last.
    fn undo(self, term: Term) -> Option<Value> {
        let missing = self.0.checked_sub(term.rank()?)?;
        if missing > 0 && term.fact().len().is(1) {
            return Some(term.value());
        }
        Some(term.value().unsqueeze(&(0..missing as i64).collect::<Vec<_>>()).transpose(&self.inverse()))
    }

    /// With three axes the transposition is its own inverse, so operands could hand it back and forth for ever. It goes
    /// on only away from a convolution.
    fn could_bounce<'e>(self, moved: Term<'e>, operands: impl Iterator<Item = Term<'e>>) -> bool {
        let mut rivals = operands.filter(|operand| Self::of(*operand).is_none() && !operand.is_constant());
        self.0 == 3 && rivals.any(|rival| follows_convolution(rival, 4) || !follows_convolution(moved.input(0), 4))
    }

    fn redo(self, value: Value) -> Value {
        value.transpose(&self.order())
    }
}

/// Whether a value surely has its channels last.
fn follows_convolution(term: Term, depth: usize) -> bool {
    term.op::<Conv>().is_some()
        || term.op::<IntegerConv>().is_some()
        || term.op::<ConvTranspose>().is_some()
        || (depth > 0 && term.is_element_wise() && term.inputs().any(|input| follows_convolution(input, depth - 1)))
}

fn past_element_wise(term: Term) -> Option<Value> {
    let result = term.is_element_wise().then(|| term.dims()).flatten()?;
    // An operand that is only broadcast would turn a small transposition into a large one.
    let is_broadcast = |dims: &[Dim]| dims.iter().zip(&result).any(|(own, full)| own.is(1) && !full.is(1));
    let leads = |input: &Term| input.dims().is_some_and(|dims| dims.len() == result.len() && !is_broadcast(&dims));
    let (moved, layout) = term.inputs().filter(leads).find_map(|input| Some((input, ChannelsFirst::of(input)?)))?;
    if layout.could_bounce(moved, term.inputs().filter(leads)) {
        return None;
    }
    let inputs: Vec<Value> = term.inputs().map(|input| layout.undo(input)).collect::<Option<_>>()?;
    Some(layout.redo(term.redo(&inputs)?))
}

fn past_concat(term: Term) -> Option<Value> {
    let axis = term.op::<Concat>()?.axis;
    let transposed: Vec<_> = term.inputs().filter_map(|input| Some((input, ChannelsFirst::of(input)?))).collect();
    let (moved, layout) = *transposed.first()?;
    match (2 * transposed.len()).cmp(&term.inputs().count()) {
        Ordering::Less => return None,
        Ordering::Equal if layout.could_bounce(moved, term.inputs()) => return None,
        _ => {}
    }
    let inputs: Vec<Value> = term.inputs().map(|input| layout.undo(input)).collect::<Option<_>>()?;
    Some(layout.redo(term.builder().concat(&inputs, layout.axis(axis)?)))
}

/// Operators that keep the rank, and need only be told of other axes.
fn past_axis_operator(term: Term) -> Option<Value> {
    let layout = ChannelsFirst::of(term.inputs().next()?)?;
    let builder = term.builder();
    let mut inputs = term.input_values();
    inputs[0] = term.input(0).input(0).value();
    let moved = if let Some(slice) = term.op::<Slice>() {
        builder.apply(Slice { axes: layout.axes(&slice.axes)?, ..slice.clone() }, &inputs)
    } else if let Some(&softmax) = term.op::<Softmax>() {
        inputs[0].apply(Softmax { axis: layout.axis(softmax.axis)?, ..softmax })
    } else if let Some(normalize) = term.op::<Normalize>() {
        inputs[0].apply(Normalize { axes: layout.axes(&normalize.axes)?, ..*normalize })
    } else if let Some(resize) = term.op::<Resize>() {
        builder.apply(Resize { axes: layout.axes(&resize.axes)?, ..resize.clone() }, &inputs)
    } else if let Some(&search) = term.op::<ArgExtreme>() {
        inputs[0].apply(ArgExtreme { axis: layout.axis(search.axis)?, ..search })
    } else {
        term.op::<Pad>()?;
        let sides = [0, layout.0]
            .into_iter()
            .flat_map(|side| layout.inverse().into_iter().map(move |axis| (side + axis) as i64));
        inputs[1] = inputs[1].flatten().gather(&sides.collect::<Vec<_>>()[..], 0);
        term.redo(&inputs)?
    };
    Some(layout.redo(moved))
}

fn past_reduce(term: Term) -> Option<Value> {
    let reduce = term.op::<Reduce>()?;
    let layout = ChannelsFirst::of(term.input(0))?;
    let axes = reduce.axes.clone().unwrap_or_else(|| (0..layout.0 as i64).collect());
    let moved = term.input(0).input(0).value().reduce(reduce.reducer, &layout.axes(&axes)?, reduce.keep_axes);
    if reduce.keep_axes {
        return Some(layout.redo(moved));
    }
    let marks = mark_axes(&axes, layout.0).ok()?;
    let kept: Vec<usize> =
        layout.order().into_iter().zip(marks).filter_map(|(axis, gone)| (!gone).then_some(axis)).collect();
    Some(
        moved.transpose(&kept.iter().map(|axis| kept.iter().filter(|other| *other < axis).count()).collect::<Vec<_>>()),
    )
}

fn past_split(term: Term) -> Option<Vec<Value>> {
    let split = term.op::<Split>()?;
    let layout = ChannelsFirst::of(term.input(0))?;
    let parts = term.input(0).input(0).value().split(layout.axis(split.axis)?, split.parts.clone()).ok()?;
    Some(parts.into_iter().map(|part| layout.redo(part)).collect())
}

/// Splitting the channels into groups, swapping the two axes and joining them again only reorders the channels.
fn past_shuffle(term: Term) -> Option<Value> {
    let swapped =
        term.viewed().filter(|swapped| swapped.op::<Transpose>().is_some_and(|order| order.0 == [0, 2, 1, 3, 4]))?;
    let grouped = swapped.input(0);
    let dims = term.dims()?;
    let x = grouped.viewed().filter(|x| x.dims().as_ref() == Some(&dims))?;
    let layout = ChannelsFirst::of(x)?;
    let parts = grouped.dims()?;
    let groups = parts[1].known()?;
    let size = parts[2].known()?;
    let channels = groups.checked_mul(size).filter(|&channels| channels <= 1 << 16)?;
    let splits_channels = dims[1].is(channels) && parts[0] == dims[0] && parts[3..] == dims[2..];
    let order =
        splits_channels.then(|| (0..channels).map(|at| at % groups * size + at / groups).collect::<Vec<_>>())?;
    Some(layout.redo(x.input(0).value().gather(&order[..], -1)))
}

/// Asking for a shape must not keep a transposition alive.
fn shape_before(term: Term) -> Option<Value> {
    let x = term.op::<ShapeOf>().map(|_| term.input(0))?;
    let order: Vec<i64> = x.op::<Transpose>()?.0.iter().map(|&axis| axis as i64).collect();
    Some(x.input(0).value().shape().gather(&order[..], 0))
}

fn past_dynamic_quantization(term: Term) -> Option<Vec<Value>> {
    let layout = term.op::<QuantizeDynamically>().and_then(|_| ChannelsFirst::of(term.input(0)))?;
    let (bytes, quantization) = term.input(0).input(0).value().quantize_dynamically().ok()?;
    Some(vec![layout.redo(bytes), quantization.scale, quantization.zero_point])
}
