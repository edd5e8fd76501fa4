//! Weights of a few bits, with a scale for each block.

use super::{only_default, refuse_inputs};
use crate::builder::Value;
use crate::error::{Result, ensure};
use crate::import::node::Node;
use crate::import::rule::{Rule, rule};
use crate::ops::Binary;
use crate::tensor::DType;

pub(crate) const RULES: &[Rule] =
    &[rule(&["com.microsoft.MatMulNBits"], matmul), rule(&["com.microsoft.GatherBlockQuantized"], gather)];

fn matmul(node: Node) -> Result<Value> {
    // It allows less precision, and doesn't ask for it.
    node.ignore("accuracy_level");
    only_default(node, "weight_prepacked", 0i64)?;
    let x = node.input(0)?;
    let weights = weights(node)?;
    let y = x.widened().matmul(weights.transpose(&[1, 0]));
    Ok(node.optional(5).map_or(y, |bias| y + bias.widened()).cast(x.dtype()))
}

/// As `float32 [N, K]`.
fn weights<'a>(node: Node<'a>) -> Result<Value<'a>> {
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
    let decode = |codes: Value<'a>, spread: &dyn Fn(Value<'a>) -> Value<'a>| {
        let zero_points = zero_points.map_or_else(|| codes.alike(middle(bits)), |given| spread(by_block(given)));
        Ok((codes - zero_points) * spread(by_block(node.input(2)?)))
    };
    let codes = codes.reshape([outputs, blocks, block]).cast(DType::F32);
    let rows = |blocked: Value<'a>| blocked.reshape([outputs, blocks * block]).slice(1, 0, inputs);
    match node.optional(4) {
        Some(groups) => decode(rows(codes), &|part| part.squeeze(&[2]).gather(groups.slice(0, 0, inputs), 1)),
        None => decode(codes, &|part| part).map(rows),
    }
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
