//! Conversions between floats and quantised integers, and their imitation in floats.

use crate::builder::Value;
use crate::error::{Result, ensure};
use crate::import::node::Node;
use crate::import::rule::{Rule, Values, rule, rule_many};
use crate::ops::{Reducer, Unary, quantized_range};
use crate::tensor::DType;

pub(super) const RULES: &[Rule] = &[
    rule(&["Dequantize"], dequantize),
    rule_many(&["QuantizeV2"], quantize),
    rule(&["FakeQuantWithMinMaxArgs"], fake_quant_by_attributes),
    rule(&["FakeQuantWithMinMaxVars", "FakeQuantWithMinMaxVarsPerChannel"], fake_quant_by_inputs),
    rule(
        &["QuantizeAndDequantize", "QuantizeAndDequantizeV2", "QuantizeAndDequantizeV3", "QuantizeAndDequantizeV4"],
        quantize_and_dequantize,
    ),
];

#[derive(Clone, Copy)]
enum Mode {
    MinCombined,
    MinFirst,
    Scaled,
}

fn mode(node: Node) -> Result<Mode> {
    node.choice("mode", &[("MIN_COMBINED", Mode::MinCombined), ("MIN_FIRST", Mode::MinFirst), ("SCALED", Mode::Scaled)])
}

/// The axis of input 0 that has a range for each of its indices, if any does.
fn channel_axis(node: Node) -> Result<Option<usize>> {
    let axis = node.attr_or("axis", -1)?;
    (axis != -1).then(|| node.input(0)?.axis(axis)).transpose()
}

/// The limits in inputs 1 and 2, shaped to broadcast with input 0.
fn given_range(node: Node<'_>) -> Result<[Value<'_>; 2]> {
    let [x, low, high] = node.inputs()?;
    Ok(match channel_axis(node)? {
        Some(axis) => {
            let rank = x.rank()? - axis;
            [low, high].map(|limit| limit.reshape(x.size(axis as i64).flatten()).with_rank(rank))
        }
        None => [low, high].map(Value::as_scalar),
    })
}

fn round_half_up(x: Value) -> Value {
    let floor = x.apply(Unary::Floor);
    floor + (x - floor).greater_equal(0.5).cast(x.dtype())
}

fn round_half_away(x: Value) -> Value {
    round_half_up(x.abs()) * x.apply(Unary::Sign)
}

fn round_half_even(x: Value) -> Value {
    x.apply(Unary::Round)
}

type Rounding = fn(Value) -> Value;

fn dequantize(node: Node) -> Result<Value> {
    let x = node.input(0)?;
    let dtype = node.attr_or("dtype", DType::F32)?;
    node.declare(x.fact().retyped(dtype));
    let (least, most) = quantized_range(x.dtype())?;
    let [low, high] = given_range(node)?;
    let narrow = f64::from(node.attr_or("narrow_range", false)?);
    let x = x.cast(DType::F32);
    let step = (high - low) / (most - least);
    let values = match mode(node)? {
        Mode::MinCombined => (x - least) * step + low,
        Mode::MinFirst => x * step + (low.equal(high).select(low, round_half_away(low / step) * step) - step * least),
        Mode::Scaled if least == 0.0 => x * (high / most),
        Mode::Scaled => x * (low / (least + narrow)).max(high / most),
    };
    Ok(values.cast(dtype))
}

/// The factor that takes a limit to a level, or the largest float if the two are not on the same side of zero.
fn factor_to(level: f64, limit: Value) -> Value {
    let largest = match limit.dtype() {
        DType::F64 => f64::MAX,
        _ => f32::MAX.into(),
    };
    (limit * level).greater(0.0).select(limit.alike(level) / limit, largest)
}

fn quantize(node: Node) -> Result<Values> {
    let x = node.input(0)?;
    let dtype = node.attr("T")?;
    node.declare(x.fact().retyped(dtype));
    let (least, most) = quantized_range(dtype)?;
    let [low, high] = given_range(node)?;
    let narrow = f64::from(node.attr_or("narrow_range", false)?);
    let to_even = node.choice("round_mode", &[("HALF_AWAY_FROM_ZERO", false), ("HALF_TO_EVEN", true)])?;
    ensure!(!to_even || matches!(mode(node)?, Mode::Scaled), "only the mode SCALED can round halves to even");
    let round: Rounding = if to_even { round_half_even } else { round_half_away };
    node.builder().require(low.less_equal(high), "the range's minimum is above its maximum");
    let least_width = low.abs().max(high.abs()).max(1.0) * node.attr_or("ensure_minimum_range", 0.01)?;
    let mut low = low.min(0.0);
    let mut high = high.max(low + least_width).max(0.0);
    let factor = (low.cast(DType::F64).alike(most - least) / (high - low).cast(DType::F64)).cast(DType::F32);
    let quantized = match mode(node)? {
        Mode::MinCombined => round_half_away((x.clamp(low, high) - low) * factor + least),
        Mode::MinFirst => round_half_away(x * factor) - (round_half_away(low * factor) - least),
        Mode::Scaled => {
            let factor = factor_to(least + narrow, low).min(factor_to(most, high));
            low = x.alike(least + narrow) / factor;
            high = x.alike(most) / factor;
            round(x.clamp(low, high) * factor)
        }
    };
    let [low, high] = if channel_axis(node)?.is_some() { [low, high].map(Value::flatten) } else { [low, high] };
    Ok(vec![quantized.clamp(least, most).cast(dtype), low, high])
}

