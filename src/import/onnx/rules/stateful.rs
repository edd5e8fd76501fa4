//! Layers that carry a state of fixed size from one call to the next: linear attention, and the causal convolution.

use defrost_kernels::Activation;

use crate::builder::{Recurrence, Value};
use crate::error::{Result, ensure};
use crate::graph::{Dim, Fact};
use crate::import::node::Node;
use crate::import::rule::{Rule, Values, rule_many};
use crate::ops::{Padding, Window};

pub(super) const RULES: &[Rule] =
    &[rule_many(&["LinearAttention"], linear_attention), rule_many(&["CausalConvWithState"], causal_conv)];

fn linear_attention(node: Node) -> Result<Values> {
    let builder = node.builder();
    let dtype = node.input(0)?.dtype();
    let state_type = node.optional(3).map_or(dtype, Value::dtype);
    [(dtype, 3), (state_type, 4), (state_type, 5)]
        .into_iter()
        .for_each(|(dtype, rank)| node.declare(Fact::of_rank(dtype, rank)));
    node.ignore("chunk_size");
    let [queries, keys, values] = linear_heads(node)?;
    let (decay, beta) = linear_gates(node, keys)?;
    let shape = builder.vector(&[keys.size(0), keys.size(1), keys.size(3), values.size(3)]);
    let dims = [keys.fact().dim(0), keys.fact().dim(1), keys.fact().dim(3), values.fact().dim(3)];
    let given = node.optional(3).map(|past| past.widened().expect_dims("the past state", &dims)).transpose()?;
    if let Some(past) = given {
        node.builder().require(past.of_rank(4).shape().equal(shape), "the past state does not fit the keys and values");
    }
    let first = given.unwrap_or_else(|| builder.zero(keys.dtype())).broadcast(shape);
    // Each step sees rows of `[batch, heads, 1, size]`.
    let sequences = [queries, keys, values].into_iter().chain(decay).chain(beta);
    let sequences: Values = sequences.map(|x| x.transpose(&[2, 0, 1, 3]).unsqueeze(&[3])).collect();
    let row = builder.vector(&[queries.size(0), queries.size(1), builder.int(1), values.size(3)]);
    let likes = [builder.zeros(keys.dtype(), row), first];
    let outputs_like = &likes[..if node.output_count() > 2 { 2 } else { 1 }];
    let pass = Recurrence { sequences: &sequences, first: &[first], outputs_like, lengths: None, reverse: false };
    let (last, outputs) = builder.recur(pass, |state, inputs| {
        let query = inputs[0];
        let key = inputs[1];
        let value = inputs[2];
        let kept = decay.map_or(state[0], |_| state[0] * inputs[3].transpose(&[0, 1, 3, 2]));
        let news = beta.map_or(value, |_| (value - key.matmul(kept)) * inputs[inputs.len() - 1]);
        let state = kept + key.transpose(&[0, 1, 3, 2]) * news;
        Ok([state, query.weigh_values(state)?, state][..=outputs_like.len()].to_vec())
    })?;
    let scale = queries.attention_scale(node.attr_optional("scale")?.filter(|&scale| scale != 0.0));
    let output = outputs[0].squeeze(&[3]).transpose(&[1, 2, 0, 3]).merge_heads() * scale.cast(keys.dtype());
    let states = outputs.get(1).map(|states| states.transpose(&[1, 0, 2, 3, 4]).cast(state_type));
    Ok([output.cast(dtype), last[0].cast(state_type)].into_iter().chain(states).collect())
}

/// The queries, and keys and values with one head for each of the state's.
fn linear_heads(node: Node) -> Result<[Value; 3]> {
    let [queries, keys, values] = node.inputs()?.map(Value::widened);
    let query_heads = node.attr("q_num_heads")?;
    let key_heads = node.attr("kv_num_heads")?;
    let queries = queries.split_heads(query_heads)?;
    let keys = keys.split_heads(key_heads)?;
    node.builder().require(
        queries.size(2).equal(keys.size(2)) & queries.size(2).equal(values.size(1)),
        "the inputs' lengths differ",
    );
    match node.attr_or("v_num_heads", 0)? {
        0 => Ok([queries, keys, values.split_heads(key_heads)?]),
        heads => {
            ensure!(query_heads == key_heads, "with `v_num_heads`, queries and keys must have equally many heads");
            let values = values.split_heads(heads)?;
            Ok([queries.repeat_heads_like(values), keys.repeat_heads_like(values), values])
        }
    }
}

/// The factors by which the state decays and the rates at which it is corrected, as far as the rule has them.
fn linear_gates<'a>(node: Node<'a>, keys: Value<'a>) -> Result<(Option<Value<'a>>, Option<Value<'a>>)> {
    let rules =
        [("gated_delta", [true, true]), ("gated", [true, false]), ("delta", [false, true]), ("linear", [false, false])];
    let decay = node.optional(4).map(Value::widened);
    let beta = node.optional(5).map(Value::widened);
    let fits = node.choice("update_rule", &rules)? == [decay.is_some(), beta.is_some()];
    ensure!(fits, "`decay` must be given for just the gated update rules, and `beta` for just the delta ones");
    let decay = decay.map(|decay| decay.exp().split_heads(keys.known_size(1)?)).transpose()?;
    Ok((decay, beta.map(|beta| beta.transpose(&[0, 2, 1]).unsqueeze(&[3]))))
}

fn causal_conv(node: Node) -> Result<Values> {
    let builder = node.builder();
    let [x, filter] = node.inputs()?;
    node.declare(x.fact().form());
    node.declare(Fact::of_rank(x.dtype(), 3));
    let filter = filter.expect_dims("the weight", &[x.fact().dim(1), 1.into(), Dim::Unknown])?;
    let channels = filter.known_size(0)?;
    let taps = filter.known_size(2)?;
    let dilation = node.attr_or("dilation", 1usize)?;
    ensure!(taps > 0, "the weight has no taps");
    let dims = x.fact().dims_of_rank(3, "the input")?;
    let history = Dim::from(taps - 1) * dilation;
    let whole = match node.optional(3) {
        Some(past) => {
            builder.concat(&[past.expect_dims("the past state", &[dims[0].clone(), dims[1].clone(), history])?, x], 2)
        }
        None => x.pad([0, 0, history.known().unwrap_or(i64::MAX), 0, 0, 0]),
    };
    let window = Window { dilations: vec![dilation], ..Window::dense(1, Padding::none(1)) };
    let sums = whole.widened().channels_last(1).conv(filter.widened().transpose(&[2, 1, 0]), window, channels);
    let bias = node.optional(2).map(|bias| bias.expect_along("the bias", x, 1)).transpose()?;
    let sums = bias.map_or(sums, |bias| sums + bias.widened());
    let is_gated = node.choice("activation", &[("none", false), ("silu", true), ("swish", true)])?;
    let y = if is_gated { sums.cast(x.dtype()).activate(Activation::Swish) } else { sums.cast(x.dtype()) };
    Ok(vec![y.channels_first(1), whole.slice(2, x.size(2), i64::MAX)])
}
