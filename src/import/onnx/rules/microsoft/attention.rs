//! Attention with its projections or their biases, and padding masks of several forms.

use super::{nonzero, only_default, refuse_inputs};
use crate::builder::{Attention, Value, Visibility};
use crate::error::{Error, Result, ensure};
use crate::graph::{Dim, Fact};
use crate::import::common::not_negative;
use crate::import::node::Node;
use crate::import::onnx::rules::attention::{after_past, rotate};
use crate::import::onnx::rules::quantize::scale_and_zero_point;
use crate::import::rule::{Rule, Values, rule, rule_many};
use crate::ops::{Band, Parts};
use crate::tensor::DType;

pub(crate) const RULES: &[Rule] = &[
    rule_many(&["com.microsoft.Attention"], attention),
    rule_many(&["com.microsoft.QAttention"], quantized_attention),
    rule_many(&["com.microsoft.MultiHeadAttention"], multi_head_attention),
    rule(&["com.microsoft.RotaryEmbedding"], rotary_embedding),
];

fn attention(node: Node) -> Result<Values> {
    let [x, weights] = node.inputs()?;
    refuse_inputs(node, &[(6, "past_sequence_length")])?;
    let products = x.widened().matmul_transposed(weights.widened(), false, false);
    self_attention(node, products, x.dtype(), [3, 4, 5].map(|index| node.optional(index)))
}

fn quantized_attention(node: Node) -> Result<Values> {
    let [x, weights, bias] = node.inputs()?;
    let scales = [scale_and_zero_point(node, [3, 6], x.dtype())?, scale_and_zero_point(node, [4, 7], weights.dtype())?];
    self_attention(node, x.quantized_matmul(weights, scales)?, bias.dtype(), [node.optional(5), node.optional(8), None])
}

/// `products` holds the queries, keys and values side by side, as yet without the bias at input 2.
fn self_attention<'a>(
    node: Node<'a>,
    products: Value<'a>,
    dtype: DType,
    [mask, past, bias]: [Option<Value<'a>>; 3],
) -> Result<Values<'a>> {
    [3, 5].into_iter().for_each(|rank| node.declare(Fact::of_rank(dtype, rank)));
    only_default(node, "past_present_share_buffer", false)?;
    only_default(node, "do_rotary", false)?;
    node.ignore("rotary_embedding_dim");
    let builder = node.builder();
    let heads = node.attr("num_heads")?;
    let parts =
        node.attr_optional::<[i64; 3]>("qkv_hidden_sizes")?.map_or(Parts::Equal(3), |sizes| Parts::Sizes(sizes.into()));
    let parts = node.optional(2).map_or(products, |bias| products + bias.widened()).split(-1, parts)?;
    let after_past = |index: usize| -> Result<Value<'a>> {
        let new = parts[index].split_heads(heads)?;
        Ok(past.map_or(new, |past| builder.concat(&[past.widened().gather(index as i64 - 1, 0), new], 2)))
    };
    let queries = parts[0].split_heads(heads)?;
    let keys = after_past(1)?;
    let values = after_past(2)?;
    let attention = masked(node, [queries, keys], past.map(|past| past.size(3)), mask, bias)?;
    let output = attention.output(queries, keys, values)?.merge_heads();
    let present = (node.output_count() > 1).then(|| builder.stack(&[keys, values], 0));
    Ok([output].into_iter().chain(present).map(|output| output.cast(dtype)).collect())
}

