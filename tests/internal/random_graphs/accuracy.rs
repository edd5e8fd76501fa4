//! Random layers on hard inputs, with each output judged against `float64`.
//!
//! A layer is followed by arithmetic with constants, and often by a step such as a floor. Beside the graph, each
//! output's true value is worked out with a bound on its error. The bound depends only on the values that the output is
//! made from, and is zero for as long as `float32` can hold every result exactly.

use std::sync::Arc;

use defrost_kernels::{Activation, Level, Team};
use fastrand::Rng;

use super::seeds;
use crate::builder::{Builder, Value};
use crate::exec::{Frame, Plan};
use crate::graph::{Context, Fact, Op, RunState};
use crate::ops::{Binary, Conv, ConvTranspose, MatMul, Padding, Unary, Window};
use crate::tensor::{DType, Tensor};
use crate::testing::optimize;
use crate::testing::tensor;

/// A few roundings.
const ROUNDING: f64 = 4.0 * f32::EPSILON as f64;
/// The error of a sum of products, as a share of their magnitudes. Winograd's method needs most of it.
const SUM_ERROR: f64 = 2e-5;
/// Below this, a sum of eighths is exact in any order.
const EXACT_SUMS: f64 = (1 << 20) as f64;

#[test]
fn each_output_is_as_near_to_float64_as_its_own_inputs_allow() {
    let failed: Vec<u64> = seeds().filter(|&seed| !is_accurate(seed)).collect();
    assert!(failed.is_empty(), "the graphs of these seeds are inaccurate: {failed:?}");
}

#[test]
fn winograds_method_spares_a_quiet_window_beside_loud_ones() {
    // In these graphs, such a window is at the edge of a mask or of the image.
    assert!([14855, 17166, 30475, 42410].into_iter().all(is_accurate));
}

fn is_accurate(seed: u64) -> bool {
    let mut rng = Rng::with_seed(seed);
    let layer = Layer::random(&mut rng);
    let mut truth = layer.truth();
    let tail: Vec<Operation> = (0..rng.usize(..=3)).map(|_| Operation::random(&mut rng, &mut truth)).collect();
    let step = pick(&mut rng, &[Step::None, Step::None, Step::Floor, Step::Cast, Step::IsPositive]);

    for (level, optimizes) in [(Level::detect(), false), (Level::detect(), true), (Level::Portable, true)] {
        let builder = Builder::new();
        let operands = [builder.input(Fact::form_of(&layer.input)), builder.constant(layer.weights.clone())];
        let sums = builder.emit_shared(layer.op.clone(), &operands).unwrap()[0];
        let result = step.build(tail.iter().fold(sums, |x, operation| operation.build(x)));
        let team = Team::with_level(1, level);
        let plain = builder.finish(&[result]).unwrap();
        let graph = if optimizes { optimize(plain, &team).unwrap() } else { plain };
        let mut state = RunState::default();
        let mut cx = Context::new(&team, &mut state);
        let outputs = Plan::new(&graph).run(&mut cx, &mut Frame::default(), [layer.input.clone()], None).unwrap();

        for (index, (got, own)) in outputs[0].floats().unwrap().into_iter().zip(&truth.values).enumerate() {
            let allowed = step.apply(own.value - own.error)..=step.apply(own.value + own.error);
            if !allowed.contains(&got) {
                eprintln!("seed {seed}, {level:?}: element {index} is {got}, not in {allowed:?}, in\n{graph}");
                return false;
            }
        }
    }
    true
}

fn pick<T: Copy>(rng: &mut Rng, choices: &[T]) -> T {
    choices[rng.usize(..choices.len())]
}

/// A true value, and how far from it a computed one may be.
#[derive(Clone, Copy)]
struct Bounded {
    value: f64,
    error: f64,
}

struct Truth {
    values: Vec<Bounded>,
    channels: usize,
}

struct Layer {
    op: Arc<dyn Op>,
    input: Tensor,
    weights: Tensor,
}

impl Layer {
    fn random(rng: &mut Rng) -> Self {
        let window = Window::dense(2, Padding::SameUpper);
        let channels = pick(rng, &[3, 8, 17]);
        let (op, input, weights): (Arc<dyn Op>, _, _) = match rng.u8(..12) {
            // These are large enough for Winograd's method.
            0 | 1 => {
                let (taps, side) = pick(rng, &[([3, 3], 23), ([5, 5], 14), ([1, 7], 25), ([3, 1], 38)]);
                (Arc::new(Conv { window, groups: 1 }), vec![1, side, side, 16], vec![taps[0], taps[1], 16, 32])
            }
            2 | 3 => (Arc::new(Conv { window, groups: channels }), vec![1, 7, 9, channels], vec![3, 3, 1, channels]),
            4 | 5 => (Arc::new(Conv { window, groups: 1 }), vec![2, 6, 6, channels], vec![2, 3, channels, 9]),
            6 => {
                let op = ConvTranspose { window, groups: 1, output_padding: vec![0; 2] };
                (Arc::new(op), vec![1, 5, 6, channels], vec![2, 3, channels, 9])
            }
            _ => {
                (Arc::new(MatMul::default()), vec![pick(rng, &[1, 40]), channels], vec![channels, pick(rng, &[1, 20])])
            }
        };
        Self { op, input: random_input(rng, &input), weights: random_weights(rng, &weights) }
    }

