//! Changes of element type, and of how elements are stored.

use crate::builder::Value;
use crate::error::{Result, bail, ensure};
use crate::import::attributes::Attribute;
use crate::import::node::Node;
use crate::import::rule::{Rule, rule};
use crate::ops::text::{FormatNumbers, Notation, Padding, ParseNumbers};
use crate::ops::{Bitcast, Coding, PackCodes, Unary, UnpackCodes};
use crate::tensor::{DType, Tensor};

pub(super) const RULES: &[Rule] = &[
    rule(&["Cast"], |node| cast(node, target(node)?)),
    rule(&["CastLike"], |node| cast(node, node.input(1)?.dtype())),
    rule(&["BitCast"], bit_cast),
    rule(&["Pack"], pack),
    rule(&["Unpack"], unpack),
];

#[derive(Clone, Copy)]
enum Rounding {
    Up,
    Down,
    Nearest,
}

/// Before opset 6 the type was given by name.
fn target(node: Node) -> Result<DType> {
    use DType::*;
    let floats = [("FLOAT", F32), ("DOUBLE", F64), ("FLOAT16", F16), ("BOOL", Bool)];
    let signed = [("INT8", I8), ("INT16", I16), ("INT32", I32), ("INT64", I64)];
    let unsigned = [("UINT8", U8), ("UINT16", U16), ("UINT32", U32), ("UINT64", U64)];
    match node.attr("to")? {
        Attribute::Bytes(_) => node.choice("to", &[floats, signed, unsigned].concat()),
        _ => node.attr("to"),
    }
}

fn cast(node: Node, dtype: DType) -> Result<Value> {
    let x = node.input(0)?;
    let saturates = node.attr_or("saturate", true)?;
    let roundings = [("up", Rounding::Up), ("down", Rounding::Down), ("nearest", Rounding::Nearest)];
    let rounding = node.choice("round_mode", &roundings)?;
    let x = match (x.dtype(), dtype) {
        (DType::String, DType::String) => x,
        (_, DType::String) => to_text(x)?,
        (DType::String, DType::I64 | DType::U64 | DType::F32) => x.apply(ParseNumbers(dtype)),
        (DType::String, _) => x.apply(ParseNumbers(DType::F64)),
        _ => x,
    };
    let Some((least, greatest)) = dtype.narrow_range().filter(|_| dtype.is_float() && dtype != x.dtype()) else {
        return Ok(x.cast(dtype));
    };
    let x = x.cast(if x.dtype() == DType::F64 { DType::F64 } else { DType::F32 });
    let x = if dtype == DType::F8E8M0 { x.abs() } else { x };
    let x = if saturates { x.clamp(least, greatest) } else { x };
    Ok(if dtype == DType::F8E8M0 { power_of_two(x, rounding) } else { x }.cast(dtype))
}

/// The standard fixes only the words for special values; the eight digits are ONNX Runtime's.
fn to_text(x: Value) -> Result<Value> {
    let format =
        FormatNumbers { notation: Notation::General, precision: 8, width: 0, padding: Padding::SpacesBefore, plus: "" };
    if !x.dtype().is_float() {
        return Ok(x.cast(if x.dtype() == DType::U64 { DType::U64 } else { DType::I64 }).apply(format));
    }
    let word = |word: &str| Tensor::from_strings(&[], [word]).map(|word| x.builder().constant(word));
    let infinity = x.greater(0.0).select(word("INF")?, word("-INF")?);
    Ok(x.apply(Unary::IsNan).select(word("NaN")?, x.apply(Unary::IsInf).select(infinity, x.apply(format))))
}

fn power_of_two(x: Value, rounding: Rounding) -> Value {
    let nearest = x.cast(DType::F8E8M0).cast(x.dtype());
    match rounding {
        Rounding::Up => nearest.less(x).select(nearest * 2.0, nearest),
        Rounding::Down => nearest.greater(x).select(nearest * 0.5, nearest),
        Rounding::Nearest => nearest,
    }
}

fn bit_cast(node: Node) -> Result<Value> {
    let x = node.input(0)?;
    let dtype = node.attr::<DType>("to")?;
    ensure!(x.dtype().bits() == dtype.bits(), "{} and {dtype} differ in width", x.dtype());
    // The bits above a narrow element differ with its sign, and a cast to a narrow integer sets them.
    let unsigned = match dtype.bits() {
        Some(2) => DType::U2,
        Some(4) => DType::U4,
        _ => return Ok(x.apply(Bitcast(dtype))),
    };
    let pattern = x.apply(Bitcast(DType::U8)).cast(unsigned);
    Ok(if dtype.is_float() { pattern.apply(Bitcast(dtype)) } else { pattern.cast(dtype) })
}

fn coding(node: Node) -> Result<Coding> {
    match (node.attr_optional::<usize>("bits")?, node.attr_optional("radix")?, node.attr_optional("group_size")?) {
        (Some(bits @ 1..=8), None, None) => Coding::new(1 << bits, 1),
        (None, Some(radix), Some(group)) => Coding::new(radix, group),
        _ => bail!("it needs either `bits`, from 1 to 8, or both `radix` and `group_size`"),
    }
}

fn pack(node: Node) -> Result<Value> {
    let axis = node.attr_or("axis", -1)?;
    let pack = PackCodes(coding(node)?, node.attr_or("output_type", DType::U8)?);
    Ok(node.input(0)?.move_axis(axis, -1).apply(pack).move_axis(-1, axis))
}

fn unpack(node: Node) -> Result<Value> {
    let axis = node.attr_or("axis", -1)?;
    let [words, count] = node.inputs()?;
    Ok(node.builder().apply(UnpackCodes(coding(node)?), &[words.move_axis(axis, -1), count]).move_axis(-1, axis))
}
