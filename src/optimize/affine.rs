//! Folds a constant factor or term for each channel into the scale and the bias of the operator before it.
//!
//! Folding changes the order of the arithmetic. It is done only where that can't show in the result.

use super::term::Term;
use crate::limits;
use crate::ops::Binary;
use crate::tensor::Tensor;

const MOST_CHANNELS: usize = 1 << 20;
/// A scale goes into the weights. Within this factor of 1, it leaves them far from overflow and underflow.
const LARGEST_SCALE: f32 = (1 << 24) as f32;
/// A large bias may be there to cancel a large sum. Merged with a later constant, it would leave its rounding error.
const LARGEST_MERGED_BIAS: f32 = 256.0;

/// A `float32` for each channel. `None` stands for a scale of 1, or a bias of 0.
pub(super) type PerChannel = Option<Tensor>;

/// A sum, difference, product or quotient with a constant that has one finite value for each channel.
pub(super) struct Affine {
    op: Binary,
    constants: Vec<f32>,
}

impl Affine {
    /// Matches the operation, and gives its other operand too.
    pub(super) fn of(term: Term) -> Option<(Term, Self)> {
        let op = *term.f32()?.op::<Binary>()?;
        if !matches!(op, Binary::Add | Binary::Sub | Binary::Mul | Binary::Div) {
            return None;
        }
        term.either(op).find_map(|[x, constant]| {
            let channels = x.fact().dim(-1).size().filter(|&channels| channels <= MOST_CHANNELS)?;
            let constants: Vec<f32> = constant.per_channel(x, channels)?;
            constants.iter().all(|value| value.is_finite()).then_some((x, Self { op, constants }))
        })
    }

    pub(super) fn is_shift(&self) -> bool {
        matches!(self.op, Binary::Add | Binary::Sub)
    }

    /// The scale and the bias that give this operation's result on `x * scale + bias`, if they are safe to use.
    ///
    /// The bias goes through the operation itself, so that an `x` of zero gives the very same result as before.
    pub(super) fn after(&self, scale: &PerChannel, bias: &PerChannel) -> Option<(PerChannel, PerChannel)> {
        // Each layer keeps its vectors, and a small file can have many wide layers.
        limits::check().ok()?;
        let new_scale = if self.is_shift() { scale.clone() } else { Some(self.apply(scale, 1.0)) };
        let new_bias = (self.is_shift() || bias.is_some()).then(|| self.apply(bias, 0.0));
        let scale_fits = new_scale.is_none() || (1.0 / LARGEST_SCALE..=LARGEST_SCALE).contains(&largest(&new_scale));
        let bias_fits = bias.is_none() || largest(bias).max(largest(&new_bias)) <= LARGEST_MERGED_BIAS;
        (scale_fits && bias_fits).then_some((new_scale, new_bias))
    }

    fn apply(&self, values: &PerChannel, absent: f32) -> Tensor {
        let result = |(channel, &constant): (usize, &f32)| {
            let value = values.as_ref().map_or(absent, |values| values.values()[channel]);
            match self.op {
                Binary::Add => value + constant,
                Binary::Sub => value - constant,
                Binary::Mul => value * constant,
                _ => value / constant,
            }
        };
        Tensor::vector(&self.constants.iter().enumerate().map(result).collect::<Vec<f32>>())
    }
}

/// The largest magnitude. NaN counts as infinite.
fn largest(values: &PerChannel) -> f32 {
    let magnitude = |value: &f32| if value.is_nan() { f32::INFINITY } else { value.abs() };
    values.iter().flat_map(Tensor::values).map(magnitude).fold(0.0, f32::max)
}
