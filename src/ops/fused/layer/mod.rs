//! A product with constant weights, and the epilogue that follows it.

mod integer;
mod narrow;
mod packed;

use std::fmt;
use std::sync::Arc;

use defrost_kernels::{Activation, Quantization, Steps};

pub(crate) use self::narrow::NarrowWeights;
#[cfg(test)]
pub(crate) use self::packed::Packed;
pub(crate) use self::packed::PackedLayer;
pub(super) use self::packed::image;
use crate::error::Result;
use crate::graph::{Context, Dim, Fact, Facts, Handling, Op, Tensors, one};
use crate::ops::broadcast::broadcast_fact;
use crate::ops::conv::pixels;
use crate::ops::{Conv, ConvTranspose, MatMul};
use crate::tensor::{DType, Shape, Tensor};
use crate::weights::Constant;

/// Inputs: those that its geometry and its arithmetic name, and then the epilogue's residual.
///
/// While it takes in its neighbours, its weights are a [`Constant`]. Then it becomes a [`PackedLayer`].
#[derive(Clone, PartialEq)]
pub(crate) struct Layer<W = Constant> {
    pub(crate) geometry: Geometry,
    pub(crate) arithmetic: Arithmetic,
    pub(crate) weight_shape: Shape,
    pub(crate) epilogue: Epilogue,
    pub(crate) weights: W,
}

/// Which values of the first input meet which weights. Convolutions have one or two spatial axes.
#[derive(Clone, Debug, PartialEq)]
pub(crate) enum Geometry {
    /// A matrix product along the last axis.
    Dense {
        transposed: bool,
    },
    Conv(Conv),
    /// A 1×1 convolution of the product of two inputs, the second of which is usually one value a channel.
    GatedConv(Conv),
    /// Its second input, if there is one, has the result's sizes.
    Transposed(ConvTranspose),
}

#[derive(Clone, PartialEq)]
pub(crate) enum Arithmetic {
    Float {
        /// Whether the sums are rounded in any case, so that a folded scale or Winograd's method loses nothing exact.
        may_reorder: bool,
    },
    /// Exact sums of products of bytes. The second input is the first one's zero point.
    Integer {
        /// Those of the weights: one for all, or one for each output channel.
        zero_points: Tensor,
        sums: Sums,
    },
}

/// What becomes of an integer layer's sums.
#[derive(Clone, PartialEq)]
pub(crate) enum Sums {
    /// They are the result, as `int32`. The epilogue is not used.
    Kept,
    /// They go to the epilogue as `float32`, which multiplies its scale by the third input, a single number.
    Scaled {
        /// An `int32` to add first, for each output channel.
        offsets: Option<Tensor>,
    },
}

/// `steps(activation(sum * scale + bias + residual))`, in `float32`.
#[derive(Clone, Default, PartialEq)]
pub(crate) struct Epilogue {
    /// One for each output channel, as is the bias.
    pub(crate) scale: Option<Tensor>,
    pub(crate) bias: Option<Tensor>,
    pub(crate) has_residual: bool,
    pub(crate) activation: Activation,
    /// Only for a packed convolution of floats.
    pub(crate) steps: Option<Arc<Steps>>,
    /// Makes bytes of the result. Only for an integer layer that has no residual, and no activation but a clamp.
    pub(crate) quantization: Option<Quantization>,
}

impl Layer {
    pub(crate) fn new(geometry: Geometry, arithmetic: Arithmetic, weights: Constant) -> Self {
        Self { geometry, arithmetic, weight_shape: weights.shape().into(), epilogue: Epilogue::default(), weights }
    }
}

impl<W> Layer<W> {
    pub(crate) fn channels(&self) -> usize {
        let last = self.weight_shape[self.weight_shape.len() - 1];
        match &self.geometry {
            Geometry::Dense { transposed: true } => self.weight_shape[0],
            Geometry::Transposed(conv) => last * conv.groups,
            _ => last,
        }
    }

    pub(crate) fn is_float(&self) -> bool {
        matches!(self.arithmetic, Arithmetic::Float { .. })
    }

