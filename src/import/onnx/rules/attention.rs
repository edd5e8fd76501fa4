//! Attention by softmax, and rotary position embeddings.

use super::quantize::optional_type;
use crate::builder::{Attention, Value, Visibility};
use crate::error::{Result, bail, ensure};
use crate::graph::Fact;
use crate::import::common::not_negative;
use crate::import::node::Node;
use crate::import::onnx::Subgraph;
use crate::import::rule::{Rule, Values, rule, rule_many};
use crate::ops::{Band, Pad};
use crate::tensor::DType;

pub(super) const RULES: &[Rule] = &[
    rule_many(&["Attention"], attention),
    rule(&["ai.onnx.preview.FlexAttention"], flex_attention),
    rule(&["RotaryEmbedding"], rotary_embedding),
];

fn attention(node: Node) -> Result<Values> {
    let [packed, keys, values] = node.inputs()?;
    [(packed, packed.fact().rank()), (keys, Some(4)), (values, Some(4)), (packed, Some(4))]
        .into_iter()
        .for_each(|(like, rank)| node.declare(Fact::of_rank(like.dtype(), rank)));
    let queries = with_heads(node, packed, "q_num_heads")?;
    let [keys, values] = [with_heads(node, keys, "kv_num_heads")?, with_heads(node, values, "kv_num_heads")?];
    let ([keys, values], past) = after_past(node, 4, [keys, values])?;
    let mut attention = Attention {
        scale: node.attr_optional("scale")?,
        softcap: node.attr_optional("softcap")?.filter(|&cap| cap > 0.0),
        softmax_type: optional_type(node, "softmax_precision")?,
        ..Attention::default()
    };
    if let Some(mask) = node.optional(3) {
        attention.bias = Some(mask_bias(node, mask, queries.dtype(), keys.size(2))?);
        attention.may_hide_all = true;
    }
    restrict_by_position(node, &mut attention, [queries.size(2), keys.size(2)], past)?;
    let mode: usize = node.attr_or("qk_matmul_output_mode", 0)?;
    ensure!(mode <= 3, "`qk_matmul_output_mode` must be from 0 to 3, but it is {mode}");
    let mut outputs = if node.output_count() > 3 {
        let steps = attention.steps(queries, keys, values)?;
        vec![steps.output, keys, values, [steps.scaled, steps.capped, steps.biased, steps.weights][mode]]
    } else {
        vec![attention.output(queries, keys, values)?, keys, values]
    };
    if packed.rank()? == 3 {
        outputs[0] = outputs[0].merge_heads();
    }
    outputs.truncate(node.output_count());
    Ok(outputs)
}

/// A tensor of four axes as it is, and one of three split by the number in an attribute.
fn with_heads<'a>(node: Node<'a>, x: Value<'a>, heads: &str) -> Result<Value<'a>> {
    if x.rank()? != 4 {
        return x.split_heads(node.attr(heads)?);
    }
    let stated = node.attr_or(heads, 0usize)?;
    ensure!(
        stated == 0 || x.fact().dim(1).unify(&stated.into()).is_some(),
        "`{heads}` is {stated}, but the heads are {}",
        x.fact()
    );
    Ok(x)
}

/// The keys and values appended to those at this input and the next, and the length of those if there are any.
pub(super) fn after_past<'a>(
    node: Node<'a>,
    index: usize,
    [keys, values]: [Value<'a>; 2],
) -> Result<([Value<'a>; 2], Option<Value<'a>>)> {
    let append = |past: Value<'a>, new: Value<'a>| node.builder().concat(&[past, new], 2);
    match (node.optional(index), node.optional(index + 1)) {
        (None, None) => Ok(([keys, values], None)),
        (Some(past), Some(past_values)) => Ok(([append(past, keys), append(past_values, values)], Some(past.size(2)))),
        _ => bail!("the past keys and values must be given together"),
    }
}

/// A mask as numbers to add. From opset 24 on it hides the keys beyond its end; before, it broadcasts.
fn mask_bias<'a>(node: Node<'a>, mask: Value<'a>, dtype: DType, keys: Value<'a>) -> Result<Value<'a>> {
    let builder = mask.builder();
    let rank = mask.rank()?;
    ensure!(rank <= 4, "the mask must have at most 4 axes, but it is {}", mask.fact());
    let hidden = builder.scalar(dtype, f64::NEG_INFINITY);
    let bias = if mask.dtype() == DType::Bool { mask.select(builder.zero(dtype), hidden) } else { mask.cast(dtype) };
    if rank == 0 {
        return Ok(bias.unsqueeze(&[0]));
    }
    if node.version() < 24 {
        return Ok(bias);
    }
    let amounts = builder.vector(&[builder.ints(&vec![0; 2 * rank - 1]), (keys - mask.size(-1)).max(0)]);
    Ok(builder.apply(Pad::Constant, &[bias, amounts, hidden]))
}

