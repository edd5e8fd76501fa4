//! A product with constant weights, and the bias, residual and activation that follow it.

use std::fmt;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};

use defrost_kernels::{
    Activation, ConvOptions, Epilogue, Filter, Image, Matrix, OutputWindow, PackedConv, PackedConvTranspose,
    PackedMatrix, Padding, Team, gemm,
};

use smallvec::SmallVec;

use crate::error::{Error, Result, bail, ensure};
use crate::graph::{Context, Dim, Fact, Facts, Handling, Op, Tensors, one};
use crate::ops::broadcast::broadcast_fact;
use crate::ops::conv::pixels;
use crate::ops::{Binary, Conv, ConvTranspose, MatMul, Unary, Window};
use crate::tensor::{DType, Shape, Tensor};

/// `activation(linear(x) * scale + bias + residual)`. The inputs are those of `linear`, and then the residual.
#[derive(Clone)]
pub(crate) struct Layer {
    pub(crate) linear: Linear,
    pub(crate) weights: Weights,
    pub(crate) weight_shape: Shape,
    /// One for each output channel, as is the bias.
    pub(crate) scale: Option<Arc<[f32]>>,
    pub(crate) bias: Option<Arc<[f32]>>,
    pub(crate) has_residual: bool,
    /// Whether the sums are rounded in any case, so that a folded scale or Winograd's method loses nothing exact.
    pub(crate) may_reorder: bool,
    pub(crate) activation: Activation,
    /// Counts the products with a row or two, so that a loop reads the weights back and forth.
    pub(crate) turns: Arc<AtomicUsize>,
}

/// Convolutions have one or two spatial axes.
#[derive(Clone, Debug, PartialEq)]
pub(crate) enum Linear {
    /// Along the last axis.
    Dense {
        transposed: bool,
    },
    Conv(Conv),
    /// A 1×1 convolution of the product of two inputs, the second of which is usually one value a channel.
    GatedConv(Conv),
    /// Its second input, if there is one, has the result's sizes.
    Transposed(ConvTranspose),
}

#[derive(Clone)]
pub(crate) enum Weights {
    /// As they are while the layer is still taking in its neighbours.
    Raw(Tensor),
    /// With the scale multiplied in.
    Packed(Arc<Packed>),
}

pub(crate) enum Packed {
    Dense(PackedMatrix),
    Conv(PackedConv),
    Transposed(PackedConvTranspose),
}

impl Layer {
    pub(crate) fn new(linear: Linear, weights: Tensor) -> Self {
        let (weight_shape, activation) = (weights.shape().into(), Activation::Identity);
        Self {
            linear,
            weights: Weights::Raw(weights),
            weight_shape,
            scale: None,
            bias: None,
            has_residual: false,
            may_reorder: false,
            turns: Arc::default(),
            activation,
        }
    }

    pub(crate) fn channels(&self) -> usize {
        let last = self.weight_shape[self.weight_shape.len() - 1];
        match &self.linear {
            Linear::Dense { transposed: true } => self.weight_shape[0],
            Linear::Transposed(conv) => last * conv.groups,
            _ => last,
        }
    }

    pub(crate) fn pack(&self, team: &Team) -> Arc<Packed> {
        let raw = match &self.weights {
            Weights::Raw(tensor) => tensor.bytes(),
            Weights::Packed(packed) => return packed.clone(),
        };
        let scale = self.scale.as_deref();
        let filter = || Filter { scale, ..Filter::hwio(raw, widen(&self.weight_shape, 1)) };
        let options = |window: &Window, groups| ConvOptions {
            strides: widen(&window.strides, 1),
            dilations: widen(&window.dilations, 1),
            groups,
            allows_winograd: self.may_reorder,
        };
        Arc::new(match &self.linear {
            Linear::Dense { transposed } => {
                let matrix = Matrix::from_bytes(raw, widen(&self.weight_shape, 1), [self.weight_shape[1], 1]);
                Packed::Dense(PackedMatrix::new(team, if *transposed { matrix.transposed() } else { matrix }, scale))
            }
            Linear::Conv(conv) | Linear::GatedConv(conv) => {
                Packed::Conv(PackedConv::new(team, filter(), options(&conv.window, conv.groups)))
            }
            Linear::Transposed(conv) => {
                Packed::Transposed(PackedConvTranspose::new(team, filter(), options(&conv.window, conv.groups)))
            }
        })
    }

