use fastrand::Rng;

use super::*;
use crate::activation::tests::ALL;
use crate::bytes_of;
use crate::steps::tests::random_steps;
use crate::testing::{RandomEpilogue, assert_close, random_values, teams};

#[derive(Clone, Copy, Debug)]
pub(super) struct Case {
    /// `[batch, height, width]`
    pub image: [usize; 3],
    pub taps: [usize; 2],
    /// The inputs and outputs of one group.
    pub channels: [usize; 2],
    pub options: ConvOptions,
    pub padding: Padding,
}

impl Case {
    pub fn random(rng: &mut Rng, channels: [usize; 2], groups: usize) -> Self {
        let mut pair = |most: usize| [(); 2].map(|()| if rng.bool() { 1 } else { rng.usize(1..=most) });
        let taps = pair(5);
        let options = ConvOptions { strides: pair(4), dilations: pair(3), groups, allows_winograd: true };
        let padding = [pair(4), pair(4)].map(|sides| sides.map(|side| side - 1));
        Self { image: [rng.usize(1..3), rng.usize(..9), rng.usize(..24)], taps, channels, options, padding }
    }

    pub fn input_shape(&self) -> [usize; 4] {
        [self.image[0], self.image[1], self.image[2], self.channels[0] * self.options.groups]
    }

    pub fn outputs(&self) -> usize {
        self.channels[1] * self.options.groups
    }

    pub fn output_size(&self) -> [usize; 2] {
        [0, 1].map(|axis| {
            let padded = self.image[axis + 1] + self.padding[axis][0] + self.padding[axis][1];
            let extent = (self.taps[axis] - 1) * self.options.dilations[axis] + 1;
            padded.checked_sub(extent).map_or(0, |room| room / self.options.strides[axis] + 1)
        })
    }
}

/// Random values for a case.
pub(super) struct Data {
    case: Case,
    pub input: Vec<f32>,
    pub pixel_stride: usize,
    pub weights: Vec<f32>,
    shape: [usize; 4],
    pub strides: [usize; 4],
    scale: Option<Vec<f32>>,
    transposed: bool,
}

impl Data {
    pub fn new(rng: &mut Rng, case: Case, transposed: bool) -> Self {
        let [inputs, outputs] =
            if transposed { [case.input_shape()[3], case.channels[1]] } else { [case.channels[0], case.outputs()] };
        let shape = [case.taps[0], case.taps[1], inputs, outputs];
        let taps = case.taps[0] * case.taps[1];
        let strides =
            if rng.bool() { Filter::hwio(&[], shape).strides } else { [case.taps[1], 1, taps, taps * inputs] };
        let pixel_stride = case.input_shape()[3] + usize::from(rng.u8(..4) == 0);
        let input = random_values(rng, case.image.iter().product::<usize>() * pixel_stride);
        let weights = random_values(rng, taps * inputs * outputs);
        let scale = rng.bool().then(|| random_values(rng, case.outputs()));
        Self { case, input, pixel_stride, weights, shape, strides, scale, transposed }
    }

    pub fn filter(&self) -> Filter<'_> {
        Filter {
            bytes: bytes_of(&self.weights),
            shape: self.shape,
            strides: self.strides,
            scale: self.scale.as_deref(),
        }
    }

    pub fn image(&self) -> Image<'_> {
        Image::strided(&self.input, self.case.input_shape(), self.pixel_stride)
    }

    /// The definition: a position on the small side and a tap meet at `position * stride + tap * dilation - shift`.
    pub fn sums(&self, size: [usize; 2], shift: [isize; 2]) -> Vec<f64> {
        let Case { image: [batch, height, width], taps, options, .. } = self.case;
        let (small, large) = if self.transposed { ([height, width], size) } else { (size, [height, width]) };
        let mut sums = vec![0.0; batch * size[0] * size[1] * self.case.outputs()];
        let grid =
            |[rows, columns]: [usize; 2]| (0..rows * columns).map(move |index| [index / columns, index % columns]);
        for (image, at, tap) in
            (0..batch).flat_map(|image| grid(small).flat_map(move |at| grid(taps).map(move |tap| (image, at, tap))))
        {
            let met = [0, 1].map(|axis| {
                (at[axis] * options.strides[axis] + tap[axis] * options.dilations[axis])
                    .wrapping_sub(shift[axis] as usize)
            });
            if met[0] < large[0] && met[1] < large[1] {
                let [at, met] =
                    [(at, small), (met, large)].map(|(at, size)| (image * size[0] + at[0]) * size[1] + at[1]);
                let (from, to) = if self.transposed { (at, met) } else { (met, at) };
                self.add_tap(from, tap, &mut sums[to * self.case.outputs()..][..self.case.outputs()]);
            }
        }
        sums
    }

    fn add_tap(&self, pixel: usize, tap: [usize; 2], sums: &mut [f64]) {
        let [inputs, outputs] = self.case.channels;
        for (output, sum) in sums.iter_mut().enumerate() {
            let scale = self.scale.as_ref().map_or(1.0, |scale| scale[output]);
            for input in output / outputs * inputs..(output / outputs + 1) * inputs {
                let index = [tap[0], tap[1], input % self.shape[2], output % self.shape[3]];
                let weight = self.weights[(0..4).map(|axis| index[axis] * self.strides[axis]).sum::<usize>()];
                *sum += f64::from(self.input[pixel * self.pixel_stride + input]) * f64::from(weight * scale);
            }
        }
    }

    #[track_caller]
    pub fn check(&self, rng: &mut Rng, teams: &[Team], tolerance: f32) {
        let case = self.case;
        let size = self.case.output_size();
        let sums = self.sums(size, case.padding.map(|sides| sides[0] as isize));
        let shape = [case.image[0] * size[0] * size[1], case.outputs()];
        RandomEpilogue::new(rng, shape).check(teams, &sums, tolerance, case, |team, epilogue, out, stride| {
            let conv = PackedConv::new(team, self.filter(), case.options);
            assert_eq!(
                conv.output_shape(case.input_shape(), case.padding),
                [case.image[0], size[0], size[1], shape[1]]
            );
            conv.run(team, self.image(), case.padding, epilogue, out, stride);
        });
    }
}

