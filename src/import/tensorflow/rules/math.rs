//! Element-wise arithmetic and elementary functions.

use bytes::Bytes;

use crate::builder::Value;
use crate::error::{Result, ensure};
use crate::import::common::fold;
use crate::import::node::Node;
use crate::import::rule::{Rule, rule};
use crate::ops::{AddLists, Binary, Bitcast, Unary};
use crate::tensor::DType;

pub(super) const RULES: &[Rule] = &[
    rule(&["Add", "AddV2"], add),
    rule(&["AddN", "AccumulateNV2"], add_n),
    rule(&["Sub"], |node| node.emit(Binary::Sub)),
    rule(&["Mul"], |node| node.emit(Binary::Mul)),
    rule(&["Div", "RealDiv"], |node| node.emit(Binary::Div)),
    rule(&["FloorDiv"], |node| node.emit(Binary::FloorDiv)),
    rule(&["TruncateDiv"], truncate_div),
    rule(&["Mod", "TruncateMod"], |node| node.emit(Binary::Rem)),
    rule(&["FloorMod"], floor_mod),
    rule(&["Pow"], pow),
    rule(&["Maximum"], |node| fold(node, Binary::Max)),
    rule(&["Minimum"], |node| fold(node, Binary::Min)),
    rule(&["Atan2"], |node| node.emit(Binary::Atan2)),
    rule(&["SquaredDifference"], squared_difference),
    rule(&["DivNoNan"], |node| zero_where_zero(node, 1, |x, y| x / y)),
    rule(&["MulNoNan"], |node| {
        Ok(zero_where_zero(node, 1, |x, y| x * y)?.with_gradient_from(&node.inputs::<2>()?, |_, x| Ok(x[0] * x[1])))
    }),
    rule(&["Xdivy"], |node| zero_where_zero(node, 0, |x, y| x / y)),
    rule(&["Xlogy"], |node| times_logarithm(node, |x, y| x * y.log())),
    rule(&["Xlog1py"], |node| times_logarithm(node, |x, y| x * y.apply(Unary::Log1p))),
    rule(&["ClipByValue"], |node| node.inputs().map(|[x, low, high]| x.min(high).max(low))),
    rule(&["Round", "Rint"], |node| node.emit(Unary::Round)),
    rule(&["Reciprocal", "Inv"], |node| node.emit(Unary::Reciprocal)),
    rule(&["Square"], |node| Ok(node.input(0)?.square())),
    rule(&["Rsqrt"], |node| node.emit(Unary::Rsqrt)),
    rule(&["Erfc"], |node| node.emit(Unary::Erfc)),
    rule(&["Cast"], cast),
    rule(&["Bitcast"], |node| node.emit(Bitcast(node.attr("type")?))),
    rule(&["Complex"], |node| as_stated(node, "Tout", node.input(0)?.with_imaginary(node.input(1)?))),
    rule(&["Real"], |node| as_stated(node, "Tout", node.input(0)?.real())),
    rule(&["Imag"], |node| as_stated(node, "Tout", node.input(0)?.imaginary())),
    rule(&["ComplexAbs"], |node| as_stated(node, "Tout", node.input(0)?.abs())),
    rule(&["Angle"], angle),
    rule(&["Conj"], |node| Ok(node.input(0)?.conjugate())),
];

fn add(node: Node) -> Result<Value> {
    match node.input(0)?.dtype() {
        DType::String => Ok(node.builder().join_strings(&node.inputs::<2>()?, Bytes::new())),
        _ => node.emit(Binary::Add),
    }
}

fn add_n(node: Node) -> Result<Value> {
    node.ignore("shape");
    let first = node.input(0)?;
    if first.dtype().is_container() {
        return Ok(node.all_inputs()?[1..]
            .iter()
            .fold(first, |sum, &term| node.builder().apply(AddLists, &[sum, term])));
    }
    first.require_same_shapes(&node.all_inputs()?[1..], "the terms")?;
    fold(node, Binary::Add)
}

fn truncate_div(node: Node) -> Result<Value> {
    let quotient = node.emit(Binary::Div)?;
    if quotient.dtype().is_integer() {
        return Ok(quotient);
    }
    Ok(quotient.less(0.0).select(quotient.apply(Unary::Ceil), quotient.apply(Unary::Floor)))
}

