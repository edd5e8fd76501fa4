//! Between floats and quantised values.

use crate::builder::{Quantization, Value};
use crate::error::{Error, Result, ensure};
use crate::import::attributes::Attribute;
use crate::import::node::Node;
use crate::import::rule::{Rule, Values, rule, rule_many};
use crate::ops::{DequantizeBlocks, DequantizeBlockwise};
use crate::tensor::DType;

pub(super) const RULES: &[Rule] = &[
    rule(&["QuantizeLinear", "com.microsoft.QuantizeLinear"], quantize),
    rule(&["DequantizeLinear", "com.microsoft.DequantizeLinear"], dequantize),
    rule_many(&["DynamicQuantizeLinear"], quantize_dynamically),
    rule(&["DequantizePacked"], dequantize_packed),
];

/// The scale at this input and the zero point at the next, for values of this type. Single numbers lose their axes.
pub(super) fn quantization(node: Node, index: usize, dtype: DType) -> Result<Quantization> {
    scale_and_zero_point(node, [index, index + 1], dtype)
}

/// Like [`quantization`], where the operator allows only one scale and one zero point.
pub(super) fn single_quantization(node: Node, index: usize, dtype: DType) -> Result<Quantization> {
    quantization(node, index, dtype)?.map(|part| {
        let fact = part.fact();
        let is_single = fact.len().unify(&1.into()).is_some();
        ensure!(is_single, "inputs {index} and {} must be one scale and one zero point, but one is {fact}", index + 1);
        Ok(part.as_scalar())
    })
}

pub(super) fn scale_and_zero_point(node: Node, [scale, zero_point]: [usize; 2], dtype: DType) -> Result<Quantization> {
    Ok(Quantization { scale: simplified(node.input(scale)?)?, zero_point: self::zero_point(node, zero_point, dtype)? })
}

pub(super) fn zero_point(node: Node, index: usize, dtype: DType) -> Result<Value> {
    node.optional(index).map_or_else(|| Ok(node.builder().zero(dtype)), simplified)
}

fn simplified(x: Value) -> Result<Value> {
    Ok(if x.rank()? == 0 || x.fact().len().is(1) { x.as_scalar() } else { x })
}

fn quantize(node: Node) -> Result<Value> {
    let x = node.input(0)?;
    let scale = node.input(1)?;
    let asked = optional_type(node, "output_dtype")?;
    let given = node.optional(2).map(Value::dtype);
    let dtype = given.or(asked).unwrap_or(DType::U8);
    ensure!(asked.is_none_or(|asked| asked == dtype), "`output_dtype` is not the zero point's type, {dtype}");
    node.declare(x.fact().retyped(dtype));
    let usual = Some(scale.dtype()).filter(|dtype| matches!(dtype, DType::F16 | DType::BF16));
    let precision = optional_type(node, "precision")?.or(usual).unwrap_or(DType::F32);
    ensure!(precision.is_float(), "the precision must be a float type, but it is {precision}");
    let saturates = node.attr_or("saturate", true)? || !dtype.is_float();
    aligned(node, x, dtype, |x, quantization| {
        if saturates && precision == DType::F32 {
            return x.quantize(quantization);
        }
        let steps = x.cast(precision) / quantization.scale.cast(precision);
        match saturates {
            true => steps.quantize_steps(quantization.zero_point),
            false => Ok(steps.offset_by(quantization.zero_point).cast(dtype)),
        }
    })
}

fn dequantize(node: Node) -> Result<Value> {
    let [x, scale] = node.inputs()?;
    let usual = Some(scale.dtype()).filter(|dtype| !dtype.is_narrow_float());
    let dtype = optional_type(node, "output_dtype")?.or(usual).filter(|dtype| dtype.is_float());
    let dtype = dtype.ok_or_else(|| Error::invalid("`output_dtype` or else the scale must have a wide float type"))?;
    node.declare(x.fact().retyped(dtype));
    if let Some(weights) = dequantize_blocked_weights(node, x)? {
        return Ok(weights.cast(dtype));
    }
    Ok(aligned(node, x, x.dtype(), Value::dequantize)?.cast(dtype))
}

