//! Operators that read or change a shape, or make a tensor from one.

use crate::builder::Value;
use crate::error::{Result, ensure};
use crate::graph::{Dim, Fact, resolve_axis};
use crate::import::node::Node;
use crate::import::rule::{Rule, Values, rule, rule_many};
use crate::ops::List;
use crate::ops::Range;
use crate::tensor::{DType, Tensor};

pub(super) const RULES: &[Rule] = &[
    rule(&["Shape"], |node| Ok(node.input(0)?.shape().cast(size_type(node)?))),
    rule_many(&["ShapeN"], shape_n),
    rule(&["Size"], |node| Ok(node.input(0)?.count().cast(size_type(node)?))),
    rule(&["Rank"], |node| Ok(node.input(0)?.shape().size(0).cast(DType::I32))),
    rule(&["Reshape"], |node| node.inputs().map(|[x, shape]| x.reshape(shape))),
    rule(&["EnsureShape"], ensure_shape),
    rule(&["Squeeze"], squeeze),
    rule(&["ExpandDims"], expand_dims),
    rule(&["Transpose"], transpose),
    rule(&["ConjugateTranspose"], |node| Ok(transpose(node)?.conjugate())),
    rule(&["BroadcastTo"], broadcast_to),
    rule(&["BroadcastArgs"], broadcast_args),
    rule_many(&["BroadcastGradientArgs"], broadcast_gradient_args),
    rule(&["Fill"], fill),
    rule(&["Empty"], empty),
    rule(&["ZerosLike"], zeros_like),
    rule(&["OnesLike"], |node| node.inputs().map(|[x]| x.alike(1).broadcast(x.shape()))),
    rule(&["Range"], range),
    rule(&["LinSpace"], lin_space),
    rule(&["DataFormatDimMap"], map_axes),
    rule(&["DataFormatVecPermute"], permute_sizes),
];

fn size_type(node: Node) -> Result<DType> {
    node.attr_or("out_type", DType::I32)
}

fn shape_n(node: Node) -> Result<Values> {
    let dtype = size_type(node)?;
    Ok(node.all_inputs()?.into_iter().map(|x| x.shape().cast(dtype)).collect())
}

fn ensure_shape(node: Node) -> Result<Value> {
    let x = node.input(0)?;
    // A shape of open rank is no list of sizes, and asks for nothing.
    let Ok(sizes) = node.attr::<Vec<i64>>("shape") else { return Ok(x) };
    let wanted = Fact::new(x.dtype(), sizes.iter().map(|&size| Dim::from((size >= 0).then_some(size))));
    ensure!(wanted.admits(&x.fact()), "the input must be {wanted}, but it is {}", x.fact());
    let builder = node.builder();
    let message = format!("the input must be {wanted}");
    builder.require(x.shape().size(0).equal(sizes.len() as i64), &message);
    let mut shape = vec![builder.ints(&[])];
    for (axis, &size) in (0..).zip(&sizes) {
        shape.push(if size < 0 { x.size(axis) } else { builder.int(size) });
        builder.require(x.size(axis).equal(shape[shape.len() - 1]) | builder.int(size).less(0), &message);
    }
    Ok(x.pinned_to(builder.vector(&shape)))
}

fn squeeze(node: Node) -> Result<Value> {
    let x = node.input(0)?;
    let mut axes: Vec<i64> = node.attr_or("squeeze_dims|axis", Vec::new())?;
    if axes.is_empty() {
        node.declare(Fact::any(x.dtype()));
        for (axis, dim) in (0..).zip(x.dims()?) {
            if !dim.is_at_least(2) && x.known_size(axis)? == 1 {
                axes.push(axis);
            }
        }
    }
    Ok(x.squeeze(&axes))
}

fn expand_dims(node: Node) -> Result<Value> {
    let x = node.input(0)?;
    node.declare(Fact::of_rank(x.dtype(), x.fact().rank().map(|rank| rank + 1)));
    Ok(x.unsqueeze(&[node.known(1)?]))
}

fn transpose(node: Node) -> Result<Value> {
    let x = node.input(0)?;
    node.declare_resized(x);
    let order: Vec<i64> = node.known(1)?;
    Ok(x.transpose(&order.iter().map(|&axis| resolve_axis(axis, order.len())).collect::<Result<Vec<_>>>()?))
}

fn broadcast_to(node: Node) -> Result<Value> {
    let [x, shape] = node.inputs()?;
    node.builder().require(x.shape().count().less_equal(shape.count()), "the input has more axes than the shape");
    Ok(x.broadcast(shape).pinned_to(shape))
}

