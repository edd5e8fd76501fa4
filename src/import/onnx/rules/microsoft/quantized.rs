//! Products of 8-bit values with float results, and operators from quantised values to quantised values.

use defrost_kernels::Activation;

use crate::builder::{Quantization, Value};
use crate::error::{Result, ensure};
use crate::import::node::Node;
use crate::import::onnx::rules::integer::{by_row, requantize};
use crate::import::onnx::rules::pool::pool;
use crate::import::onnx::rules::quantize::{quantization, scale_and_zero_point, single_quantization};
use crate::import::rule::{Rule, rule};
use crate::ops::{Binary, Pooling, Reducer};
use crate::tensor::DType;

pub(crate) const RULES: &[Rule] = &[
    rule(&["com.microsoft.DynamicQuantizeMatMul"], dynamic_matmul),
    rule(&["com.microsoft.MatMulIntegerToFloat"], matmul_to_float),
    rule(&["com.microsoft.QGemm"], gemm),
    rule(&["com.microsoft.QLinearAdd"], |node| binary(node, Binary::Add)),
    rule(&["com.microsoft.QLinearMul"], |node| binary(node, Binary::Mul)),
    rule(&["com.microsoft.QLinearSigmoid"], |node| unary(node, |_, x| Ok(x.sigmoid()))),
    rule(&["com.microsoft.QLinearLeakyRelu"], |node| {
        unary(node, |node, x| Ok(x.activate(Activation::LeakyRelu(node.attr_or("alpha", 0.01)?))))
    }),
    rule(&["com.microsoft.QLinearSoftmax"], |node| unary(node, softmax)),
    rule(&["com.microsoft.QLinearAveragePool"], |node| unary(node, average_pool)),
    rule(&["com.microsoft.QLinearGlobalAveragePool"], |node| unary(node, global_average_pool)),
    rule(&["com.microsoft.QLinearConcat"], concat),
    rule(&["com.microsoft.QLinearWhere"], select),
];

fn dynamic_matmul(node: Node) -> Result<Value> {
    let [a, b] = node.inputs()?;
    let (a, ours) = a.quantize_dynamically()?;
    let y = a.quantized_matmul(b, [ours, quantization(node, 2, b.dtype())?])?;
    Ok(node.optional(4).map_or(y, |bias| y + bias))
}

fn matmul_to_float(node: Node) -> Result<Value> {
    let [a, b, scale] = node.inputs()?;
    let ours = scale_and_zero_point(node, [2, 4], a.dtype())?;
    let theirs = scale_and_zero_point(node, [3, 5], b.dtype())?;
    let y = a.quantized_matmul(b, [Quantization { zero_point: by_row(ours.zero_point)?, ..ours }, theirs])?;
    Ok(node.optional(6).map_or(y, |bias| y + bias.widened()).cast(scale.dtype()))
}

fn gemm(node: Node) -> Result<Value> {
    let operand = |index: usize, transposed: &str| -> Result<_> {
        let x = node.input(index)?;
        let order = if node.attr_or(transposed, false)? { [1, 0] } else { [0, 1] };
        Ok((x.transpose(&order), quantization(node, index + 1, x.dtype())?))
    };
    let (a, ours) = operand(0, "transA")?;
    let (b, theirs) = operand(3, "transB")?;
    let ours = Quantization { scale: ours.scale * node.attr_or("alpha", 1.0)?, ..ours };
    let sums = a.integer_matmul(b, [ours.zero_point, theirs.zero_point])?;
    let sums = node.optional(6).map_or(sums, |bias| sums + bias);
    match node.optional(7) {
        Some(_) => requantize(sums, [ours, theirs, quantization(node, 7, a.dtype())?]),
        None => Ok(sums.cast(DType::F32) * (ours.scale * theirs.scale)),
    }
}

/// What the values at this input stand for, by the scale and the zero point that follow them.
fn operand(node: Node, index: usize) -> Result<Value> {
    let x = node.input(index)?;
    x.dequantize(single_quantization(node, index + 1, x.dtype())?)
}

fn unary(node: Node, function: for<'a> fn(Node<'a>, Value<'a>) -> Result<Value<'a>>) -> Result<Value> {
    function(node, operand(node, 0)?)?.quantize(single_quantization(node, 3, node.input(0)?.dtype())?)
}

fn binary(node: Node, op: Binary) -> Result<Value> {
    operand(node, 0)?.binary(op, operand(node, 3)?).quantize(single_quantization(node, 6, node.input(0)?.dtype())?)
}

/// Before operator set 13, all axes from the given one on count as one.
fn softmax<'a>(node: Node<'a>, x: Value<'a>) -> Result<Value<'a>> {
    let axis = node.attr_or("axis", -1)?;
    if node.attr::<i64>("opset")? >= 13 {
        return Ok(x.softmax(axis));
    }
    let rows = node.builder().vector(&[x.shape().slice(0, 0, x.axis(axis)? as i64), node.builder().int(-1)]);
    Ok(x.reshape(rows).softmax(-1).reshape(x.shape()))
}

fn average_pool<'a>(node: Node<'a>, x: Value<'a>) -> Result<Value<'a>> {
    let kind = Pooling::Average { counts_padding: node.attr_or("count_include_pad", false)? };
    match node.attr_or("channels_last", false)? {
        true => Ok(pool(node, x.move_axis(-1, 1), kind)?.move_axis(1, -1)),
        false => pool(node, x, kind),
    }
}

fn global_average_pool<'a>(node: Node<'a>, x: Value<'a>) -> Result<Value<'a>> {
    let rank = x.rank()? as i64;
    let shift = i64::from(node.attr_or("channels_last", false)?);
    Ok(x.reduce(Reducer::Mean, &(2 - shift..rank - shift).collect::<Vec<_>>(), true))
}

fn concat(node: Node) -> Result<Value> {
    let count = node.all_inputs()?.len();
    ensure!(count >= 5 && count % 3 == 2, "each tensor must come with a scale and a zero point");
    let result = single_quantization(node, 0, node.input(2)?.dtype())?;
    let parts = (2..count).step_by(3).map(|index| operand(node, index)?.quantize(result));
    Ok(node.builder().concat(&parts.collect::<Result<Vec<_>>>()?, node.attr("axis")?))
}

fn select(node: Node) -> Result<Value> {
    let chosen = node.input(0)?.select(operand(node, 1)?, operand(node, 4)?);
    chosen.quantize(single_quantization(node, 7, node.input(1)?.dtype())?)
}
