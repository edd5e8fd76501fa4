//! Element-wise functions that kernels can apply to their results.

use crate::Team;
use crate::simd::{Arithmetic, Several, Simd, dispatch, math};

/// A function of one value. All keep NaN; those of the form `x * g(x)` give NaN at minus infinity, as their formulas do.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub enum Activation {
    /// `x`
    #[default]
    Identity,
    /// `max(x, 0)`
    Relu,
    /// `min(max(x, min), max)`
    Clamp {
        /// The lower limit.
        min: f32,
        /// The upper limit.
        max: f32,
    },
    /// `x`, times the slope where it is negative.
    LeakyRelu(f32),
    /// `1 / (1 + exp(-x))`
    Sigmoid,
    /// `tanh(x)`
    Tanh,
    /// `x * sigmoid(x)`
    Swish,
    /// `x * clamp(x / 6 + 1 / 2, 0, 1)`
    HardSwish,
    /// `clamp(alpha * x + beta, 0, 1)`
    HardSigmoid {
        /// The slope.
        alpha: f32,
        /// The value at zero.
        beta: f32,
    },
    /// `x * (1 + erf(x / √2)) / 2`
    Gelu,
    /// The approximation of [`Gelu`](Self::Gelu) by `tanh`.
    GeluTanh,
    /// `exp(x)`, flushed to zero below 3e-38.
    Exp,
    /// `erf(x)`
    Erf,
}

/// Writes `activation(input)` to `out`, which must be as long.
pub fn activate(team: &Team, activation: Activation, input: &[f32], out: &mut [f32]) {
    assert_eq!(input.len(), out.len());
    let chunk_len = team.chunk_len(out.len(), activation.cost());
    team.for_chunks(out, chunk_len, |index, out| {
        let block = Block::row(input[index * chunk_len..].as_ptr(), out.as_mut_ptr(), out.len());
        // SAFETY: the input has at least as many values left as the chunk.
        unsafe { dispatch!(team, activate_block(activation, block)) }
    });
}

/// Replaces each value by `activation(value)`.
pub fn activate_in_place(team: &Team, activation: Activation, values: &mut [f32]) {
    team.for_chunks(values, team.chunk_len(values.len(), activation.cost()), |_, values| {
        let start = values.as_mut_ptr();
        let block = Block::row(start, start, values.len());
        // SAFETY: the block is the chunk.
        unsafe { dispatch!(team, activate_block(activation, block)) }
    });
}

impl Activation {
    /// The least and the greatest result, if the function does nothing but keep a value between them.
    pub fn limits(self) -> Option<[f32; 2]> {
        match self {
            Self::Identity => Some([f32::NEG_INFINITY, f32::INFINITY]),
            Self::Relu => Some([0.0, f32::INFINITY]),
            Self::Clamp { min, max } => Some([min, max]),
            _ => None,
        }
    }

    /// The work for one value, in the units of [`Team::tasks_for`].
    pub(crate) fn cost(self) -> usize {
        match self {
            Self::Identity | Self::Relu | Self::Clamp { .. } | Self::LeakyRelu(_) => 4,
            Self::HardSwish | Self::HardSigmoid { .. } => 6,
            Self::Sigmoid | Self::Tanh | Self::Swish | Self::GeluTanh | Self::Exp => 16,
            Self::Gelu | Self::Erf => 32,
        }
    }
}

/// Rows of values to read, and where to write them: to the same place, or one that doesn't overlap.
#[derive(Clone, Copy)]
pub(crate) struct Block {
    pub from: *const f32,
    pub to: *mut f32,
    pub rows: usize,
    pub columns: usize,
    pub stride: usize,
}

impl Block {
    pub fn row(from: *const f32, to: *mut f32, columns: usize) -> Self {
        Self { from, to, rows: 1, columns, stride: 0 }
    }

    #[inline(always)]
    unsafe fn map<V: Simd>(self, function: impl Fn(Several<V>) -> Several<V>) {
        let whole = self.columns - self.columns % (4 * V::LANES);
        // SAFETY: the caller vouches for the block, and every access stays inside it.
        unsafe {
            for row in 0..self.rows {
                for column in (0..whole).step_by(4 * V::LANES) {
                    let places = [0, 1, 2, 3].map(|index| (row * self.stride + column + index * V::LANES, V::LANES));
                    self.map_vectors(places, &function);
                }
            }
            // The vectors that are left go four at a time too, whatever their rows.
            let mut places = [(0, 0); 4];
            let mut count = 0;
            for row in 0..if whole < self.columns { self.rows } else { 0 } {
                for column in (whole..self.columns).step_by(V::LANES) {
                    places[count] = (row * self.stride + column, self.columns - column);
                    count += 1;
                    if count == places.len() || (row + 1 == self.rows && column + V::LANES >= self.columns) {
                        self.map_vectors(places, &function);
                        places = [(0, 0); 4];
                        count = 0;
                    }
                }
            }
        }
    }

    /// Each place is an offset, and the values that are left there.
    #[inline(always)]
    unsafe fn map_vectors<V: Simd>(self, places: [(usize, usize); 4], function: &impl Fn(Several<V>) -> Several<V>) {
        let mut values = [V::zero(); 4];
        // SAFETY: the caller vouches for that many lanes at each offset.
        unsafe {
            for (value, (offset, lanes)) in values.iter_mut().zip(places) {
                *value = V::read_up_to(self.from.add(offset), lanes);
            }
            for (value, (offset, lanes)) in function(Several(values)).0.into_iter().zip(places) {
                value.write_up_to(self.to.add(offset), lanes);
            }
        }
    }
}

