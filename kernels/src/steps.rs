//! Arithmetic with one constant for each channel, which a convolution does on values that are in cache anyway.

use crate::simd::{Simd, dispatch};
use crate::{Operation, Team};

/// A chain of element-wise operations. Each is rounded just as it would be on its own.
#[derive(Clone, Debug, PartialEq)]
pub struct Steps {
    channels: usize,
    steps: Vec<Step>,
}

/// One link of [`Steps`].
#[derive(Clone, Debug)]
pub enum Step {
    /// Takes the value as the left operand, and its channel's constant as the right one. No constant may be NaN.
    Combine(Operation, Box<[f32]>),
    /// The largest whole number that is no larger.
    Floor,
}

/// Constants go by their bits, since 0 and -0 give different products.
impl PartialEq for Step {
    fn eq(&self, other: &Self) -> bool {
        match (self, other) {
            (Self::Combine(f, a), Self::Combine(g, b)) => f == g && crate::bytes_of(a) == crate::bytes_of(b),
            (Self::Floor, Self::Floor) => true,
            _ => false,
        }
    }
}

/// Some rows of values to change in place, from one channel on.
#[derive(Clone, Copy)]
pub(crate) struct Patch {
    pub start: *mut f32,
    pub stride: usize,
    pub rows: usize,
    pub columns: usize,
    pub first_channel: usize,
}

impl Steps {
    /// Panics unless each step that has constants has one for each channel.
    pub fn new(channels: usize, steps: Vec<Step>) -> Self {
        let fits = |step: &Step| !matches!(step, Step::Combine(_, constants) if constants.len() != channels);
        assert!(channels > 0 && steps.iter().all(fits), "a step has the wrong number of constants");
        Self { channels, steps }
    }

    /// The length of the rows that it applies to.
    pub fn channels(&self) -> usize {
        self.channels
    }

    /// The steps, in order.
    pub fn as_slice(&self) -> &[Step] {
        &self.steps
    }

    /// Changes whole rows in place, on this thread.
    pub fn apply(&self, team: &Team, values: &mut [f32]) {
        /// So many values stay in the nearest cache from step to step.
        const PIECE: usize = 2048;
        let columns = self.channels;
        assert!(values.len().is_multiple_of(columns), "the values are no whole rows");
        for piece in values.chunks_mut(PIECE.div_ceil(columns) * columns) {
            let rows = piece.len() / columns;
            let patch = Patch { start: piece.as_mut_ptr(), stride: columns, rows, columns, first_channel: 0 };
            // SAFETY: the patch is the piece.
            unsafe { dispatch!(team, apply_to_patch(self, patch)) };
        }
    }
}

/// The code exists once for each level, however many kernels call it.
///
/// # Safety
/// The patch must be readable and writable.
#[inline(always)]
pub(crate) unsafe fn apply_to_patch<V: Simd>(steps: &Steps, patch: Patch) {
    macro_rules! each {
        ($constants:expr, |$x:ident, $constant:pat_param| $result:expr) => {
            // SAFETY: the caller's promise.
            unsafe {
                patch.map(
                    $constants,
                    #[inline(always)]
                    |$x: V, $constant: V| $result,
                )
            }
        };
    }
    V::outlined(
        #[inline(always)]
        move || {
            for step in &steps.steps {
                let Step::Combine(operation, constants) = step else {
                    each!(None, |x, _| x.floor());
                    continue;
                };
                let constants = Some(&constants[patch.first_channel..][..patch.columns]);
                match operation {
                    Operation::Add => each!(constants, |x, c| x + c),
                    Operation::Sub => each!(constants, |x, c| x - c),
                    Operation::Mul => each!(constants, |x, c| x * c),
                    Operation::Div => each!(constants, |x, c| x / c),
                    Operation::Max => each!(constants, |x, c| c.max(x)),
                    Operation::Min => each!(constants, |x, c| c.min(x)),
                    // A choice between `x * c` and `x` would compile to a masked store, which is slow on AMD.
                    Operation::Leak => each!(constants, |x, c| x * V::select(x.lt(V::zero()), c, V::splat(1.0))),
                }
            }
        },
    );
}

impl Patch {
    /// # Safety
    /// The patch must be readable and writable.
    #[inline(always)]
    unsafe fn map<V: Simd>(self, constants: Option<&[f32]>, function: impl Fn(V, V) -> V) {
        for column in (0..self.columns).step_by(V::LANES) {
            let constant =
                if let Some(constants) = constants { V::load_partial(&constants[column..]) } else { V::zero() };
            let lanes = self.columns - column;
            for row in 0..self.rows {
                // SAFETY: the caller's promise; no access passes the patch's columns.
                unsafe {
                    let at = self.start.add(row * self.stride + column);
                    function(V::read_up_to(at, lanes), constant).write_up_to(at, lanes);
                }
            }
        }
    }
}

#[cfg(test)]
pub(crate) mod tests {
    use super::*;
    use crate::testing::{assert_close, random_values, teams};

    /// Steps that magnify no rounding error.
    pub(crate) fn random_steps(rng: &mut fastrand::Rng, channels: usize) -> Steps {
        let operations =
            [Operation::Add, Operation::Sub, Operation::Mul, Operation::Max, Operation::Min, Operation::Leak];
        let count = rng.usize(1..4);
        let step = |_| Step::Combine(rng.choice(operations).unwrap(), random_values(rng, channels).into());
        Steps::new(channels, (0..count).map(step).collect())
    }

    pub(crate) fn reference(steps: &Steps, channel: usize, mut x: f32) -> f32 {
        for step in steps.as_slice() {
            let Step::Combine(operation, constants) = step else {
                x = x.floor();
                continue;
            };
            let constant = constants[channel];
            x = match operation {
                _ if x.is_nan() => x,
                Operation::Add => x + constant,
                Operation::Sub => x - constant,
                Operation::Mul => x * constant,
                Operation::Div => x / constant,
                Operation::Max => x.max(constant),
                Operation::Min => x.min(constant),
                Operation::Leak if x < 0.0 => x * constant,
                Operation::Leak => x,
            };
        }
        x
    }

    #[test]
    fn each_step_is_rounded_as_it_would_be_alone() {
        let mut rng = fastrand::Rng::with_seed(1);
        for channels in 1..70 {
            let mut steps = random_steps(&mut rng, channels);
            let divisors = random_values(&mut rng, channels).iter().map(|value| value / 100.0).collect();
            steps.steps.extend([Step::Combine(Operation::Div, divisors), Step::Floor]);
            let mut values = random_values(&mut rng, channels * 40);
            values[..4].copy_from_slice(&[f32::NAN, f32::INFINITY, f32::NEG_INFINITY, 1e20]);
            let expected: Vec<f32> =
                values.iter().zip(0..).map(|(&x, at)| reference(&steps, at % channels, x)).collect();
            for team in teams() {
                let mut out = values.clone();
                steps.apply(&team, &mut out);
                assert_close(&out, &expected, 0.0, 0.0, (&team, &steps));
            }
        }
    }
}
