//! Attention as expressions, on tensors of `[batch, heads, length, size]`.

use super::{Builder, Value};
use crate::error::{Error, Result, ensure};
use crate::ops::{self, Band, ExtendCache, Reducer, Slice, Unary, Zeroing};
use crate::tensor::DType;

/// Scaled dot-product attention. The default is the plain kind.
#[derive(Clone, Copy, Default)]
pub(crate) struct Attention<'b> {
    /// The factor of the products, if not 1 over the square root of the heads' size.
    pub(crate) scale: Option<f64>,
    /// A bound that the scaled products approach as `tanh` does.
    pub(crate) softcap: Option<f64>,
    /// What is added to the scores. It broadcasts to `[batch, heads, queries, keys]`.
    pub(crate) bias: Option<Value<'b>>,
    pub(crate) visibility: Option<Visibility<'b>>,
    /// Whether all keys may be hidden from a query, whose result is then zero.
    pub(crate) may_hide_all: bool,
    /// For each head, a further score that takes its share of the weights and has no value.
    pub(crate) sinks: Option<Value<'b>>,
    /// The type in which the softmax is taken, if not that of the queries.
    pub(crate) softmax_type: Option<DType>,
}

/// Which keys a query sees by their positions. Each value has one entry for all sequences, or one for each.
#[derive(Clone, Copy)]
pub(crate) struct Visibility<'b> {
    pub(crate) band: Band,
    /// The position of the first query among the keys.
    pub(crate) first_query: Value<'b>,
    /// The number of keys that are not padding.
    pub(crate) key_count: Value<'b>,
}

impl<'b> Visibility<'b> {
    /// A flag that broadcasts to the scores.
    fn flags(self, queries: Value<'b>, keys: Value<'b>) -> Value<'b> {
        let builder = queries.builder();
        let mut flags = builder.iota(keys).less(self.key_count.per_batch_entry());
        if let Some(before) = self.band.before {
            flags = flags & builder.key_distances(queries, keys, self.first_query).less_equal(before);
        }
        if let Some(after) = self.band.after {
            flags = flags & builder.key_distances(queries, keys, self.first_query).greater_equal(-after);
        }
        flags
    }
}

/// The result of attention, and the steps on the way.
pub(crate) struct Attended<'b> {
    pub(crate) scaled: Value<'b>,
    pub(crate) capped: Value<'b>,
    pub(crate) biased: Value<'b>,
    pub(crate) weights: Value<'b>,
    pub(crate) output: Value<'b>,
}

impl<'b> Attention<'b> {
    /// Keys and values may have fewer heads than the queries: each then serves a run of them.
    pub(crate) fn output(self, queries: Value<'b>, keys: Value<'b>, values: Value<'b>) -> Result<Value<'b>> {
        let Some(op) = self.primitive(queries, keys, values) else {
            return Ok(self.steps(queries, keys, values)?.output);
        };
        let mut inputs = vec![queries, keys, values.cast(queries.dtype())];
        inputs.extend(self.checked_bias(queries, keys)?.map(|bias| bias.with_leading_axes(4)));
        if let Some(Visibility { first_query, key_count, .. }) = self.visibility {
            inputs.extend([first_query, key_count].map(|bound| bound.cast(DType::I64).flatten()));
        }
        Ok(queries.builder().apply(op, &inputs).transpose(&ops::Attention::SWAP))
    }

    /// The primitive with these settings, if it can express them and the head counts and the scale are known.
    fn primitive(self, queries: Value<'b>, keys: Value<'b>, values: Value<'b>) -> Option<ops::Attention> {
        let dtype = queries.dtype();
        let is_plain = self.softcap.is_none()
            && self.sinks.is_none()
            && self.softmax_type.is_none_or(|own| own == dtype)
            && matches!(dtype, DType::F32 | DType::F64)
            && keys.dtype() == dtype
            && self.bias.is_none_or(|bias| bias.rank().is_ok());
        let [heads, key_heads, value_heads] = [queries, keys, values].map(|x| x.fact().dim(1).size());
        let heads = heads?;
        let repeats = |own: usize| (own > 0 && heads.is_multiple_of(own)).then(|| heads / own);
        let usual_scale = queries.fact().dim(3).size().map(|size| (size as f64).sqrt().recip());
        is_plain.then_some(ops::Attention {
            orders: [ops::Attention::IN_ORDER; 3],
            repeats: [repeats(key_heads?)?, repeats(value_heads?)?],
            scale: self.scale.or(usual_scale)?,
            has_mask: self.bias.is_some(),
            band: self.visibility.map(|visibility| visibility.band),
            zeroing: if self.may_hide_all { Zeroing::Hidden } else { Zeroing::Never },
        })
    }

    fn checked_bias(self, queries: Value<'b>, keys: Value<'b>) -> Result<Option<Value<'b>>> {
        // Asking the scores for their shape would keep them from being fused.
        let shape = || queries.shape().slice(0, 0, 3).concat_with(keys.size(2));
        self.bias.map(|bias| bias.cast(queries.dtype()).expect_within("the mask", shape())).transpose()
    }

