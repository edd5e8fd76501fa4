//! What the kernels' tests share.

use std::collections::BTreeSet;

use crate::activation::tests::{ALL, reference};
use crate::{Activation, Epilogue, Level, Steps, Team, steps};

/// A team of one thread and one of three for every level that this machine runs, or for the one in `DEFROST_ISA`.
pub(crate) fn teams() -> Vec<Team> {
    let vectors = [Level::Avx2, Level::Avx512].map(|level| level.min(Level::hardware()));
    let levels = match std::env::var_os("DEFROST_ISA") {
        Some(_) => BTreeSet::from([Level::detect()]),
        None => BTreeSet::from_iter([[Level::Portable, Level::Emulated512], vectors].concat()),
    };
    levels.into_iter().flat_map(|level| [Team::eager(1, level), Team::eager(3, level)]).collect()
}

/// Values between -1 and 1.
pub(crate) fn random_values(rng: &mut fastrand::Rng, len: usize) -> Vec<f32> {
    (0..len).map(|_| rng.f32() * 2.0 - 1.0).collect()
}

/// Asserts `|actual - expected| <= absolute + relative * |expected|`; infinities and NaNs must match.
#[track_caller]
pub(crate) fn assert_close(actual: &[f32], expected: &[f32], relative: f32, absolute: f32, case: impl std::fmt::Debug) {
    assert_eq!(actual.len(), expected.len(), "{case:?}");
    for (index, (&a, &e)) in actual.iter().zip(expected).enumerate() {
        let close = e.is_finite() && (a - e).abs() <= absolute + relative * e.abs();
        assert!(close || a == e || (a.is_nan() && e.is_nan()), "{a:e} is not {e:e} at {index} in {case:?}");
    }
}

/// An epilogue and an output stride, drawn at random.
pub(crate) struct RandomEpilogue {
    bias: Option<Vec<f32>>,
    residual: Option<Vec<f32>>,
    activation: Activation,
    steps: Option<Steps>,
    shape: [usize; 2],
    stride: usize,
}

impl RandomEpilogue {
    pub fn new(rng: &mut fastrand::Rng, shape @ [rows, columns]: [usize; 2]) -> Self {
        Self {
            bias: rng.bool().then(|| random_values(rng, columns)),
            residual: rng.bool().then(|| random_values(rng, rows * columns)),
            activation: ALL[rng.usize(..7)],
            steps: (columns > 0 && rng.usize(..3) == 0).then(|| steps::tests::random_steps(rng, columns)),
            shape,
            stride: columns + 3 * rng.usize(..2),
        }
    }

    /// Asserts that a kernel finishes these sums rightly, leaves the gaps between rows alone, and gives the same bits
    /// at any thread count.
    #[track_caller]
    pub fn check(
        &self,
        teams: &[Team],
        sums: &[f64],
        tolerance: f32,
        case: impl std::fmt::Debug,
        kernel: impl Fn(&Team, Epilogue<'_>, &mut [f32], usize),
    ) {
        const STALE: f32 = 1e9;
        let [rows, columns] = self.shape;
        let activation = self.activation;
        let mut expected = vec![STALE; rows * self.stride];
        let term =
            |values: &Option<Vec<f32>>, index: usize| values.as_ref().map_or(0.0, |values| f64::from(values[index]));
        for (index, sum) in sums.iter().enumerate() {
            let sum = sum + term(&self.bias, index % columns) + term(&self.residual, index);
            let mut result = reference(activation, sum) as f32;
            if let Some(steps) = &self.steps {
                result = steps::tests::reference(steps, index % columns, result);
            }
            expected[index / columns * self.stride + index % columns] = result;
        }
        let epilogue = Epilogue {
            bias: self.bias.as_deref(),
            residual: self.residual.as_deref(),
            activation,
            steps: self.steps.as_ref(),
        };
        let mut single_threaded = Vec::new();
        for team in teams {
            let mut out = vec![STALE; expected.len()];
            kernel(team, epilogue, &mut out, self.stride);
            assert_close(&out, &expected, 1e-5, tolerance, (team, activation, &case));
            if team.threads() == 1 {
                single_threaded = out;
            } else {
                assert_close(&out, &single_threaded, 0.0, 0.0, ("thread counts differ", team, &case));
            }
        }
    }
}
