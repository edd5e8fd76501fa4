use fastrand::Rng;

use super::*;
use crate::conv::tests::{Case, Data};
use crate::conv::{ConvOptions, PackedConv, Weights};
use crate::testing::{RandomEpilogue, teams};

const FILTERS: [[usize; 2]; 9] = [[3, 3], [3, 3], [5, 5], [1, 2], [1, 3], [3, 1], [1, 5], [1, 7], [7, 1]];

#[test]
fn every_scheme_matches_the_definition() {
    let mut rng = Rng::with_seed(1);
    let teams = teams();
    for taps in FILTERS.repeat(16) {
        let (channels, image) = if rng.bool() { ([150, 70], [1, 6, 6]) } else { ([20, 40], [2, 30, 30]) };
        let channels = [rng.usize(8..channels[0]).next_multiple_of(4), rng.usize(9..channels[1])];
        let mut case =
            Case { taps, image: image.map(|most| rng.usize(1..=most)), ..Case::random(&mut rng, channels, 1) };
        case.options.strides = taps.map(|taps| if taps == 1 { rng.usize(1..3) } else { 1 });
        case.padding = [0, 1].map(|axis| [rng.usize(..3), (taps[axis] - 1) * case.options.dilations[axis]]);
        let data = Data::new(&mut rng, case, false);
        let size = case.output_size();
        let sums = data.sums(size, case.padding.map(|sides| sides[0] as isize));
        let shape = [sums.len() / channels[1], channels[1]];
        let pick = rng.usize(1..3);
        RandomEpilogue::new(&mut rng, shape).check(&teams, &sums, 1e-3, case, |team, epilogue, out, stride| {
            let conv = PackedConv::new(team, data.filter(), case.options);
            let Weights::Direct(filter) = &conv.weights else { unreachable!() };
            let geometry = conv.geometry(case.input_shape(), case.padding);
            let winograd = Winograd::candidates(team, filter, &geometry).take(pick).last().unwrap();
            let gains = Gains::of(filter).unwrap();
            // SAFETY: the image and the target have the geometry's shapes.
            unsafe { winograd.run(team, data.image().pixels(), &gains, Target::new(out, stride, shape, epilogue)) };
        });
    }
}

/// A convolution that is large enough for Winograd's method.
fn large(taps: [usize; 2]) -> Case {
    let options = ConvOptions { allows_winograd: true, ..ConvOptions::default() };
    Case { image: [1, 24, 30], taps, channels: [64, 32], options, padding: [[1, 1]; 2] }
}

#[test]
fn an_infinity_or_nan_reaches_only_the_windows_that_hold_it() {
    let mut rng = Rng::with_seed(2);
    for (taps, poison) in FILTERS.into_iter().zip([f32::INFINITY, f32::NAN, f32::NEG_INFINITY].repeat(3)) {
        let mut data = Data::new(&mut rng, large(taps), false);
        let index = rng.usize(..data.input.len());
        data.input[index] = poison;
        data.check(&mut rng, &teams(), 1e-3);
    }
}

/// Asserts that each output's error is small beside the magnitudes of its own products, on any number of threads.
#[track_caller]
fn assert_errors_are_local(mut data: Data, case: Case) {
    let run = |team: &Team| {
        let mut out = vec![0.0; case.output_size().iter().product::<usize>() * case.outputs()];
        let conv = PackedConv::new(team, data.filter(), case.options);
        conv.run(team, data.image(), case.padding, Default::default(), &mut out, case.outputs());
        out
    };
    let results: Vec<Vec<f32>> = teams().iter().map(run).collect();
    let sums = data.sums(case.output_size(), [1, 1]);
    for value in data.input.iter_mut().chain(&mut data.weights) {
        *value = value.abs();
    }
    let magnitudes = data.sums(case.output_size(), [1, 1]);
    for alone_and_shared in results.chunks(2) {
        assert!(alone_and_shared[0] == alone_and_shared[1], "thread counts differ in {case:?}");
        for ((&result, sum), magnitude) in alone_and_shared[0].iter().zip(&sums).zip(&magnitudes) {
            assert!((f64::from(result) - sum).abs() <= 5e-5 * magnitude.abs(), "{result:e} is not {sum:e} in {case:?}");
        }
    }
}

