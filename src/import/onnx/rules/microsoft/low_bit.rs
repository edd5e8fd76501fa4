//! Weights of a few bits, with a scale for each block.

use super::{only_default, refuse_inputs};
use crate::builder::Value;
use crate::error::{Result, bail, ensure};
use crate::import::node::Node;
use crate::import::rule::{Rule, rule};
use crate::ops::{Binary, DequantizeBlockwise};
use crate::tensor::{DType, Tensor};

pub(crate) const RULES: &[Rule] = &[
    rule(&["com.microsoft.MatMulNBits"], matmul),
    rule(&["com.microsoft.MatMulBnb4"], matmul_with_levels),
    rule(&["com.microsoft.GatherBlockQuantized"], gather),
];

/// The `accuracy_level` at which a product may round its input to 8 bits.
const INT8_ACCURACY: i64 = 4;

/// What the first eight codes of bitsandbytes' FP4 stand for. The others are their negatives.
const FP4_LEVELS: [f32; 8] = [0.0, 1.0 / 192.0, 2.0 / 3.0, 1.0, 1.0 / 3.0, 0.5, 1.0 / 6.0, 0.25];
/// What the codes of its NF4 stand for: quantiles of the normal distribution.
const NF4_LEVELS: [f32; 16] = [
    -1.0,
    -0.6961928,
    -0.52507305,
    -0.3949175,
    -0.28444138,
    -0.18477343,
    -0.091050036,
    0.0,
    0.0795803,
    0.1609302,
    0.2461123,
    0.33791524,
    0.44070983,
    0.562617,
    0.72295684,
    1.0,
];

fn matmul(node: Node) -> Result<Value> {
    only_default(node, "weight_prepacked", 0i64)?;
    let x = node.input(0)?;
    let weights = weights(node)?;
    let y = x.widened().matmul(weights.transpose(&[1, 0]));
    Ok(node.optional(5).map_or(y, |bias| y + bias.widened()).cast(x.dtype()))
}

/// As `float32 [N, K]`.
fn weights<'a>(node: Node<'a>) -> Result<Value<'a>> {
    let may_round_inputs = node.attr_or("accuracy_level", 0i64)? == INT8_ACCURACY;
    let size = |name: &str| node.attr::<usize>(name).map(|size| size as i64);
    let outputs = size("N")?;
    let inputs = size("K")?;
    let block = size("block_size")?;
    let bits = node.attr_or("bits", 4)?;
    ensure!(block > 0, "a block can't be empty");
    if bits != 4 {
        refuse_inputs(node, &[(4, "g_idx")])?;
    }
    let packed = node.input(1)?;
    let blocks = (inputs + block - 1) / block;
    let codes = packed.unpack_codes(bits)?;
    if packed.fact().len().is(0) {
        return Ok(node.builder().zeros(DType::F32, [outputs, inputs]));
    }
    let by_block = |part: Value<'a>| part.cast(DType::F32).reshape([outputs, blocks, 1]);
    let zero_points = match node.optional(3) {
        Some(given) if given.dtype() == DType::U8 => {
            Some(given.reshape([outputs, -1]).unpack_codes(bits)?.slice(1, 0, blocks))
        }
        given => given,
    };
    let scales = node.input(2)?;
    let are_constant = (1..=3).filter_map(|index| node.optional(index)).all(|part| part.fact().value().is_some());
    if are_constant && matches!(bits, 4 | 8) && node.optional(4).is_none() {
        let len = inputs as usize;
        let decode =
            DequantizeBlockwise { axis: 1, len, block: block as usize, is_packed: bits == 4, may_round_inputs };
        let row_bytes = blocks * block * bits as i64 / 8;
        let as_matrix = |part: Value<'a>| part.reshape([outputs, blocks]).cast(DType::F32);
        let zero_points = zero_points.map_or_else(|| node.builder().scalar(DType::F32, middle(bits)), as_matrix);
        return Ok(node
            .builder()
            .apply(decode, &[packed.reshape([outputs, row_bytes]), as_matrix(scales), zero_points]));
    }
    let decode = |codes: Value<'a>, spread: &dyn Fn(Value<'a>) -> Value<'a>| {
        let zero_points = zero_points.map_or_else(|| codes.alike(middle(bits)), |given| spread(by_block(given)));
        Ok((codes - zero_points) * spread(by_block(scales)))
    };
    let codes = codes.reshape([outputs, blocks, block]).cast(DType::F32);
    let rows = |blocked: Value<'a>| blocked.reshape([outputs, blocks * block]).slice(1, 0, inputs);
    match node.optional(4) {
        Some(groups) => decode(rows(codes), &|part| part.squeeze(&[2]).gather(groups.slice(0, 0, inputs), 1)),
        None => decode(codes, &|part| part).map(rows),
    }
}

