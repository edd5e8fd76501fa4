//! XLA's operators, which jax2tf wrote before it wrote StableHLO, and which decoders use to update their caches.

use bytes::Bytes;
use prost::Message;

use crate::builder::Value;
use crate::error::{Error, Result, ensure};
use crate::graph::Fact;
use crate::import::common::{check_distinct, einsum};
use crate::import::node::Node;
use crate::import::rule::{Rule, Values, rule, rule_many};
use crate::ops::{Pad, Padding, Transpose, Update, Window};
use crate::tensor::DType;

mod proto {
    include!("../../../../proto/generated/xla.rs");
}

pub(super) const RULES: &[Rule] = &[
    rule(&["XlaDot", "XlaDotV2"], dot),
    rule(&["XlaConv", "XlaConvV2"], conv),
    rule(&["XlaEinsum"], einsum),
    rule(&["XlaDynamicSlice"], dynamic_slice),
    rule(&["XlaDynamicUpdateSlice"], dynamic_update_slice),
    rule(&["XlaGather"], gather),
    rule(&["XlaPad"], pad),
    rule(&["XlaSharding"], sharding),
    rule_many(&["XlaOptimizationBarrier"], |node| node.all_inputs()),
];

fn axes<T: Message + Default>(node: Node) -> Result<T> {
    T::decode(node.attr::<Bytes>("dimension_numbers")?).map_err(|error| Error::invalid(error).at("`dimension_numbers`"))
}

/// Axes of a tensor of this rank, none of them twice.
fn checked_axes(axes: &[i64], rank: usize) -> Result<Vec<usize>> {
    ensure!(axes.iter().all(|&axis| axis >= 0), "an axis is negative in {axes:?}");
    check_distinct(axes, rank)?;
    Ok(axes.iter().map(|&axis| axis as usize).collect())
}

/// The first two inputs in the type of their product.
fn factors(node: Node<'_>) -> Result<[Value<'_>; 2]> {
    node.ignore("LhsT|RhsT|precision_config");
    let dtype = node.attr_or("preferred_element_type", node.input(0)?.dtype())?;
    node.declare(Fact::any(dtype));
    Ok(node.inputs()?.map(|factor| factor.cast(dtype)))
}

/// The result has the batch axes, then the other axes of the left operand, then those of the right.
fn dot(node: Node) -> Result<Value> {
    let [left, right] = factors(node)?;
    let axes: proto::DotAxes = axes(node)?;
    let pair_up = axes.left_batch.len() == axes.right_batch.len() && axes.left_summed.len() == axes.right_summed.len();
    ensure!(pair_up, "the operands must have as many batch axes, and as many contracted axes, as each other");
    let left_paired = checked_axes(&[&axes.left_batch[..], &axes.left_summed].concat(), left.rank()?)?;
    let right_paired = checked_axes(&[&axes.right_batch[..], &axes.right_summed].concat(), right.rank()?)?;

    let letters: Vec<char> = ('a'..='z').chain('A'..='Z').collect();
    ensure!(left.rank()? + right.rank()? <= letters.len(), "the operands have too many axes");
    let left_letters = &letters[..left.rank()?];
    let mut right_letters = letters[left.rank()?..][..right.rank()?].to_vec();
    for (&ours, &theirs) in left_paired.iter().zip(&right_paired) {
        right_letters[theirs] = left_letters[ours];
    }
    let mut result: String = left_paired[..axes.left_batch.len()].iter().map(|&axis| left_letters[axis]).collect();
    result.extend(left_letters.iter().filter(|letter| !right_letters.contains(letter)));
    result.extend(right_letters.iter().filter(|letter| !left_letters.contains(letter)));
    let equation = format!("{},{}->{result}", String::from_iter(left_letters), String::from_iter(right_letters));
    node.builder().einsum(&equation, &[left, right])
}

