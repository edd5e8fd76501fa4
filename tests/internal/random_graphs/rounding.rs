//! Tells a change of rounding from a change of result.
//!
//! No tolerance can: a floor, a comparison or a cancellation makes any error large. So where two results differ, the
//! plain graph is run again with noise on each operator's output, and only what that noise can do too is excused.

use std::sync::{Arc, Mutex};

use defrost_kernels::{Level, Team};
use fastrand::Rng;

use super::draw::Sample;
use crate::error::Result;
use crate::graph::{Action, Block, Context, Fact, Facts, Handling, Op, Tensors};
use crate::tensor::{DType, Tensor};

/// So many runs with noise of each size. The least is one rounding, with which a difference can still cancel exactly.
const NOISES: [(f32, u64); 2] = [(1e-5, 48), (1e-7, 48)];

#[derive(Clone, Copy, Debug)]
struct Noise {
    size: f32,
    /// Half of the runs leave zeros alone, so that what turns on being zero can show too.
    keeps_zeros: bool,
}

pub(super) fn difference(sample: &Sample, expected: &[Tensor], got: &[Tensor]) -> Option<String> {
    let mut noisy = None;
    expected.iter().zip(got).enumerate().find_map(|(output, (expected, got))| {
        if (expected.dtype(), expected.shape()) != (got.dtype(), got.shape()) {
            return Some(format!("output {output} is {got:?}, not {expected:?}"));
        }
        let pairs = expected.floats().unwrap().into_iter().zip(got.floats().unwrap());
        pairs.enumerate().filter(|&(_, (a, b))| distance(a, b) > 1e-5 * (1.0 + a.abs().min(1e30))).find_map(
            |(at, (a, b))| {
                let runs = noisy.get_or_insert_with(|| noisy_runs(sample));
                // No noise hits a pole exactly, but it can show that one is near.
                let scale = if b.is_infinite() && a.is_finite() && a != 0.0 { f64::recip } else { f64::from };
                let from_a = |other| distance(scale(a), scale(other));
                let spread = runs.iter().map(|outputs| from_a(outputs[output][at])).fold(0.0, f64::max);
                (from_a(b) > 2.0 * spread)
                    .then(|| format!("element {at} of output {output} is {b}, not {a} ± {spread}"))
            },
        )
    })
}

fn distance(a: f64, b: f64) -> f64 {
    match (a - b).abs() {
        _ if a == b || (a.is_nan() && b.is_nan()) => 0.0,
        distance if distance.is_nan() => f64::INFINITY,
        distance => distance,
    }
}

fn noisy_runs(sample: &Sample) -> Vec<Vec<Vec<f64>>> {
    let run = |(size, seed): (f32, u64)| {
        let mut graph = sample.graph();
        add_noise(&mut graph.body, &mut Rng::with_seed(seed), Noise { size, keeps_zeros: seed.is_multiple_of(2) });
        let outputs = super::run(&graph, sample, &Team::with_level(1, Level::Portable)).unwrap();
        outputs.iter().map(|output| output.floats().unwrap()).collect()
    };
    NOISES.into_iter().flat_map(|(size, runs)| (0..runs).map(move |seed| (size, seed))).map(run).collect()
}

fn add_noise(block: &mut Block, rng: &mut Rng, noise: Noise) {
    for node in &mut block.nodes {
        node.action.blocks_mut().for_each(|inner| add_noise(inner, rng, noise));
        if let Action::Op(op) = &mut node.action
            && matches!(op.handling(), Handling::Arithmetic)
        {
            *op = Arc::new(Noisy { op: op.clone(), rng: rng.fork().into(), noise });
        }
    }
}

#[derive(Debug)]
struct Noisy {
    op: Arc<dyn Op>,
    rng: Mutex<Rng>,
    noise: Noise,
}

crate::graph::equal_by_identity!(Noisy);

impl Op for Noisy {
    fn infer(&self, inputs: &[Fact]) -> Result<Facts> {
        self.op.infer(inputs)
    }

    fn eval(&self, cx: &mut Context, inputs: &mut [Tensor]) -> Result<Tensors> {
        let mut outputs = self.op.eval(cx, inputs)?;
        let mut rng = self.rng.lock().unwrap();
        for output in outputs.iter_mut().filter(|output| output.dtype() == DType::F32) {
            // A sum is rounded by the size of its terms, for which its neighbours stand in.
            let values = output.values_mut::<f32>();
            let finite = values.iter().filter(|value| value.is_finite());
            let typical = (finite.map(|value| value.abs().min(100.0)).sum::<f32>() / values.len() as f32).max(0.01);
            for value in
                values.iter_mut().filter(|value| value.is_finite() && !(self.noise.keeps_zeros && **value == 0.0))
            {
                *value += self.noise.size * (2.0 * rng.f32() - 1.0) * (value.abs() + 0.1 * typical);
            }
        }
        Ok(outputs)
    }
}