fn restrict_by_position<'a>(
    node: Node<'a>,
    attention: &mut Attention<'a>,
    [queries, keys]: [Value<'a>; 2],
    past: Option<Value<'a>>,
) -> Result<()> {
    let builder = node.builder();
    let lengths = node.optional(6);
    ensure!(past.and(lengths).is_none(), "`nonpad_kv_seqlen` can't be combined with past keys");
    let (left, right): (i64, i64) = (node.attr_or("left_window_size", -1)?, node.attr_or("right_window_size", -1)?);
    ensure!(left.min(right) >= -1, "a window's size must be -1 or more");
    let right = if node.attr_or("is_causal", false)? { 0 } else { right };
    let band = Band { before: (left >= 0).then_some(left), after: (right >= 0).then_some(right) };
    if lengths.is_some() || band != Band::default() {
        let first_query = past.or(lengths.map(|lengths| lengths - queries)).unwrap_or_else(|| builder.int(0));
        attention.visibility = Some(Visibility { band, first_query, key_count: lengths.unwrap_or(keys) });
    }
    attention.may_hide_all |= lengths.is_some() || left >= 0;
    Ok(())
}

fn flex_attention<'a>(node: Node<'a>) -> Result<Value<'a>> {
    let [queries, keys, values] = node.inputs()?;
    let modified = |name: &str, x: Value<'a>| -> Result<Value<'a>> {
        let Some(graph) = node.attr_optional::<Subgraph>(name)? else { return Ok(x) };
        match graph.call(node, &[x])?[..] {
            [result] if result.fact().admits(&x.fact()) => Ok(result),
            _ => bail!("`{name}` must give one tensor like its input, {}", x.fact()),
        }
    };
    let scores = queries.attention_scores(keys, node.attr_optional("scale")?)?;
    let scores = optional_type(node, "softmax_precision")?.map_or_else(|| scores.widened(), |dtype| scores.cast(dtype));
    let weights = modified("prob_mod", modified("score_mod", scores)?.softmax(-1))?;
    Ok(weights.weigh_values(values)?.cast(queries.dtype()))
}

fn rotary_embedding(node: Node) -> Result<Value> {
    let [x, cos, sin] = node.inputs()?;
    node.declare(x.fact().form());
    let positions = node.optional(3).map(not_negative);
    let angles = [cos, sin].map(|table| positions.map_or(table, |positions| table.gather(positions, 0)));
    let heads = with_heads(node, x, "num_heads")?;
    let turned = rotate(node, heads, angles)?;
    Ok(if x.rank()? == 3 { turned.merge_heads() } else { turned })
}

/// Turns as much of each head as the node's `rotary_embedding_dim` says, or else all of it.
pub(super) fn rotate<'a>(node: Node<'a>, heads: Value<'a>, angles: [Value<'a>; 2]) -> Result<Value<'a>> {
    let size = match node.attr_or("rotary_embedding_dim", 0)? {
        0 => heads.known_size(3)?,
        size => size,
    };
    let pairs = angles[0].known_size(-1)?;
    ensure!(2 * pairs == size, "there are angles for {pairs} pairs, but {size} elements are to be turned");
    heads.rotate_pairs(angles, node.attr_or("interleaved", false)?)
}
