//! Taking parts of a tensor by ranges, and writing to such parts.

use crate::builder::Value;
use crate::error::{Result, ensure};
use crate::graph::{Fact, common_dtype};
use crate::import::node::Node;
use crate::import::rule::{Rule, Values, rule, rule_many};
use crate::limits;
use crate::ops::{Parts, Slice, Update};
use crate::tensor::DType;

pub(super) const RULES: &[Rule] = &[
    rule(&["Slice"], slice),
    rule(&["StridedSlice"], |node| strided_slice(node, node.input(0)?)),
    rule(&["TensorStridedSliceUpdate"], |node| update_strided_slice(node, node.input(0)?)),
    rule(&["StridedSliceGrad"], strided_slice_grad),
    rule_many(&["Split"], split),
    rule_many(&["SplitV"], split_by_sizes),
    rule(&["Reverse", "ReverseV2"], reverse),
];

/// A size of -1 means "to the end". Unlike in a strided slice, a range that leaves the tensor is an error.
fn slice(node: Node) -> Result<Value> {
    let [x, starts, sizes] = node.inputs()?;
    node.declare_resized(x);
    check_bound_types(&[starts, sizes])?;
    let builder = node.builder();
    let rank = x.rank().or_else(|_| starts.known_size(0))?;
    ensure!(rank <= limits::RANK, "{} is not a start for each axis", starts.fact());
    starts.expect_dims("the starts", &[rank.into()])?;
    sizes.expect_dims("the sizes", &[rank.into()])?;
    let starts = starts.cast(DType::I64);
    let sizes = sizes.cast(DType::I64);
    let is_open = sizes.equal(-1);
    let room = x.shape() - starts;
    let ends = is_open.select(starts.alike(i64::MAX), starts + sizes);
    let sizes = is_open.select(room, sizes);
    for holds in [starts.greater_equal(0), sizes.greater_equal(0), sizes.less_equal(room)] {
        builder.require(holds, "the slice does not lie within the tensor");
    }
    let slice = Slice { axes: (0..rank as i64).collect(), steps: vec![1; rank] };
    let part = builder.apply(slice, &[x, starts, ends]);
    Ok(if part.fact().shape().is_some() { part } else { part.pinned_to(sizes) })
}

fn check_bound_types(bounds: &[Value]) -> Result<()> {
    let dtype = common_dtype(&bounds.iter().map(|bound| bound.fact()).collect::<Vec<_>>(), 1)?;
    ensure!(dtype.is_integer(), "the bounds of a slice must be integers, but they are {dtype}");
    Ok(())
}

/// One of the items between Python's square brackets.
#[derive(Clone, Copy)]
enum Subscript<'a> {
    Ellipsis,
    NewAxis,
    Index(Value<'a>),
    Range { start: Option<Value<'a>>, end: Option<Value<'a>>, step: i64 },
}