/// A constant matrix in blocks stays one operator, so that a layer can keep its codes.
fn dequantize_blocked_weights<'a>(node: Node<'a>, codes: Value<'a>) -> Result<Option<Value<'a>>> {
    let block = node.attr_or("block_size", 0usize)?;
    let Some(shape) = codes.fact().value().map(|codes| codes.shape().to_vec()) else { return Ok(None) };
    let are_constant = (1..=2).filter_map(|index| node.optional(index)).all(|part| part.fact().value().is_some());
    if block == 0 || shape.len() != 2 || !are_constant || !DequantizeBlockwise::takes_codes(codes.dtype()) {
        return Ok(None);
    }
    let Quantization { scale, zero_point } = quantization(node, 1, codes.dtype())?;
    if scale.rank()? == 0 || zero_point.dtype() != codes.dtype() {
        return Ok(None);
    }
    let axis = codes.axis(node.attr_or("axis", 1)?)?;
    let decode = DequantizeBlockwise { axis, len: shape[axis], block, is_packed: false, may_round_inputs: false };
    Ok(Some(node.builder().apply(decode, &[codes, scale.cast(DType::F32), zero_point.cast(DType::F32)])))
}

/// Converts `x` by the node's scale and zero point, whether for all, by axis or by block, in shapes that broadcast.
fn aligned<'a>(
    node: Node<'a>,
    x: Value<'a>,
    dtype: DType,
    convert: impl Fn(Value<'a>, Quantization<'a>) -> Result<Value<'a>>,
) -> Result<Value<'a>> {
    let axis = node.attr_or("axis", 1)?;
    let block = node.attr_or("block_size", 0usize)?;
    let quantization = quantization(node, 1, dtype)?;
    if block == 0 || quantization.scale.rank()? == 0 {
        return convert(x, quantization.map(|part| by_slice(part, x, axis))?);
    }
    let builder = node.builder();
    let axis = x.axis(axis)? as i64;
    let mut dims = x.dims()?;
    for part in [quantization.scale, quantization.zero_point] {
        if part.rank()? == dims.len() {
            for other in (0..dims.len() as i64).filter(|&other| other != axis) {
                part.require_same_size("a scale or zero point for each block", other, x, other);
            }
        }
    }
    let Some(size) = dims[axis as usize].size().filter(|size| size.is_multiple_of(block)) else {
        let spread =
            |part: Value<'a>| part.spread_blocks(axis, block, x.size(axis)).expect_dims("a spread scale", &dims);
        return convert(x, quantization.map(|part| if part.rank()? == 0 { Ok(part) } else { spread(part) })?);
    };
    // Whole blocks get an axis of their own, so the scales need not be repeated, and constant weights fold.
    dims[axis as usize] = (size / block).into();
    let by_block = |part: Value<'a>| Ok(part.expect_dims("a scale for each block", &dims)?.unsqueeze(&[axis + 1]));
    let quantization = quantization.map(|part| if part.rank()? == 0 { Ok(part) } else { by_block(part) })?;
    let blocks = x.split_axis(axis, &[size / block, block].map(|size| builder.int(size as i64)));
    Ok(convert(blocks, quantization)?.reshape(x.shape()))
}

/// A scale or zero point for all of `x`, or one for each slice along an axis, in a shape that broadcasts.
pub(super) fn by_slice<'a>(part: Value<'a>, x: Value<'a>, axis: i64) -> Result<Value<'a>> {
    if part.rank()? == 0 || part.known_shape()?[..] == [1] {
        return Ok(part.as_scalar());
    }
    let rank = x.rank()? - x.axis(axis)?;
    Ok(part.expect_along("a scale or zero point for each slice", x, axis)?.with_rank(rank))
}

/// The type 0 stands for none.
pub(super) fn optional_type(node: Node, name: &str) -> Result<Option<DType>> {
    match node.attr_optional(name)? {
        None | Some(Attribute::Int(0)) => Ok(None),
        Some(_) => node.attr(name).map(Some),
    }
}

fn quantize_dynamically(node: Node) -> Result<Values> {
    let (values, Quantization { scale, zero_point }) = node.input(0)?.quantize_dynamically()?;
    Ok(vec![values, scale, zero_point])
}

fn dequantize_packed(node: Node) -> Result<Value> {
    let dtype = node.attr_or("output_dtype", DType::F32)?;
    ensure!(dtype.is_float(), "`output_dtype` must be a float type, but it is {dtype}");
    Ok(node.emit(DequantizeBlocks::new(&node.attr::<String>("format")?, node.attr("shape")?)?)?.cast(dtype))
}