fn multi_head_attention<'a>(node: Node<'a>) -> Result<Values<'a>> {
    let queries = node.input(0)?;
    let heads = node.attr("num_heads")?;
    [3, 4, 4, 4].into_iter().for_each(|rank| node.declare(Fact::of_rank(queries.dtype(), rank)));
    let (Some(keys), Some(values)) = (node.optional(1), node.optional(2)) else {
        return Err(Error::unsupported("keys or values that are packed into another input are not supported"));
    };
    // Keys and values that come as heads have had their biases added.
    let with_heads = |x: Value<'a>, index: i64| -> Result<Value<'a>> {
        let start = queries.size(2) * index;
        let biased = |bias: Value<'a>| x + bias.slice(0, start, start + x.size(2));
        if x.rank()? == 4 { Ok(x) } else { node.optional(3).map_or(x, biased).split_heads(heads) }
    };
    let new = [with_heads(keys, 1)?, with_heads(values, 2)?];
    let Cached { present, used: [keys, values], past } = Cached::new(node, new)?;
    let own = with_heads(queries, 0)?.widened();
    let attention = masked(node, [own, keys], past, node.optional(4), node.optional(5))?;
    let outputs = if node.output_count() > 3 {
        let steps = attention.steps(own, keys.widened(), values)?;
        vec![steps.output.merge_heads(), present[0], present[1], steps.biased]
    } else {
        vec![attention.output(own, keys.widened(), values)?.merge_heads(), present[0], present[1]]
    };
    Ok(outputs.into_iter().map(|output| output.cast(queries.dtype())).collect())
}

/// The keys and values of `MultiHeadAttention`, with those of the past.
struct Cached<'a> {
    present: [Value<'a>; 2],
    /// Those that the queries attend to.
    used: [Value<'a>; 2],
    /// The number of past tokens.
    past: Option<Value<'a>>,
}

impl<'a> Cached<'a> {
    fn new(node: Node<'a>, new: [Value<'a>; 2]) -> Result<Self> {
        let beams = node.optional(9);
        let (Some(past), Some(keys), Some(values)) = (node.optional(8), node.optional(6), node.optional(7)) else {
            ensure!(beams.is_none(), "`cache_indirection` needs past keys and values, and `past_sequence_length`");
            let (present, past) = after_past(node, 6, new)?;
            return Ok(Self { present, used: present, past });
        };
        // The past inputs are buffers of a fixed size, of which only the first positions are filled.
        let builder = node.builder();
        let past = past.cast(DType::I64).as_scalar();
        let total = past + new[0].size(2);
        let fits = past.greater_equal(0) & total.less_equal(keys.size(2)) & total.less_equal(values.size(2));
        builder.require(fits, "`past_sequence_length` and the new tokens don't fit the cache");
        let buffers = [keys, values];
        let present = [0, 1].map(|index| {
            let buffer = buffers[index];
            builder.concat(&[buffer.slice(2, 0, past), new[index], buffer.slice(2, total, i64::MAX)], 2)
        });
        let used = [0, 1].map(|index| match beams {
            Some(beams) => builder.concat(&[follow_beams(buffers[index].slice(2, 0, past), beams), new[index]], 2),
            None => present[index].slice(2, 0, total),
        });
        Ok(Self { present, used, past: Some(past) })
    }
}

/// Gives each beam of a search its own past. `beams` is `[batch, width, positions]`, and names the beam of the same batch
/// entry whose part of the cache holds the token.
fn follow_beams<'a>(cache: Value<'a>, beams: Value<'a>) -> Value<'a> {
    let builder = cache.builder();
    let beams = beams.of_rank(3).cast(DType::I64).slice(2, 0, cache.size(2));
    let width = beams.size(1);
    builder
        .require((beams.size(0) * width).equal(cache.size(0)), "`cache_indirection` must have a row for each sequence");
    builder.require(beams.greater_equal(0) & beams.less(width), "`cache_indirection` names a beam that does not exist");
    let rows = beams + (builder.iota(beams.size(0)) * width).with_rank(3);
    let rows = rows.reshape(builder.vector(&[cache.size(0), builder.int(1), cache.size(2), builder.int(1)]));
    cache.gather_elements(rows.broadcast(cache.shape()), 0)
}