    /// Whether it is a 1×1 convolution of one group, which neither skips nor adds pixels.
    pub(crate) fn is_pointwise(&self) -> bool {
        let Geometry::Conv(Conv { window, groups: 1 }) = &self.geometry else { return false };
        let taps = &self.weight_shape[..window.axes()];
        window.is_unpadded() && taps.iter().chain(&window.strides).all(|&size| size == 1)
    }

    /// The inputs without the residual, and the residual.
    fn split_inputs<'a, T>(&self, inputs: &'a [T]) -> (&'a [T], Option<&'a T>) {
        let (operands, residual) = inputs.split_at(inputs.len() - usize::from(self.epilogue.has_residual));
        (operands, residual.first())
    }

    /// The result before the residual, which may still broadcast it.
    pub(crate) fn infer_product(&self, operands: &[Fact]) -> Result<Fact> {
        if let Arithmetic::Integer { sums, .. } = &self.arithmetic {
            return self.infer_integer_product(operands, sums);
        }
        let x = operands[0].clone();
        let weights = Fact::new(DType::F32, self.weight_shape.iter().copied());
        let facts = match &self.geometry {
            Geometry::Dense { transposed } => {
                MatMul { transpose_a: false, transpose_b: *transposed }.infer(&[x, weights])
            }
            Geometry::Conv(conv) => conv.infer(&[x, weights]),
            Geometry::GatedConv(conv) => conv.infer(&[broadcast_fact(x.dtype, operands)?, weights]),
            Geometry::Transposed(conv) => conv.infer(&[&[x, weights], &operands[1..]].concat()),
        };
        Ok(facts?.swap_remove(0))
    }

    fn infer_result(&self, inputs: &[Fact]) -> Result<Facts> {
        let (operands, residual) = self.split_inputs(inputs);
        let product = self.infer_product(operands)?;
        match residual {
            Some(residual) => one(broadcast_fact(product.dtype, &[product, residual.clone()])?),
            None => one(product),
        }
    }

    fn count_multiply_adds(&self, inputs: &[Fact], outputs: &[Fact]) -> Option<Dim> {
        let images = if let Geometry::Transposed(_) = self.geometry { &inputs[0] } else { &outputs[0] };
        Some(pixels(images) * self.weight_shape.iter().product::<usize>())
    }

    fn kind(&self) -> &'static str {
        match self.geometry {
            _ if !self.is_float() => "IntegerLayer",
            Geometry::Dense { .. } => "DenseLayer",
            Geometry::Conv(_) => "ConvLayer",
            Geometry::GatedConv(_) => "GatedConvLayer",
            Geometry::Transposed(_) => "ConvTransposeLayer",
        }
    }
}

impl Op for Layer {
    fn infer(&self, inputs: &[Fact]) -> Result<Facts> {
        self.infer_result(inputs)
    }

    /// Only constant folding comes here: the optimiser packs each layer that it leaves in a graph.
    fn eval(&self, cx: &mut Context, inputs: &mut [Tensor]) -> Result<Tensors> {
        self.with_weights(self.pack(cx.team)?.into()).eval(cx, inputs)
    }

    fn name(&self) -> &'static str {
        self.kind()
    }

    fn handling(&self) -> Handling {
        Handling::Unchecked
    }

    fn multiply_adds(&self, inputs: &[Fact], outputs: &[Fact]) -> Option<Dim> {
        self.count_multiply_adds(inputs, outputs)
    }
}

impl<W> fmt::Debug for Layer<W> {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        write!(f, "{}({:?}", self.kind(), self.weight_shape.as_slice())?;
        if let Geometry::Conv(Conv { window, .. }) | Geometry::Transposed(ConvTranspose { window, .. }) = &self.geometry
        {
            write!(f, ", strides {:?}", window.strides)?;
        }
        if self.epilogue.has_residual {
            f.write_str(", residual")?;
        }
        write!(f, ", {:?}", self.epilogue.activation)?;
        if let Some(steps) = &self.epilogue.steps {
            write!(f, ", {} steps", steps.as_slice().len())?;
        }
        f.write_str(")")
    }
}