fn subscripts(node: Node<'_>) -> Result<Vec<Subscript<'_>>> {
    let mask = |name| node.attr_or::<i64>(name, 0);
    let open_start = mask("begin_mask")?;
    let open_end = mask("end_mask")?;
    let ellipsis = mask("ellipsis_mask")?;
    let new_axis = mask("new_axis_mask")?;
    let shrink = mask("shrink_axis_mask")?;
    let [_, starts, ends, steps] = node.inputs()?;
    check_bound_types(&[starts, ends, steps])?;
    let steps: Vec<i64> = node.known(3)?;
    ensure!(steps.len() <= limits::RANK, "{} strides are more than a tensor can have axes", steps.len());
    starts.expect_dims("like the strides, the starts", &[steps.len().into()])?;
    ends.expect_dims("like the strides, the ends", &[steps.len().into()])?;
    ensure!(ellipsis.count_ones() <= 1, "a slice may have only one ellipsis");
    let subscript = |(at, step): (i64, i64)| {
        let has = |mask: i64| mask >> at & 1 == 1;
        if has(ellipsis) || has(new_axis) {
            return Ok(if has(ellipsis) { Subscript::Ellipsis } else { Subscript::NewAxis });
        }
        if has(shrink) {
            ensure!(step > 0, "the stride of a single index must be positive, but it is {step}");
            return Ok(Subscript::Index(starts.gather(at, 0)));
        }
        let start = (!has(open_start)).then(|| starts.gather(at, 0));
        let end = (!has(open_end)).then(|| ends.gather(at, 0));
        Ok(Subscript::Range { start, end, step })
    };
    (0..).zip(steps).map(subscript).collect()
}

/// Axes after an ellipsis are counted from the end, so the rank need not be known.
fn strided_slice<'a>(node: Node<'a>, mut x: Value<'a>) -> Result<Value<'a>> {
    node.declare(Fact::any(x.dtype()));
    let builder = node.builder();
    let subscripts = subscripts(node)?;
    let rank = x.fact().rank();
    let used = subscripts.iter().filter(|item| matches!(item, Subscript::Index(_) | Subscript::Range { .. })).count();
    ensure!(rank.is_none_or(|rank| used <= rank), "{used} indices are too many for {}", x.fact());
    let mut sides = subscripts.split(|item| matches!(item, Subscript::Ellipsis)).map(<[_]>::to_vec);
    let head = sides.next().unwrap_or_default();
    let mut tail = sides.next().unwrap_or_default();
    tail.reverse();
    let mut slice = Slice { axes: Vec::new(), steps: Vec::new() };
    let mut starts = Vec::new();
    let mut ends = Vec::new();
    let mut new_axes = Vec::new();
    for (side, first, direction) in [(head, 0, 1), (tail, -1, -1)] {
        let mut axis = first;
        let mut result_axis = first;
        for item in side {
            match item {
                Subscript::Index(index) => {
                    x = x.gather(index, axis);
                    continue;
                }
                Subscript::NewAxis | Subscript::Ellipsis => new_axes.push(result_axis),
                Subscript::Range { start: None, end: None, step: 1 } if rank.is_some() => axis += direction,
                Subscript::Range { start, end, step } => {
                    starts.push(start.unwrap_or_else(|| builder.int(if step > 0 { 0 } else { i64::MAX })));
                    ends.push(end.unwrap_or_else(|| builder.int(if step > 0 { i64::MAX } else { i64::MIN })));
                    slice.axes.push(axis);
                    slice.steps.push(step);
                    axis += direction;
                }
            }
            result_axis += direction;
        }
    }
    if !starts.is_empty() {
        x = builder.apply(slice, &[x, builder.vector(&starts), builder.vector(&ends)]);
    }
    Ok(x.unsqueeze(&new_axes))
}

/// Slicing a tensor of the elements' numbers shows where the new values go.
fn update_strided_slice<'a>(node: Node<'a>, x: Value<'a>) -> Result<Value<'a>> {
    node.declare(x.fact().form());
    let places = strided_slice(node, node.builder().iota(x.count()).reshape(x.shape()))?;
    let values = node.input(4)?.broadcast(places.shape()).pinned_to(places.shape());
    Ok(x.flatten().scatter_rows(places, values, Update::Replace).reshape(x.shape()))
}

fn strided_slice_grad(node: Node) -> Result<Value> {
    update_strided_slice(node, node.builder().zeros(node.input(4)?.dtype(), node.input(0)?))
}

fn declare_parts(node: Node, x: Value) -> Result<usize> {
    let count = node.attr("num_split")?;
    ensure!((1..=limits::NODE_OUTPUTS).contains(&count), "the number of parts can't be {count}");
    (0..count).for_each(|_| node.declare_resized(x));
    Ok(count)
}

fn split(node: Node) -> Result<Values> {
    let x = node.input(1)?;
    let count = declare_parts(node, x)?;
    x.split(node.known(0)?, Parts::Equal(count))
}

fn split_by_sizes(node: Node) -> Result<Values> {
    let [x, sizes] = node.inputs()?;
    let count = declare_parts(node, x)?;
    let axis = node.known(2)?;
    ensure!(sizes.fact().len().unify(&count.into()).is_some(), "{count} parts can't have the sizes {}", sizes.fact());
    if sizes.fact().value().is_some() {
        return x.split(axis, Parts::Sizes(node.known(1)?));
    }
    let sizes = sizes.cast(DType::I64).unstack(0, count)?;
    let rest = sizes.iter().fold(x.size(axis) - 1, |rest, &size| rest - size);
    Ok(x.split_by(axis, &sizes.iter().map(|&size| size.equal(-1).select(rest, size)).collect::<Vec<_>>()))
}

/// The first version takes a flag for each axis, and the second a list of axes.
fn reverse(node: Node) -> Result<Value> {
    let x = node.input(0)?;
    node.declare(x.fact().form());
    let mut axes: Vec<i64> = node.known(1)?;
    if node.operator() == "Reverse" {
        x.fact().dims_of_rank(axes.len(), "the input")?;
        axes = (0..).zip(axes).filter(|&(_, flag)| flag != 0).map(|(axis, _)| axis).collect();
    }
    Ok(x.reverse(&axes))
}
