//! Random numbers. Each distribution has an operator with a stream of its own, a stateless one that takes a seed, and
//! often another that takes a key and a counter.

use crate::builder::Value;
use crate::error::{Result, ensure};
use crate::import::node::Node;
use crate::import::rule::{Rule, Values, rule, rule_many};
use crate::ops::Distribution::{Gamma, Normal, Permutation, Poisson, TruncatedNormal, Uniform};
use crate::ops::{BLOCKS_PER_SAMPLE, Binary, Distribution, Sample};
use crate::tensor::{DType, Tensor};

/// TensorFlow's numbers for its generators.
const PHILOX: i32 = 1;
const AUTOMATIC: i32 = 3;

pub(super) const RULES: &[Rule] = &[
    rule(&["RandomUniform", "StatelessRandomUniform", "StatelessRandomUniformV2"], |node| {
        plain(node, Uniform, DType::F32)
    }),
    rule(&["RandomStandardNormal", "StatelessRandomNormal", "StatelessRandomNormalV2"], |node| {
        plain(node, Normal, DType::F32)
    }),
    rule(&["TruncatedNormal", "StatelessTruncatedNormal", "StatelessTruncatedNormalV2"], |node| {
        plain(node, TruncatedNormal, DType::F32)
    }),
    rule(&["StatelessRandomUniformFullInt", "StatelessRandomUniformFullIntV2"], |node| {
        plain(node, Uniform, DType::U64)
    }),
    rule(&["RandomUniformInt", "StatelessRandomUniformInt", "StatelessRandomUniformIntV2"], integers),
    rule(&["RandomGamma", "StatelessRandomGammaV2", "StatelessRandomGammaV3"], |node| with_parameters(node, Gamma)),
    rule(&["RandomPoisson", "RandomPoissonV2", "StatelessRandomPoisson"], |node| with_parameters(node, Poisson)),
    rule(&["Multinomial", "StatelessMultinomial"], multinomial),
    rule(&["RandomShuffle", "StatelessShuffle"], shuffle),
    rule_many(&["StatelessRandomGetKeyCounter", "StatelessRandomGetKeyCounterAlg"], key_and_counter),
    rule(&["StatelessRandomGetAlg"], |node| Ok(node.constant(Tensor::scalar(PHILOX)))),
    rule(&["NonDeterministicInts"], unseeded_integers),
];

fn is_stateless(node: Node) -> bool {
    node.operator().starts_with("Stateless")
}

fn seeds(node: Node) -> Result<[i64; 2]> {
    Ok([node.attr_or("seed", 0)?, node.attr_or("seed2", 0)?])
}

/// A seed is scrambled first, so that similar ones give unrelated streams.
fn place_of_seed(seed: Value) -> Value {
    const KEY: u64 = 0x0246_1e29_3ec8_f720;
    let builder = seed.builder();
    let start = builder.concat(&[seed.reshape([2]).cast(DType::U64), builder.constant(Tensor::vector(&[KEY]))], 0);
    let mixed = builder.apply(Sample { distribution: Uniform, dtype: DType::U64 }, &[start, builder.ints(&[2])]);
    mixed.reverse(&[0]).pad([1, 0])
}

/// Where in which stream a node's samples start. A stateless node says so from its input 1 on.
fn place<'a>(node: Node<'a>, shape: Value<'a>) -> Result<Value<'a>> {
    if !is_stateless(node) {
        return Ok(node.builder().reserve_samples(seeds(node)?, shape));
    }
    node.ignore("shape_dtype");
    if node.input(1)?.dtype() != DType::U64 {
        return Ok(place_of_seed(node.input(1)?));
    }
    let [_, key, counter, generator] = node.inputs()?;
    require_philox(generator);
    Ok(node.builder().concat(&[counter.slice(0, 0, 2), key], 0))
}