    fn truth(&self) -> Truth {
        let weights = self.weights.floats().unwrap();
        let input = self.input.floats().unwrap();
        let are_eighths = weights.iter().all(|weight| (8.0 * weight).fract() == 0.0);
        let is_exact = are_eighths && input.iter().all(|value| value.fract() == 0.0);
        // A trained weight that happens to be tiny promises no more than its neighbours do.
        let weight_size = |weight: &f64| if are_eighths { weight.abs() } else { 1.0 };
        let sizes = self.in_float64(input.iter().map(|x| x.abs()).collect(), weights.iter().map(weight_size).collect());
        let sums = self.in_float64(input, weights);
        let bounded = |(&value, &size): (&f64, &f64)| Bounded {
            value,
            error: if is_exact && size < EXACT_SUMS { 0.0 } else { SUM_ERROR * size },
        };
        let values = sums.values().iter().zip(sizes.values()).map(bounded).collect();
        Truth { values, channels: sums.shape()[sums.rank() - 1] }
    }

    fn in_float64(&self, input: Vec<f64>, weights: Vec<f64>) -> Tensor {
        let operands = [tensor(self.input.shape(), input), tensor(self.weights.shape(), weights)];
        Context::new(&Team::new(1), &mut RunState::default()).apply(self.op.as_ref(), operands).unwrap()
    }
}

fn random_input(rng: &mut Rng, shape: &[usize]) -> Tensor {
    let len = shape.iter().product();
    let kind = rng.u8(..6);
    let mut value = || match kind {
        0 => 1.0,
        1 | 2 => f32::from(rng.u8(..) % 42),
        3 => 1e6 + f32::from(rng.u8(..)),
        4 => (rng.f32() - 0.5) * 10f32.powi(rng.i32(-6..=6)),
        _ => rng.f32() - 0.5,
    };
    let mut values: Vec<f32> = (0..len).map(|_| value()).collect();
    if rng.bool() {
        let masked = rng.usize(..len / 2);
        values[masked..masked + len / 2].fill(0.0);
    }
    if rng.bool() {
        values[rng.usize(..len)] = pick(rng, &[-9999.0, 1e9, 1e25]);
    }
    tensor(shape, values)
}

fn random_weights(rng: &mut Rng, shape: &[usize]) -> Tensor {
    let kind = rng.u8(..6);
    let mut weight = || match kind {
        0 => 1.0,
        1 => f32::from(rng.u8(..8) == 0),
        2 => f32::from(rng.i8(-16..=16)) / 8.0,
        _ => rng.f32() * 2.0 - 1.0,
    };
    tensor(shape, (0..shape.iter().product()).map(|_| weight()).collect::<Vec<f32>>())
}

enum Operation {
    Relu,
    /// With a constant for each channel.
    Binary(Binary, Vec<f32>),
}

impl Operation {
    /// Draws an operation, and applies it to the true values.
    fn random(rng: &mut Rng, truth: &mut Truth) -> Self {
        if rng.u8(..8) == 0 {
            truth.values.iter_mut().for_each(|own| own.value = own.value.max(0.0));
            return Self::Relu;
        }
        let op = pick(rng, &[Binary::Add, Binary::Sub, Binary::Mul, Binary::Div]);
        let constants: Vec<f32> = match op {
            // Like a mean, these cancel the first row.
            Binary::Sub if rng.bool() => truth.values[..truth.channels].iter().map(|own| own.value as f32).collect(),
            Binary::Add | Binary::Sub => vec![pick(rng, &[0.1, 1.0, -41.0, 1e6]); truth.channels],
            _ => vec![pick(rng, &[41.0, 7.0, 0.7, 0.1, -3.0, 255.0]); truth.channels],
        };
        for (own, &constant) in truth.values.iter_mut().zip(constants.iter().cycle()) {
            *own = own.after(op, constant.into());
        }
        Self::Binary(op, constants)
    }

    fn build<'b>(&self, x: Value<'b>) -> Value<'b> {
        match self {
            Self::Relu => x.activate(Activation::Relu),
            Self::Binary(op, constants) => x.binary(*op, x.builder().constant(tensor([constants.len()], constants))),
        }
    }
}

impl Bounded {
    fn after(self, op: Binary, constant: f64) -> Self {
        let (value, error) = match op {
            Binary::Add => (self.value + constant, self.error),
            Binary::Sub => (self.value - constant, self.error),
            Binary::Mul => (self.value * constant, self.error * constant.abs()),
            _ => (self.value / constant, self.error / constant.abs()),
        };
        let is_exact = error == 0.0 && f64::from(value as f32) == value;
        Self { value, error: if is_exact { 0.0 } else { error + ROUNDING * (value.abs() + error) } }
    }
}

/// A function that never falls, and that turns the last bit into a whole step.
#[derive(Clone, Copy)]
enum Step {
    None,
    Floor,
    Cast,
    IsPositive,
}

impl Step {
    fn build(self, x: Value) -> Value {
        match self {
            Self::None => x,
            Self::Floor => x.apply(Unary::Floor),
            Self::Cast => x.clamp(-1e9, 1e9).cast(DType::I32),
            Self::IsPositive => x.greater(0.0).cast(DType::F32),
        }
    }

    fn apply(self, x: f64) -> f64 {
        match self {
            Self::None => x,
            Self::Floor => x.floor(),
            Self::Cast => x.clamp(-1e9, 1e9).trunc(),
            Self::IsPositive => f64::from(x > 0.0),
        }
    }
}
