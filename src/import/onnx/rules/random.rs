//! Random operators. The standard leaves their numbers open, even with a seed.

use crate::builder::Value;
use crate::error::{Result, ensure};
use crate::import::node::Node;
use crate::import::rule::{Rule, Values, rule, rule_many};
use crate::ops::Distribution;
use crate::tensor::DType;

pub(super) const RULES: &[Rule] = &[
    rule(&["RandomUniform", "RandomUniformLike"], uniform),
    rule(&["RandomNormal", "RandomNormalLike"], normal),
    rule(&["Bernoulli"], bernoulli),
    rule(&["Multinomial"], multinomial),
    rule_many(&["Dropout"], dropout),
];

fn seeds(node: Node) -> Result<[i64; 2]> {
    Ok(node.attr_optional::<f64>("seed")?.map_or([0, 0], |seed| [seed.to_bits() as i64, 1]))
}

/// Numbers in the shape of the input, or else of the attribute.
fn sample(node: Node, distribution: Distribution) -> Result<Value> {
    let (shape, like) = match node.optional(0) {
        Some(x) => (x.shape(), x.dtype()),
        None => (node.builder().ints(&node.attr::<Vec<i64>>("shape")?), DType::F32),
    };
    let dtype = node.attr_or("dtype", like)?;
    ensure!(dtype.is_float(), "the result must be a float, not {dtype}");
    Ok(node.builder().random(distribution, dtype, shape, seeds(node)?))
}

fn uniform(node: Node) -> Result<Value> {
    let low = node.attr_or("low", 0.0)?;
    let high = node.attr_or("high", 1.0)?;
    Ok(sample(node, Distribution::Uniform)? * (high - low) + low)
}

fn normal(node: Node) -> Result<Value> {
    Ok(sample(node, Distribution::Normal)? * node.attr_or("scale", 1.0)? + node.attr_or("mean", 0.0)?)
}

/// In the shape of `like`, true with the given chance.
fn chosen<'a>(like: Value<'a>, chance: Value<'a>, seeds: [i64; 2]) -> Value<'a> {
    let chance = chance.widened();
    like.builder().random(Distribution::Uniform, chance.dtype(), like.shape(), seeds).less(chance)
}

fn bernoulli(node: Node) -> Result<Value> {
    let chances = node.input(0)?;
    Ok(chosen(chances, chances, seeds(node)?).cast(node.attr_or("dtype", chances.dtype())?))
}

fn multinomial(node: Node) -> Result<Value> {
    let count = node.builder().int(node.attr_or("sample_size", 1usize)? as i64);
    Ok(node.input(0)?.multinomial(count, node.attr_or("dtype", DType::I32)?, seeds(node)?))
}

/// Only the input that opset 12 added can turn training on: exporters left `is_test` at its default for inference too.
fn dropout(node: Node) -> Result<Values> {
    let x = node.input(0)?;
    let builder = node.builder();
    let seeds = seeds(node)?;
    node.ignore("ratio|is_test");
    let is_training = node.optional(2).map_or_else(|| builder.zero(DType::Bool), Value::as_scalar);
    builder.branch(is_training, |is_training| {
        let (y, is_kept) = if is_training {
            let ratio =
                node.optional(1).map_or_else(|| builder.scalar(DType::F32, 0.5), |ratio| ratio.as_scalar().widened());
            builder.require(ratio.greater_equal(0.0) & ratio.less(1.0), "the ratio must be at least 0 and under 1");
            let is_kept = !chosen(x, ratio, seeds);
            let scale = (-ratio + 1.0).cast(x.widened().dtype());
            ((x.widened() * is_kept.cast(scale.dtype()) / scale).cast(x.dtype()), is_kept)
        } else if node.output_count() < 2 {
            return Ok(vec![x]);
        } else {
            (x, builder.scalar(DType::Bool, 1.0).broadcast(x.shape()))
        };
        let mask = if node.version() < 10 { is_kept.cast(x.dtype()) } else { is_kept };
        Ok([y, mask].into_iter().take(node.output_count().max(1)).collect())
    })
}