    /// Like [`Self::output`], spelt out by its definition.
    pub(crate) fn steps(self, queries: Value<'b>, keys: Value<'b>, values: Value<'b>) -> Result<Attended<'b>> {
        let scaled = queries.attention_scores(keys, self.scale)?;
        let capped = self.softcap.map_or(scaled, |cap| (scaled / cap).tanh() * cap);
        let mut bias = self.checked_bias(queries, keys)?;
        if let Some(visibility) = self.visibility {
            let flags = visibility.flags(queries.size(2), keys.size(2));
            let restricted = flags.select(bias.unwrap_or_else(|| scaled.alike(0.0)), f64::NEG_INFINITY);
            bias = Self { bias: Some(restricted), ..self }.checked_bias(queries, keys)?;
        }
        let hidden = bias.filter(|_| self.may_hide_all);
        let hidden = hidden.map(|bias| bias.reduce(Reducer::Max, &[-1], true).equal(f64::NEG_INFINITY));
        let biased = bias.map_or(capped, |bias| capped + bias);
        let scores = biased.cast(self.softmax_type.unwrap_or(biased.dtype()));
        let weights = self.sinks.map_or_else(|| softmax_in_own_type(scores), |sinks| softmax_with_sinks(scores, sinks));
        let weights = weights.cast(scaled.dtype());
        // The NaNs of a hidden row stay in that row. Clearing it last leaves the pattern that the optimiser fuses.
        let cleared = |x: Value<'b>| hidden.map_or(x, |hidden| hidden.select(x.alike(0.0), x));
        let output = cleared(weights.weigh_values(values)?);
        Ok(Attended { scaled, capped, biased, weights: cleared(weights), output })
    }

    /// Adds to the bias.
    pub(crate) fn add_bias(&mut self, bias: Value<'b>) {
        self.bias = Some(self.bias.map_or(bias, |earlier| earlier + bias.cast(earlier.dtype())));
    }
}

/// A softmax that is asked for in a short float rounds each of its steps to that.
fn softmax_in_own_type(scores: Value) -> Value {
    if !scores.dtype().is_short_float() {
        return scores.softmax(-1);
    }
    let powers = (scores - scores.reduce(Reducer::Max, &[-1], true)).exp();
    powers / powers.reduce(Reducer::Sum, &[-1], true)
}

fn softmax_with_sinks<'b>(scores: Value<'b>, sinks: Value<'b>) -> Value<'b> {
    let builder = scores.builder();
    let column = builder.vector(&[scores.shape().slice(0, 0, 3), builder.int(1)]);
    let sinks = sinks.cast(scores.dtype()).reshape([-1, 1, 1]).broadcast(column);
    builder.concat(&[scores, sinks], -1).softmax(-1).slice(-1, 0, -1)
}

impl Builder {
    /// How many positions each key lies before each query, as `[batch or 1, 1, queries, keys]`.
    ///
    /// `offsets` holds the position of the first query: one for all, or one for each entry of the batch.
    pub(crate) fn key_distances<'b>(&'b self, queries: Value<'b>, keys: Value<'b>, offsets: Value<'b>) -> Value<'b> {
        self.iota(queries).unsqueeze(&[1]) + offsets.per_batch_entry() - self.iota(keys)
    }
}

impl<'b> Value<'b> {
    /// From `[batch, length, heads * size]`.
    pub(crate) fn split_heads(self, heads: usize) -> Result<Self> {
        let builder = self.builder();
        let dims = self.fact().dims_of_rank(3, "a tensor of packed heads")?;
        ensure!(
            heads > 0 && dims[2].size().is_none_or(|width| width % heads == 0),
            "{heads} heads don't divide {}",
            self.fact()
        );
        let shape = [self.size(0), self.size(1), builder.int(heads as i64), self.size(2) / heads as i64];
        Ok(self.reshape(builder.vector(&shape)).transpose(&[0, 2, 1, 3]))
    }

    /// To `[batch, length, heads * size]`.
    pub(crate) fn merge_heads(self) -> Self {
        let shape = [self.size(0), self.size(2), self.size(1) * self.size(3)];
        self.transpose(&[0, 2, 1, 3]).reshape(self.builder().vector(&shape))
    }