fn random_channels(rng: &mut Rng) -> ([usize; 2], usize) {
    let limits = [([4, 80], 1), ([140, 20], 1), ([40, 3], 1), ([9, 20], 4), ([1, 3], 40)];
    let (channels, groups) = limits[rng.usize(..limits.len())];
    (channels.map(|most| if rng.u8(..30) == 0 { 0 } else { rng.usize(1..=most) }), rng.usize(1..=groups))
}

#[test]
fn convolution_matches_its_definition() {
    let mut rng = Rng::with_seed(1);
    let teams = teams();
    for _ in 0..600 {
        let (channels, groups) = random_channels(&mut rng);
        let case = Case::random(&mut rng, channels, groups);
        Data::new(&mut rng, case, false).check(&mut rng, &teams, 1e-4);
    }
}

#[test]
fn depthwise_convolution_matches_its_definition() {
    let mut rng = Rng::with_seed(2);
    let teams = teams();
    for _ in 0..400 {
        let groups = rng.usize(2..80);
        let mut case = Case::random(&mut rng, [1, 1], groups);
        case.taps[1] = 3 + 2 * rng.usize(..3);
        case.options.strides[1] = rng.usize(1..3);
        case.options.dilations[1] = rng.usize(..4).max(1);
        Data::new(&mut rng, case, false).check(&mut rng, &teams, 1e-5);
    }
}

#[test]
fn huge_dilation_and_padding_cost_nothing() {
    let mut rng = Rng::with_seed(3);
    let teams = teams();
    for (channels, groups) in [([32, 32], 1), ([1, 1], 20)] {
        let options = ConvOptions { dilations: [1 << 30; 2], groups, ..ConvOptions::default() };
        let case = Case { image: [1, 9, 9], taps: [3, 3], channels, options, padding: [[1 << 30; 2]; 2] };
        Data::new(&mut rng, case, false).check(&mut rng, &teams, 1e-4);
    }
}

#[test]
fn padding_times_an_infinite_weight_is_nan_at_every_level() {
    for (team, groups) in teams().iter().flat_map(|team| [(team, 1), (team, 2)]) {
        let mut weights = vec![1.0; 9 * 4 / groups];
        weights[0] = f32::INFINITY;
        let filter = Filter::hwio(crate::bytes_of(&weights), [3, 3, 2 / groups, 2]);
        let conv = PackedConv::new(team, filter, ConvOptions { groups, ..ConvOptions::default() });
        let mut out = [0.0; 2];
        conv.run(team, Image::dense(&[1.0; 2], [1, 1, 1, 2]), [[1; 2]; 2], Epilogue::default(), &mut out, 2);
        assert!(out[0].is_nan() && out[1] == 2.0 / groups as f32, "{out:?}");
    }
}

#[test]
fn transposed_convolution_matches_its_definition() {
    let mut rng = Rng::with_seed(4);
    let teams = teams();
    for _ in 0..400 {
        let (channels, groups) = random_channels(&mut rng);
        let case = Case::random(&mut rng, channels, groups);
        let data = Data::new(&mut rng, case, true);
        let window =
            OutputWindow { crop: [rng.isize(-2..4), rng.isize(-2..4)], size: [rng.usize(..12), rng.usize(..50)] };
        let sums = data.sums(window.size, window.crop);
        let shape = [case.image[0] * window.size[0] * window.size[1], case.outputs()];
        RandomEpilogue::new(&mut rng, shape).check(
            &teams,
            &sums,
            1e-4,
            (case, window),
            |team, epilogue, out, stride| {
                PackedConvTranspose::new(team, data.filter(), case.options).run(
                    team,
                    data.image(),
                    window,
                    epilogue,
                    out,
                    stride,
                );
            },
        );
    }
}