fn conv(node: Node) -> Result<Value> {
    let [x, filter] = factors(node)?;
    if node.attr_or("batch_group_count", 1i64)? != 1 {
        return Err(Error::unsupported("a `batch_group_count` above 1, as gradients have it, is not supported"));
    }
    let axes: proto::ConvolutionAxes = axes(node)?;
    let count = axes.input_spatial.len();
    let order = |parts: [&[i64]; 3]| {
        ensure!(parts.concat().len() == count + 2, "the operands and the result must have the same spatial axes");
        checked_axes(&parts.concat(), count + 2)
    };
    let mut x = x.transpose(&order([&[axes.input_batch], &axes.input_spatial, &[axes.input_channels]])?);
    let filter = filter.transpose(&order([&axes.filter_spatial, &[axes.filter_inputs], &[axes.filter_outputs]])?);
    let places = order([&[axes.output_batch], &axes.output_spatial, &[axes.output_channels]])?;

    let amounts: Vec<i64> = node.known(3)?;
    let spacings: Vec<usize> = node.known(4)?;
    ensure!(amounts.len() == 2 * count && spacings.len() == count, "the padding and dilation must cover {count} axes");
    let mut sides = Vec::new();
    for (axis, (&[before, after], &spacing)) in amounts.as_chunks().0.iter().zip(&spacings).enumerate() {
        // The window takes the padding, and what it can't express is done first.
        x = pad_axis(x, axis + 1, [before.min(0), after.min(0)], spacing.saturating_sub(1), x.alike(0.0))?;
        sides.push((before.max(0) as usize, after.max(0) as usize));
    }
    let window = Window { strides: node.known(2)?, dilations: node.known(5)?, padding: Padding::Explicit(sides) };
    Ok(x.conv(filter, window, node.known(6)?).transpose(&Transpose(places).inverse().0))
}

/// Puts `between` copies of `fill` between neighbours, and then pads. A negative amount crops.
fn pad_axis<'a>(x: Value<'a>, axis: usize, sides: [i64; 2], between: usize, fill: Value<'a>) -> Result<Value<'a>> {
    let builder = x.builder();
    let padded = |x: Value<'a>, axis: usize, [before, after]: [i64; 2]| -> Result<Value<'a>> {
        let rank = x.rank()?;
        let mut amounts = vec![0; 2 * rank];
        amounts[axis] = before;
        amounts[rank + axis] = after;
        Ok(builder.apply(Pad::Constant, &[x, builder.ints(&amounts), fill]))
    };
    let mut x = x;
    if between > 0 {
        let [first, extra] = [axis, between].map(|number| number as i64);
        let spread = padded(x.unsqueeze(&[first + 1]), axis + 1, [0, extra])?;
        x = spread.merge_axes(first, first + 2).slice(first, 0, -extra);
    }
    if sides == [0, 0] { Ok(x) } else { padded(x, axis, sides) }
}

fn pad(node: Node) -> Result<Value> {
    let [mut x, fill] = node.inputs()?;
    node.declare_resized(x);
    let before: Vec<i64> = node.known(2)?;
    let after: Vec<i64> = node.known(3)?;
    let between: Vec<usize> = node.known(4)?;
    let rank = x.rank()?;
    ensure!([before.len(), after.len(), between.len()] == [rank; 3], "the padding must cover {rank} axes");
    for axis in 0..rank {
        x = pad_axis(x, axis, [before[axis], after[axis]], between[axis], fill)?;
    }
    Ok(x)
}

/// Moves the starts of a slice so that all of it lies in `x`.
fn clamped_starts<'a>(x: Value<'a>, starts: Value<'a>, sizes: Value<'a>) -> Result<Value<'a>> {
    let sizes = sizes.expect_along("the slice's sizes", x.shape(), 0)?;
    let starts = starts.cast(DType::I64).expect_along("the starts", x.shape(), 0)?;
    x.builder().require(sizes.greater_equal(0) & sizes.less_equal(x.shape()), "the slice is larger than the tensor");
    Ok(starts.min(x.shape() - sizes).max(0))
}