    /// The weights of a dense layer that has been packed.
    pub(crate) fn matrix(&self) -> Option<&PackedMatrix> {
        let Weights::Packed(packed) = &self.weights else { return None };
        if let Packed::Dense(matrix) = &**packed { Some(matrix) } else { None }
    }

    /// Whether it has been packed for the depthwise kernel.
    pub(crate) fn is_depthwise(&self) -> bool {
        let Weights::Packed(packed) = &self.weights else { return false };
        matches!(&**packed, Packed::Conv(conv) if conv.is_depthwise())
    }

    /// The result before the residual, which may still broadcast it.
    pub(crate) fn infer_linear(&self, operands: &[Fact]) -> Result<Fact> {
        let (x, weights) = (operands[0].clone(), Fact::new(DType::F32, self.weight_shape.iter().copied()));
        let facts = match &self.linear {
            Linear::Dense { transposed } => {
                MatMul { transpose_a: false, transpose_b: *transposed }.infer(&[x, weights])
            }
            Linear::Conv(conv) => conv.infer(&[x, weights]),
            Linear::GatedConv(conv) => conv.infer(&[broadcast_fact(x.dtype, operands)?, weights]),
            Linear::Transposed(conv) => conv.infer(&[&[x, weights], &operands[1..]].concat()),
        };
        Ok(facts?.swap_remove(0))
    }

    fn linear_shape(&self, operands: &[Tensor]) -> Result<Shape> {
        let mut shape = Shape::from(operands[0].shape());
        if let (Linear::Dense { transposed }, [_, .., last]) = (&self.linear, &mut shape[..])
            && *last == self.weight_shape[usize::from(*transposed)]
        {
            *last = self.channels();
            return Ok(shape);
        }
        let fact = self.infer_linear(&operands.iter().map(Fact::of).collect::<SmallVec<[_; 2]>>())?;
        fact.shape().ok_or_else(|| Error::limit(format_args!("the sizes of the result, {fact}, are out of range")))
    }

    /// The zeros around the input of a convolution with this input and output.
    pub(super) fn padding(&self, input: &[usize], output: &[usize]) -> Padding {
        let (Linear::Conv(conv) | Linear::GatedConv(conv)) = &self.linear else { return Padding::default() };
        let spans = conv.window.place(input, &self.weight_shape, output).widened::<2>();
        spans.map_or(Padding::default(), |spans| spans.map(|span| [span.before, span.after]))
    }

    fn multiply(&self, cx: &mut Context, operands: &[Tensor], epilogue: Epilogue, out: &mut Tensor) -> Result<()> {
        let (team, channels, x, shape) = (cx.team, self.channels(), &operands[0], Shape::from(out.shape()));
        let (out, repacked) =
            (out.values_mut::<f32>(), matches!(self.weights, Weights::Raw(_)).then(|| self.pack(team)));
        let packed = match &self.weights {
            Weights::Packed(packed) => Some(&**packed),
            Weights::Raw(_) => repacked.as_deref(),
        };
        match (packed, &self.linear) {
            (Some(Packed::Dense(weights)), _) => {
                let rows = Matrix::dense(x.values(), [out.len() / channels, weights.shape()[0]]);
                let turn = if out.len() <= 2 * channels { self.turns.fetch_add(1, Ordering::Relaxed) } else { 0 };
                gemm(team, turn, rows, weights, epilogue, out, channels);
            }
            (Some(Packed::Conv(conv)), Linear::GatedConv(_)) if is_per_channel(&operands[1], x) => {
                conv.run_scaled(team, image(x), operands[1].values(), epilogue, out, channels);
            }
            (Some(Packed::Conv(conv)), Linear::GatedConv(_)) => {
                let gated = cx.apply(&Binary::Mul, [x.clone(), operands[1].clone()])?;
                conv.run(team, image(&gated), Padding::default(), epilogue, out, channels);
            }
            (Some(Packed::Conv(conv)), _) => {
                conv.run(team, image(x), self.padding(x.shape(), &shape), epilogue, out, channels)
            }
            (Some(Packed::Transposed(packed)), Linear::Transposed(conv)) => {
                let Some(spans) = conv.place(x.shape(), &self.weight_shape, &shape).widened::<2>() else {
                    bail!("a layer has at most two spatial axes")
                };
                let window =
                    OutputWindow { crop: spans.map(|span| span.before as isize), size: spans.map(|span| span.input) };
                packed.run(team, image(x), window, epilogue, out, channels);
            }
            _ => bail!("the weights were packed for another kind of layer"),
        }
        Ok(())
    }
}