#[test]
fn neither_outliers_nor_the_edges_of_masks_leak_into_other_windows() {
    let mut rng = Rng::with_seed(4);
    for (taps, scale) in FILTERS.into_iter().zip([1.0, 1e-25, 1e15].repeat(3)) {
        let mut data = Data::new(&mut rng, large(taps), false);
        let line = 30 * data.pixel_stride;
        for row in 3..14 {
            data.input[row * line..][5 * data.pixel_stride..16 * data.pixel_stride].fill(0.0);
        }
        for outlier in [1e2, 1e4, 1e9, 1e20] {
            let index = rng.usize(15 * line..data.input.len());
            data.input[index] = outlier;
        }
        data.input.iter_mut().for_each(|value| *value *= scale);
        assert_errors_are_local(data, large(taps));
    }
}

#[test]
fn a_channel_of_large_values_and_small_weights_hides_no_outlier() {
    let case = large([3, 3]);
    let mut data = Data::new(&mut Rng::with_seed(5), case, false);
    for (index, weight) in data.weights.iter_mut().enumerate() {
        *weight *= if (index / data.strides[2]).is_multiple_of(64) { 1e-7 } else { 1.0 };
    }
    data.input.iter_mut().step_by(data.pixel_stride).for_each(|value| *value = 1e7);
    data.input[400 * data.pixel_stride + 1] = 1e6;
    assert_errors_are_local(data, case);
}

#[test]
fn what_an_output_ignores_does_not_reach_it() {
    let case = large([3, 3]);
    let mut masked = Data::new(&mut Rng::with_seed(6), case, false);
    for (index, weight) in masked.weights.iter_mut().enumerate() {
        *weight *= if index / masked.strides[1] % 3 == 2 { 0.0 } else { 1.0 };
    }
    masked.input.iter_mut().step_by(3 * masked.pixel_stride).for_each(|value| *value = 1e6);
    assert_errors_are_local(masked, case);

    let mut separate = Data::new(&mut Rng::with_seed(7), case, false);
    for (index, weight) in separate.weights.iter_mut().enumerate() {
        let is_first = |axis: usize, size: usize| (index / separate.strides[axis]).is_multiple_of(size);
        *weight *= if is_first(3, 32) && !is_first(2, 64) { 0.0 } else { 1.0 };
    }
    separate.input.iter_mut().step_by(separate.pixel_stride).take(300).for_each(|value| *value = 0.0);
    assert_errors_are_local(separate, case);
}

#[test]
fn ordinary_inputs_and_zeros_need_no_direct_sums() {
    let team = Team::new(1);
    for (taps, scale) in FILTERS.into_iter().flat_map(|taps| [(taps, 1.0), (taps, 0.0)]) {
        let case = Case { padding: taps.map(|taps| [(taps - 1) / 2; 2]), ..large(taps) };
        let mut data = Data::new(&mut Rng::with_seed(8), case, false);
        data.input.iter_mut().for_each(|value| *value = value.max(0.0) * scale);
        let conv = PackedConv::new(&team, data.filter(), case.options);
        let Weights::Direct(filter) = &conv.weights else { unreachable!() };
        let geometry = conv.geometry(case.input_shape(), case.padding);
        // SAFETY: the image has the geometry's shape.
        let energies = unsafe { Energies::of(&team, data.image().pixels(), &geometry, &Gains::of(filter).unwrap()) };
        assert!(energies.are_even(&Vec::from_iter(0..geometry.output_pixels())), "{taps:?}");
    }
}

#[test]
fn rounding_errors_stay_small_over_many_channels() {
    let mut rng = Rng::with_seed(3);
    let team = Team::new(1);
    for &taps in &FILTERS[1..] {
        let case = Case {
            image: [1, 12, 12],
            taps,
            channels: [256, 16],
            options: ConvOptions::default(),
            padding: [[1, 1]; 2],
        };
        let data = Data::new(&mut rng, case, false);
        let sums = data.sums(case.output_size(), [1, 1]);
        let conv = PackedConv::new(&team, data.filter(), case.options);
        let Weights::Direct(filter) = &conv.weights else { unreachable!() };
        for winograd in Winograd::candidates(&team, filter, &conv.geometry(case.input_shape(), case.padding)) {
            let mut out = vec![0.0; sums.len()];
            let target = Target::new(&mut out, 16, [sums.len() / 16, 16], Default::default());
            // SAFETY: the image and the target have the geometry's shapes.
            unsafe { winograd.run(&team, data.image().pixels(), &Gains::of(filter).unwrap(), target) };
            let error: f64 = out.iter().zip(&sums).map(|(&value, sum)| (f64::from(value) - sum).powi(2)).sum();
            let relative = (error / sums.iter().map(|sum| sum * sum).sum::<f64>()).sqrt();
            assert!(relative < 1e-5, "{relative:e} for {taps:?}");
        }
    }
}
