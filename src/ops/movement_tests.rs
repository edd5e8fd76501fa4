//! The operators that move and reduce data, on sizes that reach their threaded and specialised loops, against ndarray.

use defrost_kernels::Team;
use ndarray::{ArrayD, Axis};

use super::{Concat, Gather, Reduce, Reducer, Running, Scan, Transpose};
use crate::graph::{Context, Op, RunState};
use crate::tensor::Tensor;
use crate::testing::{assert_close, random};

/// Calls `check` with small whole numbers, whose sums are exact, and with one of their axes.
fn for_random_arrays(check: impl Fn(&mut fastrand::Rng, ArrayD<f32>, usize)) {
    let mut rng = fastrand::Rng::with_seed(1);
    for seed in 0..30 {
        let mut shape = [[3, 5, 40], [2, 70, 700], [9000, 6, 3]][seed % 3].map(|most| rng.usize(1..=most));
        rng.shuffle(&mut shape);
        let array = random(shape, seed as u64).view::<f32>().unwrap().mapv(|value| (value * 8.0).round());
        let axis = rng.usize(..shape.len());
        check(&mut rng, array, axis);
    }
}

#[track_caller]
fn assert_gives(op: &dyn Op, inputs: &[Tensor], expected: impl Into<Tensor>) {
    let outputs = Context::new(&Team::new(3), &mut RunState::default()).evaluate(op, &mut inputs.to_vec()).unwrap();
    assert_close(&outputs[0], &expected.into());
}

#[test]
fn transposes_match() {
    for_random_arrays(|rng, x, _| {
        let mut order = vec![0, 1, 2];
        rng.shuffle(&mut order);
        assert_gives(&Transpose(order.clone()), &[(&x).into()], x.view().permuted_axes(order));
    });
}

#[test]
fn concatenations_match() {
    for_random_arrays(|_, x, axis| {
        let thin = x.select(Axis(axis), &[0]);
        let joined = ndarray::concatenate(Axis(axis), &[thin.view(), x.view(), thin.view()]).unwrap();
        assert_gives(&Concat { axis: axis as i64 }, &[(&thin).into(), (&x).into(), (&thin).into()], joined);
    });
}

#[test]
fn gathers_match() {
    for_random_arrays(|rng, x, axis| {
        let picks: Vec<usize> = (0..rng.usize(1..9)).map(|_| rng.usize(..x.shape()[axis])).collect();
        let indices = Tensor::vector(&picks.iter().map(|&pick| pick as i64).collect::<Vec<_>>());
        assert_gives(
            &Gather { axis: axis as i64, batch_axes: 0 },
            &[(&x).into(), indices],
            x.select(Axis(axis), &picks),
        );
    });
}

#[test]
fn sums_and_running_sums_match() {
    for_random_arrays(|_, mut x, axis| {
        let inputs = [(&x).into()];
        let at = axis as i64;
        let sum = Reduce { reducer: Reducer::Sum, axes: Some(vec![at]), keep_axes: false };
        assert_gives(&sum, &inputs, x.sum_axis(Axis(axis)));
        x.accumulate_axis_inplace(Axis(axis), |before, own| *own += before);
        assert_gives(&Scan { kind: Running::Sum, axis: at, exclusive: false, reverse: false }, &inputs, x);
    });
}
