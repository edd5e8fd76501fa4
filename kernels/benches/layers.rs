//! Times the layers of well-known networks against the processor's peak.
//!
//! `cargo bench -p defrost-kernels --bench layers -- [FILTER] [THREADS]`
//!
//! Each layer cycles through enough copies of its weights to push them out of the caches, as a whole network does.
//! The share of peak counts the products of the direct method, so a layer that does fewer can pass 100%.

use std::hint::black_box;
use std::time::{Duration, Instant};

use defrost_kernels::*;

/// Stands for one group for each channel.
const DEPTHWISE: usize = 0;

/// Network, `[height, width, inputs, outputs]`, taps, stride and dilation.
type Layer = (&'static str, [usize; 4], [usize; 2], usize, usize);

const LAYERS: &[Layer] = &[
    ("resnet50", [224, 224, 3, 64], [7, 7], 2, 1),
    ("resnet50", [56, 56, 64, 256], [1, 1], 1, 1),
    ("resnet50", [56, 56, 256, 64], [1, 1], 1, 1),
    ("resnet50", [56, 56, 256, 512], [1, 1], 2, 1),
    ("resnet50", [28, 28, 128, 512], [1, 1], 1, 1),
    ("resnet50", [28, 28, 512, 128], [1, 1], 1, 1),
    ("resnet50", [14, 14, 256, 1024], [1, 1], 1, 1),
    ("resnet50", [14, 14, 1024, 256], [1, 1], 1, 1),
    ("resnet50", [7, 7, 512, 2048], [1, 1], 1, 1),
    ("resnet50", [7, 7, 2048, 512], [1, 1], 1, 1),
    ("resnet50", [56, 56, 64, 64], [3, 3], 1, 1),
    ("resnet50", [28, 28, 128, 128], [3, 3], 1, 1),
    ("resnet50", [14, 14, 256, 256], [3, 3], 1, 1),
    ("resnet50", [7, 7, 512, 512], [3, 3], 1, 1),
    ("resnet50", [1, 1, 2048, 1000], [1, 1], 1, 1),
    ("inception", [147, 147, 32, 32], [3, 3], 1, 1),
    ("inception", [147, 147, 32, 64], [3, 3], 1, 1),
    ("inception", [71, 71, 80, 192], [3, 3], 1, 1),
    ("inception", [35, 35, 48, 64], [5, 5], 1, 1),
    ("inception", [35, 35, 96, 96], [3, 3], 1, 1),
    ("inception", [35, 35, 288, 384], [3, 3], 2, 1),
    ("inception", [17, 17, 768, 192], [1, 1], 1, 1),
    ("inception", [17, 17, 160, 160], [1, 7], 1, 1),
    ("inception", [17, 17, 192, 192], [7, 1], 1, 1),
    ("inception", [8, 8, 448, 384], [3, 3], 1, 1),
    ("inception", [8, 8, 384, 384], [1, 3], 1, 1),
    ("mobilenet", [224, 224, 3, 32], [3, 3], 2, 1),
    ("mobilenet", [112, 112, 32, DEPTHWISE], [3, 3], 1, 1),
    ("mobilenet", [112, 112, 32, 16], [1, 1], 1, 1),
    ("mobilenet", [112, 112, 16, 96], [1, 1], 1, 1),
    ("mobilenet", [112, 112, 96, DEPTHWISE], [3, 3], 2, 1),
    ("mobilenet", [56, 56, 24, 144], [1, 1], 1, 1),
    ("mobilenet", [56, 56, 144, DEPTHWISE], [3, 3], 1, 1),
    ("mobilenet", [56, 56, 144, 24], [1, 1], 1, 1),
    ("mobilenet", [14, 14, 64, 384], [1, 1], 1, 1),
    ("mobilenet", [14, 14, 384, DEPTHWISE], [3, 3], 1, 1),
    ("mobilenet", [14, 14, 576, 96], [1, 1], 1, 1),
    ("mobilenet", [7, 7, 160, 960], [1, 1], 1, 1),
    ("mobilenet", [7, 7, 960, DEPTHWISE], [3, 3], 1, 1),
    ("efficientnet", [112, 112, 16, 96], [1, 1], 1, 1),
    ("efficientnet", [56, 56, 144, DEPTHWISE], [5, 5], 2, 1),
    ("efficientnet", [28, 28, 240, DEPTHWISE], [5, 5], 1, 1),
    ("efficientnet", [14, 14, 112, 672], [1, 1], 1, 1),
    ("efficientnet", [14, 14, 672, DEPTHWISE], [5, 5], 1, 1),
    ("efficientnet", [7, 7, 1152, DEPTHWISE], [5, 5], 1, 1),
    ("narrow", [224, 224, 3, 16], [3, 3], 2, 1),
    ("narrow", [64, 80, 12, 12], [3, 3], 1, 1),
    ("narrow", [64, 80, 56, 12], [1, 1], 1, 1),
    ("narrow", [80, 80, 12, DEPTHWISE], [3, 3], 1, 1),
    ("narrow", [320, 320, 2, 2], [3, 3], 1, 1),
    ("deeplab", [33, 33, 960, DEPTHWISE], [3, 3], 1, 2),
    ("minilm", [1, 128, 384, 1152], [1, 1], 1, 1),
    ("minilm", [1, 128, 384, 1536], [1, 1], 1, 1),
    ("minilm", [1, 128, 1536, 384], [1, 1], 1, 1),
    ("minilm", [1, 12, 384, 1536], [1, 1], 1, 1),
    ("minilm", [1, 12, 1536, 384], [1, 1], 1, 1),
    ("piper", [1, 55, 192, 384], [1, 5], 1, 1),
    ("piper", [1, 33, 192, 768], [1, 3], 1, 1),
    ("piper", [1, 440, 128, 128], [1, 3], 1, 2),
    ("piper", [1, 440, 128, 128], [1, 7], 1, 12),
    ("piper", [1, 3520, 64, 64], [1, 5], 1, 6),
    ("piper", [1, 14080, 32, 32], [1, 3], 1, 1),
    ("piper", [1, 14080, 32, 32], [1, 7], 1, 3),
    ("piper", [1, 14080, 32, 1], [1, 7], 1, 1),
];

/// Network, `[size, inputs, wide channels, outputs]`, taps and stride. No outputs means squeeze-and-excite follows.
type Block = (&'static str, [usize; 4], usize, usize);

const BLOCKS: &[Block] = &[
    ("mobilenet", [112, 16, 96, 24], 3, 2),
    ("mobilenet", [56, 24, 144, 24], 3, 1),
    ("mobilenet", [28, 32, 192, 32], 3, 1),
    ("mobilenet", [14, 96, 576, 96], 3, 1),
    ("mobilenet", [7, 160, 960, 160], 3, 1),
    ("efficientnet", [112, 16, 96, 0], 3, 2),
    ("efficientnet", [28, 40, 240, 0], 5, 1),
    ("efficientnet", [14, 112, 672, 0], 5, 1),
];

fn main() {
    let arguments: Vec<String> = std::env::args().skip(1).filter(|argument| argument != "--bench").collect();
    let filter = arguments.first().map_or("", String::as_str);
    let team = Team::new(arguments.get(1).map_or(1, |threads| threads.parse().expect("THREADS is a number")));
    let operations = multiply_add_burst(&team) * team.threads();
    let peak = operations as f64 / fastest_within(Duration::from_secs(1), || _ = multiply_add_burst(&team));
    println!("{team:?}, peak {:.0} GFLOP/s", peak / 1e9);
    let report = |name: String, layer: &dyn Fn() -> (usize, f64)| {
        if filter.split(',').any(|word| name.contains(word)) {
            let (products, seconds) = layer();
            println!("{name:<50} {:>9.1} µs {:>4.0}%", seconds * 1e6, 200.0 * products as f64 / seconds / peak);
        }
    };
    for &layer @ (network, [height, width, inputs, outputs], [rows, columns], stride, dilation) in LAYERS {
        let outputs = if outputs == DEPTHWISE { "depthwise".into() } else { outputs.to_string() };
        let name = format!("{network} {height}x{width} {inputs}>{outputs} k{rows}x{columns} s{stride} d{dilation}");
        report(name.clone(), &|| convolution(&team, layer));
        if ["resnet50", "mobilenet", "efficientnet"].contains(&network) {
            report(format!("int8 {name}"), &|| convolution_of_bytes(&team, layer));
        }
    }
    for &block @ (network, [size, inputs, wide, outputs], taps, stride) in BLOCKS {
        let name = format!("{network} block {size}x{size} {inputs}>{wide}>{outputs} k{taps} s{stride}");
        report(name, &|| depthwise_block(&team, block));
    }
    for [steps, inputs, outputs, stride] in [[55, 256, 128, 8], [440, 128, 64, 8], [3520, 64, 32, 4]] {
        let name = format!("piper transposed 1x{steps} {inputs}>{outputs} k1x{} s{stride}", 2 * stride);
        report(name, &|| upsampling(&team, [steps, inputs, outputs, stride]));
    }
    report("mlp 64>128>128>64>8, warm".into(), &|| perceptron(&team));
    report("packing 100 MB".into(), &|| (0, packing(&team)));
}

/// The least time of many calls, in seconds: other processes can only add to it.
fn fastest(call: impl FnMut()) -> f64 {
    fastest_within(Duration::from_millis(200), call)
}

fn fastest_within(period: Duration, mut call: impl FnMut()) -> f64 {
    let start = Instant::now();
    let mut least = Duration::MAX;
    while start.elapsed() < period {
        let before = Instant::now();
        call();
        least = least.min(before.elapsed());
    }
    least.as_secs_f64()
}

/// Random values, and where they first touch a cache line, as an arena's tensors do.
fn random(len: usize) -> (Vec<f32>, std::ops::Range<usize>) {
    let values: Vec<f32> = (0..len + 16).map(|_| fastrand::f32() - 0.5).collect();
    let start = values.as_ptr().align_offset(64);
    (values, start..start + len)
}

fn convolution(
    team: &Team,
    (network, [height, width, inputs, outputs], taps, stride, dilation): Layer,
) -> (usize, f64) {
    let (groups, outputs) = if outputs == DEPTHWISE { (inputs, inputs) } else { (1, outputs) };
    let shape = [taps[0], taps[1], inputs / groups, outputs];
    let len = shape.iter().product();
    let weights = random(len).0;
    let options = ConvOptions { strides: [stride; 2], dilations: [dilation; 2], groups, allows_winograd: true };
    let pack = |_| PackedConv::new(team, Filter::hwio(bytes_of(&weights), shape), options);
    let copies: Vec<_> = (0..((16 << 20) / len).min(2000)).map(pack).collect();

    let input_shape = [1, height, width, inputs];
    let padding = taps.map(|taps| [taps / 2 * dilation; 2]);
    let out_len = copies[0].output_shape(input_shape, padding).iter().product();
    let (input, input_range) = random(height * width * inputs);
    let (mut out, out_range) = random(out_len);
    let image = Image::dense(&input[input_range], input_shape);

    let (shortcut, shortcut_range) = random(out_len);
    let residual = (network == "resnet50" && outputs == 4 * inputs).then(|| &shortcut[shortcut_range]);
    let epilogue =
        Epilogue { bias: Some(&weights[..outputs]), residual, activation: activation_of(network), steps: None };
    let mut turns = copies.iter().cycle();
    let seconds =
        fastest(|| turns.next().unwrap().run(team, image, padding, epilogue, &mut out[out_range.clone()], outputs));
    (out_len / outputs * len, seconds)
}

fn convolution_of_bytes(
    team: &Team,
    (_, [height, width, inputs, outputs], taps, stride, dilation): Layer,
) -> (usize, f64) {
    let (groups, outputs) = if outputs == DEPTHWISE { (inputs, inputs) } else { (1, outputs) };
    let shape = [taps[0] * taps[1] * inputs / groups, outputs];
    let len = shape[0] * shape[1];
    let weights: Vec<u8> = (0..len).map(|_| fastrand::i8(-40..40) as u8).collect();
    let filter = IntegerMatrix { bytes: &weights, shape, signed: true, zero_points: &[0] };
    let options = ConvOptions { strides: [stride; 2], dilations: [dilation; 2], groups, allows_winograd: false };
    let pack = |_| PackedIntegerConv::new(team, filter, taps, options);
    let copies: Vec<_> = (0..((64 << 20) / len).min(2000)).map(pack).collect();

    let input: Vec<u8> = (0..height * width * inputs).map(|_| fastrand::u8(..)).collect();
    let image = IntegerImage { bytes: &input, shape: [1, height, width, inputs], signed: false, zero_point: 3 };
    let before = taps.map(|taps| taps / 2 * dilation);
    let size = [height, width].map(|size| size.div_ceil(stride));
    let mut out = vec![0; size[0] * size[1] * outputs];

    let scaling = Scaling { offsets: None, whole: 1e-3, columns: None };
    let quantization = Quantization { scale: 0.1, zero_point: 0, signed: false };
    let requantization = Requantization { bias: None, limits: [0.0, 6.0], quantization };
    let mut turns = copies.iter().cycle();
    let seconds = fastest(|| {
        turns.next().unwrap().run(team, image, before, size, IntegerOutput::Bytes(scaling, requantization, &mut out))
    });
    (size[0] * size[1] * len, seconds)
}

fn depthwise_block(team: &Team, (network, [size, inputs, wide, outputs], taps, stride): Block) -> (usize, f64) {
    let weights = random(wide * 200).0;
    let plain = ConvOptions::default();
    let stages = [
        ([1, 1, inputs, wide], plain),
        ([taps, taps, 1, wide], ConvOptions { strides: [stride; 2], groups: wide, ..plain }),
        ([1, 1, wide, outputs], plain),
    ];
    let pack = |(shape, options)| PackedConv::new(team, Filter::hwio(bytes_of(&weights), shape), options);
    let copies: Vec<_> = (0..((16 << 20) / (wide * (inputs + outputs))).min(2000)).map(|_| stages.map(pack)).collect();

    let pixels = (size / stride).pow(2);
    let channels = if outputs == 0 { wide } else { outputs };
    let (input, input_range) = random(size * size * inputs);
    let (mut out, out_range) = random(pixels * channels);
    let image = Image::dense(&input[input_range], [1, size, size, inputs]);
    let mut means = vec![0.0; wide];
    let mut turns = copies.iter().cycle();
    let seconds = fastest(|| {
        let convs = turns.next().unwrap();
        let stage = |index: usize, padding, activation| Stage {
            conv: &convs[index],
            padding: [[padding; 2]; 2],
            bias: Some(&weights[..stages[index].0[3]]),
            activation,
            steps: None,
        };
        let block = DepthwiseBlock {
            expand: Some(stage(0, 0, activation_of(network))),
            depthwise: stage(1, taps / 2, activation_of(network)),
            project: (outputs > 0).then(|| stage(2, 0, Activation::Identity)),
        };
        block.run(team, image, None, &mut out[out_range.clone()], channels, (outputs == 0).then_some(&mut means));
    });
    (wide * (size * size * inputs + pixels * (taps * taps + outputs)), seconds)
}

fn upsampling(team: &Team, [steps, inputs, outputs, stride]: [usize; 4]) -> (usize, f64) {
    let len = 2 * stride * inputs * outputs;
    let options = ConvOptions { strides: [1, stride], allows_winograd: true, ..ConvOptions::default() };
    let weights = random(len).0;
    let pack =
        |_| PackedConvTranspose::new(team, Filter::hwio(bytes_of(&weights), [1, 2 * stride, inputs, outputs]), options);
    let copies: Vec<_> = (0..(16 << 20) / len).map(pack).collect();

    let (input, input_range) = random(steps * inputs);
    let (mut out, out_range) = random(steps * stride * outputs);
    let image = Image::dense(&input[input_range], [1, 1, steps, inputs]);
    let window = OutputWindow { crop: [0, stride as isize / 2], size: [1, steps * stride] };
    let mut turns = copies.iter().cycle();
    let seconds = fastest(|| {
        turns.next().unwrap().run(team, image, window, Epilogue::default(), &mut out[out_range.clone()], outputs)
    });
    (steps * len, seconds)
}

fn activation_of(network: &str) -> Activation {
    match network {
        "efficientnet" => Activation::Swish,
        "mobilenet" => Activation::Clamp { min: 0.0, max: 6.0 },
        "minilm" | "piper" => Activation::Identity,
        _ => Activation::Relu,
    }
}

fn perceptron(team: &Team) -> (usize, f64) {
    const SHAPES: [[usize; 2]; 4] = [[64, 128], [128, 128], [128, 64], [64, 8]];
    let values = random(128 * 128).0;
    let layers = SHAPES.map(|shape| PackedMatrix::new(team, Matrix::dense(&values, shape), None));
    let mut out = [0.0; 128];
    let seconds = fastest(|| {
        for layer in layers.iter().cycle().take(400) {
            let [inputs, outputs] = layer.shape();
            let epilogue =
                Epilogue { bias: Some(&values[..outputs]), residual: None, activation: Activation::Tanh, steps: None };
            gemm(team, 0, Matrix::dense(&values, [1, inputs]), layer, epilogue, &mut out, outputs);
        }
    });
    (SHAPES.iter().map(|[inputs, outputs]| inputs * outputs).sum(), seconds / 100.0)
}

/// Packs matrices of the sizes that resnet50 has, into memory that the process has not touched.
fn packing(team: &Team) -> f64 {
    let shapes = [([4608, 512], 4), ([512, 2048], 7), ([2304, 256], 7), ([256, 1024], 18)];
    let values = random(4608 * 512).0;
    let start = Instant::now();
    let shapes = shapes.into_iter().flat_map(|(shape, count)| std::iter::repeat_n(shape, count));
    let pack = |shape: [usize; 2]| PackedMatrix::new(team, Matrix::dense(&values, shape), Some(&values[..shape[1]]));
    let _packed = black_box(shapes.map(pack).collect::<Vec<_>>());
    start.elapsed().as_secs_f64()
}