/// Two shapes with ones put before the shorter.
fn aligned_shapes(node: Node<'_>) -> Result<[Value<'_>; 2]> {
    let [a, b] = node.inputs()?;
    let rank = a.size(0).max(b.size(0));
    let [a, b] = [a, b].map(|shape| {
        let ones = shape.alike(1).broadcast((rank - shape.size(0)).flatten());
        node.builder().concat(&[ones, shape], 0)
    });
    node.builder().require(a.equal(b) | a.equal(1) | b.equal(1), "the two shapes don't broadcast");
    Ok([a, b])
}

fn broadcast_args(node: Node) -> Result<Value> {
    aligned_shapes(node).map(|[a, b]| a.equal(1).select(b, a))
}

/// For each shape, the axes along which it is repeated. Equal shapes have none, not even those of size 1.
fn broadcast_gradient_args(node: Node) -> Result<Values> {
    let [a, b] = aligned_shapes(node)?;
    let has_same_rank = node.input(0)?.size(0).equal(node.input(1)?.size(0));
    let differ = !(a.equal(b).all() & has_same_rank);
    Ok([a, b].map(|shape| (shape.equal(1) & differ).positions().cast(a.dtype())).into())
}

fn fill(node: Node) -> Result<Value> {
    node.ignore("index_type");
    let [shape, value] = node.inputs()?;
    Ok(value.as_scalar().broadcast(shape))
}

fn empty(node: Node) -> Result<Value> {
    node.ignore("init");
    Ok(node.builder().zeros(node.attr("dtype")?, node.input(0)?))
}

fn range(node: Node) -> Result<Value> {
    let [start, limit, step] = node.inputs()?;
    let is_ahead = match step.fact().value().map(Tensor::float).transpose()? {
        Some(step) if step > 0.0 => start.less_equal(limit),
        _ => step.greater(0).select(start.less_equal(limit), limit.less_equal(start)),
    };
    node.builder().require(is_ahead, "the step of a range leads away from its limit");
    node.emit(Range)
}

fn lin_space(node: Node) -> Result<Value> {
    let [start, stop, count] = node.inputs()?;
    let dtype = start.dtype();
    let start = start.widened();
    let stop = stop.widened();
    node.builder().require(count.greater(0), "the number of values must be positive");
    let numbers = node.builder().iota(count);
    let last = (count.cast(DType::I64) - 1).max(1);
    let step = (stop - start) / last.cast(start.dtype());
    Ok(numbers.equal(last).select(stop, start + step * numbers.cast(start.dtype())).cast(dtype))
}

/// The letters of the two layouts that a node converts between.
fn layouts(node: Node) -> Result<[String; 2]> {
    Ok([node.attr_or("src_format", "NHWC".to_owned())?, node.attr_or("dst_format", "NCHW".to_owned())?])
}

/// Where each letter of one layout is in the other.
fn places_in(layout: &str, letters: &str) -> Result<Vec<i64>> {
    let places: Vec<i64> = letters.chars().filter_map(|letter| layout.find(letter)).map(|at| at as i64).collect();
    ensure!(places.len() == letters.len() && places.len() == layout.len(), "{layout:?} and {letters:?} differ in axes");
    Ok(places)
}

fn map_axes(node: Node) -> Result<Value> {
    let [from, to] = layouts(node)?;
    let axes = node.input(0)?;
    Ok(axes.alike(&places_in(&to, &from)?[..]).gather(axes, 0))
}

/// The input has a size, or a pair of them, for all axes or for the spatial ones alone.
fn permute_sizes(node: Node) -> Result<Value> {
    let mut layouts = layouts(node)?;
    let sizes = node.input(0)?;
    node.declare(sizes.fact().form());
    if sizes.known_size(0)? + 2 == layouts[0].len() {
        layouts.iter_mut().for_each(|layout| layout.retain(|letter| !"NC".contains(letter)));
    }
    ensure!(sizes.known_size(0)? == layouts[0].len(), "{} doesn't fit the layout {:?}", sizes.fact(), layouts[0]);
    Ok(sizes.gather(&places_in(&layouts[0], &layouts[1])?[..], 0))
}

fn zeros_like(node: Node) -> Result<Value> {
    let x = node.input(0)?;
    Ok(if x.dtype() == DType::Sequence { x.apply(List::Zeroed) } else { x.builder().zeros(x.dtype(), x.shape()) })
}