    /// Repeats each head in its place until there are as many as `other` has.
    pub(crate) fn repeat_heads_like(self, other: Self) -> Self {
        if (self.fact().dim(1) - other.fact().dim(1)).is(0) {
            return self;
        }
        let builder = self.builder();
        let own = self.size(1);
        let heads = other.size(1);
        let repeats = heads / own.max(1);
        let message = "the number of query heads must be a multiple of the others'";
        let divides = (repeats * own).equal(heads);
        if divides.fact().value().is_some_and(|divides| divides.bytes() == [0]) {
            return builder.or_void(Err(Error::invalid(message)));
        }
        builder.require(divides, message);
        let [batch, length, size] = [0, 2, 3].map(|axis| self.size(axis));
        let spread = self.unsqueeze(&[2]).broadcast(builder.vector(&[batch, own, repeats, length, size]));
        spread.reshape(builder.vector(&[batch, heads, length, size]))
    }

    /// The scaled products of these queries with the keys.
    pub(crate) fn attention_scores(self, keys: Self, scale: Option<f64>) -> Result<Self> {
        self.fact().dims_of_rank(4, "the queries")?;
        keys.fact().dims_of_rank(4, "the keys")?;
        ensure!(self.dtype().is_float(), "the queries must be floats, but they are {}", self.fact());
        let dtype = self.dtype();
        let keys = keys.repeat_heads_like(self);
        let scale = self.attention_scale(scale);
        // A short float could overflow before it is scaled.
        if dtype.is_short_float() {
            let root = scale.abs().sqrt();
            let queries = self * (root * scale.apply(Unary::Sign)).cast(dtype);
            return Ok(queries.matmul_transposed(keys * root.cast(dtype), false, true));
        }
        Ok(self.matmul_transposed(keys, false, true) * scale.cast(dtype))
    }

    /// The given scale, or the usual one for these queries, as `float64`.
    pub(crate) fn attention_scale(self, given: Option<f64>) -> Self {
        let usual = || self.size(-1).cast(DType::F64).apply(Unary::Rsqrt);
        given.map_or_else(usual, |scale| self.builder().scalar(DType::F64, scale))
    }

    /// The sums of the values by these weights, in the weights' type.
    pub(crate) fn weigh_values(self, values: Self) -> Result<Self> {
        values.fact().dims_of_rank(4, "the values")?;
        Ok(self.matmul_transposed(values.cast(self.dtype()).repeat_heads_like(self), false, false))
    }

    /// An integer for all of the batch or for each entry, as `int64` that broadcasts to the scores.
    pub(crate) fn per_batch_entry(self) -> Self {
        self.cast(DType::I64).reshape([-1, 1, 1, 1])
    }

    /// Turns pairs of each head's leading elements by the angles of `[batch or 1, length, pairs]` cosines and sines.
    ///
    /// A pair is two neighbours if `interleaved`, and else an element from each half.
    pub(crate) fn rotate_pairs(self, angles: [Self; 2], interleaved: bool) -> Result<Self> {
        let builder = self.builder();
        let x = self.widened();
        let size = self.known_size(3)? as i64;
        angles.iter().try_for_each(|part| part.fact().dims_of_rank(3, "the angles").map(drop))?;
        let pairs = angles[0].known_size(2)? as i64;
        let fit = 2 * pairs <= size && angles[1].known_size(2)? as i64 == pairs;
        ensure!(fit, "heads of size {size} can't be turned by {} and {}", angles[0].fact(), angles[1].fact());
        // This is the spelling that exporters use too, and that the optimiser makes one step of.
        let join = |first: Self, second: Self| {
            if !interleaved {
                return builder.concat(&[first, second], 3);
            }
            let shape = builder.vector(&[first.shape().slice(0, 0, 3), builder.int(2 * pairs)]);
            builder.stack(&[first, second], 4).reshape(shape)
        };
        let [cos, sin] = angles.map(|part| part.cast(x.dtype()).unsqueeze(&[1])).map(|part| join(part, part));
        let leading = if 2 * pairs < size { x.slice(3, 0, 2 * pairs) } else { x };
        let [first, second] = [0, 1].map(|member: i64| {
            if !interleaved {
                return leading.slice(3, member * pairs, (member + 1) * pairs);
            }
            let bounds = [member, 2 * pairs].map(|bound| builder.ints(&[bound]));
            builder.apply(Slice { axes: vec![3], steps: vec![2] }, &[leading, bounds[0], bounds[1]])
        });
        let mut turned = leading * cos + join(-second, first) * sin;
        if 2 * pairs < size {
            turned = builder.concat(&[turned, x.slice(3, 2 * pairs, size)], 3);
        }
        Ok(turned.cast(self.dtype()))
    }

    /// This cache with each sequence's `kept` tokens, then its new ones, then zeros, in at least `length` positions.
    pub(crate) fn extend_cache(self, new: Self, kept: Self, length: Self) -> Self {
        self.builder()
            .apply(ExtendCache { is_time_major: false }, &[self, new, kept.cast(DType::I64).flatten(), length])
    }
}
