use super::*;
use crate::{ConvOptions, Span};

struct Case {
    x: Operand,
    shape: [usize; 4],
    filter: Operand,
    taps: [usize; 2],
    options: ConvOptions,
    before: [usize; 2],
    size: [usize; 2],
}

impl Case {
    fn random(rng: &mut Rng) -> Self {
        let (groups, inputs, outputs) = match rng.usize(..5) {
            0 | 1 => (rng.usize(2..75), 1, 1),
            2 => (rng.usize(2..5), rng.usize(1..6), rng.usize(1..20)),
            _ => (1, rng.usize(1..40), rng.usize(1..40)),
        };
        let is_pointwise = rng.usize(..5) == 0;
        let mut pair = |choices: &[usize]| {
            [(); 2].map(|()| if is_pointwise { choices[0] } else { choices[rng.usize(..choices.len())] })
        };
        let taps = pair(&[1, 2, 3, 3, 5]);
        let options = ConvOptions {
            strides: pair(&[1, 1, 1, 2, 2, 3, 9]),
            dilations: pair(&[1, 1, 2, 3]),
            groups,
            allows_winograd: false,
        };
        let before = pair(&[0, 1, 2, 4]);
        let after = pair(&[0, 1, 2, 4]);
        let limits = if inputs == 1 { [[9, 9], [40, 3], [2, 130]][rng.usize(..3)] } else { [9, 9] };
        let [height, width] = limits.map(|limit| rng.usize(..=limit));
        let shape = [rng.usize(1..3), height, width, groups * inputs];
        let size = [0, 1].map(|axis| {
            let padded = shape[axis + 1] + before[axis] + after[axis];
            padded.saturating_sub((taps[axis] - 1) * options.dilations[axis]).div_ceil(options.strides[axis])
        });
        let x = Operand::new(rng, [1, product(shape)], 0);
        let filter = Operand::new(rng, [product(taps) * inputs, groups * outputs], 1);
        Self { x, shape, filter, taps, options, before, size }
    }

    fn sums(&self) -> Vec<i32> {
        let [batch, height, width, channels] = self.shape;
        let ConvOptions { strides, dilations, groups, .. } = self.options;
        let inputs = channels / groups;
        let outputs = self.filter.shape[1];
        let mut sums = vec![0; batch * product(self.size) * outputs];
        for (pixel, sums) in sums.chunks_mut(outputs).enumerate() {
            for tap in 0..product(self.taps) {
                let y = pixel / self.size[1] % self.size[0] * strides[0] + tap / self.taps[1] * dilations[0];
                let x = pixel % self.size[1] * strides[1] + tap % self.taps[1] * dilations[1];
                let [y, x] = [y.wrapping_sub(self.before[0]), x.wrapping_sub(self.before[1])];
                if y >= height || x >= width {
                    continue;
                }
                let start = ((pixel / product(self.size) * height + y) * width + x) * channels;
                for (output, sum) in sums.iter_mut().enumerate() {
                    for input in 0..inputs {
                        let value = self.x.centred([0, start + output / (outputs / groups) * inputs + input], 0);
                        *sum += value * self.filter.centred([tap * inputs + input, output], 1);
                    }
                }
            }
        }
        sums
    }

    fn run(&self, team: &Team, filter: &PackedIntegerConv, output: IntegerOutput<'_>) {
        let Operand { ref bytes, signed, ref zero_points, .. } = self.x;
        let image = IntegerImage { bytes, shape: self.shape, signed, zero_point: zero_points[0] };
        filter.run(team, image, self.before, self.size, output);
    }
}