/// Applies an activation to a block. The code exists once for each level, however many kernels call it.
///
/// # Safety
/// Every row of the block must be readable at `from` and writable at `to`.
#[inline(always)]
pub(crate) unsafe fn activate_block<V: Simd>(activation: Activation, block: Block) {
    macro_rules! map {
        ($x:ident => $result:expr) => {
            // SAFETY: the caller's promise.
            unsafe {
                block.map(
                    #[inline(always)]
                    |$x: Several<V>| $result,
                )
            }
        };
    }
    V::outlined(
        #[inline(always)]
        move || match activation {
            Activation::Identity => map!(x => x),
            Activation::Relu => map!(x => Several::zero().max(x)),
            Activation::Clamp { min, max } => map!(x => x.clamp(min, max)),
            Activation::LeakyRelu(slope) => {
                map!(x => Several::select(x.lt(Several::zero()), x * Several::splat(slope), x))
            }
            Activation::Sigmoid => map!(x => math::sigmoid(x)),
            Activation::Tanh => map!(x => math::tanh(x)),
            Activation::Swish => map!(x => math::times_sigmoid(x, x)),
            Activation::HardSwish => {
                map!(x => x * ((x + Several::splat(3.0)) * Several::splat(1.0 / 6.0)).clamp(0.0, 1.0))
            }
            Activation::HardSigmoid { alpha, beta } => {
                map!(x => (x * Several::splat(alpha) + Several::splat(beta)).clamp(0.0, 1.0))
            }
            Activation::Gelu => map!(x => math::gelu(x)),
            Activation::GeluTanh => map!(x => math::gelu_tanh(x)),
            Activation::Exp => map!(x => math::exp(x)),
            Activation::Erf => map!(x => math::erf(x)),
        },
    );
}

#[cfg(test)]
pub(crate) mod tests {
    use super::*;
    use crate::testing::{assert_close, random_values, teams};

    pub(crate) const ALL: [Activation; 13] = [
        Activation::Identity,
        Activation::Relu,
        Activation::Clamp { min: -0.5, max: 6.0 },
        Activation::LeakyRelu(0.1),
        Activation::Sigmoid,
        Activation::Tanh,
        Activation::Swish,
        Activation::HardSwish,
        Activation::HardSigmoid { alpha: 0.25, beta: 0.5 },
        Activation::Gelu,
        Activation::GeluTanh,
        Activation::Exp,
        Activation::Erf,
    ];

    pub(crate) fn reference(activation: Activation, x: f64) -> f64 {
        use std::f64::consts::{FRAC_2_PI, SQRT_2};
        let sigmoid = |x: f64| 1.0 / (1.0 + (-x).exp());
        match activation {
            Activation::Identity => x,
            Activation::Relu => x.clamp(0.0, f64::INFINITY),
            Activation::Clamp { min, max } => x.clamp(min.into(), max.into()),
            Activation::LeakyRelu(slope) => x * if x < 0.0 { slope.into() } else { 1.0 },
            Activation::Sigmoid => sigmoid(x),
            Activation::Tanh => x.tanh(),
            Activation::Swish => x * sigmoid(x),
            Activation::HardSwish => x * (x / 6.0 + 0.5).clamp(0.0, 1.0),
            Activation::HardSigmoid { alpha, beta } => (x * f64::from(alpha) + f64::from(beta)).clamp(0.0, 1.0),
            Activation::Gelu => x * libm::erfc(-x / SQRT_2) / 2.0,
            Activation::GeluTanh => x * sigmoid(2.0 * FRAC_2_PI.sqrt() * (x + 0.044715 * x * x * x)),
            Activation::Exp => x.exp(),
            Activation::Erf => libm::erf(x),
        }
    }

    #[test]
    fn activations_have_small_relative_error_everywhere() {
        let mut rng = fastrand::Rng::with_seed(1);
        let mut input = vec![0.0, f32::NAN, f32::INFINITY, f32::NEG_INFINITY, f32::MAX, f32::MIN, 88.7, 88.8, -88.5];
        for scale in [1e-30, 1e-6, 0.01, 1.0, 4.0, 16.0, 120.0, 1e10] {
            input.extend(random_values(&mut rng, 1001).iter().map(|x| x * scale));
        }
        for (team, activation) in teams().iter().flat_map(|team| ALL.map(|activation| (team, activation))) {
            let expected: Vec<f32> = input.iter().map(|&x| reference(activation, x.into()) as f32).collect();
            let mut out = vec![7.0; input.len()];
            let mut in_place = input.clone();
            activate(team, activation, &input, &mut out);
            activate_in_place(team, activation, &mut in_place);
            // In its tail, GELU magnifies the rounding of its argument's square about a hundred times.
            let relative = if matches!(activation, Activation::Gelu | Activation::GeluTanh) { 2e-5 } else { 5e-7 };
            assert_close(&out, &expected, relative, 1e-35, (team, activation));
            assert_close(&in_place, &out, 0.0, 0.0, (team, activation));
        }
    }

    #[test]
    fn saturating_functions_reach_their_limits_exactly() {
        for team in teams() {
            for (activation, low) in [(Activation::Sigmoid, 0.0), (Activation::Tanh, -1.0), (Activation::Erf, -1.0)] {
                let mut values = [f32::NEG_INFINITY, -100.0, 100.0, f32::INFINITY];
                activate_in_place(&team, activation, &mut values);
                assert_eq!(values, [low, low, 1.0, 1.0]);
            }
        }
    }
}
