//! Operators that cut a tensor, or add to its borders.

use super::shape::ints_operand;
use crate::builder::Value;
use crate::error::{Error, Pending, Result, ensure};
use crate::import::node::Node;
use crate::import::rule::{Rule, Values, rule, rule_many};
use crate::ops::{Binary, Pad, Parts, Slice};
use crate::tensor::DType;

pub(super) const RULES: &[Rule] = &[
    rule(&["Slice"], slice),
    rule_many(&["Split"], split),
    rule(&["Pad"], pad),
    rule(&["CenterCropPad"], center_crop_pad),
    rule(&["Trilu"], trilu),
];

fn slice(node: Node) -> Result<Value> {
    let x = node.input(0)?;
    let builder = node.builder();
    node.declare_resized(x);
    let mut starts = ints_operand(node, "starts", 1)?;
    let ends = ints_operand(node, "ends", 2)?;
    let axes: Vec<i64> = match node.attr_or_known("axes", 3)? {
        Some(axes) => axes,
        None => (0..starts.fact().elements()?.ok_or(Error::not_yet_known(Pending::Shape))?.len() as i64).collect(),
    };
    let steps: Vec<i64> = node.known_optional(4)?.unwrap_or_else(|| vec![1; axes.len()]);
    let start_inside = starts.fact().elements()?.is_some_and(|starts| starts.iter().all(|at| at.is_at_least(-1)));
    if steps.iter().any(|&step| step < 0) && !start_inside {
        // Going backwards from before the first element, ONNX takes that element, where Python takes none.
        starts = starts.cast(DType::I64).max(builder.int(0) - x.shape().gather(&axes[..], 0));
    }
    Ok(builder.apply(Slice { axes, steps }, &[x, starts, ends]))
}

fn split(node: Node) -> Result<Values> {
    let x = node.input(0)?;
    let axis = node.attr_or("axis", 0)?;
    let count = node.output_count();
    let asked = node.attr_optional::<usize>("num_outputs")?;
    ensure!(asked.is_none_or(|asked| asked == count), "`num_outputs` is not the number of outputs, {count}");
    let sizes: Option<Vec<i64>> = match node.nonempty(1).map(|sizes| sizes.cast(DType::I64)) {
        Some(sizes) if sizes.fact().value().is_none() => return Ok(x.split_by(axis, &sizes.unstack(0, count)?)),
        Some(sizes) => Some(sizes.known_value()?.ints()?),
        None => node.attr_optional("split")?,
    };
    let parts = match (sizes, asked) {
        (Some(sizes), _) if !sizes.is_empty() => {
            ensure!(sizes.len() == count, "there are {} sizes for {count} outputs", sizes.len());
            ensure!(sizes.iter().all(|&size| size >= 0), "the sizes {sizes:?} are negative");
            Parts::Sizes(sizes)
        }
        (_, Some(count)) => Parts::Uneven(count),
        _ => Parts::Equal(count),
    };
    x.split(axis, parts)
}

fn pad(node: Node) -> Result<Value> {
    let x = node.input(0)?;
    let builder = node.builder();
    node.declare_resized(x);
    let modes = [("constant", Pad::Constant), ("reflect", Pad::Reflect), ("edge", Pad::Edge), ("wrap", Pad::Wrap)];
    let mut amounts = ints_operand(node, "pads|paddings", 1)?;
    if let Some(axes) = node.known_optional::<Vec<i64>>(3)? {
        amounts = on_all_axes(x, &axes, amounts)?;
    }
    let fill = match node.attr_optional::<f64>("value")? {
        Some(number) => x.alike(number),
        None => node.nonempty(2).unwrap_or_else(|| builder.zero(x.dtype())),
    };
    Ok(builder.apply(node.choice("mode", &modes)?, &[x, amounts, fill]))
}

/// The amounts of padding for all axes, from those for some.
fn on_all_axes<'a>(x: Value<'a>, axes: &[i64], amounts: Value<'a>) -> Result<Value<'a>> {
    let rank = x.rank()?;
    let count = axes.len();
    let builder = x.builder();
    ensure!(amounts.known_size(0)? == 2 * count, "{count} axes can't be padded by {}", amounts.fact());
    let mut picks = vec![-1; 2 * rank];
    for (index, &axis) in axes.iter().enumerate() {
        let axis = x.axis(axis)?;
        ensure!(picks[axis] < 0, "axis {axis} is listed twice");
        picks[axis] = index as i64;
        picks[rank + axis] = (count + index) as i64;
    }
    Ok(builder.vector(&[amounts, builder.int(0)]).gather(&picks[..], 0))
}

fn center_crop_pad(node: Node) -> Result<Value> {
    let [x, sizes] = node.inputs()?;
    node.declare_resized(x);
    let axes = node.attr_or("axes", (0..x.rank()? as i64).collect::<Vec<_>>())?;
    ensure!(sizes.known_size(0)? == axes.len(), "there are {} axes, but the sizes are {}", axes.len(), sizes.fact());
    let growth = sizes.cast(DType::I64) - x.shape().gather(&axes[..], 0);
    // Rounding towards zero leaves the odd element to the end, for padding and cropping alike.
    let before = growth.binary(Binary::Div, 2);
    Ok(x.pad(on_all_axes(x, &axes, node.builder().vector(&[before, growth - before]))?))
}

fn trilu(node: Node) -> Result<Value> {
    let x = node.input(0)?;
    let builder = node.builder();
    ensure!(x.fact().rank().is_none_or(|rank| rank >= 2), "the input must have two axes or more: {}", x.fact());
    let places = builder.diagonals(x.matrix_size());
    let edge = node.optional(1).map_or_else(|| builder.int(0), Value::as_scalar);
    let is_kept = if node.attr_or("upper", true)? { places.greater_equal(edge) } else { places.less_equal(edge) };
    Ok(is_kept.select(x, builder.zero(x.dtype())))
}
