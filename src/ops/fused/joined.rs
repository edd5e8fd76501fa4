//! Convolutions beside a concatenation of channels, which is then not copied.

use std::fmt;

use defrost_kernels::{Image, Steps};
use smallvec::SmallVec;

use super::layer::{PackedLayer, image};
use crate::error::Result;
use crate::graph::{Context, Dim, Fact, Facts, Op, Tensors, one};
use crate::ops::Concat;
use crate::ops::strided::COPY_COST;
use crate::tensor::{Shape, Tensor};

const CHANNELS: Concat = Concat { axis: -1 };

/// A 1×1 convolution without a residual, of its inputs joined along their channels and then changed by some steps.
#[derive(Clone, PartialEq)]
pub(crate) struct GatheringLayer {
    pub(crate) steps: Steps,
    pub(crate) layer: PackedLayer,
}

impl Op for GatheringLayer {
    fn infer(&self, inputs: &[Fact]) -> Result<Facts> {
        self.layer.infer(&CHANNELS.infer(inputs)?)
    }

    fn eval(&self, cx: &mut Context, inputs: &mut [Tensor]) -> Result<Tensors> {
        self.layer.check_level(cx.team)?;
        let mut out = cx.output(0)?;
        let parts: SmallVec<[Image; 8]> = inputs.iter().map(image).collect();
        let filter = self.layer.filter().expect("it is a convolution of floats");
        let epilogue = self.layer.kernel_epilogue();
        filter.run_gathered(cx.team, &parts, &self.steps, epilogue, out.values_mut(), self.layer.channels());
        one(out)
    }

    fn checks_only_shapes(&self) -> bool {
        true
    }

    fn multiply_adds(&self, inputs: &[Fact], outputs: &[Fact]) -> Option<Dim> {
        self.layer.multiply_adds(inputs, outputs)
    }
}

impl fmt::Debug for GatheringLayer {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        write!(f, "GatheringLayer({} steps, {:?})", self.steps.as_slice().len(), self.layer)
    }
}

/// Joins images along their channels. An input that has a layer here goes through that convolution first, which has no
/// residual and writes straight to its place.
#[derive(Clone, Debug, PartialEq)]
pub(crate) struct JoinedLayers(pub(crate) Vec<Option<PackedLayer>>);

impl JoinedLayers {
    fn parts(&self, inputs: &[Fact]) -> Result<Vec<Fact>> {
        let part = |(layer, input): (&Option<PackedLayer>, &Fact)| match layer {
            Some(layer) => layer.infer_product(std::slice::from_ref(input)),
            None => Ok(input.form()),
        };
        self.0.iter().zip(inputs).map(part).collect()
    }
}

impl Op for JoinedLayers {
    fn infer(&self, inputs: &[Fact]) -> Result<Facts> {
        CHANNELS.infer(&self.parts(inputs)?)
    }

    fn eval(&self, cx: &mut Context, inputs: &mut [Tensor]) -> Result<Tensors> {
        let mut out = cx.output(0)?;
        let shape = Shape::from(out.shape());
        let stride = shape[shape.len() - 1];
        let mut first = 0;
        for (layer, input) in self.0.iter().zip(&*inputs) {
            let place = &mut out.values_mut()[first..];
            let Some(layer) = layer else {
                first += copy_channels(cx, input, place, stride);
                continue;
            };
            layer.check_level(cx.team)?;
            layer.check_scratch(input)?;
            let filter = layer.filter().expect("it is a convolution of floats");
            let padding = layer.padding(input.shape(), &shape);
            filter.run(cx.team, image(input), padding, layer.kernel_epilogue(), place, stride);
            first += layer.channels();
        }
        one(out)
    }

    fn checks_only_shapes(&self) -> bool {
        true
    }

    fn multiply_adds(&self, inputs: &[Fact], outputs: &[Fact]) -> Option<Dim> {
        self.0.iter().flatten().try_fold(Dim::Known(0), |sum, layer| Some(sum + layer.multiply_adds(inputs, outputs)?))
    }
}

/// Copies each pixel to the start of one of `stride` channels, and gives the number of its own.
fn copy_channels(cx: &Context, input: &Tensor, out: &mut [f32], stride: usize) -> usize {
    let channels = input.shape()[input.rank() - 1];
    if channels > 0 {
        let values = input.values::<f32>();
        let pixels = cx.team.chunk_len(values.len(), COPY_COST).div_ceil(channels);
        cx.team.for_chunks(out, pixels * stride, |chunk, out| {
            for (to, from) in out.chunks_mut(stride).zip(values[chunk * pixels * channels..].chunks(channels)) {
                to[..channels].copy_from_slice(from);
            }
        });
    }
    channels
}
