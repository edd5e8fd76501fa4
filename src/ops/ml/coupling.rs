//! Class probabilities from those of duels between two classes, by the second method of Wu, Lin and Weng.

use crate::error::{Result, ensure};
use crate::graph::{Context, Fact, Facts, Op, Tensors, exactly, one};
use crate::tensor::{DType, Tensor};

/// From `[rows, classes, classes]`, the chance that one class beats another and 0 on the diagonal, to `[rows, classes]`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Couple;

impl Op for Couple {
    fn infer(&self, inputs: &[Fact]) -> Result<Facts> {
        let [x] = exactly(inputs)?;
        let dims = x.dims_of_rank(3, "the duels")?;
        ensure!(x.dtype == DType::F32 && dims[1].unify(&dims[2]).is_some(), "{x} holds no duels");
        one(Fact::new(x.dtype, &dims[..2]))
    }

    fn eval(&self, cx: &mut Context, inputs: &mut [Tensor]) -> Result<Tensors> {
        let classes = inputs[0].shape()[1];
        let mut out = cx.output(0)?;
        let rows = inputs[0].values::<f32>().chunks(classes * classes);
        for (duels, out) in rows.zip(out.values_mut::<f32>().chunks_mut(classes)) {
            out.iter_mut().zip(solve(&quadratic_form(duels, classes), classes)).for_each(|(out, p)| *out = p as f32);
        }
        one(out)
    }
}

fn quadratic_form(duels: &[f32], classes: usize) -> Vec<f64> {
    let beats = |a: usize, b: usize| f64::from(duels[a * classes + b]);
    let entry = |a, b| match a == b {
        true => (0..classes).map(|other| beats(other, a).powi(2)).sum(),
        false => -beats(a, b) * beats(b, a),
    };
    (0..classes * classes).map(|index| entry(index / classes, index % classes)).collect()
}

/// Minimises `p Q p` over probabilities, a class at a time. It stops as early as LIBSVM does, to give the same numbers.
fn solve(q: &[f64], classes: usize) -> Vec<f64> {
    let dot = |a: &[f64], b: &[f64]| a.iter().zip(b).map(|(a, b)| a * b).sum::<f64>();
    let slopes = |p: &[f64]| q.chunks(classes).map(|row| dot(row, p)).collect::<Vec<_>>();
    let mut p = vec![1.0 / classes as f64; classes];
    for _ in 0..classes.max(100) {
        let mut slope = slopes(&p);
        let level = dot(&p, &slope);
        if !slope.iter().any(|slope| (slope - level).abs() >= 0.005 / classes as f64) {
            break;
        }
        for (class, row) in q.chunks(classes).enumerate() {
            let step = (dot(&p, &slope) - slope[class]) / row[class];
            p[class] += step;
            p.iter_mut().for_each(|p| *p /= 1.0 + step);
            slope.iter_mut().zip(row).for_each(|(slope, q)| *slope = (*slope + step * q) / (1.0 + step));
        }
    }
    p
}