/// Codes of 4 bits pick one of 16 levels, and blocks run through the flattened `[N, K]` matrix.
fn matmul_with_levels(node: Node) -> Result<Value> {
    // It only tells a runtime not to rearrange the weights.
    node.ignore("training_mode");
    let builder = node.builder();
    let [x, packed, scales] = node.inputs()?;
    let outputs: usize = node.attr("N")?;
    let inputs: usize = node.attr("K")?;
    let block: usize = node.attr("block_size")?;
    ensure!(block > 0, "a block can't be empty");
    let levels = match node.attr::<i64>("quant_type")? {
        0 => Tensor::vector([FP4_LEVELS, FP4_LEVELS.map(|level| -level)].as_flattened()),
        1 => Tensor::vector(&NF4_LEVELS),
        other => bail!("`quant_type` is {other}, and neither 0 (FP4) nor 1 (NF4)"),
    };
    let Some(len) = outputs.checked_mul(inputs).filter(|&len| len < 1 << 60) else {
        bail!("`N` times `K` is out of range")
    };
    let packed = packed.flatten().expect_dims("the packed weights", &[len.div_ceil(2).into()])?;
    let scales = scales.flatten().expect_dims("a scale for each block", &[len.div_ceil(block).into()])?;
    ensure!(packed.dtype() == DType::U8, "packed values must be uint8, but they are {}", packed.fact());

    // The earlier code lies in the upper half of a byte.
    let codes = packed.unsqueeze(&[1]).binary(Binary::ShiftRight, Tensor::vector(&[4u8, 0])) & 15i64;
    let values = builder.constant(levels).gather(codes.flatten().cast(DType::I32), 0).slice(0, 0, len as i64);
    let spread = if len.is_multiple_of(block) {
        scales.widened().unsqueeze(&[1]) * values.reshape([(len / block) as i64, block as i64])
    } else {
        scales.widened().spread_blocks(0, block, builder.int(len as i64)) * values
    };
    let weights = spread.reshape([outputs as i64, inputs as i64]);
    let weights = if node.attr_or("transB", true)? { weights.transpose(&[1, 0]) } else { weights };
    Ok(x.widened().matmul(weights).cast(x.dtype()))
}

/// The zero point of unsigned codes that have none of their own.
fn middle(bits: usize) -> f64 {
    f64::from(1 << (bits - 1))
}

fn gather<'a>(node: Node<'a>) -> Result<Value<'a>> {
    let builder = node.builder();
    let [data, indices, scales] = node.inputs()?;
    let gathered = data.axis(node.attr_or("gather_axis", 0)?)? as i64;
    let blocked = data.axis(node.attr_or("quantize_axis", 1)?)? as i64;
    let bits = node.attr_or("bits", 4usize)?;
    let block = node.attr_or("block_size", 128usize)?;
    let last = data.rank()? as i64 - 1;
    let is_packed = data.dtype() == DType::U8;
    ensure!(
        !is_packed || bits == 8 || (gathered != last && blocked == last),
        "packed codes must be in blocks along the last axis"
    );
    let count = data.size(gathered);
    let asked = indices.cast(DType::I64).flatten();
    let is_inside = asked.less(count) & asked.greater_equal(builder.int(0) - count);
    let picks = is_inside.select(asked.binary(Binary::FloorMod, count), 0);
    let unpacked = |x: Value<'a>| if is_packed { x.unpack_codes(bits) } else { Ok(x) };
    let codes = unpacked(data.gather(picks, gathered))?.cast(DType::F32);
    // Only the rows that are asked for are decoded.
    let spread = |part: Value<'a>| match (gathered == blocked, block) {
        (true, 0) => part,
        (true, _) => part.gather(picks / block as i64, gathered),
        (false, 0) => part.gather(picks.min(part.size(gathered) - 1), gathered),
        (false, _) => {
            part.gather(picks.min(part.size(gathered) - 1), gathered).spread_blocks(blocked, block, codes.size(blocked))
        }
    };
    let zero_points = match node.optional(3) {
        Some(given) => spread(unpacked(given)?.slice(-1, 0, scales.size(-1))).cast(DType::F32),
        None => codes.alike(if is_packed { middle(bits) } else { 0.0 }),
    };
    let values = ((codes - zero_points) * spread(scales).cast(DType::F32)).cast(scales.dtype());
    let values = is_inside.unsqueeze(&(1..=last - gathered).collect::<Vec<_>>()).select(values, 0.0);
    let before = codes.shape().slice(0, 0, gathered);
    let after = codes.shape().slice(0, gathered + 1, i64::MAX);
    Ok(values.reshape(builder.vector(&[before, indices.shape(), after])))
}
