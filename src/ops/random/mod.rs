//! Random numbers. Sampling is a pure function of a place in a stream; only handing out places has an effect.
//!
//! A place is three `uint64`: the low and the high half of a counter, and a key.

mod philox;
mod rejection;

use std::collections::HashMap;
use std::sync::Arc;

use self::philox::Philox;
use self::rejection::{DOUBLE, Sampler};
use super::layout::counts;
use crate::error::{Result, ensure};
use crate::graph::{Context, Dim, Dims, Effect, Fact, Facts, Handling, Op, SessionState, Tensors, exactly, one};
use crate::limits;
use crate::tensor::{DType, Tensor, checked_len};

/// The blocks of a stream that are set aside for each sample, since rejection may take many.
pub(crate) const BLOCKS_PER_SAMPLE: usize = 256;

/// Input: a number of blocks. Gives the place that a node's stream has reached, and moves it on by so many.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct Stream {
    pub(crate) node: Arc<str>,
    /// If both are 0, the session's seed and the node's name take their place.
    pub(crate) seeds: [i64; 2],
}

/// A session's random streams.
#[derive(Default)]
pub(crate) struct Streams {
    pub(crate) seed: u64,
    /// The blocks that each stream has handed out.
    positions: HashMap<(Arc<str>, [i64; 2]), u64>,
}

impl Streams {
    /// Takes all of a session's streams back to their beginning, under a new seed.
    pub(crate) fn restart(session: &SessionState, seed: u64) {
        session.with(|streams: &mut Self| *streams = Self { seed, positions: HashMap::new() });
    }

    pub(crate) fn were_drawn_from(&self) -> bool {
        !self.positions.is_empty()
    }
}

impl Op for Stream {
    fn infer(&self, inputs: &[Fact]) -> Result<Facts> {
        exactly::<_, 1>(inputs)?;
        one(Fact::new(DType::U64, [3]))
    }

    fn eval(&self, cx: &mut Context, inputs: &mut [Tensor]) -> Result<Tensors> {
        let blocks = inputs[0].int()?;
        let place = cx.state.session.with(|streams: &mut Streams| {
            let [key, high] = match self.seeds {
                [0, 0] => [streams.seed, farmhash::fingerprint64(self.node.as_bytes())],
                seeds => seeds.map(i64::cast_unsigned),
            };
            let position = streams.positions.entry((self.node.clone(), self.seeds)).or_default();
            let low = std::mem::replace(position, position.wrapping_add_signed(blocks));
            [low, high, key]
        });
        one(Tensor::vector(&place))
    }

    fn effect(&self) -> Effect {
        Effect::DrawsRandom
    }
}

/// Inputs: a place in a stream, the shape of the result, and the distribution's parameters if it has any.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Sample {
    pub(crate) distribution: Distribution,
    pub(crate) dtype: DType,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Distribution {
    /// Floats in `[0, 1)`, or integers over their type's whole range.
    Uniform,
    Normal,
    /// Normal, within two standard deviations.
    TruncatedNormal,
    /// The numbers from 0 on in a random order.
    Permutation,
    /// Its parameters are shapes, which repeat along the result's first axes.
    Gamma,
    /// Its parameters are rates, which repeat along the result's first axes.
    Poisson,
    /// Its parameters are a matrix of logits, with a row for each of the result's.
    Categorical,
}

impl Op for Sample {
    fn infer(&self, inputs: &[Fact]) -> Result<Facts> {
        use Distribution::*;
        let wanted = 2 + usize::from(matches!(self.distribution, Gamma | Poisson | Categorical));
        ensure!(inputs.len() == wanted, "expected {wanted} inputs, but found {}", inputs.len());
        ensure!(inputs[0].admits(&Fact::new(DType::U64, [3])), "{} is no key and counter", inputs[0]);
        let accepted = match self.distribution {
            Normal | TruncatedNormal | Gamma => self.dtype.is_float(),
            _ => self.dtype.is_real(),
        };
        ensure!(accepted, "{:?} numbers can't be {}", self.distribution, self.dtype);
        let result = Fact::with_dims(self.dtype, counts(&inputs[1], "the sizes")?);
        if let Some(parameters) = inputs.get(2) {
            ensure!(parameters.dtype.is_real(), "the parameters can't be {}", parameters.dtype);
            self.check_fit(parameters, &result)?;
        }
        one(result)
    }

