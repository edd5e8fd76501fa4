//! Grouped-query attention, with a cache in which each sequence has its own length.

use super::{nonzero, only_default, refuse_inputs};
use crate::builder::{Attention, Value, Visibility};
use crate::error::{Error, Result, bail, ensure};
use crate::graph::Fact;
use crate::import::node::Node;
use crate::import::rule::{Rule, Values, rule_many};
use crate::ops::{Band, Parts};
use crate::tensor::DType;

pub(crate) const RULES: &[Rule] = &[rule_many(&["com.microsoft.GroupQueryAttention"], group_query_attention)];

/// Where each sequence's new tokens go.
#[derive(Clone, Copy)]
struct Lengths<'a> {
    /// For each sequence, as `[batch, 1]`: the number of tokens before this call, and after it.
    past: Value<'a>,
    total: Value<'a>,
    /// How many of each sequence's tokens come from the old cache. These are the past ones, or all if the node brings no
    /// keys, because it reads a cache that an earlier layer has extended.
    kept: Value<'a>,
    /// The greatest total.
    longest: Value<'a>,
    /// Whether this call starts the sequences, which may then be padded at their ends.
    is_prompt: Value<'a>,
}

fn group_query_attention<'a>(node: Node<'a>) -> Result<Values<'a>> {
    let dtype = node.input(0)?.dtype();
    [3, 4, 4].into_iter().for_each(|rank| node.declare(Fact::of_rank(dtype, rank)));
    refuse_inputs(node, &[(12, "k_scale"), (13, "v_scale"), (16, "query_seqlens")])?;
    refuse_inputs(node, &[(14, "q_norm_weight"), (15, "k_norm_weight")])?;
    node.ignore("qk_norm_epsilon|q_norm_epsilon|k_norm_epsilon");
    ["k_quant_type", "v_quant_type"].into_iter().try_for_each(|name| node.choice(name, &[("NONE", ())]))?;
    ["kv_cache_bit_width", "sliding_window_cache"].into_iter().try_for_each(|name| only_default(node, name, 0i64))?;
    let [queries, keys, values] = heads(node)?;
    let lengths = Lengths::new(node, queries.size(2), keys.size(2))?;
    let queries = rotated(node, queries.widened(), lengths)?;
    let keys = rotated(node, keys, lengths)?;
    let keys = lengths.cached(node.optional(3), keys);
    let values = lengths.cached(node.optional(4), values);
    let attention = masked(node, lengths)?;
    let shows_weights = match node.attr_or("qk_output", 0)? {
        0i64 => false,
        2 => true,
        mode => return Err(Error::unsupported(format_args!("the attribute `qk_output` ({mode}) is not supported"))),
    };
    // A cache may be longer than what is in use. That matters only where there is a score for each of its positions.
    let has_scores =
        shows_weights || attention.bias.is_some() || attention.sinks.is_some() || attention.softcap.is_some();
    let used = |cache: Value<'a>| if has_scores { cache.slice(2, 0, lengths.longest) } else { cache }.widened();
    let outputs = if shows_weights {
        let steps = attention.steps(queries, used(keys), used(values))?;
        vec![steps.output.merge_heads(), keys, values, steps.weights]
    } else {
        vec![attention.output(queries, used(keys), used(values))?.merge_heads(), keys, values]
    };
    Ok(outputs.into_iter().map(|output| output.cast(dtype)).collect())
}

fn heads(node: Node) -> Result<[Value; 3]> {
    let (queries, own, others): (_, usize, usize) =
        (node.input(0)?, node.attr("num_heads")?, node.attr("kv_num_heads")?);
    match (node.optional(1), node.optional(2)) {
        (Some(keys), Some(values)) => {
            Ok([queries.split_heads(own)?, keys.split_heads(others)?, values.split_heads(others)?])
        }
        (None, None) => {
            let counts = Parts::Sizes([own, others, others].map(|count| count as i64).into());
            // The heads are parted where they lie: the optimiser cancels the two transposes before the split.
            let parts = queries.split_heads(own + 2 * others)?.move_axis(1, 2).split(2, counts)?;
            Ok([0, 1, 2].map(|index| parts[index].move_axis(2, 1)))
        }
        _ => bail!("the keys and the values must be given together"),
    }
}

fn rotated<'a>(node: Node<'a>, x: Value<'a>, lengths: Lengths<'a>) -> Result<Value<'a>> {
    let interleaved = node.attr_or("rotary_interleaved", false)?;
    if !node.attr_or("do_rotary", false)? {
        return Ok(x);
    }
    let steps = node.builder().iota(x.size(2));
    let given = |given: Value<'a>| {
        let from_first = given.slice(0, 0, 1).slice(1, 0, 1) + steps;
        lengths.is_prompt.select(from_first, given.slice(1, 0, x.size(2)))
    };
    let positions = node.optional(9).map_or_else(|| lengths.past + steps, given);
    x.rotate_pairs([node.input(7)?, node.input(8)?].map(|table| table.gather(positions, 0)), interleaved)
}

fn masked<'a>(node: Node<'a>, lengths: Lengths<'a>) -> Result<Attention<'a>> {
    let builder = node.builder();
    let is_smooth = node.attr_or("smooth_softmax", 0i64)? == 1;
    let mut attention = Attention {
        scale: nonzero(node, "scale")?,
        softcap: node.attr_optional("softcap")?.filter(|&cap| cap > 0.0),
        bias: node.optional(10).map(|bias| bias.slice(3, 0, lengths.longest).widened()),
        sinks: node.optional(11).or_else(|| is_smooth.then(|| builder.zero(DType::F32))),
        ..Attention::default()
    };
    let is_causal = node.attr_or("causal", true)?;
    let mut band = Band { before: None, after: is_causal.then_some(0) };
    if let window @ 0.. = node.attr_or("local_window_size", -1i64)? {
        ensure!(is_causal, "`local_window_size` needs causal attention");
        band.before = Some(window - 1);
        attention.may_hide_all = true;
    }
    attention.visibility = Some(Visibility { band, first_query: lengths.past, key_count: lengths.total });
    Ok(attention)
}

impl<'a> Lengths<'a> {
    fn new(node: Node<'a>, new: Value<'a>, new_keys: Value<'a>) -> Result<Self> {
        let total = node.input(5)?.cast(DType::I64).reshape([-1, 1]) + 1;
        let longest = node.input(6)?.cast(DType::I64).reshape([]);
        let is_prompt = longest.equal(new);
        let past = is_prompt.select(total.alike(0), total - new);
        let is_shared = new_keys.equal(0);
        node.builder().require(is_shared | new_keys.equal(new), "there must be a key for each query, or none");
        let kept = is_shared.select(total, past);
        let fit = past.greater(-1) & total.greater(0) & total.less_equal(longest);
        node.builder().require(fit, "`seqlens_k` does not fit the new tokens and the total length");
        Ok(Self { past, total, kept, longest, is_prompt })
    }

    /// Each sequence's kept tokens, then its new ones, then zeros; as long as the old cache if that is longer.
    fn cached(self, cache: Option<Value<'a>>, new: Value<'a>) -> Value<'a> {
        cache.unwrap_or_else(|| new.slice(2, 0, 0)).extend_cache(new, self.kept, self.longest)
    }
}