impl Op for Layer {
    fn infer(&self, inputs: &[Fact]) -> Result<Facts> {
        let (operands, residual) = inputs.split_at(inputs.len() - usize::from(self.has_residual));
        one(broadcast_fact(DType::F32, &[&[self.infer_linear(operands)?], residual].concat())?)
    }

    fn eval(&self, cx: &mut Context, inputs: &mut [Tensor]) -> Result<Tensors> {
        let (operands, residual) = inputs.split_at(inputs.len() - usize::from(self.has_residual));
        ensure!(operands[0].dtype() == DType::F32, "expected float32, but found {:?}", operands[0]);
        let mut out = cx.buffer(DType::F32, &self.linear_shape(operands)?)?;
        let broadcasting = residual.first().filter(|residual| residual.shape() != out.shape());
        let mut epilogue = Epilogue { bias: self.bias.as_deref(), ..Epilogue::default() };
        if broadcasting.is_none() {
            (epilogue.residual, epilogue.activation) = (residual.first().map(Tensor::values), self.activation);
        }
        if !out.is_empty() {
            self.multiply(cx, operands, epilogue, &mut out)?;
        }
        if let Some(residual) = broadcasting {
            let sum = cx.apply(&Binary::Add, [out, residual.clone()])?;
            out = cx.apply(&Unary::Activate(self.activation), [sum])?;
        }
        one(out)
    }

    fn handling(&self) -> Handling {
        Handling::Unchecked
    }

    fn multiply_adds(&self, inputs: &[Fact], outputs: &[Fact]) -> Option<Dim> {
        let images = if let Linear::Transposed(_) = self.linear { &inputs[0] } else { &outputs[0] };
        Some(pixels(images) * self.weight_shape.iter().product::<usize>())
    }
}

/// Puts `fill` in front, up to `N` values.
fn widen<const N: usize>(values: &[usize], fill: usize) -> [usize; N] {
    std::array::from_fn(|at| (at + values.len()).checked_sub(N).map_or(fill, |at| values[at]))
}

/// The shape of images with one or two spatial axes, as the kernels take it.
pub(super) fn image_shape(shape: &[usize]) -> [usize; 4] {
    let [height, width, channels] = widen(&shape[1..], 1);
    [shape[0], height, width, channels]
}

pub(super) fn image(x: &Tensor) -> Image<'_> {
    Image::dense(x.values(), image_shape(x.shape()))
}

fn is_per_channel(gate: &Tensor, x: &Tensor) -> bool {
    let [batch, _, _, channels] = image_shape(x.shape());
    gate.rank() == x.rank() && image_shape(gate.shape()) == [batch, 1, 1, channels]
}

impl fmt::Debug for Layer {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        let (name, window) = match &self.linear {
            Linear::Dense { .. } => ("Dense", None),
            Linear::Conv(conv) => ("Conv", Some(&conv.window)),
            Linear::GatedConv(_) => ("GatedConv", None),
            Linear::Transposed(conv) => ("ConvTranspose", Some(&conv.window)),
        };
        write!(f, "{name}Layer({:?}", self.weight_shape.as_slice())?;
        if let Some(window) = window {
            write!(f, ", strides {:?}", window.strides)?;
        }
        write!(f, "{}, {:?})", if self.has_residual { ", residual" } else { "" }, self.activation)
    }
}