    fn eval(&self, cx: &mut Context, inputs: &mut [Tensor]) -> Result<Tensors> {
        let shape = cx.output_shape(0)?;
        let place = inputs[0].values::<u64>();
        let mut stream = Philox::new([place[0], place[1], place[2]]);
        let len = checked_len(DType::F64, &shape)?;
        let _scratch = limits::scratch::<[f64; 2]>(len)?;
        let digits = if self.dtype == DType::F64 { DOUBLE } else { 23 };
        let samples = match self.distribution {
            Distribution::Uniform if self.dtype.is_integer() => {
                Tensor::vector(&(0..len).map(|_| stream.integer(self.dtype.width() == Some(8))).collect::<Vec<_>>())
            }
            Distribution::Uniform => {
                let digits = self.dtype.fraction_digits().unwrap_or(digits);
                Tensor::vector(&(0..len).map(|_| stream.fraction(digits)).collect::<Vec<_>>())
            }
            Distribution::Normal => Tensor::vector(&normals(stream, digits).take(len).collect::<Vec<_>>()),
            Distribution::TruncatedNormal => Tensor::vector(&truncated_normals(stream, digits, len)),
            Distribution::Permutation => Tensor::vector(&permutation(stream, len)),
            Distribution::Gamma => Tensor::vector(&by_rejection(stream, &inputs[2].floats()?, len, Sampler::gamma)),
            Distribution::Poisson => Tensor::vector(&by_rejection(stream, &inputs[2].floats()?, len, Sampler::poisson)),
            Distribution::Categorical => {
                Tensor::vector(&categories(stream, &inputs[2].floats()?, inputs[2].shape()[1], shape[1]))
            }
        };
        one(samples.cast(self.dtype)?.reshaped(&shape)?)
    }

    fn handling(&self) -> Handling {
        Handling::Exact
    }
}

impl Sample {
    fn check_fit(self, parameters: &Fact, result: &Fact) -> Result<()> {
        let agree = |(a, b): (&Dim, &Dim)| a.unify(b).is_some();
        let fits = if self.distribution == Distribution::Categorical {
            let logits = parameters.dims_of_rank(2, "the logits")?;
            let dims = result.dims_of_rank(2, "the result")?;
            agree((&logits[0], &dims[0])) && !logits[1].is(0)
        } else {
            let is_tail = |(own, all): (&Dims, &Dims)| {
                own.len() <= all.len() && own.iter().rev().zip(all.iter().rev()).all(agree)
            };
            parameters.dims.as_ref().zip(result.dims.as_ref()).is_none_or(is_tail)
        };
        ensure!(fits, "{result} can't be drawn with the parameters {parameters}");
        Ok(())
    }
}

fn normals(mut stream: Philox, digits: u32) -> impl Iterator<Item = f64> {
    std::iter::repeat_with(move || stream.normals(digits)).flatten()
}

/// As many samples as one block could give share a part of the stream.
fn truncated_normals(stream: Philox, digits: u32, len: usize) -> Vec<f64> {
    let group = if digits == DOUBLE { 2 } else { 4 };
    let draw = |first: usize| {
        normals(stream.ahead(first * BLOCKS_PER_SAMPLE / 4), digits).filter(|x| x.abs() < 2.0).take(group)
    };
    (0..len).step_by(group).flat_map(draw).take(len).collect()
}

fn permutation(mut stream: Philox, len: usize) -> Vec<i64> {
    let mut order: Vec<i64> = (0..len as i64).collect();
    (0..len).for_each(|index| order.swap(index, index + stream.word() as usize % (len - index)));
    order
}

/// The samples for one parameter follow each other in the stream.
fn by_rejection(stream: Philox, parameters: &[f64], len: usize, draw: fn(&mut Sampler, f64) -> f64) -> Vec<f64> {
    let sample = |number: usize| {
        let round = number / parameters.len();
        let which = number % parameters.len();
        let place = (which * (len / parameters.len()) + round) * BLOCKS_PER_SAMPLE;
        draw(&mut Sampler::new(stream.ahead(place)), parameters[which])
    };
    (0..len).map(sample).collect()
}

/// A logit that is not finite has no chance. If none in a row is, the result is the number of classes.
fn categories(mut stream: Philox, logits: &[f64], classes: usize, count: usize) -> Vec<i64> {
    let mut picks = Vec::new();
    for row in logits.chunks(classes) {
        let highest = row.iter().copied().filter(|logit| logit.is_finite()).fold(f64::MIN, f64::max);
        let mut total = 0.0;
        let accumulate = |logit: &f64| {
            total += if logit.is_finite() { (logit - highest).exp() } else { 0.0 };
            total
        };
        let bounds: Vec<f64> = row.iter().map(accumulate).collect();
        for _ in 0..count {
            let target = stream.fraction(DOUBLE) * total;
            picks.push(bounds.partition_point(|&bound| bound <= target) as i64);
        }
    }
    picks
}