fn dynamic_slice(node: Node) -> Result<Value> {
    let [x, starts, sizes] = node.inputs()?;
    node.declare_resized(x);
    let sizes = sizes.cast(DType::I64);
    let starts = clamped_starts(x, starts, sizes)?;
    let ends = starts + sizes;
    let mut part = x;
    for axis in 0..x.rank()? as i64 {
        part = part.slice(axis, starts.gather(axis, 0), ends.gather(axis, 0));
    }
    Ok(part.reshape(sizes))
}

fn dynamic_update_slice(node: Node) -> Result<Value> {
    let [x, update, starts] = node.inputs()?;
    node.declare(x.fact().form());
    let starts = clamped_starts(x, starts, update.shape())?;
    let line = |axis| node.builder().iota(update.size(axis)) + starts.gather(axis, 0);
    let lines: Values = (0..x.rank()? as i64).map(line).collect();
    Ok(if lines.is_empty() { update } else { x.scatter_nd(node.builder().lattice(&lines), update, Update::Replace) })
}

/// Takes a slice at each index. It is built with the indices' axes first and the slices' last, and then transposed.
fn gather(node: Node) -> Result<Value> {
    let [x, indices, sizes] = node.inputs()?;
    node.declare(Fact::any(x.dtype()));
    node.ignore("indices_are_sorted");
    let axes: proto::GatherAxes = axes(node)?;
    if !axes.operand_batch.is_empty() {
        return Err(Error::unsupported("batch axes of the operand are not supported"));
    }
    let indexed = checked_axes(&axes.indexed, x.rank()?)?;
    ensure!(!indexed.is_empty(), "the indices have no components");
    let sizes = sizes.cast(DType::I64).expect_along("the slice's sizes", x.shape(), 0)?;
    let indices = if axes.components == indices.rank()? as i64 { indices.unsqueeze(&[-1]) } else { indices };
    let components = indices.cast(DType::I64).unstack(axes.components, indexed.len())?;
    let batch_rank = indices.rank()? - 1;

    // Along the axes without an index, all slices start at 0.
    let others: Vec<usize> = (0..x.rank()?).filter(|axis| !indexed.contains(axis)).collect();
    let mut source = x;
    for &axis in &others {
        source = source.slice(axis as i64, 0, sizes.gather(axis as i64, 0));
    }
    let mut coordinates = Vec::new();
    for (number, (&axis, starts)) in indexed.iter().zip(components).enumerate() {
        let size = sizes.gather(axis as i64, 0);
        let starts = starts.min(x.size(axis as i64) - size).max(0).with_rank(batch_rank + indexed.len());
        coordinates.push(starts + node.builder().iota(size).with_rank(indexed.len() - number));
    }
    let order = [indexed, others].concat();
    let slices = source.transpose(&order).gather_nd(node.builder().points(&coordinates));
    let Transpose(back) = Transpose(order).inverse();
    let in_order: Vec<usize> = (0..batch_rank).chain(back.iter().map(|axis| batch_rank + axis)).collect();
    let collapsed = checked_axes(&axes.collapsed, x.rank()?)?;
    let slices = slices.transpose(&in_order);
    let squeezed: Vec<i64> = collapsed.iter().map(|axis| (batch_rank + axis) as i64).collect();
    let slices = if squeezed.is_empty() { slices } else { slices.squeeze(&squeezed) };

    let rank = batch_rank + x.rank()? - collapsed.len();
    let offsets = checked_axes(&axes.offsets, rank)?;
    ensure!(batch_rank + offsets.len() == rank, "each axis of a slice must be collapsed, or be one of the result's");
    let places: Vec<usize> = (0..rank).filter(|axis| !offsets.contains(axis)).chain(offsets.iter().copied()).collect();
    Ok(slices.transpose(&Transpose(places).inverse().0))
}

fn sharding(node: Node) -> Result<Value> {
    node.ignore("sharding|unspecified_dims");
    node.input(0)
}