#[test]
fn convolutions_give_exact_sums_and_their_floats_and_bytes() {
    let mut rng = Rng::with_seed(4);
    let setups = setups();
    for _ in 0..120 {
        let case = Case::random(&mut rng);
        let sums = case.sums();
        let channels = case.filter.shape[1];
        let offsets: Vec<i32> = (0..channels).map(|_| rng.i32(-9999..9999)).collect();
        let [columns, bias, residual] = [channels, channels, sums.len()].map(|len| random_values(&mut rng, len));
        let scaling = Scaling { offsets: Some(&offsets), whole: 1e-3, columns: Some(&columns) };
        let scaled = |(index, sum): (usize, &i32)| {
            let channel = index % channels;
            (sum + offsets[channel]) as f32 * (1e-3 * columns[channel]) + bias[channel]
        };
        let values: Vec<f64> = sums.iter().enumerate().map(scaled).map(f64::from).collect();
        let floats: Vec<f32> =
            values.iter().zip(&residual).map(|(&value, term)| (value as f32 + term).max(0.0)).collect();
        let epilogue =
            Epilogue { bias: Some(&bias), residual: Some(&residual), activation: crate::Activation::Relu, steps: None };
        let limits = random_limits(&mut rng);
        let quantization = random_quantization(&mut rng);
        let mut single_threaded = Vec::new();
        for (team, instructions) in &setups {
            let about = (team, instructions, case.shape, case.filter.shape, case.taps, case.options);
            let filter =
                PackedIntegerConv::for_instructions(team, *instructions, case.filter.matrix(), case.taps, case.options);

            let mut out = vec![7; sums.len()];
            case.run(team, &filter, IntegerOutput::Sums(&mut out));
            assert!(out == sums, "{about:?}");

            let mut out = vec![7.0; sums.len()];
            case.run(team, &filter, IntegerOutput::Floats(scaling, epilogue, &mut out));
            assert_close(&out, &floats, 0.0, 0.0, about);

            let mut out = vec![7; sums.len()];
            let requantization = Requantization { bias: Some(&bias), limits, quantization };
            case.run(team, &filter, IntegerOutput::Bytes(scaling, requantization, &mut out));
            assert_nearest(&out, &values, limits, quantization, about);
            if team.threads() == 1 {
                single_threaded = out;
            } else {
                assert!(out == single_threaded, "thread counts differ in {about:?}");
            }
        }
    }
}

#[test]
fn depthwise_filters_of_every_width_are_exact_four_taps_at_a_time() {
    let mut rng = Rng::with_seed(6);
    let setups = setups();
    for (width, stride) in (1..=13).flat_map(|width| [(width, 1), (width, 2)]) {
        for channels in [2, 32, 45] {
            let taps = [rng.usize(1..4), width];
            let shape = [rng.usize(1..3), rng.usize(1..5), [0, 1, 15, 120][rng.usize(..4)], channels];
            let mut filter = Operand::new(&mut rng, [product(taps), channels], 1);
            // With any other zero point, the weights might not fit in bytes.
            filter.zero_points = vec![flip(!filter.signed)];
            let case = Case {
                x: Operand::new(&mut rng, [1, product(shape)], 0),
                shape,
                filter,
                taps,
                options: ConvOptions { strides: [1, stride], groups: channels, ..ConvOptions::default() },
                before: [rng.usize(..3), rng.usize(..=width)],
                size: [shape[1] + 1, shape[2] / stride + 2],
            };
            let sums = case.sums();
            for (team, instructions) in &setups {
                let filter =
                    PackedIntegerConv::for_instructions(team, *instructions, case.filter.matrix(), taps, case.options);
                let mut out = vec![7; sums.len()];
                case.run(team, &filter, IntegerOutput::Sums(&mut out));
                assert!(out == sums, "{:?}", (team, instructions, shape, taps, stride));
            }
        }
    }
}

#[test]
fn pools_give_the_largest_byte_of_each_window() {
    let mut rng = Rng::with_seed(5);
    for team in teams().iter().cycle().take(120) {
        let shape @ [batch, height, width, channels] = [2, rng.usize(1..7), rng.usize(1..7), rng.usize(1..80)];
        let bytes: Vec<u8> = (0..product(shape)).map(|_| rng.u8(..)).collect();
        let signed = rng.bool();
        let [lines, columns] = [height, width].map(|size| {
            let taps = rng.usize(1..4);
            let span = |start: usize| Span { inputs: start..size.min(start + taps), count: 1 };
            (0..size).step_by(rng.usize(1..3)).map(span).collect::<Vec<_>>()
        });
        let mut out = vec![7; batch * lines.len() * columns.len() * channels];
        max_pool_bytes(
            team,
            IntegerImage { bytes: &bytes, shape, signed, zero_point: 0 },
            [&lines, &columns],
            &mut out,
        );
        for (index, &byte) in out.iter().enumerate() {
            let pixel = index / channels;
            let line = pixel / columns.len();
            let mut largest = f32::MIN;
            for y in lines[line % lines.len()].inputs.clone() {
                for x in columns[pixel % columns.len()].inputs.clone() {
                    let at = ((line / lines.len() * height + y) * width + x) * channels + index % channels;
                    largest = largest.max(number(bytes[at], signed));
                }
            }
            assert_eq!(number(byte, signed), largest, "{team:?} on {shape:?}");
        }
    }
}
