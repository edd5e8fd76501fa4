//! The `f32` kernels against the plain loops, which `f64` takes.

use defrost_kernels::Team;
use fastrand::Rng;

use crate::graph::{Context, Op, RunState};
use crate::ops::{Conv, ConvTranspose, MatMul, Padding, Window};
use crate::tensor::{DType, Tensor};
use crate::testing::{assert_close, random};

fn assert_types_agree(op: &dyn Op, shapes: [Vec<usize>; 2], seed: u64) {
    let [fast, plain] = [DType::F32, DType::F64].map(|dtype| -> Tensor {
        let inputs = [0, 1].map(|input| random(&shapes[input], 2 * seed + input as u64).cast(dtype).unwrap());
        Context::new(&Team::new(2), &mut RunState::default()).apply(op, inputs).unwrap().cast(DType::F32).unwrap()
    });
    assert_close(&fast, &plain);
}

#[test]
fn kernels_convolve_as_the_plain_loops_do() {
    for seed in 0..60 {
        let mut rng = Rng::with_seed(seed);
        let axes = rng.usize(1..=3);
        let [groups, inputs, outputs] = [(); 3].map(|()| rng.usize(1..=3));
        let mut each = |low, high| -> Vec<usize> { (0..axes).map(|_| rng.usize(low..=high)).collect() };
        let padding = match seed % 3 {
            0 => Padding::SameUpper,
            1 => Padding::SameLower,
            _ => Padding::Explicit(each(0, 2).into_iter().zip(each(0, 2)).collect()),
        };
        let window = Window { strides: each(1, 2), dilations: each(1, 2), padding };
        let taps = each(1, 3);
        let x = [vec![2], each(4, 5), vec![groups * inputs]].concat();
        let filter = |inputs, outputs| [&taps[..], &[inputs, outputs]].concat();
        assert_types_agree(
            &Conv { window: window.clone(), groups },
            [x.clone(), filter(inputs, groups * outputs)],
            seed,
        );
        let transposed = ConvTranspose { window, groups, output_padding: each(0, 1) };
        assert_types_agree(&transposed, [x, filter(groups * inputs, outputs)], seed);
    }
}

#[test]
fn kernels_multiply_as_the_plain_loop_does() {
    for seed in 0..100 {
        let mut rng = Rng::with_seed(seed);
        let op = MatMul { transpose_a: rng.bool(), transpose_b: rng.bool() };
        let [m, k, n] = [(); 3].map(|()| rng.usize(0..6));
        let mut shape = |matrix: [usize; 2], transposed: bool| {
            let batch = [&[][..], &[1], &[3], &[2, 1]][rng.usize(0..4)];
            [batch, &if transposed { [matrix[1], matrix[0]] } else { matrix }].concat()
        };
        assert_types_agree(&op, [shape([m, k], op.transpose_a), shape([k, n], op.transpose_b)], seed);
    }
}