fn fake_quant_by_attributes(node: Node) -> Result<Value> {
    let low = node.attr_or("min", -6.0)?;
    let high = node.attr_or("max", 6.0)?;
    ensure!(low < high, "the minimum, {low}, must be below the maximum, {high}");
    let x = node.input(0)?;
    fake_quant(node, x.alike(low), x.alike(high))
}

/// A range of 0 to 0, which a graph has before its first step of training, gives zeros.
fn fake_quant_by_inputs(node: Node) -> Result<Value> {
    let [x, low, high] = node.inputs()?;
    let rounded = fake_quant(node, low, high)?;
    let is_set = !(low.equal(0.0) & high.equal(0.0));
    let is_always_set = is_set.fact().value().is_some_and(|known| !known.bytes().contains(&0));
    Ok(if is_always_set { rounded } else { is_set.select(rounded, 0.0).with_gradient_of(is_set.select(rounded, x)) })
}

/// Rounds to evenly spaced levels, in a range that is shifted so that 0 is one of them.
fn fake_quant<'a>(node: Node<'a>, low: Value<'a>, high: Value<'a>) -> Result<Value<'a>> {
    let bits = node.attr_or::<i64>("num_bits", 8)?;
    ensure!((2..=16).contains(&bits), "the number of bits must be from 2 to 16, but it is {bits}");
    let least = f64::from(node.attr_or("narrow_range", false)?);
    let most = f64::from((1 << bits) - 1);
    let step = (high - low) / (most - least);
    let factor = low.alike(most - least) / (high - low);
    let zero = round_half_away((-low / step + least).clamp(least, most));
    let x = node.input(0)?;
    let given = [low, high];
    let low = (-zero + least) * step;
    let high = (-zero + most) * step;
    let levels_below_zero = (-low * factor + 0.5).apply(Unary::Floor);
    let shifted = x.clamp(low, high) - low;
    // The two ways differ at ties, and TensorFlow's operators don't all take the same.
    let levels = if node.operator() == "FakeQuantWithMinMaxVars" { shifted / step } else { shifted * factor };
    Ok(straight_through((levels - levels_below_zero + 0.5).apply(Unary::Floor) * step, x, [low, high], given))
}

/// The gradient passes the rounding by. It goes to `x` within the range, and beyond it to the limit that was given.
fn straight_through<'a>(
    rounded: Value<'a>,
    x: Value<'a>,
    [low, high]: [Value<'a>; 2],
    given: [Value<'a>; 2],
) -> Value<'a> {
    rounded.with_gradient_from(&[x, low.stop_gradient(), high.stop_gradient(), given[0], given[1]], |_, parts| {
        Ok(parts[0].less(parts[1]).select(parts[3], parts[0].greater(parts[2]).select(parts[4], parts[0])))
    })
}

fn quantize_and_dequantize(node: Node) -> Result<Value> {
    let x = node.input(0)?;
    node.declare(x.fact().form());
    let is_signed = node.attr_or("signed_input", true)?;
    let bits = node.attr_or_known("num_bits", 3)?.unwrap_or(8i64);
    ensure!((1..62).contains(&bits), "the number of bits must be from 1 to 61, but it is {bits}");
    let count = (1i64 << bits) as f64;
    let narrow = f64::from(node.attr_or("narrow_range", false)?);
    let (least, most) = if is_signed { (narrow - count / 2.0, count / 2.0 - 1.0) } else { (0.0, count - 1.0) };
    let round: Rounding =
        node.choice("round_mode", &[("HALF_TO_EVEN", round_half_even as Rounding), ("HALF_UP", round_half_up)])?;
    let stated = [node.attr_or("input_min", 0.0)?, node.attr_or("input_max", 0.0)?];
    let is_given = node.attr_or("range_given", node.operator() == "QuantizeAndDequantizeV3")?;
    let [low, high] = match node.optional(1) {
        Some(_) if is_given => given_range(node)?,
        None if is_given => stated.map(|limit| x.alike(limit)),
        _ => measured_range(node)?,
    };
    if is_given {
        node.builder().require(low.less_equal(high), "the range's minimum is above its maximum");
    }
    let from_low = factor_to(least, low);
    let from_high = factor_to(most, high);
    let by_low = from_low.less(from_high);
    let step = by_low.select(low / least, high / most);
    let clamped =
        if is_given { x.clamp(by_low.select(low, step * least), by_low.select(step * most, high)) } else { x };
    let rounded = round(clamped * from_low.min(from_high)) * step;
    if !is_given || node.operator() != "QuantizeAndDequantizeV4" {
        return Ok(rounded.with_gradient_of(x));
    }
    // TensorFlow gives only the ranges of channels a gradient.
    let limits = if channel_axis(node)?.is_some() { [low, high] } else { [low, high].map(Value::stop_gradient) };
    Ok(straight_through(rounded, x, [low, high], limits))
}

fn measured_range(node: Node<'_>) -> Result<[Value<'_>; 2]> {
    let x = node.input(0)?;
    let extremes = [Reducer::Min, Reducer::Max];
    let Some(channels) = channel_axis(node)? else { return Ok(extremes.map(|extreme| x.reduce_all(extreme))) };
    let others: Vec<i64> = (0..x.rank()? as i64).filter(|&axis| axis != channels as i64).collect();
    Ok(extremes.map(|extreme| x.reduce(extreme, &others, true)))
}