/// A remainder of zero has the sign of the dividend.
fn floor_mod(node: Node) -> Result<Value> {
    let rest = node.emit(Binary::FloorMod)?;
    if !rest.dtype().is_float() {
        return Ok(rest);
    }
    Ok(rest.equal(0.0).select(node.input(0)? * 0.0, rest).with_gradient_of(rest))
}

fn pow(node: Node) -> Result<Value> {
    let exponent = node.input(1)?;
    if exponent.dtype().is_integer() {
        node.builder().require(exponent.greater_equal(0), "integers can't be raised to negative powers");
    }
    node.emit(Binary::Pow)
}

fn squared_difference(node: Node) -> Result<Value> {
    let difference = node.emit(Binary::Sub)?;
    Ok(difference.conjugate() * difference)
}

type Formula = for<'a> fn(Value<'a>, Value<'a>) -> Value<'a>;

/// The formula's value, but 0 wherever one of the two inputs is, whatever the other holds.
fn zero_where_zero<'a>(node: Node<'a>, input: usize, formula: Formula) -> Result<Value<'a>> {
    let [x, y] = node.inputs()?;
    let is_zero = node.input(input)?.equal(0.0);
    // The gradient of zero that goes back through the formula there must not meet an infinity.
    Ok(is_zero.select(x.alike(0.0), formula(x, is_zero.select(y.alike(1.0), y))))
}

/// Where `x` is 0 the gradient by it is still the logarithm.
fn times_logarithm<'a>(node: Node<'a>, formula: Formula) -> Result<Value<'a>> {
    let [x, y] = node.inputs()?;
    let product = zero_where_zero(node, 0, formula)?;
    Ok(product.with_gradient_from(&[product, x, y.stop_gradient()], move |_, parts| {
        let x = parts[1];
        let y = parts[2];
        Ok(parts[0] + x * x.equal(0.0).select(formula(x.alike(1.0), y), 0.0))
    }))
}

fn cast(node: Node) -> Result<Value> {
    let x = node.input(0)?;
    let dtype = node.attr::<DType>("DstT")?;
    let truncates = node.attr_or("Truncate", false)?;
    let excess = x.dtype().fraction_digits().zip(dtype.fraction_digits()).and_then(|(from, to)| from.checked_sub(to));
    Ok(match excess {
        _ if dtype == DType::Bool => x.real().cast(dtype),
        _ if x.dtype().is_float() && dtype.is_integer() => float_to_integer(x, dtype),
        Some(bits @ 1..) if truncates && x.dtype().is_complex() => {
            without_low_bits(x.real(), bits).with_imaginary(without_low_bits(x.imaginary(), bits)).cast(dtype)
        }
        Some(bits @ 1..) if truncates && !x.dtype().is_short_float() => without_low_bits(x, bits).cast(dtype),
        _ => x.cast(dtype),
    })
}

/// TensorFlow leaves values out of range open. Its vector code, which casts all but the last few values of a tensor,
/// saturates at the bounds of 8- and 16-bit integers.
fn float_to_integer(x: Value, dtype: DType) -> Value {
    let (least, greatest): (f64, f64) = match dtype {
        DType::I8 => (i8::MIN.into(), i8::MAX.into()),
        DType::U8 => (0.0, u8::MAX.into()),
        DType::I16 => (i16::MIN.into(), i16::MAX.into()),
        DType::U16 => (0.0, u16::MAX.into()),
        _ => return x.cast(dtype),
    };
    x.widened().clamp(least, greatest).cast(dtype)
}

fn without_low_bits(x: Value, bits: u32) -> Value {
    let pattern = x.apply(Bitcast(if x.dtype() == DType::F64 { DType::I64 } else { DType::I32 }));
    x.apply(Unary::IsNan).select(x, (pattern & (-1i64 << bits)).apply(Bitcast(x.dtype()))).with_gradient_of(x)
}

fn angle(node: Node) -> Result<Value> {
    let x = node.input(0)?;
    as_stated(node, "Tout", x.imaginary().binary(Binary::Atan2, x.real()))
}

/// Checks a result whose type follows from the input's against the type that the node states.
pub(super) fn as_stated<'a>(node: Node<'a>, attribute: &str, result: Value<'a>) -> Result<Value<'a>> {
    let stated = node.attr_or(attribute, result.dtype())?;
    ensure!(stated == result.dtype(), "the result is {}, but the node says {stated}", result.dtype());
    Ok(result)
}