/// Runs one convolution on its own.
fn run_stage(team: &Team, stage: Stage<'_>, input: Image<'_>, residual: Option<&[f32]>) -> (Vec<f32>, [usize; 4]) {
    let shape = stage.conv.output_shape(input.shape(), stage.padding);
    let mut out = vec![0.0; shape.iter().product()];
    stage.conv.run(
        team,
        input,
        stage.padding,
        Epilogue { bias: stage.bias, residual, activation: stage.activation, steps: stage.steps },
        &mut out,
        shape[3],
    );
    (out, shape)
}

#[test]
fn a_block_matches_its_stages_run_in_turn() {
    let mut rng = Rng::with_seed(5);
    let teams = teams();
    for _ in 0..200 {
        let [inputs, wide, outputs] = [6, 150, 30].map(|most| rng.usize(2..most));
        let expands = rng.bool();
        let projects = rng.bool();
        let image = [rng.usize(1..3), rng.usize(..40), rng.usize(..30)];
        let pointwise = Case {
            image,
            taps: [1, 1],
            channels: [inputs, wide],
            options: ConvOptions::default(),
            padding: [[0; 2]; 2],
        };
        let first = if rng.bool() { pointwise } else { Case { image, ..Case::random(&mut rng, [inputs, wide], 1) } };
        let cases = [
            first,
            Case { image, ..Case::random(&mut rng, [1, 1], wide) },
            Case { channels: [wide, outputs], ..pointwise },
        ];
        let data = cases.map(|case| Data::new(&mut rng, case, false));
        let bias = random_values(&mut rng, 150);
        let input = data[usize::from(!expands)].image();
        let activations = [(); 3].map(|()| ALL[rng.usize(..7)]);
        let steps =
            cases.map(|case| (case.outputs() > 0 && rng.bool()).then(|| random_steps(&mut rng, case.outputs())));
        for team in &teams {
            let convs = [0, 1, 2].map(|index| PackedConv::new(team, data[index].filter(), cases[index].options));
            let stage = |index: usize| Stage {
                conv: &convs[index],
                padding: cases[index].padding,
                bias: Some(&bias[..cases[index].outputs()]),
                activation: activations[index],
                steps: steps[index].as_ref(),
            };
            let block = DepthwiseBlock {
                expand: expands.then(|| stage(0)),
                depthwise: stage(1),
                project: projects.then(|| stage(2)),
            };
            let shape = block.output_shape(input.shape());
            let residual = random_values(&mut rng, shape.iter().product());
            let mut out = vec![f32::NAN; residual.len()];
            let mut means = vec![9.0; shape[0] * wide];
            block.run(team, input, Some(&residual), &mut out, shape[3], Some(&mut means));

            let expanded = block.expand.map(|stage| run_stage(team, stage, input, None));
            let input = expanded.as_ref().map_or(input, |(values, shape)| Image::dense(values, *shape));
            let (middle, middle_shape) = run_stage(team, stage(1), input, (!projects).then_some(&residual));
            let last = block
                .project
                .map(|stage| run_stage(team, stage, Image::dense(&middle, middle_shape), Some(&residual)).0);
            assert_close(&out, last.as_ref().unwrap_or(&middle), 1e-5, 1e-4, (team, cases));
            let pixels = shape[1] * shape[2];
            let mean = |index| {
                (0..pixels).map(|pixel| middle[(index / wide * pixels + pixel) * wide + index % wide]).sum::<f32>()
                    / pixels as f32
            };
            assert_close(&means, &(0..means.len()).map(mean).collect::<Vec<_>>(), 1e-4, 1e-5, (team, cases));
        }
    }
}

#[test]
fn run_time_scales_multiply_the_input_channels() {
    let mut rng = Rng::with_seed(6);
    let teams = teams();
    for _ in 0..50 {
        let image = [3, 20, 20].map(|most| rng.usize(..most));
        let channels = [90, 40].map(|most| rng.usize(1..most));
        let case = Case { image, taps: [1, 1], channels, options: ConvOptions::default(), padding: [[0; 2]; 2] };
        let mut data = Data::new(&mut rng, case, false);
        let scales = random_values(&mut rng, image[0] * channels[0]);
        let unscaled = data.input.clone();
        for (pixel, values) in data.input.chunks_mut(data.pixel_stride).enumerate() {
            let scales = &scales[pixel / (image[1] * image[2]) * channels[0]..][..channels[0]];
            values.iter_mut().zip(scales).for_each(|(value, scale)| *value *= scale);
        }
        let sums = data.sums([image[1], image[2]], [0, 0]);
        let input = Image::strided(&unscaled, case.input_shape(), data.pixel_stride);
        RandomEpilogue::new(&mut rng, [image.iter().product(), channels[1]]).check(
            &teams,
            &sums,
            1e-4,
            case,
            |team, epilogue, out, stride| {
                PackedConv::new(team, data.filter(), case.options)
                    .run_scaled(team, input, &scales, epilogue, out, stride);
            },
        );
    }
}