fn masked<'a>(
    node: Node<'a>,
    [queries, keys]: [Value<'a>; 2],
    past: Option<Value<'a>>,
    mask: Option<Value<'a>>,
    bias: Option<Value<'a>>,
) -> Result<Attention<'a>> {
    let builder = node.builder();
    let penalty = node.attr_or("mask_filter_value", -10000.0)?;
    let mut attention =
        Attention { scale: nonzero(node, "scale")?, bias: bias.map(Value::widened), ..Attention::default() };
    if let Some(mask) = mask {
        attention
            .add_bias(unpadded(mask, queries.size(0), keys.size(2))?.select(builder.zero(queries.dtype()), penalty));
    }
    if !node.attr_or("unidirectional", false)? {
        return Ok(attention);
    }
    let first_query = past.unwrap_or_else(|| builder.int(0));
    let key_count = keys.size(2);
    // The operator adds the lowest float to the scores of later keys. That hides them, unless other terms are as low.
    let are_hidden = bias.is_none() && penalty > -1e30;
    let end = first_query.fact().element()? + queries.fact().dim(2);
    if are_hidden && end != Dim::Unknown && end == keys.fact().dim(2) {
        attention.visibility = Some(Visibility { band: Band { before: None, after: Some(0) }, first_query, key_count });
    } else {
        let distances = builder.key_distances(queries.size(2), key_count, first_query);
        // The last query sees all keys, even if there are more of those.
        let is_last = builder.iota(queries.size(2)).equal(queries.size(2) - 1).unsqueeze(&[1]);
        attention
            .add_bias((distances.greater(-1) | is_last).select(builder.zero(queries.dtype()), f64::from(f32::MIN)));
    }
    Ok(attention)
}

/// Which keys count, from a flag for each, or from each sequence's end and then, optionally, each one's start.
fn unpadded<'a>(mask: Value<'a>, batch: Value<'a>, keys: Value<'a>) -> Result<Value<'a>> {
    let builder = mask.builder();
    match mask.rank()? {
        1 => {
            let fits = mask.size(0).equal(batch) | mask.size(0).equal(batch * 2);
            builder.require(fits, "a mask of one axis must have one or two entries for each sequence");
            let bounds = builder.concat(&[mask, builder.zeros(mask.dtype(), builder.vector(&[batch]))], 0);
            let [ends, starts] = [0, 1].map(|half| bounds.slice(0, batch * half, batch * (half + 1)).per_batch_entry());
            Ok(builder.iota(keys).less(ends) & builder.iota(keys).greater_equal(starts))
        }
        2 => Ok(mask.greater(0).unsqueeze(&[1, 2])),
        3 => Ok(mask.greater(0).unsqueeze(&[1])),
        _ => Err(Error::unsupported(format_args!("a mask of {} is not supported", mask.fact()))),
    }
}

fn rotary_embedding(node: Node) -> Result<Value> {
    let [x, positions, cos, sin] = node.inputs()?;
    node.declare(x.fact().form());
    only_default(node, "is_packed_batching", false)?;
    only_default(node, "scale", 1.0)?;
    let heads = match (x.rank()?, node.attr_or("num_heads", 0)?) {
        (4, _) => x,
        (_, 0) => x.split_heads(x.known_size(-1)? / (2 * cos.known_size(-1)?).max(1))?,
        (_, heads) => x.split_heads(heads)?,
    };
    ensure!(positions.dtype().is_integer(), "the positions must be integers, but they are {}", positions.fact());
    // A single position is that of the first token.
    let positions = match positions.rank()? {
        0 | 1 => positions.cast(DType::I64).reshape([1, 1]) + node.builder().iota(heads.size(2)),
        _ => {
            positions.require_same_size("the positions", 1, heads, 2);
            positions.expect_dims("the positions", &[Dim::Unknown, heads.fact().dim(2)])?
        }
    };
    let positions = not_negative(positions);
    let mut tables = [cos, sin];
    let pairs = node.attr_or::<usize>("rotary_embedding_dim", 0)? / 2;
    // The tables may be as wide as for whole heads. ONNX Runtime then reads their first values in rows of `pairs`.
    if 0 < pairs && pairs < cos.known_size(-1)? && 2 * cos.known_size(-1)? == heads.known_size(3)? {
        tables = tables.map(|table| {
            let rows = table.size(0);
            table.flatten().slice(0, 0, rows * pairs as i64).reshape(rows.concat_with([pairs as i64]))
        });
    }
    let turned = rotate(node, heads, tables.map(|table| table.gather(positions, 0)))?;
    Ok(if x.rank()? == 3 { turned.merge_heads() } else { turned })
}