fn require_philox(generator: Value) {
    let is_philox = generator.equal(i64::from(PHILOX)) | generator.equal(i64::from(AUTOMATIC));
    generator.builder().require(is_philox, "Philox is the only generator that is supported");
}

/// The state of a `tf.random.Generator`, which is a place in a stream, after so many samples.
pub(crate) fn skip_samples<'a>(state: Value<'a>, generator: Value<'a>, samples: Value<'a>) -> Value<'a> {
    require_philox(generator);
    let place = state.cast(DType::U64);
    let blocks = samples.cast(DType::U64) * BLOCKS_PER_SAMPLE as i64;
    let low = place.slice(0, 0, 1) + blocks;
    let high = place.slice(0, 1, 2) + low.less(blocks).cast(DType::U64);
    state.builder().concat(&[low, high, place.slice(0, 2, i64::MAX)], 0).cast(state.dtype())
}

fn draw(node: Node, distribution: Distribution, dtype: DType) -> Result<Value> {
    let shape = node.input(0)?;
    Ok(node.builder().apply(Sample { distribution, dtype }, &[place(node, shape)?, shape]))
}

fn plain(node: Node, distribution: Distribution, default: DType) -> Result<Value> {
    draw(node, distribution, node.attr_or("dtype", default)?)
}

fn unseeded_integers(node: Node) -> Result<Value> {
    node.ignore("shape_dtype");
    plain(node, Uniform, DType::I64)
}

fn integers(node: Node) -> Result<Value> {
    node.ignore("Tout|dtype");
    let inputs = node.all_inputs()?;
    ensure!(inputs.len() >= 3, "the bounds are missing");
    let [low, high] = [inputs[inputs.len() - 2], inputs[inputs.len() - 1]].map(Value::as_scalar);
    let unsigned = if low.dtype().width() == Some(8) { DType::U64 } else { DType::U32 };
    let bits = draw(node, Uniform, unsigned)?;
    node.builder().require(low.less(high) | bits.count().equal(0), "the lower bound must be below the upper one");
    Ok(low + bits.binary(Binary::Rem, (high - low).cast(unsigned)).cast(low.dtype()))
}

/// The shape that a stateless node is given includes that of the parameters.
fn with_parameters(node: Node, distribution: Distribution) -> Result<Value> {
    node.ignore("S|R|Rtype");
    let shape = node.input(0)?;
    let parameters = node.input(node.all_inputs()?.len() - 1)?;
    let shape = if is_stateless(node) { shape } else { shape.concat_with(parameters.shape()) };
    let dtype = node.attr_or("dtype", if distribution == Poisson { DType::I64 } else { parameters.dtype() })?;
    Ok(node.builder().apply(Sample { distribution, dtype }, &[place(node, shape)?, shape, parameters]))
}

fn multinomial(node: Node) -> Result<Value> {
    let [logits, count] = node.inputs()?;
    let dtype = node.attr_or("output_dtype", DType::I64)?;
    Ok(match node.optional(2) {
        Some(seed) => logits.multinomial_at(place_of_seed(seed), count, dtype),
        None => logits.multinomial(count, dtype, seeds(node)?),
    })
}

fn shuffle(node: Node) -> Result<Value> {
    let x = node.input(0)?;
    let builder = node.builder();
    if x.fact().rank() == Some(0) {
        node.ignore("seed|seed2");
        return Ok(x);
    }
    let shape = x.size(0).flatten();
    let place =
        if is_stateless(node) { place(node, shape)? } else { builder.reserve_blocks(seeds(node)?, (shape + 2) / 4) };
    Ok(x.gather(builder.apply(Sample { distribution: Permutation, dtype: DType::I64 }, &[place, shape]), 0))
}

fn key_and_counter(node: Node) -> Result<Values> {
    let place = place_of_seed(node.input(0)?);
    Ok(vec![place.slice(0, 2, 3), place.slice(0, 0, 2), node.constant(Tensor::scalar(PHILOX))])
}
